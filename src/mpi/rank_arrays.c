/* The arrays as this rank has them: which rank owns which bytes, and moving them between ranks. */
#include <stdlib.h>
#include <string.h>

#include "mpi/job.h"

rank_array *rank_array_find(const spw_mpi *job, const spw_array *array) {
    rank_array *each = job->arrays;
    while (each && each->array != array)
        each = each->next;
    return each;
}

rank_array *rank_array_for(spw_mpi *job, spw_array *array) {
    rank_array *self = rank_array_find(job, array);
    if (!self && (self = malloc(sizeof *self))) {
        *self = (rank_array){job->arrays, array, .use.whole = true};
        job->arrays = self;
    }
    return self;
}

void rank_array_drop_slice(spw_mpi *job, rank_array *self) {
    spw_array *slice = self->slice.array;
    self->slice = (array_slice){0};
    job_check(job, spw_array_destroy(slice));
}

void rank_array_forget(spw_mpi *job, rank_array *self) {
    rank_array **link = &job->arrays;
    while (*link != self)
        link = &(*link)->next;
    *link = self->next;
    rank_array_drop_slice(job, self);
    combiner_finish(&self->combiner);
    free(self->owners);
    free(self);
}

/* ---- Owners */

static size_t first_ending_after(const rank_array *self, int64_t byte) {
    size_t low = 0, high = self->owner_count;
    while (low < high) {
        size_t middle = low + (high - low) / 2;
        if (self->owners[middle].bytes.end > byte)
            high = middle;
        else
            low = middle + 1;
    }
    return low;
}

bool rank_array_assign(rank_array *self, owned_span taken) {
    if (!signed_length(taken.bytes))
        return true;
    /* An assignment inside a span makes three spans of it, so there must be room for two more. */
    owned_span *all =
        room_for_one(self->owners, self->owner_count + 1, &self->owner_capacity, sizeof *all);
    if (!all)
        return false;
    self->owners = all;
    owned_span replacements[3];
    size_t first = first_ending_after(self, taken.bytes.begin), end = first, count = 0;
    while (end < self->owner_count && all[end].bytes.begin < taken.bytes.end)
        end++;
    if (first < end && all[first].bytes.begin < taken.bytes.begin)
        replacements[count++] =
            (owned_span){{all[first].bytes.begin, taken.bytes.begin}, all[first].rank};
    replacements[count++] = taken;
    if (first < end && all[end - 1].bytes.end > taken.bytes.end)
        replacements[count++] =
            (owned_span){{taken.bytes.end, all[end - 1].bytes.end}, all[end - 1].rank};
    memmove(all + first + count, all + end, (self->owner_count - end) * sizeof *all);
    memcpy(all + first, replacements, count * sizeof *all);
    self->owner_count = self->owner_count - (end - first) + count;
    return true;
}

owned_span rank_array_owner(const rank_array *self, spw_span bytes) {
    size_t index = first_ending_after(self, bytes.begin);
    if (index == self->owner_count)
        return (owned_span){bytes, NOBODY};
    owned_span next = self->owners[index];
    if (next.bytes.begin > bytes.begin)
        return (owned_span){{bytes.begin, min_i64(bytes.end, next.bytes.begin)}, NOBODY};
    return (owned_span){signed_overlap(bytes, next.bytes), next.rank};
}

/* ---- Exchanging owned bytes */

/* Both do nothing once the job has failed, so that the rank still takes part in the messages. */
static bool read_bytes(spw_mpi *job, spw_array *array, int64_t at, int64_t bytes, char *to) {
    return !job->status && job_check(job, spw_array_read(array, (uint64_t)at, (uint64_t)bytes, to));
}

static void write_bytes(spw_mpi *job, spw_array *array, int64_t at, int64_t bytes,
                        const char *from) {
    if (!job->status)
        job_check(job, spw_array_write(array, (uint64_t)at, (uint64_t)bytes, from));
}

/* Goes through what one rank owns of the wanted bytes, layer by layer. Sender and receiver go the
 * same way, so messages need no labels. */
typedef struct owned_cursor {
    const rank_array *local;
    int owner;
    spw_span wanted;
    bool only_past_ends; /* of a periodic array, since the slice has its other bytes already */
    int64_t layer, passed;
} owned_cursor;

