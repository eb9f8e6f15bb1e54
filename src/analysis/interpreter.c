#include "analysis/interpreter.h"

#include <stdlib.h>

bool interpreter_check(interpreter *self, bool has_memory) {
    if (!has_memory)
        self->algebra.gave_up = self->algebra.lacks_memory = true;
    return has_memory;
}

/* ---- Registers */

unsigned variable_bits(const interpreter *self, uint32_t variable) {
    uint32_t registers = self->graph->register_count;
    return variable < registers ? self->graph->register_bits[variable]
                                : 8 * (unsigned)self->slots[variable - registers].bytes;
}

static const condition *truth_of(interpreter *self, const linear_form *number,
                                 ptx_location location) {
    if (number && form_is_constant(number))
        return number->constant & 1 ? &ALWAYS : &NEVER;
    return condition_unknown(&self->algebra,
                             blame_either(form_blame(number), (blame){DOUBT_ARITHMETIC, location}));
}

const linear_form *read_number(interpreter *self, const node *reader, size_t input) {
    node_input given = reader->inputs[input];
    if (given.source == NO_INDEX)
        return form_constant(&self->algebra, given.number);
    if (self->values[given.source].form)
        return self->values[given.source].form;
    atom *unknown = atom_create(&self->algebra, (range){INT64_MIN, INT64_MAX},
                                (blame){DOUBT_ARITHMETIC, reader->location});
    unknown->has_pointer = self->graph->register_origins[given.source];
    return form_of(&self->algebra, unknown);
}

static const condition *read_truth(interpreter *self, const node *reader, size_t input) {
    uint32_t source = reader->inputs[input].source;
    return source != NO_INDEX && self->values[source].truth
               ? self->values[source].truth
               : truth_of(self, read_number(self, reader, input), reader->location);
}

static void assign(interpreter *self, const node *from, abstract_value value) {
    unsigned bits = self->graph->register_bits[from->result];
    const operation_site site = interpreter_site(self, from->location);
    if (bits == 1 && !value.truth)
        value = (abstract_value){.truth = truth_of(self, value.form, from->location)};
    else if (value.form && from->bits < bits)
        value.form = integer_value(&site, value.form, from->bits, from->is_signed);
    self->values[from->result] = value;
}

/* ---- Nodes */

const linear_form *interpreter_global_id(interpreter *self, unsigned dimension) {
    algebra *algebra = &self->algebra;
    return form_add(algebra, form_of(algebra, self->locals[dimension]),
                    self->grid->local[dimension], form_of(algebra, self->groups[dimension]));
}

static const linear_form *id_in(interpreter *self, id_kind kind, wide dimension) {
    const grid *grid = self->grid;
    algebra *algebra = &self->algebra;
    if (kind == ID_DIMENSIONS || dimension < 0 || dimension > 2)
        return form_constant(algebra,
                             kind == ID_DIMENSIONS ? grid->dimensions : kind >= ID_LOCAL_SIZE);
    unsigned d = (unsigned)dimension;
    switch (kind) {
    case ID_LOCAL:
        return form_of(algebra, self->locals[d]);
    case ID_GROUP:
        return form_of(algebra, self->groups[d]);
    case ID_GLOBAL:
        return interpreter_global_id(self, d);
    case ID_OFFSET:
        return form_constant(algebra, grid->offset[d]);
    case ID_LOCAL_SIZE:
        return form_constant(algebra, grid->local[d]);
    case ID_GROUP_COUNT:
        return form_constant(algebra, grid->groups[d]);
    default:
        return form_constant(algebra, grid->guarded >> d & 1
                                          ? grid->global[d]
                                          : (wide)grid->groups[d] * grid->local[d]);
    }
}

static const linear_form *run_id(interpreter *self, const operation_site *site, const node *query) {
    algebra *algebra = &self->algebra;
    const linear_form *dimension = integer_value(site, read_number(self, query, 0), 32, false);
    if (form_is_constant(dimension))
        return id_in(self, (id_kind)query->detail, dimension->constant);
    alternative cases[4];
    for (int d = 0; d < 4; d++)
        cases[d] = (alternative){
            condition_within(algebra, dimension, (range){d, d < 3 ? d : (wide)UINT32_MAX}),
            id_in(self, (id_kind)query->detail, d)};
    return integer_choice(site, cases, COUNT_OF(cases), 64);
}

static const linear_form *run_address(interpreter *self, const node *address) {
    if (!self->bases[address->detail]) {
        atom *base =
            atom_create(&self->algebra, (range){1, UINT64_MAX}, (blame){.doubt = DOUBT_NONE});
        base->base = (int)address->detail;
        base->has_pointer = true;
        self->bases[address->detail] = base;
    }
    return form_from_terms(&self->algebra, &(form_term){self->bases[address->detail], 1}, 1,
                           address->offset);
}

