/* Calls that open, read or write files. */
#include <errno.h>
#include <fcntl.h>
#include <stdarg.h>
#include <stdio.h>
#include <unistd.h>

#include "turns.h"

static bool refuses(const char *function, int code) {
    bool refused = is_its_turn(CALL_FILE, function);
    if (refused)
        errno = code;
    return refused;
}

WRAPPED(int, open64, (const char *path, int flags, ...)) {
    va_list arguments;
    va_start(arguments, flags);
    bool creates = flags & O_CREAT || (flags & O_TMPFILE) == O_TMPFILE;
    mode_t mode = creates ? va_arg(arguments, mode_t) : 0;
    va_end(arguments);
    return refuses("open", EMFILE) ? -1 : real_open64(path, flags, mode);
}

/* A call that succeeds does only a part of what is large, as the system may. */
static size_t part_of(size_t bytes) {
    return bytes > 4096 ? bytes - 100 : bytes;
}

WRAPPED(ssize_t, pread64, (int file, void *to, size_t bytes, off_t offset)) {
    return refuses("pread", EIO) ? -1 : real_pread64(file, to, bytes, offset);
}

WRAPPED(ssize_t, write, (int file, const void *from, size_t bytes)) {
    return refuses("write", ENOSPC) ? -1 : real_write(file, from, part_of(bytes));
}

WRAPPED(ssize_t, pwrite64, (int file, const void *from, size_t bytes, off_t offset)) {
    return refuses("pwrite", ENOSPC) ? -1 : real_pwrite64(file, from, bytes, offset);
}

WRAPPED(int, ftruncate64, (int file, off_t bytes)) {
    return refuses("ftruncate", EFBIG) ? -1 : real_ftruncate64(file, bytes);
}

WRAPPED(int, posix_fallocate64, (int file, off_t offset, off_t bytes)) {
    return refuses("fallocate", ENOSPC) ? ENOSPC : real_posix_fallocate64(file, offset, bytes);
}

/* Nothing here has to survive a power cut, and the disk would set the pace. */
WRAPPED(int, fdatasync, (int file)) {
    (void)file;
    return refuses("fdatasync", EIO) ? -1 : 0;
}

WRAPPED(int, linkat, (int from_folder, const char *from, int to_folder, const char *to, int how)) {
    return refuses("linkat", ENOSPC) ? -1 : real_linkat(from_folder, from, to_folder, to, how);
}

WRAPPED(int, rename, (const char *from, const char *to)) {
    return refuses("rename", ENOSPC) ? -1 : real_rename(from, to);
}

static ssize_t write_stream(void *stream, const char *from, size_t bytes) {
    return refuses("write to a stream", ENOSPC) ? 0 : (ssize_t)fwrite(from, 1, bytes, stream);
}

static int close_stream(void *stream) {
    return fclose(stream) != 0 || refuses("fclose", ENOSPC) ? EOF : 0;
}

/* A stream's writes happen inside the C library, so another stream is put in front of it. */
WRAPPED(FILE *, fdopen, (int file, const char *mode)) {
    FILE *stream = refuses("fdopen", ENOMEM) ? NULL : real_fdopen(file, mode);
    if (stream)
        REQUIRE(setvbuf(stream, NULL, _IONBF, 0) == 0);
    const cookie_io_functions_t functions = {.write = write_stream, .close = close_stream};
    return stream ? fopencookie(stream, mode, functions) : NULL;
}
