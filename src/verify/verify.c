/* A verification: choosing the samples, checking them, and reporting the findings. After a finding
 * the declaration is amended and tested again, so that the advice at the end has passed. */
#include "verify/verify.h"

#include <inttypes.h>

#include "base/settings.h"
#include "verify/findings.h"

enum {
    /* The number is odd, so that samples begin and end at both even and odd groups. */
    GROUPS_A_SAMPLE = 3,
    /* These are the first groups, the last groups, and both sides of a seam. */
    FIXED_SAMPLES = 4,
    MOST_SAMPLES = FIXED_SAMPLES + 4,
    MOST_FINDINGS = 16,
    GUARD_ROWS = 4
};

/* Guards hold all of an array of this size. */
#define SMALL_ARRAY (4 * MIB)
#define NEAR_GUARD (256 * KIB)
#define SCREENING_GUARD (128 * KIB)
/* Guards this wide are slow, so they get only the brief check. It comes first, because a far stray
 * could fault with narrower guards. */
#define FAR_GUARD (64 * MIB)

/* What the trials of one sample may move in a screening: this much, or this share of the arrays if
 * that is more. The host handles a sample's bytes about ten times slower than a pass streams them,
 * so three such samples cost a few per cent of one pass. */
#define SCREENING_BYTES (32 * MIB)
#define SCREENING_SHARE 1024

/* One test of one declaration, on all its samples. */
typedef struct declaration_test {
    const verify_site *site;
    const call *call;
    launch launch;
    span samples[MOST_SAMPLES];
    size_t sample_count, fixed_count;
    span current;
    sample sample;
    finding found;
    const char *unrepeatable; /* an array whose results could not be compared exactly, or NULL */
    bool guards_shrank;
} declaration_test;

/* A kernel that takes its position modulo an argument, or compares the two, shows that only at
 * positions that the argument names. So with an extent, the groups there are sampled too. */
static void add_named_positions(declaration_test *self) {
    const extent *extent = &self->launch.extent;
    for (size_t i = 0; i < self->call->kernel->parameter_count; i++) {
        int64_t row = self->call->values[i];
        if (row <= 0 || (uint64_t)row >= extent->length || self->sample_count == MOST_SAMPLES)
            continue;
        uint64_t group = (uint64_t)row / extent->rows_a_group;
        bool is_new = group < sample_groups_of(&self->launch);
        for (size_t k = 0; k < self->sample_count; k++)
            is_new &= group < self->samples[k].begin || group >= self->samples[k].end;
        if (is_new)
            self->samples[self->sample_count++] = (span){group, group + 1};
    }
}

/* The two samples in the middle come first, because a halo that is too small shows there without
 * the special cases of the edges. */
static void choose_samples(declaration_test *self, uint64_t most_groups) {
    uint64_t all = sample_groups_of(&self->launch), middle = all / 2;
    uint64_t size = min_u64(max_u64(all / FIXED_SAMPLES, 1), most_groups);
    /* An overwritten range that depends on no index is filled only by all groups together. */
    bool fills = false;
    for (size_t i = 0; i < self->launch.use_count; i++)
        fills |= self->launch.uses[i].filler != NULL;
    if (all == 1 || (fills && !self->call->access->has_index))
        middle = size = all;
    const span wanted[] = {
        {middle - size, middle}, {middle, middle + size}, {0, size}, {all - size, all}};
    self->sample_count = 0;
    for (size_t i = 0; i < COUNT_OF(wanted); i++) {
        bool is_new = wanted[i].end <= all;
        for (size_t k = 0; k < self->sample_count; k++)
            is_new &= self->samples[k].begin != wanted[i].begin;
        if (is_new)
            self->samples[self->sample_count++] = wanted[i];
    }
    self->fixed_count = self->sample_count;
    add_named_positions(self);
}

/* What the middle group touches of the arrays that are cut. */
static uint64_t group_bytes(const launch *launch) {
    uint64_t middle = sample_groups_of(launch) / 2, bytes = 0;
    for (const use *use = launch->uses; use < launch->uses + launch->use_count; use++)
        if (!use->whole)
            bytes += use->shape.layers *
                     span_bytes(use_reach(launch, use, TOUCHED, (span){middle, middle + 1}));
    return bytes;
}

