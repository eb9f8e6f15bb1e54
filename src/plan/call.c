#include "plan/call.h"

const spw_parameter *call_parameter(const call *self, const clause *clause) {
    return &self->kernel->signature.parameters[clause->parameter].info;
}

spw_status call_row_shape(const call *self, const clause *clause, row_shape *row) {
    row->elements = 1;
    for (size_t b = 0; b < clause->inner_count; b++) {
        int64_t extent;
        expression_inputs inputs = {.values = self->values};
        if (!expression_evaluate(&clause->inner[b], inputs, &extent, NULL) || extent < 0)
            return fail(SPW_ERROR_ARGUMENT,
                        "bracket %zu of %s is negative, divides by zero or overflows; check the "
                        "arguments that it uses",
                        b + 2, clause->text);
        row->extents[b] = (uint64_t)extent;
        row->elements = multiply_or_max(row->elements, row->extents[b]);
    }
    if (multiply_or_max(row->elements, call_parameter(self, clause)->element_bytes) >
        MAX_ARRAY_BYTES)
        return fail(SPW_ERROR_ARGUMENT,
                    "a row of %s is larger than any array; check the arguments that it uses",
                    clause->text);
    return SPW_OK;
}
