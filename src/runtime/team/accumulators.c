/* Atomics do not reach across devices, so each combines into an accumulator of its own, and the
 * host combines those. */
#include <math.h>
#include <stdlib.h>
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

static bool is_nan(number value) {
    return value.kind == NUMBER_REAL && isnan(value.as_real);
}

/* Adding 0.0 would turn a sum of -0.0 into 0.0. */
static void fill_with_negative_zero(spw_type type, char *values, uint64_t bytes) {
    for (uint64_t at = 0; at < bytes; at += type_bytes(type))
        number_store((number){NUMBER_REAL, .as_real = -0.0}, type, values + at);
}

static spw_status note_nan_starts(accumulator *self, spw_type type, const char *values) {
    uint64_t count = self->storage.place.bytes / type_bytes(type);
    self->nan_starts = calloc(count / 8 + 1, 1);
    if (!self->nan_starts)
        return fail_no_memory();
    for (uint64_t i = 0; i < count; i++)
        if (is_nan(number_load(type, values + i * type_bytes(type))))
            self->nan_starts[i / 8] |= (uint8_t)(1 << i % 8);
    return SPW_OK;
}

/* A sum starts from zero, so that the starting value counts once. An extreme may count often. */
spw_status accumulator_open(accumulator *self, member *member, const claim *claim) {
    storage *own = &self->storage;
    const use *use = launch_use_of(claim->accumulates, claim->array);
    spw_type type = accumulator_type(claim->accumulates, use);
    bool sums = use->accumulates == ACCESS_SUM, is_real = !type_is_integer(type);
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
    if (status || (sums && !is_real))
        return status;
    void *values;
    status = storage_open_view(own, SPW_ACCESS_OVERWRITE, &values);
    if (status)
        return status;
    if (sums)
        fill_with_negative_zero(type, values, claim->array->bytes);
    else
        status = storage_read(master, placement_all(claim->array), values);
    if (!status && !sums && is_real)
        status = note_nan_starts(self, type, values);
    storage_close_view(own);
    return status;
}

static void add(spw_type type, char *total, const char *more) {
    number a = number_load(type, total), b = number_load(type, more);
    /* Integers wrap, as on the device, and their low bytes come first. */
    uint64_t integer = a.as_unsigned + b.as_unsigned;
    if (a.kind != NUMBER_REAL) {
        memcpy(total, &integer, type_bytes(type));
    } else {
        double wide = a.as_real + b.as_real;
        float narrow = (float)a.as_real + (float)b.as_real;
        memcpy(total, type == SPW_TYPE_FLOAT32 ? (void *)&narrow : &wide, type_bytes(type));
    }
}

/* A kernel may order the zeros or may keep whichever came first. Work-items come in any order, so
 * putting -0.0 below 0.0 gives a result that one device could give with either kernel. */
static bool is_less(number a, number b) {
    if (a.kind != NUMBER_REAL)
        return a.kind == NUMBER_SIGNED ? a.as_signed < b.as_signed : a.as_unsigned < b.as_unsigned;
    return a.as_real < b.as_real ||
           (a.as_real == b.as_real && signbit(a.as_real) && !signbit(b.as_real));
}

/* Where a NaN meets a number, the starting value shows what the kernel prefers: the kernel has
 * replaced the start with whichever of the two is of the other kind. */
static bool replaces_extreme(number kept, number other, bool least, bool began_as_nan) {
    if (is_nan(kept) != is_nan(other))
        return is_nan(other) != began_as_nan;
    return least ? is_less(other, kept) : is_less(kept, other);
}

static void combine(const accumulator *self, const claim *claim, char *total, const char *more) {
    const use *use = launch_use_of(claim->accumulates, claim->array);
    spw_type type = accumulator_type(claim->accumulates, use);
    for (uint64_t at = 0, i = 0; at < claim->array->bytes; at += type_bytes(type), i++) {
        bool began_as_nan = self->nan_starts && self->nan_starts[i / 8] >> i % 8 & 1;
        if (use->accumulates == ACCESS_SUM)
            add(type, total + at, more + at);
        else if (replaces_extreme(number_load(type, total + at), number_load(type, more + at),
                                  use->accumulates == ACCESS_MINIMUM, began_as_nan))
            memcpy(total + at, more + at, type_bytes(type));
    }
}

spw_status accumulator_combine(accumulator *self, member *member, const claim *claim) {
    storage *own = &self->storage;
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
        combine(self, claim, total, more);
        storage_close_view(master);
    }
    storage_close_view(own);
    return status;
}

void accumulator_close(accumulator *self, member *member) {
    home_release(&member->stream->pool, &self->storage);
    storage_finish(&self->storage);
    free(self->nan_starts);
}
