/* Open files, folders and paths. Outputs are in atomic_file.h. */
#ifndef SPW_BASE_FILES_H
#define SPW_BASE_FILES_H

#include <limits.h>
#include <sys/stat.h>

#include "base/text.h"

/* A zeroed file is closed. */
typedef struct file {
    char *name; /* for messages */
    int descriptor;
    uint64_t bytes;   /* when it was opened */
    int64_t modified; /* the time of its last change before that, in nanoseconds */
} file;

/* Explains errno as "cannot ACTION NAME", and leaves errno as it is. */
spw_status fail_with_errno(const char *action, const char *name);

/* Takes an open descriptor over, also on failure. For -1 it fails as fail_with_errno does. */
MUST_CHECK spw_status file_adopt(int descriptor, const char *action, const char *name, file *self);
/* Opens a regular file for reading. */
MUST_CHECK spw_status file_open(const char *path, file *self);
/* Opens the same file once more, as it was when it was first opened. */
MUST_CHECK spw_status file_duplicate(const file *self, file *copy);
void file_close(file *self);
/* Closes an open file after writing. A network file system may report a failure only now. */
MUST_CHECK spw_status file_close_checked(file *self);

/* Several threads may read and write at once. */
MUST_CHECK spw_status file_read(const file *self, uint64_t offset, void *to, uint64_t bytes);
MUST_CHECK spw_status file_write(const file *self, uint64_t offset, const void *from,
                                 uint64_t bytes);
/* Writes at the current position, as a pipe needs. */
MUST_CHECK spw_status file_append(const file *self, const void *from, uint64_t bytes);
/* Copies all of `from` to the start of the file, by sharing blocks where the file system can. */
MUST_CHECK spw_status file_copy(const file *self, const file *from);
/* Waits until the contents are on the disk. A network file system may fail only now. */
MUST_CHECK spw_status file_sync(const file *self);
/* The same for a file that is not open, or for the names in a folder. */
MUST_CHECK spw_status path_sync(const char *path);
/* Fails if the file's size or time of change is not what it was when the file was opened. */
MUST_CHECK spw_status file_check_unchanged(const file *self);

MUST_CHECK spw_status file_read_whole(const char *path, uint64_t most_bytes, text *contents);
bool is_same_file(const struct stat *a, const struct stat *b);
bool file_exists(const char *path);
bool directory_exists(const char *path);
/* Makes the directory and its parents, for their owner only. */
bool directory_create(const char *path);
/* Appends the directory that holds `path`. */
void path_directory(const char *path, text *directory);
/* The path of `name` in the directory that holds `path`. Fails as path_fits does. */
bool path_beside(const char *path, const char *name, char result[PATH_MAX]);
/* The absolute path without links, to be freed; NULL if there is no such file. */
char *path_resolve(const char *path);
/* Whether a path of this length, as snprintf returns it, fits PATH_MAX. If not, errno is set. */
bool path_fits(int length);

#endif
