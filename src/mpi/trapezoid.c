/* Running several launches on one exchange of halos.
 *
 * From the last launch back to the first, each runs this rank's own groups and also those that
 * write what later ones read here. What the first ones then read is all that must be fetched:
 *
 *     launch 1     rr|  own  |rr
 *     launch 2      r|  own  |r
 *     launch 3       |  own  |            r: recomputed, and also run by a neighbour
 */
#include "mpi/job.h"

/* Of a rank's even share of the pass. Depth saves trips over the bus, but not the network's bytes,
 * so it is not worth more. */
#define MOST_RECOMPUTED (1.0 / 16)

/* The first group for which the test holds, or the end. */
static int64_t first_group(const task *self, size_t use, int64_t byte,
                           bool (*test)(const task *, size_t, int64_t, int64_t)) {
    int64_t low = 0, high = self->info->groups;
    while (low < high) {
        int64_t middle = low + (high - low) / 2;
        if (test(self, use, middle, byte))
            high = middle;
        else
            low = middle + 1;
    }
    return low;
}

static bool has_written_up_to(const task *self, size_t use, int64_t group, int64_t byte) {
    return task_reach(self, use, (spw_span){0, group + 1}).written.end > byte;
}

static bool writes_only_from(const task *self, size_t use, int64_t group, int64_t byte) {
    spw_span written = task_reach(self, use, (spw_span){group, self->info->groups}).written;
    return !span_length(written) || written.begin >= byte;
}

static spw_span writers_of(const task *self, size_t index, spw_span bytes) {
    const spw_use *use = spw_call_use(self->call, index);
    if (!span_length(bytes))
        return bytes;
    if (!use->periodic)
        return (spw_span){first_group(self, index, bytes.begin, has_written_up_to),
                          first_group(self, index, bytes.end, writes_only_from)};
    spw_span first = task_reach(self, index, (spw_span){0, 1}).written;
    int64_t step = self->info->rows_a_group * use->row_bytes;
    return (spw_span){floored(bytes.begin - first.end, step) + 1,
                      floored(bytes.end - 1 - first.begin, step) + 1};
}

static void choose_groups(task *self, int rank) {
    const spw_use *use;
    self->groups = task_own_groups(self, rank);
    for (size_t i = 0; (use = spw_call_use(self->call, i)); i++) {
        if (use->whole || !use->writes)
            continue;
        slab *slab = self->slabs[i];
        if (use->periodic)
            slab->needed = span_hull(slab->needed, task_claim(self, i, rank));
        self->groups = span_hull(writers_of(self, i, slab->needed), self->groups);
    }
}

static void note_needs(const task *self) {
    for (size_t i = 0; i < self->info->use_count; i++) {
        slab *slab = self->slabs[i];
        spw_reach reach = task_reach(self, i, self->groups);
        slab->needed = span_hull(span_without(slab->needed, reach.filled),
                                 span_without(reach.touched, reach.filled));
        slab->room = span_hull(slab->room, reach.room);
    }
}

/* Gives up, and returns false, once more is recomputed than `allowance` whole launches. A launch
 * that accumulates or prints must run no group twice. */
static bool plan_within(spw_mpi *job, size_t depth, double allowance) {
    for (slab *each = job->slabs; each; each = each->next)
        each->needed = each->room = (spw_span){0, 0};
    for (size_t k = depth; k--;) {
        task *task = &job->queue[k];
        choose_groups(task, job->info.rank);
        int64_t extra =
            span_length(task->groups) - span_length(task_own_groups(task, job->info.rank));
        allowance -= (double)extra / (double)task->info->groups;
        if (depth > 1 && extra && (allowance < 0 || !task->info->repeatable))
            return false;
        note_needs(task);
    }
    return true;
}

void trapezoid_plan(spw_mpi *job, size_t depth) {
    /* A shorter pass recomputes only groups that the longer one would, so this cannot give up. */
    plan_within(job, depth, MOST_DEPTH);
}

size_t trapezoid_depth(spw_mpi *job, size_t most) {
    size_t good = 1, bad = most + 1;
    for (size_t depth = most; good + 1 < bad; depth = good + (bad - good) / 2) {
        double allowance = MOST_RECOMPUTED * (double)depth / job->info.ranks;
        *(plan_within(job, depth, allowance) ? &good : &bad) = depth;
    }
    /* Swapped arrays then begin each pass in the same roles, and their slices need not grow. */
    return good < job->queued && good > 2 ? good - good % 2 : good;
}
