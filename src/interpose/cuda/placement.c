/* Backing follows use: the chunks that a command needs come to the device, and those that are
 * expected to rest longest make way. */
#include "base/system.h"
#include "interpose/cuda/allocations.h"

enum {
    /* After the driver has had too little memory, it gets this share of the pool at a time. */
    YIELDED_SHARE = 8,
    SPARE_SHARE = 16
};

/* The driver needs memory of its own as a program goes on: for modules, stacks and graphs. */
#define MOST_SPARE_BYTES (512 * MIB)

/* ---- Limits and levels */

/* While everything fits, the program may have the spare memory too, as in a bare run. */
void measure_limit(tracked_context *context, uint64_t further_bytes) {
    device_pool *pool = context->pool;
    size_t free_bytes, total;
    pool_doubt_limit(pool);
    if (context_enter(context))
        return;
    if (cu.cuMemGetInfo(&free_bytes, &total) == 0) {
        uint64_t capacity = held_bytes(pool) + free_bytes;
        bool fits = add_or_max(card_of(pool)->charged_bytes, further_bytes) <= capacity;
        uint64_t spare = fits ? 0 : min_u64(MOST_SPARE_BYTES, total / SPARE_SHARE);
        pool->measured_limit = subtract_or_zero(capacity, spare);
    }
    cuda_leave();
}

/* The levels count requested bytes, so the rounding of the last chunk is left out. */
void account_for(cuda_allocation *self) {
    device_pool *pool = pool_holding(self);
    const backing *memory = self->backing;
    memory_levels now = {.device = memory ? 0 : size_of(self)};
    if (memory && is_streamed(self)) {
        now.host = size_of(self);
    } else if (memory) {
        now.device = min_u64(memory->bytes_at[LOCATION_DEVICE], size_of(self));
        now.host = min_u64(memory->bytes_at[LOCATION_HOST], size_of(self) - now.device);
    }
    memory_levels levels = pool->levels;
    levels.device += now.device - self->counted.device;
    levels.host += now.host - self->counted.host;
    self->counted = now;
    pool_set_levels(pool, levels);
    if (now.host && pool->measured_limit < pool->budget && !pool->record->found_limit)
        pool->record->found_limit = card_of(pool)->charged_bytes;
    self->record->location = now.host     ? LOCATION_HOST
                             : now.device ? LOCATION_DEVICE
                                          : LOCATION_NOWHERE;
    self->record->immovable = (uint8_t)self->immovable;

    bool is_absent = is_streamed(self) || (memory && memory->bytes_at[LOCATION_NOWHERE]);
    if (is_absent && !self->is_absent)
        LIST_INSERT_HEAD(&absent_allocations, self, in_absent);
    else if (!is_absent && self->is_absent)
        LIST_REMOVE(self, in_absent);
    self->is_absent = is_absent;
}

uint64_t missing_bytes(const cuda_allocation *self) {
    return self->backing ? self->backing->bytes - self->backing->bytes_at[LOCATION_DEVICE] : 0;
}

/* ---- Moving chunks */

bool make_host_room(uint64_t bytes) {
    if (add_or_max(host_memory.used, bytes) <= host_memory.limit)
        return true;
    const cuda_allocation *each;
    LIST_FOREACH (each, &mapped_allocations, in_mapped) {
        backing *memory = each->backing;
        for (size_t i = 0; memory->view && i < memory->count; i++) {
            if (memory->chunks[i].where == LOCATION_DEVICE && memory->chunks[i].has_host)
                backing_drop_copy(memory, i);
            if (add_or_max(host_memory.used, bytes) <= host_memory.limit)
                return true;
        }
    }
    return false;
}

/* A streamed allocation has its contents in the engine. */
int move_chunk(cuda_allocation *self, size_t index, location to) {
    device_record *device = pool_holding(self)->record;
    location from = self->backing->chunks[index].where;
    if (from == to)
        return 0;
    int code = from == LOCATION_NOWHERE ? 0 : settle();
    double start = system_seconds();
    if (!code)
        code = backing_move(self->backing, index, to, !is_streamed(self));
    uint64_t bytes = min_u64(chunk_size(self->backing, index),
                             subtract_or_zero(size_of(self), index * self->backing->chunk_bytes));
    if (code || (to == LOCATION_DEVICE && from == LOCATION_NOWHERE))
        return code;
    *(to == LOCATION_HOST ? &self->record->spilled_bytes : &self->record->restored_bytes) += bytes;
    *(to == LOCATION_HOST ? &device->spilled_bytes : &device->restored_bytes) += bytes;
    device->moving_seconds += system_seconds() - start;
    return 0;
}

