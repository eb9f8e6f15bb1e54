/* Streams, events and captured graphs. Nothing runs until somebody waits for it. */
#include <string.h>

#include "driver.h"

enum {
    CAPTURE_ACTIVE = 1,
    CAPTURE_RUINED = 2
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
    size_t argument_bytes;
    max_align_t argument[];
} command;

typedef struct command_list {
    command *first, *last;
} command_list;

/* A graph runs its commands in the order of their capture, whichever streams they came from. */
struct graph {
    command_list commands;
    const stream *origin;
    const void *thread;
    int mode;
    bool is_ruined;
};

struct stream {
    stream *next;
    command_list commands;
    context *owner;   /* NULL for the default streams, which all contexts share */
    bool is_blocking; /* it and the legacy stream wait for each other */
    graph *capture;
};

struct event {
    mark recorded;
    bool is_timed;
    graph *capture;
};

static stream legacy, *streams = &legacy;
static _Thread_local stream *own_stream;
/* Its address also tells the threads apart. */
static _Thread_local int capture_mode;
static uint64_t last_sequence;

/* ---- Running commands */

/* A mark may outlive its stream, which has then finished. */
static stream *unfinished(mark place) {
    stream *each = streams;
    while (each && each != place.stream)
        each = each->next;
    return each && each->commands.first && each->commands.first->sequence <= place.sequence ? each
                                                                                            : NULL;
}

static void run_until(mark place) {
    for (stream *self; (self = unfinished(place));) {
        command *next = self->commands.first;
        run_until(next->awaited);
        self->commands.first = next->next;
        if (next->run && !is_ruined &&
            (++counts.commands == settings.bad_command || !next->run(next->argument)))
            is_ruined = true;
        object_destroy(next);
    }
}

/* A query runs one command, so that a loop of them ends. */
static int poll_until(mark place) {
    const stream *self = unfinished(place);
    if (self)
        run_until((mark){self, self->commands.first->sequence});
    return self ? NOT_READY : 0;
}

static command *append(command_list *list, size_t argument_bytes) {
    command *added = object_create(sizeof *added + argument_bytes);
    added->sequence = ++last_sequence;
    added->argument_bytes = argument_bytes;
    *(list->first ? &list->last->next : &list->first) = added;
    return list->last = added;
}

static void couple_with_legacy(stream *self) {
    for (const stream *each = streams; each; each = each->next) {
        const command *last = each->commands.first ? each->commands.last : NULL;
        bool is_coupled =
            self == &legacy ? each->is_blocking : self->is_blocking && each == &legacy;
        if (is_coupled && last)
            append(&self->commands, 0)->awaited = (mark){each, last->sequence};
    }
}

/* On a card, an event or a wait in a blocking stream does not wait for the legacy stream. */
static mark end_of(stream *self) {
    if (self == &legacy)
        couple_with_legacy(self);
    return (mark){self, last_sequence};
}

void *stream_queue(stream *self, bool (*run)(const void *argument), size_t argument_bytes) {
    if (!self->capture)
        couple_with_legacy(self);
    command *added =
        append(self->capture ? &self->capture->commands : &self->commands, argument_bytes);
    added->run = run;
    return added->argument;
}

void stream_finish(stream *self) {
    run_until(end_of(self));
}

void streams_finish(void) {
    for (stream *each = streams; each; each = each->next)
        run_until((mark){each, last_sequence});
}

/* ---- What a capture forbids */

bool stream_is_capturing(const stream *self) {
    return self->capture;
}

static int ruin_capture(graph *capture, int code) {
    capture->is_ruined = true;
    return code;
}

int captures_check(void) {
    int code = 0;
    for (stream *each = streams; each && capture_mode != CAPTURE_RELAXED; each = each->next) {
        graph *capture = each->capture;
        if (capture && (capture->thread == &capture_mode
                            ? capture->mode != CAPTURE_RELAXED
                            : capture->mode == CAPTURE_GLOBAL && capture_mode == CAPTURE_GLOBAL))
            code = ruin_capture(capture, STREAM_CAPTURE_UNSUPPORTED);
    }
    return code;
}

/* The capture, if any, that a use of this stream would have to wait for. */
static graph *capture_in_the_way(const stream *self) {
    for (stream *each = streams; each && self == &legacy; each = each->next)
        if (each->capture && each->is_blocking)
            return each->capture;
    return NULL;
}

/* ---- Streams */

static stream *enlist(stream *self, context *owner, bool is_blocking) {
    *self = (stream){streams, .owner = owner, .is_blocking = is_blocking};
    return streams = self;
}

