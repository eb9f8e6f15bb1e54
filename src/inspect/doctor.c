/* The doctor's round, and its dealings with the examiner. */
#include "inspect/doctor.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/child.h"
#include "base/libraries.h"
#include "base/settings.h"
#include "base/sizes.h"
#include "inspect/answers.h"
#include "runtime/runtime.h"

/* A first compilation on a slow machine with cold caches takes tens of seconds. */
#define DEFAULT_TIMEOUT 60.0

spw_status doctor_report(const doctor *self, const char *topic, const char *fix, const char *format,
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

static spw_status add_device(doctor *self, const char *id, const char *name, const char *vendor) {
    patient *devices =
        room_for_one(self->devices, self->device_count, &self->device_capacity, sizeof *devices);
    if (!devices)
        return fail_no_memory();
    self->devices = devices;
    patient *added = &devices[self->device_count++];
    *added =
        (patient){.is_gpu = vendor, .vendor = vendor ? (uint32_t)strtoul(vendor, NULL, 10) : 0};
    copy_string(added->id, sizeof added->id, id);
    copy_string(added->name, sizeof added->name, name);
    return SPW_OK;
}

typedef struct errand {
    const char *topic, *origin, *separator;
    bool finished;
} errand;

static spw_status take_answer(doctor *self, errand *errand, char *line) {
    char letter = *strsep(&line, "\t");
    const char *first = strsep(&line, "\t"), *second = strsep(&line, "\t");
    errand->finished |= letter == ANSWER_END;
    if (letter == ANSWER_DEVICE && second)
        return add_device(self, first, second, line);
    if (letter == ANSWER_FINDING && first)
        return doctor_report(self, errand->topic, second, "%s%s%s", errand->origin,
                             errand->separator, first);
    return SPW_OK;
}

static spw_status report_death(const doctor *self, const errand *errand, child_end end) {
    if (end.timed_out)
        return doctor_report(self, errand->topic, setting_name(ADVICE_LONGER_TIMEOUT),
                             "%s%sthe driver hangs: it gave no answer in %g s", errand->origin,
                             errand->separator, self->options.timeout_seconds);
    return doctor_report(self, errand->topic,
                         "update the driver or remove it; until then it can crash any program",
                         "%s%sthe driver crashes (%s)", errand->origin, errand->separator,
                         end.signal ? strsignal(end.signal) : "it ended the process");
}

spw_status doctor_delegate(doctor *self, const char *topic, const char *origin, const char *task,
                           const char *subject) {
    const char *const words[] = {self->examiner.bytes, task, subject, NULL};
    errand errand = {topic, origin ? origin : "", origin ? ": " : "", false};
    text answers = {0};
    child_end end;
    spw_status status = child_run(words, self->options.timeout_seconds, &answers, &end);
    for (char *rest = answers.bytes; !status && rest && strchr(rest, '\n');)
        status = take_answer(self, &errand, strsep(&rest, "\n"));
    text_free(&answers);
    return status || errand.finished ? status : report_death(self, &errand, end);
}

static spw_status make_round(doctor *self) {
    spw_status status = doctor_check_registry(self);
    if (!status)
        status = doctor_delegate(self, "loader", NULL, "opencl", "");
    if (!status)
        status = doctor_delegate(self, "cuda", NULL, "cuda", "");
    for (size_t i = 0; !status && i < self->device_count; i++) {
        patient each = self->devices[i];
        status = doctor_delegate(self, each.id, each.name, "device", each.id);
    }
    return status ? status : doctor_check_hardware(self);
}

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
    status = path_beside_this_code("spillway/spillway-examiner", &self.examiner);
    if (!status)
        status = make_round(&self);
    text_free(&self.examiner);
    free(self.devices);
    return status;
}
