/* The dry back end's hooks, and the timeline to which they charge each command. */
#include <math.h>
#include <stdlib.h>

#include "base/sizes.h"
#include "device/dry/dry.h"

/* Host staging buffers are no larger than this, and are pinned before their first use. */
#define MOST_STAGING_BYTES (16 * MIB)

/* A fence is the time at which its command ends. */
struct device_fence {
    double end;
};

void timeline_spend(timeline *self, double seconds) {
    self->now += seconds;
    self->host_seconds += seconds;
}

static double transfer_seconds(timeline *self, const command *command, double start) {
    const bus_rates *bus = &self->speeds.bus;
    bool up = command->kind == COMMAND_UPLOAD;
    bool is_crossed = (up ? self->down_end : self->up_end) > start;
    double alone = up ? bus->up : bus->down, rate = is_crossed ? fmin(bus->both, alone) : alone;
    double seconds = fmax((double)command->bytes / rate, self->speeds.command);
    *(up ? &self->up_end : &self->down_end) = start + seconds;
    *(up ? &self->up_seconds : &self->down_seconds) += seconds;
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

static timeline *timeline_of(device *self) {
    return &((dry_device *)self)->timeline;
}

static void close_device(device *base) {
    dry_device *self = (dry_device *)base;
    self->real->hooks->close(self->real);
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
    *made = (dry_buffer){bytes, in_host, NULL};
    *buffer = (device_buffer *)made;
    const dry_speeds *speeds = &timeline_of(self)->speeds;
    bool is_pinned = in_host && !self->facts.info.unified_memory;
    timeline_of(self)->now += is_pinned ? (double)bytes / speeds->pin_unused : speeds->allocate;
    return SPW_OK;
}

static void release(device *self, device_buffer *buffer) {
    (void)self;
    free(buffer);
}

static spw_status pin(device *self, void *memory, uint64_t bytes, device_pin **pinned) {
    const dry_speeds *speeds = &timeline_of(self)->speeds;
    timeline_spend(timeline_of(self),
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
    double *end = &times->queue_ends[command->queue];
    double start = fmax(fmax(times->now, *end), command->after ? command->after->end : 0);
    *end = start + duration(times, command, start, kernel_seconds);
    times->now = times->serial ? *end : times->now + times->speeds.command;
    if (command->done)
        command->done->end = *end;
    return SPW_OK;
}

static spw_status wait_for(device *self, device_fence *fence) {
    timeline *times = timeline_of(self);
    for (int queue = 0; queue < QUEUE_COUNT; queue++)
        times->now = fmax(times->now, fence ? fence->end : times->queue_ends[queue]);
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
