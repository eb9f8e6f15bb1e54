/* The steps of replacing a file so that a failure changes nothing and a kill leaves nothing for
 * good. The command and the MPI library compile this file too, so it needs the C library alone,
 * and failures are told by errno. */
#ifndef SPW_BASE_REPLACE_H
#define SPW_BASE_REPLACE_H

#include <limits.h>
#include <stdbool.h>
#include <sys/stat.h>

/* Fails if the path cannot be written, and changes nothing. `destination` receives the file to
 * replace or create, with links followed, or "" for what is written directly: a pipe, a device or
 * a descriptor of this process. */
bool destination_find(const char *path, char destination[PATH_MAX]);

/* Returns the descriptor of a new temporary file, or -1. The file gets a name only if the caller or
 * the file system needs one, and `name` is otherwise "".
 *
 * The file is locked for as long as the descriptor is open. The first call for a folder also
 * removes the temporary files there that are not locked, which killed processes have left. */
int temporary_open(const char *folder, bool needs_name, char name[PATH_MAX]);
/* Likewise in the folder of `destination`, with the mode of the file that is to be replaced. */
int temporary_open_beside(const char *destination, bool needs_name, char name[PATH_MAX]);
/* A temporary file beside the destination, or the path itself if that is written directly. */
int destination_open(const char *path, const char *destination, char name[PATH_MAX]);
/* Renames the file. On success `name` is "", and otherwise the caller still has to remove it. */
bool temporary_commit(int descriptor, char name[PATH_MAX], const char *destination);

/* A private folder for plain files, which is removed after a kill as a temporary file is. Returns
 * the descriptor that holds the lock, or -1. */
int temporary_folder_create(const char *parent, char folder[PATH_MAX]);
void temporary_folder_remove(int lock, const char *folder);

/* What was at a destination, kept under a second name until a run is sure to succeed. Zero is no
 * backup. */
typedef struct backup {
    char destination[PATH_MAX];
    char name[PATH_MAX]; /* "" if there was no file, or the file system has no hard links */
    int lock;            /* open if there is a name */
    bool was_absent;
    struct stat facts; /* of the old file */
} backup;

void backup_take(backup *self, const char *destination);
/* Returns whether the destination is as it was. Safe in a signal handler. */
bool backup_restore(const backup *self);
void backup_drop(backup *self);

#endif
