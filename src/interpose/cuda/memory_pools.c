/* CUDA's memory pools, from which stream-ordered allocations come. */
#include "interpose/cuda/allocations.h"

enum {
    POOL_RELEASE_THRESHOLD = 4
};

/* For the pools that the program has made or changed. The value is SHARED_POOL, OTHER_POOL, or the
 * number of the card whose plain memory the pool has, plus one. */
static handles known_pools;
#define SHARED_POOL UINTPTR_MAX
#define OTHER_POOL (UINTPTR_MAX - 1)

memory_pool_kind memory_pool_find(void **pool, int card) {
    void *usual = NULL;
    if (!*pool && driver.cuDeviceGetMemPool(pool, card))
        return POOL_OF_OTHER_MEMORY;
    uintptr_t known = (uintptr_t)handles_find(&known_pools, *pool);
    if (known == SHARED_POOL)
        return POOL_OF_SHARED_MEMORY;
    bool is_plain = known ? known == (uintptr_t)card + 1
                          : driver.cuDeviceGetDefaultMemPool(&usual, card) == 0 && *pool == usual;
    return is_plain ? POOL_OF_PLAIN_MEMORY : POOL_OF_OTHER_MEMORY;
}

bool memory_pool_keeps_memory(void *pool) {
    uint64_t threshold = 0;
    return pool && driver.cuMemPoolGetAttribute &&
           driver.cuMemPoolGetAttribute(pool, POOL_RELEASE_THRESHOLD, &threshold) == 0 && threshold;
}

static int remember(void *pool, uintptr_t value) {
    enter();
    bool is_known = handles_put(&known_pools, pool, as_pointer(value));
    unlock();
    return is_known ? 0 : CUDA_NO_MEMORY;
}

int memory_pool_created(int code, void *const *pool, const cuda_pool_kind *kind) {
    if (code)
        return code;
    bool is_of_card = kind->type == MEMORY_PINNED && kind->location.type == PLACE_ON_DEVICE;
    return remember(*pool, !is_of_card          ? OTHER_POOL
                           : kind->handle_types ? SHARED_POOL
                                                : (uintptr_t)kind->location.id + 1);
}

/* Allocations may outlive their pool. */
int memory_pool_destroyed(int code, void *pool) {
    if (code)
        return code;
    enter();
    handles_remove(&known_pools, pool);
    cuda_allocation *each;
    LIST_FOREACH (each, &mapped_allocations, in_mapped)
        if (each->memory_pool == pool)
            each->memory_pool = NULL;
    unlock();
    trim_retired(true);
    return 0;
}

/* The driver opens only its own allocations, so it gets all later ones. */
int memory_pool_opened(int code, void *pool, const cuda_access *users, size_t count) {
    if (code)
        return code;
    enter();
    const cuda_allocation *each;
    LIST_FOREACH (each, &mapped_allocations, in_mapped)
        for (size_t i = 0; !code && each->memory_pool == pool && i < count; i++)
            if (users[i].flags && users[i].location.type == PLACE_ON_DEVICE)
                code = admit_peer(pool_holding(each), users[i].location.id);
    bool is_other = (uintptr_t)handles_find(&known_pools, pool) == OTHER_POOL;
    unlock();
    return code || is_other ? code : remember(pool, SHARED_POOL);
}
