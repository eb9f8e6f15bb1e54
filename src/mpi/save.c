/* Saving arrays, all or none: every rank writes its part of a draft, which the first renames. */
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/formats.h"
#include "base/replace.h"
#include "mpi/job.h"

/* The first rank fills it in, and sends it to the others. */
typedef struct draft {
    char destination[PATH_MAX];
    char name[PATH_MAX]; /* empty for what is no plain file; the first rank writes that alone */
    size_t header_bytes;
    int descriptor; /* the first rank's, which marks the file as in use while it has a name */
} draft;

typedef struct writer {
    spw_mpi *job;
    const char *path; /* for messages */
    int descriptor;
} writer;

static bool fail_to_write(const writer *self) {
    const char *advice = errno == ENOSPC || errno == EDQUOT || errno == EFBIG
                             ? "; free some space or use another disk"
                         : errno == ENOENT ? "; its folder must exist, and be shared by all ranks"
                                           : "";
    return job_fail(self->job, SPW_ERROR_FILE, "cannot write %s: %s%s", self->path, strerror(errno),
                    advice);
}

static void put(const writer *self, int64_t offset, const char *from, int64_t bytes) {
    for (int64_t done = 0; !self->job->status && done < bytes;) {
        ssize_t count =
            pwrite(self->descriptor, from + done, (size_t)(bytes - done), offset + done);
        if (count == 0)
            errno = ENOSPC;
        if (count <= 0 && errno != EINTR)
            fail_to_write(self);
        done += greatest(count, 0);
    }
}

/* Network file systems report a full disk only now. */
static void flush(const writer *self) {
    if (!self->job->status && fdatasync(self->descriptor) != 0 && errno != EINVAL)
        fail_to_write(self);
}

static void write_header(const writer *file, const spw_output *output, draft *self) {
    if (!job_check(file->job, spw_output_header(output, NULL, 0, &self->header_bytes)))
        return;
    char *header = malloc(self->header_bytes + 1);
    if (!header)
        job_lacks_memory(file->job);
    else if (job_check(file->job,
                       spw_output_header(output, header, self->header_bytes, &self->header_bytes)))
        put(file, 0, header, (int64_t)self->header_bytes);
    free(header);
}

static bool check_format(spw_mpi *job, const spw_output *output, const char *destination) {
    char refusal[REFUSAL_BYTES];
    spw_status status = format_check_array(output->path, destination, output->format,
                                           spw_array_description(output->array)->bytes, refusal);
    return !status || job_fail(job, status, "%s", refusal);
}

static bool check_destination(const writer *file, const spw_output *output, draft *drafts,
                              size_t index) {
    char *destination = drafts[index].destination;
    if (!check_format(file->job, output, ""))
        return false;
    if (!destination_find(output->path, destination))
        return fail_to_write(file);
    for (size_t i = 0; *destination && i < index; i++)
        if (strcmp(drafts[i].destination, destination) == 0)
            return job_fail(file->job, SPW_ERROR_ARGUMENT,
                            "%s would be written twice; give each output its own file",
                            output->path);
    return check_format(file->job, output, destination);
}

static void draft_create(spw_mpi *job, const spw_output *output, draft *self) {
    self->descriptor = temporary_open_beside(self->destination, true, self->name);
    writer file = {job, output->path, self->descriptor};
    if (file.descriptor < 0) {
        fail_to_write(&file);
        return;
    }
    write_header(&file, output, self);
    flush(&file);
}

static void copy_out(const writer *self, spw_array *from, spw_span bytes, int64_t offset) {
    spw_mpi *job = self->job;
    for (int64_t at = bytes.begin; at < bytes.end && job_goes_on(job); at += CHUNK_BYTES) {
        int64_t count = least(bytes.end - at, CHUNK_BYTES);
        if (job_check(job, spw_array_read(from, (uint64_t)at, (uint64_t)count, job->outgoing)))
            put(self, offset + (at - bytes.begin), job->outgoing, count);
        job->figures.bytes_saved += (uint64_t)count;
    }
}

static spw_span shifted(spw_span bytes, int64_t distance) {
    return (spw_span){bytes.begin + distance, bytes.end + distance};
}

static spw_span even_share(const spw_mpi *job, spw_span all) {
    int rank = job->info.rank, ranks = job->info.ranks;
    return shifted((spw_span){share_start(span_length(all), rank, ranks),
                              share_start(span_length(all), rank + 1, ranks)},
                   all.begin);
}

/* What no launch wrote is dealt evenly. */
static void write_layer(const writer *self, const slab *slab, int64_t layer, int64_t header) {
    spw_span rest = {0, slab->use.layer_bytes}, share = even_share(self->job, rest);
    int64_t start = layer * slab->use.layer_bytes;
    int64_t in_slice = layer * span_length(slab->slice.bytes) - slab->slice.bytes.begin;
    while (span_length(rest)) {
        holding held = owners_find(&slab->owners, rest);
        spw_span unwritten = shifted(span_overlap(held.bytes, share), start);
        if (held.rank == self->job->info.rank)
            copy_out(self, slab->slice.array, shifted(held.bytes, in_slice),
                     header + start + held.bytes.begin);
        else if (held.rank == NOBODY)
            copy_out(self, slab->array, unwritten, header + unwritten.begin);
        rest.begin = held.bytes.end;
    }
}

