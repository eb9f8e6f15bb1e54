#include "base/task_thread.h"

#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <time.h>

#include "base/settings.h"

#define NANOSECONDS 1000000000L

struct task_thread {
    pthread_t thread;
    void (*work)(void *job);
    void *job;
    spw_caller caller;
};

static void *run(void *argument) {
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
    sigset_t blocked, before;
    sigfillset(&blocked);
    sigdelset(&blocked, SIGSEGV);
    sigdelset(&blocked, SIGBUS);
    sigdelset(&blocked, SIGFPE);
    pthread_sigmask(SIG_SETMASK, &blocked, &before);
    int code = pthread_create(&self->thread, NULL, run, self);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    if (code) {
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
