/* A kernel's analysis, and the models that are kept for later calls. */
#include <stdlib.h>

#include "inference/steps.h"

enum {
    MOST_KEPT_MODELS = 16
};

/* A bit for each parameter. Those past the 64th are never in a set. */
typedef uint64_t scalar_set;

/* A model with all that it depends on, as bytes. */
typedef struct kept_model {
    text setting; /* the options and the arrays */
    text scalars;
    call_model *model;
} kept_model;

struct inference {
    analysis *analysis;
    kept_model kept[MOST_KEPT_MODELS];
    size_t next_kept;
    /* Of the call for which a model was last made. */
    survey latest;
    text latest_setting;
    uint64_t latest_hashes[64];
    /* Scalars for all values of which a model has served, and the latest set for which none did. */
    scalar_set free_scalars, bound_scalars;
};

const kernel_facts *inference_facts(const inference *self) {
    return analysis_facts(self->analysis);
}

inquiry inquiry_make(const inference *self, const inference_request *request) {
    return (inquiry){request, request->call, self->analysis, .facts = inference_facts(self)};
}

static void add_facts(kernel_description *kernel, const kernel_facts *facts) {
    if (!facts->is_complete)
        return;
    kernel->traits.waits = facts->waits;
    kernel->traits.is_confined = facts->is_confined;
    kernel->traits.keeps_state &= facts->changes_variable || !facts->is_confined;
    kernel->traits.is_pure =
        facts->is_confined && !facts->changes_variable && !facts->waits && !facts->sees_timing;
    for (size_t i = 0; i < kernel->parameter_count; i++) {
        kernel->parameters[i].gives_index = facts->parameters[i].gives_index;
        kernel->parameters[i].shows_order = facts->parameters[i].shows_order;
        kernel->parameters[i].is_only_assigned = !facts->parameters[i].reads;
    }
    for (size_t i = 0; i < kernel->access.count; i++) {
        size_t index = kernel->access.clauses[i].parameter;
        if (kernel->access.clauses[i].implied)
            kernel->parameters[index].info.written &= facts->parameters[index].writes;
    }
}

spw_status inference_create(kernel_description *kernel, const kernel_ptx *code,
                            inference **result) {
    inference *self = calloc(1, sizeof *self);
    if (!self)
        return fail_no_memory();
    spw_status status =
        analysis_create(code, kernel->parameters, kernel->parameter_count, &self->analysis);
    if (status) {
        inference_destroy(self);
        return status;
    }
    add_facts(kernel, analysis_facts(self->analysis));
    *result = self;
    return SPW_OK;
}

