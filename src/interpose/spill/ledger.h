/* Every allocation of the program, and where it is.
 *
 * For a buffer the program holds the address of its `allocation`, so that the driver's object can
 * come and go. Whatever never moves keeps the driver's handle. */
#ifndef SPW_INTERPOSE_SPILL_LEDGER_H
#define SPW_INTERPOSE_SPILL_LEDGER_H

#include "interpose/guard.h"
#include "interpose/spill/pools.h"
#include "interpose/spill/queues.h"

enum {
    REMEMBERED_USES = 8
};

typedef struct allocation allocation;

/* The memory behind an allocation and its views. */
typedef struct storage {
    cl_mem device, host;
    void *host_mapping; /* while the layer itself has `host` mapped */
    location location;
    bool host_is_current; /* although the buffer is on the device */
    bool has_contents;
    bool committed;  /* the driver has really provided `device` */
    bool is_counted; /* in the reported level of the device */
    bool has_checksum;
    uint64_t checksum;
    uint64_t generation; /* changes whenever the driver's objects do */
    pin_reason pin;      /* a lasting one */
    unsigned maps;
    unsigned fixed_views; /* whose handles are the driver's, such as images */
    unsigned commands;    /* that are being handed to the driver right now */
    usage used;
    uint64_t use_ticks[REMEMBERED_USES]; /* newest first */
    uint64_t visit, refusal;             /* marks of a command, and of a search for room */
    allocation *newer, *older;
} storage;

struct allocation {
    const void *dispatch; /* loaders expect this at the start of any handle */
    void *handle;
    /* The program's references and those of views; then those of kernels and commands, which keep
     * only this struct. */
    size_t references, holders;
    realm *realm;
    allocation_record *record; /* the root's; NULL once released */
    uint64_t bytes;
    cl_mem_flags flags; /* as the driver reports them */
    void *host_pointer;
    unsigned maps;
    struct destructor *destructors;
    /* A view, which is a sub-buffer or an image of a buffer, shares the storage of its root. */
    allocation *parent, *root;
    allocation *first_view, *next_view, *previous_view;
    size_t origin;
    cl_mem_flags view_flags;
    cl_mem view; /* the driver's sub-buffer, made on demand */
    storage storage;
};

static inline bool is_stand_in(const allocation *self) {
    return self->handle == self;
}

/* Whether the program lent its own memory, which then serves as the copy on the host. */
static inline bool is_lent(const allocation *root) {
    return root->flags & CL_MEM_USE_HOST_PTR;
}

static inline pool *pool_for(const allocation *self) {
    return self->realm->pool;
}

allocation *ledger_find(const void *handle);

/* An allocation with one reference that is nowhere, and not yet on the books. */
cl_int ledger_draft(cl_context context, uint64_t bytes, allocation **self);
/* Puts it on the books. A NULL handle asks for a stand-in. */
cl_int ledger_enter(allocation *self, void *handle, allocation_kind kind, record_id site);
cl_int ledger_enter_view(allocation *self, void *handle, allocation *parent);
/* Takes it off the books, or gives up a draft. */
void ledger_strike(allocation *self);

void ledger_hold(allocation *self);
void ledger_let_go(allocation *self);

void ledger_set_place(allocation *root, location where);
void ledger_note_use(allocation *root, usage used);
void ledger_note_kernel(allocation *root, record_id name);

pin_reason ledger_anchor(const allocation *root);
/* Call when what anchors it may have changed. */
void ledger_note_anchor(allocation *root);

/* Records who holds the device's memory now that `bytes` cannot be had. */
void ledger_note_shortage(pool *full, uint64_t bytes, record_id site);

#endif
