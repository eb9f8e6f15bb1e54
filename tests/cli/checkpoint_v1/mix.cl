#include "factor.h"

typedef struct { uint offset; } settings;

// spillway: read x[i0], weights[i0], overwrite y[i0], write total[i0]
kernel void mix_in(global const uint *x, global const uint *weights, global uint *y,
                   global uint *total, settings p, uint t, long n) {
    long i = get_global_id(0);
    if (i < n)
        total[i] += y[i] = FACTOR * x[i] * weights[i] + t + p.offset + SHIFT;
}
