/* Finding the machine's NVRTC libraries and their headers, and choosing the library for a card. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/files.h"
#include "base/machine.h"
#include "device/cuda/nvrtc.h"

#define VARIABLE "SPILLWAY_NVRTC_LIBRARY"

enum {
    MOST_ARCHITECTURES = 128,
    OLDEST_CARD_OF_CUDA_12 = 50
};

/* The newest release comes first. `from_pip` is relative to a folder of Python packages. */
static const struct release {
    int major;
    const char *soname, *in_toolkit, *from_pip;
} releases[] = {
    {13, "libnvrtc.so.13", "cuda-13*/lib64/libnvrtc.so.13", "nvidia/cu13/lib/libnvrtc.so.13"},
    {12, "libnvrtc.so.12", "cuda-12*/lib64/libnvrtc.so.12", "nvidia/cuda_nvrtc/lib/libnvrtc.so.12"},
    {11, "libnvrtc.so.11.2", "cuda-11*/lib64/libnvrtc.so.11.2",
     "nvidia/cuda_nvrtc/lib/libnvrtc.so.11.2"},
};

/* These are relative to the library's folder. A toolkit and pip's CUDA 13 keep all headers
 * together; pip's CUDA 11 and 12 have a folder for each package. */
static const char *const header_folders[] = {
    "../include",
    "../include/cccl",
    "../../cuda_runtime/include",
    "../../cuda_cccl/include",
    "../../cuda_nvcc/include",
    "../../curand/include",
};

/* NVRTC does not look for headers such as cuda_fp16.h by itself. */
void nvrtc_add_header_options(const nvrtc *self, text *options) {
    char folder[PATH_MAX];
    for (size_t i = 0; i < COUNT_OF(header_folders); i++)
        if (path_beside(self->path, header_folders[i], folder) && directory_exists(folder))
            text_printf(options, "-I%s%c", folder, '\0');
}

static bool has_header(const nvrtc *self, const char *name) {
    char relative[128], path[PATH_MAX];
    for (size_t i = 0; i < COUNT_OF(header_folders); i++) {
        (void)snprintf(relative, sizeof relative, "%s/%s", header_folders[i], name);
        if (path_beside(self->path, relative, path) && file_exists(path))
            return true;
    }
    return false;
}

/* Installing PyTorch brings NVRTC without libcu++, which must not displace a whole toolkit. */
static bool has_all_headers(const nvrtc *self) {
    return has_header(self, "cuda_fp16.h") && has_header(self, "cuda/std/type_traits");
}

static spw_status find_target(nvrtc *self) {
    int count = 0, known[MOST_ARCHITECTURES];
    if (self->call.nvrtcGetNumSupportedArchs(&count) || count > MOST_ARCHITECTURES ||
        self->call.nvrtcGetSupportedArchs(known))
        return fail(SPW_ERROR_NO_DEVICE, "%s does not say which GPUs it supports", self->path);
    for (int i = 0; i < count; i++)
        if (known[i] <= self->architecture && known[i] > self->target)
            self->target = known[i];
    return SPW_OK;
}

/* A driver loads machine code from any NVRTC of its own major version, but no PTX that is newer
 * than the driver itself. A card that is newer than NVRTC gets PTX. */
static nvrtc_fit judge(const nvrtc *self) {
    if (self->architecture && !self->target)
        return NVRTC_TOO_NEW_FOR_CARD;
    bool is_too_new = self->target == self->architecture
                          ? self->version / 1000 > self->driver / 1000
                          : self->version > self->driver;
    return self->driver && is_too_new ? NVRTC_TOO_NEW_FOR_DRIVER : NVRTC_FITS;
}

static spw_status load(const char *name, nvrtc *self) {
#define SYMBOL(name, ...) {#name, offsetof(nvrtc_functions, name)},
    static const library_symbol symbols[] = {NVRTC_FUNCTIONS(SYMBOL)};
#undef SYMBOL
    const char *const names[] = {name, NULL};
    spw_status status = library_load(VARIABLE, names, symbols, COUNT_OF(symbols), &self->call);
    if (status)
        return status;
    int major = 0, minor = 0;
    self->path = library_path(&self->call, offsetof(nvrtc_functions, nvrtcVersion));
    if (!self->path || self->call.nvrtcVersion(&major, &minor))
        return fail(SPW_ERROR_NO_DEVICE, "%s does not tell its version", name);
    self->version = 1000 * major + 10 * minor;
    status = self->architecture ? find_target(self) : SPW_OK;
    self->fit = judge(self);
    return status;
}

