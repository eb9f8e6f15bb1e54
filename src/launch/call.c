#include "launch/call.h"

const spw_parameter *call_parameter(const call *self, const clause *clause) {
    return &self->kernel->parameters[clause->parameter].info;
}

spw_status call_row_shape(const call *self, const clause *clause, row_shape *row) {
    row->layers = row->elements = 1;
    for (size_t b = 0; b < clause->plain_count; b++) {
        int64_t length;
        bool is_outer = b < clause->outer_count;
        expression_inputs inputs = {.values = self->values};
        if (!expression_evaluate(&clause->plain[b], inputs, &length, NULL) || length < 0)
            return fail(SPW_ERROR_ARGUMENT,
                        "bracket %zu of %s is negative, divides by zero or overflows; check the "
                        "arguments that it uses",
                        b + 2 - is_outer, clause->text);
        row->lengths[b] = (uint64_t)length;
        uint64_t *product = is_outer ? &row->layers : &row->elements;
        *product = multiply_or_max(*product, row->lengths[b]);
    }
    if (row->layers == 0 || row->elements == 0) {
        row->layers = 1;
        row->elements = 0;
    }
    if (multiply_or_max(multiply_or_max(row->layers, row->elements),
                        call_parameter(self, clause)->element_bytes) > MAX_ARRAY_BYTES)
        return fail(SPW_ERROR_ARGUMENT,
                    "a row of %s is larger than any array; check the arguments that it uses",
                    clause->text);
    return SPW_OK;
}
