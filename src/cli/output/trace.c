#include "cli/output/trace.h"

#include <errno.h>
#include <math.h>

#include "base/system.h"
#include "cli/output/json.h"

#define MICROSECONDS 1e6

/* Each activity gets a track, which the format calls a thread. */
static const char *const activities[] = {
    [SPW_ACTIVITY_UPLOAD] = "upload",
    [SPW_ACTIVITY_KERNEL] = "kernel",
    [SPW_ACTIVITY_DOWNLOAD] = "download",
    [SPW_ACTIVITY_COPY] = "copy",
};

static void note_failure(trace *self, bool failed) {
    if (failed && !self->error)
        self->error = errno ? errno : EIO;
}

static void write_event(trace *self, const char *separator, json_t *event) {
    FILE *stream = self->file.stream;
    note_failure(self, !event || fputs(separator, stream) == EOF ||
                           json_dumpf(event, stream, JSON_COMPACT | JSON_REAL_PRECISION(15)) != 0);
    json_decref(event);
}

static json_t *naming(const char *what, int process, int track, const char *name) {
    return json_pack("{ss ss si si s{ss}}", "name", what, "ph", "M", "pid", process, "tid", track,
                     "args", "name", name);
}

/* Each device gets a group of tracks, which the format calls a process. */
static void name_next_device(trace *self) {
    int process = (int)++self->device_count;
    write_event(self, process == 1 ? "{\"traceEvents\":[\n" : ",\n",
                naming("process_name", process, 1, process == 1 ? "spillway" : "further device"));
    for (size_t i = 0; i < COUNT_OF(activities); i++)
        write_event(self, ",\n", naming("thread_name", process, (int)i + 1, activities[i]));
}

outcome trace_open(trace *self, const char *path) {
    *self = (trace){.opened = system_seconds(), .shift = NAN};
    outcome result = document_open(&self->file, path, FILE_JSON);
    if (!result)
        name_next_device(self);
    return result;
}

void trace_add(trace *self, const spw_trace_event *event) {
    if (self->error || (size_t)event->activity >= COUNT_OF(activities))
        return;
    /* Perfetto drops negative times. The first event to arrive need not be the earliest, but that
     * event has ended by now, and no event began before the trace was opened. */
    if (isnan(self->shift))
        self->shift = system_seconds() - self->opened - event->end;
    while (self->device_count <= event->device)
        name_next_device(self);
    const char *activity = activities[event->activity];
    bool is_kernel = event->activity == SPW_ACTIVITY_KERNEL;
    // clang-format off
    write_event(self, ",\n", json_pack("{so ss ss si si sf sf s{sI}}",
        "name", as_json_string(event->name ? event->name : activity),
        "cat", activity,
        "ph", "X",
        "pid", (int)event->device + 1,
        "tid", (int)event->activity + 1,
        "ts", MICROSECONDS * (event->start + self->shift),
        "dur", MICROSECONDS * (event->end - event->start),
        "args", is_kernel ? "launch" : "bytes",
            as_json_int(is_kernel ? event->launch : event->bytes)));
    // clang-format on
}

outcome trace_flush(trace *self) {
    note_failure(self, fflush(self->file.stream) != 0);
    errno = self->error;
    return self->error ? document_fail(&self->file) : SUCCESS;
}

outcome trace_commit(trace *self) {
    note_failure(self, fputs("\n]}\n", self->file.stream) == EOF);
    outcome result = trace_flush(self);
    return result ? result : document_commit(&self->file);
}
