/* Which scalars are pitches: they only set the distance between the rows of one array that is read.
 * The rows of such an array may be packed more closely, if the kernel is given their new distance.
 * As in origins.c, a register is taken to hold whatever is assigned to it anywhere. */
#include <stdlib.h>

#include "analysis/graph.h"
#include "base/types.h"

enum {
    MOST_ROUNDS = 64,
    MOST_SCALARS = 64,
    LARGEST_UNIT = 1 << 20
};

/* How a value depends on the scalars. The sets have a bit for each of the first parameters. */
typedef struct dependence {
    uint64_t linear;  /* it is a multiple of each of these, plus something that is independent */
    uint64_t tangled; /* it depends on these in some other way */
    uint64_t unit;    /* divides the factor of each linear scalar; 0 if there are none */
} dependence;

typedef struct pitch_trace {
    const graph *graph;
    const parameter *parameters;
    dependence *registers;
    uint64_t spoiled; /* scalars that have some effect other than on the address of a load */
    origin_set arrays[MOST_SCALARS]; /* by scalar: whose addresses depend on it */
    uint64_t units[MOST_SCALARS];
} pitch_trace;

static dependence either(dependence a, dependence b) {
    return (dependence){a.linear | b.linear, a.tangled | b.tangled,
                        (uint64_t)wide_gcd(a.unit, b.unit)};
}

static dependence tangle(dependence self) {
    return (dependence){.tangled = self.linear | self.tangled};
}

static dependence scale(dependence self, wide factor) {
    factor = wide_abs(factor);
    if (factor && factor <= LARGEST_UNIT && factor * self.unit <= LARGEST_UNIT)
        self.unit *= (uint64_t)factor;
    return self;
}

/* The bit of the integer scalar whose address the node gives, or 0. */
static uint64_t scalar_at(const pitch_trace *self, const node *address) {
    if (address->kind != NODE_ADDRESS || address->detail != ORIGIN_VARIABLE)
        return 0;
    uint32_t index = self->graph->objects[address->offset / VARIABLE_PITCH].parameter;
    if (index >= MOST_SCALARS)
        return 0;
    const spw_parameter *info = &self->parameters[index].info;
    bool is_integer = info->kind == SPW_PARAMETER_SCALAR && type_is_integer(info->type) &&
                      info->width == 1 && info->element_bytes >= sizeof(int32_t);
    return (uint64_t)is_integer << index;
}

/* A scalar is loaded right after its address is taken. Any other use of that address spoils it. */
static dependence trace_access(pitch_trace *self, const node *access, const dependence *in) {
    const node *before = access > self->graph->nodes ? access - 1 : access;
    const uint64_t scalar = scalar_at(self, before);
    if (scalar && access->kind == NODE_LOAD && access->inputs[0].source == before->result &&
        access->offset == 0 && access->bits >= 32)
        return (dependence){scalar, .unit = 1};
    bool loads_array = access->kind == NODE_LOAD && !(node_reach(access) & ~ARRAY_ORIGINS);
    self->spoiled |= tangle(either(in[1], in[2])).tangled |
                     (loads_array ? in[0].tangled : tangle(in[0]).tangled);
    for (uint64_t left = in[0].linear; left; left &= left - 1) {
        const int index = __builtin_ctzll(left);
        self->arrays[index] |= access->origins;
        self->units[index] = (uint64_t)wide_gcd(self->units[index], in[0].unit);
    }
    return (dependence){0};
}

/* The second factor of a product if that is a number, or else 1. A widening product has extended
 * its number in the node before. */
static int64_t known_factor(const pitch_trace *self, const node *product) {
    node_input factor = product->inputs[1];
    const node *before = product > self->graph->nodes ? product - 1 : product;
    if (before->kind == NODE_COPY && before->result == factor.source && before->bits >= 32)
        factor = before->inputs[0];
    return factor.source == NO_INDEX ? factor.number : 1;
}

static dependence trace_node(pitch_trace *self, const node *each) {
    dependence in[COUNT_OF(each->inputs)] = {{0}};
    for (size_t i = 0; i < COUNT_OF(in); i++)
        if (each->inputs[i].source != NO_INDEX)
            in[i] = self->registers[each->inputs[i].source];
    const node_input second = each->inputs[1];
    dependence all = either(either(in[0], in[1]), in[2]);
    switch (each->kind) {
    case NODE_ADDRESS:
        return (dependence){.tangled = scalar_at(self, each)};
    case NODE_COPY:
    case NODE_ADD:
    case NODE_SUBTRACT:
        return each->bits < 32 ? tangle(all) : all;
    case NODE_MULTIPLY:
        all.tangled |= in[0].linear & in[1].linear;
        return each->bits < 32 ? tangle(all) : scale(all, known_factor(self, each));
    case NODE_SHIFT_LEFT:
        return each->bits < 32 || second.source != NO_INDEX || (uint64_t)second.number >= 32
                   ? tangle(all)
                   : scale(all, (wide)1 << second.number);
    case NODE_SELECT:
        return each->bits < 32 ? tangle(all) : either(tangle(in[0]), either(in[1], in[2]));
    case NODE_LOAD:
    case NODE_STORE:
    case NODE_ATOMIC:
        return trace_access(self, each, in);
    case NODE_ESCAPE:
    case NODE_BRANCH:
        self->spoiled |= tangle(all).tangled;
        return (dependence){0};
    default:
        return tangle(all);
    }
}

spw_status graph_trace_pitches(const graph *self, const parameter *parameters,
                               parameter_facts *facts) {
    pitch_trace trace = {self, parameters,
                         .registers = calloc(self->register_count + 1, sizeof(dependence))};
    if (!trace.registers)
        return fail_no_memory();
    bool has_changed = true;
    for (unsigned round = 0; has_changed && round < MOST_ROUNDS; round++) {
        has_changed = false;
        for (const node *each = self->nodes; each < self->nodes + self->node_count; each++) {
            dependence result = trace_node(&trace, each);
            if (each->result == NO_INDEX)
                continue;
            dependence *held = &trace.registers[each->result];
            result = either(result, *held);
            has_changed |= result.linear != held->linear || result.tangled != held->tangled ||
                           result.unit != held->unit;
            *held = result;
        }
    }
    free(trace.registers);
    for (size_t i = 0; !has_changed && i < MOST_SCALARS; i++) {
        if (trace.spoiled >> i & 1 || __builtin_popcountll(trace.arrays[i]) != 1)
            continue;
        facts[i].pitched = self->parameter_of_origin[__builtin_ctzll(trace.arrays[i])];
        facts[i].pitch_unit = trace.units[i];
    }
    return SPW_OK;
}
