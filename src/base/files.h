/* Files: inputs, scratch space, and outputs that appear whole or not at all. */
#ifndef SPW_BASE_FILES_H
#define SPW_BASE_FILES_H

#include "base/replace.h"
#include "base/text.h"

/* Zero is a closed file. */
typedef struct file {
    char *name; /* for messages */
    int descriptor;
    uint64_t bytes;   /* when it was opened */
    int64_t modified; /* likewise, in nanoseconds */
} file;

static inline bool file_is_open(const file *self) {
    return self->name != NULL;
}

/* Opens a regular file for reading. */
MUST_CHECK spw_status file_open(const char *path, file *self);
/* A file of zeros that has no name, so that it vanishes however the process ends. */
MUST_CHECK spw_status file_open_scratch(uint64_t bytes, file *self);
/* Another handle on an open file. */
MUST_CHECK spw_status file_duplicate(const file *model, file *self);
void file_close(file *self);

/* Several threads may read and write at once. */
MUST_CHECK spw_status file_read(const file *self, uint64_t offset, void *to, uint64_t bytes);
MUST_CHECK spw_status file_write(const file *self, uint64_t offset, const void *from,
                                 uint64_t bytes);
MUST_CHECK spw_status file_check_unchanged(const file *self);

/* Maps a scratch file. Its space is reserved first: a full disk would otherwise be a signal. */
MUST_CHECK spw_status file_map(const file *self, char **memory);
void file_unmap(const file *self, char *memory);

/* Takes turns with other threads and processes that give the same path and number. Returns -1 if
 * the file system cannot lock, or after `seconds`: the holder may be suspended. Unlocking -1 does
 * nothing. */
int file_lock(const char *path, uint32_t number, double seconds);
void file_unlock(int lock);

MUST_CHECK spw_status file_read_whole(const char *path, uint64_t most_bytes, text *contents);
bool file_exists(const char *path);
bool directory_exists(const char *path);
/* Makes the directory and its parents, for their owner only. */
bool directory_create(const char *path);
/* Appends the directory that holds `path`. */
void path_directory(const char *path, text *directory);
/* The absolute path without links, to be freed; NULL if there is no such file. */
char *path_resolve(const char *path);

/* A file that takes the place of `path` once it is whole: open, append, seal, commit. Closing it
 * before the commit leaves no trace. A device, a pipe or a descriptor of this process is written
 * directly. */
typedef struct new_file {
    file file;
    char destination[PATH_MAX]; /* with links followed; "" when writing directly */
    char temporary[PATH_MAX];   /* its name until the commit, if it has one */
    bool replaces;
} new_file;

MUST_CHECK spw_status new_file_open(const char *path, new_file *self);
MUST_CHECK spw_status new_file_append(new_file *self, const void *from, uint64_t bytes);
/* Does all that can fail for lack of space. */
MUST_CHECK spw_status new_file_seal(new_file *self);
MUST_CHECK spw_status new_file_commit(new_file *self);
/* Commits all, or else puts back what was replaced. */
MUST_CHECK spw_status new_files_commit(new_file *files, size_t count);
void new_file_close(new_file *self);

#endif
