#include "base/wide.h"

#include <math.h>

/* Most values fit 64 bits, in which division is much faster. */
wide wide_divide(wide value, wide divisor) {
    wide quotient =
        fits_i64(value) && fits_i64(divisor) ? (int64_t)value / (int64_t)divisor : value / divisor;
    return quotient - (quotient * divisor > value);
}

wide wide_gcd(wide a, wide b) {
    a = wide_abs(a);
    for (b = wide_abs(b); b > 1;) {
        wide rest = a - wide_divide(a, b) * b;
        a = b;
        b = rest;
    }
    return b ? 1 : a;
}

bool wide_multiply(wide a, wide b, wide *product) {
    if (!(fits_i64(a) && fits_i64(b)) && fabs((double)a * (double)b) > (double)UNBOUNDED)
        return false;
    *product = a * b;
    return wide_abs(*product) < UNBOUNDED / 32;
}
