/* The table uses open addressing with linear probing, and is at most half full. A launch looks up
 * every argument, and the C library's hash tables can neither grow nor remove an entry. */
#include "interpose/handles.h"

#include <search.h>
#include <stdlib.h>
#include <string.h>

static bool grow(handles *self) {
    handles larger = {.count = self->count, .capacity = self->capacity ? 2 * self->capacity : 64};
    larger.entries = calloc(larger.capacity, sizeof *larger.entries);
    if (!larger.entries)
        return false;
    for (size_t i = 0; i < self->capacity; i++)
        if (self->entries[i].key)
            larger.entries[handles_index(&larger, self->entries[i].key)] = self->entries[i];
    free(self->entries);
    *self = larger;
    return true;
}

bool handles_put(handles *self, const void *key, void *value) {
    if (self->count >= self->capacity / 2 && !grow(self))
        return false;
    struct handle_entry *entry = &self->entries[handles_index(self, key)];
    self->count += !entry->key;
    *entry = (struct handle_entry){key, value};
    return true;
}

void *handles_add_zeroed(handles *self, const void *key, size_t bytes) {
    void *value = calloc(1, bytes);
    if (value && handles_put(self, key, value))
        return value;
    free(value);
    return NULL;
}

/* Each later entry moves into the gap, unless that would put it before its first choice. */
void handles_remove(handles *self, const void *key) {
    if (!handles_find(self, key))
        return;
    size_t mask = self->capacity - 1, gap = handles_index(self, key);
    for (size_t at = (gap + 1) & mask; self->entries[at].key; at = (at + 1) & mask) {
        if (((at - handles_first_choice(self, self->entries[at].key)) & mask) >=
            ((at - gap) & mask)) {
            self->entries[gap] = self->entries[at];
            gap = at;
        }
    }
    self->entries[gap] = (struct handle_entry){0};
    self->count--;
}

void handles_clear(handles *self) {
    free(self->entries);
    *self = (handles){0};
}

void *tree_keep(void **tree, const void *item, size_t bytes,
                int (*compare)(const void *, const void *)) {
    void **known = tfind(item, tree, compare), *copy = known ? NULL : malloc(bytes);
    if (copy && !(known = tsearch(memcpy(copy, item, bytes), tree, compare)))
        free(copy);
    return known ? *known : NULL;
}
