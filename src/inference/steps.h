/* What the files of inference share. */
#ifndef SPW_INFERENCE_STEPS_H
#define SPW_INFERENCE_STEPS_H

#include "analysis/analysis.h"
#include "inference/inference.h"

/* A request, with the analysis that answers it. */
typedef struct inquiry {
    const inference_request *request;
    const call *call;
    const analysis *analysis;
    const kernel_facts *facts;
    bool leaves_range_open; /* range_infer gives UINT64_MAX for a length that it cannot tell */
    bool has_stand_ins;     /* the arguments are made up, so a pitch may be shorter than its rows */
    uint64_t *work;         /* if it is not NULL, each survey adds its work to it */
} inquiry;

const kernel_facts *inference_facts(const inference *self);
inquiry inquiry_make(const inference *self, const inference_request *request);

/* A grid, with what a launch of it touches. */
typedef struct survey {
    grid grid;
    footprint_set footprints;
} survey;

/* Replaces the survey, which may be zero. The grid may be empty, and then there are no footprints.
 */
MUST_CHECK spw_status survey_take(survey *self, const inquiry *asked, const grid *grid);

static inline const parameter *inquiry_parameter(const inquiry *self, size_t index) {
    return &self->call->kernel->parameters[index];
}

/* An array that is not bound yet may have any size. */
static inline uint64_t inquiry_array_bytes(const inquiry *self, size_t parameter) {
    const placement *array = self->call->arrays[parameter];
    return array ? array->bytes : MAX_ARRAY_BYTES;
}

/* The granule of mapped layers, or 0 if the call cannot have any. */
static inline uint64_t inquiry_granule(const inquiry *self) {
    return self->request->may_map_layers ? self->request->device->sparse_granule : 0;
}

/* Appends "file:line: ", if the line is known. */
void source_line_print(source_line self, text *out);

/* ---- model.c */

/* `latest` has no footprints, or is the survey of a call that differed only in its scalars. It
 * becomes this call's survey. It is emptied instead if a later call could not reuse the grid, since
 * the range came from a guard's value or the declaration was corrected. Release the result, failed
 * or not. */
MUST_CHECK spw_status model_make(const inquiry *asked, survey *latest, call_model **result);
/* Makes the model for a request that leaves some scalars unknown. The result is NULL unless it is
 * as good as the `exact` one, which came from `seen`. */
MUST_CHECK spw_status model_generalise(const inquiry *asked, const survey *seen,
                                       const call_model *exact, call_model **result);

/* ---- derive.c */

/* Adds the inferred clauses of one pointer. */
MUST_CHECK spw_status derive_clauses(const inquiry *asked, const survey *seen, size_t parameter,
                                     access_model *result);
/* Adds a clause without a range, whose mode holds for all arguments. */
MUST_CHECK spw_status derive_mode(const inquiry *asked, size_t parameter, access_model *result);
/* The bytes of the pointer's array that one group needs on the device. `is_cut` is false if that is
 * most of the array. */
uint64_t derive_window_bytes(const inquiry *asked, const survey *seen, size_t parameter,
                             bool *is_cut);

/* ---- layers.c */

/* The mapped layers of the pointer's array, with those that this pointer uses. The stride is 0 if
 * no layers are better than a single window. All pointers into one array get the same division. */
mapped_layers layers_find(const inquiry *asked, const survey *seen, size_t parameter);
/* Appends what the division depends on and a model's key would otherwise lack. */
void layers_add_to_key(const inquiry *asked, size_t parameter, text *key);

/* ---- shifting.c */

/* Sets the model's `strays` and `stray_line`. */
void shifting_find_strays(const inquiry *asked, const survey *seen, call_model *model);
/* Whether a model for all values of some scalars still shows each call that strays. */
bool shifting_allows_general(const inquiry *asked, const call_model *general,
                             const call_model *exact);

/* ---- check.c */

typedef struct declaration_check {
    bool refutes_range;
    bool refutes_step; /* the kernel's index even moves by another step than the declared one */
} declaration_check;

/* Makes the model's clauses from the declared ones, and sets its `overrules` and `findings`. */
MUST_CHECK spw_status check_declaration(const inquiry *asked, const survey *seen, call_model *model,
                                        declaration_check *result);

/* ---- panels.c */

/* Goes on from check_declaration, which takes a clause with a `panel` for a whole one. It checks
 * those clauses along the second dimension, and infers others if the request wants panels. */
MUST_CHECK spw_status panels_find(const inquiry *asked, const survey *seen, call_model *model,
                                  declaration_check *checked);

/* ---- range.c */

/* Sets the `dimensions` and `global` of the options, or fails with a message that says why the
 * range cannot be told. `follows_arrays` is set if each dimension has the length that the arrays
 * give it. */
MUST_CHECK spw_status range_infer(const inquiry *asked, spw_launch_options *options,
                                  bool *follows_arrays);
/* Fails with such a message if the launch surely reaches outside an array. */
MUST_CHECK spw_status range_check_bounds(const inquiry *asked, const survey *seen);

/* ---- cut.c */

/* Chooses the cut and the groups for options that have a range. */
MUST_CHECK spw_status cut_choose(const inquiry *asked, const spw_launch_options *options,
                                 survey *result);

#endif
