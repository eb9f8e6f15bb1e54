/* Recorded copies and fills. Each is a launch of a kernel that the library writes, so the planner
 * tiles and fuses it like any other launch. A work-item writes one unit of 8, 4 or 1 bytes, which
 * is the largest that the offsets and the size allow. */
#include <inttypes.h>
#include <string.h>

#include "runtime/runtime.h"
#include "source/generated.h"

enum {
    BEST_GROUP = 256,
    ROWS_A_GROUP = 4,
    COMMON_PARAMETERS = 5, /* that start_kernel adds */
    PATTERN_WORDS = ENGINE_PATTERN_BYTES / sizeof(uint64_t)
};

static spw_status check_range(const spw_array *array, uint64_t offset, uint64_t bytes) {
    if (add_or_max(offset, bytes) <= array->layout.bytes)
        return SPW_OK;
    return fail(SPW_ERROR_ARGUMENT,
                "%" PRIu64 " bytes from offset %" PRIu64 " pass the end of an array of %" PRIu64
                " bytes",
                bytes, offset, array->layout.bytes);
}

static uint64_t unit_for(uint64_t alignment) {
    return alignment % 8 == 0 ? 8 : alignment % 4 == 0 ? 4 : 1;
}

static strided_range units_from(const char *offset) {
    return (strided_range){.first = {1, offset}, .step = {1, "unit"}, .length = {1, "unit"}};
}

/* Starts a kernel whose item writes the unit at byte `at` of the range. The caller defines the
 * macro VALUE(type), which gives that unit. */
static void start_kernel(generated_kernel *self, const char *name) {
    const strided_range written = units_from("to_offset");
    generated_init(self, name, 0);
    generated_add_longs(self, (const char *[]){"group", "unit", "bytes", "to_offset", NULL});
    generated_add_array(self, "to", SPW_TYPE_UINT8, ACCESS_OVERWRITE, &written);
    text_printf(&self->body,
                "#define WRITE(type) *(GLOBAL type *)(to + to_offset + at) = VALUE(type)\n"
                "    const long at = ((long)GROUP_INDEX(0) * group + (long)ITEM_INDEX) * unit;\n"
                "    if (at >= bytes) return;\n"
                "    if (unit == 8) WRITE(unsigned long);\n"
                "    else if (unit == 4) WRITE(unsigned int);\n"
                "    else WRITE(unsigned char);\n");
}

/* Finishes `written`. */
static spw_status make_kernel(spw_context *context, generated_kernel *written,
                              spw_kernel **kernel) {
    spw_status status = context_need_any_device(context);
    if (!status)
        status = kernel_generate(context, written, kernel);
    /* A plan explains the caller's kernels, and not the copies that save their results. */
    if (!status)
        (*kernel)->described = true;
    generated_finish(written);
    return status;
}

static uint64_t best_group(const spw_kernel *kernel) {
    return min_u64(min_u64(BEST_GROUP, kernel->context->device->facts.info.max_local_size[0]),
                   max_u64(kernel->description.facts.max_group_size, 1));
}

/* Finishes `written` and records its launch, with the kernel's `own` arguments behind the common
 * ones. `from_offset` only limits the unit. */
static spw_status launch_units(generated_kernel *written, const engine_argument own[PATTERN_WORDS],
                               spw_array *to, uint64_t to_offset, uint64_t from_offset,
                               uint64_t bytes) {
    spw_kernel *kernel;
    spw_status status = make_kernel(to->context, written, &kernel);
    if (status)
        return status;
    uint64_t unit = unit_for(to_offset | from_offset | bytes);
    uint64_t group = best_group(kernel);
    engine_argument arguments[COMMON_PARAMETERS + PATTERN_WORDS] = {{.value = &group},
                                                                    {.value = &unit},
                                                                    {.value = &bytes},
                                                                    {.value = &to_offset},
                                                                    {.array = to}};
    memcpy(arguments + COMMON_PARAMETERS, own, PATTERN_WORDS * sizeof *own);
    const spw_launch_options grid = {sizeof grid, 1, {bytes / unit}, {group}, .pad = true};
    return engine_launch(kernel, arguments, &grid, NULL);
}

