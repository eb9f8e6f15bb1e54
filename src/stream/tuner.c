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
    MOST_ATTEMPTS = 64
};

/* The sizes in units, each with its number of samples. The first only lets the driver load the
 * kernels and raise its clocks. Plain subrounds come before and after the others, and the faster
 * counts, so that a disturbance cannot speak for small ones. */
static const struct {
    unsigned units, samples;
} trials[] = {{PLAIN, 1}, {PLAIN, 1}, {12, 2}, {16, 2}, {20, 2},   {24, 2},
              {30, 2},    {38, 2},    {48, 2}, {64, 2}, {PLAIN, 1}};

/* Trials lose a millisecond, and ten if their uploads overlap no kernel. A loop must have run for
 * twenty times as long to deserve them. */
#define LEAST_SECONDS_IN_CORE 0.02
#define LEAST_SECONDS_WITH_UPLOADS 0.2
/* Rates that are closer than this do not count as different. */
#define NOISE 0.04
/* A subround with less than this part of its share of the work lies at the start of the pass, where
 * the later launches have not begun. */
#define LEAST_FULLNESS 0.7
/* The bytes a second that the host stages while it also queues launches. */
#define STAGING_RATE 20e9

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

void tuner_begin_pass(tuner *self, const plan *plan, const limits *limits, uint64_t staged_bytes,
                      bool may_measure) {
    const pass *pass = &plan->pass;
    const forecast *forecast = &plan->forecast;
    self->current = NULL;
    self->work_bytes = forecast->work_bytes;
    self->swept_bytes = pass_swept_bytes(pass);
    self->staging_seconds = (double)staged_bytes / STAGING_RATE;
    self->seconds_a_subround = (double)pass->depth * limits->rates.command;
    if (self->is_fixed || !self->unit || !may_measure || !plan->is_skewed || pass->is_staggered ||
        pass->depth < LEAST_DEPTH || self->work_bytes / LEAST_REUSE < self->swept_bytes ||
        self->swept_bytes < PLAIN / 4 * self->unit ||
        forecast->bus_seconds > forecast->device_seconds)
        return;
    tuning *found = find_tuning(self, loop_key(pass));
    found->seconds_seen += forecast->device_seconds;
    if (found->trial ||
        found->seconds_seen >=
            (forecast->bytes_to_device ? LEAST_SECONDS_WITH_UPLOADS : LEAST_SECONDS_IN_CORE))
        self->current = found;
}

uint64_t tuner_tile_bytes(const tuner *self) {
    const tuning *current = self->current;
    if (!current)
        return self->fixed_bytes;
    if (!current->has_ended)
        return trials[current->trial].units * self->unit;
    if (current->best_rate < (1 + NOISE) * current->plain_rate || !current->best_bytes)
        return 0;
    /* One thread queues the launches and stages the transfers, and must keep ahead of the device.
     */
    double subrounds = (double)self->swept_bytes / (double)current->best_bytes;
    double host_seconds = self->staging_seconds + subrounds * self->seconds_a_subround;
    return host_seconds < (double)self->work_bytes / current->plain_rate ? current->best_bytes : 0;
}

/* The rate rises with the size until the cache overflows, so larger sizes are skipped once it
 * falls. */
static void end_trial(tuner *self) {
    tuning *current = self->current;
    const size_t last = COUNT_OF(trials) - 1;
    const unsigned units = trials[current->trial].units;
    if (units == PLAIN) {
        current->plain_rate = fmax(current->plain_rate, current->trial ? current->latest_rate : 0);
    } else if (current->latest_rate > current->best_rate) {
        current->best_rate = current->latest_rate;
        current->best_bytes = units * self->unit;
    }
    current->has_ended = current->trial == last;
    bool has_fallen = units != PLAIN && current->latest_rate < (1 - NOISE) * current->best_rate;
    current->trial = has_fallen ? last : min_u64(current->trial + 1, last);
    current->samples = 0;
    current->latest_rate = 0;
}

void tuner_add_sample(tuner *self, double share, double work_bytes, double seconds) {
    tuning *current = self->current;
    if (++current->attempts > MOST_ATTEMPTS) {
        current->has_ended = true;
        current->best_bytes = 0;
        return;
    }
    if (current->trial && work_bytes < LEAST_FULLNESS * share * (double)self->work_bytes)
        return;
    current->latest_rate = fmax(current->latest_rate, work_bytes / fmax(seconds, 1e-9));
    if (++current->samples == trials[current->trial].samples)
        end_trial(self);
}
