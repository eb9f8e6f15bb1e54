#include "stream/pool.h"

#include <stdlib.h>

#include "base/system.h"

#define SECONDS_UNTIL_RECLAIMING 60

enum {
    MOST_TRIAL_BLOCKS = 256,
    /* Of a device that is full, this share is left for its driver and its other users. */
    HEADROOM_SHARE = 16
};

void pool_restore_limits(pool *self) {
    self->limits = self->full_limits;
    self->report->budget_bytes = self->limits.budget + self->reserved;
}

void pool_set_budget(pool *self, uint64_t budget) {
    self->full_limits.budget = budget;
    pool_restore_limits(self);
}

bool pool_is_short(const pool *self) {
    return self->limits.budget < self->full_limits.budget ||
           self->limits.block < self->full_limits.block;
}

/* Whoever took the device's memory may have left. Finding out costs a refusal, so it is tried only
 * now and then, or if the next launch would fail otherwise. */
void pool_reclaim(pool *self, const launch *next) {
    uint64_t least;
    double now = system_seconds();
    if (!pool_is_short(self)) {
        self->plenty_at = now;
    } else if (now - self->plenty_at > SECONDS_UNTIL_RECLAIMING ||
               plan_check(next, &self->limits, &least)) {
        self->plenty_at = now;
        pool_restore_limits(self);
    }
}

void pool_release(pool *self, pooled buffer, bool in_host) {
    self->device->hooks->release(self->device, buffer.buffer);
    if (!in_host)
        self->used -= limits_charge(&self->limits, buffer.bytes);
}

void pool_trim(pool *self, uint64_t most_used) {
    while (self->idle_count && self->used > most_used)
        pool_release(self, self->idle[--self->idle_count], false);
}

void pool_note_peak(pool *self) {
    spw_report *report = self->report;
    report->peak_device_bytes = max_u64(report->peak_device_bytes, self->used + self->reserved);
}

void pool_finish(pool *self) {
    pool_trim(self, 0);
    free(self->idle);
    if (self->placeholder)
        self->device->hooks->release(self->device, self->placeholder);
}

spw_status pool_placeholder(pool *self, device_buffer **buffer) {
    *buffer = self->placeholder;
    spw_status status =
        *buffer ? SPW_OK : self->device->hooks->allocate(self->device, ALIGNMENT, false, buffer);
    if (!status)
        self->placeholder = *buffer;
    return status;
}

void pool_put_aside(pool *self, pooled buffer) {
    if (!APPEND(self->idle, self->idle_count, self->idle_capacity, buffer))
        pool_release(self, buffer, false);
}

/* Finds the largest buffer below `refused` that can be had now, to within a thirty-second. */
static spw_status find_largest(device *device, uint64_t refused, uint64_t *largest) {
    uint64_t good = 0;
    while (refused - good > max_u64(good / 32, ALIGNMENT)) {
        uint64_t bytes = good + (refused - good) / 2;
        device_buffer *buffer;
        spw_status status = device->hooks->allocate(device, bytes, false, &buffer);
        if (status && status != SPW_ERROR_DEVICE_MEMORY)
            return status;
        if (status) {
            refused = bytes;
        } else {
            device->hooks->release(device, buffer);
            good = bytes;
        }
    }
    *largest = good;
    return SPW_OK;
}

/* Finds how much of `wanted` can be had at once, in buffers of at most `block` bytes. */
static spw_status find_total(device *device, uint64_t wanted, uint64_t block, uint64_t *total) {
    device_buffer *held[MOST_TRIAL_BLOCKS];
    size_t count = 0;
    spw_status status = SPW_OK;
    uint64_t smallest = max_u64(block / 64, 1);
    for (*total = 0; !status && *total < wanted && block >= smallest && count < COUNT_OF(held);) {
        block = min_u64(block, wanted - *total);
        status = device->hooks->allocate(device, block, false, &held[count]);
        if (!status) {
            *total += block;
            count++;
        } else if (status == SPW_ERROR_DEVICE_MEMORY) {
            block /= 2;
            status = SPW_OK;
        }
    }
    while (count)
        device->hooks->release(device, held[--count]);
    return status;
}

