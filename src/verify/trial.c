/* Trials: filling a sample's buffers, running its groups, and comparing the results. */
#include "verify/trial.h"

#include <math.h>
#include <string.h>

#include "array/array_state.h"

enum {
    /* A result that varies by chance is mistaken for a finding at most once in 4 to this power. */
    CONFIRMATIONS = 10
};

#define ROUGH_TOLERANCE 1e-3

/* Some bytes of one layer. */
typedef struct strip {
    uint64_t layer;
    zone zone;
} strip;

static uint64_t scramble(uint64_t value) {
    value = (value ^ value >> 32) * UINT64_C(0x9e3779b97f4a7c15);
    value = (value ^ value >> 29) * UINT64_C(0xbf58476d1ce4e5b9);
    return value ^ value >> 32;
}

/* ---- What the buffers hold before a trial */

static double value_at(const guarded_buffer *buffer, const char *word) {
    return number_as_real(number_load(buffer->type, word));
}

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
static spw_status read_values(const guarded_buffer *buffer, bool made_up, strip strip, char *to) {
    const layering *shape = &buffer->use->shape;
    int64_t period = (int64_t)shape->layer_bytes, end = strip.zone.end;
    spw_status status = SPW_OK;
    for (int64_t at = strip.zone.begin; !status && at < end;) {
        int64_t place = shape->periodic ? (at % period + period) % period : at;
        bool inside = place >= 0 && place < period;
        int64_t next = inside ? at + period - place : place < 0 ? 0 : end;
        uint64_t count = (uint64_t)(min_i64(next, end) - at);
        char *into = to + (at - strip.zone.begin);
        at += (int64_t)count;
        if (!inside) {
            memset(into, 0, count);
            continue;
        }
        uint64_t begin = strip.layer * shape->layer_bytes + (uint64_t)place;
        status = array_state_read(array_state_of(buffer->use->array), (span){begin, begin + count},
                                  into);
        if (!status && made_up && buffer->featureless)
            make_up(buffer, (span){begin, begin + count}, into);
    }
    return status;
}

