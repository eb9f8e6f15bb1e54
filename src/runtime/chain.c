/* Running the chain pass by pass, and containing the damage when a launch fails. */
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "base/settings.h"
#include "launch/grid.h"
#include "runtime/team/team.h"
#include "stream/resident_buffers.h"

enum {
    /* A caller that reads its grid after each pause pays a pass each time for postponed launches.
     */
    MOST_WASTED_PAUSES = 2
};

void record_free_panels(record *self) {
    while (self->panels) {
        record *panel = self->panels;
        self->panels = panel->next_panel;
        record_free(panel);
    }
}

void record_free(record *self) {
    if (!self)
        return;
    record_free_panels(self);
    panel_parts_free(&self->parts);
    launch_finish(&self->launch);
    call_model_release(self->model);
    free(self);
}

void record_close_tables(const record *self) {
    const launch *launch = &self->launch;
    for (size_t i = 0; i < launch->argument_count; i++)
        if (launch->tables[i].entries)
            array_state_close_view(array_state_of(launch_use_at(launch, i)->array));
}

/* Frees a record that leaves the chain, and whatever only it kept alive. */
static void release(record *record) {
    /* A panel's tables are its launch's. */
    if (record->launch.grid.panel.group_count)
        panel_parts_report(&record->parts);
    else
        record_close_tables(record);
    for (size_t u = 0; u < record->launch.use_count; u++) {
        spw_array *array = array_of(record->launch.uses[u].array);
        array->pending--;
        array_tidy(array);
    }
    kernel_release(record->kernel);
    record_free(record);
}

/* Takes the oldest launches off the chain. */
static void retire(spw_context *context, size_t count) {
    for (size_t k = 0; k < count; k++)
        release((record *)context->chain[k]);
    context->chain_count -= count;
    if (count)
        memmove(context->chain, context->chain + count, context->chain_count * sizeof(launch *));
}

void chain_clear(spw_context *context) {
    retire(context, context->chain_count);
}

/* Every recorded launch that is not on the chain counts as done. */
static void report_progress(spw_context *context) {
    context->report.launches_done =
        (double)(context->report.launches_recorded - context->chain_count);
}

static void retire_done(spw_context *context, size_t count) {
    retire(context, count);
    report_progress(context);
}

/* After a pause, launches have ended behind others that are still to run. */
static void retire_ended(spw_context *context) {
    size_t kept = 0;
    for (size_t k = 0; k < context->chain_count; k++) {
        launch *launch = context->chain[k];
        if (launch->first_group == launch->end_group)
            release((record *)launch);
        else
            context->chain[kept++] = launch;
    }
    context->chain_count = kept;
    report_progress(context);
}

spw_status chain_abandon(spw_context *context, spw_status status) {
    for (size_t k = 0; k < context->chain_count; k++)
        for (size_t u = 0; u < context->chain[k]->use_count; u++)
            if (context->chain[k]->uses[u].writes)
                failure_keep(&array_of(context->chain[k]->uses[u].array)->poison, status);
    if (status == SPW_ERROR_DEVICE) {
        failure_keep(&context->broken, status);
        arrays_lose_device(context, &context->tier, &context->stream.pool);
    }
    failure cause = {0};
    failure_keep(&cause, status);
    chain_clear(context);
    /* Whoever took the device's memory may have left by the next launch. */
    pool_restore_limits(&context->stream.pool);
    return failure_take(&cause);
}

static spw_status name_span(const launch *first, const launch *last, spw_status status) {
    const char *outcome = status == SPW_ERROR_CANCELLED ? "did not finish" : "failed";
    if (first == last)
        return fail(status, "launch %" PRIu64 " (%s) %s: %s", first->number, first->name, outcome,
                    current_message());
    return fail(status, "launches %" PRIu64 " (%s) to %" PRIu64 " (%s), which ran together, %s: %s",
                first->number, first->name, last->number, last->name, outcome, current_message());
}

/* The launches of a pass run interleaved, so the message names them all unless the driver tells
 * which one failed. */
static spw_status name_launches(const spw_context *context, size_t depth, spw_status status) {
    const launch *first = context->chain[0], *last = context->chain[depth - 1];
    for (size_t k = 0; k < depth; k++)
        if (context->chain[k]->number == context->device->failed_launch)
            first = last = context->chain[k];
    if (status == SPW_ERROR_DEVICE && !context->is_adopted)
        set_message("%s. If the kernel faulted, the likely causes are an access outside its "
                    "declaration, which %s finds, a 32-bit index that overflowed, or "
                    "work-items past the end that it does not turn away",
                    current_message(), setting_name(SETTING_VERIFY));
    return name_span(first, last, status);
}

/* A region does not tell which of the pass's launches met a stray pointer, so the message names
 * those that use the region. `first` is the first of them. */
