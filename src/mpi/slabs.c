/* This rank's parts of the arrays. */
#include <stdlib.h>

#include "mpi/job.h"

slab *slab_find(const spw_mpi *job, const spw_array *array) {
    slab *each = job->slabs;
    while (each && each->array != array)
        each = each->next;
    return each;
}

slab *slab_for(spw_mpi *job, spw_array *array) {
    slab *self = slab_find(job, array);
    if (self)
        return self;
    self = malloc(sizeof *self);
    if (!self) {
        job_lacks_memory(job);
        return NULL;
    }
    *self = (slab){job->slabs, array, .use.whole = true};
    return job->slabs = self;
}

void slab_drop_slice(spw_mpi *job, slab *self) {
    spw_array *slice = self->slice.array;
    self->slice = (window){0};
    job_check(job, spw_array_destroy(slice));
}

void slab_forget(spw_mpi *job, slab *self) {
    slab **link = &job->slabs;
    while (*link != self)
        link = &(*link)->next;
    *link = self->next;
    slab_drop_slice(job, self);
    combiner_finish(&self->combiner);
    owners_clear(&self->owners);
    free(self);
}

static void count_slab_bytes(spw_mpi *job) {
    uint64_t bytes = 0;
    for (const slab *each = job->slabs; each; each = each->next)
        bytes += (uint64_t)(each->use.layers * span_length(each->slice.bytes));
    if (bytes > job->figures.peak_slab_bytes)
        job->figures.peak_slab_bytes = bytes;
}

void slab_move(spw_mpi *job, slab *self, spw_span bytes) {
    window moved = {NULL, bytes};
    if (!span_length(bytes))
        moved = (window){0};
    if (job->status ||
        (moved.bytes.begin == self->slice.bytes.begin && moved.bytes.end == self->slice.bytes.end))
        return;
    if (span_length(bytes) &&
        !job_check(job, spw_array_slice(self->array, self->use.layers, self->use.layer_bytes, bytes,
                                        &moved.array)))
        return;
    exchange_keep_own(job, self, self->slice, moved);
    slab_drop_slice(job, self);
    self->slice = moved;
    count_slab_bytes(job);
}

void slab_gather(spw_mpi *job, slab *self) {
    if (self->accumulating)
        accumulator_combine(job, self);
    if (!self->owners.count)
        return;
    spw_span all = {0, self->use.layer_bytes};
    exchange(job, self, all, (window){self->array, all});
    owners_clear(&self->owners);
    slab_drop_slice(job, self);
}
