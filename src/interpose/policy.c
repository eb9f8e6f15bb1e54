/* Taking a command through the policy's hooks. */
#include "interpose/policy.h"

#include <stdlib.h>

#include "interpose/lock.h"

const policy *active_policy;

/* Every argument counts as written, because drivers let kernels write to read-only buffers. */
static bool list_arguments(submission *self) {
    const tracked_kernel *kernel = &self->kernel->kernel;
    if (kernel->count > FEW_USES && !(self->uses = calloc(kernel->count, sizeof *self->uses)))
        return false;
    for (size_t i = 0; i < kernel->count; i++) {
        object *memory = argument_memory(&kernel->arguments[i]);
        if (memory)
            self->uses[self->count++] =
                (memory_use){.memory = memory, .access = USE_READS | USE_WRITES};
    }
    return true;
}

/* Another thread may release an object while a command on it blocks, so each object is held. */
static bool begin(submission *self) {
    if (self->operation == OPERATION_LAUNCH)
        self->kernel = object_as(self->launch->kernel, KERNEL);
    if (self->kernel && !list_arguments(self))
        return false;
    for (size_t i = 0; i < self->count; i++) {
        memory_use *use = &self->uses[i];
        if (!use->memory)
            use->memory =
                use->is_address ? svm_holding(use->handle) : object_as(use->handle, MEMORY);
        if (use->memory && use->is_address)
            use->bytes = svm_part(use->memory, use->handle, use->volume);
        object_hold(use->memory);
    }
    object_hold(self->kernel);
    return true;
}

static void conclude(submission *self) {
    if (!self->code && self->succeeded)
        self->succeeded(self);
    active_policy->conclude(self);
    for (size_t i = 0; i < self->count; i++)
        object_let_go(self->uses[i].memory);
    if (self->kernel && self->kernel->kernel.count > FEW_USES)
        free(self->uses);
    object_let_go(self->kernel);
}

bool submission_attempt(submission *self) {
    lock();
    bool is_first = !self->was_prepared;
    if (is_first && !begin(self)) {
        unlock();
        self->code = no_memory_code;
        return false;
    }
    bool goes_on = is_first || (self->code && active_policy->retry && active_policy->retry(self));
    if (goes_on) {
        self->code = active_policy->prepare(self);
        self->was_prepared = true;
        goes_on = !self->code && !self->is_served;
    }
    if (!goes_on)
        conclude(self);
    unlock();
    return goes_on;
}
