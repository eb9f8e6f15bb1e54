/* Chunked stores: every byte arrives, and each chunk is coded once, whatever the shapes and the
 * room.
 */
#include "unit.h"

#include <stdatomic.h>
#include <stdlib.h>

#include "array/chunks/chunk_cache.h"

enum {
    MOST_RANK = 4,
    NO_CHUNK = -1
};

/* An array in memory behind the public hooks, which walk it one element at a time. */
typedef struct volume {
    size_t rank, item_bytes;
    uint64_t shape[MOST_RANK], chunk[MOST_RANK], bytes, chunk_count;
    char *memory;
    atomic_uint *codings; /* by chunk */
    atomic_uint calls_at_once, overlaps, split_chunks, closes;
    int64_t damaged;
} volume;

static chunk_cache *cache;
static workers *threads;
static unsigned note_count;

static void count_note(void *user, const char *message) {
    (void)user;
    assert_holds(message, "scratch file");
    note_count++;
}

static const notes sink = {count_note, NULL};

void set_up(void) {
    note_count = 0;
    assert_ok(workers_create(&threads));
    assert_ok(chunk_cache_create(GIB, &cache));
}

void tear_down(void) {
    chunk_cache_destroy(cache);
    workers_destroy(threads);
}

static bool move_box(volume *self, const uint64_t *start, const uint64_t *count, char *box,
                     bool writes, const char **why) {
    self->overlaps += self->calls_at_once++ > 0;
    uint64_t items = 1;
    for (size_t d = 0; d < self->rank; d++) {
        const uint64_t end = start[d] + count[d];
        self->split_chunks +=
            start[d] % self->chunk[d] || (end % self->chunk[d] && end != self->shape[d]);
        items *= count[d];
    }
    bool is_whole = true;
    uint64_t within[MOST_RANK] = {0};
    for (uint64_t item = 0; item < items; item++, box += self->item_bytes) {
        uint64_t at = 0;
        bool is_corner = true;
        for (size_t d = 0; d < self->rank; d++) {
            at = at * self->shape[d] + start[d] + within[d];
            is_corner = is_corner && within[d] % self->chunk[d] == 0;
        }
        char *element = self->memory + at * self->item_bytes;
        memcpy(writes ? element : box, writes ? box : element, self->item_bytes);
        if (is_corner) {
            uint64_t chunk = 0;
            for (size_t d = 0; d < self->rank; d++)
                chunk = chunk * divide_up(self->shape[d], self->chunk[d]) +
                        (start[d] + within[d]) / self->chunk[d];
            self->codings[chunk]++;
            is_whole &= (int64_t)chunk != self->damaged;
        }
        for (size_t d = self->rank; d-- && ++within[d] == count[d];)
            within[d] = 0;
    }
    self->calls_at_once--;
    *why = "the checksum is wrong";
    return is_whole;
}

static bool read_box(void *user, const uint64_t *start, const uint64_t *count, void *to,
                     const char **why) {
    return move_box(user, start, count, to, false, why);
}

static bool write_box(void *user, const uint64_t *start, const uint64_t *count, const void *from,
                      const char **why) {
    return move_box(user, start, count, (char *)from, true, why);
}

static void count_close(void *user) {
    ((volume *)user)->closes++;
}

static char *random_bytes(uint64_t bytes, uint64_t *seed) {
    char *memory = malloc(bytes + 1);
    assert_non_null(memory);
    for (uint64_t at = 0; at < bytes; at++)
        memory[at] = (char)draw(seed, 256);
    return memory;
}

static store *open_volume(volume *self, bool is_output, bool is_thread_safe, uint64_t *seed) {
    self->bytes = self->item_bytes;
    self->chunk_count = 1;
    for (size_t d = 0; d < self->rank; d++) {
        self->bytes *= self->shape[d];
        self->chunk_count *= divide_up(self->shape[d], self->chunk[d]);
    }
    self->memory = random_bytes(self->bytes, seed);
    self->codings = calloc(self->chunk_count, sizeof *self->codings);
    const spw_type type = self->item_bytes == 1   ? SPW_TYPE_UINT8
                          : self->item_bytes == 2 ? SPW_TYPE_UINT16
                                                  : SPW_TYPE_COMPLEX128;
    const spw_store hooks = {sizeof hooks, "the volume", type,           self->rank,
                             self->shape,  self->chunk,  is_thread_safe, self,
                             read_box,     write_box,    count_close};
    store *opened;
    assert_ok(chunked_store_open(cache, &hooks, is_output, &opened));
    return opened;
}

static void close_volume(volume *self, store *opened) {
    store_close(opened);
    assert_int_equal(self->closes, 1);
    assert_int_equal(self->split_chunks, 0);
    free(self->memory);
    free(self->codings);
}

static void assert_each_coded(const volume *self, unsigned times) {
    for (uint64_t chunk = 0; chunk < self->chunk_count; chunk++)
        assert_int_equal(self->codings[chunk], times);
}

/* Copies a volume into one with other chunks, in spans that start and end anywhere. With several
 * layers, each request has the same bytes of all layers. */
