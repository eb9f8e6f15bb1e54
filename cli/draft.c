#include "draft.h"

#include <errno.h>
#include <fcntl.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "words.h"

enum {
    MOST_OPEN_DRAFTS = 4,
    MOST_NAMES_TRIED = 100
};

static _Atomic(const char *) temporaries[MOST_OPEN_DRAFTS];

static void replace_temporary(const char *old, const char *replacement) {
    for (size_t i = 0; i < MOST_OPEN_DRAFTS; i++)
        if (temporaries[i] == old) {
            temporaries[i] = replacement;
            return;
        }
}

void draft_remove_all(void) {
    for (size_t i = 0; i < MOST_OPEN_DRAFTS; i++) {
        const char *path = temporaries[i];
        if (path)
            (void)unlink(path);
    }
}

static outcome fail_to_write(const char *path) {
    return fail(FAILURE, "cannot write %s: %s", path, strerror(errno));
}

static bool fits_a_path(int length) {
    if (length >= 0 && length < PATH_MAX)
        return true;
    errno = ENAMETOOLONG;
    return false;
}

static bool resolve_writable_folder(const char *path, char resolved[PATH_MAX]) {
    const char *slash = strrchr(path, '/');
    char folder[PATH_MAX];
    int length = slash ? (int)(slash - path) + 1 : 0;
    return fits_a_path(snprintf(folder, sizeof folder, "%.*s.", length, path)) &&
           realpath(folder, resolved) && access(resolved, W_OK | X_OK) == 0;
}

static bool resolve_new_file(const char *path, char destination[PATH_MAX]) {
    const char *slash = strrchr(path, '/');
    char folder[PATH_MAX];
    return resolve_writable_folder(path, folder) &&
           fits_a_path(snprintf(destination, PATH_MAX, "%s/%s", folder, slash ? slash + 1 : path));
}

/* The descriptor that a path such as /dev/stdout stands for, or -1. Behind it may be a log, which
 * must be neither replaced nor written from its start. */
static int descriptor_behind(const char *path) {
    struct stat file, own;
    if (same(path, "-"))
        return STDOUT_FILENO;
    if (stat(path, &file) != 0 || !S_ISREG(file.st_mode))
        return -1;
    const char *slash = strrchr(path, '/');
    if (!strncmp(path, "/dev/fd/", 8) || !strncmp(path, "/proc/self/fd/", 14))
        if (!slash[1 + strspn(slash + 1, "0123456789")])
            return (int)strtol(slash + 1, NULL, 10);
    for (int each = STDOUT_FILENO; each <= STDERR_FILENO; each++)
        if (fstat(each, &own) == 0 && own.st_dev == file.st_dev && own.st_ino == file.st_ino)
            return each;
    return -1;
}

static bool resolve_destination(const char *path, char destination[PATH_MAX]) {
    struct stat existing;
    if (stat(path, &existing) != 0)
        return errno == ENOENT && resolve_new_file(path, destination);
    if (S_ISDIR(existing.st_mode)) {
        errno = EISDIR;
        return false;
    }
    /* A rename would get round the file's write protection. */
    if (access(path, W_OK) != 0)
        return false;
    char folder[PATH_MAX];
    return !S_ISREG(existing.st_mode) ||
           (realpath(path, destination) && resolve_writable_folder(destination, folder));
}

outcome find_destination(const char *path, char destination[PATH_MAX]) {
    destination[0] = '\0';
    return descriptor_behind(path) >= 0 || resolve_destination(path, destination)
               ? SUCCESS
               : fail_to_write(path);
}

/* Not mkstemp, whose files ignore the umask. */
static int create_temporary(draft *self) {
    int folder_length = (int)(strrchr(self->destination, '/') - self->destination);
    for (int serial = 0; serial < MOST_NAMES_TRIED; serial++) {
        if (!fits_a_path(snprintf(self->temporary, PATH_MAX, "%.*s/.spillway-%ld-%d.tmp",
                                  folder_length, self->destination, (long)getpid(), serial)))
            break;
        int descriptor = open(self->temporary, O_CREAT | O_EXCL | O_WRONLY | O_CLOEXEC, 0666);
        if (descriptor >= 0) {
            replace_temporary(NULL, self->temporary);
            return descriptor;
        }
        if (errno != EEXIST)
            break;
    }
    self->temporary[0] = '\0';
    return -1;
}

static int open_descriptor(draft *self) {
    int own = descriptor_behind(self->path);
    if (own >= 0)
        return fcntl(own, F_DUPFD_CLOEXEC, 0);
    if (!self->destination[0])
        return open(self->path, O_WRONLY | O_CLOEXEC);
    int descriptor = create_temporary(self);
    struct stat replaced;
    /* Some file systems have no modes, which is no reason to stop. */
    if (descriptor >= 0 && stat(self->destination, &replaced) == 0)
        (void)fchmod(descriptor, replaced.st_mode & 0777);
    return descriptor;
}

outcome draft_open(draft *self, const char *path) {
    *self = (draft){.path = path};
    outcome result = find_destination(path, self->destination);
    if (result)
        return result;
    self->descriptor = open_descriptor(self);
    if (self->descriptor < 0)
        return draft_fail(self);
    self->stream = fdopen(self->descriptor, "w");
    if (self->stream)
        return SUCCESS;
    result = draft_fail(self);
    (void)close(self->descriptor);
    draft_close(self);
    return result;
}

outcome draft_fail(const draft *self) {
    return fail_to_write(self->path);
}

static void forget_temporary(draft *self) {
    replace_temporary(self->temporary, NULL);
    self->temporary[0] = '\0';
}

outcome draft_reserve(draft *self, off_t bytes) {
    errno = self->temporary[0] ? posix_fallocate(self->descriptor, 0, bytes) : 0;
    /* Not every file system can promise room. */
    return errno == ENOSPC || errno == EDQUOT ? draft_fail(self) : SUCCESS;
}

static bool drop_unused_room(const draft *self) {
    off_t end = fflush(self->stream) == 0 ? lseek(self->descriptor, 0, SEEK_CUR) : -1;
    return end >= 0 && ftruncate(self->descriptor, end) == 0;
}

outcome draft_commit(draft *self) {
    FILE *stream = self->stream;
    if (self->temporary[0] && !drop_unused_room(self))
        return draft_fail(self);
    self->stream = NULL;
    if (fclose(stream) != 0 ||
        (self->temporary[0] && rename(self->temporary, self->destination) != 0))
        return draft_fail(self);
    forget_temporary(self);
    return SUCCESS;
}

void draft_close(draft *self) {
    if (self->stream)
        (void)fclose(self->stream);
    self->stream = NULL;
    if (self->temporary[0])
        (void)unlink(self->temporary);
    forget_temporary(self);
}
