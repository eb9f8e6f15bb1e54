/* A streamer's engine: its life, the account of its work, and its late failures. */
#include "interpose/stream/streamer.h"

#include <stdatomic.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/system.h"
#include "interpose/journal.h"
#include "interpose/lock.h"

enum {
    BUFFERS_COUNTED_A_TIME = 64
};

static streamer *streamers;
static atomic_uint owed_failures;

spw_status streamer_create(const foreign_context *context, uint64_t most_bytes,
                           streamer_owner owner, streamer **created) {
    streamer *self = calloc(1, sizeof *self);
    if (!self)
        return fail_no_memory();
    const spw_options options = {sizeof options, .memory = most_bytes};
    uint64_t granted;
    spw_status status = engine_create(&options, context, &self->engine);
    if (!status) {
        self->most_bytes = spw_context_report(self->engine)->budget_bytes;
        status = engine_set_budget(self->engine, 0, &granted);
    }
    if (status) {
        spw_context_destroy(self->engine);
        free(self);
        return status;
    }
    callbacks_leave_driver_threads();
    self->owner = owner;
    self->next = streamers;
    *created = streamers = self;
    return SPW_OK;
}

void streamer_destroy(streamer *self) {
    streamer_finish(self);
    owed_failures -= self->owes_failure;
    streamer **link = &streamers;
    while (*link != self)
        link = &(*link)->next;
    *link = self->next;
    spw_context_destroy(self->engine);
    free(self);
}

/* ---- The account of the engine's work */

/* Launches that share a pass run interleaved, so each is given an equal share of the time. */
static void time_followed(streamer *self, double launches_done, double now, bool has_failed) {
    double first = self->seen.launches_done;
    double share = launches_done > first ? (now - self->work_began) / (launches_done - first) : 0;
    for (served_command *each; (each = self->followed) != NULL;) {
        each->has_failed = (double)each->launch > launches_done && has_failed;
        if ((double)each->launch > launches_done && !has_failed)
            return;
        each->end = self->work_began + share * ((double)each->launch - first);
        each->start = each->end - share;
        each->delay += self->launch_seconds + each->end - self->work_began;
        each->streamer = NULL;
        self->followed = each->next;
        object_let_go(each->event);
    }
}

void streamer_count_traffic(streamed_buffer *buffer) {
    const spw_array_info *info = spw_array_description(buffer->array);
    buffer->record->restored_bytes += info->bytes_to_device - buffer->up_bytes;
    buffer->record->spilled_bytes += info->bytes_from_device - buffer->down_bytes;
    buffer->up_bytes = info->bytes_to_device;
    buffer->down_bytes = info->bytes_from_device;
}

static void count_all_traffic(streamer *self) {
    for (streamed_buffer *each = self->buffers; each; each = each->next)
        streamer_count_traffic(each);
    self->uncounted_work = 0;
}

/* With many buffers, their own records are brought up to date only now and then. */
static void count_work(streamer *self, const spw_report *now) {
    device_record *device = self->owner.record;
    uint64_t up = now->bytes_to_device - self->seen.bytes_to_device;
    uint64_t down = now->bytes_from_device - self->seen.bytes_from_device;
    device->restored_bytes += up;
    device->spilled_bytes += down;
    device->passes += now->passes - self->seen.passes;
    device->streaming_seconds += now->seconds - self->seen.seconds;
    if ((up || down) && ++self->uncounted_work * BUFFERS_COUNTED_A_TIME >= self->buffer_count)
        count_all_traffic(self);
}

/* ---- Exit */

/* This is how C++ registers the destructors of thread-local variables, and glibc has it. */
// NOLINTNEXTLINE(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp)
int __cxa_thread_atexit_impl(void (*destroy)(void *), void *argument, void *in_library);

static pid_t watched_process;
/* Other threads may go on while the driver shuts down, but nobody is waiting for their results. */
static bool has_exited;

/* A forked child has no driver to run anything on. */
static void finish_at_exit(void *unused) {
    (void)unused;
    if (getpid() != watched_process)
        return;
    lock();
    prepare_to_wait();
    streamers_finish();
    for (streamer *each = streamers; each; each = each->next)
        count_all_traffic(each);
    has_exited = true;
    unlock();
}

/* An atexit handler would come too late, since drivers register theirs whenever they compile. The
 * main thread's own destructors run before all of those. */
static void watch_exit(void) {
    if (!watched_process && is_main_thread() &&
        __cxa_thread_atexit_impl(finish_at_exit, NULL, &watched_process) == 0)
        watched_process = getpid();
}

/* ---- Work */

void streamer_begin_work(streamer *self) {
    watch_exit();
    self->work_began = system_seconds();
}

void record_failure(device_record *device) {
    if (!device->failure)
        device->failure = journal_text(current_message());
}

spw_status streamer_end_work(streamer *self, spw_status status) {
    const spw_report *now = spw_context_report(self->engine);
    bool is_idle = engine_is_idle(self->engine);
    if (status && (!has_exited || is_main_thread())) {
        set_message("recorded commands failed, and their results are lost: %s", current_message());
        record_failure(self->owner.record);
    }
    time_followed(self, now->launches_done, system_seconds(), status && is_idle);
    if (now->launches_done > self->seen.launches_done)
        self->launch_seconds += system_seconds() - self->work_began;
    count_work(self, now);
    self->owner.show_use(self->owner.user, engine_device_bytes(self->engine));
    if (is_idle)
        self->dropped_bytes = 0;
    self->seen = *now;
    self->work_began = 0;
    return status;
}

uint64_t streamer_set_budget(streamer *self, uint64_t bytes) {
    uint64_t granted;
    streamer_begin_work(self);
    streamer_owe(self, streamer_end_work(self, engine_set_budget(self->engine, bytes, &granted)));
    return granted;
}

/* A signal handler may call exit while the engine is at work on the same thread. */
void streamer_finish(streamer *self) {
    if (self->work_began > 0 || engine_is_idle(self->engine))
        return;
    streamer_begin_work(self);
    streamer_owe(self, streamer_end_work(self, spw_finish(self->engine)));
}

void streamers_finish(void) {
    for (streamer *each = streamers; each; each = each->next)
        streamer_finish(each);
}

void streamer_follow(streamer *self, served_command *copy, object *event) {
    if ((double)copy->launch <= self->seen.launches_done)
        return;
    copy->streamer = self;
    copy->delay = -self->launch_seconds;
    copy->event = event;
    object_hold(event);
    *(self->followed ? &self->last_followed->next : &self->followed) = copy;
    self->last_followed = copy;
}

/* ---- Late failures */

void streamer_owe(streamer *self, spw_status status) {
    owed_failures += status && !self->owes_failure;
    self->owner.record->untold_failures += status && !self->owes_failure && !has_exited;
    self->owes_failure |= status != SPW_OK;
}

bool streamers_owe_failure(void) {
    return owed_failures > 0;
}

bool streamer_take_failure(streamer *self) {
    bool owed = self->owes_failure;
    owed_failures -= owed;
    self->owner.record->untold_failures -= owed && self->owner.record->untold_failures;
    self->owes_failure = false;
    return owed;
}
