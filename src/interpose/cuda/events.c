/* The times of a program's events. One that is recorded behind waiting launches completes too
 * early. Its object follows the last of those launches, and so learns by how much. */
#include "interpose/cuda/allocations.h"

static atomic_bool has_early_events;

void forget_event(cuda_event event) {
    if (!has_early_events)
        return;
    enter();
    object *known = object_as(event, EVENT);
    if (known)
        object_release(known);
    unlock();
}

int event_recorded(int code, cuda_event event) {
    if (code)
        return code;
    forget_event(event);
    enter();
    const tracked_context *context = LIST_EMPTY(&absent_allocations) ? NULL : context_current();
    streamer *owner = context ? context->streamer : NULL;
    object *self =
        owner && !engine_is_idle(owner->engine) ? object_publish_new(EVENT, event) : NULL;
    if (self) {
        served_command *followed = (served_command *)self->state;
        followed->launch = engine_last_launch(owner->engine);
        streamer_follow(owner, followed, self);
        has_early_events = true;
    }
    unlock();
    return 0;
}

static double seconds_early(cuda_event event) {
    const object *known = object_as(event, EVENT);
    if (!known)
        return 0;
    const served_command *followed = (const served_command *)known->state;
    if (followed->streamer)
        streamer_finish(followed->streamer);
    return followed->streamer ? 0 : followed->delay;
}

int elapsed_time(int code, float *milliseconds, cuda_event start, cuda_event end) {
    if (code || !has_early_events)
        return code;
    enter();
    double correction = seconds_early(end);
    *milliseconds += (float)(1e3 * (correction - seconds_early(start)));
    code = take_owed_code();
    unlock();
    return code;
}
