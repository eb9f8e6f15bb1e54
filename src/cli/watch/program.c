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

#include "base/libraries.h"
#include "base/machine.h"
#include "base/system.h"
#include "base/temporary.h"
#include "cli/job/signals.h"

enum {
    NOT_EXECUTABLE = 126,
    NOT_FOUND = 127,
    SIGNAL_STATUS_BASE = 128,
    TICK_NANOSECONDS = 100 * 1000 * 1000
};

outcome program_set(const char *name, const char *value) {
    return (value ? setenv(name, value, 1) : unsetenv(name)) == 0 ? SUCCESS : say_no_memory();
}

static outcome add_to_list(const char *name, const char *item, bool in_front) {
    const char *list = system_variable(name);
    char *joined = NULL;
    if (list && asprintf(&joined, "%s:%s", in_front ? item : list, in_front ? list : item) < 0)
        return say_no_memory();
    outcome result = program_set(name, list ? joined : item);
    free(joined);
    return result;
}

outcome find_own_file(const char *name, char path[PATH_MAX]) {
    char guess[PATH_MAX];
    if (!path_beside_library(spw_version(), name, guess))
        return say_error(FAILURE, "cannot tell where Spillway's library is installed");
    if (!realpath(guess, path))
        return say_error(
            FAILURE, "%s is missing; build Spillway with OpenCL headers of 2021 or later", guess);
    if (strpbrk(path, ":;"))
        return say_error(FAILURE,
                         "%s cannot stand in a search path; install Spillway in a folder "
                         "without ':' or ';' in its name",
                         path);
    return SUCCESS;
}

/* Finds the system's library of this name, and leaves `path` empty if there is none. It is also
 * empty if an outer `exec` has put its own in front. */
static void find_system_library(const char *name, char path[PATH_MAX]) {
    void *library = dlopen(name, RTLD_LAZY | RTLD_LOCAL);
    struct link_map *module;
    if (!library || dlinfo(library, RTLD_DI_LINKMAP, &module) != 0 ||
        dlsym(library, "spillway_stand_in") || !realpath(module->l_name, path))
        path[0] = '\0';
}

/* If the machine has no OpenCL loader, the program should not find the loader shim either. */
static outcome add_loader_shim(void) {
    char loader[PATH_MAX], folder[PATH_MAX];
    find_system_library("libOpenCL.so.1", loader);
    if (!loader[0])
        return SUCCESS;
    outcome result = find_own_file("spillway/loader", folder);
    if (!result)
        result = program_set(SETTING_LOADER, loader);
    return result ? result : add_to_list("LD_LIBRARY_PATH", folder, true);
}

/* The interposer gets into a program in two ways. OPENCL_LAYERS serves loaders that a program
 * brings along or opens by their path, and the loader shim serves those that ignore layers. */
static outcome add_interposer(void) {
    char interposer[PATH_MAX];
    outcome result = find_own_file("spillway/libspillway_layer.so", interposer);
    if (!result)
        result = program_set(SETTING_LAYER, interposer);
    if (!result)
        result = add_to_list("OPENCL_LAYERS", interposer, false);
    return result ? result : add_loader_shim();
}

outcome program_find_document(char **words, const char *path, file_kind kind, const char *start,
                              char destination[PATH_MAX]) {
    outcome result = find_destination(path, destination);
    char found[128] = "";
    bool is_earlier = !result && file_read_start(destination, found, sizeof found - 1) > 0 &&
                      starts_with(found, start);
    for (; !result && !is_earlier && *words; words++)
        result = check_not_replaced(*words, destination);
    return result ? result : find_document(path, kind, destination);
}

/* The folder's path is absolute, since the program may change its directory. */
static outcome make_folder(char folder[PATH_MAX], int *lock) {
    const char *parent = system_variable("TMPDIR");
    parent = parent ? parent : "/tmp";
    char absolute[PATH_MAX];
    if (realpath(parent, absolute) && (*lock = temporary_folder_create(absolute, folder)) >= 0)
        return SUCCESS;
    folder[0] = '\0';
    return say_error(FAILURE, "cannot make a folder in %s: %s; set TMPDIR to another place", parent,
                     strerror(errno));
}

static void remove_folders(const watched_program *self) {
    if (self->journals[0])
        temporary_folder_remove(self->journals_lock, self->journals);
    if (self->links[0])
        temporary_folder_remove(self->links_lock, self->links);
}

static outcome add_link(const char *folder, const char *name, const char *target) {
    char *path;
    if (asprintf(&path, "%s/%s", folder, name) < 0)
        return say_no_memory();
    outcome result =
        symlink(target, path) == 0
            ? SUCCESS
            : say_error(FAILURE, "cannot make the link %s: %s; set TMPDIR to another place", path,
                        strerror(errno));
    free(path);
    return result;
}

/* The stand-in takes the driver's names, and finds the driver under a third. Only PTX can stream,
 * and CuPy would otherwise compile its kernels to machine code. */
