/* The OpenCL side of streaming: what stands between the program's calls and a context's streamer.
 *
 * A buffer is *streamed* while it is attached to the streamer. The ledger counts it as on the host,
 * and the driver has no current object for it. Any command that the streamer cannot serve first
 * takes its buffers back, and then runs as if there were no streamer. */
#ifndef SPW_INTERPOSE_SPILL_STREAMING_H
#define SPW_INTERPOSE_SPILL_STREAMING_H

#include "interpose/spill/spill.h"

static inline bool is_streamed(const object *root) {
    return allocation_of(root)->streamed.array != NULL;
}

/* NULL until the context of this object has needed one. */
static inline streamer *streamer_of(const object *self) {
    return self && self->context ? context_state_of(self->context)->streamer : NULL;
}

/* The error by which the program learns that recorded commands have failed. */
static inline cl_int code_of_failure(spw_status status) {
    return !status                           ? CL_SUCCESS
           : status == SPW_ERROR_HOST_MEMORY ? CL_OUT_OF_HOST_MEMORY
                                             : CL_OUT_OF_RESOURCES;
}

/* ---- streaming.c: which commands are served */

/* Serves the command if its memory lacks room and the streamer can take it. Otherwise it returns
 * CL_SUCCESS and leaves the command to the driver. */
cl_int stream_command(submission *call);

/* One of the command's buffers that only a streamer can have, or NULL. */
const object *find_oversized(const submission *call);

/* Whether a buffer that needs a place should go to the streamer, rather than drive others out. */
bool prefers_streamer(const object *root);

/* ---- validity.c */

/* The error that a driver would give for a command of live buffers, as far as the engine does not
 * check that itself. */
cl_int validate_command(const submission *call);
/* Whether a valid command is a launch without work-items. */
bool is_empty_launch(const submission *call);
cl_int validate_map(const object *memory, cl_map_flags flags, span bytes);
/* Whether the flags of a live buffer forbid the host this access. */
bool forbids_host(const object *memory, unsigned access);

/* ---- handover.c: buffers on their way into and out of the streamer */

/* Gives the context a streamer, unless it has one. */
MUST_CHECK spw_status open_streamer(object *context);
void close_streamer(object *context);

/* The context must have a streamer, and no command may be using the buffer. */
MUST_CHECK spw_status hand_over(object *root);
/* Leaves the buffer on the host, as a move out would. */
cl_int take_back(object *root);
/* For a streamed buffer that has ended. */
void drop_streamed(object *root);

/* ---- order.c: a marker stands in for each served command, and keeps its place in its queue */

/* Needs no lock. */
cl_int enqueue_stand_in(cl_command_queue queue, cl_uint wait_count, const cl_event *waits,
                        cl_event *marker);
/* Whether the command is known to wait for a user event that is not set. */
bool waits_for_user_event(const submission *call);
/* Whether the command may take effect now. This may release the lock while it waits. */
bool await_turn(submission *call, cl_event marker);

/* ---- events.c: the events of served commands, and the calls that wait */

void spill_events(cl_icd_dispatch *table);

/* Makes the marker answer as the event of a served command. `copy` is NULL to change only the type
 * of an event, which need not be a marker. */
void event_stand_for(cl_event marker, cl_command_type type, streamer *owner,
                     const served_command *copy);

/* The error that the object's context owes to the program, which is then settled. */
cl_int take_owed_code(const object *self);

/* With --eager this runs all recorded commands, since the program is waiting. */
void note_wait(void);

/* ---- maps.c: mapping a streamed buffer */

void spill_maps(cl_icd_dispatch *table);

/* Whether a transfer is the read that fills a map, which the buffer's flags have allowed already.
 */
bool fills_staged_map(const submission *call);
/* Whether the program may be writing into a mapping of its own memory behind this root. */
bool has_mapped_host_pointer(const object *root);
/* Counts the mappings of one buffer or sub-buffer that the driver knows nothing of. */
unsigned count_staged_maps(const object *memory);
/* Gives a streamed root what the program has written so far into mappings of its own memory. */
MUST_CHECK spw_status keep_mapped_bytes(object *root);
void drop_staged_maps(object *memory);

/* ---- programs.c: the source behind each kernel */

void spill_programs(cl_icd_dispatch *table);

void kernel_added(object *kernel);
void kernel_ended(object *kernel);
void program_ended(object *program);

/* The engine's version of a kernel, which is made at the first request. */
MUST_CHECK spw_status kernel_for_engine(const object *kernel, spw_kernel **result);
/* Keeps the current message as the reason why the kernel runs whole. */
void kernel_explain(const object *kernel);

typedef struct kernel_state {
    kernel_record *record; /* NULL until its first launch */
    object *program;
} kernel_state;

static inline kernel_state *kernel_state_of(const object *kernel) {
    return (void *)kernel->state;
}

typedef struct program_state {
    text recipe; /* see recipes.h; empty if the source is unknown */
    struct engine_kernel *kernels;
} program_state;

typedef struct event_state {
    cl_command_type type;
    bool is_served;
    served_command command;
} event_state;

#endif
