#include "launch/range.h"

#include <inttypes.h>
#include <string.h>

#include "base/settings.h"
#include "launch/bound.h"

static spw_status ask(const call *call) {
    return fail(SPW_ERROR_ARGUMENT,
                "cannot tell how many work-items %s needs: %s; give the range with %s",
                call->kernel->name, current_message(), setting_name(SETTING_GLOBAL));
}

static bool is_plain(const bound *self) {
    return self->linear && self->per_item == 1 && self->per_group == 0;
}

static bool has_plain_index(const call *call, const clause *clause) {
    bound low = bound_make(&clause->low, call->values, call->tables);
    bound high = bound_make(&clause->high, call->values, call->tables);
    return is_plain(&low) && is_plain(&high) && (int64_t)low.constant <= 0 &&
           (int64_t)high.constant >= 0;
}

static spw_status range_of_clause(const call *call, const clause *clause, uint64_t global[3]) {
    unsigned cut = call->kernel->access.dimension;
    row_shape row;
    spw_status status = call_row_shape(call, clause, &row);
    if (status)
        return status;
    if (!has_plain_index(call, clause))
        return fail(SPW_ERROR_ARGUMENT, "%s has no plain index", clause->text);
    if (cut && clause->plain_count - clause->outer_count != cut)
        return fail(SPW_ERROR_ARGUMENT, "%s does not have one bracket for each of %u dimensions",
                    clause->text, cut + 1);
    uint64_t element_bytes = call_parameter(call, clause)->element_bytes;
    uint64_t elements = call->arrays[clause->parameter]->bytes / element_bytes;
    uint64_t in_row = row.layers * row.elements;
    if (in_row ? elements % in_row : elements)
        return fail(SPW_ERROR_ARGUMENT,
                    "%s has %" PRIu64 " elements, which is no whole number of rows of %" PRIu64,
                    clause->text, elements, in_row);
    global[cut] = in_row ? elements / in_row : 0;
    for (unsigned d = 0; d < cut; d++)
        global[d] = row.lengths[clause->plain_count - 1 - d];
    return SPW_OK;
}

static spw_status check_dimensions_used(const kernel_description *kernel) {
    unsigned cut = kernel->access.dimension, lower = (1U << cut) - 1;
    if (kernel->traits.any_dimension)
        return fail(SPW_ERROR_ARGUMENT, "its source does not show which dimensions it uses");
    if (kernel->traits.dimensions >> (cut + 1))
        return fail(SPW_ERROR_ARGUMENT, "it uses a dimension that its declaration does not show");
    /* One item may then loop over its whole row, and more would repeat the work. */
    if ((kernel->traits.dimensions & lower) != lower)
        return fail(SPW_ERROR_ARGUMENT, "it does not use every dimension below i%u", cut);
    return SPW_OK;
}

static bool tells_range(const call *call, const clause *clause, bool with_made) {
    const placement *array = call->arrays[clause->parameter];
    return !clause->whole && array &&
           (with_made || clause->mode == ACCESS_READ || !array->made_to_measure);
}

static spw_status agree(const call *call, bool with_made, grid *result) {
    const access_model *declared = &call->kernel->access;
    const clause *first = NULL;
    for (size_t i = 0; i < declared->count; i++) {
        const clause *each = &declared->clauses[i];
        if (!tells_range(call, each, with_made))
            continue;
        uint64_t global[3] = {1, 1, 1};
        spw_status status = range_of_clause(call, each, global);
        if (status)
            return status;
        for (unsigned d = 0; first && d < 3; d++)
            if (global[d] != result->global[d])
                return fail(SPW_ERROR_ARGUMENT,
                            "%s gives %" PRIu64 " in dimension %u, but %s gives %" PRIu64,
                            first->text, result->global[d], d, each->text, global[d]);
        memcpy(result->global, global, sizeof global);
        first = each;
    }
    if (!first && !with_made)
        return agree(call, true, result);
    return first ? SPW_OK : fail(SPW_ERROR_ARGUMENT, "no bound array is declared with an index");
}

spw_status range_infer(const call *call, grid *result) {
    result->dimensions = call->kernel->access.dimension + 1;
    return agree(call, false, result) || check_dimensions_used(call->kernel) ? ask(call) : SPW_OK;
}
