#include "runtime/team/part.h"

#include <stdlib.h>

#include "base/system.h"
#include "stream/resident_buffers.h"
#include "stream/zero_copy.h"

enum {
    /* OpenCL aligns buffers for its widest vector; the library's own kernels load 16 bytes. */
    BUFFER_ALIGNMENT = 128,
    GENERATED_ALIGNMENT = 16
};

static spw_context *context_of(const part *self) {
    return self->member->team->context;
}

static spw_status allocate(part *self) {
    const pass *pass = &self->slabs->pass;
    size_t arrays = pass->array_count + 1, uses = 1;
    for (size_t k = 0; k < pass->depth; k++)
        uses += pass->launches[k].use_count;
    self->footprints = calloc(arrays, sizeof *self->footprints);
    self->views = calloc(arrays, sizeof(array_state *));
    self->accumulators = calloc(arrays, sizeof *self->accumulators);
    self->sequels = calloc(arrays, sizeof *self->sequels);
    self->launches = calloc(pass->depth, sizeof *self->launches);
    self->uses = calloc(uses, sizeof *self->uses);
    self->order = calloc(pass->chain.count, sizeof(launch *));
    return self->footprints && self->views && self->accumulators && self->sequels &&
                   self->launches && self->uses && self->order
               ? SPW_OK
               : fail_no_memory();
}

/* A store that this part writes, or that the lead is about to write back to, is made first: a
 * replica only knows of those that exist when it is refreshed. */
static spw_status open_view(part *self, size_t index) {
    const footprint *footprint = &self->footprints[index];
    if (footprint->accumulates) {
        self->views[index] = &self->accumulators[index].state;
        return accumulator_open(&self->accumulators[index], self->member, footprint);
    }
    spw_array *array = array_of(footprint->array);
    bool needs_store = self->slabs->pass.arrays[index].writes || footprint->array->dirty.count;
    spw_status status =
        needs_store && footprint->array->bytes ? array_state_reserve(&array->state) : SPW_OK;
    return status ? status : replica_refresh(self->member, array, &self->views[index]);
}

static bool can_work_in_place(const part *self) {
    const pass *pass = &self->slabs->pass;
    uint64_t alignment = GENERATED_ALIGNMENT;
    for (size_t k = 0; k < pass->depth; k++) {
        if (extent_reshapes(&pass->launches[k].extent))
            return false;
        if (!kernel_of(pass->chain.launches[k])->description.traits.generated)
            alignment = BUFFER_ALIGNMENT;
    }
    for (size_t i = 0; i < pass->array_count; i++) {
        const footprint *footprint = &self->footprints[i];
        span bytes = footprint->accumulates ? placement_all(footprint->array) : footprint->touched;
        if (!zero_copy_can_use(self->views[i], bytes, alignment))
            return false;
    }
    return member_works_in_place(self->member);
}

static void make_chain(part *self) {
    const pass *pass = &self->slabs->pass;
    const pass_use *arrays = pass->uses;
    use *uses = self->uses;
    size_t count = 0;
    for (size_t k = 0; k < pass->depth; arrays += pass->launches[k++].use_count) {
        if (span_is_empty(self->slab.groups[k]))
            continue;
        const launch *whole = pass->chain.launches[k];
        launch *copy = self->order[count] = &self->launches[count];
        count++;
        *copy = *whole;
        copy->first_group = self->slab.groups[k].begin;
        copy->end_group = self->slab.groups[k].end;
        copy->program = self->programs[k];
        copy->uses = uses;
        for (size_t u = 0; u < whole->use_count; u++, uses++) {
            *uses = whole->uses[u];
            uses->array = &self->views[arrays[u].array]->place;
        }
    }
    for (size_t i = 0; i < pass->array_count; i++)
        self->sequels[i] = (sequel){&self->views[i]->place, self->footprints[i].dead,
                                    self->footprints[i].written_later};
    self->chain = (chain){self->order, count, count, self->sequels, pass->array_count};
    /* Later launches name the lead's views, and tell the lead which of its other resident buffers
     * are needed soonest. */
    for (size_t k = pass->depth; self->member->index == LEAD && k < pass->chain.count; k++)
        self->order[self->chain.count++] = pass->chain.launches[k];
}

/* The member's arrays are its views of the context's arrays, and then its own accumulators. */
static size_t array_count(const part *self) {
    return context_of(self)->array_count + self->slabs->pass.array_count;
}

