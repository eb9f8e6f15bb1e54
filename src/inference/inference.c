/* The steps from a call to its model, and the models that are kept for later calls. */
#include <inttypes.h>
#include <stdlib.h>

#include "base/settings.h"
#include "inference/fit.h"
#include "inference/steps.h"
#include "launch/grid.h"

enum {
    MOST_KEPT_MODELS = 16
};

/* All that a model depends on, as bytes. */
typedef struct model_key {
    text setting; /* the options and the arrays */
    text scalars;
} model_key;

typedef struct kept_model {
    model_key key;
    call_model *model;
} kept_model;

struct inference {
    const kernel_description *kernel;
    analysis *analysis;
    kept_model kept[MOST_KEPT_MODELS];
    size_t next_kept;
    /* The latest survey whose grid owes nothing to the values of guards, and its setting. */
    survey latest;
    text latest_setting;
};

inquiry inquiry_make(const inference *self, const inference_request *request) {
    return (inquiry){request, request->call, self->analysis,
                     .facts = analysis_facts(self->analysis)};
}

spw_status survey_take(survey *self, const inquiry *asked, const grid *grid) {
    footprint_set_finish(&self->footprints);
    self->grid = *grid;
    return grid_is_empty(grid)
               ? SPW_OK
               : analysis_run(asked->analysis, asked->request->scalars, grid, &self->footprints);
}

void source_line_print(source_line self, text *out) {
    if (self.file)
        text_printf(out, "%s:%u: ", self.file, self.line);
}

/* ---- A kernel's life */

static void add_facts(kernel_description *kernel, const kernel_facts *facts) {
    if (!facts->is_complete)
        return;
    kernel->traits.waits = facts->waits;
    for (size_t i = 0; i < kernel->parameter_count; i++) {
        kernel->parameters[i].gives_index = facts->parameters[i].gives_index;
        kernel->parameters[i].is_only_assigned = !facts->parameters[i].reads;
    }
    for (size_t i = 0; i < kernel->access.count; i++) {
        size_t index = kernel->access.clauses[i].parameter;
        if (kernel->access.clauses[i].implied)
            kernel->parameters[index].info.written &= facts->parameters[index].writes;
    }
}

spw_status inference_create(kernel_description *kernel, inference **result) {
    inference *self = calloc(1, sizeof *self);
    if (!self)
        return fail_no_memory();
    self->kernel = kernel;
    kernel_ptx code = {0};
    spw_status status = kernel->hooks->compile_ptx(kernel, &code);
    if (!status)
        status =
            analysis_create(&code, kernel->parameters, kernel->parameter_count, &self->analysis);
    text_free(&code.code);
    text_free(&code.symbols);
    if (status) {
        inference_destroy(self);
        return status;
    }
    add_facts(kernel, analysis_facts(self->analysis));
    *result = self;
    return SPW_OK;
}

void call_model_release(call_model *self) {
    if (!self || --self->references)
        return;
    access_finish(&self->access);
    text_free(&self->findings);
    free(self);
}

static void forget(kept_model *self) {
    text_free(&self->key.setting);
    text_free(&self->key.scalars);
    call_model_release(self->model);
    self->model = NULL;
}

