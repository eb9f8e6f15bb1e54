/* The probe's course, its bounds, and the largest block. */
#include "inspect/probe.h"

#include <stdlib.h>

#include "base/system.h"
#include "device/choose.h"
#include "runtime/runtime.h"

enum {
    /* Drivers are known to promise two and a half times what they have. */
    DEFAULT_MULTIPLE = 3,
    /* The search for the largest block ends within this share of it. */
    PRECISION = 256
};

#define LEAST_LIMIT MIB

static spw_status probe_proceed(void *user) {
    probe *self = user;
    if (self->options.progress && !self->options.progress(self->options.user, &self->result))
        return fail(SPW_ERROR_CANCELLED, "stopped at the caller's request");
    return SPW_OK;
}

void probe_count_corrupt(probe *self, uint64_t bytes) {
    self->result.corrupt_bytes = measured(max_u64(self->result.corrupt_bytes.value, bytes));
}

/* Of one card's two faces CUDA's tells more: it knows what is free. */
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
    uint64_t wanted = self->options.limit_bytes ? self->options.limit_bytes
                                                : multiply_or_max(claimed, DEFAULT_MULTIPLE);
    result->limit_bytes = round_down(min_u64(min_u64(wanted, safe), MAX_ARRAY_BYTES), PROBE_GRAIN);
    if (result->limit_bytes >= LEAST_LIMIT)
        return probe_proceed(self);
    return fail(wanted < LEAST_LIMIT ? SPW_ERROR_ARGUMENT : SPW_ERROR_HOST_MEMORY,
                "a probe needs room for at least %s; raise the limit, or free some host memory",
                sized(LEAST_LIMIT).text);
}

static spw_status check_both_ways(probe *self, const block *whole) {
    spw_status status = SPW_OK;
    for (int inverted = 0; !status && inverted < 2; inverted++) {
        uint64_t wrong = 0;
        status = patterns_write(&self->patterns, whole, inverted);
        if (!status)
            status = patterns_check(&self->patterns, whole, inverted, &wrong);
        probe_count_corrupt(self, wrong);
    }
    return status;
}

static spw_status try_block(probe *self, uint64_t bytes, bool checked) {
    block tried = {.bytes = bytes};
    spw_status status = probe_proceed(self);
    if (!status)
        status = self->device->hooks->allocate(self->device, bytes, false, &tried.buffer);
    if (status)
        return status;
    status = checked ? check_both_ways(self, &tried) : SPW_OK;
    self->device->hooks->release(self->device, tried.buffer);
    return status;
}

/* A block above the driver's own cap is not a plain allocation, so the search starts there. */
static spw_status search_largest(probe *self, uint64_t most, uint64_t *good) {
    uint64_t bad = most + PROBE_GRAIN;
    *good = 0;
    for (uint64_t bytes = most; bad - *good > max_u64(*good / PRECISION, PROBE_GRAIN);
         bytes = round_down(*good + (bad - *good) / 2, PROBE_GRAIN)) {
        spw_status status = try_block(self, bytes, false);
        if (status && status != SPW_ERROR_DEVICE_MEMORY)
            return status;
        *(status ? &bad : good) = bytes;
    }
    return SPW_OK;
}

static spw_status probe_largest_block(probe *self) {
    uint64_t most = min_u64(self->info.max_alloc_bytes, self->result.limit_bytes), largest;
    spw_status status = search_largest(self, round_down(most, PROBE_GRAIN), &largest);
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

static spw_status measure(probe *self) {
    spw_status status = set_bounds(self);
    if (!status)
        status = patterns_init(&self->patterns, self->device);
    self->patterns.proceed = probe_proceed;
    self->patterns.user = self;
    if (!status)
        status = probe_largest_block(self);
    if (!status)
        status = probe_transfers(self);
    if (!status)
        status = probe_capacity(self);
    patterns_finish(&self->patterns);
    return status;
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
    if (!status) {
        status = measure(self);
        self->device->hooks->close(self->device);
    }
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
