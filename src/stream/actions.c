#include "stream/actions.h"

#include "stream/homes.h"

static spw_status submit(const sweep *self, const command *command) {
    device *device = self->stream->pool.device;
    return device->hooks->submit(device, command);
}

/* Some bytes of an array, and where they lie in its lane's buffer. */
typedef struct cargo {
    const lane *lane;
    storage *storage;
    span bytes;
    device_address start;
} cargo;

static device_address address_of(const cargo *self, span part) {
    return (device_address){self->start.buffer,
                            self->start.offset + (part.begin - self->bytes.begin)};
}

/* A copy must not overlap itself, so a short move of many bytes goes in several. */
static spw_status shift(const sweep *self, const cargo *cargo, uint64_t distance) {
    spw_status status = SPW_OK;
    for (uint64_t at = 0; !status && at < span_bytes(cargo->bytes); at += distance) {
        device_address to = {cargo->start.buffer, cargo->start.offset + at};
        command copy = {COMMAND_COPY, .from = {to.buffer, to.offset + distance}, .to = to,
                        .bytes = min_u64(distance, span_bytes(cargo->bytes) - at),
                        .name = cargo->storage->name};
        status = submit(self, &copy);
    }
    return status;
}

static spw_status copy_with_home(const sweep *self, const cargo *cargo, span bytes, bool to_home) {
    spw_status status = SPW_OK;
    if (cargo->lane->in_place)
        return SPW_OK;
    for (span part = bytes; !status && part.begin < bytes.end; part = (span){part.end, bytes.end}) {
        device_address home = home_locate(cargo->storage, &part), window = address_of(cargo, part);
        command copy = {COMMAND_COPY, .from = to_home ? window : home,
                        .to = to_home ? home : window, .bytes = span_bytes(part),
                        .name = cargo->storage->name};
        status = submit(self, &copy);
    }
    return status;
}

/* Gives the home as much of `bytes` as it has room for. */
static spw_status keep(const sweep *self, const cargo *cargo, span bytes) {
    placement *array = cargo->lane->array;
    bytes.end = min_u64(bytes.end, array->home.kept);
    spw_status status = copy_with_home(self, cargo, bytes, true);
    return status ? status : range_set_add(&array->on_device, bytes);
}

static spw_status fetch_part(const sweep *self, const cargo *cargo, span *part) {
    const lane *lane = cargo->lane;
    if (range_set_starts(&lane->array->on_device, part))
        return copy_with_home(self, cargo, *part, false);
    bool is_blank = range_set_starts(&lane->array->blank, part);
    command zero = {COMMAND_ZERO, .to = address_of(cargo, *part), .bytes = span_bytes(*part),
                    .name = cargo->storage->name};
    spw_status status =
        is_blank ? submit(self, &zero)
                 : transfers_upload(&self->stream->transfers, cargo->storage, *part, zero.to);
    /* What is written reaches the home when it is stored. */
    bool stays = lane->in_place || (!is_blank && !lane->writes);
    return status || !stays ? status : keep(self, cargo, *part);
}

static spw_status fetch(const sweep *self, const cargo *cargo) {
    spw_status status = SPW_OK;
    span bytes = cargo->bytes;
    for (span part = bytes; !status && part.begin < bytes.end; part = (span){part.end, bytes.end})
        status = fetch_part(self, cargo, &part);
    return status;
}

static spw_status store(const sweep *self, const cargo *cargo) {
    placement *array = cargo->lane->array;
    span bytes = cargo->bytes, kept = span_overlap(bytes, (span){0, array->home.kept}),
         sent = bytes;
    if (!cargo->lane->sends_home)
        sent.begin = max_u64(sent.begin, array->home.kept);
    spw_status status = storage_mark_written(cargo->storage, bytes);
    if (!status)
        status = keep(self, cargo, bytes);
    if (!status)
        status = (cargo->lane->sends_home ? range_set_remove : range_set_add)(&array->dirty, kept);
    return status ? status
                  : transfers_download(&self->stream->transfers, cargo->storage, sent,
                                       address_of(cargo, sent));
}

spw_status sweep_copy(sweep *self, const action *action) {
    const lane *lane = &self->walk.plan->pass.lanes[action->subject];
    const region *region = &action->bytes;
    uint64_t offset =
        (uint64_t)((int64_t)region->first.begin - self->walk.origins[action->subject]);
    spw_status status = SPW_OK;
    for (uint64_t i = 0; !status && i < region->count; i++) {
        cargo cargo = {
            lane,
            storage_of(lane->array),
            {region->first.begin + i * region->stride, region->first.end + i * region->stride},
            {self->buffers[action->subject], offset + i * region->pitch}};
        status = action->kind == ACTION_SHIFT   ? shift(self, &cargo, action->distance)
                 : action->kind == ACTION_FETCH ? fetch(self, &cargo)
                                                : store(self, &cargo);
    }
    return status;
}

static void fill_arguments(const sweep *self, const launch *launch, const size_t *lanes,
                           device_argument *arguments) {
    for (size_t i = 0; i < launch->argument_count; i++) {
        arguments[i] = launch->arguments[i];
        if (arguments[i].kind != SPW_PARAMETER_ARRAY)
            continue;
        size_t lane = lanes[launch->use_of_argument[i]];
        arguments[i].buffer = self->buffers[lane];
        arguments[i].shift = -self->walk.origins[lane];
    }
}

spw_status sweep_launch(sweep *self, const action *action, device_fence *done, uint64_t *reached) {
    const launch *launch = self->walk.plan->pass.chain.launches[action->subject];
    const pool *pool = &self->stream->pool;
    device_argument arguments[MAX_ARGUMENTS];
    fill_arguments(self, launch, action->lanes, arguments);
    device_tile tile = {launch->program, &launch->grid, .shared_bytes = launch->shared_bytes,
                        .arguments = arguments, .argument_count = launch->argument_count};
    command command = {COMMAND_LAUNCH, .done = done, .tile = &tile, .name = launch->name,
                       .launch = launch->number};
    uint64_t most = pool->device->facts.max_groups[launch->grid.cut];
    for (*reached = action->groups.begin; *reached < action->groups.end;
         *reached += tile.group_count) {
        tile.first_group = *reached;
        tile.group_count = min_u64(action->groups.end - *reached, most);
        spw_status status = submit(self, &command);
        if (status)
            return status;
        pool->report->tiles++;
        self->launches_queued += (double)tile.group_count / (double)launch_groups(launch);
    }
    return SPW_OK;
}
