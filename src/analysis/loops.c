/* Loops, by guessing and then proving.
 *
 * A first run of the body takes nothing to overflow. It shows which variables move by a fixed step,
 * and what the loop tests before it goes round again. From these come guesses: that each such
 * variable is its first value plus a multiple of the counter, and that the counter is bounded. A
 * second run assumes the guesses for one iteration and proves them for the next. Any that fail are
 * dropped, and the run is repeated. Only that last run has to be sound.
 *
 * A short loop that changes some variable by no fixed step is run iteration by iteration instead.
 */
#include "analysis/interpreter.h"
#include "analysis/solver.h"

enum {
    MOST_BOUNDS = 6,
    MOST_UNROLLED = 40,
    MOST_DIVERGENT = 3, /* iterations after which only some work-items go on */
    MOST_UNROLLING_WORK = 400 * 1000
};

/* A loop that ran more often than this would never be seen to end. */
#define MOST_ITERATIONS ((wide)1 << 56)

typedef enum variable_motion {
    MOTION_STEPS, /* by `step`, which may be 0 */
    MOTION_UNKNOWN
} variable_motion;

typedef struct loop_variable {
    uint32_t index; /* in the interpreter's values */
    abstract_value first;
    bool is_assigned; /* in the loop, as far as is known */
    variable_motion motion;
    wide step;
    const atom *distance; /* in the first run: how far it has moved, */
    wide unit;            /* in multiples of this */
} loop_variable;

/* The guess that `start - step * counter` is at least zero. */
typedef struct loop_bound {
    const linear_form *start;
    wide step;
    bool spares_first; /* it need not hold in the first iteration */
} loop_bound;

typedef struct loop_run {
    interpreter *interpreter;
    algebra *algebra;
    uint32_t header;
    ptx_location location;
    branch_path *entry, *body;
    uint32_t first_atom;
    size_t first_access;
    loop_variable *variables;
    size_t variable_count;
    loop_bound bounds[MOST_BOUNDS];
    size_t bound_count;
} loop_run;

/* ---- What a loop does not change */

/* How often a loop assigns a register. */
enum {
    ASSIGNED_NEVER,
    ASSIGNED_ONCE,
    ASSIGNED_AGAIN /* or once, while the value from before is used too */
};

/* Fills `counts`, by register. Returns whether the loop may change private memory. */
static bool count_assignments(const loop_run *self, unsigned char *counts) {
    const graph *graph = self->interpreter->graph;
    const block *header = &graph->blocks[self->header];
    bool changes_slots = false;
    for (uint32_t b = self->header; b <= header->last_member; b++) {
        const block *each = &graph->blocks[b];
        if (!block_is_in_loop(graph, b, self->header))
            continue;
        algebra_spend(self->algebra, each->end_node - each->first_node);
        for (const node *at = &graph->nodes[each->first_node]; at < &graph->nodes[each->end_node];
             at++) {
            if (at->result != NO_INDEX && counts[at->result] < ASSIGNED_AGAIN)
                counts[at->result]++;
            changes_slots |=
                (at->kind == NODE_ESCAPE || (node_is_access(at) && at->kind != NODE_LOAD)) &&
                node_reach(at) & ORIGIN_BIT(ORIGIN_PRIVATE);
        }
    }
    for (size_t i = 0; i < header->live_count; i++)
        if (counts[header->live[i]])
            counts[header->live[i]] = ASSIGNED_AGAIN;
    return changes_slots;
}

/* A node that is hoisted no longer counts as an assignment. */
static void hoist_node(const loop_run *self, uint32_t index, unsigned char *counts) {
    interpreter *interpreter = self->interpreter;
    const node *each = &interpreter->graph->nodes[index];
    bool reads_argument =
        each->kind == NODE_LOAD && node_reach(each) == ORIGIN_BIT(ORIGIN_VARIABLE);
    bool is_fixed = each->result != NO_INDEX && counts[each->result] == ASSIGNED_ONCE &&
                    each->kind != NODE_UNKNOWN && (reads_argument || !node_is_access(each));
    for (const node_input *in = each->inputs; in < each->inputs + COUNT_OF(each->inputs); in++)
        is_fixed &= in->source == NO_INDEX || counts[in->source] == ASSIGNED_NEVER;
    interpreter->hoisted[index] = (abstract_value){0};
    if (!is_fixed || !algebra_spend(self->algebra, 16))
        return;
    run_node(interpreter, each);
    if (reads_argument && !form_is_constant(interpreter->values[each->result].form))
        return;
    interpreter->hoisted[index] = interpreter->values[each->result];
    counts[each->result] = ASSIGNED_NEVER;
}

