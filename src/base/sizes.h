/* Arithmetic on sizes, and growing arrays. */
#ifndef SPW_BASE_SIZES_H
#define SPW_BASE_SIZES_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define KIB (UINT64_C(1) << 10)
#define MIB (UINT64_C(1) << 20)
#define GIB (UINT64_C(1) << 30)
/* No array is larger, so sums of a few thousand sizes cannot overflow. */
#define MAX_ARRAY_BYTES (UINT64_C(1) << 50)

#define COUNT_OF(array) (sizeof(array) / sizeof((array)[0]))

static inline uint64_t min_u64(uint64_t a, uint64_t b) {
    return a < b ? a : b;
}

static inline uint64_t max_u64(uint64_t a, uint64_t b) {
    return a > b ? a : b;
}

static inline int64_t min_i64(int64_t a, int64_t b) {
    return a < b ? a : b;
}

static inline int64_t max_i64(int64_t a, int64_t b) {
    return a > b ? a : b;
}

static inline uint64_t divide_up(uint64_t value, uint64_t step) {
    return value / step + (value % step != 0);
}

static inline uint64_t round_up(uint64_t value, uint64_t step) {
    return divide_up(value, step) * step;
}

static inline uint64_t round_down(uint64_t value, uint64_t step) {
    return value - value % step;
}

/* Never negative, unlike C's remainder. */
static inline int64_t modulo_i64(int64_t value, int64_t step) {
    return (value % step + step) % step;
}

static inline uint64_t subtract_or_zero(uint64_t a, uint64_t b) {
    return a > b ? a - b : 0;
}

/* These two saturate at UINT64_MAX, which fails every later check against a limit. */
static inline uint64_t multiply_or_max(uint64_t a, uint64_t b) {
    uint64_t product;
    return __builtin_mul_overflow(a, b, &product) ? UINT64_MAX : product;
}

static inline uint64_t product_or_max(const uint64_t sizes[3]) {
    return multiply_or_max(sizes[0], multiply_or_max(sizes[1], sizes[2]));
}

static inline uint64_t add_or_max(uint64_t a, uint64_t b) {
    return a > UINT64_MAX - b ? UINT64_MAX : a + b;
}

/* A size for messages, returned by value so that several fit in one call: `sized(n).text`. */
typedef struct size_text {
    char text[32];
} size_text;

size_text sized(uint64_t bytes);

/* Makes room for one more item behind `count`. Returns the array, which may have moved, or NULL
 * without memory, when the old array stays valid. */
void *room_for_one(void *items, size_t count, size_t *capacity, size_t item_bytes);
/* Does the same for the array whose pointer lies at `address`, and updates that pointer. */
bool grow_in_place(void *address, size_t count, size_t *capacity, size_t item_bytes);

/* Appends an item to a growing array. It is false without memory, and then changes nothing. The
 * first three arguments are variables, and are evaluated more than once. */
#define APPEND(items, count, capacity, ...)                                                        \
    (grow_in_place(&(items), count, &(capacity), sizeof(__typeof__(*(items)))) &&                  \
     ((items)[count] = (__VA_ARGS__), ++(count)))

#endif
