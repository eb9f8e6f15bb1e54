#include "verify/verify.h"

#include <inttypes.h>

#include "base/settings.h"
#include "verify/proposal.h"
#include "verify/wording.h"

enum {
    /* Odd, so that samples begin and end at groups of either parity. */
    GROUPS_A_SAMPLE = 3,
    MOST_SAMPLES = 4,
    MOST_FINDINGS = 16,
    GUARD_ROWS = 4
};

/* Guards hold all of an array of this size. */
#define SMALL_ARRAY (4 * MIB)
#define NEAR_GUARD (256 * KIB)
/* Guards this wide are slow, so they get a brief look, before narrower ones can fault. */
#define FAR_GUARD (64 * MIB)

/* One look at one declaration. */
typedef struct inquiry {
    const site *site;
    const call *call;
    launch launch;
    span samples[MOST_SAMPLES];
    size_t sample_count;
    span current;
    finding found;
    const char *unsteady; /* an array whose results could not be compared exactly, or NULL */
    bool guards_shrank;
} inquiry;

/* Only all groups together fill a window that depends on arguments alone. */
static bool needs_all_groups(const inquiry *self) {
    bool fills = false;
    for (size_t i = 0; i < self->launch.use_count; i++)
        fills |= self->launch.uses[i].filler != NULL;
    return fills && !self->call->kernel->access.has_index;
}

/* The seam comes first: a halo that is too small shows there without the edges' special cases. */
static void choose_samples(inquiry *self, uint64_t most_groups) {
    uint64_t all = sample_groups_of(&self->launch), seam = all / 2;
    uint64_t size = min_u64(max_u64(all / MOST_SAMPLES, 1), most_groups);
    if (all == 1 || needs_all_groups(self))
        seam = size = all;
    const span wanted[] = {{seam - size, seam}, {seam, seam + size}, {0, size}, {all - size, all}};
    self->sample_count = 0;
    for (size_t i = 0; i < COUNT_OF(wanted); i++) {
        bool is_new = wanted[i].end <= all;
        for (size_t k = 0; k < self->sample_count; k++)
            is_new &= self->samples[k].begin != wanted[i].begin;
        if (is_new)
            self->samples[self->sample_count++] = wanted[i];
    }
}

static spw_status question(sample *sample, bool stirred, bool briefly, finding *found) {
    trial baseline;
    spw_status status =
        trial_run(sample, &(variation){sample->view, .stirred = stirred}, &baseline);
    if (!status)
        status = check_strays(sample, &baseline, briefly ? POISON_MILD : POISON_LOW, found);
    if (!status && !found->kind && !briefly)
        status = check_overwrites(sample, &baseline, found);
    if (!status && !found->kind && !briefly)
        status = check_accumulators(sample, &baseline, found);
    if (!status && !found->kind && !briefly)
        status = check_views(sample, &baseline, found);
    found->stirred = stirred;
    return status;
}

static spw_status look_at(inquiry *self, span groups, uint64_t guard_bytes) {
    sample sample;
    bool briefly = guard_bytes == FAR_GUARD, is_featureless = false;
    self->current = groups;
    spw_status status = sample_init(&sample, self->site, self->call, &self->launch, groups,
                                    (guard){guard_bytes, GUARD_ROWS});
    if (!status)
        status = question(&sample, false, briefly, &self->found);
    if (!status && !self->found.kind && !briefly)
        status = contents_survey(&sample, &is_featureless);
    if (!status && is_featureless)
        status = question(&sample, true, false, &self->found);
    for (size_t i = 0; i < sample.window_count; i++)
        if (sample.windows[i].steadiness != STEADY)
            self->unsteady = sample.windows[i].use->name;
    self->guards_shrank |= !briefly && sample.guard.bytes < guard_bytes;
    sample_finish(&sample);
    return status;
}

static bool cuts_only_small_arrays(const launch *launch) {
    for (size_t i = 0; i < launch->use_count; i++)
        if (!launch->uses[i].whole && launch->uses[i].array->bytes > SMALL_ARRAY)
            return false;
    return true;
}

static spw_status look_at_samples(inquiry *self, uint64_t most_groups) {
    choose_samples(self, most_groups);
    bool is_small = cuts_only_small_arrays(&self->launch);
    spw_status status = SPW_OK;
    for (size_t i = 0; !status && !self->found.kind && i < self->sample_count; i++) {
        span groups = self->samples[i];
        bool is_last = groups.end == sample_groups_of(&self->launch);
        if (!is_small && (i == 0 || groups.begin == 0 || is_last))
            status = look_at(self, groups, FAR_GUARD);
        if (!status && !self->found.kind)
            status = look_at(self, groups, is_small ? SMALL_ARRAY : NEAR_GUARD);
    }
    return status;
}