static bool has_small_arrays(const launch *launch) {
    for (const use *use = launch->uses; use < launch->uses + launch->use_count; use++)
        if (!use->whole && use->array->bytes > SMALL_ARRAY)
            return false;
    return true;
}

/* The size of an array whose layers lie as many elements apart as some argument says, or 0. A
 * kernel that finds layers by that argument reaches far past a frame, in which they lie closer. */
static uint64_t pitched_array_bytes(const declaration_test *self) {
    const call *call = self->call;
    for (size_t i = 0; i < call->kernel->parameter_count; i++) {
        const use *use = call->arrays[i] ? launch_use_of(&self->launch, call->arrays[i]) : NULL;
        if (!use || use->shape.layers == 1)
            continue;
        uint64_t pitch = use->shape.layer_bytes / call->kernel->parameters[i].info.element_bytes;
        for (size_t k = 0; k < call->kernel->parameter_count; k++)
            if (k != self->launch.extent.argument && (uint64_t)call->values[k] == pitch)
                return use->array->bytes;
    }
    return 0;
}

/* The bytes of guard that a sample usually gets. A named position keeps its meaning only in a frame
 * that starts at row 0, and layered buffers must be wide enough to hold such a frame. */
static uint64_t usual_guard(const declaration_test *self, size_t index) {
    const launch *launch = &self->launch;
    if (has_small_arrays(launch))
        return SMALL_ARRAY;
    uint64_t pitched = pitched_array_bytes(self), to_start = 0;
    if (pitched && pitched <= FAR_GUARD && (index == 0 || self->samples[index].begin == 0))
        return pitched;
    for (size_t i = 0; index >= self->fixed_count && i < launch->use_count; i++) {
        layering shape = launch->uses[i].shape;
        uint64_t rows = self->samples[index].end * launch->extent.rows_a_group;
        to_start = max_u64(to_start, rows * shape.layers * shape.row_bytes);
    }
    return to_start <= SMALL_ARRAY ? max_u64(to_start, NEAR_GUARD) : NEAR_GUARD;
}

static spw_status take_sample(declaration_test *self, span groups, guard_width guard) {
    self->current = groups;
    return sample_take(&self->sample, self->site, self->call, &self->launch, groups, guard);
}

static spw_status test_sample(declaration_test *self, span groups, uint64_t guard_bytes,
                              bool briefly) {
    sample *sample = &self->sample;
    bool is_featureless = false;
    spw_status status = take_sample(self, groups, (guard_width){guard_bytes, GUARD_ROWS});
    if (!status)
        status = check_sample(sample, false, briefly, &self->found);
    if (!status && !self->found.kind && !briefly && !self->site->is_lenient)
        status = sample_find_featureless(sample, &is_featureless);
    if (!status && is_featureless)
        status = check_sample(sample, true, false, &self->found);
    for (size_t i = 0; i < sample->buffer_count; i++)
        if (sample->buffers[i].repeatability != REPEATS_EXACTLY)
            self->unrepeatable = sample->buffers[i].use->name;
    self->guards_shrank |= !briefly && sample->guard.bytes < guard_bytes;
    return status;
}

static spw_status test_samples(declaration_test *self, uint64_t most_groups) {
    choose_samples(self, most_groups);
    bool is_small = has_small_arrays(&self->launch);
    spw_status status = SPW_OK;
    for (size_t i = 0; !status && !self->found.kind && i < self->sample_count; i++) {
        span groups = self->samples[i];
        bool is_last = groups.end == sample_groups_of(&self->launch);
        if (!is_small && (i == 0 || groups.begin == 0 || is_last))
            status = test_sample(self, groups, FAR_GUARD, true);
        if (!status && !self->found.kind)
            status = test_sample(self, groups, usual_guard(self, i), false);
    }
    return status;
}

/* Finish the test even after a failure. */
static spw_status test_init(declaration_test *self, const verify_site *site, const call *call,
                            const launch *model) {
    *self = (declaration_test){site, .call = call};
    launch *launch = &self->launch;
    spw_status status = launch_init(launch, call, &model->grid);
    /* A sample's buffers have layers only within a frame. */
    launch_widen_mapped(launch);
    launch->streamed = true;
    launch->program = model->program;
    launch->shared_bytes = model->shared_bytes;
    launch->arguments = model->arguments;
    launch->argument_count = model->argument_count;
    return status;
}

