/* Whether two commands use the same bytes. Both launches run in one algebra, so that the solver can
 * set their addresses equal, and so tell even and odd elements or left and right columns apart. */
#include "analysis/search.h"
#include "analysis/solver.h"

enum {
    MOST_SURE_RANGES = 8,
    BYTES_A_UNIT_OF_WORK =
        32 /* for small questions, clearing their memory takes most of the time */
};

/* An access, with its bytes counted from the start of the array. */
typedef struct placed_access {
    array_access access;
    range hull;
    bool is_known; /* its address is understood, though it may depend on data */
} placed_access;

typedef struct conflict_side {
    interpreter run; /* without a graph for a box */
    placed_access *accesses;
    size_t count;
} conflict_side;

static void place_access(algebra *algebra, conflict_side *side, array_access access, uint64_t start,
                         range within) {
    const bool is_known = access.offset && !access.is_uncertain;
    range hull = within;
    if (access.offset) {
        access.offset = form_plus(algebra, access.offset, start);
        hull = solver_range(algebra, access.offset, access.when);
        hull = (range){wide_max(hull.low, within.low),
                       wide_min(hull.high + access.bytes - 1, within.high)};
    }
    if (hull.low <= hull.high)
        side->accesses[side->count++] = (placed_access){access, hull, is_known && access.offset};
}

static array_access access_of_box(algebra *algebra, const array_user *user) {
    const byte_box *box = &user->box;
    const linear_form *offset = form_constant(algebra, 0);
    for (size_t d = 0; d < 3; d++)
        if (box->sizes[d] > 1)
            offset = form_add(algebra, offset, d ? box->pitches[d - 1] : 1,
                              form_of_every(algebra, (range){0, box->sizes[d] - 1}));
    return (array_access){.offset = offset, .bytes = 1, .when = &ALWAYS, .writes = user->writes};
}

static void list_side(algebra *algebra, const array_user *user, conflict_side *side) {
    const range within = {user->bounds.begin, (wide)user->bounds.end - 1};
    const interpreter *run = &side->run;
    if (!(side->accesses =
              algebra_allocate(algebra, run->access_count + 1, sizeof *side->accesses)))
        return;
    if (!user->launch)
        place_access(algebra, side, access_of_box(algebra, user), user->start, within);
    for (const array_access *each = run->accesses; each < run->accesses + run->access_count; each++)
        if (run->graph->parameter_of_origin[each->origin] == user->parameter)
            place_access(algebra, side, *each, user->start, within);
}

/* Whether the access surely touches every byte of the range. */
static bool covers(algebra *algebra, const array_access *access, range bytes) {
    range sure[MOST_SURE_RANGES];
    const linear_form *byte =
        form_add(algebra, access->offset, 1, form_of_every(algebra, (range){0, access->bytes - 1}));
    size_t count = solver_sure_ranges(algebra, byte, access->when, sure, COUNT_OF(sure));
    while (count && (sure[count - 1].low > bytes.low || sure[count - 1].high < bytes.high))
        count--;
    return count;
}

static conflict_verdict compare_accesses(algebra *algebra, const conflict_side sides[2],
                                         const placed_access *first, const placed_access *second) {
    const array_access *a = &first->access, *b = &second->access;
    if (!first->is_known || !second->is_known)
        return CONFLICT_POSSIBLE;
    const range shared = {wide_max(first->hull.low, second->hull.low) - a->bytes + 1,
                          wide_min(first->hull.high, second->hull.high)};
    const condition *meet =
        condition_both(algebra, condition_within(algebra, a->offset, shared),
                       condition_within(algebra, form_add(algebra, a->offset, -1, b->offset),
                                        (range){1 - a->bytes, b->bytes - 1}));
    meet = condition_both(algebra, condition_both(algebra, a->when, b->when), meet);
    if (solver_proves(algebra, meet, &NEVER))
        return CONFLICT_NONE;
    example_search search = {.algebra = algebra};
    for (size_t i = 0; i < 2; i++)
        if (sides[i].run.graph)
            search_add_ids(&search, &sides[i].run);
    search_add(&search, a->offset);
    if (search_run(&search, meet))
        return CONFLICT_SURE;
    return covers(algebra, a, second->hull) || covers(algebra, b, first->hull) ? CONFLICT_COVERED
                                                                               : CONFLICT_POSSIBLE;
}

static void compare_sides(algebra *algebra, const conflict_side sides[2], bool share_atomics,
                          access_conflict *result) {
    for (const placed_access *a = sides[0].accesses; a < sides[0].accesses + sides[0].count; a++) {
        for (const placed_access *b = sides[1].accesses; b < sides[1].accesses + sides[1].count;
             b++) {
            if (!algebra_spend(algebra, 1) || result->verdict == CONFLICT_SURE)
                return;
            if (!(a->access.writes || b->access.writes) || a->hull.high < b->hull.low ||
                b->hull.high < a->hull.low ||
                (share_atomics && a->access.is_atomic && b->access.is_atomic))
                continue;
            conflict_verdict verdict = compare_accesses(algebra, sides, a, b);
            if (verdict > result->verdict && !algebra->gave_up)
                *result = (access_conflict){verdict, {a->access.writes, b->access.writes}};
        }
    }
}

static bool may_write(const array_user *user) {
    return user->launch ? analysis_facts(user->launch->analysis)->parameters[user->parameter].writes
                        : user->writes;
}

spw_status analysis_find_conflict(const array_user users[2], access_conflict *result,
                                  uint64_t *work) {
    conflict_side sides[2] = {0};
    algebra shared = {.most_work = MOST_WORK};
    for (size_t i = 0; i < 2; i++) {
        if (!users[i].launch)
            continue;
        sides[i].run.algebra = shared;
        interpret_launch(users[i].launch, &sides[i].run);
        shared = sides[i].run.algebra;
        sides[i].run.algebra = (algebra){0};
    }
    *result = (access_conflict){CONFLICT_NONE};
    for (size_t i = 0; i < 2; i++)
        list_side(&shared, &users[i], &sides[i]);
    if (!shared.gave_up)
        compare_sides(&shared, sides, users[0].device == users[1].device, result);
    if (shared.gave_up && !result->verdict)
        *result =
            (access_conflict){CONFLICT_POSSIBLE, {may_write(&users[0]), may_write(&users[1])}};
    *work += shared.work + shared.bytes / BYTES_A_UNIT_OF_WORK;
    spw_status status = shared.lacks_memory ? fail_no_memory() : SPW_OK;
    algebra_finish(&shared);
    for (size_t i = 0; i < 2; i++)
        interpreter_finish(&sides[i].run);
    return status;
}
