#include "verify/contents.h"

#include <string.h>

#include "array/storage.h"
#include "base/types.h"

static bool is_real(const window *window) {
    return type_letter(window->type) == 'f';
}

static double value_at(const window *window, const char *word) {
    return number_as_real(number_load(window->type, word));
}

/* Values stay small, or move a little towards zero, since they may steer an index. */
static void stir(const window *window, span bytes, char *values) {
    for (uint64_t at = round_up(bytes.begin, window->word); at + window->word <= bytes.end;
         at += window->word) {
        char *word = values + (at - bytes.begin);
        uint64_t noise = scramble(at + 1) % 256;
        double old = value_at(window, word);
        double share = (double)(noise + 1) / 1024;
        if (is_real(window))
            (void)number_store(
                (number){NUMBER_REAL, .as_real = old == 0 ? share : old * (1 - share / 4)},
                window->type, word);
        else if (old == 0)
            *word = (char)(noise % 2);
    }
}

/* Outside its array a window holds zeros, unless the array is a ring. */
static spw_status read_values(const window *window, bool stirred, strip strip, char *to) {
    const layering *shape = &window->use->shape;
    int64_t period = (int64_t)shape->layer_bytes, end = strip.zone.end;
    spw_status status = SPW_OK;
    for (int64_t at = strip.zone.begin; !status && at < end;) {
        int64_t place = shape->periodic ? (at % period + period) % period : at;
        bool inside = place >= 0 && place < period;
        int64_t next = inside ? at + period - place : place < 0 ? 0 : end;
        uint64_t count = (uint64_t)((next < end ? next : end) - at);
        char *into = to + (at - strip.zone.begin);
        at += (int64_t)count;
        if (!inside) {
            memset(into, 0, count);
            continue;
        }
        uint64_t begin = strip.layer * shape->layer_bytes + (uint64_t)place;
        status = storage_read(storage_of(window->use->array), (span){begin, begin + count}, into);
        if (!status && stirred && window->featureless)
            stir(window, (span){begin, begin + count}, into);
    }
    return status;
}

static spw_status fold(const window *window, const variation *variation, strip strip, char *to) {
    const view *view = &variation->view;
    int64_t row_bytes = (int64_t)window->use->shape.row_bytes, by = view->fold_by * row_bytes;
    zone part = zone_overlap(strip.zone,
                             (zone){view->folded.begin * row_bytes, view->folded.end * row_bytes});
    if (!window->use->shape.periodic || !zone_bytes(part))
        return SPW_OK;
    return read_values(window, variation->stirred,
                       (struct strip){strip.layer, {part.begin + by, part.end + by}},
                       to + (part.begin - strip.zone.begin));
}

/* Each of these, repeated, has its meaning in every width. */
static int poison_byte(const window *window, poison poison) {
    if (poison == POISON_MODERATE)
        return 0x42;
    if (poison == POISON_HIGH)
        return 0x7b;
    if (poison == POISON_MILD || type_letter(window->type) == 'u')
        return 0xff;
    return is_real(window) || window->type == SPW_TYPE_STRUCT ? 0xfb : 0x84;
}

static void spoil(const window *window, poison poison, zone target, zone held, char *values) {
    zone part = zone_overlap(target, held);
    if (!zone_bytes(part))
        return;
    char *first = values + (part.begin - held.begin);
    if (window->type != SPW_TYPE_BOOL && (poison != POISON_MILD || is_real(window))) {
        memset(first, poison_byte(window, poison), zone_bytes(part));
        return;
    }
    uint64_t within_word = window->word - 1;
    for (uint64_t i = 0; i < zone_bytes(part); i++)
        first[i] = (char)((((uint64_t)part.begin + i) & within_word) == 0 && first[i] == 0);
}

static void spoil_guards(const window *window, const variation *variation, zone held,
                         char *values) {
    bool both = variation->target == TARGET_ALL_GUARDS;
    int64_t spared = both ? 0 : (int64_t)variation->spared;
    if (both || variation->side == SIDE_BEFORE)
        spoil(window, variation->poison, (zone){held.begin, window->touched.begin - spared}, held,
              values);
    if (both || variation->side == SIDE_AFTER)
        spoil(window, variation->poison, (zone){window->touched.end + spared, held.end}, held,
              values);
}

static void restart(const window *window, const char *start, zone held, char *values) {
    zone part = zone_overlap(window->touched, held);
    for (int64_t at = part.begin; at < part.end; at++)
        values[at - held.begin] = start[(uint64_t)at % window->word];
}

spw_status contents_make(const window *window, const variation *variation, strip strip, char *to) {
    spw_status status = read_values(window, variation->stirred, strip, to);
    if (!status)
        status = fold(window, variation, strip, to);
    if (status || (variation->target != TARGET_ALL_GUARDS && variation->window != window))
        return status;
    if (variation->target == TARGET_START)
        restart(window, variation->start, strip.zone, to);
    else if (variation->target == TARGET_FILLED)
        spoil(window, variation->poison, window->filled, strip.zone, to);
    else if (variation->poison)
        spoil_guards(window, variation, strip.zone, to);
    return SPW_OK;
}

/* Integers in a whole array are often counters or settings, which other values would derail. */
static bool may_be_stirred(const window *window) {
    const use *use = window->use;
    return !window->gives_bounds && !use->filler && !access_accumulates(use->accumulates) &&
           window->type != SPW_TYPE_STRUCT && (is_real(window) || !use->whole);
}

static bool is_featureless(const window *window, const char *values, uint64_t bytes) {
    bool may_be_constant = is_real(window) && bytes > window->element_bytes;
    for (uint64_t at = 0; at + window->word <= bytes; at += window->word) {
        const char *first = values + at % window->element_bytes;
        if (value_at(window, values + at) != (may_be_constant ? value_at(window, first) : 0))
            return false;
    }
    return true;
}

static spw_status survey(window *window, char *scratch) {
    zone range = zone_overlap(window->touched, window_array(window));
    window->featureless = may_be_stirred(window) && zone_bytes(range);
    for (uint64_t layer = 0; window->featureless && layer < window->use->shape.layers; layer++)
        for (int64_t at = range.begin; window->featureless && at < range.end;
             at += (int64_t)SAMPLE_CHUNK) {
            zone part = zone_overlap(range, (zone){at, at + (int64_t)SAMPLE_CHUNK});
            spw_status status = read_values(window, false, (strip){layer, part}, scratch);
            if (status)
                return status;
            window->featureless = is_featureless(window, scratch, zone_bytes(part));
        }
    return SPW_OK;
}

spw_status contents_survey(sample *sample, bool *any_featureless) {
    spw_status status = SPW_OK;
    *any_featureless = false;
    for (size_t i = 0; !status && i < sample->window_count; i++) {
        status = survey(&sample->windows[i], sample->expected);
        *any_featureless |= sample->windows[i].featureless;
    }
    return status;
}