static spw_status check_region(const spw_context *context, size_t first, size_t depth,
                               const use *use) {
    spw_array *array = array_of(use->array);
    array->state.has_run_tiles = false;
    size_t last = first;
    bool is_written = false;
    for (size_t k = first; k < depth; k++) {
        const struct use *each = launch_use_of(context->chain[k], use->array);
        last = each ? k : last;
        is_written |= each && each->writes;
    }
    spw_status status = array->region_hooks->check_pointers(array->region, use->name, is_written);
    return status ? name_span(context->chain[first], context->chain[last], status) : SPW_OK;
}

/* Looks for stray pointers before the launches of a pass retire, so that their results are
 * poisoned. It looks even after a failure, and at every region, or a later launch would get the
 * blame. */
static spw_status check_regions(const spw_context *context, size_t depth, spw_status status) {
    failure first = {0};
    failure_keep(&first, status);
    for (size_t k = 0; k < depth; k++) {
        const launch *launch = context->chain[k];
        for (const use *use = launch->uses; use < launch->uses + launch->use_count; use++) {
            const spw_array *array = array_of(use->array);
            if (status == SPW_ERROR_DEVICE || !array->region || !array->state.has_run_tiles)
                continue;
            status = check_region(context, k, depth, use);
            /* A fault of the device must reach the caller, who then runs nothing more. */
            if (status == SPW_ERROR_DEVICE)
                failure_clear(&first);
            failure_keep(&first, status);
        }
    }
    return failure_take(&first);
}

static array_state *array_at(void *user, size_t index) {
    spw_context *context = user;
    return array_for_planner(context->arrays[index], &context->tier);
}

static spw_status before_pass(void *user, const plan *plan) {
    spw_context *context = user;
    spw_status status = team_make_way(context, &plan->pass);
    if (status)
        return status;
    for (size_t i = 0; !context->report.device->unified_memory && i < plan->changes.count; i++) {
        const resident_change *change = &plan->changes.items[i];
        if (change->resident.form == RESIDENT_WHOLE_IN_HOST)
            note(&context->notes,
                 "%s (%s) has no room on the device, so kernels use it in host memory, which can "
                 "be slow; declared with a range, it would be streamed",
                 array_state_of(change->array)->name, sized(change->array->bytes).text);
    }
    if (context->dry.on_pass)
        context->dry.on_pass(context, plan);
    return SPW_OK;
}

/* Runs the oldest `due` launches on the context's own device, pass by pass. `pauses` is as in a
 * chain. */
static spw_status run_passes(spw_context *context, size_t due, bool pauses) {
    while (due) {
        chain chain = {context->chain, context->chain_count, .due = due, .pauses = pauses};
        stream_client client = {.user = context,
                                .array_at = array_at,
                                .array_count = context->array_count,
                                .before_pass = before_pass,
                                .pass_number = context->report.passes + 1,
                                .may_measure = true};
        pass_outcome outcome;
        spw_status status = stream_run_pass(&context->stream, &chain, &client, &outcome);
        if (status)
            status = name_launches(context, outcome.depth, status);
        status = check_regions(context, min_u64(outcome.depth, context->chain_count), status);
        if (status)
            return status;
        if (outcome.moved)
            status = context_end_pass(context, outcome.obstacle);
        due = chain.due;
        if (outcome.has_paused)
            retire_ended(context);
        else if (outcome.ended)
            retire_done(context, outcome.ended);
        if (status)
            return status;
    }
    return SPW_OK;
}

/* Keeps a record's kernel and arrays alive until it is retired. */
static void hold(record *record) {
    const launch *launch = &record->launch;
    for (size_t u = 0; u < launch->use_count; u++) {
        spw_array *array = array_of(launch->uses[u].array);
        array->pending++;
        if (!array->state.name[0])
            copy_string(array->state.name, sizeof array->state.name, launch->uses[u].name);
    }
    record->kernel->pending++;
}

spw_status chain_run_alone(spw_context *context, record *panel) {
    launch *const oldest = context->chain[0];
    const size_t count = context->chain_count;
    hold(panel);
    context->chain[0] = &panel->launch;
    context->chain_count = 1;
    spw_status status = run_passes(context, 1, false);
    chain_clear(context);
    context->chain[0] = oldest;
    context->chain_count = count;
    report_progress(context);
    return status;
}

/* How many of the oldest `count` launches come before the first that is cut into panels. */
static size_t count_before_panels(const spw_context *context, size_t count) {
    size_t plain = 0;
    while (plain < count && !((const record *)context->chain[plain])->panels)
        plain++;
    return plain;
}

/* If a loop has ended at its pause, the caller takes the postponed launches for done. Stopping some
 * later call must not lose their results, so they get a pass that runs to its end. This gives how
 * many of the `count` due launches that pass took. */
static spw_status complete_postponed(spw_context *context, size_t count, size_t *taken) {
    const size_t postponed = chain_count_postponed(context);
    *taken = chain_count_overdue(context, count);
    const unsigned wasted = *taken ? kernel_of(context->chain[0])->wasted_pauses + 1 : 0;
    for (size_t k = 0; k < postponed; k++)
        kernel_of(context->chain[k])->wasted_pauses = wasted;
    context->defers_stop = true;
    spw_status status = run_passes(context, *taken, false);
    context->defers_stop = false;
    if (!status && context->is_stop_deferred)
        status = context_proceed(context);
    context->is_stop_deferred = false;
    return status;
}