static void write_part(spw_mpi *job, const spw_output *output, const draft *draft) {
    writer file = {job, output->path, open(draft->name, O_WRONLY | O_CLOEXEC)};
    if (file.descriptor < 0) {
        fail_to_write(&file);
        return;
    }
    const slab *slab = slab_find(job, output->array);
    int64_t header = (int64_t)draft->header_bytes;
    spw_span rest = {0, (int64_t)spw_array_description(output->array)->bytes};
    for (int64_t layer = 0; slab && slab->owners.count && layer < slab->use.layers; layer++) {
        write_layer(&file, slab, layer, header);
        rest.begin += slab->use.layer_bytes;
    }
    rest = even_share(job, rest);
    copy_out(&file, output->array, rest, header + rest.begin);
    flush(&file);
    if (close(file.descriptor) != 0)
        fail_to_write(&file);
}

static void share_draft(spw_mpi *job, const spw_output *output, draft *draft) {
    MPI_Bcast(draft, sizeof *draft, MPI_BYTE, 0, job->all);
    slab *slab = slab_find(job, output->array);
    if (slab && (slab->accumulating || !draft->name[0]))
        slab_gather(job, slab);
}

/* Returns how many of the drafts are in place. */
static size_t commit(spw_mpi *job, const spw_output *outputs, draft *drafts, backup *backups,
                     size_t count) {
    for (size_t i = 0; !job->status && i < count; i++)
        if (!drafts[i].name[0])
            job_check(job, spw_arrays_save(&outputs[i], 1));
    size_t done = 0;
    for (; !job->status && done < count; done++) {
        draft *each = &drafts[done];
        if (!each->name[0])
            continue;
        backup_take(&backups[done], each->destination);
        if (!temporary_commit(each->descriptor, each->name, each->destination)) {
            fail_to_write(&(writer){job, outputs[done].path, -1});
            break;
        }
        (void)close(each->descriptor);
    }
    return done;
}

/* Done before the ranks meet too: if one has died, the others are about to be killed. */
static void remove_if_failed(const spw_mpi *job, const draft *drafts, size_t count) {
    for (size_t i = 0; job->status && i < count; i++)
        if (drafts[i].name[0])
            (void)unlink(drafts[i].name);
}

static bool end_stage(spw_mpi *job, const draft *drafts, size_t count) {
    remove_if_failed(job, drafts, count);
    bool agreed = ranks_agree(job, STAGE_SAVE + (count << 8), NULL);
    remove_if_failed(job, drafts, count);
    return agreed;
}

static void restore(spw_mpi *job, const backup *old, const char *path) {
    size_t length = strlen(job->message);
    if (!backup_restore(old))
        (void)snprintf(job->message + length, sizeof job->message - length,
                       "; %s was written all the same", path);
}

/* Any rank may still fail or be interrupted while the first renames, so the old files are kept
 * until all have agreed once more. */
static void put_in_place(spw_mpi *job, const spw_output *outputs, draft *drafts, size_t count) {
    backup *backups = job->info.rank == 0 ? calloc(count + 1, sizeof *backups) : NULL;
    if (job->info.rank == 0 && !backups)
        job_lacks_memory(job);
    size_t done = backups ? commit(job, outputs, drafts, backups, count) : 0;
    bool agreed = end_stage(job, drafts, count);
    for (size_t i = 0; backups && i < count; i++) {
        if (!agreed && i < done)
            restore(job, &backups[i], outputs[i].path);
        backup_drop(&backups[i]);
    }
    free(backups);
}

static void save(spw_mpi *job, const spw_output *outputs, draft *drafts, size_t count) {
    for (size_t i = 0; i < count; i++)
        share_draft(job, &outputs[i], &drafts[i]);
    /* A rank that failed in that has sent nothing of worth. */
    if (!end_stage(job, drafts, count))
        return;
    for (size_t i = 0; !job->status && i < count; i++)
        if (drafts[i].name[0])
            write_part(job, &outputs[i], &drafts[i]);
    if (end_stage(job, drafts, count))
        put_in_place(job, outputs, drafts, count);
}

static void save_through_drafts(spw_mpi *job, const spw_output *outputs, draft *drafts,
                                size_t count) {
    for (size_t i = 0; job->info.rank == 0 && !job->status && i < count; i++)
        if (drafts[i].destination[0])
            draft_create(job, &outputs[i], &drafts[i]);
    if (end_stage(job, drafts, count))
        save(job, outputs, drafts, count);
    for (size_t i = 0; job->info.rank == 0 && i < count; i++)
        if (drafts[i].name[0])
            (void)close(drafts[i].descriptor);
}

static bool are_complete(const spw_output *outputs, size_t count) {
    for (size_t i = 0; i < count; i++)
        if (!outputs || !outputs[i].array || !outputs[i].path)
            return false;
    return true;
}

spw_status spw_mpi_save(spw_mpi *self, const spw_output *outputs, size_t count) {
    if (!self)
        return SPW_ERROR_ARGUMENT;
    bool complete = are_complete(outputs, count);
    if (!complete)
        job_fail(self, SPW_ERROR_ARGUMENT, "each output needs an array and a path");
    draft *drafts = calloc(count + 1, sizeof *drafts);
    if (!drafts)
        job_lacks_memory(self);
    for (size_t i = 0; drafts && complete && self->info.rank == 0 && !self->status && i < count;
         i++)
        check_destination(&(writer){self, outputs[i].path, -1}, &outputs[i], drafts, i);
    self->busy = true;
    passes_run(self, 0);
    if (job_finish(self) && drafts && complete)
        save_through_drafts(self, outputs, drafts, count);
    self->busy = false;
    free(drafts);
    return self->status;
}
