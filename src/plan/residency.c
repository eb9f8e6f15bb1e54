/* Sharing the device's spare memory among resident buffers.
 *
 * A streamed array keeps one fixed part. Evicting the least recently used would drop each part of a
 * repeated sweep just before it is needed again, whereas a fixed part is hit every time.
 *
 * The bus stands idle while the kernels go through that part. So where kernels take long, its
 * pieces are spread over the array, and the bus works on the gaps between them meanwhile. */
#include <stdlib.h>

#include "plan/plan.h"

enum {
    /* Room is given and taken in steps of this share of the budget. */
    PIECES_IN_BUDGET = 64,
    /* Past this many budgets of data, resident buffers are not worth the smaller tiles. */
    WORTHWHILE_BUDGETS = 8,
    /* Fewer launches than this take next to no time, compared with a trip over the bus. */
    LEAST_LAUNCHES_TO_SPREAD = 4,
    PASSES_UNTIL_STALE = 4
};

/* An array that competes for room. */
typedef struct candidate {
    placement *place;
    span wanted;     /* the part that is worth keeping; empty if the pass does not use the array */
    size_t next_use; /* of the values that its resident buffer holds now */
    bool idle;       /* it gives way to arrays that want more room */
    bool may_spread, pauses;
    resident_buffer resident;
} candidate;

static bool is_in_pass(const pass *pass, const placement *place) {
    for (const pass_array *array = pass->arrays; array < pass_arrays_end(pass); array++)
        if (array->place == place)
            return true;
    return false;
}

/* The part of a streamed array that is likely to be read again on the device. */
static span reusable_part(const pass_array *array) {
    bool used_later = array->next_use != NEVER_USED;
    span part = layering_is_flat(array->shape) ? array->touched : placement_all(array->place);
    if (!window_traits_of(array).allows_pieces || (!used_later && array->place->wanted) ||
        pass_array_bytes(array, array->touched, array->dead_after) <= span_bytes(part) / 2)
        return (span){0, 0};
    return (span){round_down(part.begin, ALIGNMENT), part.end};
}

/* Whether the array's work has moved on from the part that its resident buffer keeps. */
static bool is_misplaced(const resident_buffer *resident, span wanted) {
    return resident->form == RESIDENT_PIECES && span_bytes(wanted) >= resident->kept / 2 &&
           resident_kept_before(resident, wanted.end) -
                   resident_kept_before(resident, wanted.begin) <
               resident->kept / 4;
}

/* `array` is NULL if the pass does not use the array. */
static candidate candidate_of(const pass *pass, resident_set residents, placement *place,
                              const pass_array *array) {
    candidate self = {place, .resident = place->resident};
    self.next_use = place->is_unused ? NEVER_USED : chain_next_use(&pass->chain, 0, place);
    self.wanted = array ? reusable_part(array) : (span){0, 0};
    self.may_spread =
        array && layering_is_flat(array->shape) && pass->large_launches >= LEAST_LAUNCHES_TO_SPREAD;
    self.pauses = pass->first_provisional < pass->depth;
    if (array &&
        (!window_traits_of(array).allows_pieces || is_misplaced(&place->resident, self.wanted)))
        self.resident = (resident_buffer){0};
    bool is_stale = self.next_use == NEVER_USED &&
                    residents.pass_number - place->last_pass > PASSES_UNTIL_STALE;
    self.idle = span_is_empty(self.wanted) && (place->on_device.count == 0 || is_stale);
    return self;
}

uint64_t residency_demand(const pass *pass, const limits *limits, resident_set residents) {
    uint64_t demand = 0;
    for (const pass_array *array = pass->arrays; array < pass_arrays_end(pass); array++)
        demand += span_bytes(reusable_part(array));
    if (demand / WORTHWHILE_BUDGETS > limits->budget)
        demand = 0;
    for (size_t i = 0; i < residents.count; i++) {
        placement *place = residents.arrays[i];
        if (!is_in_pass(pass, place) && !candidate_of(pass, residents, place, NULL).idle)
            demand += resident_charge(&place->resident, limits);
    }
    return demand;
}

/* The array that is needed soonest comes first. Where the chain does not tell, the array that was
 * used last comes first. */
static int by_need(const void *first, const void *second) {
    const candidate *a = first, *b = second;
    if (a->next_use != b->next_use)
        return a->next_use < b->next_use ? -1 : 1;
    if (a->place->last_pass != b->place->last_pass)
        return a->place->last_pass > b->place->last_pass ? -1 : 1;
    return (a->place->bytes > b->place->bytes) - (a->place->bytes < b->place->bytes);
}

/* Shrinks or drops the resident buffer until it fits, and takes its charge out of `room`. */
static void fit_resident_buffer(resident_buffer *self, const limits *limits, uint64_t *room) {
    if (resident_charge(self, limits) > *room && self->form == RESIDENT_PIECES)
        self->kept = *room / limits_charge(limits, self->piece) * self->piece;
    if (resident_charge(self, limits) > *room || (self->form == RESIDENT_PIECES && self->kept == 0))
        *self = (resident_buffer){0};
    *room -= resident_charge(self, limits);
}

