/* The doctor follows the way from the OpenCL loader and the CUDA driver to a running kernel, and
 * gives each problem a cause and a fix. A broken driver may crash or hang, so everything that loads
 * a driver runs in a child process, the examiner. */
#include "inspect/doctor/doctor.h"

#include <stdlib.h>

#include "base/libraries.h"
#include "base/system.h"
#include "inspect/examiner/protocol.h"
#include "runtime/runtime.h"

/* A first compilation on a slow machine with cold caches takes tens of seconds. */
#define DEFAULT_TIMEOUT 60.0

/* The loader starts first, since it decides which drivers count. Its findings come after theirs,
 * since a broken driver is the cause of what the loader then does. */
static spw_status check_opencl(doctor *self) {
    const examination asked = {"opencl", "", .topic = "loader"};
    spw_status status = transcript_take(self, &asked, &self->loader);
    if (!status)
        status = doctor_check_drivers(self);
    if (!status && !transcript_find(&self->loader, LINE_LOADER))
        status = doctor_check_unseen_loaders(self);
    return status ? status : transcript_report(self, &asked, &self->loader);
}

static spw_status try_devices(doctor *self) {
    spw_status status = SPW_OK;
    for (size_t i = 0; !status && i < self->device_count; i++) {
        found_device each = self->devices[i];
        status = doctor_examine(self, &(examination){"device", each.id, .topic = each.id,
                                                     .origin = each.name, .driver = each.platform});
    }
    return status;
}

/* Installing a driver is the last resort, since one may be there already. */
static spw_status report_no_platform(const doctor *self) {
    const answer_line *line = transcript_find(&self->loader, LINE_NO_PLATFORM);
    if (!line)
        return SPW_OK;
    bool has_driver = self->has_broken_driver || self->empty_count;
    return doctor_report(self, "loader",
                         self->has_unseen_driver ? "use a driver that is named above"
                         : has_driver            ? "mend the driver above"
                                                 : line->fields[1],
                         "%s", line->fields[0]);
}

/* The hardware comes last, so that it is blamed only when nothing else explains a missing GPU. */
static spw_status examine_machine(doctor *self) {
    spw_status status = doctor_report_variables(self);
    if (!status)
        status = doctor_check_own_folders(self);
    if (!status)
        status = pocl_cache_init(&self->pocl);
    if (!status)
        status = check_opencl(self);
    if (!status)
        status =
            doctor_examine(self, &(examination){"cuda", "", .topic = "cuda", .driver = "CUDA"});
    if (!status)
        status = try_devices(self);
    if (!status)
        status = doctor_report_empty_drivers(self);
    if (!status)
        status = doctor_check_driver_caches(self);
    if (!status)
        status = doctor_check_unseen_drivers(self);
    if (!status)
        status = report_no_platform(self);
    return status ? status : doctor_check_hardware(self);
}

/* A limit that keeps the examiner from starting is a finding, and the last one. */
static spw_status blame_limit(const doctor *self, spw_status failure) {
    text message = {0}, fix = {0};
    text_printf(&message, "%s", current_message());
    const driver_symptom seen = {"", .words = current_message()};
    spw_status status = failure;
    if (doctor_find_limit(self, &seen, true, &message, &fix))
        status = message.failed || fix.failed
                     ? fail_no_memory()
                     : doctor_report(self, "limit", fix.bytes, "%s", message.bytes);
    text_free(&message);
    text_free(&fix);
    return status;
}

static void doctor_finish(doctor *self) {
    pocl_cache_finish(&self->pocl);
    for (size_t i = 0; i < self->empty_count; i++) {
        text_free(&self->empties[i].message);
        text_free(&self->empties[i].fix);
    }
    free(self->empties);
    free(self->devices);
    transcript_free(&self->loader);
    text_free(&self->loader_folder);
    text_free(&self->registered);
    text_free(&self->examiner);
}

spw_status spw_doctor(const spw_doctor_options *options) {
    const char *root = system_variable("SPILLWAY_SYSTEM_ROOT");
    doctor self = {.root = root ? root : ""};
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
        status = examine_machine(&self);
    if (self.cannot_start_examiner)
        status = blame_limit(&self, status);
    doctor_finish(&self);
    return status;
}