/* Finish the inquiry's launch, failed or not. */
static spw_status inquire(inquiry *self, const site *site, const call *call, const launch *model) {
    *self = (inquiry){site, .call = call};
    launch *launch = &self->launch;
    spw_status status = launch_init(launch, call, &model->grid);
    if (status)
        return status;
    launch->reshaped = true;
    launch->program = model->program;
    launch->shared_bytes = model->shared_bytes;
    launch->arguments = model->arguments;
    launch->argument_count = model->argument_count;
    status = look_at_samples(self, GROUPS_A_SAMPLE);
    return status == SPW_ERROR_DEVICE_MEMORY ? look_at_samples(self, 1) : status;
}

static void word_sampling(const inquiry *self, text *out) {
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
    if (self->guards_shrank)
        text_printf(out, "; the budget left room for narrow guards only");
    if (self->unsteady)
        text_printf(out, "; %s depends on the order of work-items, so it was not compared exactly",
                    self->unsteady);
}

/* What has come of all inquiries so far. */
typedef struct verdict {
    text findings, sampling;
    unsigned finding_count;
    bool has_remedy, is_tested;
    bool faulted;
} verdict;

static void add_finding(verdict *self, const inquiry *inquiry, spw_status status) {
    text *out = &self->findings;
    text_printf(out, "\n  in group%s ", span_bytes(inquiry->current) > 1 ? "s" : "");
    word_groups(inquiry->current, out);
    text_printf(out, " ");
    if (status)
        text_printf(out, "it faulted, most likely far outside a declared range: %s",
                    current_message());
    else
        word_finding(&inquiry->found, inquiry->call, out);
    self->finding_count++;
}

/* Tests the proposal, and amends it. A suggestion that cannot be tested is no failure. */
static spw_status take_turn(verdict *self, const site *site, proposal *proposal,
                            const launch *model, bool *goes_on) {
    inquiry inquiry;
    bool is_original = self->finding_count == 0;
    spw_status status = inquire(&inquiry, site, &proposal->call, model);
    self->faulted = status == SPW_ERROR_DEVICE;
    self->is_tested = !status && !inquiry.found.kind;
    *goes_on = false;
    if (is_original && (!status || self->faulted))
        word_sampling(&inquiry, &self->sampling);
    if (self->faulted || (!status && inquiry.found.kind)) {
        add_finding(self, &inquiry, status);
        self->has_remedy = !status && proposal_amend(proposal, &inquiry.found);
        *goes_on = self->has_remedy && self->finding_count < MOST_FINDINGS;
    }
    launch_finish(&inquiry.launch);
    bool is_untestable =
        !is_original && (status == SPW_ERROR_DEVICE_MEMORY || status == SPW_ERROR_ARGUMENT);
    return self->faulted || is_untestable ? SPW_OK : status;
}

static spw_status reject(verdict *self, const proposal *proposal, const char *name) {
    text *out = &self->findings;
    text_printf(out, "\n  %s\n  ", text_string(&self->sampling));
    if (self->has_remedy) {
        text_printf(out, self->is_tested ? "this passes: "
                                         : "try this, which could not be tested here: ");
        text declaration = {0};
        access_print(&proposal->kernel.access, proposal->kernel.parameters, &declaration);
        setting_with_string(SETTING_ACCESS, text_string(&declaration), out);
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
                  : fail(SPW_ERROR_DECLARATION, "the declaration of %s is false:%s", name,
                         text_string(out));
}

spw_status verify(const site *site, const call *call, const launch *model, const notes *notes,
                  bool *faulted) {
    proposal proposal;
    verdict verdict = {0};
    spw_status status = proposal_init(&proposal, call);
    for (bool goes_on = true; !status && goes_on;)
        status = take_turn(&verdict, site, &proposal, model, &goes_on);
    if (!status)
        status = text_status(&verdict.sampling);
    if (!status && verdict.finding_count)
        status = reject(&verdict, &proposal, model->name);
    if (!status)
        note(notes, "verified the declaration of %s; %s", model->name,
             text_string(&verdict.sampling));
    *faulted = verdict.faulted;
    text_free(&verdict.findings);
    text_free(&verdict.sampling);
    proposal_finish(&proposal);
    return status;
}

spw_status verify_least_budget(const call *call, const launch *model, const limits *limits,
                               uint64_t host_room, uint64_t *least) {
    inquiry inquiry = {.call = call, .launch = *model};
    inquiry.launch.reshaped = true;
    choose_samples(&inquiry, 1);
    spw_status status = SPW_OK;
    *least = 0;
    for (size_t i = 0; !status && i < inquiry.sample_count; i++) {
        uint64_t needed = 0;
        status = sample_least_budget(call, &inquiry.launch, inquiry.samples[i], limits, host_room,
                                     &needed);
        *least = max_u64(*least, needed);
    }
    return status;
}
