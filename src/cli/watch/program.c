#include "cli/watch/program.h"

#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <link.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#include "base/temporary.h"
#include "cli/output/destinations.h"
#include "cli/words.h"
#include "interpose/protocol.h"

enum {
    NOT_EXECUTABLE = 126,
    NOT_FOUND = 127,
    SIGNAL_STATUS_BASE = 128,
    TICK_NANOSECONDS = 100 * 1000 * 1000
};

static double now(void) {
    struct timespec time = {0};
    (void)clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + 1e-9 * (double)time.tv_nsec;
}

outcome program_set(const char *name, const char *value) {
    return (value ? setenv(name, value, 1) : unsetenv(name)) == 0 ? SUCCESS : say_no_memory();
}

static outcome add_to_list(const char *name, const char *item, bool in_front) {
    const char *list = getenv(name);
    if (!list || !*list)
        return program_set(name, item);
    char *joined;
    if (asprintf(&joined, "%s:%s", in_front ? item : list, in_front ? list : item) < 0)
        return say_no_memory();
    outcome result = program_set(name, joined);
    free(joined);
    return result;
}

outcome find_own_file(const char *name, char path[PATH_MAX]) {
    Dl_info library;
    const char *slash = dladdr(spw_version(), &library) ? strrchr(library.dli_fname, '/') : NULL;
    if (!slash)
        return say_error(FAILURE, "cannot tell where Spillway's library is installed");
    char guess[PATH_MAX];
    int length = snprintf(guess, sizeof guess, "%.*s/spillway/%s", (int)(slash - library.dli_fname),
                          library.dli_fname, name);
    if (length < 0 || length >= PATH_MAX || !realpath(guess, path))
        return say_error(
            FAILURE, "%s is missing; build Spillway with OpenCL headers of 2021 or later", guess);
    if (strpbrk(path, ":;"))
        return say_error(FAILURE,
                         "%s cannot stand in a search path; install Spillway in a folder "
                         "without ':' or ';' in its name",
                         path);
    return SUCCESS;
}

/* Without a loader there is nothing to stand in for, and programs should find none. */
static outcome add_stand_in_loader(void) {
    void *loader = dlopen("libOpenCL.so.1", RTLD_LAZY | RTLD_LOCAL);
    struct link_map *module;
    if (!loader || dlinfo(loader, RTLD_DI_LINKMAP, &module) != 0 ||
        dlsym(loader, "spillway_stand_in"))
        return SUCCESS;
    char folder[PATH_MAX], path[PATH_MAX];
    outcome result = find_own_file("loader", folder);
    if (!result)
        result = program_set(SETTING_LOADER, realpath(module->l_name, path));
    return result ? result : add_to_list("LD_LIBRARY_PATH", folder, true);
}

/* Both ways in are needed: the variable for loaders that a program brings along or opens by their
 * path, and the stand-in for loaders that ignore the variable. */
static outcome add_layer(void) {
    char layer[PATH_MAX];
    outcome result = find_own_file("libspillway_layer.so", layer);
    if (!result)
        result = program_set(SETTING_LAYER, layer);
    if (!result)
        result = add_to_list("OPENCL_LAYERS", layer, false);
    return result ? result : add_stand_in_loader();
}

static bool file_starts_with(const char *path, const char *text) {
    FILE *file = fopen(path, "re");
    if (!file)
        return false;
    while (*text && getc(file) == (unsigned char)*text)
        text++;
    (void)fclose(file);
    return !*text;
}

outcome program_find_document(char **words, const char *path, file_kind kind, const char *start,
                              char destination[PATH_MAX]) {
    outcome result = find_destination(path, destination);
    bool is_earlier = !result && file_starts_with(destination, start);
    for (; !result && !is_earlier && *words; words++)
        result = check_not_replaced(*words, destination);
    return result ? result : find_document(path, kind, destination);
}

/* Absolute, since the program may change its directory. */
static outcome make_journal_folder(program *self) {
    const char *parent = getenv("TMPDIR");
    parent = parent && *parent ? parent : "/tmp";
    char absolute[PATH_MAX];
    if (!realpath(parent, absolute) ||
        (self->journals_lock = temporary_folder_create(absolute, self->journals)) < 0)
        return say_error(FAILURE, "cannot make a folder in %s: %s; set TMPDIR to another place",
                         parent, strerror(errno));
    return program_set(SETTING_JOURNALS, self->journals);
}

void program_remove_journals(const program *self) {
    if (self->journals[0])
        temporary_folder_remove(self->journals_lock, self->journals);
}

