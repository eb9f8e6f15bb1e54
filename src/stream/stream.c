#include "stream/stream.h"

#include <stdlib.h>
#include <string.h>

#include "base/system.h"

/* With less to stream, timing the device would cost more than a better depth could gain. */
#define LEAST_BYTES_TO_MEASURE_FOR (256 * MIB)

spw_status stream_init(stream *self, device *device, limits limits, spw_report *report,
                       spw_status (*proceed)(void *user), void *user) {
    *self = (stream){.pool = {.device = device, .report = report, .full_limits = limits},
                     .transfers.pool = &self->pool,
                     .proceed = proceed,
                     .user = user};
    pool_restore_limits(&self->pool);
    spw_status status = tuner_init(&self->tuner, &device->facts.info);
    for (size_t i = 0; !status && i < CHECKPOINTS; i++)
        status = device->hooks->fence_create(device, &self->checkpoints[i].fence);
    return status;
}

void stream_finish(stream *self) {
    device *device = self->pool.device;
    for (size_t i = 0; i < CHECKPOINTS; i++)
        if (self->checkpoints[i].fence)
            device->hooks->fence_destroy(device, self->checkpoints[i].fence);
    transfers_finish(&self->transfers);
    pool_finish(&self->pool);
}

/* ---- One pass of the chain */

static spw_status make_plan(stream *self, const chain *chain, const stream_client *client,
                            plan *plan) {
    double start = system_seconds();
    placement **residents = calloc(client->array_count + 1, sizeof(placement *));
    if (!residents)
        return fail_no_memory();
    resident_set set = {residents, 0, client->pass_number};
    for (size_t i = 0; i < client->array_count; i++) {
        array_state *array = client->array_at(client->user, i);
        if (array && array->buffer_count)
            residents[set.count++] = &array->place;
    }
    spw_status status = plan_make(plan, *chain, &self->pool.limits, set);
    free(residents);
    self->pool.report->planning_seconds += system_seconds() - start;
    return status;
}

/* The rates decide the depth, so they matter only if the launches need more than one pass. */
static bool is_worth_measuring(const stream *self, const plan *plan) {
    return !self->rates_measured && !self->pool.device->facts.info.unified_memory &&
           plan->pass.chain.due > plan->pass.depth &&
           plan->forecast.bytes_to_device + plan->forecast.bytes_from_device >=
               LEAST_BYTES_TO_MEASURE_FOR;
}

/* Replaces the plan with one that has provisional launches, if that is better. */
static spw_status plan_pause(stream *self, const stream_client *client, plan *present,
                             pause_chain *paused) {
    spw_status status = pause_chain_init(paused, present, &self->pool.limits);
    if (status || paused->chain.count <= present->pass.chain.count)
        return status;
    plan other = {0};
    status = make_plan(self, &paused->chain, client, &other);
    if (status || !pause_allows(&other)) {
        plan_finish(&other);
        pause_chain_finish(paused);
        return status;
    }
    plan_finish(present);
    *present = other;
    return SPW_OK;
}

static host_traffic traffic_of(const pass *pass) {
    host_traffic traffic = {0};
    for (const pass_array *array = pass->arrays; array < pass_arrays_end(pass); array++) {
        const array_state *state = array_state_of(array->place);
        traffic.staged_bytes += state->pin_count ? 0 : pass_array_traffic(array);
        if (store_ends_in_file(state->own))
            traffic.file_bytes += pass_array_bytes(array, array->written, array->dead_after);
    }
    return traffic;
}

static spw_status run_pass(stream *self, const chain *chain, const stream_client *client,
                           pass_outcome *outcome) {
    plan plan = {0};
    pause_chain paused = {.chain = {0}};
    spw_status status = self->proceed(self->user);
    if (!status)
        status = make_plan(self, chain, client, &plan);
    if (!status && client->may_measure && is_worth_measuring(self, &plan)) {
        plan_finish(&plan);
        status = rates_measure(&self->transfers, &self->rates_measured);
        if (!status)
            status = make_plan(self, chain, client, &plan);
    }
    if (!status)
        status = plan_pause(self, client, &plan, &paused);
    *outcome = (pass_outcome){.depth = status ? 1 : plan.pass.depth, .obstacle = plan.obstacle};
    if (plan.obstacle.kind < OBSTACLE_ALONE)
        outcome->obstacle.launch = chain->launches[outcome->depth - 1];
    if (!status && client->before_pass)
        status = client->before_pass(client->user, &plan);
    if (!status) {
        tuner_begin_pass(&self->tuner, &plan, &self->pool.limits, traffic_of(&plan.pass),
                         client->may_measure && !self->pool.device->hooks->clock);
        status = sweep_run(self, &plan, outcome);
    }
    for (size_t i = 0; !status && i < plan.pass.array_count; i++)
        plan.pass.arrays[i].place->last_pass = client->pass_number;
    plan_finish(&plan);
    pause_chain_finish(&paused);
    return status;
}

/* Runs the first launch up to `end_group`, in a pass of its own. The planner sees the remaining
 * groups as a further launch, and so keeps the bytes that they need. */
static spw_status run_section(stream *self, const chain *whole, uint64_t end_group,
                              const stream_client *client, pass_outcome *outcome) {
    launch **launches = calloc(whole->count + 1, sizeof(launch *));
    if (!launches)
        return fail_no_memory();
    launch *first = whole->launches[0], rest = *first;
    first->end_group = rest.first_group = end_group;
    first->alone = true;
    memcpy(launches + 1, whole->launches, whole->count * sizeof(launch *));
    launches[0] = first;
    launches[1] = &rest;
    const chain divided = {launches, whole->count + 1, whole->due + 1, whole->sequels,
                           .sequel_count = whole->sequel_count};
    spw_status status = run_pass(self, &divided, client, outcome);
    first->end_group = rest.end_group;
    first->alone = rest.alone;
    /* All sections together are one sweep over the data, which the last section completes. */
    *outcome = (pass_outcome){.depth = 1};
    free(launches);
    return status;
}

spw_status stream_run_pass(stream *self, chain *chain, const stream_client *client,
                           pass_outcome *outcome) {
    *outcome = (pass_outcome){.depth = 1};
    uint64_t end_group;
    spw_status status = plan_section(chain->launches[0], &self->pool.limits, &end_group);
    if (!status)
        status = end_group < chain->launches[0]->end_group
                     ? run_section(self, chain, end_group, client, outcome)
                     : run_pass(self, chain, client, outcome);
    while (!status && outcome->ended < outcome->depth &&
           chain->launches[0]->first_group == chain->launches[0]->end_group) {
        outcome->ended++;
        chain->launches++;
        chain->count--;
        chain->due--;
    }
    if (outcome->has_paused)
        chain->due = 0;
    return status;
}
