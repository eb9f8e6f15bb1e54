/* Loads and stores. Those of arrays are listed. Private memory is followed in slots, and arguments
 * and constant tables are read. Any other load gives an unknown value. */
#include <string.h>

#include "analysis/interpreter.h"
#include "analysis/solver.h"

enum {
    MOST_TABLE_ENTRIES = 4096,
    MOST_POINTER_CHOICES = 8, /* within each other */
    MOST_ACCESSES = 1 << 16,
    LOWEST_ADDRESS = 1 << 12 /* of any array */
};

/* One run of an access. */
typedef struct memory_step {
    interpreter *interpreter;
    const node *node;
    operation_site site;
    int64_t bytes;
    const linear_form *stored;
    const linear_form *loaded; /* NULL if it is unknown */
} memory_step;

static void list_access(interpreter *self, const node *from, array_access added) {
    added.path = self->path;
    added.location = from->location;
    self->algebra.gave_up |= self->access_count == MOST_ACCESSES;
    if (!self->is_guessing && !self->algebra.gave_up)
        interpreter_check(self,
                          APPEND(self->accesses, self->access_count, self->access_capacity, added));
}

/* ---- Private memory */

static abstract_value *slot_value(const interpreter *self, size_t slot) {
    return &self->values[self->graph->register_count + slot];
}

static void forget_slots(interpreter *self, range bytes) {
    for (size_t i = 0; i < self->slot_count; i++)
        if (self->slots[i].offset <= bytes.high &&
            self->slots[i].offset + self->slots[i].bytes > bytes.low)
            *slot_value(self, i) = (abstract_value){0};
}

static void store_private(const memory_step *step, const linear_form *offset) {
    interpreter *self = step->interpreter;
    range starts = solver_range(&self->algebra, offset, step->site.given);
    forget_slots(self, (range){starts.low, starts.high + step->bytes - 1});
    if (!form_is_constant(offset) || step->node->has_gaps || step->node->kind != NODE_STORE ||
        8 * step->bytes != step->node->bits || step->site.given != self->path->all)
        return;
    size_t slot = 0;
    while (slot < self->slot_count &&
           (self->slots[slot].offset != offset->constant || self->slots[slot].bytes != step->bytes))
        slot++;
    if (slot == MOST_SLOTS)
        return;
    self->slot_count += slot == self->slot_count;
    self->slots[slot] = (private_slot){offset->constant, step->bytes};
    *slot_value(self, slot) = (abstract_value){.form = step->stored};
}

static const linear_form *read_slot(const memory_step *step, wide offset) {
    interpreter *self = step->interpreter;
    for (size_t i = 0; i < self->slot_count; i++) {
        const linear_form *held = slot_value(self, i)->form;
        wide skipped = offset - self->slots[i].offset;
        if (!held || skipped < 0 || skipped + step->bytes > self->slots[i].bytes)
            continue;
        if (!skipped)
            return held;
        if (form_is_constant(held))
            return form_constant(&self->algebra, held->constant >> 8 * (int)skipped);
    }
    return NULL;
}

/* The offsets that a form can take, as a count of steps from the first. It is 0 if they are many.
 */
static size_t count_offsets(const memory_step *step, const linear_form *offset, size_t most,
                            wide *first, wide *stride) {
    range starts = solver_range(step->site.algebra, offset, step->site.given);
    *first = starts.low;
    *stride = wide_max(form_stride(offset), 1);
    wide count = starts.low > starts.high ? 0 : (starts.high - starts.low) / *stride + 1;
    return count <= most && algebra_spend(step->site.algebra, 8 * (uint64_t)count) ? (size_t)count
                                                                                   : 0;
}

static const linear_form *load_private(const memory_step *step, const linear_form *offset) {
    algebra *algebra = step->site.algebra;
    wide first, stride;
    alternative cases[MOST_SLOTS];
    size_t count = count_offsets(step, offset, MOST_SLOTS, &first, &stride);
    for (size_t i = 0; i < count; i++) {
        wide at = first + stride * (wide)i;
        cases[i] = (alternative){condition_zero(algebra, form_plus(algebra, offset, -at)),
                                 read_slot(step, at)};
    }
    return count ? integer_choice(&step->site, cases, count, step->node->bits) : NULL;
}

/* ---- Arguments and constant tables */

