#include "stream/tiles.h"

/* A tile with all that it points to. */
typedef struct tile {
    device_tile tile;
    device_argument arguments[MAX_ARGUMENTS];
    grid grid;
    /* The extent's argument, in the two widths that a kernel may give it. */
    uint64_t length;
    uint32_t narrow_length;
} tile;

static void describe_tile(const tile_request *request, span groups, tile *result) {
    const launch *launch = request->launch;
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
        const tile_buffer *buffer = &request->buffers[launch->use_of_argument[i]];
        argument->buffer = buffer->buffer;
        argument->shift -= buffer->origin;
    }
}

/* Makes the tile a part of the frame, with ids and pointers that count from the frame's start. */
static void frame_tile(const tile_request *request, span groups, tile *result) {
    const launch *launch = request->launch;
    const extent *extent = &launch->extent;
    frame frame =
        request->frame.length ? request->frame : extent_frame(extent, &launch->grid, groups);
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

spw_status tiles_queue(const pool *pool, const tile_request *request, uint64_t *reached) {
    const launch *launch = request->launch;
    uint64_t most = device_most_tile_groups(&pool->device->facts, &launch->grid);
    if (launch->extent.length && !launch->extent.layered)
        most = min_u64(most, extent_most_groups(&launch->extent));
    tile tile;
    command command = {COMMAND_LAUNCH, .done = request->done, .tile = &tile.tile,
                       .name = launch->name, .launch = launch->number};
    for (*reached = request->groups.begin; *reached < request->groups.end;) {
        span groups = {*reached, min_u64(request->groups.end, *reached + most)};
        describe_tile(request, groups, &tile);
        if (launch->extent.length)
            frame_tile(request, groups, &tile);
        spw_status status = pool_submit(pool, &command);
        if (status)
            return status;
        *reached = groups.end;
        pool->report->tiles++;
    }
    return SPW_OK;
}
