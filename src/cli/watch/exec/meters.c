#include "cli/watch/exec/meters.h"

#include <dlfcn.h>
#include <glob.h>
#include <stdlib.h>
#include <string.h>

#include "base/libraries.h"
#include "base/machine.h"
#include "base/system.h"
#include "cli/output/json.h"

#define AMD_CARDS "/sys/bus/pci/drivers/amdgpu/"

enum {
    NVIDIA_VENDOR = 0x10DE,
    AMD_VENDOR = 0x1002
};

/* As in nvml.h, which only the CUDA toolkit has. */
typedef struct nvml_memory {
    unsigned long long total, free, used;
} nvml_memory;

typedef struct nvml_pci {
    char old_address[16];
    unsigned domain, bus, device, device_id, subsystem_id;
    char address[32];
} nvml_pci;

static struct {
    int (*start)(void);
    int (*device)(unsigned index, void **device);
    int (*pci)(void *device, nvml_pci *out);
    int (*memory)(void *device, nvml_memory *out);
} nvml;

static void find_nvidia_cards(meters *self) {
    void *library = dlopen("libnvidia-ml.so.1", RTLD_NOW | RTLD_LOCAL), *device;
    if (!library_function(library, "nvmlInit_v2", &nvml.start) ||
        !library_function(library, "nvmlDeviceGetHandleByIndex_v2", &nvml.device) ||
        !library_function(library, "nvmlDeviceGetPciInfo_v3", &nvml.pci) ||
        !library_function(library, "nvmlDeviceGetMemoryInfo", &nvml.memory) || nvml.start() != 0)
        return;
    for (unsigned i = 0; self->card_count < MOST_CARDS && nvml.device(i, &device) == 0; i++) {
        nvml_pci pci;
        card_meter *card = &self->cards[self->card_count++];
        *card = (card_meter){NVIDIA_VENDOR, UNKNOWN_PCI_ADDRESS, .nvml_device = device};
        if (nvml.pci(device, &pci) == 0)
            card->address = (pci_address){pci.domain, (int32_t)pci.bus, (int32_t)(8 * pci.device)};
    }
}

/* Parses DOMAIN:BUS:DEVICE.FUNCTION, in hexadecimal. */
static pci_address parse_address(const char *text) {
    int64_t parts[4];
    for (size_t i = 0; i < COUNT_OF(parts); i++) {
        char *end;
        parts[i] = strtoll(text, &end, 16);
        if (end == text || !*end)
            return UNKNOWN_PCI_ADDRESS;
        text = end + 1;
    }
    return (pci_address){parts[0], (int32_t)parts[1], (int32_t)(8 * parts[2] + parts[3])};
}

static void find_amd_cards(meters *self) {
    glob_t found;
    if (glob(AMD_CARDS "*:*/mem_info_vram_used", 0, NULL, &found) != 0)
        return;
    for (size_t i = 0; i < found.gl_pathc && self->card_count < MOST_CARDS; i++) {
        card_meter *card = &self->cards[self->card_count++];
        card->vendor = AMD_VENDOR;
        card->address = parse_address(found.gl_pathv[i] + strlen(AMD_CARDS));
        copy_string(card->path, sizeof card->path, found.gl_pathv[i]);
    }
    globfree(&found);
}

static void sample_card(card_meter *card) {
    nvml_memory memory = {0};
    if (card->nvml_device && nvml.memory(card->nvml_device, &memory) != 0)
        return;
    uint64_t bytes = card->nvml_device ? memory.used : file_find_number(card->path, "");
    if (bytes == UINT64_MAX)
        return;
    card->peak_bytes = max_u64(card->peak_bytes, bytes);
    card->was_read = true;
}

void meters_start(meters *self) {
    uint64_t free_ram = system_free_memory();
    *self = (meters){.first_free_ram = free_ram, .least_free_ram = free_ram};
}

/* The cards are looked for only now, so that the program does not wait for NVML to start. */
void meters_sample(meters *self) {
    self->least_free_ram = min_u64(self->least_free_ram, system_free_memory());
    if (!self->looked_for_cards) {
        self->looked_for_cards = true;
        find_nvidia_cards(self);
        find_amd_cards(self);
    }
    for (size_t i = 0; i < self->card_count; i++)
        sample_card(&self->cards[i]);
}

static json_t *figure(uint64_t bytes, const char *basis, const char *source) {
    return json_pack("{sI ss ss}", "bytes", as_json_int(bytes), "basis", basis, "source", source);
}

static json_t *unknown(void) {
    return json_pack("{sn ss sn}", "bytes", "basis", "unknown", "source");
}

/* The figure is only inferred, because nothing ties the fall to the program. */
json_t *meters_ram_fall(const meters *self) {
    if (self->first_free_ram == UINT64_MAX)
        return unknown();
    return figure(self->first_free_ram - self->least_free_ram, "inferred", "/proc/meminfo");
}

static bool may_be_equal(int64_t a, int64_t b) {
    return a < 0 || b < 0 || a == b;
}

static bool may_be_at(const card_meter *card, pci_address address) {
    return may_be_equal(card->address.domain, address.domain) &&
           may_be_equal(card->address.bus, address.bus) &&
           may_be_equal(card->address.slot, address.slot);
}

/* Drivers may hide an address or a part of it, so a card counts if no other could be at the
 * address. */
json_t *meters_device_used(const meters *self, const device_record *device) {
    const card_meter *found = NULL;
    size_t count = 0;
    for (const card_meter *card = self->cards; card < self->cards + self->card_count; card++) {
        if (card->vendor == device->vendor && may_be_at(card, device->address)) {
            found = card;
            count++;
        }
    }
    if (count != 1 || !found->was_read)
        return unknown();
    bool by_address = found->address.bus >= 0 && device->address.bus >= 0;
    return figure(found->peak_bytes, by_address ? "measured" : "inferred",
                  found->nvml_device ? "NVML" : "amdgpu");
}
