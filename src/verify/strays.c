/* Accesses outside the declared ranges: guards that change, and guards that change results. */
#include "verify/checks.h"

static bool is_at_end(const window *window, side side) {
    zone array = window_array(window);
    return !window->use->shape.periodic &&
           (side == SIDE_BEFORE ? window->touched.begin <= 0 : window->touched.end >= array.end);
}

/* Whether groups at one end of the extent reach the last rows at the other end of their view. */
static bool goes_round(const sample *sample, const window *window, side side, int64_t furthest) {
    const extent *extent = &sample->launch->extent;
    if (!extent->reach || extent->wraps || !is_at_end(window, side ? SIDE_BEFORE : SIDE_AFTER))
        return false;
    zone rows = view_rows(&sample->view, extent);
    int64_t row_bytes = (int64_t)window->row_bytes;
    return furthest == (side == SIDE_BEFORE ? rows.begin : rows.end) * row_bytes;
}

static finding describe_stray(const sample *sample, const window *window, bool writes, side side,
                              uint64_t bytes) {
    zone range = writes ? window->written : window->touched;
    finding found = {FOUND_STRAY,
                     window->use,
                     writes,
                     side,
                     .rows = divide_up(bytes, window->row_bytes),
                     .row_elements = window->row_bytes / window->element_bytes};
    int64_t distance = (int64_t)(found.rows * window->row_bytes);
    int64_t furthest = side == SIDE_BEFORE ? range.begin - distance : range.end + distance;
    bool is_own_end = side == SIDE_BEFORE ? range.begin == window->touched.begin
                                          : range.end == window->touched.end;
    if (is_at_end(window, side) && is_own_end)
        found.kind = FOUND_OUT_OF_BOUNDS;
    else if (goes_round(sample, window, side, furthest))
        found.kind = FOUND_RING;
    return found;
}

static void find_stray_write(const sample *sample, const trial *trial, finding *found) {
    for (size_t i = 0; !found->kind && i < sample->window_count; i++) {
        const window *window = &sample->windows[i];
        zone strayed = trial->impressions[i].strayed, range = window->written;
        if (!zone_bytes(strayed))
            continue;
        if (!window->use->writes)
            *found = (finding){FOUND_WRITE_TO_READ, window->use, .writes = true};
        else if (strayed.begin < range.begin)
            *found = describe_stray(sample, window, true, SIDE_BEFORE,
                                    (uint64_t)(range.begin - strayed.begin));
        else
            *found = describe_stray(sample, window, true, SIDE_AFTER,
                                    (uint64_t)(strayed.end - range.end));
    }
}

static spw_status shows_beyond(sample *sample, const trial *baseline, variation poisoned,
                               uint64_t rows, bool *shows) {
    trial trial;
    poisoned.spared = rows * poisoned.window->row_bytes;
    spw_status status = trial_run(sample, &poisoned, &trial);
    *shows = !status && trials_differ(sample, baseline, &trial);
    return status;
}

/* The fewest rows of a guard that must be spared for its poison not to show. Most strays are near,
 * so the search doubles before it halves. */
static spw_status measure_stray(sample *sample, const trial *baseline, const variation *poisoned,
                                uint64_t *rows) {
    uint64_t all = divide_up(poisoned->window->memory.bytes, poisoned->window->row_bytes);
    uint64_t too_few = 0, enough = all;
    bool shows;
    spw_status status = shows_beyond(sample, baseline, *poisoned, 0, &shows);
    if (!shows)
        enough = 0;
    while (!status && too_few + 1 < enough) {
        uint64_t tried = min_u64(2 * too_few + 1, too_few + (enough - too_few) / 2);
        status = shows_beyond(sample, baseline, *poisoned, tried, &shows);
        *(shows ? &too_few : &enough) = tried;
    }
    *rows = enough;
    return status;
}

static spw_status locate_stray_read(sample *sample, const trial *baseline, variation poisoned,
                                    finding *found) {
    spw_status status = SPW_OK;
    poisoned.target = TARGET_GUARD;
    for (size_t i = 0; !status && !found->kind && i < 2 * sample->window_count; i++) {
        uint64_t rows;
        poisoned.window = &sample->windows[i / 2];
        poisoned.side = i % 2 ? SIDE_AFTER : SIDE_BEFORE;
        status = measure_stray(sample, baseline, &poisoned, &rows);
        if (!status && rows)
            *found = describe_stray(sample, poisoned.window, false, poisoned.side,
                                    rows * poisoned.window->row_bytes);
    }
    return status;
}

static spw_status try_poison(sample *sample, const trial *baseline, poison poison, finding *found) {
    variation poisoned = baseline->variation;
    poisoned.poison = poison;
    trial trial;
    spw_status status = trial_run(sample, &poisoned, &trial);
    if (status)
        return status;
    find_stray_write(sample, &trial, found);
    bool differ = false;
    if (!found->kind)
        status = trials_truly_differ(sample, baseline, &trial, &differ);
    return status || !differ ? status : locate_stray_read(sample, baseline, poisoned, found);
}

spw_status check_strays(sample *sample, const trial *baseline, poison last, finding *found) {
    spw_status status = SPW_OK;
    find_stray_write(sample, baseline, found);
    for (poison each = POISON_MILD; !status && !found->kind && each <= last; each++)
        status = try_poison(sample, baseline, each, found);
    return status;
}
