#include "plan/sizing.h"

#include <math.h>

/* Larger rounds gain nothing, and delay the progress bar and Ctrl-C. */
#define MOST_ROUND_BYTES GIB

resident_buffer pass_array_resident_buffer(const pass_array *self, const limits *limits) {
    const resident_buffer *present = &self->place->resident;
    resident_form form = self->in_host && self->whole ? RESIDENT_WHOLE_IN_HOST : RESIDENT_WHOLE;
    if (self->place->fixed || (present->form == form && !(self->constant && present->margin)))
        return *present;
    resident_buffer wanted = {form, self->place->bytes,
                              .margin = round_up(self->margin, ALIGNMENT)};
    /* A plain launch has no margin either, so it is no reason to refuse. */
    if (self->constant || resident_whole_bytes(&wanted) > limits->block)
        wanted.margin = 0;
    return wanted;
}

uint64_t pass_array_window_bytes(const pass_array *self) {
    return round_up(self->shape.layers * self->widest + 2 * self->margin, ALIGNMENT) + ALIGNMENT;
}

uint64_t sizing_in_place(const pass *pass, const limits *limits) {
    uint64_t total = 0;
    for (const pass_array *array = pass->arrays; array < pass->arrays + pass->array_count;
         array++) {
        if (!array->in_place)
            continue;
        resident_buffer resident = pass_array_resident_buffer(array, limits);
        uint64_t block = resident.form == RESIDENT_WHOLE ? limits->block : limits->host_block;
        if (resident_whole_bytes(&resident) > block && resident.form != array->place->resident.form)
            return UINT64_MAX;
        total += resident_charge(&resident, limits);
    }
    return total;
}

/* Above 1 if a window is too large for one buffer, or for a kernel's indices. */
static double oversize(const pass *pass, const limits *limits) {
    const framing *framing = &pass->framing;
    double largest = framing->length ? (double)framing->length / (double)framing->most_length : 0;
    for (const pass_array *array = pass->arrays; array < pass->arrays + pass->array_count; array++)
        if (!array->in_place)
            largest = fmax(largest, (double)pass_array_window_bytes(array) / (double)limits->block);
    return largest;
}

static uint64_t working_bytes(const pass *pass, const limits *limits, staging_plan staging) {
    uint64_t total = (staging.up + staging.down) * limits_charge(limits, staging.bytes);
    for (const pass_array *array = pass->arrays; array < pass->arrays + pass->array_count; array++)
        if (!array->in_place)
            total += limits_charge(limits, pass_array_window_bytes(array));
    return total;
}

uint64_t sizing_working(const pass *pass, const limits *limits, staging_plan staging) {
    return oversize(pass, limits) > 1 ? UINT64_MAX : working_bytes(pass, limits, staging);
}

uint64_t sizing_least(pass *pass, const limits *limits, uint64_t samples) {
    pass_measure(pass, pass_most_rounds(pass), samples);
    return sizing_working(pass, limits, (staging_plan){0});
}

/* Residents of a streamed array may yet have to make room, so boxes do not count on them. */
static uint64_t upload_bytes(const pass_array *self, bool with_residents) {
    const placement *array = self->place;
    uint64_t spared = pass_array_bytes_in(self, &array->blank, self->touched, self->dead_before);
    if (with_residents || self->in_place)
        spared += pass_array_bytes_in(self, &array->on_device, self->touched, self->dead_before);
    return subtract_or_zero(pass_array_bytes(self, self->touched, self->dead_before), spared);
}

static uint64_t download_bytes(const pass_array *self, bool with_residents) {
    uint64_t bytes = pass_array_bytes(self, self->written, self->dead_after);
    if (self->is_awaited)
        return bytes;
    if (self->in_place)
        return 0;
    return with_residents ? subtract_or_zero(bytes, self->place->resident.kept) : bytes;
}

uint64_t pass_array_traffic(const pass_array *self) {
    return upload_bytes(self, false) + download_bytes(self, false);
}

/* One to spare lets the next round start, and a few more serve transfers that had to be split. */
static size_t with_spares(uint64_t count) {
    return count ? min_u64(count + count / 16 + 1, MOST_DEVICE_STAGING_BUFFERS) : 0;
}

/* The bytes that one transfer could carry in a round. */
static uint64_t load_of(const pass_array *self) {
    if (self->whole)
        return 0;
    return pass_array_is_packed(self) ? self->shape.layers * self->advance : self->advance;
}

/* Enough to take a whole round's transfers while the kernels of another run. */
static staging_plan staging_for(const pass *pass, const limits *limits) {
    uint64_t largest = 0, up = 0, down = 0;
    const pass_array *end = pass->arrays + pass->array_count;
    for (const pass_array *array = pass->arrays; array < end; array++)
        largest = max_u64(largest, load_of(array));
    uint64_t bytes =
        min_u64(round_up(largest, ALIGNMENT), min_u64(limits->transfer, limits->block));
    if (pass->rounds == 1 || bytes == 0)
        return (staging_plan){0};
    for (const pass_array *array = pass->arrays; array < end; array++) {
        uint64_t count = divide_up(load_of(array), bytes) *
                         (pass_array_is_packed(array) ? 1 : array->shape.layers);
        up += upload_bytes(array, false) ? count : 0;
        down += download_bytes(array, false) ? count : 0;
    }
    return (staging_plan){bytes, with_spares(up), with_spares(down)};
}

