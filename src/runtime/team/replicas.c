/* Each member's view of an array, and keeping the views in agreement.
 *
 * A replica shares the array's memory and files, and has a resident buffer of its own. At most one
 * view has a byte dirty, and whatever a view has on its device is current. */
#include <stdlib.h>
#include <string.h>

#include "runtime/team/members.h"
#include "stream/resident_buffers.h"

array_state *replica_find(const member *member, spw_array *array) {
    array_state *view = &array->state;
    while (view && view->tier != member->tier)
        view = view->next_replica;
    return view;
}

static spw_status copy_set(const range_set *from, range_set *to) {
    spw_status status = SPW_OK;
    range_set_free(to);
    for (span each = {0}; !status && range_set_next(from, &each);)
        status = range_set_add(to, each);
    return status;
}

static array_state *add_replica(member *member, array_state *master) {
    array_state *added = calloc(1, sizeof *added);
    if (!added)
        return NULL;
    /* Only the lead pins: CUDA lets no two contexts lock the same pages. */
    *added = (array_state){.place = {.bytes = master->place.bytes, .held = true},
                           .tier = member->tier,
                           .is_replica = true,
                           .pins_ended = true,
                           .next_replica = master->next_replica};
    return master->next_replica = added;
}

spw_status replica_refresh(member *member, spw_array *array, array_state **replica) {
    array_state *master = &array->state, *self = replica_find(member, array);
    if (!self && !(self = add_replica(member, master)))
        return fail_no_memory();
    *replica = self;
    if (self == master)
        return SPW_OK;
    self->input = master->input;
    self->own = master->own;
    self->memory = master->memory;
    self->recurs = master->recurs;
    self->place.wanted = master->place.wanted;
    memcpy(self->name, master->name, sizeof self->name);
    spw_status status = copy_set(&master->place.blank, &self->place.blank);
    return status ? status : copy_set(&master->place.in_file, &self->place.in_file);
}

static void take_counts(array_state *replica, array_state *master) {
    if (replica == master)
        return;
    master->bytes_to_device += replica->bytes_to_device;
    master->bytes_from_device += replica->bytes_from_device;
    master->traffic_unknown |= replica->traffic_unknown;
    replica->bytes_to_device = replica->bytes_from_device = 0;
    if (master->last_place == SPW_PLACE_UNUSED)
        master->last_place = replica->last_place;
}

spw_status replica_merge(array_state *replica, spw_array *array, span written) {
    array_state *master = &array->state;
    spw_status status = SPW_OK;
    take_counts(replica, master);
    for (span part = written; !status && replica != master && part.begin < written.end;
         part = (span){part.end, written.end})
        if (!range_set_starts(&replica->place.blank, &part) &&
            !range_set_starts(&replica->place.in_file, &part))
            status = array_state_mark_written(master, part);
    return status;
}

static spw_status write_back(member *member, spw_array *array, span bytes) {
    array_state *view = replica_find(member, array);
    if (!view || range_set_bytes(&view->place.dirty, bytes) == 0)
        return SPW_OK;
    spw_status status = resident_write_back(&member->stream->transfers, view, bytes);
    take_counts(view, &array->state);
    if (status)
        set_message("%s: %s", member->facts.info.id, current_message());
    if (status == SPW_ERROR_DEVICE)
        member_lose(member);
    failure cause = {0};
    failure_keep(&cause, status);
    member_account(member);
    status = status ? failure_repeat(&cause) : SPW_OK;
    failure_clear(&cause);
    return status;
}

static spw_status yield(member *member, const footprint *footprint) {
    spw_array *array = array_of(footprint->array);
    array_state *view = replica_find(member, array);
    if (!view)
        return SPW_OK;
    spw_status status = resident_forget(view, footprint->filled);
    if (!status)
        status = write_back(member, array, footprint->touched);
    return status ? status : resident_forget(view, footprint->written);
}

spw_status replicas_yield(team *team, const member *taker, const footprint *footprint) {
    spw_status status = SPW_OK;
    for (size_t i = 0; !status && i < team->count; i++)
        if (&team->members[i] != taker)
            status = yield(&team->members[i], footprint);
    return status;
}

spw_status replicas_forget(team *team, spw_array *array, span bytes) {
    return replicas_yield(team, NULL, &(footprint){&array->state.place, .filled = bytes});
}

spw_status team_make_way(spw_context *context, const pass *pass) {
    spw_status status = SPW_OK;
    for (const pass_array *array = pass->arrays; !status && array < pass_arrays_end(pass);
         array++) {
        footprint footprint = {array->place, array->touched, array->written,
                               .filled = array->dead_before};
        span all = placement_all(array->place);
        if (!layering_is_flat(array->shape))
            footprint = (struct footprint){array->place, all,
                                           .written = array->writes ? all : (span){0, 0}};
        if (array_state_of(array->place)->next_replica)
            status = replicas_yield(context->team, &context->team->members[LEAD], &footprint);
    }
    return status;
}

spw_status team_write_back(spw_array *array, span bytes) {
    team *team = array->context->team;
    spw_status status = SPW_OK;
    for (size_t i = 1; !status && array->state.next_replica && i < team->count; i++)
        status = write_back(&team->members[i], array, bytes);
    return status;
}

spw_status team_forget(spw_array *array, span bytes) {
    return array->state.next_replica ? replicas_forget(array->context->team, array, bytes) : SPW_OK;
}

void team_release_array(spw_array *array) {
    team *team = array->context->team;
    for (array_state *self; (self = array->state.next_replica);) {
        array->state.next_replica = self->next_replica;
        for (size_t i = 1; i < team->count; i++)
            if (team->members[i].tier == self->tier)
                resident_release(&team->members[i].stream->pool, self);
        array_state_finish(self);
        free(self);
    }
}
