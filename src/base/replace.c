#include "base/replace.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdatomic.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

/* A temporary file is named PREFIX, the boot id, a part of its own, and SUFFIX. */
#define PREFIX ".spillway-"
#define SUFFIX ".tmp"
#define FOLDER_SUFFIX ".d"

enum {
    BOOT_ID_LETTERS = 8,
    MOST_LINKS = 40,
    MOST_NAMES_TRIED = 100,
    REMEMBERED_FOLDERS = 251,
    SECONDS_IN_A_WEEK = 7 * 24 * 60 * 60
};

static bool fits_a_path(int length) {
    if (length >= 0 && length < PATH_MAX)
        return true;
    errno = ENAMETOOLONG;
    return false;
}

static const char *base_name(const char *path) {
    const char *slash = strrchr(path, '/');
    return slash ? slash + 1 : path;
}

static bool find_folder(const char *path, char folder[PATH_MAX]) {
    return fits_a_path(snprintf(folder, PATH_MAX, "%.*s.", (int)(base_name(path) - path), path));
}

static bool is_same_file(const struct stat *a, const struct stat *b) {
    return a->st_dev == b->st_dev && a->st_ino == b->st_ino;
}

/* The descriptor that a path such as /dev/stdout stands for, or -1. Behind the descriptor may be a
 * log, which must be neither replaced nor written from its start. */
static int descriptor_behind(const char *path) {
    struct stat file, own;
    if (stat(path, &file) != 0 || !S_ISREG(file.st_mode))
        return -1;
    const char *number = base_name(path);
    if (!strncmp(path, "/dev/fd/", 8) || !strncmp(path, "/proc/self/fd/", 14))
        if (!number[strspn(number, "0123456789")])
            return (int)strtol(number, NULL, 10);
    for (int each = STDOUT_FILENO; each <= STDERR_FILENO; each++)
        if (fstat(each, &own) == 0 && is_same_file(&own, &file))
            return each;
    return -1;
}

