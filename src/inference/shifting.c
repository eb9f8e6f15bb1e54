/* Whether a kernel whose pointers were guessed may run with them shifted. Its scalars and its data
 * may hold other pointers, or distances to other arrays, and those do not move with the windows. */
#include "inference/fit.h"
#include "inference/steps.h"

enum {
    /* The edge of an array, or of a launch, is at most this part of it. */
    EDGE_SHARE = 16
};

/* An offset that leads out of its array may be the distance to another array. But bands are only
 * bounds, so a few groups may seem to step just past an end when they never do. */
static bool leaves_array(const band *self, const grid *grid, uint64_t array_bytes) {
    if (band_highest(self) >= 0 && band_lowest(self) < array_bytes)
        return false;
    const wide near = array_bytes / EDGE_SHARE;
    return band_lowest(self) < -near || band_highest(self) >= array_bytes + near ||
           self->last_group - self->first_group > grid->groups[grid->cut] / EDGE_SHARE;
}

/* A pointer into the middle of an array may have been shifted there from another, as `x -
 * first_row` is. The sign of that is a band that reaches further past the array than the pointer
 * reaches within it. Guards or indices from data may keep the kernel out of the part within. */
static bool may_lead_elsewhere(const band *self, span within, uint64_t array_bytes) {
    return wide_max(-band_lowest(self), band_highest(self) + 1 - array_bytes) > span_bytes(within);
}

static span reach_within(const pointer_footprint *self, uint64_t array_bytes) {
    wide begin = wide_max(footprint_lowest(self), 0);
    wide end = wide_min(footprint_highest(self) + 1, array_bytes);
    return begin < end ? (span){(uint64_t)begin, (uint64_t)end} : (span){0, 0};
}

static void find_stray_band(const inquiry *asked, const survey *seen, size_t parameter,
                            call_model *model) {
    const pointer_footprint *footprint = &seen->footprints.pointers[parameter];
    const uint64_t bytes = inquiry_array_bytes(asked, parameter);
    const span within = reach_within(footprint, bytes);
    for (size_t i = 0; !model->strays && i < footprint->band_count; i++) {
        const band *each = &footprint->bands[i];
        model->stray_line = each->line;
        if (each->doubt == DOUBT_ESCAPE)
            model->strays = "it may store a pointer, or give one to code that is not understood";
        else if (each->doubt == DOUBT_ORIGIN)
            model->strays = "it uses an address that comes from none of its arguments' allocations";
        else if (each->doubt == DOUBT_LIMIT)
            model->strays = "it is too large or too tangled for the analysis";
        else if (span_is_empty(within) || leaves_array(each, &seen->grid, bytes))
            model->strays =
                "it may use an address outside the allocation that its pointer leads into";
        else if (call_start(asked->call, parameter) && may_lead_elsewhere(each, within, bytes))
            model->strays = "it has a pointer into the middle of an allocation, with an index that "
                            "may lead far outside it";
    }
}

void shifting_find_strays(const inquiry *asked, const survey *seen, call_model *model) {
    model->strays = NULL;
    if (asked->call->kernel->traits.has_guessed_pointers)
        for (size_t i = 0; i < seen->footprints.count; i++)
            find_stray_band(asked, seen, i, model);
}

/* A band for all values of an offset overlaps its array, and so hides the values that lead to
 * another. An offset of 32 bits is taken for an index, such as the number of a step. */
bool shifting_allows_general(const inquiry *asked, const call_model *general,
                             const call_model *exact) {
    const kernel_description *kernel = asked->call->kernel;
    for (size_t i = 0; kernel->traits.has_guessed_pointers && i < kernel->parameter_count; i++)
        if (general->used_ends[i] == UINT64_MAX && exact->used_ends[i] != UINT64_MAX)
            return false;
    return !general->strays && !exact->strays;
}

spw_status inference_check_shifting(const inference *self, const call *call,
                                    const call_model *model) {
    const kernel_facts *facts = inference_facts(self);
    if (model->strays)
        return fail_at_line(SPW_ERROR_ARGUMENT, model->strays, model->stray_line);
    if (facts->observes_address)
        return fail_at_line(SPW_ERROR_ARGUMENT, "it computes with an address as with a number",
                            facts->address_line);
    const parameter *parameters = call->kernel->parameters;
    for (size_t i = 0; i < call->kernel->parameter_count; i++) {
        unsigned group = facts->parameters[i].compared_group;
        for (size_t other = 0; group && other < i; other++)
            if (facts->parameters[other].compared_group == group &&
                call->arrays[other] != call->arrays[i])
                return fail(SPW_ERROR_ARGUMENT,
                            "it compares %s with %s, which leads into another allocation",
                            parameters[other].info.name, parameters[i].info.name);
    }
    return SPW_OK;
}
