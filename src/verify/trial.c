/* Trials: filling a sample's buffers, running its groups, and comparing the results. */
#include "verify/trial.h"

#include <math.h>
#include <string.h>

#include "stream/tiles.h"

enum {
    /* A result that varies by chance is mistaken for a finding at most once in 2 to this power. */
    CONFIRMATIONS = 20
};

#define ROUGH_TOLERANCE 1e-3

/* Some bytes of one layer. */
typedef struct strip {
    uint64_t layer;
    spw_span bytes;
} strip;

static uint64_t scramble(uint64_t value) {
    value = (value ^ value >> 32) * UINT64_C(0x9e3779b97f4a7c15);
    value = (value ^ value >> 29) * UINT64_C(0xbf58476d1ce4e5b9);
    return value ^ value >> 32;
}

/* ---- What the buffers hold before a trial */

/* Makes values up for a featureless array. They stay small, or move a little towards zero, since
 * the kernel may compute an index from them. */
static void make_up(const guarded_buffer *buffer, span bytes, char *values) {
    for (uint64_t at = round_up(bytes.begin, buffer->word); at + buffer->word <= bytes.end;
         at += buffer->word) {
        char *word = values + (at - bytes.begin);
        uint64_t noise = scramble(at + 1) % 256;
        double old = value_at(buffer, word);
        double share = (double)(noise + 1) / 1024;
        if (is_real(buffer))
            (void)number_store(
                (number){NUMBER_REAL, .as_real = old == 0 ? share : old * (1 - share / 4)},
                buffer->type, word);
        else if (old == 0)
            *word = (char)(noise % 2);
    }
}

/* Outside its array a buffer holds zeros, unless the array is periodic. */
static spw_status read_values(const verify_site *site, const guarded_buffer *buffer, bool made_up,
                              strip strip, char *to) {
    const layering *shape = &buffer->use->shape;
    int64_t period = (int64_t)shape->layer_bytes, end = strip.bytes.end;
    spw_status status = SPW_OK;
    for (int64_t at = strip.bytes.begin; !status && at < end;) {
        int64_t place = shape->periodic ? modulo_i64(at, period) : at;
        bool inside = place >= 0 && place < period;
        int64_t next = inside ? at + period - place : place < 0 ? 0 : end;
        uint64_t count = (uint64_t)(min_i64(next, end) - at);
        char *into = to + (at - strip.bytes.begin);
        at += (int64_t)count;
        /* What an overwritten array held cannot matter, and zeros are much faster to make. */
        if (!inside || (site->is_lenient && buffer->use->filler)) {
            memset(into, 0, count);
            continue;
        }
        uint64_t begin = strip.layer * shape->layer_bytes + (uint64_t)place;
        status = site->read(site->user, buffer->use->array, (span){begin, begin + count}, into);
        if (!status && made_up && buffer->featureless)
            make_up(buffer, (span){begin, begin + count}, into);
    }
    return status;
}

/* Each of these bytes, when repeated, gives a number of the wanted kind in a type of any width. */
static int poison_byte(const guarded_buffer *buffer, poison poison) {
    if (poison == POISON_MODERATE)
        return 0x42;
    if (poison == POISON_HIGH)
        return 0x7b;
    if (poison == POISON_MILD || type_letter(buffer->type) == 'u')
        return 0xff;
    return is_real(buffer) || buffer->type == SPW_TYPE_STRUCT ? 0xfb : 0x84;
}

static void write_poison(const guarded_buffer *buffer, poison poison, spw_span varied,
                         spw_span held, char *values) {
    spw_span part = signed_overlap(varied, held);
    if (!signed_bytes(part))
        return;
    char *first = values + (part.begin - held.begin);
    if (buffer->type != SPW_TYPE_BOOL && (poison != POISON_MILD || is_real(buffer))) {
        memset(first, poison_byte(buffer, poison), signed_bytes(part));
        return;
    }
    uint64_t within_word = buffer->word - 1, count = signed_bytes(part);
    for (uint64_t i = 0; i < count; i++)
        first[i] = (char)((((uint64_t)part.begin + i) & within_word) == 0 && first[i] == 0);
}