static spw_status copy_between(spw_array *to, uint64_t to_offset, spw_array *from,
                               uint64_t from_offset, uint64_t bytes) {
    const strided_range read = units_from("from_offset");
    generated_kernel written;
    start_kernel(&written, "copy_bytes");
    generated_add_scalar(&written, "from_offset", SPW_TYPE_INT64);
    generated_add_array(&written, "from", SPW_TYPE_UINT8, ACCESS_READ, &read);
    text_printf(&written.functions,
                "#define VALUE(type) *(GLOBAL const type *)(from + from_offset + at)\n");
    engine_argument arguments[PATTERN_WORDS] = {{.value = &from_offset}, {.array = from}};
    return launch_units(&written, arguments, to, to_offset, from_offset, bytes);
}

spw_status engine_copy(spw_array *to, uint64_t to_offset, spw_array *from, uint64_t from_offset,
                       uint64_t bytes) {
    spw_status status = check_range(to, to_offset, bytes);
    if (!status)
        status = check_range(from, from_offset, bytes);
    if (status || to != from)
        return status ? status : copy_between(to, to_offset, from, from_offset, bytes);
    /* A launch has one window on each array, which would have to span both ranges. Through a
     * temporary array, each of two launches needs only a small window. */
    spw_array *temporary = NULL;
    status = spw_array_create(to->context, SPW_TYPE_UINT8, 1, &bytes, &temporary);
    if (!status)
        status = copy_between(temporary, 0, from, from_offset, bytes);
    if (!status)
        status = copy_between(to, to_offset, temporary, 0, bytes);
    spw_status destroyed = spw_array_destroy(temporary);
    return status ? status : destroyed;
}

/* A work-item copies one row. Groups are small, because a window must hold all of a group's rows.
 */
static spw_status copy_rows_between(spw_array *to, strided_span to_rows, spw_array *from,
                                    strided_span from_rows) {
    generated_kernel written;
    generated_init(&written, "copy_rows", 0);
    generated_add_longs(&written, (const char *[]){"group", "rows", "bytes", "to_offset",
                                                   "to_pitch", "from_offset", "from_pitch", NULL});
    generated_add_array(&written, "to", SPW_TYPE_UINT8, ACCESS_WRITE,
                        &(strided_range){.first = {1, "to_offset"},
                                         .step = {1, "to_pitch"},
                                         .length = {1, "bytes"}});
    generated_add_array(&written, "from", SPW_TYPE_UINT8, ACCESS_READ,
                        &(strided_range){.first = {1, "from_offset"},
                                         .step = {1, "from_pitch"},
                                         .length = {1, "bytes"}});
    text_printf(&written.body,
                "    const long row = (long)GROUP_INDEX(0) * group + (long)ITEM_INDEX;\n"
                "    for (long at = 0; row < rows && at < bytes; at++)\n"
                "        to[to_offset + row * to_pitch + at] = from[from_offset + row * from_pitch "
                "+ at];\n");
    spw_kernel *kernel;
    spw_status status = make_kernel(to->context, &written, &kernel);
    if (status)
        return status;
    uint64_t group = min_u64(best_group(kernel), ROWS_A_GROUP), bytes = span_bytes(to_rows.first);
    const engine_argument arguments[] = {{.value = &group},
                                         {.value = &to_rows.count},
                                         {.value = &bytes},
                                         {.value = &to_rows.first.begin},
                                         {.value = &to_rows.stride},
                                         {.value = &from_rows.first.begin},
                                         {.value = &from_rows.stride},
                                         {.array = to},
                                         {.array = from}};
    const spw_launch_options grid = {sizeof grid, 1, {to_rows.count}, {group}, .pad = true};
    return engine_launch(kernel, arguments, &grid, NULL);
}

