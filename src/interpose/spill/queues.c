/* Numbering commands, and waiting for queues without risking a deadlock. */
#include <unistd.h>

#include "interpose/spill/spill.h"

enum {
    PATIENCE_MILLISECONDS = 100
};

/* The list holds a queue beyond its end, when its handle is NULL, until its commands are over. */
static object *queues;
static uint64_t tick, queues_made;

static queue_state *state_of(const object *queue) {
    return (void *)queue->state;
}

uint64_t queues_tick(void) {
    return tick;
}

/* A blocking command on an in-order queue proves all earlier ones finished, unless another thread
 * enqueued a command while this one blocked. */
queue_usage queues_count_command(const submission *call) {
    object *queue;
    tick++;
    if (find_or_adopt(call->queue, QUEUE, &queue) != CL_SUCCESS)
        return (queue_usage){tick, 0};
    queue_state *self = state_of(queue);
    bool overtaken = self->last_tick > call->began;
    self->last_tick = tick;
    /* A served command may have waited before it got its tick, so it proves nothing. */
    if (call->is_blocking && !call->is_served && queue->queue.is_in_order && !overtaken)
        self->finished_tick = tick;
    return (queue_usage){tick, self->bit};
}

static bool may_be_running(const object *queue, queue_usage used) {
    const queue_state *self = state_of(queue);
    return (self->bit & used.queue_bits) &&
           min_u64(used.tick, self->last_tick) > self->finished_tick;
}

bool queues_known_idle(queue_usage used) {
    for (const object *at = queues; at; at = state_of(at)->next)
        if (may_be_running(at, used))
            return false;
    return true;
}

static void drop_marker(queue_state *self) {
    if (self->marker)
        (void)driver.clReleaseEvent(self->marker);
    self->marker = NULL;
}

static void place_marker(const object *queue) {
    queue_state *self = state_of(queue);
    drop_marker(self);
    self->marker_tick = self->last_tick;
    if (driver.clEnqueueMarkerWithWaitList(queue->handle, 0, NULL, &self->marker) != CL_SUCCESS)
        self->marker = NULL;
    (void)driver.clFlush(queue->handle);
}

/* A marker can fail while commands before it still run, so a failed marker proves nothing. */
static void poll_marker(queue_state *self) {
    cl_int status = self->marker ? event_status(self->marker) : CL_QUEUED;
    if (status > CL_COMPLETE)
        return;
    if (status == CL_COMPLETE)
        self->finished_tick = max_u64(self->finished_tick, self->marker_tick);
    drop_marker(self);
}

static void poll_briefly(cl_event event) {
    for (int i = 0; i < 10 * PATIENCE_MILLISECONDS; i++) {
        usleep(100);
        if (event_status(event) <= CL_COMPLETE)
            return;
    }
}

/* Only a new marker is given time, so a queue that is stuck costs one delay. A marker waits for all
 * commands before it, so it is of no use behind a command that a user event blocks. */
static void wait_briefly(const object *queue) {
    queue_state *self = state_of(queue);
    poll_marker(self);
    if (self->marker || !queue->handle || user_events_block(queue->handle))
        return;
    place_marker(queue);
    if (self->marker)
        poll_briefly(self->marker);
    poll_marker(self);
}

static void wait_fully(const object *queue) {
    queue_state *self = state_of(queue);
    if (queue->handle && driver.clFinish(queue->handle) == CL_SUCCESS)
        self->finished_tick = self->last_tick;
    else if (self->marker)
        (void)driver.clWaitForEvents(1, &self->marker);
    poll_marker(self);
}

void queues_flush(void) {
    for (const object *at = queues; at; at = state_of(at)->next)
        if (at->handle)
            (void)driver.clFlush(at->handle);
}

bool queues_await(cl_event event) {
    queues_flush();
    if (user_events_may_block() || inside_callback() || others_run_callbacks())
        poll_briefly(event);
    else
        (void)driver.clWaitForEvents(1, &event);
    return event_status(event) == CL_COMPLETE;
}

bool queues_settle(queue_usage used) {
    if (queues_known_idle(used))
        return true;
    queues_flush();
    for (const object *at = queues; at; at = state_of(at)->next) {
        if (!may_be_running(at, used))
            continue;
        if (user_events_are_unset() || inside_callback() || others_run_callbacks())
            wait_briefly(at);
        else
            wait_fully(at);
    }
    return queues_known_idle(used);
}

void queue_added(object *queue) {
    *state_of(queue) = (queue_state){.next = queues, .bit = UINT64_C(1) << queues_made++ % 64};
    queues = queue;
    object_hold(queue);
}

/* The queue's commands run on, so a marker stays behind to tell when they are over. Ended queues
 * whose commands are over leave the list. */
void queue_ended(object *queue) {
    if (queue->handle && may_be_running(queue, ALL_USAGE))
        place_marker(queue);
    for (object **link = &queues, *at; (at = *link);) {
        if (at->has_ended)
            poll_marker(state_of(at));
        if (!at->has_ended || may_be_running(at, ALL_USAGE)) {
            link = &state_of(at)->next;
            continue;
        }
        *link = state_of(at)->next;
        drop_marker(state_of(at));
        object_let_go(at);
    }
}

cl_int queues_finish(cl_command_queue handle) {
    lock();
    uint64_t began = tick;
    unlock();
    cl_int code = tracked.clFinish(handle);
    lock();
    const object *queue = object_as(handle, QUEUE);
    if (queue && code == CL_SUCCESS)
        state_of(queue)->finished_tick = max_u64(state_of(queue)->finished_tick, began);
    unlock();
    return code;
}
