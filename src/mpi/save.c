/* Saving arrays, all or none. The first rank opens an atomic file for each output, every rank
 * writes its part into that file, and the first rank commits them all. */
#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/atomic_file.h"
#include "base/formats.h"
#include "mpi/job.h"

/* What the first rank tells the others about an output. */
typedef struct shared_file {
    char temporary[PATH_MAX]; /* "" for a pipe or a device, which the first rank writes alone */
    size_t header_bytes;
} shared_file;

typedef struct saving {
    spw_mpi *job;
    const spw_output *outputs;
    size_t count;
    atomic_file *files; /* open on the first rank only */
    shared_file *shared;
} saving;

static bool check_opened(spw_mpi *job, spw_status status) {
    if (status == SPW_ERROR_FILE && errno == ENOENT)
        set_message("%s; its folder must exist, and be shared by all ranks", current_message());
    return job_check_own(job, status);
}

static spw_status check_distinct(const saving *self, size_t index) {
    const char *destination = self->files[index].destination;
    const char *no_dataset = "";
    for (size_t i = 0; *destination && i < index; i++)
        if (same_string(self->files[i].destination, destination))
            return datasets_check_distinct(no_dataset, no_dataset, self->outputs[index].path);
    return SPW_OK;
}

static void check_destination(const saving *self, size_t index) {
    spw_mpi *job = self->job;
    const spw_output *output = &self->outputs[index];
    uint64_t bytes = spw_array_description(output->array)->bytes;
    char *destination = self->files[index].destination;
    if (job_check_own(job, format_check_array(output->path, "", output->format, bytes)) &&
        job_check_own(job, format_check_in_parts(output->path, output->format)) &&
        check_opened(job, atomic_file_find(output->path, destination)) &&
        job_check_own(job, check_distinct(self, index)))
        job_check_own(job, format_check_array(output->path, destination, output->format, bytes));
}

static void create_file(spw_mpi *job, const spw_output *output, atomic_file *file,
                        shared_file *shared) {
    size_t *bytes = &shared->header_bytes;
    if (!check_opened(job, atomic_file_open(output->path, true, file)))
        return;
    memcpy(shared->temporary, file->temporary, PATH_MAX);
    if (!job_check(job, spw_output_header(output, NULL, 0, bytes)))
        return;
    char *header = malloc(*bytes + 1);
    if (!header)
        job_lacks_memory(job);
    else if (job_check(job, spw_output_header(output, header, *bytes, bytes)) &&
             job_check_own(job, file_write(&file->file, 0, header, *bytes)))
        job_check_own(job, file_sync(&file->file));
    free(header);
}

static void copy_out(spw_mpi *job, const file *to, spw_array *from, spw_span bytes,
                     int64_t offset) {
    for (int64_t at = bytes.begin; at < bytes.end && job_goes_on(job); at += CHUNK_BYTES) {
        uint64_t count = (uint64_t)min_i64(bytes.end - at, CHUNK_BYTES);
        if (job_check(job, spw_array_read(from, (uint64_t)at, count, job->outgoing)))
            job_check_own(
                job, file_write(to, (uint64_t)(offset + (at - bytes.begin)), job->outgoing, count));
        job->figures.bytes_saved += count;
    }
}

static spw_span even_share(const spw_mpi *job, spw_span all) {
    return (spw_span){all.begin + share_start(job, signed_length(all), job->info.rank),
                      all.begin + share_start(job, signed_length(all), job->info.rank + 1)};
}

/* A rank writes the bytes that it owns, and an even share of those that no launch wrote. */
static void write_layer(spw_mpi *job, const file *to, const rank_array *local, int64_t layer,
                        int64_t header) {
    spw_span rest = {0, local->use.layer_bytes}, share = even_share(job, rest);
    int64_t start = layer * local->use.layer_bytes;
    int64_t in_slice = layer * signed_length(local->slice.bytes) - local->slice.bytes.begin;
    while (signed_length(rest)) {
        owned_span held = rank_array_owner(local, rest);
        spw_span unwritten = signed_shift(signed_overlap(held.bytes, share), start);
        if (held.rank == job->info.rank)
            copy_out(job, to, local->slice.array, signed_shift(held.bytes, in_slice),
                     header + start + held.bytes.begin);
        else if (held.rank == NOBODY)
            copy_out(job, to, local->array, unwritten, header + unwritten.begin);
        rest.begin = held.bytes.end;
    }
}

