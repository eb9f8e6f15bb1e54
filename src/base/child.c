#include "base/child.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <spawn.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/files.h"
#include "base/sizes.h"
#include "base/system.h"

enum {
    CHILD_DESCRIPTORS = ANSWER_DESCRIPTOR + 1,
    MOST_POLL_MILLISECONDS = 10,
    /* A process that hangs inside a kernel module outlives even SIGKILL. */
    SECONDS_TO_DIE = 2
};

/* The child's descriptor i becomes `given[i]`, or /dev/null if that is -1. A process that has
 * closed its own standard descriptors may have their numbers in `given`, so all are first moved
 * aside. */
static int spawn(const char *const *words, const int given[CHILD_DESCRIPTORS], pid_t *child) {
    posix_spawn_file_actions_t actions;
    int error = posix_spawn_file_actions_init(&actions), moved[CHILD_DESCRIPTORS];
    if (error)
        return error;
    for (int i = 0; i < CHILD_DESCRIPTORS; i++) {
        moved[i] = given[i] < 0 ? -1 : fcntl(given[i], F_DUPFD_CLOEXEC, CHILD_DESCRIPTORS);
        if (!error)
            error = given[i] < 0
                        ? posix_spawn_file_actions_addopen(&actions, i, "/dev/null", O_RDWR, 0)
                    : moved[i] < 0 ? errno
                                   : posix_spawn_file_actions_adddup2(&actions, moved[i], i);
    }
    if (!error)
        error = posix_spawn(child, words[0], &actions, NULL, (char *const *)words, environ);
    for (int i = 0; i < CHILD_DESCRIPTORS; i++)
        if (moved[i] >= 0)
            (void)close(moved[i]);
    (void)posix_spawn_file_actions_destroy(&actions);
    return error;
}

static void take_answers(int pipe_end, text *answers) {
    char bytes[4096];
    struct pollfd waiting = {pipe_end, POLLIN, 0};
    ssize_t length;
    while (pipe_end >= 0 && poll(&waiting, 1, 0) > 0 &&
           (length = read(pipe_end, bytes, sizeof bytes)) > 0)
        text_append(answers, bytes, (size_t)length);
}

/* The pipe may stay open after the child has ended, if a driver started a program that inherited
 * it. A caller that ignores SIGCHLD gets no status, which leaves `status` as it was. */
static bool wait_for(pid_t child, int pipe_end, double seconds, text *answers, int *status) {
    double deadline = system_seconds() + seconds;
    for (int pause = 1;; pause += pause < MOST_POLL_MILLISECONDS) {
        bool ended = waitpid(child, status, WNOHANG) != 0;
        take_answers(pipe_end, answers);
        if (ended || system_seconds() > deadline)
            return ended;
        (void)poll(NULL, 0, pause);
    }
}

/* Waits for the child, and kills it after `seconds`. Without a pipe, `pipe_end` is -1. */
static child_end see_out(pid_t child, int pipe_end, double seconds, text *answers) {
    int status = 0;
    bool timed_out = !wait_for(child, pipe_end, seconds, answers, &status);
    if (timed_out && kill(child, SIGKILL) == 0)
        (void)wait_for(child, pipe_end, SECONDS_TO_DIE, answers, &status);
    return (child_end){timed_out, WIFSIGNALED(status) ? WTERMSIG(status) : 0,
                       WIFEXITED(status) ? WEXITSTATUS(status) : 0};
}

spw_status child_run(const char *const *words, double seconds, text *answers, child_end *end) {
    int ends[2];
    if (pipe2(ends, O_CLOEXEC) != 0)
        return fail(SPW_ERROR_FILE, "cannot make a pipe: %s", strerror(errno));
    pid_t child = 0;
    int error = spawn(words, (int[]){-1, -1, -1, ends[1]}, &child);
    (void)close(ends[1]);
    if (!error)
        *end = see_out(child, ends[0], seconds, answers);
    (void)close(ends[0]);
    if (error)
        return fail(SPW_ERROR_FILE, "cannot start %s: %s; build or install Spillway again",
                    words[0], strerror(error));
    return text_status(answers);
}

static spw_status read_back(const file *written, text *contents) {
    struct stat facts;
    if (fstat(written->descriptor, &facts) != 0)
        return fail_with_errno("read", written->name);
    uint64_t bytes = (uint64_t)facts.st_size;
    if (bytes > GIB)
        return fail(SPW_ERROR_FILE, "%s is larger than %s", written->name, sized(GIB).text);
    char *room = text_extend(contents, bytes);
    return room ? file_read(written, 0, room, bytes) : fail_no_memory();
}

/* Files in memory take the place of pipes, so neither side can block the other or get SIGPIPE. */
spw_status child_filter(const char *const *words, double seconds, const char *input, text *output,
                        text *log, child_end *end) {
    static const char *const names[] = {"a child's input", "a child's output", "a child's log"};
    file streams[COUNT_OF(names)] = {{0}};
    int given[CHILD_DESCRIPTORS] = {[ANSWER_DESCRIPTOR] = -1};
    spw_status status = SPW_OK;
    for (size_t i = 0; !status && i < COUNT_OF(streams); i++) {
        given[i] = memfd_create("spillway", MFD_CLOEXEC);
        status = file_adopt(given[i], "create", names[i], &streams[i]);
    }
    if (!status)
        status = file_write(&streams[STDIN_FILENO], 0, input, strlen(input));
    pid_t child = 0;
    int error = status ? 0 : spawn(words, given, &child);
    if (error)
        status = fail(SPW_ERROR_FILE, "cannot start %s: %s", words[0], strerror(error));
    if (!status) {
        *end = see_out(child, -1, seconds, NULL);
        status = read_back(&streams[STDOUT_FILENO], output);
    }
    if (!status)
        status = read_back(&streams[STDERR_FILENO], log);
    for (size_t i = 0; i < COUNT_OF(streams); i++)
        file_close(&streams[i]);
    return status;
}
