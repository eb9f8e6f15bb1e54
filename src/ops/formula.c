/* The parts of a kernel that come from its formula. */
#include "ops/formula.h"

#include <inttypes.h>
#include <stdio.h>

#include "base/sizes.h"
#include "base/types.h"

void formula_finish(formula *self) {
    text_free(&self->terms.statements);
}

static input_name numbered(const char *prefix, size_t number) {
    input_name name;
    (void)snprintf(name.text, sizeof name.text, "%s%zu", prefix, number);
    return name;
}

input_name input_parameter(size_t index) {
    return numbered("in", index);
}

const char *carrier_spelling(size_t bytes) {
    static const char *const names[] = {"unsigned char", "unsigned short", "unsigned int", "uint2",
                                        "uint4"};
    return names[__builtin_ctzl(bytes)];
}

static const char *input_spelling(const formula *self, size_t index) {
    return type_spelling(formula_held_as(self, self->inputs[index].type));
}

size_t formula_widest_bytes(const formula *self) {
    size_t widest = 1;
    for (size_t i = 0; i < self->input_count; i++)
        if (input_is_read_array(&self->inputs[i]))
            widest = max_u64(widest, type_bytes(self->inputs[i].type));
    return widest;
}

static bool broadcasts(const formula *self) {
    for (size_t i = 0; i < self->input_count; i++)
        if (input_is_read_array(&self->inputs[i]) && self->inputs[i].repeats)
            return true;
    return false;
}

/* ---- Finding an element. The parameter n<k> is the length of axis k, and first<k> is the `first`
 * of input k. */

/* Writes the element of an input for element `at` of the space. Its index along axis k is the
 * variable c<k> in a pack, and is otherwise computed. */
static void write_element(const formula *self, size_t index, bool in_pack, text *out) {
    const input *read = &self->inputs[index];
    text_printf(out, "in%zu[", index);
    if (read->first)
        text_printf(out, "first%zu + ", index);
    if (!read->repeats) {
        text_printf(out, "(at)%s]", in_pack ? " + k" : "");
        return;
    }
    for (size_t axis = 0; axis < self->space.rank; axis++) {
        if (axis_set_has(read->repeats, axis))
            continue;
        text_printf(out, in_pack ? "c%zu" : "INDEX%zu(at)", axis);
        for (size_t later = axis + 1; later < self->space.rank; later++)
            if (!axis_set_has(read->repeats, later))
                text_printf(out, " * n%zu", later);
        text_printf(out, " + ");
    }
    text_printf(out, "0]");
}

static void write_index_macros(const space *space, text *out) {
    for (size_t axis = 0; axis < space->rank; axis++) {
        text_printf(out, "#define INDEX%zu(at) (long)((unsigned long)(at)", axis);
        for (size_t later = space->rank - 1; later > axis; later--)
            text_printf(out, " / (unsigned long)n%zu", later);
        if (axis)
            text_printf(out, " %% (unsigned long)n%zu", axis);
        text_printf(out, ")\n");
    }
}

/* A pack divides once to find its indices, and counts on from there. */
static void write_broadcast_loads(const formula *self, uint64_t pack, text *out) {
    const size_t rank = self->space.rank;
    for (size_t axis = 0; axis < rank; axis++)
        text_printf(out, " \\\n    long c%zu = INDEX%zu(at);", axis, axis);
    text_printf(out, " \\\n    EACH(k, %" PRIu64 ") {", pack);
    for (size_t i = 0; i < self->input_count; i++) {
        if (!input_is_read_array(&self->inputs[i]) || !self->inputs[i].repeats)
            continue;
        text_printf(out, " pack%zu.each[k] = ", i);
        write_element(self, i, true, out);
        text_printf(out, ";");
    }
    for (size_t axis = rank - 1; axis; axis--)
        text_printf(out, " if (++c%zu == n%zu) { c%zu = 0;", axis, axis, axis);
    text_printf(out, " c0++;");
    for (size_t axis = 0; axis < rank; axis++)
        text_printf(out, " }");
}

/* Buffers keep their arrays' alignment, so a pack that starts at a multiple of its size is aligned.
 */
static void write_load_packs(const formula *self, uint64_t pack, bool is_aligned, text *out) {
    text_printf(out, "#define LOAD_PACKS(at)");
    for (size_t i = 0; i < self->input_count; i++) {
        const input *read = &self->inputs[i];
        if (!input_is_read_array(read))
            continue;
        const char *carrier = carrier_spelling(pack * type_bytes(read->type));
        text_printf(out, " \\\n    union { %s all; %s each[%" PRIu64 "]; } pack%zu;", carrier,
                    input_spelling(self, i), pack, i);
        if (read->repeats)
            continue;
        bool at_once = is_aligned && read->first % pack == 0;
        if (at_once)
            text_printf(out, " pack%zu.all = *(GLOBAL const %s *)&", i, carrier);
        else
            text_printf(out, " EACH(k, %" PRIu64 ") pack%zu.each[k] = ", pack, i);
        write_element(self, i, !at_once, out);
        text_printf(out, ";");
    }
    if (broadcasts(self))
        write_broadcast_loads(self, pack, out);
    text_printf(out, "\n");
}

