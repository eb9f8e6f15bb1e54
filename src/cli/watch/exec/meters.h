/* What the system says about memory while the program runs. Every figure includes other
 * processes. */
#ifndef SPW_CLI_WATCH_EXEC_METERS_H
#define SPW_CLI_WATCH_EXEC_METERS_H

#include <jansson.h>
#include <stdbool.h>

#include "interpose/protocol.h"

enum {
    MOST_CARDS = 32
};

typedef struct card_meter {
    uint32_t vendor;
    pci_address address;
    void *nvml_device; /* NULL for a card that is read through sysfs */
    char path[96];
    uint64_t peak_bytes;
    bool was_read;
} card_meter;

typedef struct meters {
    bool looked_for_cards;
    uint64_t first_free_ram, least_free_ram; /* UINT64_MAX if unknown */
    card_meter cards[MOST_CARDS];
    size_t card_count;
} meters;

void meters_start(meters *self);
void meters_sample(meters *self);

/* These two return {"bytes", "basis", "source"}, where the basis is measured, inferred or unknown.
 */
json_t *meters_ram_fall(const meters *self);
json_t *meters_device_used(const meters *self, const device_record *device);

#endif
