#include "analysis/solver.h"

#include "analysis/shadow.h"

enum {
    MOST_FACTS = 256,
    MOST_SPLITS = 64,
    MOST_SPLITS_A_CASE = 14,
    MOST_CASES = 512,
    /* The variables that a projection keeps. */
    VALUE = 0,
    GROUP = 1
};

/* ---- Leaving out what is unrelated */

typedef struct fact_list {
    const condition *items[MOST_FACTS];
    size_t count;
} fact_list;

/* A conjunction that does not fit stays one fact. `reserved` places are kept for later ones. */
static void list_facts(fact_list *self, const condition *given, size_t reserved) {
    if (given->kind == CONDITION_BOTH && self->count + reserved + 2 <= MOST_FACTS) {
        list_facts(self, given->left, reserved + 1);
        list_facts(self, given->right, reserved);
    } else {
        self->items[self->count++] = given;
    }
}

/* Grows a set of roots until no fact and no term has roots both inside and outside it. */
static uint64_t close_roots(const fact_list *facts, const linear_form *form, uint64_t roots) {
    for (uint64_t before = 0; roots != before;) {
        before = roots;
        for (size_t i = 0; i < facts->count; i++)
            roots |= facts->items[i]->roots & roots ? facts->items[i]->roots : 0;
        for (size_t i = 0; form && i < form->count; i++)
            roots |= form->terms[i].atom->roots & roots ? form->terms[i].atom->roots : 0;
    }
    return roots;
}

/* Takes the terms with these roots out of the form, and returns their sum. */
static const linear_form *take_terms(algebra *algebra, const linear_form **rest, uint64_t roots) {
    form_term terms[MOST_TERMS];
    size_t count = 0;
    for (size_t i = 0; i < (*rest)->count; i++)
        if ((*rest)->terms[i].atom->roots & roots)
            terms[count++] = (*rest)->terms[i];
    const linear_form *taken = form_from_terms(algebra, terms, count, 0);
    *rest = form_add(algebra, *rest, -1, taken);
    return taken;
}

bool solver_separates(const condition *given, const linear_form *a, const linear_form *b) {
    fact_list facts;
    facts.count = 0;
    list_facts(&facts, given, 0);
    return a && b && !(close_roots(&facts, NULL, form_roots(a)) & form_roots(b));
}

/* ---- The search through the cases */

typedef enum verdict {
    VERDICT_SPLIT, /* the case should be split further, if it can be */
    VERDICT_ENOUGH,
    VERDICT_STOP /* the whole search has its answer */
} verdict;

typedef struct case_search case_search;
struct case_search {
    algebra *algebra;
    size_t kept;
    /* Judges a case that is not empty, by its `shadow`. A final case is split no further. */
    verdict (*judge)(case_search *self, bool is_final);
    void *user;
    wide scale; /* the form's value is this multiple of the variable VALUE */

    constraint_system system, shadow, groups;
    const atom *atoms[MOST_VARIABLES]; /* by variable */
    const condition *splits[MOST_SPLITS];
    size_t split_count;
    unsigned case_count;
    bool is_stopped;
};

static bool assume(case_search *self, const condition *fact);

/* Leaving a fact out adds solutions, which a search for sure values must not do. */
static bool leave_out(const case_search *self) {
    return !self->system.is_dark;
}

static size_t find_variable(const case_search *self, const atom *atom) {
    size_t v = 0;
    while (v < self->system.variable_count && self->atoms[v] != atom)
        v++;
    return v;
}

/* With `value_factor`, the variable VALUE joins the sum. Returns false if the case is empty. */
static bool assume_sum(case_search *self, const linear_form *sum, bool is_equation,
                       int64_t value_factor) {
    constraint_system *system = &self->system;
    size_t first_new = system->variable_count, needed = first_new;
    for (size_t i = 0; i < sum->count; i++) {
        needed += find_variable(self, sum->terms[i].atom) == first_new;
        if (system->is_dark && !sum->terms[i].atom->is_exact)
            return false;
    }
    if (needed > MOST_VARIABLES || system->count == MOST_CONSTRAINTS)
        return leave_out(self);
    constraint *added = &system->constraints[system->count++];
    *added = (constraint){sum->constant, is_equation, {[VALUE] = value_factor}};
    for (const form_term *each = sum->terms; each < sum->terms + sum->count; each++) {
        size_t v = find_variable(self, each->atom);
        if (v == system->variable_count) {
            self->atoms[system->variable_count++] = each->atom;
            system->ranges[v] = each->atom->range;
        }
        added->factors[v] = each->factor;
    }
    for (const form_term *each = sum->terms; each < sum->terms + sum->count; each++) {
        size_t v = find_variable(self, each->atom);
        if (v >= first_new && each->atom->definition && !assume(self, each->atom->definition))
            return false;
    }
    return true;
}

