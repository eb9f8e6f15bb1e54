/* Dividing an array into mapped layers, when its accesses lie too far apart for a single window.
 *
 * Any division is sound in which no band crosses from one layer into the next. But only launches
 * that divide an array alike can share a pass, and a halo blurs the distances between the bands. So
 * the division that the array already has is preferred, and after it the stride that best explains
 * the distances in all of the launch's pointers. */
#include <stdlib.h>

#include "inference/fit.h"
#include "inference/steps.h"

enum {
    /* A window need not start or end where a granule does. */
    SPARE_GRANULES = 2,
    LEAST_GRANULES_A_LAYER = 2 * SPARE_GRANULES,
    MOST_SORTED_BANDS = 1024,
    MOST_DISTANCES = 256
};

/* A division of the array, with what it gives for all pointers into that array. */
typedef struct division {
    mapped_layers layers;
    wide width; /* the most bytes of a layer that one group needs */
    size_t votes;
} division;

typedef struct layer_search {
    const inquiry *asked;
    const survey *seen;
    const placement *array;
    uint64_t granule;
    uint64_t distances[MOST_DISTANCES]; /* between neighbouring accesses, and between pointers */
    size_t distance_count;
    division best; /* its stride is 0 until one is found */
} layer_search;

/* The votes for the division that the array already has. */
#define KEPT_DIVISION SIZE_MAX

static bool leads_into_array(const layer_search *self, size_t parameter) {
    return self->asked->call->arrays[parameter] == self->array;
}

static band_choice bands_of(const layer_search *self, size_t parameter, mapped_layers layers) {
    return (band_choice){&self->seen->footprints.pointers[parameter],
                         inquiry_array_bytes(self->asked, parameter), .reads = true, .writes = true,
                         .layers = layers};
}

/* ---- Trying a division */

/* Adds the chosen bands' layers to the sets. Returns false if a band lies in no single layer. */
static bool mark_layers(const band_choice *chosen, mapped_layers *layers) {
    for (const band *each = band_next(chosen, NULL); each; each = band_next(chosen, each)) {
        span bytes = band_within(chosen, each);
        if (bytes.begin < layers->start)
            return false;
        uint64_t layer = (bytes.begin - layers->start) / layers->stride;
        if (layer >= MOST_MAPPED_LAYERS || bytes.end > mapped_layer_start(layers, layer + 1))
            return false;
        layers->touched |= (layer_set)1 << layer;
        layers->written |= (layer_set)each->writes << layer;
    }
    return true;
}

/* Sets the width and the sets of layers, or returns false if the division does not suit the bands.
 * Fits are straight, so those of several pointers are furthest apart at an end of the launch. */
static bool measure(const layer_search *self, division *tried) {
    const grid *grid = &self->seen->grid;
    const uint64_t ends[2] = {0, grid->groups[grid->cut] - 1};
    wide lows[2] = {UNBOUNDED, UNBOUNDED}, highs[2] = {-UNBOUNDED, -UNBOUNDED};
    for (size_t i = 0; i < self->seen->footprints.count; i++) {
        const band_choice chosen = bands_of(self, i, tried->layers);
        fit fitted;
        if (!leads_into_array(self, i) || !band_next(&chosen, NULL))
            continue;
        if ((tried->layers.stride && !mark_layers(&chosen, &tried->layers)) ||
            !fit_find(&chosen, &fitted))
            return false;
        for (size_t e = 0; e < 2; e++) {
            wide moved = (wide)fitted.slope * ends[e];
            lows[e] = wide_min(lows[e], wide_divide(moved + fitted.low, fitted.divisor));
            highs[e] = wide_max(highs[e], wide_divide(moved + fitted.high, fitted.divisor));
        }
    }
    tried->width = wide_max(highs[0] - lows[0], highs[1] - lows[1]) + 1;
    return tried->width > 0;
}

static bool is_much_narrower(const layer_search *self, const division *a, const division *b) {
    return 2 * a->width + self->granule < b->width;
}

/* Of two divisions that are otherwise alike, the finer one suits more launches. */
static bool beats_best(const layer_search *self, const division *tried) {
    const division *best = &self->best;
    if (!best->layers.stride || is_much_narrower(self, tried, best))
        return true;
    if (is_much_narrower(self, best, tried))
        return false;
    return tried->votes != best->votes ? tried->votes > best->votes
                                       : tried->layers.stride < best->layers.stride;
}

static void consider(layer_search *self, uint64_t start, uint64_t stride, size_t votes) {
    if (stride < LEAST_GRANULES_A_LAYER * self->granule)
        return;
    division tried = {{start % stride, stride, .granule = self->granule}, .votes = votes};
    uint64_t count = divide_up(subtract_or_zero(self->array->bytes, tried.layers.start), stride);
    if (count > 1 && count <= MOST_MAPPED_LAYERS && measure(self, &tried) &&
        2 * tried.width <= stride && beats_best(self, &tried))
        self->best = tried;
}

/* ---- Strides that are worth trying */

static void add_distance(layer_search *self, wide distance) {
    if (distance >= (wide)LEAST_GRANULES_A_LAYER * self->granule && distance < self->array->bytes &&
        self->distance_count < MOST_DISTANCES)
        self->distances[self->distance_count++] = (uint64_t)distance;
}

static int compare_places(const void *a, const void *b) {
    return (*(const wide *)a > *(const wide *)b) - (*(const wide *)a < *(const wide *)b);
}

