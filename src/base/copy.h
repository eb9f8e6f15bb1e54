/* Copying memory that nobody will read soon. */
#ifndef SPW_BASE_COPY_H
#define SPW_BASE_COPY_H

#include <stddef.h>

/* As memcpy, but where the processor allows, the destination is not first read into the cache.
 * The C library does that only for one copy larger than the cache, not for threads' shares of it.
 */
void copy_past_cache(char *to, const char *from, size_t bytes);

#endif
