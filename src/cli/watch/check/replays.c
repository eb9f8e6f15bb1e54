#include "cli/watch/check/replays.h"

#include <fcntl.h>
#include <inttypes.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/machine.h"
#include "base/system.h"

enum {
    TINY_ITEMS = 2048,   /* such a launch is replayed whole at once */
    SMALL_ITEMS = 65536, /* such a launch is replayed whole if a sample shows nothing */
    /* The race detector keeps some fifty bytes for each byte of every buffer. */
    MOST_RACE_BYTES = 3 << 20,
    MOST_UNCUT_BYTES = 40 << 20,
    PROCESSOR_SECONDS = 10
};

typedef struct side_file {
    char path[PATH_MAX + 16];
} side_file;

static side_file beside(const replays *self, const char *name) {
    side_file file;
    (void)snprintf(file.path, sizeof file.path, "%s/.%s", self->folder, name);
    return file;
}

bool replays_find_oclgrind(replays *self) {
    const char *chosen = system_variable("SPILLWAY_OCLGRIND");
    if (chosen)
        return realpath(chosen, self->oclgrind) && access(self->oclgrind, X_OK) == 0;
    for (substring folder = {0}; next_word(system_variable("PATH"), ':', &folder);)
        if (path_fits(snprintf(self->oclgrind, PATH_MAX, "%.*s/oclgrind", (int)folder.length,
                               folder.start)) &&
            access(self->oclgrind, X_OK) == 0)
            return true;
    return false;
}

static bool has_at_most(const capture *launch, double items) {
    const uint64_t *global = launch->shape.global;
    return (double)global[0] * (double)global[1] * (double)global[2] <= items;
}

static bool looks_for_races(const replays *self) {
    return self->part == LEADING_GROUPS || self->with_races;
}

static _Noreturn void become_replay(const replays *self) {
    side_file log = beside(self, "log");
    char part[] = {(char)('0' + self->part), '\0'};
    /* --check-api fills the place of a check that is off. It finds nothing, since the replay's own
     * calls are sound. */
    const char *words[] = {self->oclgrind,
                           "--log",
                           log.path,
                           "--max-errors",
                           "100000",
                           "--num-threads",
                           "1",
                           "--global-mem-size",
                           "2000000000",
                           "--local-mem-size",
                           "1000000000",
                           "--constant-mem-size",
                           "1000000000",
                           "--max-wgsize",
                           "65536",
                           self->with_unset_values ? "--uninitialized" : "--check-api",
                           looks_for_races(self) ? "--data-races" : "--check-api",
                           self->helper,
                           self->path,
                           part,
                           NULL};
    sigset_t none;
    int errors = open(beside(self, "errors").path, O_WRONLY | O_CREAT | O_TRUNC, 0600);
    int nowhere = open("/dev/null", O_RDWR);
    /* An empty environment keeps out the interposer and the user's own settings of Oclgrind. */
    if (errors >= 0 && nowhere >= 0 && dup2(nowhere, STDIN_FILENO) >= 0 &&
        dup2(nowhere, STDOUT_FILENO) >= 0 && dup2(errors, STDERR_FILENO) >= 0 &&
        prctl(PR_SET_PDEATHSIG, SIGKILL) == 0 && setrlimit(RLIMIT_CORE, &(struct rlimit){0}) == 0 &&
        sigemptyset(&none) == 0 && sigprocmask(SIG_SETMASK, &none, NULL) == 0) {
        (void)setrlimit(RLIMIT_CPU, &(struct rlimit){PROCESSOR_SECONDS, PROCESSOR_SECONDS + 1});
        (void)execve(words[0], (char **)words, (char *[]){NULL});
    }
    _exit(REPLAY_NOT_RUN);
}

static void add_note(replays *self, const char *what, const char *detail) {
    json_t *item = item_create(COVERAGE, NOTE, self->launch->kernel, NULL, "%s%s", what, detail);
    self->failed |= !add_about_launch(self->items, item, self->launch);
}

static void end_launch(replays *self) {
    capture_close(self->launch);
    self->launch = NULL;
    (void)unlink(self->path);
}

static void start(replays *self, replay_scope part) {
    self->part = part;
    (void)unlink(beside(self, "log").path);
    self->process = fork();
    if (self->process == 0)
        become_replay(self);
    if (self->process < 0) {
        add_note(self, "not replayed: ", "no process could be started");
        end_launch(self);
    }
}

static spw_status open_if_idle(void *user, const char *path) {
    replays *self = user;
    if (!self->launch) {
        copy_string(self->path, sizeof self->path, path);
        self->launch = capture_open(path);
    }
    return SPW_OK;
}

static bool can_be_sampled(const launch_shape *shape) {
    for (size_t d = 0; d < 3; d++)
        if (shape->global[d] % shape->local[d] != 0)
            return false;
    return sample_groups(shape, SPREAD_GROUPS).count < group_count(shape);
}

/* Oclgrind takes the pixels of images for uninitialised, and loses track of values in functions
 * such as `sincos`. */
static void give_up_unset_values(replays *self) {
    self->with_unset_values = false;
    add_note(self, "not checked for uninitialised values: ", "Oclgrind cannot follow them in it");
}

static void start_launch(replays *self) {
    self->with_unset_values = true;
    uint64_t bytes = 0;
    for (size_t i = 0; i < self->launch->argument_count; i++) {
        const captured_argument *argument = &self->launch->arguments[i];
        bytes += is_captured_memory(argument) ? argument->bytes : 0;
        if (argument->kind == CAPTURED_IMAGE && self->with_unset_values)
            give_up_unset_values(self);
    }
    bool whole = has_at_most(self->launch, TINY_ITEMS) || !can_be_sampled(&self->launch->shape);
    self->with_races = bytes <= MOST_RACE_BYTES;
    start(self, whole ? WHOLE_LAUNCH : SPREAD_GROUPS);
}

