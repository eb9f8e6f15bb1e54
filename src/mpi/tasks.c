/* Queueing a launch, and dealing its groups to the ranks. */
#include <stdlib.h>
#include <string.h>

#include "mpi/job.h"

enum {
    /* As many as the library samples before it takes an array for whole. */
    MOST_SEAMS_TRIED = 64
};

spw_reach task_reach(const task *self, size_t use, spw_span groups) {
    spw_reach reach;
    spw_call_reach(self->call, use, groups, &reach);
    return reach;
}

/* The last group of a ring may go on into the first's rows, and a range may be shifted. */
spw_span task_claim(const task *self, size_t index, int rank) {
    const spw_use *use = spw_call_use(self->call, index);
    spw_span groups = task_own_groups(self, rank);
    if (!use->periodic)
        return task_reach(self, index, groups).written;
    int64_t step = self->info->rows_a_group * use->row_bytes;
    return (spw_span){groups.begin * step, least(groups.end * step, use->layer_bytes)};
}

/* A use of which the groups on one side write what those on the other touch, or NULL. */
static const spw_use *shared_across(const task *self, int64_t seam) {
    const spw_use *use;
    for (size_t i = 0; (use = spw_call_use(self->call, i)); i++) {
        if (!use->writes || use->whole || use->periodic)
            continue;
        spw_reach before = task_reach(self, i, (spw_span){0, seam});
        spw_reach after = task_reach(self, i, (spw_span){seam, self->info->groups});
        if (span_length(span_overlap(before.written, after.touched)) ||
            span_length(span_overlap(before.touched, after.written)))
            return use;
    }
    return NULL;
}

static bool place_seam(spw_mpi *job, task *self, int rank) {
    int64_t *seam = &self->seams[rank];
    *seam = share_start(self->info->groups, rank, job->info.ranks);
    const spw_use *shared = shared_across(self, *seam);
    for (int tries = 0; shared && tries < MOST_SEAMS_TRIED; tries++)
        shared = shared_across(self, ++*seam);
    if (!shared)
        return true;
    return job_fail(job, SPW_ERROR_ARGUMENT,
                    "groups of %s on different ranks would write the same part of %s, and ranks "
                    "share no memory; give each group a part of its own, or run without %s",
                    self->info->name, shared->name, job_wording("spw_mpi_attach", "--mpi"));
}

static bool check_use(spw_mpi *job, const char *kernel, const spw_use *use) {
    if (use->accumulates && !accumulator_can_combine(use->type))
        return job_fail(job, SPW_ERROR_ARGUMENT,
                        "ranks cannot combine the accumulator %s of %s: it must point to float, "
                        "to double, or to integers in a kernel without compare-and-swap",
                        use->name, kernel);
    if (use->whole && use->writes && !use->accumulates)
        return job_fail(job, SPW_ERROR_ARGUMENT,
                        "%s writes %s[*]: any group may write what another touches, and ranks "
                        "share no memory. Declare the part that a work-item writes, such as `write "
                        "%s[i0]`, or `reduce(+) %s` for an accumulator, or run without %s",
                        kernel, use->name, use->name, use->name,
                        job_wording("spw_mpi_attach", "--mpi"));
    return true;
}

static bool task_init(spw_mpi *job, task *self) {
    size_t uses = self->info->use_count;
    self->slabs = calloc(uses + 1, sizeof(slab *));
    self->slices = calloc(uses + 1, sizeof(spw_array *));
    self->seams = calloc((size_t)job->info.ranks + 1, sizeof *self->seams);
    if (!self->slabs || !self->slices || !self->seams)
        return job_lacks_memory(job);
    for (size_t i = 0; i < uses; i++) {
        const spw_use *use = spw_call_use(self->call, i);
        if (!check_use(job, self->info->name, use) || !(self->slabs[i] = slab_for(job, use->array)))
            return false;
        self->slabs[i]->users++;
        self->slabs[i]->writers += use->writes;
    }
    for (int rank = 0; rank <= job->info.ranks; rank++)
        if (!place_seam(job, self, rank))
            return false;
    return true;
}

static void task_finish(task *self) {
    for (size_t i = 0; self->slabs && self->slabs[i]; i++) {
        self->slabs[i]->users--;
        self->slabs[i]->writers -= spw_call_use(self->call, i)->writes;
    }
    spw_call_destroy(self->call);
    free(self->slabs);
    free(self->slices);
    free(self->seams);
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
