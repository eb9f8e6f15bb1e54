#include "base/temporary.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdatomic.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#include "base/files.h"
#include "base/machine.h"
#include "base/system.h"

/* A temporary file is named PREFIX, the boot id, a part of its own, and SUFFIX. */
#define PREFIX ".spillway-"
#define SUFFIX ".tmp"
#define FOLDER_SUFFIX ".d"
/* Processes with one boot id share a kernel, and so see each other's locks on any file system. */
#define BOOT_ID_FILE "/proc/sys/kernel/random/boot_id"

enum {
    BOOT_ID_LETTERS = 8,
    MOST_NAMES_TRIED = 100,
    REMEMBERED_FOLDERS = 251,
    SECONDS_IN_A_WEEK = 7 * 24 * 60 * 60
};

/* The lock is on a byte that no file has, where it hinders no reader or writer. The owners of a
 * file share the lock, and a process that would remove the file needs the lock alone. */
static bool lock(int descriptor, short type) {
    struct flock byte = {
        .l_type = type, .l_whence = SEEK_SET, .l_start = (off_t)1 << 62, .l_len = 1};
    return fcntl(descriptor, F_OFD_SETLK, &byte) == 0;
}

static bool is_temporary_name(const char *name) {
    size_t length = strlen(name);
    return length > strlen(PREFIX SUFFIX) && starts_with(name, PREFIX) &&
           !strcmp(name + length - strlen(SUFFIX), SUFFIX);
}

/* Returns false if a folder of this user stays. A umask may have made a folder unreadable, and such
 * a folder can still be removed if it is empty. */
static bool remove_folder(int parent, const char *name) {
    int descriptor = openat(parent, name, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    if (descriptor < 0)
        return errno == ENOENT || errno == ENOTDIR || unlinkat(parent, name, AT_REMOVEDIR) == 0;
    struct stat facts;
    bool is_ours = fstat(descriptor, &facts) == 0 && facts.st_uid == geteuid();
    DIR *listing = is_ours ? fdopendir(descriptor) : NULL;
    if (!listing) {
        (void)close(descriptor);
        return !is_ours;
    }
    for (const struct dirent *entry; (entry = readdir(listing));)
        if (!same_string(entry->d_name, ".") && !same_string(entry->d_name, "..") &&
            unlinkat(descriptor, entry->d_name, 0) != 0)
            (void)remove_folder(descriptor, entry->d_name);
    (void)closedir(listing);
    return unlinkat(parent, name, AT_REMOVEDIR) == 0;
}

/* Some network file systems keep each machine's locks to that machine, so a file from another
 * machine must also have lain untouched for long. */
static void remove_if_abandoned(int folder, const char *name, const char *boot_id) {
    struct stat facts;
    if (fstatat(folder, name, &facts, AT_SYMLINK_NOFOLLOW) != 0 || !S_ISREG(facts.st_mode))
        return;
    bool is_local = *boot_id && starts_with(name + strlen(PREFIX), boot_id);
    if (!is_local && time(NULL) - facts.st_ctime < SECONDS_IN_A_WEEK)
        return;
    int file = openat(folder, name, O_WRONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);
    if (file < 0)
        return;
    if (lock(file, F_WRLCK)) {
        char companion[NAME_MAX + sizeof FOLDER_SUFFIX];
        (void)snprintf(companion, sizeof companion, "%s" FOLDER_SUFFIX, name);
        if (remove_folder(folder, companion))
            (void)unlinkat(folder, name, 0);
    }
    (void)close(file);
}

/* A folder is listed only at the first visit, or the saving of many files would be quadratic. */
static void remove_abandoned(const char *folder) {
    static _Atomic uint64_t visited[REMEMBERED_FOLDERS];
    uint64_t hash = hash_bytes(0, folder, strlen(folder));
    bool is_first_visit = atomic_exchange(&visited[hash % REMEMBERED_FOLDERS], hash) != hash;
    DIR *listing = is_first_visit ? opendir(folder) : NULL;
    if (!listing)
        return;
    char boot_id[BOOT_ID_LETTERS + 1];
    (void)file_first_line(BOOT_ID_FILE, boot_id, sizeof boot_id);
    for (const struct dirent *entry; (entry = readdir(listing));)
        if (is_temporary_name(entry->d_name))
            remove_if_abandoned(dirfd(listing), entry->d_name, boot_id);
    (void)closedir(listing);
}

static bool choose_name(const char *folder, char name[PATH_MAX]) {
    static atomic_uint serial;
    char boot_id[BOOT_ID_LETTERS + 1];
    struct timespec now = {0};
    (void)file_first_line(BOOT_ID_FILE, boot_id, sizeof boot_id);
    (void)clock_gettime(CLOCK_MONOTONIC, &now);
    return path_fits(snprintf(name, PATH_MAX, "%s/" PREFIX "%s-%ld-%u-%ld" SUFFIX, folder, boot_id,
                              (long)getpid(), atomic_fetch_add(&serial, 1), now.tv_nsec));
}

/* The files of mkstemp would ignore the umask. Until the new file is locked, another process may
 * take it for abandoned, and then another name is tried. */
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

int temporary_open(const char *folder, mode_t mode, bool needs_name, char name[PATH_MAX]) {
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

static bool link_into(const char *path, const char *folder, char name[PATH_MAX]) {
    if (choose_name(folder, name) && linkat(AT_FDCWD, path, AT_FDCWD, name, AT_SYMLINK_FOLLOW) == 0)
        return true;
    name[0] = '\0';
    return false;
}

bool temporary_give_name(int descriptor, const char *folder, char name[PATH_MAX]) {
    char handle[48];
    (void)snprintf(handle, sizeof handle, "/proc/self/fd/%d", descriptor);
    return link_into(handle, folder, name);
}

int temporary_link(const char *path, const char *folder, char name[PATH_MAX]) {
    /* This comes first, because the new lock would also protect an abandoned link to the file. */
    remove_abandoned(folder);
    name[0] = '\0';
    int descriptor = open(path, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
    if (descriptor < 0)
        return -1;
    (void)lock(descriptor, F_RDLCK);
    if (link_into(path, folder, name))
        return descriptor;
    (void)close(descriptor);
    return -1;
}

/* A folder cannot be locked for writing, so a temporary file of nearly its name holds the lock. */
int temporary_folder_create(const char *parent, char folder[PATH_MAX]) {
    char name[PATH_MAX];
    int descriptor = temporary_open(parent, 0600, true, name);
    if (descriptor >= 0 && path_fits(snprintf(folder, PATH_MAX, "%s" FOLDER_SUFFIX, name)) &&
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
    /* Only the lock's file lets a later process find a folder that stays, and try again. */
    if (remove_folder(AT_FDCWD, folder))
        (void)unlink(name);
    (void)close(lock);
}

const char *temporary_scratch_folder(void) {
    const char *chosen = system_variable("SPILLWAY_SCRATCH_DIR");
    if (!chosen)
        chosen = system_variable("TMPDIR");
    /* /tmp is often held in memory, and a scratch file is needed when memory has run out. */
    return chosen ? chosen : access("/var/tmp", W_OK) == 0 ? "/var/tmp" : "/tmp";
}
