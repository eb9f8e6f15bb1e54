/* Running the assignments of a phase at once, each on its member's thread and through its member's
 * stream.
 *
 * The caller's thread prepares all assignments, runs the lead's assignment, and merges the results.
 * While the assignments run, each touches only its own member and replicas, and the team does
 * nothing else. */
#include <stdlib.h>
#include <string.h>

#include "base/combine.h"
#include "base/system.h"
#include "runtime/team/members.h"
#include "stream/resident_buffers.h"

enum {
    /* OpenCL aligns buffers for its widest vector; the library's own kernels load 16 bytes. */
    BUFFER_ALIGNMENT = 128,
    GENERATED_ALIGNMENT = 16
};

/* How long the caller's progress callback may have to wait. */
#define SECONDS_BETWEEN_REPORTS 0.05

/* One of the phase's arrays, as an assignment has it. */
typedef struct assigned_array {
    array_state *state; /* the member's replica, or else `copy` */
    array_state copy;   /* the member's private copy of an accumulator */
    combiner combiner;
} assigned_array;

/* An assignment under way. */
typedef struct assignment_job {
    assignment *assignment;
    member *member;
    const slabs *slabs;
    size_t array_count; /* the length of the next three, once they are allocated */
    footprint *footprints;
    assigned_array *arrays;
    sequel *sequels;
    /* The slab's launches on those arrays. The chain holds `order`, which points to them. */
    launch *launches;
    use *uses;
    launch **order;
    chain chain;
    bool zero_copy;
    bool repeatable; /* a failure at any point leaves all that another member needs to run it */
    double launches_before;
    failure outcome;
    task_thread *thread;
} assignment_job;

/* ---- Accumulators */

static spw_status open_accumulator(assigned_array *self, member *member,
                                   const footprint *footprint) {
    const use *use = launch_use_of(footprint->accumulates, footprint->array);
    array_state *original = array_state_of(footprint->array), *copy = self->state = &self->copy;
    const host_tier *tier = &member->team->context->tier;
    span all = placement_all(footprint->array);
    self->combiner =
        combiner_make(accumulator_type(footprint->accumulates, use), use_reduction(use), all.end);
    if (member->index != LEAD)
        member->tier->budget = subtract_or_zero(tier->budget, tier->used) / member->team->count;
    spw_status status = array_state_init_blank(copy, member->tier, all.end);
    memcpy(copy->name, original->name, sizeof copy->name);
    /* The host merges the copy as soon as the slab has run. */
    copy->place.wanted = true;
    /* The copy lasts for one slab only, and is never pinned. */
    copy->pins_ended = true;
    if (!status)
        status = array_state_reserve(copy);
    if (!status)
        status = replicas_yield(member->team, NULL,
                                &(struct footprint){footprint->array, all, .written = all});
    if (status || !combiner_needs_start(&self->combiner, START_FROM_ZEROS))
        return status;
    void *values;
    status = array_state_open_view(copy, SPW_ACCESS_OVERWRITE, &values);
    if (status)
        return status;
    if (self->combiner.start == START_FROM_ARRAY)
        status = array_state_read(original, all, values);
    if (!status && !combiner_start(&self->combiner, values, 0, all.end))
        status = fail_no_memory();
    array_state_close_view(copy);
    return status;
}

static spw_status merge_accumulator(assigned_array *self, const member *member, spw_array *array) {
    void *total, *more;
    array_take_traffic(array, &self->copy, member->index == LEAD);
    spw_status status = array_state_open_view(&self->copy, SPW_ACCESS_READ, &more);
    if (status)
        return status;
    status = array_state_open_view(&array->state, SPW_ACCESS_WRITE, &total);
    if (!status) {
        combiner_apply(&self->combiner, total, more, 0, array->layout.bytes);
        array_state_close_view(&array->state);
    }
    array_state_close_view(&self->copy);
    return status;
}

/* ---- Preparing an assignment */

/* A replica knows only the stores that exist when it is refreshed. So a store that this assignment
 * writes, or that the lead is about to write back to, is made first. */
static spw_status open_array(assignment_job *self, size_t index) {
    const footprint *footprint = &self->footprints[index];
    if (footprint->accumulates)
        return open_accumulator(&self->arrays[index], self->member, footprint);
    spw_array *array = array_of(footprint->array);
    bool needs_store = self->slabs->pass.arrays[index].writes || footprint->array->dirty.count;
    spw_status status =
        needs_store && footprint->array->bytes ? array_state_reserve(&array->state) : SPW_OK;
    return status ? status : replica_refresh(self->member, array, &self->arrays[index].state);
}

