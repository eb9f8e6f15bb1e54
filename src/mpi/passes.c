/* A pass: the ranks agree on some launches, fetch what these need, and record their parts. */
#include "mpi/job.h"

enum {
    /* A byte keeps its alignment modulo this, as in one process. */
    ALIGNMENT = 256
};

typedef struct pass {
    size_t depth;
    slab *slabs; /* in the order of first use, which is the same on every rank */
    /* Slices with layers all hold the same rows, which begin at a group of every launch. */
    const spw_use *layered;
    int64_t row_step;
} pass;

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

static bool share_rows(pass *self, const spw_use *use, int64_t rows_a_group) {
    int64_t step = greatest(self->row_step, rows_a_group);
    if (self->layered &&
        (rows_of(self->layered) != rows_of(use) || self->layered->periodic != use->periodic ||
         step % least(self->row_step, rows_a_group)))
        return false;
    self->layered = use;
    self->row_step = step;
    return true;
}

static void enlist(pass *self, slab *added, const spw_use *use) {
    slab **last = &self->slabs;
    while (*last)
        last = &(*last)->next_in_pass;
    *last = added;
    added->next_in_pass = NULL;
    added->first_use = use;
}

static bool admit(pass *self, const task *task) {
    const spw_use *use;
    for (size_t i = 0; (use = spw_call_use(task->call, i)); i++) {
        slab *slab = task->slabs[i];
        if (!slab->first_use)
            enlist(self, slab, use);
        if (!is_same_role(slab->first_use, use) ||
            (use->layers > 1 && !share_rows(self, use, task->info->rows_a_group)))
            return false;
    }
    return true;
}

/* Takes up to `most` launches, as long as each array keeps its role. Its slabs are complete only if
 * it takes them all. */
static pass survey(spw_mpi *job, size_t most) {
    pass self = {0};
    for (slab *each = job->slabs; each; each = each->next)
        each->first_use = NULL;
    while (self.depth < most && admit(&self, &job->queue[self.depth]))
        self.depth++;
    return self;
}

static uint64_t mixed(uint64_t digest, int64_t value) {
    return (digest ^ (uint64_t)value) * UINT64_C(0x100000001b3) + (digest >> 32);
}

/* Of all that decides which messages a rank expects. */
static uint64_t digest_of(const spw_mpi *job, size_t depth) {
    uint64_t digest = mixed(UINT64_C(0xcbf29ce484222325), (int64_t)job->queued);
    for (const task *task = job->queue; task < job->queue + depth; task++) {
        const spw_use *use;
        digest = mixed(digest, task->info->groups);
        for (size_t i = 0; (use = spw_call_use(task->call, i)); i++) {
            spw_reach reach = task_reach(task, i, task_own_groups(task, 0));
            digest = mixed(mixed(digest, use->layers), use->layer_bytes);
            digest = mixed(mixed(digest, reach.touched.end), reach.written.end);
        }
    }
    return digest;
}

/* Only an array that stays cut the same way, or goes on accumulating, can stay spread. */
static void take_role(spw_mpi *job, slab *self) {
    const spw_use *use = self->first_use;
    bool stays = self->accumulating ? is_same_role(&self->use, use) : is_same_cut(&self->use, use);
    if (!stays) {
        slab_gather(job, self);
        slab_drop_slice(job, self);
    }
    self->use = *use;
    self->use.name = NULL;
    if (use->accumulates && !stays)
        accumulator_begin(job, self);
}

/* A slice only grows, since it holds what this rank owns. */
static spw_span bytes_to_hold(const slab *self) {
    spw_span bytes = span_hull(self->slice.bytes, self->room);
    return self->use.periodic ? bytes : span_overlap(bytes, (spw_span){0, self->use.layer_bytes});
}

static spw_span rows_to_hold(const pass *self) {
    spw_span rows = {0, 0};
    for (const slab *each = self->slabs; each; each = each->next_in_pass) {
        spw_span bytes = bytes_to_hold(each);
        int64_t row = each->use.row_bytes;
        if (each->use.layers > 1 && span_length(bytes))
            rows = span_hull(rows, (spw_span){bytes.begin / row, bytes.end / row});
    }
    rows.begin -= modulo(rows.begin, greatest(self->row_step, 1));
    return rows;
}

static void fit_slice(spw_mpi *job, slab *self, spw_span rows) {
    spw_span bytes = bytes_to_hold(self);
    if (self->use.layers > 1)
        bytes = (spw_span){rows.begin * self->use.row_bytes, rows.end * self->use.row_bytes};
    else if (span_length(bytes))
        bytes.begin -= modulo(bytes.begin, ALIGNMENT);
    slab_move(job, self, bytes);
}

static void fetch_halos(spw_mpi *job, const pass *self) {
    for (slab *each = self->slabs; each; each = each->next_in_pass)
        take_role(job, each);
    spw_span rows = rows_to_hold(self);
    for (slab *each = self->slabs; each; each = each->next_in_pass) {
        if (!each->use.whole)
            fit_slice(job, each, rows);
        if (each->owners.count)
            exchange(job, each, span_overlap(each->needed, each->room), each->slice);
    }
    job->figures.exchanges++;
}

static void record_part(spw_mpi *job, const task *task) {
    const spw_use *use;
    for (size_t i = 0; (use = spw_call_use(task->call, i)); i++) {
        slab *slab = task->slabs[i];
        task->slices[i] = slab->slice.array;
        for (int rank = 0; use->writes && !use->whole && rank < job->info.ranks; rank++)
            if (!owners_assign(&slab->owners, (holding){task_claim(task, i, rank), rank}))
                job_lacks_memory(job);
    }
    if (!job->status)
        job_check(job, spw_call_launch(task->call, task->groups, task->slices));
}

static void run_pass(spw_mpi *job) {
    /* Were the pass before left to the first read of a halo, ranks would run it in turn. */
    if (!job_check(job, spw_finish(job->context)))
        return;
    size_t most = survey(job, job->queued < MOST_DEPTH ? job->queued : MOST_DEPTH).depth;
    size_t depth = trapezoid_depth(job, most);
    if (!ranks_agree(job, digest_of(job, most), &depth))
        return;
    pass self = survey(job, depth);
    trapezoid_plan(job, depth);
    fetch_halos(job, &self);
    for (size_t k = 0; !job->status && k < depth; k++)
        record_part(job, &job->queue[k]);
    tasks_retire(job, depth);
}

void passes_run(spw_mpi *job, size_t left) {
    while (!job->status && job->queued > left)
        run_pass(job);
}
