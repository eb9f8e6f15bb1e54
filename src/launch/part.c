/* What some groups of a launch touch, and how the launch is narrowed to those groups. The MPI
 * library divides launches among ranks in this way. */
#include "launch/part.h"

/* The frame of a part that has layers or that wraps. Unlike the frame of a tile, it may start below
 * group 0, where a periodic extent continues from its other end. */
typedef struct part_frame {
    int64_t first_group;
    uint64_t length;
} part_frame;

static spw_span signed_span(span bytes) {
    return span_is_empty(bytes) ? (spw_span){0, 0}
                                : (spw_span){(int64_t)bytes.begin, (int64_t)bytes.end};
}

static span plain_span(spw_span groups) {
    return (span){(uint64_t)groups.begin, (uint64_t)groups.end};
}

int64_t part_all_groups(const launch *launch) {
    const extent *extent = &launch->extent;
    return (int64_t)(extent->wraps ? divide_up(extent->length, extent->rows_a_group)
                                   : launch_groups(launch));
}

static part_frame least_frame(const launch *launch, spw_span groups) {
    const extent *extent = &launch->extent;
    if (!extent->wraps) {
        frame frame = extent_frame(extent, &launch->grid, plain_span(groups));
        return (part_frame){(int64_t)frame.first_group, frame.length};
    }
    uint64_t pad = extent_pad(extent), step = extent->rows_a_group;
    int64_t first = groups.begin - (int64_t)divide_up(pad, step);
    return (part_frame){first, (uint64_t)(groups.end - first) * step + pad};
}

static spw_span frame_bytes(const launch *launch, const use *use, part_frame shown) {
    int64_t row = shown.first_group * (int64_t)launch->extent.rows_a_group;
    return signed_scale((spw_span){row, row + (int64_t)shown.length},
                        (int64_t)use->shape.row_bytes);
}

/* The rule of a periodic array has a plain index, so it holds for work-items below zero too. */
static spw_reach periodic_reach(const launch *launch, const use *use, spw_span groups) {
    spw_span items = signed_scale(groups, (int64_t)launch->extent.rows_a_group);
    spw_reach result = {0};
    for (const rule *rule = use->rules; rule < use->rules + use->rule_count; rule++) {
        spw_span rows = {items.begin + (int64_t)rule->low.constant,
                         items.end + (int64_t)rule->high.constant};
        spw_span bytes = signed_scale(rows, (int64_t)rule->row_bytes);
        result.touched = signed_hull(result.touched, bytes);
        if (rule->writes)
            result.written = signed_hull(result.written, bytes);
        if (rule == use->filler)
            result.filled = bytes;
    }
    return result;
}

static spw_reach clipped_reach(launch view, const use *use, spw_span groups) {
    view.streamed = true;
    /* In a launch that wraps, an array that is not periodic has the same range for every group. */
    if (!view.extent.wraps) {
        view.first_group = (uint64_t)groups.begin;
        view.end_group = (uint64_t)groups.end;
    }
    return (spw_reach){.touched = signed_span(use_span(&view, use, TOUCHED)),
                       .written = signed_span(use_span(&view, use, WRITTEN)),
                       .filled = signed_span(use_filled(&view, use))};
}

static bool are_groups_of(const launch *launch, spw_span groups) {
    int64_t all = part_all_groups(launch);
    /* The groups may go round a periodic extent many times, but not so often that the position of
     * a byte overflows. */
    int64_t beyond = launch->extent.wraps ? 1024 * (all + (int64_t)launch->extent.halo) : 0;
    return groups.begin < groups.end && groups.begin >= -beyond && groups.end <= all + beyond;
}

spw_reach part_reach(const launch *launch, const use *use, spw_span groups) {
    if (!are_groups_of(launch, groups))
        return (spw_reach){0};
    spw_reach result = use->shape.periodic ? periodic_reach(launch, use, groups)
                                           : clipped_reach(*launch, use, groups);
    result.room = use->shape.layers > 1 ? frame_bytes(launch, use, least_frame(launch, groups))
                                        : result.touched;
    return result;
}

static bool is_array_of(const launch *launch, size_t argument, size_t use) {
    return launch->links[argument].use == use;
}

static bool moves_as_one(const launch *launch, size_t use) {
    const uint64_t *first = NULL;
    for (size_t i = 0; i < launch->argument_count; i++) {
        if (!is_array_of(launch, i, use))
            continue;
        first = first ? first : &launch->extent.bytes_a_group[i];
        if (*first != launch->extent.bytes_a_group[i])
            return false;
    }
    return true;
}