/* A compiler leaves a call such as min(y + r, h) in a loop's test, where its result would seem to
 * be new in each iteration. Other blocks stay as they are, since their guards help to bound them.
 */
static void hoist_tests(const loop_run *self, unsigned char *counts) {
    const graph *graph = self->interpreter->graph;
    for (uint32_t b = self->header; b <= graph->blocks[self->header].last_member; b++) {
        const block *each = &graph->blocks[b];
        bool is_own = b == self->header || (each->loop == self->header && !each->is_header);
        if (!is_own || each->taken == NO_INDEX ||
            (block_is_in_loop(graph, each->next, self->header) &&
             block_is_in_loop(graph, each->taken, self->header)))
            continue;
        for (uint32_t n = each->first_node; n < each->end_node; n++)
            hoist_node(self, n, counts);
    }
}

/* ---- One run of the body */

/* Runs the body from the values that have been set. Returns whether it can go round again, and then
 * leaves the state in which it does. */
static bool run_iteration(loop_run *self) {
    interpreter *interpreter = self->interpreter;
    branch_path *outer = interpreter->loop_path;
    if (!(self->body = path_extend(interpreter, self->entry, &ALWAYS)))
        return false;
    self->body->starts_loop = true;
    self->body->first_atom = self->first_atom;
    interpreter->path = interpreter->loop_path = self->body;
    run_body(interpreter, self->header);
    bool repeats = arrive_at(interpreter, self->header);
    /* A flow that goes round again leaves the loop in the end, but by any of its exits. So it still
     * counts for the paths within the body, whose conditions hold only for one iteration. */
    if (repeats)
        path_add_flows(self->body, -1);
    interpreter->loop_path = outer;
    return repeats;
}

static void undo_iteration(const loop_run *self) {
    interpreter *interpreter = self->interpreter;
    size_t kept = 0;
    for (size_t i = 0; i < interpreter->flow_count; i++) {
        const branch_path *each = interpreter->flows[i].path;
        while (each->length > self->entry->length + 1)
            each = each->parent;
        if (each != self->body)
            interpreter->flows[kept++] = interpreter->flows[i];
    }
    interpreter->flow_count = kept;
    interpreter->access_count = self->first_access;
    path_add_flows(self->entry, self->body ? 1 - self->body->flows : 0);
    interpreter->path = self->entry;
}

/* Slots that an earlier run has added hold nothing when the loop is entered. */
static void clear_new_slots(const loop_run *self) {
    interpreter *interpreter = self->interpreter;
    const block *header = &interpreter->graph->blocks[self->header];
    for (size_t v = self->variable_count; v < header->live_count + interpreter->slot_count; v++)
        interpreter->values[variable_of(interpreter, header, v)] = (abstract_value){0};
}

static abstract_value unknown_value(const loop_run *self, const loop_variable *variable) {
    const interpreter *interpreter = self->interpreter;
    const blame cause =
        blame_either(form_blame(variable->first.form), (blame){DOUBT_LOOP, self->location});
    unsigned bits = variable_bits(interpreter, variable->index);
    if (bits == 1)
        return (abstract_value){.truth = condition_unknown(self->algebra, cause)};
    if (variable->index >= interpreter->graph->register_count)
        return (abstract_value){0};
    wide half = (wide)1 << (bits - 1);
    atom *unknown = atom_create(self->algebra, (range){-half, half - 1}, cause);
    unknown->has_pointer = interpreter->graph->register_origins[variable->index];
    return (abstract_value){.form = form_of(self->algebra, unknown)};
}

