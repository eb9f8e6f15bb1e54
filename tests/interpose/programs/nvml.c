/* A double of NVIDIA's management library. NVML_CARDS lists the PCI domain, bus and device of
 * each card in hexadecimal. Card i has i + 1 GiB in use. */
#include <stdint.h>
#include <stdlib.h>

enum {
    MOST_CARDS = 8,
    INVALID_ARGUMENT = 2
};

typedef struct pci {
    char old_address[16];
    unsigned domain, bus, device, device_id, subsystem_id;
    char address[32];
} pci;

typedef struct memory {
    unsigned long long total, free, used;
} memory;

// NOLINTBEGIN(readability-identifier-naming): the names are NVIDIA's
static pci cards[MOST_CARDS];
static unsigned card_count;

int nvmlInit_v2(void) {
    for (char *at = getenv("NVML_CARDS"); at && *at && card_count < MOST_CARDS; card_count++) {
        cards[card_count].domain = (unsigned)strtoul(at, &at, 16);
        cards[card_count].bus = (unsigned)strtoul(at, &at, 16);
        cards[card_count].device = (unsigned)strtoul(at, &at, 16);
    }
    return 0;
}

int nvmlDeviceGetHandleByIndex_v2(unsigned index, const pci **card) {
    if (index >= card_count)
        return INVALID_ARGUMENT;
    *card = &cards[index];
    return 0;
}

int nvmlDeviceGetPciInfo_v3(const pci *card, pci *out) {
    *out = *card;
    return 0;
}

int nvmlDeviceGetMemoryInfo(const pci *card, memory *out) {
    *out = (memory){.used = (uint64_t)(card - cards + 1) << 30};
    return 0;
}
// NOLINTEND(readability-identifier-naming)