/* Within one array, the rows go through a temporary one for the same reason as in engine_copy. */
spw_status engine_copy_rows(spw_array *to, strided_span to_rows, spw_array *from,
                            strided_span from_rows) {
    uint64_t length = span_bytes(to_rows.first), bytes = strided_bytes(to_rows);
    spw_status status = check_range(to, strided_at(to_rows, to_rows.count - 1).begin, length);
    if (!status)
        status = check_range(from, strided_at(from_rows, from_rows.count - 1).begin, length);
    if (status || to != from)
        return status ? status : copy_rows_between(to, to_rows, from, from_rows);
    const strided_span packed = {{0, length}, to_rows.count, length};
    spw_array *temporary = NULL;
    status = spw_array_create(to->context, SPW_TYPE_UINT8, 1, &bytes, &temporary);
    if (!status)
        status = copy_rows_between(temporary, packed, from, from_rows);
    if (!status)
        status = copy_rows_between(to, to_rows, temporary, packed);
    spw_status destroyed = spw_array_destroy(temporary);
    return status ? status : destroyed;
}

/* ---- Copies that divide their arrays into layers, as the launches around them do */

/* The scalars of a copy of layers, in the order of its parameters. */
typedef struct layer_copy {
    uint64_t group, group_rows, unit, layers, rows, row_bytes, bytes;
} layer_copy;

/* A work-item copies one unit of one row in each layer. */
static void write_layer_copy(generated_kernel *self, unsigned cut, strided_range range) {
    generated_init(self, "copy_layers", cut);
    generated_add_longs(self, (const char *[]){"group", "group_rows", "unit", "layers", "rows",
                                               "row_bytes", "bytes", NULL});
    generated_add_array(self, "from", SPW_TYPE_UINT8, ACCESS_READ, &range);
    range.mapped.written = range.mapped.touched;
    generated_add_array(self, "to", SPW_TYPE_UINT8, ACCESS_OVERWRITE, &range);
    text_printf(
        &self->body,
        "#define COPY(type) *(GLOBAL type *)(to + at) = *(GLOBAL const type *)(from + at)\n"
        "    const long column = ((long)GROUP_INDEX(0) * group + (long)ITEM_INDEX) * unit;\n"
        "    const long row = (long)GROUP_INDEX(1) * group_rows + (long)ITEM_ROW;\n"
        "    if (column >= row_bytes || row >= rows) return;\n"
        "    for (long layer = 0; layer < layers; layer++) {\n"
        "        const long at = (layer * rows + row) * row_bytes + column;\n"
        "        if (at >= bytes) return;\n"
        "        if (unit == 8) COPY(unsigned long);\n"
        "        else if (unit == 4) COPY(unsigned int);\n"
        "        else COPY(unsigned char);\n"
        "    }\n");
}

/* Finishes `written`. Short rows share a group, but its number of rows must divide `frame_rows`,
 * or the copy could not share a frame with the launches around it. */
static spw_status launch_layer_copy(generated_kernel *written, layer_copy *copy,
                                    uint64_t frame_rows, spw_array *to, spw_array *from) {
    spw_kernel *kernel;
    spw_status status = make_kernel(to->context, written, &kernel);
    if (status)
        return status;
    copy->bytes = from->layout.bytes;
    copy->unit = unit_for(copy->row_bytes | copy->bytes);
    copy->group = best_group(kernel);
    copy->group_rows = 1;
    uint64_t units = copy->row_bytes / copy->unit;
    uint64_t most_rows = to->context->device->facts.info.max_local_size[1];
    for (; copy->group / 2 >= units; copy->group /= 2)
        if (frame_rows % (2 * copy->group_rows) == 0 && 2 * copy->group_rows <= most_rows)
            copy->group_rows *= 2;
    const engine_argument arguments[] = {{.value = &copy->group},
                                         {.value = &copy->group_rows},
                                         {.value = &copy->unit},
                                         {.value = &copy->layers},
                                         {.value = &copy->rows},
                                         {.value = &copy->row_bytes},
                                         {.value = &copy->bytes},
                                         {.array = from},
                                         {.array = to}};
    const spw_launch_options grid = {
        sizeof grid, 2, {units, copy->rows}, {copy->group, copy->group_rows}, .pad = true};
    return engine_launch(kernel, arguments, &grid, NULL);
}