static const linear_form *run_unknown(interpreter *self, const operation_site *site,
                                      const node *unknown, doubt doubt) {
    const linear_form *pointer = NULL;
    for (size_t i = 0; i < COUNT_OF(unknown->inputs); i++) {
        const linear_form *from = read_number(self, unknown, i);
        pointer = from && form_has_pointer(from) ? from : pointer;
    }
    return integer_unknown(site, unknown->bits, unknown->is_signed || unknown->bits == 64, doubt,
                           pointer);
}

static const condition *run_logic(interpreter *self, const node *each) {
    algebra *algebra = &self->algebra;
    const condition *a = read_truth(self, each, 0), *b = read_truth(self, each, 1);
    switch (each->kind) {
    case NODE_COPY:
        return a;
    case NODE_AND:
        return condition_both(algebra, a, b);
    case NODE_OR:
        return condition_either(algebra, a, b);
    case NODE_XOR:
        return condition_either(algebra, condition_both(algebra, a, condition_not(algebra, b)),
                                condition_both(algebra, condition_not(algebra, a), b));
    default:
        return truth_of(self, NULL, each->location);
    }
}

static abstract_value result_of(interpreter *self, const node *each) {
    const operation_site site = interpreter_site(self, each->location);
    if (each->kind == NODE_ESCAPE || node_is_access(each))
        return (abstract_value){.form = run_access(self, each)};
    if (each->bits == 1)
        return (abstract_value){.truth = run_logic(self, each)};
    switch (each->kind) {
    case NODE_COPY:
        return (abstract_value){.form = read_number(self, each, 0)};
    case NODE_UNKNOWN:
        return (abstract_value){.form = run_unknown(self, &site, each, (doubt)each->detail)};
    case NODE_REAL: {
        const linear_form *result =
            real_result(&site, each, read_number(self, each, 0), read_number(self, each, 1));
        return (abstract_value){.form =
                                    result ? result : run_unknown(self, &site, each, DOUBT_FLOAT)};
    }
    case NODE_ID:
        return (abstract_value){.form = run_id(self, &site, each)};
    case NODE_ADDRESS:
        return (abstract_value){.form = run_address(self, each)};
    case NODE_LESS:
    case NODE_EQUAL:
        return (abstract_value){.truth = integer_comparison(&site, each, read_number(self, each, 0),
                                                            read_number(self, each, 1))};
    case NODE_SELECT: {
        const condition *truth = read_truth(self, each, 0);
        const alternative cases[] = {
            {truth, read_number(self, each, 1)},
            {condition_not(&self->algebra, truth), read_number(self, each, 2)}};
        return (abstract_value){.form = integer_choice(&site, cases, COUNT_OF(cases), each->bits)};
    }
    default:
        return (abstract_value){.form = integer_operation(&site, each, read_number(self, each, 0),
                                                          read_number(self, each, 1))};
    }
}

void run_node(interpreter *self, const node *each) {
    abstract_value known = self->hoisted[each - self->graph->nodes];
    if (known.form || known.truth) {
        self->values[each->result] = known;
        return;
    }
    abstract_value result = result_of(self, each);
    if (each->result != NO_INDEX)
        assign(self, each, result);
}

/* ---- Paths */

branch_path *path_extend(interpreter *self, branch_path *parent, const condition *fact) {
    algebra *algebra = &self->algebra;
    branch_path *made = algebra_allocate(algebra, 1, sizeof *made);
    if (made)
        *made = (branch_path){parent,
                              fact,
                              parent ? condition_both(algebra, parent->all, fact) : fact,
                              parent ? parent->length + 1 : 0,
                              algebra->atom_count,
                              .flows = 1};
    algebra_spend(algebra, parent ? 4 * parent->length : 0);
    return made;
}

void path_add_flows(branch_path *self, int64_t count) {
    for (; self; self = self->parent)
        self->flows += count;
}

const condition *path_beyond(algebra *algebra, const branch_path *self,
                             const branch_path *ancestor) {
    const condition *facts = &ALWAYS;
    for (; self != ancestor; self = self->parent)
        facts = condition_both(algebra, self->fact, facts);
    return facts;
}

static branch_path *common_ancestor(branch_path *a, branch_path *b) {
    while (a != b) {
        if (a->length >= b->length)
            a = a->parent;
        else
            b = b->parent;
    }
    return a;
}

/* ---- Where flows meet */

