#include "base/atomic_file.h"

#include <errno.h>
#include <fcntl.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/temporary.h"

enum {
    MOST_LINKS = 40
};

/* ---- Finding the destination */

static const char *base_name(const char *path) {
    const char *slash = strrchr(path, '/');
    return slash ? slash + 1 : path;
}

/* The descriptor that a path such as /dev/stdout stands for, or -1. Behind the descriptor may be a
 * log, which must be neither replaced nor written from its start. */
static int descriptor_behind(const char *path) {
    struct stat file, own;
    if (stat(path, &file) != 0 || !S_ISREG(file.st_mode))
        return -1;
    const char *number = base_name(path);
    if ((starts_with(path, "/dev/fd/") || starts_with(path, "/proc/self/fd/")) &&
        !number[strspn(number, DIGITS)])
        return (int)strtol(number, NULL, 10);
    for (int each = STDOUT_FILENO; each <= STDERR_FILENO; each++)
        if (fstat(each, &own) == 0 && is_same_file(&own, &file))
            return each;
    return -1;
}

/* Unlike realpath, this also follows a link whose target is yet to be made. */
static bool follow_links(const char *path, char followed[PATH_MAX]) {
    if (!path_fits(snprintf(followed, PATH_MAX, "%s", path)))
        return false;
    for (int links = 0; links < MOST_LINKS; links++) {
        char target[PATH_MAX];
        ssize_t length = readlink(followed, target, sizeof target);
        if (length < 0)
            return errno == EINVAL || errno == ENOENT;
        int kept = target[0] == '/' ? 0 : (int)(base_name(followed) - followed);
        if (!path_fits(kept + (int)length))
            return false;
        memcpy(followed + kept, target, (size_t)length);
        followed[kept + length] = '\0';
    }
    errno = ELOOP;
    return false;
}

/* In a folder such as /tmp, only the owner of a file or of the folder may replace the file. */
static bool may_replace(const char *folder, const struct stat *file) {
    struct stat facts;
    uid_t user = geteuid();
    if (stat(folder, &facts) != 0)
        return false;
    errno = EPERM;
    return !(facts.st_mode & S_ISVTX) || user == 0 || user == file->st_uid || user == facts.st_uid;
}

static bool find_destination(const char *path, char destination[PATH_MAX]) {
    struct stat old;
    destination[0] = '\0';
    if (descriptor_behind(path) >= 0)
        return true;
    bool exists = stat(path, &old) == 0;
    if (!exists && (errno != ENOENT || !*path))
        return false;
    if (exists && S_ISDIR(old.st_mode)) {
        errno = EISDIR;
        return false;
    }
    /* A rename would get round the file's write protection. */
    if (exists && access(path, W_OK) != 0)
        return false;
    if (exists && !S_ISREG(old.st_mode))
        return true;
    char followed[PATH_MAX], folder[PATH_MAX], absolute[PATH_MAX];
    if (!follow_links(path, followed) || !path_beside(followed, ".", folder) ||
        access(folder, W_OK | X_OK) != 0 || (exists && !may_replace(folder, &old)))
        return false;
    /* A process may work in a folder whose parents it cannot search. */
    const char *place = realpath(folder, absolute) ? absolute : folder;
    return path_fits(snprintf(destination, PATH_MAX, "%s/%s", strcmp(place, "/") ? place : "",
                              base_name(followed)));
}

spw_status atomic_file_find(const char *path, char destination[PATH_MAX]) {
    return find_destination(path, destination) ? SPW_OK : fail_with_errno("write", path);
}

/* ---- The undo log */

typedef struct undo_entry {
    struct undo_entry *next;
    char destination[PATH_MAX];
    bool was_absent;
    struct stat facts;     /* of the old file */
    char backup[PATH_MAX]; /* "" if there was no file, or the file system has no hard links */
    int lock;              /* open if there is a backup */
    char path[];           /* as the caller gave it, for messages */
} undo_entry;

