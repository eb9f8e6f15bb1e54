/* The policy's hooks, the tallies that reveal leaks, and the check of a handle. */
#include "interpose/check/host_access.h"
#include "interpose/check/order.h"

enum {
    /* A chain of steps uses its last few results. An older object in use is kept on purpose. */
    POOL_DISTANCE = 4,
    TRACED_RELEASES = 4
};

const kind_facts kinds[OBJECT_KINDS] = {
    [CONTEXT] = {"cl_context", "context", "clReleaseContext", CL_INVALID_CONTEXT},
    [QUEUE] = {"cl_command_queue", "queue", "clReleaseCommandQueue", CL_INVALID_COMMAND_QUEUE},
    [MEMORY] = {"cl_mem", "memory object", "clReleaseMemObject", CL_INVALID_MEM_OBJECT},
    [PROGRAM] = {"cl_program", "program", "clReleaseProgram", CL_INVALID_PROGRAM},
    [KERNEL] = {"cl_kernel", "kernel", "clReleaseKernel", CL_INVALID_KERNEL},
    [EVENT] = {"cl_event", "event", "clReleaseEvent", CL_INVALID_EVENT},
    [SAMPLER] = {"cl_sampler", "sampler", "clReleaseSampler", CL_INVALID_SAMPLER},
    [SVM] = {"void *", "shared allocation", "clSVMFree", CL_INVALID_VALUE},
};

static handles tallies;
static uint64_t work;
static struct {
    bool happened;
    finding_record *cause;
} failures[OBJECT_KINDS];

void objects_note_failure(object_kind kind) {
    failures[kind].happened = true;
    failures[kind].cause = current_call->explanation;
}

bool objects_blame_fresh_failure(object_kind kind) {
    const finding_record *cause = failures[kind].cause;
    if (!failures[kind].happened || (cause && cause->certainty == NOTE))
        return false;
    blame(failures[kind].cause);
    return true;
}

void objects_note_work(void) {
    work++;
}

static tally_record *tally_for(object_kind kind, record_id site) {
    const void *key = as_pointer((uintptr_t)site * OBJECT_KINDS + kind);
    tally_record *tally = handles_find(&tallies, key);
    if (tally || !(tally = journal_add(RECORD_TALLY, sizeof *tally)))
        return tally;
    tally->site = site;
    tally->call = journal_text(current_call->name);
    tally->noun = journal_text(kinds[kind].noun);
    tally->release_call = journal_text(kinds[kind].release_call);
    return handles_put(&tallies, key, tally) ? tally : NULL;
}

static bool added(object *self) {
    checked_object *state = checked(self);
    tally_record *tally = state->tally = tally_for(self->kind, self->site);
    if (tally) {
        state->ordinal = ++tally->made;
        tally->alive++;
        /* An event is itself a piece of work. */
        tally->rounds += self->kind == EVENT || tally->work_at_last != work;
        tally->work_at_last = work;
    }
    /* Trying again until it works is how programs find a limit. */
    finding_record *trial = failures[self->kind].cause;
    if (trial && trial->certainty == SUSPECT)
        trial->certainty = NOTE;
    if (self->kind == CONTEXT) {
        context_added(self);
    } else if (self->kind == QUEUE) {
        state->device = device_of(self->queue.device);
        order_add_queue(self);
    } else if (is_memory(self)) {
        memory_added(self);
    } else if (self->kind == EVENT) {
        state->command = current_call->command;
    } else if (self->kind == KERNEL) {
        cl_program handle = NULL;
        (void)driver.clGetKernelInfo(self->handle, CL_KERNEL_PROGRAM, sizeof(cl_program), &handle,
                                     NULL);
        const object *program = object_find(handle);
        if (program && program->kind == PROGRAM) {
            state->source = checked(program)->source;
            state->source_is_inexact = checked(program)->source_is_inexact;
        }
    }
    return true;
}

/* A view can still map a released parent, so memory is forgotten at its end as well. */
static void forget(object *self) {
    if (is_memory(self))
        memory_forget(self);
}

static void released(object *self) {
    checked_object *state = checked(self);
    /* A stack walk costs as much as a command, so only a site's first objects get one. */
    if (self->handle && state->ordinal <= TRACED_RELEASES)
        state->released_at = call_site();
    if (state->tally) {
        state->tally->alive--;
        state->tally->pooled -= state->is_pooled;
        state->tally = NULL;
    }
    if (self->kind == QUEUE)
        order_release_queue(self);
    forget(self);
    pending_note_release(self);
}

static cl_int prepare(submission *call) {
    return call->operation == OPERATION_LAUNCH ? launch_admit(call) : transfer_admit(call);
}

static void conclude(submission *call) {
    if (call->operation == OPERATION_LAUNCH)
        launch_conclude(call);
    else
        transfer_conclude(call);
}

const policy check_policy = {.state_bytes = sizeof(checked_object),
                             .keeps_released = true,
                             .wants_details = true,
                             .added = added,
                             .released = released,
                             .ended = forget,
                             .admit_argument = argument_admit,
                             .argument_refused = argument_refused,
                             .prepare = prepare,
                             .conclude = conclude};

static bool call_releases(void) {
    return starts_with(current_call->name, "clRelease");
}

static void report_unusable(const void *handle, object_kind kind, const char *role) {
    const object *known = object_find(handle);
    if (known && known->kind == kind) {
        diagnosis stale = {
            LIFETIME, .other_site = checked(known)->released_at,
            .other_role = "last reference released",
            .fix = call_releases()
                       ? "Release once for each creation or retain. A handle that a query "
                         "returns is not retained for you."
                       : "Release it after its last use, or retain it for this user."};
        report(&stale, "%s: %s is a %s whose references were all released already",
               current_call->name, role, kinds[kind].noun);
    } else if (!known && failures[kind].happened) {
        /* Cleaning up after a failure does not show that the failure was unexpected. */
        blame(call_releases() ? NULL : failures[kind].cause);
    } else if (!handle && call_releases()) {
        report(&(diagnosis){LIFETIME, NOTE, .fix = "Skip null handles when cleaning up."},
               "%s was given a null handle", current_call->name);
    } else {
        report(&(diagnosis){handle ? LIFETIME : API_ERROR,
                            .fix = "Pass the handle that the creating call returned."},
               "%s: %s is %p, which is %s%s where a %s is needed", current_call->name, role, handle,
               known ? "a " : "no OpenCL object", known ? kinds[known->kind].noun : "",
               kinds[kind].noun);
    }
}

bool object_admit(const void *handle, object_kind kind, const char *role) {
    api_call *now = current_call;
    const object *self = object_as(handle, kind);
    if (!self || (!self->references && call_releases())) {
        if (handle && objects_escaped(kind))
            return true;
        now->refusal = kinds[kind].invalid;
        report_unusable(handle, kind, role);
        return false;
    }
    checked_object *state = checked(self);
    if (state->tally && kind != EVENT && !state->is_pooled &&
        state->tally->made - state->ordinal >= POOL_DISTANCE) {
        state->is_pooled = true;
        state->tally->pooled++;
    }
    if (!now->context)
        now->context = self->context;
    if (!self->context || self->context == now->context)
        return true;
    now->refusal = CL_INVALID_CONTEXT;
    report(&(diagnosis){LIFETIME, .other_site = self->site, .other_role = "created",
                        .fix = "Create everything that one call uses in one context; carry data "
                               "between contexts through the host."},
           "%s: %s is a %s of another context", now->name, role, kinds[kind].noun);
    return false;
}
