/* The lock, and the gate that holds callbacks back while the lock's holder waits. */
#include "interpose/lock.h"

#include <pthread.h>
#include <stdlib.h>
#include <unistd.h>

enum {
    /* The wait for a running callback must end: the callback may need one of the program's own
     * locks, which the waiting thread holds. */
    PATIENCE_MILLISECONDS = 1000
};

static pthread_mutex_t main_mutex = PTHREAD_MUTEX_INITIALIZER;

static _Thread_local struct {
    unsigned lock_depth, callback_depth;
    bool waits;             /* it has called prepare_to_wait since it took the lock */
    callback *until_unlock; /* callbacks that the driver ran on this thread under the lock */
} thread;

static struct {
    pthread_mutex_t mutex;
    unsigned waiters, running;
    bool is_overdue; /* callbacks have been running ever since a waiter gave up on them */
    bool is_closed;  /* for good */
    bool has_runner; /* a thread is running the callbacks that were put off */
    callback *put_off;
} gate = {.mutex = PTHREAD_MUTEX_INITIALIZER};

static void push(callback **list, callback *item) {
    item->next = *list;
    *list = item;
}

/* The list has the newest callback first, but callbacks run in the order of their arrival. */
static void run_all(callback *newest) {
    callback *oldest = NULL;
    for (callback *at = newest, *next; at; at = next) {
        next = at->next;
        push(&oldest, at);
    }
    for (callback *next; oldest; oldest = next) {
        next = oldest->next;
        oldest->run(oldest);
        free(oldest);
    }
}

static void *run_put_off(void *unused) {
    for (;;) {
        pthread_mutex_lock(&gate.mutex);
        callback *due = gate.put_off;
        gate.put_off = NULL;
        gate.has_runner = due != NULL;
        pthread_mutex_unlock(&gate.mutex);
        if (!due)
            return unused;
        run_all(due);
    }
}

/* Unlocks the gate. The callbacks that were put off get a thread, as the program expects. */
static void unlock_gate(void) {
    bool needs_runner = gate.put_off && gate.waiters == 0 && !gate.has_runner;
    gate.has_runner |= needs_runner;
    pthread_mutex_unlock(&gate.mutex);
    pthread_t runner;
    if (needs_runner && pthread_create(&runner, NULL, run_put_off, NULL) == 0)
        pthread_detach(runner);
    else if (needs_runner)
        (void)run_put_off(NULL);
}

static void stop_waiting(void) {
    thread.waits = false;
    pthread_mutex_lock(&gate.mutex);
    gate.waiters--;
    unlock_gate();
}

void lock(void) {
    if (thread.lock_depth++ == 0)
        pthread_mutex_lock(&main_mutex);
}

void unlock(void) {
    if (--thread.lock_depth > 0)
        return;
    pthread_mutex_unlock(&main_mutex);
    if (thread.waits)
        stop_waiting();
    callback *due = thread.until_unlock;
    thread.until_unlock = NULL;
    if (due)
        run_all(due);
}

bool others_run_callbacks(void) {
    pthread_mutex_lock(&gate.mutex);
    bool running = gate.running > thread.callback_depth;
    pthread_mutex_unlock(&gate.mutex);
    return running;
}

void prepare_to_wait(void) {
    if (thread.waits)
        return;
    thread.waits = true;
    pthread_mutex_lock(&gate.mutex);
    gate.waiters++;
    bool is_overdue = gate.is_overdue;
    pthread_mutex_unlock(&gate.mutex);
    for (int i = 0; !is_overdue && i < PATIENCE_MILLISECONDS && others_run_callbacks(); i++) {
        pthread_mutex_unlock(&main_mutex);
        usleep(1000);
        pthread_mutex_lock(&main_mutex);
    }
    pthread_mutex_lock(&gate.mutex);
    gate.is_overdue = gate.running > thread.callback_depth;
    pthread_mutex_unlock(&gate.mutex);
}

void callbacks_leave_driver_threads(void) {
    pthread_mutex_lock(&gate.mutex);
    gate.is_closed = true;
    pthread_mutex_unlock(&gate.mutex);
}

bool inside_callback(void) {
    return thread.callback_depth > 0;
}

static void stop_running(void) {
    pthread_mutex_lock(&gate.mutex);
    if (--gate.running == 0)
        gate.is_overdue = false;
    pthread_mutex_unlock(&gate.mutex);
}

/* The lock keeps the command out of a queue that another thread is already waiting for. */
void host_function_submitted(void) {
    lock();
    pthread_mutex_lock(&gate.mutex);
    gate.running++;
    pthread_mutex_unlock(&gate.mutex);
    unlock();
}

void host_function_ended(void) {
    stop_running();
}

void callback_deliver(callback *self) {
    if (thread.lock_depth > 0) {
        push(&thread.until_unlock, self);
        return;
    }
    pthread_mutex_lock(&gate.mutex);
    bool is_open = gate.waiters == 0 && !gate.is_closed;
    if (is_open)
        gate.running++;
    else
        push(&gate.put_off, self);
    unlock_gate();
    if (!is_open)
        return;
    thread.callback_depth++;
    self->run(self);
    thread.callback_depth--;
    free(self);
    stop_running();
}
