#include "ptx/symbols.h"

#include <stdlib.h>
#include <string.h>

static uint32_t *bucket_of(const ptx_symbols *self, ptx_key key) {
    uint64_t hash = hash_bytes(0, &key.number, sizeof key.number);
    hash = hash_bytes(hash, key.name.start, key.name.length);
    return &self->buckets[hash & (self->bucket_count - 1)];
}

static void link_symbol(ptx_symbols *self, size_t index) {
    uint32_t *bucket = bucket_of(self, self->items[index].key);
    self->items[index].older = *bucket;
    *bucket = (uint32_t)index;
}

static bool add_buckets(ptx_symbols *self) {
    size_t count = max_u64(64, 4 * self->bucket_count);
    uint32_t *buckets = reallocarray(self->buckets, count, sizeof *buckets);
    if (!buckets)
        return false;
    self->buckets = buckets;
    self->bucket_count = count;
    for (size_t i = 0; i < count; i++)
        buckets[i] = PTX_NONE;
    for (size_t i = 0; i < self->count; i++)
        link_symbol(self, i);
    return true;
}

bool ptx_symbols_add(ptx_symbols *self, ptx_symbol symbol) {
    if (self->count == self->bucket_count && !add_buckets(self))
        return false;
    if (!APPEND(self->items, self->count, self->capacity, symbol))
        return false;
    link_symbol(self, self->count - 1);
    return true;
}

static ptx_symbol *search(const ptx_symbols *self, uint32_t from, ptx_key key) {
    for (uint32_t i = from; i != PTX_NONE; i = self->items[i].older) {
        ptx_symbol *symbol = &self->items[i];
        if (symbol->key.number == key.number && same_substring(symbol->key.name, key.name))
            return symbol;
    }
    return NULL;
}

ptx_symbol *ptx_symbols_find(const ptx_symbols *self, ptx_key key) {
    return self->count ? search(self, *bucket_of(self, key), key) : NULL;
}

ptx_symbol *ptx_symbols_hidden(const ptx_symbols *self, const ptx_symbol *symbol) {
    return search(self, symbol->older, symbol->key);
}

void ptx_symbols_keep(ptx_symbols *self, size_t count) {
    while (self->count > count) {
        const ptx_symbol *newest = &self->items[--self->count];
        *bucket_of(self, newest->key) = newest->older;
    }
}

void ptx_symbols_finish(ptx_symbols *self) {
    free(self->items);
    free(self->buckets);
    *self = (ptx_symbols){0};
}
