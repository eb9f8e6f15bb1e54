/* Testing a declaration on a sample: by default before an unproved one is relied on, and thoroughly
 * when the caller asks.
 *
 * The default test must cost a true declaration next to nothing. So it first screens the
 * declaration on the values that the host has, stale or not, which ends no pass and moves no array.
 * Only a suspicion makes it bring the arrays up to date and test thoroughly, and only a finding of
 * that test refuses the launch. */
#include "base/settings.h"
#include "runtime/recording.h"
#include "runtime/team/team.h"
#include "source/region_macros.h"
#include "stream/resident_buffers.h"
#include "verify/verify.h"

enum {
    /* A launch with fewer groups along the cut, or across its panels, has no group with a neighbour
     * on each side, so a larger launch is sampled again. */
    TELLING_GROUPS = 3
};

/* ---- What needs sampling, and what cannot be sampled */

/* Whether the launch relies on something that the analysis has not proved. */
static bool is_unproved(const call *call) {
    const access_model *access = call->access;
    for (const clause *each = access->clauses; each < access->clauses + access->count; each++)
        if (each->evidence == EVIDENCE_NONE && !each->implied &&
            (!each->whole || each->mode != ACCESS_WRITE))
            return true;
    return access->has_extent;
}

/* A launch that has passed with other arguments says nothing about one that seems false. */
static bool is_refuted(const bound_call *call) {
    return call->corrections != CORRECT_ALL && call->model && call->model->findings.length;
}

/* Samples of panels leave an `overwrite` untested, and the others a range along the second
 * dimension, so neither kind stands for the other. */
static uint64_t *passed_groups(const bound_call *call) {
    kernel_sampling *done = &call->kernel->sampling;
    return call->record->panels ? &done->panel_groups : &done->groups;
}

static uint64_t groups_across(const bound_call *call) {
    return call->record->panels ? panels_groups_across(call) : 0;
}

static bool needs_sampling(const bound_call *call) {
    const kernel_sampling *done = &call->kernel->sampling;
    uint64_t groups = min_u64(launch_groups(&call->record->launch), TELLING_GROUPS);
    bool is_larger = *passed_groups(call) < groups ||
                     done->groups_across < min_u64(groups_across(call), TELLING_GROUPS);
    return !call->call.kernel->traits.generated && !done->is_waived &&
           (is_larger || (is_refuted(call) && !done->passed_refuted)) && is_unproved(&call->call);
}

/* Kernels use shared virtual memory where it is, so a trial would change it. */
static bool writes_shared_memory(const launch *launch) {
    for (const use *use = launch->uses; use < launch->uses + launch->use_count; use++)
        if (use->writes && use->array->fixed)
            return true;
    return false;
}

/* Why the kernel must not run on a sample, or NULL. */
static const char *find_obstacle(const bound_call *call) {
    const kernel_traits *traits = &call->call.kernel->traits;
    if (traits->prints)
        return "it prints";
    if (traits->waits)
        return "it may wait for other groups";
    return writes_shared_memory(&call->record->launch) ? "it writes a shared region" : NULL;
}

static void waive(spw_kernel *kernel, const char *reason) {
    kernel->sampling.is_waived = true;
    note(&kernel->context->notes, "the declaration of %s is trusted without a sample: %s",
         kernel->description.name, reason);
}

/* ---- The values on which samples run */

typedef struct sampler {
    const bound_call *call;
    spw_context *context;
    bool is_current[MAX_ARGUMENTS]; /* by use: no recorded launch writes the array */
} sampler;

/* Reads a current array's dirty bytes from the resident buffer, and leaves them dirty. A write-back
 * would add to the array's traffic. */
static spw_status read_dirty(const pool *pool, const array_state *state, span bytes, char *to) {
    spw_status status = SPW_OK;
    for (span part = bytes; !status && part.begin < bytes.end; part = (span){part.end, bytes.end}) {
        if (!range_set_starts(&state->place.dirty, &part))
            continue;
        command copy = {COMMAND_DOWNLOAD, .from = resident_locate(state, &part),
                        .name = state->name};
        copy.host = to + (part.begin - bytes.begin);
        copy.bytes = span_bytes(part);
        status = pool_submit(pool, &copy);
        if (!status)
            status = pool->device->hooks->wait(pool->device, NULL);
    }
    return status;
}

