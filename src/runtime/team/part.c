#include "runtime/team/part.h"

#include <stdlib.h>

#include "base/system.h"
#include "stream/in_place.h"
#include "stream/resident_buffers.h"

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
    size_t indices = pass->array_count + 1, uses = indices;
    size_t arrays = context_of(self)->array_count + indices;
    for (size_t k = 0; k < pass->depth; k++)
        uses += pass->launches[k].use_count;
    self->claims = calloc(indices, sizeof *self->claims);
    self->views = calloc(indices, sizeof(storage *));
    self->accumulators = calloc(indices, sizeof *self->accumulators);
    self->launches = calloc(pass->depth + 1, sizeof *self->launches);
    self->uses = calloc(uses, sizeof *self->uses);
    self->dead_rules = calloc(indices, sizeof *self->dead_rules);
    self->chain = calloc(pass->chain.count + 1, sizeof(launch *));
    self->arrays = calloc(arrays, sizeof(placement *));
    self->housed = calloc(arrays, sizeof(placement *));
    return self->claims && self->views && self->accumulators && self->launches && self->uses &&
                   self->dead_rules && self->chain && self->arrays && self->housed
               ? SPW_OK
               : fail_no_memory();
}

/* A store that this part writes, or that the lead is about to write back to, is made first: a
 * replica only knows of those that exist when it is refreshed. */
static spw_status open_view(part *self, size_t index) {
    const claim *claim = &self->claims[index];
    if (claim->accumulates) {
        self->views[index] = &self->accumulators[index].storage;
        return accumulator_open(&self->accumulators[index], self->member, claim);
    }
    spw_array *array = array_of(claim->array);
    bool needs_store = self->slabs->pass.arrays[index].writes || claim->array->dirty.count;
    spw_status status =
        needs_store && claim->array->bytes ? storage_reserve(&array->storage) : SPW_OK;
    return status ? status : replica_refresh(self->member, array, &self->views[index]);
}

static bool can_work_in_place(const part *self) {
    const pass *pass = &self->slabs->pass;
    uint64_t alignment = GENERATED_ALIGNMENT;
    for (size_t k = 0; k < pass->depth; k++) {
        if (extent_reshapes(&pass->launches[k].extent))
            return false;
        if (!kernel_of(pass->chain.launches[k])->generated.length)
            alignment = BUFFER_ALIGNMENT;
    }
    for (size_t i = 0; i < pass->array_count; i++) {
        const claim *claim = &self->claims[i];
        span bytes = claim->accumulates ? placement_all(claim->array) : claim->touched;
        if (!in_place_reaches(self->views[i], bytes, alignment))
            return false;
    }
    return member_works_in_place(self->member);
}

static void add_last_launch(part *self, use *uses) {
    size_t indices = self->slabs->pass.array_count;
    for (size_t i = 0; i < indices; i++) {
        span dead = self->claims[i].dead;
        placement *array = &self->views[i]->place;
        rule *rule = &self->dead_rules[i];
        *rule = (struct rule){.low = {.linear = true, .constant = dead.begin},
                              .high = {.linear = true, .constant = dead.end - 1},
                              .layers = 1,
                              .row_bytes = 1};
        uses[i] = (use){.array = array,
                        .filler = span_is_empty(dead) ? NULL : rule,
                        .shape = layering_flat(array),
                        .writes = self->claims[i].written_later};
    }
    self->launches[self->launch_count] = (launch){.grid.local = {1, 1, 1},
                                                  .real_items = 1,
                                                  .end_group = 1,
                                                  .uses = uses,
                                                  .use_count = indices};
}

static void make_chain(part *self) {
    const pass *pass = &self->slabs->pass;
    const size_t *indices = pass->array_of_use;
    use *uses = self->uses;
    for (size_t k = 0; k < pass->depth; indices += pass->launches[k++].use_count) {
        if (span_is_empty(self->slab.groups[k]))
            continue;
        const launch *whole = pass->chain.launches[k];
        launch *copy = &self->launches[self->launch_count++];
        *copy = *whole;
        copy->first_group = self->slab.groups[k].begin;
        copy->end_group = self->slab.groups[k].end;
        copy->program = self->programs[k];
        copy->uses = uses;
        for (size_t u = 0; u < whole->use_count; u++, uses++) {
            *uses = whole->uses[u];
            uses->array = &self->views[indices[u]]->place;
        }
    }
    add_last_launch(self, uses);
    for (size_t k = 0; k <= self->launch_count; k++)
        self->chain[self->chain_count++] = &self->launches[k];
    /* These name the lead's views, and tell it which of its other residents are needed soonest. */
    for (size_t k = pass->depth; self->member->index == LEAD && k < pass->chain.count; k++)
        self->chain[self->chain_count++] = pass->chain.launches[k];
}

