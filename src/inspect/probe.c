/* The probe measures what a device really gives, in three phases: its largest block, the rates of
 * the bus, and its capacity in smaller blocks. Every phase checks the memory with test patterns,
 * and frees what it takes. */
#include <math.h>
#include <stdlib.h>

#include "base/sizes.h"
#include "base/system.h"
#include "device/choose.h"
#include "inspect/memory_test.h"
#include "runtime/runtime.h"

enum {
    /* Every size that is tried is a multiple of this. */
    PROBE_GRAIN = 4096,
    /* Drivers are known to promise two and a half times what they have. */
    DEFAULT_MULTIPLE = 3,
    /* The search for the largest block ends within 1/PRECISION of the block's size. */
    PRECISION = 256
};

#define LEAST_LIMIT MIB

typedef struct probe {
    spw_probe result; /* first, so that the caller's pointer to it leads back here */
    spw_probe_options options;
    spw_device_info info;
    spw_probe_point *points;
    size_t point_capacity;
    device *device;
    memory_test memory_test;
    uint64_t host_allowance; /* the most host memory that may be put at stake */
} probe;

static inline spw_figure measured(uint64_t value) {
    return (spw_figure){value, SPW_BASIS_MEASURED};
}

static inline spw_figure inferred(uint64_t value) {
    return (spw_figure){value, SPW_BASIS_INFERRED};
}

static spw_status ask_to_proceed(void *user) {
    probe *self = user;
    if (self->options.progress && !self->options.progress(self->options.user, &self->result))
        return fail(SPW_ERROR_CANCELLED, "stopped at the caller's request");
    return SPW_OK;
}

/* The phases use the same memory one after another, so the worst phase counts, not their sum. */
static void count_corrupt(probe *self, uint64_t bytes) {
    self->result.corrupt_bytes = measured(max_u64(self->result.corrupt_bytes.value, bytes));
}

/* ---- The largest block ----------------------------------------------------------------------- */

static spw_status try_block(probe *self, uint64_t bytes, bool checked) {
    test_block tried = {.bytes = bytes};
    spw_status status = ask_to_proceed(self);
    if (!status)
        status = self->device->hooks->allocate(self->device, bytes, false, &tried.buffer);
    if (status)
        return status;
    for (int inverted = 0; checked && !status && inverted < 2; inverted++) {
        uint64_t wrong = 0;
        status = memory_test_write(&self->memory_test, &tried, inverted);
        if (!status)
            status = memory_test_check(&self->memory_test, &tried, inverted, &wrong);
        count_corrupt(self, wrong);
    }
    self->device->hooks->release(self->device, tried.buffer);
    return status;
}

static spw_status measure_largest_block(probe *self) {
    /* A block above the driver's cap is not a plain allocation, so the search starts at the cap. */
    uint64_t most =
        round_down(min_u64(self->info.max_alloc_bytes, self->result.limit_bytes), PROBE_GRAIN);
    uint64_t largest = 0, refused = most + PROBE_GRAIN;
    for (uint64_t bytes = most; refused - largest > max_u64(largest / PRECISION, PROBE_GRAIN);
         bytes = round_down(largest + (refused - largest) / 2, PROBE_GRAIN)) {
        spw_status tried = try_block(self, bytes, false);
        if (tried && tried != SPW_ERROR_DEVICE_MEMORY)
            return tried;
        if (tried)
            refused = bytes;
        else
            largest = bytes;
    }
    spw_status status = SPW_OK;
    /* A block counts only if a kernel can still run beside it. */
    while (!status && largest &&
           (status = try_block(self, largest, true)) == SPW_ERROR_DEVICE_MEMORY) {
        largest = round_down(largest - divide_up(largest, 64), PROBE_GRAIN);
        status = SPW_OK;
    }
    if (!status && largest == 0)
        return fail(SPW_ERROR_DEVICE_MEMORY,
                    "%s gives no memory at all; end the programs that hold it", self->info.id);
    self->result.largest_block_bytes = measured(largest);
    return status;
}

/* ---- The bus: its rates, and whether data arrives unchanged ---------------------------------- */

/* A transfer of this size exceeds the host's caches, and dwarfs the cost of a command. */
#define MOST_TRANSFER_BYTES (64 * MIB)

typedef struct bus_test {
    probe *probe;
    device_buffer *buffers[2]; /* one to upload into, one to download from */
    char *host;                /* one half for each of the buffers */
    uint64_t bytes;            /* of each buffer */
} bus_test;