/* ---- Guessing */

/* Puts the distances that the variables have moved in terms of the counter. Gives what is left of
 * the form, and the counter's factor. Returns NULL if the form has anything else from the loop. */
static const linear_form *split_off_counter(const loop_run *self, const linear_form *sum,
                                            wide *factor) {
    *factor = 0;
    for (const loop_variable *each = self->variables;
         sum && each < self->variables + self->variable_count; each++) {
        wide moved;
        if (!each->distance || each->motion != MOTION_STEPS)
            continue;
        if (!wide_multiply(form_factor(sum, each->distance), each->step / each->unit, &moved))
            return NULL;
        *factor += moved;
        sum = form_substitute(self->algebra, sum, each->distance, form_constant(self->algebra, 0));
    }
    return sum && !form_has_atoms_from(sum, self->first_atom) ? sum : NULL;
}

static void guess_bounds(loop_run *self, const condition *test) {
    algebra *algebra = self->algebra;
    if (test->kind == CONDITION_BOTH && algebra_spend(algebra, 16)) {
        guess_bounds(self, test->left);
        guess_bounds(self, test->right);
        return;
    }
    bool is_unequal = test->negation && test->negation->kind == CONDITION_ZERO;
    if ((!is_unequal && test->kind != CONDITION_NONNEGATIVE) || self->bound_count == MOST_BOUNDS)
        return;
    wide factor;
    const linear_form *start =
        split_off_counter(self, (is_unequal ? test->negation : test)->form, &factor);
    if (is_unequal && factor > 0) {
        start = form_times(algebra, start, -1);
        factor = -factor;
    }
    /* An iteration runs if the one before it passed the test, or if no earlier one reached zero. */
    start = is_unequal ? start : form_plus(algebra, start, -factor);
    if (start && factor < 0)
        self->bounds[self->bound_count++] = (loop_bound){
            start, -factor,
            !solver_proves(algebra, self->entry->all, condition_nonnegative(algebra, start))};
}

static const linear_form *moved_value(const loop_run *self, const loop_variable *variable) {
    return form_add(self->algebra, variable->first.form, variable->unit,
                    form_of(self->algebra, variable->distance));
}

/* A variable may be computed from others that step, as a narrow copy of an index is. */
static void guess_followers(loop_run *self) {
    for (loop_variable *each = self->variables; each < self->variables + self->variable_count;
         each++) {
        if (!each->distance || each->motion != MOTION_UNKNOWN)
            continue;
        wide step;
        const linear_form *second =
            split_off_counter(self, self->interpreter->values[each->index].form, &step);
        const linear_form *error = form_add_modulo(self->algebra, second, -1,
                                                   form_plus(self->algebra, each->first.form, step),
                                                   variable_bits(self->interpreter, each->index));
        if (step && form_is_constant(error) && !error->constant) {
            each->motion = MOTION_STEPS;
            each->step = step;
        }
    }
}

/* Returns whether it has found that some slot does not change after all. */
static bool guess_steps(loop_run *self) {
    bool found_fixed = false;
    for (loop_variable *each = self->variables; each < self->variables + self->variable_count;
         each++) {
        if (!each->distance)
            continue;
        unsigned bits = variable_bits(self->interpreter, each->index);
        const linear_form *step =
            form_add_modulo(self->algebra, self->interpreter->values[each->index].form, -1,
                            moved_value(self, each), bits);
        each->motion = form_is_constant(step) ? MOTION_STEPS : MOTION_UNKNOWN;
        each->step = form_is_constant(step) ? step->constant : 0;
        each->is_assigned = each->motion == MOTION_UNKNOWN || each->step;
        found_fixed |=
            !each->is_assigned && each->index >= self->interpreter->graph->register_count;
    }
    guess_followers(self);
    return found_fixed;
}

static bool has_long_step(const loop_run *self) {
    for (size_t v = 0; v < self->variable_count; v++)
        if (wide_abs(self->variables[v].step) > 1)
            return true;
    return false;
}