static void write_part(spw_mpi *job, const spw_output *output, const shared_file *shared) {
    file part;
    int descriptor = open(shared->temporary, O_WRONLY | O_CLOEXEC);
    if (!check_opened(job, file_adopt(descriptor, "write", output->path, &part)))
        return;
    const rank_array *local = rank_array_find(job, output->array);
    int64_t header = (int64_t)shared->header_bytes;
    spw_span rest = {0, (int64_t)spw_array_description(output->array)->bytes};
    for (int64_t layer = 0; local && local->owner_count && layer < local->use.layers; layer++) {
        write_layer(job, &part, local, layer, header);
        rest.begin += local->use.layer_bytes;
    }
    rest = even_share(job, rest);
    copy_out(job, &part, output->array, rest, header + rest.begin);
    if (!job->status)
        job_check_own(job, file_sync(&part));
    job_check_own(job, file_close_checked(&part));
}

static void remove_if_failed(const saving *self) {
    for (size_t i = 0; self->job->status && i < self->count; i++)
        if (self->shared[i].temporary[0])
            (void)unlink(self->shared[i].temporary);
}

/* A rank that has failed removes the files before it waits for the others: if one of them has died,
 * the rest are about to be killed. */
static bool end_stage(const saving *self) {
    remove_if_failed(self);
    bool agreed = ranks_agree(self->job, STAGE_SAVE + (self->count << 8), NULL);
    remove_if_failed(self);
    return agreed;
}

/* Any rank may still fail or be interrupted while the first renames, so the old files are kept
 * until all have agreed once more. */
static void commit(const saving *self) {
    spw_mpi *job = self->job;
    size_t count = job->info.rank == 0 ? self->count : 0;
    for (size_t i = 0; !job->status && i < count; i++)
        if (!self->shared[i].temporary[0])
            job_check(job, spw_arrays_save(&self->outputs[i], 1));
    undo_log replaced = {0};
    for (size_t i = 0; !job->status && i < count; i++)
        if (job_check_own(job, undo_log_keep(&replaced, self->outputs[i].path)))
            job_check_own(job, atomic_files_commit(&self->files[i], 1));
    bool agreed = end_stage(self);
    set_message("%s", job->message);
    if (!undo_log_finish(&replaced, !agreed))
        copy_string(job->message, sizeof job->message, current_message());
}

static void save(const saving *self) {
    spw_mpi *job = self->job;
    for (size_t i = 0; !job->status && i < self->count; i++)
        if (self->files[i].destination[0])
            create_file(job, &self->outputs[i], &self->files[i], &self->shared[i]);
    if (!end_stage(self))
        return;
    for (size_t i = 0; i < self->count; i++) {
        MPI_Bcast(&self->shared[i], sizeof(shared_file), MPI_BYTE, 0, job->all);
        rank_array *local = rank_array_find(job, self->outputs[i].array);
        if (local && (local->accumulating || !self->shared[i].temporary[0]))
            rank_array_gather(job, local);
    }
    /* A rank that failed while gathering has sent nothing of worth. */
    if (!end_stage(self))
        return;
    for (size_t i = 0; !job->status && i < self->count; i++)
        if (self->shared[i].temporary[0])
            write_part(job, &self->outputs[i], &self->shared[i]);
    if (end_stage(self))
        commit(self);
}

spw_status spw_mpi_save(spw_mpi *self, const spw_output *outputs, size_t count) {
    if (!self)
        return SPW_ERROR_ARGUMENT;
    bool complete = true;
    for (size_t i = 0; complete && i < count; i++)
        complete = outputs && outputs[i].array && outputs[i].path;
    if (!complete)
        job_check_own(self, fail(SPW_ERROR_ARGUMENT, "each output needs an array and a path"));
    saving work = {self, outputs, count, calloc(count + 1, sizeof(atomic_file)),
                   calloc(count + 1, sizeof(shared_file))};
    if (!work.files || !work.shared)
        job_lacks_memory(self);
    bool is_ready = complete && work.files && work.shared;
    for (size_t i = 0; is_ready && self->info.rank == 0 && !self->status && i < count; i++)
        check_destination(&work, i);
    self->busy = true;
    passes_run(self, 0);
    if (job_finish(self) && is_ready)
        save(&work);
    self->busy = false;
    for (size_t i = 0; work.files && i < count; i++)
        atomic_file_close(&work.files[i]);
    free(work.files);
    free(work.shared);
    return self->status;
}