static array_state *array_at(void *part, size_t index) {
    const struct part *self = part;
    const spw_context *context = context_of(self);
    if (index >= context->array_count)
        return &self->accumulators[index - context->array_count].state;
    array_state *view = replica_find(self->member, context->arrays[index]);
    if (view)
        view->place.is_unused = !context->arrays[index]->pending;
    return view;
}

static bool is_repeatable(part *self) {
    for (size_t i = 0; i < array_count(self); i++) {
        const array_state *view = array_at(self, i);
        if (view && view->place.dirty.count)
            return false;
    }
    for (size_t i = 0; i < self->slabs->pass.array_count; i++) {
        const footprint *footprint = &self->footprints[i];
        if (span_bytes(span_overlap(footprint->written, footprint->filled)) <
            span_bytes(footprint->written))
            return false;
    }
    return true;
}

/* A member that works in place is the host, and gives up its own copies as the others do. */
static spw_status take_footprint(part *self, size_t index) {
    const footprint *footprint = &self->footprints[index];
    spw_status status =
        replicas_yield(self->member->team, self->in_place ? NULL : self->member, footprint);
    return status ? status : resident_forget(self->views[index], footprint->filled);
}

spw_status part_prepare(part *self) {
    size_t indices = self->slabs->pass.array_count;
    spw_status status = allocate(self);
    if (status)
        return status;
    slabs_footprints(self->slabs, &self->slab, self->footprints);
    for (size_t i = 0; !status && i < indices; i++)
        status = open_view(self, i);
    if (status)
        return status;
    self->in_place = can_work_in_place(self);
    for (size_t i = 0; !status && i < indices; i++)
        status = take_footprint(self, i);
    make_chain(self);
    self->repeatable = is_repeatable(self);
    self->launches_before = self->member->stream->pool.report->launches_done;
    return status;
}

/* The device is not timed here, since that would count towards the time of the part. */
static spw_status run_launches(part *self) {
    stream *stream = self->member->stream;
    stream_client client = {self, array_at, array_count(self),
                            .pass_number = context_of(self)->report.passes + 1};
    pass_outcome outcome;
    spw_status status = SPW_OK;
    for (size_t k = 0; !status && self->in_place && k < self->chain.due; k++)
        status = zero_copy_run(stream, &self->launches[k]);
    while (!status && !self->in_place && self->chain.due)
        status = stream_run_pass(stream, &self->chain, &client, &outcome);
    return status;
}

static spw_status fetch_accumulators(part *self) {
    spw_status status = SPW_OK;
    for (size_t i = 0; !status && i < self->slabs->pass.array_count; i++)
        if (self->footprints[i].accumulates)
            status = resident_write_back(&self->member->stream->transfers, self->views[i],
                                         placement_all(self->footprints[i].array));
    return status;
}

void part_run(part *self) {
    double start = system_seconds();
    spw_status status = run_launches(self);
    if (!status)
        status = fetch_accumulators(self);
    self->seconds = system_seconds() - start;
    if (status && status != SPW_ERROR_CANCELLED && self->member->team->count > 1)
        set_message("%s: %s", self->member->facts.info.id, current_message());
    failure_keep(&self->outcome, status);
    self->member->stream->pool.report->launches_done =
        self->launches_before + (status ? 0 : slabs_launches(self->slabs, &self->slab));
}

spw_status part_merge(part *self) {
    spw_status status = SPW_OK;
    for (size_t i = 0; !status && i < self->slabs->pass.array_count; i++) {
        const footprint *footprint = &self->footprints[i];
        status =
            footprint->accumulates
                ? accumulator_combine(&self->accumulators[i], self->member, footprint)
                : replica_merge(self->views[i], array_of(footprint->array), footprint->written);
    }
    return status;
}

spw_status part_undo(part *self) {
    spw_status status = SPW_OK;
    for (size_t i = 0; !status && i < self->slabs->pass.array_count; i++)
        status = resident_forget(self->views[i], self->footprints[i].written);
    return status;
}

void part_finish(part *self) {
    for (size_t i = 0; self->accumulators && i < self->slabs->pass.array_count; i++)
        accumulator_close(&self->accumulators[i], self->member);
    free(self->footprints);
    free(self->views);
    free(self->accumulators);
    free(self->launches);
    free(self->uses);
    free(self->sequels);
    free(self->order);
    failure_clear(&self->outcome);
    *self = (part){self->member, self->slabs, self->programs, self->slab, .seconds = self->seconds};
}