static spw_status add_entry(undo_log *self, const char *path, const char *destination,
                            bool is_temporary) {
    if (!*destination)
        return SPW_OK;
    size_t path_bytes = strlen(path) + 1;
    undo_entry *entry = calloc(1, sizeof *entry + path_bytes);
    if (!entry)
        return fail_no_memory();
    memcpy(entry->path, path, path_bytes);
    (void)snprintf(entry->destination, PATH_MAX, "%s", destination);
    entry->was_absent = is_temporary || (stat(destination, &entry->facts) != 0 && errno == ENOENT);
    char folder[PATH_MAX];
    if (!is_temporary && path_beside(destination, ".", folder))
        entry->lock = temporary_link(destination, folder, entry->backup);
    /* A signal handler may walk the list, so the entry joins it only when it is complete. */
    entry->next = self->newest;
    self->newest = entry;
    return SPW_OK;
}

spw_status undo_log_keep(undo_log *self, const char *path) {
    char destination[PATH_MAX];
    spw_status status = atomic_file_find(path, destination);
    return status ? status : add_entry(self, path, destination, false);
}

spw_status undo_log_add_temporary(undo_log *self, const atomic_file *file) {
    return add_entry(self, file->temporary, file->temporary, true);
}

static bool restore_entry(const undo_entry *entry) {
    if (entry->was_absent)
        return unlink(entry->destination) == 0 || errno == ENOENT;
    struct stat now;
    if (stat(entry->destination, &now) != 0 || !is_same_file(&now, &entry->facts))
        return entry->backup[0] && rename(entry->backup, entry->destination) == 0;
    if (entry->backup[0])
        (void)unlink(entry->backup);
    return true;
}

bool undo_log_restore(const undo_log *self) {
    bool restored = true;
    for (const undo_entry *each = self->newest; each; each = each->next)
        restored &= restore_entry(each);
    return restored;
}

bool undo_log_finish(undo_log *self, bool restore) {
    bool restored = true;
    /* The entries stay in the log meanwhile, so that a signal handler can complete the work. */
    for (const undo_entry *each = self->newest; restore && each; each = each->next)
        if (!restore_entry(each)) {
            set_message("%s; %s was written all the same", current_message(), each->path);
            restored = false;
        }
    for (undo_entry *each = atomic_exchange(&self->newest, NULL), *next; each; each = next) {
        next = each->next;
        if (each->backup[0]) {
            (void)unlink(each->backup);
            (void)close(each->lock);
        }
        free(each);
    }
    return restored;
}

/* ---- Writing */

static int open_descriptor(atomic_file *self, const char *path, bool needs_name) {
    if (!self->destination[0]) {
        int own = descriptor_behind(path);
        return own >= 0 ? fcntl(own, F_DUPFD_CLOEXEC, 0) : open(path, O_WRONLY | O_CLOEXEC);
    }
    char folder[PATH_MAX];
    int descriptor = path_beside(self->destination, ".", folder)
                         ? temporary_open(folder, 0666, needs_name, self->temporary)
                         : -1;
    struct stat old;
    self->replaces = descriptor >= 0 && stat(self->destination, &old) == 0;
    /* Some file systems have no modes, which is no reason to stop. */
    if (self->replaces)
        (void)fchmod(descriptor, old.st_mode & 0777);
    return descriptor;
}

spw_status atomic_file_open(const char *path, bool needs_name, atomic_file *self) {
    *self = (atomic_file){0};
    spw_status status = atomic_file_find(path, self->destination);
    if (!status)
        status = file_adopt(open_descriptor(self, path, needs_name), "write", path, &self->file);
    if (status)
        atomic_file_close(self);
    return status;
}

spw_status atomic_file_open_old(atomic_file *self) {
    self->keeps_contents = true;
    return self->replaces ? file_open(self->destination, &self->old) : SPW_OK;
}