static bool suits_zero_copy(const assignment_job *self) {
    const pass *pass = &self->slabs->pass;
    uint64_t alignment = GENERATED_ALIGNMENT;
    for (size_t k = 0; k < pass->depth; k++) {
        if (extent_reshapes(&pass->launches[k].extent) || launch_maps_layers(&pass->launches[k]))
            return false;
        if (!kernel_of(pass->chain.launches[k])->description.traits.generated)
            alignment = BUFFER_ALIGNMENT;
    }
    for (size_t i = 0; i < pass->array_count; i++) {
        const footprint *footprint = &self->footprints[i];
        span bytes = footprint->accumulates ? placement_all(footprint->array) : footprint->touched;
        if (!zero_copy_can_use(self->arrays[i].state, bytes, alignment))
            return false;
    }
    return self->member->can_zero_copy;
}

static void make_chain(assignment_job *self) {
    const pass *pass = &self->slabs->pass;
    const pass_use *arrays = pass->uses;
    use *uses = self->uses;
    size_t count = 0;
    for (size_t k = 0; k < pass->depth; arrays += pass->launches[k++].use_count) {
        if (span_is_empty(self->assignment->slab.groups[k]))
            continue;
        const launch *whole = pass->chain.launches[k];
        launch *copy = self->order[count] = &self->launches[count];
        count++;
        *copy = *whole;
        copy->first_group = self->assignment->slab.groups[k].begin;
        copy->end_group = self->assignment->slab.groups[k].end;
        copy->program = self->assignment->programs[k];
        copy->uses = uses;
        for (size_t u = 0; u < whole->use_count; u++, uses++) {
            *uses = whole->uses[u];
            uses->array = &self->arrays[arrays[u].array].state->place;
        }
    }
    for (size_t i = 0; i < pass->array_count; i++)
        self->sequels[i] = (sequel){&self->arrays[i].state->place, self->footprints[i].dead,
                                    self->footprints[i].written_later};
    self->chain =
        (chain){self->order, count, count, self->sequels, .sequel_count = pass->array_count};
    /* Later launches name the lead's own arrays, and tell the lead which of its other resident
     * buffers are needed soonest. */
    for (size_t k = pass->depth; self->member->index == LEAD && k < pass->chain.count; k++)
        self->order[self->chain.count++] = pass->chain.launches[k];
}

/* The member has its replicas of the context's arrays, and then the assignment's private
 * accumulators. */
static size_t listed_count(const assignment_job *self) {
    return self->member->team->context->array_count + self->array_count;
}

static array_state *listed_at(void *job, size_t index) {
    const assignment_job *self = job;
    const spw_context *context = self->member->team->context;
    if (index >= context->array_count)
        return &self->arrays[index - context->array_count].copy;
    return array_for_planner(context->arrays[index], self->member->tier);
}

static bool is_repeatable(assignment_job *self) {
    for (size_t i = 0; i < listed_count(self); i++) {
        const array_state *state = listed_at(self, i);
        if (state && state->place.dirty.count)
            return false;
    }
    for (size_t i = 0; i < self->array_count; i++)
        if (!span_holds(self->footprints[i].filled, self->footprints[i].written))
            return false;
    return true;
}

/* Takes the slab's bytes from the other members. Finish the job, failed or not. */
static spw_status prepare(assignment_job *self) {
    const pass *pass = &self->slabs->pass;
    size_t uses = 1;
    for (size_t k = 0; k < pass->depth; k++)
        uses += pass->launches[k].use_count;
    self->footprints = calloc(pass->array_count + 1, sizeof *self->footprints);
    self->arrays = calloc(pass->array_count + 1, sizeof *self->arrays);
    self->sequels = calloc(pass->array_count + 1, sizeof *self->sequels);
    self->launches = calloc(pass->depth + 1, sizeof *self->launches);
    self->uses = calloc(uses, sizeof *self->uses);
    self->order = calloc(pass->chain.count, sizeof(launch *));
    if (!self->footprints || !self->arrays || !self->sequels || !self->launches || !self->uses ||
        !self->order)
        return fail_no_memory();
    self->array_count = pass->array_count;
    slabs_footprints(self->slabs, &self->assignment->slab, self->footprints);
    spw_status status = SPW_OK;
    for (size_t i = 0; !status && i < self->array_count; i++)
        status = open_array(self, i);
    if (status)
        return status;
    self->zero_copy = suits_zero_copy(self);
    /* With zero copy a member uses the host's bytes, so it gives up its own copies too. */
    const member *taker = self->zero_copy ? NULL : self->member;
    for (size_t i = 0; !status && i < self->array_count; i++) {
        status = replicas_yield(self->member->team, taker, &self->footprints[i]);
        if (!status)
            status = resident_forget(self->arrays[i].state, self->footprints[i].filled);
    }
    make_chain(self);
    self->repeatable = is_repeatable(self);
    self->launches_before = self->member->stream->pool.report->launches_done;
    return status;
}

