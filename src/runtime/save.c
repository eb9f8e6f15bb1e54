/* Saving arrays: several at once, all or none, or one as a snapshot from within a pass. */
#include <stdlib.h>
#include <string.h>

#include "array/array_file.h"
#include "base/formats.h"
#include "runtime/runtime.h"

static spw_status check_format(const spw_output *output, const char *destination) {
    return format_check_array(output->path, destination, output->format,
                              output->array->layout.bytes);
}

static void note_unknown_name(const spw_output *output) {
    if (output->format == SPW_FORMAT_BY_NAME && format_of_name(output->path).kind == FILE_UNKNOWN)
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

static spw_status compute(const spw_output *outputs, size_t count) {
    spw_array **arrays = calloc(count, sizeof(spw_array *));
    if (!arrays)
        return fail_no_memory();
    for (size_t i = 0; i < count; i++)
        arrays[i] = outputs[i].array;
    spw_status status = chain_download(outputs[0].array->context, arrays, count, SPW_ACCESS_READ);
    free(arrays);
    return status;
}

static spw_status open_output(const spw_output *output, atomic_file *files, size_t index) {
    const char *destination = files[index].destination;
    spw_status status = atomic_file_open(output->path, false, &files[index]);
    if (status || !*destination)
        return status;
    status = atomic_files_check_distinct(files, index, output->path);
    if (!status)
        status = check_format(output, destination);
    if (!status)
        note_unknown_name(output);
    return status;
}

spw_status spw_arrays_save(const spw_output *outputs, size_t count) {
    spw_status status = check_outputs(outputs, count);
    for (size_t i = 0; !status && i < count; i++)
        status = delegate_settle(outputs[i].array->context, outputs[i].array, SPW_ACCESS_READ);
    if (status || count == 0)
        return status;
    spw_context *context = outputs[0].array->context;
    if (!context_has_values(context))
        return compute(outputs, count);
    atomic_file *files = calloc(count, sizeof *files);
    if (!files)
        return fail_no_memory();
    /* Opened first, so that a wrong path does not cost the whole computation. */
    for (size_t i = 0; !status && i < count; i++)
        status = open_output(&outputs[i], files, i);
    if (!status)
        status = compute(outputs, count);
    for (size_t i = 0; !status && i < count; i++)
        status = array_file_write(&files[i], outputs[i].format, &outputs[i].array->layout,
                                  &outputs[i].array->state, context_proceed, context);
    /* Sealing a large file takes long, and this is the caller's last chance to stop. */
    if (!status)
        status = context_proceed(context);
    if (!status)
        status = atomic_files_commit(files, count);
    for (size_t i = 0; i < count; i++)
        atomic_file_close(&files[i]);
    free(files);
    return status;
}

spw_status spw_array_save(spw_array *array, const char *path) {
    return spw_arrays_save(&(spw_output){array, path, SPW_FORMAT_BY_NAME}, 1);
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

/* ---- Snapshots */

struct spw_snapshot {
    spw_snapshot *next;
    spw_array *source; /* is charged with the copy's traffic; NULL once it has gone */
    spw_array *copy;
    spw_format format;
    atomic_file file;
};

/* A pipe or a device must get its bytes in order, so its copy is an ordinary array. */
static bool lies_in_file(const spw_snapshot *self) {
    return self->file.destination[0];
}

/* No launch may be waiting to write the copy. */
static void snapshot_free(spw_snapshot *self) {
    if (self->copy && self->source)
        array_take_traffic(self->source, &self->copy->state, false);
    if (self->copy)
        array_free(self->copy);
    atomic_file_close(&self->file);
    free(self);
}

spw_status spw_snapshot_create(const spw_output *output, spw_snapshot **snapshot) {
    spw_status status = check_outputs(output, 1);
    if (status)
        return status;
    spw_context *context = output->array->context;
    if (!snapshot || context->delegate.launch)
        return fail(SPW_ERROR_ARGUMENT,
                    "a snapshot needs room for its handle, and a context without a delegate");
    spw_snapshot *self = calloc(1, sizeof *self);
    if (!self)
        return fail_no_memory();
    self->source = output->array;
    self->format = output->format;
    if (context_has_values(context))
        status = open_output(output, &self->file, 0);
    if (!status)
        status = spw_array_like(self->source, &self->copy);
    if (!status && lies_in_file(self))
        status =
            array_file_back(&self->file, self->format, &self->copy->layout, &self->copy->state);
    if (!status)
        status = spw_array_prefetch(self->copy);
    if (!status && self->copy->layout.bytes)
        status = array_copy_in_pass(self->copy, self->source);
    if (status) {
        snapshot_free(self);
        return status;
    }
    self->next = context->snapshots;
    *snapshot = context->snapshots = self;
    return SPW_OK;
}

spw_status spw_snapshot_save(spw_snapshot *self) {
    if (!self)
        return fail(SPW_ERROR_ARGUMENT, "spw_snapshot_save needs a snapshot");
    spw_array *copy = self->copy;
    spw_context *context = copy->context;
    spw_status status = chain_download(context, &copy, 1, SPW_ACCESS_READ);
    if (!status && context_has_values(context) && !lies_in_file(self))
        status = array_file_write(&self->file, self->format, &copy->layout, &copy->state,
                                  context_proceed, context);
    if (!status)
        status = atomic_files_commit(&self->file, 1);
    spw_snapshot **link = &context->snapshots;
    while (*link != self)
        link = &(*link)->next;
    *link = self->next;
    snapshot_free(self);
    return status;
}

void snapshots_part_with(const spw_array *array) {
    for (spw_snapshot *each = array->context->snapshots; each; each = each->next)
        if (each->source == array)
            each->source = NULL;
}

void snapshots_clear(spw_context *context) {
    while (context->snapshots) {
        spw_snapshot *first = context->snapshots;
        context->snapshots = first->next;
        snapshot_free(first);
    }
}
