/* The cost model of a pass, and the search for its number of rounds. */
#include <math.h>

#include "plan/plan.h"

/* Larger rounds gain nothing, and delay the progress bar and Ctrl-C. */
#define MOST_ROUND_BYTES GIB
/* Few cards keep more than this in their L2 cache. */
#define LARGE_CACHE (48 * MIB)

enum {
    MOST_PLANNED_SUBROUNDS = 4,
    /* A kernel is unlikely to read all of a range that is many more planes wide than this. */
    MOST_REREADS = 16,
    /* Copies below this share of a staging buffer end so soon that they can take turns in a few. */
    TINY_COPY_SHARE = 1024,
    MOST_BUFFERS_FOR_TINY_COPIES = 2
};

/* ---- Memory */

uint64_t sizing_in_place(const pass *pass, const limits *limits) {
    uint64_t total = 0;
    for (const pass_array *array = pass->arrays; array < pass_arrays_end(pass); array++) {
        if (!window_traits_of(array).is_in_place)
            continue;
        resident_buffer resident = window_resident_buffer(array, limits);
        uint64_t block = resident.form == RESIDENT_WHOLE ? limits->block : limits->host_block;
        if (resident_whole_bytes(&resident) > block && resident.form != array->place->resident.form)
            return UINT64_MAX;
        total += resident_charge(&resident, limits);
    }
    return total;
}

/* The result is above 1 if a window is too large for one buffer, or for a kernel's indices. */
static double oversize(const pass *pass, const limits *limits) {
    const shared_frame *frame = &pass->frame;
    uint64_t largest = 0;
    for (const pass_array *array = pass->arrays; array < pass_arrays_end(pass); array++)
        largest = max_u64(largest, window_buffer_bytes(array));
    return fmax(frame->length ? (double)frame->length / (double)frame->most_length : 0,
                largest ? (double)largest / (double)limits->block : 0);
}

static uint64_t working_bytes(const pass *pass, const limits *limits, staging_plan staging) {
    uint64_t total = (staging.up + staging.down) * limits_charge(limits, staging.bytes);
    for (const pass_array *array = pass->arrays; array < pass_arrays_end(pass); array++)
        total += limits_charge(limits, window_buffer_bytes(array));
    return total;
}

uint64_t sizing_working(const pass *pass, const limits *limits, staging_plan staging) {
    return oversize(pass, limits) > 1 ? UINT64_MAX : working_bytes(pass, limits, staging);
}

uint64_t sizing_least(pass *pass, const limits *limits, uint64_t samples) {
    pass_measure(pass, pass_most_rounds(pass), samples);
    return sizing_working(pass, limits, (staging_plan){0});
}

/* ---- Traffic
 *
 * A streamed array may yet lose its resident buffer to make room, so the staging buffers are sized
 * without counting on it. */

static uint64_t upload_bytes(const pass_array *self, bool with_residents) {
    const placement *array = self->place;
    uint64_t spared = pass_array_bytes_in(self, &array->blank, self->touched, self->dead_before);
    if (with_residents || window_traits_of(self).is_in_place)
        spared += pass_array_bytes_in(self, &array->on_device, self->touched, self->dead_before);
    return subtract_or_zero(pass_array_bytes(self, self->touched, self->dead_before), spared);
}

static uint64_t download_bytes(const pass_array *self, bool with_residents) {
    uint64_t bytes = pass_array_bytes(self, self->written, self->dead_after);
    if (self->is_awaited)
        return bytes;
    if (window_traits_of(self).is_in_place)
        return 0;
    return with_residents ? subtract_or_zero(bytes, self->place->resident.kept) : bytes;
}

uint64_t pass_array_traffic(const pass_array *self) {
    return upload_bytes(self, false) + download_bytes(self, false);
}

uint64_t pass_copies(const pass *self) {
    const uint64_t tiny = pass_swept_bytes(self) / TINY_COPY_SHARE;
    uint64_t count = 0;
    for (const pass_array *array = self->arrays; array < pass_arrays_end(self); array++) {
        const uint64_t each = array->whole ? 0 : window_traits_of(array).copies;
        count += upload_bytes(array, true) > tiny ? each : 0;
        count += download_bytes(array, true) > tiny ? each : 0;
    }
    return count;
}

