/* Finding and loading shared libraries at run time, so that none is needed to start. */
#ifndef SPW_BASE_LIBRARIES_H
#define SPW_BASE_LIBRARIES_H

#include <limits.h>

#include "base/text.h"

/* Stores a symbol's address in the function pointer at `function`, or NULL and returns false.
 * `library` comes from dlopen, and may be NULL. */
bool library_function(void *library, const char *name, void *function);

typedef struct library_symbol {
    const char *name;
    size_t offset;    /* of its function pointer in the caller's table */
    bool is_optional; /* the pointer is NULL if the library lacks the function */
} library_symbol;

/* Opens the library that the environment `variable` names or else the first of `names` that loads,
 * and fills `table`. The library is never unloaded, since drivers leave threads and exit handlers
 * behind. */
MUST_CHECK spw_status library_load(const char *variable, const char *const *names,
                                   const library_symbol *symbols, size_t count, void *table);

/* The path of the library that holds the function at `table + offset`, or NULL. */
const char *library_path(const void *table, size_t offset);

bool library_is_loaded(const char *path);
/* The file that dlopen would take for `name` if no library of that name were loaded yet. */
bool library_search_afresh(const char *name, char path[PATH_MAX]);

/* The path of `name` in the folder from which the library that holds `address` was loaded. */
bool path_beside_library(const void *address, const char *name, char path[PATH_MAX]);
/* Appends the path of `name` beside the library or program that holds this code, links resolved. */
MUST_CHECK spw_status path_beside_this_code(const char *name, text *path);

typedef spw_status (*folder_visitor)(void *user, const char *folder);

/* Calls `visit`, until it fails, for each folder in which pip installs packages, some of which hold
 * vendors' libraries. A folder may come twice, or not exist. */
MUST_CHECK spw_status python_folders_visit(folder_visitor visit, void *user);

/* Finds the conda environment of a Spillway that pip installed: the one that holds Spillway, or the
 * one whose Python made the virtual environment that holds it. If Spillway lies in no environment,
 * it is that of the running Python, or else the active one. Conda's Python looks for libraries
 * there and the command does not, so the library must look there itself for both to agree. */
bool conda_environment(char prefix[PATH_MAX]);

#endif
