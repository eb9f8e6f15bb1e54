/* Clauses for panels. An array that every group along the cut reads alike may still follow a second
 * dimension, and a survey that takes that dimension for the cut shows how.
 *
 * The columns of a row-major array are surveyed with its pitch set to 0. All rows then lie on top
 * of each other, and what is left of an address is its place within the row. */
#include <stdlib.h>

#include "base/types.h"
#include "inference/brackets.h"
#include "inference/steps.h"

/* The search for one pointer's clauses. */
typedef struct panel_search {
    const inquiry *asked;
    const survey *across; /* with the true arguments */
    size_t parameter;
    access_model found;
    text findings;
    declaration_check checked;
} panel_search;

/* An inquiry that sees the pointer's array as one line. Its fields point at each other. */
typedef struct line_view {
    const void *scalars[MAX_ARGUMENTS];
    placement *arrays[MAX_ARGUMENTS];
    placement line;
    access_model declared;
    call call;
    inference_request request;
    inquiry asked;
    survey folded; /* with the pitch set to 0 */
    const survey *seen;
    row_pitch pitch;
    int64_t rows;
} line_view;

static const pointer_footprint *footprint_in(const panel_search *self, const survey *seen) {
    return &seen->footprints.pointers[self->parameter];
}

static bool is_exact(const pointer_footprint *self) {
    for (size_t i = 0; i < self->band_count; i++)
        if (self->bands[i].doubt || !band_is_bounded(&self->bands[i]))
            return false;
    return self->band_count > 0;
}

static void view_init(line_view *self, const panel_search *search) {
    const inquiry *asked = search->asked;
    const size_t count = asked->call->kernel->parameter_count;
    *self = (line_view){
        .call = *asked->call, .request = *asked->request, .asked = *asked, .seen = search->across};
    self->request.scalars = memcpy(self->scalars, asked->request->scalars, count * sizeof(void *));
    self->call.arrays = memcpy(self->arrays, asked->call->arrays, count * sizeof(placement *));
    self->call.access = &self->declared;
    self->request.call = self->asked.call = &self->call;
    self->request.corrections = CORRECT_NOTHING;
    self->request.may_map_layers = false;
    self->asked.request = &self->request;
}

/* Sets the view's `pitch` if this scalar is one, and every access stays within its row. */
static spw_status view_columns(line_view *self, const panel_search *search, size_t scalar) {
    static const uint64_t zero = 0;
    const inquiry *asked = search->asked;
    const parameter_facts *facts = &asked->facts->parameters[scalar];
    const pointer_footprint *whole = footprint_in(search, search->across);
    if (!facts->pitch_unit || facts->pitched != search->parameter || !self->scalars[scalar] ||
        asked->call->values[scalar] <= 0 || !is_exact(whole))
        return SPW_OK;
    const uint64_t bytes =
        multiply_or_max((uint64_t)asked->call->values[scalar], facts->pitch_unit);
    self->scalars[scalar] = &zero;
    spw_status status = survey_take(&self->folded, &self->asked, &search->across->grid);
    const pointer_footprint *line = status ? NULL : footprint_in(search, &self->folded);
    if (status || bytes > MAX_ARRAY_BYTES || !is_exact(line) || footprint_lowest(line) < 0 ||
        footprint_lowest(whole) < 0 ||
        (footprint_highest(line) >= bytes && !asked->has_stand_ins)) {
        self->scalars[scalar] = asked->request->scalars[scalar];
        return status;
    }
    self->pitch = (row_pitch){scalar, facts->pitch_unit, bytes};
    self->rows =
        (int64_t)(wide_max(footprint_highest(whole) - footprint_highest(line), 0) / bytes) + 1;
    self->line.bytes = (uint64_t)wide_max(bytes, footprint_highest(line) + 1);
    self->arrays[search->parameter] = &self->line;
    self->seen = &self->folded;
    return SPW_OK;
}

static spw_status check_clauses(panel_search *self, line_view *view) {
    const access_model *declared = self->asked->call->access;
    for (size_t i = 0; i < declared->count; i++) {
        if (declared->clauses[i].parameter != self->parameter)
            continue;
        clause *copy = access_copy_clause(&view->declared, &declared->clauses[i]);
        if (!copy)
            return fail_no_memory();
        copy->whole = false;
    }
    call_model result = {0};
    spw_status status = check_declaration(&view->asked, view->seen, &result, &self->checked);
    self->found = result.access;
    self->findings = result.findings;
    return status;
}

/* Leaves no clause unless the pointer has a range that moves, and that leaves most of the line out.
 */
