/* The doctor follows the way from the OpenCL loader and the CUDA driver to a running kernel, and
 * gives each problem a cause and a fix. A broken driver may crash or hang, so everything that loads
 * a driver runs in a child process, the examiner. */
#include <errno.h>
#include <grp.h>
#include <limits.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/child.h"
#include "base/files.h"
#include "base/libraries.h"
#include "base/machine.h"
#include "base/settings.h"
#include "base/sizes.h"
#include "base/system.h"
#include "device/device.h"
#include "inspect/examiner/protocol.h"
#include "runtime/runtime.h"

/* A first compilation on a slow machine with cold caches takes tens of seconds. */
#define DEFAULT_TIMEOUT 60.0

#define VENDORS_FOLDER "/etc/OpenCL/vendors"

typedef struct found_device {
    char id[24], name[128];
    bool is_gpu;
    uint32_t vendor;
} found_device;

typedef struct doctor {
    spw_doctor_options options;
    text examiner;         /* the path of the child's program */
    found_device *devices; /* those that OpenCL and CUDA offer */
    size_t device_count, device_capacity;
    unsigned card_count; /* of GPUs on the PCI bus */
} doctor;

/* Tells the caller of a finding. The fix is NULL if the finding is no problem. */
PRINTF_LIKE(4)
static spw_status report(const doctor *self, const char *topic, const char *fix, const char *format,
                         ...) {
    char message[MESSAGE_BYTES];
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);
    if (self->options.found(self->options.user, &(spw_finding){topic, message, fix}))
        return SPW_OK;
    return fail(SPW_ERROR_CANCELLED, "stopped at the caller's request");
}

/* ---- Running the examiner -------------------------------------------------------------------- */

/* Only a GPU has a vendor. */
static spw_status add_device(doctor *self, const char *id, const char *name, const char *vendor) {
    found_device added = {.is_gpu = vendor,
                          .vendor = vendor ? (uint32_t)strtoul(vendor, NULL, 10) : 0};
    copy_string(added.id, sizeof added.id, id);
    copy_string(added.name, sizeof added.name, name);
    return APPEND(self->devices, self->device_count, self->device_capacity, added)
               ? SPW_OK
               : fail_no_memory();
}

/* Has the examiner do one task, and passes its findings on. They begin with `origin`, if given. */
static spw_status examine(doctor *self, const char *topic, const char *origin, const char *task,
                          const char *subject) {
    const char *const words[] = {self->examiner.bytes, task, subject, NULL};
    const char *separator = origin ? ": " : "";
    origin = origin ? origin : "";
    text lines = {0};
    child_end end;
    bool survived = false;
    spw_status status = child_run(words, self->options.timeout_seconds, &lines, &end);
    for (char *rest = lines.bytes; !status && rest && strchr(rest, '\n');) {
        char *line = strsep(&rest, "\n"), letter = *strsep(&line, "\t");
        const char *first = strsep(&line, "\t"), *second = strsep(&line, "\t");
        survived |= letter == LINE_END;
        if (letter == LINE_DEVICE && second)
            status = add_device(self, first, second, line);
        else if (letter == LINE_FINDING && first)
            status = report(self, topic, second, "%s%s%s", origin, separator, first);
    }
    text_free(&lines);
    if (status || survived)
        return status;
    if (end.timed_out)
        return report(self, topic, setting_name(ADVICE_LONGER_TIMEOUT),
                      "%s%sthe driver hangs: it gave no answer in %g s", origin, separator,
                      self->options.timeout_seconds);
    return report(self, topic,
                  "update the driver or remove it; until then it can crash any program",
                  "%s%sthe driver crashes (%s)", origin, separator,
                  end.signal ? strsignal(end.signal) : "it ended the process");
}

/* ---- Where an OpenCL loader learns of drivers and layers ------------------------------------- */

static spw_status report_variables(const doctor *self) {
    static const struct {
        const char *name, *effect;
    } variables[] = {
        {"OCL_ICD_VENDORS", "takes the place of " VENDORS_FOLDER},
        {"OPENCL_VENDOR_PATH", "takes the place of " VENDORS_FOLDER " for ocl-icd"},
        {"OCL_ICD_FILENAMES", "adds drivers for Khronos's loader; ocl-icd may ignore it"},
        {"OPENCL_LAYERS", "puts layers between programs and drivers"},
        {"RUSTICL_ENABLE", "chooses Rusticl's devices"},
        {"POCL_DEVICES", "chooses PoCL's devices"},
        {"CUDA_VISIBLE_DEVICES", "hides all other NVIDIA GPUs"},
        {"ROCR_VISIBLE_DEVICES", "hides all other AMD GPUs"},
        {"GPU_DEVICE_ORDINAL", "hides all other AMD GPUs"},
        {"SPILLWAY_OPENCL_LIBRARY", "names the OpenCL loader"},
        {"SPILLWAY_CUDA_LIBRARY", "names the CUDA driver"},
        {"SPILLWAY_NVRTC_LIBRARY", "names NVRTC"},
        {"SPILLWAY_CLANG", "names the clang that analyses OpenCL kernels"},
    };
    spw_status status = SPW_OK;
    for (size_t i = 0; !status && i < COUNT_OF(variables); i++) {
        const char *value = system_variable(variables[i].name);
        if (value)
            status = report(self, "variable", NULL, "%s=%s %s", variables[i].name, value,
                            variables[i].effect);
    }
    return status;
}