/* All but those that stop a job, which the terminal sends to both processes, and faults. */
static void block_signals(sigset_t *blocked, sigset_t *before) {
    static const int left_alone[] = {SIGTSTP, SIGTTIN, SIGTTOU, SIGSEGV, SIGBUS, SIGFPE, SIGILL};
    (void)sigfillset(blocked);
    for (size_t i = 0; i < COUNT_OF(left_alone); i++)
        (void)sigdelset(blocked, left_alone[i]);
    (void)sigprocmask(SIG_BLOCK, blocked, before);
}

/* The pipe closes on success and carries errno otherwise. SIGKILL cannot be passed on, so the
 * program is tied to this process's life instead. */
static _Noreturn void become_program(char **words, const sigset_t *mask, int failure_pipe) {
    (void)prctl(PR_SET_PDEATHSIG, SIGKILL);
    (void)sigprocmask(SIG_SETMASK, mask, NULL);
    (void)execvp(words[0], words);
    int cause = errno;
    _exit(write(failure_pipe, &cause, sizeof cause) < 0 ? NOT_EXECUTABLE : NOT_FOUND);
}

static outcome start(const program *self, const sigset_t *mask, pid_t *child) {
    int ends[2], cause = 0;
    /* If it were ignored, the program's status would be thrown away. */
    void (*inherited)(int) = signal(SIGCHLD, SIG_DFL);
    if (inherited == SIG_ERR || pipe2(ends, O_CLOEXEC) != 0 || (*child = fork()) < 0)
        return say_error(FAILURE, "cannot start a process: %s", strerror(errno));
    if (*child == 0) {
        (void)signal(SIGCHLD, inherited);
        become_program(self->words, mask, ends[1]);
    }
    (void)close(ends[1]);
    bool failed = read(ends[0], &cause, sizeof cause) > 0;
    (void)close(ends[0]);
    if (!failed)
        return SUCCESS;
    say("error: cannot run '%s': %s", self->words[0], strerror(cause));
    program_remove_journals(self);
    exit(cause == ENOENT ? NOT_FOUND : NOT_EXECUTABLE);
}

/* What the terminal sends has reached the program already, except the leader's hang-up. */
static bool should_pass_on(const siginfo_t *signal, pid_t child) {
    if (signal->si_code == SI_USER || signal->si_code == SI_QUEUE)
        return signal->si_pid != child;
    return signal->si_signo == SIGHUP && getsid(0) == getpid();
}

static outcome await(program *self, pid_t child, const sigset_t *blocked) {
    pid_t ended;
    do {
        if (self->meanwhile)
            self->meanwhile(self->user);
        siginfo_t signal;
        if (sigtimedwait(blocked, &signal, &(struct timespec){.tv_nsec = TICK_NANOSECONDS}) > 0 &&
            should_pass_on(&signal, child))
            (void)kill(child, signal.si_signo);
    } while ((ended = waitpid(child, &self->wait_status, WNOHANG)) == 0);
    self->seconds = now() - self->start_seconds;
    return ended < 0 ? say_error(FAILURE, "lost track of the program: %s", strerror(errno))
                     : SUCCESS;
}

outcome program_run(program *self) {
    sigset_t blocked, before;
    pid_t child = 0;
    outcome result = occupy_closed_streams(false);
    if (!result)
        result = add_layer();
    block_signals(&blocked, &before);
    if (!result)
        result = make_journal_folder(self);
    self->start_seconds = now();
    if (!result)
        result = start(self, &before, &child);
    return result ? result : await(self, child, &blocked);
}

int program_status(const program *self) {
    return WIFSIGNALED(self->wait_status) ? SIGNAL_STATUS_BASE + WTERMSIG(self->wait_status)
                                          : WEXITSTATUS(self->wait_status);
}

/* Without a core file, which would replace the program's. */
void program_end_alike(const program *self) {
    if (WIFSIGNALED(self->wait_status)) {
        int number = WTERMSIG(self->wait_status);
        sigset_t only;
        (void)fflush(NULL);
        (void)setrlimit(RLIMIT_CORE, &(struct rlimit){0});
        (void)prctl(PR_SET_DUMPABLE, 0);
        (void)signal(number, SIG_DFL);
        (void)sigemptyset(&only);
        (void)sigaddset(&only, number);
        (void)sigprocmask(SIG_UNBLOCK, &only, NULL);
        (void)raise(number);
    }
    exit(program_status(self));
}
