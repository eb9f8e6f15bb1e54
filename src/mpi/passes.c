/* Dividing launches among the ranks, pass by pass. */
#include <stdlib.h>
#include <string.h>

#include "mpi/job.h"

enum {
    /* As many as the library samples before it takes an array for whole. */
    MOST_BORDERS_TRIED = 64
};

/* A pass may recompute this much of a rank's even share. Depth saves trips over the bus, but not
 * the network's bytes, so it is not worth more. */
#define MOST_RECOMPUTED (1.0 / 16)

/* ---- Queueing a launch, and dealing its groups to the ranks */

static spw_reach task_reach(const task *self, size_t use, spw_span groups) {
    spw_reach reach;
    spw_call_reach(self->call, use, groups, &reach);
    return reach;
}

static spw_span task_own_groups(const task *self, int rank) {
    return (spw_span){self->borders[rank], self->borders[rank + 1]};
}

/* The bytes that a rank owns after the launch. In a periodic array these are the rows of its groups
 * and not the bytes that they write, since the last group may go on into the first group's rows,
 * and a range may be shifted. */
static spw_span task_claim(const task *self, size_t index, int rank) {
    const spw_use *use = spw_call_use(self->call, index);
    spw_span groups = task_own_groups(self, rank);
    if (!use->periodic)
        return task_reach(self, index, groups).written;
    int64_t step = self->info->rows_a_group * use->row_bytes;
    return (spw_span){groups.begin * step, min_i64(groups.end * step, use->layer_bytes)};
}

/* A use of which the groups on one side write what the groups on the other side touch, or NULL. */
static const spw_use *shared_across(const task *self, int64_t border) {
    const spw_use *use;
    for (size_t i = 0; (use = spw_call_use(self->call, i)); i++) {
        if (!use->writes || use->whole || use->periodic)
            continue;
        spw_reach before = task_reach(self, i, (spw_span){0, border});
        spw_reach after = task_reach(self, i, (spw_span){border, self->info->groups});
        if (signed_length(signed_overlap(before.written, after.touched)) ||
            signed_length(signed_overlap(before.touched, after.written)))
            return use;
    }
    return NULL;
}

static spw_status place_border(const spw_mpi *job, task *self, int rank) {
    int64_t *border = &self->borders[rank];
    *border = share_start(job, self->info->groups, rank);
    const spw_use *shared = shared_across(self, *border);
    for (int tries = 0; shared && tries < MOST_BORDERS_TRIED; tries++)
        shared = shared_across(self, ++*border);
    if (!shared)
        return SPW_OK;
    return fail(SPW_ERROR_ARGUMENT,
                "groups of %s on different ranks would write the same part of %s, and ranks "
                "share no memory; give each group a part of its own, or run without %s",
                self->info->name, shared->name, job_setting(SETTING_MPI));
}

static spw_status check_use(const char *kernel, const spw_use *use) {
    if (use->accumulates && !combiner_knows(use->type))
        return fail(SPW_ERROR_ARGUMENT,
                    "ranks cannot combine the accumulator %s of %s: it must point to float, "
                    "to double, or to integers in a kernel without compare-and-swap",
                    use->name, kernel);
    if (use->whole && use->writes && !use->accumulates)
        return fail(SPW_ERROR_ARGUMENT,
                    "%s writes %s[*]: any group may write what another touches, and ranks "
                    "share no memory. Declare the part that a work-item writes, such as `write "
                    "%s[i0]`, or `reduce(+) %s` for an accumulator, or run without %s",
                    kernel, use->name, use->name, use->name, job_setting(SETTING_MPI));
    return SPW_OK;
}

static bool task_init(spw_mpi *job, task *self) {
    size_t uses = self->info->use_count;
    self->arrays = calloc(uses + 1, sizeof(rank_array *));
    self->slices = calloc(uses + 1, sizeof(spw_array *));
    self->borders = calloc((size_t)job->info.ranks + 1, sizeof *self->borders);
    if (!self->arrays || !self->slices || !self->borders)
        return job_lacks_memory(job);
    for (size_t i = 0; i < uses; i++) {
        const spw_use *use = spw_call_use(self->call, i);
        if (!job_check_own(job, check_use(self->info->name, use)))
            return false;
        if (!(self->arrays[i] = rank_array_for(job, use->array)))
            return job_lacks_memory(job);
        self->arrays[i]->users++;
        self->arrays[i]->writers += use->writes;
    }
    for (int rank = 0; rank <= job->info.ranks; rank++)
        if (!job_check_own(job, place_border(job, self, rank)))
            return false;
    return true;
}