static void poison_filled(const verify_site *site, const guarded_buffer *buffer, poison poison,
                          spw_span held, char *values) {
    if (!site->is_lenient || buffer->unpadded_bytes == buffer->element_bytes) {
        write_poison(buffer, poison, buffer->filled, held, values);
        return;
    }
    spw_span part = signed_overlap(buffer->filled, held);
    int64_t step = (int64_t)buffer->element_bytes;
    for (int64_t at = part.begin - modulo_i64(part.begin, step); at < part.end; at += step)
        write_poison(buffer, poison, (spw_span){at, at + (int64_t)buffer->unpadded_bytes}, held,
                     values);
}

/* The part of a strip in which stray accesses count. Outside the array, a plain launch makes the
 * same accesses as a tile. */
static spw_span watched_bytes(const verify_site *site, const guarded_buffer *buffer,
                              spw_span bytes) {
    return site->is_lenient && layering_is_flat(buffer->use->shape)
               ? signed_overlap(bytes, buffer_array(buffer))
               : bytes;
}

/* Gives the strip the array's values, and then applies the variation. */
static spw_status make_contents(const verify_site *site, const guarded_buffer *buffer,
                                const variation *variation, strip strip, char *to) {
    spw_span held = strip.bytes, touched = buffer->touched;
    spw_status status = read_values(site, buffer, variation->made_up, strip, to);
    /* The frame's folded rows get the values from the other end of a wrapped extent. */
    int64_t row_bytes = (int64_t)buffer->use->shape.row_bytes;
    spw_span folded = signed_overlap(held, signed_scale(variation->frame.folded, row_bytes));
    strip.bytes = signed_shift(folded, variation->frame.fold_by * row_bytes);
    if (!status && buffer->use->shape.periodic && signed_bytes(folded))
        status =
            read_values(site, buffer, variation->made_up, strip, to + (folded.begin - held.begin));
    bool all_guards = variation->varied == VARY_ALL_GUARDS;
    if (status || (!all_guards && variation->buffer != buffer))
        return status;
    if (variation->varied == VARY_START) {
        for (int64_t at = max_i64(touched.begin, held.begin); at < min_i64(touched.end, held.end);
             at++)
            to[at - held.begin] = variation->start[(uint64_t)at % buffer->word];
    } else if (variation->varied == VARY_FILLED) {
        poison_filled(site, buffer, variation->poison, held, to);
    } else if (variation->poison) {
        int64_t spared = all_guards ? 0 : (int64_t)variation->spared;
        spw_span watched = watched_bytes(site, buffer, held);
        spw_span before = {watched.begin, min_i64(touched.begin - spared, watched.end)},
                 after = {max_i64(touched.end + spared, watched.begin), watched.end};
        if (variation->prefills)
            poison_filled(site, buffer, variation->poison, held, to);
        if (all_guards || variation->side == SIDE_BEFORE)
            write_poison(buffer, variation->poison, before, held, to);
        if (all_guards || variation->side == SIDE_AFTER)
            write_poison(buffer, variation->poison, after, held, to);
    }
    return SPW_OK;
}

/* Integers in a whole array are often counters or settings, which other values would derail. A
 * made-up index could make a kernel fault although its declaration is true. */
static bool may_be_made_up(const verify_site *site, const guarded_buffer *buffer) {
    const use *use = buffer->use;
    if (site->is_lenient && buffer->gives_index)
        return false;
    return !buffer->gives_bounds && !use->filler && !access_accumulates(use->accumulates) &&
           buffer->type != SPW_TYPE_STRUCT && (is_real(buffer) || !use->whole);
}

static bool is_featureless(const guarded_buffer *buffer, const char *values, uint64_t bytes) {
    bool may_be_constant = is_real(buffer) && bytes > buffer->element_bytes;
    for (uint64_t at = 0; at + buffer->word <= bytes; at += buffer->word) {
        const char *first = values + at % buffer->element_bytes;
        if (value_at(buffer, values + at) != (may_be_constant ? value_at(buffer, first) : 0))
            return false;
    }
    return true;
}

