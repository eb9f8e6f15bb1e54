#include "stream/stream.h"

#include <stdlib.h>
#include <string.h>

#include "base/settings.h"
#include "base/system.h"
#include "stream/resident_buffers.h"
#include "stream/tiles.h"
#include "stream/windows.h"

/* With less to stream, timing the device would cost more than a better depth could gain. */
#define LEAST_BYTES_TO_MEASURE_FOR (256 * MIB)

enum {
    /* A pass reports progress after each round or, with one round, after this many launches. */
    LAUNCHES_A_CHECKPOINT = 16,
    /* Within a round that is divided, it does so after this many of the shorter launches. */
    BRIEF_LAUNCHES_A_CHECKPOINT = 256
};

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

/* ---- Carrying a plan out */

/* A pass under way. */
typedef struct sweep {
    stream *stream;
    walk walk;
    window_buffer *windows; /* by array */
    double launches_queued;
    size_t since_checkpoint; /* launches */
    bool is_divided;         /* the latest subround is less than a round */
    const launch *refused;   /* set once the pass is suspended */
} sweep;

static spw_status grow_resident_buffers(stream *self, const plan *plan, bool in_pieces) {
    spw_status status = SPW_OK;
    for (size_t i = 0; !status && i < plan->changes.count; i++)
        if ((plan->changes.items[i].resident.form == RESIDENT_PIECES) == in_pieces)
            status = resident_grow(&self->pool, &plan->changes.items[i]);
    return status;
}

/* The largest buffers come first, since a device that is nearly full may still give small ones. */
static spw_status take_memory(sweep *self, const plan *plan) {
    stream *stream = self->stream;
    spw_status status = grow_resident_buffers(stream, plan, false);
    for (size_t i = 0; !status && i < plan->pass.array_count; i++)
        status = window_take_buffer(&self->windows[i], &plan->pass.arrays[i], &stream->pool);
    if (!status)
        status = transfers_open_staging(&stream->transfers, plan->staging);
    return status ? status : grow_resident_buffers(stream, plan, true);
}

static spw_status queue_copy(sweep *self, const action *action) {
    return window_copy(&self->windows[action->subject], &self->walk.pass->arrays[action->subject],
                       &self->stream->transfers, action);
}

/* Queues the action's groups from `reached` on, and moves `reached` past those that were queued. */
static spw_status queue_groups(sweep *self, const action *action, device_fence *done,
                               uint64_t *reached) {
    const pass *pass = self->walk.pass;
    const launch *launch = &pass->launches[action->subject];
    tile_buffer buffers[MAX_ARGUMENTS];
    for (size_t u = 0; u < launch->use_count; u++) {
        size_t array = action->uses[u].array;
        buffers[u] = (tile_buffer){self->windows[array].buffer,
                                   self->walk.origins[array] +
                                       (int64_t)pass->arrays[array].shape.mapped.start};
    }
    tile_request request = {launch, buffers, action->frame, done, self->is_divided};
    span groups = {*reached, action->groups.end};
    spw_status status = tiles_queue(&self->stream->pool, &request, groups, reached);
    uint64_t all = launch_groups(launch) - (pass->frame.wraps ? launch->first_group : 0);
    self->launches_queued += (double)(*reached - groups.begin) / (double)all;
    return status;
}

static bool is_checkpoint(const sweep *self, const action *action, bool is_last) {
    const walk *walk = &self->walk;
    if (self->is_divided && self->since_checkpoint >= BRIEF_LAUNCHES_A_CHECKPOINT)
        return true;
    if (!self->is_divided && walk->pass->rounds == 1)
        return (action->subject + 1) % LAUNCHES_A_CHECKPOINT == 0;
    return is_last && walk_has_ended_round(walk);
}

/* A checkpoint first waits for the oldest checkpoint, which keeps the queues short and the reported
 * progress true. If it `waits`, it ends before this returns. */
