/* Integers of 128 bits, in which sums and products of sizes cannot overflow. */
#ifndef SPW_BASE_WIDE_H
#define SPW_BASE_WIDE_H

#include <stdbool.h>
#include <stdint.h>

__extension__ typedef __int128 wide;

/* Stands for no bound. Real values stay far below it, and a few such numbers can be added. */
#define UNBOUNDED ((wide)1 << 120)

static inline wide wide_min(wide a, wide b) {
    return a < b ? a : b;
}

static inline wide wide_max(wide a, wide b) {
    return a > b ? a : b;
}

static inline wide wide_abs(wide a) {
    return a < 0 ? -a : a;
}

static inline bool fits_i64(wide a) {
    return a > INT64_MIN && a <= INT64_MAX;
}

/* Rounds down. The divisor must be positive. */
wide wide_divide(wide value, wide divisor);
wide wide_gcd(wide a, wide b);
/* Returns false if the product is not well below UNBOUNDED. */
bool wide_multiply(wide a, wide b, wide *product);

#endif