/* A sample runs on stale and made-up values, so a stray pointer in it proves nothing, and recording
 * it would look like a write to a region that is only read. SPW_AT records only the first stray
 * pointer, so the sample's copy of the region is made to look as if it had recorded one. */
static void fill_stray_record(span bytes, char *to) {
    const span record = span_overlap(bytes, STRAY_RECORD);
    if (!span_is_empty(record))
        memset(to + (record.begin - bytes.begin), 1, span_bytes(record));
}

static spw_status read_array(void *user, placement *array, span bytes, char *to) {
    const sampler *self = user;
    const launch *launch = &self->call->record->launch;
    bool is_current = self->is_current[launch_use_of(launch, array) - launch->uses];
    spw_status status = is_current ? team_write_back(array_of(array), bytes) : SPW_OK;
    if (!status)
        status = array_state_read(array_state_of(array), bytes, to);
    if (!status && is_current)
        status = read_dirty(&self->context->stream.pool, array_state_of(array), bytes, to);
    if (!status && array_of(array)->region)
        fill_stray_record(bytes, to);
    return status;
}

static spw_status proceed(void *user) {
    return context_proceed(((sampler *)user)->context);
}

static verify_site site_of(sampler *self, bool is_lenient) {
    const host_tier *tier = &self->context->tier;
    return (verify_site){.pool = &self->context->stream.pool,
                         .host_room = subtract_or_zero(tier->budget, tier->used),
                         .is_lenient = is_lenient,
                         .read = context_has_values(self->context) ? read_array : NULL,
                         .proceed = proceed,
                         .user = self};
}

/* A stale index or pointer could make a kernel fault although its declaration is true. */
static bool gives_addresses(const call *call, const use *use) {
    for (size_t i = 0; i < call->kernel->parameter_count; i++)
        if (call->arrays[i] == use->array && call->kernel->parameters[i].gives_index &&
            !use->filler && !access_accumulates(use->accumulates))
            return true;
    return array_of(use->array)->region != NULL;
}

/* Runs the launches that write the call's arrays, or only those arrays that give addresses. */
static spw_status make_current(sampler *self, bool all) {
    const launch *launch = &self->call->record->launch;
    spw_status status = SPW_OK;
    uint64_t last = 0;
    for (size_t i = 0; !status && i < launch->use_count; i++) {
        spw_array *array = array_of(launch->uses[i].array);
        if (!all && !gives_addresses(&self->call->call, &launch->uses[i]))
            continue;
        self->is_current[i] = true;
        status = delegate_settle(self->context, array, SPW_ACCESS_READ);
        last = max_u64(last, chain_last_writer(array));
    }
    return status ? status : engine_run_until(self->context, last);
}

/* ---- Running a test */

static void begin_test(spw_context *context) {
    context_begin_work(context);
    context->report.sampling = true;
}

static spw_status end_test(const sampler *self, spw_status status, bool faulted) {
    spw_context *context = self->context;
    const launch *launch = &self->call->record->launch;
    /* Under SVM a sample runs on the region itself, and may have left a stray pointer's record. */
    for (size_t u = 0; status != SPW_ERROR_DEVICE && u < launch->use_count; u++) {
        const spw_array *array = array_of(launch->uses[u].array);
        spw_status forgotten =
            array->shared_memory ? array->region_hooks->forget_stray(array->region) : SPW_OK;
        status = forgotten ? forgotten : status;
        faulted |= forgotten == SPW_ERROR_DEVICE;
    }
    context->report.sampling = false;
    context_end_work(context);
    if (faulted)
        (void)chain_abandon(context, SPW_ERROR_DEVICE);
    return status;
}

static spw_status screen(sampler *self, suspicion *result) {
    const bound_call *call = self->call;
    spw_status status = team_check_lead(self->context);
    /* The other devices may go on without a lead, but samples have no room there. */
    if (status)
        return SPW_ERROR_DEVICE_MEMORY;
    verify_site site = site_of(self, true);
    bool faulted;
    begin_test(self->context);
    status = verify_screen(&site, &call->call, &call->record->launch, result, &faulted);
    return end_test(self, status, faulted);
}

