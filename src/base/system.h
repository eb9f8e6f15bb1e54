/* What the operating system gives this process: time, cores, its environment and memory. */
#ifndef SPW_BASE_SYSTEM_H
#define SPW_BASE_SYSTEM_H

#include "base/status.h"

enum {
    PAGE_BYTES = 4096
};

/* Seconds on a clock that never jumps. */
double system_seconds(void);
unsigned system_cores(void);
/* A signal handler may call this. */
bool is_main_thread(void);

/* NULL if the environment variable is unset or empty. */
const char *system_variable(const char *name);
/* Restores the value `before` if a library has cut the variable short in place. Unlike setenv, this
 * is safe while other threads call getenv. */
void system_mend_variable(const char *name, const char *before);

/* Memory that this process could take without swapping or passing its container's limit. */
uint64_t system_available_memory(void);
/* What the whole system has available, and what this process holds; UINT64_MAX if unknown. */
uint64_t system_free_memory(void);
uint64_t process_resident_memory(void);
/* The soft limit on a resource of getrlimit, or UINT64_MAX if there is none. */
uint64_t resource_limit(int resource);
/* What `ulimit -v` and `ulimit -d` let this process map besides what it has, or UINT64_MAX. */
uint64_t process_mappable_memory(void);

/* Zeroed, page-aligned memory that costs nothing until it is touched. */
MUST_CHECK spw_status pages_allocate(uint64_t bytes, char **pages);
void pages_free(char *pages, uint64_t bytes);
/* Gives the whole pages among these bytes back to the system. They read as zeros afterwards. */
void pages_discard(char *start, uint64_t bytes);

/* A memcpy for bytes that nobody will read soon: where the processor allows, the destination is not
 * first read into the cache. The C library avoids that only for a single copy larger than the
 * cache, not for each thread's share of such a copy. */
void copy_past_cache(char *to, const char *from, size_t bytes);

#endif