/* ---- Running the assignments */

static bool can_be_handed_on(const assignment_job *self) {
    return self->outcome.status == SPW_ERROR_DEVICE && self->repeatable &&
           self->member->team->count > 1;
}

/* The stream may not measure the device here, since that would count towards the slab's time. */
static void run(void *job) {
    assignment_job *self = job;
    team *team = self->member->team;
    stream *stream = self->member->stream;
    stream_client client = {self, listed_at, listed_count(self),
                            .pass_number = team->context->report.passes + 1};
    pass_outcome outcome;
    double start = system_seconds();
    spw_status status = SPW_OK;
    for (size_t k = 0; !status && self->zero_copy && k < self->chain.due; k++)
        status = zero_copy_run(stream, &self->launches[k]);
    while (!status && !self->zero_copy && self->chain.due)
        status = stream_run_pass(stream, &self->chain, &client, &outcome);
    for (size_t i = 0; !status && i < self->array_count; i++)
        if (self->footprints[i].accumulates)
            status = resident_write_back(&stream->transfers, &self->arrays[i].copy,
                                         placement_all(self->footprints[i].array));
    self->assignment->seconds = system_seconds() - start;
    if (status && status != SPW_ERROR_CANCELLED && team->count > 1)
        set_message("%s: %s", self->member->facts.info.id, current_message());
    failure_keep(&self->outcome, status);
    stream->pool.report->launches_done =
        self->launches_before + (status ? 0 : slabs_launches(self->slabs, &self->assignment->slab));
    if (status && !can_be_handed_on(self))
        atomic_store(&team->stopping, true);
}

static void run_at_once(assignment_job *jobs, const assignment_job *end, failure *first) {
    team *team = jobs->member->team;
    atomic_store(&team->stopping, false);
    for (assignment_job *job = jobs; !first->status && job < end; job++)
        if (job->member->index != LEAD)
            failure_keep(first, task_thread_start(run, job, &job->thread));
    for (assignment_job *job = jobs; !first->status && job < end; job++)
        if (job->member->index == LEAD)
            run(job);
    for (assignment_job *job = jobs; job < end; job++)
        while (job->thread && !task_thread_wait(job->thread, SECONDS_BETWEEN_REPORTS)) {
            if (!first->status)
                failure_keep(first, context_proceed(team->context));
            if (first->status)
                atomic_store(&team->stopping, true);
        }
}

/* A member that was stopped only echoes another's failure, so a true cause is sought first. */
static void keep_cause(const assignment_job *jobs, const assignment_job *end, failure *first) {
    for (const assignment_job *job = jobs; job < end; job++)
        if (job->outcome.status != SPW_ERROR_CANCELLED && !can_be_handed_on(job))
            failure_keep(first, failure_repeat(&job->outcome));
    for (const assignment_job *job = jobs; job < end; job++)
        if (job->outcome.status == SPW_ERROR_CANCELLED && job->member->index == LEAD)
            failure_keep(first, failure_repeat(&job->outcome));
}

/* Merges the assignment's results into the arrays, or gives up a member whose device failed. */
static void finish(assignment_job *self, failure *first) {
    member_account(self->member);
    for (size_t i = 0; i < self->array_count; i++) {
        const footprint *footprint = &self->footprints[i];
        assigned_array *own = &self->arrays[i];
        spw_array *array = array_of(footprint->array);
        if (can_be_handed_on(self))
            failure_keep(first, resident_forget(own->state, footprint->written));
        else if (!first->status && !self->outcome.status)
            failure_keep(first, footprint->accumulates
                                    ? merge_accumulator(own, self->member, array)
                                    : replica_merge(own->state, array, footprint->written));
        resident_release(&self->member->stream->pool, &own->copy);
        array_state_finish(&own->copy);
        combiner_finish(&own->combiner);
    }
    if (failure_take(&self->outcome) == SPW_ERROR_DEVICE)
        member_lose(self->member);
    free(self->footprints);
    free(self->arrays);
    free(self->sequels);
    free(self->launches);
    free(self->uses);
    free(self->order);
}

spw_status assignments_run(const slabs *slabs, assignment *assignments, size_t count) {
    assignment_job jobs[MOST_DEVICES_TOGETHER];
    failure first = {0};
    for (size_t i = 0; i < count; i++) {
        jobs[i] = (assignment_job){&assignments[i], assignments[i].member, .slabs = slabs};
        if (!first.status)
            failure_keep(&first, prepare(&jobs[i]));
    }
    if (count && !first.status)
        run_at_once(jobs, jobs + count, &first);
    keep_cause(jobs, jobs + count, &first);
    for (size_t i = 0; i < count; i++)
        finish(&jobs[i], &first);
    return failure_take(&first);
}
