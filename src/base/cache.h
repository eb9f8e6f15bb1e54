/* Results of compiling, kept on disk. The cache is disposable, so nothing here can fail: a missing,
 * damaged or unwritable entry only means compiling again. Processes may share it. */
#ifndef SPW_BASE_CACHE_H
#define SPW_BASE_CACHE_H

#include "base/text.h"

/* Fills the empty `path`, unless no variable leads to a folder. The folder need not exist. */
void cache_folder(text *path);

/* Fills the empty `value`. */
bool cache_find(const text *key, text *value);
void cache_keep(const text *key, const text *value);

/* Hold the key's lock while making a missing entry, and look for the entry again first. Ranks then
 * compile a kernel once, and PoCL 3 aborts if two processes compile the same at once. */
int cache_lock(const text *key);
void cache_unlock(int lock);

#endif
