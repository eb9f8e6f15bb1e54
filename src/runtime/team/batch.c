#include "runtime/team/batch.h"

#include "base/threads.h"

/* How long the caller's progress callback may have to wait. */
#define SECONDS_BETWEEN_REPORTS 0.05

static bool can_be_repeated(const part *self) {
    return self->outcome.status == SPW_ERROR_DEVICE && self->repeatable &&
           self->member->team->count > 1;
}

static void run_or_stop_all(void *part) {
    struct part *self = part;
    part_run(self);
    if (self->outcome.status && !can_be_repeated(self))
        atomic_store(&self->member->team->stopping, true);
}

static void await(team *team, task_thread *thread, failure *first) {
    while (!task_thread_wait(thread, SECONDS_BETWEEN_REPORTS)) {
        if (!first->status)
            failure_keep(first, context_proceed(team->context));
        if (first->status)
            atomic_store(&team->stopping, true);
    }
}

static void run_at_once(team *team, part *parts, size_t count, failure *first) {
    task_thread *threads[MOST_DEVICES_TOGETHER] = {0};
    atomic_store(&team->stopping, false);
    for (size_t i = 0; !first->status && i < count; i++)
        if (parts[i].member->index != LEAD)
            failure_keep(first, task_thread_start(run_or_stop_all, &parts[i], &threads[i]));
    for (size_t i = 0; !first->status && i < count; i++)
        if (parts[i].member->index == LEAD)
            run_or_stop_all(&parts[i]);
    for (size_t i = 0; i < count; i++)
        if (threads[i])
            await(team, threads[i], first);
}

/* Members that were stopped only echo another's failure, so the true cause is sought first. */
static void keep_cause(const part *parts, size_t count, failure *first) {
    for (size_t i = 0; i < count; i++) {
        const failure *outcome = &parts[i].outcome;
        if (outcome->status && outcome->status != SPW_ERROR_CANCELLED &&
            !can_be_repeated(&parts[i]))
            failure_keep(first, failure_repeat(outcome));
    }
    for (size_t i = 0; i < count; i++)
        if (parts[i].outcome.status == SPW_ERROR_CANCELLED && parts[i].member->index == LEAD)
            failure_keep(first, failure_repeat(&parts[i].outcome));
}

static void conclude(part *self, failure *first) {
    member_account(self->member);
    if (!first->status && !self->outcome.status)
        failure_keep(first, part_merge(self));
    if (self->outcome.status != SPW_ERROR_DEVICE)
        return;
    if (can_be_repeated(self))
        failure_keep(first, part_undo(self));
    (void)failure_repeat(&self->outcome);
    member_lose(self->member);
}

spw_status batch_run(team *team, part *parts, size_t count) {
    failure first = {0};
    for (size_t i = 0; !first.status && i < count; i++)
        failure_keep(&first, part_prepare(&parts[i]));
    if (!first.status)
        run_at_once(team, parts, count, &first);
    keep_cause(parts, count, &first);
    for (size_t i = 0; i < count; i++) {
        conclude(&parts[i], &first);
        part_finish(&parts[i]);
    }
    spw_status status = first.status ? failure_repeat(&first) : SPW_OK;
    failure_clear(&first);
    return status;
}