static void test_finish(declaration_test *self) {
    sample_finish(&self->sample);
    launch_finish(&self->launch);
}

static spw_status test_declaration(declaration_test *self) {
    spw_status status = test_samples(self, GROUPS_A_SAMPLE);
    return status == SPW_ERROR_DEVICE_MEMORY ? test_samples(self, 1) : status;
}

/* ---- Screening */

static unsigned affordable_rounds(const sample *sample) {
    uint64_t bytes = 0;
    for (size_t i = 0; i < sample->buffer_count; i++)
        bytes += sample->buffers[i].use->array->bytes;
    uint64_t trials =
        max_u64(bytes / SCREENING_SHARE, SCREENING_BYTES) / max_u64(sample_trial_bytes(sample), 1);
    /* One trial is the baseline. */
    return (unsigned)min_u64(max_u64(trials, 2) - 1, MOST_SCREENING_ROUNDS);
}

/* To make values up takes far longer than to copy them, and can only lead to a note. */
static bool affords_made_up_values(const sample *sample) {
    uint64_t bytes = 0;
    for (size_t i = 0; i < sample->buffer_count; i++)
        bytes += sample->buffers[i].use->shape.layers * signed_bytes(sample->buffers[i].touched);
    return bytes <= SMALL_ARRAY;
}

static spw_status screen_groups(declaration_test *self, size_t index, uint64_t guard_rows,
                                suspicion *result) {
    sample *sample = &self->sample;
    bool suspect = false, is_featureless = false;
    uint64_t guard_bytes = usual_guard(self, index);
    guard_bytes = guard_bytes == NEAR_GUARD ? SCREENING_GUARD : guard_bytes;
    spw_status status =
        take_sample(self, self->samples[index], (guard_width){guard_bytes, guard_rows});
    if (status || !self->site->read)
        return status;
    status = screen_sample(sample, false, affordable_rounds(sample), &suspect);
    if (!status && !suspect && affords_made_up_values(sample))
        status = sample_find_featureless(sample, &is_featureless);
    if (!status && is_featureless)
        status = screen_sample(sample, true, affordable_rounds(sample), &suspect);
    if (!status && suspect)
        *result = is_featureless ? SUSPICION_MADE_UP : SUSPICION_REAL;
    return status;
}

/* Large arrays get one sample in the middle, not two. Large groups get none there if the extent
 * wraps, since the groups at its ends then work like all others. */
static bool is_screened(const declaration_test *self, size_t index) {
    bool is_cheap = affordable_rounds(&self->sample) == MOST_SCREENING_ROUNDS;
    if (has_small_arrays(&self->launch) ||
        self->samples[index].end == sample_groups_of(&self->launch))
        return true;
    return index == 0 ? is_cheap || !self->launch.extent.wraps
                      : is_cheap && index >= self->fixed_count;
}

/* The first groups come first. A wrong row length makes them stray only a little, whereas later
 * groups would pass the guards. */
static spw_status screen_samples(declaration_test *self, bool is_frugal, suspicion *result) {
    choose_samples(self, is_frugal ? 1 : GROUPS_A_SAMPLE);
    uint64_t guard_rows = is_frugal ? 1 : GUARD_ROWS;
    spw_status status = SPW_OK;
    for (size_t i = 0; !status && i < self->fixed_count; i++)
        if (self->samples[i].begin == 0)
            status = screen_groups(self, i, guard_rows, result);
    for (size_t i = 0; !status && !*result && i < self->sample_count; i++)
        if (self->samples[i].begin && is_screened(self, i))
            status = screen_groups(self, i, guard_rows, result);
    return status;
}

/* ---- Findings in the user's terms */

static const char *plural(uint64_t count) {
    return count == 1 ? "" : "s";
}

