/* Running the chain pass by pass, and containing the damage when a launch fails. */
#include "runtime/chain.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "base/settings.h"
#include "launch/grid.h"
#include "runtime/team/team.h"
#include "stream/resident_buffers.h"

static record *record_at(const spw_context *context, size_t index) {
    return (record *)context->chain[index];
}

void record_free(record *self) {
    if (self)
        launch_finish(&self->launch);
    free(self);
}

void record_close_tables(const record *self) {
    const launch *launch = &self->launch;
    for (size_t i = 0; i < launch->argument_count; i++)
        if (launch->tables[i].entries)
            array_state_close_view(array_state_of(launch->uses[launch->use_of_argument[i]].array));
}

/* Takes the oldest launches off the chain, and frees whatever only they kept alive. */
static void retire(spw_context *context, size_t count) {
    for (size_t k = 0; k < count; k++) {
        record *record = record_at(context, k);
        record_close_tables(record);
        for (size_t u = 0; u < record->launch.use_count; u++) {
            spw_array *array = array_of(record->launch.uses[u].array);
            array->pending--;
            array_tidy(array);
        }
        record->kernel->pending--;
        kernel_tidy(record->kernel);
        record_free(record);
    }
    context->chain_count -= count;
    memmove(context->chain, context->chain + count, context->chain_count * sizeof(launch *));
}

void chain_clear(spw_context *context) {
    retire(context, context->chain_count);
}

static void count_done(spw_context *context) {
    context->report.launches_done =
        (double)(context->report.launches_recorded - context->chain_count);
}

spw_status chain_append(spw_context *context, record *record) {
    launch *launch = &record->launch;
    launch->number = ++context->report.launches_recorded;
    if (grid_is_empty(&launch->grid)) {
        record_free(record);
        count_done(context);
        return SPW_OK;
    }
    for (size_t u = 0; u < launch->use_count; u++) {
        spw_array *array = array_of(launch->uses[u].array);
        array->pending++;
        if (!array->state.name[0])
            copy_string(array->state.name, sizeof array->state.name, launch->uses[u].name);
    }
    record->kernel->pending++;
    context->chain[context->chain_count++] = launch;
    return context->chain_count == MOST_RECORDED ? chain_run(context, MOST_DEPTH) : SPW_OK;
}

/* Arrays with bytes that only the device had are lost with the device. */
static void lose_device(spw_context *context) {
    failure_keep(&context->broken, SPW_ERROR_DEVICE);
    for (size_t i = 0; i < context->array_count; i++) {
        spw_array *array = context->arrays[i];
        if (array->state.place.dirty.count)
            failure_keep(&array->poison, SPW_ERROR_DEVICE);
        resident_release(&context->stream.pool, &array->state);
    }
}

spw_status chain_abandon(spw_context *context, spw_status status) {
    for (size_t k = 0; k < context->chain_count; k++)
        for (size_t u = 0; u < context->chain[k]->use_count; u++)
            if (context->chain[k]->uses[u].writes)
                failure_keep(&array_of(context->chain[k]->uses[u].array)->poison, status);
    if (status == SPW_ERROR_DEVICE)
        lose_device(context);
    failure cause = {0};
    failure_keep(&cause, status);
    chain_clear(context);
    /* Whoever took the device's memory may have left by the next launch. */
    pool_restore_limits(&context->stream.pool);
    status = failure_repeat(&cause);
    failure_clear(&cause);
    return status;
}

/* The launches of a pass run interleaved, so the message names them all unless the driver tells
 * which one failed. */
static spw_status name_launches(const spw_context *context, size_t depth, spw_status status) {
    const launch *first = context->chain[0], *last = context->chain[depth - 1];
    for (size_t k = 0; k < depth; k++)
        if (context->chain[k]->number == context->device->failed_launch)
            first = last = context->chain[k];
    if (status == SPW_ERROR_DEVICE)
        set_message("%s. If the kernel faulted, the likely causes are an access outside its "
                    "declaration, which %s finds, a 32-bit index that overflowed, or "
                    "work-items past the end that it does not turn away",
                    current_message(), setting_name(SETTING_VERIFY));
    const char *outcome = status == SPW_ERROR_CANCELLED ? "did not finish" : "failed";
    if (first == last)
        return fail(status, "launch %" PRIu64 " (%s) %s: %s", first->number, first->name, outcome,
                    current_message());
    return fail(status, "launches %" PRIu64 " (%s) to %" PRIu64 " (%s), which ran together, %s: %s",
                first->number, first->name, last->number, last->name, outcome, current_message());
}

