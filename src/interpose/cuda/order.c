/* The order between the driver's commands and the stand-in's own work, and what the program sees of
 * that order when it waits. */
#include <sched.h>

#include "interpose/cuda/allocations.h"

struct driver_work work;

/* ---- Settling */

spw_status check_settling(void) {
    if (work.captures)
        return fail(SPW_ERROR_ARGUMENT, "a graph is being captured");
    if (work.waits_for_host)
        return fail(SPW_ERROR_ARGUMENT, "a stream of the program waits for memory or a semaphore");
    return SPW_OK;
}

/* Commands that other threads have had admitted reach the driver without the lock. */
int settle(void) {
    while (work.admitted)
        (void)sched_yield();
    int code = 0;
    const tracked_context *each;
    LIST_FOREACH (each, &contexts, link) {
        if (code || (code = context_enter(each)))
            continue;
        code = driver.cuCtxSynchronize();
        cuda_leave();
    }
    return code;
}

/* ---- Commands */

/* A context that has only run kernels may be reaching another context's memory, so it must be among
 * those that settling waits for. */
int command_admitted(int code) {
    if (code == TO_DRIVER) {
        (void)context_current();
        work.given++;
        work.admitted++;
    }
    unlock();
    return code;
}

/* The driver looks for a kernel's stack and code only when it is launched. */
bool command_must_retry(int code) {
    work.admitted--;
    if (code != CUDA_NO_MEMORY)
        return false;
    enter();
    work.tick++;
    bool has_room = place_all() == 0 && yield_memory();
    return command_admitted(has_room ? TO_DRIVER : code) == TO_DRIVER;
}

/* If the failure has ruined the context, the driver's own code says more. */
int code_of_status(spw_status status) {
    if (!status || status == SPW_ERROR_HOST_MEMORY || status == SPW_ERROR_DEVICE_MEMORY)
        return status ? CUDA_NO_MEMORY : 0;
    int code = check_settling() ? 0 : driver.cuCtxSynchronize();
    return code ? code : CUDA_LAUNCH_FAILED;
}

int take_owed_code(void) {
    bool is_owed = false;
    const tracked_context *each;
    if (streamers_owe_failure())
        LIST_FOREACH (each, &contexts, link)
            is_owed |= each->streamer && streamer_take_failure(each->streamer);
    return is_owed ? code_of_status(SPW_ERROR_DEVICE) : 0;
}

/* The driver orders only real work with the legacy stream, and not an event or a wait. */
int keep_place_in_stream(tracked_context *context, cuda_stream stream) {
    int code = context_need_plain_address(context);
    return code ? code : cu.cuMemsetD8Async(context->plain_address, 0, 1, stream);
}

int admit_harmless(void) {
    enter();
    return command_admitted(TO_DRIVER);
}

static int place_for_blind_command(void) {
    work.whole_tick = ++work.tick;
    int code = place_all();
    code = code ? code : take_owed_code();
    return code ? code : TO_DRIVER;
}

int admit_blind(void) {
    enter();
    return command_admitted(place_for_blind_command());
}

int admit_host_wait(void) {
    enter();
    int code = place_for_blind_command();
    work.waits_for_host = true;
    (void)note_uncovered(0, UNCOVERED_HOST_WAITS, 0);
    return command_admitted(code);
}

/* Which graph uses which allocation is not known, so all that any graph names want the device. */
int admit_graph(void) {
    enter();
    int code = place_for_blind_command();
    cuda_allocation *each;
    if (host_memory.used) {
        LIST_FOREACH (each, &mapped_allocations, in_mapped) {
            if (!each->is_in_graph)
                continue;
            each->needed_at = work.tick;
            history_note_use(&each->history, work.tick);
        }
        LIST_FOREACH (each, &mapped_allocations, in_mapped) {
            int placed = each->is_in_graph && code == TO_DRIVER ? place(each, true) : 0;
            code = placed ? placed : code;
        }
    }
    return command_admitted(code);
}

/* The function tells the program that the commands before it are over. */
int admit_host_function(void) {
    enter();
    streamers_finish();
    int code = take_owed_code();
    return command_admitted(code ? code : TO_DRIVER);
}

/* ---- Captures. Waiting for a context would ruin them, so nothing moves until they end. */

/* The streams on which captures began. Each thread has a stream of its own behind one handle, so
 * that handle is not listed. */
static handles capture_origins;

int admit_capture(void) {
    for (enter(); work.freeing; enter()) {
        unlock();
        (void)sched_yield();
    }
    (void)context_current();
    int code = place_for_blind_command();
    work.captures += code == TO_DRIVER;
    unlock();
    return code;
}

static void count_ended_capture(cuda_stream origin) {
    enter();
    handles_remove(&capture_origins, origin);
    work.captures -= work.captures > 0;
    unlock();
}

int capture_begun(int code, cuda_stream origin) {
    enter();
    if (code)
        work.captures--;
    else if (origin != PER_THREAD_STREAM)
        (void)handles_put(&capture_origins, origin, origin);
    unlock();
    return code;
}

bool is_capturing(cuda_stream stream) {
    int status = 0;
    return driver.cuStreamIsCapturing(stream, &status) == 0 && status;
}

/* A call that fails may have ended the capture all the same. */
int end_capture(int (*real)(cuda_stream, void **), cuda_stream stream, void **graph) {
    bool was_capturing = is_capturing(stream);
    int code = real(stream, graph);
    if (was_capturing && !is_capturing(stream))
        count_ended_capture(stream);
    return code;
}

int stream_destroyed(int code, cuda_stream stream) {
    enter();
    if (!code && handles_find(&capture_origins, stream))
        count_ended_capture(stream);
    unlock();
    return code;
}

void forget_streams(void) {
    handles_clear(&capture_origins);
    work.captures = 0;
    work.waits_for_host = false;
}

/* ---- Waits */

int after_wait(int code) {
    if (!code)
        trim_retired(false);
    if (code || (!spill_settings.is_eager && !streamers_owe_failure()))
        return code;
    enter();
    if (spill_settings.is_eager)
        streamers_finish();
    code = take_owed_code();
    unlock();
    return code;
}
