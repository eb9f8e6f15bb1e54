#include "stream/tuner.h"

#include <errno.h>
#include <math.h>
#include <stdlib.h>

#include "base/system.h"

#define VARIABLE "SPILLWAY_TILE_BYTES"

enum {
    /* In a shallower pass, waiting for a subround would take too much of its time. */
    LEAST_DEPTH = 16,
    /* How many times the launches must go over the pass's bytes, for a cache to matter. */
    LEAST_REUSE = 8,
    /* Subrounds of this many units miss every cache, and their launches are long. */
    PLAIN = 256,
    FIRST_SMALL = 2, /* among the trials */
    /* Up to this many units, a plane finds enough of its halo in the cache without panels. */
    LEAST_FOR_PANELS = 32,
    /* Beyond this many units, the panels would be too many. */
    MOST_FOR_PANELS = 384,
    MOST_ATTEMPTS = 100
};

/* The sizes in units. The first subround only lets the driver load the kernels and raise its
 * clocks. Plain subrounds come before and after the others, and the faster counts, so that a
 * disturbance cannot speak for small ones. */
static const unsigned trials[] = {PLAIN, PLAIN, 12, 16, 20, 24, 30, 38, 48, 64, PLAIN};

/* Trials lose a few milliseconds, and more if their uploads overlap no kernel. A loop must have
 * run for many times as long to deserve them. */
#define LEAST_SECONDS_IN_CORE 0.02
#define LEAST_SECONDS_WITH_UPLOADS 0.2
/* Rates that are closer than this do not count as different. */
#define NOISE 0.04
/* A subround with less than this part of its share of the work-items lies at the start of the pass,
 * where the later launches have not begun. */
#define LEAST_FULLNESS 0.7
/* The bytes a second that the host stages while it also queues launches. */
#define STAGING_RATE 20e9
/* The bytes a second that a file takes. The thread that queues launches waits for the file, and
 * with small subrounds it has too little time left to catch up. */
#define FILE_RATE 3e9

spw_status tuner_init(tuner *self, const spw_device_info *device) {
    const char *fixed = system_variable(VARIABLE);
    bool is_card = device->type == SPW_DEVICE_GPU && !device->unified_memory;
    *self = (tuner){.is_fixed = fixed != NULL, .unit = is_card ? MIB : 0};
    if (!fixed)
        return SPW_OK;
    errno = 0;
    self->fixed_bytes = strtoull(fixed, NULL, 10);
    if (errno || fixed[strspn(fixed, DIGITS)])
        return fail(SPW_ERROR_ARGUMENT,
                    VARIABLE " is '%s', but must be a whole number of bytes, or 0 for large tiles",
                    fixed);
    return SPW_OK;
}

static uint64_t launch_key(const launch *launch) {
    uint64_t key = (uintptr_t)launch->program;
    for (unsigned d = 0; d < 3; d++)
        key = key * 1000003 + launch->grid.groups[d] * 1009 + launch->grid.local[d];
    return key;
}

/* Passes of one loop differ in their depth and in their first launch, so neither counts. */
static uint64_t loop_key(const pass *pass) {
    uint64_t sum = 0;
    for (size_t k = 0; k < pass->depth; k++) {
        uint64_t key = launch_key(&pass->launches[k]);
        size_t first = 0;
        while (launch_key(&pass->launches[first]) != key)
            first++;
        sum += first == k ? key : 0;
    }
    return sum;
}

static tuning *find_tuning(tuner *self, uint64_t key) {
    for (tuning *each = self->tunings; each < self->tunings + REMEMBERED_TUNINGS; each++)
        if (each->key == key)
            return each;
    tuning *replaced = &self->tunings[self->oldest];
    self->oldest = (self->oldest + 1) % REMEMBERED_TUNINGS;
    *replaced = (tuning){.key = key};
    return replaced;
}

/* The most bytes that one group touches: in any launch, and in one that allows panels. */
typedef struct widest_groups {
    uint64_t any, divisible;
} widest_groups;

static widest_groups find_widest_groups(const pass *pass) {
    widest_groups widest = {0};
    for (const launch *each = pass->launches; each < pass->launches + pass->depth; each++) {
        const uint64_t bytes = launch_group_bytes(each);
        widest.any = max_u64(widest.any, bytes);
        widest.divisible = max_u64(widest.divisible, each->allows_cache_panels ? bytes : 0);
    }
    return widest;
}

/* Whether the pass goes over its bytes again and again, so that its kernels are the limit. */
static bool reuses_bytes(const tuner *self, const plan *plan) {
    const pass *pass = &plan->pass;
    const forecast *forecast = &plan->forecast;
    return plan->is_skewed && !pass->is_staggered && pass->large_launches >= LEAST_DEPTH &&
           forecast->work_bytes / LEAST_REUSE >= self->swept_bytes &&
           self->swept_bytes >= PLAIN / 4 * self->unit &&
           forecast->bus_seconds <= forecast->device_seconds;
}

