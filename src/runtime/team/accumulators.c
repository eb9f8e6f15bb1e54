/* Atomics do not reach across devices, so each combines into an accumulator of its own, and the
 * host combines those. */
#include <string.h>

#include "base/types.h"
#include "runtime/team/members.h"
#include "stream/resident_buffers.h"

spw_type accumulator_type(const launch *launch, const use *use) {
    spw_type type = type_component(array_of(use->array)->layout.type);
    const spw_kernel *kernel = kernel_of(launch);
    for (size_t i = 0; i < launch->argument_count; i++)
        if (launch->arguments[i].kind == SPW_PARAMETER_ARRAY &&
            &launch->uses[launch->use_of_argument[i]] == use &&
            description_accumulator_type(&kernel->description, i) != type)
            return SPW_TYPE_NONE;
    return type_is_integer(type) || type == SPW_TYPE_FLOAT32 || type == SPW_TYPE_FLOAT64
               ? type
               : SPW_TYPE_NONE;
}

static spw_status download(team *team, const footprint *footprint) {
    span all = placement_all(footprint->array);
    return replicas_yield(team, NULL, &(struct footprint){footprint->array, all, .written = all});
}

static combiner combiner_for(const footprint *footprint) {
    const use *use = launch_use_of(footprint->accumulates, footprint->array);
    spw_reduction reduction = use->accumulates == ACCESS_SUM       ? SPW_REDUCTION_SUM
                              : use->accumulates == ACCESS_MINIMUM ? SPW_REDUCTION_MIN
                                                                   : SPW_REDUCTION_MAX;
    return combiner_make(accumulator_type(footprint->accumulates, use), reduction,
                         footprint->array->bytes);
}

/* A sum starts from zero, so that the starting value counts once. An extreme may count often. */
spw_status accumulator_open(accumulator *self, member *member, const footprint *footprint) {
    array_state *own = &self->state;
    self->combiner = combiner_for(footprint);
    bool sums = self->combiner.reduction == SPW_REDUCTION_SUM;
    size_t bytes = footprint->array->bytes;
    array_state *master = array_state_of(footprint->array);
    const host_tier *tier = &member->team->context->tier;
    if (member->index != LEAD)
        member->tier->budget = subtract_or_zero(tier->budget, tier->used) / member->team->count;
    spw_status status = array_state_init_blank(own, member->tier, bytes);
    memcpy(own->name, master->name, sizeof own->name);
    own->place.wanted = own->pins_ended = true;
    if (!status)
        status = array_state_reserve(own);
    if (!status)
        status = download(member->team, footprint);
    /* A blank array is a sum of integers already. */
    if (status || (sums && !self->combiner.is_real))
        return status;
    void *values;
    status = array_state_open_view(own, SPW_ACCESS_OVERWRITE, &values);
    if (status)
        return status;
    if (!sums)
        status = array_state_read(master, placement_all(footprint->array), values);
    if (!status && !combiner_start(&self->combiner, values, 0, bytes))
        status = fail_no_memory();
    array_state_close_view(own);
    return status;
}

spw_status accumulator_combine(accumulator *self, member *member, const footprint *footprint) {
    array_state *own = &self->state;
    array_state *master = array_state_of(footprint->array);
    void *total, *more;
    master->bytes_to_device += own->bytes_to_device;
    master->bytes_from_device += own->bytes_from_device;
    master->traffic_unknown |= own->traffic_unknown;
    if (member->index == LEAD || master->last_place == SPW_PLACE_UNUSED)
        master->last_place = own->last_place;
    spw_status status = array_state_open_view(own, SPW_ACCESS_READ, &more);
    if (status)
        return status;
    status = array_state_open_view(master, SPW_ACCESS_WRITE, &total);
    if (!status) {
        combiner_apply(&self->combiner, total, more, 0, footprint->array->bytes);
        array_state_close_view(master);
    }
    array_state_close_view(own);
    return status;
}

void accumulator_close(accumulator *self, member *member) {
    resident_release(&member->stream->pool, &self->state);
    array_state_finish(&self->state);
    combiner_finish(&self->combiner);
}
