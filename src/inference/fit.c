#include "inference/fit.h"

enum {
    MOST_SLOPES = 16,
    MOST_DIVISOR = 1 << 20
};

/* Far beyond any array, and small enough for sums of products to fit a wide integer. */
#define FURTHEST_BYTE ((wide)1 << 60)

wide band_lowest(const band *self) {
    return wide_min(edge_at(self->low, self->first_group), edge_at(self->low, self->last_group));
}

wide band_highest(const band *self) {
    return wide_max(edge_at(self->high, self->first_group), edge_at(self->high, self->last_group));
}

wide band_width(const band *self) {
    wide first = edge_at(self->high, self->first_group) - edge_at(self->low, self->first_group);
    wide last = edge_at(self->high, self->last_group) - edge_at(self->low, self->last_group);
    return wide_max(first, last) + 1;
}

bool band_is_bounded(const band *self) {
    return band_lowest(self) > -FURTHEST_BYTE && band_highest(self) < FURTHEST_BYTE;
}

span band_within(const band_choice *chosen, const band *self) {
    return (span){(uint64_t)wide_max(band_lowest(self), 0),
                  (uint64_t)wide_min(band_highest(self) + 1, chosen->array_bytes)};
}

wide footprint_lowest(const pointer_footprint *self) {
    wide first = UNBOUNDED;
    for (size_t i = 0; i < self->band_count; i++)
        first = wide_min(first, band_lowest(&self->bands[i]));
    return first;
}

wide footprint_highest(const pointer_footprint *self) {
    wide last = -UNBOUNDED;
    for (size_t i = 0; i < self->band_count; i++)
        last = wide_max(last, band_highest(&self->bands[i]));
    return last;
}

const band *band_next(const band_choice *chosen, const band *previous) {
    const pointer_footprint *all = chosen->footprint;
    for (size_t i = previous ? (size_t)(previous - all->bands) + 1 : 0; i < all->band_count; i++) {
        const band *each = &all->bands[i];
        if ((each->writes ? chosen->writes : chosen->reads) && band_highest(each) >= 0 &&
            band_lowest(each) < chosen->array_bytes)
            return each;
    }
    return NULL;
}

/* The offset with which a line of the fit's slope meets the edge at this group. Both are straight
 * before they are rounded, so the two ends of a band decide for all groups between them. */
static wide offset_to(const fit *self, edge edge, uint64_t group) {
    wide byte = edge_at(edge, group);
    wide rest = (wide)edge.slope * group + edge.offset - byte * edge.divisor;
    return self->divisor * byte + self->divisor * rest / edge.divisor - (wide)self->slope * group;
}

static fit enclose(fit line, const band *each) {
    line.low = wide_min(offset_to(&line, each->low, each->first_group),
                        offset_to(&line, each->low, each->last_group));
    line.high = wide_max(offset_to(&line, each->high, each->first_group),
                         offset_to(&line, each->high, each->last_group));
    return line;
}

static fit enclose_in_layer(fit line, const band_choice *chosen, const band *each) {
    const mapped_layers *layers = &chosen->layers;
    line = enclose(line, each);
    if (!layers->stride)
        return line;
    uint64_t layer = (band_within(chosen, each).begin - layers->start) / layers->stride;
    wide start = (wide)mapped_layer_start(layers, layer) * line.divisor;
    line.low -= start;
    line.high -= start;
    return line;
}

static fit enclose_all(fit line, const band_choice *chosen) {
    const band *each = band_next(chosen, NULL);
    fit all = enclose_in_layer(line, chosen, each);
    while ((each = band_next(chosen, each))) {
        fit own = enclose_in_layer(line, chosen, each);
        all.low = wide_min(all.low, own.low);
        all.high = wide_max(all.high, own.high);
    }
    return all;
}

static void add_slope(fit *lines, size_t *count, edge edge) {
    for (size_t i = 0; i < *count; i++)
        if (lines[i].slope == edge.slope && lines[i].divisor == edge.divisor)
            return;
    if (*count < MOST_SLOPES && edge.divisor <= MOST_DIVISOR &&
        wide_abs(edge.slope) <= MAX_ARRAY_BYTES)
        lines[(*count)++] = (fit){.slope = edge.slope, .divisor = edge.divisor};
}

bool fit_find(const band_choice *chosen, fit *result) {
    fit lines[MOST_SLOPES] = {{.divisor = 1}};
    size_t count = 1;
    const band *each = band_next(chosen, NULL);
    if (!each)
        return false;
    for (; each; each = band_next(chosen, each)) {
        if (!band_is_bounded(each))
            return false;
        add_slope(lines, &count, each->low);
        add_slope(lines, &count, each->high);
    }
    for (size_t i = 0; i < (chosen->stands_still ? 1 : count); i++) {
        fit tried = enclose_all(lines[i], chosen);
        if (i == 0 || fit_width(&tried) < fit_width(result))
            *result = tried;
    }
    return true;
}

const band *band_outermost(const band_choice *chosen) {
    const band *first = band_next(chosen, NULL), *outermost = first;
    fit middle = enclose((fit){.divisor = 1}, first);
    uint64_t most_groups = 0;
    for (const band *each = first; each; each = band_next(chosen, each)) {
        fit line;
        size_t count = 0;
        add_slope(&line, &count, each->low);
        if (count && line.slope && each->last_group - each->first_group > most_groups) {
            most_groups = each->last_group - each->first_group;
            middle = enclose(line, each);
        }
    }
    wide furthest = 0;
    for (const band *each = first; each; each = band_next(chosen, each)) {
        fit own = enclose(middle, each);
        wide distance = wide_max(middle.low - own.low, own.high - middle.high);
        if (distance > furthest) {
            furthest = distance;
            outermost = each;
        }
    }
    return outermost;
}
