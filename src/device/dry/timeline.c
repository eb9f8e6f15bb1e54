#include "device/dry/timeline.h"

#include <math.h>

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

double timeline_queue(timeline *self, const command *command, double after, double kernel_seconds) {
    double *end = &self->queue_ends[command->queue], start = fmax(fmax(self->now, *end), after);
    *end = start + duration(self, command, start, kernel_seconds);
    self->now = self->serial ? *end : self->now + self->speeds.command;
    return *end;
}

void timeline_wait(timeline *self, double until) {
    self->now = fmax(self->now, until);
}

void timeline_drain(timeline *self) {
    for (int q = 0; q < QUEUE_COUNT; q++)
        timeline_wait(self, self->queue_ends[q]);
}
