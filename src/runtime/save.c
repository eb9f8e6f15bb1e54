/* Saving arrays to files and stores, all or none.
 *
 * A snapshot is some arrays on their way to their outputs. An array whose values the host has is
 * written from there. Any other gets a recorded copy whose own store is the output, so that the
 * pass downloads straight into it. spw_arrays_save keeps its arrays, so it brings them to the host
 * and needs no copy. */
#include <stdlib.h>
#include <string.h>

#include "array/array_file.h"
#include "array/stores/stores.h"
#include "base/formats.h"
#include "base/types.h"
#include "runtime/runtime.h"

#define MOST_FETCHED_BYTES MIB

static spw_status check_format(const spw_output *output, const char *destination) {
    return format_check_array(output->path, destination, output->format,
                              output->array->layout.bytes);
}

static void note_unknown_name(const spw_output *output) {
    if (output->format == SPW_FORMAT_BY_NAME && format_of_name(output->path).kind == FILE_UNKNOWN &&
        format_of_array(output->path, output->format) == FILE_NPY)
        note(&output->array->context->notes,
             "the name %s tells no format, so the array is saved as .npy; a name that ends in .bin "
             "or .raw gets raw elements",
             output->path);
}

static spw_status check_outputs(const spw_output *outputs, size_t count) {
    for (size_t i = 0; i < count; i++) {
        if (!outputs || !outputs[i].array || !outputs[i].path)
            return fail(SPW_ERROR_ARGUMENT, "each output needs an array and a path");
        if (outputs[i].array->context != outputs[0].array->context)
            return fail(SPW_ERROR_ARGUMENT, "arrays that are saved together must share a context");
        if (outputs[i].array->acquired)
            return fail(SPW_ERROR_ARGUMENT, "the array for %s is acquired; release it first",
                        outputs[i].path);
        spw_status status = check_format(&outputs[i], "");
        if (status)
            return status;
    }
    return SPW_OK;
}

spw_status spw_output_header(const spw_output *output, void *to, size_t room, size_t *bytes) {
    if (!output || !output->array || !output->path || !bytes || (room && !to))
        return fail(SPW_ERROR_ARGUMENT, "spw_output_header needs an output and room for a size");
    text header = {0};
    spw_status status = check_format(output, "");
    if (!status)
        status = array_file_header(output->path, output->format, &output->array->layout, &header);
    if (!status)
        *bytes = header.length;
    if (!status && header.length && header.length <= room) {
        memcpy(to, header.bytes, header.length);
        note_unknown_name(output);
    }
    text_free(&header);
    return status;
}

/* ---- One array's way to its output */

typedef struct delivery {
    struct delivery *earlier;
    spw_array *source;        /* is charged with the copy's traffic; NULL once it has gone */
    spw_array *copy;          /* NULL if the source is written from the host */
    atomic_file file;         /* closed for a caller's store, and if there is a `shared_file` */
    atomic_file *shared_file; /* of an earlier dataset that goes to the same file; or NULL */
    array_path parts;
    spw_format format;
    store *output; /* NULL in a dry run, and once it is complete */
} delivery;

struct spw_snapshot {
    spw_snapshot *next;
    spw_context *context;
    delivery *latest;
    size_t count;
};

static bool is_pipe(const delivery *self) {
    return self->file.file.name && !self->file.destination[0];
}

/* No launch may be waiting to write the copy. */
static void drop_copy(delivery *self) {
    if (self->copy && self->source)
        array_take_traffic(self->source, &self->copy->state, false);
    if (self->copy && self->copy->state.own == self->output)
        self->copy->state.own = NULL;
    if (self->copy)
        array_free(self->copy);
    self->copy = NULL;
}

static void drop_latest(spw_snapshot *self) {
    delivery *latest = self->latest;
    self->latest = latest->earlier;
    self->count--;
    drop_copy(latest);
    store_close(latest->output);
    atomic_file_close(&latest->file);
    free(latest);
}

static spw_status add_delivery(spw_snapshot *self, spw_array *source) {
    delivery *added = calloc(1, sizeof *added);
    if (!added)
        return fail_no_memory();
    added->earlier = self->latest;
    added->source = source;
    self->latest = added;
    self->count++;
    return SPW_OK;
}

static spw_status open_file(delivery *self, const spw_output *output) {
    const char *destination = self->file.destination;
    const char *path = array_path_split(output->path, output->format, &self->parts);
    spw_status status = atomic_file_open(path, false, &self->file);
    for (delivery *each = self->earlier; !status && *destination && each; each = each->earlier) {
        atomic_file *other = each->shared_file ? each->shared_file : &each->file;
        if (same_string(other->destination, destination)) {
            status =
                datasets_check_distinct(each->parts.dataset, self->parts.dataset, output->path);
            self->shared_file = other;
        }
    }
    if (!status && *destination)
        status = check_format(output, destination);
    if (!status && *destination)
        note_unknown_name(output);
    if (self->shared_file)
        atomic_file_close(&self->file);
    return status;
}