static bool assume(case_search *self, const condition *fact) {
    if (!algebra_spend(self->algebra, 16))
        return false;
    switch (fact->kind) {
    case CONDITION_TRUE:
        return true;
    case CONDITION_FALSE:
        return false;
    case CONDITION_NONNEGATIVE:
    case CONDITION_ZERO:
        return assume_sum(self, fact->form, fact->kind == CONDITION_ZERO, 0);
    case CONDITION_BOTH:
        return assume(self, fact->left) && assume(self, fact->right);
    case CONDITION_EITHER:
        break;
    }
    for (size_t i = 0; i < self->split_count; i++)
        if (self->splits[i] == fact)
            return true;
    if (self->split_count == MOST_SPLITS)
        return leave_out(self);
    self->splits[self->split_count++] = fact;
    return true;
}

static void search_cases(case_search *self, size_t done);

static void search_alternatives(case_search *self, const condition *side, size_t done) {
    constraint_system *system = &self->system;
    if (self->is_stopped || !algebra_spend(self->algebra, 4))
        return;
    if (side->kind == CONDITION_EITHER) {
        search_alternatives(self, side->left, done);
        search_alternatives(self, side->right, done);
        return;
    }
    size_t variables = system->variable_count, constraints = system->count;
    size_t splits = self->split_count;
    if (assume(self, side))
        search_cases(self, done);
    system->variable_count = variables;
    system->count = constraints;
    self->split_count = splits;
}

/* The first `done` splits have been made. */
static void search_cases(case_search *self, size_t done) {
    bool is_complete = done == self->split_count;
    bool is_final = is_complete || done == MOST_SPLITS_A_CASE || ++self->case_count > MOST_CASES;
    if (is_final && !is_complete && !leave_out(self))
        return;
    verdict verdict = VERDICT_SPLIT;
    /* An empty dark shadow does not show that the cases within it are empty. */
    if (is_final || !self->system.is_dark)
        verdict = shadow_cast(self->algebra, &self->system, self->kept, &self->shadow)
                      ? self->judge(self, is_final)
                      : VERDICT_ENOUGH;
    self->is_stopped |= verdict == VERDICT_STOP;
    if (verdict == VERDICT_SPLIT && !is_final)
        search_alternatives(self, self->splits[done], done + 1);
}

/* What a search is about. Each member but `facts` may be left zero. */
typedef struct question {
    const fact_list *facts;
    uint64_t roots; /* of the facts that matter */
    const linear_form *value;
    const atom *group;
    bool is_dark;
    verdict (*judge)(case_search *self, bool is_final);
    void *user;
} question;

/* Defines the variable VALUE. Dividing by the factors' common divisor keeps it an integer that can
 * take every value, which makes eliminations exact. */
static bool assume_value(case_search *self, const linear_form *value) {
    form_term terms[MOST_TERMS];
    self->scale = self->system.is_dark ? 1 : wide_max(form_stride(value), 1);
    for (size_t i = 0; i < value->count; i++)
        terms[i] = (form_term){value->terms[i].atom, value->terms[i].factor / (int64_t)self->scale};
    const linear_form *reduced = form_from_terms(self->algebra, terms, value->count, 0);
    self->system.ranges[VALUE] = form_range(reduced);
    return reduced && assume_sum(self, reduced, true, -1);
}

/* The value must have no constant. */
static void search(algebra *algebra, question asked) {
    if (!algebra->search && !(algebra->search = algebra_allocate(algebra, 1, sizeof(case_search))))
        return;
    case_search *self = algebra->search;
    self->algebra = algebra;
    self->kept = asked.group ? 2 : asked.value != NULL;
    self->judge = asked.judge;
    self->user = asked.user;
    self->split_count = self->case_count = 0;
    self->is_stopped = false;
    self->system.is_dark = asked.is_dark;
    self->system.count = 0;
    self->system.variable_count = self->kept;
    self->atoms[VALUE] = NULL;
    self->atoms[GROUP] = asked.group;
    if (asked.group)
        self->system.ranges[GROUP] = asked.group->range;
    bool is_possible = !asked.value || assume_value(self, asked.value);
    /* The latest facts come first, since they are the nearest to the question. */
    for (size_t i = asked.facts->count; is_possible && i-- > 0;) {
        const condition *fact = asked.facts->items[i];
        is_possible = (fact->roots && !(fact->roots & asked.roots)) || assume(self, fact);
    }
    if (is_possible)
        search_cases(self, 0);
}