/* Lowers the budget to what is in use plus what the device can still give, less a share of that. */
static void lower_budget(pool *self, uint64_t available, uint64_t headroom_share) {
    uint64_t capacity = min_u64(self->used + available, self->limits.budget);
    self->limits.budget = capacity - divide_up(capacity, headroom_share);
    self->report->budget_bytes = self->limits.budget + self->reserved;
}

/* Tells a full device from a device that only refuses large blocks. Either way one limit falls, so
 * planning again comes to an end. */
static spw_status learn_from_refusal(pool *self, uint64_t refused) {
    uint64_t wanted = max_u64(subtract_or_zero(self->limits.budget, self->used), refused), largest,
             total;
    spw_status status = find_largest(self->device, refused, &largest);
    if (!status)
        status = find_total(self->device, wanted, largest, &total);
    if (status)
        return status;
    if (total == wanted)
        self->limits.block = largest;
    else
        lower_budget(self, total, HEADROOM_SHARE);
    return fail(SPW_ERROR_DEVICE_MEMORY, "the device refused %s", sized(refused).text);
}

spw_status pool_try_budget(pool *self, uint64_t budget) {
    uint64_t had = self->tried ? min_u64(self->full_limits.budget, budget) : 0;
    uint64_t wanted = budget > self->tried ? subtract_or_zero(budget, self->used) : 0, total;
    uint64_t block = min_u64(wanted, self->full_limits.block);
    pool_set_budget(self, budget);
    spw_status status = find_total(self->device, wanted, block, &total);
    if (!status && total < wanted)
        status = learn_from_refusal(self, block);
    if (status == SPW_ERROR_DEVICE_MEMORY) {
        self->full_limits.block = max_u64(self->limits.block, ALIGNMENT);
        pool_set_budget(self, max_u64(self->limits.budget, had));
        status = SPW_OK;
    }
    self->tried = max_u64(self->tried, self->full_limits.budget);
    return status;
}

static spw_status allocate(device *device, pooled *wanted, const span *backed, size_t count) {
    return count ? device->hooks->allocate_sparse(device, backed, count, &wanted->buffer)
                 : device->hooks->allocate(device, wanted->bytes, false, &wanted->buffer);
}

/* Without spans, the buffer is an ordinary one. */
spw_status pool_take_sparse(pool *self, pooled *wanted, const span *backed, size_t count) {
    for (size_t i = self->idle_count; i--;) {
        const pooled idle = self->idle[i];
        if (idle.bytes == wanted->bytes && idle.layers == wanted->layers &&
            idle.stride == wanted->stride) {
            *wanted = idle;
            self->idle[i] = self->idle[--self->idle_count];
            return SPW_OK;
        }
    }
    uint64_t charge = limits_charge(&self->limits, wanted->bytes);
    pool_trim(self, subtract_or_zero(self->limits.budget, charge));
    spw_status status = allocate(self->device, wanted, backed, count);
    if (status == SPW_ERROR_DEVICE_MEMORY && self->idle_count) {
        pool_trim(self, 0);
        status = allocate(self->device, wanted, backed, count);
    }
    if (status)
        return status == SPW_ERROR_DEVICE_MEMORY ? learn_from_refusal(self, wanted->bytes) : status;
    self->used += charge;
    pool_note_peak(self);
    return SPW_OK;
}

spw_status pool_take(pool *self, uint64_t bytes, bool in_host, device_buffer **buffer) {
    device *device = self->device;
    if (in_host) {
        spw_status status = device->hooks->allocate(device, bytes, true, buffer);
        if (status == SPW_ERROR_DEVICE_MEMORY)
            self->limits.host_block = bytes - 1;
        return status;
    }
    pooled wanted = {.bytes = bytes};
    spw_status status = pool_take_sparse(self, &wanted, NULL, 0);
    if (!status)
        *buffer = wanted.buffer;
    return status;
}

spw_status pool_yield(pool *self) {
    pool_trim(self, 0);
    uint64_t wanted = subtract_or_zero(self->limits.budget, self->used), total;
    spw_status status =
        find_total(self->device, wanted, min_u64(wanted, self->limits.block), &total);
    lower_budget(self, total, 4);
    return status;
}
