/* Fitting one moving range round the bands of a pointer, since a window is a single span that moves
 * by a fixed step. */
#ifndef SPW_INFERENCE_FIT_H
#define SPW_INFERENCE_FIT_H

#include "analysis/analysis.h"

/* Group g touches at most the bytes from `(slope * g + low) / divisor` to `(slope * g + high) /
 * divisor`. Both are rounded down. */
typedef struct fit {
    int64_t slope, divisor;
    wide low, high;
} fit;

/* Some of a pointer's bands. */
typedef struct band_choice {
    const pointer_footprint *footprint;
    uint64_t array_bytes; /* bands that lie wholly outside the array are left out */
    bool reads, writes;   /* which kinds are chosen */
    bool stands_still;    /* the fit must be the same for all groups */
    /* If there are any, each band must lie within one, and a fit counts from that layer's start. */
    mapped_layers layers;
} band_choice;

/* Steps through the chosen bands. Start with NULL. */
const band *band_next(const band_choice *chosen, const band *previous);

/* The bytes that any of the band's groups may touch, which may lie outside the array. */
wide band_lowest(const band *self);
wide band_highest(const band *self);
/* The most bytes that one of its groups may touch. */
wide band_width(const band *self);
/* Whether it says anything about where the access lies. */
bool band_is_bounded(const band *self);

/* The bytes of the array that a chosen and bounded band may touch. */
span band_within(const band_choice *chosen, const band *self);

/* The ends of all of a pointer's bands. Without bands they are UNBOUNDED and -UNBOUNDED. */
wide footprint_lowest(const pointer_footprint *self);
wide footprint_highest(const pointer_footprint *self);

/* The narrowest fit. Returns false if there are no bands, or if one is not bounded. */
bool fit_find(const band_choice *chosen, fit *result);

static inline wide fit_width(const fit *self) {
    return (self->high - self->low) / self->divisor + 1;
}

/* The band that lies furthest from the longest one that moves. All must be bounded, and there must
 * be one. */
const band *band_outermost(const band_choice *chosen);

#endif