static void list_arrays(part *self) {
    const spw_context *context = context_of(self);
    for (size_t i = 0; i < context->array_count; i++) {
        storage *view = replica_find(self->member, context->arrays[i]);
        if (view)
            self->arrays[self->array_count++] = &view->place;
    }
    for (size_t i = 0; i < self->slabs->pass.array_count; i++)
        if (self->claims[i].accumulates)
            self->arrays[self->array_count++] = &self->accumulators[i].storage.place;
}

static bool is_repeatable(const part *self) {
    for (size_t i = 0; i < self->array_count; i++)
        if (self->arrays[i]->dirty.count)
            return false;
    for (size_t i = 0; i < self->slabs->pass.array_count; i++) {
        const claim *claim = &self->claims[i];
        if (span_bytes(span_overlap(claim->written, claim->filled)) < span_bytes(claim->written))
            return false;
    }
    return true;
}

/* A member that works in place is the host, and gives up its own copies as the others do. */
static spw_status take_claim(part *self, size_t index) {
    const claim *claim = &self->claims[index];
    spw_status status =
        replicas_yield(self->member->team, self->in_place ? NULL : self->member, claim);
    return status ? status : resident_forget(self->views[index], claim->filled);
}

spw_status part_prepare(part *self) {
    size_t indices = self->slabs->pass.array_count;
    spw_status status = allocate(self);
    if (status)
        return status;
    slabs_claim(self->slabs, &self->slab, self->claims);
    for (size_t i = 0; !status && i < indices; i++)
        status = open_view(self, i);
    if (status)
        return status;
    self->in_place = can_work_in_place(self);
    for (size_t i = 0; !status && i < indices; i++)
        status = take_claim(self, i);
    make_chain(self);
    list_arrays(self);
    self->repeatable = is_repeatable(self);
    self->launches_before = self->member->stream->pool.report->launches_done;
    return status;
}

static spw_status make_plan(part *self, size_t first, plan *plan) {
    double start = system_seconds();
    pool *pool = &self->member->stream->pool;
    population population = {self->housed, 0, context_of(self)->report.passes + 1};
    for (size_t i = 0; i < self->array_count; i++)
        if (storage_of(self->arrays[i])->buffer_count)
            self->housed[population.count++] = self->arrays[i];
    spw_status status = plan_make(plan, (chain){self->chain + first, self->chain_count - first},
                                  self->launch_count - first, &pool->limits, population);
    pool->report->planning_seconds += system_seconds() - start;
    return status;
}

/* Moves `first` past the launches that have ended. */
static spw_status run_pass(part *self, size_t *first) {
    stream *stream = self->member->stream;
    plan plan = {0};
    uint64_t progress[MOST_DEPTH];
    spw_status status = stream->proceed(stream->user);
    if (!status)
        status = make_plan(self, *first, &plan);
    if (!status)
        status = stream_run(stream, &plan, progress);
    for (size_t k = 0; !status && k < plan.pass.depth; k++)
        self->launches[*first + k].first_group = progress[k];
    for (size_t i = 0; !status && i < plan.pass.array_count; i++)
        plan.pass.arrays[i].place->last_pass = context_of(self)->report.passes + 1;
    plan_finish(&plan);
    while (*first < self->launch_count &&
           self->launches[*first].first_group == self->launches[*first].end_group)
        ++*first;
    return status;
}

static spw_status fetch_accumulators(part *self) {
    spw_status status = SPW_OK;
    for (size_t i = 0; !status && i < self->slabs->pass.array_count; i++)
        if (self->claims[i].accumulates)
            status = resident_write_back(&self->member->stream->transfers, self->views[i],
                                         placement_all(self->claims[i].array));
    return status;
}

void part_run(part *self) {
    double start = system_seconds();
    spw_status status = SPW_OK;
    for (size_t first = 0; !status && first < self->launch_count;)
        status = self->in_place ? in_place_run(self->member->stream, &self->launches[first++])
                                : run_pass(self, &first);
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
        const claim *claim = &self->claims[i];
        status = claim->accumulates
                     ? accumulator_combine(&self->accumulators[i], self->member, claim)
                     : replica_merge(self->views[i], array_of(claim->array), claim->written);
    }
    return status;
}

spw_status part_undo(part *self) {
    spw_status status = SPW_OK;
    for (size_t i = 0; !status && i < self->slabs->pass.array_count; i++)
        status = resident_forget(self->views[i], self->claims[i].written);
    return status;
}

void part_finish(part *self) {
    for (size_t i = 0; self->accumulators && i < self->slabs->pass.array_count; i++)
        accumulator_close(&self->accumulators[i], self->member);
    free(self->claims);
    free(self->views);
    free(self->accumulators);
    free(self->launches);
    free(self->uses);
    free(self->dead_rules);
    free(self->chain);
    free(self->arrays);
    free(self->housed);
    failure_clear(&self->outcome);
    *self = (part){self->member, self->slabs, self->programs, self->slab, .seconds = self->seconds};
}
