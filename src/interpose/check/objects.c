#include "interpose/check/objects.h"

#include <stdlib.h>

#include "interpose/check/calls.h"
#include "interpose/check/devices.h"
#include "interpose/check/kernels.h"
#include "interpose/check/memory.h"
#include "interpose/guard.h"
#include "interpose/handles.h"
#include "interpose/journal.h"
#include "interpose/sites.h"

enum {
    /* A chain of steps uses its last few results. Anything older that is used is kept on purpose.
     */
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

static handles objects, tallies;
static uint64_t serials, work;
static bool escaped[OBJECT_KINDS];
static struct {
    bool happened;
    finding_record *cause;
} failures[OBJECT_KINDS];

object *object_find(const void *handle) {
    return handle ? handles_find(&objects, handle) : NULL;
}

object *object_as(const void *handle, object_kind kind) {
    object *found = object_find(handle);
    return found && found->kind == kind && (found->references || found->lent) ? found : NULL;
}

void objects_escape(object_kind kind) {
    escaped[kind] = true;
}

bool objects_escaped(object_kind kind) {
    return escaped[kind];
}

void objects_note_failure(object_kind kind, finding_record *cause) {
    failures[kind].happened = true;
    failures[kind].cause = cause;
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
    tally->call = journal_text(current_call->entry->name);
    tally->noun = journal_text(kinds[kind].noun);
    tally->release_call = journal_text(kinds[kind].release_call);
    return handles_put(&tallies, key, tally) ? tally : NULL;
}

/* An event is itself a piece of work. */
static void count(object *self) {
    tally_record *tally = self->tally = tally_for(self->kind, self->site);
    if (!tally)
        return;
    self->ordinal = ++tally->made;
    tally->alive++;
    tally->rounds += self->kind == EVENT || tally->work_at_last != work;
    tally->work_at_last = work;
}

static void uncount(object *self) {
    if (!self->tally)
        return;
    self->tally->alive--;
    self->tally->pooled -= self->pooled;
    self->tally = NULL;
}

static void note_use(object *self) {
    if (self->tally && self->kind != EVENT && !self->pooled &&
        self->tally->made - self->ordinal >= POOL_DISTANCE) {
        self->pooled = true;
        self->tally->pooled++;
    }
}

static void forget_details(object *self) {
    uncount(self);
    if (self->kind == KERNEL)
        kernel_forget(self);
    else if (self->kind == MEMORY || self->kind == SVM)
        memory_forget(self);
}

static object *slot_for(void *handle) {
    object *self = object_find(handle);
    if (self) {
        forget_details(self);
        return self;
    }
    self = malloc(sizeof *self);
    if (self && handles_put(&objects, handle, self))
        return self;
    free(self);
    return NULL;
}

static void learn_details(object *self) {
    if (self->kind == CONTEXT)
        context_adopt(self);
    else if (self->kind == QUEUE)
        queue_adopt(self);
    else if (self->kind == MEMORY)
        memory_adopt(self);
    else if (self->kind == KERNEL)
        kernel_adopt(self);
    else if (self->kind == EVENT)
        self->event.position = current_call->position;
}

/* Trying again until it works is how programs find a limit. */
static void excuse_probe(object_kind kind) {
    finding_record *cause = failures[kind].cause;
    if (cause && cause->certainty == SUSPECT)
        cause->certainty = NOTE;
}

object *object_add(object_kind kind, void *handle) {
    /* Not the call's own: a site found deeper in the layer is another record, and tally. */
    record_id site = site_here();
    lock();
    object *self = slot_for(handle);
    if (self) {
        memset(self, 0, sizeof *self);
        self->handle = handle;
        self->kind = kind;
        self->serial = ++serials;
        self->references = 1;
        self->context = kind == CONTEXT ? self : current_call->context;
        self->site = site;
        count(self);
        excuse_probe(kind);
        learn_details(self);
    } else {
        objects_escape(kind);
    }
    current_call->added = handle;
    unlock();
    return self;
}

static void report_stale(const object *self, const char *role) {
    const char *call = current_call->entry->name;
    bool releases = current_call->entry->releases;
    diagnosis stale = {
        LIFETIME, .other_site = self->released_at, .other_role = "last reference released",
        .fix = releases ? "Release once for each creation or retain. A handle that a query "
                          "returns is not retained for you."
                        : "Release it after its last use, or retain it for this user."};
    report(&stale, "%s: %s is a %s whose references were all released already", call, role,
           kinds[self->kind].noun);
}

static void report_unknown(const void *handle, object_kind kind, const char *role) {
    const object *other = object_find(handle);
    /* Cleaning up after a failure does not show that it was unexpected. */
    if (!other && failures[kind].happened)
        blame(current_call->entry->releases ? NULL : failures[kind].cause);
    else if (!handle && current_call->entry->releases)
        report(&(diagnosis){LIFETIME, NOTE, .fix = "Skip null handles when cleaning up."},
               "%s was given a null handle", current_call->entry->name);
    else
        report(&(diagnosis){handle ? LIFETIME : API_ERROR,
                            .fix = "Pass the handle that the creating call returned."},
               "%s: %s is %p, which is %s%s where a %s is needed", current_call->entry->name, role,
               handle, other ? "a " : "no OpenCL object", other ? kinds[other->kind].noun : "",
               kinds[kind].noun);
}

static bool admit_context(object *self, const char *role) {
    call *now = current_call;
    if (!now->context)
        now->context = self->context;
    if (!self->context || self->context == now->context)
        return true;
    now->refusal = CL_INVALID_CONTEXT;
    report(&(diagnosis){LIFETIME, .other_site = self->site, .other_role = "created",
                        .fix = "Create everything that one call uses in one context; carry data "
                               "between contexts through the host."},
           "%s: %s is a %s of another context", now->entry->name, role, kinds[self->kind].noun);
    return false;
}

bool object_admit(const void *handle, object_kind kind, const char *role) {
    object *self = object_as(handle, kind);
    if (self && (self->references || !current_call->entry->releases)) {
        note_use(self);
        return admit_context(self, role);
    }
    if (handle && escaped[kind])
        return true;
    self = object_find(handle);
    current_call->refusal = kinds[kind].invalid;
    if (self && self->kind == kind)
        report_stale(self, role);
    else
        report_unknown(handle, kind, role);
    return false;
}

bool object_release(const void *handle) {
    object *self = object_find(handle);
    if (!self || !self->references)
        return false;
    if (--self->references > 0)
        return true;
    /* A stack walk costs as much as a command, so only a site's first objects get one. */
    if (self->ordinal <= TRACED_RELEASES)
        self->released_at = call_site();
    forget_details(self);
    return true;
}
