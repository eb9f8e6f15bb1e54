/* Counting commands, and making chosen ones fail. */
#include <signal.h>
#include <stdatomic.h>
#include <unistd.h>

#include "faults.h"

/* The verdict on a command that is to be accepted, do nothing, and fail afterwards. */
enum {
    FAIL_QUIETLY = 1
};

/* Never released, so that no later event takes its address. */
static _Atomic(cl_event) failed_event;

static cl_int count_command(uint64_t *seen, uint64_t bad) {
    if (++*seen != bad)
        return CL_SUCCESS;
    counts.faults++;
    return settings.fails_quietly ? FAIL_QUIETLY : CL_OUT_OF_RESOURCES;
}

/* A marker keeps the command's place in the queue. */
static cl_int fail_command(cl_int verdict, cl_command_queue queue, cl_uint wait_count,
                           const cl_event *waits, cl_event *event) {
    if (verdict != FAIL_QUIETLY)
        return verdict;
    cl_event marker;
    cl_int code = driver->clEnqueueMarkerWithWaitList(queue, wait_count, waits, &marker);
    if (code != CL_SUCCESS)
        return code;
    failed_event = marker;
    if (!event)
        return CL_SUCCESS;
    *event = marker;
    return driver->clRetainEvent(marker);
}

static cl_int judge_kernel(kernel_ills *ills) {
    state_lock();
    cl_int verdict = memory_use_arguments();
    *ills = memory_ills();
    if (verdict == CL_SUCCESS)
        verdict = count_command(&counts.kernels, settings.bad_kernel);
    if (verdict == CL_SUCCESS && counts.kernels == settings.starved_kernel) {
        counts.faults++;
        verdict = CL_MEM_OBJECT_ALLOCATION_FAILURE;
    }
    state_unlock();
    return verdict;
}

static cl_int flip_bit(cl_command_queue queue, cl_mem memory, size_t offset) {
    unsigned char byte = 0;
    cl_int code =
        driver->clEnqueueReadBuffer(queue, memory, CL_TRUE, offset, 1, &byte, 0, NULL, NULL);
    byte ^= 0x10;
    return code ? code
                : driver->clEnqueueWriteBuffer(queue, memory, CL_TRUE, offset, 1, &byte, 0, NULL,
                                               NULL);
}

static bool is_spared(cl_command_queue queue) {
    cl_device_id device;
    return settings.only_device &&
           driver->clGetCommandQueueInfo(queue, CL_QUEUE_DEVICE, sizeof(cl_device_id), &device,
                                         NULL) == CL_SUCCESS &&
           !device_is_afflicted(device);
}

static cl_int CL_API_CALL enqueue_kernel(cl_command_queue queue, cl_kernel kernel,
                                         cl_uint dimensions, const size_t *offset,
                                         const size_t *global, const size_t *local,
                                         cl_uint wait_count, const cl_event *waits,
                                         cl_event *event) {
    if (is_spared(queue))
        return driver->clEnqueueNDRangeKernel(queue, kernel, dimensions, offset, global, local,
                                              wait_count, waits, event);
    if (settings.crashes)
        (void)raise(SIGKILL);
    kernel_ills ills;
    cl_int verdict = judge_kernel(&ills);
    if (verdict != CL_SUCCESS)
        return fail_command(verdict, queue, wait_count, waits, event);
    uint64_t delay_ms = settings.kernel_ms + ills.spilled_buffers * settings.spill_ms;
    if (delay_ms)
        usleep((useconds_t)(1000 * delay_ms));
    cl_int code = driver->clEnqueueNDRangeKernel(queue, kernel, dimensions, offset, global, local,
                                                 wait_count, waits, event);
    return code || !ills.flipped ? code : flip_bit(queue, ills.flipped, ills.flipped_offset);
}

static cl_int judge_transfer(cl_mem memory, const void *host, size_t bytes, uint64_t *seen,
                             uint64_t bad, uint64_t *moved) {
    state_lock();
    cl_int verdict = memory_use(memory);
    if (verdict == CL_SUCCESS)
        verdict = count_command(seen, bad);
    if (verdict == CL_SUCCESS) {
        *moved += bytes;
        counts.pinned_bytes += memory_is_pinned(host, bytes) ? bytes : 0;
    }
    state_unlock();
    return verdict;
}

