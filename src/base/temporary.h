/* Temporary files and folders that not even a killed process leaves behind for good.
 *
 * A temporary file is locked for as long as its descriptor is open. When a process first uses a
 * folder, it removes the temporary files there that nobody has locked. Failures set errno. */
#ifndef SPW_BASE_TEMPORARY_H
#define SPW_BASE_TEMPORARY_H

#include <limits.h>
#include <stdbool.h>
#include <sys/types.h>

/* Returns the descriptor of a new temporary file, or -1. The file gets a name only if the caller or
 * the file system needs one. Otherwise `name` is "". */
int temporary_open(const char *folder, mode_t mode, bool needs_name, char name[PATH_MAX]);
/* Gives a name in `folder` to an open temporary file that has none. */
bool temporary_give_name(int descriptor, const char *folder, char name[PATH_MAX]);
/* Makes a temporary hard link in `folder` to an existing file. Returns the descriptor that holds
 * the lock, or -1, and then `name` is "". */
int temporary_link(const char *path, const char *folder, char name[PATH_MAX]);

/* Makes a private folder. Returns the descriptor that holds the lock, or -1. */
int temporary_folder_create(const char *parent, char folder[PATH_MAX]);
void temporary_folder_remove(int lock, const char *folder);

/* Where arrays go that do not fit in host memory. */
const char *temporary_scratch_folder(void);

#endif