/* Returns whether another guess may do better. */
static bool guess(loop_run *self) {
    interpreter *interpreter = self->interpreter;
    clear_new_slots(self);
    for (loop_variable *each = self->variables; each < self->variables + self->variable_count;
         each++) {
        abstract_value *value = &interpreter->values[each->index];
        each->distance = NULL;
        if (!each->is_assigned) {
            *value = each->first;
        } else if (each->first.form) {
            each->distance = atom_create(self->algebra, (range){INT32_MIN, INT32_MAX}, (blame){0});
            each->unit = each->step ? each->step : 1;
            *value = (abstract_value){.form = moved_value(self, each)};
        } else {
            each->motion = MOTION_UNKNOWN;
            *value = unknown_value(self, each);
        }
    }
    bool was_guessing = interpreter->is_guessing;
    interpreter->is_guessing = true;
    bool repeats = run_iteration(self), may_improve = repeats && guess_steps(self);
    interpreter->is_guessing = was_guessing;
    self->bound_count = 0;
    if (repeats)
        guess_bounds(self, path_beyond(self->algebra, interpreter->path, self->body));
    undo_iteration(self);
    /* A test such as `(i | 3) < n` is linear only once the step of i is known. */
    return may_improve || (repeats && !self->bound_count && has_long_step(self));
}

/* ---- Proving */

static const condition *bound_holds(const loop_run *self, const loop_bound *bound,
                                    const linear_form *counter) {
    return condition_nonnegative(self->algebra,
                                 form_add(self->algebra, bound->start, -bound->step, counter));
}

static atom *make_counter(const loop_run *self) {
    algebra *algebra = self->algebra;
    range iterations = {0, MOST_ITERATIONS};
    blame cause = {self->bound_count ? DOUBT_NONE : DOUBT_LOOP, self->location};
    for (const loop_bound *each = self->bounds; each < self->bounds + self->bound_count; each++) {
        wide most = solver_range(algebra, each->start, self->entry->all).high;
        iterations.high = wide_min(iterations.high, wide_max(wide_divide(most, each->step), 0));
        cause = blame_either(cause, form_blame(each->start));
    }
    atom *counter = atom_create(algebra, iterations, cause);
    const linear_form *count = form_of(algebra, counter);
    const condition *definition = &ALWAYS;
    for (const loop_bound *each = self->bounds; each < self->bounds + self->bound_count; each++) {
        const condition *holds = bound_holds(self, each, count);
        if (each->spares_first)
            holds = condition_either(algebra, condition_zero(algebra, count), holds);
        definition = condition_both(algebra, definition, holds);
    }
    atom_define(counter, definition);
    return counter;
}

static const linear_form *value_at(const loop_run *self, const loop_variable *variable,
                                   const linear_form *counter) {
    return form_add(self->algebra, variable->first.form, variable->step, counter);
}

/* Drops the guesses that do not hold for the next iteration, and returns whether all did. */
static bool check_guesses(loop_run *self, const linear_form *next) {
    const interpreter *interpreter = self->interpreter;
    bool all_hold = true;
    for (loop_variable *each = self->variables; each < self->variables + self->variable_count;
         each++) {
        if (each->motion != MOTION_STEPS || !each->first.form)
            continue;
        const linear_form *error =
            form_add_modulo(self->algebra, interpreter->values[each->index].form, -1,
                            value_at(self, each, next), variable_bits(interpreter, each->index));
        if (form_is_constant(error) && !error->constant)
            continue;
        each->motion = MOTION_UNKNOWN;
        all_hold = false;
    }
    for (size_t i = self->bound_count; i-- > 0;) {
        if (solver_proves(self->algebra, interpreter->path->all,
                          bound_holds(self, &self->bounds[i], next)))
            continue;
        self->bounds[i] = self->bounds[--self->bound_count];
        all_hold = false;
    }
    return all_hold;
}

/* The counter is exact if the loop goes on for as long as its bounds allow. */
static bool runs_to_bounds(const loop_run *self, const linear_form *next,
                           const condition *goes_on) {
    const condition *allowed = self->entry->all;
    for (size_t i = 0; i < self->bound_count; i++)
        allowed = condition_both(self->algebra, allowed, bound_holds(self, &self->bounds[i], next));
    return self->bound_count && solver_proves(self->algebra, allowed, goes_on);
}

