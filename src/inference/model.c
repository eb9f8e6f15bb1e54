/* The steps from a call to its model. */
#include <inttypes.h>
#include <stdlib.h>

#include "inference/fit.h"
#include "inference/steps.h"
#include "launch/grid.h"

/* The analysis counts bytes from the pointer, and clauses count them from the array's start. */
static void count_from_array(pointer_footprint *self, uint64_t start) {
    for (size_t i = 0; i < self->band_count; i++) {
        band *each = &self->bands[i];
        each->low.offset += (wide)start * each->low.divisor;
        each->high.offset += (wide)start * each->high.divisor;
    }
    if (!span_is_empty(self->filled))
        self->filled =
            (span){add_or_max(self->filled.begin, start), add_or_max(self->filled.end, start)};
}

spw_status survey_take(survey *self, const inquiry *asked, const grid *grid) {
    footprint_set_finish(&self->footprints);
    self->grid = *grid;
    if (grid_is_empty(grid))
        return SPW_OK;
    spw_status status =
        analysis_run(asked->analysis, asked->request->scalars, grid, &self->footprints);
    for (size_t i = 0; !status && i < self->footprints.count; i++)
        count_from_array(&self->footprints.pointers[i], call_start(asked->call, i));
    if (asked->work)
        *asked->work += self->footprints.work;
    return status;
}

void source_line_print(source_line self, text *out) {
    if (self.file)
        text_printf(out, "%s:%u: ", self.file, self.line);
}

/* ---- The grid */

static bool declares_cut(const inquiry *asked) {
    return asked->call->access->has_index || asked->call->access->has_extent;
}

static spw_status survey_with(const inquiry *asked, const spw_launch_options *options,
                              survey *result) {
    if (!declares_cut(asked))
        return cut_choose(asked, options, result);
    call ranged = *asked->call;
    ranged.options = options;
    grid chosen;
    spw_status status = grid_choose(&ranged, asked->request->device, &chosen);
    return status ? status : survey_take(result, asked, &chosen);
}

/* `is_steady` is set if the range would be the same for other values of the guards. */
static spw_status survey_inferred_range(const inquiry *asked, survey *result, bool *is_steady) {
    spw_launch_options options = *asked->call->options;
    spw_status status = range_infer(asked, &options, is_steady);
    if (status)
        return status == SPW_ERROR_ARGUMENT ? grid_refuse_range(asked->call->kernel) : status;
    status = survey_with(asked, &options, result);
    if (!status && range_check_bounds(asked, result))
        return grid_refuse_range(asked->call->kernel);
    return status;
}

/* If neither tells the range, the declaration's reason is the one that its author can act on. */
static spw_status survey_declared_range(const inquiry *asked, survey *result, bool *is_steady) {
    spw_status status = survey_with(asked, asked->call->options, result);
    if (status != SPW_ERROR_ARGUMENT)
        return status;
    failure first = {0};
    failure_keep(&first, status);
    status = survey_inferred_range(asked, result, is_steady);
    if (status == SPW_ERROR_ARGUMENT)
        status = failure_repeat(&first);
    failure_clear(&first);
    return status;
}

static bool is_alike(const survey *a, const survey *b) {
    const footprint_set *one = &a->footprints, *other = &b->footprints;
    bool alike = memcmp(one->work_end, other->work_end, sizeof one->work_end) == 0 &&
                 memcmp(one->write_end, other->write_end, sizeof one->write_end) == 0;
    for (size_t i = 0; alike && i < one->count; i++)
        alike = memcmp(one->pointers[i].strides, other->pointers[i].strides,
                       sizeof one->pointers[i].strides) == 0;
    return alike;
}

/* Choosing a grid takes several runs of the analysis. An argument such as the number of a step
 * seldom changes that choice, and one run shows that it has not. */
