/* The clauses of a pointer that is not declared, from its footprint. */
#include "inference/brackets.h"
#include "inference/steps.h"

enum {
    /* With fewer groups along the cut, each of them touches much of any array. */
    FEWEST_GROUPS = 4
};

/* Bounds stay far within 64 bits, whatever index they are evaluated at. */
#define LARGEST_OFFSET ((wide)1 << 61)

typedef struct pointer_view {
    const inquiry *asked;
    const grid *grid;
    size_t index;
    const parameter *parameter;
    band_choice all;
    fit fitted;
    bool is_fitted;
} pointer_view;

/* A window that holds half of its array saves little, and unlike a whole array it cannot stay in
 * host memory. */
static bool is_large(const pointer_view *self, wide bytes) {
    return 2 * bytes > self->all.array_bytes;
}

/* Where groups touch what others write, as when one time level of an array follows from the last,
 * no moving window will do. One that holds all that the launch touches may still be small. */
static void settle_window(pointer_view *self) {
    band_choice writes = self->all, still = self->all;
    writes.reads = false;
    still.stands_still = true;
    fit hull;
    if (self->asked->call->arrays[self->index] && band_next(&writes, NULL) &&
        fit_width(&self->fitted) > wide_abs(self->fitted.slope) / self->fitted.divisor + 1 &&
        fit_find(&still, &hull) && !is_large(self, fit_width(&hull))) {
        self->all = still;
        self->fitted = hull;
    }
}

static pointer_view view_of(const inquiry *asked, const survey *seen, size_t index) {
    pointer_view self = {asked,
                         &seen->grid,
                         index,
                         inquiry_parameter(asked, index),
                         .all = {&seen->footprints.pointers[index],
                                 inquiry_array_bytes(asked, index), .reads = true, .writes = true,
                                 .layers = layers_find(asked, seen, index)},
                         .fitted = {.divisor = 1}};
    self.is_fitted = fit_find(&self.all, &self.fitted) &&
                     wide_max(-self.fitted.low, self.fitted.high) < LARGEST_OFFSET;
    if (self.is_fitted && !self.all.layers.stride)
        settle_window(&self);
    return self;
}

static const band *widest_band(const pointer_view *self, bool must_be_in_doubt) {
    const band *widest = NULL;
    for (const band *each = band_next(&self->all, NULL); each; each = band_next(&self->all, each))
        if ((each->doubt || !must_be_in_doubt) &&
            (!widest || band_width(each) > band_width(widest)))
            widest = each;
    return widest;
}

static bool has_window(const pointer_view *self) {
    if (!self->is_fitted || self->parameter->is_constant || self->asked->facts->waits)
        return false;
    const band *doubtful = widest_band(self, true);
    if (!self->asked->call->arrays[self->index])
        return !doubtful || self->fitted.slope;
    return !is_large(self, fit_width(&self->fitted)) ||
           (self->grid->groups[self->grid->cut] < FEWEST_GROUPS && !doubtful &&
            (self->fitted.slope || self->all.footprint->filled.end));
}

uint64_t derive_window_bytes(const inquiry *asked, const survey *seen, size_t parameter,
                             bool *is_cut) {
    pointer_view self = view_of(asked, seen, parameter);
    *is_cut = !band_next(&self.all, NULL);
    if (*is_cut || !has_window(&self))
        return *is_cut || !asked->call->arrays[parameter] ? 0 : self.all.array_bytes;
    uint64_t bytes = (uint64_t)wide_min(fit_width(&self.fitted), self.all.array_bytes);
    uint64_t layers = max_u64(layer_set_count(self.all.layers.touched), 1);
    /* An output that has no size yet will hold what all groups write. */
    wide moved = wide_abs(self.fitted.slope) * seen->grid.groups[seen->grid.cut];
    *is_cut = moved / self.fitted.divisor >= 2 * (wide)bytes;
    return layers * bytes;
}

/* ---- Why an array is whole */

static const char *const doubt_causes[] = {
    [DOUBT_DATA] = "its index depends on data",
    [DOUBT_FLOAT] = "its index is computed from floating-point numbers",
    [DOUBT_ARITHMETIC] = "its index is not linear in the work-item's position",
    [DOUBT_LOOP] = "its index comes from a loop without a fixed step or a known end",
    [DOUBT_OVERFLOW] = "its index may overflow",
    [DOUBT_ESCAPE] = "its pointer is stored, or goes to code that is not understood",
    [DOUBT_ORIGIN] = "an address comes from no known pointer, so it may lie in any array",
    [DOUBT_LIMIT] = "the kernel is too large or too tangled for the analysis"};

static bool moves(const pointer_view *self) {
    for (const band *each = band_next(&self->all, NULL); each; each = band_next(&self->all, each))
        if (each->low.slope || each->high.slope)
            return true;
    return false;
}

static void explain_whole(const pointer_view *self, text *out) {
    const kernel_facts *facts = self->asked->facts;
    const band *culprit = widest_band(self, false), *doubtful = widest_band(self, true);
    if (facts->waits) {
        source_line_print(facts->wait_line, out);
        text_printf(out, "the kernel may wait for other groups");
    } else if (self->parameter->is_constant) {
        source_line_print(culprit->line, out);
        text_printf(out, "it is in constant memory");
    } else if (doubtful && (!self->is_fitted || is_large(self, band_width(doubtful)) ||
                            !self->asked->call->arrays[self->index])) {
        source_line_print(doubtful->line, out);
        text_printf(out, "%s", doubt_causes[doubtful->doubt]);
    } else if (self->is_fitted && moves(self) && !is_large(self, band_width(culprit))) {
        source_line_print(band_outermost(&self->all)->line, out);
        text_printf(out, "this access lies far from the others, and a window is one span");
    } else {
        source_line_print(culprit->line, out);
        text_printf(out, "the accesses of one group may span most of it");
        if (facts->asks_size && self->is_fitted && self->fitted.slope)
            text_printf(out, "; a grid-stride loop streams if the range covers the array");
    }
}