static outcome add_cuda_stand_in(watched_program *self) {
    char driver[PATH_MAX], stand_in[PATH_MAX];
    find_system_library("libcuda.so.1", driver);
    if (!driver[0])
        return SUCCESS;
    outcome result = find_own_file("spillway/libspillway_cuda.so", stand_in);
    if (!result)
        result = make_folder(self->links, &self->links_lock);
    if (!result && strpbrk(self->links, ":;"))
        result = say_error(FAILURE,
                           "%s cannot stand in a search path; set TMPDIR to a folder "
                           "without ':' or ';' in its name",
                           self->links);
    if (!result)
        result = add_link(self->links, CUDA_DRIVER_LINK, driver);
    if (!result)
        result = add_link(self->links, "libcuda.so.1", stand_in);
    if (!result)
        result = add_link(self->links, "libcuda.so", stand_in);
    if (!result && !system_variable("CUPY_COMPILE_WITH_PTX"))
        result = program_set("CUPY_COMPILE_WITH_PTX", "1");
    return result ? result : add_to_list("LD_LIBRARY_PATH", self->links, true);
}

static outcome start(const watched_program *self, const sigset_t *mask, pid_t *child) {
    int ends[2], cause = 0;
    /* If SIGCHLD were ignored, the program's status would be thrown away. */
    void (*inherited)(int) = signal(SIGCHLD, SIG_DFL);
    if (inherited == SIG_ERR || pipe2(ends, O_CLOEXEC) != 0 || (*child = fork()) < 0)
        return say_error(FAILURE, "cannot start a process: %s", strerror(errno));
    if (*child == 0) {
        (void)signal(SIGCHLD, inherited);
        /* SIGKILL cannot be passed on, so the program is tied to this process's life instead. */
        (void)prctl(PR_SET_PDEATHSIG, SIGKILL);
        (void)sigprocmask(SIG_SETMASK, mask, NULL);
        (void)execvp(self->words[0], self->words);
        /* The pipe closes on success, and carries errno otherwise. */
        cause = errno;
        _exit(write(ends[1], &cause, sizeof cause) < 0 ? NOT_EXECUTABLE : NOT_FOUND);
    }
    (void)close(ends[1]);
    bool failed = read(ends[0], &cause, sizeof cause) > 0;
    (void)close(ends[0]);
    if (!failed)
        return SUCCESS;
    say("error: cannot run '%s': %s", self->words[0], strerror(cause));
    remove_folders(self);
    exit(cause == ENOENT ? NOT_FOUND : NOT_EXECUTABLE);
}

/* A signal from the terminal has reached the program already, except the hang-up that only a
 * session's leader gets. */
static bool should_pass_on(const siginfo_t *signal, pid_t child) {
    if (signal->si_code == SI_USER || signal->si_code == SI_QUEUE)
        return signal->si_pid != child;
    return signal->si_signo == SIGHUP && getsid(0) == getpid();
}

static outcome await(watched_program *self, pid_t child, const sigset_t *blocked) {
    pid_t ended;
    do {
        self->meanwhile(self->user);
        siginfo_t signal;
        if (sigtimedwait(blocked, &signal, &(struct timespec){.tv_nsec = TICK_NANOSECONDS}) > 0 &&
            should_pass_on(&signal, child))
            (void)kill(child, signal.si_signo);
    } while ((ended = waitpid(child, &self->wait_status, WNOHANG)) == 0);
    self->seconds = system_seconds() - self->start_seconds;
    return ended < 0 ? say_error(FAILURE, "lost track of the program: %s", strerror(errno))
                     : SUCCESS;
}

outcome program_watch(watched_program *self) {
    sigset_t blocked, before;
    pid_t child = 0;
    journal *journals = NULL;
    outcome result = occupy_closed_streams(false);
    if (!result)
        result = add_interposer();
    /* Faults stay unblocked, as do the signals that stop a job, which both processes receive. */
    static const int left_alone[] = {SIGTSTP, SIGTTIN, SIGTTOU, SIGSEGV, SIGBUS, SIGFPE, SIGILL};
    (void)sigfillset(&blocked);
    for (size_t i = 0; i < COUNT_OF(left_alone); i++)
        (void)sigdelset(&blocked, left_alone[i]);
    (void)sigprocmask(SIG_BLOCK, &blocked, &before);
    if (!result)
        result = make_folder(self->journals, &self->journals_lock);
    if (!result)
        result = program_set(SETTING_JOURNALS, self->journals);
    if (!result && self->covers_cuda)
        result = add_cuda_stand_in(self);
    self->start_seconds = system_seconds();
    if (!result)
        result = start(self, &before, &child);
    if (!result)
        result = await(self, child, &blocked);
    if (!result && self->afterwards)
        self->afterwards(self->user);
    if (!result)
        result = journals_load(self->journals, &journals);
    if (!result)
        result = self->conclude(self->user, journals);
    journals_free(journals);
    remove_folders(self);
    return result;
}

int program_status(const watched_program *self) {
    return WIFSIGNALED(self->wait_status) ? SIGNAL_STATUS_BASE + WTERMSIG(self->wait_status)
                                          : WEXITSTATUS(self->wait_status);
}

void program_share_failure(const watched_program *self) {
    if (program_status(self) == 0)
        return;
    if (!WIFSIGNALED(self->wait_status))
        exit(program_status(self));
    (void)fflush(NULL);
    /* A core file of this process would replace the program's. */
    (void)setrlimit(RLIMIT_CORE, &(struct rlimit){0});
    (void)prctl(PR_SET_DUMPABLE, 0);
    signals_die_by(WTERMSIG(self->wait_status));
}
