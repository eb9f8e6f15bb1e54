/* Launching a plan's tiles. */
#include "stream/actions.h"

/* A tile with all that it points to. */
typedef struct tile {
    device_tile tile;
    device_argument arguments[MAX_ARGUMENTS];
    grid grid;
    uint64_t length;        /* the extent's argument, */
    uint32_t narrow_length; /* in either width */
} tile;

static void describe_tile(const sweep *self, const launch *launch, const size_t *arrays,
                          span groups, tile *result) {
    result->grid = launch->grid;
    result->tile = (device_tile){.program = launch->program,
                                 .grid = &result->grid,
                                 .first_group = groups.begin,
                                 .group_count = span_bytes(groups),
                                 .shared_bytes = launch->shared_bytes,
                                 .arguments = result->arguments,
                                 .argument_count = launch->argument_count};
    for (size_t i = 0; i < launch->argument_count; i++) {
        device_argument *argument = &result->arguments[i];
        *argument = launch->arguments[i];
        if (argument->kind != SPW_PARAMETER_ARRAY)
            continue;
        size_t array = arrays[launch->use_of_argument[i]];
        argument->buffer = self->windows[array].buffer;
        argument->shift -= self->walk.origins[array];
    }
}

static void frame_tile(const sweep *self, const launch *launch, span groups, tile *result) {
    const extent *extent = &launch->extent;
    frame frame = walk_frame(&self->walk, launch, groups);
    result->grid = extent_grid(extent, &launch->grid, frame, groups);
    result->tile.first_group -= frame.first_group;
    for (size_t i = 0; i < launch->argument_count; i++)
        result->arguments[i].shift += (int64_t)(frame.first_group * extent->bytes_a_group[i]);
    result->length = frame.length;
    result->narrow_length = (uint32_t)frame.length;
    device_argument *length = &result->arguments[extent->argument];
    length->value =
        length->bytes == sizeof result->length ? (void *)&result->length : &result->narrow_length;
}

spw_status sweep_launch(sweep *self, const action *action, device_fence *done, uint64_t *reached) {
    const launch *launch = &self->walk.plan->pass.launches[action->subject];
    const pool *pool = &self->stream->pool;
    device *device = pool->device;
    uint64_t most = device_most_tile_groups(&device->facts, &launch->grid);
    if (launch->extent.length && !launch->extent.layered)
        most = min_u64(most, extent_most_groups(&launch->extent));
    tile tile;
    command command = {COMMAND_LAUNCH, .done = done, .tile = &tile.tile, .name = launch->name,
                       .launch = launch->number};
    for (*reached = action->groups.begin; *reached < action->groups.end;) {
        span groups = {*reached, min_u64(action->groups.end, *reached + most)};
        describe_tile(self, launch, action->arrays, groups, &tile);
        if (launch->extent.length)
            frame_tile(self, launch, groups, &tile);
        spw_status status = device->hooks->submit(device, &command);
        if (status)
            return status;
        *reached = groups.end;
        pool->report->tiles++;
        uint64_t all =
            launch_groups(launch) - (self->walk.plan->pass.framing.wraps ? launch->first_group : 0);
        self->launches_queued += (double)span_bytes(groups) / (double)all;
    }
    return SPW_OK;
}
