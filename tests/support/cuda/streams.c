/* Streams and events. Nothing runs until somebody waits for it. */
#include "driver.h"

enum {
    EVENT_WITHOUT_TIMING = 2
};

/* Each command takes this long, by the events' clock. */
#define COMMAND_MILLISECONDS 0.01f

/* A place in the order in which all streams' commands were queued. */
typedef struct mark {
    const stream *stream; /* NULL if nothing is marked */
    uint64_t sequence;
} mark;

typedef struct command {
    struct command *next;
    uint64_t sequence;
    mark awaited;
    bool (*run)(const void *argument); /* NULL if the command only waits */
    max_align_t argument[];
} command;

struct stream {
    stream *next;
    command *first, *last;
};

typedef struct event {
    mark recorded;
    bool is_timed;
} event;

static stream default_stream, *streams = &default_stream;
static uint64_t last_sequence;

/* A mark may outlive its stream, which has then finished. */
static stream *unfinished(mark place) {
    stream *each = streams;
    while (each && each != place.stream)
        each = each->next;
    return each && each->first && each->first->sequence <= place.sequence ? each : NULL;
}

static void run_until(mark place) {
    for (stream *self; (self = unfinished(place));) {
        command *next = self->first;
        run_until(next->awaited);
        self->first = next->next;
        if (next->run && !is_ruined &&
            (++counts.commands == settings.bad_command || !next->run(next->argument)))
            is_ruined = true;
        object_destroy(next);
    }
}

static mark end_of(const stream *self) {
    return (mark){self ? self : &default_stream, last_sequence};
}

static command *append(stream *self, size_t argument_bytes) {
    command *added = object_create(sizeof *added + argument_bytes);
    self = self ? self : &default_stream;
    added->sequence = ++last_sequence;
    *(self->first ? &self->last->next : &self->first) = added;
    return self->last = added;
}

void *stream_queue(stream *self, bool (*run)(const void *argument), size_t argument_bytes) {
    command *added = append(self, argument_bytes);
    added->run = run;
    return added->argument;
}

void stream_finish(stream *self) {
    run_until(end_of(self));
}

void streams_finish(void) {
    for (stream *each = streams; each; each = each->next)
        stream_finish(each);
}

int cuStreamCreate(stream **made, unsigned flags) {
    int code = call_begin();
    if (!code) {
        *made = object_create(sizeof **made);
        (*made)->next = streams;
        streams = *made;
    }
    return call_end(code);
}

int cuStreamDestroy_v2(stream *self) {
    int code = call_begin_freeing();
    stream **link = &streams;
    while (*link && *link != self)
        link = &(*link)->next;
    if (!code && !*link)
        code = INVALID_HANDLE;
    if (!code) {
        stream_finish(self);
        *link = self->next;
        object_destroy(self);
    }
    return call_end(code);
}

/* Even a wait that fails returns only when nothing is running. */
int cuStreamSynchronize(stream *self) {
    int code = call_begin();
    stream_finish(self);
    return call_end(code);
}

int cuStreamWaitEvent(stream *self, const event *awaited, unsigned flags) {
    int code = call_begin();
    if (!code)
        append(self, 0)->awaited = awaited->recorded;
    return call_end(code);
}

int cuEventCreate(event **made, unsigned flags) {
    int code = call_begin();
    if (!code) {
        *made = object_create(sizeof **made);
        (*made)->is_timed = !(flags & EVENT_WITHOUT_TIMING);
    }
    return call_end(code);
}

int cuEventDestroy_v2(event *self) {
    int code = call_begin_freeing();
    if (!code)
        object_destroy(self);
    return call_end(code);
}

int cuEventRecord(event *self, stream *recorder) {
    int code = call_begin();
    if (!code)
        self->recorded = end_of(recorder);
    return call_end(code);
}

int cuEventSynchronize(const event *self) {
    int code = call_begin();
    run_until(self->recorded);
    return call_end(code);
}

int cuEventElapsedTime(float *milliseconds, const event *start, const event *end) {
    int code = call_begin();
    if (!code &&
        (!start->is_timed || !end->is_timed || !start->recorded.stream || !end->recorded.stream))
        code = INVALID_HANDLE;
    if (!code && (unfinished(start->recorded) || unfinished(end->recorded)))
        code = NOT_READY;
    if (!code)
        *milliseconds = COMMAND_MILLISECONDS * (float)((int64_t)end->recorded.sequence -
                                                       (int64_t)start->recorded.sequence);
    return call_end(code);
}