/* A byte is owned at its true place in the layer, but may be wanted some periods away. */
typedef struct owned_piece {
    int64_t layer, owned_at, wanted_at, bytes;
} owned_piece;

static bool next_piece(owned_cursor *self, int64_t most, owned_piece *found) {
    const spw_use *use = &self->local->use;
    while (most && signed_length(self->wanted) && self->layer < use->layers) {
        int64_t at = self->wanted.begin + self->passed, begin = modulo_i64(at, use->layer_bytes);
        int64_t end = min_i64(use->layer_bytes, begin + (self->wanted.end - at));
        owned_span held = rank_array_owner(self->local, (spw_span){begin, end});
        bool taken = held.rank == self->owner && !(self->only_past_ends && at == begin);
        *found = (owned_piece){self->layer, begin, at, signed_length(held.bytes)};
        if (taken)
            found->bytes = min_i64(found->bytes, most);
        self->passed = (self->passed + found->bytes) % signed_length(self->wanted);
        self->layer += self->passed == 0;
        if (taken)
            return true;
    }
    return false;
}

static int64_t offset_in(array_slice self, int64_t layer, int64_t at) {
    return layer * signed_length(self.bytes) + at - self.bytes.begin;
}

/* The size of the cursor's next chunk. */
static int chunk_bytes(owned_cursor way) {
    int64_t done = 0;
    for (owned_piece each; next_piece(&way, CHUNK_BYTES - done, &each);)
        done += each.bytes;
    return (int)done;
}

/* These two move the cursor on by one chunk. The first returns the size of that chunk. */
static int pack(spw_mpi *job, owned_cursor *way, array_slice from, char *chunk) {
    int64_t done = 0;
    for (owned_piece each; next_piece(way, CHUNK_BYTES - done, &each); done += each.bytes)
        read_bytes(job, from.array, offset_in(from, each.layer, each.owned_at), each.bytes,
                   chunk + done);
    return (int)done;
}

static void unpack(spw_mpi *job, owned_cursor *way, array_slice to, const char *chunk) {
    int64_t done = 0;
    for (owned_piece each; next_piece(way, CHUNK_BYTES - done, &each); done += each.bytes)
        write_bytes(job, to.array, offset_in(to, each.layer, each.wanted_at), each.bytes,
                    chunk + done);
}

/* Copies what this rank owns of the wanted bytes out of its slice. */
static void copy_own(spw_mpi *job, const rank_array *self, spw_span wanted, array_slice to) {
    owned_cursor out = {self, job->info.rank, wanted,
                        .only_past_ends = self->slice.array == to.array};
    for (owned_cursor in = out; pack(job, &out, self->slice, job->outgoing);)
        unpack(job, &in, to, job->outgoing);
}

/* Each rank's nth send meets its receiver's nth receive, so no rank can wait for ever. A receive
 * names the exact size, so that MPI refuses a longer message. */
static void trade(spw_mpi *job, const rank_array *local, int receiver, int sender, array_slice to) {
    owned_cursor out = {local, job->info.rank, .wanted = job->wanted[receiver]};
    owned_cursor in = {local, sender, .wanted = job->wanted[job->info.rank]};
    for (;;) {
        int sent = pack(job, &out, local->slice, job->outgoing), expected = chunk_bytes(in);
        if (!sent && !expected)
            return;
        MPI_Sendrecv(job->outgoing, sent, MPI_BYTE, sent ? receiver : MPI_PROC_NULL, TAG_BYTES,
                     job->incoming, expected, MPI_BYTE, expected ? sender : MPI_PROC_NULL,
                     TAG_BYTES, job->all, MPI_STATUS_IGNORE);
        unpack(job, &in, to, job->incoming);
        job->figures.bytes_sent += (uint64_t)sent;
        job->figures.bytes_received += (uint64_t)expected;
    }
}

void rank_array_exchange(spw_mpi *job, const rank_array *local, spw_span wanted, array_slice to) {
    int rank = job->info.rank, ranks = job->info.ranks;
    MPI_Allgather(&wanted, 2, MPI_INT64_T, job->wanted, 2, MPI_INT64_T, job->all);
    copy_own(job, local, wanted, to);
    for (int distance = 1; distance < ranks; distance++)
        trade(job, local, (rank + distance) % ranks, (rank + ranks - distance) % ranks, to);
}