typedef struct meeting {
    const block *block;
    const control_flow *flows;
    size_t count;
    alternative *cases; /* by flow: the conditions by which it differs from the others */
    const condition *any;
    /* If the flows come out of a loop whose conditions they now drop: its first atom. */
    uint32_t loop_atom;
} meeting;

static abstract_value value_in(const meeting *self, size_t flow, size_t variable) {
    const control_flow *each = &self->flows[flow];
    return variable < self->block->live_count + each->slot_count ? each->values[variable]
                                                                 : (abstract_value){0};
}

/* The conditions under which a loop ends tell which iteration was its last. A value from that
 * iteration takes them along in a choice of one case. */
static const linear_form *keep_loop_end(const operation_site *site, const meeting *self,
                                        const linear_form *value, uint32_t end_atom,
                                        unsigned bits) {
    form_term terms[MOST_TERMS];
    size_t count = 0;
    for (size_t i = 0; value && i < value->count; i++)
        if (value->terms[i].atom->id >= self->loop_atom && value->terms[i].atom->id < end_atom)
            terms[count++] = value->terms[i];
    if (!count)
        return value;
    const linear_form *varying = form_from_terms(site->algebra, terms, count, 0);
    return form_add(site->algebra, form_add(site->algebra, value, -1, varying), 1,
                    integer_choice(site, &(alternative){self->any, varying}, 1, bits));
}

static const condition *join_truths(algebra *algebra, const meeting *self, size_t variable) {
    const condition *holds = &NEVER, *fails = &NEVER;
    for (size_t i = 0; i < self->count; i++) {
        const condition *own = value_in(self, i, variable).truth, *when = self->cases[i].when;
        holds = condition_either(algebra, holds, condition_both(algebra, when, own));
        fails = condition_either(algebra, fails,
                                 condition_both(algebra, when, condition_not(algebra, own)));
    }
    return condition_with_negation(algebra, holds, fails);
}

static abstract_value join_values(interpreter *self, const meeting *meeting, size_t variable) {
    const abstract_value first = value_in(meeting, 0, variable);
    bool is_same = true;
    for (size_t i = 0; i < meeting->count; i++) {
        abstract_value each = value_in(meeting, i, variable);
        if (first.truth ? !each.truth : !each.form)
            return (abstract_value){0};
        is_same &= first.truth ? each.truth == first.truth : forms_equal(each.form, first.form);
        meeting->cases[i].value = each.form;
    }
    if (first.truth) {
        bool is_kept = is_same && (meeting->loop_atom == NO_INDEX || !first.truth->roots);
        return is_kept ? first
                       : (abstract_value){.truth = join_truths(&self->algebra, meeting, variable)};
    }
    const operation_site site =
        interpreter_site(self, self->graph->nodes[meeting->block->first_node].location);
    unsigned bits = variable_bits(self, variable_of(self, meeting->block, variable));
    uint32_t end_atom = self->algebra.atom_count;
    const linear_form *joined =
        is_same ? first.form : integer_choice(&site, meeting->cases, meeting->count, bits);
    return (abstract_value){.form = keep_loop_end(&site, meeting, joined, end_atom, bits)};
}

/* Moves the flows that go to the block behind all others, and counts them. */
static size_t gather_flows(interpreter *self, uint32_t block) {
    size_t kept = self->flow_count;
    for (size_t i = kept; i-- > 0;) {
        control_flow each = self->flows[i];
        if (each.target == block) {
            self->flows[i] = self->flows[--kept];
            self->flows[kept] = each;
        }
    }
    size_t count = self->flow_count - kept;
    self->flow_count = kept;
    algebra_spend(&self->algebra, kept);
    return count;
}

bool arrive_at(interpreter *self, uint32_t block) {
    algebra *algebra = &self->algebra;
    size_t count = gather_flows(self, block);
    meeting meeting = {&self->graph->blocks[block],
                       self->flows + self->flow_count,
                       count,
                       count ? algebra_allocate(algebra, count, sizeof(alternative)) : NULL,
                       &NEVER,
                       NO_INDEX};
    if (!meeting.cases)
        return false;
    branch_path *common = meeting.flows[0].path;
    for (size_t i = 1; i < count; i++)
        common = common_ancestor(common, meeting.flows[i].path);
    path_add_flows(common, 1 - (int64_t)count);
    /* Where all flows of a path have met again, the conditions below that path say nothing. */
    self->path = common;
    for (branch_path *each = common; each != self->loop_path->parent; each = each->parent)
        self->path = each->flows == 1 ? each : self->path;
    for (size_t i = 0; i < count; i++) {
        for (branch_path *each = meeting.flows[i].path; each != self->path; each = each->parent)
            if (each->starts_loop && self->path->flows == 1)
                meeting.loop_atom = (uint32_t)min_u64(meeting.loop_atom, each->first_atom);
        meeting.cases[i].when = path_beyond(algebra, meeting.flows[i].path, self->path);
        meeting.any = condition_either(algebra, meeting.any, meeting.cases[i].when);
    }
    size_t variables = meeting.block->live_count + self->slot_count;
    for (size_t v = 0; v < variables && algebra_spend(algebra, 2 * count); v++)
        self->values[variable_of(self, meeting.block, v)] = join_values(self, &meeting, v);
    branch_path *joined = self->path->flows > 1 && count > 1
                              ? path_extend(self, self->path, meeting.any)
                              : self->path;
    self->path = joined ? joined : self->path;
    return !algebra->gave_up;
}

