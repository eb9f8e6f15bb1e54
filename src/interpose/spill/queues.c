#include "interpose/spill/queues.h"

#include <stdlib.h>
#include <unistd.h>

#include "base/sizes.h"
#include "interpose/guard.h"
#include "interpose/handles.h"
#include "interpose/spill/install.h"
#include "interpose/spill/user_events.h"

enum {
    PATIENCE_MILLISECONDS = 100
};

typedef struct queue {
    struct queue *next;
    cl_command_queue handle; /* NULL once the program has released it */
    size_t references;
    uint64_t bit;
    bool in_order;
    uint64_t last_tick, finished_tick;
    cl_event marker; /* follows the commands up to `marker_tick` */
    uint64_t marker_tick;
} queue;

static handles by_handle;
static queue *queues;
static uint64_t tick, queues_made;

uint64_t queues_tick(void) {
    return tick;
}

/* Queues that an extension made are first seen when they are used. */
static queue *queue_of(cl_command_queue handle) {
    queue *self = handles_find(&by_handle, handle);
    cl_command_queue_properties properties;
    if (self || driver.clGetCommandQueueInfo(handle, CL_QUEUE_PROPERTIES, sizeof properties,
                                             &properties, NULL) != CL_SUCCESS)
        return self;
    self = malloc(sizeof *self);
    if (!self || !handles_put(&by_handle, handle, self)) {
        free(self);
        return NULL;
    }
    *self = (queue){.next = queues,
                    .handle = handle,
                    .references = 1,
                    .bit = UINT64_C(1) << queues_made++ % 64,
                    .in_order = !(properties & CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE)};
    return queues = self;
}

usage queues_count_command(cl_command_queue handle, uint64_t began, bool blocking) {
    queue *self = queue_of(handle);
    tick++;
    if (!self)
        return (usage){tick, 0};
    bool overtaken = self->last_tick > began;
    self->last_tick = tick;
    if (blocking && self->in_order && !overtaken)
        self->finished_tick = tick;
    return (usage){tick, self->bit};
}

static bool may_be_running(const queue *self, usage used) {
    return (self->bit & used.queue_bits) &&
           min_u64(used.tick, self->last_tick) > self->finished_tick;
}

bool queues_known_idle(usage used) {
    for (const queue *at = queues; at; at = at->next)
        if (may_be_running(at, used))
            return false;
    return true;
}

static void drop_marker(queue *self) {
    if (self->marker)
        (void)driver.clReleaseEvent(self->marker);
    self->marker = NULL;
}

static void place_marker(queue *self) {
    drop_marker(self);
    self->marker_tick = self->last_tick;
    if (driver.clEnqueueMarkerWithWaitList(self->handle, 0, NULL, &self->marker) != CL_SUCCESS)
        self->marker = NULL;
    (void)driver.clFlush(self->handle);
}

/* A marker can fail while commands before it still run, so a failed one proves nothing. */
static void poll_marker(queue *self) {
    cl_int status;
    if (!self->marker ||
        driver.clGetEventInfo(self->marker, CL_EVENT_COMMAND_EXECUTION_STATUS, sizeof status,
                              &status, NULL) != CL_SUCCESS ||
        status > CL_COMPLETE)
        return;
    if (status == CL_COMPLETE)
        self->finished_tick = max_u64(self->finished_tick, self->marker_tick);
    drop_marker(self);
}

/* Only a new marker is given time, so a queue that is stuck costs one delay. A marker waits for all
 * commands before it, so it is of no use behind a command that a user event blocks. */
static void wait_briefly(queue *self) {
    poll_marker(self);
    if (self->marker || !self->handle || user_events_block(self->handle))
        return;
    place_marker(self);
    for (int i = 0; self->marker && i < 10 * PATIENCE_MILLISECONDS; i++) {
        usleep(100);
        poll_marker(self);
    }
}

static void wait_fully(queue *self) {
    if (self->handle && driver.clFinish(self->handle) == CL_SUCCESS)
        self->finished_tick = self->last_tick;
    else if (self->marker)
        (void)driver.clWaitForEvents(1, &self->marker);
    poll_marker(self);
}

bool queues_settle(usage used) {
    if (queues_known_idle(used))
        return true;
    /* A command may be waiting for one that the program has yet to flush. */
    for (queue *at = queues; at; at = at->next)
        if (at->handle)
            (void)driver.clFlush(at->handle);
    for (queue *at = queues; at; at = at->next) {
        if (!may_be_running(at, used))
            continue;
        if (user_events_are_unset() || inside_callback() || others_run_callbacks())
            wait_briefly(at);
        else
            wait_fully(at);
    }
    return queues_known_idle(used);
}

static void forget_finished_queues(void) {
    for (queue **link = &queues, *at; (at = *link);) {
        if (!at->handle)
            poll_marker(at);
        if (at->handle || may_be_running(at, ALL_USAGE)) {
            link = &at->next;
            continue;
        }
        *link = at->next;
        drop_marker(at);
        free(at);
    }
}

static cl_command_queue follow(cl_command_queue handle) {
    lock();
    if (handle)
        (void)queue_of(handle);
    unlock();
    return handle;
}

static cl_command_queue CL_API_CALL create_queue(cl_context context, cl_device_id device,
                                                 cl_command_queue_properties properties,
                                                 cl_int *code) {
    return follow(driver.clCreateCommandQueue(context, device, properties, code));
}

static cl_command_queue CL_API_CALL create_queue_with(cl_context context, cl_device_id device,
                                                      const cl_queue_properties *properties,
                                                      cl_int *code) {
    return follow(driver.clCreateCommandQueueWithProperties(context, device, properties, code));
}

static cl_int CL_API_CALL retain_queue(cl_command_queue handle) {
    lock();
    queue *self = handles_find(&by_handle, handle);
    if (self)
        self->references++;
    unlock();
    return driver.clRetainCommandQueue(handle);
}

/* Its commands run on, so a marker stays behind to tell when they are over. */
static cl_int CL_API_CALL release_queue(cl_command_queue handle) {
    lock();
    queue *self = handles_find(&by_handle, handle);
    if (self && --self->references == 0) {
        if (may_be_running(self, ALL_USAGE))
            place_marker(self);
        handles_remove(&by_handle, handle);
        self->handle = NULL;
        forget_finished_queues();
    }
    unlock();
    return driver.clReleaseCommandQueue(handle);
}

static cl_int CL_API_CALL finish(cl_command_queue handle) {
    lock();
    uint64_t began = tick;
    unlock();
    cl_int code = driver.clFinish(handle);
    lock();
    queue *self = handles_find(&by_handle, handle);
    if (self && code == CL_SUCCESS)
        self->finished_tick = max_u64(self->finished_tick, began);
    unlock();
    return code;
}

void queues_install(cl_icd_dispatch *table) {
    table->clCreateCommandQueue = create_queue;
    table->clCreateCommandQueueWithProperties = create_queue_with;
    table->clRetainCommandQueue = retain_queue;
    table->clReleaseCommandQueue = release_queue;
    table->clFinish = finish;
}