static void task_finish(task *self) {
    for (size_t i = 0; self->arrays && self->arrays[i]; i++) {
        self->arrays[i]->users--;
        self->arrays[i]->writers -= spw_call_use(self->call, i)->writes;
    }
    spw_call_destroy(self->call);
    free(self->arrays);
    free(self->slices);
    free(self->borders);
}

void task_enqueue(spw_mpi *job, spw_call *call) {
    task added = {call, .info = spw_call_description(call)};
    if (!job->status && task_init(job, &added))
        job->queue[job->queued++] = added;
    else
        task_finish(&added);
}

void tasks_retire(spw_mpi *job, size_t count) {
    for (size_t k = 0; k < count; k++)
        task_finish(&job->queue[k]);
    job->queued -= count;
    memmove(job->queue, job->queue + count, job->queued * sizeof *job->queue);
}

/* ---- Running several launches on one exchange of halos: overlapped tiling
 *
 * From the last launch back to the first, each launch runs this rank's own groups and also the
 * groups that write what later launches read here. Only what is then still read must be fetched:
 *
 *     launch 1     rr|  own  |rr
 *     launch 2      r|  own  |r
 *     launch 3       |  own  |            r: recomputed, and also run by a neighbour
 */

/* The first group that has written past the byte, or with `from_on` the first group from which on
 * nothing is written below the byte. It is the end of the launch if there is no such group. */
static int64_t first_group(const task *self, size_t use, int64_t byte, bool from_on) {
    int64_t low = 0, high = self->info->groups;
    while (low < high) {
        int64_t middle = low + (high - low) / 2;
        spw_span groups =
            from_on ? (spw_span){middle, self->info->groups} : (spw_span){0, middle + 1};
        spw_span written = task_reach(self, use, groups).written;
        if (from_on ? !signed_length(written) || written.begin >= byte : written.end > byte)
            high = middle;
        else
            low = middle + 1;
    }
    return low;
}

static int64_t divide_down(int64_t value, int64_t step) {
    return (value - modulo_i64(value, step)) / step;
}

static spw_span writers_of(const task *self, size_t index, spw_span bytes) {
    const spw_use *use = spw_call_use(self->call, index);
    if (!signed_length(bytes))
        return bytes;
    if (!use->periodic)
        return (spw_span){first_group(self, index, bytes.begin, false),
                          first_group(self, index, bytes.end, true)};
    spw_span first = task_reach(self, index, (spw_span){0, 1}).written;
    int64_t step = self->info->rows_a_group * use->row_bytes;
    return (spw_span){divide_down(bytes.begin - first.end, step) + 1,
                      divide_down(bytes.end - 1 - first.begin, step) + 1};
}

static void choose_groups(task *self, int rank) {
    const spw_use *use;
    self->groups = task_own_groups(self, rank);
    for (size_t i = 0; (use = spw_call_use(self->call, i)); i++) {
        if (use->whole || !use->writes)
            continue;
        rank_array *local = self->arrays[i];
        if (use->periodic)
            local->needed = signed_hull(local->needed, task_claim(self, i, rank));
        self->groups = signed_hull(writers_of(self, i, local->needed), self->groups);
    }
}

/* The least span that holds what is left of `self` without `hole`. */
static spw_span hull_without(spw_span self, spw_span hole) {
    if (!signed_length(hole))
        return self;
    return signed_hull((spw_span){self.begin, min_i64(self.end, hole.begin)},
                       (spw_span){max_i64(self.begin, hole.end), self.end});
}

/* Sets the `groups` of the oldest tasks, and the `needed` and `room` of their arrays. Gives up, and
 * returns false, once more is recomputed than `allowance` whole launches. A launch that accumulates
 * or prints must run no group twice. */