/* ---- Clauses */

static clause *add_clause(access_model *model, access_mode mode, size_t parameter) {
    clause *added = access_add_clause(model, mode);
    if (added) {
        added->parameter = parameter;
        added->implied = true;
        added->evidence = EVIDENCE_INFERRED;
    }
    return added;
}

static spw_status add_whole(access_model *model, access_mode mode, size_t parameter,
                            const pointer_view *explained) {
    clause *added = add_clause(model, mode, parameter);
    if (!added)
        return fail_no_memory();
    added->whole = true;
    text cause = {0};
    if (explained)
        explain_whole(explained, &cause);
    added->cause = cause.bytes;
    return text_status(&cause);
}

spw_status derive_mode(const inquiry *asked, size_t parameter, access_model *result) {
    const parameter_facts *facts = &asked->facts->parameters[parameter];
    bool writes = facts->writes && !inquiry_parameter(asked, parameter)->is_const;
    return add_whole(result, writes ? ACCESS_WRITE : ACCESS_READ, parameter, NULL);
}

/* A pointer to const is written only where the code shows a store through that very pointer. */
static bool is_written(const pointer_view *self) {
    for (const band *each = band_next(&self->all, NULL); each; each = band_next(&self->all, each))
        if (each->writes && (!self->parameter->is_const || band_is_bounded(each)))
            return true;
    return false;
}

/* Returns false if the pointer has no access of that kind. */
static bool find_brackets(const pointer_view *self, bool writes, brackets *result) {
    band_choice chosen = self->all;
    chosen.writes = writes;
    chosen.reads = !writes;
    fit fitted;
    if (!fit_find(&chosen, &fitted))
        return false;
    /* Ranges that move in different ways could not share a window. */
    if ((fitted.slope < 0) != (self->fitted.slope < 0) ||
        wide_max(-fitted.low, fitted.high) >= LARGEST_OFFSET)
        fitted = self->fitted;
    *result = brackets_of(&fitted, self->grid, self->parameter->info.element_bytes,
                          chosen.footprint->strides[1], writes);
    return true;
}

static spw_status add_range(const pointer_view *self, access_mode mode, const brackets *range,
                            access_model *model) {
    clause *added = add_clause(model, mode, self->index);
    if (!added)
        return fail_no_memory();
    model->has_index |= range->step != 0;
    model->uses_group_index |= range->step && range->by_group;
    added->mapped = self->all.layers;
    text name = {0};
    text_printf(&name, "%s%s", self->parameter->info.name, added->mapped.stride ? "[layer]" : "");
    spw_status status = text_status(&name);
    if (!status)
        status = brackets_write(range, name.bytes, self->grid->cut, added);
    text_free(&name);
    if (status)
        return status;
    band_choice chosen = self->all;
    chosen.reads = mode == ACCESS_READ;
    chosen.writes = !chosen.reads;
    text cause = {0};
    source_line_print(band_outermost(&chosen)->line, &cause);
    text_printf(&cause, "%s", added->text);
    added->cause = cause.bytes;
    return text_status(&cause);
}

static bool is_filled(const pointer_view *self, const brackets *range) {
    span filled = self->all.footprint->filled;
    const mapped_layers *layers = &self->all.layers;
    wide begin = wide_max(brackets_lowest(range, self->grid), 0);
    wide end = brackets_highest(range, self->grid) + 1;
    if (layers->stride) {
        begin += mapped_layer_start(layers, layer_set_first(layers->touched));
        end = wide_min(end, layers->stride) +
              mapped_layer_start(layers, layer_set_last(layers->touched));
    }
    return filled.begin <= begin && filled.end >= wide_min(end, self->all.array_bytes);
}

/* Atomics that several groups aim at one element need the whole array, but not in any order. */
static bool needs_accumulator(const pointer_view *self) {
    if (!access_accumulates(self->asked->facts->parameters[self->index].accumulates) ||
        self->asked->facts->waits)
        return false;
    if (!has_window(self))
        return true;
    wide moved = wide_abs(self->fitted.slope) / self->fitted.divisor;
    return moved ? fit_width(&self->fitted) > moved : self->all.array_bytes <= MIB;
}

spw_status derive_clauses(const inquiry *asked, const survey *seen, size_t parameter,
                          access_model *result) {
    const pointer_view self = view_of(asked, seen, parameter);
    if (!self.all.footprint->band_count)
        return add_whole(result, ACCESS_UNUSED, parameter, NULL);
    /* Accesses that all miss the array are the kernel's mistake, and run as they would plainly. */
    if (asked->request->is_region[parameter] || !band_next(&self.all, NULL))
        return derive_mode(asked, parameter, result);
    if (needs_accumulator(&self))
        return add_whole(result, asked->facts->parameters[parameter].accumulates, parameter, &self);
    if (!has_window(&self))
        return add_whole(result, is_written(&self) ? ACCESS_WRITE : ACCESS_READ, parameter, &self);
    brackets read, written;
    bool reads = find_brackets(&self, false, &read), writes = find_brackets(&self, true, &written);
    spw_status status = SPW_OK;
    if (reads && !(writes && brackets_hold(&written, &read)))
        status = add_range(&self, ACCESS_READ, &read, result);
    if (!status && writes)
        status = add_range(&self, is_filled(&self, &written) ? ACCESS_OVERWRITE : ACCESS_WRITE,
                           &written, result);
    return status;
}
