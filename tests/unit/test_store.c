/* Copies honour a store's unit and its rule for threads. */
#include "unit.h"

#include <stdatomic.h>
#include <stdlib.h>

#include "array/store.h"

enum {
    UNIT_BYTES = 100000,
    SPAN_BYTES = 700001,
    SPANS = 3
};

static const strided_span asked = {{12345, 12345 + SPAN_BYTES}, SPANS, 900007};

/* Each byte is a function of its offset. */
typedef struct counting_store {
    store base;
    atomic_uint reads, split_units, checks;
} counting_store;

static char byte_at(uint64_t offset) {
    return (char)(offset % 251);
}

static spw_status read_and_count(store *base, strided_span bytes, char *to) {
    counting_store *self = (counting_store *)base;
    uint64_t begin = bytes.first.begin;
    self->reads++;
    self->split_units += begin % UNIT_BYTES && begin % asked.stride != asked.first.begin;
    for (uint64_t i = 0; i < bytes.count; i++)
        for (span each = strided_at(bytes, i); each.begin < each.end; each.begin++)
            *to++ = byte_at(each.begin);
    return SPW_OK;
}

static spw_status count_check(store *base) {
    ((counting_store *)base)->checks++;
    return SPW_OK;
}

/* Returns how many reads the store saw. */
static unsigned read_with_threads(bool is_thread_safe) {
    static const store_hooks hooks = {read_and_count, .check_unchanged = count_check};
    counting_store *counting = store_allocate(
        sizeof *counting, (store){&hooks, GIB, UNIT_BYTES, .is_thread_safe = is_thread_safe});
    char *packed = calloc(SPANS, SPAN_BYTES);
    workers *threads;
    assert_true(counting && packed);
    assert_ok(workers_create(&threads));
    assert_ok(store_read(&counting->base, threads, asked, packed));
    uint64_t wrong = 0;
    for (uint64_t at = 0; at < strided_bytes(asked); at++)
        wrong += packed[at] != byte_at(strided_at(asked, at / SPAN_BYTES).begin + at % SPAN_BYTES);
    assert_int_equal(wrong, 0);
    assert_int_equal(counting->split_units, 0);
    assert_int_equal(counting->checks, 1);
    unsigned reads = counting->reads;
    workers_destroy(threads);
    store_close(&counting->base);
    free(packed);
    return reads;
}

TEST(threads_divide_a_read_between_units) {
    assert_true(read_with_threads(true) > SPANS);
}

TEST(a_store_for_one_thread_gets_the_whole_read_at_once) {
    assert_int_equal(read_with_threads(false), 1);
}