static void note_arrays_in_host(const spw_context *context, const plan *plan) {
    for (const resident_change *change = plan->changes.items;
         change < plan->changes.items + plan->changes.count; change++)
        if (change->resident.form == RESIDENT_WHOLE_IN_HOST &&
            !context->report.device->unified_memory)
            note(&context->notes,
                 "%s (%s) has no room on the device, so kernels use it in host memory, which can "
                 "be slow; declared with a range, it would be streamed",
                 array_state_of(change->array)->name, sized(change->array->bytes).text);
}

static array_state *array_at(void *context, size_t index) {
    spw_array *array = ((spw_context *)context)->arrays[index];
    array->state.place.is_unused = !array->pending;
    return &array->state;
}

static spw_status before_pass(void *user, const plan *plan) {
    spw_context *context = user;
    spw_status status = team_make_way(context, &plan->pass);
    if (!status) {
        note_arrays_in_host(context, plan);
        if (context->observer.on_pass)
            context->observer.on_pass(context, plan);
    }
    return status;
}

/* Runs one pass over the oldest `count` launches, and takes those that have ended off `count`. */
static spw_status run_pass(spw_context *context, size_t *count) {
    chain chain = {context->chain, context->chain_count, .due = *count};
    stream_client client = {.user = context,
                            .array_at = array_at,
                            .array_count = context->array_count,
                            .before_pass = before_pass,
                            .pass_number = context->report.passes + 1,
                            .may_measure = true};
    pass_outcome outcome;
    spw_status status = stream_run_pass(&context->stream, &chain, &client, &outcome);
    if (status)
        return name_launches(context, outcome.depth, status);
    context->report.passes += outcome.moved;
    retire(context, outcome.ended);
    *count = chain.due;
    if (outcome.ended)
        count_done(context);
    return SPW_OK;
}

/* The team runs some launches, or says how many the lead runs alone before it is asked again. */
static spw_status run_turn(spw_context *context, size_t *count) {
    team_turn turn = {.for_lead = *count};
    spw_status status = context->team ? team_run(context, *count, &turn) : SPW_OK;
    if (status)
        return name_launches(context, turn.ran, status);
    *count -= turn.ran + turn.for_lead;
    retire(context, turn.ran);
    if (turn.ran)
        count_done(context);
    while (!status && turn.for_lead)
        status = run_pass(context, &turn.for_lead);
    return status;
}

static spw_status explain_shortage(const spw_context *context, spw_status status) {
    if (status != SPW_ERROR_DEVICE_MEMORY || !pool_is_short(&context->stream.pool))
        return status;
    return fail(status,
                "%s. The device gave less memory than it claims; is another program using it?",
                current_message());
}

static void note_shortage(spw_context *context) {
    uint64_t budget = context->report.budget_bytes;
    if (context->noted_shortage || budget >= context->options.memory)
        return;
    context->noted_shortage = true;
    note(&context->notes, "%s gave less than the %s allowed, so the budget is now %s",
         context->report.device->id, sized(context->options.memory).text, sized(budget).text);
}

spw_status chain_run(spw_context *context, size_t count) {
    if (count == 0)
        return SPW_OK;
    spw_status status = SPW_OK;
    context_begin_work(context);
    pool_reclaim(&context->stream.pool, context->chain[0]);
    while (!status && count)
        status = run_turn(context, &count);
    context_end_work(context);
    if (!status)
        note_shortage(context);
    return status ? chain_abandon(context, explain_shortage(context, status)) : SPW_OK;
}

uint64_t engine_last_launch(const spw_context *engine) {
    return engine->report.launches_recorded;
}

spw_status engine_run_until(spw_context *engine, uint64_t launch) {
    size_t count = engine->chain_count;
    while (count && engine->chain[count - 1]->number > launch)
        count--;
    return engine->broken.status ? failure_repeat(&engine->broken) : chain_run(engine, count);
}

size_t chain_needed_for(const spw_context *context, const spw_array *array, spw_access mode) {
    for (size_t count = array->pending ? context->chain_count : 0; count; count--) {
        const use *use = launch_use_of(context->chain[count - 1], &array->state.place);
        if (use && (use->writes || mode != SPW_ACCESS_READ))
            return count;
    }
    return 0;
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

spw_status chain_download(spw_context *context, size_t launch_count, spw_array *const *arrays,
                          size_t array_count) {
    spw_status status = SPW_OK;
    for (size_t i = 0; !status && i < array_count; i++)
        status = array_check_contents(arrays[i]);
    if (status)
        return status;
    for (size_t i = 0; i < array_count; i++)
        arrays[i]->state.place.wanted = true;
    status = chain_run(context, launch_count);
    for (size_t i = 0; i < array_count; i++)
        arrays[i]->state.place.wanted = false;
    for (size_t i = 0; !status && i < array_count; i++)
        status = chain_fetch(context, arrays[i], placement_all(&arrays[i]->state.place));
    return status;
}