static void forget(kept_model *self) {
    text_free(&self->setting);
    text_free(&self->scalars);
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

/* ---- Keeping models */

static bool has_scalar(scalar_set self, size_t parameter) {
    return parameter < 64 && self >> parameter & 1;
}

static bool same_text(const text *a, const text *b) {
    return same_substring((substring){text_string(a), a->length},
                          (substring){text_string(b), b->length});
}

/* Sets all but the model. Forget the key, failed or not. */
static spw_status make_key(const inquiry *asked, scalar_set free_scalars, kept_model *key) {
    const call *call = asked->call;
    const spw_launch_options *options = call->options;
    const uint64_t flags[] = {options->dimensions,           options->pad,
                              options->allow_narrow_indices, asked->request->corrections,
                              inquiry_granule(asked),        asked->request->wants_panels};
    text_append(&key->setting, flags, sizeof flags);
    text_append(&key->setting, options->global, sizeof options->global);
    text_append(&key->setting, options->local, sizeof options->local);
    text_append(&key->setting, call->offset, sizeof call->offset);
    text_append(&key->scalars, &free_scalars, sizeof free_scalars);
    for (size_t i = 0; i < call->kernel->parameter_count; i++) {
        const spw_parameter *parameter = &inquiry_parameter(asked, i)->info;
        const placement *array = call->arrays[i];
        if (parameter->kind == SPW_PARAMETER_ARRAY) {
            const uint64_t facts[] = {array ? array->bytes : UINT64_MAX,
                                      array && array->made_to_measure, asked->request->is_region[i],
                                      call_start(call, i)};
            text_append(&key->setting, facts, sizeof facts);
            layers_add_to_key(asked, i, &key->setting);
        } else if (asked->request->scalars[i] && !has_scalar(free_scalars, i) &&
                   (asked->facts->parameters[i].steers || access_uses_value(call->access, i))) {
            text_append(&key->scalars, asked->request->scalars[i], parameter->element_bytes);
        }
    }
    return key->setting.failed || key->scalars.failed ? fail_no_memory() : SPW_OK;
}

/* The result is NULL if no such model is kept. */
static spw_status find_kept(const inference *self, const inquiry *asked, scalar_set free_scalars,
                            call_model **result) {
    kept_model key = {0};
    spw_status status = make_key(asked, free_scalars, &key);
    *result = NULL;
    for (size_t i = 0; !status && !*result && i < MOST_KEPT_MODELS; i++)
        if (same_text(&self->kept[i].scalars, &key.scalars) &&
            same_text(&self->kept[i].setting, &key.setting))
            *result = self->kept[i].model;
    forget(&key);
    return status;
}

/* Takes the entry over, in place of the oldest. */
static void keep(inference *self, kept_model *entry) {
    kept_model *place = &self->kept[self->next_kept++ % MOST_KEPT_MODELS];
    forget(place);
    *place = *entry;
    *entry = (kept_model){0};
}

/* The scalars that reach an address, and have changed since a model was last made. */
static scalar_set find_changed_scalars(inference *self, const inquiry *asked) {
    scalar_set changed = 0;
    for (size_t i = 0; i < min_u64(asked->call->kernel->parameter_count, 64); i++) {
        const void *value = asked->request->scalars[i];
        if (!value || !asked->facts->parameters[i].steers ||
            access_uses_value(asked->call->access, i))
            continue;
        uint64_t hash = hash_bytes(0, value, inquiry_parameter(asked, i)->info.element_bytes);
        changed |= (scalar_set)(hash != self->latest_hashes[i]) << i;
        self->latest_hashes[i] = hash;
    }
    return changed;
}

/* Looks for a model that holds whatever these scalars are, so that a loop which passes the number
 * of its step is not analysed at every step. */
static spw_status keep_general_model(inference *self, const inquiry *asked, scalar_set changed,
                                     const call_model *exact) {
    const void *scalars[MAX_ARGUMENTS];
    for (size_t i = 0; i < asked->call->kernel->parameter_count; i++)
        scalars[i] = has_scalar(changed, i) ? NULL : asked->request->scalars[i];
    inference_request request = *asked->request;
    request.scalars = scalars;
    const inquiry general = inquiry_make(self, &request);
    kept_model made = {0};
    spw_status status = make_key(asked, changed, &made);
    if (!status)
        status = model_generalise(&general, &self->latest, exact, &made.model);
    if (made.model) {
        self->free_scalars = changed;
        keep(self, &made);
    } else {
        self->bound_scalars = changed;
    }
    forget(&made);
    return status;
}

static spw_status make_and_keep(inference *self, const inquiry *asked, call_model **result) {
    kept_model made = {0};
    spw_status status = make_key(asked, 0, &made);
    bool is_first = self->next_kept == 0;
    if (!same_text(&made.setting, &self->latest_setting))
        footprint_set_finish(&self->latest.footprints);
    text_free(&self->latest_setting);
    text_append(&self->latest_setting, made.setting.bytes, made.setting.length);
    if (!status)
        status = text_status(&self->latest_setting);
    if (!status)
        status = model_make(asked, &self->latest, &made.model);
    scalar_set changed = find_changed_scalars(self, asked) | self->free_scalars;
    if (!status && !is_first && changed && changed != self->bound_scalars &&
        self->latest.footprints.count)
        status = keep_general_model(self, asked, changed, made.model);
    if (!status) {
        *result = made.model;
        keep(self, &made);
    }
    forget(&made);
    return status;
}

spw_status inference_find_model(inference *self, const inference_request *request,
                                call_model **result) {
    const inquiry asked = inquiry_make(self, request);
    call_model *model;
    spw_status status = find_kept(self, &asked, self->free_scalars, &model);
    if (!status && !model && self->free_scalars)
        status = find_kept(self, &asked, 0, &model);
    if (!status && !model)
        status = make_and_keep(self, &asked, &model);
    if (status)
        return status;
    model->references++;
    *result = model;
    return SPW_OK;
}
