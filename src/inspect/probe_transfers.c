/* The bus: its rates, and whether what crosses it arrives unchanged. */
#include "base/sizes.h"
#include "base/system.h"
#include "device/timing.h"
#include "inspect/probe.h"

/* Beyond the host's caches, and long against a command's own cost. */
#define MOST_TRANSFER_BYTES (64 * MIB)

typedef struct crossing {
    probe *probe;
    device_buffer *buffers[2]; /* one to upload into, one to download from */
    char *host;                /* likewise two halves */
    uint64_t bytes;            /* of each */
} crossing;

static spw_status time_and_check(const crossing *self, spw_transfer_rates *rates) {
    probe *probe = self->probe;
    const block sent = {self->buffers[0], self->bytes, 0};
    const block fetched = {self->buffers[1], self->bytes, self->bytes};
    bus_rates bus;
    uint64_t wrong = 0;
    patterns_write_host(self->host, self->bytes, sent.address);
    patterns_write_host(self->host + self->bytes, self->bytes, sent.address);
    spw_status status = patterns_write(&probe->patterns, &sent, true);
    if (!status)
        status = patterns_write(&probe->patterns, &fetched, false);
    if (!status)
        status = device_time_bus(probe->device, self->buffers, self->host, self->bytes, &bus);
    if (!status)
        status = patterns_check(&probe->patterns, &sent, false, &wrong);
    if (status)
        return status;
    wrong += patterns_check_host(self->host + self->bytes, self->bytes, fetched.address);
    probe_count_corrupt(probe, wrong);
    *rates = (spw_transfer_rates){measured((uint64_t)bus.up), measured((uint64_t)bus.down),
                                  measured((uint64_t)bus.both)};
    return SPW_OK;
}

/* The pinned rates stay unknown if the driver pins nothing. */
static spw_status time_both_kinds(const crossing *self) {
    device *device = self->probe->device;
    device_pin *pin;
    spw_status status = time_and_check(self, &self->probe->result.ordinary);
    if (status || device->hooks->pin(device, self->host, 2 * self->bytes, &pin))
        return status;
    status = time_and_check(self, &self->probe->result.pinned);
    device->hooks->unpin(device, pin);
    return status;
}

spw_status probe_transfers(probe *probe) {
    device *device = probe->device;
    uint64_t room = min_u64(probe->result.largest_block_bytes.value, probe->host_allowance) / 4;
    crossing self = {probe, .bytes = round_down(min_u64(room, MOST_TRANSFER_BYTES), PROBE_GRAIN)};
    if (self.bytes == 0)
        return SPW_OK;
    spw_status status = pages_allocate(2 * self.bytes, &self.host);
    for (size_t i = 0; !status && i < COUNT_OF(self.buffers); i++)
        status = device->hooks->allocate(device, self.bytes, false, &self.buffers[i]);
    if (!status)
        status = time_both_kinds(&self);
    for (size_t i = 0; i < COUNT_OF(self.buffers); i++)
        if (self.buffers[i])
            device->hooks->release(device, self.buffers[i]);
    pages_free(self.host, 2 * self.bytes);
    return status;
}
