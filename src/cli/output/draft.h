/* A file that is written beside its destination and renamed into place when it is whole. */
#ifndef SPW_CLI_OUTPUT_DRAFT_H
#define SPW_CLI_OUTPUT_DRAFT_H

#include <limits.h>
#include <stdio.h>
#include <sys/types.h>

#include "base/formats.h"
#include "cli/output/messages.h"

/* An open draft must not move. A zeroed one is closed. */
typedef struct draft {
    bool is_open;
    int descriptor; /* it outlasts the stream, which has its own */
    FILE *stream;
    const char *path;
    char destination[PATH_MAX]; /* empty if the stream is a pipe or a device, written in place */
    char temporary[PATH_MAX];   /* empty while the file has no name */
} draft;

/* Fails if the path cannot be written, and changes nothing. `destination` receives the file that
 * would be replaced, with links resolved, or "" for a pipe, a device, "-" or another of our
 * descriptors. */
outcome find_destination(const char *path, char destination[PATH_MAX]);

/* Likewise for an array, and for a JSON file or a page. None may pass for another format, or
 * replace a file of another format. `bytes` is as for format_check_array. */
outcome find_array_file(const char *path, spw_format format, uint64_t bytes,
                        char destination[PATH_MAX]);
outcome find_document(const char *path, file_kind kind, char destination[PATH_MAX]);

/* Fails if `input` leads to the file at `destination`. */
outcome check_not_replaced(const char *input, const char *destination);

/* "-" is standard output. */
outcome draft_open(draft *self, const char *path, file_kind kind);

/* Explains errno as a failure to write the draft. */
outcome draft_fail(const draft *self);

/* Takes room on the disk now for what is written later. */
outcome draft_reserve(draft *self, off_t bytes);

outcome draft_commit(draft *self);

/* Removes the draft unless it was committed. */
void draft_close(draft *self);

/* For a process that is about to die. Safe in a signal handler. */
void draft_remove_all(void);

#endif