static spw_status test_thoroughly(sampler *self, bool is_lenient, const notes *notes) {
    verify_site site = site_of(self, is_lenient);
    bool faulted;
    begin_test(self->context);
    spw_status status =
        verify(&site, &self->call->call, &self->call->record->launch, notes, &faulted);
    return end_test(self, status, faulted);
}

static void count_as_passed(const bound_call *call) {
    kernel_sampling *done = &call->kernel->sampling;
    *passed_groups(call) = max_u64(*passed_groups(call), launch_groups(&call->record->launch));
    done->groups_across = max_u64(done->groups_across, groups_across(call));
    done->passed_refuted |= is_refuted(call);
}

/* A panel's parts read the host's values of their arrays. */
static spw_status settle_sources(const bound_call *call) {
    const panel_parts *parts = &call->record->parts;
    spw_status status = SPW_OK;
    for (size_t i = 0; !status && i < parts->count; i++)
        status = array_settle(parts->items[i].source, SPW_ACCESS_READ);
    return status;
}

/* Calls `visit` for each call on which the thorough test samples. A launch that does not run in
 * panels is sampled as it runs, and then in panels too if its declaration allows them. */
static spw_status visit_verified(const bound_call *call, panel_visitor visit, void *user) {
    const bool has_panels = panels_are_possible(call);
    const record *record = call->record;
    spw_status status = has_panels && (record->panels || record->least_in_panels)
                            ? SPW_OK
                            : visit(call, !has_panels, user);
    return status || !has_panels ? status : panels_visit_samples(call, visit, user);
}

static spw_status raise_least_budget(const bound_call *call, bool is_last, void *user) {
    (void)is_last;
    uint64_t *memory = user, needed = 0;
    spw_status status =
        budget_least_for(call->kernel->context, &call->record->launch, &call->call, &needed);
    *memory = max_u64(*memory, needed);
    return status;
}

spw_status sampling_least_budget(const bound_call *call, uint64_t *memory) {
    uint64_t least = 0;
    spw_status status =
        call->record->least_in_panels
            ? budget_least_for(call->kernel->context, &call->record->launch, NULL, &least)
            : SPW_OK;
    if (!status)
        status = visit_verified(call, raise_least_budget, &least);
    if (!status)
        *memory = least;
    return status;
}

/* Only the last test gives the note that the declaration is verified. */
static spw_status verify_one(const bound_call *call, bool is_last, void *user) {
    sampler self = {call, .context = user};
    spw_status status = settle_sources(call);
    if (!status)
        status = make_current(&self, true);
    if (!status)
        status = context_evict_all(self.context);
    return status ? status
                  : test_thoroughly(&self, false, is_last ? &self.context->notes : &(notes){0});
}

spw_status sampling_verify(const bound_call *call) {
    launch *launch = &call->record->launch;
    spw_context *context = call->kernel->context;
    if (writes_shared_memory(launch))
        return fail(SPW_ERROR_ARGUMENT,
                    "%s writes a shared region, which a test would change; test it with a region "
                    "of SPW_SHARING_EMULATED",
                    launch->name);
    uint64_t memory = 0;
    spw_status status = sampling_least_budget(call, &memory);
    if (!status && memory)
        status = budget_refuse(context, launch, memory);
    if (!status)
        status = visit_verified(call, verify_one, context);
    if (!status && !call->record->least_in_panels)
        count_as_passed(call);
    return status;
}

/* ---- The default test. Where processes share the launch, all must take the same course, since
 * bringing an array up to date needs them all. */

/* Settles a suspicion on the arrays' true values. */
static spw_status confirm(sampler *self, bool is_suspicious) {
    spw_status status = SPW_OK;
    if (is_suspicious)
        status = test_thoroughly(self, true, &(notes){0});
    if (status == SPW_ERROR_DEVICE_MEMORY) {
        status = context_evict_all(self->context);
        if (!status)
            status = test_thoroughly(self, true, &(notes){0});
    }
    return status;
}

/* Whether the status is the result of a test, as opposed to a failure to make one. */
static bool is_verdict(spw_status status) {
    return !status || status == SPW_ERROR_DECLARATION || status == SPW_ERROR_DEVICE_MEMORY;
}

