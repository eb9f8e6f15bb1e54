/* The pool alone owns a device's memory. It lends a part to one streamer at a time, counts that
 * part as taken, and recalls it when a whole buffer needs the room. */
#include "interpose/spill/streaming.h"

enum {
    /* This share of the pool is not lent, so that small buffers need not recall the loan. */
    SPARE_SHARE = 64,
    /* A loan grows only by at least this share, since trying the memory out takes time. */
    GROWTH_SHARE = 8,
    /* A buffer that the driver has used within so many commands keeps its place if it can. */
    RECENT_TICKS = 64
};

static void set_loan(device_pool *pool, streamer *borrower, uint64_t bytes) {
    pool->reserved_bytes = pool->reserved_bytes - pool->loan + bytes;
    pool->loan = bytes;
    pool->borrower = bytes ? borrower : NULL;
    pool->loan_in_use = min_u64(pool->loan_in_use, bytes);
    pool_set_levels(pool, pool->levels);
}

/* The buffers of the command in hand are about to leave the device. */
static uint64_t bytes_that_stay(const device_pool *pool) {
    uint64_t fixed = 0, recent = 0;
    for (const object *at = pool->newest; at; at = allocation_of(at)->older) {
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

uint64_t loan_possible(const object *context) {
    const context_state *state = context_state_of(context);
    const device_pool *pool = state->pool;
    uint64_t limit = pool_limit(pool), lendable = limit - limit / SPARE_SHARE;
    uint64_t present = pool->borrower == state->streamer ? pool->loan : 0;
    uint64_t enough = present + present / GROWTH_SHARE;
    uint64_t most = min_u64(lendable, state->streamer->most_bytes);
    if (most > enough)
        most = min_u64(most, subtract_or_zero(lendable, bytes_that_stay(pool)));
    return most > enough ? most : present;
}

uint64_t loan_take(const object *context) {
    device_pool *pool = context_state_of(context)->pool;
    streamer *borrower = streamer_of(context);
    if (pool->borrower && pool->borrower != borrower)
        loan_recall(pool, pool->loan);
    uint64_t wanted = loan_possible(context);
    if (wanted <= pool->loan || wanted < LEAST_LOAN)
        return pool->loan;
    pool->is_lending = true;
    (void)evict_for(pool, wanted - pool->loan, 0);
    pool->is_lending = false;
    moves_release_spare();
    uint64_t others = pool->reserved_bytes - pool->loan;
    wanted = min_u64(wanted, subtract_or_zero(pool_limit(pool), others + pool->draining_bytes));
    if (wanted <= pool->loan || wanted < LEAST_LOAN)
        return pool->loan;
    uint64_t granted = streamer_set_budget(borrower, wanted);
    if (granted < wanted) {
        pool_learn_limit(pool, others + wanted);
        pool->found_limit = others + granted;
    }
    set_loan(pool, borrower, granted);
    return granted;
}

void loan_recall(device_pool *pool, uint64_t bytes) {
    uint64_t rest = subtract_or_zero(pool->loan, add_or_max(bytes, pool->loan / SPARE_SHARE));
    rest = rest < LEAST_LOAN ? 0 : rest;
    (void)streamer_set_budget(pool->borrower, rest);
    set_loan(pool, pool->borrower, rest);
}