static void copy_and_check(volume from, volume to, uint64_t layers, uint64_t most_bytes,
                           bool is_thread_safe, uint64_t *seed) {
    store *input = open_volume(&from, false, is_thread_safe, seed);
    store *output = open_volume(&to, true, is_thread_safe, seed);
    char *bounce = malloc(most_bytes * layers);
    const uint64_t layer_bytes = from.bytes / layers;
    chunk_cache_wake(cache);
    for (uint64_t at = 0, end; at < layer_bytes; at = end) {
        end = min_u64(at + 1 + draw(seed, most_bytes), layer_bytes);
        const strided_span bytes = {{at, end}, layers, layer_bytes};
        assert_ok(store_read(input, threads, bytes, bounce));
        assert_ok(store_write(output, threads, bytes, bounce));
    }
    chunk_cache_rest(cache);
    chunk_cache_end_sweep(cache, &sink);
    assert_ok(output->hooks->commit(output));
    assert_true(memcmp(from.memory, to.memory, from.bytes) == 0);
    assert_each_coded(&from, 1);
    assert_each_coded(&to, 1);
    assert_true(is_thread_safe || from.overlaps + to.overlaps == 0);
    free(bounce);
    close_volume(&from, input);
    close_volume(&to, output);
}

TEST(random_volumes_are_copied_with_each_chunk_coded_once) {
    static const uint64_t longest[] = {1, 300000, 700, 90, 30}, item_bytes[] = {1, 2, 16};
    for (uint64_t trial = 0; trial < 120; trial++) {
        uint64_t seed = trial;
        volume from = {draw(&seed, MOST_RANK + 1), item_bytes[trial % 3], .damaged = NO_CHUNK};
        volume to = from;
        for (size_t d = 0; d < from.rank; d++) {
            from.shape[d] = to.shape[d] = 1 + draw(&seed, longest[from.rank]);
            from.chunk[d] = 1 + draw(&seed, trial % 2 ? from.shape[d] + 3 : 7);
            to.chunk[d] = 1 + draw(&seed, trial % 4 < 2 ? from.shape[d] + 3 : 7);
        }
        chunk_cache_set_room(cache, trial % 5 ? 0 : GIB);
        const uint64_t layers = from.rank > 1 && trial % 7 < 2 ? from.shape[0] : 1;
        copy_and_check(from, to, layers, (1 + draw(&seed, MIB)) / layers + 1, trial % 11 < 8,
                       &seed);
    }
}

TEST(a_shelf_that_memory_has_no_room_for_is_still_coded_once) {
    uint64_t seed = 1;
    const volume columns = {3, 16, {50, 128, 128}, {40, 16, 16}, .damaged = NO_CHUNK};
    chunk_cache_set_room(cache, 0);
    copy_and_check(columns, columns, 1, MIB, true, &seed);
    assert_int_equal(note_count, 2);
}

TEST(room_for_one_shelf_of_each_store_needs_no_scratch_file) {
    uint64_t seed = 2;
    const volume shelves = {3, 16, {66, 128, 128}, {11, 16, 16}, .damaged = NO_CHUNK};
    chunk_cache_set_room(cache, 0);
    copy_and_check(shelves, shelves, 1, MIB / 4, true, &seed);
    assert_int_equal(note_count, 0);
}

TEST(a_damaged_chunk_fails_only_the_reads_that_need_it) {
    uint64_t seed = 3;
    volume damaged = {2, 1, {64, 65536}, {1, 65536}, .damaged = 40};
    chunk_cache_set_room(cache, 0);
    store *input = open_volume(&damaged, false, true, &seed);
    char *bounce = malloc(damaged.bytes);
    chunk_cache_wake(cache);
    assert_ok(store_read(input, threads, strided_of((span){0, 64 * KIB * 40}), bounce));
    assert_int_equal(store_read(input, threads, strided_of((span){0, damaged.bytes}), bounce),
                     SPW_ERROR_FILE);
    assert_holds(spw_error_message(),
                 "cannot read the volume at [40:41, 0:65536]: the checksum is wrong");
    chunk_cache_rest(cache);
    damaged.damaged = NO_CHUNK;
    assert_ok(store_read(input, threads, strided_of((span){0, damaged.bytes}), bounce));
    assert_true(memcmp(bounce, damaged.memory, damaged.bytes) == 0);
    free(bounce);
    close_volume(&damaged, input);
}

TEST(an_output_gets_only_complete_chunks_and_knows_what_is_missing) {
    uint64_t seed = 4;
    volume half = {2, 1, {8, 65536}, {4, 16384}, .damaged = NO_CHUNK};
    chunk_cache_set_room(cache, 0);
    store *output = open_volume(&half, true, true, &seed);
    char *values = random_bytes(half.bytes, &seed);
    assert_ok(store_write(output, threads, strided_of((span){0, 64 * KIB * 7}), values));
    for (uint64_t chunk = 0; chunk < half.chunk_count; chunk++)
        assert_int_equal(half.codings[chunk], chunk < 4);
    assert_int_equal(output->hooks->commit(output), SPW_ERROR_FILE);
    assert_int_equal(store_write(output, threads, strided_of((span){0, 1}), values),
                     SPW_ERROR_FILE);
    free(values);
    close_volume(&half, output);
}
