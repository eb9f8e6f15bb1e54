/* Where an OpenCL loader learns of drivers and layers, and whether each of those loads. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "base/files.h"
#include "base/machine.h"
#include "base/sizes.h"
#include "base/system.h"
#include "inspect/doctor/doctor.h"
#include "inspect/examiner/protocol.h"

spw_status doctor_report_variables(const doctor *self) {
    static const struct {
        const char *name, *effect;
    } variables[] = {
        {"OCL_ICD_VENDORS", "takes the place of " VENDORS_FOLDER},
        {"OPENCL_VENDOR_PATH", "takes the place of " VENDORS_FOLDER " for ocl-icd"},
        {"OCL_ICD_FILENAMES", "adds drivers for Khronos's loader; ocl-icd may ignore it"},
        {"OPENCL_LAYERS", "puts layers between programs and drivers"},
        {"RUSTICL_ENABLE", "chooses Rusticl's devices"},
        {"POCL_DEVICES", "chooses PoCL's devices"},
        {"POCL_EXTRA_BUILD_FLAGS", "adds to the flags of every kernel on PoCL"},
        {"COMPILER_PATH", "is where PoCL looks for its linker first"},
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
            status = doctor_report(self, "variable", NULL, "%s=%s %s", variables[i].name, value,
                                   variables[i].effect);
    }
    return status;
}

/* A loader cannot be asked for its folder, but holds the folder's name as a string. Conda writes an
 * environment's own folder there when it installs the loader. */
static spw_status find_loader_folder(doctor *self) {
    static const char ending[] = "/OpenCL/vendors";
    const answer_line *loader = transcript_find(&self->loader, LINE_LOADER);
    text image = {0};
    const char *name = NULL;
    if (loader && file_read_whole(loader->fields[0], 64 * MIB, &image) == SPW_OK)
        name = memmem(text_string(&image), image.length, ending, sizeof ending);
    while (name && name > image.bytes && (unsigned char)name[-1] >= ' ')
        name--;
    text_printf(&self->loader_folder, "%s", name && name[0] == '/' ? name : VENDORS_FOLDER);
    text_free(&image);
    return text_status(&self->loader_folder);
}

static const char *default_vendors(const doctor *self) {
    const char *moved = system_variable("OPENCL_VENDOR_PATH");
    return moved ? moved : self->loader_folder.bytes;
}

const char *vendors_in_use(const doctor *self) {
    const char *chosen = system_variable("OCL_ICD_VENDORS");
    return chosen ? chosen : default_vendors(self);
}

static bool lead_to_same_file(const char *a, const char *b) {
    struct stat first, second;
    return stat(a, &first) == 0 && stat(b, &second) == 0 && is_same_file(&first, &second);
}

const char *find_loaded_library(const doctor *self, const char *library) {
    for (size_t i = 0; i < self->loader.count; i++) {
        const answer_line *line = &self->loader.lines[i];
        if (line->letter == LINE_LIBRARY &&
            (strchr(library, '/') ? lead_to_same_file(line->fields[0], library)
                                  : same_string(basename(line->fields[0]), library)))
            return line->fields[0];
    }
    return NULL;
}

/* PoCL's wheel gives a bare name, which only PyOpenCL's own loader looks up beside the .icd file.
 * Intel's wheel gives a path under conda's placeholder for a prefix. */
bool find_misplaced_library(const char *icd_file, const char *named, char meant[PATH_MAX]) {
    static const char *const places[] = {"", "../../../lib/"};
    if (strchr(named, '/') && file_exists(named))
        return false;
    for (size_t i = 0; i < COUNT_OF(places) && !starts_with(icd_file, VENDORS_FOLDER); i++) {
        char folder[PATH_MAX];
        char *resolved = path_beside(icd_file, places[i], folder) ? path_resolve(folder) : NULL;
        bool found = resolved &&
                     path_fits(snprintf(meant, PATH_MAX, "%s/%s", resolved, basename(named))) &&
                     file_exists(meant);
        free(resolved);
        if (found)
            return true;
    }
    return false;
}