static void note_failure(replays *self, int status, const symptoms *found) {
    char reason[HEADLINE_BYTES] = "it ended abnormally";
    ssize_t length = file_read_start(beside(self, "errors").path, reason, sizeof reason - 1);
    if (length > 0)
        reason[length] = '\0';
    reason[strcspn(reason, "\n")] = '\0';
    bool built = !WIFEXITED(status) || WEXITSTATUS(status) != REPLAY_NOT_BUILT;
    add_note(self,
             built ? "not checked to its end, as Oclgrind stopped: "
                   : "not replayed, as Oclgrind cannot build it: ",
             *found->failure ? found->failure : reason);
}

static void note_sample(replays *self, replay_scope part) {
    const launch_shape *shape = &self->launch->shape;
    phrase counts = phrase_printf("%zu of %" PRIu64 " work-groups",
                                  sample_groups(shape, part).count, group_count(shape));
    add_note(self,
             part == LEADING_GROUPS ? "sampled for races: the leading "
             : part == END_GROUPS   ? "sampled: the first and last, "
                                    : "sampled at the start, middle and end: ",
             counts.text);
}

/* The leading groups run on shortened buffers, so only a run that stayed inside them proves a race.
 */
static bool keep_races(symptoms *found) {
    size_t kept = 0;
    for (size_t i = 0; i < found->count; i++) {
        if (found->list[i].kind == OUT_OF_BOUNDS || found->list[i].kind == BARRIER) {
            found->count = 0;
            return false;
        }
        if (found->list[i].kind == RACE)
            found->list[kept++] = found->list[i];
    }
    found->count = kept;
    return true;
}

/* This function and the next two return true if they have started another replay of the launch. */
static bool retry_smaller(replays *self) {
    const launch_shape *shape = &self->launch->shape;
    bool sampled_already = self->part == WHOLE_LAUNCH && !has_at_most(self->launch, TINY_ITEMS);
    if (sampled_already && can_be_sampled(shape)) {
        note_sample(self, SPREAD_GROUPS);
    } else if (self->part <= SPREAD_GROUPS && can_be_sampled(shape)) {
        start(self, END_GROUPS);
        return true;
    } else {
        add_note(self, "not checked to its end: ", "even a small part takes Oclgrind too long");
    }
    return false;
}

static bool go_on(replays *self, const symptoms *found) {
    if (self->part == SPREAD_GROUPS && !found->count && has_at_most(self->launch, SMALL_ITEMS)) {
        start(self, WHOLE_LAUNCH);
        return true;
    }
    if (self->part != WHOLE_LAUNCH)
        note_sample(self, self->part);
    if (looks_for_races(self))
        return false;
    start(self, LEADING_GROUPS);
    return true;
}

/* The replay with shortened buffers proved nothing, so this pays for one with the whole buffers. */
static bool retry_uncut(replays *self) {
    if (self->launch->bytes > MOST_UNCUT_BYTES) {
        add_note(self,
                 "not checked for races: ", "its buffers are too large; check a smaller problem");
        return false;
    }
    self->with_races = true;
    start(self, can_be_sampled(&self->launch->shape) ? SPREAD_GROUPS : WHOLE_LAUNCH);
    return true;
}

static void conclude(replays *self, int status) {
    static symptoms found;
    log_read(beside(self, "log").path, self->launch, self->part, &found);
    bool crashed = WIFSIGNALED(status) && WTERMSIG(status) != SIGXCPU;
    if (self->with_unset_values && (*found.failure || crashed)) {
        give_up_unset_values(self);
        start(self, self->part);
        return;
    }
    bool usable = self->part != LEADING_GROUPS || keep_races(&found);
    self->failed |= !diagnose(&found, self->launch, self->items);
    bool continues = false;
    if (WIFSIGNALED(status) && WTERMSIG(status) == SIGXCPU)
        continues = retry_smaller(self);
    else if (status != 0 || *found.failure)
        note_failure(self, status, &found);
    else
        continues = usable ? go_on(self, &found) : retry_uncut(self);
    if (continues)
        return;
    self->count += !WIFEXITED(status) || WEXITSTATUS(status) == 0;
    end_launch(self);
}

void replays_advance(replays *self) {
    int status = 0;
    pid_t ended = self->launch ? waitpid(self->process, &status, WNOHANG) : 0;
    if (ended != 0)
        conclude(self, ended < 0 ? W_EXITCODE(REPLAY_NOT_RUN, 0) : status);
    while (!self->launch) {
        self->failed |= paths_visit(self->folder, CAPTURE_PREFIX "*", open_if_idle, self) != SPW_OK;
        if (!self->launch)
            return;
        start_launch(self);
    }
}

void replays_finish(replays *self) {
    sigset_t awaited;
    (void)sigemptyset(&awaited);
    (void)sigaddset(&awaited, SIGCHLD);
    (void)sigaddset(&awaited, SIGINT);
    (void)sigaddset(&awaited, SIGTERM);
    for (replays_advance(self); self->launch; replays_advance(self)) {
        int signal = sigtimedwait(&awaited, NULL, &(struct timespec){.tv_sec = 1});
        if (signal != SIGINT && signal != SIGTERM)
            continue;
        (void)kill(self->process, SIGKILL);
        (void)waitpid(self->process, NULL, 0);
        add_note(self, "interrupted: ", "this launch and the later ones were not replayed");
        end_launch(self);
        self->interrupted = true;
        return;
    }
}
