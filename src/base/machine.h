/* Looking at how the machine is set up: folders, links, permissions and libraries. */
#ifndef SPW_BASE_MACHINE_H
#define SPW_BASE_MACHINE_H

#include "base/text.h"

/* Calls `visit` for the paths that match a shell pattern below `folder`, in order, until it fails.
 * The folder's own name is taken literally. */
MUST_CHECK spw_status paths_visit(const char *folder, const char *pattern,
                                  spw_status (*visit)(void *user, const char *path), void *user);

/* The first line, without its end. Also for the kernel's files, whose sizes are false. */
bool file_first_line(const char *path, char *line, size_t capacity);

/* Whether this process lacks the permission to read and write it. */
bool file_is_forbidden(const char *path);
/* The name of the group that owns it, or else the number. */
void file_group(const char *path, char *name, size_t capacity);

typedef enum library_fault {
    LIBRARY_LOADS,
    LIBRARY_MISSING,
    LIBRARY_FOREIGN,    /* built for another architecture */
    LIBRARY_INCOMPLETE, /* it needs another library, or a newer one */
    LIBRARY_DAMAGED
} library_fault;

/* Loads a library for good. On a fault the message is the system's. */
library_fault library_try(const char *name);

bool variable_is_set(const char *name);
bool variable_set(const char *name, const char *value);

#endif