static void write_arguments(const formula *self, bool in_pack, text *out) {
    for (size_t i = 0; i < self->input_count; i++) {
        if (!self->inputs[i].used)
            continue;
        text_printf(out, ", ");
        if (!self->inputs[i].is_array)
            text_printf(out, "in%zu", i);
        else if (in_pack)
            text_printf(out, "pack%zu.each[k]", i);
        else
            write_element(self, i, false, out);
    }
    text_printf(out, ")\n");
}

void formula_write_functions(const formula *self, uint64_t pack, bool is_aligned, text *out) {
    text_printf(out, "typedef %s value_t;\nFUNCTION value_t evaluate(long index",
                variable_spelling(self->value.type));
    for (size_t i = 0; i < self->input_count; i++)
        if (self->inputs[i].used)
            text_printf(out, ", %s in%zu", input_spelling(self, i), i);
    text_printf(out, ") {\n%s    return t%u;\n}\n", text_string(&self->terms.statements),
                self->value.number);
    if (broadcasts(self))
        write_index_macros(&self->space, out);
    text_printf(out, "#define VALUE_AT(at) evaluate(origin + (at)");
    write_arguments(self, false, out);
    text_printf(out, "#define PACKED_VALUE(at, k) evaluate(origin + (at) + (k)");
    write_arguments(self, true, out);
    write_load_packs(self, pack, is_aligned, out);
}

/* ---- The part of an array that a work-item reads: whole rows of it, as space.h explains */

/* With a split, the rows of an input count from the parameter base<k>, and otherwise from its first
 * element. */
static bool has_base(const formula *self, const input *read) {
    return self->split && read->repeats;
}

static void write_lengths(const space *space, size_t from, axis_set without, text *out) {
    text_printf(out, "(1");
    for (size_t axis = from; axis < space->rank; axis++)
        if (!axis_set_has(without, axis))
            text_printf(out, "*n%zu", axis);
    text_printf(out, ")");
}

/* The planner is quickest with linear bounds, so the bound divides only where it must. */
static void write_bound(const formula *self, size_t index, const char *element, bool is_end,
                        text *out) {
    const input *read = &self->inputs[index];
    const size_t axis = space_find_rows(&self->space, read->repeats, self->split).axis;
    if (has_base(self, read) || read->first)
        text_printf(out, "%s%zu + ", has_base(self, read) ? "base" : "first", index);
    if (axis == self->space.rank) {
        text_printf(out, "%s", element);
        return;
    }
    if (axis == self->split) {
        text_printf(out, "(0");
    } else {
        text_printf(out, "((%s - %d) / ", element, is_end);
        write_lengths(&self->space, axis, 0, out);
    }
    text_printf(out, " + %d) * ", is_end);
    write_lengths(&self->space, axis, read->repeats, out);
}

static void add_array(const formula *self, size_t index, const char *first, const char *end,
                      generated_kernel *kernel) {
    const input *read = &self->inputs[index];
    if (read->first)
        generated_add_scalar(kernel, numbered("first", index).text, SPW_TYPE_INT64);
    if (has_base(self, read))
        generated_add_scalar(kernel, numbered("base", index).text, SPW_TYPE_INT64);
    text low = {0}, high = {0};
    write_bound(self, index, first, false, &low);
    write_bound(self, index, end, true, &high);
    kernel->body.failed |= low.failed || high.failed;
    generated_add_bounded_array(kernel, input_parameter(index).text, read->type, ACCESS_READ,
                                text_string(&low), text_string(&high));
    text_free(&low);
    text_free(&high);
}

void formula_add_parameters(const formula *self, const char *first, const char *end,
                            generated_kernel *kernel) {
    for (size_t axis = 1; axis < self->space.rank && broadcasts(self); axis++)
        generated_add_scalar(kernel, numbered("n", axis).text, SPW_TYPE_INT64);
    for (size_t i = 0; i < self->input_count; i++) {
        if (input_is_read_array(&self->inputs[i]))
            add_array(self, i, first, end, kernel);
        else if (self->inputs[i].used)
            generated_add_scalar(kernel, input_parameter(i).text,
                                 formula_held_as(self, self->inputs[i].type));
    }
}

spw_status formula_bind_sizes(const formula *self, uint64_t start, spw_kernel *kernel) {
    const space *space = &self->space;
    spw_status status = SPW_OK;
    for (size_t axis = 1; !status && axis < space->rank && broadcasts(self); axis++)
        status = spw_bind_uint(kernel, numbered("n", axis).text, space->lengths[axis]);
    start = round_down(start, space_elements(space, self->split, 0));
    for (size_t i = 0; !status && i < self->input_count; i++) {
        const input *read = &self->inputs[i];
        if (input_is_read_array(read) && read->first)
            status = spw_bind_uint(kernel, numbered("first", i).text, read->first);
        if (status || !input_is_read_array(read) || !has_base(self, read))
            continue;
        const operand_rows rows = space_find_rows(space, read->repeats, self->split);
        uint64_t own = read->first + space_locate(space, read->repeats, start);
        uint64_t passed = rows.axis == self->split ? 0 : start / rows.period * rows.length;
        status = spw_bind_int(kernel, numbered("base", i).text, (int64_t)own - (int64_t)passed);
    }
    return status;
}
