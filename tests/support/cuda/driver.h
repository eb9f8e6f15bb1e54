/* What the files of the driver's double share. */
#ifndef SPILLWAY_CUDA_DRIVER_H
#define SPILLWAY_CUDA_DRIVER_H

#include <stdbool.h>
#include <stddef.h>

#include "double.h"

#define CUDA_ERRORS(X)                                                                             \
    X(INVALID_VALUE, 1)                                                                            \
    X(OUT_OF_MEMORY, 2)                                                                            \
    X(NO_DEVICE, 100)                                                                              \
    X(INVALID_DEVICE, 101)                                                                         \
    X(INVALID_IMAGE, 200)                                                                          \
    X(INVALID_CONTEXT, 201)                                                                        \
    X(UNSUPPORTED_PTX_VERSION, 222)                                                                \
    X(INVALID_HANDLE, 400)                                                                         \
    X(NOT_FOUND, 500)                                                                              \
    X(NOT_READY, 600)                                                                              \
    X(ILLEGAL_ADDRESS, 700)                                                                        \
    X(HOST_MEMORY_ALREADY_REGISTERED, 712)                                                         \
    X(HOST_MEMORY_NOT_REGISTERED, 713)                                                             \
    X(NOT_SUPPORTED, 801)                                                                          \
    X(UNKNOWN, 999)

enum {
#define CODE(name, code) name = (code),
    CUDA_ERRORS(CODE)
#undef CODE
};

/* A test that links the double may have functions of the same names. */
#pragma GCC visibility push(hidden)

/* Each call that needs a context starts with one of the first two, which take the lock and return
 * the code that the call must fail with, or 0. A call that frees something is never refused, so
 * that the counts tell whether the caller tried. The third returns `code`, or the context's ruin.
 */
int call_begin(void);
int call_begin_freeing(void);
int call_end(int code);

/* All that follows needs the lock. */

/* Once set, every call fails. The real driver needs a new process; here new contexts will do. */
extern bool is_ruined;
/* Zeroed, and counted among the objects. Without memory, the process ends. */
void *object_create(size_t bytes);
void object_destroy(void *object);

/* Addresses are the host's own on both sides. This tells whether the device can reach them. */
bool memory_is_mapped(const void *start, size_t bytes);
/* Device memory that is not counted against the card's, for a module's variables. */
void memory_map(void *start, size_t bytes);
void memory_unmap(void *start);

typedef struct stream stream;
/* Queues `run`, and returns zeroed room for its argument, which the caller fills. A command that
 * returns false ruins the context. */
void *stream_queue(stream *self, bool (*run)(const void *argument), size_t argument_bytes);
/* A null stream is the default one. */
void stream_finish(stream *self);
void streams_finish(void);

#pragma GCC visibility pop

#endif
