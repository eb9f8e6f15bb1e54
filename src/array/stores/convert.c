/* Bringing an input's elements into the order, byte order and type that kernels use: either all at
 * once into another store, or as a wrapper of the input that converts whatever is read. */
#include <stdlib.h>
#include <string.h>

#include "array/stores/stores.h"
#include "base/types.h"

#define BLOCK_BYTES (256 * KIB)

typedef struct conversion {
    store *input, *into;
    const char *name; /* of the input, for messages */
    encoding from;
    spw_type type;
    size_t from_bytes, to_bytes; /* of one item */
    /* An input in C order counts as having one dimension. */
    size_t rank;
    uint64_t shape[SPW_MAX_RANK], block[SPW_MAX_RANK];
} conversion;

/* A part of the array with some extent in every dimension, which is converted in one go. */
typedef struct array_block {
    uint64_t origin[SPW_MAX_RANK], extent[SPW_MAX_RANK];
    uint64_t items;
} array_block;

/* The dimension that varies `nth` fastest. */
static size_t fastest(const conversion *job, bool fortran, size_t nth) {
    return fortran ? nth : job->rank - 1 - nth;
}

/* Blocks are long along the fastest dimensions of both orders, so that the input is read and the
 * array written in long runs. */
static void choose_block(conversion *job) {
    uint64_t run_bytes = job->rank == 1 ? max_u64(BLOCK_BYTES, job->input->unit_bytes) : 2 * KIB;
    uint64_t run = max_u64(1, run_bytes / job->from_bytes);
    for (int fortran = 0; fortran < 2; fortran++) {
        uint64_t lacking = run;
        for (size_t nth = 0; nth < job->rank; nth++) {
            size_t d = fastest(job, fortran, nth);
            job->block[d] = max_u64(job->block[d], min_u64(job->shape[d], lacking));
            lacking = divide_up(lacking, max_u64(job->block[d], 1));
        }
    }
}

static array_block nth_block(const conversion *job, uint64_t index) {
    array_block result = {.items = 1};
    for (size_t d = 0; d < job->rank; d++) {
        uint64_t along = divide_up(job->shape[d], job->block[d]);
        result.origin[d] = index % along * job->block[d];
        result.extent[d] = min_u64(job->block[d], job->shape[d] - result.origin[d]);
        result.items *= result.extent[d];
        index /= along;
    }
    return result;
}

/* How many of the block's items lie side by side in the whole array. */
static uint64_t run_length(const conversion *job, const array_block *block, bool fortran) {
    uint64_t run = 1;
    for (size_t nth = 0; nth < job->rank; nth++) {
        size_t d = fastest(job, fortran, nth);
        run *= block->extent[d];
        if (block->extent[d] < job->shape[d])
            break;
    }
    return run;
}

/* Where the block's item number `index` lies in the whole array. The block and the array are
 * counted in the same order. */
static uint64_t position_of(const conversion *job, const array_block *block, bool fortran,
                            uint64_t index) {
    uint64_t position = 0, stride = 1;
    for (size_t nth = 0; nth < job->rank; nth++) {
        size_t d = fastest(job, fortran, nth);
        // NOLINTNEXTLINE(clang-analyzer-core.DivideZero): a block has items in every dimension.
        position += (block->origin[d] + index % block->extent[d]) * stride;
        index /= block->extent[d];
        stride *= job->shape[d];
    }
    return position;
}

/* Reads the block from the input, which is in Fortran order, or writes it to the array, which is in
 * C order. `items` holds the block alone, in the same order. */
static spw_status copy_block(const conversion *job, const array_block *block, bool reads,
                             char *items) {
    uint64_t run = run_length(job, block, reads), each = reads ? job->from_bytes : job->to_bytes;
    spw_status status = SPW_OK;
    for (uint64_t i = 0; !status && i < block->items; i += run) {
        uint64_t begin = position_of(job, block, reads, i) * each;
        strided_span bytes = strided_of((span){begin, begin + run * each});
        status = reads ? store_get(job->input, bytes, items + i * each)
                       : store_put(job->into, bytes, items + i * each);
    }
    return status;
}

