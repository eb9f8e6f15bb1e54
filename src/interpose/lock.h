/* The interposer's one lock, and the delivery of the program's callbacks.
 *
 * A callback runs on a driver's thread and may call the interposer. If it waited there for the lock
 * while the lock's holder waited for the driver, the program would hang. So callbacks are put off
 * while any thread waits for the driver with the lock held.
 *
 * A host function, which is the program's own code run as a command, may call the interposer too,
 * but cannot be put off. So it counts as a running callback from its submission to its end. */
#ifndef SPW_INTERPOSE_LOCK_H
#define SPW_INTERPOSE_LOCK_H

#include <stdbool.h>

/* The lock nests. Every function needs the lock held, unless its header says otherwise. */
void lock(void);
void unlock(void);

/* Call this before waiting for the driver with the lock held. It lets running callbacks finish, for
 * which it may release the lock briefly. New callbacks are then put off until the last unlock. */
void prepare_to_wait(void);

/* From now on every callback is put off, since even a call that should not block may wait long. */
void callbacks_leave_driver_threads(void);

/* Whether this thread is running a callback, behind which the program's queues may be stuck. */
bool inside_callback(void);

/* Whether a callback on another thread has outlasted `prepare_to_wait`. That callback may yet ask
 * for the lock, with the program's queues stuck behind it. */
bool others_run_callbacks(void);

/* Call the first before the driver gets a host function, and the second once the command has ended
 * or was refused. Neither needs the lock, and the second never waits for the lock. */
void host_function_submitted(void);
void host_function_ended(void);

/* The first member of a struct that holds the arguments of one of the program's callbacks. */
typedef struct callback {
    struct callback *next;
    void (*run)(struct callback *self);
} callback;

/* Runs the callback as soon as that is safe, then frees it. Needs no lock. */
void callback_deliver(callback *self);

#endif
