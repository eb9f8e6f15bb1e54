/* The settings that come in, and the counts that go out. */
#include <fcntl.h>
#include <inttypes.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "faults.h"

fault_settings settings;
fault_counts counts;

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static int counts_file = -1;

static uint64_t *setting_named(const char *key) {
#define MATCH(name)                                                                                \
    if (!strcmp(key, #name))                                                                       \
        return &settings.name;
    FAULT_SETTINGS(MATCH)
#undef MATCH
    (void)fprintf(stderr, "SPILLWAY_FAULTS: unknown key '%s'\n", key);
    abort();
}

static void parse_settings(const char *list) {
    char key[32];
    int length;
    while (sscanf(list, "%31[^=]=%n", key, &length) == 1 && list[strlen(key)] == '=') {
        char *end;
        *setting_named(key) = strtoull(list + length, &end, 10);
        list = end + (*end == ',');
    }
}

/* Every number has the same width, so that each write covers the one before. */
static void write_counts(void) {
    char json[1024] = "{";
    size_t length = 1;
#define APPEND(name)                                                                               \
    length += (size_t)snprintf(json + length, sizeof json - length, "\"%s\":%20" PRIu64 ",",       \
                               #name, counts.name);
    FAULT_COUNTS(APPEND)
#undef APPEND
    json[length - 1] = '}';
    if (pwrite(counts_file, json, length, 0) < 0)
        perror("SPILLWAY_FAULTS_COUNTS");
}

void state_lock(void) {
    pthread_mutex_lock(&mutex);
}

void state_unlock(void) {
    if (counts_file >= 0)
        write_counts();
    pthread_mutex_unlock(&mutex);
}

void state_load(void) {
    const char *list = getenv("SPILLWAY_FAULTS"), *path = getenv("SPILLWAY_FAULTS_COUNTS");
    state_lock();
    if (list)
        parse_settings(list);
    if (path)
        counts_file = open(path, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);
    state_unlock();
}
