/* Filling the device with blocks: how much it takes, how much of that is fast, and what it keeps.
 */
#include <math.h>
#include <stdlib.h>

#include "base/sizes.h"
#include "base/system.h"
#include "inspect/probe.h"

enum {
    /* The cliff is known to one block, so to about 2%. */
    BLOCKS_IN_THE_CLAIM = 48,
    /* After a refusal, blocks are halved down to this share. */
    LAST_SHARE = 64,
    MOST_BLOCKS = 4096,
    MOST_TIMINGS = 3
};

typedef struct held_block {
    block block;
    uint64_t last_use;
    uint64_t wrong_bytes;
} held_block;

typedef struct filling {
    probe *probe;
    held_block *blocks; /* room for MOST_BLOCKS */
    size_t count, full_count;
    uint64_t bytes, uses;
    uint64_t system_free, process_size; /* at the start */
    double best_rate;
} filling;

static uint64_t system_fall(const filling *self) {
    return subtract_or_zero(self->system_free, system_free_memory());
}

static void drop_newest(filling *self) {
    const block *newest = &self->blocks[--self->count].block;
    self->probe->device->hooks->release(self->probe->device, newest->buffer);
    self->bytes -= newest->bytes;
    self->full_count = min_u64(self->full_count, self->count);
}

static spw_status add_block(filling *self, uint64_t bytes) {
    device *device = self->probe->device;
    held_block *added = &self->blocks[self->count];
    *added = (held_block){{.bytes = bytes, .address = self->bytes}, .last_use = ++self->uses};
    spw_status status = device->hooks->allocate(device, bytes, false, &added->block.buffer);
    if (status)
        return status;
    self->count++;
    self->bytes += bytes;
    status = patterns_write(&self->probe->patterns, &added->block, false);
    if (status)
        drop_newest(self);
    return status;
}

static spw_status time_pair(filling *self, held_block *first, held_block *second, double *rate) {
    first->last_use = ++self->uses;
    second->last_use = ++self->uses;
    double start = system_seconds();
    spw_status status = patterns_read(&self->probe->patterns, &first->block);
    if (!status)
        status = patterns_read(&self->probe->patterns, &second->block);
    double seconds = fmax(system_seconds() - start, 1e-9);
    *rate = fmax(*rate, (double)(first->block.bytes + second->block.bytes) / seconds);
    return status;
}

/* One kind of driver puts new blocks in host memory, and another evicts the longest unused. Either
 * slows this pair down, at a cost that does not grow with the number of blocks. */
static spw_status time_extremes(filling *self, double *rate) {
    held_block *stalest = self->blocks;
    for (held_block *each = self->blocks; each < self->blocks + self->full_count; each++)
        if (each->last_use < stalest->last_use)
            stalest = each;
    return time_pair(self, &self->blocks[self->full_count - 1], stalest, rate);
}

static spw_status add_point(filling *self) {
    probe *probe = self->probe;
    double rate = 0;
    spw_status status = SPW_OK;
    for (int i = 0; !status && i < MOST_TIMINGS && rate <= 0.9 * self->best_rate; i++)
        status = time_extremes(self, &rate);
    if (status)
        return status;
    self->best_rate = fmax(self->best_rate, rate);
    spw_probe_point *points = room_for_one(probe->points, probe->result.point_count,
                                           &probe->point_capacity, sizeof *points);
    if (!points)
        return fail_no_memory();
    points[probe->result.point_count++] = (spw_probe_point){self->bytes, (uint64_t)rate};
    probe->result.points = probe->points = points;
    return SPW_OK;
}

static uint64_t full_block_bytes(const probe *probe) {
    const spw_probe *result = &probe->result;
    uint64_t size = result->free_bytes.basis ? result->free_bytes.value : probe->info.global_bytes;
    uint64_t bytes = min_u64(min_u64(size, result->limit_bytes) / BLOCKS_IN_THE_CLAIM,
                             result->largest_block_bytes.value);
    uint64_t granule = max_u64(probe->device->facts.granule, PROBE_GRAIN);
    return max_u64(round_down(bytes, bytes > granule ? granule : PROBE_GRAIN), PROBE_GRAIN);
}

/* The limit trusts the driver about what is free, so the host is watched as well. */
static bool may_add(const filling *self, uint64_t bytes) {
    return bytes && self->count < MOST_BLOCKS &&
           (self->system_free == UINT64_MAX || system_fall(self) <= self->probe->host_allowance);
}

