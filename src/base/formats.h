/* Telling a file's format by its name and by its first bytes, and what an output may replace. */
#ifndef SPW_BASE_FORMATS_H
#define SPW_BASE_FORMATS_H

#include <limits.h>
#include <stdbool.h>
#include <stdint.h>

#include "base/status.h"

typedef enum file_kind {
    FILE_UNKNOWN,
    FILE_NPY,
    FILE_HDF5,
    FILE_RAW, /* the last of the formats that have a store, so add another before it */
    FILE_JSON,
    FILE_HTML,
    FILE_TEXT, /* a name such as .txt, which suits any text */
    FILE_OTHER,
    FILE_KINDS
} file_kind;

/* Whether arrays can be loaded from such files and saved to them. */
static inline bool format_has_store(file_kind kind) {
    return kind != FILE_UNKNOWN && kind <= FILE_RAW;
}

typedef struct file_format {
    file_kind kind;
    const char *title; /* such as "an HDF5 file" */
    bool is_doubtful;  /* told by a signature so short that raw elements may match by chance */
    const char *how_to_read, *how_to_write; /* advice, for a format that has no store */
} file_format;

enum {
    FORMAT_START_BYTES = 2056 /* all signatures lie within so many bytes */
};

/* By the extension, in upper or lower case. */
file_format format_of_name(const char *path);
/* By the signature in a file's first bytes. Raw elements and most text have none. */
file_format format_of_start(const char *start, size_t bytes);
/* By the signature of the file at `path`, or by the files in a folder. Unknown if it cannot be
 * read.
 */
file_format format_of_file(const char *path);

/* The parts of FILE:/DATASET. */
typedef struct array_path {
    char file[PATH_MAX];
    char dataset[PATH_MAX]; /* as in "/a/b", without spare slashes; "" if the path names none */
} array_path;

/* Returns the file's own path, which is `path` or lies in `parts`. A path has a dataset only if its
 * format goes by name, and it could not be that of a plain file. */
const char *array_path_split(const char *path, spw_format format, array_path *parts);
/* For two outputs to one file, of which `path` is the later. Fails unless they are two datasets;
 * an output that names none takes the whole file. */
MUST_CHECK spw_status datasets_check_distinct(const char *first, const char *second,
                                              const char *path);

/* The format in which an array is read or written. A name that tells none means .npy. */
file_kind format_of_array(const char *path, spw_format format);

#define SIZE_NOT_YET_KNOWN UINT64_MAX

/* These two refuse an output whose name promises another format than the one written, or that would
 * destroy a file of another format. `destination` comes from atomic_file_find, or is "" to check
 * the name alone.
 *
 * An array whose format the caller has chosen may go under any name. Raw elements have no
 * signature, so an earlier raw output is known by having the array's size. With SIZE_NOT_YET_KNOWN
 * any size passes, and the caller has to check again. */
MUST_CHECK spw_status format_check_array(const char *path, const char *destination,
                                         spw_format format, uint64_t array_bytes);
MUST_CHECK spw_status format_check_document(const char *path, const char *destination,
                                            file_kind written);

/* Refuses an output that the ranks of an MPI job cannot write together. */
MUST_CHECK spw_status format_check_in_parts(const char *path, spw_format format);

#endif