/* A loader may have a search path of its own, as conda's has, so the file that it loaded counts. */
static spw_status check_driver(doctor *self, const char *origin, const char *library,
                               const char *fix_if_missing) {
    text_printf(&self->registered, "%s\n", library);
    if (self->registered.failed)
        return fail_no_memory();
    bool has_own_folder = !same_string(self->loader_folder.bytes, VENDORS_FOLDER);
    const char *loaded = has_own_folder ? find_loaded_library(self, library) : NULL;
    return doctor_examine(self,
                          &(examination){"driver", loaded ? loaded : library, .topic = "driver",
                                         .origin = origin, .driver = library,
                                         .fix_if_missing = fix_if_missing});
}

static spw_status check_icd_file(void *self, const char *path) {
    char library[PATH_MAX];
    if (!file_first_line(path, library, sizeof library))
        return doctor_report(self, "driver", "make it a file that everyone can read, or remove it",
                             "%s cannot be read", path);
    size_t length = strlen(library);
    if (length == 0)
        return doctor_report(self, "driver", "write the driver library's name in it, or remove it",
                             "%s names no library", path);
    if (strchr(" \t\r", library[length - 1]))
        return doctor_report(self, "driver", "remove what follows the library's name",
                             "%s has a space or a DOS line end behind the library's name", path);
    char meant[PATH_MAX];
    text fix = {0};
    if (find_misplaced_library(path, library, meant))
        text_printf(&fix, "write the library's true path in that file: %s", meant);
    spw_status status =
        fix.failed ? fail_no_memory() : check_driver(self, path, library, fix.bytes);
    text_free(&fix);
    return status;
}

static spw_status check_vendors(doctor *self) {
    const char *chosen = system_variable("OCL_ICD_VENDORS");
    const char *moved = system_variable("OPENCL_VENDOR_PATH"), *folder = default_vendors(self);
    if (!chosen && moved && !directory_exists(moved))
        return doctor_report(self, "driver", "correct OPENCL_VENDOR_PATH, or unset it",
                             "OPENCL_VENDOR_PATH names %s, which is no folder", moved);
    if (!chosen || directory_exists(chosen))
        return paths_visit(chosen ? chosen : folder, "*.icd", check_icd_file, self);
    /* For ocl-icd, the variable may also name a library, or an .icd file here or in the folder. */
    if (!ends_with(chosen, ".icd") && strstr(chosen, ".so"))
        return check_driver(self, "OCL_ICD_VENDORS", chosen, NULL);
    char inside[PATH_MAX];
    if (!strchr(chosen, '/') &&
        path_fits(snprintf(inside, sizeof inside, "%s/%s", folder, chosen)) && file_exists(inside))
        return check_icd_file(self, inside);
    return file_exists(chosen)
               ? check_icd_file(self, chosen)
               : doctor_report(self, "driver", "correct OCL_ICD_VENDORS, or unset it",
                               "OCL_ICD_VENDORS names %s, which does not exist", chosen);
}

static spw_status check_listed(doctor *self, const char *variable, const char *task) {
    const char *value = system_variable(variable);
    char *list = strdup(value ? value : "");
    spw_status status = list ? SPW_OK : fail_no_memory();
    for (char *rest = list; !status && rest;) {
        const char *library = strsep(&rest, ":");
        if (*library)
            status = doctor_examine(self, &(examination){task, library, .topic = task,
                                                         .origin = variable, .driver = library});
    }
    free(list);
    return status;
}

spw_status doctor_check_drivers(doctor *self) {
    spw_status status = find_loader_folder(self);
    if (!status)
        status = check_vendors(self);
    if (!status)
        status = check_listed(self, "OCL_ICD_FILENAMES", "driver");
    return status ? status : check_listed(self, "OPENCL_LAYERS", "layer");
}
