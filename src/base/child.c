#include "base/child.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <spawn.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/system.h"

enum {
    POLL_MILLISECONDS = 10,
    /* A process that hangs inside a kernel module outlives even SIGKILL. */
    SECONDS_TO_DIE = 2
};

static int spawn(const char *const *words, int answers, pid_t *child) {
    posix_spawn_file_actions_t actions;
    int error = posix_spawn_file_actions_init(&actions);
    if (error)
        return error;
    error = posix_spawn_file_actions_adddup2(&actions, answers, ANSWER_DESCRIPTOR);
    for (int standard = 0; !error && standard <= STDERR_FILENO; standard++)
        error = posix_spawn_file_actions_addopen(&actions, standard, "/dev/null", O_RDWR, 0);
    if (!error)
        error = posix_spawn(child, words[0], &actions, NULL, (char *const *)words, environ);
    (void)posix_spawn_file_actions_destroy(&actions);
    return error;
}

static void take_answers(int pipe_end, text *answers) {
    char bytes[4096];
    struct pollfd waiting = {pipe_end, POLLIN, 0};
    ssize_t length;
    while (poll(&waiting, 1, 0) > 0 && (length = read(pipe_end, bytes, sizeof bytes)) > 0)
        text_append(answers, bytes, (size_t)length);
}

/* The pipe may stay open after the child has ended, if a driver started a program that inherited
 * it. A caller that ignores SIGCHLD gets no status, which leaves `status` as it was. */
static bool wait_for(pid_t child, int pipe_end, double seconds, text *answers, int *status) {
    double deadline = system_seconds() + seconds;
    for (;;) {
        bool ended = waitpid(child, status, WNOHANG) != 0;
        take_answers(pipe_end, answers);
        if (ended || system_seconds() > deadline)
            return ended;
        (void)poll(NULL, 0, POLL_MILLISECONDS);
    }
}

spw_status child_run(const char *const *words, double seconds, text *answers, child_end *end) {
    int ends[2], status = 0;
    if (pipe2(ends, O_CLOEXEC) != 0)
        return fail(SPW_ERROR_FILE, "cannot make a pipe: %s", strerror(errno));
    pid_t child = 0;
    int error = spawn(words, ends[1], &child);
    (void)close(ends[1]);
    bool timed_out = !error && !wait_for(child, ends[0], seconds, answers, &status);
    if (timed_out && kill(child, SIGKILL) == 0)
        (void)wait_for(child, ends[0], SECONDS_TO_DIE, answers, &status);
    (void)close(ends[0]);
    if (error)
        return fail(SPW_ERROR_FILE, "cannot start %s: %s; build or install Spillway again",
                    words[0], strerror(error));
    *end = (child_end){timed_out, WIFSIGNALED(status) ? WTERMSIG(status) : 0};
    return text_status(answers);
}