static cl_int CL_API_CALL enqueue_write(cl_command_queue queue, cl_mem memory, cl_bool blocking,
                                        size_t offset, size_t bytes, const void *host,
                                        cl_uint wait_count, const cl_event *waits,
                                        cl_event *event) {
    cl_int verdict = judge_transfer(memory, host, bytes, &counts.writes, settings.bad_write,
                                    &counts.bytes_written);
    if (verdict != CL_SUCCESS)
        return fail_command(verdict, queue, wait_count, waits, event);
    return driver->clEnqueueWriteBuffer(queue, memory, blocking, offset, bytes, host, wait_count,
                                        waits, event);
}

static cl_int CL_API_CALL enqueue_read(cl_command_queue queue, cl_mem memory, cl_bool blocking,
                                       size_t offset, size_t bytes, void *host, cl_uint wait_count,
                                       const cl_event *waits, cl_event *event) {
    cl_int verdict =
        judge_transfer(memory, host, bytes, &counts.reads, settings.bad_read, &counts.bytes_read);
    if (verdict != CL_SUCCESS)
        return fail_command(verdict, queue, wait_count, waits, event);
    return driver->clEnqueueReadBuffer(queue, memory, blocking, offset, bytes, host, wait_count,
                                       waits, event);
}

static cl_int use_buffer(cl_mem memory) {
    state_lock();
    cl_int code = memory_use(memory);
    state_unlock();
    return code;
}

static cl_int CL_API_CALL enqueue_fill(cl_command_queue queue, cl_mem memory, const void *pattern,
                                       size_t pattern_bytes, size_t offset, size_t bytes,
                                       cl_uint wait_count, const cl_event *waits, cl_event *event) {
    cl_int code = use_buffer(memory);
    if (code != CL_SUCCESS)
        return code;
    return driver->clEnqueueFillBuffer(queue, memory, pattern, pattern_bytes, offset, bytes,
                                       wait_count, waits, event);
}

static cl_int CL_API_CALL enqueue_copy(cl_command_queue queue, cl_mem from, cl_mem to,
                                       size_t from_offset, size_t to_offset, size_t bytes,
                                       cl_uint wait_count, const cl_event *waits, cl_event *event) {
    cl_int code = use_buffer(from);
    if (code == CL_SUCCESS)
        code = use_buffer(to);
    if (code != CL_SUCCESS)
        return code;
    return driver->clEnqueueCopyBuffer(queue, from, to, from_offset, to_offset, bytes, wait_count,
                                       waits, event);
}

static cl_int CL_API_CALL event_info(cl_event event, cl_event_info what, size_t capacity,
                                     void *value, size_t *bytes) {
    cl_int code = driver->clGetEventInfo(event, what, capacity, value, bytes);
    if (code == CL_SUCCESS && value && event == failed_event &&
        what == CL_EVENT_COMMAND_EXECUTION_STATUS && *(cl_int *)value == CL_COMPLETE)
        *(cl_int *)value = CL_OUT_OF_RESOURCES;
    return code;
}

static cl_int CL_API_CALL wait_for_events(cl_uint count, const cl_event *events) {
    cl_int code = driver->clWaitForEvents(count, events);
    for (cl_uint i = 0; code == CL_SUCCESS && i < count; i++)
        if (events[i] == failed_event)
            code = CL_EXEC_STATUS_ERROR_FOR_EVENTS_IN_WAIT_LIST;
    return code;
}

void commands_install(cl_icd_dispatch *table) {
    table->clEnqueueNDRangeKernel = enqueue_kernel;
    table->clEnqueueWriteBuffer = enqueue_write;
    table->clEnqueueReadBuffer = enqueue_read;
    table->clEnqueueFillBuffer = enqueue_fill;
    table->clEnqueueCopyBuffer = enqueue_copy;
    table->clGetEventInfo = event_info;
    table->clWaitForEvents = wait_for_events;
}