static bool read_constant(const memory_step *step, wide address, wide *value) {
    const interpreter *self = step->interpreter;
    const graph *graph = self->graph;
    if (address < 0 || address / VARIABLE_PITCH >= (wide)graph->object_count)
        return false;
    const constant_object *object = &graph->objects[(size_t)(address / VARIABLE_PITCH)];
    const ptx_variable *variable = object->variable;
    uint64_t start = (uint64_t)(address % VARIABLE_PITCH), bits = 0;
    const char *bytes = text_string(&graph->module->data) + variable->initial.first;
    uint64_t length = variable->bytes, given = variable->initial.count;
    if (object->parameter != NO_INDEX) {
        bytes = self->scalars[object->parameter];
        length = given = self->parameters[object->parameter].info.element_bytes;
    } else if (!given || variable->holds_addresses ||
               (variable->space != PTX_SPACE_CONST && graph->writes_variables)) {
        return false;
    }
    if (!bytes || start + (uint64_t)step->bytes > length)
        return false;
    if (start < given)
        memcpy(&bits, bytes + start, min_u64((uint64_t)step->bytes, given - start));
    /* Small negative numbers are far more common than huge ones, so they keep the range narrow. */
    unsigned unused = 64 - 8 * (unsigned)step->bytes;
    bool is_signed = step->node->is_signed || step->bytes >= 4;
    *value = is_signed ? (int64_t)(bits << unused) >> unused : (wide)bits;
    return true;
}

static const linear_form *load_constant(const memory_step *step, const linear_form *offset) {
    wide first, stride, entry;
    range entries = EMPTY_RANGE;
    size_t count = count_offsets(step, offset, MOST_TABLE_ENTRIES, &first, &stride);
    for (size_t i = 0; i < count; i++) {
        if (!read_constant(step, first + stride * (wide)i, &entry))
            return NULL;
        entries = range_hull(entries, (range){entry, entry});
    }
    algebra *algebra = step->site.algebra;
    if (entries.low == entries.high)
        return form_constant(algebra, entries.low);
    const blame table = {DOUBT_DATA, step->node->location};
    return count ? form_of(algebra, atom_create(algebra, entries, table)) : NULL;
}

/* ---- Addresses */

static void touch_anywhere(interpreter *self, const node *from, origin_set origins, bool reads,
                           bool writes, blame blame) {
    for (unsigned origin = ORIGIN_FIRST_ARRAY; origin < self->graph->origin_count; origin++)
        if (origins & ORIGIN_BIT(origin))
            list_access(self, from,
                        (array_access){origin, .when = self->path->all, .reads = reads,
                                       .writes = writes, .blame = blame});
    if (writes && origins & ORIGIN_BIT(ORIGIN_PRIVATE))
        forget_slots(self, (range){-UNBOUNDED, UNBOUNDED});
}

static void touch(memory_step *step, unsigned origin, const linear_form *offset) {
    const node *from = step->node;
    bool is_number =
        from->result != NO_INDEX && from->kind == NODE_LOAD && 8 * step->bytes == from->bits;
    if (origin >= ORIGIN_FIRST_ARRAY)
        list_access(
            step->interpreter, from,
            (array_access){origin, offset, step->bytes, .when = step->site.given,
                           .reads = from->kind != NODE_STORE, .writes = from->kind != NODE_LOAD,
                           .has_gaps = from->has_gaps || from->kind == NODE_ATOMIC,
                           .is_atomic = from->kind == NODE_ATOMIC, .is_uncertain = from->has_gaps,
                           .alignment = from->alignment, .blame = form_blame(offset)});
    else if (origin == ORIGIN_PRIVATE && from->kind != NODE_LOAD)
        store_private(step, offset);
    else if (origin == ORIGIN_PRIVATE && is_number)
        step->loaded = load_private(step, offset);
    else if (origin == ORIGIN_VARIABLE && is_number)
        step->loaded = load_constant(step, offset);
}

/* An address is understood if it is one origin's address plus an offset, in every case of the
 * choices that it depends on. */
