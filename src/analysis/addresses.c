/* What a kernel may learn of its addresses. A tile's pointers are shifted, which is harmless while
 * they only serve to reach memory. As in origins.c, a register is taken to hold whatever is
 * assigned to it anywhere, so the findings hold for all arguments. */
#include <stdlib.h>

#include "analysis/footprint.h"

enum {
    MOST_ROUNDS = 64,
    /* Shifting keeps these bits of an address. */
    KEPT_BITS = 255
};

/* What a value may be, besides a pointer just as it was given. */
enum {
    MAY_BE_NULL = 1,
    MAY_BE_NUMBER = 2,
    MAY_BE_MOVED = 4,     /* a pointer to which something was added */
    MAY_BE_BLURRED = 8,   /* no pointer, but its bits above the kept ones depend on an address */
    MAY_BE_SCRAMBLED = 16 /* even its kept bits depend on where an array lies */
};

typedef struct address_view {
    origin_set pointers;
    origin_set distances; /* the distance between these may have been added to it */
    unsigned kinds;
} address_view;

typedef struct address_trace {
    address_view *registers, private_memory;
    origin_set compared[MOST_ORIGINS]; /* by origin: all with which it may be compared */
    const node *observer, *changer; /* the first that observes an address, or changes a variable */
    bool *orders_pointers, *orders_numbers; /* by instruction */
    bool may_stray;                         /* some address is not one pointer plus an offset */
    bool has_changed;
} address_trace;

static bool is_murky(address_view self) {
    return self.kinds & (MAY_BE_BLURRED | MAY_BE_SCRAMBLED);
}

static bool may_be_plain(address_view self) {
    return self.kinds & (MAY_BE_NULL | MAY_BE_NUMBER);
}

static address_view either(address_view a, address_view b) {
    return (address_view){a.pointers | b.pointers, a.distances | b.distances, a.kinds | b.kinds};
}

static void include(address_trace *self, address_view *view, address_view more) {
    self->has_changed |= more.pointers & ~view->pointers || more.distances & ~view->distances ||
                         more.kinds & ~view->kinds;
    *view = either(*view, more);
}

static void observe(address_trace *self, const node *by, bool does) {
    if (does && !self->observer)
        self->observer = by;
}

/* A comparison keeps its result if the pointers move together, as those into one array do. */
static void relate(address_trace *self, const node *by, origin_set origins) {
    observe(self, by, origins & ORIGIN_BIT(ORIGIN_VARIABLE) && origins & ARRAY_ORIGINS);
    for (unsigned origin = ORIGIN_FIRST_ARRAY; origins && origin < MOST_ORIGINS; origin++)
        if (origins & ORIGIN_BIT(origin))
            origins |= self->compared[origin];
    for (unsigned origin = ORIGIN_FIRST_ARRAY; origins && origin < MOST_ORIGINS; origin++)
        if (origins & ORIGIN_BIT(origin))
            self->compared[origin] = origins;
}

/* The result of arithmetic that makes no pointer. `kind` is what an address in it becomes. */
static address_view compute(address_trace *self, const node *by, address_view from, unsigned kind) {
    relate(self, by, from.distances);
    bool has_address = from.pointers || is_murky(from);
    return (address_view){.kinds = MAY_BE_NUMBER | (from.kinds & MAY_BE_SCRAMBLED) |
                                   (has_address ? kind : 0)};
}

static address_view read_input(address_trace *self, const node *reader, size_t index) {
    node_input input = reader->inputs[index];
    if (input.source == NO_INDEX)
        return (address_view){.kinds = input.number ? MAY_BE_NUMBER : MAY_BE_NULL};
    address_view held = self->registers[input.source];
    return input.bits < 64 ? compute(self, reader, held, MAY_BE_BLURRED) : held;
}

static bool is_null_test(address_view pointer, address_view null) {
    return !(pointer.kinds & MAY_BE_MOVED) && !null.pointers && !(null.kinds & MAY_BE_NUMBER);
}

static void compare(address_trace *self, const node *by, address_view a, address_view b) {
    observe(self, by, is_murky(either(a, b)));
    relate(self, by, a.distances | b.distances);
    if (by->kind == NODE_EQUAL && (is_null_test(a, b) || is_null_test(b, a)))
        return;
    observe(self, by, (a.pointers && may_be_plain(b)) || (b.pointers && may_be_plain(a)));
    if (a.pointers && b.pointers)
        relate(self, by, a.pointers | b.pointers);
    if (by->kind == NODE_EQUAL || by->is_signed)
        return;
    /* A function that is called twice may compare pointers once and numbers once. */
    bool *pointers = &self->orders_pointers[by->instruction];
    bool *numbers = &self->orders_numbers[by->instruction];
    *pointers |= a.pointers & ARRAY_ORIGINS && b.pointers;
    *numbers |= may_be_plain(a) && may_be_plain(b);
    observe(self, by, *pointers && *numbers);
}

static address_view add(address_view a, address_view b) {
    address_view sum = either(a, b);
    sum.kinds &= MAY_BE_BLURRED | MAY_BE_SCRAMBLED;
    sum.kinds |= (sum.pointers ? MAY_BE_MOVED : 0) |
                 (may_be_plain(a) && may_be_plain(b) ? MAY_BE_NUMBER : 0) |
                 (a.pointers && b.pointers ? MAY_BE_BLURRED : 0);
    return sum;
}

static address_view subtract(address_view a, address_view b) {
    address_view rest = add(a, (address_view){0, b.distances, b.kinds});
    if (!may_be_plain(b))
        rest.pointers = 0;
    if (b.pointers && may_be_plain(a))
        rest.kinds |= MAY_BE_BLURRED;
    if (b.pointers && a.pointers)
        rest = either(rest, (address_view){0, a.pointers | b.pointers, MAY_BE_NUMBER});
    return rest;
}