/* ---- Making room */

static bool can_leave(const cuda_allocation *self, const device_pool *pool) {
    return pool_holding(self) == pool && self->backing->bytes_at[LOCATION_DEVICE] &&
           !self->immovable && self->needed_at != work.tick;
}

static cuda_allocation *choose_victim(const device_pool *pool, uint64_t last_use) {
    cuda_allocation *best = NULL, *each;
    uint64_t longest = 0;
    LIST_FOREACH (each, &mapped_allocations, in_mapped) {
        if (!can_leave(each, pool))
            continue;
        uint64_t rest = history_expected_rest(&each->history, last_use, work.tick);
        if (!best || rest > longest) {
            best = each;
            longest = rest;
        }
    }
    return best;
}

/* False if the host has no room, or a move fails. */
static bool move_out(cuda_allocation *victim, uint64_t wanted_bytes) {
    const backing *memory = victim->backing;
    bool moves = true;
    for (size_t i = memory->count; moves && i-- > 0;) {
        if (pool_has_room(pool_holding(victim), wanted_bytes))
            break;
        if (memory->chunks[i].where == LOCATION_DEVICE)
            moves = (memory->chunks[i].has_host || make_host_room(chunk_size(memory, i))) &&
                    move_chunk(victim, i, LOCATION_HOST) == 0;
    }
    account_for(victim);
    return moves;
}

static uint64_t lacking_bytes(const device_pool *pool, uint64_t bytes) {
    return subtract_or_zero(add_or_max(pool->reserved_bytes, bytes), pool_limit(pool));
}

/* The allocations that stay beside a loan are those in recent use, so the loan gives way first. An
 * allocation that makes way for a loan goes to the streamer if it can, which needs no host backing.
 */
bool evict(device_pool *pool, uint64_t bytes, uint64_t last_use) {
    if (lacking_bytes(pool, bytes))
        release_retired();
    if (lacking_bytes(pool, bytes) && pool->loan && !pool->is_lending)
        loan_recall(pool, lacking_bytes(pool, bytes));
    while (lacking_bytes(pool, bytes) && !check_settling()) {
        cuda_allocation *victim = choose_victim(pool, last_use);
        if (!victim)
            break;
        bool is_handed_over = pool->is_lending && !victim->backing->view &&
                              context_of(victim->self)->streamer && hand_over(victim) == SPW_OK;
        if (!is_handed_over && !move_out(victim, bytes))
            break;
    }
    return !lacking_bytes(pool, bytes);
}

bool yield_memory(void) {
    tracked_context *context = context_current();
    if (!context)
        return false;
    device_pool *pool = context->pool;
    uint64_t before = pool->reserved_bytes;
    measure_limit(context, 0);
    uint64_t room = subtract_or_zero(pool_limit(pool), before);
    (void)evict(pool, add_or_max(room, divide_up(before, YIELDED_SHARE)), 0);
    return pool->reserved_bytes < before;
}

bool call_must_retry(int code) {
    if (code != CUDA_NO_MEMORY)
        return false;
    enter();
    work.tick++;
    bool has_yielded = yield_memory();
    unlock();
    return has_yielded;
}

static uint64_t bytes_that_stay(const device_pool *pool) {
    uint64_t fixed = pool->reserved_bytes - pool->loan, recent = 0;
    const cuda_allocation *each;
    LIST_FOREACH (each, &mapped_allocations, in_mapped) {
        uint64_t bytes = each->backing->bytes_at[LOCATION_DEVICE];
        if (pool_holding(each) != pool || each->immovable)
            continue;
        fixed -= bytes;
        if (can_leave(each, pool) && each->history.ticks[0] &&
            work.tick - each->history.ticks[0] < RECENT_TICKS &&
            recent + bytes <= pool_limit(pool) / 2)
            recent += bytes;
    }
    return fixed + recent;
}

static void make_room_for_loan(device_pool *pool, uint64_t bytes) {
    (void)evict(pool, bytes, 0);
}

const pool_hooks placement_hooks = {bytes_that_stay, make_room_for_loan};

/* ---- Placing */

/* Takes the room that the device has. A chunk leaves the host only if `may_move`. */
static int fill_device(cuda_allocation *self, bool may_move) {
    const backing *memory = self->backing;
    for (size_t i = 0; i < memory->count; i++) {
        location where = memory->chunks[i].where;
        if (where == LOCATION_DEVICE || (where == LOCATION_HOST && !may_move) ||
            !pool_has_room(pool_holding(self), chunk_size(memory, i)))
            continue;
        int code = move_chunk(self, i, LOCATION_DEVICE);
        if (code == CUDA_NO_MEMORY)
            pool_learn_limit(pool_holding(self),
                             pool_holding(self)->reserved_bytes + chunk_size(memory, i));
        else if (code)
            return code;
    }
    return 0;
}

