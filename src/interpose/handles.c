/* Open addressing with linear probing, at most half full: a launch looks up every argument, and
 * the C library's tables can neither grow nor remove. */
#include "interpose/handles.h"

#include <stdint.h>
#include <stdlib.h>

static size_t home_of(const handles *self, const void *key) {
    return (size_t)(((uintptr_t)key * UINT64_C(0x9E3779B97F4A7C15)) >> 32) & (self->capacity - 1);
}

static size_t slot_of(const handles *self, const void *key) {
    size_t at = home_of(self, key);
    while (self->slots[at].key && self->slots[at].key != key)
        at = (at + 1) & (self->capacity - 1);
    return at;
}

void *handles_find(const handles *self, const void *key) {
    return self->count ? self->slots[slot_of(self, key)].value : NULL;
}

static bool grow(handles *self) {
    handles larger = {.count = self->count, .capacity = self->capacity ? 2 * self->capacity : 64};
    larger.slots = calloc(larger.capacity, sizeof *larger.slots);
    if (!larger.slots)
        return false;
    for (size_t i = 0; i < self->capacity; i++)
        if (self->slots[i].key)
            larger.slots[slot_of(&larger, self->slots[i].key)] = self->slots[i];
    free(self->slots);
    *self = larger;
    return true;
}

bool handles_put(handles *self, const void *key, void *value) {
    if (self->count >= self->capacity / 2 && !grow(self))
        return false;
    struct handle_slot *slot = &self->slots[slot_of(self, key)];
    self->count += !slot->key;
    *slot = (struct handle_slot){key, value};
    return true;
}

/* Later entries move into the gap unless that would put them before their home. */
void handles_remove(handles *self, const void *key) {
    if (!handles_find(self, key))
        return;
    size_t mask = self->capacity - 1, gap = slot_of(self, key);
    for (size_t at = (gap + 1) & mask; self->slots[at].key; at = (at + 1) & mask) {
        if (((at - home_of(self, self->slots[at].key)) & mask) >= ((at - gap) & mask)) {
            self->slots[gap] = self->slots[at];
            gap = at;
        }
    }
    self->slots[gap] = (struct handle_slot){0};
    self->count--;
}

void handles_clear(handles *self) {
    free(self->slots);
    *self = (handles){0};
}