/* Makes the test, whose own status goes to `verdict`. */
static spw_status test_by_default(sampler *self, suspicion *seen, failure *verdict) {
    spw_status status = screen(self, seen);
    if (!is_verdict(status))
        return status;
    failure_keep(verdict, status);
    bool any_suspects = *seen || status == SPW_ERROR_DECLARATION;
    bool any_refuses = status == SPW_ERROR_DECLARATION;
    status = delegate_unite(self->context, &any_suspects);
    if (status || !any_suspects)
        return status;
    status = delegate_unite(self->context, &any_refuses);
    if (!status && !any_refuses) {
        status = make_current(self, true);
        if (status)
            return status;
        status = confirm(self, *seen);
        if (!is_verdict(status))
            return status;
        failure_keep(verdict, status);
        any_refuses = status == SPW_ERROR_DECLARATION;
        status = delegate_unite(self->context, &any_refuses);
    }
    if (!status && any_refuses && verdict->status != SPW_ERROR_DECLARATION) {
        failure_clear(verdict);
        failure_keep(verdict, fail(SPW_ERROR_DECLARATION,
                                   "another process has found the declaration of %s false",
                                   self->call->call.kernel->name));
    }
    return status;
}

/* What the default test has found on all calls so far. */
typedef struct default_test {
    failure verdict;
    bool doubts_other_values;
} default_test;

static spw_status sample_one(const bound_call *call, bool is_last, void *user) {
    (void)is_last;
    default_test *test = user;
    if (test->verdict.status)
        return SPW_OK;
    sampler self = {call, .context = call->kernel->context};
    suspicion seen = SUSPICION_NONE;
    spw_status status = settle_sources(call);
    if (!status)
        status = make_current(&self, false);
    if (!status)
        status = test_by_default(&self, &seen, &test->verdict);
    test->doubts_other_values |= seen == SUSPICION_MADE_UP;
    return status;
}

static spw_status sample_by_default(const bound_call *call) {
    spw_kernel *kernel = call->kernel;
    default_test test = {0};
    spw_status status = call->record->panels ? panels_visit_samples(call, sample_one, &test)
                                             : sample_one(call, true, &test);
    if (status) {
        failure_clear(&test.verdict);
        return status;
    }
    status = failure_take(&test.verdict);
    if (status == SPW_ERROR_DECLARATION) {
        set_message("%s\n  %s skips this test", current_message(), setting_name(SETTING_TRUST));
        failure_keep(&kernel->sampling.refusal, status);
        return status;
    }
    if (status) {
        waive(kernel, current_message());
        return SPW_OK;
    }
    count_as_passed(call);
    if (test.doubts_other_values)
        note(&kernel->context->notes,
             "the declaration of %s holds for the sampled data, but seems false for other values; "
             "%s tells more",
             kernel->description.name, setting_name(SETTING_VERIFY));
    return SPW_OK;
}

/* ---- How each array's access is known */

static spw_assurance assurance_of(const bound_call *call, const clause *clause) {
    const launch *launch = &call->record->launch;
    const use *use = launch_use_of(launch, call->arrays[clause->parameter]);
    bool is_divided = clause->panel && call->record->panels;
    if (use && use->whole && !access_accumulates(use->accumulates) && !is_divided)
        return SPW_ASSURANCE_WHOLE;
    if (launch->generated)
        return SPW_ASSURANCE_PROVED;
    /* A range within a frame is only as sure as the extent, which nothing proves. */
    if (clause->evidence == EVIDENCE_NONE || (launch->extent.length && !clause->whole))
        return *passed_groups(call) ? SPW_ASSURANCE_SAMPLED : SPW_ASSURANCE_TRUSTED;
    return clause->evidence == EVIDENCE_PROVED ? SPW_ASSURANCE_PROVED : SPW_ASSURANCE_INFERRED;
}

spw_status sampling_admit(const bound_call *call) {
    spw_status status = failure_repeat(&call->kernel->sampling.refusal);
    if (!status && needs_sampling(call)) {
        const char *obstacle = find_obstacle(call);
        if (obstacle)
            waive(call->kernel, obstacle);
        else
            status = sample_by_default(call);
    }
    const access_model *access = call->call.access;
    for (size_t i = 0; !status && i < access->count; i++) {
        spw_array *array = call->arguments[access->clauses[i].parameter].array;
        spw_assurance assurance = assurance_of(call, &access->clauses[i]);
        array->assurance = assurance > array->assurance ? assurance : array->assurance;
    }
    return status;
}