/* ---- Blocks */

static void leave_for(interpreter *self, uint32_t target, branch_path *path) {
    if (target == NO_INDEX || !path)
        return;
    const block *next = &self->graph->blocks[target];
    size_t count = next->live_count + self->slot_count;
    abstract_value *values = algebra_allocate(&self->algebra, count, sizeof *values);
    for (size_t v = 0; values && v < count; v++)
        values[v] = self->values[variable_of(self, next, v)];
    if (values)
        interpreter_check(self, APPEND(self->flows, self->flow_count, self->flow_capacity,
                                       (control_flow){target, path, values, self->slot_count}));
}

static void run_block(interpreter *self, const block *each) {
    const condition *is_taken = &NEVER;
    for (uint32_t n = each->first_node; n < each->end_node; n++) {
        const node *at = &self->graph->nodes[n];
        if (!algebra_spend(&self->algebra, 16))
            return;
        if (at->kind == NODE_BRANCH)
            is_taken = read_truth(self, at, 0);
        else
            run_node(self, at);
    }
    if (is_taken == &NEVER || is_taken == &ALWAYS) {
        leave_for(self, is_taken == &ALWAYS ? each->taken : each->next, self->path);
        return;
    }
    path_add_flows(self->path, 1);
    leave_for(self, each->taken, path_extend(self, self->path, is_taken));
    leave_for(self, each->next,
              path_extend(self, self->path, condition_not(&self->algebra, is_taken)));
}

/* Runs the blocks from `first` to `last` that lie directly in this loop, or in none. */
static void run_blocks(interpreter *self, uint32_t loop, uint32_t first, size_t last) {
    for (uint32_t b = first; b <= last && algebra_spend(&self->algebra, 1); b++) {
        const block *each = &self->graph->blocks[b];
        /* Only the kernel's end is empty. */
        if (each->loop != loop || (b && each->first_node == each->end_node) || !arrive_at(self, b))
            continue;
        if (each->is_header)
            run_loop(self, b);
        else
            run_block(self, each);
    }
}

void run_body(interpreter *self, uint32_t header) {
    run_block(self, &self->graph->blocks[header]);
    run_blocks(self, header, header + 1, self->graph->blocks[header].last_member);
}

void interpreter_run(interpreter *self) {
    algebra *algebra = &self->algebra;
    const grid *grid = self->grid;
    const condition *is_running = &ALWAYS;
    for (unsigned d = 0; d < 3; d++) {
        range groups = d == grid->cut ? self->cut_groups : (range){0, grid->groups[d] - 1};
        range items = d == grid->cut ? self->cut_items : (range){0, grid->local[d] - 1};
        atom *group = atom_create(algebra, groups, (blame){.doubt = DOUBT_NONE});
        atom *local = atom_create(algebra, items, (blame){.doubt = DOUBT_NONE});
        group->is_exact = local->is_exact = true;
        self->groups[d] = group;
        self->locals[d] = local;
        if (grid->guarded >> d & 1)
            is_running = condition_both(algebra, is_running,
                                        condition_within(algebra, interpreter_global_id(self, d),
                                                         (range){0, grid->global[d] - 1}));
    }
    self->values =
        algebra_allocate(algebra, self->graph->register_count + MOST_SLOTS, sizeof *self->values);
    self->hoisted = algebra_allocate(algebra, self->graph->node_count, sizeof *self->hoisted);
    self->path = self->loop_path = path_extend(self, NULL, is_running);
    if (algebra->gave_up)
        return;
    leave_for(self, 0, self->path);
    run_blocks(self, NO_INDEX, 0, self->graph->block_count - 1);
}

void interpreter_finish(interpreter *self) {
    algebra_finish(&self->algebra);
    free(self->flows);
    free(self->accesses);
}
