#include "cli/job/checkpoint/folder.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/atomic_file.h"

/* Network file systems lock files between machines, but not folders. */
#define LOCK_NAME ".spillway-lock"

static const char *const slot_prefixes[] = {"checkpoint-a.", "checkpoint-b."};

static outcome check_fits(const checkpoint_folder *self, int length) {
    return path_fits(length) ? SUCCESS : check_base(fail_with_errno("write in", self->path));
}

outcome folder_path(const checkpoint_folder *self, const char *name, char path[PATH_MAX]) {
    return check_fits(self, snprintf(path, PATH_MAX, "%s/%s", self->path, name));
}

outcome folder_array_path(const checkpoint_folder *self, unsigned slot, const char *array,
                          char path[PATH_MAX]) {
    return check_fits(
        self, snprintf(path, PATH_MAX, "%s/%s%s.npy", self->path, slot_prefixes[slot], array));
}

bool folder_owns(const checkpoint_folder *self, const char *destination) {
    const char *name = after_prefix(destination, self->absolute);
    if (!name || *name++ != '/' || strchr(name, '/'))
        return false;
    return same_string(name, MANIFEST_NAME) || same_string(name, LOCK_NAME) ||
           starts_with(name, slot_prefixes[0]) || starts_with(name, slot_prefixes[1]);
}

/* Unlike directory_create, this leaves the permissions to the umask, as for any output. */
static outcome make_folder(checkpoint_folder *self) {
    char part[PATH_MAX];
    outcome result = folder_path(self, "", part);
    for (char *slash = part; !result && (slash = strchr(slash + 1, '/'));) {
        *slash = '\0';
        bool is_made = mkdir(part, 0777) == 0;
        if (!is_made && errno != EEXIST && !directory_exists(part))
            result = check_base(fail_with_errno("make the folder", part));
        self->is_new |= is_made;
        *slash = '/';
    }
    if (!result && !directory_exists(self->path))
        return say_error(WRONG_COMMAND, "--checkpoint %s: that is no folder", self->path);
    if (!result && !realpath(self->path, self->absolute))
        return check_base(fail_with_errno("find", self->path));
    return result;
}

static bool is_still_named(const file *lock) {
    struct stat held, named;
    return fstat(lock->descriptor, &held) == 0 && stat(lock->name, &named) == 0 &&
           is_same_file(&held, &named);
}

/* The lock ends with the process, so the file that a kill leaves behind hinders nobody. */
static outcome take_lock(checkpoint_folder *self) {
    char path[PATH_MAX];
    outcome result = folder_path(self, LOCK_NAME, path);
    if (!result)
        result = check_base(
            file_adopt(open(path, O_RDWR | O_CREAT | O_CLOEXEC, 0666), "write", path, &self->lock));
    if (result)
        return result;
    struct flock all = {.l_type = F_WRLCK, .l_whence = SEEK_SET};
    bool is_locked = fcntl(self->lock.descriptor, F_OFD_SETLK, &all) == 0;
    if (!is_locked && errno != EAGAIN && errno != EACCES) {
        say("note: %s cannot be locked (%s), so make sure that no other run uses it", self->path,
            strerror(errno));
        return SUCCESS;
    }
    /* A run that was just ending may have removed the file since it was opened. */
    if (is_locked && is_still_named(&self->lock))
        return SUCCESS;
    file_close(&self->lock);
    return say_error(FAILURE, "another run is using %s; wait for it, or choose another folder",
                     self->path);
}

outcome folder_open(checkpoint_folder *self, const char *path) {
    *self = (checkpoint_folder){.path = path};
    outcome result = make_folder(self);
    return result ? result : take_lock(self);
}

void folder_close(checkpoint_folder *self) {
    if (self->lock.name)
        (void)unlink(self->lock.name);
    file_close(&self->lock);
    if (self->is_new)
        (void)rmdir(self->path);
}

outcome folder_commit(const checkpoint_folder *self, const char *manifest) {
    char path[PATH_MAX];
    outcome result = folder_path(self, MANIFEST_NAME, path);
    if (result)
        return result;
    atomic_file replacement;
    spw_status status = atomic_file_open(path, false, &replacement);
    if (!status)
        status = file_append(&replacement.file, manifest, strlen(manifest));
    if (!status)
        status = file_append(&replacement.file, "\n", 1);
    if (!status)
        status = file_sync(&replacement.file);
    if (!status)
        status = path_sync(self->path);
    if (!status)
        status = atomic_files_commit(&replacement, 1);
    atomic_file_close(&replacement);
    return check_base(status ? status : path_sync(self->path));
}
