#include "array/stores/convert.h"

#include <stdlib.h>
#include <string.h>

#include "base/types.h"

#define BOX_BYTES (256 * KIB)

typedef struct conversion {
    const file *input;
    const npy_header *header;
    const storage *into;
    spw_type type;
    size_t from_bytes, to_bytes; /* of one item */
    /* A file in C order counts as having one dimension. */
    size_t rank;
    uint64_t shape[SPW_MAX_RANK], box[SPW_MAX_RANK];
} conversion;

typedef struct box {
    uint64_t origin[SPW_MAX_RANK], extent[SPW_MAX_RANK];
    uint64_t items;
} box;

/* The dimension that varies `nth` fastest. */
static size_t fastest(const conversion *job, bool fortran, size_t nth) {
    return fortran ? nth : job->rank - 1 - nth;
}

/* Boxes are long both ways, so that the file is read and the array written in long runs. */
static void choose_box(conversion *job) {
    uint64_t run =
        max_u64(1, job->rank == 1 ? BOX_BYTES / job->from_bytes : 2 * KIB / job->from_bytes);
    for (int fortran = 0; fortran < 2; fortran++) {
        uint64_t lacking = run;
        for (size_t nth = 0; nth < job->rank; nth++) {
            size_t d = fastest(job, fortran, nth);
            job->box[d] = max_u64(job->box[d], min_u64(job->shape[d], lacking));
            lacking = divide_up(lacking, max_u64(job->box[d], 1));
        }
    }
}

static box nth_box(const conversion *job, uint64_t index) {
    box result = {.items = 1};
    for (size_t d = 0; d < job->rank; d++) {
        uint64_t along = divide_up(job->shape[d], job->box[d]);
        result.origin[d] = index % along * job->box[d];
        result.extent[d] = min_u64(job->box[d], job->shape[d] - result.origin[d]);
        result.items *= result.extent[d];
        index /= along;
    }
    return result;
}

static uint64_t run_length(const conversion *job, const box *box, bool fortran) {
    uint64_t run = 1;
    for (size_t nth = 0; nth < job->rank; nth++) {
        size_t d = fastest(job, fortran, nth);
        run *= box->extent[d];
        if (box->extent[d] < job->shape[d])
            break;
    }
    return run;
}

/* Where the box's item number `index` lies in the whole array, both in the same order. */
static uint64_t position_of(const conversion *job, const box *box, bool fortran, uint64_t index) {
    uint64_t position = 0, stride = 1;
    for (size_t nth = 0; nth < job->rank; nth++) {
        size_t d = fastest(job, fortran, nth);
        position += (box->origin[d] + index % box->extent[d]) * stride;
        index /= box->extent[d];
        stride *= job->shape[d];
    }
    return position;
}

static spw_status read_box(const conversion *job, const box *box, char *items) {
    uint64_t run = run_length(job, box, true);
    spw_status status = SPW_OK;
    for (uint64_t i = 0; !status && i < box->items; i += run)
        status = file_read(
            job->input, job->header->data_offset + position_of(job, box, true, i) * job->from_bytes,
            items + i * job->from_bytes, run * job->from_bytes);
    return status;
}

static spw_status write_box(const conversion *job, const box *box, const char *items) {
    uint64_t run = run_length(job, box, false);
    spw_status status = SPW_OK;
    for (uint64_t i = 0; !status && i < box->items; i += run) {
        uint64_t begin = position_of(job, box, false, i) * job->to_bytes;
        status = storage_put(job->into, (span){begin, begin + run * job->to_bytes},
                             items + i * job->to_bytes);
    }
    return status;
}

static void swap_bytes(char *values, uint64_t bytes, size_t width) {
    for (char *value = values; value < values + bytes; value += width)
        for (size_t low = 0, high = width - 1; low < high; low++, high--) {
            char kept = value[low];
            value[low] = value[high];
            value[high] = kept;
        }
}