static spw_status time_and_check(const bus_test *self, spw_transfer_rates *rates) {
    probe *probe = self->probe;
    const test_block sent = {self->buffers[0], self->bytes, 0};
    const test_block fetched = {self->buffers[1], self->bytes, self->bytes};
    bus_rates bus;
    uint64_t wrong = 0;
    memory_test_write_host(self->host, self->bytes, sent.address);
    memory_test_write_host(self->host + self->bytes, self->bytes, sent.address);
    spw_status status = memory_test_write(&probe->memory_test, &sent, true);
    if (!status)
        status = memory_test_write(&probe->memory_test, &fetched, false);
    if (!status)
        status = device_time_bus(probe->device, self->buffers, self->host, self->bytes, &bus);
    if (!status)
        status = memory_test_check(&probe->memory_test, &sent, false, &wrong);
    if (status)
        return status;
    wrong += memory_test_check_host(self->host + self->bytes, self->bytes, fetched.address);
    count_corrupt(probe, wrong);
    *rates = (spw_transfer_rates){measured((uint64_t)bus.up), measured((uint64_t)bus.down),
                                  measured((uint64_t)bus.both)};
    return SPW_OK;
}

static spw_status measure_bus(probe *probe) {
    device *device = probe->device;
    uint64_t room = min_u64(probe->result.largest_block_bytes.value, probe->host_allowance) / 4;
    bus_test self = {probe, .bytes = round_down(min_u64(room, MOST_TRANSFER_BYTES), PROBE_GRAIN)};
    if (self.bytes == 0)
        return SPW_OK;
    spw_status status = pages_allocate(2 * self.bytes, &self.host);
    for (size_t i = 0; !status && i < COUNT_OF(self.buffers); i++)
        status = device->hooks->allocate(device, self.bytes, false, &self.buffers[i]);
    if (!status)
        status = time_and_check(&self, &probe->result.ordinary);
    /* The pinned rates stay unknown if the driver pins nothing. */
    device_pin *pin;
    if (!status && device->hooks->pin(device, self.host, 2 * self.bytes, &pin) == SPW_OK) {
        status = time_and_check(&self, &probe->result.pinned);
        device->hooks->unpin(device, pin);
    }
    for (size_t i = 0; i < COUNT_OF(self.buffers); i++)
        if (self.buffers[i])
            device->hooks->release(device, self.buffers[i]);
    pages_free(self.host, 2 * self.bytes);
    return status;
}

/* ---- Capacity: how much the device gives, how much of that is fast, and what it keeps -------- */

enum {
    /* The cliff, where bandwidth falls for good, is found to within one block, or about 2%. */
    BLOCKS_IN_THE_CLAIM = 48,
    /* After a refusal, blocks are halved down to 1/LAST_SHARE of a full block. */
    LAST_SHARE = 64,
    MOST_BLOCKS = 4096,
    MOST_TIMINGS = 3
};

/* Host memory is at least this many times slower than a GPU's own, and caches differ by less. */
#define CLIFF_RATIO 4.0

typedef struct held_block {
    test_block block;
    uint64_t last_use;
    uint64_t wrong_bytes;
} held_block;

typedef struct capacity_test {
    probe *probe;
    held_block *blocks;       /* room for MOST_BLOCKS */
    size_t count, full_count; /* the smaller blocks follow the full ones */
    uint64_t bytes, uses;
    uint64_t system_free, process_size; /* at the start */
    double best_rate;
} capacity_test;

static uint64_t system_fall(const capacity_test *self) {
    return subtract_or_zero(self->system_free, system_free_memory());
}

static void drop_newest(capacity_test *self) {
    const test_block *newest = &self->blocks[--self->count].block;
    self->probe->device->hooks->release(self->probe->device, newest->buffer);
    self->bytes -= newest->bytes;
    self->full_count = min_u64(self->full_count, self->count);
}

static spw_status add_block(capacity_test *self, uint64_t bytes) {
    device *device = self->probe->device;
    held_block *added = &self->blocks[self->count];
    *added = (held_block){{.bytes = bytes, .address = self->bytes}, .last_use = ++self->uses};
    spw_status status = device->hooks->allocate(device, bytes, false, &added->block.buffer);
    if (status)
        return status;
    self->count++;
    self->bytes += bytes;
    status = memory_test_write(&self->probe->memory_test, &added->block, false);
    if (status)
        drop_newest(self);
    return status;
}

static spw_status time_pair(capacity_test *self, held_block *first, held_block *second,
                            double *rate) {
    first->last_use = ++self->uses;
    second->last_use = ++self->uses;
    double start = system_seconds();
    spw_status status = memory_test_read(&self->probe->memory_test, &first->block);
    if (!status)
        status = memory_test_read(&self->probe->memory_test, &second->block);
    double seconds = fmax(system_seconds() - start, 1e-9);
    *rate = fmax(*rate, (double)(first->block.bytes + second->block.bytes) / seconds);
    return status;
}

/* One kind of driver puts new blocks in host memory, and another evicts the block that has
 * been unused longest. Timing the newest and the stalest block detects both kinds, at a cost that
 * does not grow with the number of blocks. */