/* Returns whether all guesses have held. */
static bool prove(loop_run *self) {
    interpreter *interpreter = self->interpreter;
    atom *counter = make_counter(self);
    const linear_form *count = form_of(self->algebra, counter),
                      *next = form_plus(self->algebra, count, 1);
    clear_new_slots(self);
    for (const loop_variable *each = self->variables; each < self->variables + self->variable_count;
         each++)
        interpreter->values[each->index] =
            each->motion == MOTION_UNKNOWN ? unknown_value(self, each)
            : each->step                   ? (abstract_value){.form = value_at(self, each, count)}
                                           : each->first;
    if (!run_iteration(self) || interpreter->is_guessing)
        return true;
    if (!check_guesses(self, next)) {
        undo_iteration(self);
        return false;
    }
    counter->is_exact =
        runs_to_bounds(self, next, path_beyond(self->algebra, interpreter->path, self->body));
    return true;
}

/* ---- Unrolling */

/* Returns false, and leaves no trace, unless all work-items end the loop soon. They may end it at
 * different times, as in a loop that mirrors an index until it is in bounds. */
static bool unroll(loop_run *self) {
    interpreter *interpreter = self->interpreter;
    bool is_needed = false;
    for (const loop_variable *each = self->variables; each < self->variables + self->variable_count;
         each++) {
        is_needed |= each->motion == MOTION_UNKNOWN && (each->first.form || each->first.truth);
        interpreter->values[each->index] = each->first;
    }
    if (!is_needed || !(self->body = path_extend(interpreter, self->entry, &ALWAYS)))
        return false;
    clear_new_slots(self);
    branch_path *outer = interpreter->loop_path;
    interpreter->path = interpreter->loop_path = self->body;
    const uint64_t most_work = self->algebra->work + MOST_UNROLLING_WORK;
    bool repeats = true;
    for (unsigned count = 0, divergent = 0;
         repeats && divergent < MOST_DIVERGENT && count < MOST_UNROLLED &&
         self->algebra->work < most_work;
         count++) {
        run_body(interpreter, self->header);
        repeats = arrive_at(interpreter, self->header);
        if (!repeats || interpreter->path == self->body)
            continue;
        if (path_beyond(self->algebra, interpreter->path, self->body)->has_data)
            break;
        divergent++;
        repeats = !solver_proves(self->algebra, interpreter->path->all, &NEVER);
        path_add_flows(interpreter->path, repeats ? 0 : -1);
    }
    interpreter->loop_path = outer;
    if (repeats)
        undo_iteration(self);
    return !repeats;
}

void run_loop(interpreter *interpreter, uint32_t header) {
    const block *start = &interpreter->graph->blocks[header];
    loop_run self = {interpreter,
                     &interpreter->algebra,
                     header,
                     interpreter->graph->nodes[start->first_node].location,
                     interpreter->path,
                     .first_access = interpreter->access_count,
                     .variable_count = start->live_count + interpreter->slot_count};
    self.variables = algebra_allocate(self.algebra, self.variable_count, sizeof *self.variables);
    const uint32_t registers = interpreter->graph->register_count;
    unsigned char *counts = algebra_allocate(self.algebra, registers, 1);
    if (!self.variables || !counts)
        return;
    bool changes_slots = count_assignments(&self, counts);
    hoist_tests(&self, counts);
    self.first_atom = self.algebra->atom_count;
    for (size_t v = 0; v < self.variable_count; v++) {
        uint32_t index = variable_of(interpreter, start, v);
        self.variables[v] = (loop_variable){
            .index = index,
            .first = interpreter->values[index],
            .is_assigned = index < registers ? counts[index] != ASSIGNED_NEVER : changes_slots};
    }
    if (guess(&self))
        guess(&self);
    for (bool is_proved = unroll(&self); !is_proved && !self.algebra->gave_up;)
        is_proved = prove(&self);
}
