/* These checks use the general form of each reach, and not the planner's affine ranges or its
 * dependence test, so that a fault in either is caught too. */
#include "plan/invariants.h"

#include "plan/dependence.h"

void invariants_of_plan(const plan *plan, const limits *limits, resident_set residents) {
    const pass *pass = &plan->pass;
    staging_plan staging = plan->staging;
    INVARIANT(pass->depth > 0 && pass->depth <= pass->chain.due && pass->rounds > 0);
    INVARIANT(staging.bytes <= limits->block && staging.bytes <= limits->transfer);
    uint64_t total = (staging.up + staging.down) * limits_charge(limits, staging.bytes);
    for (const pass_array *array = pass->arrays; array < pass_arrays_end(pass); array++) {
        INVARIANT(window_buffer_bytes(array) <= limits->block);
        total += limits_charge(limits, window_buffer_bytes(array));
    }
    for (size_t i = 0; i < residents.count; i++)
        total += resident_charge(&residents.arrays[i]->resident, limits);
    for (size_t i = 0; i < plan->changes.count; i++) {
        const resident_buffer *wanted = &plan->changes.items[i].resident;
        const resident_buffer *present = &plan->changes.items[i].array->resident;
        total += resident_charge(wanted, limits) - resident_charge(present, limits);
        if (wanted->form == RESIDENT_WHOLE && present->form != RESIDENT_WHOLE)
            INVARIANT(resident_whole_bytes(wanted) <= limits->block);
        if (wanted->form == RESIDENT_PIECES && wanted->kept > present->kept)
            INVARIANT(wanted->piece <= limits->block);
    }
    INVARIANT(total <= limits->budget);
}

static void check_progress(const walk *walk, size_t index) {
    const launch *launch = &walk->pass->launches[index];
    uint64_t before = walk->before[index], after = walk->after[index];
    INVARIANT(walk->round > 1 || walk->round_start[index] == launch->first_group);
    INVARIANT(before <= after && after <= launch->end_group);
    INVARIANT(walk->round < walk->pass->rounds || !walk_has_ended_round(walk) ||
              after == launch->end_group);
}

/* Checks the groups that a use has in this round, and adds the groups that it leaves to `left`.
 * The pass's `carried` collects all that the launches so far touch. */
static void check_use(const walk *walk, size_t index, const use *use, size_t array) {
    const launch *launch = &walk->pass->launches[index];
    frontier *left = &walk->pass->frontiers[array];
    uint64_t before = walk->before[index], after = walk->after[index];
    span touched = {use_begin(launch, use, TOUCHED, before), use_end(launch, use, TOUCHED, after)};
    span all = use_span(launch, use, TOUCHED), *earlier = &walk->pass->carried[array];
    bool is_apart = span_is_empty(span_overlap(all, *earlier));
    *earlier = span_hull(*earlier, all);
    INVARIANT(before == after || span_holds(walk->held[array], touched));
    if (before < after && !is_apart) {
        INVARIANT(touched.end <= left->written);
        INVARIANT(use_end(launch, use, WRITTEN, after) <= left->touched);
    }
    if (access_accumulates(walk->pass->arrays[array].accumulates))
        return;
    left->touched = min_u64(left->touched, use_begin(launch, use, TOUCHED, after));
    left->written = min_u64(left->written, use_begin(launch, use, WRITTEN, after));
}

static bool is_backed(const pass_array *array, uint64_t offset, uint64_t bytes) {
    span backed[MOST_MAPPED_LAYERS];
    size_t count = window_backing(array, backed), next = 0;
    for (layer_set left = array->shape.mapped.touched; left; left &= left - 1) {
        uint64_t begin = add_or_max(offset, layer_set_first(left) * window_pitch(array));
        while (next < count && backed[next].end < add_or_max(begin, bytes))
            next++;
        if (next == count || begin < backed[next].begin)
            return false;
    }
    return true;
}

/* Whether so many bytes of every layer, from this offset on, lie inside the array's buffer. */
static bool fits_buffer(const pass_array *array, uint64_t offset, uint64_t bytes) {
    if (array->kind == WINDOW_MAPPED)
        return is_backed(array, offset, bytes);
    uint64_t size = window_traits_of(array).is_in_place
                        ? resident_whole_bytes(&array->place->resident)
                        : window_buffer_bytes(array);
    return add_or_max(offset, (array->shape.layers - 1) * array->widest + bytes) <= size;
}

static void check_window(const pass_array *array, span held, int64_t origin) {
    /* A resident buffer may lack the margin. A kernel with a frame indexes from the frame's start,
     * so there it is the frame that is aligned. */
    uint64_t margin = window_traits_of(array).is_in_place ? 0 : array->margin;
    int64_t offset = (int64_t)held.begin - origin - (int64_t)margin;
    INVARIANT(offset >= 0 && fits_buffer(array, (uint64_t)offset, span_bytes(held) + 2 * margin));
    origin += (int64_t)array->shape.mapped.start;
    INVARIANT(window_traits_of(array).is_framed ? span_bytes(held) <= array->widest
                                                : origin % ALIGNMENT == 0);
}

static void check_copy(const pass_array *array, const action *copy) {
    span bytes = copy->bytes.first;
    INVARIANT(fits_buffer(array, copy->offset, add_or_max(span_bytes(bytes), copy->distance)));
    INVARIANT(copy->kind == ACTION_SHIFT ||
              bytes.end <= array->shape.mapped.start + array->shape.layer_bytes);
    INVARIANT(!copy->from_saved_start || bytes.end <= window_saved_bytes(array));
}

void invariants_of_round(const walk *walk) {
    const pass *pass = walk->pass;
    for (size_t i = 0; i < pass->array_count; i++) {
        pass->frontiers[i] = frontier_open(FORWARD, false);
        pass->carried[i] = (span){0, 0};
        if (!span_is_empty(walk->held[i]))
            check_window(&pass->arrays[i], walk->held[i], walk->origins[i]);
    }
    const pass_use *next = pass->uses;
    uint64_t groups = 0;
    for (size_t k = 0; k < pass->depth; k++) {
        check_progress(walk, k);
        groups += walk->after[k] - walk->before[k];
        for (size_t u = 0; u < pass->launches[k].use_count; u++)
            check_use(walk, k, &pass->launches[k].uses[u], next++->array);
    }
    for (const action *each = walk->actions; each < walk->actions + walk->action_count; each++) {
        if (each->kind == ACTION_LAUNCH)
            groups -= span_bytes(each->groups);
        else
            check_copy(&pass->arrays[each->subject], each);
    }
    INVARIANT(groups == 0);
}

void invariants_of_slabs(const footprint *some, const footprint *others, size_t array_count) {
    for (size_t i = 0; i < array_count; i++) {
        INVARIANT(span_is_empty(span_overlap(some[i].written, others[i].touched)));
        INVARIANT(span_is_empty(span_overlap(some[i].touched, others[i].written)));
    }
}