/* Unlike realpath, this also follows a link whose target is yet to be made. */
static bool follow_links(const char *path, char followed[PATH_MAX]) {
    if (!fits_a_path(snprintf(followed, PATH_MAX, "%s", path)))
        return false;
    for (int links = 0; links < MOST_LINKS; links++) {
        char target[PATH_MAX];
        ssize_t length = readlink(followed, target, sizeof target);
        if (length < 0)
            return errno == EINVAL || errno == ENOENT;
        int kept = target[0] == '/' ? 0 : (int)(base_name(followed) - followed);
        if (!fits_a_path(kept + (int)length))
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

bool destination_find(const char *path, char destination[PATH_MAX]) {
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
    if (!follow_links(path, followed) || !find_folder(followed, folder) ||
        access(folder, W_OK | X_OK) != 0 || (exists && !may_replace(folder, &old)))
        return false;
    /* A process may work in a folder whose parents it cannot search. */
    const char *place = realpath(folder, absolute) ? absolute : folder;
    return fits_a_path(snprintf(destination, PATH_MAX, "%s/%s", strcmp(place, "/") ? place : "",
                                base_name(followed)));
}

/* The lock is on a byte that no file has, where it hinders no reader or writer. Owners share the
 * lock, and whoever removes the file needs it alone. */
static bool lock(int descriptor, short type) {
    struct flock byte = {
        .l_type = type, .l_whence = SEEK_SET, .l_start = (off_t)1 << 62, .l_len = 1};
    return fcntl(descriptor, F_OFD_SETLK, &byte) == 0;
}

/* Processes with one boot id share a kernel, and so see each other's locks on any file system. */
static void read_boot_id(char id[BOOT_ID_LETTERS + 1]) {
    int file = open("/proc/sys/kernel/random/boot_id", O_RDONLY | O_CLOEXEC);
    id[file >= 0 && read(file, id, BOOT_ID_LETTERS) == BOOT_ID_LETTERS ? BOOT_ID_LETTERS : 0] =
        '\0';
    if (file >= 0)
        (void)close(file);
}

static bool is_temporary_name(const char *name) {
    size_t length = strlen(name);
    return length > strlen(PREFIX SUFFIX) && !strncmp(name, PREFIX, strlen(PREFIX)) &&
           !strcmp(name + length - strlen(SUFFIX), SUFFIX);
}

static void remove_folder(int parent, const char *name) {
    int descriptor = openat(parent, name, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    if (descriptor < 0)
        return;
    struct stat facts;
    bool is_ours = fstat(descriptor, &facts) == 0 && facts.st_uid == geteuid();
    DIR *listing = is_ours ? fdopendir(descriptor) : NULL;
    if (!listing) {
        (void)close(descriptor);
        return;
    }
    for (const struct dirent *entry; (entry = readdir(listing));)
        (void)unlinkat(descriptor, entry->d_name, 0);
    (void)closedir(listing);
    (void)unlinkat(parent, name, AT_REMOVEDIR);
}

/* Some network file systems keep each machine's locks to that machine, so a file from another
 * machine must also have lain untouched for long. */
static void remove_if_abandoned(int folder, const char *name, const char *boot_id) {
    struct stat facts;
    if (fstatat(folder, name, &facts, AT_SYMLINK_NOFOLLOW) != 0 || !S_ISREG(facts.st_mode))
        return;
    bool is_local = *boot_id && !strncmp(name + strlen(PREFIX), boot_id, BOOT_ID_LETTERS);
    if (!is_local && time(NULL) - facts.st_ctime < SECONDS_IN_A_WEEK)
        return;
    int file = openat(folder, name, O_WRONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);
    if (file < 0)
        return;
    if (lock(file, F_WRLCK)) {
        char companion[NAME_MAX + sizeof FOLDER_SUFFIX];
        (void)snprintf(companion, sizeof companion, "%s" FOLDER_SUFFIX, name);
        remove_folder(folder, companion);
        (void)unlinkat(folder, name, 0);
    }
    (void)close(file);
}

/* Listing the folder for each file would make the saving of many files quadratic. */
static bool is_first_visit(const char *folder) {
    static _Atomic uint64_t visited[REMEMBERED_FOLDERS];
    uint64_t hash = 1;
    for (; *folder; folder++)
        hash = hash * 1099511628211u + (unsigned char)*folder;
    return atomic_exchange(&visited[hash % REMEMBERED_FOLDERS], hash) != hash;
}

static void remove_abandoned(const char *folder) {
    DIR *listing = is_first_visit(folder) ? opendir(folder) : NULL;
    if (!listing)
        return;
    char boot_id[BOOT_ID_LETTERS + 1];
    read_boot_id(boot_id);
    for (const struct dirent *entry; (entry = readdir(listing));)
        if (is_temporary_name(entry->d_name))
            remove_if_abandoned(dirfd(listing), entry->d_name, boot_id);
    (void)closedir(listing);
}

static bool choose_name(const char *folder, char name[PATH_MAX]) {
    static atomic_uint serial;
    char boot_id[BOOT_ID_LETTERS + 1];
    struct timespec now = {0};
    read_boot_id(boot_id);
    (void)clock_gettime(CLOCK_MONOTONIC, &now);
    return fits_a_path(snprintf(name, PATH_MAX, "%s/" PREFIX "%s-%ld-%u-%ld" SUFFIX, folder,
                                boot_id, (long)getpid(), atomic_fetch_add(&serial, 1),
                                now.tv_nsec));
}

/* Not mkstemp, whose files ignore the umask. Until the new file is locked, another process may take
 * it for abandoned, and then another name is tried. */
static int open_named(const char *folder, mode_t mode, char name[PATH_MAX]) {
    for (int tries = 0; tries < MOST_NAMES_TRIED && choose_name(folder, name); tries++) {
        int descriptor = open(name, O_CREAT | O_EXCL | O_RDWR | O_CLOEXEC, mode);
        if (descriptor < 0)
            break;
        bool is_taken = !lock(descriptor, F_RDLCK) && (errno == EAGAIN || errno == EACCES);
        if (!is_taken && access(name, F_OK) == 0)
            return descriptor;
        (void)close(descriptor);
    }
    name[0] = '\0';
    return -1;
}

static int open_in(const char *folder, mode_t mode, bool needs_name, char name[PATH_MAX]) {
    remove_abandoned(folder);
    name[0] = '\0';
    /* Only /proc can give a name to a file that has none. */
    int descriptor = !needs_name && access("/proc/self/fd", X_OK) == 0
                         ? open(folder, O_TMPFILE | O_RDWR | O_CLOEXEC, mode)
                         : -1;
    if (descriptor < 0)
        return open_named(folder, mode, name);
    (void)lock(descriptor, F_RDLCK);
    return descriptor;
}

int temporary_open(const char *folder, bool needs_name, char name[PATH_MAX]) {
    return open_in(folder, 0600, needs_name, name);
}

int temporary_open_beside(const char *destination, bool needs_name, char name[PATH_MAX]) {
    char folder[PATH_MAX];
    struct stat old;
    name[0] = '\0';
    int descriptor =
        find_folder(destination, folder) ? open_in(folder, 0666, needs_name, name) : -1;
    /* Some file systems have no modes, which is no reason to stop. */
    if (descriptor >= 0 && stat(destination, &old) == 0)
        (void)fchmod(descriptor, old.st_mode & 0777);
    return descriptor;
}

int destination_open(const char *path, const char *destination, char name[PATH_MAX]) {
    if (*destination)
        return temporary_open_beside(destination, false, name);
    int own = descriptor_behind(path);
    name[0] = '\0';
    return own >= 0 ? fcntl(own, F_DUPFD_CLOEXEC, 0) : open(path, O_WRONLY | O_CLOEXEC);
}

static bool link_beside(const char *source, const char *destination, char name[PATH_MAX]) {
    char folder[PATH_MAX];
    if (find_folder(destination, folder) && choose_name(folder, name) &&
        linkat(AT_FDCWD, source, AT_FDCWD, name, AT_SYMLINK_FOLLOW) == 0)
        return true;
    name[0] = '\0';
    return false;
}

bool temporary_commit(int descriptor, char name[PATH_MAX], const char *destination) {
    char handle[48];
    (void)snprintf(handle, sizeof handle, "/proc/self/fd/%d", descriptor);
    if ((!name[0] && !link_beside(handle, destination, name)) || rename(name, destination) != 0)
        return false;
    name[0] = '\0';
    return true;
}

/* A folder cannot be locked for writing, so a temporary file of nearly its name holds the lock. */
int temporary_folder_create(const char *parent, char folder[PATH_MAX]) {
    char name[PATH_MAX];
    int descriptor = temporary_open(parent, true, name);
    if (descriptor >= 0 && fits_a_path(snprintf(folder, PATH_MAX, "%s" FOLDER_SUFFIX, name)) &&
        mkdir(folder, 0700) == 0)
        return descriptor;
    int cause = errno;
    if (descriptor >= 0) {
        (void)unlink(name);
        (void)close(descriptor);
    }
    folder[0] = '\0';
    errno = cause;
    return -1;
}

void temporary_folder_remove(int lock, const char *folder) {
    char name[PATH_MAX];
    (void)snprintf(name, sizeof name, "%.*s", (int)(strlen(folder) - strlen(FOLDER_SUFFIX)),
                   folder);
    remove_folder(AT_FDCWD, folder);
    (void)unlink(name);
    (void)close(lock);
}

void backup_take(backup *self, const char *destination) {
    char folder[PATH_MAX];
    (void)snprintf(self->destination, PATH_MAX, "%s", destination);
    self->name[0] = '\0';
    /* Later the lock below would also protect an abandoned backup of the same file. */
    if (find_folder(destination, folder))
        remove_abandoned(folder);
    self->facts = (struct stat){0};
    self->was_absent = stat(destination, &self->facts) != 0 && errno == ENOENT;
    self->lock = open(destination, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
    if (self->lock < 0)
        return;
    (void)lock(self->lock, F_RDLCK);
    if (!link_beside(destination, destination, self->name))
        (void)close(self->lock);
}

bool backup_restore(const backup *self) {
    if (!self->destination[0])
        return true;
    if (self->was_absent)
        return unlink(self->destination) == 0 || errno == ENOENT;
    struct stat now;
    if (stat(self->destination, &now) != 0 || !is_same_file(&now, &self->facts))
        return self->name[0] && rename(self->name, self->destination) == 0;
    if (self->name[0])
        (void)unlink(self->name);
    return true;
}

void backup_drop(backup *self) {
    if (self->name[0]) {
        (void)unlink(self->name);
        (void)close(self->lock);
    }
    self->destination[0] = self->name[0] = '\0';
}
