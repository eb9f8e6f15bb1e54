/* Examples of accesses that leave their array, or that are misaligned. */
#include "analysis/search.h"
#include "analysis/solver.h"

/* A launch of this size outgrows any count in a guard, while its indices still fit 32 bits. */
#define WIDE_LAUNCH_ITEMS (UINT64_C(1) << 28)

enum {
    MOST_SHIFT_STEPS = 16
};

static bool find_example(interpreter *run, const array_access *access, const condition *wanted,
                         access_example *result) {
    example_search search = {.algebra = &run->algebra};
    search_add_ids(&search, run);
    search_add(&search, access->offset);
    if (wanted == &NEVER ||
        !search_run(&search, condition_both(&run->algebra, access->when, wanted)))
        return false;
    *result = (access_example){true, access->writes, .offset = (int64_t)search.values[6],
                               .line = source_line_at(run->graph->module, access->location)};
    for (size_t d = 0; d < 3; d++) {
        const wide *ids = &search.values[4 - 2 * d];
        result->item[d] =
            run->grid->offset[d] + (uint64_t)ids[0] * run->grid->local[d] + (uint64_t)ids[1];
    }
    return true;
}

static bool find_outside(interpreter *run, const array_access *access, pointer_place place,
                         access_example *result) {
    algebra *algebra = &run->algebra;
    const linear_form *first = form_plus(algebra, access->offset, place.start);
    const condition *beyond = condition_nonnegative(
        algebra, form_plus(algebra, first, access->bytes - 1 - (wide)place.array_bytes));
    if (!find_example(run, access, beyond, result))
        return find_example(run, access,
                            condition_not(algebra, condition_nonnegative(algebra, first)), result);
    /* A long access may start inside. */
    result->offset = max_i64(result->offset, (int64_t)(place.array_bytes - place.start));
    return true;
}

static bool find_misaligned(interpreter *run, const array_access *access, pointer_place place,
                            access_example *result) {
    algebra *algebra = &run->algebra;
    const wide alignment = access->alignment;
    const linear_form *first = form_plus(algebra, access->offset, place.start);
    if (alignment < 2 || !first || wide_gcd(form_stride(first), first->constant) % alignment == 0)
        return false;
    const linear_form *rest =
        form_add(algebra, first, -alignment, form_of_every(algebra, (range){INT64_MIN, INT64_MAX}));
    return find_example(run, access, condition_within(algebra, rest, (range){1, alignment - 1}),
                        result);
}

/* ---- Why an access lies beyond the end */

static wide end_of(interpreter *run, const array_access *access, const condition *given) {
    const condition *when = condition_both(&run->algebra, access->when, given);
    return solver_range(&run->algebra, access->offset, when).high + access->bytes;
}

static bool is_exact_use(const array_access *access, unsigned origin) {
    return access->origin == origin && access->offset && !access->blame.doubt;
}

/* The constant must lead to another work-item's element. In a loop, a large constant is more likely
 * to come from unrolling. */
static bool is_shifted(interpreter *run, const array_access *stray, pointer_place place) {
    const linear_form *offset = stray->offset;
    uint64_t ids = 0;
    for (unsigned d = 0; d < 3; d++)
        ids |= run->groups[d]->roots | run->locals[d]->roots;
    wide step = UNBOUNDED;
    for (const form_term *each = offset->terms; each < offset->terms + offset->count; each++)
        step = each->atom->roots & ids ? wide_min(step, wide_abs(each->factor)) : step;
    bool is_in_loop = false;
    for (const branch_path *each = stray->path; each; each = each->parent)
        is_in_loop |= each->starts_loop;
    return offset->constant >= step &&
           (!is_in_loop || offset->constant <= MOST_SHIFT_STEPS * step) &&
           end_of(run, stray, &ALWAYS) - offset->constant + place.start <= (wide)place.array_bytes;
}

static void measure_reach(interpreter *run, const array_access *stray, pointer_place place,
                          pointer_strays *result) {
    wide reach = (wide)result->outside.offset + 1;
    for (size_t i = 0; i < run->access_count; i++)
        if (is_exact_use(&run->accesses[i], stray->origin))
            reach = wide_max(reach, end_of(run, &run->accesses[i], &ALWAYS));
    result->reach = (uint64_t)wide_max(wide_min(reach, INT64_MAX), 0);
    result->is_shifted = is_shifted(run, stray, place);
}

/* A guard that turns nobody away leaves no trace in the analysis of the real launch. So this runs a
 * far wider launch, and looks whether the later half of its groups gets further than the earlier.
 */
static bool is_unguarded(interpreter *real, const analysed_launch *launch,
                         const array_access *stray, unsigned dimension) {
    grid wider = *launch->grid;
    const uint64_t items = product_or_max(wider.global);
    const wide half = (wide)wider.groups[dimension] * max_u64(WIDE_LAUNCH_ITEMS / items / 2, 1);
    if (2 * half * wider.local[dimension] > INT64_MAX)
        return false;
    wider.groups[dimension] = (uint64_t)(2 * half);
    wider.global[dimension] = wider.groups[dimension] * wider.local[dimension];
    interpreter run = {0};
    interpret_launch(&(analysed_launch){launch->analysis, launch->scalars, &wider}, &run);
    algebra *algebra = &run.algebra;
    bool grows = false;
    for (size_t i = 0; !grows && !algebra->gave_up && i < run.access_count; i++) {
        const array_access *each = &run.accesses[i];
        if (each->origin != stray->origin || !each->offset ||
            each->location.line != stray->location.line)
            continue;
        const condition *is_later = condition_nonnegative(
            algebra, form_plus(algebra, form_of(algebra, run.groups[dimension]), -half));
        grows = end_of(&run, each, is_later) > end_of(&run, each, condition_not(algebra, is_later));
    }
    grows &= !algebra->gave_up;
    real->algebra.work += algebra->work;
    interpreter_check(real, !algebra->lacks_memory);
    interpreter_finish(&run);
    return grows;
}

spw_status analysis_find_strays(const analysed_launch *launch, const pointer_place *places,
                                pointer_strays *results, uint64_t *work) {
    interpreter run = {0};
    interpret_launch(launch, &run);
    for (size_t i = 0; !run.algebra.gave_up && i < run.access_count; i++) {
        const array_access *each = &run.accesses[i];
        const size_t parameter = run.graph->parameter_of_origin[each->origin];
        const pointer_place place = places[parameter];
        pointer_strays *own = &results[parameter];
        if (!each->offset || each->is_uncertain || each->blame.doubt == DOUBT_DATA)
            continue;
        if (!own->misaligned.is_found && find_misaligned(&run, each, place, &own->misaligned))
            own->alignment = each->alignment;
        if (own->outside.is_found || !find_outside(&run, each, place, &own->outside))
            continue;
        measure_reach(&run, each, place, own);
        for (unsigned d = 0; d < launch->grid->dimensions; d++)
            own->unguarded |= (unsigned)is_unguarded(&run, launch, each, d) << d;
    }
    *work += run.algebra.work;
    spw_status status = run.algebra.lacks_memory ? fail_no_memory() : SPW_OK;
    interpreter_finish(&run);
    return status;
}