static spw_status time_extremes(capacity_test *self, double *rate) {
    held_block *stalest = self->blocks;
    for (held_block *each = self->blocks; each < self->blocks + self->full_count; each++)
        if (each->last_use < stalest->last_use)
            stalest = each;
    return time_pair(self, &self->blocks[self->full_count - 1], stalest, rate);
}

static spw_status add_point(capacity_test *self) {
    probe *probe = self->probe;
    double rate = 0;
    spw_status status = SPW_OK;
    for (int i = 0; !status && i < MOST_TIMINGS && rate <= 0.9 * self->best_rate; i++)
        status = time_extremes(self, &rate);
    if (status)
        return status;
    self->best_rate = fmax(self->best_rate, rate);
    if (!APPEND(probe->points, probe->result.point_count, probe->point_capacity,
                (spw_probe_point){self->bytes, (uint64_t)rate}))
        return fail_no_memory();
    probe->result.points = probe->points;
    return SPW_OK;
}

static uint64_t full_block_bytes(const probe *probe) {
    const spw_probe *result = &probe->result;
    uint64_t size = result->free_bytes.basis ? result->free_bytes.value : probe->info.global_bytes;
    uint64_t bytes = min_u64(min_u64(size, result->limit_bytes) / BLOCKS_IN_THE_CLAIM,
                             result->largest_block_bytes.value);
    uint64_t granule = max_u64(probe->device->facts.info.granule_bytes, PROBE_GRAIN);
    return max_u64(round_down(bytes, bytes > granule ? granule : PROBE_GRAIN), PROBE_GRAIN);
}