/* Puts the values from the other end of a wrapped extent into the frame's folded rows. */
static spw_status fold(const guarded_buffer *buffer, const variation *variation, strip strip,
                       char *to) {
    const sample_frame *frame = &variation->frame;
    int64_t row_bytes = (int64_t)buffer->use->shape.row_bytes, by = frame->fold_by * row_bytes;
    zone part = zone_overlap(
        strip.zone, (zone){frame->folded.begin * row_bytes, frame->folded.end * row_bytes});
    if (!buffer->use->shape.periodic || !zone_bytes(part))
        return SPW_OK;
    return read_values(buffer, variation->made_up,
                       (struct strip){strip.layer, {part.begin + by, part.end + by}},
                       to + (part.begin - strip.zone.begin));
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

static void write_poison(const guarded_buffer *buffer, poison poison, zone varied, zone held,
                         char *values) {
    zone part = zone_overlap(varied, held);
    if (!zone_bytes(part))
        return;
    char *first = values + (part.begin - held.begin);
    if (buffer->type != SPW_TYPE_BOOL && (poison != POISON_MILD || is_real(buffer))) {
        memset(first, poison_byte(buffer, poison), zone_bytes(part));
        return;
    }
    uint64_t within_word = buffer->word - 1;
    for (uint64_t i = 0; i < zone_bytes(part); i++)
        first[i] = (char)((((uint64_t)part.begin + i) & within_word) == 0 && first[i] == 0);
}

static void poison_guards(const guarded_buffer *buffer, const variation *variation, zone held,
                          char *values) {
    bool both = variation->varied == VARY_ALL_GUARDS;
    int64_t spared = both ? 0 : (int64_t)variation->spared;
    if (both || variation->side == SIDE_BEFORE)
        write_poison(buffer, variation->poison, (zone){held.begin, buffer->touched.begin - spared},
                     held, values);
    if (both || variation->side == SIDE_AFTER)
        write_poison(buffer, variation->poison, (zone){buffer->touched.end + spared, held.end},
                     held, values);
}

static void restart(const guarded_buffer *buffer, const char *start, zone held, char *values) {
    zone part = zone_overlap(buffer->touched, held);
    for (int64_t at = part.begin; at < part.end; at++)
        values[at - held.begin] = start[(uint64_t)at % buffer->word];
}

static spw_status make_contents(const guarded_buffer *buffer, const variation *variation,
                                strip strip, char *to) {
    spw_status status = read_values(buffer, variation->made_up, strip, to);
    if (!status)
        status = fold(buffer, variation, strip, to);
    if (status || (variation->varied != VARY_ALL_GUARDS && variation->buffer != buffer))
        return status;
    if (variation->varied == VARY_START)
        restart(buffer, variation->start, strip.zone, to);
    else if (variation->varied == VARY_FILLED)
        write_poison(buffer, variation->poison, buffer->filled, strip.zone, to);
    else if (variation->poison)
        poison_guards(buffer, variation, strip.zone, to);
    return SPW_OK;
}

/* Integers in a whole array are often counters or settings, which other values would derail. */
static bool may_be_made_up(const guarded_buffer *buffer) {
    const use *use = buffer->use;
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

static spw_status find_featureless(guarded_buffer *buffer, char *scratch) {
    zone range = zone_overlap(buffer->touched, buffer_array(buffer));
    buffer->featureless = may_be_made_up(buffer) && zone_bytes(range);
    for (uint64_t layer = 0; buffer->featureless && layer < buffer->use->shape.layers; layer++)
        for (int64_t at = range.begin; buffer->featureless && at < range.end;
             at += (int64_t)SAMPLE_CHUNK) {
            zone part = zone_overlap(range, (zone){at, at + (int64_t)SAMPLE_CHUNK});
            spw_status status = read_values(buffer, false, (strip){layer, part}, scratch);
            if (status)
                return status;
            buffer->featureless = is_featureless(buffer, scratch, zone_bytes(part));
        }
    return SPW_OK;
}

spw_status sample_find_featureless(sample *sample, bool *any_featureless) {
    spw_status status = SPW_OK;
    *any_featureless = false;
    for (size_t i = 0; !status && i < sample->buffer_count; i++) {
        status = find_featureless(&sample->buffers[i], sample->expected);
        *any_featureless |= sample->buffers[i].featureless;
    }
    return status;
}

/* ---- Moving the buffers to and from the device, a chunk at a time */

/* Where an array's layers lie in its buffer, in one frame. */
typedef struct buffer_layout {
    zone held;
    uint64_t front, layers;
} buffer_layout;

static buffer_layout layout_in(const sample *sample, const guarded_buffer *buffer,
                               const sample_frame *frame) {
    return (buffer_layout){buffer_held(buffer, sample, frame), buffer->front,
                           buffer->use->shape.layers};
}

/* The strip that starts a part of the buffer. Spare bytes go with the first and the last layer. */
static strip strip_at(buffer_layout self, span part) {
    uint64_t pitch = max_u64(zone_bytes(self.held), 1);
    uint64_t layer = min_u64(subtract_or_zero(part.begin, self.front) / pitch, self.layers - 1);
    uint64_t start = self.front + layer * pitch;
    if (layer + 1 < self.layers)
        part.end = min_u64(part.end, start + pitch);
    int64_t begin = self.held.begin + (int64_t)part.begin - (int64_t)start;
    return (strip){layer, {begin, begin + (int64_t)span_bytes(part)}};
}

static spw_status perform(const sample *sample, const command *command) {
    device *device = sample->site->pool->device;
    spw_status status = device->hooks->submit(device, command);
    return status ? status : device->hooks->wait(device, NULL);
}

static spw_status copy_chunk(const sample *sample, const guarded_buffer *buffer, command_kind kind,
                             span chunk) {
    device_address address = {buffer->memory.buffer, chunk.begin};
    command copy = {kind, .host = kind == COMMAND_UPLOAD ? sample->expected : sample->found,
                    .bytes = span_bytes(chunk), .name = buffer->use->name};
    *(kind == COMMAND_UPLOAD ? &copy.to : &copy.from) = address;
    return perform(sample, &copy);
}

static span chunk_at(const guarded_buffer *buffer, uint64_t begin) {
    return (span){begin, min_u64(begin + SAMPLE_CHUNK, buffer->memory.bytes)};
}

static spw_status make_chunk(const sample *sample, const guarded_buffer *buffer,
                             const variation *variation, span chunk) {
    buffer_layout layout = layout_in(sample, buffer, &variation->frame);
    spw_status status = SPW_OK;
    for (uint64_t at = chunk.begin; !status && at < chunk.end;) {
        strip strip = strip_at(layout, (span){at, chunk.end});
        status = make_contents(buffer, variation, strip, sample->expected + (at - chunk.begin));
        at += zone_bytes(strip.zone);
    }
    return status;
}

static spw_status load(const sample *sample, const guarded_buffer *buffer,
                       const variation *variation) {
    spw_status status = SPW_OK;
    for (uint64_t at = 0; !status && at < buffer->memory.bytes; at += SAMPLE_CHUNK) {
        status = make_chunk(sample, buffer, variation, chunk_at(buffer, at));
        if (!status)
            status = copy_chunk(sample, buffer, COMMAND_UPLOAD, chunk_at(buffer, at));
    }
    return status;
}

/* A strip before and after the trial. */
typedef struct strip_change {
    strip strip;
    const char *before, *after;
} strip_change;

static void note_strays(const strip_change *self, zone part, buffer_summary *result) {
    int64_t origin = self->strip.zone.begin;
    part = zone_overlap(part, self->strip.zone);
    if (!zone_bytes(part) || memcmp(self->before + (part.begin - origin),
                                    self->after + (part.begin - origin), zone_bytes(part)) == 0)
        return;
    while (self->before[part.begin - origin] == self->after[part.begin - origin])
        part.begin++;
    while (self->before[part.end - 1 - origin] == self->after[part.end - 1 - origin])
        part.end--;
    result->strayed = zone_hull(result->strayed, part);
}

/* The digest is a sum over positions in the array, so it does not depend on the buffer's layout. */
static void note_results(const strip_change *self, const guarded_buffer *buffer,
                         buffer_summary *result) {
    zone part = zone_overlap(buffer->compared, self->strip.zone);
    int64_t word = (int64_t)buffer->word;
    for (int64_t at = part.begin; at + word <= part.end; at += word) {
        int64_t offset = at - self->strip.zone.begin;
        uint64_t place = self->strip.layer * buffer->use->shape.layer_bytes + (uint64_t)at;
        uint64_t bits = 0;
        memcpy(&bits, self->after + offset, buffer->word);
        result->digest += scramble(bits + scramble(place));
        double value = is_real(buffer) ? number_as_real(number_load(buffer->type, &bits)) : 0;
        result->non_finite += isfinite(value) ? 0U : 1U;
        result->magnitude += isfinite(value) ? fabs(value) : 0;
        if (at < buffer->filled.begin || at >= buffer->filled.end ||
            memcmp(&bits, self->before + offset, buffer->word) != 0)
            continue;
        result->first_kept = result->kept ? result->first_kept : place;
        result->kept += buffer->word;
    }
}

static void keep_result(const strip_change *self, const guarded_buffer *buffer, char *result) {
    zone part = zone_overlap(buffer->touched, self->strip.zone);
    if (zone_bytes(part))
        memcpy(result + part.begin, self->after + (part.begin - self->strip.zone.begin),
               zone_bytes(part));
}

static void examine_chunk(const sample *sample, const guarded_buffer *buffer,
                          const variation *variation, span chunk, buffer_summary *result) {
    buffer_layout layout = layout_in(sample, buffer, &variation->frame);
    for (uint64_t at = chunk.begin; at < chunk.end;) {
        strip_change seen = {strip_at(layout, (span){at, chunk.end}),
                             sample->expected + (at - chunk.begin),
                             sample->found + (at - chunk.begin)};
        note_strays(&seen, (zone){seen.strip.zone.begin, buffer->written.begin}, result);
        note_strays(&seen, (zone){buffer->written.end, seen.strip.zone.end}, result);
        note_results(&seen, buffer, result);
        if (variation->result && variation->buffer == buffer)
            keep_result(&seen, buffer, variation->result);
        at += zone_bytes(seen.strip.zone);
    }
}

static spw_status examine(const sample *sample, const guarded_buffer *buffer,
                          const variation *variation, buffer_summary *result) {
    spw_status status = SPW_OK;
    for (uint64_t at = 0; !status && at < buffer->memory.bytes; at += SAMPLE_CHUNK) {
        span chunk = chunk_at(buffer, at);
        status = make_chunk(sample, buffer, variation, chunk);
        if (!status)
            status = copy_chunk(sample, buffer, COMMAND_DOWNLOAD, chunk);
        if (!status)
            examine_chunk(sample, buffer, variation, chunk, result);
    }
    return status;
}

/* ---- Running the groups */

static grid grid_in(const sample *sample, const sample_frame *frame) {
    const launch *launch = sample->launch;
    grid result = launch->grid;
    if (launch->extent.wraps) {
        result.global[result.cut] = frame->length;
        result.groups[result.cut] = divide_up(frame->length, result.local[result.cut]);
    } else if (launch->extent.length) {
        struct frame shown = {(uint64_t)frame->first_group, frame->length};
        result = extent_grid(&launch->extent, &launch->grid, shown, sample->groups);
    }
    return result;
}

static void point_arguments(const sample *sample, const sample_frame *frame,
                            device_argument *arguments) {
    const launch *launch = sample->launch;
    for (size_t i = 0; i < launch->argument_count; i++) {
        arguments[i] = launch->arguments[i];
        if (arguments[i].kind != SPW_PARAMETER_ARRAY)
            continue;
        const guarded_buffer *buffer = &sample->buffers[launch->use_of_argument[i]];
        arguments[i].buffer = buffer->memory.buffer;
        arguments[i].shift = (int64_t)buffer->front - buffer_held(buffer, sample, frame).begin;
        if (launch->extent.length)
            arguments[i].shift += frame->first_group * (int64_t)launch->extent.bytes_a_group[i];
    }
}

static spw_status run_groups(const sample *sample, const sample_frame *frame) {
    const launch *launch = sample->launch;
    device_argument arguments[MAX_ARGUMENTS];
    point_arguments(sample, frame, arguments);
    uint32_t narrow_length = (uint32_t)frame->length;
    if (launch->extent.length) {
        device_argument *length = &arguments[launch->extent.argument];
        length->value =
            length->bytes == sizeof frame->length ? (const void *)&frame->length : &narrow_length;
    }
    grid grid = grid_in(sample, frame);
    device_tile tile = {.program = launch->program,
                        .grid = &grid,
                        .first_group = sample->groups.begin - (uint64_t)frame->first_group,
                        .group_count = span_bytes(sample->groups),
                        .shared_bytes = launch->shared_bytes,
                        .arguments = arguments,
                        .argument_count = launch->argument_count};
    return perform(sample, &(command){COMMAND_LAUNCH, .tile = &tile, .name = launch->name});
}

/* A large whole array that is only read is not worth moving for every trial. */
static bool stays_loaded(const guarded_buffer *buffer, const variation *variation) {
    return buffer->use->whole && !buffer->use->writes && buffer->memory.bytes > SAMPLE_CHUNK &&
           buffer->loaded && buffer->loaded_made_up == (variation->made_up && buffer->featureless);
}

spw_status trial_run(sample *sample, const variation *variation, trial *result) {
    *result = (trial){.variation = *variation};
    spw_status status = sample->site->proceed(sample->site->user);
    for (size_t i = 0; !status && i < sample->buffer_count; i++)
        if (!stays_loaded(&sample->buffers[i], variation))
            status = load(sample, &sample->buffers[i], variation);
    if (!status)
        status = run_groups(sample, &variation->frame);
    for (size_t i = 0; !status && i < sample->buffer_count; i++) {
        guarded_buffer *buffer = &sample->buffers[i];
        if (!stays_loaded(buffer, variation))
            status = examine(sample, buffer, variation, &result->summaries[i]);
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
    for (int round = 0; *differ && round < CONFIRMATIONS; round++) {
        spw_status status = trial_run(sample, &baseline->variation, &again);
        if (status)
            return status;
        lower_repeatability(sample, baseline, &again);
        status = trial_run(sample, &other->variation, &again);
        if (status)
            return status;
        *differ = trials_differ(sample, baseline, other) && trials_differ(sample, baseline, &again);
    }
    return SPW_OK;
}
