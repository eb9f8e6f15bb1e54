/* The table uses open addressing with linear probing, and is at most half full. A launch looks up
 * every argument, and the C library's hash tables can neither grow nor remove an entry. */
#include "interpose/handles.h"

#include <stdlib.h>

static size_t first_choice(const handles *self, const void *key) {
    return (size_t)(((uintptr_t)key * UINT64_C(0x9E3779B97F4A7C15)) >> 32) & (self->capacity - 1);
}

static size_t index_of(const handles *self, const void *key) {
    size_t at = first_choice(self, key);
    while (self->entries[at].key && self->entries[at].key != key)
        at = (at + 1) & (self->capacity - 1);
    return at;
}

void *handles_find(const handles *self, const void *key) {
    return self->count ? self->entries[index_of(self, key)].value : NULL;
}

static bool grow(handles *self) {
    handles larger = {.count = self->count, .capacity = self->capacity ? 2 * self->capacity : 64};
    larger.entries = calloc(larger.capacity, sizeof *larger.entries);
    if (!larger.entries)
        return false;
    for (size_t i = 0; i < self->capacity; i++)
        if (self->entries[i].key)
            larger.entries[index_of(&larger, self->entries[i].key)] = self->entries[i];
    free(self->entries);
    *self = larger;
    return true;
}

bool handles_put(handles *self, const void *key, void *value) {
    if (self->count >= self->capacity / 2 && !grow(self))
        return false;
    struct handle_entry *entry = &self->entries[index_of(self, key)];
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
    size_t mask = self->capacity - 1, gap = index_of(self, key);
    for (size_t at = (gap + 1) & mask; self->entries[at].key; at = (at + 1) & mask) {
        if (((at - first_choice(self, self->entries[at].key)) & mask) >= ((at - gap) & mask)) {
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
