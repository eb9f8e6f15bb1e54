/* With an extent, the same groups must give the same results in every frame. */
#include "verify/checks.h"

static spw_status try_view(sample *sample, const trial *baseline, view view, finding_kind kind,
                           finding *found) {
    const struct view *widest = &sample->view;
    if (found->kind || (view.first_group == widest->first_group && view.length == widest->length))
        return SPW_OK;
    variation moved = baseline->variation;
    moved.view = view;
    trial trial;
    bool differ = false;
    spw_status status = trial_run(sample, &moved, &trial);
    if (!status)
        status = trials_truly_differ(sample, baseline, &trial, &differ);
    if (!status && differ)
        *found = (finding){.kind = kind};
    return status;
}

/* Pointers can be moved to the whole launch's places, but layers would lie too far apart. */
static bool can_view_whole(const sample *sample) {
    const extent *extent = &sample->launch->extent;
    uint64_t step = extent->rows_a_group;
    bool crosses_join = sample->groups.begin * step < extent->reach ||
                        sample->groups.end * step + extent->reach > extent->length;
    return extent->length <= (extent->layered ? sample->view.length : extent->most_length) &&
           !(extent->wraps && crosses_join);
}

/* The ring as a plain launch sees it from one end, with its middle cut out if it is too long. */
static view view_with_join(const sample *sample) {
    const extent *extent = &sample->launch->extent;
    int64_t reach = (int64_t)extent->reach;
    zone rows = zone_overlap(view_rows(&sample->view, extent), (zone){0, (int64_t)extent->length});
    view result = {rows.begin / (int64_t)extent->rows_a_group, .length = zone_bytes(rows)};
    if (result.length == extent->length)
        return result;
    bool is_first = sample->groups.begin == 0;
    result.folded =
        is_first ? (zone){rows.end - reach, rows.end} : (zone){rows.begin, rows.begin + reach};
    result.fold_by = is_first ? -(int64_t)result.length : (int64_t)result.length;
    return result;
}

spw_status check_views(sample *sample, const trial *baseline, finding *found) {
    const extent *extent = &sample->launch->extent;
    if (!extent->length)
        return SPW_OK;
    const view views[] = {sample_view(sample, 0),
                          sample_view(sample, divide_up(extent->rows_a_group, 2)),
                          {.length = extent->length}};
    spw_status status = SPW_OK;
    for (size_t i = 0; !status && i < COUNT_OF(views) - !can_view_whole(sample); i++)
        status = try_view(sample, baseline, views[i], FOUND_POSITION, found);
    bool is_at_join =
        sample->groups.begin == 0 || sample->groups.end == sample_groups_of(sample->launch);
    if (status || !extent->wraps || !is_at_join)
        return status;
    return try_view(sample, baseline, view_with_join(sample), FOUND_EDGE, found);
}