/* A loop for each width lets the compiler swap several values at once. */
#define SWAP_ALL(bits)                                                                             \
    for (uint64_t at = 0; at < bytes; at += (bits) / 8) {                                          \
        uint##bits##_t value;                                                                      \
        memcpy(&value, values + at, sizeof value);                                                 \
        value = __builtin_bswap##bits(value);                                                      \
        memcpy(values + at, &value, sizeof value);                                                 \
    }

static void swap_bytes(char *values, uint64_t bytes, spw_type type) {
    const size_t width = type_bytes(type_component(type));
    if (width == 2) {
        SWAP_ALL(16)
    } else if (width == 4) {
        SWAP_ALL(32)
    } else if (width == 8) {
        SWAP_ALL(64)
    }
}

static spw_status cast_item(const conversion *job, const char *from, char *to) {
    spw_type from_type = type_component(job->from.type), to_type = type_component(job->type);
    for (size_t part = 0; part < job->from_bytes / type_bytes(from_type); part++) {
        number value = number_load(from_type, from + part * type_bytes(from_type));
        if (!number_store(value, to_type, to + part * type_bytes(to_type)))
            return fail(SPW_ERROR_FILE, "cannot cast %s: it holds %.17g, which %s cannot",
                        job->name, number_as_real(value), type_name(to_type));
    }
    return SPW_OK;
}

#define CAST_ALL(from_type, to_type)                                                               \
    for (uint64_t i = 0; i < count; i++)                                                           \
    ((to_type *)to)[i] = (to_type)((const from_type *)from)[i]

#define CASE_OF_CAST(name, from_type)                                                              \
    case SPW_TYPE_##name:                                                                          \
        if (job->type == SPW_TYPE_FLOAT32)                                                         \
            CAST_ALL(from_type, float);                                                            \
        else                                                                                       \
            CAST_ALL(from_type, double);                                                           \
        return true

/* The usual casts, of a detector's numbers to floats, cannot fail and so need no check of each
 * item. Returns whether this is one of them. */
static bool cast_quickly(const conversion *job, uint64_t count, const void *from, void *to) {
    if (job->rank != 1 || (job->type != SPW_TYPE_FLOAT32 && job->type != SPW_TYPE_FLOAT64))
        return false;
    switch (job->from.type) {
        CASE_OF_CAST(UINT8, uint8_t);
        CASE_OF_CAST(INT16, int16_t);
        CASE_OF_CAST(UINT16, uint16_t);
        CASE_OF_CAST(INT32, int32_t);
        CASE_OF_CAST(UINT32, uint32_t);
        CASE_OF_CAST(FLOAT32, float);
    default:
        return false;
    }
}

/* Walks the block in C order, while `source` follows through its Fortran order. */
static spw_status reorder_block(const conversion *job, const array_block *block, const char *from,
                                char *to) {
    uint64_t index[SPW_MAX_RANK] = {0}, stride[SPW_MAX_RANK] = {1}, source = 0;
    for (size_t d = 1; d < job->rank; d++)
        stride[d] = stride[d - 1] * block->extent[d - 1];
    for (uint64_t i = 0; i < block->items; i++, to += job->to_bytes) {
        if (job->type == job->from.type)
            memcpy(to, from + source * job->from_bytes, job->to_bytes);
        else if (cast_item(job, from + source * job->from_bytes, to))
            return SPW_ERROR_FILE;
        for (size_t d = job->rank; d-- > 0;) {
            source += stride[d];
            if (++index[d] < block->extent[d])
                break;
            source -= index[d] * stride[d];
            index[d] = 0;
        }
    }
    return SPW_OK;
}

