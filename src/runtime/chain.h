/* The chain holds the launches that have been recorded and have not run to their end, oldest first.
 */
#ifndef SPW_RUNTIME_CHAIN_H
#define SPW_RUNTIME_CHAIN_H

#include "runtime/runtime.h"

/* A checked launch with its own copy of the arguments. */
typedef struct record {
    launch launch; /* first, so that the chain's pointer to it leads back here */
    spw_kernel *kernel;
    _Alignas(max_align_t) char scalars[]; /* the launch's `arguments` lie behind these */
} record;

/* Closes the views of the arrays in which the launch's bounds look entries up. */
void record_close_tables(const record *self);
/* NULL is allowed. */
void record_free(record *self);

/* Takes the record over, and keeps its kernel and arrays alive. A full chain runs its older half.
 */
MUST_CHECK spw_status chain_append(spw_context *context, record *record);
/* Takes over a record whose grid is not empty, and hands it to the context's delegate. */
MUST_CHECK spw_status delegate_launch(spw_context *context, record *record);

/* How many of the oldest launches must run before the host may have the array in this mode. */
size_t chain_needed_for(const spw_context *context, const spw_array *array, spw_access mode);
/* Runs the oldest `count` launches. A failure abandons the whole chain. */
MUST_CHECK spw_status chain_run(spw_context *context, size_t count);
/* Downloads those of the array's `bytes` that only a device has. It runs no launch. */
MUST_CHECK spw_status chain_fetch(spw_context *context, spw_array *array, span bytes);
/* Runs the oldest launches, and gives the host all of the arrays' values. */
MUST_CHECK spw_status chain_download(spw_context *context, size_t launch_count,
                                     spw_array *const *arrays, size_t array_count);

/* Drops all recorded launches. */
void chain_clear(spw_context *context);
/* Drops them after a failure, and poisons the arrays that they would have written with the current
 * message. Returns `status`. */
spw_status chain_abandon(spw_context *context, spw_status status);

#endif