static bool has_room(const use *use, part_slice given, spw_span room) {
    if (!given.array)
        return layering_is_flat(use->shape);
    uint64_t bytes = (uint64_t)(given.bytes.end - given.bytes.begin);
    return !use->whole && given.array->bytes == multiply_or_max(bytes, use->shape.layers) &&
           (!signed_bytes(room) ||
            (given.bytes.begin <= room.begin && room.end <= given.bytes.end));
}

static spw_status check_slice(const launch *launch, size_t index, spw_span groups, part_slice given,
                              part_frame shown) {
    const use *use = &launch->uses[index];
    spw_span bytes = frame_bytes(launch, use, shown);
    if (!has_room(use, given, part_reach(launch, use, groups).room) ||
        (use->shape.layers > 1 &&
         (bytes.begin != given.bytes.begin || bytes.end != given.bytes.end)))
        return fail(SPW_ERROR_ARGUMENT, "the slice for %s does not suit these groups of %s",
                    use->name, launch->name);
    if (extent_reshapes(&launch->extent) && !use->whole && !moves_as_one(launch, index))
        return fail(SPW_ERROR_ARGUMENT,
                    "%s is bound to parameters of %s that move by different steps, so it cannot be "
                    "sliced; give each an array of its own",
                    use->name, launch->name);
    return SPW_OK;
}

/* A kernel finds a layer through the extent's argument, so a slice with layers dictates the frame.
 */
static part_frame choose_frame(const launch *launch, spw_span groups, const part_slice *slices) {
    if (!extent_reshapes(&launch->extent))
        return (part_frame){0, 0};
    for (size_t i = 0; i < launch->use_count; i++) {
        layering shape = launch->uses[i].shape;
        spw_span bytes = slices[i].bytes;
        if (shape.layers > 1)
            return (part_frame){bytes.begin /
                                    (int64_t)(shape.row_bytes * launch->extent.rows_a_group),
                                (uint64_t)(bytes.end - bytes.begin) / shape.row_bytes};
    }
    return least_frame(launch, groups);
}

static void use_slice(launch *launch, size_t index, part_slice given, part_frame shown) {
    use *use = &launch->uses[index];
    for (size_t i = 0; i < launch->argument_count; i++) {
        if (!is_array_of(launch, i, index))
            continue;
        int64_t skipped =
            shown.length ? shown.first_group * (int64_t)launch->extent.bytes_a_group[i] : 0;
        use->origin = given.bytes.begin - skipped;
        launch->arguments[i].shift -= use->origin;
    }
    if (!given.array)
        return;
    use->array = given.array;
    use->shape.layer_bytes = given.array->bytes / use->shape.layers;
    use->shape.periodic = false;
}

/* The frame extends further than its groups can see, so a periodic extent can be run as a line
 * whose ends the groups never meet. */
static void enter_frame(launch *launch, spw_span groups, part_frame shown) {
    extent *extent = &launch->extent;
    grid *grid = &launch->grid;
    if (extent->wraps) {
        launch->real_items = grid->global[grid->cut] = shown.length;
        grid->groups[grid->cut] = divide_up(shown.length, grid->local[grid->cut]);
    } else {
        frame frame = {(uint64_t)shown.first_group, shown.length};
        uint64_t skipped = frame.first_group * grid->local[grid->cut];
        *grid = extent_grid(extent, grid, frame, plain_span(groups));
        launch->real_items =
            min_u64(subtract_or_zero(launch->real_items, skipped), grid->global[grid->cut]);
    }
    extent->length = shown.length;
    extent->wraps = false;
}

spw_status part_narrow(launch *launch, spw_span groups, const part_slice *slices) {
    if (!are_groups_of(launch, groups))
        return fail(SPW_ERROR_ARGUMENT, "%s has no such groups", launch->name);
    part_frame shown = choose_frame(launch, groups, slices);
    for (size_t i = 0; i < launch->use_count; i++) {
        spw_status status = check_slice(launch, i, groups, slices[i], shown);
        if (status)
            return status;
    }
    for (size_t i = 0; i < launch->use_count; i++)
        use_slice(launch, i, slices[i], shown);
    if (shown.length)
        enter_frame(launch, groups, shown);
    launch->first_group = (uint64_t)(groups.begin - shown.first_group);
    launch->end_group = (uint64_t)(groups.end - shown.first_group);
    return SPW_OK;
}