static double commands_a_round(const pass *pass) {
    double commands = pass->marches ? 1 : (double)pass->depth;
    for (const pass_array *array = pass->arrays; array < pass->arrays + pass->array_count; array++)
        commands += 2 * (double)(pass_array_is_packed(array) ? 1 : array->shape.layers);
    return commands;
}

/* The first upload and the last download overlap nothing, which favours many rounds, and each
 * round costs commands. The sum of the two is least at this root. */
static uint64_t best_rounds(const pass *pass, const limits *limits) {
    uint64_t traffic = 0, streamed = 0;
    for (const pass_array *array = pass->arrays; array < pass->arrays + pass->array_count;
         array++) {
        if (!array->whole)
            traffic += upload_bytes(array, true) + download_bytes(array, true);
        if (!array->in_place)
            streamed = max_u64(streamed, array->shape.layers * span_bytes(array->touched));
    }
    double root = sqrt((double)traffic / limits->rates.bus /
                       (commands_a_round(pass) * limits->rates.command));
    return max_u64(max_u64((uint64_t)root, 1), divide_up(streamed, MOST_ROUND_BYTES));
}

typedef struct fitting {
    pass *pass;
    const limits *limits;
    uint64_t room;
    bool boxed;
    staging_plan staging;
} fitting;

static bool fits(fitting *self, uint64_t rounds, uint64_t samples) {
    pass_measure(self->pass, rounds, samples);
    self->staging = self->boxed ? staging_for(self->pass, self->limits) : (staging_plan){0};
    return sizing_working(self->pass, self->limits, self->staging) <= self->room;
}

/* Memory beyond the least falls about in proportion to the number of rounds. */
static double excess(const fitting *self, uint64_t least) {
    uint64_t needed = working_bytes(self->pass, self->limits, self->staging);
    return fmax((double)subtract_or_zero(needed, least) / (double)(self->room - least + 1),
                oversize(self->pass, self->limits));
}

static bool find_rounds(fitting *self, bool exact) {
    uint64_t most = pass_most_rounds(self->pass);
    uint64_t rounds = min_u64(best_rounds(self->pass, self->limits), most);
    if (!fits(self, most, FEW_SAMPLES))
        return false;
    uint64_t least = working_bytes(self->pass, self->limits, self->staging);
    for (;;) {
        bool seems_to = fits(self, rounds, FEW_SAMPLES);
        if (seems_to && (!exact || rounds <= FEW_SAMPLES || fits(self, rounds, rounds)))
            return true;
        if (rounds == most)
            return false;
        double growth = fmax(excess(self, least), seems_to ? 1.125 : 1.02);
        rounds = (uint64_t)fmin(floor((double)rounds * growth) + 1, (double)most);
    }
}

static bool has_windows(const pass *pass) {
    for (size_t i = 0; i < pass->array_count; i++)
        if (!pass->arrays[i].in_place)
            return true;
    return false;
}

bool sizing_fit(pass *pass, const limits *limits, uint64_t room, bool exact,
                staging_plan *staging) {
    fitting fitting = {pass, limits, room, .boxed = true};
    bool windowed = has_windows(pass);
    bool found =
        (windowed || best_rounds(pass, limits) > 1) && find_rounds(&fitting, exact && windowed);
    if (!found) {
        fitting.boxed = false;
        found = windowed ? find_rounds(&fitting, exact) : fits(&fitting, 1, 0);
    }
    *staging = fitting.staging;
    return found;
}

static uint64_t work_bytes(const pass *pass) {
    uint64_t bytes = 1;
    for (size_t k = 0; k < pass->depth; k++) {
        const launch *launch = pass->chain.launches[k];
        for (const use *use = launch->uses; use < launch->uses + launch->use_count; use++) {
            bytes += span_bytes(use_span(launch, use, TOUCHED));
            bytes += use->filler ? 0 : span_bytes(use_span(launch, use, WRITTEN));
        }
    }
    return bytes;
}

/* Kernels are taken to run at the speed of memory. A slower one only hides the bus better. */
forecast sizing_forecast(const pass *pass, const limits *limits, staging_plan staging) {
    forecast result = {.work_bytes = work_bytes(pass)};
    double rounds = (double)pass->rounds, carried = 0;
    for (const pass_array *array = pass->arrays; array < pass->arrays + pass->array_count;
         array++) {
        result.bytes_to_device += upload_bytes(array, true);
        result.bytes_from_device += download_bytes(array, true);
        if (!array->in_place)
            carried += rounds * (double)(array->shape.layers *
                                         subtract_or_zero(array->widest, array->advance));
    }
    const rates *rates = &limits->rates;
    double traffic = (double)(result.bytes_to_device + result.bytes_from_device);
    result.bus_seconds =
        (double)max_u64(result.bytes_to_device, result.bytes_from_device) / rates->bus;
    result.device_seconds = ((double)result.work_bytes / 2 + traffic + carried) / rates->copy +
                            rounds * commands_a_round(pass) * rates->command;
    result.seconds = staging.bytes ? fmax(result.bus_seconds, result.device_seconds) +
                                         traffic / rates->bus / rounds
                                   : result.device_seconds + traffic / rates->bus;
    return result;
}