static spw_status fill(filling *self) {
    spw_probe *result = &self->probe->result;
    uint64_t full = full_block_bytes(self->probe);
    for (uint64_t size = full; size >= max_u64(full / LAST_SHARE, PROBE_GRAIN);) {
        uint64_t bytes = min_u64(size, result->limit_bytes - self->bytes);
        if (!may_add(self, bytes))
            return SPW_OK;
        spw_status status = add_block(self, bytes);
        if (!status && bytes == full) {
            self->full_count++;
            status = add_point(self);
        }
        if (status == SPW_ERROR_DEVICE_MEMORY)
            size = round_down(bytes / 2, PROBE_GRAIN);
        else if (status)
            return status;
        result->allocatable_bytes = measured(self->bytes);
    }
    result->refused = true;
    return SPW_OK;
}

/* Another program can slow the device for a while, so a cliff must still be there when the fast
 * and the slow case are timed in turn. */
static spw_status confirm_cliff(filling *self, bool *confirmed) {
    double fast = 0, slow = 0;
    spw_status status = SPW_OK;
    for (int i = 0; !status && i < 2 * MOST_TIMINGS; i++) {
        /* The first read brings the block back if it was evicted. */
        status = patterns_read(&self->probe->patterns, &self->blocks->block);
        if (!status)
            status = time_pair(self, self->blocks, self->blocks, &fast);
        if (!status)
            status = time_extremes(self, &slow);
    }
    *confirmed = fast >= CLIFF_RATIO * slow;
    return status;
}

static spw_status judge_residency(filling *self) {
    spw_probe *result = &self->probe->result;
    uint64_t claimed = result->device->global_bytes;
    size_t fast = cliff_find(result->points, result->point_count);
    bool has_cliff = false;
    spw_status status = fast < result->point_count ? confirm_cliff(self, &has_cliff) : SPW_OK;
    result->resident_bytes = inferred(has_cliff ? result->points[fast - 1].allocated_bytes
                                                : min_u64(self->bytes, claimed));
    if (self->bytes > claimed)
        result->overcommits = measured(true);
    else if (has_cliff)
        result->overcommits = inferred(true);
    else if (result->refused)
        result->overcommits = measured(false);
    return status;
}

static void judge_host(const filling *self) {
    spw_probe *result = &self->probe->result;
    if (self->system_free == UINT64_MAX || self->process_size == UINT64_MAX)
        return;
    uint64_t fall = system_fall(self);
    uint64_t growth = subtract_or_zero(process_resident_memory(), self->process_size);
    result->system_fall_bytes = measured(fall);
    result->process_growth_bytes = measured(growth);
    if (result->overcommits.basis)
        result->unowned_bytes = inferred(
            min_u64(subtract_or_zero(fall, growth), self->bytes - result->resident_bytes.value));
}

/* Every block is written before any is read, or two that share their memory would both pass. */
static spw_status check_blocks(filling *self, bool inverted) {
    patterns *patterns = &self->probe->patterns;
    spw_status status = SPW_OK;
    for (size_t i = 0; !status && i < self->count; i++)
        status = patterns_write(patterns, &self->blocks[i].block, inverted);
    for (held_block *each = self->blocks; !status && each < self->blocks + self->count; each++) {
        uint64_t wrong = 0;
        status = patterns_check(patterns, &each->block, inverted, &wrong);
        each->last_use = ++self->uses;
        each->wrong_bytes = max_u64(each->wrong_bytes, wrong);
    }
    return status;
}

static spw_status judge(filling *self) {
    spw_status status = check_blocks(self, true);
    if (!status)
        status = check_blocks(self, false);
    if (!status)
        status = judge_residency(self);
    if (status)
        return status;
    judge_host(self);
    uint64_t wrong = 0;
    for (size_t i = 0; i < self->count; i++)
        wrong += self->blocks[i].wrong_bytes;
    probe_count_corrupt(self->probe, wrong);
    self->probe->result.allocatable_bytes = measured(self->bytes);
    return SPW_OK;
}

spw_status probe_capacity(probe *probe) {
    filling self = {probe, calloc(MOST_BLOCKS, sizeof(held_block)),
                    .system_free = system_free_memory(), .process_size = process_resident_memory()};
    if (!self.blocks)
        return fail_no_memory();
    spw_status status = fill(&self);
    /* A device that is full to the brim may have no room for a command. */
    while (!status && (status = judge(&self)) == SPW_ERROR_DEVICE_MEMORY && self.full_count > 1) {
        drop_newest(&self);
        status = SPW_OK;
    }
    while (self.count)
        drop_newest(&self);
    free(self.blocks);
    return status;
}