static spw_status copy_in_frames(spw_array *to, spw_array *from, layering shape,
                                 const extent *extent) {
    generated_kernel written;
    write_layer_copy(
        &written, 1,
        (strided_range){
            .step.times = 1, .length.times = 1, .row = {1, "row_bytes"}, .layers = {1, "layers"}});
    generated_set_extent(&written, "rows", shape.periodic);
    layer_copy copy = {.layers = shape.layers, extent->length, shape.row_bytes};
    return launch_layer_copy(&written, &copy, extent->rows_a_group, to, from);
}

/* Each mapped layer is copied as a single row, and the launch is cut along that row. */
static spw_status copy_mapped(spw_array *to, spw_array *from, layering shape) {
    shape.mapped.touched = ~(layer_set)0 >> (MOST_MAPPED_LAYERS - shape.layers);
    shape.mapped.written = 0;
    generated_kernel written;
    write_layer_copy(
        &written, 0,
        (strided_range){.step = {1, "unit"}, .length = {1, "unit"}, .mapped = shape.mapped});
    layer_copy copy = {.layers = shape.layers, .rows = 1, shape.layer_bytes};
    return launch_layer_copy(&written, &copy, 1, to, from);
}

/* Layers that leave out some bytes of the array get the plain copy, which ends their pass. */
spw_status array_copy_in_pass(spw_array *to, spw_array *from) {
    const spw_context *context = from->context;
    const use *latest = NULL;
    size_t k = context->chain_count;
    while (!latest && k)
        latest = launch_use_of(context->chain[--k], &from->state.place);
    const layering shape = latest ? latest->shape : layering_flat(&from->state.place);
    if (layering_is_mapped(shape) && shape.mapped.start == 0)
        return copy_mapped(to, from, shape);
    if (shape.row_bytes && shape.layers * shape.layer_bytes == from->layout.bytes)
        return copy_in_frames(to, from, shape, &context->chain[k]->extent);
    return copy_between(to, 0, from, 0, from->layout.bytes);
}

/* ---- Fills */

spw_status engine_fill(spw_array *array, uint64_t offset, uint64_t bytes, const void *pattern,
                       size_t pattern_bytes) {
    if (pattern_bytes == 0 || ENGINE_PATTERN_BYTES % pattern_bytes)
        return fail(SPW_ERROR_ARGUMENT, "a pattern must have 1, 2, 4, ... or 128 bytes, not %zu",
                    pattern_bytes);
    spw_status status = check_range(array, offset, bytes);
    if (status)
        return status;
    /* Every pattern is repeated to the largest size, so one kernel serves them all. */
    uint64_t words[PATTERN_WORDS];
    for (size_t at = 0; at < ENGINE_PATTERN_BYTES; at += pattern_bytes)
        memcpy((char *)words + at, pattern, pattern_bytes);
    engine_argument arguments[PATTERN_WORDS] = {{0}};
    generated_kernel written;
    start_kernel(&written, "fill_bytes");
    text_printf(&written.functions, "#define VALUE(type) (type)((");
    for (int k = 0; k < PATTERN_WORDS; k++) {
        const char name[] = {'w', (char)('a' + k), '\0'};
        generated_add_scalar(&written, name, SPW_TYPE_UINT64);
        arguments[k].value = &words[k];
        text_printf(&written.functions, "at / 8 %% %d == %d ? %s : ", PATTERN_WORDS, k, name);
    }
    text_printf(&written.functions, "0) >> (at %% 8 * 8))\n");
    return launch_units(&written, arguments, array, offset, 0, bytes);
}
