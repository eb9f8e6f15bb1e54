#include "device/dry/dry.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/settings.h"
#include "base/sizes.h"
#include "base/system.h"

/* Host staging buffers are no larger than this, and are pinned before their first use. */
#define MOST_STAGING_BYTES (16 * MIB)
#define TRANSFER_BYTES (16 * MIB)
/* A smaller copy would stay in a GPU's cache. */
#define COPY_BYTES (128 * MIB)
#define ENOUGH_SECONDS 0.01

enum {
    /* Fewer groups would leave compute units idle, and overstate the time. */
    GROUPS_A_UNIT = 32,
    MOST_REPEATS = 32,
    TINY_BYTES = 256
};

typedef struct dry_buffer {
    uint64_t bytes;
    bool in_host;
    device_buffer *real; /* during a sample */
    size_t backed_count; /* 0 unless it is sparse */
    span backed[];
} dry_buffer;

typedef struct kernel_sample {
    const device_program *program;
    double tile_items; /* of the tile that was sampled */
    double seconds_an_item;
    bool is_final; /* the sample took long enough to stand for larger tiles too */
} kernel_sample;

/* A fence is the time at which its command ends. */
struct device_fence {
    double end;
};

/* ---- Short trials on the real device, from which a dry device takes its times */

static double pinning_rate(device *real, char *host, uint64_t bytes, device_pin **pin) {
    double start = system_seconds();
    if (real->hooks->pin(real, host, bytes, pin))
        *pin = NULL;
    return (double)bytes / fmax(system_seconds() - start, 1e-9);
}

static spw_status time_bus(device *real, device_buffer *const buffers[2], uint64_t bytes,
                           dry_speeds *result) {
    char *host;
    device_pin *pin = NULL;
    bool pins = !real->facts.info.unified_memory;
    spw_status status = pages_allocate(2 * bytes, &host);
    if (status)
        return status;
    if (pins)
        result->pin_unused = pinning_rate(real, host, 2 * bytes, &pin);
    if (pin)
        real->hooks->unpin(real, pin);
    memset(host, 1, 2 * bytes);
    if (pins)
        result->pin = pinning_rate(real, host, 2 * bytes, &pin);
    status = device_time_bus(real, buffers, host, bytes, &result->bus);
    if (pin)
        real->hooks->unpin(real, pin);
    pages_free(host, 2 * bytes);
    return status;
}

static spw_status time_copies(device *real, device_buffer *const buffers[2], uint64_t bytes,
                              dry_speeds *result) {
    command copy = {COMMAND_COPY, .from = {buffers[0], 0}, .to = {buffers[1], 0}, .bytes = bytes};
    double seconds;
    spw_status status =
        device_time(real, &copy, 1, real->facts.info.unified_memory ? 1 : 8, &seconds);
    if (status)
        return status;
    result->copy = (double)bytes / seconds;
    copy.bytes = TINY_BYTES;
    return device_time(real, &copy, 1, 2 * MOST_REPEATS, &result->command);
}

spw_status sample_speeds(device *real, dry_speeds *result) {
    const spw_device_info *info = &real->facts.info;
    uint64_t bytes = min_u64(info->unified_memory ? TRANSFER_BYTES : COPY_BYTES,
                             min_u64(info->max_alloc_bytes, real->hooks->free_bytes(real) / 8));
    device_buffer *buffers[2] = {0};
    spw_status status = bytes < TINY_BYTES ? SPW_ERROR_DEVICE_MEMORY : SPW_OK;
    for (size_t i = 0; !status && i < COUNT_OF(buffers); i++) {
        double start = system_seconds();
        status = real->hooks->allocate(real, bytes, false, &buffers[i]);
        result->allocate = system_seconds() - start;
    }
    if (!status)
        status = time_bus(real, buffers, min_u64(bytes, TRANSFER_BYTES), result);
    if (!status)
        status = time_copies(real, buffers, bytes, result);
    for (size_t i = 0; i < COUNT_OF(buffers); i++)
        if (buffers[i])
            real->hooks->release(real, buffers[i]);
    return status == SPW_ERROR_DEVICE_MEMORY ? SPW_OK : status;
}

