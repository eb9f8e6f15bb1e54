/* Events: their callbacks, user events, and the events of commands. */
#include <stdlib.h>

#include "interpose/opencl/front.h"

typedef struct event_callback {
    callback base;
    event_function function;
    cl_event event;
    cl_int status;
    void *user;
} event_callback;

static void run_event_callback(callback *base) {
    event_callback *self = (event_callback *)base;
    self->function(self->event, self->status, self->user);
    (void)driver.clReleaseEvent(self->event);
}

static void CL_CALLBACK on_event(cl_event event, cl_int status, void *argument) {
    event_callback *self = argument;
    self->event = event;
    self->status = status;
    callback_deliver(&self->base);
}

cl_int set_retaining_callback(const cl_icd_dispatch *table, cl_event event, cl_int when,
                              event_function function, void *argument) {
    cl_int code = table->clRetainEvent(event);
    if (code == CL_SUCCESS && (code = table->clSetEventCallback(event, when, function, argument)))
        (void)table->clReleaseEvent(event);
    if (code != CL_SUCCESS)
        free(argument);
    return code;
}

static cl_int CL_API_CALL set_event_callback(cl_event event, cl_int when, event_function function,
                                             void *user) {
    if (!function)
        return driver.clSetEventCallback(event, when, function, user);
    event_callback *self = malloc(sizeof *self);
    if (!self)
        return CL_OUT_OF_HOST_MEMORY;
    *self = (event_callback){.base.run = run_event_callback, .function = function, .user = user};
    /* The event must outlive a callback that is put off. */
    return set_retaining_callback(&driver, event, when, on_event, self);
}

static cl_event CL_API_CALL create_user_event(cl_context context, cl_int *code) {
    cl_event event = driver.clCreateUserEvent(context, code);
    lock();
    bool is_followed = !event || user_event_add(event);
    unlock();
    if (!is_followed) {
        (void)driver.clReleaseEvent(event);
        return created(NULL, CL_OUT_OF_HOST_MEMORY, code);
    }
    (void)track(EVENT, event, context, MADE_BY_CORE_API);
    return event;
}

/* The event counts as set before the driver hears of it. Afterwards a thread that the event wakes
 * could release it, and a new user event could get its handle. */
static cl_int CL_API_CALL set_user_event(cl_event event, cl_int status) {
    lock();
    bool was_unset = status <= CL_COMPLETE && user_event_remove(event);
    unlock();
    cl_int code = driver.clSetUserEventStatus(event, status);
    if (was_unset && code != CL_SUCCESS) {
        lock();
        (void)user_event_add(event);
        unlock();
    }
    return code;
}

/* Programs without unset user events take no lock here, unless the policy tracks events. */
void note_command(cl_command_queue queue, cl_uint wait_count, const cl_event *waits,
                  const cl_event *event) {
    if (user_events_are_unset()) {
        lock();
        user_events_follow(queue, (void *const *)waits, waits ? wait_count : 0,
                           event ? *event : NULL);
        unlock();
    }
    if (event)
        (void)track(EVENT, *event, queue, MADE_BY_CORE_API);
}

/* The table as the other parts of the front left it. */
static cl_icd_dispatch inner;

/* A command returns a code, or the address of a mapping. */
#define WAS_ACCEPTED(result) _Generic(result, cl_int : !(result), default : !!(result))

// NOLINTBEGIN(bugprone-macro-parentheses)
#define COMMAND_ENTRY(version, type, name, parameters, arguments)                                  \
    static type CL_API_CALL follow_##name parameters {                                             \
        type result = inner.name arguments;                                                        \
        if (WAS_ACCEPTED(result))                                                                  \
            note_command(queue, WAIT_ARGUMENTS);                                                   \
        return result;                                                                             \
    }
#include "interpose/opencl/entries.def"
// NOLINTEND(bugprone-macro-parentheses)

/* This is the only command that has an event but no list of events to wait for. */
static cl_int CL_API_CALL enqueue_marker(cl_command_queue queue, cl_event *event) {
    cl_int code = driver.clEnqueueMarker(queue, event);
    if (code == CL_SUCCESS)
        note_command(queue, 0, NULL, event);
    return code;
}

static cl_int CL_API_CALL enqueue_wait(cl_command_queue queue, cl_uint count,
                                       const cl_event *waits) {
    cl_int code = driver.clEnqueueWaitForEvents(queue, count, waits);
    if (code == CL_SUCCESS)
        note_command(queue, count, waits, NULL);
    return code;
}

void install_event_calls(void) {
    inner = tracked;
    tracked.clSetEventCallback = set_event_callback;
    tracked.clCreateUserEvent = create_user_event;
    tracked.clSetUserEventStatus = set_user_event;
    tracked.clEnqueueMarker = enqueue_marker;
    tracked.clEnqueueWaitForEvents = enqueue_wait;
#define COMMAND_ENTRY(version, type, name, parameters, arguments)                                  \
    tracked.name = inner.name ? follow_##name : NULL;
#include "interpose/opencl/entries.def"
}