static void word_finding(const finding *found, const call *call, text *out) {
    const char *name =
        found->use ? found->use->name : call->kernel->parameters[call->access->extent].info.name;
    const char *verb = found->writes ? "writes" : "reads";
    static const char *const places[][2] = {
        [FOUND_STRAY] = {"before the declared range", "after the declared range"},
        [FOUND_OUT_OF_BOUNDS] = {"before the start of the array", "after the end of the array"}};
    if (found->kind == FOUND_STRAY || found->kind == FOUND_OUT_OF_BOUNDS)
        text_printf(out, "it %s %s up to %" PRIu64 " %s%s %s", verb, name, found->rows,
                    found->row_elements > 1 ? "row" : "element", plural(found->rows),
                    places[found->kind][found->side]);
    else if (found->kind == FOUND_WRAP)
        text_printf(out, "it %s %s at the other end of the extent, so wrap is missing", verb, name);
    else if (found->kind == FOUND_WRITE_TO_READ)
        text_printf(out, "it writes %s, which is declared read", name);
    else if (found->kind == FOUND_SKIP)
        text_printf(out,
                    "it skips %" PRIu64 " element%s of %s, first element %" PRIu64
                    ", so that is no overwrite",
                    found->skipped, plural(found->skipped), name, found->first_skipped);
    else if (found->kind == FOUND_EARLY_READ)
        text_printf(out, "it reads %s before writing it, so that is no overwrite", name);
    else if (found->kind == FOUND_NO_REDUCTION)
        text_printf(out, "it does more with %s than combine into it as its reduce says", name);
    else if (found->kind == FOUND_POSITION)
        text_printf(out,
                    "its results depend on its absolute position or on the value of %s, so that is "
                    "no extent",
                    name);
    else
        text_printf(out, "it treats the ends of %s as edges, so wrap is false", name);
    if (found->made_up)
        text_printf(out, ", given made-up values where the data is zero or constant");
}

static void word_groups(span groups, text *out) {
    text_printf(out, "%" PRIu64, groups.begin);
    if (span_bytes(groups) > 1)
        text_printf(out, "-%" PRIu64, groups.end - 1);
}

static void word_sampling(const declaration_test *self, text *out) {
    text_printf(out, "sampled groups ");
    for (uint64_t next = 0, shown = 0; shown < self->sample_count; shown++) {
        span lowest = {UINT64_MAX, UINT64_MAX};
        for (size_t i = 0; i < self->sample_count; i++)
            if (self->samples[i].begin >= next && self->samples[i].begin < lowest.begin)
                lowest = self->samples[i];
        text_printf(out, "%s", shown ? ", " : "");
        word_groups(lowest, out);
        next = lowest.begin + 1;
    }
    text_printf(out,
                " of %" PRIu64 " along dimension %u: the first, the last, and both sides of a seam",
                sample_groups_of(&self->launch), self->launch.grid.cut);
    if (self->launch.grid.panel.group_count)
        text_printf(out, ", in the panel of group %" PRIu64 " along dimension %u",
                    self->launch.grid.panel.first_group, self->launch.grid.panel.dimension);
    if (self->sample_count > self->fixed_count)
        text_printf(out, ", with the positions that arguments name");
    if (self->guards_shrank)
        text_printf(out, "; the budget left room for narrow guards only");
    if (self->unrepeatable)
        text_printf(out, "; %s depends on the order of work-items, so it was not compared exactly",
                    self->unrepeatable);
}

/* ---- Testing and amending until the declaration passes */

/* The outcome of all tests so far. */
typedef struct verification {
    text findings, sampling;
    unsigned finding_count;
    bool has_remedy, is_tested;
    bool faulted;
} verification;

static void add_finding(verification *self, const declaration_test *test, spw_status status) {
    text *out = &self->findings;
    text_printf(out, "\n  in group%s ", span_bytes(test->current) > 1 ? "s" : "");
    word_groups(test->current, out);
    text_printf(out, " ");
    if (status)
        text_printf(out, "it faulted, most likely far outside a declared range: %s",
                    current_message());
    else
        word_finding(&test->found, test->call, out);
    self->finding_count++;
}

/* Tests the proposal, and amends it after a finding. It is no failure if an amended proposal cannot
 * be tested. */