left_over pass_left_over(const pass *self) {
    left_over left = {0};
    for (const pass_array *array = self->arrays; array < pass_arrays_end(self); array++) {
        left.bytes += pass_array_bytes(array, array->written, array->dead_after);
        left.blank +=
            pass_array_bytes_in(array, &array->place->blank, array->written, array->dead_after);
    }
    return left;
}

/* One spare buffer lets the next round start, and a few more serve transfers that were split. */
static size_t with_spares(uint64_t count) {
    return count ? min_u64(count + count / 16 + 1, MOST_DEVICE_STAGING_BUFFERS) : 0;
}

/* The most bytes that one copy of the array carries in a subround, which takes whole groups. */
static uint64_t copy_bytes(const pass *pass, const pass_array *array) {
    if (array->whole)
        return 0;
    uint64_t layers = window_traits_of(array).copies > 1 ? 1 : pass_array_layers(array);
    if (pass->subrounds == 1)
        return layers * array->advance;
    uint64_t group_bytes = max_u64(span_bytes(array->touched) / pass_most_rounds(pass), 1);
    return layers * round_up(divide_up(array->advance, pass->subrounds), group_bytes);
}

static size_t count_buffers(const pass *pass, uint64_t bytes,
                            uint64_t (*traffic)(const pass_array *, bool)) {
    uint64_t large = 0, tiny = 0;
    for (const pass_array *array = pass->arrays; array < pass_arrays_end(pass); array++) {
        uint64_t each = traffic(array, false) ? copy_bytes(pass, array) : 0;
        *(each < bytes / TINY_COPY_SHARE ? &tiny : &large) +=
            divide_up(each, bytes) * window_traits_of(array).copies;
    }
    return with_spares(large + min_u64(tiny, MOST_BUFFERS_FOR_TINY_COPIES));
}

/* There are enough buffers to take a whole subround's transfers while another's kernels run. */
static staging_plan staging_for(const pass *pass, const limits *limits) {
    uint64_t largest = 0;
    for (const pass_array *array = pass->arrays; array < pass_arrays_end(pass); array++)
        largest = max_u64(largest, copy_bytes(pass, array));
    const uint64_t most = min_u64(limits->transfer, limits->block);
    /* Rounds are divided to give the windows more memory, so no buffer should stay half empty. */
    if (pass->subrounds > 1 && largest)
        largest = divide_up(largest, divide_up(largest, most));
    uint64_t bytes = min_u64(round_up(largest, ALIGNMENT), most);
    if (pass->rounds == 1 || bytes == 0)
        return (staging_plan){0};
    return (staging_plan){bytes, count_buffers(pass, bytes, upload_bytes),
                          count_buffers(pass, bytes, download_bytes)};
}

/* ---- Rounds */

static double commands_a_round(const pass *pass) {
    double commands = pass->is_staggered ? 1 : pass->tiles_a_round;
    for (const pass_array *array = pass->arrays; array < pass_arrays_end(pass); array++)
        commands += 2 * (double)window_traits_of(array).copies;
    return commands * (double)pass->subrounds;
}

/* The bytes that all rounds together copy on the device to move the windows. */
static double shifted_bytes(const pass *pass) {
    uint64_t bytes = 0;
    for (const pass_array *array = pass->arrays; array < pass_arrays_end(pass); array++)
        if (window_traits_of(array).shifts)
            bytes += pass_array_layers(array) * subtract_or_zero(array->widest, array->advance);
    return (double)pass->sweep_rounds * (double)bytes;
}

/* The first upload and the last download overlap nothing, which favours many rounds, and each
 * round costs commands. The sum of the two costs is least at this square root. */
static uint64_t best_rounds(const pass *pass, const limits *limits) {
    uint64_t traffic = 0, streamed = 0;
    for (const pass_array *array = pass->arrays; array < pass_arrays_end(pass); array++) {
        if (!array->whole)
            traffic += upload_bytes(array, true) + download_bytes(array, true);
        if (!window_traits_of(array).is_in_place)
            streamed = max_u64(streamed, pass_array_layers(array) * span_bytes(array->touched));
    }
    double root = sqrt((double)traffic / limits->rates.bus / (double)pass->subrounds /
                       (commands_a_round(pass) * limits->rates.command));
    return max_u64(max_u64((uint64_t)root, 1), divide_up(streamed, MOST_ROUND_BYTES));
}

