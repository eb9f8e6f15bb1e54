#include "plan/residency.h"

#include <stdlib.h>

enum {
    /* Room is given and taken in steps of this share of the budget. */
    PIECES_IN_BUDGET = 64,
    /* Past this many budgets of data, residents save too little to be worth smaller tiles. */
    WORTHWHILE_BUDGETS = 4,
    PASSES_UNTIL_STALE = 4
};

typedef struct tenant {
    placement *array;
    const lane *lane; /* NULL if this pass does not use it */
    size_t next_use;  /* of what it holds now */
    bool idle;        /* it gives way to arrays that want more room */
    resident_buffer resident;
} tenant;

static const lane *lane_of(const pass *pass, const placement *array) {
    for (size_t i = 0; i < pass->lane_count; i++)
        if (pass->lanes[i].array == array)
            return &pass->lanes[i];
    return NULL;
}

/* The part of a streamed array that is likely to be read again on the device. */
static span reusable_part(const pass *pass, const lane *lane) {
    bool used_later = lane->next_use < pass->chain.count;
    span part = layering_is_flat(lane->shape) ? lane->touched : placement_all(lane->array);
    if (lane->in_place || lane_is_packed(lane) || (!used_later && lane->array->wanted) ||
        lane_bytes(lane, lane->touched, lane->dead_after) <= span_bytes(part) / 2)
        return (span){0, 0};
    return (span){round_down(part.begin, ALIGNMENT), part.end};
}

static uint64_t reusable_bytes(const pass *pass, const lane *lane) {
    return span_bytes(reusable_part(pass, lane));
}

static bool is_idle(const pass *pass, population population, const tenant *tenant) {
    const placement *array = tenant->array;
    if (tenant->lane && reusable_bytes(pass, tenant->lane))
        return false;
    if (array->on_device.count == 0)
        return true;
    return tenant->next_use == pass->chain.count &&
           population.pass_number - array->last_pass > PASSES_UNTIL_STALE;
}

/* Whether the array's work has moved on from the part that it keeps. */
static bool is_misplaced(const pass *pass, const lane *lane) {
    const resident_buffer *resident = &lane->array->resident;
    span wanted = reusable_part(pass, lane);
    return resident->form == RESIDENT_PIECES && span_bytes(wanted) >= resident->kept / 2 &&
           span_bytes(span_overlap(wanted, resident_span(resident))) < resident->kept / 4;
}

static tenant tenant_of(const pass *pass, population population, placement *array) {
    size_t next_use = array->is_unused ? pass->chain.count : chain_next_use(pass->chain, 0, array);
    tenant result = {array, lane_of(pass, array), next_use, .resident = array->resident};
    if (result.lane && (lane_is_packed(result.lane) || is_misplaced(pass, result.lane)))
        result.resident = (resident_buffer){0};
    result.idle = is_idle(pass, population, &result);
    return result;
}

uint64_t residency_demand(const pass *pass, const limits *limits, population population) {
    uint64_t demand = 0;
    for (size_t i = 0; i < pass->lane_count; i++)
        demand += reusable_bytes(pass, &pass->lanes[i]);
    if (demand / WORTHWHILE_BUDGETS > limits->budget)
        demand = 0;
    for (size_t i = 0; i < population.count; i++) {
        tenant tenant = tenant_of(pass, population, population.arrays[i]);
        if (!tenant.lane && !tenant.idle)
            demand += resident_charge(&tenant.resident, limits);
    }
    return demand;
}

/* Soonest needed first; where the chain does not tell, most recently used first. */
static int by_need(const void *first, const void *second) {
    const tenant *a = first, *b = second;
    if (a->next_use != b->next_use)
        return a->next_use < b->next_use ? -1 : 1;
    if (a->array->last_pass != b->array->last_pass)
        return a->array->last_pass > b->array->last_pass ? -1 : 1;
    return (a->array->bytes > b->array->bytes) - (a->array->bytes < b->array->bytes);
}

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

static void grow_resident_buffer(const pass *pass, tenant *self, const limits *limits,
                                 uint64_t *room) {
    span wanted = self->lane ? reusable_part(pass, self->lane) : (span){0, 0};
    resident_buffer grown = self->resident.kept ? self->resident
                                                : (resident_buffer){.first = wanted.begin,
                                                                    .piece = piece_bytes(limits)};
    if (self->resident.form != RESIDENT_PIECES || wanted.end <= grown.first + grown.kept ||
        grown.piece == 0 || grown.piece > limits->block)
        return;
    *room += resident_charge(&self->resident, limits);
    grown.kept =
        min_u64(round_up(wanted.end - grown.first, grown.piece), self->array->bytes - grown.first);
    self->resident = grown;
    fit_resident_buffer(&self->resident, limits, room);
}

/* What is there stays before anything grows, since moving it would cost a trip over the bus. */
static void share(const pass *pass, const limits *limits, tenant *tenants, size_t count,
                  uint64_t room) {
    qsort(tenants, count, sizeof *tenants, by_need);
    for (size_t i = 0; i < count; i++)
        if (!tenants[i].idle)
            fit_resident_buffer(&tenants[i].resident, limits, &room);
    for (size_t i = 0; i < count; i++)
        grow_resident_buffer(pass, &tenants[i], limits, &room);
    for (size_t i = 0; i < count; i++)
        if (tenants[i].idle)
            fit_resident_buffer(&tenants[i].resident, limits, &room);
}

static void add_change(const pass *pass, placement *array, resident_buffer resident,
                       resident_changes *changes) {
    if (!resident_extends(&resident, &array->resident) ||
        !resident_extends(&array->resident, &resident))
        changes->items[changes->count++] =
            (resident_change){array, resident, chain_dead_bytes(pass->chain, 0, array)};
}

spw_status residency_share(const pass *pass, const limits *limits, population population,
                           uint64_t room, resident_changes *changes) {
    size_t most = population.count + pass->lane_count + 1, count = 0;
    *changes = (resident_changes){calloc(most, sizeof *changes->items), 0};
    tenant *tenants = calloc(most, sizeof *tenants);
    if (!changes->items || !tenants) {
        free(tenants);
        return fail_no_memory();
    }
    for (const lane *lane = pass->lanes; lane < pass->lanes + pass->lane_count; lane++) {
        if (lane->in_place)
            add_change(pass, lane->array, lane_resident_buffer(lane, limits), changes);
        else
            tenants[count++] = tenant_of(pass, population, lane->array);
    }
    for (size_t i = 0; i < population.count; i++)
        if (!lane_of(pass, population.arrays[i]))
            tenants[count++] = tenant_of(pass, population, population.arrays[i]);
    share(pass, limits, tenants, count, room);
    for (size_t i = 0; i < count; i++)
        add_change(pass, tenants[i].array, tenants[i].resident, changes);
    free(tenants);
    return SPW_OK;
}
