/* The C library's calls that take memory or threads, and those that open, read or write files. */
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdarg.h>
#include <stdio.h>
#include <sys/mman.h>
#include <unistd.h>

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

static bool refuses(call_kind kind, const char *function, int code) {
    bool refused = is_its_turn(kind, function);
    if (refused)
        errno = code;
    return refused;
}

static bool lacks_memory(const char *function) {
    return refuses(CALL_MEMORY, function, ENOMEM);
}

WRAPPED(void *, malloc, (size_t bytes)) {
    return lacks_memory("malloc") ? NULL : held(real_malloc(bytes));
}

WRAPPED(void *, calloc, (size_t count, size_t bytes)) {
    return lacks_memory("calloc") ? NULL : held(real_calloc(count, bytes));
}

WRAPPED(void *, aligned_alloc, (size_t alignment, size_t bytes)) {
    return lacks_memory("aligned_alloc") ? NULL : held(real_aligned_alloc(alignment, bytes));
}

WRAPPED(void *, realloc, (void *block, size_t bytes)) {
    if (lacks_memory("realloc"))
        return NULL;
    let_go(block);
    return held(real_realloc(block, bytes));
}

WRAPPED(void *, reallocarray, (void *block, size_t count, size_t bytes)) {
    if (lacks_memory("reallocarray"))
        return NULL;
    let_go(block);
    return held(real_reallocarray(block, count, bytes));
}

WRAPPED(char *, strdup, (const char *string)) {
    return lacks_memory("strdup") ? NULL : held(real_strdup(string));
}

WRAPPED(char *, strndup, (const char *string, size_t most)) {
    return lacks_memory("strndup") ? NULL : held(real_strndup(string, most));
}

WRAPPED(int, vasprintf, (char **string, const char *format, va_list arguments)) {
    int length = lacks_memory("vasprintf") ? -1 : real_vasprintf(string, format, arguments);
    if (length >= 0)
        (void)held(*string);
    return length;
}

WRAPPED(char *, realpath, (const char *path, char *room)) {
    char *resolved = lacks_memory("realpath") ? NULL : real_realpath(path, room);
    return room ? resolved : held(resolved);
}

WRAPPED(void, free, (void *block)) {
    let_go(block);
    real_free(block);
}

WRAPPED(void *, mmap64, (void *at, size_t bytes, int rights, int flags, int file, off_t offset)) {
    void *mapped =
        lacks_memory("mmap") ? MAP_FAILED : real_mmap64(at, bytes, rights, flags, file, offset);
    return mapped == MAP_FAILED ? mapped : held(mapped);
}

WRAPPED(int, munmap, (void *at, size_t bytes)) {
    let_go(at);
    return real_munmap(at, bytes);
}

WRAPPED(int, pthread_create,
        (pthread_t * thread, const pthread_attr_t *how, void *(*start)(void *), void *argument)) {
    return lacks_memory("pthread_create") ? EAGAIN
                                          : real_pthread_create(thread, how, start, argument);
}

WRAPPED(int, open64, (const char *path, int flags, ...)) {
    va_list arguments;
    va_start(arguments, flags);
    bool creates = flags & O_CREAT || (flags & O_TMPFILE) == O_TMPFILE;
    mode_t mode = creates ? va_arg(arguments, mode_t) : 0;
    va_end(arguments);
    return refuses(CALL_FILE, "open", EMFILE) ? -1 : real_open64(path, flags, mode);
}

/* A call that succeeds does only a part of what is large, as the system may. */
static size_t part_of(size_t bytes) {
    return bytes > 4096 ? bytes - 100 : bytes;
}

WRAPPED(ssize_t, pread64, (int file, void *to, size_t bytes, off_t offset)) {
    return refuses(CALL_FILE, "pread", EIO) ? -1 : real_pread64(file, to, bytes, offset);
}

WRAPPED(ssize_t, write, (int file, const void *from, size_t bytes)) {
    return refuses(CALL_FILE, "write", ENOSPC) ? -1 : real_write(file, from, part_of(bytes));
}

WRAPPED(ssize_t, pwrite64, (int file, const void *from, size_t bytes, off_t offset)) {
    return refuses(CALL_FILE, "pwrite", ENOSPC) ? -1 : real_pwrite64(file, from, bytes, offset);
}

WRAPPED(int, ftruncate64, (int file, off_t bytes)) {
    return refuses(CALL_FILE, "ftruncate", EFBIG) ? -1 : real_ftruncate64(file, bytes);
}

WRAPPED(int, posix_fallocate64, (int file, off_t offset, off_t bytes)) {
    return refuses(CALL_FILE, "fallocate", ENOSPC) ? ENOSPC
                                                   : real_posix_fallocate64(file, offset, bytes);
}

/* Nothing here has to survive a power cut, and the disk would set the pace. */
WRAPPED(int, fdatasync, (int file)) {
    (void)file;
    return refuses(CALL_FILE, "fdatasync", EIO) ? -1 : 0;
}

WRAPPED(int, linkat, (int from_folder, const char *from, int to_folder, const char *to, int how)) {
    return refuses(CALL_FILE, "linkat", ENOSPC)
               ? -1
               : real_linkat(from_folder, from, to_folder, to, how);
}

WRAPPED(int, rename, (const char *from, const char *to)) {
    return refuses(CALL_FILE, "rename", ENOSPC) ? -1 : real_rename(from, to);
}

static ssize_t write_stream(void *stream, const char *from, size_t bytes) {
    return refuses(CALL_FILE, "write to a stream", ENOSPC)
               ? 0
               : (ssize_t)fwrite(from, 1, bytes, stream);
}

static int close_stream(void *stream) {
    return fclose(stream) != 0 || refuses(CALL_FILE, "fclose", ENOSPC) ? EOF : 0;
}

/* A stream's writes happen inside the C library, so another stream is put in front of it. */
WRAPPED(FILE *, fdopen, (int file, const char *mode)) {
    FILE *stream = refuses(CALL_FILE, "fdopen", ENOMEM) ? NULL : real_fdopen(file, mode);
    if (stream)
        REQUIRE(setvbuf(stream, NULL, _IONBF, 0) == 0);
    const cookie_io_functions_t functions = {.write = write_stream, .close = close_stream};
    return stream ? fopencookie(stream, mode, functions) : NULL;
}
