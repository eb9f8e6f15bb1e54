/* HDF5 datasets, through the optional module. A contiguous dataset is read and written as a part of
 * a raw file is, and any other through the chunk cache. */
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "array/stores/stores.h"
#include "base/hdf5_module.h"
#include "base/settings.h"

static const char landmark;

/* ---- How the loaded datasets were stored, so that results are stored alike */

struct loaded_dataset {
    loaded_dataset *earlier;
    hdf5_array array;
};

static bool has_shape(const hdf5_array *array, const layout *layout) {
    return array->rank == layout->rank &&
           !memcmp(array->shape, layout->shape, array->rank * sizeof *array->shape);
}

static bool is_stored_alike(const hdf5_storage *a, const hdf5_storage *b) {
    return !memcmp(a->chunk_shape, b->chunk_shape, sizeof a->chunk_shape) &&
           a->filter_count == b->filter_count && !memcmp(a->filters, b->filters, sizeof a->filters);
}

/* Datasets that are alike share an entry, which moves to the front. */
static spw_status remember(host_tier *tier, const hdf5_array *array, layout *layout) {
    loaded_dataset **link = &tier->datasets;
    while (*link && !(has_shape(&(*link)->array, layout) &&
                      is_stored_alike(&(*link)->array.storage, &array->storage)))
        link = &(*link)->earlier;
    loaded_dataset *entry = *link ? *link : calloc(1, sizeof *entry);
    if (!entry)
        return fail_no_memory();
    *link = entry->earlier;
    *entry = (loaded_dataset){tier->datasets, *array};
    layout->origin = tier->datasets = entry;
    return SPW_OK;
}

void loaded_datasets_free(loaded_dataset *latest) {
    for (loaded_dataset *earlier; latest; latest = earlier) {
        earlier = latest->earlier;
        free(latest);
    }
}

static hdf5_storage storage_for(const host_tier *tier, const layout *layout) {
    if (layout->origin && has_shape(&layout->origin->array, layout))
        return layout->origin->array.storage;
    for (const loaded_dataset *each = tier->datasets; each; each = each->earlier)
        if (each->array.storage.chunk_shape[0] && has_shape(&each->array, layout))
            return each->array.storage;
    return (hdf5_storage){0};
}

/* ---- A store that keeps a dataset open while another store moves its bytes */

typedef struct dataset_store {
    store base;
    const hdf5_module *module;
    hdf5_dataset *dataset;
    atomic_file *unfinished; /* the file of an output that has not been committed; or NULL */
} dataset_store;

static spw_status read_source(store *self, strided_span bytes, char *to) {
    return store_get(self->source, bytes, to);
}

static spw_status write_source(store *self, strided_span bytes, const char *from) {
    return store_put(self->source, bytes, from);
}

static spw_status finish(dataset_store *self) {
    hdf5_dataset *dataset = self->dataset;
    store_close(self->base.source);
    self->base.source = NULL;
    self->dataset = NULL;
    return dataset ? self->module->close(dataset) : SPW_OK;
}

static spw_status commit(store *base) {
    dataset_store *self = (dataset_store *)base;
    store *source = base->source;
    spw_status status = source->hooks->commit ? source->hooks->commit(source) : SPW_OK;
    if (!status)
        status = hdf5_status(self->module, finish(self));
    if (!status)
        self->unfinished = NULL;
    return status;
}

static void close_dataset(store *base) {
    dataset_store *self = (dataset_store *)base;
    (void)finish(self);
    if (self->unfinished)
        self->unfinished->is_spoiled = true;
}

/* Takes the dataset over. `source` is NULL if opening it has failed with `status`. */
static spw_status wrap(const hdf5_module *module, hdf5_dataset *dataset, spw_status status,
                       store *source, store **made) {
    static const store_hooks input = {read_source, .close = close_dataset};
    static const store_hooks output = {read_source, write_source, commit, .close = close_dataset};
    dataset_store *self =
        !source ? NULL
                : store_allocate(sizeof *self,
                                 (store){source->hooks->write ? &output : &input, source->bytes,
                                         source->unit_bytes, .is_thread_safe = true,
                                         .writers_queue = source->writers_queue, .source = source});
    if (!self) {
        (void)module->close(dataset);
        return status ? status : fail_no_memory();
    }
    self->module = module;
    self->dataset = dataset;
    *made = &self->base;
    return SPW_OK;
}

