/* Taking a command through the policy's hooks. */
#include "interpose/policy.h"

#include "interpose/lock.h"

const policy *active_policy;

/* Another thread may release an object while a command on it blocks, so each object is held. */
static void hold_objects(submission *self) {
    for (size_t i = 0; i < self->count; i++) {
        memory_use *use = &self->uses[i];
        if (!use->memory)
            use->memory =
                use->is_address ? svm_holding(use->handle) : object_as(use->handle, MEMORY);
        if (use->memory && use->is_address)
            use->bytes = svm_part(use->memory, use->handle, use->volume);
        use->passed = use->handle;
        object_hold(use->memory);
    }
    object_hold(self->kernel);
}

static void conclude(submission *self) {
    if (!self->code && self->succeeded)
        self->succeeded(self);
    active_policy->conclude(self);
    for (size_t i = 0; i < self->count; i++)
        object_let_go(self->uses[i].memory);
    object_let_go(self->kernel);
}

bool submission_attempt(submission *self) {
    lock();
    bool is_first = self->attempts++ == 0;
    if (is_first)
        hold_objects(self);
    bool goes_on = is_first || (self->code && active_policy->retry && active_policy->retry(self));
    if (goes_on) {
        self->code = active_policy->prepare(self);
        goes_on = !self->code;
    }
    if (!goes_on)
        conclude(self);
    unlock();
    return goes_on;
}
