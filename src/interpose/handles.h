/* A hash table from handles to what the interposer knows about them. A handle is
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

static inline size_t handles_first_choice(const handles *self, const void *key) {
    return (size_t)(((uintptr_t)key * UINT64_C(0x9E3779B97F4A7C15)) >> 32) & (self->capacity - 1);
}

static inline size_t handles_index(const handles *self, const void *key) {
    size_t at = handles_first_choice(self, key);
    while (self->entries[at].key && self->entries[at].key != key)
        at = (at + 1) & (self->capacity - 1);
    return at;
}

static inline void *handles_find(const handles *self, const void *key) {
    return key && self->count ? self->entries[handles_index(self, key)].value : NULL;
}

/* Adds or replaces. The key is not NULL. False without memory. */
bool handles_put(handles *self, const void *key, void *value);
/* Adds a value of `bytes` zeros under a new key, and returns it. NULL without memory. */
void *handles_add_zeroed(handles *self, const void *key, size_t bytes);
void handles_remove(handles *self, const void *key);
/* Frees the table, and leaves it empty. */
void handles_clear(handles *self);

/* Finds an item in a tree of <search.h>, or else adds a copy of the item. NULL without memory. */
void *tree_keep(void **tree, const void *item, size_t bytes,
                int (*compare)(const void *, const void *));

static inline void *as_pointer(uintptr_t value) {
    return (void *)value; // NOLINT(performance-no-int-to-ptr)
}

#endif
