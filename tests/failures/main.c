/*     fail_in_turn library|command memory|device|file|cache [FIRST_TURN]
 *
 * `cache` fails file calls too, in runs that start with an empty compile cache. */
#include <dirent.h>
#include <ftw.h>
#include <spillway.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "runs.h"
#include "turns.h"

enum {
    SKIPPED = 77,
    LEAST_FAILED_RUNS = 3
};

static call_kind failing_kind;
static atomic_long calls, failing_call;
static atomic_bool is_paused;
static const char *_Atomic failed_function;

bool is_its_turn(call_kind kind, const char *function) {
    if (kind != failing_kind || is_paused || ++calls != failing_call)
        return false;
    failed_function = function;
    return true;
}

void turns_pause(bool paused) {
    is_paused = paused;
}

_Noreturn void give_up(const char *condition, const char *file, int line) {
    (void)printf("%s:%d: false: %s\nturn %ld failed %s; the latest message is: %s\n", file, line,
                 condition, (long)failing_call, failed_function ? failed_function : "nothing",
                 spw_error_message());
    (void)fflush(stdout);
    _exit(EXIT_FAILURE);
}

static long count_entries(const char *folder, const char *prefix) {
    DIR *listing = opendir(folder);
    long count = 0;
    REQUIRE(listing);
    for (const struct dirent *entry; (entry = readdir(listing)) != NULL;)
        count += !strncmp(entry->d_name, prefix, strlen(prefix));
    REQUIRE(closedir(listing) == 0);
    return count;
}

static int remove_entry(const char *path, const struct stat *facts, int type, struct FTW *place) {
    (void)facts;
    (void)type;
    (void)place;
    return remove(path);
}

static void remove_tree(const char *folder) {
    REQUIRE(nftw(folder, remove_entry, 8, FTW_DEPTH | FTW_PHYS) == 0);
}

static bool has_cpu_device(void) {
    spw_device_list *list = NULL;
    bool found = false;
    REQUIRE(spw_device_list_create(&list) == SPW_OK);
    for (size_t i = 0; spw_device_list_get(list, i); i++)
        found |= spw_device_list_get(list, i)->type == SPW_DEVICE_CPU;
    spw_device_list_destroy(list);
    return found;
}

/* Returns whether the run succeeded. Turn 0 fails nothing. */
static bool take_turn(bool (*run)(void), long turn) {
    long blocks = blocks_held, objects = objects_held, files = count_entries("/proc/self/fd", "");
    calls = 0;
    failing_call = turn;
    failed_function = NULL;
    bool succeeded = run();
    REQUIRE(succeeded || failed_function);
    REQUIRE(blocks_held == blocks);
    REQUIRE(objects_held == objects);
    REQUIRE(count_entries("/proc/self/fd", "") == files);
    REQUIRE(count_entries(".", ".spillway") + count_entries("cache", ".spillway") == 0);
    return succeeded;
}

static void take_turns(bool (*run)(void), long first, bool empties_cache) {
    /* The first run loads the driver, which stays, and fills the cache. */
    REQUIRE(run());
    long failures = 0, turn = first;
    for (bool failed_a_call = true; failed_a_call;) {
        if (empties_cache) {
            remove_tree("cache");
            REQUIRE(mkdir("cache", 0700) == 0);
        }
        failures += !take_turn(run, turn++);
        failed_a_call = failed_function != NULL;
        /* Whatever the failure left in the cache must do no harm. */
        if (empties_cache)
            REQUIRE(take_turn(run, 0));
    }
    (void)printf("%ld turns, of which %ld ended in an error\n", turn - first, failures);
    REQUIRE(take_turn(run, 0) && (first > 1 || failures >= LEAST_FAILED_RUNS));
}

int main(int count, char **words) {
    char folder[64];
    REQUIRE(count >= 3);
    if (!has_cpu_device())
        return SKIPPED;
    /* The driver's own cache goes by the header's path, so the name stays the same. */
    (void)snprintf(folder, sizeof folder, "turns-%s-%s", words[1], words[2]);
    if (access(folder, F_OK) == 0)
        remove_tree(folder);
    REQUIRE(mkdir(folder, 0700) == 0 && chdir(folder) == 0);
    REQUIRE(!setenv("SPILLWAY_CACHE_DIR", "cache", 1) && !setenv("SPILLWAY_SCRATCH_DIR", ".", 1));
    /* Not freopen, which would take the sanitizers' reports along. */
    REQUIRE((stderr = fopen(MESSAGES, "a")) != NULL);
    failing_kind = !strcmp(words[2], "memory")   ? CALL_MEMORY
                   : !strcmp(words[2], "device") ? CALL_DEVICE
                                                 : CALL_FILE;
    runs_prepare();
    take_turns(strcmp(words[1], "command") ? run_library : run_command,
               count > 3 ? strtol(words[3], NULL, 10) : 1, !strcmp(words[2], "cache"));
    REQUIRE(chdir("..") == 0);
    remove_tree(folder);
    return 0;
}