static bool plan_groups(spw_mpi *job, size_t depth, double allowance) {
    for (rank_array *each = job->arrays; each; each = each->next)
        each->needed = each->room = (spw_span){0, 0};
    for (size_t k = depth; k--;) {
        task *task = &job->queue[k];
        choose_groups(task, job->info.rank);
        int64_t extra =
            signed_length(task->groups) - signed_length(task_own_groups(task, job->info.rank));
        allowance -= (double)extra / (double)task->info->groups;
        if (depth > 1 && extra && (allowance < 0 || !task->info->repeatable))
            return false;
        for (size_t i = 0; i < task->info->use_count; i++) {
            rank_array *local = task->arrays[i];
            spw_reach reach = task_reach(task, i, task->groups);
            local->needed = signed_hull(hull_without(local->needed, reach.filled),
                                        hull_without(reach.touched, reach.filled));
            local->room = signed_hull(local->room, reach.room);
        }
    }
    return true;
}

/* How many of the oldest `most` launches this rank would run on one exchange. It is at least 1. */
static size_t choose_depth(spw_mpi *job, size_t most) {
    size_t good = 1, bad = most + 1;
    for (size_t depth = most; good + 1 < bad; depth = good + (bad - good) / 2) {
        double allowance = MOST_RECOMPUTED * (double)depth / job->info.ranks;
        if (plan_groups(job, depth, allowance))
            good = depth;
        else
            bad = depth;
    }
    /* Swapped arrays then begin each pass in the same roles, and their slices need not grow. */
    return good < job->queued && good > 2 ? good - good % 2 : good;
}

/* ---- A pass: the ranks agree on some launches, fetch what these need, and record their parts */

typedef struct job_pass {
    size_t depth;
    rank_array *arrays; /* in the order of first use, which is the same on every rank */
    /* Slices with layers all hold the same rows, which begin at a group of every launch. */
    const spw_use *layered;
    int64_t row_step;
} job_pass;

static bool is_same_cut(const spw_use *a, const spw_use *b) {
    return !a->whole && !b->whole && a->layers == b->layers && a->layer_bytes == b->layer_bytes &&
           (a->layers == 1 || a->row_bytes == b->row_bytes);
}

static bool is_same_role(const spw_use *a, const spw_use *b) {
    if (a->accumulates || b->accumulates)
        return a->accumulates == b->accumulates && a->reduction == b->reduction &&
               a->type == b->type;
    return (a->whole && b->whole) || (is_same_cut(a, b) && a->periodic == b->periodic);
}

static int64_t rows_of(const spw_use *use) {
    return use->layer_bytes / use->row_bytes;
}

static bool share_rows(job_pass *self, const spw_use *use, int64_t rows_a_group) {
    int64_t step = max_i64(self->row_step, rows_a_group);
    if (self->layered &&
        (rows_of(self->layered) != rows_of(use) || self->layered->periodic != use->periodic ||
         step % min_i64(self->row_step, rows_a_group)))
        return false;
    self->layered = use;
    self->row_step = step;
    return true;
}

static bool admit(job_pass *self, const task *task) {
    const spw_use *use;
    for (size_t i = 0; (use = spw_call_use(task->call, i)); i++) {
        rank_array *local = task->arrays[i];
        if (!local->first_use) {
            rank_array **last = &self->arrays;
            while (*last)
                last = &(*last)->next_in_pass;
            *last = local;
            local->next_in_pass = NULL;
            local->first_use = use;
        }
        if (!is_same_role(local->first_use, use) ||
            (use->layers > 1 && !share_rows(self, use, task->info->rows_a_group)))
            return false;
    }
    return true;
}

/* Takes up to `most` launches, as long as each array keeps its role. The list of arrays is complete
 * only if the pass takes all of those launches. */
static job_pass survey(spw_mpi *job, size_t most) {
    job_pass self = {0};
    for (rank_array *each = job->arrays; each; each = each->next)
        each->first_use = NULL;
    while (self.depth < most && admit(&self, &job->queue[self.depth]))
        self.depth++;
    return self;
}

