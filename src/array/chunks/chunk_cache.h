/* Stores that read and write boxes of whole chunks, such as a compressed dataset or the caller's
 * spw_store, and the cache that all such stores of a context share.
 *
 * Passes move spans of bytes, and each span crosses many chunks. So an input's chunks are kept from
 * their first byte to their last, and an output's are collected until they are complete. Threads
 * decode ahead of a sweep and encode behind it. What memory has no room for waits in a scratch
 * file, which is far cheaper than decoding it again. */
#ifndef SPW_ARRAY_CHUNKS_CHUNK_CACHE_H
#define SPW_ARRAY_CHUNKS_CHUNK_CACHE_H

#include "array/store.h"

typedef struct chunk_cache chunk_cache;

/* Threads start when they are first needed. Close all stores before destroying the cache. */
MUST_CHECK spw_status chunk_cache_create(uint64_t room, chunk_cache **created);
void chunk_cache_destroy(chunk_cache *self);

/* `room` is the host memory that no array has taken. */
void chunk_cache_set_room(chunk_cache *self, uint64_t room);
/* How much of that a new array should leave to the cache. */
uint64_t chunk_cache_claim(chunk_cache *self);

/* Between these two, the threads go on after a read or a write has returned. At any other time the
 * stores' owners may be using them, so no hook is called. Pairs may nest. */
void chunk_cache_wake(chunk_cache *self);
void chunk_cache_rest(chunk_cache *self);
/* Frees what the inputs have cached, since the next sweep starts afresh. No read may be under way.
 * If a scratch file has been needed, this says so, once for each store. */
void chunk_cache_end_sweep(chunk_cache *self, const notes *sink);

/* `given` must be complete up to the present size of its struct. Its `close` is called exactly
 * once, even if this fails. An output takes each of its bytes once, in any order, and its `commit`
 * waits until all are written. Any thread may use the store. */
MUST_CHECK spw_status chunked_store_open(chunk_cache *cache, const spw_store *given, bool is_output,
                                         store **opened);

#endif
