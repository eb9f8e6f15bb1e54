/* Running the examiner, and turning its answers, its log and its end into findings. */
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/settings.h"
#include "base/sizes.h"
#include "inspect/doctor/doctor.h"
#include "inspect/examiner/protocol.h"

enum {
    MOST_WORDS = 16,
    /* A linker's first lines name the cause, and so do the last lines before a crash. */
    QUOTED_START_BYTES = 400,
    QUOTED_END_BYTES = 600
};

/* A finding is one line, whatever paths and variables hold. */
static const char *on_one_line(char *string) {
    for (char *at = string; *at; at++)
        if ((unsigned char)*at < ' ')
            *at = ' ';
    return string;
}

spw_status doctor_report(const doctor *self, const char *topic, const char *fix, const char *format,
                         ...) {
    char *message = NULL, *advice = fix ? strdup(fix) : NULL;
    va_list arguments;
    va_start(arguments, format);
    if (vasprintf(&message, format, arguments) < 0)
        message = NULL;
    va_end(arguments);
    spw_status status = message && (advice || !fix) ? SPW_OK : fail_no_memory();
    if (!status) {
        spw_finding finding = {topic, on_one_line(message), advice ? on_one_line(advice) : NULL};
        if (!self->options.found(self->options.user, &finding))
            status = fail(SPW_ERROR_CANCELLED, "stopped at the caller's request");
    }
    free(message);
    free(advice);
    return status;
}

/* ---- Transcripts ----------------------------------------------------------------------------- */

/* Every task runs with cold caches. A cached kernel would hide a broken compiler or linker, and
 * even a driver that only starts leaves files in its cache. */
spw_status transcript_take(doctor *self, const examination *asked, transcript *taken) {
    const char *words[MOST_WORDS] = {self->examiner.bytes, asked->task, asked->subject};
    size_t count = 3;
    if (self->pocl.setting.length)
        words[count++] = self->pocl.setting.bytes;
    for (size_t i = 0; i < COUNT_OF(asked->settings) && asked->settings[i]; i++)
        words[count++] = asked->settings[i];
    for (size_t i = 0; count + 1 < MOST_WORDS && cache_switch(i); i++)
        words[count++] = cache_switch(i);
    spw_status status =
        child_run(words, self->options.timeout_seconds, &taken->answers, &taken->log, &taken->end);
    self->cannot_start_examiner = status == SPW_ERROR_FILE;
    for (size_t i = 0; i < taken->log.length; i++)
        if (!taken->log.bytes[i])
            taken->log.bytes[i] = ' ';
    for (char *rest = taken->answers.bytes; !status && rest && strchr(rest, '\n');) {
        char *fields = strsep(&rest, "\n");
        answer_line line = {.letter = *strsep(&fields, "\t")};
        for (size_t i = 0; i < COUNT_OF(line.fields); i++)
            line.fields[i] = strsep(&fields, "\t");
        if (!APPEND(taken->lines, taken->count, taken->capacity, line))
            status = fail_no_memory();
    }
    return status;
}

const answer_line *transcript_find(const transcript *self, char letter) {
    for (size_t i = 0; i < self->count; i++)
        if (self->lines[i].letter == letter)
            return &self->lines[i];
    return NULL;
}

void transcript_free(transcript *self) {
    free(self->lines);
    text_free(&self->answers);
    text_free(&self->log);
    *self = (transcript){0};
}

/* ---- From answers to findings ---------------------------------------------------------------- */

static size_t character_start(const char *string, size_t at) {
    while (at > 0 && ((unsigned char)string[at] & 0xc0) == 0x80)
        at--;
    return at;
}

static void quote_log(const char *printer, const char *log, text *message) {
    text lines = {0};
    for (substring line = {0}; next_word(log, '\n', &line);) {
        size_t indent = strspn(line.start, " \t\r");
        if (indent < line.length)
            text_printf(&lines, "%s%.*s", lines.length ? " | " : "", (int)(line.length - indent),
                        line.start + indent);
    }
    message->failed |= lines.failed;
    if (lines.length > QUOTED_START_BYTES + QUOTED_END_BYTES)
        text_printf(message, "; %s printed \"%.*s [...] %s\"", printer,
                    (int)character_start(lines.bytes, QUOTED_START_BYTES), lines.bytes,
                    lines.bytes + character_start(lines.bytes, lines.length - QUOTED_END_BYTES));
    else if (lines.length)
        text_printf(message, "; %s printed \"%s\"", printer, lines.bytes);
    text_free(&lines);
}

/* Reports a problem with its log and its cause. An empty driver is kept for later instead. If the
 * examiner crashed or hung, report_death has written `line` in its place. */