static spw_status cast_item(const conversion *job, const char *from, char *to) {
    spw_type from_type = type_component(job->header->layout.type),
             to_type = type_component(job->type);
    for (size_t part = 0; part < job->from_bytes / type_bytes(from_type); part++) {
        number value = number_load(from_type, from + part * type_bytes(from_type));
        if (!number_store(value, to_type, to + part * type_bytes(to_type)))
            return fail(SPW_ERROR_FILE, "cannot cast %s: it holds %.17g, which %s cannot",
                        job->input->name, number_as_real(value), type_name(to_type));
    }
    return SPW_OK;
}

/* Walks the box in C order, while `source` follows through its Fortran order. */
static spw_status reorder_box(const conversion *job, const box *box, const char *from, char *to) {
    uint64_t index[SPW_MAX_RANK] = {0}, stride[SPW_MAX_RANK] = {1}, source = 0;
    for (size_t d = 1; d < job->rank; d++)
        stride[d] = stride[d - 1] * box->extent[d - 1];
    for (uint64_t i = 0; i < box->items; i++, to += job->to_bytes) {
        if (job->type == job->header->layout.type)
            memcpy(to, from + source * job->from_bytes, job->to_bytes);
        else if (cast_item(job, from + source * job->from_bytes, to))
            return SPW_ERROR_FILE;
        for (size_t d = job->rank; d-- > 0;) {
            source += stride[d];
            if (++index[d] < box->extent[d])
                break;
            source -= index[d] * stride[d];
            index[d] = 0;
        }
    }
    return SPW_OK;
}

/* Free the items, failed or not. */
static spw_status load_box(const conversion *job, const box *box, char **items) {
    char *from = calloc(box->items, job->from_bytes);
    *items = calloc(box->items, job->to_bytes);
    spw_status status = from && *items ? read_box(job, box, from) : fail_no_memory();
    if (!status && job->header->big_endian)
        swap_bytes(from, box->items * job->from_bytes,
                   type_bytes(type_component(job->header->layout.type)));
    if (!status)
        status = reorder_box(job, box, from, *items);
    free(from);
    return status;
}

static spw_status convert_box(void *argument, uint64_t index, uint64_t count) {
    (void)count;
    const conversion *job = argument;
    box box = nth_box(job, index);
    char *items;
    spw_status status = load_box(job, &box, &items);
    if (!status)
        status = write_box(job, &box, items);
    free(items);
    return status;
}

spw_status convert_range(const storage *from, span range, char *to) {
    encoding coded = from->encoding;
    size_t each = type_bytes(coded.wanted);
    npy_header header = {{.type = coded.stored}, coded.big_endian, false, from->input_offset};
    conversion job = {&from->input,
                      &header,
                      NULL,
                      coded.wanted,
                      type_bytes(coded.stored),
                      each,
                      .rank = 1,
                      .shape = {from->place.bytes / each}};
    spw_status status = SPW_OK;
    for (span part = range; !status && part.begin < range.end; part = (span){part.end, range.end}) {
        part.end = min_u64(part.end, part.begin + BOX_BYTES);
        uint64_t first = part.begin / each, count = divide_up(part.end, each) - first;
        char *items;
        status = load_box(&job, &(box){{first}, {count}, count}, &items);
        if (!status)
            memcpy(to + (part.begin - range.begin), items + part.begin % each, span_bytes(part));
        free(items);
    }
    return status;
}

spw_status convert_file(const file *input, const npy_header *header, spw_type type, storage *into) {
    const layout *layout = &header->layout;
    if (layout->items == 0)
        return SPW_OK;
    conversion job = {input,
                      header,
                      into,
                      type,
                      layout->item_bytes,
                      into->place.bytes / layout->items,
                      .rank = 1,
                      .shape = {layout->items}};
    if (header->fortran_order && layout->rank > 1) {
        job.rank = layout->rank;
        memcpy(job.shape, layout->shape, sizeof job.shape);
    }
    choose_box(&job);
    uint64_t boxes = 1;
    for (size_t d = 0; d < job.rank; d++)
        boxes *= divide_up(job.shape[d], job.box[d]);
    spw_status status = storage_reserve(into);
    if (!status && !into->tier->dry)
        status = workers_run(into->tier->workers, convert_box, &job, boxes, 1);
    if (!status)
        status = file_check_unchanged(input);
    return status ? status : storage_mark_written(into, placement_all(&into->place));
}