static spw_status survey_again(const inquiry *asked, const survey *earlier, survey *result,
                               bool *is_same) {
    spw_status status = survey_take(result, asked, &earlier->grid);
    *is_same = !status && is_alike(result, earlier) &&
               (asked->call->options->dimensions || !range_check_bounds(asked, result));
    return status;
}

/* ---- The model */

static void measure_use(const survey *seen, call_model *model) {
    for (size_t i = 0; i < seen->footprints.count; i++) {
        wide end = wide_max(footprint_highest(&seen->footprints.pointers[i]) + 1, 0);
        model->used_ends[i] = end > MAX_ARRAY_BYTES ? UINT64_MAX : (uint64_t)end;
    }
}

static spw_status fill_model(const inquiry *asked, const survey *seen, call_model *model,
                             declaration_check *checked) {
    const access_model *declared = asked->call->access;
    access_finish(&model->access);
    model->grid = seen->grid;
    *checked = (declaration_check){0};
    measure_use(seen, model);
    shifting_find_strays(asked, seen, model);
    if (!grid_is_empty(&seen->grid)) {
        spw_status status = check_declaration(asked, seen, model, checked);
        return status ? status : panels_find(asked, seen, model, checked);
    }
    model->access = (access_model){.dimension = seen->grid.cut};
    for (size_t i = 0; i < declared->count; i++)
        if (!access_copy_clause(&model->access, &declared->clauses[i]))
            return fail_no_memory();
    return SPW_OK;
}

static bool is_shorter(const grid *self, const grid *other) {
    return self->global[0] < other->global[0] || self->global[1] < other->global[1] ||
           self->global[2] < other->global[2];
}

/* A false length of a row gives a false range, and would leave work undone however wide the windows
 * were made. The size of an array with layers does not show the range, so a declaration with an
 * extent is believed unless one of its ranges is refuted. */
static spw_status check_declared_range(const inquiry *asked, declaration_check checked,
                                       survey *seen, call_model *model) {
    if (asked->request->corrections != CORRECT_ALL ||
        (asked->call->access->has_extent && !checked.refutes_range))
        return SPW_OK;
    survey inferred = {0};
    bool is_steady;
    spw_status status = survey_inferred_range(asked, &inferred, &is_steady);
    if (status == SPW_ERROR_ARGUMENT && !checked.refutes_step) {
        status = SPW_OK;
    } else if (status == SPW_ERROR_ARGUMENT) {
        set_message("%s  %s", text_string(&model->findings), current_message());
    } else if (!status && (is_shorter(&seen->grid, &inferred.grid) || checked.refutes_step)) {
        const grid *range = &inferred.grid;
        text_free(&model->findings);
        text_printf(&model->findings,
                    "the declaration of %s gives a range that does not suit the kernel, so it runs "
                    "with a range of %" PRIu64,
                    asked->call->kernel->name, range->global[0]);
        for (unsigned d = 1; d < range->dimensions; d++)
            text_printf(&model->findings, ",%" PRIu64, range->global[d]);
        text_printf(&model->findings, "\n");
        model->overrules = true;
        status = fill_model(asked, &inferred, model, &checked);
    }
    footprint_set_finish(&inferred.footprints);
    return status;
}

static call_model *create_model(const inquiry *asked) {
    size_t parameters = asked->call->kernel->parameter_count;
    call_model *self = calloc(1, sizeof *self + parameters * sizeof *self->used_ends);
    if (self)
        self->references = 1;
    return self;
}

void call_model_release(call_model *self) {
    if (!self || --self->references)
        return;
    access_finish(&self->access);
    text_free(&self->findings);
    free(self);
}