/* ---- Ranges */

static range scaled_values(const case_search *self) {
    range values = self->shadow.ranges[VALUE];
    if (!wide_multiply(values.low, self->scale, &values.low) ||
        !wide_multiply(values.high, self->scale, &values.high))
        return (range){-UNBOUNDED, UNBOUNDED};
    return values;
}

static verdict widen_hull(case_search *self, bool is_final) {
    range *hull = self->user, values = scaled_values(self);
    if (values.low >= hull->low && values.high <= hull->high)
        return VERDICT_ENOUGH;
    if (is_final)
        *hull = range_hull(*hull, values);
    return VERDICT_SPLIT;
}

static bool is_constrained(const fact_list *facts, const linear_form *part, uint64_t roots) {
    bool found = false;
    for (size_t i = 0; !found && i < facts->count; i++)
        found = facts->items[i]->roots & roots;
    for (size_t i = 0; !found && i < part->count; i++)
        found = part->terms[i].atom->definition;
    return found;
}

/* Terms that share no roots are bounded one by one, so that their cases do not multiply. */
static range range_of_parts(algebra *algebra, const linear_form *rest, const fact_list *facts) {
    const range unbounded = {-UNBOUNDED, UNBOUNDED};
    range sum = {0, 0};
    while (rest && rest->count) {
        uint64_t roots = close_roots(facts, rest, rest->terms[0].atom->roots);
        const linear_form *part = take_terms(algebra, &rest, roots);
        range hull = EMPTY_RANGE;
        if (part && is_constrained(facts, part, roots))
            search(algebra, (question){facts, roots, part, .judge = widen_hull, .user = &hull});
        else
            hull = form_range(part);
        if (hull.low > hull.high)
            return EMPTY_RANGE;
        if (hull.low <= -UNBOUNDED || hull.high >= UNBOUNDED)
            return unbounded;
        sum = (range){sum.low + hull.low, sum.high + hull.high};
    }
    return rest ? (range){sum.low + rest->constant, sum.high + rest->constant} : unbounded;
}

range solver_range(algebra *algebra, const linear_form *form, const condition *given) {
    fact_list facts;
    facts.count = 0;
    list_facts(&facts, given, 0);
    algebra_spend(algebra, 4 * facts.count);
    return given == &NEVER ? EMPTY_RANGE : range_of_parts(algebra, form, &facts);
}

/* ---- Proofs */

static verdict find_solution(case_search *self, bool is_final) {
    *(bool *)self->user = is_final;
    return is_final ? VERDICT_STOP : VERDICT_SPLIT;
}

bool solver_proves(algebra *algebra, const condition *given, const condition *claim) {
    if (claim == &ALWAYS)
        return true;
    if (claim->kind == CONDITION_BOTH)
        return algebra_spend(algebra, 16) && solver_proves(algebra, given, claim->left) &&
               solver_proves(algebra, given, claim->right);
    fact_list facts;
    facts.count = 0;
    list_facts(&facts, given, 1);
    list_facts(&facts, condition_not(algebra, claim), 0);
    bool has_solution = false;
    /* A claim that is plainly false holds only where nothing else does. */
    uint64_t roots = claim->roots ? close_roots(&facts, NULL, claim->roots) : UINT64_MAX;
    search(algebra, (question){&facts, roots, .judge = find_solution, .user = &has_solution});
    return !has_solution && !algebra->gave_up;
}

/* ---- Bands */

wide edge_at(edge self, uint64_t group) {
    return wide_divide((wide)self.slope * group + self.offset, self.divisor);
}

typedef struct band_request {
    band_sink sink;
    range rest; /* what the terms that have nothing to do with the group add */
} band_request;

typedef struct edge_list {
    edge items[MOST_CONSTRAINTS + 1];
    size_t count;
} edge_list;

/* Lists the upper edges of `sign` times the form's value, plus `added`. */
static void list_edges(const case_search *self, int sign, wide added, edge_list *list) {
    range values = scaled_values(self);
    list->items[0] = (edge){0, 1, (sign > 0 ? values.high : -values.low) + added};
    list->count = 1;
    for (size_t i = 0; i < self->shadow.count; i++) {
        const constraint *each = &self->shadow.constraints[i];
        wide divisor = -(wide)sign * each->factors[VALUE], slope, offset, more;
        int flip = each->is_equation && divisor < 0 ? -1 : 1;
        divisor *= flip;
        if (divisor <= 0 || !wide_multiply(flip * self->scale, each->factors[GROUP], &slope) ||
            !wide_multiply(flip * self->scale, each->constant, &offset) ||
            !wide_multiply(added, divisor, &more))
            continue;
        wide common = wide_gcd(slope, divisor);
        if (fits_i64(slope / common))
            list->items[list->count++] =
                (edge){(int64_t)(slope / common), (int64_t)(divisor / common),
                       wide_divide(offset + more, common)};
    }
}

