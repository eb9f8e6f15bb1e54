/* Atomics do not reach across devices, so each combines into an accumulator of its own, and the
 * host combines those. */
#include <math.h>
#include <string.h>

#include "base/types.h"
#include "runtime/team/members.h"
#include "stream/homes.h"

spw_type accumulator_type(const launch *launch, const use *use) {
    spw_type type = type_component(array_of(use->array)->layout.type);
    const spw_kernel *kernel = kernel_of(launch);
    for (size_t i = 0; i < launch->argument_count; i++)
        if (launch->arguments[i].kind == SPW_PARAMETER_ARRAY &&
            &launch->uses[launch->use_of_argument[i]] == use &&
            kernel_accumulator_type(&kernel->kernel, i) != type)
            return SPW_TYPE_NONE;
    return type_is_integer(type) || type == SPW_TYPE_FLOAT32 || type == SPW_TYPE_FLOAT64
               ? type
               : SPW_TYPE_NONE;
}

static spw_status bring_home(team *team, const claim *claim) {
    span all = placement_all(claim->array);
    return replicas_yield(team, NULL, &(struct claim){claim->array, all, .written = all});
}

/* A sum starts from zero, so that the starting value counts once. An extreme may count often. */
spw_status accumulator_open(storage *own, member *member, const claim *claim) {
    storage *master = storage_of(claim->array);
    const host_tier *tier = &member->team->context->tier;
    if (member->index != LEAD)
        member->tier->budget = subtract_or_zero(tier->budget, tier->used) / member->team->count;
    spw_status status = storage_init_blank(own, member->tier, claim->array->bytes);
    memcpy(own->name, master->name, sizeof own->name);
    own->place.wanted = own->pins_ended = true;
    if (!status)
        status = storage_reserve(own);
    if (!status)
        status = bring_home(member->team, claim);
    if (status || launch_use_of(claim->accumulates, claim->array)->accumulates == ACCESS_SUM)
        return status;
    void *values;
    status = storage_open_view(own, SPW_ACCESS_OVERWRITE, &values);
    if (status)
        return status;
    status = storage_read(master, placement_all(claim->array), values);
    storage_close_view(own);
    return status;
}

static void add(spw_type type, char *total, const char *more) {
    number a = number_load(type, total), b = number_load(type, more);
    /* Integers wrap, as on the device, and their low bytes come first. */
    uint64_t integer = a.as_unsigned + b.as_unsigned;
    if (a.kind != NUMBER_REAL) {
        memcpy(total, &integer, type_bytes(type));
    } else if (b.as_real != 0) {
        double wide = a.as_real + b.as_real;
        float narrow = (float)a.as_real + (float)b.as_real;
        memcpy(total, type == SPW_TYPE_FLOAT32 ? (void *)&narrow : &wide, type_bytes(type));
    }
}

static bool is_less(number a, number b) {
    return a.kind == NUMBER_REAL     ? a.as_real < b.as_real
           : a.kind == NUMBER_SIGNED ? a.as_signed < b.as_signed
                                     : a.as_unsigned < b.as_unsigned;
}

static void keep_extreme(spw_type type, bool least, char *kept, const char *other) {
    number a = number_load(type, kept), b = number_load(type, other);
    if ((least ? is_less(b, a) : is_less(a, b)) || (a.kind == NUMBER_REAL && isnan(a.as_real)))
        memcpy(kept, other, type_bytes(type));
}

static void combine(const claim *claim, char *total, const char *more) {
    const use *use = launch_use_of(claim->accumulates, claim->array);
    spw_type type = accumulator_type(claim->accumulates, use);
    for (uint64_t at = 0; at < claim->array->bytes; at += type_bytes(type)) {
        if (use->accumulates == ACCESS_SUM)
            add(type, total + at, more + at);
        else
            keep_extreme(type, use->accumulates == ACCESS_MINIMUM, total + at, more + at);
    }
}

spw_status accumulator_combine(storage *own, member *member, const claim *claim) {
    storage *master = storage_of(claim->array);
    void *total, *more;
    master->bytes_to_device += own->bytes_to_device;
    master->bytes_from_device += own->bytes_from_device;
    master->traffic_unknown |= own->traffic_unknown;
    if (member->index == LEAD || master->last_place == SPW_PLACE_UNUSED)
        master->last_place = own->last_place;
    spw_status status = storage_open_view(own, SPW_ACCESS_READ, &more);
    if (status)
        return status;
    status = storage_open_view(master, SPW_ACCESS_WRITE, &total);
    if (!status) {
        combine(claim, total, more);
        storage_close_view(master);
    }
    storage_close_view(own);
    return status;
}

void accumulator_close(storage *own, member *member) {
    home_release(&member->stream->pool, own);
    storage_finish(own);
}
