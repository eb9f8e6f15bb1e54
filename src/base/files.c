#include "base/files.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/sizes.h"

spw_status fail_with_errno(const char *action, const char *name) {
    int code = errno;
    char buffer[128];
    bool no_room = code == ENOSPC || code == EDQUOT || code == EFBIG;
    set_message("cannot %s %s: %s%s", action, name, strerror_r(code, buffer, sizeof buffer),
                no_room ? "; free some space or use another disk" : "");
    errno = code;
    return SPW_ERROR_FILE;
}

static int64_t modification_time(const struct stat *facts) {
    return (int64_t)((uint64_t)facts->st_mtim.tv_sec * 1000000000u +
                     (uint64_t)facts->st_mtim.tv_nsec);
}

spw_status file_adopt(int descriptor, const char *action, const char *name, file *self) {
    if (descriptor < 0)
        return fail_with_errno(action, name);
    *self = (file){.name = strdup(name), .descriptor = descriptor};
    if (self->name)
        return SPW_OK;
    (void)close(descriptor);
    return fail_no_memory();
}

spw_status file_open(const char *path, file *self) {
    /* Without O_NONBLOCK, opening a pipe would wait for a writer. */
    int descriptor = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (descriptor < 0)
        return fail_with_errno("open", path);
    struct stat facts;
    if (fstat(descriptor, &facts) != 0 || !S_ISREG(facts.st_mode)) {
        (void)close(descriptor);
        return fail(SPW_ERROR_FILE, "cannot read %s: it is not a regular file", path);
    }
    spw_status status = file_adopt(descriptor, "open", path, self);
    self->bytes = (uint64_t)facts.st_size;
    self->modified = modification_time(&facts);
    return status;
}

spw_status file_duplicate(const file *self, file *copy) {
    spw_status status =
        file_adopt(fcntl(self->descriptor, F_DUPFD_CLOEXEC, 0), "open", self->name, copy);
    copy->bytes = self->bytes;
    copy->modified = self->modified;
    return status;
}

void file_close(file *self) {
    if (self->name)
        (void)close(self->descriptor);
    free(self->name);
    *self = (file){0};
}

spw_status file_close_checked(file *self) {
    spw_status status =
        close(self->descriptor) == 0 ? SPW_OK : fail_with_errno("write", self->name);
    free(self->name);
    *self = (file){0};
    return status;
}

static spw_status fail_as_changed(const file *self) {
    return fail(SPW_ERROR_FILE, "%s changed while it was in use; run again when it is complete",
                self->name);
}

spw_status file_read(const file *self, uint64_t offset, void *to, uint64_t bytes) {
    for (uint64_t done = 0; done < bytes;) {
        ssize_t count =
            pread(self->descriptor, (char *)to + done, bytes - done, (off_t)(offset + done));
        if (count == 0)
            return fail_as_changed(self);
        if (count < 0 && errno != EINTR)
            return fail_with_errno("read", self->name);
        done += count > 0 ? (uint64_t)count : 0;
    }
    return SPW_OK;
}

/* A negative offset means the current position, which is all that a pipe has. */
static spw_status write_all(const file *self, off_t offset, const char *from, uint64_t bytes) {
    for (uint64_t done = 0; done < bytes;) {
        ssize_t count =
            offset < 0 ? write(self->descriptor, from + done, bytes - done)
                       : pwrite(self->descriptor, from + done, bytes - done, offset + (off_t)done);
        if (count == 0)
            errno = ENOSPC;
        if (count <= 0 && errno != EINTR)
            return fail_with_errno("write", self->name);
        done += count > 0 ? (uint64_t)count : 0;
    }
    return SPW_OK;
}

spw_status file_write(const file *self, uint64_t offset, const void *from, uint64_t bytes) {
    return write_all(self, (off_t)offset, from, bytes);
}

spw_status file_append(const file *self, const void *from, uint64_t bytes) {
    return write_all(self, -1, from, bytes);
}

spw_status file_copy(const file *self, const file *from) {
    off_t read_at = 0, written = 0;
    while ((uint64_t)written < from->bytes &&
           copy_file_range(from->descriptor, &read_at, self->descriptor, &written,
                           from->bytes - (uint64_t)written, 0) > 0)
        continue;
    /* Plain reads and writes do the rest, or else fail with the true cause. */
    char *buffer = malloc(MIB);
    spw_status status = buffer ? SPW_OK : fail_no_memory();
    for (uint64_t at = (uint64_t)written; !status && at < from->bytes; at += MIB) {
        const uint64_t bytes = min_u64(MIB, from->bytes - at);
        status = file_read(from, at, buffer, bytes);
        if (!status)
            status = file_write(self, at, buffer, bytes);
    }
    free(buffer);
    return status;
}

spw_status file_sync(const file *self) {
    bool synced = fdatasync(self->descriptor) == 0 || errno == EINVAL;
    return synced ? SPW_OK : fail_with_errno("write", self->name);
}

spw_status path_sync(const char *path) {
    file opened = {0};
    spw_status status = file_adopt(open(path, O_RDONLY | O_CLOEXEC), "sync", path, &opened);
    if (!status && fsync(opened.descriptor) != 0 && errno != EINVAL)
        status = fail_with_errno("write", path);
    file_close(&opened);
    return status;
}

spw_status file_check_unchanged(const file *self) {
    struct stat facts;
    if (fstat(self->descriptor, &facts) != 0)
        return fail_with_errno("examine", self->name);
    bool same =
        (uint64_t)facts.st_size == self->bytes && modification_time(&facts) == self->modified;
    return same ? SPW_OK : fail_as_changed(self);
}

spw_status file_read_whole(const char *path, uint64_t most_bytes, text *contents) {
    file source;
    spw_status status = file_open(path, &source);
    if (status)
        return status;
    if (source.bytes > most_bytes) {
        status = fail(SPW_ERROR_FILE, "%s has %s; the limit for such a file is %s", path,
                      sized(source.bytes).text, sized(most_bytes).text);
    } else {
        char *room = text_extend(contents, source.bytes);
        status = room ? file_read(&source, 0, room, source.bytes) : fail_no_memory();
    }
    file_close(&source);
    return status;
}

bool is_same_file(const struct stat *a, const struct stat *b) {
    return a->st_dev == b->st_dev && a->st_ino == b->st_ino;
}

bool file_exists(const char *path) {
    struct stat facts;
    return stat(path, &facts) == 0 && S_ISREG(facts.st_mode);
}

bool directory_exists(const char *path) {
    struct stat facts;
    return stat(path, &facts) == 0 && S_ISDIR(facts.st_mode);
}

bool directory_create(const char *path) {
    char *partial = strdup(path);
    for (char *slash = partial; slash && *slash && (slash = strchr(slash + 1, '/'));) {
        *slash = '\0';
        (void)mkdir(partial, 0700);
        *slash = '/';
    }
    free(partial);
    return mkdir(path, 0700) == 0 || directory_exists(path);
}

void path_directory(const char *path, text *directory) {
    const char *slash = strrchr(path, '/');
    text_append(directory, slash ? path : ".", slash && slash > path ? (size_t)(slash - path) : 1);
}

bool path_beside(const char *path, const char *name, char result[PATH_MAX]) {
    const char *slash = strrchr(path, '/');
    int kept = slash ? (int)(slash + 1 - path) : 0;
    return path_fits(snprintf(result, PATH_MAX, "%.*s%s", kept, path, name));
}

char *path_resolve(const char *path) {
    return realpath(path, NULL);
}

bool path_fits(int length) {
    if (length >= 0 && length < PATH_MAX)
        return true;
    errno = ENAMETOOLONG;
    return false;
}