static spw_status report_problem(doctor *self, const examination *asked, const transcript *taken,
                                 const answer_line *line, child_end end) {
    const char *log = text_string(&taken->log), *driver = asked->driver ? asked->driver : "";
    bool is_empty = line->letter == LINE_EMPTY, is_loader = taken == &self->loader;
    text words = {0}, message = {0}, fix = {0};
    text_printf(&words, "%s\n%s", line->fields[0], log);
    /* When the loader crashes, only the log tells which of its drivers was at work. */
    const driver_symptom seen = {line->fields[2] ? line->fields[2]
                                 : is_loader     ? log
                                                 : driver,
                                 text_string(&words), end,
                                 line->fields[2] || line->letter == LINE_FAILURE,
                                 line->fields[3] ? line->fields[1] : NULL};
    text_printf(&message, "%s%s%s", asked->origin ? asked->origin : "", asked->origin ? ": " : "",
                line->fields[0]);
    bool has_cause = doctor_find_cause(self, &seen, &message, &fix);
    if (!has_cause)
        text_printf(&fix, "%s",
                    line->letter == LINE_MISSING && asked->fix_if_missing ? asked->fix_if_missing
                                                                          : line->fields[1]);
    quote_log(is_loader ? "the drivers" : "it", log, &message);
    spw_status status = words.failed || message.failed || fix.failed ? fail_no_memory() : SPW_OK;
    text_free(&words);
    self->may_hide_gpu |= (has_cause && !is_of_pocl(seen.driver)) ||
                          (is_loader && line->letter == LINE_FAILURE) ||
                          same_string(asked->task, "cuda");
    if (!status && is_empty) {
        if (APPEND(self->empties, self->empty_count, self->empty_capacity,
                   (empty_driver){asked->topic, message, fix}))
            return SPW_OK;
        status = fail_no_memory();
    }
    self->has_broken_driver |= same_string(asked->task, "driver");
    if (!status)
        status = doctor_report(self, asked->topic, fix.bytes, "%s", message.bytes);
    text_free(&message);
    text_free(&fix);
    return status;
}

static spw_status report_death(doctor *self, const examination *asked, const transcript *taken) {
    char message[128];
    answer_line line = {LINE_FAILURE, {message}};
    child_end end = taken->end;
    if (end.timed_out) {
        const bool runs_linker = same_string(asked->task, "device") && is_of_pocl(asked->driver);
        (void)snprintf(message, sizeof message, "the driver%s hangs: it gave no answer in %g s",
                       runs_linker ? " or its linker" : "", self->options.timeout_seconds);
        text fix = {0};
        text_printf(&fix, "%s", setting_name(ADVICE_LONGER_TIMEOUT));
        if (runs_linker)
            name_other_linker(&fix);
        line = (answer_line){LINE_FINDING, {message, fix.bytes}};
        spw_status status = fix.failed ? fail_no_memory()
                                       : report_problem(self, asked, taken, &line, (child_end){0});
        text_free(&fix);
        return status;
    }
    (void)snprintf(message, sizeof message, "the driver crashes (%s)",
                   end.signal ? strsignal(end.signal) : "it ended the process");
    line.fields[1] =
        taken == &self->loader && self->has_broken_driver ? "mend the driver above"
        : taken->log.length
            ? "mend what the quoted output names; until then the driver can crash any program"
            : "the driver gave no reason; if `clinfo` crashes too, install the driver again or "
              "remove its .icd file, and otherwise report this to Spillway's maintainers";
    return report_problem(self, asked, taken, &line, end);
}

/* The examiner sends the vendor's number only for a GPU, so that field also tells the type. */
static spw_status add_device(doctor *self, const char *const *fields) {
    const char *vendor = fields[3];
    found_device added = {.is_gpu = vendor,
                          .vendor = vendor ? (uint32_t)strtoul(vendor, NULL, 10) : 0};
    copy_string(added.id, sizeof added.id, fields[0]);
    copy_string(added.name, sizeof added.name, fields[1]);
    copy_string(added.platform, sizeof added.platform, fields[2]);
    return APPEND(self->devices, self->device_count, self->device_capacity, added)
               ? SPW_OK
               : fail_no_memory();
}

spw_status transcript_report(doctor *self, const examination *asked, const transcript *taken) {
    static const char problems[] = {LINE_FINDING, LINE_FAILURE, LINE_MISSING, LINE_EMPTY};
    spw_status status = SPW_OK;
    for (size_t i = 0; !status && i < taken->count; i++) {
        const answer_line *line = &taken->lines[i];
        self->has_working_device |= line->letter == LINE_WORKS;
        if (line->letter == LINE_DEVICE && line->fields[2])
            status = add_device(self, line->fields);
        else if (line->fields[1] && memchr(problems, line->letter, sizeof problems))
            status = report_problem(self, asked, taken, line, (child_end){0});
        else if (line->letter == LINE_FINDING && line->fields[0])
            status = doctor_report(self, asked->topic, NULL, "%s%s%s",
                                   asked->origin ? asked->origin : "", asked->origin ? ": " : "",
                                   line->fields[0]);
    }
    return status || transcript_find(taken, LINE_END) ? status : report_death(self, asked, taken);
}

spw_status doctor_examine(doctor *self, const examination *asked) {
    transcript taken = {0};
    spw_status status = transcript_take(self, asked, &taken);
    if (!status)
        status = transcript_report(self, asked, &taken);
    transcript_free(&taken);
    return status;
}

/* Distributions install drivers for hardware that a machine may not have, so beside a device that
 * works an empty driver is only a fact. */
spw_status doctor_report_empty_drivers(doctor *self) {
    spw_status status = SPW_OK;
    for (size_t i = 0; !status && i < self->empty_count; i++) {
        const empty_driver *each = &self->empties[i];
        status = self->has_working_device
                     ? doctor_report(self, each->topic, NULL, "%s; only if you need it, %s",
                                     each->message.bytes, each->fix.bytes)
                     : doctor_report(self, each->topic, each->fix.bytes, "%s", each->message.bytes);
    }
    return status;
}