static dry_buffer *buffer_of(const device_argument *argument) {
    return argument->kind == SPW_PARAMETER_ARRAY ? (dry_buffer *)argument->buffer : NULL;
}

static spw_status realize(device *real, dry_buffer *buffer) {
    const size_t count = buffer->backed_count;
    spw_status status =
        count ? real->hooks->allocate_sparse(real, buffer->backed, count, &buffer->real)
              : real->hooks->allocate(real, buffer->bytes, buffer->in_host, &buffer->real);
    for (size_t i = 0; !status && i < max_u64(count, 1); i++) {
        span bytes = count ? buffer->backed[i] : (span){0, buffer->bytes};
        status =
            real->hooks->submit(real, &(command){COMMAND_ZERO, .to = {buffer->real, bytes.begin},
                                                 .bytes = span_bytes(bytes)});
    }
    return status;
}

/* Times ever more groups from the middle of the tile, until the trial takes long enough or runs
 * them all. */
static spw_status time_groups(const dry_device *self, device_tile part, kernel_sample *result) {
    const uint64_t first = part.first_group, all = part.group_count;
    const command launch = {COMMAND_LAUNCH, .tile = &part};
    const grid *grid = part.grid;
    double group_items = (double)(grid->local[0] * grid->local[1] * grid->local[2]);
    double filling = GROUPS_A_UNIT * group_items * (self->base.facts.info.compute_units + 1.0);
    double seconds = 0;
    spw_status status = SPW_OK;
    part.group_count = 0;
    for (uint64_t groups = (uint64_t)ceil(filling / grid_items(grid, 1));
         !status && part.group_count < all && seconds < ENOUGH_SECONDS; groups *= 4) {
        part.group_count = min_u64(groups, all);
        part.first_group = first + (all - part.group_count) / 2;
        status = device_time(self->real, &launch, 1, 1, &seconds);
    }
    result->is_final = part.group_count < all;
    /* Launches in a row hide each other's latency, as they do in a run. */
    if (!status && seconds < ENOUGH_SECONDS)
        status =
            device_time(self->real, &launch, 1,
                        (unsigned)fmin(ceil(ENOUGH_SECONDS / seconds), MOST_REPEATS), &seconds);
    result->seconds_an_item =
        fmax(seconds - self->timeline.speeds.command, 0) / grid_items(grid, part.group_count);
    return status;
}

/* Runs the very tile that the plan made, in real buffers of the planned sizes. */
static spw_status take_sample(const dry_device *self, const device_tile *tile,
                              kernel_sample *result) {
    device *real = self->real;
    device_argument arguments[MAX_ARGUMENTS];
    device_tile copy = *tile;
    copy.arguments = arguments;
    spw_status status = SPW_OK;
    for (size_t i = 0; !status && i < tile->argument_count; i++) {
        dry_buffer *buffer = buffer_of(&tile->arguments[i]);
        if (buffer && !buffer->real)
            status = realize(real, buffer);
        arguments[i] = tile->arguments[i];
        arguments[i].buffer = buffer ? buffer->real : NULL;
    }
    if (!status)
        status = time_groups(self, copy, result);
    spw_status drained = real->hooks->wait(real, NULL);
    for (size_t i = 0; i < tile->argument_count; i++) {
        dry_buffer *buffer = buffer_of(&tile->arguments[i]);
        if (buffer && buffer->real) {
            real->hooks->release(real, buffer->real);
            buffer->real = NULL;
        }
    }
    return drained ? drained : status;
}

static kernel_sample *sample_of(dry_device *self, const device_program *program) {
    for (size_t i = 0; i < self->sample_count; i++)
        if (self->samples[i].program == program)
            return &self->samples[i];
    bool added = APPEND(self->samples, self->sample_count, self->sample_capacity,
                        (kernel_sample){.program = program});
    return added ? &self->samples[self->sample_count - 1] : NULL;
}

