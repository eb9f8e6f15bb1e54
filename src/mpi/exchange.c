/* Moving an array's bytes from the ranks that own them to those that want them. */
#include "mpi/job.h"

/* Goes through what one rank owns of the wanted bytes, layer by layer. Sender and receiver go the
 * same way, so messages need no labels. */
typedef struct cursor {
    const slab *slab;
    int owner;
    spw_span wanted;
    bool copies_only; /* of a ring's bytes past its ends: the others are in place already */
    int64_t layer, passed;
} cursor;

/* A byte is owned at its true place in the layer, but may be wanted some turns of the ring away. */
typedef struct piece {
    int64_t layer, owned_at, wanted_at, bytes;
} piece;

static bool next_piece(cursor *self, int64_t most, piece *found) {
    const spw_use *use = &self->slab->use;
    while (most && span_length(self->wanted) && self->layer < use->layers) {
        int64_t at = self->wanted.begin + self->passed, begin = modulo(at, use->layer_bytes);
        int64_t end = least(use->layer_bytes, begin + (self->wanted.end - at));
        holding held = owners_find(&self->slab->owners, (spw_span){begin, end});
        bool taken = held.rank == self->owner && !(self->copies_only && at == begin);
        *found = (piece){self->layer, begin, at, span_length(held.bytes)};
        if (taken)
            found->bytes = least(found->bytes, most);
        self->passed = (self->passed + found->bytes) % span_length(self->wanted);
        self->layer += self->passed == 0;
        if (taken)
            return true;
    }
    return false;
}

static uint64_t offset_in(window self, int64_t layer, int64_t at) {
    return (uint64_t)(layer * span_length(self.bytes) + at - self.bytes.begin);
}

/* The next three take the same chunk. The first two return its size. */
static int chunk_bytes(cursor copy) {
    int64_t filled = 0;
    for (piece each; next_piece(&copy, CHUNK_BYTES - filled, &each);)
        filled += each.bytes;
    return (int)filled;
}

static int pack(spw_mpi *job, cursor *way, window from, char *chunk) {
    int64_t filled = 0;
    for (piece each; next_piece(way, CHUNK_BYTES - filled, &each); filled += each.bytes)
        if (!job->status)
            job_check(job, spw_array_read(from.array, offset_in(from, each.layer, each.owned_at),
                                          (uint64_t)each.bytes, chunk + filled));
    return (int)filled;
}

static void unpack(spw_mpi *job, cursor *way, window to, const char *chunk) {
    int64_t taken = 0;
    for (piece each; next_piece(way, CHUNK_BYTES - taken, &each); taken += each.bytes)
        if (!job->status)
            job_check(job, spw_array_write(to.array, offset_in(to, each.layer, each.wanted_at),
                                           (uint64_t)each.bytes, chunk + taken));
}

static void copy_here(spw_mpi *job, const slab *slab, spw_span wanted, window from, window to) {
    cursor out = {slab, job->info.rank, wanted, .copies_only = from.array == to.array}, in = out;
    while (pack(job, &out, from, job->outgoing))
        unpack(job, &in, to, job->outgoing);
}

void exchange_keep_own(spw_mpi *job, const slab *slab, window from, window to) {
    copy_here(job, slab, span_overlap(from.bytes, (spw_span){0, slab->use.layer_bytes}), from, to);
}

/* Each rank's nth send meets its receiver's nth receive, so none can wait for ever. */
static void trade(spw_mpi *job, const slab *slab, int receiver, int sender, window to) {
    cursor out = {slab, job->info.rank, .wanted = job->wanted[receiver]};
    cursor in = {slab, sender, .wanted = job->wanted[job->info.rank]};
    for (;;) {
        int sent = pack(job, &out, slab->slice, job->outgoing), received = chunk_bytes(in);
        if (!sent && !received)
            return;
        MPI_Sendrecv(job->outgoing, sent, MPI_BYTE, sent ? receiver : MPI_PROC_NULL, TAG_BYTES,
                     job->incoming, received, MPI_BYTE, received ? sender : MPI_PROC_NULL,
                     TAG_BYTES, job->all, MPI_STATUS_IGNORE);
        unpack(job, &in, to, job->incoming);
        job->figures.bytes_sent += (uint64_t)sent;
        job->figures.bytes_received += (uint64_t)received;
    }
}

void exchange(spw_mpi *job, const slab *slab, spw_span wanted, window to) {
    int rank = job->info.rank, ranks = job->info.ranks;
    MPI_Allgather(&wanted, 2, MPI_INT64_T, job->wanted, 2, MPI_INT64_T, job->all);
    copy_here(job, slab, wanted, slab->slice, to);
    for (int distance = 1; distance < ranks; distance++)
        trade(job, slab, (rank + distance) % ranks, (rank + ranks - distance) % ranks, to);
}