/* Of two libraries that are too new, the older is the likelier to work. */
static bool is_better(const nvrtc *one, const nvrtc *other) {
    if (one->fit != other->fit)
        return one->fit > other->fit;
    if (one->fit != NVRTC_FITS)
        return one->version < other->version;
    bool is_complete = has_all_headers(one);
    return is_complete == has_all_headers(other) ? one->version > other->version : is_complete;
}

typedef struct nvrtc_search {
    nvrtc best;
    failure first_failure;
    const struct release *release;
} nvrtc_search;

static spw_status consider(void *user, const char *name) {
    nvrtc_search *self = user;
    nvrtc found = {.architecture = self->best.architecture, .driver = self->best.driver};
    spw_status status = load(name, &found);
    failure_keep(&self->first_failure, status);
    if (!status && (!self->best.path || is_better(&found, &self->best)))
        self->best = found;
    return SPW_OK;
}

static spw_status search_packages(void *user, const char *folder) {
    return paths_visit(folder, ((nvrtc_search *)user)->release->from_pip, consider, user);
}

/* A library stays loaded for good, and answers for its soname to the rest of the program too. So
 * older releases are loaded only while they could still be chosen. */
static spw_status search_everywhere(nvrtc_search *self) {
    static const char *const defaults[] = {"libnvrtc.so", "/usr/local/cuda/lib64/libnvrtc.so"};
    spw_status status = SPW_OK;
    for (size_t i = 0; !status && i < COUNT_OF(defaults); i++)
        status = consider(self, defaults[i]);
    for (size_t i = 0; !status && i < COUNT_OF(releases); i++) {
        const nvrtc *best = &self->best;
        self->release = &releases[i];
        if (best->fit == NVRTC_FITS && best->version / 1000 > releases[i].major &&
            has_all_headers(best))
            break;
        status = consider(self, releases[i].soname);
        if (!status)
            status = paths_visit("/usr/local", releases[i].in_toolkit, consider, self);
        if (!status)
            status = python_folders_visit(search_packages, self);
    }
    return status;
}

spw_status nvrtc_choose(int architecture, int driver, nvrtc *chosen) {
    nvrtc_search self = {.best = {.architecture = architecture, .driver = driver}};
    const char *named = system_variable(VARIABLE);
    spw_status status = named ? consider(&self, named) : search_everywhere(&self);
    if (!status && !self.best.path && failure_repeat(&self.first_failure))
        status = fail(SPW_ERROR_NO_DEVICE, "CUDA kernels need NVRTC 11.2 or later (%s)",
                      current_message());
    failure_clear(&self.first_failure);
    *chosen = self.best;
    return status;
}

spw_status nvrtc_require_fit(const nvrtc *self) {
    int major = self->version / 1000, minor = self->version % 1000 / 10;
    if (self->fit == NVRTC_TOO_NEW_FOR_CARD)
        return fail(SPW_ERROR_NO_DEVICE, "NVRTC %d.%d no longer supports compute capability %d.%d",
                    major, minor, self->architecture / 10, self->architecture % 10);
    if (self->fit == NVRTC_TOO_NEW_FOR_DRIVER)
        return fail(SPW_ERROR_NO_DEVICE,
                    "the driver (CUDA %d.%d) is older than NVRTC %d.%d, and may refuse its code",
                    self->driver / 1000, self->driver % 1000 / 10, major, minor);
    return SPW_OK;
}

void nvrtc_advise(const nvrtc *self, char *advice, size_t capacity) {
    bool needs_11 = (self->architecture && self->architecture < OLDEST_CARD_OF_CUDA_12) ||
                    (self->driver && self->driver < 12000);
    (void)snprintf(advice, capacity, "%sinstall %s, such as pip's nvidia-cuda-nvrtc-cu%d, %s",
                   self->fit == NVRTC_TOO_NEW_FOR_DRIVER ? "update the NVIDIA driver; or " : "",
                   self->path ? "an older NVRTC" : "NVRTC", needs_11 ? 11 : 12,
                   system_variable(VARIABLE) ? "and unset " VARIABLE
                                             : "or set " VARIABLE " to the library");
}

spw_status nvrtc_fail_with_advice(const nvrtc *self) {
    char advice[256];
    nvrtc_advise(self, advice, sizeof advice);
    return fail(SPW_ERROR_NO_DEVICE, "%s; %s", current_message(), advice);
}
