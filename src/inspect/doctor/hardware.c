/* The GPUs that the system shows, against the devices that drivers offer. */
#include <errno.h>
#include <grp.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/files.h"
#include "base/machine.h"
#include "base/sizes.h"
#include "device/device.h"
#include "inspect/doctor/doctor.h"

#define FOLLOW_THE_ADVICE "do what is advised above for its driver"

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

/* A `vendor` of 0 stands for any vendor. */
static bool has_gpu(const doctor *self, uint32_t vendor) {
    for (size_t i = 0; i < self->device_count; i++)
        if (self->devices[i].is_gpu && (!vendor || self->devices[i].vendor == vendor))
            return true;
    return false;
}

static unsigned long read_attribute(const char *card, const char *name) {
    char path[PATH_MAX], line[32];
    bool fits = path_fits(snprintf(path, sizeof path, "%s/%s", card, name));
    return fits && file_first_line(path, line, sizeof line) ? strtoul(line, NULL, 16) : 0;
}

static const struct maker *maker_of(const char *card) {
    unsigned long kind = read_attribute(card, "class") >> 16,
                  vendor = read_attribute(card, "vendor");
    for (size_t i = 0; i < COUNT_OF(makers); i++)
        if (makers[i].vendor == vendor &&
            (kind == PCI_CLASS_DISPLAY || (kind == PCI_CLASS_ACCELERATOR && vendor == VENDOR_AMD)))
            return &makers[i];
    return NULL;
}

static spw_status check_card(void *user, const char *card) {
    doctor *self = user;
    const struct maker *maker = maker_of(card);
    if (!maker)
        return SPW_OK;
    self->card_count++;
    const char *address = strrchr(card, '/') + 1;
    char link[PATH_MAX], target[PATH_MAX];
    bool has_module =
        path_fits(snprintf(link, sizeof link, "%s/driver", card)) && realpath(link, target);
    const char *module = has_module ? basename(target) : "none";
    /* A container may see cards that are not its own, and nobody misses an integrated GPU beside a
     * GPU that works. */
    if (has_gpu(self, maker->vendor == VENDOR_INTEL ? 0 : maker->vendor))
        return doctor_report(self, "hardware", NULL, "%s GPU at %s, kernel driver: %s", maker->name,
                             address, module);
    if (!has_module)
        return doctor_report(self, "hardware", maker->module_fix,
                             "the %s GPU at %s has no kernel driver", maker->name, address);
    char fix[256];
    (void)snprintf(fix, sizeof fix, "%s%s",
                   self->may_hide_gpu ? FOLLOW_THE_ADVICE "; only if that does not help, " : "",
                   maker->runtime_fix);
    return doctor_report(self, "hardware", fix,
                         "the %s GPU at %s has the kernel driver %s, but neither OpenCL nor CUDA "
                         "offers it",
                         maker->name, address, module);
}

static spw_status check_node(void *user, const char *node) {
    if (access(node, R_OK | W_OK) == 0 || (errno != EACCES && errno != EPERM))
        return SPW_OK;
    struct stat facts;
    struct group entry, *found = NULL;
    char number[16] = "GROUP", strings[4096], fix[256];
    if (stat(node, &facts) == 0) {
        (void)snprintf(number, sizeof number, "%u", (unsigned)facts.st_gid);
        if (getgrgid_r(facts.st_gid, &entry, strings, sizeof strings, &found) != 0)
            found = NULL;
    }
    (void)snprintf(fix, sizeof fix,
                   "let its group read and write it, join that (sudo usermod -aG %s $USER), and "
                   "log in again",
                   found ? found->gr_name : number);
    return doctor_report(user, "hardware", fix, "you have no permission to use %s", node);
}

spw_status doctor_check_hardware(doctor *self) {
    static const char *const nodes[] = {"dev/dri/renderD*", "dev/kfd", "dev/nvidia[0-9]*",
                                        "dev/nvidiactl", "dev/nvidia-uvm"};
    spw_status status = paths_visit(self->root, "sys/bus/pci/devices/*", check_card, self);
    for (size_t i = 0; !status && i < COUNT_OF(nodes); i++)
        status = paths_visit(self->root, nodes[i], check_node, self);
    if (status || has_gpu(self, 0))
        return status;
    const char *finding = self->device_count ? "only a CPU runs kernels" : "nothing runs kernels";
    if (self->card_count || self->options.expect_gpu)
        return doctor_report(self, "hardware",
                             self->card_count ? "mend the problems above, from the first on"
                             : self->may_hide_gpu
                                 ? FOLLOW_THE_ADVICE
                                 : "seat the card, or pass it into the container or virtual "
                                   "machine; then install its driver",
                             "a GPU is expected, but %s", finding);
    return doctor_report(self, "hardware", NULL, "no GPU shows on the PCI bus, and %s", finding);
}