static spw_status derive_clause(panel_search *self, line_view *view) {
    access_model derived = {0}, *result = &self->found;
    brackets range;
    /* An array that is not bound is taken to be a little longer than the launch reaches. */
    if (!view->arrays[self->parameter]) {
        wide end = wide_max(footprint_highest(footprint_in(self, view->seen)) + 1, 1);
        view->line.bytes = (uint64_t)wide_min(end + end / 16, MAX_ARRAY_BYTES);
        view->arrays[self->parameter] = &view->line;
    }
    bool is_cut;
    if (derive_window_bytes(&view->asked, view->seen, self->parameter, &is_cut) >
        inquiry_array_bytes(&view->asked, self->parameter) / 2)
        return SPW_OK;
    spw_status status = derive_clauses(&view->asked, view->seen, self->parameter, &derived);
    if (!status && derived.count == 1 && derived.clauses->mode == ACCESS_READ &&
        brackets_read(derived.clauses, &range) && range.step) {
        clause *added = access_add_clause(result, ACCESS_READ);
        range.layers = view->rows;
        result->uses_group_index = range.by_group;
        if (added)
            *added = (clause){ACCESS_READ, self->parameter, .implied = true,
                              .evidence = EVIDENCE_INFERRED};
        status = added ? brackets_write(&range,
                                        inquiry_parameter(self->asked, self->parameter)->info.name,
                                        view->seen->grid.cut, added)
                       : fail_no_memory();
    }
    access_finish(&derived);
    return status;
}

/* Gives `found` the pointer's clauses in this form, which are the declared ones or else inferred.
 * It gets none if the array cannot have the form. */
static spw_status try_form(panel_search *self, panel_form form, bool as_declared) {
    const size_t count = self->asked->call->kernel->parameter_count;
    access_model *found = &self->found;
    access_finish(found);
    line_view view;
    view_init(&view, self);
    spw_status status = SPW_OK;
    for (size_t i = 0; !status && form == PANEL_COLUMNS && !view.pitch.bytes && i < count; i++)
        status = view_columns(&view, self, i);
    if (!status && (form == PANEL_ROWS || view.pitch.bytes))
        status = as_declared ? check_clauses(self, &view) : derive_clause(self, &view);
    for (size_t i = 0; i < found->count; i++) {
        found->clauses[i].whole = true;
        found->clauses[i].panel = form;
        found->clauses[i].pitch = view.pitch;
    }
    access_finish(&view.declared);
    footprint_set_finish(&view.folded.footprints);
    return status;
}

/* Whether the array looks row-major: neighbours along the second dimension read neighbouring
 * bytes, yet each group reaches most of what all do. */
static bool lacks_pitch(const panel_search *self) {
    const pointer_footprint *footprint = footprint_in(self, self->across);
    const int64_t stride = footprint->strides[self->across->grid.cut];
    return stride && is_exact(footprint) && self->across->grid.groups[self->across->grid.cut] > 2;
}

static spw_status keep_whole(panel_search *self) {
    const pointer_footprint *footprint = footprint_in(self, self->across);
    const char *name = inquiry_parameter(self->asked, self->parameter)->info.name;
    spw_status status = derive_mode(self->asked, self->parameter, &self->found);
    if (status)
        return status;
    /* That mode holds for all arguments, and these may write nothing. */
    const band_choice writes = {footprint, MAX_ARRAY_BYTES, .writes = true};
    if (!band_next(&writes, NULL))
        self->found.clauses->mode = ACCESS_READ;
    text cause = {0};
    if (footprint->band_count)
        source_line_print(footprint->bands->line, &cause);
    if (lacks_pitch(self))
        text_printf(&cause,
                    "panels of its columns need a pitch argument that serves only to find the rows "
                    "of %s, as `pitch` does in %s[row * pitch + column], with each column below "
                    "the pitch; add one, or transpose %s",
                    name, name, name);
    else
        text_printf(&cause, "the analysis finds no range along dimension %u",
                    self->across->grid.cut);
    self->found.clauses->cause = cause.bytes;
    return text_status(&cause);
}

static spw_status infer_form(panel_search *self) {
    spw_status status = try_form(self, PANEL_ROWS, false);
    return status || self->found.count ? status : try_form(self, PANEL_COLUMNS, false);
}