static spw_status test_and_amend(verification *self, const verify_site *site, proposal *proposal,
                                 const launch *model, bool *goes_on) {
    declaration_test test;
    bool is_original = self->finding_count == 0;
    spw_status status = test_init(&test, site, &proposal->call, model);
    if (!status)
        status = test_declaration(&test);
    self->faulted = status == SPW_ERROR_DEVICE;
    self->is_tested = !status && !test.found.kind;
    *goes_on = false;
    if (is_original && (!status || self->faulted))
        word_sampling(&test, &self->sampling);
    if (self->faulted || (!status && test.found.kind)) {
        add_finding(self, &test, status);
        self->has_remedy = !status && proposal_amend(proposal, &test.found);
        *goes_on = self->has_remedy && self->finding_count < MOST_FINDINGS;
    }
    test_finish(&test);
    bool is_untestable =
        !is_original && (status == SPW_ERROR_DEVICE_MEMORY || status == SPW_ERROR_ARGUMENT);
    return self->faulted || is_untestable ? SPW_OK : status;
}

/* The proposal is needed only if the verification has a remedy. */
static spw_status reject(verification *self, const proposal *proposal, const launch *model) {
    text *out = &self->findings;
    text_printf(out, "\n  %s\n  ", text_string(&self->sampling));
    if (proposal && self->has_remedy) {
        text_printf(out, !self->is_tested ? "try this, which could not be tested here: "
                         : model->grid.panel.group_count ? "in that panel alone, this passes: "
                                                         : "this passes: ");
        text declaration = {0};
        access_print(&proposal->access, proposal->call.kernel->parameters, &declaration);
        setting_with_value(SETTING_ACCESS, text_string(&declaration), true, out);
        out->failed |= declaration.failed;
        text_free(&declaration);
    } else {
        text_printf(out,
                    "check the kernel's indices and its guard against %s, the arguments "
                    "and the arrays' sizes; an array that it may touch anywhere is NAME[*]",
                    setting_name(SETTING_GLOBAL));
    }
    spw_status status = text_status(out);
    return status ? status
                  : fail(SPW_ERROR_DECLARATION, "the declaration of %s is false:%s", model->name,
                         text_string(out));
}

spw_status verify(const verify_site *site, const call *call, const launch *model,
                  const notes *notes, bool *faulted) {
    proposal proposal;
    verification verification = {0};
    spw_status status = proposal_init(&proposal, call);
    for (bool goes_on = true; !status && goes_on;)
        status = test_and_amend(&verification, site, &proposal, model, &goes_on);
    if (!status)
        status = text_status(&verification.sampling);
    if (!status && verification.finding_count)
        status = reject(&verification, &proposal, model);
    if (!status)
        note(notes, "verified the declaration of %s; %s", model->name,
             text_string(&verification.sampling));
    *faulted = verification.faulted;
    text_free(&verification.findings);
    text_free(&verification.sampling);
    proposal_finish(&proposal);
    return status;
}

spw_status verify_screen(const verify_site *site, const call *call, const launch *model,
                         suspicion *result, bool *faulted) {
    declaration_test test;
    *result = SUSPICION_NONE;
    spw_status status = test_init(&test, site, call, model);
    bool is_frugal = !status && group_bytes(&test.launch) > NEAR_GUARD;
    if (!status)
        status = screen_samples(&test, is_frugal, result);
    if (status == SPW_ERROR_DEVICE_MEMORY && !is_frugal)
        status = screen_samples(&test, true, result);
    *faulted = status == SPW_ERROR_DEVICE;
    if (test.sample.faulted) {
        verification outcome = {0};
        add_finding(&outcome, &test, status);
        word_sampling(&test, &outcome.sampling);
        status = reject(&outcome, NULL, model);
        text_free(&outcome.findings);
        text_free(&outcome.sampling);
    }
    test_finish(&test);
    return status;
}

spw_status verify_least_budget(const call *call, const launch *model, const limits *limits,
                               uint64_t host_room, uint64_t *least) {
    declaration_test test = {.call = call, .launch = *model};
    use uses[MAX_ARGUMENTS];
    test.launch.uses = memcpy(uses, model->uses, model->use_count * sizeof *uses);
    launch_widen_mapped(&test.launch);
    test.launch.streamed = true;
    choose_samples(&test, 1);
    spw_status status = SPW_OK;
    *least = 0;
    for (size_t i = 0; !status && i < test.sample_count; i++) {
        uint64_t needed = 0;
        status =
            sample_least_budget(call, &test.launch, test.samples[i], limits, host_room, &needed);
        *least = max_u64(*least, needed);
    }
    return status;
}