/* The caller frees `items`, whether or not this fails. */
static spw_status load_block(const conversion *job, const array_block *block, char **items) {
    char *from = calloc(block->items, job->from_bytes);
    *items = calloc(block->items, job->to_bytes);
    spw_status status = from && *items ? copy_block(job, block, true, from) : fail_no_memory();
    if (!status && job->from.big_endian)
        swap_bytes(from, block->items * job->from_bytes, job->from.type);
    if (!status && !cast_quickly(job, block->items, from, *items))
        status = reorder_block(job, block, from, *items);
    free(from);
    return status;
}

static spw_status convert_block(void *argument, uint64_t index, uint64_t count) {
    (void)count;
    const conversion *job = argument;
    array_block block = nth_block(job, index);
    char *items;
    spw_status status = load_block(job, &block, &items);
    if (!status)
        status = copy_block(job, &block, false, items);
    free(items);
    return status;
}

static conversion conversion_of(store *input, const char *name, encoding from,
                                const layout *layout) {
    conversion job = {input, .name = name, .from = from, .type = layout->type, .rank = 1};
    job.to_bytes = layout->item_bytes;
    job.from_bytes = from.type == layout->type ? job.to_bytes : type_bytes(from.type);
    job.shape[0] = layout->items;
    if (from.fortran_order && layout->rank > 1) {
        job.rank = layout->rank;
        memcpy(job.shape, layout->shape, sizeof job.shape);
    }
    return job;
}

spw_status convert_store(store *input, const char *name, encoding encoding, const layout *layout,
                         store *into, workers *threads) {
    conversion job = conversion_of(input, name, encoding, layout);
    job.into = into;
    choose_block(&job);
    uint64_t blocks = 1;
    for (size_t d = 0; d < job.rank; d++)
        blocks *= divide_up(job.shape[d], max_u64(job.block[d], 1));
    spw_status status =
        into->is_dry ? SPW_OK : workers_run(threads, convert_block, &job, blocks, 1);
    return status ? status : store_check_unchanged(input);
}

typedef struct converting_store {
    store base;
    conversion job;
    char name[];
} converting_store;

/* Whole items that keep their type need no buffer. */
static spw_status read_swapped(const conversion *job, span bytes, char *to) {
    spw_status status = store_get(job->input, strided_of(bytes), to);
    if (!status && job->from.big_endian)
        swap_bytes(to, span_bytes(bytes), job->type);
    return status;
}

static spw_status read_converted(store *base, strided_span bytes, char *to) {
    const conversion *job = &((converting_store *)base)->job;
    size_t each = job->to_bytes;
    spw_status status = SPW_OK;
    for (uint64_t i = 0; i < bytes.count; i++)
        for (span rest = strided_at(bytes, i); !status && !span_is_empty(rest);) {
            uint64_t length = min_u64(span_bytes(rest), BLOCK_BYTES), first = rest.begin / each;
            uint64_t count = divide_up(rest.begin + length, each) - first;
            char *items = NULL;
            if (job->type == job->from.type && first * each == rest.begin && count * each == length)
                status = read_swapped(job, (span){rest.begin, rest.begin + length}, to);
            else
                status = load_block(job, &(array_block){{first}, {count}, count}, &items);
            if (!status && items)
                memcpy(to, items + rest.begin % each, length);
            free(items);
            to += length;
            rest.begin += length;
        }
    return status;
}

static spw_status check_source(store *self) {
    return store_check_unchanged(self->source);
}

spw_status converting_store_wrap(store **input, const char *name, encoding encoding,
                                 const layout *layout) {
    static const store_hooks hooks = {read_converted, .check_unchanged = check_source};
    conversion job = conversion_of(*input, name, encoding, layout);
    uint64_t unit_bytes = divide_up(job.input->unit_bytes, job.from_bytes) * job.to_bytes;
    size_t name_bytes = strlen(name) + 1;
    converting_store *self = store_allocate(
        sizeof *self + name_bytes,
        (store){&hooks, layout->bytes, unit_bytes, .is_thread_safe = true, .source = job.input});
    *input = (store *)self;
    if (!self)
        return fail_no_memory();
    self->job = job;
    self->job.name = memcpy(self->name, name, name_bytes);
    return SPW_OK;
}
