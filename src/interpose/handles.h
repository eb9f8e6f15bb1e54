/* A hash table from handles to what the layer knows about them. A handle is
 * never dereferenced, so any bits may be looked up. A zeroed table is empty. */
#ifndef SPW_INTERPOSE_HANDLES_H
#define SPW_INTERPOSE_HANDLES_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

typedef struct handles {
    struct handle_entry {
        const void *key;
        void *value;
    } * entries;
    size_t count, capacity;
} handles;

void *handles_find(const handles *self, const void *key);
/* Adds or replaces. The key is not NULL. False without memory. */
bool handles_put(handles *self, const void *key, void *value);
/* Adds a value of `bytes` zeros under a new key, and returns it. NULL without memory. */
void *handles_add_zeroed(handles *self, const void *key, size_t bytes);
void handles_remove(handles *self, const void *key);
/* Frees the table, and leaves it empty. */
void handles_clear(handles *self);

static inline void *as_pointer(uintptr_t value) {
    return (void *)value; // NOLINT(performance-no-int-to-ptr)
}

#endif