/* A digest of all that decides which messages a rank expects. */
static uint64_t digest_of(const spw_mpi *job, size_t depth) {
    uint64_t digest = hash_bytes(0, &job->queued, sizeof job->queued);
    for (const task *task = job->queue; task < job->queue + depth; task++) {
        const spw_use *use;
        digest = hash_bytes(digest, &task->info->groups, sizeof task->info->groups);
        for (size_t i = 0; (use = spw_call_use(task->call, i)); i++) {
            spw_reach reach = task_reach(task, i, task_own_groups(task, 0));
            int64_t facts[] = {use->layers, use->layer_bytes, reach.touched.end, reach.written.end};
            digest = hash_bytes(digest, facts, sizeof facts);
        }
    }
    return digest;
}

/* Only an array that stays cut the same way, or goes on accumulating, can stay spread. */
static void take_role(spw_mpi *job, rank_array *self) {
    const spw_use *use = self->first_use;
    bool stays = self->accumulating ? is_same_role(&self->use, use) : is_same_cut(&self->use, use);
    if (!stays) {
        rank_array_gather(job, self);
        rank_array_drop_slice(job, self);
    }
    self->use = *use;
    self->use.name = NULL;
    if (use->accumulates && !stays)
        rank_array_start_accumulating(job, self);
}

/* A slice only grows, since it holds what this rank owns. */
static spw_span bytes_to_hold(const rank_array *self) {
    spw_span bytes = signed_hull(self->slice.bytes, self->room);
    return self->use.periodic ? bytes : signed_overlap(bytes, (spw_span){0, self->use.layer_bytes});
}

/* Fits each slice to the pass, and fetches what other ranks have written of the needed bytes. */
static void fetch_halos(spw_mpi *job, const job_pass *self) {
    spw_span rows = {0, 0};
    for (rank_array *each = self->arrays; each; each = each->next_in_pass) {
        take_role(job, each);
        spw_span bytes = bytes_to_hold(each);
        int64_t row = each->use.row_bytes;
        if (each->use.layers > 1 && signed_length(bytes))
            rows = signed_hull(rows, (spw_span){bytes.begin / row, bytes.end / row});
    }
    rows.begin -= modulo_i64(rows.begin, max_i64(self->row_step, 1));
    for (rank_array *each = self->arrays; each; each = each->next_in_pass) {
        spw_span bytes = bytes_to_hold(each);
        if (each->use.layers > 1)
            bytes = signed_scale(rows, each->use.row_bytes);
        else if (signed_length(bytes))
            bytes.begin -= modulo_i64(bytes.begin, ALIGNMENT);
        if (!each->use.whole)
            rank_array_resize(job, each, bytes);
        if (each->owner_count)
            rank_array_exchange(job, each, signed_overlap(each->needed, each->room), each->slice);
    }
    job->figures.exchanges++;
}

static void record_part(spw_mpi *job, const task *task) {
    const spw_use *use;
    for (size_t i = 0; (use = spw_call_use(task->call, i)); i++) {
        rank_array *local = task->arrays[i];
        task->slices[i] = local->slice.array;
        for (int rank = 0; use->writes && !use->whole && rank < job->info.ranks; rank++)
            if (!rank_array_assign(local, (owned_span){task_claim(task, i, rank), rank}))
                job_lacks_memory(job);
    }
    if (!job->status)
        job_check(job, spw_call_launch(task->call, task->groups, task->slices));
}

void passes_run(spw_mpi *job, size_t left) {
    /* If the previous pass were left to the first read of a halo, ranks would run it in turn. */
    while (!job->status && job->queued > left && job_check(job, spw_finish(job->context))) {
        size_t most = survey(job, min_u64(job->queued, MOST_DEPTH)).depth;
        size_t depth = choose_depth(job, most);
        if (!ranks_agree(job, digest_of(job, most), &depth))
            return;
        job_pass pass = survey(job, depth);
        /* A shorter pass recomputes no more than a longer pass, so this cannot give up. */
        plan_groups(job, depth, MOST_DEPTH);
        fetch_halos(job, &pass);
        for (size_t k = 0; !job->status && k < depth; k++)
            record_part(job, &job->queue[k]);
        tasks_retire(job, depth);
    }
}
