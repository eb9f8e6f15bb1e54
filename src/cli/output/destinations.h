/* Where the command's outputs go: checking their paths, opening its documents as atomic files, and
 * putting back what a run replaced if it fails after all. The path "-" is standard output. */
#ifndef SPW_CLI_OUTPUT_DESTINATIONS_H
#define SPW_CLI_OUTPUT_DESTINATIONS_H

#include "base/atomic_file.h"
#include "base/formats.h"
#include "cli/output/messages.h"

/* Fails if the path cannot be written, and changes nothing. `destination` is as for
 * atomic_file_find. */
outcome find_destination(const char *path, char destination[PATH_MAX]);
/* These two also refuse an array, or a JSON file or page, that would pass for another format or
 * replace a file of another format. `bytes` is as for format_check_array. */
outcome find_array_file(const char *path, spw_format format, uint64_t bytes,
                        char destination[PATH_MAX]);
outcome find_document(const char *path, file_kind kind, char destination[PATH_MAX]);
/* If the path is that of an HDF5 dataset, fails unless it can take such an array. */
outcome check_dataset(const char *path, spw_format format, const char *destination,
                      const spw_array_info *info);

/* Fails if `input` leads to the file at `destination`. */
outcome check_not_replaced(const char *input, const char *destination);

/* Opens the file with its stream. Call atomic_file_close afterwards, whether or not this fails. */
outcome document_open(atomic_file *self, const char *path, file_kind kind);
/* Explains errno as a failure to write to the stream. */
outcome document_fail(const atomic_file *self);
outcome document_commit(atomic_file *self);

/* The arrays, the report and the trace are committed one after another, and a signal can come at
 * any time, so the command has one undo log for all of them. This keeps what is now at `path`. */
outcome undo_keep(const char *path);
/* Also removes unfinished documents. Returns whether every file is as it was. Safe in a signal
 * handler. */
bool undo_restore(void);
/* Gives the old files up. After a failure it first puts them back, and notes if it cannot. */
void undo_finish(bool failed);

#endif
