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

static bool find_outside(interpreter *run, const array_access *access, pointer_target place,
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

static bool find_misaligned(interpreter *run, const array_access *access, pointer_target place,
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
static bool is_shifted(interpreter *run, const array_access *stray, pointer_target place) {
    const linear_form *offset = stray->offset;
    wide step = UNBOUNDED;
    for (unsigned d = 0; d < 3; d++) {
        const int64_t factor =
            form_factor(offset, run->grid->local[d] > 1 ? run->locals[d] : run->groups[d]);
        if (factor < 0)
            return false;
        step = factor ? wide_min(step, factor) : step;
    }
    bool is_in_loop = false;
    for (const branch_path *each = stray->path; each; each = each->parent)
        is_in_loop |= each->starts_loop;
    return offset->constant >= step &&
           (!is_in_loop || offset->constant <= MOST_SHIFT_STEPS * step) &&
           end_of(run, stray, &ALWAYS) - offset->constant + place.start <= (wide)place.array_bytes;
}

static bool is_per_group(interpreter *run, const array_access *stray) {
    const range items =
        solver_range(&run->algebra, form_of(&run->algebra, run->locals[0]), stray->when);
    return run->grid->dimensions == 1 && run->grid->local[0] > 1 &&
           form_factor(stray->offset, run->groups[0]) &&
           (!form_factor(stray->offset, run->locals[0]) || items.low == items.high);
}

static uint64_t find_reach(interpreter *run, const array_access *stray, int64_t offset) {
    wide reach = (wide)offset + 1;
    for (size_t i = 0; i < run->access_count; i++)
        if (is_exact_use(&run->accesses[i], stray->origin))
            reach = wide_max(reach, end_of(run, &run->accesses[i], &ALWAYS));
    return (uint64_t)wide_max(wide_min(reach, INT64_MAX), 0);
}

/* A guard that turns nobody away leaves no trace in the analysis of the real launch. So this runs a
 * far wider launch, and looks whether the later half of its groups gets further than the earlier.
 */
static void test_guard(interpreter *real, const analysed_launch *launch, const array_access *stray,
                       unsigned dimension, stray_signs *signs) {
    grid wider = *launch->grid;
    const uint64_t items = product_or_max(wider.global);
    const wide half = (wide)wider.groups[dimension] * max_u64(WIDE_LAUNCH_ITEMS / items / 2, 1);
    if (2 * half * wider.local[dimension] > INT64_MAX)
        return;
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
        signs->is_conditional |=
            each->when != &ALWAYS && each->when->roots & run.groups[dimension]->roots;
        const condition *is_later = condition_nonnegative(
            algebra, form_plus(algebra, form_of(algebra, run.groups[dimension]), -half));
        grows = end_of(&run, each, is_later) > end_of(&run, each, condition_not(algebra, is_later));
    }
    signs->unguarded |= (unsigned)(grows && !algebra->gave_up) << dimension;
    real->algebra.work += algebra->work;
    interpreter_check(real, !algebra->lacks_memory);
    interpreter_finish(&run);
}

spw_status analysis_find_strays(const analysed_launch *launch, const pointer_target *places,
                                pointer_strays *results, uint64_t *work) {
    interpreter run = {0};
    interpret_launch(launch, &run);
    for (size_t i = 0; !run.algebra.gave_up && i < run.access_count; i++) {
        const array_access *each = &run.accesses[i];
        const size_t parameter = run.graph->parameter_of_origin[each->origin];
        const pointer_target place = places[parameter];
        pointer_strays *own = &results[parameter];
        if (!each->offset || each->is_uncertain || each->blame.doubt == DOUBT_DATA)
            continue;
        if (!own->misaligned.is_found && find_misaligned(&run, each, place, &own->misaligned))
            own->alignment = each->alignment;
        if (own->outside.is_found || !find_outside(&run, each, place, &own->outside))
            continue;
        own->signs = (stray_signs){.reach = find_reach(&run, each, own->outside.offset),
                                   .is_shifted = is_shifted(&run, each, place),
                                   .is_per_group = is_per_group(&run, each),
                                   .overflows = each->blame.doubt == DOUBT_OVERFLOW};
        for (unsigned d = 0; d < launch->grid->dimensions; d++)
            test_guard(&run, launch, each, d, &own->signs);
    }
    *work += run.algebra.work;
    spw_status status = run.algebra.lacks_memory ? fail_no_memory() : SPW_OK;
    interpreter_finish(&run);
    return status;
}