static int begin_and_find(stream **queue) {
    int code = call_begin();
    uintptr_t number = *queue ? (uintptr_t)*queue : is_in_twin ? STREAM_PER_THREAD : STREAM_LEGACY;
    if (number == STREAM_PER_THREAD && !own_stream)
        own_stream = enlist(zeroed(sizeof *own_stream), NULL, true);
    if (number > STREAM_PER_THREAD && !handle_check(*queue))
        return code;
    *queue = number == STREAM_PER_THREAD ? own_stream : &legacy;
    return code || number <= STREAM_PER_THREAD ? code : INVALID_HANDLE;
}

int call_begin_on(stream **queue) {
    int code = begin_and_find(queue);
    if (!code && capture_in_the_way(*queue))
        return ruin_capture(capture_in_the_way(*queue), STREAM_CAPTURE_IMPLICIT);
    return !code && (*queue)->capture && (*queue)->capture->is_ruined ? STREAM_CAPTURE_INVALIDATED
                                                                      : code;
}

static void finish_stream(void *object) {
    stream *self = object, **link = &streams;
    run_until((mark){self, last_sequence});
    while (*link != self)
        link = &(*link)->next;
    *link = self->next;
}

int cuStreamCreate(stream **made, unsigned flags) {
    int code = call_begin();
    if (!code)
        *made = enlist(handle_create(sizeof **made, current_context(), finish_stream),
                       current_context(), !(flags & STREAM_NON_BLOCKING));
    return call_end(code);
}

int cuStreamCreateWithPriority(stream **made, unsigned flags, int priority) {
    return cuStreamCreate(made, flags);
}

int cuStreamDestroy_v2(stream *self) {
    int code = call_begin_freeing();
    return call_end(code ? code : handle_destroy(self));
}

int cuStreamGetCtx(stream *self, context **owner) {
    int code = begin_and_find(&self);
    *owner = self->owner ? self->owner : current_context();
    return call_end(code);
}

int cuStreamGetFlags(stream *self, unsigned *flags) {
    int code = begin_and_find(&self);
    *flags = self->is_blocking || self == &legacy ? 0 : STREAM_NON_BLOCKING;
    return call_end(code);
}

static int begin_waiting(stream **queue) {
    int code = call_begin_on(queue);
    if (!code && (*queue)->capture)
        return ruin_capture((*queue)->capture, STREAM_CAPTURE_UNSUPPORTED);
    return code ? code : captures_check();
}

/* Even a wait that fails returns only when nothing is running. */
int cuStreamSynchronize(stream *self) {
    int code = begin_waiting(&self);
    stream_finish(self);
    return call_end(code);
}

int cuStreamQuery(stream *self) {
    int code = begin_waiting(&self);
    if (!code && !self->commands.first)
        couple_with_legacy(self);
    return call_end(code ? code : poll_until((mark){self, last_sequence}));
}

int cuCtxSynchronize(void) {
    int code = call_begin();
    for (stream *each = streams; each; each = each->next)
        if (each->capture)
            code = ruin_capture(each->capture, STREAM_CAPTURE_UNSUPPORTED);
    streams_finish();
    return call_end(code);
}

typedef struct host_call {
    host_function *function;
    void *user;
} host_call;

static bool run_host_call(const void *argument) {
    const host_call *self = argument;
    self->function(self->user);
    return true;
}

/* The function runs in the thread that waits for it. If it calls the driver, it hangs. */
int cuLaunchHostFunc(stream *queue, host_function *called, void *user) {
    int code = call_begin_on(&queue);
    if (!code)
        *(host_call *)stream_queue(queue, run_host_call, sizeof(host_call)) =
            (host_call){called, user};
    return call_end(code);
}

/* ---- Events */

int cuEventCreate(event **made, unsigned flags) {
    int code = call_begin();
    if (!code) {
        *made = handle_create(sizeof **made, current_context(), NULL);
        (*made)->is_timed = !(flags & EVENT_WITHOUT_TIMING);
    }
    return call_end(code);
}

int cuEventDestroy_v2(event *self) {
    int code = call_begin_freeing();
    return call_end(code ? code : handle_destroy(self));
}

int cuEventRecord(event *self, stream *recorder) {
    int code = call_begin_on(&recorder);
    code = code ? code : handle_check(self);
    if (!code) {
        self->capture = recorder->capture;
        self->recorded = self->capture ? (mark){0} : end_of(recorder);
    }
    return call_end(code);
}

int cuEventRecordWithFlags(event *self, stream *recorder, unsigned flags) {
    return flags ? NOT_SUPPORTED : cuEventRecord(self, recorder);
}

