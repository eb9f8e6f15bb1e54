/* Calls that take memory or threads. */
#include <errno.h>
#include <pthread.h>
#include <stdarg.h>
#include <stddef.h>
#include <sys/mman.h>

#include "turns.h"

enum {
    MOST_BLOCKS = 1 << 14
};

atomic_long blocks_held;

/* Blocks are listed, because the C library hands out others that are freed here too. */
static void *blocks[MOST_BLOCKS];
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

static void *held(void *block) {
    pthread_mutex_lock(&lock);
    REQUIRE(blocks_held < MOST_BLOCKS);
    if (block)
        blocks[blocks_held++] = block;
    pthread_mutex_unlock(&lock);
    return block;
}

static void let_go(const void *block) {
    pthread_mutex_lock(&lock);
    long at = blocks_held - 1;
    while (at >= 0 && blocks[at] != block)
        at--;
    if (at >= 0)
        blocks[at] = blocks[--blocks_held];
    pthread_mutex_unlock(&lock);
}

static bool refuses(const char *function) {
    bool refused = is_its_turn(CALL_MEMORY, function);
    if (refused)
        errno = ENOMEM;
    return refused;
}

WRAPPED(void *, malloc, (size_t bytes)) {
    return refuses("malloc") ? NULL : held(real_malloc(bytes));
}

WRAPPED(void *, calloc, (size_t count, size_t bytes)) {
    return refuses("calloc") ? NULL : held(real_calloc(count, bytes));
}

WRAPPED(void *, aligned_alloc, (size_t alignment, size_t bytes)) {
    return refuses("aligned_alloc") ? NULL : held(real_aligned_alloc(alignment, bytes));
}

WRAPPED(void *, realloc, (void *block, size_t bytes)) {
    if (refuses("realloc"))
        return NULL;
    let_go(block);
    return held(real_realloc(block, bytes));
}

WRAPPED(void *, reallocarray, (void *block, size_t count, size_t bytes)) {
    if (refuses("reallocarray"))
        return NULL;
    let_go(block);
    return held(real_reallocarray(block, count, bytes));
}

WRAPPED(char *, strdup, (const char *string)) {
    return refuses("strdup") ? NULL : held(real_strdup(string));
}

WRAPPED(char *, strndup, (const char *string, size_t most)) {
    return refuses("strndup") ? NULL : held(real_strndup(string, most));
}

WRAPPED(int, vasprintf, (char **string, const char *format, va_list arguments)) {
    int length = refuses("vasprintf") ? -1 : real_vasprintf(string, format, arguments);
    if (length >= 0)
        (void)held(*string);
    return length;
}

WRAPPED(char *, realpath, (const char *path, char *room)) {
    char *resolved = refuses("realpath") ? NULL : real_realpath(path, room);
    return room ? resolved : held(resolved);
}

WRAPPED(void, free, (void *block)) {
    let_go(block);
    real_free(block);
}

WRAPPED(void *, mmap64, (void *at, size_t bytes, int rights, int flags, int file, off_t offset)) {
    void *mapped =
        refuses("mmap") ? MAP_FAILED : real_mmap64(at, bytes, rights, flags, file, offset);
    return mapped == MAP_FAILED ? mapped : held(mapped);
}

WRAPPED(int, munmap, (void *at, size_t bytes)) {
    let_go(at);
    return real_munmap(at, bytes);
}

WRAPPED(int, pthread_create,
        (pthread_t * thread, const pthread_attr_t *how, void *(*start)(void *), void *argument)) {
    return refuses("pthread_create") ? EAGAIN : real_pthread_create(thread, how, start, argument);
}