typedef struct round_search {
    pass *pass;
    const limits *limits;
    uint64_t room;
    bool is_staged;
    staging_plan *staging; /* for the rounds that were tried last */
} round_search;

static bool fits(const round_search *self, uint64_t rounds, uint64_t samples) {
    pass_measure(self->pass, rounds, samples);
    *self->staging = self->is_staged ? staging_for(self->pass, self->limits) : (staging_plan){0};
    return sizing_working(self->pass, self->limits, *self->staging) <= self->room;
}

/* A number of rounds that the samples passed and the exact measure did not. */
typedef struct near_miss {
    uint64_t rounds;
    double overshoot; /* as a share of the limit that the pass exceeded most */
} near_miss;

/* A launch that waits for the end of another does all of its work in one round, however many rounds
 * there are, and samples may miss that round. The search would then measure ever more rounds, up
 * to one for each group. Four times the rounds should leave a quarter of the overshoot, so the
 * search ends if over half is left. A shallower pass is tried next. */
static bool has_stalled(const round_search *self, near_miss *earlier, near_miss latest) {
    if (self->pass->depth == 1 || latest.rounds / 4 < earlier->rounds)
        return false;
    const bool is_stuck = earlier->rounds && latest.overshoot > earlier->overshoot / 2;
    *earlier = latest;
    return is_stuck;
}

/* Goes up from the fastest number of rounds, or from `fewest`, until the pass fits. The memory that
 * it takes beyond the least falls about in proportion to the number of rounds, which sizes each
 * step. */
static bool find_rounds(const round_search *self, uint64_t fewest, bool exact) {
    const pass *pass = self->pass;
    uint64_t most = pass_most_rounds(pass), least = 0;
    uint64_t rounds = min_u64(max_u64(best_rounds(pass, self->limits), fewest), most);
    near_miss earlier = {0};
    for (;;) {
        bool seems_to_fit = fits(self, rounds, FEW_SAMPLES);
        if (seems_to_fit &&
            (!exact || pass->rounds <= FEW_SAMPLES || fits(self, rounds, UINT64_MAX)))
            return true;
        uint64_t needed = working_bytes(pass, self->limits, *self->staging);
        double excess = oversize(pass, self->limits);
        const double overshoot = fmax(excess, (double)needed / ((double)self->room + 1)) - 1;
        if (seems_to_fit && has_stalled(self, &earlier, (near_miss){rounds, overshoot}))
            return false;
        if (rounds == most || (!least && !fits(self, most, FEW_SAMPLES)))
            return false;
        least = least ? least : working_bytes(pass, self->limits, *self->staging);
        excess = fmax(excess,
                      (double)subtract_or_zero(needed, least) / (double)(self->room - least + 1));
        double growth = fmax(excess, seems_to_fit ? 1.125 : 1.02);
        rounds = (uint64_t)fmin(floor((double)rounds * growth) + 1, (double)most);
    }
}

/* Wide halos leave little room for each round, and are copied at every one. With subrounds the
 * staging buffers shrink and the windows get their memory, at the price of more commands. This sets
 * the subrounds of a pass that fits without any, and gives the rounds that should then fit. */
static uint64_t divide_rounds(pass *pass, const limits *limits, staging_plan staging) {
    const double rounds = (double)pass->sweep_rounds;
    const double shifts = shifted_bytes(pass) / limits->rates.copy;
    /* Only the launches multiply, and a launch costs about half of the copy that was timed. */
    const double commands = rounds * pass->tiles_a_round * limits->rates.command / 2;
    double in_windows = 0, in_staging = (double)((staging.up + staging.down) * staging.bytes);
    for (const pass_array *array = pass->arrays; array < pass_arrays_end(pass); array++)
        if (window_traits_of(array).shifts)
            in_windows += (double)(pass_array_layers(array) * array->advance);
    /* This is the share of the rounds that remains. */
    double best = 1;
    for (uint64_t count = 2; count <= MOST_PLANNED_SUBROUNDS && !pass->is_staggered; count *= 2) {
        double share = (in_windows + in_staging / (double)count) / (in_windows + in_staging + 1);
        if (share * rounds * (double)count > (double)pass_most_rounds(pass) ||
            share * (shifts + (double)count * commands) >=
                best * (shifts + (double)pass->subrounds * commands))
            break;
        best = share;
        pass->subrounds = count;
    }
    return (uint64_t)(best * rounds);
}