spw_status sample_find_featureless(sample *sample, bool *any_featureless) {
    *any_featureless = false;
    for (size_t i = 0; i < sample->buffer_count; i++) {
        guarded_buffer *buffer = &sample->buffers[i];
        spw_span range = signed_overlap(buffer->touched, buffer_array(buffer));
        buffer->featureless = may_be_made_up(sample->site, buffer) && signed_bytes(range);
        for (uint64_t layer = 0; buffer->featureless && layer < buffer->use->shape.layers; layer++)
            for (int64_t at = range.begin; buffer->featureless && at < range.end;
                 at += (int64_t)SAMPLE_CHUNK) {
                spw_span part = {at, min_i64(at + (int64_t)SAMPLE_CHUNK, range.end)};
                spw_status status = read_values(sample->site, buffer, false, (strip){layer, part},
                                                sample->expected);
                if (status)
                    return status;
                buffer->featureless = is_featureless(buffer, sample->expected, signed_bytes(part));
            }
        *any_featureless |= buffer->featureless;
    }
    return SPW_OK;
}

/* ---- Moving the buffers to and from the device, a chunk at a time */

/* The strip that starts a part of a buffer, which holds `held` of each layer. Spare bytes go with
 * the first and the last layer. */
static strip strip_at(const guarded_buffer *buffer, spw_span held, span part) {
    uint64_t pitch = max_u64(signed_bytes(held), 1), layers = buffer->use->shape.layers;
    uint64_t layer = min_u64(subtract_or_zero(part.begin, buffer->front) / pitch, layers - 1);
    uint64_t start = buffer->front + layer * pitch;
    if (layer + 1 < layers)
        part.end = min_u64(part.end, start + pitch);
    int64_t begin = held.begin + (int64_t)part.begin - (int64_t)start;
    return (strip){layer, {begin, begin + (int64_t)span_bytes(part)}};
}

/* A strip before and after the trial. */
typedef struct strip_change {
    strip strip;
    const char *before, *after;
} strip_change;

static void note_strays(const strip_change *self, spw_span part, buffer_summary *result) {
    int64_t origin = self->strip.bytes.begin;
    part = signed_overlap(part, self->strip.bytes);
    if (!signed_bytes(part) || memcmp(self->before + (part.begin - origin),
                                      self->after + (part.begin - origin), signed_bytes(part)) == 0)
        return;
    while (self->before[part.begin - origin] == self->after[part.begin - origin])
        part.begin++;
    while (self->before[part.end - 1 - origin] == self->after[part.end - 1 - origin])
        part.end--;
    result->strayed = signed_hull(result->strayed, part);
}

/* Nearly all results are floats, for which the general conversion would take most of a test's time.
 */
static inline double real_value(const guarded_buffer *buffer, const char *word) {
    float single;
    if (buffer->type != SPW_TYPE_FLOAT32)
        return value_at(buffer, word);
    memcpy(&single, word, sizeof single);
    return single;
}

/* The digest is a sum over positions in the array, so it does not depend on the buffer's layout. */
static inline __attribute__((always_inline)) void note_words(const strip_change *self,
                                                             const guarded_buffer *buffer,
                                                             size_t word, bool only_changes,
                                                             buffer_summary *result) {
    const spw_span part = signed_overlap(buffer->compared, self->strip.bytes);
    const uint64_t layer_start = self->strip.layer * buffer->use->shape.layer_bytes;
    const bool has_reals = is_real(buffer);
    const spw_span filled = buffer->filled;
    buffer_summary sum = *result;
    for (int64_t at = part.begin; at + (int64_t)word <= part.end; at += (int64_t)word) {
        const int64_t offset = at - self->strip.bytes.begin;
        uint64_t before = 0, after = 0, place = layer_start + (uint64_t)at;
        memcpy(&before, self->before + offset, word);
        memcpy(&after, self->after + offset, word);
        if (only_changes && before == after)
            continue;
        sum.digest += scramble(after + place * UINT64_C(0xd1342543de82ef95));
        if (has_reals) {
            double value = real_value(buffer, self->after + offset);
            sum.non_finite += isfinite(value) ? 0U : 1U;
            sum.magnitude += isfinite(value) ? fabs(value) : 0;
        }
        if (before != after || at < filled.begin || at >= filled.end)
            continue;
        sum.first_kept = sum.kept ? sum.first_kept : place;
        sum.kept += word;
    }
    *result = sum;
}

