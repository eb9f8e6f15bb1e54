/* Looking at how the machine is set up: its folders, and small files such as those in /proc and
 * /sys, whose reported sizes are false. */
#ifndef SPW_BASE_MACHINE_H
#define SPW_BASE_MACHINE_H

#include <sys/types.h>

#include "base/text.h"

/* Calls `visit` for the paths that match a shell pattern below `folder`, in order, until it fails.
 * The folder's own name is taken literally. */
MUST_CHECK spw_status paths_visit(const char *folder, const char *pattern,
                                  spw_status (*visit)(void *user, const char *path), void *user);

/* Reads up to `capacity` bytes without ever blocking, and returns their number, or -1. */
ssize_t file_read_start(const char *path, void *to, size_t capacity);
/* Copies the first line, without its newline. False if the file cannot be read. */
bool file_first_line(const char *path, char *line, size_t capacity);
/* The number behind `prefix` on the first line that starts with the prefix, or UINT64_MAX. */
uint64_t file_find_number(const char *path, const char *prefix);

/* The memory that this process's control groups leave it, or UINT64_MAX if they set no limit.
 * `root` is the folder that holds proc and sys, which is "" except in tests. */
uint64_t control_group_room(const char *root);

#endif