static spw_status queue_checkpoint(sweep *self, const action *action, bool waits,
                                   uint64_t *reached) {
    stream *stream = self->stream;
    device *device = stream->pool.device;
    checkpoint *oldest = &stream->checkpoints[stream->next_checkpoint];
    stream->next_checkpoint = (stream->next_checkpoint + 1) % CHECKPOINTS;
    spw_report *report = stream->pool.report;
    spw_status status = device->hooks->wait(device, oldest->fence);
    if (!status && oldest->launches_done > report->launches_done)
        report->launches_done = oldest->launches_done;
    if (!status)
        status = stream->proceed(stream->user);
    if (!status)
        status = queue_groups(self, action, oldest->fence, reached);
    oldest->launches_done = self->launches_queued;
    self->since_checkpoint = 0;
    return status || !waits ? status : device->hooks->wait(device, oldest->fence);
}

/* Drivers look for a kernel's stack only when it is launched, so a launch can lack memory although
 * all buffers were given. Nothing of the refused tile has run. The pass saves its work so far, and
 * a smaller plan goes on from there. A pass that cannot be suspended has one more try, once the
 * driver has caught up and has the idle buffers back. */
static spw_status recover(sweep *self, const action *refused, uint64_t reached) {
    spw_status status = SPW_OK;
    if (walk_suspend(&self->walk, refused->subject, reached)) {
        self->refused = self->walk.pass->chain.launches[refused->subject];
        for (size_t i = 0; !status && i < self->walk.action_count; i++)
            status = queue_copy(self, &self->walk.actions[i]);
        return status;
    }
    status = transfers_drain(&self->stream->transfers, SPW_OK);
    pool_trim(&self->stream->pool, 0);
    if (!status)
        status = queue_groups(self, refused, NULL, &reached);
    if (status == SPW_ERROR_DEVICE_MEMORY)
        set_message("the driver has no memory left for the kernel (%s); give a smaller %s",
                    current_message(), setting_name(SETTING_MEMORY));
    return status;
}

static double action_work_bytes(const pass *pass, const action *action) {
    const launch *launch = pass->chain.launches[action->subject];
    return (double)launch_work_bytes(launch) * (double)span_bytes(action->groups) /
           (double)(launch->end_group - launch->first_group);
}

/* For the tuner, the clock runs from the end of the first launch, which has waited for the uploads,
 * to the end of the last. */
static spw_status queue_subround(sweep *self) {
    const walk *walk = &self->walk;
    tuner *tuner = &self->stream->tuner;
    const bool is_timed = tuner_is_timing(tuner);
    const action *const end = walk->actions + walk->action_count, *first = NULL, *last = NULL;
    for (const action *each = walk->actions; each < end; each++)
        if (each->kind == ACTION_LAUNCH) {
            first = first ? first : each;
            last = each;
        }
    double start = 0, work_bytes = 0;
    spw_status status = SPW_OK;
    for (const action *each = walk->actions; !status && !self->refused && each < end; each++) {
        if (each->kind != ACTION_LAUNCH) {
            status = queue_copy(self, each);
            continue;
        }
        uint64_t reached = each->groups.begin;
        bool waits = is_timed && (each == first || each == last);
        self->since_checkpoint++;
        status = waits || is_checkpoint(self, each, each == last)
                     ? queue_checkpoint(self, each, waits, &reached)
                     : queue_groups(self, each, NULL, &reached);
        if (status == SPW_ERROR_DEVICE_MEMORY)
            status = recover(self, each, reached);
        else if (is_timed && each == first)
            start = system_seconds();
        else if (is_timed)
            work_bytes += action_work_bytes(walk->pass, each);
        if (waits && each == last && !status && !self->refused)
            tuner_add_sample(tuner, walk->share, work_bytes, system_seconds() - start);
    }
    return status;
}

static spw_status queue_subrounds(sweep *self) {
    walk *walk = &self->walk;
    spw_status status = SPW_OK;
    while (!status && !self->refused) {
        bool begins_round = walk_has_ended_round(walk);
        walk->tile_bytes = tuner_tile_bytes(&self->stream->tuner);
        if (!walk_next(walk))
            break;
        self->is_divided = !begins_round || !walk_has_ended_round(walk);
        status = queue_subround(self);
    }
    return status;
}