/* A sample cannot show the true rows to the kernel, so columns are only ever used with a proof. */
static spw_status settle_declared(panel_search *self, const clause *first, call_model *model) {
    const access_model *found = &self->found;
    const bool is_unproved = first->evidence == EVIDENCE_NONE;
    spw_status status = try_form(self, first->panel, true);
    if (status)
        return status;
    const bool is_refuted = self->findings.length > 0;
    const bool corrects = self->asked->request->corrections == CORRECT_ALL;
    const bool stays = first->panel == PANEL_ROWS
                           ? !is_refuted || !corrects
                           : found->count && found->clauses->evidence == EVIDENCE_PROVED;
    for (size_t i = 0; is_unproved && i < found->count; i++)
        found->clauses[i].evidence = EVIDENCE_NONE;
    if (!stays)
        status = infer_form(self);
    if (!status && !found->count)
        status = keep_whole(self);
    if (status || !is_refuted)
        return status;
    text_append(&model->findings, self->findings.bytes, self->findings.length - 1);
    if (!stays) {
        model->overrules |= corrects;
        text_printf(&model->findings, ", so it runs with `");
        access_print(found, self->asked->call->kernel->parameters, &model->findings);
        text_printf(&model->findings, "`");
    }
    text_printf(&model->findings, "\n");
    return text_status(&model->findings);
}

/* Moves the clauses of `from` into the model, in place of those that their parameter has there. */
static spw_status replace_clauses(access_model *model, access_model *from) {
    const size_t parameter = from->clauses->parameter, most = model->count + from->count;
    clause *joined = calloc(most, sizeof *joined);
    if (!joined)
        return fail_no_memory();
    access_model dropped = {.clauses = model->clauses};
    size_t count = 0;
    for (size_t i = 0; i < model->count; i++) {
        if (model->clauses[i].parameter != parameter) {
            joined[count++] = model->clauses[i];
            continue;
        }
        dropped.clauses[dropped.count++] = model->clauses[i];
        memcpy(joined + count, from->clauses, from->count * sizeof *joined);
        count += from->count;
        from->count = 0;
    }
    access_finish(&dropped);
    model->clauses = joined;
    model->count = count;
    model->capacity = most;
    model->uses_group_index |= from->uses_group_index;
    return SPW_OK;
}

/* Panels send the other arrays over the bus again and again. That pays only for an array that is
 * read again and again, unlike the input of a transposition. Under an extent, no inferred range
 * would move with the frames. */
static bool is_candidate(const inquiry *asked, const survey *seen, const access_model *model,
                         const clause *each) {
    const size_t index = each->parameter;
    if (each->panel)
        return !each->implied;
    return asked->request->wants_panels && each->implied && each->whole &&
           each->mode == ACCESS_READ && !model->has_extent && !asked->facts->waits &&
           !asked->request->is_region[index] && !inquiry_parameter(asked, index)->is_constant &&
           !seen->footprints.pointers[index].strides[seen->grid.cut];
}

static spw_status search_along(const inquiry *asked, const survey *seen, unsigned dimension,
                               call_model *model, declaration_check *checked) {
    access_model *used = &model->access;
    survey across = {0};
    grid turned = seen->grid;
    turned.cut = used->second_dimension = dimension;
    spw_status status = SPW_OK;
    for (size_t i = 0; !status && i < asked->call->kernel->parameter_count; i++) {
        const clause *first = used->clauses;
        while (first < used->clauses + used->count && first->parameter != i)
            first++;
        if (first == used->clauses + used->count || !is_candidate(asked, seen, used, first))
            continue;
        panel_search search = {asked, &across, .parameter = i};
        if (!across.footprints.count)
            status = survey_take(&across, asked, &turned);
        if (!status)
            status = first->panel ? settle_declared(&search, first, model) : infer_form(&search);
        if (!status && !search.found.count && lacks_pitch(&search))
            status = keep_whole(&search);
        if (!status && search.found.count)
            status = replace_clauses(used, &search.found);
        checked->refutes_range |= search.checked.refutes_range;
        checked->refutes_step |= search.checked.refutes_step;
        access_finish(&search.found);
        text_free(&search.findings);
    }
    footprint_set_finish(&across.footprints);
    return status;
}

spw_status panels_find(const inquiry *asked, const survey *seen, call_model *model,
                       declaration_check *checked) {
    const access_model *declared = asked->call->access;
    if (access_has_panels(declared))
        return search_along(asked, seen, declared->second_dimension, model, checked);
    spw_status status = SPW_OK;
    for (unsigned d = 0; !status && d < 3 && !access_has_panels(&model->access); d++)
        if (d != seen->grid.cut && seen->grid.groups[d] > 1)
            status = search_along(asked, seen, d, model, checked);
    return status;
}