/* Kernels test and round their pointers' alignment, which shifting keeps. */
static address_view mask(address_trace *self, const node *by, address_view a, address_view b) {
    const node_input bits = by->inputs[1];
    bool is_low = bits.source == NO_INDEX && !(bits.number & ~KEPT_BITS);
    bool is_high = bits.source == NO_INDEX && (bits.number | KEPT_BITS) == -1;
    if (by->kind == NODE_AND && is_low)
        return compute(self, by, a, 0);
    if (by->kind == NODE_AND ? !is_high : !is_low)
        return compute(self, by, either(a, b), MAY_BE_BLURRED);
    relate(self, by, a.distances);
    return add(a, b);
}

/* A pointer that is stored anywhere but in private memory shows in the footprints. */
static address_view trace_access(address_trace *self, const node *access, const address_view *in) {
    observe(self, access, is_murky(either(in[0], in[1])));
    self->may_stray |= access->may_stray || is_murky(in[0]);
    origin_set reach = node_reach(access);
    if (reach != ORIGIN_BIT(ORIGIN_PRIVATE)) {
        observe(self, access, is_murky(in[2]));
        relate(self, access, in[2].distances);
        if (access->kind != NODE_LOAD && !self->changer &&
            (in[0].pointers | in[2].pointers) & ORIGIN_BIT(ORIGIN_VARIABLE))
            self->changer = access;
    }
    address_view loaded = {.kinds = MAY_BE_NUMBER};
    if (!(access->origins & ORIGIN_BIT(ORIGIN_PRIVATE)))
        return loaded;
    include(self, &self->private_memory, in[2]);
    if (access->bits == 64)
        return either(loaded, self->private_memory);
    /* printf's strings lie there beside every private array. A piece of such an address could serve
     * for nothing, since the driver puts variables where it likes. */
    address_view pieces = self->private_memory;
    pieces.pointers &= ARRAY_ORIGINS;
    return compute(self, access, pieces, MAY_BE_SCRAMBLED);
}

static address_view trace_node(address_trace *self, const node *each) {
    address_view in[COUNT_OF(each->inputs)];
    for (size_t i = 0; i < COUNT_OF(in); i++)
        in[i] = read_input(self, each, i);
    const address_view number = {.kinds = MAY_BE_NUMBER};
    switch (each->kind) {
    case NODE_ADDRESS:
        return ORIGIN_BIT(each->detail) & GLOBAL_ORIGINS
                   ? (address_view){.pointers = ORIGIN_BIT(each->detail)}
                   : number;
    case NODE_COPY:
        return in[0];
    case NODE_ADD:
        return add(in[0], in[1]);
    case NODE_SUBTRACT:
        return subtract(in[0], in[1]);
    case NODE_AND:
    case NODE_OR:
        return mask(self, each, in[0], in[1]);
    case NODE_XOR:
    case NODE_MULTIPLY:
        return compute(self, each, either(in[0], in[1]), MAY_BE_BLURRED);
    case NODE_LESS:
    case NODE_EQUAL:
        compare(self, each, in[0], in[1]);
        return number;
    case NODE_MINIMUM:
    case NODE_MAXIMUM:
        compare(self, each, in[0], in[1]);
        return either(in[0], in[1]);
    case NODE_SELECT:
    case NODE_BRANCH:
        observe(self, each, is_murky(in[0]));
        return either(in[1], in[2]);
    case NODE_LOAD:
    case NODE_STORE:
    case NODE_ATOMIC:
        return trace_access(self, each, in);
    default:
        return compute(self, each, either(in[0], in[1]), MAY_BE_SCRAMBLED);
    }
}

spw_status graph_trace_addresses(const graph *self, kernel_facts *kernel, parameter_facts *facts) {
    kernel->instruction_count = self->module->instruction_count;
    kernel->orders_pointers = calloc(kernel->instruction_count + 1, sizeof(bool));
    address_trace trace = {calloc(self->register_count + 1, sizeof *trace.registers),
                           .orders_pointers = kernel->orders_pointers,
                           .orders_numbers = calloc(kernel->instruction_count + 1, sizeof(bool)),
                           .has_changed = true};
    bool has_memory = trace.registers && trace.orders_pointers && trace.orders_numbers;
    for (unsigned round = 0; has_memory && trace.has_changed && round < MOST_ROUNDS; round++) {
        trace.has_changed = false;
        for (const node *each = self->nodes; each < self->nodes + self->node_count; each++) {
            address_view result = trace_node(&trace, each);
            if (each->result != NO_INDEX)
                include(&trace, &trace.registers[each->result], result);
        }
    }
    free(trace.registers);
    free(trace.orders_numbers);
    if (!has_memory)
        return fail_no_memory();
    kernel->observes_address = trace.observer || trace.has_changed;
    if (trace.observer)
        kernel->address_line = source_line_at(self->module, trace.observer->location);
    for (unsigned origin = ORIGIN_FIRST_ARRAY; origin < self->origin_count; origin++)
        facts[self->parameter_of_origin[origin]].compared_group =
            (unsigned)__builtin_ffsll((long long)trace.compared[origin]);
    kernel->changes_variable = trace.changer;
    if (trace.changer)
        kernel->variable_line = source_line_at(self->module, trace.changer->location);
    kernel->is_confined = !trace.may_stray && !trace.has_changed;
    kernel->sees_timing = self->asks_hardware;
    for (const node *each = self->nodes; each < self->nodes + self->node_count; each++)
        kernel->sees_timing |= each->kind == NODE_ATOMIC || each->is_volatile;
    return SPW_OK;
}