void inference_destroy(inference *self) {
    if (!self)
        return;
    for (size_t i = 0; i < MOST_KEPT_MODELS; i++)
        forget(&self->kept[i]);
    footprint_set_finish(&self->latest.footprints);
    text_free(&self->latest_setting);
    analysis_destroy(self->analysis);
    free(self);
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

static bool same_text(const text *a, const text *b) {
    return a->length == b->length && !memcmp(text_string(a), text_string(b), a->length);
}

/* Choosing a grid takes several runs of the analysis. An argument such as the number of a step
 * seldom changes that choice, and one run shows that it has not. */
static spw_status survey_latest_grid(const inference *self, const inquiry *asked,
                                     const model_key *key, survey *result, bool *is_found) {
    const survey *latest = &self->latest;
    *is_found = false;
    if (!latest->footprints.count || !same_text(&key->setting, &self->latest_setting))
        return SPW_OK;
    spw_status status = survey_take(result, asked, &latest->grid);
    *is_found = !status && is_alike(result, latest) &&
                (asked->call->options->dimensions || !range_check_bounds(asked, result));
    return status;
}

/* ---- The model */

static void measure_use(const survey *seen, call_model *model) {
    for (size_t i = 0; i < seen->footprints.count; i++) {
        const pointer_footprint *footprint = &seen->footprints.pointers[i];
        uint64_t *end = &model->used_ends[i];
        *end = 0;
        for (size_t k = 0; k < footprint->band_count; k++) {
            wide own = wide_max(band_highest(&footprint->bands[k]) + 1, 0);
            *end = own > MAX_ARRAY_BYTES ? UINT64_MAX : max_u64(*end, (uint64_t)own);
        }
    }
}

static spw_status fill_model(const inquiry *asked, const survey *seen, call_model *model,
                             declaration_check *checked) {
    const access_model *declared = asked->call->access;
    access_finish(&model->access);
    model->grid = seen->grid;
    *checked = (declaration_check){0};
    measure_use(seen, model);
    if (!grid_is_empty(&seen->grid))
        return check_declaration(asked, seen, model, checked);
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
 * were made. Under an extent the arrays have layers, which tell nothing about the range. */
static spw_status check_declared_range(const inquiry *asked, declaration_check checked,
                                       survey *seen, call_model *model) {
    if (asked->request->keeps_declaration ||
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

static spw_status make_model(inference *self, const inquiry *asked, const model_key *key,
                             call_model *model) {
    const spw_launch_options *options = asked->call->options;
    survey seen = {0};
    bool is_reused = false, is_steady = true;
    spw_status status = SPW_OK;
    /* A declared range follows from scalars that the analysis does not see. */
    if (!declares_cut(asked))
        status = survey_latest_grid(self, asked, key, &seen, &is_reused);
    if (!status && !is_reused)
        status = options->dimensions   ? survey_with(asked, options, &seen)
                 : declares_cut(asked) ? survey_declared_range(asked, &seen, &is_steady)
                                       : survey_inferred_range(asked, &seen, &is_steady);
    declaration_check checked;
    if (!status)
        status = fill_model(asked, &seen, model, &checked);
    if (!status && !options->dimensions && declares_cut(asked))
        status = check_declared_range(asked, checked, &seen, model);
    footprint_set_finish(&self->latest.footprints);
    text_free(&self->latest_setting);
    if (status || !is_steady) {
        footprint_set_finish(&seen.footprints);
        return status;
    }
    self->latest = seen;
    text_append(&self->latest_setting, key->setting.bytes, key->setting.length);
    return text_status(&self->latest_setting);
}

/* ---- Keeping models */

static spw_status make_key(const inquiry *asked, model_key *key) {
    const call *call = asked->call;
    const spw_launch_options *options = call->options;
    const uint64_t flags[] = {options->dimensions, options->pad, options->allow_narrow_indices,
                              asked->request->keeps_declaration};
    text_append(&key->setting, flags, sizeof flags);
    text_append(&key->setting, options->global, sizeof options->global);
    text_append(&key->setting, options->local, sizeof options->local);
    for (size_t i = 0; i < call->kernel->parameter_count; i++) {
        const placement *array = call->arrays[i];
        if (inquiry_parameter(asked, i)->info.kind == SPW_PARAMETER_ARRAY) {
            const uint64_t facts[] = {array ? array->bytes : UINT64_MAX,
                                      array && array->made_to_measure,
                                      asked->request->is_region[i]};
            text_append(&key->setting, facts, sizeof facts);
        } else if (asked->request->scalars[i] &&
                   (asked->facts->parameters[i].steers || access_uses_value(call->access, i))) {
            text_append(&key->scalars, asked->request->scalars[i],
                        inquiry_parameter(asked, i)->info.element_bytes);
        }
    }
    return key->setting.failed || key->scalars.failed ? fail_no_memory() : SPW_OK;
}

static call_model *find_kept(const inference *self, const model_key *key) {
    for (const kept_model *each = self->kept; each < self->kept + MOST_KEPT_MODELS; each++)
        if (each->model && same_text(&each->key.scalars, &key->scalars) &&
            same_text(&each->key.setting, &key->setting))
            return each->model;
    return NULL;
}

spw_status inference_find_model(inference *self, const inference_request *request,
                                call_model **result) {
    const inquiry asked = inquiry_make(self, request);
    kept_model made = {0};
    spw_status status = make_key(&asked, &made.key);
    call_model *model = status ? NULL : find_kept(self, &made.key);
    if (!status && !model) {
        model = made.model =
            calloc(1, sizeof *model + self->kernel->parameter_count * sizeof *model->used_ends);
        if (model)
            model->references = 1;
        status = model ? make_model(self, &asked, &made.key, model) : fail_no_memory();
    }
    if (!status && made.model) {
        kept_model *place = &self->kept[self->next_kept++ % MOST_KEPT_MODELS], replaced = *place;
        *place = made;
        made = replaced;
    }
    if (!status) {
        model->references++;
        *result = model;
    }
    forget(&made);
    return status;
}
