#include "stream/tiles.h"

#include "base/settings.h"

/* Unused pointers lie this far from each other and from any array, so that no kernel can take two
 * different arrays for the same or for overlapping ones. */
#define UNUSED_POINTER_SPACING (INT64_C(1) << 54)

/* A kernel may still compare a pointer that it does not use. The buffer must be a real one, since a
 * compiler may take a shifted null pointer for null. */
static spw_status aim_unused_pointers(pool *pool, const launch *launch,
                                      device_argument *arguments) {
    spw_status status = SPW_OK;
    for (size_t i = 0; !status && i < launch->argument_count; i++) {
        if (arguments[i].kind != SPW_PARAMETER_ARRAY || launch_use_at(launch, i))
            continue;
        size_t alias = launch->links[i].alias;
        int64_t start = launch->arguments[i].shift;
        if (alias != i) {
            arguments[i] = arguments[alias];
            arguments[i].shift += start - launch->arguments[alias].shift;
            continue;
        }
        arguments[i] = (device_argument){
            SPW_PARAMETER_ARRAY, .shift = (int64_t)(i + 1) * UNUSED_POINTER_SPACING + start};
        status = pool_placeholder(pool, &arguments[i].buffer);
    }
    return status;
}

static uint64_t count_panels(const tile_request *request, span groups) {
    const launch *launch = request->launch;
    /* Panels let a plane reuse what the planes before it have read, so one plane gains nothing. */
    if (!request->panel_bytes || !launch->allows_cache_panels || span_bytes(groups) == 1)
        return 1;
    uint64_t count = divide_up(launch_group_bytes(launch), request->panel_bytes);
    return max_u64(min_u64(count, launch->grid.groups[ROW_DIMENSION]), 1);
}

/* Queues a tile of planes in so many panels. `grid` is the tile's. */
static spw_status submit_panels(pool *pool, const command *whole, grid *grid, uint64_t count) {
    const uint64_t rows = grid->groups[ROW_DIMENSION];
    command panel = *whole;
    for (uint64_t i = 0; i < count; i++) {
        const uint64_t first = rows * i / count, end = rows * (i + 1) / count;
        grid->panel = (grid_panel){ROW_DIMENSION, first, end - first};
        panel.done = end == rows ? whole->done : NULL;
        spw_status status = pool_submit(pool, &panel);
        /* Lack of memory would tell the caller that nothing has run, and that it may try again. */
        if (i && status == SPW_ERROR_DEVICE_MEMORY)
            return fail(SPW_ERROR_DEVICE,
                        "the driver ran out of memory within a tile (%s); give a smaller %s",
                        current_message(), setting_name(SETTING_MEMORY));
        if (status)
            return status;
        panel.is_brief = true;
    }
    return SPW_OK;
}

spw_status tile_submit(pool *pool, const tile_request *request, span groups) {
    const launch *launch = request->launch;
    const extent *extent = &launch->extent;
    device_argument arguments[MAX_ARGUMENTS];
    for (size_t i = 0; i < launch->argument_count; i++) {
        arguments[i] = launch->arguments[i];
        if (!launch_use_at(launch, i))
            continue;
        const tile_buffer *buffer = &request->buffers[launch->links[i].use];
        arguments[i].buffer = buffer->buffer;
        arguments[i].shift -= buffer->origin;
    }
    /* With an extent, ids and pointers count from the frame's start, and the extent's argument is
     * the frame's length, in whichever width the kernel takes it. */
    grid grid = launch->grid;
    frame frame = {0};
    uint32_t narrow_length;
    if (extent->length) {
        frame =
            request->frame.length ? request->frame : extent_frame(extent, &launch->grid, groups);
        grid = extent_grid(extent, &launch->grid, frame, groups);
        for (size_t i = 0; i < launch->argument_count; i++)
            arguments[i].shift += (int64_t)(frame.first_group * extent->bytes_a_group[i]);
        narrow_length = (uint32_t)frame.length;
        device_argument *length = &arguments[extent->argument];
        length->value =
            length->bytes == sizeof frame.length ? (void *)&frame.length : &narrow_length;
    }
    spw_status status = aim_unused_pointers(pool, launch, arguments);
    if (status)
        return status;
    device_tile tile = {.program = launch->program,
                        .grid = &grid,
                        .first_group = groups.begin - frame.first_group,
                        .group_count = span_bytes(groups),
                        .shared_bytes = launch->shared_bytes,
                        .arguments = arguments,
                        .argument_count = launch->argument_count};
    const command whole = {COMMAND_LAUNCH,       .done = request->done,
                           .tile = &tile,        .is_brief = request->is_brief,
                           .name = launch->name, .launch = launch->number};
    return grid.cut == PLANE_DIMENSION && !grid.panel.group_count
               ? submit_panels(pool, &whole, &grid, count_panels(request, groups))
               : pool_submit(pool, &whole);
}

spw_status tiles_queue(pool *pool, const tile_request *request, span groups, uint64_t *reached) {
    const launch *launch = request->launch;
    uint64_t most = device_most_tile_groups(&pool->device->facts, &launch->grid);
    if (launch->extent.length && !launch->extent.layered)
        most = min_u64(most, extent_most_groups(&launch->extent));
    for (*reached = groups.begin; *reached < groups.end; pool->report->tiles++) {
        span tile = {*reached, min_u64(groups.end, *reached + most)};
        spw_status status = tile_submit(pool, request, tile);
        if (status)
            return status;
        *reached = tile.end;
    }
    return SPW_OK;
}