static spw_status fill(capacity_test *self) {
    spw_probe *result = &self->probe->result;
    uint64_t full = full_block_bytes(self->probe);
    for (uint64_t size = full; size >= max_u64(full / LAST_SHARE, PROBE_GRAIN);) {
        uint64_t bytes = min_u64(size, result->limit_bytes - self->bytes);
        /* The limit trusts the driver about what is free, so the host is watched as well. */
        if (!bytes || self->count == MOST_BLOCKS ||
            (self->system_free != UINT64_MAX && system_fall(self) > self->probe->host_allowance))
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

static double log_rate(const spw_probe_point *point) {
    return log((double)point->bytes_per_second + 1);
}

/* Returns how many of the points come before a lasting fall in bandwidth, or all if there is none.
 * It fits two levels by least squares of the logarithms, so that single slow points weigh little.
 */
static size_t find_cliff(const spw_probe_point *points, size_t count) {
    double total = 0, before = 0, best_gain = 0, best_fall = 0;
    size_t best = count;
    for (size_t i = 0; i < count; i++)
        total += log_rate(&points[i]);
    for (size_t split = 1; split < count; split++) {
        before += log_rate(&points[split - 1]);
        double fall = before / (double)split - (total - before) / (double)(count - split);
        double gain = fall * fabs(fall) * (double)split * (double)(count - split);
        if (gain > best_gain) {
            best_gain = gain;
            best_fall = fall;
            best = split;
        }
    }
    return best_fall >= log(CLIFF_RATIO) ? best : count;
}

/* Another program can slow the device for a while, so a cliff must still be there when the fast
 * and the slow case are timed in turn. */
static spw_status confirm_cliff(capacity_test *self, bool *confirmed) {
    double fast = 0, slow = 0;
    spw_status status = SPW_OK;
    for (int i = 0; !status && i < 2 * MOST_TIMINGS; i++) {
        /* The first read brings the block back if it was evicted. */
        status = memory_test_read(&self->probe->memory_test, &self->blocks->block);
        if (!status)
            status = time_pair(self, self->blocks, self->blocks, &fast);
        if (!status)
            status = time_extremes(self, &slow);
    }
    *confirmed = fast >= CLIFF_RATIO * slow;
    return status;
}

static spw_status judge_residency(capacity_test *self) {
    spw_probe *result = &self->probe->result;
    uint64_t claimed = result->device->global_bytes;
    size_t fast = find_cliff(result->points, result->point_count);
    bool has_cliff = false;
    spw_status status = fast < result->point_count ? confirm_cliff(self, &has_cliff) : SPW_OK;
    result->resident_bytes = inferred(has_cliff ? result->points[fast - 1].allocated_bytes
                                                : min_u64(self->bytes, claimed));
    /* Where all memory is the host's, a cliff comes from the caches or from swapping. */
    if (self->bytes > claimed)
        result->overcommits = measured(true);
    else if (has_cliff && !result->device->unified_memory)
        result->overcommits = inferred(true);
    else if (result->refused)
        result->overcommits = measured(false);
    return status;
}

static void judge_host(const capacity_test *self) {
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

/* Every block is written before any is read, or two blocks that share memory would both pass. */
static spw_status check_blocks(capacity_test *self, bool inverted) {
    memory_test *memory_test = &self->probe->memory_test;
    spw_status status = SPW_OK;
    for (size_t i = 0; !status && i < self->count; i++)
        status = memory_test_write(memory_test, &self->blocks[i].block, inverted);
    for (held_block *each = self->blocks; !status && each < self->blocks + self->count; each++) {
        uint64_t wrong = 0;
        status = memory_test_check(memory_test, &each->block, inverted, &wrong);
        each->last_use = ++self->uses;
        each->wrong_bytes = max_u64(each->wrong_bytes, wrong);
    }
    return status;
}

static spw_status judge(capacity_test *self) {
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
    count_corrupt(self->probe, wrong);
    self->probe->result.allocatable_bytes = measured(self->bytes);
    return SPW_OK;
}

static spw_status measure_capacity(probe *probe) {
    capacity_test self = {probe, calloc(MOST_BLOCKS, sizeof(held_block)),
                          .system_free = system_free_memory(),
                          .process_size = process_resident_memory()};
    if (!self.blocks)
        return fail_no_memory();
    spw_status status = fill(&self);
    /* A device that is full to the brim may have no room for a command. */
    while (!status && (status = judge(&self)) == SPW_ERROR_DEVICE_MEMORY && self.full_count > 1) {
        drop_newest(&self);
        probe->result.refused = true;
        status = SPW_OK;
    }
    while (self.count)
        drop_newest(&self);
    free(self.blocks);
    return status;
}

/* ---- The whole probe ------------------------------------------------------------------------- */

/* Where both CUDA and OpenCL offer a card, CUDA is preferred, because it tells the free memory. */
static spw_status open_device(probe *self) {
    const char *choice = self->options.device;
    const backend *only = NULL;
    const device_tracer untraced = {0};
    const notes silent = {0};
    spw_status status = choice ? device_choice_check(choice, &only) : SPW_OK;
    if (status)
        return status;
    status = device_choose(choice, only ? only->language : LANGUAGE_CUDA, untraced, &silent,
                           &self->device);
    if (status == SPW_ERROR_NO_DEVICE && !only)
        status = device_choose(choice, LANGUAGE_OPENCL, untraced, &silent, &self->device);
    return status;
}

static spw_status set_bounds(probe *self) {
    spw_probe *result = &self->result;
    self->info = self->device->facts.info;
    result->device = &self->info;
    uint64_t claimed = self->info.global_bytes,
             free = self->device->hooks->free_bytes(self->device);
    if (free != claimed)
        result->free_bytes = (spw_figure){free, SPW_BASIS_CLAIMED};
    self->host_allowance = system_available_memory() / 2;
    uint64_t safe = add_or_max(self->info.unified_memory ? 0 : free, self->host_allowance);
    /* PoCL aborts if it cannot map a buffer, and needs more room later to compile the kernel. */
    if (self->info.unified_memory)
        safe = min_u64(safe, process_mappable_memory() / 2);
    uint64_t wanted = self->options.limit_bytes ? self->options.limit_bytes
                                                : multiply_or_max(claimed, DEFAULT_MULTIPLE);
    result->limit_bytes = round_down(min_u64(min_u64(wanted, safe), MAX_ARRAY_BYTES), PROBE_GRAIN);
    if (result->limit_bytes >= LEAST_LIMIT)
        return ask_to_proceed(self);
    return fail(wanted < LEAST_LIMIT ? SPW_ERROR_ARGUMENT : SPW_ERROR_HOST_MEMORY,
                "a probe needs room for at least %s; raise the limit, free some host memory, "
                "or raise `ulimit -v` and `ulimit -d`",
                sized(LEAST_LIMIT).text);
}

spw_status spw_probe_create(const spw_probe_options *options, spw_probe **result) {
    if (!result)
        return fail(SPW_ERROR_ARGUMENT, "spw_probe_create needs room for the probe");
    probe *self = calloc(1, sizeof *self);
    if (!self)
        return fail_no_memory();
    spw_status status = options_read(options, &self->options, sizeof self->options);
    if (!status)
        status = open_device(self);
    if (!status)
        status = set_bounds(self);
    if (!status)
        status = memory_test_init(&self->memory_test, self->device);
    self->memory_test.proceed = ask_to_proceed;
    self->memory_test.user = self;
    if (!status)
        status = measure_largest_block(self);
    if (!status)
        status = measure_bus(self);
    if (!status)
        status = measure_capacity(self);
    memory_test_finish(&self->memory_test);
    if (self->device)
        self->device->hooks->close(self->device);
    if (status)
        spw_probe_destroy(&self->result);
    else
        *result = &self->result;
    return status;
}

void spw_probe_destroy(spw_probe *result) {
    if (result)
        free(((probe *)result)->points);
    free(result);
}
