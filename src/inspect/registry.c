/* Where an OpenCL loader learns of drivers and layers. */
#include <limits.h>
#include <stdlib.h>
#include <string.h>

#include "base/files.h"
#include "base/machine.h"
#include "base/sizes.h"
#include "base/system.h"
#include "inspect/doctor.h"

#define VENDORS_FOLDER "/etc/OpenCL/vendors"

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
    return doctor_delegate(self, "driver", path, "driver", library);
}

/* For ocl-icd, OCL_ICD_VENDORS may also be one .icd file, here or in the folder, or a library. */
static spw_status check_single_vendor(doctor *self, const char *folder, const char *chosen) {
    if (!ends_with(chosen, ".icd") && strstr(chosen, ".so"))
        return doctor_delegate(self, "driver", "OCL_ICD_VENDORS", "driver", chosen);
    text inside = {0};
    text_printf(&inside, "%s/%s", folder, chosen);
    spw_status status = text_status(&inside);
    if (!status) {
        const char *path =
            !strchr(chosen, '/') && file_exists(inside.bytes) ? inside.bytes : chosen;
        status = file_exists(path)
                     ? check_icd_file(self, path)
                     : doctor_report(self, "driver", "correct OCL_ICD_VENDORS, or unset it",
                                     "OCL_ICD_VENDORS names %s, which does not exist", chosen);
    }
    text_free(&inside);
    return status;
}

static spw_status check_vendors(doctor *self) {
    const char *chosen = system_variable("OCL_ICD_VENDORS");
    const char *moved = system_variable("OPENCL_VENDOR_PATH");
    const char *folder = moved ? moved : VENDORS_FOLDER;
    if (chosen && !directory_exists(chosen))
        return check_single_vendor(self, folder, chosen);
    if (!chosen && moved && !directory_exists(moved))
        return doctor_report(self, "driver", "correct OPENCL_VENDOR_PATH, or unset it",
                             "OPENCL_VENDOR_PATH names %s, which is no folder", moved);
    return paths_visit(chosen ? chosen : folder, "*.icd", check_icd_file, self);
}

static spw_status check_listed(doctor *self, const char *variable, const char *task) {
    const char *value = system_variable(variable);
    char *list = strdup(value ? value : "");
    spw_status status = list ? SPW_OK : fail_no_memory();
    for (char *rest = list; !status && rest;) {
        const char *library = strsep(&rest, ":");
        if (*library)
            status = doctor_delegate(self, task, variable, task, library);
    }
    free(list);
    return status;
}

spw_status doctor_check_registry(doctor *self) {
    spw_status status = report_variables(self);
    if (!status)
        status = check_vendors(self);
    if (!status)
        status = check_listed(self, "OCL_ICD_FILENAMES", "driver");
    return status ? status : check_listed(self, "OPENCL_LAYERS", "layer");
}
