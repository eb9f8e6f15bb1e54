#include "interpose/spill/room.h"

#include "base/sizes.h"
#include "interpose/spill/moves.h"

enum {
    CANDIDATES_AT_EACH_END = 64,
    /* Buffers this much smaller than the gap leave last: they hardly help. */
    TOO_SMALL_FACTOR = 16
};

typedef struct search {
    uint64_t mark, gap_bytes, last_use;
    allocation *best;
    uint64_t best_score;
} search;

static bool can_leave(const allocation *root, const search *hunt) {
    return !ledger_anchor(root) && !root->storage.commands && root->storage.refusal != hunt->mark;
}

/* How long the buffer will not be needed, on the guess that what followed the newcomer's last use
 * will follow again. For a cycle that is the best choice there is, where evicting the least
 * recently used would miss every time. Buffers unused since then rank above all, oldest first. */
static uint64_t expected_rest(const storage *state, uint64_t last_use) {
    uint64_t now = queues_tick();
    if (!last_use || state->used.tick < last_use)
        return 2 * now - state->used.tick;
    if (state->use_ticks[REMEMBERED_USES - 1] >= last_use)
        return 0;
    size_t first = 0;
    while (state->use_ticks[first + 1] >= last_use)
        first++;
    return state->use_ticks[first] - last_use;
}

static void consider(search *hunt, allocation *root) {
    bool costs_nothing = !root->storage.has_contents;
    bool helps = root->bytes >= hunt->gap_bytes / TOO_SMALL_FACTOR;
    uint64_t score = (uint64_t)costs_nothing << 63 | (uint64_t)helps << 62 |
                     expected_rest(&root->storage, hunt->last_use);
    if (!hunt->best || score > hunt->best_score) {
        hunt->best = root;
        hunt->best_score = score;
    }
}

static void consider_end(search *hunt, allocation *at, bool from_oldest) {
    for (unsigned seen = 0; at && seen < CANDIDATES_AT_EACH_END;
         at = from_oldest ? at->storage.newer : at->storage.older) {
        if (can_leave(at, hunt)) {
            consider(hunt, at);
            seen++;
        }
    }
}

static uint64_t gap(const pool *memory, uint64_t bytes) {
    return subtract_or_zero(add_or_max(memory->reserved_bytes, bytes), pool_limit(memory));
}

static bool could_close(const pool *memory, const search *hunt) {
    uint64_t movable = 0;
    for (allocation *at = memory->oldest; at && movable < hunt->gap_bytes; at = at->storage.newer)
        movable += can_leave(at, hunt) ? at->bytes : 0;
    return movable >= hunt->gap_bytes;
}

/* If the queues cannot be waited for, the memory is taken to be free: it soon will be. */
static void drain(pool *memory) {
    (void)queues_settle(ALL_USAGE);
    memory->draining_bytes = 0;
}

bool make_room(pool *memory, uint64_t bytes, uint64_t last_use) {
    static uint64_t searches;
    search hunt = {.mark = ++searches, .gap_bytes = gap(memory, bytes), .last_use = last_use};
    if (bytes && !could_close(memory, &hunt))
        return false;
    if (memory->draining_bytes && !pool_has_room(memory, bytes))
        drain(memory);
    while ((hunt.gap_bytes = gap(memory, bytes))) {
        hunt.best = NULL;
        consider_end(&hunt, memory->oldest, true);
        consider_end(&hunt, memory->newest, false);
        if (!hunt.best)
            return false;
        if (!queues_settle(hunt.best->storage.used) || move_out(hunt.best) != CL_SUCCESS)
            hunt.best->storage.refusal = hunt.mark;
    }
    return true;
}

void learn_from_refusal(pool *memory, uint64_t held_bytes, uint64_t bytes) {
    if (memory->draining_bytes)
        drain(memory);
    else
        pool_learn_limit(memory, add_or_max(held_bytes, bytes));
}

static bool claim_room(claim *self) {
    if (pool_has_room(self->memory, self->bytes))
        return true;
    prepare_to_wait();
    pool_doubt_limit(self->memory);
    bool made = make_room(self->memory, self->bytes, 0);
    moves_release_spare();
    return made;
}

bool claim_attempt(claim *self) {
    pool *memory = self->memory;
    if (self->attempts++ == 0) {
        self->limit_before = memory->found_limit;
    } else if (is_shortage(self->code) || self->code == CL_OUT_OF_RESOURCES) {
        prepare_to_wait();
        learn_from_refusal(memory, memory->reserved_bytes, self->bytes);
    } else {
        return false;
    }
    if (claim_room(self))
        return true;
    /* The refusal may have been for this one request, and says little about smaller ones. */
    if (self->attempts > 1)
        memory->found_limit = self->limit_before;
    self->code = CL_MEM_OBJECT_ALLOCATION_FAILURE;
    return false;
}
