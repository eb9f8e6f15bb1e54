/* Carrying a plan out: taking its buffers, and queueing its actions a subround at a time. */
#include <stdlib.h>

#include "base/settings.h"
#include "base/system.h"
#include "stream/resident_buffers.h"
#include "stream/stream.h"
#include "stream/tiles.h"
#include "stream/windows.h"

enum {
    /* A pass reports progress after each round or, with one round, after this many launches. */
    LAUNCHES_A_CHECKPOINT = 16,
    /* Within a round that is divided, it does so after this many of the shorter launches. */
    BRIEF_LAUNCHES_A_CHECKPOINT = 256
};

/* A pass under way. */
typedef struct sweep {
    stream *stream;
    walk walk;
    window_buffer *windows; /* by array */
    double launches_queued;
    size_t since_checkpoint; /* launches */
    bool is_divided;         /* the latest subround is less than a round */
    uint64_t panel_bytes;    /* for the latest subround, as in a tile's request */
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
    const bool is_brief = self->is_divided && *reached > launch->first_group;
    tile_request request = {launch, buffers, action->frame, done, is_brief, self->panel_bytes};
    span groups = {*reached, action->groups.end};
    spw_status status = tiles_queue(&self->stream->pool, &request, groups, reached);
    for (size_t u = 0; u < launch->use_count; u++)
        array_state_of(launch->uses[u].array)->has_run_tiles |= *reached > groups.begin;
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
    /* Suspending replaces the actions, this one included. */
    const size_t index = refused->subject;
    spw_status status = SPW_OK;
    if (walk_suspend(&self->walk, index, reached)) {
        self->refused = self->walk.pass->chain.launches[index];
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

static double action_items(const walk *walk, const action *action) {
    return grid_items(&walk->pass->launches[action->subject].grid, span_bytes(action->groups));
}

/* For the tuner, the clock runs from the end of the first launch, which has waited for the uploads,
 * to the end of the last launch before any download. NVIDIA's OpenCL would report the end of a
 * later launch only after that download's. */
static spw_status queue_subround(sweep *self) {
    const walk *walk = &self->walk;
    tuner *tuner = &self->stream->tuner;
    const action *const end = walk->actions + walk->action_count;
    const action *first = NULL, *last_timed = NULL, *last = NULL;
    double items = 0, timed_items = 0, start = 0;
    for (const action *each = walk->actions; each < end; each++) {
        if (each->kind != ACTION_LAUNCH)
            continue;
        last = each;
        items += action_items(walk, each);
        if (!first) {
            first = each;
        } else if (each->subject < walk->pass->first_provisional) {
            last_timed = each;
            timed_items += action_items(walk, each);
        }
    }
    const bool is_timed = last_timed && tuner_wants_sample(tuner, walk->share, items);
    spw_status status = SPW_OK;
    for (const action *each = walk->actions; !status && !self->refused && each < end; each++) {
        if (each->kind != ACTION_LAUNCH) {
            status = queue_copy(self, each);
            continue;
        }
        uint64_t reached = each->groups.begin;
        bool waits = is_timed && (each == first || each == last_timed);
        self->since_checkpoint++;
        status = waits || is_checkpoint(self, each, each == last)
                     ? queue_checkpoint(self, each, waits, &reached)
                     : queue_groups(self, each, NULL, &reached);
        if (status == SPW_ERROR_DEVICE_MEMORY)
            status = recover(self, each, reached);
        if (waits && each == first)
            start = system_seconds();
        else if (waits && !status && !self->refused)
            tuner_add_sample(tuner, walk->share, timed_items, system_seconds() - start);
    }
    return status;
}

static spw_status queue_subrounds(sweep *self) {
    walk *walk = &self->walk;
    spw_status status = SPW_OK;
    while (!status && !self->refused) {
        bool begins_round = walk_has_ended_round(walk);
        walk->tile_bytes = tuner_tile_bytes(&self->stream->tuner);
        self->panel_bytes = tuner_panel_bytes(&self->stream->tuner);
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
        launch->postponed |= launch->provisional && !self->refused;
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

spw_status sweep_run(stream *self, plan *plan, pass_outcome *outcome) {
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