static void note_results(const strip_change *self, const guarded_buffer *buffer,
                         buffer_summary *result) {
    /* A whole array may be very large, and a few groups change little of it. It starts with the
     * same values in every trial, so its changes stand for its results. */
    bool only_changes = buffer->use->whole && !access_accumulates(buffer->use->accumulates);
    if (only_changes && memcmp(self->before, self->after, signed_bytes(self->strip.bytes)) == 0)
        return;
    /* With a constant size the compiler makes a far faster loop. */
    if (buffer->word == 1)
        note_words(self, buffer, 1, only_changes, result);
    else if (buffer->word == 2)
        note_words(self, buffer, 2, only_changes, result);
    else if (buffer->word == 4)
        note_words(self, buffer, 4, only_changes, result);
    else
        note_words(self, buffer, 8, only_changes, result);
}

static void examine(const strip_change *self, const verify_site *site, const guarded_buffer *buffer,
                    const variation *variation, buffer_summary *result) {
    spw_span bytes = self->strip.bytes, touched = signed_overlap(buffer->touched, bytes);
    spw_span watched = watched_bytes(site, buffer, bytes), written = buffer->written;
    note_strays(self, (spw_span){watched.begin, min_i64(written.begin, watched.end)}, result);
    note_strays(self, (spw_span){max_i64(written.end, watched.begin), watched.end}, result);
    note_results(self, buffer, result);
    if (variation->result && variation->buffer == buffer && signed_bytes(touched))
        memcpy(variation->result + touched.begin, self->after + (touched.begin - bytes.begin),
               signed_bytes(touched));
}

/* Waits for the command whose submission gave this status. */
static spw_status await(const pool *pool, spw_status status) {
    return status ? status : pool->device->hooks->wait(pool->device, NULL);
}

/* Makes what the buffer holds before the trial, and uploads that. Given a `result`, it downloads
 * the buffer instead, and summarises what has changed. */
static spw_status transfer(const sample *sample, const guarded_buffer *buffer,
                           const variation *variation, buffer_summary *result) {
    const pool *pool = sample->site->pool;
    spw_span held = buffer_held(buffer, sample, &variation->frame);
    spw_status status = SPW_OK;
    for (uint64_t first = 0; !status && first < buffer->memory.bytes; first += SAMPLE_CHUNK) {
        uint64_t end = min_u64(first + SAMPLE_CHUNK, buffer->memory.bytes);
        command copy = {result ? COMMAND_DOWNLOAD : COMMAND_UPLOAD,
                        .host = result ? sample->found : sample->expected, .bytes = end - first,
                        .name = buffer->use->name};
        device_address on_device = {buffer->memory.buffer, first};
        if (result) {
            copy.from = on_device;
            status = await(pool, pool_submit(pool, &copy));
        } else {
            copy.to = on_device;
        }
        for (uint64_t at = first; !status && at < end;) {
            strip strip = strip_at(buffer, held, (span){at, end});
            char *before = sample->expected + (at - first);
            status = make_contents(sample->site, buffer, variation, strip, before);
            if (!status && result)
                examine(&(strip_change){strip, before, sample->found + (at - first)}, sample->site,
                        buffer, variation, result);
            at += signed_bytes(strip.bytes);
        }
        if (!status && !result)
            status = await(pool, pool_submit(pool, &copy));
    }
    return status;
}

/* ---- Running the groups */

