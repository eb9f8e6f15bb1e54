/* What the files of this folder share. cache.c has the threads, blocks.c decides which blocks have
 * memory, and chunked_store.c moves bytes into and out of them.
 *
 * The cache's lock guards all that changes in these structs. A function that is declared here must
 * be called with that lock, and those that wait let go of it meanwhile. */
#ifndef SPW_ARRAY_CHUNKS_BLOCKS_H
#define SPW_ARRAY_CHUNKS_BLOCKS_H

#include <sys/queue.h>

#include "array/chunks/block_grid.h"
#include "array/chunks/chunk_cache.h"

enum {
    MOST_CODERS = 64
};

typedef struct chunked_store chunked_store;

typedef enum block_state {
    BLOCK_QUEUED,
    BLOCK_CODING, /* a thread is in the store's hook */
    BLOCK_OPEN,   /* bytes may be copied */
    BLOCK_SPENT   /* every byte has been read or encoded, so the memory may serve another block */
} block_state;

typedef struct cached_block {
    uint64_t index; /* first, so that a pointer to an index can stand for a block in searches */
    chunked_store *store;
    block_state state;
    char *memory;        /* NULL if the block lies in the store's scratch file */
    uint64_t slot;       /* its place there */
    uint64_t end;        /* as in its box */
    uint64_t bytes_left; /* that have yet to be copied */
    unsigned users;      /* threads that are copying, or waiting to */
    bool is_ahead;       /* it is decoded ahead, and nobody has asked for it yet */
    failure failure;     /* of decoding */
    TAILQ_ENTRY(cached_block) in_store, in_queue;
} cached_block;

TAILQ_HEAD(block_list, cached_block);

struct chunked_store {
    store base;
    chunk_cache *cache;
    spw_store hooks; /* owns `name`; the shapes are in the grid */
    block_grid grid;
    bool is_output;
    void *index;                   /* a tsearch tree of the blocks */
    struct block_list live, spent; /* each with its oldest block first */
    uint64_t held_bytes, ahead_bytes;
    size_t coding_count; /* blocks that are queued or being coded */
    store *scratch;
    range_set taken_slots;
    bool noted_scratch;
    failure failure; /* ends an output for good, and an input's reads until the cache rests */
    LIST_ENTRY(chunked_store) in_cache;

    /* An input's present sweep. */
    range_set decoded; /* indices */
    uint64_t asked_count, position;
    bool goes_back; /* so the blocks behind `position` may still be needed */

    range_set written; /* an output's bytes */
};

/* Blocks that wait for a thread, and the threads that serve them. */
typedef struct coder_queue {
    chunk_cache *cache;
    struct block_list blocks;
    pthread_cond_t has_work;
    task_thread *threads[MOST_CODERS];
    size_t thread_count, most_threads;
} coder_queue;

struct chunk_cache {
    pthread_mutex_t lock;
    pthread_cond_t changed;
    LIST_HEAD(, chunked_store) stores;
    coder_queue serial, parallel;
    uint64_t room, held_bytes;
    uint64_t coding_bytes;  /* of the blocks whose hooks are running */
    size_t coding_count;    /* of all stores */
    size_t encoding_count;  /* of all outputs */
    size_t wakes;           /* that have had no rest yet */
    size_t copying_threads; /* that are within a read or a write, and not waiting for memory */
    bool is_stopping;
};

/* ---- cache.c */

/* The memory that blocks may take. The rest of the room is for what the hooks allocate. */
uint64_t cache_limit(const chunk_cache *self);
/* Has the block decoded or encoded. It fails only if no thread can be started. */
MUST_CHECK spw_status cache_enqueue(cached_block *block);
/* Takes a queued block off its queue. */
void cache_dequeue(cached_block *block);
void cache_wait(chunk_cache *self);
/* Ends one of the `wakes`. */
void cache_rest(chunk_cache *self);

/* ---- blocks.c */

/* The memory with which the store's threads are always busy. */
uint64_t blocks_wanted_bytes(const chunked_store *self);
/* Finds or makes the block, and counts the caller as one of its users. An input's block may still
 * have to be decoded. The blocks behind it up to `run_end` are needed next. */
MUST_CHECK spw_status block_take(chunked_store *self, uint64_t index, uint64_t run_end,
                                 cached_block **taken);
/* Ends that use, in which so many bytes were copied. */
MUST_CHECK spw_status block_return(cached_block *self, uint64_t bytes);
void block_spend(cached_block *self);
/* Frees a block that has no user and is not being coded. */
void block_drop(cached_block *self);
/* Frees the store's spent blocks, or all of them. The latter waits for the hooks that are running.
 */
void blocks_drop_spent(chunked_store *self);
void blocks_drop_all(chunked_store *self);

/* ---- chunked_store.c */

/* Calls the store's hook for the block. This alone is called without the lock. */
MUST_CHECK spw_status block_code(const cached_block *self);

#endif
