/* Which rank has the current value of each byte of an array's layers. Every rank keeps a copy. */
#ifndef SPW_MPI_OWNERS_H
#define SPW_MPI_OWNERS_H

#include "mpi/spans.h"

enum {
    /* No launch has written the byte, so every rank finds it in the array itself. */
    NOBODY = -1
};

typedef struct holding {
    spw_span bytes;
    int rank;
} holding;

/* Sorted, and without overlaps. Zero has no holdings. */
typedef struct owners {
    holding *holdings;
    size_t count, capacity;
} owners;

/* Returns false, and changes nothing, if memory runs out. */
bool owners_assign(owners *self, holding taken);
/* The owner of the first byte, and how much of `bytes` goes with it. */
holding owners_find(const owners *self, spw_span bytes);
void owners_clear(owners *self);

#endif
