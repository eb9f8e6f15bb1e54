/* spw_map: one generated kernel that evaluates a formula for each element. */
#include <inttypes.h>

#include "base/types.h"
#include "ops/evaluation.h"

static uint64_t pack_of(const formula *formula) {
    return PACK_BYTES / max_u64(formula_widest_bytes(formula), type_bytes(formula->value.type));
}

static const char body[] =
    "    if (first + PACK <= count) {\n"
    "        union { carrier_t all; value_t each[PACK]; } values;\n"
    "        LOAD_PACKS(first)\n"
    "        EACH(k, PACK) values.each[k] = PACKED_VALUE(first, k);\n"
    "        *(GLOBAL carrier_t *)(out + first) = values.all;\n"
    "    } else {\n"
    "        for (long at = first; at < count; at++) out[at] = VALUE_AT(at);\n"
    "    }\n";

void map_write(const formula *formula, const kernel_target *target, generated_kernel *kernel) {
    uint64_t pack = pack_of(formula);
    const strided_range packs = {.step.times = (int64_t)pack, .length.times = (int64_t)pack};
    generated_init(kernel, "map", 0);
    generated_add_longs(kernel, (const char *[]){"count", "origin", NULL});
    formula_add_parameters(formula, &packs, kernel);
    generated_add_array(kernel, "out", formula->value.type, ACCESS_OVERWRITE, &packs);
    formula_write_functions(formula, pack, &kernel->functions);
    text_printf(&kernel->functions, "#define PACK %" PRIu64 "\ntypedef %s carrier_t;\n", pack,
                carrier_spelling(pack * type_bytes(formula->value.type)));
    text_printf(&kernel->body,
                "    const long first = ((long)GROUP_INDEX(0) * %" PRIu64
                " + (long)ITEM_INDEX) * PACK;\n%s",
                target->group, body);
}

static spw_status record_map(evaluation *self, spw_array *out) {
    spw_kernel *kernel = NULL;
    uint64_t pack = pack_of(&self->formula);
    spw_status status = SPW_OK;
    while (!status && !kernel) {
        generated_kernel written;
        map_write(&self->formula, &self->target, &written);
        status = evaluation_load(self, &written, &kernel);
    }
    if (!status)
        status = evaluation_bind(self, kernel, NULL, out, &(named_size){"count", self->count}, 1);
    spw_launch_options options = {
        sizeof options, 1, {divide_up(self->count, pack)}, {self->target.group}, .pad = true};
    return status ? status : spw_launch(kernel, &options);
}

static spw_status map(evaluation *self, spw_array **result) {
    spw_array *out = self->asked.into;
    const layout *model = self->model;
    if (self->asked.lanes > 1)
        return fail(SPW_ERROR_ARGUMENT, "a map has no lanes; they are for spw_reduce");
    if (!out && !result)
        return fail(SPW_ERROR_ARGUMENT, "spw_map needs `into`, or room for a new array");
    spw_status status =
        out ? SPW_OK
            : spw_array_create(self->context, self->formula.value.type, model ? model->rank : 1,
                               model ? model->shape : &self->count, &out);
    if (!status)
        status = record_map(self, out);
    if (status && !self->asked.into)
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
    formula_finish(&evaluation.formula);
    return status;
}
