/* Output files that appear whole or not at all.
 *
 * An atomic file is written as a temporary file beside its destination, and the commit renames it.
 * Closing it before the commit leaves no trace. A device, a pipe or a descriptor of this process
 * cannot be replaced, so it is written directly.
 *
 * Several files commit all or none through an undo log, which keeps the files that they replace. */
#ifndef SPW_BASE_ATOMIC_FILE_H
#define SPW_BASE_ATOMIC_FILE_H

#include <limits.h>
#include <stdio.h>

#include "base/files.h"

/* A zeroed atomic file is closed, and committing it does nothing. */
typedef struct atomic_file {
    file file;
    FILE *stream;               /* NULL unless atomic_file_open_stream was called */
    char destination[PATH_MAX]; /* with links followed; "" if the file is written directly */
    char temporary[PATH_MAX];   /* the name until the commit; "" while the file has none */
    bool replaces, is_sealed;
    bool keeps_contents; /* it began as a copy of `old`, which is closed if there was no file */
    bool is_spoiled;     /* a change to that copy was given up halfway, so the commit fails */
    file old;
} atomic_file;

/* Fails if `path` cannot be written, with the cause in errno too, and changes nothing on the disk.
 * `destination` receives what an atomic file of that path would have in its field. */
MUST_CHECK spw_status atomic_file_find(const char *path, char destination[PATH_MAX]);

/* With `needs_name`, other processes can open the file by its temporary name, and write parts. */
MUST_CHECK spw_status atomic_file_open(const char *path, bool needs_name, atomic_file *self);
/* For changing a file rather than writing it anew: opens what is at the destination, if anything,
 * for the caller to copy. The commit then fails if the destination has changed, since that change
 * would be lost. */
MUST_CHECK spw_status atomic_file_open_old(atomic_file *self);
/* Opens `stream`, through which all further writing must go. */
MUST_CHECK spw_status atomic_file_open_stream(atomic_file *self);
/* Takes room on the disk now for what is written to the stream later. */
MUST_CHECK spw_status atomic_file_reserve(atomic_file *self, uint64_t bytes);

/* Ends the writing, and does all that can take long or fail for lack of space. A file that replaces
 * another is synced, so that old contents are given up only for ones that survive a power cut. */
MUST_CHECK spw_status atomic_file_seal(atomic_file *self);
/* Seals the files that are not yet sealed, and renames all of them or none. */
MUST_CHECK spw_status atomic_files_commit(atomic_file *files, size_t count);
void atomic_file_close(atomic_file *self);

/* What was at some paths before they were replaced, for work that can still fail after a commit.
 * A zeroed log is empty. */
typedef struct undo_log {
    _Atomic(struct undo_entry *) newest;
} undo_log;

/* Keeps the file that is now at `path` under a second name, or notes that there is none. */
MUST_CHECK spw_status undo_log_keep(undo_log *self, const char *path);
/* Makes a restoration remove the file's temporary name, for a process that may die by a signal. */
MUST_CHECK spw_status undo_log_add_temporary(undo_log *self, const atomic_file *file);
/* Puts the old files back, and returns whether all are as they were. Safe in a signal handler. */
bool undo_log_restore(const undo_log *self);
/* Empties the log. With `restore` it first puts the old files back; if it cannot, it names them at
 * the end of the current message, and returns false. */
bool undo_log_finish(undo_log *self, bool restore);

#endif
