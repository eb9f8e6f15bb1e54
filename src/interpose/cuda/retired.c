/* Backings that the program has freed. Its commands may still use them, and mapping memory takes
 * far longer than the driver's own allocations do, so they are kept to serve later allocations. */
#include "interpose/cuda/allocations.h"

enum {
    /* Retired memory may reach this multiple of the most that the program has held. */
    MOST_RETIRED_PEAKS = 2,
    /* A backing for a stream may be larger than need be by a quarter, or by this share of the free
     * room. */
    WASTED_SHARE = 64
};

/* After cuMemFree, other processes can expect to have nearly all of the memory. */
#define MOST_IDLE_BYTES (256 * MIB)

static TAILQ_HEAD(, backing) retired = TAILQ_HEAD_INITIALIZER(retired);
static uint64_t retired_bytes, idle_bytes;
static atomic_size_t unkept_count;

static void add_to_list(backing *self, bool is_kept) {
    self->is_kept = is_kept;
    TAILQ_INSERT_TAIL(&retired, self, retired);
    retired_bytes += self->bytes;
    unkept_count += !is_kept;
}

static backing *take_off_list(backing *self) {
    TAILQ_REMOVE(&retired, self, retired);
    retired_bytes -= self->bytes;
    unkept_count -= !self->is_kept;
    idle_bytes -= self->is_idle ? self->bytes : 0;
    self->is_idle = false;
    return self;
}

/* Even a query of an event would ruin a capture. */
static void release_if_unused(backing *self, bool may_wait) {
    if (work.captures)
        return;
    bool is_unused = self->is_idle || (self->last_use && driver.cuEventQuery(self->last_use) == 0);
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
    add_to_list(self, is_kept);
    /* A backing with host memory is never reused, and shows that the program does not fit anyway.
     */
    if (self->view || retired_bytes > MOST_RETIRED_PEAKS * self->pool->record->peak.requested)
        release_if_unused(self->view ? self : TAILQ_FIRST(&retired), self->view != 0);
}

static bool is_reusable(const backing *self) {
    return !self->view && self->bytes_at[LOCATION_DEVICE] == self->bytes;
}

void retire_idle(backing *self) {
    if (!is_reusable(self) || self->bytes > MOST_IDLE_BYTES) {
        backing_destroy(self);
        return;
    }
    add_to_list(self, true);
    self->is_idle = true;
    idle_bytes += self->bytes;
    for (backing *each = TAILQ_FIRST(&retired), *next; each && idle_bytes > MOST_IDLE_BYTES;
         each = next) {
        next = TAILQ_NEXT(each, retired);
        if (each->is_idle)
            backing_destroy(take_off_list(each));
    }
}

backing *reuse_retired(const tracked_context *context, uint64_t bytes, cuda_stream stream) {
    const device_pool *pool = context->pool;
    uint64_t room = subtract_or_zero(min_u64(pool_limit(pool), pool->record->global_bytes),
                                     pool->reserved_bytes);
    uint64_t most = bytes + (stream ? max_u64(bytes / 4, room / WASTED_SHARE) : 0);
    backing *best = NULL, *each;
    TAILQ_FOREACH (each, &retired, retired) {
        if (each->context == context && (each->is_idle || (stream && each->last_use)) &&
            is_reusable(each) && each->bytes >= bytes && each->bytes <= most &&
            (!best || each->bytes < best->bytes))
            best = each;
        if (best && best->bytes == bytes)
            break;
    }
    return best && (best->is_idle || !cu.cuStreamWaitEvent(stream, best->last_use, 0))
               ? take_off_list(best)
               : NULL;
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