static spw_status open_boxes(const hdf5_module *module, const hdf5_opened *opened,
                             const format_request *asked, bool is_output, store **made) {
    const hdf5_array *array = &opened->array;
    const uint64_t *chunk_shape = array->storage.chunk_shape;
    const spw_store hooks = {.size = sizeof hooks,
                             .name = asked->path,
                             .type = array->type,
                             .rank = array->rank,
                             .shape = array->shape,
                             .chunk_shape = chunk_shape[0] ? chunk_shape : NULL,
                             .user = opened->dataset,
                             .read = module->read,
                             .write = module->write};
    store *source = NULL;
    spw_status status = chunked_store_open(asked->tier->chunks, &hooks, is_output, &source);
    return wrap(module, opened->dataset, status, source, made);
}

static spw_status open_plain_output(const hdf5_module *module, const hdf5_opened *opened,
                                    atomic_file *output, const layout *layout, store **made) {
    store *source = NULL;
    spw_status status = lseek(output->file.descriptor, (off_t)opened->offset, SEEK_SET) < 0
                            ? fail_with_errno("write", output->file.name)
                            : raw_store_create(output, layout, &source);
    return wrap(module, opened->dataset, status, source, made);
}

/* ---- The format */

static spw_status open_hdf5(file *input, const format_request *asked, layout *layout,
                            encoding *encoding, store **made) {
    const hdf5_module *module;
    hdf5_opened opened;
    spw_status status = hdf5_module_load(&landmark, input->name, &module);
    /* Python's arrays end at no definite time, so their locks would refuse h5py at random. */
    const bool keeps_lock = current_caller() != SPW_CALLER_PYTHON;
    if (!status)
        status =
            hdf5_status(module, module->open(input->name, asked->dataset, keeps_lock, &opened));
    if (status)
        return status;
    const hdf5_array *array = &opened.array;
    *encoding = (struct encoding){array->type, .big_endian = opened.big_endian};
    if (layout_init(layout, array->type, array->rank, array->shape))
        status = fail(SPW_ERROR_FILE, "cannot load %s: %s", asked->path, current_message());
    if (!status)
        status = remember(asked->tier, array, layout);
    if (!status && !opened.is_plain)
        return open_boxes(module, &opened, asked, false, made);
    if (!status && add_or_max(opened.offset, layout->bytes) > opened.input.bytes)
        status = fail(SPW_ERROR_FILE, "cannot load %s: the file is too short; copy it again",
                      asked->path);
    if (!status)
        return raw_store_open(&opened.input, (span){opened.offset, opened.offset + layout->bytes},
                              made);
    file_close(&opened.input);
    if (opened.dataset)
        (void)module->close(opened.dataset);
    return status;
}

/* The lock keeps out HDF5's own writers, whose changes the copy would lack. */
static spw_status start_file(const hdf5_module *module, atomic_file *output) {
    if (output->keeps_contents)
        return SPW_OK;
    spw_status status = atomic_file_open_old(output);
    if (status || !output->old.name)
        return status;
    status = hdf5_lock(&output->old);
    if (status || module->compact(&output->file, &output->old))
        return status;
    return ftruncate(output->file.descriptor, 0) == 0 ? file_copy(&output->file, &output->old)
                                                      : fail_with_errno("write", output->file.name);
}

static spw_status create_hdf5(atomic_file *output, const format_request *asked,
                              const layout *layout, store **made) {
    hdf5_array array = {layout->type, layout->rank, .storage = storage_for(asked->tier, layout)};
    memcpy(array.shape, layout->shape, sizeof array.shape);
    const hdf5_module *module;
    hdf5_opened opened;
    spw_status status = hdf5_module_load(&landmark, asked->path, &module);
    if (!status)
        status =
            hdf5_check_output(module, asked->path, output->destination, &array, layout->item_bytes);
    if (!status)
        status = start_file(module, output);
    if (status)
        return status;
    status = hdf5_status(module, module->create(&output->file, asked->dataset, &array, &opened));
    if (!status)
        status = opened.is_plain ? open_plain_output(module, &opened, output, layout, made)
                                 : open_boxes(module, &opened, asked, true, made);
    if (status)
        output->is_spoiled = true;
    else
        ((dataset_store *)*made)->unfinished = output;
    return status;
}

const array_format hdf5_format = {open_hdf5, create_hdf5, NULL};
