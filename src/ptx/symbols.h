/* A hash table that is also a stack, as nested scopes need: a newer symbol hides an older one with
 * the same key until it is dropped. */
#ifndef SPW_PTX_SYMBOLS_H
#define SPW_PTX_SYMBOLS_H

#include "ptx/ptx.h"

typedef struct ptx_key {
    substring name;
    uint64_t number;
} ptx_key;

/* Each table uses the fields of the value that it needs. */
typedef struct ptx_symbol {
    ptx_key key;
    ptx_operand_kind kind;
    uint32_t index;
    bool is_vector;
    union {
        ptx_run run;
        ptx_location location;
    };
    uint32_t older; /* the next symbol in the same bucket, or PTX_NONE */
} ptx_symbol;

/* A zeroed struct is the empty table. */
typedef struct ptx_symbols {
    ptx_symbol *items;
    size_t count, capacity;
    uint32_t *buckets;
    size_t bucket_count;
} ptx_symbols;

/* False without memory. Adding moves the symbols. */
MUST_CHECK bool ptx_symbols_add(ptx_symbols *self, ptx_symbol symbol);
/* The newest symbol with this key, or NULL. */
ptx_symbol *ptx_symbols_find(const ptx_symbols *self, ptx_key key);
/* The symbol that this one hides, or NULL. */
ptx_symbol *ptx_symbols_hidden(const ptx_symbols *self, const ptx_symbol *symbol);
/* Drops all but the oldest `count` symbols. */
void ptx_symbols_keep(ptx_symbols *self, size_t count);
void ptx_symbols_finish(ptx_symbols *self);

#endif
