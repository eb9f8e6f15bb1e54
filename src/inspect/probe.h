/* What the probe's files share. */
#ifndef SPW_INSPECT_PROBE_H
#define SPW_INSPECT_PROBE_H

#include "inspect/patterns.h"

/* Every size that is tried is a multiple of this. */
enum {
    PROBE_GRAIN = 4096
};

typedef struct probe {
    spw_probe result; /* first, so that the caller's pointer to it leads back here */
    spw_probe_options options;
    spw_device_info info;
    spw_probe_point *points;
    size_t point_capacity;
    device *device;
    patterns patterns;
    uint64_t host_allowance; /* the most host memory that may be put at stake */
} probe;

static inline spw_figure measured(uint64_t value) {
    return (spw_figure){value, SPW_BASIS_MEASURED};
}

static inline spw_figure inferred(uint64_t value) {
    return (spw_figure){value, SPW_BASIS_INFERRED};
}

/* The phases use the same memory one after another, so the worst of them counts, not their sum. */
void probe_count_corrupt(probe *self, uint64_t bytes);

/* The later phases, in order. Each frees what it takes. */
MUST_CHECK spw_status probe_transfers(probe *self);
MUST_CHECK spw_status probe_capacity(probe *self);

/* How many of the points come before a lasting fall in bandwidth: all, if there is none. */
size_t cliff_find(const spw_probe_point *points, size_t count);

/* Host memory is at least this many times slower than a GPU's own, and caches differ by less. */
#define CLIFF_RATIO 4.0

#endif
