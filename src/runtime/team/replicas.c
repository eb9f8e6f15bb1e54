/* Keeping the members' replicas of an array in agreement.
 *
 * A replica is a member's own state of an array. It shares the array's stores, and has a resident
 * buffer of its own. The lead's replica is the array's original state. At most one replica has a
 * byte dirty, and whatever a replica has on its device is current. */
#include <stdlib.h>
#include <string.h>

#include "runtime/team/members.h"
#include "stream/resident_buffers.h"

static spw_status copy_set(const range_set *from, range_set *to) {
    spw_status status = SPW_OK;
    range_set_free(to);
    for (span each = {0}; !status && range_set_next(from, &each);)
        status = range_set_add(to, each);
    return status;
}

spw_status replica_refresh(member *member, spw_array *array, array_state **replica) {
    array_state *original = &array->state, *self = array_replica(array, member->tier);
    if (!self) {
        if (!(self = malloc(sizeof *self)))
            return fail_no_memory();
        /* Only the lead pins, since CUDA lets no two contexts lock the same pages. */
        *self = (array_state){.place = {.bytes = original->place.bytes, .held = true},
                              .tier = member->tier,
                              .is_replica = true,
                              .pins_ended = true,
                              .next_replica = original->next_replica};
        original->next_replica = self;
    }
    *replica = self;
    if (self == original)
        return SPW_OK;
    self->input = original->input;
    self->own = original->own;
    self->memory = original->memory;
    self->recurs = original->recurs;
    self->place.wanted = original->place.wanted;
    memcpy(self->name, original->name, sizeof self->name);
    spw_status status = copy_set(&original->place.blank, &self->place.blank);
    return status ? status : copy_set(&original->place.in_file, &self->place.in_file);
}

spw_status replica_merge(array_state *replica, spw_array *array, span written) {
    if (replica == &array->state)
        return SPW_OK;
    array_take_traffic(array, replica, false);
    spw_status status = SPW_OK;
    for (span part = written; !status && part.begin < written.end;
         part = (span){part.end, written.end})
        if (!range_set_starts(&replica->place.blank, &part) &&
            !range_set_starts(&replica->place.in_file, &part))
            status = array_state_mark_written(&array->state, part);
    return status;
}

static spw_status write_back(member *member, spw_array *array, span bytes) {
    array_state *replica = array_replica(array, member->tier);
    if (!replica || range_set_bytes(&replica->place.dirty, bytes) == 0)
        return SPW_OK;
    spw_status status = resident_write_back(&member->stream->transfers, replica, bytes);
    if (member->index != LEAD)
        array_take_traffic(array, replica, false);
    if (status)
        set_message("%s: %s", member->facts.info.id, current_message());
    if (status == SPW_ERROR_DEVICE)
        member_lose(member);
    failure cause = {0};
    failure_keep(&cause, status);
    member_account(member);
    return failure_take(&cause);
}

spw_status replicas_yield(team *team, const member *taker, const footprint *footprint) {
    spw_array *array = array_of(footprint->array);
    spw_status status = SPW_OK;
    for (member *each = team->members; !status && each < team->members + team->count; each++) {
        array_state *replica = array_replica(array, each->tier);
        if (each == taker || !replica)
            continue;
        status = resident_forget(replica, footprint->filled);
        if (!status)
            status = write_back(each, array, footprint->touched);
        if (!status)
            status = resident_forget(replica, footprint->written);
    }
    return status;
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
    spw_status status = SPW_OK;
    for (array_state *each = &array->state; !status && each; each = each->next_replica)
        status = resident_forget(each, bytes);
    return status;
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
