#include "stream/stream.h"

#include <stdlib.h>

#include "base/settings.h"
#include "base/system.h"
#include "stream/actions.h"
#include "stream/rates.h"
#include "stream/resident_buffers.h"

/* With less to stream, timing the device would cost more than a better depth could gain. */
#define LEAST_BYTES_TO_MEASURE_FOR (256 * MIB)

enum {
    /* A pass of one round has no other place to report progress. */
    LAUNCHES_A_CHECKPOINT = 16
};

spw_status stream_init(stream *self, device *device, limits limits, spw_report *report,
                       spw_status (*proceed)(void *user), void *user) {
    *self = (stream){.pool = {.device = device, .report = report, .full_limits = limits},
                     .transfers.pool = &self->pool,
                     .proceed = proceed,
                     .user = user};
    pool_restore_limits(&self->pool);
    spw_status status = SPW_OK;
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

static spw_status grow_resident_buffers(stream *self, const plan *plan, bool in_pieces) {
    spw_status status = SPW_OK;
    for (size_t i = 0; !status && i < plan->changes.count; i++)
        if ((plan->changes.items[i].resident.form == RESIDENT_PIECES) == in_pieces)
            status = resident_grow(&self->pool, &plan->changes.items[i]);
    return status;
}

static spw_status take_array_buffers(sweep *self, const pass *pass) {
    spw_status status = SPW_OK;
    for (size_t i = 0; !status && i < pass->array_count; i++) {
        const pass_array *array = &pass->arrays[i];
        if (array->in_place)
            self->windows[i].buffer = storage_of(array->place)->buffers[0];
        else
            status = pool_take(&self->stream->pool, pass_array_window_bytes(array), false,
                               &self->windows[i].buffer);
    }
    return status;
}

/* The largest blocks first: a device that is nearly full may still have small ones. */
static spw_status take_memory(sweep *self, const plan *plan) {
    stream *stream = self->stream;
    spw_status status = grow_resident_buffers(stream, plan, false);
    if (!status)
        status = take_array_buffers(self, &plan->pass);
    if (!status)
        status = transfers_open_staging(&stream->transfers, plan->staging);
    return status ? status : grow_resident_buffers(stream, plan, true);
}

static void put_memory_aside(sweep *self, const pass *pass) {
    for (size_t i = 0; i < pass->array_count; i++)
        if (self->windows[i].buffer && !pass->arrays[i].in_place)
            pool_put_aside(
                &self->stream->pool,
                (pooled){self->windows[i].buffer, pass_array_window_bytes(&pass->arrays[i])});
    transfers_close_staging(&self->stream->transfers);
}

/* Where kernels take much longer than the bus, staging is hidden and pinning would not pay. */
static void count_crossings(const plan *plan) {
    if (2 * plan->forecast.bus_seconds < plan->forecast.device_seconds)
        return;
    for (const pass_array *array = plan->pass.arrays;
         array < plan->pass.arrays + plan->pass.array_count; array++)
        storage_of(array->place)->crossed_bytes += pass_array_traffic(array);
}

/* Waits for the oldest checkpoint, which keeps the queues short and the progress true. */
static spw_status take_checkpoint(stream *self, checkpoint **taken) {
    checkpoint *oldest = *taken = &self->checkpoints[self->next_checkpoint];
    self->next_checkpoint = (self->next_checkpoint + 1) % CHECKPOINTS;
    spw_status status = self->pool.device->hooks->wait(self->pool.device, oldest->fence);
    if (status)
        return status;
    spw_report *report = self->pool.report;
    if (oldest->launches_done > report->launches_done)
        report->launches_done = oldest->launches_done;
    return self->proceed(self->user);
}

static bool is_checkpoint(const walk *walk, size_t index) {
    if (walk->plan->pass.rounds == 1)
        return (walk->actions[index].subject + 1) % LAUNCHES_A_CHECKPOINT == 0;
    return index + 1 == walk->action_count || walk->actions[index + 1].kind != ACTION_LAUNCH;
}

static spw_status queue_launch(sweep *self, size_t index, uint64_t *reached) {
    const action *action = &self->walk.actions[index];
    if (!is_checkpoint(&self->walk, index))
        return sweep_launch(self, action, NULL, reached);
    checkpoint *checkpoint;
    spw_status status = take_checkpoint(self->stream, &checkpoint);
    if (!status)
        status = sweep_launch(self, action, checkpoint->fence, reached);
    checkpoint->launches_done = self->launches_queued;
    return status;
}

/* Drivers look for a kernel's stack only when it is launched. Nothing has run of such a launch, so
 * the work so far is saved, and a smaller plan can go on from there. */
static spw_status suspend(sweep *self, size_t launch, uint64_t reached) {
    walk_suspend(&self->walk, launch, reached);
    spw_status status = SPW_OK;
    for (size_t i = 0; !status && i < self->walk.action_count; i++)
        status = sweep_copy(self, &self->walk.actions[i]);
    return status;
}

/* A launch that wraps cannot go on from the middle, and what a streaming pass has recomputed for
 * one exists only in its windows. */
static bool can_suspend(const walk *walk, const action *refused, uint64_t reached) {
    const pass *pass = &walk->plan->pass;
    if (pass->framing.wraps)
        return false;
    for (size_t k = 0; k < pass->depth; k++) {
        const launch *launch = &pass->launches[k];
        uint64_t done = k == refused->subject  ? reached
                        : k < refused->subject ? walk->after[k]
                                               : walk->before[k];
        if (launch->extent.wraps && done != launch->first_group && done != launch->end_group)
            return false;
    }
    return true;
}

/* Such a pass has one more try, once the driver has caught up and has the idle buffers back. */
static spw_status retry(sweep *self, action refused, uint64_t reached) {
    spw_status status = transfers_drain(&self->stream->transfers, SPW_OK);
    pool_trim(&self->stream->pool, 0);
    refused.groups.begin = reached;
    if (!status)
        status = sweep_launch(self, &refused, NULL, &reached);
    if (status == SPW_ERROR_DEVICE_MEMORY)
        set_message("the driver has no memory left for the kernel (%s); give a smaller %s",
                    current_message(), setting_name(SETTING_MEMORY));
    return status;
}

static spw_status queue_round(sweep *self, bool *suspended) {
    spw_status status = SPW_OK;
    for (size_t i = 0; !status && i < self->walk.action_count; i++) {
        const action *action = &self->walk.actions[i];
        if (action->kind != ACTION_LAUNCH) {
            status = sweep_copy(self, action);
            continue;
        }
        uint64_t reached = action->groups.begin;
        status = queue_launch(self, i, &reached);
        if (status != SPW_ERROR_DEVICE_MEMORY)
            continue;
        *suspended = can_suspend(&self->walk, action, reached);
        if (*suspended)
            return suspend(self, action->subject, reached);
        status = retry(self, *action, reached);
    }
    return status;
}

static spw_status close_array(const pass *pass, const pass_array *array) {
    storage *storage = storage_of(array->place);
    bool in_host = array->place->resident.form == RESIDENT_WHOLE_IN_HOST;
    storage->last_place = !array->in_place ? SPW_PLACE_STREAMED
                          : in_host        ? SPW_PLACE_HOST
                                           : SPW_PLACE_DEVICE;
    storage->traffic_unknown |= in_host && !array->place->fixed;
    storage->last_resident_bytes = in_host ? 0 : array->place->resident.kept;
    return resident_forget(storage, chain_dead_bytes(&pass->chain, array->next_use, array->place));
}

static spw_status run_rounds(sweep *self, plan *plan, uint64_t *progress, bool *suspended) {
    const pass *pass = &plan->pass;
    count_crossings(plan);
    spw_status status = walk_init(&self->walk, plan);
    for (size_t i = 0; !status && i < pass->array_count; i++)
        status =
            window_buffer_save_start(&self->windows[i], &pass->arrays[i], &self->stream->transfers);
    while (!status && !*suspended && walk_next(&self->walk))
        status = queue_round(self, suspended);
    status = transfers_drain(&self->stream->transfers, status);
    for (size_t k = 0; !status && k < pass->depth; k++)
        progress[k] = *suspended ? self->walk.after[k] : pass->chain.launches[k]->end_group;
    for (size_t i = 0; i < pass->array_count; i++) {
        if (!status)
            status = window_buffer_mark_written(&self->windows[i], &pass->arrays[i]);
        if (!status && !*suspended)
            status = close_array(pass, &pass->arrays[i]);
        window_buffer_finish(&self->windows[i], &pass->arrays[i]);
    }
    walk_finish(&self->walk);
    return status;
}

/* `progress` gets each launch's first group that has not run. */
static spw_status run_plan(stream *self, plan *plan, uint64_t *progress) {
    const pass *pass = &plan->pass;
    for (size_t k = 0; k < pass->depth; k++)
        progress[k] = pass->chain.launches[k]->first_group;
    spw_status status = SPW_OK;
    for (size_t i = 0; !status && i < plan->changes.count; i++)
        status = resident_shrink(&self->transfers, &plan->changes.items[i]);
    if (status)
        return status;
    sweep sweep = {self, .windows = calloc(pass->array_count + 1, sizeof(window_buffer)),
                   .launches_queued = self->pool.report->launches_done};
    if (!sweep.windows)
        return fail_no_memory();
    bool suspended = false;
    status = take_memory(&sweep, plan);
    if (!status)
        status = run_rounds(&sweep, plan, progress, &suspended);
    else if (status == SPW_ERROR_DEVICE_MEMORY)
        status = SPW_OK;
    put_memory_aside(&sweep, pass);
    if (suspended && !status)
        status = pool_yield(&self->pool);
    free(sweep.windows);
    return status;
}

static spw_status make_plan(stream *self, const chain *chain, const stream_client *client,
                            plan *plan) {
    double start = system_seconds();
    placement **residents = calloc(client->array_count + 1, sizeof(placement *));
    if (!residents)
        return fail_no_memory();
    population population = {residents, 0, client->pass_number};
    for (size_t i = 0; i < client->array_count; i++) {
        storage *array = client->array_at(client->user, i);
        if (array && array->buffer_count)
            residents[population.count++] = &array->place;
    }
    spw_status status = plan_make(plan, *chain, &self->pool.limits, population);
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

static void take_progress(chain *chain, const uint64_t *progress, pass_outcome *outcome) {
    for (size_t k = 0; k < outcome->depth; k++) {
        launch *launch = chain->launches[k];
        outcome->moved |= progress[k] != launch->first_group;
        launch->first_group = progress[k];
        outcome->ended += outcome->ended == k && progress[k] == launch->end_group;
    }
    chain->launches += outcome->ended;
    chain->count -= outcome->ended;
    chain->due -= outcome->ended;
}

spw_status stream_run_pass(stream *self, chain *chain, const stream_client *client,
                           pass_outcome *outcome) {
    plan plan = {0};
    uint64_t progress[MOST_DEPTH];
    spw_status status = self->proceed(self->user);
    if (!status)
        status = make_plan(self, chain, client, &plan);
    if (!status && client->may_measure && is_worth_measuring(self, &plan)) {
        plan_finish(&plan);
        status = rates_measure(&self->transfers, &self->rates_measured);
        if (!status)
            status = make_plan(self, chain, client, &plan);
    }
    *outcome = (pass_outcome){.depth = status ? 1 : plan.pass.depth};
    if (!status && client->before_pass)
        status = client->before_pass(client->user, &plan);
    if (!status)
        status = run_plan(self, &plan, progress);
    for (size_t i = 0; !status && i < plan.pass.array_count; i++)
        plan.pass.arrays[i].place->last_pass = client->pass_number;
    if (!status)
        take_progress(chain, progress, outcome);
    plan_finish(&plan);
    return status;
}
