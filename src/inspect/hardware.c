/* The GPUs that the system shows, against those that drivers offer. */
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/files.h"
#include "base/machine.h"
#include "base/sizes.h"
#include "base/system.h"
#include "device/device.h"
#include "inspect/doctor.h"

enum {
    PCI_CLASS_DISPLAY = 0x03,
    PCI_CLASS_ACCELERATOR = 0x12
};

/* Other makers' display chips, such as a server's console, run no kernels. */
static const struct maker {
    uint32_t vendor;
    const char *name, *module_fix, *runtime_fix;
} makers[] = {
    {VENDOR_NVIDIA, "NVIDIA",
     "install NVIDIA's driver and reboot; with Secure Boot its module must be signed",
     "install NVIDIA's driver with its OpenCL and CUDA libraries; give a container `--gpus all`"},
    {VENDOR_AMD, "AMD", "install the amdgpu firmware, and load the module: modprobe amdgpu",
     "install ROCm's OpenCL, or Mesa's with RUSTICL_ENABLE=radeonsi; give a container /dev/kfd "
     "and /dev/dri"},
    {VENDOR_INTEL, "Intel", "load the module i915 or xe, which may need a newer kernel",
     "install intel-opencl-icd; give a container /dev/dri"},
};

typedef struct census {
    const doctor *doctor;
    unsigned cards;
} census;

/* 0 stands for any vendor. */
static bool has_gpu(const doctor *self, uint32_t vendor) {
    for (size_t i = 0; i < self->device_count; i++)
        if (self->devices[i].is_gpu && (!vendor || self->devices[i].vendor == vendor))
            return true;
    return false;
}

static unsigned long read_number(const char *card, const char *name) {
    char path[PATH_MAX], line[32];
    bool fits = snprintf(path, sizeof path, "%s/%s", card, name) < (int)sizeof path;
    return fits && file_first_line(path, line, sizeof line) ? strtoul(line, NULL, 16) : 0;
}

static const struct maker *maker_of(const char *card) {
    unsigned long kind = read_number(card, "class") >> 16, vendor = read_number(card, "vendor");
    for (size_t i = 0; i < COUNT_OF(makers); i++)
        if (makers[i].vendor == vendor &&
            (kind == PCI_CLASS_DISPLAY || (kind == PCI_CLASS_ACCELERATOR && vendor == VENDOR_AMD)))
            return &makers[i];
    return NULL;
}

/* Leaves the name empty if no kernel driver has the card. */
static void find_module(const char *card, char *name, size_t capacity) {
    char link[PATH_MAX];
    bool fits = snprintf(link, sizeof link, "%s/driver", card) < (int)sizeof link;
    char *target = fits ? path_resolve(link) : NULL;
    copy_string(name, capacity, target ? strrchr(target, '/') + 1 : "");
    free(target);
}

static spw_status check_card(void *user, const char *card) {
    census *count = user;
    const doctor *self = count->doctor;
    const struct maker *maker = maker_of(card);
    if (!maker)
        return SPW_OK;
    count->cards++;
    const char *address = strrchr(card, '/') + 1;
    char module[64];
    find_module(card, module, sizeof module);
    /* A container may see cards that are not its own, and nobody misses an integrated GPU beside
     * one that works. */
    if (has_gpu(self, maker->vendor == VENDOR_INTEL ? 0 : maker->vendor))
        return doctor_report(self, "hardware", NULL, "%s GPU at %s, kernel driver: %s", maker->name,
                             address, module[0] ? module : "none");
    if (!module[0])
        return doctor_report(self, "hardware", maker->module_fix,
                             "the %s GPU at %s has no kernel driver", maker->name, address);
    return doctor_report(self, "hardware", maker->runtime_fix,
                         "the %s GPU at %s has the kernel driver %s, but neither OpenCL nor CUDA "
                         "offers it",
                         maker->name, address, module);
}

static spw_status check_node(void *user, const char *node) {
    if (!file_is_forbidden(node))
        return SPW_OK;
    char group[64], fix[256];
    file_group(node, group, sizeof group);
    (void)snprintf(fix, sizeof fix,
                   "let its group read and write it, join that (sudo usermod -aG %s $USER), and "
                   "log in again",
                   group);
    return doctor_report(((census *)user)->doctor, "hardware", fix,
                         "you have no permission to use %s", node);
}

static spw_status check_expectation(const doctor *self, unsigned cards) {
    if (has_gpu(self, 0))
        return SPW_OK;
    const char *finding = self->device_count ? "only a CPU runs kernels" : "nothing runs kernels";
    if (cards || self->options.expect_gpu)
        return doctor_report(self, "hardware",
                             cards ? "mend the problems above, from the first on"
                                   : "seat the card, or pass it into the container or virtual "
                                     "machine; then install its driver",
                             "a GPU is expected, but %s", finding);
    return doctor_report(self, "hardware", NULL, "no GPU shows on the PCI bus, and %s", finding);
}

spw_status doctor_check_hardware(const doctor *self) {
    static const char *const nodes[] = {"dev/dri/renderD*", "dev/kfd", "dev/nvidia[0-9]*",
                                        "dev/nvidiactl", "dev/nvidia-uvm"};
    const char *root = system_variable("SPILLWAY_SYSTEM_ROOT");
    census count = {self, 0};
    root = root ? root : "/";
    spw_status status = paths_visit(root, "sys/bus/pci/devices/*", check_card, &count);
    for (size_t i = 0; !status && i < COUNT_OF(nodes); i++)
        status = paths_visit(root, nodes[i], check_node, &count);
    return status ? status : check_expectation(self, count.cards);
}
