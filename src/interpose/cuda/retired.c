/* Backings that the program has freed, but that its commands may still use. Programs that allocate
 * in a stream count on that being cheap, so such a backing also serves the next allocation. */
#include "interpose/cuda/stand_in.h"

enum {
    /* Retired memory may reach this multiple of the most that the program has held. */
    MOST_RETIRED_PEAKS = 2
};

static TAILQ_HEAD(, backing) retired = TAILQ_HEAD_INITIALIZER(retired);
static uint64_t retired_bytes;
static atomic_size_t unkept_count;

static backing *take_off_list(backing *self) {
    TAILQ_REMOVE(&retired, self, retired);
    retired_bytes -= self->bytes;
    unkept_count -= !self->is_kept;
    return self;
}

/* Even a query of an event would ruin a capture. */
static void release_if_unused(backing *self, bool may_wait) {
    if (work.captures)
        return;
    bool is_unused = self->last_use && driver.cuEventQuery(self->last_use) == 0;
    if (!is_unused && may_wait && !check_settling())
        is_unused = (self->last_use ? cu.cuEventSynchronize(self->last_use) : settle()) == 0;
    if (is_unused)
        backing_destroy(take_off_list(self));
}

void retire(backing *self, cuda_stream stream, bool is_kept) {
    if (stream && !self->last_use)
        (void)cu.cuEventCreate(&self->last_use, EVENT_FOR_ORDER_ONLY);
    if (self->last_use && (!stream || cu.cuEventRecord(self->last_use, stream))) {
        (void)cu.cuEventDestroy(self->last_use);
        self->last_use = NULL;
    }
    self->is_kept = is_kept;
    TAILQ_INSERT_TAIL(&retired, self, retired);
    retired_bytes += self->bytes;
    unkept_count += !is_kept;
    /* A backing with host memory is never reused, and shows that the program does not fit anyway.
     */
    if (self->view || retired_bytes > MOST_RETIRED_PEAKS * self->pool->record->peak.requested)
        release_if_unused(self->view ? self : TAILQ_FIRST(&retired), self->view != 0);
}

/* Takes the smallest that wastes no more than a quarter of `bytes`. */
backing *reuse_retired(const tracked_context *context, uint64_t bytes, cuda_stream stream) {
    backing *best = NULL, *each;
    TAILQ_FOREACH (each, &retired, retired) {
        if (each->context == context && each->last_use && !each->view &&
            each->bytes_at[LOCATION_DEVICE] == each->bytes && each->bytes >= bytes &&
            each->bytes <= bytes + bytes / 4 && (!best || each->bytes < best->bytes))
            best = each;
        if (best && best->bytes == bytes)
            break;
    }
    return best && !cu.cuStreamWaitEvent(stream, best->last_use, 0) ? take_off_list(best) : NULL;
}

void release_retired(void) {
    for (backing *each = TAILQ_FIRST(&retired), *next; each; each = next) {
        next = TAILQ_NEXT(each, retired);
        release_if_unused(each, true);
    }
}

void release_retired_of(const tracked_context *context) {
    for (backing *each = TAILQ_FIRST(&retired), *next; each; each = next) {
        next = TAILQ_NEXT(each, retired);
        if (each->context == context)
            backing_destroy(take_off_list(each));
    }
}

void trim_retired(bool trims_kept) {
    if (!unkept_count && !trims_kept)
        return;
    enter();
    for (backing *each = TAILQ_FIRST(&retired), *next; each; each = next) {
        next = TAILQ_NEXT(each, retired);
        if (trims_kept || !each->is_kept)
            release_if_unused(each, false);
    }
    unlock();
}