/* If the host is nearly full, the chunks that have come make room there for further ones to leave.
 */
static int bring_to_device(cuda_allocation *self) {
    device_pool *pool = pool_holding(self);
    int code = 0;
    pool->is_swapping = true;
    for (uint64_t before = UINT64_MAX;
         !code && missing_bytes(self) && missing_bytes(self) < before;) {
        before = missing_bytes(self);
        (void)evict(pool, before, self->history.ticks[0]);
        code = fill_device(self, !check_settling());
    }
    pool->is_swapping = false;
    return code;
}

/* The allocation was granted because the device and the host together had room. So where the rest
 * finds none, as when another process has grown meanwhile, it may pass the host's limit. */
static int provide_backing(cuda_allocation *self, bool wants_device) {
    const backing *memory = self->backing;
    int code = wants_device ? 0 : fill_device(self, false);
    if (!code && (wants_device || !make_host_room(memory->bytes_at[LOCATION_NOWHERE])))
        code = bring_to_device(self);
    (void)make_host_room(memory->bytes_at[LOCATION_NOWHERE]);
    for (size_t i = 0; !code && i < memory->count; i++)
        if (memory->chunks[i].where == LOCATION_NOWHERE)
            code = move_chunk(self, i, LOCATION_HOST);
    return code;
}

int provide_chunk(cuda_allocation *self, size_t index) {
    uint64_t bytes = chunk_size(self->backing, index);
    int code = pool_has_room(pool_holding(self), bytes) ? move_chunk(self, index, LOCATION_DEVICE)
                                                        : CUDA_NO_MEMORY;
    if (code != CUDA_NO_MEMORY)
        return code;
    (void)make_host_room(bytes);
    return move_chunk(self, index, LOCATION_HOST);
}

int place(cuda_allocation *self, bool wants_device) {
    device_pool *pool = pool_holding(self);
    if (!self->is_absent && !(wants_device && missing_bytes(self)))
        return 0;
    self->needed_at = work.tick;
    if (self->backing)
        measure_limit(context_of(self->self), 0);
    /* Room is made first, so that what leaves the engine needs no host backing on its way. */
    if (is_streamed(self) && wants_device && self->engine_bytes)
        (void)evict(pool, missing_bytes(self), self->history.ticks[0]);
    int code = is_streamed(self) ? take_back(self) : 0;
    if (!code && missing_bytes(self))
        code = provide_backing(self, wants_device);
    account_for(self);
    return code == CUDA_NO_MEMORY ? note_shortage(pool, size_of(self), true, self->self->site)
                                  : code;
}

/* The pause since the last free keeps a buffer that comes and goes at each step from moving others.
 */
int return_from_host(void) {
    int code = 0;
    for (device_pool *pool = pools; pool && !check_settling(); pool = card_of(pool)->next) {
        card_state *card = card_of(pool);
        if (!card->return_tick || work.tick < card->return_tick)
            continue;
        card->return_tick = 0;
        release_retired();
        cuda_allocation *each;
        LIST_FOREACH (each, &mapped_allocations, in_mapped) {
            if (code || pool_holding(each) != pool || each->is_absent || !missing_bytes(each))
                continue;
            measure_limit(context_of(each->self), 0);
            if (card->charged_bytes <= pool_limit(pool))
                code = fill_device(each, true);
            account_for(each);
        }
    }
    return code;
}

int place_all(void) {
    int code = 0;
    while (!code && !LIST_EMPTY(&absent_allocations))
        code = place(LIST_FIRST(&absent_allocations), false);
    return code;
}

/* It may pass the budget, since the program would otherwise fail where it runs bare. */
int pin_on_device(cuda_allocation *self) {
    if (self->immovable == IMMOVABLE_EXPORTED)
        return 0;
    work.tick++;
    int code = place(self, true);
    if (code)
        return code;
    for (size_t i = 0; !code && missing_bytes(self); i++)
        code = check_settling() ? CUDA_NO_MEMORY : move_chunk(self, i, LOCATION_DEVICE);
    if (!code)
        self->immovable = IMMOVABLE_EXPORTED;
    account_for(self);
    return code == CUDA_NO_MEMORY
               ? note_shortage(pool_holding(self), size_of(self), false, self->self->site)
               : note_uncovered(code, UNCOVERED_IPC, size_of(self));
}