/* Runs the oldest `count` launches. A team takes some, and leaves the others to the lead. */
static spw_status chain_run(spw_context *context, size_t count, bool pauses) {
    if (count == 0)
        return SPW_OK;
    chunk_cache_end_sweep(context->tier.chunks, &context->notes);
    context_begin_work(context);
    pool_reclaim(&context->stream.pool, context->chain[0]);
    size_t taken;
    spw_status status = complete_postponed(context, count, &taken);
    for (count = subtract_or_zero(count, taken); !status && count; count -= taken) {
        taken = count_before_panels(context, count);
        if (!taken) {
            status = panels_run(context, (record *)context->chain[taken++]);
            if (!status)
                retire_done(context, taken);
            continue;
        }
        bool team_ran = false;
        status = context->team ? team_run(context, taken, &taken, &team_ran) : SPW_OK;
        if (status)
            status = name_launches(context, taken, status);
        else if (team_ran)
            retire_done(context, taken);
        else
            status = run_passes(context, taken, pauses && taken == count);
    }
    context_end_work(context);
    if (status == SPW_ERROR_DEVICE_MEMORY && pool_is_short(&context->stream.pool))
        set_message("%s. The device gave less memory than it claims; is another program using it?",
                    current_message());
    if (status)
        return chain_abandon(context, status);
    team_warm_up(context);
    uint64_t budget = context->report.budget_bytes;
    if (!context->noted_shortage && budget < context->options.memory) {
        context->noted_shortage = true;
        note(&context->notes, "%s gave less than the %s allowed, so the budget is now %s",
             context->report.device->id, sized(context->options.memory).text, sized(budget).text);
    }
    return SPW_OK;
}

spw_status chain_append(spw_context *context, record *record) {
    launch *launch = &record->launch;
    launch->number = ++context->report.launches_recorded;
    if (grid_is_empty(&launch->grid)) {
        record_free(record);
        report_progress(context);
        return SPW_OK;
    }
    hold(record);
    launch_leave_layers(launch);
    context->chain[context->chain_count++] = launch;
    launch->repeatable &= record->kernel->wasted_pauses < MOST_WASTED_PAUSES;
    context->is_chain_full = context->chain_count == MOST_RECORDED;
    spw_status status = context->is_chain_full ? chain_run(context, MOST_DEPTH, false) : SPW_OK;
    context->is_chain_full = false;
    return status;
}

uint64_t engine_last_launch(const spw_context *engine) {
    return engine->report.launches_recorded;
}

bool engine_is_idle(const spw_context *engine) {
    return engine->chain_count == 0;
}

spw_status engine_run_until(spw_context *engine, uint64_t launch) {
    size_t count = engine->chain_count;
    while (count && engine->chain[count - 1]->number > launch)
        count--;
    return engine->broken.status ? failure_repeat(&engine->broken)
                                 : chain_run(engine, count, false);
}

spw_status chain_run_for(spw_array *array, spw_access mode) {
    return chain_run(array->context, chain_count_due(array, mode), false);
}

spw_status chain_run_postponed(spw_array *array) {
    spw_context *context = array->context;
    const size_t postponed = chain_count_postponed(context);
    const chain chain = {context->chain, postponed, .due = postponed};
    bool is_used = chain_next_use(&chain, 0, &array->state.place) != NEVER_USED;
    return chain_run(context, is_used ? postponed : 0, false);
}

spw_status chain_fetch(spw_context *context, spw_array *array, span bytes) {
    array_state *state = &array->state;
    context_begin_work(context);
    spw_status status = resident_write_back(&context->stream.transfers, state, bytes);
    if (!status)
        status = team_write_back(array, bytes);
    context_end_work(context);
    if (status)
        set_message("cannot fetch %s from the device: %s", state->name, current_message());
    return status == SPW_ERROR_DEVICE ? chain_abandon(context, status) : status;
}

spw_status chain_download(spw_context *context, spw_array *const *arrays, size_t count,
                          spw_access mode) {
    spw_status status = SPW_OK;
    for (size_t i = 0; !status && i < count; i++)
        status = array_check_contents(arrays[i]);
    if (status)
        return status;
    size_t needed = 0;
    for (size_t i = 0; i < count; i++) {
        arrays[i]->state.place.wanted = true;
        needed = max_u64(needed, chain_count_due(arrays[i], mode));
    }
    /* An interposer takes the launches before a read for done, so its engine never pauses. */
    status = chain_run(context, needed, !context->is_adopted);
    for (size_t i = 0; i < count; i++)
        arrays[i]->state.place.wanted = false;
    for (size_t i = 0; !status && i < count; i++)
        status = chain_fetch(context, arrays[i], placement_all(&arrays[i]->state.place));
    return status;
}