static spw_status check_icd_file(void *self, const char *path) {
    char library[PATH_MAX];
    if (!file_first_line(path, library, sizeof library))
        return report(self, "driver", "make it a file that everyone can read, or remove it",
                      "%s cannot be read", path);
    size_t length = strlen(library);
    if (length == 0)
        return report(self, "driver", "write the driver library's name in it, or remove it",
                      "%s names no library", path);
    if (strchr(" \t\r", library[length - 1]))
        return report(self, "driver", "remove what follows the library's name",
                      "%s has a space or a DOS line end behind the library's name", path);
    return examine(self, "driver", path, "driver", library);
}

static spw_status check_vendors(doctor *self) {
    const char *chosen = system_variable("OCL_ICD_VENDORS");
    const char *moved = system_variable("OPENCL_VENDOR_PATH");
    const char *folder = moved ? moved : VENDORS_FOLDER;
    if (!chosen && moved && !directory_exists(moved))
        return report(self, "driver", "correct OPENCL_VENDOR_PATH, or unset it",
                      "OPENCL_VENDOR_PATH names %s, which is no folder", moved);
    if (!chosen || directory_exists(chosen))
        return paths_visit(chosen ? chosen : folder, "*.icd", check_icd_file, self);
    /* For ocl-icd, the variable may also name a library, or an .icd file here or in the folder. */
    if (!ends_with(chosen, ".icd") && strstr(chosen, ".so"))
        return examine(self, "driver", "OCL_ICD_VENDORS", "driver", chosen);
    char inside[PATH_MAX];
    if (!strchr(chosen, '/') &&
        path_fits(snprintf(inside, sizeof inside, "%s/%s", folder, chosen)) && file_exists(inside))
        return check_icd_file(self, inside);
    return file_exists(chosen) ? check_icd_file(self, chosen)
                               : report(self, "driver", "correct OCL_ICD_VENDORS, or unset it",
                                        "OCL_ICD_VENDORS names %s, which does not exist", chosen);
}

static spw_status check_listed(doctor *self, const char *variable, const char *task) {
    const char *value = system_variable(variable);
    char *list = strdup(value ? value : "");
    spw_status status = list ? SPW_OK : fail_no_memory();
    for (char *rest = list; !status && rest;) {
        const char *library = strsep(&rest, ":");
        if (*library)
            status = examine(self, task, variable, task, library);
    }
    free(list);
    return status;
}

/* ---- The GPUs that the system shows, against the devices that drivers offer ------------------ */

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
        return report(self, "hardware", NULL, "%s GPU at %s, kernel driver: %s", maker->name,
                      address, module);
    if (!has_module)
        return report(self, "hardware", maker->module_fix, "the %s GPU at %s has no kernel driver",
                      maker->name, address);
    return report(self, "hardware", maker->runtime_fix,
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
    return report(user, "hardware", fix, "you have no permission to use %s", node);
}

static spw_status check_hardware(doctor *self) {
    static const char *const nodes[] = {"dev/dri/renderD*", "dev/kfd", "dev/nvidia[0-9]*",
                                        "dev/nvidiactl", "dev/nvidia-uvm"};
    const char *root = system_variable("SPILLWAY_SYSTEM_ROOT");
    root = root ? root : "/";
    spw_status status = paths_visit(root, "sys/bus/pci/devices/*", check_card, self);
    for (size_t i = 0; !status && i < COUNT_OF(nodes); i++)
        status = paths_visit(root, nodes[i], check_node, self);
    if (status || has_gpu(self, 0))
        return status;
    const char *finding = self->device_count ? "only a CPU runs kernels" : "nothing runs kernels";
    if (self->card_count || self->options.expect_gpu)
        return report(self, "hardware",
                      self->card_count ? "mend the problems above, from the first on"
                                       : "seat the card, or pass it into the container or virtual "
                                         "machine; then install its driver",
                      "a GPU is expected, but %s", finding);
    return report(self, "hardware", NULL, "no GPU shows on the PCI bus, and %s", finding);
}

/* ---- The whole examination ------------------------------------------------------------------- */

spw_status spw_doctor(const spw_doctor_options *options) {
    doctor self = {0};
    spw_status status = options_read(options, &self.options, sizeof self.options);
    if (status)
        return status;
    if (!self.options.found || !(self.options.timeout_seconds >= 0))
        return fail(SPW_ERROR_ARGUMENT,
                    "spw_doctor needs a `found` callback, and a timeout that is not negative");
    if (self.options.timeout_seconds == 0)
        self.options.timeout_seconds = DEFAULT_TIMEOUT;
    status = path_beside_this_code(EXAMINER_PATH, &self.examiner);
    if (!status)
        status = report_variables(&self);
    if (!status)
        status = check_vendors(&self);
    if (!status)
        status = check_listed(&self, "OCL_ICD_FILENAMES", "driver");
    if (!status)
        status = check_listed(&self, "OPENCL_LAYERS", "layer");
    if (!status)
        status = examine(&self, "loader", NULL, "opencl", "");
    if (!status)
        status = examine(&self, "cuda", NULL, "cuda", "");
    for (size_t i = 0; !status && i < self.device_count; i++) {
        found_device each = self.devices[i];
        status = examine(&self, each.id, each.name, "device", each.id);
    }
    if (!status)
        status = check_hardware(&self);
    text_free(&self.examiner);
    free(self.devices);
    return status;
}
