/* The dry back end's table. */
#include <stdlib.h>

#include "base/sizes.h"
#include "device/dry/dry.h"

/* Staging slots are no larger, and are pinned before their first use. */
#define MOST_SLOT_BYTES (16 * MIB)

/* When the command that it stands for ends. */
struct device_fence {
    double end;
};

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
    const speeds *speeds = &self->timeline->speeds;
    bool is_pinned = in_host && !self->facts.info.unified_memory;
    self->timeline->now += is_pinned ? (double)bytes / speeds->pin_unused : speeds->allocate;
    return SPW_OK;
}

static void release(device *self, device_buffer *buffer) {
    (void)self;
    free(buffer);
}

static spw_status pin(device *self, void *memory, uint64_t bytes, device_pin **pinned) {
    const speeds *speeds = &self->timeline->speeds;
    timeline_spend(self->timeline,
                   (double)bytes / (bytes <= MOST_SLOT_BYTES ? speeds->pin_unused : speeds->pin));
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
    double end = timeline_queue(self->timeline, command, command->after ? command->after->end : 0,
                                kernel_seconds);
    if (command->done)
        command->done->end = end;
    return SPW_OK;
}

static spw_status wait_for(device *self, device_fence *fence) {
    if (fence)
        timeline_wait(self->timeline, fence->end);
    else
        timeline_drain(self->timeline);
    return SPW_OK;
}

/* It is never listed or opened by its table, and programs are the real device's. */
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
};

spw_status dry_device_open(device *real, const device_facts *recorded, device **opened) {
    dry_device *self = malloc(sizeof *self);
    if (!self) {
        real->hooks->close(real);
        return fail_no_memory();
    }
    const device_facts *facts = recorded ? recorded : &real->facts;
    *self = (dry_device){
        .base = {.facts = *facts, .hooks = &self->hooks, .timeline = &self->timeline},
        .hooks = dry_backend,
        .timeline = {NOMINAL_SPEEDS, facts->info.type == SPW_DEVICE_CPU, .elsewhere = recorded},
        .real = real,
        .free_bytes = recorded ? facts->info.global_bytes : real->hooks->free_bytes(real)};
    self->hooks.language = real->hooks->language;
    if (!recorded)
        copy_string(self->base.compiler, sizeof self->base.compiler, real->compiler);
    *opened = &self->base;
    return SPW_OK;
}