/* A stream that waits for a captured event joins the capture. */
int cuStreamWaitEvent(stream *self, event *awaited, unsigned flags) {
    int code = call_begin_on(&self);
    code = code ? code : handle_check(awaited);
    if (code)
        return call_end(code);
    if (self->capture && awaited->recorded.stream)
        code = ruin_capture(self->capture, STREAM_CAPTURE_ISOLATION);
    else if (!awaited->capture)
        append(&self->commands, 0)->awaited = awaited->recorded;
    else if (handle_check(awaited->capture) || !awaited->capture->origin)
        code = INVALID_VALUE;
    else
        self->capture = awaited->capture;
    return call_end(code);
}

static int check_awaited(const event *self) {
    if (handle_check(self))
        return INVALID_HANDLE;
    return self->capture ? CAPTURED_EVENT : captures_check();
}

int cuEventSynchronize(event *self) {
    int code = call_begin(), refusal = check_awaited(self);
    if (!refusal)
        run_until(self->recorded);
    return call_end(code ? code : refusal);
}

int cuEventQuery(event *self) {
    int code = call_begin();
    code = code ? code : check_awaited(self);
    return call_end(code ? code : poll_until(self->recorded));
}

int cuEventElapsedTime(float *milliseconds, event *start, event *end) {
    int code = call_begin();
    if (!code && (handle_check(start) || handle_check(end) || !start->is_timed || !end->is_timed ||
                  !start->recorded.stream || !end->recorded.stream))
        code = INVALID_HANDLE;
    if (!code && (unfinished(start->recorded) || unfinished(end->recorded)))
        code = NOT_READY;
    if (!code)
        *milliseconds = COMMAND_MILLISECONDS * (float)((int64_t)end->recorded.sequence -
                                                       (int64_t)start->recorded.sequence);
    return call_end(code);
}

/* ---- Graphs */

static void finish_graph(void *object) {
    for (command *each = ((graph *)object)->commands.first, *next; each; each = next) {
        next = each->next;
        object_destroy(each);
    }
}

int cuThreadExchangeStreamCaptureMode(int *mode) {
    int previous = capture_mode;
    capture_mode = *mode;
    *mode = previous;
    return 0;
}

int cuStreamBeginCapture_v2(stream *self, int mode) {
    int code = begin_and_find(&self);
    if (!code && (self == &legacy || self->capture))
        code = self->capture ? ILLEGAL_STATE : STREAM_CAPTURE_UNSUPPORTED;
    if (!code) {
        self->capture = handle_create(sizeof(graph), NULL, finish_graph);
        *self->capture = (graph){.origin = self, .thread = &capture_mode, .mode = mode};
    }
    return call_end(code);
}

int cuStreamIsCapturing(stream *self, int *status) {
    int code = begin_and_find(&self);
    *status = !self->capture ? 0 : self->capture->is_ruined ? CAPTURE_RUINED : CAPTURE_ACTIVE;
    return call_end(!code && capture_in_the_way(self) ? STREAM_CAPTURE_IMPLICIT : code);
}

int cuStreamEndCapture(stream *self, graph **made) {
    int code = begin_and_find(&self);
    graph *capture = self->capture;
    if (code || !capture || capture->origin != self)
        return call_end(code ? code : ILLEGAL_STATE);
    for (stream *each = streams; each; each = each->next)
        if (each->capture == capture)
            each->capture = NULL;
    capture->origin = NULL;
    *made = capture->is_ruined ? NULL : capture;
    if (!*made)
        handle_destroy(capture);
    return call_end(*made ? 0 : STREAM_CAPTURE_INVALIDATED);
}

int cuGraphInstantiateWithFlags(graph **made, graph *source, uint64_t flags) {
    int code = call_begin();
    code = code ? code : handle_check(source);
    if (code)
        return call_end(code);
    *made = handle_create(sizeof **made, NULL, finish_graph);
    for (const command *each = source->commands.first; each; each = each->next) {
        command *added = append(&(*made)->commands, each->argument_bytes);
        added->run = each->run;
        memcpy(added->argument, each->argument, each->argument_bytes);
    }
    return call_end(0);
}

int cuGraphLaunch(graph *self, stream *queue) {
    int code = call_begin_on(&queue);
    code = code ? code : handle_check(self);
    for (const command *each = code ? NULL : self->commands.first; each; each = each->next)
        memcpy(stream_queue(queue, each->run, each->argument_bytes), each->argument,
               each->argument_bytes);
    return call_end(code);
}

int cuGraphDestroy(graph *self) {
    call_begin_anywhere();
    return call_end(handle_destroy(self));
}

int cuGraphExecDestroy(graph *self) {
    return cuGraphDestroy(self);
}
