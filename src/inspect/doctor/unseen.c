/* Drivers and loaders that are installed, but not in use. Conda and pip register their drivers in
 * folders that the system's loader does not read, and conda's loader reads only its own folder. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/files.h"
#include "base/libraries.h"
#include "base/machine.h"
#include "base/sizes.h"
#include "base/system.h"
#include "inspect/doctor/doctor.h"
#include "inspect/examiner/protocol.h"

typedef struct environment_search {
    doctor *doctor;
    /* What is looked for, below an environment's prefix and below a folder of Python packages. */
    const char *below_prefix, *below_packages;
    spw_status (*visit)(void *search, const char *path);
    text visited; /* the libraries so far, a line each */
} environment_search;

static spw_status search_packages(void *user, const char *packages) {
    environment_search *self = user;
    char prefix[PATH_MAX];
    spw_status status = paths_visit(packages, self->below_packages, self->visit, self);
    if (!status && ends_with(packages, "-packages") &&
        path_fits(snprintf(prefix, sizeof prefix, "%s/../../..", packages)))
        status = paths_visit(prefix, self->below_prefix, self->visit, self);
    return status;
}

static spw_status search_environments(environment_search *self) {
    const char *const prefixes[] = {system_variable("CONDA_PREFIX"), system_variable("VIRTUAL_ENV"),
                                    "/usr/local"};
    spw_status status = SPW_OK;
    for (size_t i = 0; !status && i < COUNT_OF(prefixes); i++)
        if (prefixes[i])
            status = paths_visit(prefixes[i], self->below_prefix, self->visit, self);
    return status ? status : python_folders_visit(search_packages, self);
}

/* Several ways may lead to one library. */
static bool is_first_visit(environment_search *self, const char *library) {
    char *resolved = strchr(library, '/') ? path_resolve(library) : NULL;
    bool is_first = !has_word(self->visited.bytes, '\n', resolved ? resolved : library);
    if (is_first)
        text_printf(&self->visited, "%s\n", resolved ? resolved : library);
    free(resolved);
    return is_first;
}

/* The setting is written so that it can be pasted into a shell. */
static void advise_setting(const char *variable, const char *value, text *fix) {
    static const char plain[] =
        "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ" DIGITS "/._-+,:@%=";
    const char *quote = value[strspn(value, plain)] ? "'" : "";
    text_printf(fix, "to use it, set %s=%s", variable, quote);
    for (const char *c = value; *c; c++)
        text_printf(fix, *c == '\'' ? "'\\%c'" : "%c", *c);
    text_printf(fix, "%s", quote);
}

/* ---- Loaders --------------------------------------------------------------------------------- */

static spw_status name_loader(void *user, const char *path) {
    environment_search *self = user;
    if (!is_first_visit(self, path))
        return SPW_OK;
    text fix = {0};
    char *resolved = path_resolve(path);
    path = resolved ? resolved : path;
    advise_setting("SPILLWAY_OPENCL_LIBRARY", path, &fix);
    spw_status status = text_status(&fix);
    if (!status)
        status = doctor_report(self->doctor, "loader", fix.bytes,
                               "the OpenCL loader %s is installed, but not found", path);
    text_free(&fix);
    free(resolved);
    return status;
}

spw_status doctor_check_unseen_loaders(doctor *self) {
    environment_search search = {self, "lib/libOpenCL.so.1", "pyopencl/.libs/libOpenCL*.so*",
                                 .visit = name_loader};
    /* A loader that crashed has been found. */
    spw_status status =
        transcript_find(&self->loader, LINE_END) ? search_environments(&search) : SPW_OK;
    if (!status)
        status = text_status(&search.visited);
    text_free(&search.visited);
    return status;
}

/* ---- Drivers --------------------------------------------------------------------------------- */

/* Tries the library with the loader in use. Each kind of loader heeds one of the two variables. */
static spw_status find_offer(doctor *self, const char *library, transcript *taken) {
    text vendors = {0}, filenames = {0};
    text_printf(&vendors, "OCL_ICD_VENDORS=%s", library);
    text_printf(&filenames, "OCL_ICD_FILENAMES=%s", library);
    const examination asked = {"opencl", "", .settings = {vendors.bytes, filenames.bytes}};
    spw_status status = vendors.failed || filenames.failed ? fail_no_memory()
                                                           : transcript_take(self, &asked, taken);
    text_free(&vendors);
    text_free(&filenames);
    return status;
}

/* The first GPU, or else the first device, or NULL. */
static const answer_line *best_device(const transcript *taken) {
    for (size_t i = 0; i < taken->count; i++)
        if (taken->lines[i].letter == LINE_DEVICE && taken->lines[i].fields[3])
            return &taken->lines[i];
    return transcript_find(taken, LINE_DEVICE);
}

/* The variable with which the user has chosen among the drivers, or NULL. */
static const char *choosing_variable(void) {
    return system_variable("OCL_ICD_VENDORS")      ? "OCL_ICD_VENDORS"
           : system_variable("OPENCL_VENDOR_PATH") ? "OPENCL_VENDOR_PATH"
                                                   : NULL;
}

static bool resolves_to(const char *path, const char *folder) {
    char *resolved = path_resolve(path);
    bool is_same = resolved && same_string(resolved, folder);
    free(resolved);
    return is_same;
}

/* Every loader takes another folder. A library goes to ocl-icd and to Khronos's loader in different
 * variables. */