static uint64_t piece_bytes(const limits *limits) {
    uint64_t most = min_u64(limits->budget / PIECES_IN_BUDGET, limits->block);
    return round_down(most,
                      most >= limits->granule ? max_u64(limits->granule, ALIGNMENT) : ALIGNMENT);
}

/* The resident buffer with as many more pieces as the wanted part needs and the room allows. */
static resident_buffer extended(const candidate *self, resident_buffer grown, const limits *limits,
                                uint64_t room) {
    if (grown.piece == 0 || grown.piece > limits->block)
        return grown;
    const uint64_t present = grown.kept;
    grown.kept = self->place->bytes - grown.first;
    const uint64_t needed = resident_kept_before(&grown, self->wanted.end);
    const uint64_t most = grown.gap ? round_down(needed, grown.piece)
                                    : min_u64(round_up(needed, grown.piece), grown.kept);
    grown.kept = needed > present ? max_u64(most, present) : present;
    fit_resident_buffer(&grown, limits, &room);
    return grown;
}

/* Gaps that are shorter than a piece would only break the transfers up. */
static resident_buffer new_resident_buffer(const candidate *self, const limits *limits,
                                           uint64_t room) {
    const resident_buffer empty = {.first = self->wanted.begin, .piece = piece_bytes(limits)};
    resident_buffer made = extended(self, empty, limits, room);
    if (!self->may_spread || made.kept <= made.piece)
        return made;
    const uint64_t stride = span_bytes(self->wanted) / (made.kept / made.piece);
    if (stride / 2 >= made.piece)
        made.gap = round_down(stride, ALIGNMENT) - made.piece;
    return made;
}

/* Replacing a resident buffer costs a trip over the bus. That pays if spread pieces leave much room
 * unused, or if a loop that pauses, and so will take many passes, can have spread ones. */
static void grow_resident_buffer(candidate *self, const limits *limits, uint64_t *room) {
    const resident_buffer present = self->resident;
    if (present.form != RESIDENT_PIECES || span_is_empty(self->wanted))
        return;
    *room += resident_charge(&present, limits);
    const resident_buffer grown = extended(self, present, limits, *room);
    const resident_buffer other = new_resident_buffer(self, limits, *room);
    const bool replaces = !present.kept ? other.kept > 0
                          : present.gap ? other.kept > grown.kept + grown.kept / 2
                                        : other.gap && self->pauses;
    self->resident = replaces ? other : grown;
    *room -= resident_charge(&self->resident, limits);
}

/* Resident buffers in use keep their room before any buffer grows, since replacing their bytes
 * would cost a trip over the bus. */
static void share(const limits *limits, candidate *candidates, size_t count, uint64_t room) {
    qsort(candidates, count, sizeof *candidates, by_need);
    for (size_t i = 0; i < count; i++)
        if (!candidates[i].idle)
            fit_resident_buffer(&candidates[i].resident, limits, &room);
    for (size_t i = 0; i < count; i++)
        grow_resident_buffer(&candidates[i], limits, &room);
    for (size_t i = 0; i < count; i++)
        if (candidates[i].idle)
            fit_resident_buffer(&candidates[i].resident, limits, &room);
}

static void add_change(const pass *pass, placement *place, resident_buffer resident,
                       resident_changes *changes) {
    if (!resident_extends(&resident, &place->resident) ||
        !resident_extends(&place->resident, &resident))
        changes->items[changes->count++] =
            (resident_change){place, resident, chain_dead_bytes(&pass->chain, 0, place)};
}

spw_status residency_share(const pass *pass, const limits *limits, resident_set residents,
                           uint64_t room, resident_changes *changes) {
    size_t most = residents.count + pass->array_count + 1, count = 0;
    *changes = (resident_changes){calloc(most, sizeof *changes->items), 0};
    candidate *candidates = calloc(most, sizeof *candidates);
    if (!changes->items || !candidates) {
        free(candidates);
        return fail_no_memory();
    }
    for (const pass_array *array = pass->arrays; array < pass_arrays_end(pass); array++) {
        if (window_traits_of(array).is_in_place)
            add_change(pass, array->place, window_resident_buffer(array, limits), changes);
        else
            candidates[count++] = candidate_of(pass, residents, array->place, array);
    }
    for (size_t i = 0; i < residents.count; i++)
        if (!is_in_pass(pass, residents.arrays[i]))
            candidates[count++] = candidate_of(pass, residents, residents.arrays[i], NULL);
    share(limits, candidates, count, room);
    for (size_t i = 0; i < count; i++)
        add_change(pass, candidates[i].place, candidates[i].resident, changes);
    free(candidates);
    return SPW_OK;
}