static void follow_address(memory_step *step, const linear_form *address, unsigned depth) {
    algebra *algebra = step->site.algebra;
    const node *from = step->node;
    const atom *base = NULL, *choice = NULL;
    size_t pointers = 0;
    for (size_t i = 0; address && i < address->count; i++) {
        const atom *each = address->terms[i].atom;
        pointers += each->has_pointer;
        base = each->base != NO_BASE && address->terms[i].factor == 1 ? each : base;
        choice = each->has_pointer && each->alternatives ? each : choice;
    }
    if (choice && depth < MOST_POINTER_CHOICES) {
        for (size_t i = 0; i < choice->alternative_count && algebra_spend(algebra, 256); i++) {
            const alternative *each = &choice->alternatives[i];
            memory_step within = *step;
            within.site.given = condition_both(algebra, step->site.given, each->when);
            follow_address(&within, form_substitute(algebra, address, choice, each->value),
                           depth + 1);
        }
        return;
    }
    const linear_form *offset =
        base && pointers == 1
            ? integer_value(&step->site, form_add(algebra, address, -1, form_of(algebra, base)), 64,
                            true)
            : NULL;
    if (offset) {
        touch(step, (unsigned)base->base, offset);
        return;
    }
    /* No valid program uses a null pointer, which is often a choice that it does not take. */
    if (depth && address && form_is_constant(address) &&
        wide_abs(address->constant) < LOWEST_ADDRESS)
        return;
    blame cause = from->may_stray ? (blame){DOUBT_ORIGIN, from->location}
                                  : blame_either(form_blame(address),
                                                 (blame){DOUBT_ARITHMETIC, from->location});
    touch_anywhere(step->interpreter, from, node_reach(from), from->kind != NODE_STORE,
                   from->kind != NODE_LOAD, cause);
}

/* An access of a varying size counts as one of a single byte, at a further offset that varies. */
static const linear_form *spread_over(const memory_step *step, const linear_form *address,
                                      const linear_form *bytes) {
    algebra *algebra = step->site.algebra;
    range sizes = solver_range(algebra, bytes, step->site.given);
    atom *byte = atom_create(algebra, (range){0, wide_max(wide_min(sizes.high, INT64_MAX), 2) - 1},
                             form_blame(bytes));
    const linear_form *within = form_of(algebra, byte);
    atom_define(byte, condition_at_least(algebra, bytes, form_plus(algebra, within, 1)));
    byte->is_exact = true;
    return form_add(algebra, address, 1, within);
}

static void let_escape(interpreter *self, const node *from, size_t input) {
    uint32_t source = from->inputs[input].source;
    const linear_form *value = source == NO_INDEX ? NULL : read_number(self, from, input);
    if (!value || !form_has_pointer(value))
        return;
    origin_set origins =
        from->kind == NODE_ESCAPE ? from->origins : self->graph->register_origins[source];
    touch_anywhere(self, from, origins, true, true, (blame){DOUBT_ESCAPE, from->location});
}

const linear_form *run_access(interpreter *self, const node *access) {
    algebra *algebra = &self->algebra;
    if (access->kind == NODE_ESCAPE) {
        let_escape(self, access, 0);
        return NULL;
    }
    memory_step step = {.interpreter = self,
                        .node = access,
                        .site = interpreter_site(self, access->location),
                        .bytes = 1};
    if (node_reach(access) != ORIGIN_BIT(ORIGIN_PRIVATE))
        let_escape(self, access, 2);
    if (access->kind == NODE_STORE && access->origins & ORIGIN_BIT(ORIGIN_PRIVATE))
        step.stored = read_number(self, access, 2);
    const linear_form *address = form_add_modulo(algebra, read_number(self, access, 0), 1,
                                                 form_constant(algebra, access->offset), 64);
    const linear_form *bytes = integer_value(&step.site, read_number(self, access, 1), 64, false);
    if (form_is_constant(bytes) && bytes->constant <= MAX_ARRAY_BYTES)
        step.bytes = (int64_t)bytes->constant;
    else
        address = spread_over(&step, address, bytes);
    if (step.bytes && node_reach(access) != ORIGIN_BIT(ORIGIN_SHARED))
        follow_address(&step, address, 0);
    if (step.loaded || access->result == NO_INDEX)
        return step.loaded;
    /* A register that is no wider than the load may hold the value with either sign. */
    bool is_signed =
        access->is_signed || self->graph->register_bits[access->result] <= access->bits;
    wide least = is_signed ? -((wide)1 << (access->bits - 1)) : 0;
    atom *data = atom_create(algebra, (range){least, least + ((wide)1 << access->bits) - 1},
                             (blame){DOUBT_DATA, access->location});
    data->has_pointer = self->graph->register_origins[access->result];
    return form_of(algebra, data);
}
