/* The user's settings, and the pools' limits and levels. */
#include "interpose/ledger/pool.h"

#include "base/system.h"
#include "interpose/journal.h"

#define FIRST_STEP_SECONDS 1e-3
#define LIMIT_LIFETIME_SECONDS 10.0

struct spill_settings spill_settings;

void spill_settings_read(void) {
    spill_settings =
        (struct spill_settings){.budget = number_from_command(SETTING_MEMORY, 0),
                                .host_bytes = number_from_command(SETTING_HOST_MEMORY, 0),
                                .advertised_bytes = number_from_command(SETTING_ADVERTISE, 0),
                                .max_alloc_bytes = number_from_command(SETTING_MAX_ALLOC, 0),
                                .has_checksums = number_from_command(SETTING_CHECKSUM, 0),
                                .is_eager = number_from_command(SETTING_EAGER, 0),
                                .streams_all = number_from_command(SETTING_STREAM_ALL, 0)};
}

device_pool *pool_of_device(const void *device, const pool_hooks *hooks, size_t state_bytes,
                            bool *is_new) {
    static handles pools;
    device_pool *self = handles_find(&pools, device);
    *is_new = !self;
    if (self)
        return self;
    device_record *entry = journal_add(RECORD_DEVICE, sizeof *entry);
    if (!entry || !(self = handles_add_zeroed(&pools, device, sizeof *self + state_bytes)))
        return NULL;
    self->hooks = hooks;
    self->record = entry;
    self->budget = spill_settings.budget ? spill_settings.budget : UINT64_MAX;
    self->measured_limit = self->found_limit = UINT64_MAX;
    entry->start_seconds = system_seconds();
    entry->step_seconds = FIRST_STEP_SECONDS;
    return self;
}

uint64_t pool_limit(const device_pool *self) {
    return min_u64(self->budget, min_u64(self->measured_limit, self->found_limit));
}

bool pool_has_room(const device_pool *self, uint64_t bytes) {
    return add_or_max(self->reserved_bytes + self->draining_bytes, bytes) <= pool_limit(self);
}

/* The limit is set a little lower, or a program with small buffers would meet many refusals. */
void pool_learn_limit(device_pool *self, uint64_t refused_bytes) {
    uint64_t level = min_u64(refused_bytes, pool_limit(self));
    self->found_limit = subtract_or_zero(level, level / 64 + 1);
    self->found_seconds = system_seconds();
    self->record->found_limit = refused_bytes;
}

void pool_doubt_limit(device_pool *self) {
    if (system_seconds() - self->found_seconds > LIMIT_LIFETIME_SECONDS)
        self->found_limit = UINT64_MAX;
}

static memory_levels fuller(memory_levels a, memory_levels b) {
    return is_fuller(a, b) ? a : b;
}

void pool_set_levels(device_pool *self, memory_levels levels) {
    device_record *entry = self->record;
    self->levels = levels;
    uint64_t streamed_on_device = min_u64(self->loan_in_use, levels.host);
    levels.device += streamed_on_device;
    levels.host -= streamed_on_device;
    double elapsed = system_seconds() - entry->start_seconds;
    /* A timeline that is full has its resolution halved. */
    while (elapsed / entry->step_seconds >= TIMELINE_POINTS) {
        for (size_t i = 0; i < TIMELINE_POINTS / 2; i++)
            entry->timeline[i] = fuller(entry->timeline[2 * i], entry->timeline[2 * i + 1]);
        memset(entry->timeline + TIMELINE_POINTS / 2, 0, sizeof entry->timeline / 2);
        entry->points = divide_up(entry->points, 2);
        entry->step_seconds *= 2;
    }
    size_t point = (size_t)(elapsed / entry->step_seconds);
    while (entry->points <= point)
        entry->timeline[entry->points++] = entry->now;
    entry->timeline[point] = fuller(entry->timeline[point], levels);
    if (!self->is_swapping)
        entry->peak = (memory_levels){max_u64(entry->peak.requested, levels.requested),
                                      max_u64(entry->peak.device, levels.device),
                                      max_u64(entry->peak.host, levels.host)};
    entry->now = levels;
}

/* Streamed bytes have no checksums, and the user has asked for those. */
spw_status pool_check_streaming(const device_pool *self) {
    if (spill_settings.has_checksums)
        return fail(SPW_ERROR_ARGUMENT, "--checksum allows only whole buffers to move");
    if (pool_limit(self) < 2 * LEAST_LOAN)
        return fail(SPW_ERROR_DEVICE_MEMORY, "the budget is too small for streaming");
    return SPW_OK;
}
