/* The layer's one lock, and the program's callbacks, which must never wait for it on a driver's
 * thread while its holder waits for that driver. */
#ifndef SPW_INTERPOSE_GUARD_H
#define SPW_INTERPOSE_GUARD_H

#include "interpose/opencl/opencl.h"

/* Nests. Unless they say otherwise, the functions of all other parts need it held. */
void lock(void);
void unlock(void);

/* Call before waiting for the driver with the lock held. It may let go of the lock for a moment.
 * Callbacks are then put off until the lock is given up. */
void prepare_to_wait(void);

/* Whether this thread is the driver's, in a callback: the program's queues may be stuck behind. */
bool inside_callback(void);

/* Whether a callback has outlasted `prepare_to_wait`. It may yet ask for the lock, with the
 * program's queues stuck behind it. */
bool others_run_callbacks(void);

/* The start of a struct that holds the arguments of one of the program's callbacks. */
typedef struct callback {
    struct callback *next;
    void (*run)(struct callback *self);
} callback;

/* Runs the callback as soon as that is safe, then frees it. Needs no lock. */
void callback_deliver(callback *self);

void guard_install(cl_icd_dispatch *table);

#endif
