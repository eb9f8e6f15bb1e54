/* The events of served commands, and the calls that wait. A marker is complete long before its
 * command has run. So whatever would show the difference runs the command first. */
#include <stdatomic.h>
#include <stdlib.h>

#include "interpose/spill/streaming.h"

/* Until this is set, the calls below need not even take the lock. */
static atomic_bool has_stand_ins;

static event_state *state_of(const object *marker) {
    return marker ? (void *)marker->state : NULL;
}

/* Without memory the event only keeps a marker's type and times. */
void event_stand_for(cl_event marker, cl_command_type type, streamer *owner,
                     const served_command *copy) {
    object *self = copy ? NULL : object_as(marker, EVENT);
    if (!self && !(self = object_publish_new(EVENT, marker)))
        return;
    has_stand_ins = true;
    state_of(self)->type = type;
    if (!copy)
        return;
    *state_of(self) = (event_state){type, .is_served = true, .command = *copy};
    streamer_follow(owner, &state_of(self)->command, self);
}

/* What is known of an event, which is all zero unless it stands for another command. */
static event_state look_up(cl_event event, bool must_have_run) {
    event_state found = {0};
    if (!has_stand_ins)
        return found;
    lock();
    object *self = object_as(event, EVENT);
    object_hold(self);
    if (self && must_have_run && state_of(self)->command.streamer)
        prepare_to_wait();
    /* That may have let go of the lock, and another thread may have run the command. */
    if (self && must_have_run && state_of(self)->command.streamer)
        streamer_finish(state_of(self)->command.streamer);
    if (self)
        found = *state_of(self);
    object_let_go(self);
    unlock();
    return found;
}

/* ---- Waits */

void note_wait(void) {
    if (!spill_settings.is_eager)
        return;
    lock();
    prepare_to_wait();
    streamers_finish();
    unlock();
}

cl_int take_owed_code(const object *self) {
    streamer *owner = streamer_of(self);
    return owner && streamer_take_failure(owner) ? CL_OUT_OF_RESOURCES : CL_SUCCESS;
}

static cl_int or_owed_code(cl_int code, const void *handle, object_kind kind) {
    if (code != CL_SUCCESS || !streamers_owe_failure())
        return code;
    lock();
    code = take_owed_code(object_as(handle, kind));
    unlock();
    return code;
}

static cl_int CL_API_CALL finish(cl_command_queue queue) {
    note_wait();
    return or_owed_code(queues_finish(queue), queue, QUEUE);
}

static cl_int CL_API_CALL flush(cl_command_queue queue) {
    return or_owed_code(tracked.clFlush(queue), queue, QUEUE);
}

static cl_int CL_API_CALL wait_for_events(cl_uint count, const cl_event *events) {
    note_wait();
    cl_int code = tracked.clWaitForEvents(count, events);
    for (cl_uint i = 0; code == CL_SUCCESS && i < count; i++)
        if (look_up(events[i], false).command.has_failed)
            return CL_EXEC_STATUS_ERROR_FOR_EVENTS_IN_WAIT_LIST;
    cl_context context = NULL;
    if (code == CL_SUCCESS && streamers_owe_failure())
        (void)driver.clGetEventInfo(*events, CL_EVENT_CONTEXT, sizeof(cl_context), &context, NULL);
    return or_owed_code(code, context, CONTEXT);
}

/* Programs time the commands between two markers. */
static cl_int CL_API_CALL enqueue_marker(cl_command_queue queue, WAIT_PARAMETERS) {
    note_wait();
    return tracked.clEnqueueMarkerWithWaitList(queue, WAIT_ARGUMENTS);
}

static cl_int CL_API_CALL enqueue_old_marker(cl_command_queue queue, cl_event *event) {
    note_wait();
    return tracked.clEnqueueMarker(queue, event);
}

/* ---- Queries */

static cl_int CL_API_CALL get_event_info(cl_event event, cl_event_info name, ANSWER_PARAMETERS) {
    cl_int code = tracked.clGetEventInfo(event, name, ANSWER_ARGUMENTS);
    if (code != CL_SUCCESS || !value)
        return code;
    if (name == CL_EVENT_COMMAND_EXECUTION_STATUS)
        note_wait();
    event_state known = look_up(event, false);
    if (name == CL_EVENT_COMMAND_TYPE && known.type)
        return answer(&known.type, sizeof known.type, ANSWER_ARGUMENTS);
    if (name == CL_EVENT_COMMAND_EXECUTION_STATUS && known.command.has_failed)
        return answer(&(cl_int){CL_OUT_OF_RESOURCES}, sizeof(cl_int), ANSWER_ARGUMENTS);
    return code;
}

static cl_ulong nanoseconds(double seconds) {
    return seconds > 0 ? (cl_ulong)(1e9 * seconds) : 0;
}

/* The marker's own time of submission ties the host's clock to the device's. */
static cl_int CL_API_CALL get_profiling_info(cl_event event, cl_profiling_info name,
                                             ANSWER_PARAMETERS) {
    cl_int code = tracked.clGetEventProfilingInfo(event, name, ANSWER_ARGUMENTS);
    if (code || !value || name == CL_PROFILING_COMMAND_QUEUED ||
        name == CL_PROFILING_COMMAND_SUBMIT)
        return code;
    const event_state known = look_up(event, true);
    const served_command *command = &known.command;
    if (!known.is_served || command->has_failed)
        return known.is_served ? CL_PROFILING_INFO_NOT_AVAILABLE : code;
    cl_ulong queued, submitted;
    if ((code = driver.clGetEventProfilingInfo(event, CL_PROFILING_COMMAND_QUEUED, sizeof queued,
                                               &queued, NULL)) ||
        (code = driver.clGetEventProfilingInfo(event, CL_PROFILING_COMMAND_SUBMIT, sizeof submitted,
                                               &submitted, NULL)))
        return code;
    cl_ulong time = max_u64(queued + nanoseconds(command->start - command->queued), submitted);
    if (name != CL_PROFILING_COMMAND_START)
        time += max_u64(nanoseconds(command->end - command->start), 1);
    return answer(&time, sizeof time, ANSWER_ARGUMENTS);
}

/* ---- Callbacks */

/* The program may release the event at once, and ask about it in the callback. */
typedef struct served_callback {
    event_function function;
    void *user;
    bool has_failed;
} served_callback;

static void CL_CALLBACK call_back(cl_event event, cl_int status, void *argument) {
    const served_callback self = *(served_callback *)argument;
    free(argument);
    self.function(event, self.has_failed && status >= CL_COMPLETE ? CL_OUT_OF_RESOURCES : status,
                  self.user);
    (void)tracked.clReleaseEvent(event);
}

static cl_int CL_API_CALL set_callback(cl_event event, cl_int when, event_function function,
                                       void *user) {
    const event_state known = look_up(event, true);
    if (!function || !known.type)
        return tracked.clSetEventCallback(event, when, function, user);
    served_callback *wrapped = malloc(sizeof *wrapped);
    if (!wrapped)
        return CL_OUT_OF_HOST_MEMORY;
    *wrapped = (served_callback){function, user, known.command.has_failed};
    return set_retaining_callback(&tracked, event, when, call_back, wrapped);
}

void spill_events(cl_icd_dispatch *table) {
    table->clFinish = finish;
    table->clFlush = flush;
    table->clEnqueueMarkerWithWaitList = enqueue_marker;
    table->clEnqueueMarker = enqueue_old_marker;
    table->clWaitForEvents = wait_for_events;
    table->clGetEventInfo = get_event_info;
    table->clGetEventProfilingInfo = get_profiling_info;
    table->clSetEventCallback = set_callback;
}