static spw_status check_old_is_current(const atomic_file *self) {
    struct stat now, then;
    const bool exists = stat(self->destination, &now) == 0;
    if (self->old.name ? exists && fstat(self->old.descriptor, &then) == 0 &&
                             is_same_file(&now, &then) && !file_check_unchanged(&self->old)
                       : !exists)
        return SPW_OK;
    return fail(SPW_ERROR_FILE,
                "%s changed while it was being saved, and is left as it is now; let only one "
                "save at a time write to a file",
                self->file.name);
}

spw_status atomic_file_open_stream(atomic_file *self) {
    /* The stream is closed before the commit, which needs the file's own descriptor. */
    int copy = fcntl(self->file.descriptor, F_DUPFD_CLOEXEC, 0);
    self->stream = copy < 0 ? NULL : fdopen(copy, "w");
    if (self->stream)
        return SPW_OK;
    spw_status status = fail_with_errno("write", self->file.name);
    if (copy >= 0)
        (void)close(copy);
    return status;
}

spw_status atomic_file_reserve(atomic_file *self, uint64_t bytes) {
    errno = self->destination[0] ? posix_fallocate(self->file.descriptor, 0, (off_t)bytes) : 0;
    /* Not every file system can promise room. */
    return errno == ENOSPC || errno == EDQUOT ? fail_with_errno("write", self->file.name) : SPW_OK;
}

/* Also gives back the room that was reserved and not used. */
static bool close_stream(atomic_file *self) {
    FILE *stream = self->stream;
    if (ferror(stream) || fflush(stream) != 0)
        return false;
    if (self->destination[0]) {
        off_t end = lseek(self->file.descriptor, 0, SEEK_CUR);
        if (end < 0 || ftruncate(self->file.descriptor, end) != 0)
            return false;
    }
    self->stream = NULL;
    return fclose(stream) == 0;
}

spw_status atomic_file_seal(atomic_file *self) {
    if (self->is_spoiled)
        return fail(SPW_ERROR_FILE, "%s is not saved, since one of its outputs has failed",
                    self->file.name);
    if (self->stream && !close_stream(self))
        return fail_with_errno("write", self->file.name);
    if (self->is_sealed || !self->destination[0])
        return SPW_OK;
    spw_status status = self->replaces ? file_sync(&self->file) : SPW_OK;
    if (status)
        return status;
    /* Network file systems report a full disk when any descriptor of the file is closed. */
    int copy = fcntl(self->file.descriptor, F_DUPFD_CLOEXEC, 0);
    self->is_sealed = copy >= 0 && close(copy) == 0;
    return self->is_sealed ? SPW_OK : fail_with_errno("write", self->file.name);
}

static spw_status rename_into_place(atomic_file *self) {
    if (!self->destination[0])
        return SPW_OK;
    char folder[PATH_MAX];
    bool has_name =
        self->temporary[0] || (path_beside(self->destination, ".", folder) &&
                               temporary_give_name(self->file.descriptor, folder, self->temporary));
    if (has_name && self->keeps_contents && check_old_is_current(self))
        return SPW_ERROR_FILE;
    if (!has_name || rename(self->temporary, self->destination) != 0)
        return fail_with_errno("replace", self->file.name);
    self->temporary[0] = '\0';
    return SPW_OK;
}

spw_status atomic_files_commit(atomic_file *files, size_t count) {
    spw_status status = SPW_OK;
    for (size_t i = 0; !status && i < count; i++)
        status = atomic_file_seal(&files[i]);
    undo_log replaced = {0};
    for (size_t i = 0; !status && i < count; i++) {
        /* Nothing can fail after the last rename, so the last file needs no backup. */
        if (i + 1 < count)
            status = add_entry(&replaced, files[i].file.name, files[i].destination, false);
        if (!status)
            status = rename_into_place(&files[i]);
    }
    (void)undo_log_finish(&replaced, status != SPW_OK);
    return status;
}

void atomic_file_close(atomic_file *self) {
    if (self->stream)
        (void)fclose(self->stream);
    if (self->temporary[0])
        (void)unlink(self->temporary);
    file_close(&self->file);
    file_close(&self->old);
    *self = (atomic_file){0};
}