static void describe_use(const doctor *self, const char *folder, const char *library,
                         bool is_misplaced, text *use) {
    const answer_line *loader = transcript_find(&self->loader, LINE_LOADER);
    bool is_ocl_icd = loader->fields[1] && starts_with(loader->fields[1], "OpenCL ICD Loader");
    if (is_misplaced && !is_ocl_icd) {
        advise_setting("OCL_ICD_FILENAMES", library, use);
        return;
    }
    if (!is_misplaced && choosing_variable() && resolves_to(self->loader_folder.bytes, folder)) {
        bool has_both = system_variable("OCL_ICD_VENDORS") && system_variable("OPENCL_VENDOR_PATH");
        text_printf(use, "to use it, unset %s%s", choosing_variable(),
                    has_both ? " and OPENCL_VENDOR_PATH" : "");
        return;
    }
    advise_setting("OCL_ICD_VENDORS", is_misplaced ? library : folder, use);
    if (!choosing_variable() && self->device_count)
        text_printf(
            use,
            " (this hides the other drivers; to keep them, write %s into a new .icd file in %s)",
            library, vendors_in_use(self));
}

/* An unseen driver is a problem if it has what OpenCL lacks: any device, or a GPU that the user did
 * not hide on purpose. */
static bool is_needed(const doctor *self, const answer_line *device) {
    bool has_device = false, has_gpu = false;
    for (size_t i = 0; i < self->device_count; i++)
        if (starts_with(self->devices[i].id, "opencl")) {
            has_device = true;
            has_gpu |= self->devices[i].is_gpu;
        }
    return device && (!has_device || (device->fields[3] && !has_gpu && !choosing_variable()));
}

static spw_status report_unseen(doctor *self, const char *icd_file, const char *library,
                                const char *use, const transcript *offer) {
    const answer_line *device = best_device(offer);
    text message = {0}, cure = {0};
    text_printf(&message, "the loader does not see %s, since ", icd_file);
    if (choosing_variable())
        text_printf(&message, "%s points it to %s", choosing_variable(), vendors_in_use(self));
    else
        text_printf(&message, "%s reads only %s",
                    transcript_find(&self->loader, LINE_LOADER)->fields[0], vendors_in_use(self));
    text_printf(&message, "; that driver offers %s", device ? device->fields[1] : "no device now");
    const answer_line *empty = transcript_find(offer, LINE_EMPTY);
    const driver_symptom seen = {library, text_string(&offer->log), offer->end, true,
                                 empty && empty->fields[3] ? empty->fields[1] : NULL};
    bool has_cause =
        !device && !offer->end.timed_out && doctor_find_cause(self, &seen, &message, &cure);
    if (has_cause)
        text_printf(&message, "; %s", text_string(&cure));
    self->has_unseen_driver |= device || has_cause;
    self->may_hide_gpu |= device && device->fields[3];
    spw_status status = message.failed || cure.failed ? fail_no_memory() : SPW_OK;
    if (!status)
        status = is_needed(self, device)
                     ? doctor_report(self, "driver", use, "%s", message.bytes)
                     : doctor_report(self, "driver", NULL, "%s; %s", message.bytes, use);
    text_free(&message);
    text_free(&cure);
    return status;
}

static spw_status name_driver_in(environment_search *self, const char *folder, const char *name) {
    char icd_file[PATH_MAX], named[PATH_MAX], meant[PATH_MAX];
    if (resolves_to(vendors_in_use(self->doctor), folder) ||
        !path_fits(snprintf(icd_file, sizeof icd_file, "%s/%s", folder, name)) ||
        !file_first_line(icd_file, named, sizeof named) || !named[0])
        return SPW_OK;
    bool is_misplaced = find_misplaced_library(icd_file, named, meant);
    const char *library = is_misplaced ? meant : named;
    /* Intel's package also registers a library that it does not hold. */
    if ((strchr(library, '/') && !file_exists(library)) ||
        has_word(self->doctor->registered.bytes, '\n', library) ||
        find_loaded_library(self->doctor, library) || !is_first_visit(self, library))
        return SPW_OK;
    transcript offer = {0};
    text fix = {0};
    describe_use(self->doctor, folder, library, is_misplaced, &fix);
    spw_status status = fix.failed ? fail_no_memory() : find_offer(self->doctor, library, &offer);
    if (!status)
        status = report_unseen(self->doctor, icd_file, library, fix.bytes, &offer);
    transcript_free(&offer);
    text_free(&fix);
    return status;
}

static spw_status name_driver(void *search, const char *icd_file) {
    text written = {0};
    path_directory(icd_file, &written);
    spw_status status = text_status(&written);
    char *folder = status ? NULL : path_resolve(written.bytes);
    if (folder)
        status = name_driver_in(search, folder, strrchr(icd_file, '/') + 1);
    free(folder);
    text_free(&written);
    return status;
}

spw_status doctor_check_unseen_drivers(doctor *self) {
    /* Only a loader that has started tells which libraries it uses. */
    if (!transcript_find(&self->loader, LINE_LIBRARY))
        return SPW_OK;
    environment_search search = {self, "etc/OpenCL/vendors/*.icd", "pyopencl/.libs/*.icd",
                                 .visit = name_driver};
    text system = {0};
    text_printf(&system, "%s" VENDORS_FOLDER, self->root);
    spw_status status = text_status(&system);
    if (!status)
        status = paths_visit(directory_exists(system.bytes) ? system.bytes : VENDORS_FOLDER,
                             "*.icd", name_driver, &search);
    if (!status && !same_string(self->loader_folder.bytes, VENDORS_FOLDER))
        status = paths_visit(self->loader_folder.bytes, "*.icd", name_driver, &search);
    if (!status)
        status = search_environments(&search);
    if (!status)
        status = text_status(&search.visited);
    text_free(&system);
    text_free(&search.visited);
    return status;
}