spw_status model_make(const inquiry *asked, survey *latest, call_model **result) {
    const spw_launch_options *options = asked->call->options;
    call_model *model = *result = create_model(asked);
    survey seen = {0};
    bool is_reused = false, is_steady = true;
    spw_status status = model ? SPW_OK : fail_no_memory();
    /* A declared range follows from scalars that the analysis does not see. */
    if (!status && latest->footprints.count && !declares_cut(asked))
        status = survey_again(asked, latest, &seen, &is_reused);
    if (!status && !is_reused)
        status = options->dimensions   ? survey_with(asked, options, &seen)
                 : declares_cut(asked) ? survey_declared_range(asked, &seen, &is_steady)
                                       : survey_inferred_range(asked, &seen, &is_steady);
    declaration_check checked;
    if (!status)
        status = fill_model(asked, &seen, model, &checked);
    if (!status && !options->dimensions && declares_cut(asked))
        status = check_declared_range(asked, checked, &seen, model);
    if (status || !is_steady || model->overrules)
        footprint_set_finish(&seen.footprints);
    footprint_set_finish(&latest->footprints);
    *latest = seen;
    return status;
}

/* ---- Models for any value of some scalars */

static const clause *next_clause(const access_model *access, size_t parameter,
                                 const clause *previous) {
    for (size_t i = previous ? (size_t)(previous - access->clauses) + 1 : 0; i < access->count; i++)
        if (access->clauses[i].parameter == parameter)
            return &access->clauses[i];
    return NULL;
}

static bool edges_equal(edge a, edge b) {
    return a.slope == b.slope && a.divisor == b.divisor && a.offset == b.offset;
}

static bool has_same_bands(const pointer_footprint *a, const pointer_footprint *b) {
    bool same = a->band_count == b->band_count;
    for (size_t i = 0; same && i < a->band_count; i++) {
        const band *one = &a->bands[i], *other = &b->bands[i];
        same = one->first_group == other->first_group && one->last_group == other->last_group &&
               edges_equal(one->low, other->low) && edges_equal(one->high, other->high) &&
               one->writes == other->writes && one->doubt == other->doubt;
    }
    return same;
}

/* A small table that a step's number indexes, such as a source's wavelet, may as well be whole. */
static bool serves_as_well(const inquiry *asked, const access_model *general,
                           const access_model *exact, size_t parameter) {
    const clause *own = next_clause(general, parameter, NULL);
    const clause *other = next_clause(exact, parameter, NULL);
    const step item = {PUSH_ITEM, 0}, group = {PUSH_GROUP, 0};
    if (own && other && own->implied && own->mode == ACCESS_READ && !own->panel &&
        inquiry_array_bytes(asked, parameter) <= MIB && !expression_has_step(&other->low, item) &&
        !expression_has_step(&other->low, group))
        return !next_clause(general, parameter, own);
    for (; own && other;
         own = next_clause(general, parameter, own), other = next_clause(exact, parameter, other))
        if (!clauses_equal(own, other) || own->evidence != other->evidence)
            return false;
    return own == other;
}

spw_status model_generalise(const inquiry *asked, const survey *seen, const call_model *exact,
                            call_model **result) {
    call_model *model = create_model(asked);
    survey general = {0};
    declaration_check checked;
    bool serves = false;
    spw_status status = model ? survey_again(asked, seen, &general, &serves) : fail_no_memory();
    if (serves)
        status = fill_model(asked, &general, model, &checked);
    serves &= !status && !model->findings.length && shifting_allows_general(asked, model, exact);
    for (size_t i = 0; serves && i < asked->call->kernel->parameter_count; i++) {
        /* An unproved clause looks the same for all scalars, although some might refute it. */
        const clause *own = next_clause(&exact->access, i, NULL);
        serves = serves_as_well(asked, &model->access, &exact->access, i) &&
                 (!own || own->implied || own->evidence != EVIDENCE_NONE ||
                  (!own->panel &&
                   has_same_bands(&general.footprints.pointers[i], &seen->footprints.pointers[i])));
    }
    footprint_set_finish(&general.footprints);
    if (!serves)
        call_model_release(model);
    *result = serves ? model : NULL;
    /* An index may seem to overflow for values that the scalars never have. */
    return status == SPW_ERROR_SOURCE ? SPW_OK : status;
}
