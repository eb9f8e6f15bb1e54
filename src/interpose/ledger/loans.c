/* The pool alone owns a device's memory. It lends a part to one streamer at a time, counts that
 * part as taken, and recalls it when a whole buffer needs the room. */
#include "interpose/ledger/pool.h"

enum {
    /* This share of the pool is not lent, so that small buffers need not recall the loan. */
    SPARE_SHARE = 64,
    /* A loan grows only by at least this share, since trying the memory out takes time. */
    GROWTH_SHARE = 8
};

static void set_loan(device_pool *pool, streamer *borrower, uint64_t bytes) {
    pool->reserved_bytes = pool->reserved_bytes - pool->loan + bytes;
    pool->loan = bytes;
    pool->borrower = bytes ? borrower : NULL;
    pool->loan_in_use = min_u64(pool->loan_in_use, bytes);
    pool_set_levels(pool, pool->levels);
}

uint64_t loan_possible(const device_pool *pool, const streamer *borrower) {
    uint64_t limit = pool_limit(pool), lendable = limit - limit / SPARE_SHARE;
    uint64_t present = pool->borrower == borrower ? pool->loan : 0;
    uint64_t enough = present + present / GROWTH_SHARE;
    uint64_t most = min_u64(lendable, borrower->most_bytes);
    if (most > enough)
        most = min_u64(most, subtract_or_zero(lendable, pool->hooks->bytes_that_stay(pool)));
    return most > enough ? most : present;
}

uint64_t loan_take(device_pool *pool, streamer *borrower) {
    if (pool->loan && pool->borrower != borrower)
        loan_recall(pool, pool->loan);
    uint64_t wanted = loan_possible(pool, borrower);
    if (wanted <= pool->loan || wanted < LEAST_LOAN)
        return pool->loan;
    pool->is_lending = true;
    pool->hooks->make_room(pool, wanted - pool->loan);
    pool->is_lending = false;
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

void loan_show_use(device_pool *pool, const streamer *user, uint64_t device_bytes) {
    if (pool->borrower != user || pool->loan_in_use == device_bytes)
        return;
    pool->loan_in_use = device_bytes;
    pool_set_levels(pool, pool->levels);
}

spw_status loan_detach(device_pool *pool, streamer *owner, const object *root,
                       bool keeps_contents) {
    spw_status status = streamer_detach(owner, root, keeps_contents);
    pool->streamed_buffers -= !status;
    if (!owner->buffers && pool->borrower == owner)
        loan_recall(pool, pool->loan);
    return status;
}