static spw_status run_groups(const sample *sample, const sample_frame *frame) {
    launch launch = *sample->launch;
    /* A frame of a wrapped extent never shows the padding behind the extent's end. */
    uint64_t *items = &launch.grid.global[launch.grid.cut];
    if (launch.extent.wraps)
        *items = min_u64(*items, launch.extent.length);
    tile_buffer buffers[MAX_ARGUMENTS];
    for (size_t i = 0; i < sample->buffer_count; i++) {
        const guarded_buffer *each = &sample->buffers[i];
        buffers[i] = (tile_buffer){each->memory.buffer,
                                   buffer_held(each, sample, frame).begin - (int64_t)each->front};
    }
    tile_request request = {&launch, buffers,
                            .frame = {(uint64_t)frame->first_group, frame->length}};
    return await(sample->site->pool, tile_submit(sample->site->pool, &request, sample->groups));
}

static bool stays_loaded(const guarded_buffer *buffer, const variation *variation) {
    return buffer_is_loaded_once(buffer) && buffer->loaded &&
           buffer->loaded_made_up == (variation->made_up && buffer->featureless);
}

/* Where a download would be slow, a lenient test believes that a const pointer is only read. */
static bool needs_examining(const verify_site *site, const guarded_buffer *buffer) {
    return !site->is_lenient || !buffer->is_const || buffer->memory.bytes <= 64 * KIB;
}

spw_status trial_run(sample *sample, const variation *variation, trial *result) {
    *result = (trial){.variation = *variation};
    spw_status status = sample->site->proceed(sample->site->user);
    for (size_t i = 0; !status && i < sample->buffer_count; i++)
        if (!stays_loaded(&sample->buffers[i], variation))
            status = transfer(sample, &sample->buffers[i], variation, NULL);
    if (status)
        return status;
    status = run_groups(sample, &variation->frame);
    sample->faulted = status == SPW_ERROR_DEVICE;
    for (size_t i = 0; !status && i < sample->buffer_count; i++) {
        guarded_buffer *buffer = &sample->buffers[i];
        if (!stays_loaded(buffer, variation) && needs_examining(sample->site, buffer))
            status = transfer(sample, buffer, variation, &result->summaries[i]);
        buffer->loaded = true;
        buffer->loaded_made_up = variation->made_up && buffer->featureless;
    }
    return status;
}

/* ---- Comparing trials */

static bool buffer_differs(const sample *sample, size_t index, const trial *a, const trial *b) {
    const buffer_summary *left = &a->summaries[index], *right = &b->summaries[index];
    repeatability repeatability = sample->buffers[index].repeatability;
    if (repeatability != REPEATS_ROUGHLY)
        return repeatability == REPEATS_EXACTLY && left->digest != right->digest;
    return left->non_finite != right->non_finite ||
           fabs(left->magnitude - right->magnitude) >
               ROUGH_TOLERANCE * fmax(left->magnitude, right->magnitude);
}

bool trials_differ(const sample *sample, const trial *a, const trial *b) {
    for (size_t i = 0; i < sample->buffer_count; i++)
        if (buffer_differs(sample, i, a, b))
            return true;
    return false;
}

static void lower_repeatability(sample *sample, const trial *first, const trial *again) {
    for (size_t i = 0; i < sample->buffer_count; i++) {
        guarded_buffer *buffer = &sample->buffers[i];
        while (buffer_differs(sample, i, first, again))
            buffer->repeatability = buffer->repeatability == REPEATS_EXACTLY && is_real(buffer)
                                        ? REPEATS_ROUGHLY
                                        : REPEATS_NEVER;
    }
}

spw_status trials_truly_differ(sample *sample, const trial *baseline, const trial *other,
                               bool *differ) {
    trial again;
    *differ = trials_differ(sample, baseline, other);
    for (unsigned round = 0; *differ && round < CONFIRMATIONS; round++) {
        /* The order in which a GPU runs groups may recur every few launches, so the two trials take
         * turns by the Thue-Morse sequence, which has no period. */
        const trial *repeated = __builtin_parity(round) ? baseline : other;
        spw_status status = trial_run(sample, &repeated->variation, &again);
        if (status)
            return status;
        lower_repeatability(sample, repeated, &again);
        *differ = trials_differ(sample, baseline, other);
    }
    return SPW_OK;
}