static spw_status start_output(delivery *self, const char *path, const spw_array *array) {
    return array_file_create(self->shared_file ? self->shared_file : &self->file, path,
                             self->format, &array->context->tier, &array->layout, &self->output);
}

/* On failure, nothing is added. */
static spw_status add_file(spw_snapshot *self, const spw_output *output) {
    spw_status status = add_delivery(self, output->array);
    if (status || !context_has_values(self->context))
        return status;
    delivery *added = self->latest;
    added->format = output->format;
    status = open_file(added, output);
    /* A pipe gets nothing, not even a header, until its array has been computed. */
    if (!status && (!is_pipe(added) || *added->parts.dataset))
        status = start_output(added, output->path, output->array);
    if (status)
        drop_latest(self);
    return status;
}

/* The host must have the array's values. */
static spw_status write_from_host(delivery *self, spw_array *array) {
    spw_status status = is_pipe(self) ? start_output(self, self->file.file.name, array) : SPW_OK;
    if (!status && self->output)
        status = array_state_save(&array->state, self->output, context_proceed, array->context);
    chunk_cache_end_sweep(array->context->tier.chunks, &array->context->notes);
    return status;
}

/* A pipe must get its bytes in order, so its copy is an ordinary array. */
static spw_status record_copy(delivery *self) {
    spw_status status = spw_array_like(self->source, &self->copy);
    if (status)
        return status;
    if (self->output)
        write_behind_wrap(&self->output, &self->source->context->tier);
    self->copy->state.own = self->output;
    status = spw_array_prefetch(self->copy);
    if (!status)
        status = array_copy_in_pass(self->copy, self->source);
    if (status)
        drop_copy(self);
    return status;
}

/* Without a copy, values that only the device has would need host memory on their way. */
static bool needs_copy(const spw_array *array) {
    const placement *place = &array->state.place;
    return chain_last_writer(array) ||
           (place->dirty.count && !array->state.memory && place->bytes > MOST_FETCHED_BYTES);
}

static spw_status start_latest(spw_snapshot *self) {
    delivery *latest = self->latest;
    const uint64_t launches = self->context->report.launches_recorded;
    spw_status status = array_check_contents(latest->source);
    if (!status && needs_copy(latest->source))
        status = record_copy(latest);
    /* A budget may fit the kernels but not the copy, and then the pass ends here. */
    if (status == SPW_ERROR_DEVICE_MEMORY && self->context->report.launches_recorded == launches)
        status = SPW_OK;
    if (!status && !latest->copy)
        status = chain_download(self->context, &latest->source, 1, SPW_ACCESS_READ);
    if (!status && !latest->copy)
        status = write_from_host(latest, latest->source);
    if (status)
        drop_latest(self);
    return status;
}

/* ---- Ending a snapshot */

/* Every copy is run even after a failure, since none may stay recorded. The latest takes the others
 * along in its pass. */
static spw_status complete_copies(spw_snapshot *self) {
    failure first = {0};
    for (delivery *each = self->latest; each; each = each->earlier)
        if (each->copy)
            failure_keep(&first, chain_download(self->context, &each->copy, 1, SPW_ACCESS_READ));
    return failure_take(&first);
}

static spw_status complete_output(delivery *self) {
    spw_status status = self->copy && is_pipe(self) ? write_from_host(self, self->copy) : SPW_OK;
    drop_copy(self);
    if (!status && self->output && self->output->hooks->commit)
        status = self->output->hooks->commit(self->output);
    store_close(self->output);
    self->output = NULL;
    return status ? status : atomic_file_seal(&self->file);
}

static spw_status commit(spw_snapshot *self, bool may_stop) {
    spw_status status = complete_copies(self);
    for (delivery *each = self->latest; !status && each; each = each->earlier)
        status = complete_output(each);
    /* Sealing a large file takes long, and this is the caller's last chance to stop. */
    if (!status && may_stop && context_has_values(self->context))
        status = context_proceed(self->context);
    atomic_file *files = status ? NULL : calloc(self->count, sizeof *files);
    if (!files)
        return status ? status : fail_no_memory();
    size_t at = self->count;
    for (delivery *each = self->latest; each; each = each->earlier) {
        files[--at] = each->file;
        each->file = (atomic_file){0};
    }
    status = atomic_files_commit(files, self->count);
    for (size_t i = 0; i < self->count; i++)
        atomic_file_close(&files[i]);
    free(files);
    return status;
}

static void drop_all(spw_snapshot *self) {
    while (self->latest)
        drop_latest(self);
}

/* ---- Saving at once */

