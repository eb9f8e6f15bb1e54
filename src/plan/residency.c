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
    placement *place;
    const pass_array *array; /* NULL if this pass does not use it */
    size_t next_use;         /* of what it holds now */
    bool idle;               /* it gives way to arrays that want more room */
    resident_buffer resident;
} tenant;

static const pass_array *find_pass_array(const pass *pass, const placement *place) {
    for (size_t i = 0; i < pass->array_count; i++)
        if (pass->arrays[i].place == place)
            return &pass->arrays[i];
    return NULL;
}

/* The part of a streamed array that is likely to be read again on the device. */
static span reusable_part(const pass_array *array) {
    bool used_later = array->next_use != NEVER_USED;
    span part = layering_is_flat(array->shape) ? array->touched : placement_all(array->place);
    if (array->in_place || pass_array_is_packed(array) || (!used_later && array->place->wanted) ||
        pass_array_bytes(array, array->touched, array->dead_after) <= span_bytes(part) / 2)
        return (span){0, 0};
    return (span){round_down(part.begin, ALIGNMENT), part.end};
}

static uint64_t reusable_bytes(const pass_array *array) {
    return span_bytes(reusable_part(array));
}

static bool is_idle(population population, const tenant *tenant) {
    const placement *place = tenant->place;
    if (tenant->array && reusable_bytes(tenant->array))
        return false;
    if (place->on_device.count == 0)
        return true;
    return tenant->next_use == NEVER_USED &&
           population.pass_number - place->last_pass > PASSES_UNTIL_STALE;
}

/* Whether the array's work has moved on from the part that it keeps. */
static bool is_misplaced(const pass_array *array) {
    const resident_buffer *resident = &array->place->resident;
    span wanted = reusable_part(array);
    return resident->form == RESIDENT_PIECES && span_bytes(wanted) >= resident->kept / 2 &&
           span_bytes(span_overlap(wanted, resident_span(resident))) < resident->kept / 4;
}

static tenant tenant_of(const pass *pass, population population, placement *place) {
    size_t next_use = place->is_unused ? NEVER_USED : chain_next_use(&pass->chain, 0, place);
    tenant result = {place, find_pass_array(pass, place), next_use, .resident = place->resident};
    if (result.array && (pass_array_is_packed(result.array) || is_misplaced(result.array)))
        result.resident = (resident_buffer){0};
    result.idle = is_idle(population, &result);
    return result;
}

uint64_t residency_demand(const pass *pass, const limits *limits, population population) {
    uint64_t demand = 0;
    for (size_t i = 0; i < pass->array_count; i++)
        demand += reusable_bytes(&pass->arrays[i]);
    if (demand / WORTHWHILE_BUDGETS > limits->budget)
        demand = 0;
    for (size_t i = 0; i < population.count; i++) {
        tenant tenant = tenant_of(pass, population, population.arrays[i]);
        if (!tenant.array && !tenant.idle)
            demand += resident_charge(&tenant.resident, limits);
    }
    return demand;
}

/* Soonest needed first; where the chain does not tell, most recently used first. */
static int by_need(const void *first, const void *second) {
    const tenant *a = first, *b = second;
    if (a->next_use != b->next_use)
        return a->next_use < b->next_use ? -1 : 1;
    if (a->place->last_pass != b->place->last_pass)
        return a->place->last_pass > b->place->last_pass ? -1 : 1;
    return (a->place->bytes > b->place->bytes) - (a->place->bytes < b->place->bytes);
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

static void grow_resident_buffer(tenant *self, const limits *limits, uint64_t *room) {
    span wanted = self->array ? reusable_part(self->array) : (span){0, 0};
    resident_buffer grown = self->resident.kept ? self->resident
                                                : (resident_buffer){.first = wanted.begin,
                                                                    .piece = piece_bytes(limits)};
    if (self->resident.form != RESIDENT_PIECES || wanted.end <= grown.first + grown.kept ||
        grown.piece == 0 || grown.piece > limits->block)
        return;
    *room += resident_charge(&self->resident, limits);
    grown.kept =
        min_u64(round_up(wanted.end - grown.first, grown.piece), self->place->bytes - grown.first);
    self->resident = grown;
    fit_resident_buffer(&self->resident, limits, room);
}

/* What is there stays before anything grows, since moving it would cost a trip over the bus. */
static void share(const limits *limits, tenant *tenants, size_t count, uint64_t room) {
    qsort(tenants, count, sizeof *tenants, by_need);
    for (size_t i = 0; i < count; i++)
        if (!tenants[i].idle)
            fit_resident_buffer(&tenants[i].resident, limits, &room);
    for (size_t i = 0; i < count; i++)
        grow_resident_buffer(&tenants[i], limits, &room);
    for (size_t i = 0; i < count; i++)
        if (tenants[i].idle)
            fit_resident_buffer(&tenants[i].resident, limits, &room);
}

static void add_change(const pass *pass, placement *place, resident_buffer resident,
                       resident_changes *changes) {
    if (!resident_extends(&resident, &place->resident) ||
        !resident_extends(&place->resident, &resident))
        changes->items[changes->count++] =
            (resident_change){place, resident, chain_dead_bytes(&pass->chain, 0, place)};
}

spw_status residency_share(const pass *pass, const limits *limits, population population,
                           uint64_t room, resident_changes *changes) {
    size_t most = population.count + pass->array_count + 1, count = 0;
    *changes = (resident_changes){calloc(most, sizeof *changes->items), 0};
    tenant *tenants = calloc(most, sizeof *tenants);
    if (!changes->items || !tenants) {
        free(tenants);
        return fail_no_memory();
    }
    for (const pass_array *array = pass->arrays; array < pass->arrays + pass->array_count;
         array++) {
        if (array->in_place)
            add_change(pass, array->place, pass_array_resident_buffer(array, limits), changes);
        else
            tenants[count++] = tenant_of(pass, population, array->place);
    }
    for (size_t i = 0; i < population.count; i++)
        if (!find_pass_array(pass, population.arrays[i]))
            tenants[count++] = tenant_of(pass, population, population.arrays[i]);
    share(limits, tenants, count, room);
    for (size_t i = 0; i < count; i++)
        add_change(pass, tenants[i].place, tenants[i].resident, changes);
    free(tenants);
    return SPW_OK;
}