/* If the real device has no room for a sample, the tile's time is guessed. */
static spw_status sample_tile(dry_device *self, const device_tile *tile, double *seconds) {
    double items = grid_items(tile->grid, tile->group_count);
    kernel_sample guess = {tile->program, items, self->guessed_seconds_an_item, true};
    kernel_sample *sample = self->may_sample ? sample_of(self, tile->program) : &guess;
    if (!sample)
        return fail_no_memory();
    self->has_guessed |= !self->may_sample;
    /* The first tiles of a pass are often small, and say little about the later ones. */
    if (!sample->is_final && items > 1.5 * sample->tile_items) {
        sample->tile_items = items;
        spw_status status = take_sample(self, tile, sample);
        if (status == SPW_ERROR_DEVICE_MEMORY) {
            *sample = guess;
            self->has_guessed = true;
        } else if (status) {
            return fail(status, "a sample on zeros failed: %s; %s", current_message(),
                        setting_name(ADVICE_NO_SAMPLE));
        }
    }
    *seconds = items * sample->seconds_an_item;
    return SPW_OK;
}

/* ---- The hooks, and the timeline to which they charge each command */

static double transfer_seconds(timeline *self, const command *command, double start) {
    const bus_rates *bus = &self->speeds.bus;
    bool up = command->kind == COMMAND_UPLOAD;
    bool is_crossed = (up ? self->down_end : self->up_end) > start;
    double alone = up ? bus->up : bus->down, rate = is_crossed ? fmin(bus->both, alone) : alone;
    double seconds = fmax((double)command->bytes / rate, self->speeds.command);
    if (up) {
        self->up_end = start + seconds;
        self->up_seconds += seconds;
    } else {
        self->down_end = start + seconds;
        self->down_seconds += seconds;
    }
    return seconds;
}

/* `kernel_seconds` is what a launch takes beyond the cost of any command. */
static double duration(timeline *self, const command *command, double start,
                       double kernel_seconds) {
    double copying = (double)command_event(command).bytes / self->speeds.copy;
    switch (command->kind) {
    case COMMAND_UPLOAD:
    case COMMAND_DOWNLOAD:
        return transfer_seconds(self, command, start);
    case COMMAND_COPY:
        return self->speeds.command + copying;
    case COMMAND_ZERO:
        return self->speeds.command + copying / 2;
    case COMMAND_LAUNCH:
        break;
    }
    self->kernel_seconds += self->speeds.command + kernel_seconds;
    return self->speeds.command + kernel_seconds;
}

static time_part part_of(const command *command) {
    if (command->kind == COMMAND_LAUNCH)
        return PART_KERNELS;
    return command->kind == COMMAND_UPLOAD || command->kind == COMMAND_DOWNLOAD ? PART_TRANSFERS
                                                                                : PART_COPYING;
}

static timeline *timeline_of(device *self) {
    return &((dry_device *)self)->timeline;
}

static void close_device(device *base) {
    dry_device *self = (dry_device *)base;
    self->real->hooks->close(self->real);
    timeline_finish(&self->timeline);
    free(self->samples);
    free(self);
}

static uint64_t free_bytes(device *self) {
    return ((dry_device *)self)->free_bytes;
}

static spw_status allocate(device *self, uint64_t bytes, bool in_host, device_buffer **buffer) {
    dry_buffer *made = malloc(sizeof *made);
    if (!made)
        return fail_no_memory();
    *made = (dry_buffer){.bytes = bytes, .in_host = in_host};
    *buffer = (device_buffer *)made;
    const dry_speeds *speeds = &timeline_of(self)->speeds;
    if (in_host && !self->facts.info.unified_memory)
        timeline_pass(timeline_of(self), PART_PINNING, (double)bytes / speeds->pin_unused);
    else
        timeline_pass(timeline_of(self), PART_ALLOCATING, speeds->allocate);
    return SPW_OK;
}

