/* A table from handles to what the layer knows about them. A handle is never dereferenced, so any
 * bits may be looked up. Zero is an empty table. */
#ifndef SPW_INTERPOSE_HANDLES_H
#define SPW_INTERPOSE_HANDLES_H

#include <stdbool.h>
#include <stddef.h>

typedef struct handles {
    struct handle_slot {
        const void *key;
        void *value;
    } * slots;
    size_t count, capacity;
} handles;

void *handles_find(const handles *self, const void *key);
/* Adds or replaces. The key is not NULL. False without memory. */
bool handles_put(handles *self, const void *key, void *value);
void handles_remove(handles *self, const void *key);
/* Frees the table, and leaves it empty. */
void handles_clear(handles *self);

#endif
