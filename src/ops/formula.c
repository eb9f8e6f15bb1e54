/* The parts of a kernel that come from its formula. */
#include "ops/formula.h"

#include <inttypes.h>
#include <stdio.h>

#include "base/sizes.h"
#include "base/types.h"

void formula_finish(formula *self) {
    text_free(&self->terms.statements);
}

input_name input_parameter(size_t index) {
    input_name name;
    (void)snprintf(name.text, sizeof name.text, "in%zu", index);
    return name;
}

const char *carrier_spelling(size_t bytes) {
    static const char *const names[] = {"unsigned char", "unsigned short", "unsigned int", "uint2",
                                        "uint4"};
    return names[__builtin_ctzl(bytes)];
}

static bool is_read_array(const input *self) {
    return self->used && self->is_array;
}

static const char *input_spelling(const formula *self, size_t index) {
    return type_spelling(formula_held_as(self, self->inputs[index].type));
}

size_t formula_widest_bytes(const formula *self) {
    size_t widest = 1;
    for (size_t i = 0; i < self->input_count; i++)
        if (is_read_array(&self->inputs[i]))
            widest = max_u64(widest, type_bytes(self->inputs[i].type));
    return widest;
}

static void write_arguments(const formula *self, const char *array, const char *element,
                            text *out) {
    for (size_t i = 0; i < self->input_count; i++) {
        if (is_read_array(&self->inputs[i]))
            text_printf(out, ", %s%zu%s", array, i, element);
        else if (self->inputs[i].used)
            text_printf(out, ", in%zu", i);
    }
    text_printf(out, ")\n");
}

void formula_write_functions(const formula *self, uint64_t pack, text *out) {
    text_printf(out, "typedef %s value_t;\nFUNCTION value_t evaluate(long index",
                type_spelling(self->value.type));
    for (size_t i = 0; i < self->input_count; i++)
        if (self->inputs[i].used)
            text_printf(out, ", %s in%zu", input_spelling(self, i), i);
    text_printf(out, ") {\n%s    return t%u;\n}\n", text_string(&self->terms.statements),
                self->value.number);
    text_printf(out, "#define VALUE_AT(at) evaluate(origin + (at)");
    write_arguments(self, "in", "[at]", out);
    text_printf(out, "#define PACKED_VALUE(at, k) evaluate(origin + (at) + (k)");
    write_arguments(self, "pack", ".each[k]", out);
    /* Buffers keep their arrays' alignment, so a pack that starts at a multiple of its size is
     * aligned. */
    text_printf(out, "#define LOAD_PACKS(at)");
    for (size_t i = 0; i < self->input_count; i++) {
        if (!is_read_array(&self->inputs[i]))
            continue;
        const char *carrier = carrier_spelling(pack * type_bytes(self->inputs[i].type));
        text_printf(out,
                    " \\\n    union { %s all; %s each[%" PRIu64 "]; } pack%zu;"
                    " pack%zu.all = *(GLOBAL const %s *)(in%zu + (at));",
                    carrier, input_spelling(self, i), pack, i, i, carrier, i);
    }
    text_printf(out, "\n");
}

void formula_add_parameters(const formula *self, const strided_range *range,
                            generated_kernel *kernel) {
    for (size_t i = 0; i < self->input_count; i++) {
        spw_type type = formula_held_as(self, self->inputs[i].type);
        if (is_read_array(&self->inputs[i]))
            generated_add_array(kernel, input_parameter(i).text, type, ACCESS_READ, range);
        else if (self->inputs[i].used)
            generated_add_scalar(kernel, input_parameter(i).text, type);
    }
}
