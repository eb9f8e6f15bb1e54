#include "cli/job/signals.h"

#include <errno.h>
#include <signal.h>
#include <stdatomic.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/system.h"
#include "cli/output/destinations.h"

#define INTERRUPTED_MESSAGE "spillway: interrupted\n"

enum {
    /* A kernel that never ends, or a long compilation, never reaches the progress callback. */
    SECONDS_TO_UNWIND = 3,
    SHELL_SIGNAL_STATUS = 128
};

static atomic_int stop_signal;
static _Atomic run_phase phase;
static atomic_bool quiet;
static atomic_bool defers_termination, has_deferred_termination;
static atomic_bool kernels_share_the_process;
static const spw_report *_Atomic watched;

static void write_line(const char *message) {
    if (*message && isatty(STDERR_FILENO) && write(STDERR_FILENO, "\n", 1) < 0)
        return;
    if (write(STDERR_FILENO, message, strlen(message)) < 0)
        return;
}

/* Puts the old files back and says why the process ends, or exits with success if the run was
 * complete. Several threads may fault at once; the first thread speaks and ends the process. */
static void say_last_words(const char *message) {
    static atomic_flag spoken = ATOMIC_FLAG_INIT;
    while (atomic_flag_test_and_set(&spoken))
        pause();
    if (phase == PHASE_FINISHED) {
        write_line("spillway: note: a signal ended the process after the run was complete\n");
        _exit(SUCCESS);
    }
    bool restored = undo_restore();
    write_line(message);
    if (!restored)
        write_line("spillway: note: the outputs were written all the same\n");
}

/* A handler in another thread would put files back while the main thread goes on replacing them. */
static bool pass_to_main_thread(int number) {
    return phase != PHASE_COMPUTING && !is_main_thread() &&
           syscall(SYS_tgkill, getpid(), getpid(), number) == 0;
}

_Noreturn void signals_die_by(int number) {
    sigset_t only;
    (void)sigemptyset(&only);
    (void)sigaddset(&only, number);
    (void)signal(number, SIG_DFL);
    (void)pthread_sigmask(SIG_UNBLOCK, &only, NULL);
    (void)raise(number);
    /* The first process of a container outlives its own signals. */
    _exit(SHELL_SIGNAL_STATUS + number);
}

_Noreturn void signals_die_interrupted(void) {
    sigset_t all;
    (void)sigfillset(&all);
    (void)pthread_sigmask(SIG_BLOCK, &all, NULL);
    say_last_words(quiet ? "" : INTERRUPTED_MESSAGE);
    signals_die_by(stop_signal ? stop_signal : SIGINT);
}

static void on_abort(int number) {
    say_last_words("");
    signals_die_by(number);
}

/* For signals that end a process without being a request to stop, such as a batch system's. */
static void on_other(int number) {
    if (!pass_to_main_thread(number) && phase < PHASE_DELIVERED)
        on_abort(number);
}

static void on_alarm(int number) {
    if (pass_to_main_thread(number) || phase == PHASE_DELIVERED)
        return;
    if (stop_signal)
        signals_die_interrupted();
    on_abort(number);
}

static void on_stop(int number) {
    /* `timeout` and batch systems may deliver one request twice, so a repeat changes nothing. */
    if (number == SIGTERM && defers_termination) {
        int cause = errno;
        if (!atomic_exchange(&has_deferred_termination, true))
            write_line("spillway: SIGTERM: finishing the steps under way, to save a checkpoint\n");
        errno = cause;
        return;
    }
    if (pass_to_main_thread(number))
        return;
    if (atomic_exchange(&stop_signal, number))
        signals_die_interrupted();
    (void)alarm(SECONDS_TO_UNWIND);
}

static void on_fault(int number) {
    const spw_report *report = watched;
    if (kernels_share_the_process && report && report->sampling && number != SIGFPE) {
        say_last_words("spillway: error: the declaration is false: on a sample the kernel "
                       "faulted, far outside a declared range; check its indices, and declare an "
                       "array that it may touch anywhere as NAME[*]\n");
        _exit(FINDING);
    }
    if (!kernels_share_the_process || is_main_thread()) {
        say_last_words("spillway: error: crashed in Spillway, in the driver, or after a kernel "
                       "wrote outside its arrays\n");
        signals_die_by(number);
    }
    say_last_words(number == SIGFPE
                       ? "spillway: error: a kernel faulted on the CPU device: it divided an "
                         "integer by zero\n"
                       : "spillway: error: a kernel faulted on the CPU device: it touched memory "
                         "outside its arrays. The likely causes are an access outside its "
                         "declaration, which --verify finds, a 32-bit index that overflowed, or "
                         "work-items past the end that it does not turn away\n");
    _exit(FAILURE);
}

static bool handle(int number, void (*handler)(int)) {
    struct sigaction action = {.sa_handler = handler, .sa_flags = SA_RESTART | SA_ONSTACK};
    return sigfillset(&action.sa_mask) == 0 && sigaction(number, &action, NULL) == 0;
}

/* Leaves alone a signal that nohup has the process ignore, or that a profiler handles. */
static bool handle_if_default(int number, void (*handler)(int)) {
    struct sigaction present;
    return sigaction(number, NULL, &present) == 0 &&
           (present.sa_handler != SIG_DFL || handle(number, handler));
}

static outcome check_handled(bool handled) {
    return handled ? SUCCESS : say_error(FAILURE, "cannot handle signals: %s", strerror(errno));
}

outcome signals_install(void) {
    static const int others[] = {SIGQUIT, SIGUSR1, SIGUSR2, SIGXCPU, SIGVTALRM, SIGPROF};
    /* Ignoring SIGXFSZ and SIGPIPE turns them into failed writes, which get a message and a
     * clean-up. */
    bool handled =
        handle(SIGXFSZ, SIG_IGN) && handle(SIGPIPE, SIG_IGN) && handle(SIGALRM, on_alarm) &&
        handle(SIGINT, on_stop) && handle(SIGTERM, on_stop) && handle_if_default(SIGHUP, on_stop) &&
        handle(SIGSEGV, on_fault) && handle(SIGBUS, on_fault) && handle(SIGFPE, on_fault) &&
        handle_if_default(SIGABRT, on_abort) && handle_if_default(SIGILL, on_abort);
    for (size_t i = 0; handled && i < COUNT_OF(others); i++)
        handled = handle_if_default(others[i], on_other);
    return check_handled(handled);
}

outcome signals_blame_kernels(void) {
    kernels_share_the_process = true;
    /* LLVM has put one-shot handlers in front, which a second faulting thread would get past.
     * SIGFPE stays with the driver: OpenCL lets a kernel survive a division by zero. */
    return check_handled(handle(SIGSEGV, on_fault) && handle(SIGBUS, on_fault));
}

void signals_watch(const spw_report *report) {
    watched = report;
}

void signals_enter(run_phase next) {
    phase = next;
}

bool signals_interrupted(void) {
    return stop_signal != 0 && phase < PHASE_DELIVERED;
}

void signals_defer_termination(bool defer) {
    defers_termination = defer;
    if (!defer && has_deferred_termination && !stop_signal)
        on_stop(SIGTERM);
}

bool signals_termination_is_deferred(void) {
    return has_deferred_termination;
}

void signals_keep_quiet(bool keep) {
    quiet = keep;
}

void signals_say_interrupted(void) {
    if (!atomic_exchange(&quiet, true) &&
        write(STDERR_FILENO, INTERRUPTED_MESSAGE, strlen(INTERRUPTED_MESSAGE)) < 0)
        return;
}