void tuner_begin_pass(tuner *self, const plan *plan, const limits *limits, host_traffic traffic,
                      bool may_measure) {
    const pass *pass = &plan->pass;
    const forecast *forecast = &plan->forecast;
    self->current = NULL;
    self->swept_bytes = pass_swept_bytes(pass);
    self->is_for_panels =
        self->fixed_bytes && find_widest_groups(pass).divisible > self->fixed_bytes;
    if (self->is_fixed || !self->unit || !may_measure || !reuses_bytes(self, plan))
        return;
    /* A single group with its halos must fit the smallest size, if need be in panels. */
    const widest_groups widest = find_widest_groups(pass);
    self->is_for_panels = widest.divisible > LEAST_FOR_PANELS * self->unit;
    if (self->is_for_panels ? widest.divisible > MOST_FOR_PANELS * self->unit
                            : widest.any > trials[FIRST_SMALL] * self->unit)
        return;
    self->staging_seconds =
        (double)traffic.staged_bytes / STAGING_RATE + (double)traffic.file_bytes / FILE_RATE;
    self->launch_seconds = pass->tiles_a_round * limits->rates.command;
    /* A copy is two commands: one over the bus, and one on the device. */
    self->copy_seconds = 2 * (double)pass_copies(pass) * limits->rates.command;
    self->items = 0;
    for (const launch *each = pass->launches; each < pass->launches + pass->depth; each++)
        self->items += grid_items(&each->grid, each->end_group - each->first_group);
    tuning *found = find_tuning(self, loop_key(pass) + self->is_for_panels);
    found->seconds_seen += forecast->device_seconds;
    if (found->trial ||
        found->seconds_seen >=
            (forecast->bytes_to_device ? LEAST_SECONDS_WITH_UPLOADS : LEAST_SECONDS_IN_CORE))
        self->current = found;
}

/* The size that is fixed, on trial or chosen, or 0. */
static uint64_t present_size(const tuner *self) {
    const tuning *current = self->current;
    if (!current)
        return self->fixed_bytes;
    if (!current->has_ended)
        return trials[current->trial] * self->unit;
    return current->best_rate < (1 + NOISE) * current->plain_rate ? 0 : current->best_bytes;
}

uint64_t tuner_panel_bytes(const tuner *self) {
    bool is_plain = tuner_is_trying(self) && trials[self->current->trial] == PLAIN;
    return self->is_for_panels && !is_plain ? present_size(self) : 0;
}

uint64_t tuner_tile_bytes(const tuner *self) {
    const tuning *current = self->current;
    if (self->is_for_panels)
        return tuner_is_trying(self) ? PLAIN * self->unit : 0;
    if (!current || !current->has_ended || !present_size(self))
        return present_size(self);
    /* The trials have timed only launches, but each subround has copies of its own too. One thread
     * queues both and stages the transfers, and it must keep ahead of the device. */
    const double subrounds = (double)self->swept_bytes / (double)current->best_bytes;
    const double on_device = self->items / current->best_rate + subrounds * self->copy_seconds;
    const double on_host =
        self->staging_seconds + subrounds * (self->launch_seconds + self->copy_seconds);
    return fmax(on_device, on_host) < self->items / current->plain_rate ? current->best_bytes : 0;
}

/* The rate rises with the size until the cache overflows, so larger sizes are skipped once it
 * falls. */
static void end_trial(tuner *self) {
    tuning *current = self->current;
    const size_t last = COUNT_OF(trials) - 1;
    const unsigned units = trials[current->trial];
    if (units == PLAIN) {
        current->plain_rate = fmax(current->plain_rate, current->latest_rate);
    } else if (current->latest_rate > current->best_rate) {
        current->best_rate = current->latest_rate;
        current->best_bytes = self->is_for_panels ? units * self->unit : current->latest_bytes;
    }
    current->has_ended = current->trial == last;
    bool has_fallen = units != PLAIN && current->latest_rate < (1 - NOISE) * current->best_rate;
    /* A trial of panels takes a large subround, and similar sizes give the same panels. */
    const size_t step = self->is_for_panels && units != PLAIN ? 2 : 1;
    current->trial = has_fallen ? last : min_u64(current->trial + step, last);
    current->latest_rate = 0;
}

bool tuner_wants_sample(tuner *self, double share, double items) {
    tuning *current = self->current;
    if (!tuner_is_trying(self))
        return false;
    if (++current->attempts > MOST_ATTEMPTS) {
        current->has_ended = true;
        current->best_bytes = 0;
        return false;
    }
    if (current->trial)
        return items >= LEAST_FULLNESS * share * self->items;
    current->trial++;
    return false;
}

/* A size that seems to be slower than one before it gets a second sample, since that ends the
 * search. */
void tuner_add_sample(tuner *self, double share, double items, double seconds) {
    tuning *current = self->current;
    bool is_first = current->latest_rate == 0;
    const double rate = items / fmax(seconds, 1e-9);
    /* Subrounds divide a round evenly, so one may be far from the size that was asked for. */
    if (rate > current->latest_rate) {
        current->latest_rate = rate;
        current->latest_bytes = (uint64_t)(share * (double)self->swept_bytes);
    }
    if (!is_first || trials[current->trial] == PLAIN || current->latest_rate >= current->best_rate)
        end_trial(self);
}