/* Finds rounds for a pass whose transfers overlap its kernels. */
static bool fit_with_staging(const round_search *self, bool exact) {
    pass *pass = self->pass;
    if (!find_rounds(self, 1, false))
        return false;
    const uint64_t undivided = pass->sweep_rounds;
    const uint64_t divided = divide_rounds(pass, self->limits, *self->staging);
    if (pass->subrounds == 1)
        return !exact || find_rounds(self, undivided, true);
    if (find_rounds(self, divided, exact))
        return true;
    pass->subrounds = 1;
    return find_rounds(self, undivided, true);
}

bool sizing_fit(pass *pass, const limits *limits, uint64_t room, bool exact,
                staging_plan *staging) {
    round_search search = {pass, limits, room, true, staging};
    bool slides = false;
    for (const pass_array *array = pass->arrays; array < pass_arrays_end(pass); array++)
        slides |= !window_traits_of(array).is_in_place;
    pass->subrounds = 1;
    if ((slides || best_rounds(pass, limits) > 1) && fit_with_staging(&search, exact && slides))
        return true;
    search.is_staged = false;
    return slides ? find_rounds(&search, 1, exact) : fits(&search, 1, 0);
}

/* ---- Time */

/* Where the halo of one group overflows the cache, as some planes of a large 3-D grid do, every
 * group reads all of its planes from memory again. */
static uint64_t read_bytes(const launch *launch, const use *use) {
    const uint64_t bytes = span_bytes(use_span(launch, use, TOUCHED));
    const uint64_t groups = launch->end_group - launch->first_group;
    if (use->whole || launch->irregular || !layering_is_flat(use->shape) || use_fixed_ranges(use) ||
        !groups || bytes / groups < LARGE_CACHE / MOST_REREADS)
        return bytes;
    const uint64_t each = use_group_bytes(launch, use);
    return each > LARGE_CACHE
               ? min_u64(multiply_or_max(each, groups), multiply_or_max(bytes, MOST_REREADS))
               : bytes;
}

uint64_t launch_work_bytes(const launch *launch) {
    uint64_t bytes = 0;
    for (const use *use = launch->uses; use < launch->uses + launch->use_count; use++) {
        bytes += read_bytes(launch, use);
        bytes += use->filler ? 0 : span_bytes(use_span(launch, use, WRITTEN));
    }
    return bytes;
}

static uint64_t work_bytes(const pass *pass) {
    uint64_t bytes = 1;
    for (size_t k = 0; k < pass->depth; k++)
        bytes += launch_work_bytes(pass->chain.launches[k]);
    return bytes;
}

/* Kernels are taken to run at the speed of memory. A slower kernel only hides the bus better. */
forecast sizing_forecast(const pass *pass, const limits *limits, staging_plan staging) {
    forecast result = {.work_bytes = work_bytes(pass)};
    double rounds = (double)pass->sweep_rounds;
    for (const pass_array *array = pass->arrays; array < pass_arrays_end(pass); array++) {
        result.bytes_to_device += upload_bytes(array, true);
        result.bytes_from_device += download_bytes(array, true);
    }
    const rates *rates = &limits->rates;
    double traffic = (double)(result.bytes_to_device + result.bytes_from_device);
    result.bus_seconds =
        (double)max_u64(result.bytes_to_device, result.bytes_from_device) / rates->bus;
    result.device_seconds =
        ((double)result.work_bytes / 2 + traffic + shifted_bytes(pass)) / rates->copy +
        rounds * commands_a_round(pass) * rates->command;
    result.seconds = staging.bytes ? fmax(result.bus_seconds, result.device_seconds) +
                                         traffic / rates->bus / rounds / (double)pass->subrounds
                                   : result.device_seconds + traffic / rates->bus;
    return result;
}
