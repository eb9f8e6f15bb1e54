/* Choosing which buffers leave a device, and learning the device's real limit. */
#include "interpose/spill/streaming.h"

enum {
    CANDIDATES_AT_EACH_END = 64,
    /* Buffers this many times smaller than the missing bytes leave last, since they hardly help. */
    TOO_SMALL_FACTOR = 16
};

typedef struct victim_search {
    uint64_t mark, gap_bytes, last_use;
    object *best;
    uint64_t best_score;
} victim_search;

static bool can_leave(const object *root, const victim_search *search) {
    return !ledger_immovable_reason(root) && !allocation_of(root)->commands &&
           allocation_of(root)->failed_search != search->mark;
}

static void consider_end(victim_search *search, object *at, bool from_oldest) {
    for (unsigned seen = 0; at && seen < CANDIDATES_AT_EACH_END;
         at = from_oldest ? allocation_of(at)->newer : allocation_of(at)->older) {
        if (!can_leave(at, search))
            continue;
        seen++;
        bool costs_nothing = !allocation_of(at)->has_contents;
        bool helps = at->memory.bytes >= search->gap_bytes / TOO_SMALL_FACTOR;
        uint64_t score =
            (uint64_t)costs_nothing << 63 | (uint64_t)helps << 62 |
            history_expected_rest(&allocation_of(at)->history, search->last_use, queues_tick());
        if (!search->best || score > search->best_score) {
            search->best = at;
            search->best_score = score;
        }
    }
}

static uint64_t gap(const device_pool *pool, uint64_t bytes) {
    return subtract_or_zero(add_or_max(pool->reserved_bytes, bytes), pool_limit(pool));
}

/* Even if the queues cannot be waited for, the released memory counts as free: it soon will be. */
static void drain(device_pool *pool) {
    (void)queues_settle(ALL_USAGE);
    pool->draining_bytes = 0;
}

bool evict_for(device_pool *pool, uint64_t bytes, uint64_t last_use) {
    static uint64_t searches;
    victim_search search = {
        .mark = ++searches, .gap_bytes = gap(pool, bytes), .last_use = last_use};
    uint64_t recallable = pool->is_lending ? 0 : pool->loan, movable = recallable;
    for (object *at = device_state_of(pool)->oldest; at && movable < search.gap_bytes;
         at = allocation_of(at)->newer)
        movable += can_leave(at, &search) ? at->memory.bytes : 0;
    if (bytes && movable < search.gap_bytes)
        return false;
    if (pool->draining_bytes && !pool_has_room(pool, bytes))
        drain(pool);
    /* The buffers that stay beside a loan are those in recent use, so the loan gives way first. */
    if (recallable && search.gap_bytes)
        loan_recall(pool, search.gap_bytes);
    while ((search.gap_bytes = gap(pool, bytes))) {
        search.best = NULL;
        consider_end(&search, device_state_of(pool)->oldest, true);
        consider_end(&search, device_state_of(pool)->newest, false);
        if (!search.best)
            return false;
        if (!queues_settle(allocation_of(search.best)->used) || move_out(search.best) != CL_SUCCESS)
            allocation_of(search.best)->failed_search = search.mark;
    }
    return true;
}

/* The buffers of the command in hand are about to leave the device. */
static uint64_t bytes_that_stay(const device_pool *pool) {
    uint64_t fixed = 0, recent = 0;
    for (const object *at = device_state_of(pool)->newest; at; at = allocation_of(at)->older) {
        const allocation *state = allocation_of(at);
        if (ledger_immovable_reason(at))
            fixed += at->memory.bytes;
        else if (!state->commands && state->has_contents &&
                 queues_tick() - state->used.tick < RECENT_TICKS &&
                 fixed + recent + at->memory.bytes <= pool_limit(pool) / 2)
            recent += at->memory.bytes;
    }
    return fixed + recent;
}

static void make_room_for_loan(device_pool *pool, uint64_t bytes) {
    (void)evict_for(pool, bytes, 0);
    moves_release_spare();
}

const pool_hooks eviction_hooks = {bytes_that_stay, make_room_for_loan};

void learn_from_refusal(device_pool *pool, uint64_t held_bytes, uint64_t bytes) {
    if (pool->draining_bytes)
        drain(pool);
    else
        pool_learn_limit(pool, add_or_max(held_bytes, bytes));
}

bool reservation_attempt(reservation *self) {
    device_pool *pool = self->pool;
    if (self->attempts++ == 0) {
        self->limit_before = pool->found_limit;
    } else if (is_shortage(self->code) || self->code == CL_OUT_OF_RESOURCES) {
        prepare_to_wait();
        learn_from_refusal(pool, pool->reserved_bytes, self->bytes);
    } else {
        return false;
    }
    if (pool_has_room(pool, self->bytes))
        return true;
    prepare_to_wait();
    pool_doubt_limit(pool);
    bool has_room = evict_for(pool, self->bytes, 0);
    moves_release_spare();
    if (has_room)
        return true;
    /* The refusal may have been for this one request, and says little about smaller requests. */
    if (self->attempts > 1)
        pool->found_limit = self->limit_before;
    self->code = CL_MEM_OBJECT_ALLOCATION_FAILURE;
    return false;
}