/* Reads and writes are taken apart, since a kernel often shifts only one of the two. A band that
 * stands still among moving ones is only the clipped end of an access. */
static void add_band_distances(layer_search *self, size_t parameter, bool writes) {
    band_choice chosen = bands_of(self, parameter, (mapped_layers){0});
    chosen.reads = !writes;
    chosen.writes = writes;
    wide places[MOST_SORTED_BANDS];
    size_t count = 0;
    for (const band *each = band_next(&chosen, NULL); each && count < MOST_SORTED_BANDS;
         each = band_next(&chosen, each))
        if (each->low.slope)
            places[count++] = edge_at(each->low, 0);
    qsort(places, count, sizeof *places, compare_places);
    for (size_t i = 1; i < count; i++)
        add_distance(self, places[i] - places[i - 1]);
}

static bool is_as_large(const layer_search *self, size_t parameter) {
    return inquiry_array_bytes(self->asked, parameter) == self->array->bytes;
}

/* A stride that divides the array's size counts for more than one distance, and less than two. An
 * array of the same size may trade places with this one, so suiting it counts for most. */
static size_t count_votes(const layer_search *self, uint64_t start, uint64_t stride) {
    size_t votes = (self->array->bytes - start) % stride ? 0 : 3;
    for (size_t i = 0; i < self->distance_count; i++)
        votes += self->distances[i] % stride ? 0 : 2;
    for (size_t i = 0; i < self->seen->footprints.count; i++) {
        mapped_layers tried = {start % stride, .stride = stride};
        const band_choice chosen = bands_of(self, i, tried);
        if (is_as_large(self, i) && mark_layers(&chosen, &tried))
            votes += 4 * (size_t)MOST_DISTANCES;
    }
    return votes;
}

static void consider_strides(layer_search *self, uint64_t start) {
    const uint64_t bytes = subtract_or_zero(self->array->bytes, start);
    for (uint64_t count = 2; bytes && count <= MOST_MAPPED_LAYERS; count++)
        if (bytes % count == 0)
            consider(self, start, bytes / count, count_votes(self, start, bytes / count));
    for (size_t i = 0; bytes && i < self->distance_count; i++)
        if (!i || self->distances[i] != self->distances[i - 1])
            consider(self, start, self->distances[i], count_votes(self, start, self->distances[i]));
}

/* The layers may begin with the array, at the lowest pointer into it, or behind a header. */
static void search(layer_search *self) {
    const call *call = self->asked->call;
    const footprint_set *footprints = &self->seen->footprints;
    uint64_t pointer = UINT64_MAX;
    wide touched = self->array->bytes;
    for (size_t i = 0; i < footprints->count; i++) {
        if (leads_into_array(self, i))
            pointer = min_u64(pointer, call_start(call, i));
        if (is_as_large(self, i))
            touched = wide_min(touched, wide_max(footprint_lowest(&footprints->pointers[i]), 0));
    }
    for (size_t i = 0; i < footprints->count; i++) {
        if (leads_into_array(self, i))
            add_distance(self, call_start(call, i) - pointer);
        add_band_distances(self, i, true);
        add_band_distances(self, i, false);
    }
    consider_strides(self, pointer);
    if (pointer)
        consider_strides(self, 0);
    if (touched && touched != pointer)
        consider_strides(self, (uint64_t)touched);
}

/* ---- The decision */

static bool may_divide(const layer_search *self) {
    const inquiry *asked = self->asked;
    if (!self->granule || !self->array || asked->facts->waits)
        return false;
    for (size_t i = 0; i < self->seen->footprints.count; i++)
        if (leads_into_array(self, i) &&
            (asked->request->is_region[i] || access_declares(asked->call->access, i)))
            return false;
    return true;
}

/* A launch that would do with one window still takes the array's layers, so that it can share a
 * pass with the launches that need them. */
static bool beats_single_window(const layer_search *self, const division *single) {
    const division *best = &self->best;
    if (best->votes == KEPT_DIVISION)
        return !is_much_narrower(self, single, best);
    wide each = best->width + (wide)SPARE_GRANULES * self->granule;
    return 2 * each * layer_set_count(best->layers.touched) < single->width;
}

mapped_layers layers_find(const inquiry *asked, const survey *seen, size_t parameter) {
    layer_search self = {asked, seen, asked->call->arrays[parameter],
                         .granule = inquiry_granule(asked)};
    division single = {0};
    if (!may_divide(&self) || !measure(&self, &single))
        return (mapped_layers){0};
    consider(&self, self.array->layer_start, self.array->layer_stride, KEPT_DIVISION);
    if (single.width > (wide)LEAST_GRANULES_A_LAYER * self.granule)
        search(&self);
    if (!self.best.layers.stride || !beats_single_window(&self, &single))
        return (mapped_layers){0};
    mapped_layers own = {self.best.layers.start, self.best.layers.stride, .granule = self.granule};
    const band_choice chosen = bands_of(&self, parameter, own);
    return mark_layers(&chosen, &own) ? own : (mapped_layers){0};
}

void layers_add_to_key(const inquiry *asked, size_t parameter, text *key) {
    placement *const *arrays = asked->call->arrays;
    if (!inquiry_granule(asked) || !arrays[parameter])
        return;
    size_t first = 0;
    while (arrays[first] != arrays[parameter])
        first++;
    const uint64_t facts[] = {first, arrays[first]->layer_start, arrays[first]->layer_stride};
    text_append(key, facts, sizeof facts);
}
