/* spw_map: one generated kernel that evaluates a formula for each element. */
#include <inttypes.h>
#include <stdio.h>

#include "base/types.h"
#include "ops/evaluation.h"

static const char body[] =
    "    if (first + PACK <= end) {\n"
    "        union { carrier_t all; stored_t each[PACK]; } values;\n"
    "        LOAD_PACKS(first)\n"
    "        EACH(k, PACK) values.each[k] = STORED(PACKED_VALUE(first, k));\n"
    "        *(GLOBAL carrier_t *)(out + out_first + first) = values.all;\n"
    "    } else {\n"
    "        for (long at = first; at < end; at++) out[out_first + at] = STORED(VALUE_AT(at));\n"
    "    }\n";

void map_write(const formula *formula, const kernel_target *target, uint64_t pack,
               generated_kernel *kernel) {
    const spw_type type = formula->value.type;
    char first[48], end[48];
    (void)snprintf(first, sizeof first, "(start + i * %" PRIu64 ")", pack);
    (void)snprintf(end, sizeof end, "(start + (i + 1) * %" PRIu64 ")", pack);
    const strided_range written = {
        .first = {1, "out_start"}, .step.times = (int64_t)pack, .length.times = (int64_t)pack};
    generated_init(kernel, "map", 0);
    generated_add_longs(kernel, (const char *[]){"start", "end", "out_start", "origin", NULL});
    formula_add_parameters(formula, first, end, kernel);
    generated_add_array(kernel, "out", type, ACCESS_OVERWRITE, &written);
    formula_write_functions(formula, pack, true, &kernel->functions);
    write_stored(type, formula->value.type, &kernel->functions);
    text_printf(&kernel->functions, "#define PACK %" PRIu64 "\ntypedef %s carrier_t;\n", pack,
                carrier_spelling(pack * type_bytes(type)));
    text_printf(&kernel->body,
                "    const long out_first = out_start - start;\n"
                "    const long first = start + ((long)GROUP_INDEX(0) * %" PRIu64
                " + (long)ITEM_INDEX) * PACK;\n%s",
                target->group, body);
}

/* Packs must be aligned. The last one counts as overwritten in full, so it may be cut short only by
 * the end of the array. */
static uint64_t pack_for(const evaluation *self, const spw_array *out, const segment *part) {
    const formula *formula = &self->formula;
    const uint64_t pack =
        PACK_BYTES / max_u64(formula_widest_bytes(formula), type_bytes(formula->value.type));
    const uint64_t end = self->into_first + part->end == out->layout.items ? 0 : part->end;
    return (self->into_first | part->start | end) % pack ? 1 : pack;
}

static spw_status record_segment(evaluation *self, spw_array *out, const segment *part) {
    spw_kernel *kernel = NULL;
    const uint64_t pack = pack_for(self, out, part);
    spw_status status = SPW_OK;
    while (!status && !kernel) {
        generated_kernel written;
        map_write(&self->formula, &self->target, pack, &written);
        status = evaluation_load(self, &written, &kernel);
    }
    const named_size sizes[] = {
        {"start", part->start}, {"end", part->end}, {"out_start", self->into_first + part->start}};
    if (!status)
        status = evaluation_bind(self, kernel, part->start, NULL, out, sizes, COUNT_OF(sizes));
    const uint64_t items = divide_up(part->end - part->start, pack);
    spw_launch_options options = {sizeof options, 1, {items}, {self->target.group}, .pad = true};
    return status ? status : spw_launch(kernel, &options);
}

static spw_status record_map(evaluation *self, spw_array *out) {
    spw_status status = evaluation_prepare(self);
    segment part = {self->count, space_elements(&self->formula.space, self->formula.split, 0),
                    .most = evaluation_segment_elements(self, out->layout.item_bytes)};
    for (size_t done = 0; !status && segment_next(&part); done++) {
        status = record_segment(self, out, &part);
        /* An array that only some segments have written must not pass for a result. */
        if (done)
            failure_keep(&out->poison, status);
    }
    return status;
}

static spw_status map(evaluation *self, spw_array **result) {
    const spw_formula *asked = &self->asked;
    spw_array *out = asked->into;
    if (asked->lanes > 1 || asked->axis_count || asked->keepdims || asked->result_type)
        return fail(SPW_ERROR_ARGUMENT,
                    "a map has no lanes, axes, keepdims or result_type; they are for spw_reduce");
    if (!out && !result)
        return fail(SPW_ERROR_ARGUMENT, "spw_map needs `into`, or room for a new array");
    spw_status status = out ? SPW_OK
                            : spw_array_create(self->context, self->formula.value.type,
                                               self->shape.rank, self->shape.lengths, &out);
    if (!status && self->count)
        status = record_map(self, out);
    if (status && !asked->into)
        (void)spw_array_destroy(out);
    if (!status && result)
        *result = out;
    return status;
}

spw_status spw_map(spw_context *context, const spw_formula *formula, spw_array **result) {
    evaluation evaluation;
    spw_status status = evaluation_init(&evaluation, context, formula);
    if (!status)
        status = map(&evaluation, result);
    evaluation_finish(&evaluation);
    return status;
}
