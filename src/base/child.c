#include "base/child.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <spawn.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/files.h"
#include "base/sizes.h"
#include "base/system.h"

enum {
    CHILD_DESCRIPTORS = ANSWER_DESCRIPTOR + 1,
    MOST_POLL_MILLISECONDS = 10,
    MOST_READS = 256,
    LOG_BYTES = 1 << 16,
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

/* The reading end of a pipe from the child. */
typedef struct child_pipe {
    int end;
    text *taken;
    size_t kept_bytes; /* at least this many of the last bytes are kept */
} child_pipe;

/* The reads are counted, so that a child that prints without end still runs out of time. */
static void drain(const child_pipe *self) {
    char bytes[4096];
    text *taken = self->taken;
    struct pollfd waiting = {self->end, POLLIN, 0};
    for (int reads = 0; reads < MOST_READS && poll(&waiting, 1, 0) > 0; reads++) {
        ssize_t length = read(self->end, bytes, sizeof bytes);
        if (length <= 0)
            return;
        text_append(taken, bytes, (size_t)length);
        if (taken->length / 2 > self->kept_bytes) {
            memmove(taken->bytes, taken->bytes + taken->length - self->kept_bytes,
                    self->kept_bytes + 1);
            taken->length = self->kept_bytes;
        }
    }
}

/* A pipe may stay open after the child has ended, if a driver started a program that inherited it.
 * A caller that ignores SIGCHLD gets no status, which leaves the last fields of `end` at 0. */
static bool wait_for(pid_t child, const child_pipe *pipes, size_t pipe_count, double seconds,
                     child_end *end) {
    double deadline = system_seconds() + seconds;
    for (int pause = 1;; pause += pause < MOST_POLL_MILLISECONDS) {
        int status = 0;
        struct rusage used = {0};
        bool ended = wait4(child, &status, WNOHANG, &used) != 0;
        for (size_t i = 0; i < pipe_count; i++)
            drain(&pipes[i]);
        if (ended) {
            end->signal = WIFSIGNALED(status) ? WTERMSIG(status) : 0;
            end->code = WIFEXITED(status) ? WEXITSTATUS(status) : 0;
            end->processor_seconds = (double)(used.ru_utime.tv_sec + used.ru_stime.tv_sec) +
                                     1e-6 * (double)(used.ru_utime.tv_usec + used.ru_stime.tv_usec);
        }
        if (ended || system_seconds() > deadline)
            return ended;
        (void)poll(NULL, 0, pause);
    }
}

/* Waits for the child, and kills it after `seconds`. */
static child_end see_out(pid_t child, const child_pipe *pipes, size_t pipe_count, double seconds) {
    child_end end = {0};
    bool has_ended = wait_for(child, pipes, pipe_count, seconds, &end);
    if (!has_ended && kill(child, SIGKILL) == 0)
        (void)wait_for(child, pipes, pipe_count, SECONDS_TO_DIE, &end);
    end.timed_out = !has_ended;
    return end;
}

/* The log goes through a pipe, because a limit on the size of files would cut it short. */
spw_status child_run(const char *const *words, double seconds, text *answers, text *log,
                     child_end *end) {
    int answering[2] = {-1, -1}, printing[2] = {-1, -1};
    pid_t child = 0;
    int error = pipe2(answering, O_CLOEXEC) != 0 || pipe2(printing, O_CLOEXEC) != 0
                    ? errno
                    : spawn(words, (int[]){-1, printing[1], printing[1], answering[1]}, &child);
    const child_pipe pipes[] = {{answering[0], answers, SIZE_MAX}, {printing[0], log, LOG_BYTES}};
    if (!error)
        *end = see_out(child, pipes, COUNT_OF(pipes), seconds);
    const int ends[] = {answering[0], answering[1], printing[0], printing[1]};
    for (size_t i = 0; i < COUNT_OF(ends); i++)
        if (ends[i] >= 0)
            (void)close(ends[i]);
    bool ran_short = error == EAGAIN || error == ENOMEM || error == EMFILE || error == ENFILE;
    if (error)
        return fail(SPW_ERROR_FILE, "cannot start %s: %s%s", words[0], strerror(error),
                    ran_short ? "" : "; build or install Spillway again");
    return log->failed ? fail_no_memory() : text_status(answers);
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
        *end = see_out(child, NULL, 0, seconds);
        status = read_back(&streams[STDOUT_FILENO], output);
    }
    if (!status)
        status = read_back(&streams[STDERR_FILENO], log);
    for (size_t i = 0; i < COUNT_OF(streams); i++)
        file_close(&streams[i]);
    return status;
}