void rank_array_resize(spw_mpi *job, rank_array *self, spw_span bytes) {
    const spw_use *use = &self->use;
    spw_span before = self->slice.bytes;
    array_slice resized = {NULL, signed_length(bytes) ? bytes : (spw_span){0, 0}};
    if (job->status || (resized.bytes.begin == before.begin && resized.bytes.end == before.end))
        return;
    if (signed_length(bytes) &&
        !job_check(job, spw_array_slice(self->array, use->layers, use->layer_bytes, bytes,
                                        &resized.array)))
        return;
    copy_own(job, self, signed_overlap(before, (spw_span){0, use->layer_bytes}), resized);
    rank_array_drop_slice(job, self);
    self->slice = resized;
    uint64_t total = 0;
    for (const rank_array *each = job->arrays; each; each = each->next)
        total += (uint64_t)each->use.layers * signed_bytes(each->slice.bytes);
    job->figures.peak_slab_bytes = max_u64(job->figures.peak_slab_bytes, total);
}

/* ---- Accumulators
 *
 * MPI only carries the bytes, because its operators cannot be trusted: MPICH 4.0 compares unsigned
 * integers as signed, Open MPI 4.1 saturates sums of 8 and 16 bits, and the standard says nothing
 * of NaN or of the sign of zero. */

void rank_array_start_accumulating(spw_mpi *job, rank_array *self) {
    int64_t total = self->use.layer_bytes;
    self->accumulating = true;
    self->combiner = combiner_make(self->use.type, self->use.reduction, (size_t)total);
    bool clears = self->combiner.start == START_FROM_ZEROS;
    /* The copies replace the array, so the first rank's has to keep a sum's starting value. */
    if ((clears && job->info.rank == 0) || !combiner_needs_start(&self->combiner, START_FROM_ARRAY))
        return;
    for (int64_t at = 0; at < total; at += CHUNK_BYTES) {
        int64_t bytes = min_i64(total - at, CHUNK_BYTES);
        if ((clears || read_bytes(job, self->array, at, bytes, job->outgoing)) &&
            !combiner_start(&self->combiner, job->outgoing, (size_t)at, (size_t)bytes))
            job_lacks_memory(job);
        if (clears)
            write_bytes(job, self->array, at, bytes, job->outgoing);
    }
}

/* A binomial tree in the order of the ranks, so that every MPI rounds a sum of reals alike. */
static void combine_chunk(spw_mpi *job, const rank_array *self, size_t first, int bytes) {
    int rank = job->info.rank;
    for (int64_t distance = 1; distance < job->info.ranks; distance *= 2) {
        if (rank & distance) {
            MPI_Send(job->outgoing, bytes, MPI_BYTE, rank - (int)distance, TAG_BYTES, job->all);
            break;
        }
        if (rank + distance >= job->info.ranks)
            continue;
        MPI_Recv(job->incoming, bytes, MPI_BYTE, rank + (int)distance, TAG_BYTES, job->all,
                 MPI_STATUS_IGNORE);
        if (!job->status)
            combiner_apply(&self->combiner, job->outgoing, job->incoming, first, (size_t)bytes);
    }
    MPI_Bcast(job->outgoing, bytes, MPI_BYTE, 0, job->all);
    job->figures.bytes_sent += (uint64_t)bytes;
    job->figures.bytes_received += (uint64_t)bytes;
}

void rank_array_gather(spw_mpi *job, rank_array *self) {
    spw_span all = {0, self->use.layer_bytes};
    for (int64_t at = 0; self->accumulating && at < all.end; at += CHUNK_BYTES) {
        int64_t bytes = min_i64(all.end - at, CHUNK_BYTES);
        read_bytes(job, self->array, at, bytes, job->outgoing);
        combine_chunk(job, self, (size_t)at, (int)bytes);
        write_bytes(job, self->array, at, bytes, job->outgoing);
    }
    self->accumulating = false;
    combiner_finish(&self->combiner);
    if (!self->owner_count)
        return;
    rank_array_exchange(job, self, all, (array_slice){self->array, all});
    self->owner_count = 0;
    rank_array_drop_slice(job, self);
}
