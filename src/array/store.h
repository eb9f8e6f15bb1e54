/* A store holds an array's bytes at rest: in memory, in a scratch file, or in an input or output
 * file of some format. Offsets count from the first element, in C order.
 *
 * Each kind of store is one file in stores/ that fills the table of hooks. Other code calls the
 * functions at the end of this file, which honour a store's unit and its rules for threads.
 */
#ifndef SPW_ARRAY_STORE_H
#define SPW_ARRAY_STORE_H

#include <pthread.h>

#include "base/spans.h"
#include "base/threads.h"

typedef struct store store;

typedef struct store_hooks {
    /* Copies these bytes out, one span after another without gaps. An output has no such hook. */
    spw_status (*read)(store *self, strided_span bytes, char *to);
    /* The reverse of `read`. An input has no such hook. An output gets each of its bytes once, in
     * any order unless it is a pipe. */
    spw_status (*write)(store *self, strided_span bytes, const char *from);
    /* Optional, for outputs: completes the writing. Closing an output without this gives it up. */
    spw_status (*commit)(store *self);
    /* Optional: releases what the store holds, but not the store's struct or its `source`. */
    void (*close)(store *self);

    /* Optional: fails if what has been read may be wrong, because someone else changed the file. */
    spw_status (*check_unchanged)(store *self);
    /* Optional: opens some of the bytes as an input that may outlive this one. */
    spw_status (*open_part)(store *self, span bytes, store **part);

    /* For stores that are read and written: gives all the bytes one address, until `unmap`. Another
     * call before then gives the same address. `unmap` is optional, and may be called unmapped. */
    spw_status (*map)(store *self, char **memory);
    void (*unmap)(store *self);
    /* For stores with `memory`: makes these pages present, so that pinning them is quick. */
    spw_status (*touch)(store *self, workers *threads, span bytes);
} store_hooks;

/* The start of each kind's own struct. */
struct store {
    const store_hooks *hooks;
    uint64_t bytes;
    /* Threads divide their work only at multiples of this, which is at least 1. */
    uint64_t unit_bytes;
    /* Whether several threads may read and write at once. Otherwise they take turns. */
    bool is_thread_safe;
    bool writers_queue; /* the file system serialises writes, so more threads gain nothing */
    bool is_dry;        /* it only pretends to read and write, and `source` has the true bytes */
    char *memory;       /* where the bytes always are, if they are in plain memory */
    bool is_borrowed;   /* that memory is the caller's */
    store *source;      /* a store that this one wraps and owns; or NULL */
    pthread_mutex_t turn;
};

/* The store that has the true bytes. */
static inline store *store_real(store *self) {
    return self->is_dry ? self->source : self;
}

/* Whether what is written to the store goes to a plain file. NULL is allowed. */
static inline bool store_ends_in_file(const store *self) {
    return self && (self->writers_queue || store_ends_in_file(self->source));
}

/* Allocates a zeroed struct of `struct_bytes` that starts with a copy of `facts`, or returns NULL.
 * The new store takes facts.source over, which is closed on failure. */
void *store_allocate(size_t struct_bytes, store facts);
/* NULL is allowed. */
void store_close(store *self);

/* These divide the work among `threads`. Reading also checks that the file is unchanged. */
MUST_CHECK spw_status store_read(store *self, workers *threads, strided_span bytes, char *to);
MUST_CHECK spw_status store_write(store *self, workers *threads, strided_span bytes,
                                  const char *from);

/* These work on the calling thread, and several threads may call them at once. A run of reads must
 * end with store_check_unchanged. */
MUST_CHECK spw_status store_get(store *self, strided_span bytes, char *to);
MUST_CHECK spw_status store_put(store *self, strided_span bytes, const char *from);
MUST_CHECK spw_status store_check_unchanged(store *self);

#endif