static long double exact_height(edge self, uint64_t group) {
    return (long double)((wide)self.slope * group + self.offset) / (long double)self.divisor;
}

/* The lowest edge at this group. It shortens `last` to where that edge stays the lowest. Any edge
 * is a true bound, so rounding errors here do no harm. */
static edge lowest_edge(const edge_list *list, uint64_t group, uint64_t *last) {
    const edge *best = list->items, *end = list->items + list->count;
    for (const edge *each = list->items; each < end; each++) {
        long double above = exact_height(*each, group) - exact_height(*best, group);
        if (above < 0 || (above == 0 && exact_height(*each, *last) < exact_height(*best, *last)))
            best = each;
    }
    for (const edge *each = list->items; each < end; each++) {
        long double first_gap = exact_height(*each, group) - exact_height(*best, group);
        long double last_gap = exact_height(*each, *last) - exact_height(*best, *last);
        if (last_gap < 0 && first_gap >= 0)
            *last = group + (uint64_t)((long double)(*last - group - 1) *
                                       (first_gap / (first_gap - last_gap)));
    }
    return *best;
}

static verdict give_bands(case_search *self, bool is_final) {
    const band_request *request = self->user;
    if (!is_final)
        return VERDICT_SPLIT;
    edge_list highs, lows;
    list_edges(self, 1, request->rest.high, &highs);
    list_edges(self, -1, -request->rest.low, &lows);
    /* The groups that have any value at all are the shadow's own shadow. */
    constraint_system *plane = &self->shadow;
    range values = plane->ranges[VALUE];
    plane->ranges[VALUE] = plane->ranges[GROUP];
    plane->ranges[GROUP] = values;
    for (constraint *each = plane->constraints; each < plane->constraints + plane->count; each++) {
        int64_t of_value = each->factors[VALUE];
        each->factors[VALUE] = each->factors[GROUP];
        each->factors[GROUP] = of_value;
    }
    if (!shadow_cast(self->algebra, plane, 1, &self->groups))
        return VERDICT_ENOUGH;
    range groups = self->groups.ranges[0];
    for (uint64_t first = (uint64_t)groups.low;
         first <= groups.high && algebra_spend(self->algebra, 64);) {
        uint64_t last = (uint64_t)groups.high;
        edge high = lowest_edge(&highs, first, &last), low = lowest_edge(&lows, first, &last);
        low = (edge){-low.slope, low.divisor, low.divisor - 1 - low.offset};
        request->sink.take(request->sink.user, (band){first, last, .low = low, .high = high});
        first = last + 1;
    }
    return VERDICT_ENOUGH;
}

void solver_bands(algebra *algebra, const linear_form *form, const condition *given,
                  const atom *group, band_sink sink) {
    if (!form)
        return;
    fact_list facts;
    facts.count = 0;
    list_facts(&facts, given, 0);
    uint64_t roots = close_roots(&facts, form, group->roots);
    const linear_form *part = take_terms(algebra, &form, roots);
    band_request request = {sink, range_of_parts(algebra, form, &facts)};
    if (part && request.rest.low <= request.rest.high)
        search(algebra,
               (question){&facts, roots, part, group, .judge = give_bands, .user = &request});
}

/* ---- Sure values */

typedef struct sure_values {
    range *ranges;
    size_t count, capacity;
    wide constant;
} sure_values;

static verdict keep_sure_range(case_search *self, bool is_final) {
    sure_values *found = self->user;
    range values = self->shadow.ranges[VALUE];
    (void)is_final;
    found->ranges[found->count++] =
        (range){values.low + found->constant, values.high + found->constant};
    return found->count == found->capacity ? VERDICT_STOP : VERDICT_ENOUGH;
}

size_t solver_sure_ranges(algebra *algebra, const linear_form *form, const condition *given,
                          range *ranges, size_t capacity) {
    if (!form || !capacity)
        return 0;
    sure_values found = {ranges, 0, capacity, form->constant};
    fact_list facts;
    facts.count = 0;
    list_facts(&facts, given, 0);
    search(algebra, (question){&facts, UINT64_MAX, form_plus(algebra, form, -form->constant),
                               .is_dark = true, .judge = keep_sure_range, .user = &found});
    return found.count;
}
