#include "exec/meters.h"

#include <glob.h>
#include <stdio.h>
#include <stdlib.h>

#include "json.h"
#include "watch/optional.h"
#include "words.h"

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

/* The number behind `prefix` on the first line that starts with it. */
static bool read_number(const char *path, const char *prefix, uint64_t *value) {
    FILE *file = fopen(path, "re");
    if (!file)
        return false;
    char line[256];
    const char *rest = NULL;
    while (!rest && fgets(line, sizeof line, file))
        rest = after_prefix(line, prefix);
    (void)fclose(file);
    char *end = NULL;
    if (rest)
        *value = strtoull(rest, &end, 10);
    return end != rest;
}

static bool read_free_ram(uint64_t *bytes) {
    uint64_t kibibytes = 0;
    return read_number("/proc/meminfo", "MemAvailable:", &kibibytes) &&
           !__builtin_mul_overflow(kibibytes, 1024, bytes);
}

static void find_nvidia_cards(meters *self) {
    void *library = dlopen("libnvidia-ml.so.1", RTLD_NOW | RTLD_LOCAL), *device;
    if (!find_function(library, "nvmlInit_v2", &nvml.start) ||
        !find_function(library, "nvmlDeviceGetHandleByIndex_v2", &nvml.device) ||
        !find_function(library, "nvmlDeviceGetPciInfo_v3", &nvml.pci) ||
        !find_function(library, "nvmlDeviceGetMemoryInfo", &nvml.memory) || nvml.start() != 0)
        return;
    for (unsigned i = 0; self->card_count < MOST_CARDS && nvml.device(i, &device) == 0; i++) {
        nvml_pci pci;
        self->cards[self->card_count++] =
            (card_meter){.vendor = NVIDIA_VENDOR,
                         .pci_bus = nvml.pci(device, &pci) == 0 ? (int32_t)pci.bus : -1,
                         .nvml_device = device};
    }
}

/* The folders are named DOMAIN:BUS:DEVICE.FUNCTION. */
static void find_amd_cards(meters *self) {
    glob_t found;
    if (glob("/sys/bus/pci/drivers/amdgpu/*:*/mem_info_vram_used", 0, NULL, &found) != 0)
        return;
    for (size_t i = 0; i < found.gl_pathc && self->card_count < MOST_CARDS; i++) {
        card_meter *card = &self->cards[self->card_count++];
        card->vendor = AMD_VENDOR;
        card->pci_bus = (int32_t)strtol(strchr(found.gl_pathv[i], ':') + 1, NULL, 16);
        (void)snprintf(card->path, sizeof card->path, "%s", found.gl_pathv[i]);
    }
    globfree(&found);
}

static void sample_card(card_meter *card) {
    nvml_memory memory = {0};
    uint64_t bytes = 0;
    if (card->nvml_device ? nvml.memory(card->nvml_device, &memory) != 0
                          : !read_number(card->path, "", &bytes))
        return;
    bytes = card->nvml_device ? memory.used : bytes;
    card->peak_bytes = bytes > card->peak_bytes ? bytes : card->peak_bytes;
    card->was_read = true;
}

void meters_start(meters *self) {
    *self = (meters){0};
    self->knows_ram = read_free_ram(&self->first_free_ram);
    self->least_free_ram = self->first_free_ram;
}

/* The cards are looked for only now, so that the program does not wait for NVML to start. */
void meters_sample(void *argument) {
    meters *self = argument;
    uint64_t free_ram;
    if (read_free_ram(&free_ram) && free_ram < self->least_free_ram)
        self->least_free_ram = free_ram;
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

/* Inferred, because nothing ties the fall to the program. */
json_t *meters_ram_fall(const meters *self) {
    if (!self->knows_ram)
        return unknown();
    return figure(self->first_free_ram - self->least_free_ram, "inferred", "/proc/meminfo");
}

static json_t *card_figure(const card_meter *card, const char *basis) {
    return figure(card->peak_bytes, basis, card->nvml_device ? "NVML" : "amdgpu");
}

/* Where addresses are hidden, the vendor's only card is taken to be the one. */
json_t *meters_device_used(const meters *self, const device_record *device) {
    const card_meter *of_vendor = NULL;
    size_t count = 0;
    for (const card_meter *card = self->cards; card < self->cards + self->card_count; card++) {
        if (!card->was_read || card->vendor != device->vendor)
            continue;
        if (card->pci_bus >= 0 && card->pci_bus == device->pci_bus)
            return card_figure(card, "measured");
        of_vendor = card;
        count++;
    }
    return count == 1 ? card_figure(of_vendor, "inferred") : unknown();
}