static spw_status allocate_sparse(device *self, const span *backed, size_t count,
                                  device_buffer **buffer) {
    dry_buffer *made = calloc(1, sizeof *made + count * sizeof *backed);
    if (!made)
        return fail_no_memory();
    made->backed_count = count;
    memcpy(made->backed, backed, count * sizeof *backed);
    *buffer = (device_buffer *)made;
    timeline_pass(timeline_of(self), PART_ALLOCATING,
                  (double)count * timeline_of(self)->speeds.allocate);
    return SPW_OK;
}

static void release(device *self, device_buffer *buffer) {
    (void)self;
    free(buffer);
}

static spw_status pin(device *self, void *memory, uint64_t bytes, device_pin **pinned) {
    const dry_speeds *speeds = &timeline_of(self)->speeds;
    timeline_spend(timeline_of(self), PART_PINNING,
                   (double)bytes /
                       (bytes <= MOST_STAGING_BYTES ? speeds->pin_unused : speeds->pin));
    *pinned = memory;
    return SPW_OK;
}

static void unpin(device *self, device_pin *pinned) {
    (void)self;
    (void)pinned;
}

static spw_status fence_create(device *self, device_fence **fence) {
    (void)self;
    *fence = calloc(1, sizeof **fence);
    return *fence ? SPW_OK : fail_no_memory();
}

static void fence_destroy(device *self, device_fence *fence) {
    (void)self;
    free(fence);
}

static spw_status submit(device *self, const command *command) {
    double kernel_seconds = 0;
    spw_status status = command->kind == COMMAND_LAUNCH
                            ? sample_tile((dry_device *)self, command->tile, &kernel_seconds)
                            : SPW_OK;
    if (status)
        return status;
    timeline *times = timeline_of(self);
    double start = fmax(fmax(times->now, times->queues[command->queue].end),
                        command->after ? command->after->end : 0);
    double end = start + duration(times, command, start, kernel_seconds);
    status = timeline_queue(times, command->queue, (timed_command){start, end, part_of(command)});
    if (status)
        return status;
    if (times->serial)
        timeline_wait(times, end);
    else
        timeline_pass(times, PART_QUEUEING, times->speeds.command);
    if (command->done)
        command->done->end = end;
    return SPW_OK;
}

static spw_status wait_for(device *self, device_fence *fence) {
    timeline *times = timeline_of(self);
    for (int queue = 0; queue < QUEUE_COUNT; queue++)
        timeline_wait(times, fence ? fence->end : times->queues[queue].end);
    return SPW_OK;
}

static double read_clock(const device *self) {
    return ((const dry_device *)self)->timeline.now;
}

static device *real_device(device *self) {
    return ((dry_device *)self)->real;
}

/* A dry device is never listed, nor opened through its table. */
static const backend dry_backend = {
    .name = "dry",
    .close = close_device,
    .free_bytes = free_bytes,
    .allocate = allocate,
    .release = release,
    .allocate_sparse = allocate_sparse,
    .pin = pin,
    .unpin = unpin,
    .fence_create = fence_create,
    .fence_destroy = fence_destroy,
    .submit = submit,
    .wait = wait_for,
    .clock = read_clock,
    .programs_from = real_device,
};

spw_status dry_device_open(device *real, const device_facts *recorded, device **opened) {
    dry_device *self = malloc(sizeof *self);
    if (!self) {
        real->hooks->close(real);
        return fail_no_memory();
    }
    const device_facts *facts = recorded ? recorded : &real->facts;
    *self = (dry_device){
        .base = {.facts = *facts, .hooks = &self->hooks},
        .hooks = dry_backend,
        .timeline = {NOMINAL_SPEEDS, facts->info.type == SPW_DEVICE_CPU, .elsewhere = recorded},
        .real = real,
        .free_bytes = recorded ? facts->info.global_bytes : real->hooks->free_bytes(real)};
    self->base.facts.backend = &self->hooks;
    self->hooks.language = real->hooks->language;
    if (!recorded)
        copy_string(self->base.compiler, sizeof self->base.compiler, real->compiler);
    *opened = &self->base;
    return SPW_OK;
}
