/* A streamer runs one context's launches, copies and fills in the engine, on buffers that the
 * device has no room for. This folder knows no API's types. An API's own code decides which
 * commands to hand over, keeps their place among the driver's commands, and moves buffers in and
 * out.
 *
 * Commands take effect in the order in which they are served. That is an order which the program
 * allows, provided that no command is served while it waits for the program itself. A recorded
 * command touches only attached buffers, and the driver touches none of those. So it counts as
 * complete at once, and the engine runs it when the host could tell the difference. A transfer also
 * touches host memory, so it is served only when all that it waits for is over.
 *
 * Every function needs the lock held, and may wait for the device: call prepare_to_wait first. */
#ifndef SPW_INTERPOSE_STREAM_STREAMER_H
#define SPW_INTERPOSE_STREAM_STREAMER_H

#include "interpose/policy.h"
#include "runtime/engine.h"

/* A command that has been served. Its times are on the host's clock. */
typedef struct served_command {
    struct streamer *streamer; /* set only while the command is followed and has yet to run */
    uint64_t launch;           /* the engine's last launch for it, or 0 if it was done at once */
    double queued, start, end;
    double delay; /* the time that launches ran from when it was followed until its end */
    bool has_failed;
    object *event; /* which holds this struct */
    struct served_command *next;
} served_command;

/* A buffer whose bytes are in an array of the engine. */
typedef struct streamed_buffer {
    spw_array *array; /* NULL unless the buffer is attached */
    allocation_record *record;
    bool is_wrapped;               /* the array's memory is the caller's */
    bool is_changed;               /* it may differ from the program's memory behind the buffer */
    uint64_t up_bytes, down_bytes; /* the array's traffic that the record has been given */
    struct streamed_buffer *next, *previous;
} streamed_buffer;

/* What a streamer needs from the API's code. */
typedef struct streamer_owner {
    void *user;
    device_record *record;
    streamed_buffer *(*buffer_of)(const object *root); /* zeroed at first */
    void (*show_use)(void *user, uint64_t device_bytes);
} streamer_owner;

typedef struct streamer {
    spw_context *engine;
    streamer_owner owner;
    uint64_t most_bytes; /* the largest budget that the engine has a use for */
    streamed_buffer *buffers;
    size_t buffer_count, uncounted_work;
    uint64_t attached_bytes;
    uint64_t dropped_bytes; /* of the host memory that only recorded launches keep alive */
    served_command *followed, *last_followed; /* oldest first */
    spw_report seen;                          /* the engine's figures when work last ended */
    double work_began;                        /* 0 unless the engine is at work */
    double launch_seconds;                    /* that launches have run so far */
    bool owes_failure;                        /* the program has yet to be told of one */
    struct streamer *next;
} streamer;

/* ---- streamer.c: the engine's life, its work and its failures */

/* `most_bytes` is the user's budget, or 0. The streamer starts without any device memory. */
MUST_CHECK spw_status streamer_create(const foreign_context *context, uint64_t most_bytes,
                                      streamer_owner owner, streamer **created);
/* Runs what is recorded. No buffer may be attached, and no kernel loaded. */
void streamer_destroy(streamer *self);

/* As engine_set_budget. Returns the budget that the engine has afterwards. */
uint64_t streamer_set_budget(streamer *self, uint64_t bytes);

/* Runs what is recorded, in one streamer or in all. */
void streamer_finish(streamer *self);
void streamers_finish(void);

/* Keeps a copy of the command, within the event, up to date until the command has run. */
void streamer_follow(streamer *self, served_command *copy, object *event);

/* Functions that return no status owe their failure to the next call that can report one. The
 * first function needs no lock, and the second tells of each failure once. */
bool streamers_owe_failure(void);
bool streamer_take_failure(streamer *self);

/* Keeps the current message for the summary, unless the device has had a failure before. */
void record_failure(device_record *device);

/* The other files enclose each use of the engine in these two. Ending accounts for what has run,
 * and returns `status`. It is SPW_OK if the engine only refused something. */
void streamer_begin_work(streamer *self);
spw_status streamer_end_work(streamer *self, spw_status status);
void streamer_owe(streamer *self, spw_status status);
/* Brings a buffer's record up to date. */
void streamer_count_traffic(streamed_buffer *buffer);

/* ---- buffers.c: attaching buffers, and the commands that move their bytes */

/* Gives a root an array. That wraps `pinned`, unless this is NULL. Otherwise it starts as a copy of
 * the program's memory behind the buffer, or else as zeros. */
MUST_CHECK spw_status streamer_attach(streamer *self, const object *root, allocation_record *record,
                                      void *pinned);
/* Drops the root's array. Wrapped memory is brought up to date first, if the root `keeps_contents`.
 * Only that step fails the call, and the root is then still attached. */
MUST_CHECK spw_status streamer_detach(streamer *self, const object *root, bool keeps_contents);

/* These copy some of a root's bytes at once. */
MUST_CHECK spw_status streamer_read(streamer *self, const object *root, span bytes, void *to);
MUST_CHECK spw_status streamer_write(streamer *self, const object *root, span bytes,
                                     const void *from);

/* Serves a valid transfer, copy or fill of attached buffers. A transfer's host memory must be
 * ready, and is not used after this call. */
MUST_CHECK spw_status streamer_move(streamer *self, const submission *call);

/* ---- kernels.c: launches, and the record of how each kernel ran */

/* The record for kernels of this name. NULL without memory. */
kernel_record *kernel_record_named(const char *name);
/* Keeps the current message as the reason for running whole, unless the record has one that is as
 * exact. A place in the file `path` becomes a line of `source`, which may be NULL. */
void kernel_record_explain(kernel_record *self, const char *path, const char *source);

/* Moves a complete description into a kernel of the engine, and fails if it cannot be analysed. */
MUST_CHECK spw_status streamer_add_kernel(streamer *self, kernel_description *description,
                                          spw_kernel **kernel);
/* Fails, with the reason as its message, unless the launch would stream within this budget. Its
 * buffers need not be attached. */
MUST_CHECK spw_status streamer_check_launch(streamer *self, const submission *call,
                                            spw_kernel *kernel, uint64_t budget);
/* The same, unless the launch stays within its buffers. */
MUST_CHECK spw_status streamer_check_reach(streamer *self, const submission *call,
                                           spw_kernel *kernel);
/* Records a checked launch of attached buffers. If it fails and `is_recorded` is false, the engine
 * has only refused it. */
MUST_CHECK spw_status streamer_launch(streamer *self, const submission *call, spw_kernel *kernel,
                                      bool *is_recorded);

#endif