spw_status spw_arrays_save(const spw_output *outputs, size_t count) {
    spw_status status = check_outputs(outputs, count);
    for (size_t i = 0; !status && i < count; i++)
        status = delegate_settle(outputs[i].array->context, outputs[i].array, SPW_ACCESS_READ);
    if (status || count == 0)
        return status;
    spw_snapshot all = {.context = outputs[0].array->context};
    spw_array **arrays = calloc(count, sizeof(spw_array *));
    delivery **deliveries = calloc(count, sizeof(delivery *));
    status = arrays && deliveries ? SPW_OK : fail_no_memory();
    /* Opened first, so that a wrong path does not cost the whole computation. */
    for (size_t i = 0; !status && i < count; i++) {
        status = add_file(&all, &outputs[i]);
        arrays[i] = outputs[i].array;
        deliveries[i] = all.latest;
    }
    if (!status)
        status = chain_download(all.context, arrays, count, SPW_ACCESS_READ);
    for (size_t i = 0; !status && i < count; i++)
        status = write_from_host(deliveries[i], arrays[i]);
    if (!status)
        status = commit(&all, true);
    drop_all(&all);
    free(deliveries);
    free(arrays);
    return status;
}

spw_status spw_array_save(spw_array *array, const char *path) {
    return spw_arrays_save(&(spw_output){array, path, SPW_FORMAT_BY_NAME}, 1);
}

/* ---- Snapshots */

static spw_status begin(spw_context *context, spw_snapshot **result, spw_snapshot **made) {
    *made = NULL;
    if (!result || context->delegate.launch)
        return fail(SPW_ERROR_ARGUMENT,
                    "a snapshot needs room for its handle, and a context without a delegate");
    if (!(*made = calloc(1, sizeof **made)))
        return fail_no_memory();
    (*made)->context = context;
    return SPW_OK;
}

static spw_status hand_out(spw_status status, spw_snapshot *made, spw_snapshot **result) {
    if (status) {
        free(made);
        return status;
    }
    made->next = made->context->snapshots;
    *result = made->context->snapshots = made;
    return SPW_OK;
}

spw_status spw_snapshot_add(spw_snapshot *self, const spw_output *output) {
    spw_status status = check_outputs(output, 1);
    if (!status && (!self || self->context != output->array->context))
        status =
            fail(SPW_ERROR_ARGUMENT, "spw_snapshot_add needs a snapshot of the array's context");
    if (!status)
        status = add_file(self, output);
    return status ? status : start_latest(self);
}

spw_status spw_snapshot_create(const spw_output *output, spw_snapshot **snapshot) {
    spw_snapshot *self = NULL;
    spw_status status = check_outputs(output, 1);
    if (!status)
        status = begin(output->array->context, snapshot, &self);
    if (!status)
        status = spw_snapshot_add(self, output);
    return hand_out(status, self, snapshot);
}

/* Records come as bytes, which a store may divide in its own way. */
static spw_status check_store(const spw_array *array, const layout *stored) {
    const layout *own = &array->layout;
    if (array->acquired)
        return fail(SPW_ERROR_ARGUMENT, "the array for the store is acquired; release it first");
    if (own->type != stored->type || own->bytes != stored->bytes ||
        (own->type != SPW_TYPE_STRUCT &&
         (own->rank != stored->rank ||
          memcmp(own->shape, stored->shape, own->rank * sizeof *own->shape) != 0)))
        return fail(SPW_ERROR_ARGUMENT,
                    "the array is %s of shape %s, but the store is %s of shape %s; make them agree",
                    type_name(own->type), layout_shape_text(own).text, type_name(stored->type),
                    layout_shape_text(stored).text);
    return SPW_OK;
}

spw_status spw_snapshot_create_in(spw_array *array, const spw_store *given,
                                  spw_snapshot **snapshot) {
    layout stored;
    store *output = NULL;
    spw_snapshot *self = NULL;
    spw_status status =
        context_open_store(array ? array->context : NULL, given, true, &stored, &output);
    if (status || !array)
        return status;
    status = check_store(array, &stored);
    if (!status)
        status = begin(array->context, snapshot, &self);
    if (!status)
        status = add_delivery(self, array);
    if (!status && context_has_values(array->context))
        self->latest->output = output;
    else
        store_close(output);
    return hand_out(status ? status : start_latest(self), self, snapshot);
}

spw_status spw_snapshot_save(spw_snapshot *self) {
    if (!self)
        return fail(SPW_ERROR_ARGUMENT, "spw_snapshot_save needs a snapshot");
    spw_status status = commit(self, false);
    spw_snapshot **link = &self->context->snapshots;
    while (*link != self)
        link = &(*link)->next;
    *link = self->next;
    drop_all(self);
    free(self);
    return status;
}

void snapshots_part_with(const spw_array *array) {
    for (spw_snapshot *snapshot = array->context->snapshots; snapshot; snapshot = snapshot->next)
        for (delivery *each = snapshot->latest; each; each = each->earlier)
            if (each->source == array)
                each->source = NULL;
}

void snapshots_clear(spw_context *context) {
    while (context->snapshots) {
        spw_snapshot *first = context->snapshots;
        context->snapshots = first->next;
        drop_all(first);
        free(first);
    }
}
