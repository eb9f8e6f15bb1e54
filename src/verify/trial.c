#include "verify/trial.h"

#include <math.h>
#include <string.h>

#include "base/types.h"

enum {
    /* A result that varies by chance passes for a finding at most once in 4 to this power. */
    CONFIRMATIONS = 10
};

#define ROUGH_TOLERANCE 1e-3

/* Where a window's layers lie in its buffer in one view. */
typedef struct arrangement {
    zone held;
    uint64_t front, layers;
} arrangement;

static arrangement arrange(const sample *sample, const window *window, const view *view) {
    return (arrangement){window_held(window, sample, view), window->front,
                         window->use->shape.layers};
}

/* The strip that starts a part of the buffer. Spare bytes go with the first and the last layer. */
static strip strip_at(arrangement self, span part) {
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

static spw_status copy_chunk(const sample *sample, const window *window, command_kind kind,
                             span chunk) {
    device_address address = {window->memory.buffer, chunk.begin};
    command copy = {kind, .host = kind == COMMAND_UPLOAD ? sample->expected : sample->found,
                    .bytes = span_bytes(chunk), .name = window->use->name};
    *(kind == COMMAND_UPLOAD ? &copy.to : &copy.from) = address;
    return perform(sample, &copy);
}

static span chunk_at(const window *window, uint64_t begin) {
    return (span){begin, min_u64(begin + SAMPLE_CHUNK, window->memory.bytes)};
}

static spw_status make_chunk(const sample *sample, const window *window, const variation *variation,
                             span chunk) {
    arrangement layout = arrange(sample, window, &variation->view);
    spw_status status = SPW_OK;
    for (uint64_t at = chunk.begin; !status && at < chunk.end;) {
        strip strip = strip_at(layout, (span){at, chunk.end});
        status = contents_make(window, variation, strip, sample->expected + (at - chunk.begin));
        at += zone_bytes(strip.zone);
    }
    return status;
}

static spw_status load(const sample *sample, const window *window, const variation *variation) {
    spw_status status = SPW_OK;
    for (uint64_t at = 0; !status && at < window->memory.bytes; at += SAMPLE_CHUNK) {
        status = make_chunk(sample, window, variation, chunk_at(window, at));
        if (!status)
            status = copy_chunk(sample, window, COMMAND_UPLOAD, chunk_at(window, at));
    }
    return status;
}

/* A strip before and after the trial. */
typedef struct evidence {
    strip strip;
    const char *before, *after;
} evidence;

static void note_strays(const evidence *self, zone part, impression *result) {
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

/* The digest is a sum over places in the array, so how the buffer is arranged does not show. */
static void note_results(const evidence *self, const window *window, impression *result) {
    zone part = zone_overlap(window->compared, self->strip.zone);
    bool is_real = type_letter(window->type) == 'f';
    int64_t word = (int64_t)window->word;
    for (int64_t at = part.begin; at + word <= part.end; at += word) {
        int64_t offset = at - self->strip.zone.begin;
        uint64_t place = self->strip.layer * window->use->shape.layer_bytes + (uint64_t)at;
        uint64_t bits = 0;
        memcpy(&bits, self->after + offset, window->word);
        result->digest += scramble(bits + scramble(place));
        double value = is_real ? number_as_real(number_load(window->type, &bits)) : 0;
        result->non_finite += isfinite(value) ? 0U : 1U;
        result->magnitude += isfinite(value) ? fabs(value) : 0;
        if (at < window->filled.begin || at >= window->filled.end ||
            memcmp(&bits, self->before + offset, window->word) != 0)
            continue;
        result->first_kept = result->kept ? result->first_kept : place;
        result->kept += window->word;
    }
}

static void keep_result(const evidence *self, const window *window, char *result) {
    zone part = zone_overlap(window->touched, self->strip.zone);
    if (zone_bytes(part))
        memcpy(result + part.begin, self->after + (part.begin - self->strip.zone.begin),
               zone_bytes(part));
}

static void examine_chunk(const sample *sample, const window *window, const variation *variation,
                          span chunk, impression *result) {
    arrangement layout = arrange(sample, window, &variation->view);
    for (uint64_t at = chunk.begin; at < chunk.end;) {
        evidence seen = {strip_at(layout, (span){at, chunk.end}),
                         sample->expected + (at - chunk.begin), sample->found + (at - chunk.begin)};
        note_strays(&seen, (zone){seen.strip.zone.begin, window->written.begin}, result);
        note_strays(&seen, (zone){window->written.end, seen.strip.zone.end}, result);
        note_results(&seen, window, result);
        if (variation->result && variation->window == window)
            keep_result(&seen, window, variation->result);
        at += zone_bytes(seen.strip.zone);
    }
}

static spw_status examine(const sample *sample, const window *window, const variation *variation,
                          impression *result) {
    spw_status status = SPW_OK;
    for (uint64_t at = 0; !status && at < window->memory.bytes; at += SAMPLE_CHUNK) {
        span chunk = chunk_at(window, at);
        status = make_chunk(sample, window, variation, chunk);
        if (!status)
            status = copy_chunk(sample, window, COMMAND_DOWNLOAD, chunk);
        if (!status)
            examine_chunk(sample, window, variation, chunk, result);
    }
    return status;
}

static grid grid_in(const sample *sample, const view *view) {
    const launch *launch = sample->launch;
    grid result = launch->grid;
    if (launch->extent.wraps) {
        result.global[result.cut] = view->length;
        result.groups[result.cut] = divide_up(view->length, result.local[result.cut]);
    } else if (launch->extent.length) {
        frame frame = {(uint64_t)view->first_group, view->length};
        result = extent_grid(&launch->extent, &launch->grid, frame, sample->groups);
    }
    return result;
}

static void point_arguments(const sample *sample, const view *view, device_argument *arguments) {
    const launch *launch = sample->launch;
    for (size_t i = 0; i < launch->argument_count; i++) {
        arguments[i] = launch->arguments[i];
        if (arguments[i].kind != SPW_PARAMETER_ARRAY)
            continue;
        const window *window = &sample->windows[launch->use_of_argument[i]];
        arguments[i].buffer = window->memory.buffer;
        arguments[i].shift = (int64_t)window->front - window_held(window, sample, view).begin;
        if (launch->extent.length)
            arguments[i].shift += view->first_group * (int64_t)launch->extent.bytes_a_group[i];
    }
}

static spw_status run_groups(const sample *sample, const view *view) {
    const launch *launch = sample->launch;
    device_argument arguments[MAX_ARGUMENTS];
    point_arguments(sample, view, arguments);
    uint32_t narrow_length = (uint32_t)view->length;
    if (launch->extent.length) {
        device_argument *length = &arguments[launch->extent.argument];
        length->value =
            length->bytes == sizeof view->length ? (const void *)&view->length : &narrow_length;
    }
    grid grid = grid_in(sample, view);
    device_tile tile = {.program = launch->program,
                        .grid = &grid,
                        .first_group = sample->groups.begin - (uint64_t)view->first_group,
                        .group_count = span_bytes(sample->groups),
                        .shared_bytes = launch->shared_bytes,
                        .arguments = arguments,
                        .argument_count = launch->argument_count};
    return perform(sample, &(command){COMMAND_LAUNCH, .tile = &tile, .name = launch->name});
}

/* A large array that is only read, anywhere, is not worth moving for every trial. */
static bool stays_loaded(const window *window, const variation *variation) {
    return window->use->whole && !window->use->writes && window->memory.bytes > SAMPLE_CHUNK &&
           window->loaded && window->loaded_stirred == (variation->stirred && window->featureless);
}

spw_status trial_run(sample *sample, const variation *variation, trial *result) {
    *result = (trial){.variation = *variation};
    spw_status status = sample->site->proceed(sample->site->user);
    for (size_t i = 0; !status && i < sample->window_count; i++)
        if (!stays_loaded(&sample->windows[i], variation))
            status = load(sample, &sample->windows[i], variation);
    if (!status)
        status = run_groups(sample, &variation->view);
    for (size_t i = 0; !status && i < sample->window_count; i++) {
        window *window = &sample->windows[i];
        if (!stays_loaded(window, variation))
            status = examine(sample, window, variation, &result->impressions[i]);
        window->loaded = true;
        window->loaded_stirred = variation->stirred && window->featureless;
    }
    return status;
}

static bool window_differs(const sample *sample, size_t index, const trial *a, const trial *b) {
    const impression *left = &a->impressions[index], *right = &b->impressions[index];
    steadiness steadiness = sample->windows[index].steadiness;
    if (steadiness != ROUGH)
        return steadiness == STEADY && left->digest != right->digest;
    return left->non_finite != right->non_finite ||
           fabs(left->magnitude - right->magnitude) >
               ROUGH_TOLERANCE * fmax(left->magnitude, right->magnitude);
}

bool trials_differ(const sample *sample, const trial *a, const trial *b) {
    for (size_t i = 0; i < sample->window_count; i++)
        if (window_differs(sample, i, a, b))
            return true;
    return false;
}

static void lower_steadiness(sample *sample, const trial *first, const trial *again) {
    for (size_t i = 0; i < sample->window_count; i++) {
        window *window = &sample->windows[i];
        while (window_differs(sample, i, first, again))
            window->steadiness =
                window->steadiness == STEADY && type_letter(window->type) == 'f' ? ROUGH : UNSTEADY;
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
        lower_steadiness(sample, baseline, &again);
        status = trial_run(sample, &other->variation, &again);
        if (status)
            return status;
        *differ = trials_differ(sample, baseline, other) && trials_differ(sample, baseline, &again);
    }
    return SPW_OK;
}
