/* The operating system, apart from files and threads. */
#ifndef SPW_BASE_SYSTEM_H
#define SPW_BASE_SYSTEM_H

#include "base/status.h"

enum {
    PAGE_BYTES = 4096
};

/* Seconds on a clock that never jumps. */
double system_seconds(void);
unsigned system_cores(void);
/* Memory that this process could take without swapping or passing its container's limit. */
uint64_t system_available_memory(void);
/* What this process's control groups leave it, or UINT64_MAX if they set no limit. `root` is the
 * folder that holds proc and sys, which is "" except in tests. */
uint64_t control_group_room(const char *root);
/* What the whole system has available, and what this process holds; UINT64_MAX if unknown. */
uint64_t system_free_memory(void);
uint64_t process_resident_memory(void);
/* NULL if the variable is unset or empty. */
const char *system_variable(const char *name);

/* Puts back a value that somebody cut short in place, as it was copied before. Unlike setenv, this
 * is safe beside other threads' getenv. */
void system_mend_variable(const char *name, const char *before);

/* Zeroed, page-aligned memory that costs nothing until it is touched. */
MUST_CHECK spw_status pages_allocate(uint64_t bytes, char **pages);
void pages_free(char *pages, uint64_t bytes);

typedef struct library_symbol {
    const char *name;
    size_t offset; /* of its function pointer in the caller's table */
} library_symbol;

/* Opens the library that the environment `variable` names or else the first of `names` that loads,
 * and fills `table`. It stays loaded for good: drivers leave threads and exit handlers behind. */
MUST_CHECK spw_status library_load(const char *variable, const char *const *names,
                                   const library_symbol *symbols, size_t count, void *table);

/* The path of the library that holds the function at `table + offset`, or NULL. */
const char *library_path(const void *table, size_t offset);

#endif
