#include "base/threads.h"

#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <time.h>

#include "base/settings.h"
#include "base/sizes.h"
#include "base/system.h"

#define NANOSECONDS 1000000000L

/* The new thread takes none of the program's signals, except those that its own faults raise. */
static bool start_thread(pthread_t *thread, void *(*run)(void *), void *argument) {
    sigset_t blocked, before;
    sigfillset(&blocked);
    sigdelset(&blocked, SIGSEGV);
    sigdelset(&blocked, SIGBUS);
    sigdelset(&blocked, SIGFPE);
    pthread_sigmask(SIG_SETMASK, &blocked, &before);
    int error = pthread_create(thread, NULL, run, argument);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    return error == 0;
}

struct task_thread {
    pthread_t thread;
    void (*work)(void *job);
    void *job;
    spw_caller caller;
};

static void *run_task(void *argument) {
    const task_thread *self = argument;
    set_current_caller(self->caller);
    self->work(self->job);
    return NULL;
}

spw_status task_thread_start(void (*work)(void *job), void *job, task_thread **thread) {
    task_thread *self = malloc(sizeof *self);
    if (!self)
        return fail_no_memory();
    *self = (task_thread){.work = work, .job = job, .caller = current_caller()};
    if (!start_thread(&self->thread, run_task, self)) {
        free(self);
        return fail(SPW_ERROR_HOST_MEMORY, "cannot start a thread; is the limit on them too low?");
    }
    *thread = self;
    return SPW_OK;
}

bool task_thread_wait(task_thread *self, double seconds) {
    struct timespec until = {0};
    (void)clock_gettime(CLOCK_REALTIME, &until);
    until.tv_nsec += (long)(seconds * NANOSECONDS);
    until.tv_sec += until.tv_nsec / NANOSECONDS;
    until.tv_nsec %= NANOSECONDS;
    if (pthread_timedjoin_np(self->thread, NULL, &until) != 0)
        return false;
    free(self);
    return true;
}

enum {
    MOST_HELPERS = 15
};

/* Jobs come a fraction of a millisecond apart, and waking a thread takes a good part of that. */
#define LINGER_SECONDS 300e-6

struct workers {
    pthread_mutex_t lock;
    pthread_cond_t wake;
    pthread_t helpers[MOST_HELPERS];
    unsigned helper_count;
    bool started;
    spw_caller caller;
    atomic_bool stopping;
    /* Shares are numbered across all jobs, so a slow helper cannot claim one of a finished job. */
    _Atomic uint64_t offered, claimed, finished;
    /* Written only while every share is finished. */
    uint64_t first_share, units, share;
    work_function work;
    void *job;
    failure first_failure; /* under `lock` */
};

static bool has_work(workers *self) {
    return atomic_load(&self->claimed) < atomic_load(&self->offered);
}

static void do_shares(workers *self) {
    for (uint64_t share = atomic_load(&self->claimed); share < atomic_load(&self->offered);) {
        if (!atomic_compare_exchange_weak(&self->claimed, &share, share + 1))
            continue;
        uint64_t first = (share++ - self->first_share) * self->share;
        spw_status status = self->work(self->job, first, min_u64(self->share, self->units - first));
        if (status) {
            pthread_mutex_lock(&self->lock);
            failure_keep(&self->first_failure, status);
            pthread_mutex_unlock(&self->lock);
        }
        atomic_fetch_add(&self->finished, 1);
    }
}

static void await_work(workers *self) {
    for (double until = system_seconds() + LINGER_SECONDS; system_seconds() < until;) {
        if (has_work(self))
            return;
        (void)sched_yield();
    }
    pthread_mutex_lock(&self->lock);
    while (!has_work(self) && !atomic_load(&self->stopping))
        pthread_cond_wait(&self->wake, &self->lock);
    pthread_mutex_unlock(&self->lock);
}

static void *help(void *argument) {
    workers *self = argument;
    set_current_caller(self->caller);
    while (!atomic_load(&self->stopping)) {
        do_shares(self);
        await_work(self);
    }
    return NULL;
}

/* A thread that cannot be started only makes the jobs slower. */
static void start_helpers(workers *self) {
    self->caller = current_caller();
    uint64_t wanted = min_u64(MOST_HELPERS, system_cores() - 1);
    while (self->helper_count < wanted &&
           start_thread(&self->helpers[self->helper_count], help, self))
        self->helper_count++;
    self->started = true;
}

static void wake_helpers(workers *self) {
    pthread_mutex_lock(&self->lock);
    pthread_cond_broadcast(&self->wake);
    pthread_mutex_unlock(&self->lock);
}

spw_status workers_create(workers **self) {
    workers *created = malloc(sizeof *created);
    if (!created)
        return fail_no_memory();
    *created = (workers){.lock = PTHREAD_MUTEX_INITIALIZER, .wake = PTHREAD_COND_INITIALIZER};
    *self = created;
    return SPW_OK;
}

void workers_destroy(workers *self) {
    if (!self)
        return;
    atomic_store(&self->stopping, true);
    wake_helpers(self);
    for (unsigned i = 0; i < self->helper_count; i++)
        pthread_join(self->helpers[i], NULL);
    free(self);
}

spw_status workers_run(workers *self, work_function work, void *job, uint64_t units,
                       uint64_t share) {
    if (units <= share)
        return work(job, 0, units);
    if (!self->started)
        start_helpers(self);
    self->first_share = atomic_load(&self->offered);
    self->units = units;
    self->share = share;
    self->work = work;
    self->job = job;
    uint64_t end = self->first_share + divide_up(units, share);
    atomic_store(&self->offered, end);
    wake_helpers(self);
    do_shares(self);
    while (atomic_load(&self->finished) < end)
        (void)sched_yield();
    return failure_take(&self->first_failure);
}