/* Records for the report where the array was used, and forgets the bytes that are now dead. */
static spw_status close_array(const pass *pass, const pass_array *array) {
    array_state *state = array_state_of(array->place);
    bool in_host = array->place->resident.form == RESIDENT_WHOLE_IN_HOST;
    state->last_place = !window_traits_of(array).is_in_place ? SPW_PLACE_STREAMED
                        : in_host                            ? SPW_PLACE_HOST
                                                             : SPW_PLACE_DEVICE;
    state->traffic_unknown |= in_host && !array->place->fixed;
    state->last_resident_bytes = in_host ? 0 : array->place->resident.kept;
    return resident_forget(state, chain_dead_bytes(&pass->chain, array->next_use, array->place));
}

static spw_status run_rounds(sweep *self, plan *plan, pass_outcome *outcome) {
    pass *pass = &plan->pass;
    transfers *transfers = &self->stream->transfers;
    /* Where kernels take much longer than the bus, staging is hidden and pinning would not pay. */
    if (2 * plan->forecast.bus_seconds >= plan->forecast.device_seconds)
        for (const pass_array *array = pass->arrays; array < pass_arrays_end(pass); array++)
            array_state_of(array->place)->crossed_bytes += pass_array_traffic(array);
    for (const pass_array *array = pass->arrays; array < pass_arrays_end(pass); array++)
        transfers->downloads_directly |= array_state_of(array->place)->pin_count &&
                                         !window_traits_of(array).is_in_place &&
                                         pass_array_bytes(array, array->written, array->dead_after);
    spw_status status = walk_init(&self->walk, pass);
    for (size_t i = 0; !status && i < pass->array_count; i++)
        status = window_save_start(&self->windows[i], &pass->arrays[i], transfers);
    if (!status)
        status = queue_subrounds(self);
    status = transfers_drain(transfers, status);
    transfers->downloads_directly = false;
    for (size_t i = 0; !status && i < pass->array_count; i++) {
        status = window_mark_written(&self->windows[i], &pass->arrays[i]);
        if (!status && !self->refused)
            status = close_array(pass, &pass->arrays[i]);
    }
    for (size_t k = 0; !status && k < pass->depth; k++) {
        launch *launch = pass->chain.launches[k];
        uint64_t reached = self->refused ? self->walk.after[k] : launch->end_group;
        if (launch->provisional)
            continue;
        outcome->moved |= reached != launch->first_group;
        launch->first_group = reached;
    }
    if (self->refused)
        outcome->obstacle = (obstacle){OBSTACLE_DRIVER, .launch = self->refused};
    outcome->has_paused = !status && !self->refused && pass->first_provisional < pass->depth;
    walk_finish(&self->walk);
    return status;
}

static spw_status run_plan(stream *self, plan *plan, pass_outcome *outcome) {
    const pass *pass = &plan->pass;
    spw_status status = SPW_OK;
    for (size_t i = 0; !status && i < plan->changes.count; i++)
        status = resident_shrink(&self->transfers, &plan->changes.items[i]);
    if (status)
        return status;
    sweep sweep = {self, .windows = calloc(pass->array_count + 1, sizeof(window_buffer)),
                   .launches_queued = self->pool.report->launches_done};
    if (!sweep.windows)
        return fail_no_memory();
    status = take_memory(&sweep, plan);
    if (!status)
        status = run_rounds(&sweep, plan, outcome);
    else if (status == SPW_ERROR_DEVICE_MEMORY)
        status = SPW_OK; /* The pool has lowered its limits, so the next plan will be smaller. */
    for (size_t i = 0; i < pass->array_count; i++)
        window_finish(&sweep.windows[i], &pass->arrays[i], &self->pool);
    transfers_close_staging(&self->transfers);
    free(sweep.windows);
    if (!status && sweep.refused)
        status = pool_yield(&self->pool);
    return status;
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

static uint64_t staged_bytes(const pass *pass) {
    uint64_t bytes = 0;
    for (const pass_array *array = pass->arrays; array < pass_arrays_end(pass); array++)
        bytes += array_state_of(array->place)->pin_count ? 0 : pass_array_traffic(array);
    return bytes;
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
    if (!plan.obstacle.kind)
        outcome->obstacle.launch = chain->launches[outcome->depth - 1];
    if (!status && client->before_pass)
        status = client->before_pass(client->user, &plan);
    if (!status) {
        tuner_begin_pass(&self->tuner, &plan, &self->pool.limits, staged_bytes(&plan.pass),
                         client->may_measure && !self->pool.device->hooks->clock);
        status = run_plan(self, &plan, outcome);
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
