/* Where each address may point, and where each array's values may go. Both hold for all arguments:
 * a register is taken to hold whatever is assigned to it anywhere in the kernel. */
#include <stdlib.h>

#include "analysis/graph.h"
#include "base/types.h"

enum {
    /* Only an assignment that stands behind a use takes another round. */
    MOST_ROUNDS = 64
};

/* In a set of the arrays that a value was loaded from: it was an atomic or a volatile load. */
#define POLLED ORIGIN_BIT(MOST_ORIGINS)

/* In a set of the origins of a value: it may be a mere number. */
#define NUMBER ORIGIN_BIT(MOST_ORIGINS)

/* What a register or a kind of memory may hold. */
typedef struct contents {
    origin_set pointers;
    origin_set data; /* the arrays from whose values it may be computed */
} contents;

typedef struct origin_trace {
    graph *graph;
    origin_set *data; /* by register */
    contents private_memory, shared_memory;
    bool has_changed;
} origin_trace;

static contents contents_of(const origin_trace *self, node_input value) {
    return value.source == NO_INDEX
               ? (contents){.pointers = NUMBER}
               : (contents){self->graph->register_origins[value.source], self->data[value.source]};
}

static void include(origin_trace *self, origin_set *set, origin_set more) {
    self->has_changed |= (more & ~*set) != 0;
    *set |= more;
}

/* A pointer that is stored anywhere but in private memory escapes, and is not followed further. */
static contents trace_access(origin_trace *self, node *access, bool is_pinned) {
    if (!is_pinned) {
        origin_set address = contents_of(self, access->inputs[0]).pointers;
        access->origins = address & ~NUMBER;
        access->may_stray = address & NUMBER;
    }
    origin_set reach = node_reach(access);
    contents stored = contents_of(self, access->inputs[2]);
    contents loaded = {NUMBER, reach & ARRAY_ORIGINS};
    if (reach & GLOBAL_ORIGINS && access->is_volatile)
        loaded.data |= POLLED;
    if (reach & ORIGIN_BIT(ORIGIN_PRIVATE)) {
        include(self, &self->private_memory.pointers, stored.pointers);
        include(self, &self->private_memory.data, stored.data);
        loaded.pointers |= self->private_memory.pointers;
        loaded.data |= self->private_memory.data;
    }
    if (reach & ORIGIN_BIT(ORIGIN_SHARED)) {
        include(self, &self->shared_memory.data, stored.data);
        loaded.data |= self->shared_memory.data;
    }
    return loaded;
}

static contents trace_node(origin_trace *self, node *each, bool is_pinned) {
    if (node_is_access(each))
        return trace_access(self, each, is_pinned);
    contents in[COUNT_OF(each->inputs)], result = {0};
    for (size_t i = 0; i < COUNT_OF(in); i++) {
        in[i] = contents_of(self, each->inputs[i]);
        result.pointers |= in[i].pointers & ~NUMBER;
        result.data |= in[i].data;
    }
    if (each->kind == NODE_ESCAPE) {
        bool opens_private = result.pointers & ORIGIN_BIT(ORIGIN_PRIVATE);
        each->origins =
            result.pointers | (opens_private ? self->private_memory.pointers & ~NUMBER : 0);
    }
    each->polls = each->kind == NODE_BRANCH && result.data & POLLED;
    switch (each->kind) {
    case NODE_ADDRESS:
        return (contents){.pointers = ORIGIN_BIT(each->detail)};
    case NODE_LESS:
    case NODE_EQUAL:
        return (contents){NUMBER, result.data};
    case NODE_SELECT:
    case NODE_MINIMUM:
    case NODE_MAXIMUM:
        result.pointers |= in[1].pointers | in[each->kind == NODE_SELECT ? 2 : 0].pointers;
        return result;
    case NODE_COPY:
        result.pointers |= in[0].pointers;
        return result;
    case NODE_SUBTRACT: {
        /* The distance between two pointers is a number, even if they are different parameters. */
        bool takes_pointer = in[1].pointers && !(in[1].pointers & NUMBER);
        bool is_distance = takes_pointer || in[0].pointers & in[1].pointers;
        result.pointers |= in[0].pointers | (is_distance ? NUMBER : 0);
        return result;
    }
    case NODE_AND:
        /* A pointer stays one when it is aligned, but its low bits are a number. */
        result.pointers |= in[0].pointers | (each->inputs[1].number < 0 ? 0 : NUMBER);
        return result;
    case NODE_ADD:
    case NODE_OR:
        result.pointers |= in[0].pointers & in[1].pointers;
        return result;
    default:
        result.pointers |= NUMBER;
        return result;
    }
}

static spw_status trace_all(origin_trace *self) {
    graph *graph = self->graph;
    /* Lowering has given their origins to the accesses whose instructions name a space. */
    bool *is_pinned = calloc(graph->node_count + 1, sizeof *is_pinned);
    if (!is_pinned)
        return fail_no_memory();
    for (size_t i = 0; i < graph->node_count; i++)
        is_pinned[i] = graph->nodes[i].origins;
    self->has_changed = true;
    for (unsigned round = 0; self->has_changed && round < MOST_ROUNDS; round++) {
        self->has_changed = false;
        for (size_t i = 0; i < graph->node_count; i++) {
            node *each = &graph->nodes[i];
            contents result = trace_node(self, each, is_pinned[i]);
            if (each->result == NO_INDEX)
                continue;
            include(self, &graph->register_origins[each->result], result.pointers);
            include(self, &self->data[each->result], result.data);
        }
    }
    graph->is_too_large |= self->has_changed;
    for (size_t i = 0; i < graph->node_count; i++)
        graph->nodes[i].may_stray |= !graph->nodes[i].origins;
    for (size_t i = 0; i < graph->register_count; i++)
        graph->register_origins[i] &= ~NUMBER;
    free(is_pinned);
    return SPW_OK;
}

/* ---- The facts about each array, as sets of arrays */

typedef struct array_sets {
    origin_set read, written;
    origin_set indexing, deciding; /* their values reach an address, or a branch */
    origin_set stored_elsewhere, stored_back;
    origin_set ordered; /* a value with POLLED is stored in them, or gives the place */
    origin_set retried; /* some atomic on them tries again until it succeeds */
    origin_set
        by_mode[ACCESS_MAXIMUM + 1]; /* how they are updated; ACCESS_WRITE is any other way */
} array_sets;

static bool suits_accumulator(const node *atomic, const spw_parameter *array) {
    if (array->type == SPW_TYPE_STRUCT || atomic->bits != 8 * type_bytes(array->type))
        return false;
    char letter = type_letter(array->type);
    return atomic->is_float == (letter == 'f') &&
           (atomic->detail == ACCESS_SUM || atomic->is_float ||
            atomic->is_signed == (letter == 'i'));
}

/* Sums wrap alike with either sign, and compilers write them as unsigned. */
static spw_type find_atomic_type(const graph *self, unsigned origin) {
    spw_type found = SPW_TYPE_NONE;
    for (const node *each = self->nodes; each < self->nodes + self->node_count; each++) {
        if (each->kind != NODE_ATOMIC || !(node_reach(each) & ORIGIN_BIT(origin)))
            continue;
        bool has_sign = each->is_signed && each->detail != ACCESS_SUM;
        const char *letter = each->is_float ? "f" : has_sign ? "i" : "u";
        spw_type own = type_from_letter(*letter, each->bits / 8);
        if (!own || (found && own != found))
            return SPW_TYPE_NONE;
        found = own;
    }
    return found;
}

static void classify_access(const origin_trace *self, node *each, const parameter *parameters,
                            array_sets *sets) {
    graph *graph = self->graph;
    origin_set reach = node_reach(each), stored = contents_of(self, each->inputs[2]).data;
    origin_set escaping = reach == ORIGIN_BIT(ORIGIN_PRIVATE)
                              ? 0
                              : contents_of(self, each->inputs[2]).pointers & ~NUMBER;
    sets->read |= escaping | (each->kind == NODE_STORE ? 0 : reach);
    sets->written |= escaping | (each->kind == NODE_LOAD ? 0 : reach);
    sets->by_mode[ACCESS_WRITE] |= escaping;
    graph->writes_variables |= each->kind != NODE_LOAD && reach & ORIGIN_BIT(ORIGIN_VARIABLE);
    origin_set place =
        contents_of(self, each->inputs[0]).data | contents_of(self, each->inputs[1]).data;
    sets->indexing |= place;
    sets->ordered |= each->kind != NODE_LOAD && (place | stored) & POLLED ? reach : 0;
    each->retries = each->compares && stored & reach;
    sets->retried |= each->retries ? reach : 0;
    if (reach & ARRAY_ORIGINS) {
        sets->stored_back |= stored & reach;
        sets->stored_elsewhere |= stored & ~reach;
    } else if (reach & ORIGIN_BIT(ORIGIN_VARIABLE)) {
        sets->stored_elsewhere |= stored;
    }
    for (unsigned origin = ORIGIN_FIRST_ARRAY; origin < graph->origin_count; origin++) {
        const spw_parameter *array = &parameters[graph->parameter_of_origin[origin]].info;
        bool combines = each->kind == NODE_ATOMIC && suits_accumulator(each, array);
        sets->by_mode[combines ? each->detail : ACCESS_WRITE] |= reach & ORIGIN_BIT(origin);
    }
}

static void find_facts(const origin_trace *self, const parameter *parameters,
                       parameter_facts *facts) {
    const graph *graph = self->graph;
    array_sets sets = {0};
    for (node *each = graph->nodes; each < graph->nodes + graph->node_count; each++) {
        if (node_is_access(each)) {
            classify_access(self, each, parameters, &sets);
        } else if (each->kind == NODE_BRANCH) {
            sets.deciding |= contents_of(self, each->inputs[0]).data;
        } else if (each->kind == NODE_ESCAPE) {
            sets.read |= each->origins;
            sets.written |= each->origins;
            sets.by_mode[ACCESS_WRITE] |= each->origins;
            sets.stored_elsewhere |= contents_of(self, each->inputs[0]).data;
            if (each->origins & ORIGIN_BIT(ORIGIN_PRIVATE))
                sets.stored_elsewhere |= self->private_memory.data;
        }
    }
    origin_set inspected = sets.indexing | sets.stored_elsewhere | (sets.deciding & ~sets.retried);
    origin_set used = inspected | sets.deciding | sets.stored_back | sets.by_mode[ACCESS_WRITE];
    for (unsigned origin = ORIGIN_FIRST_ARRAY; origin < graph->origin_count; origin++) {
        origin_set bit = ORIGIN_BIT(origin);
        parameter_facts *own = &facts[graph->parameter_of_origin[origin]];
        *own = (parameter_facts){.reads = sets.read & bit,
                                 .writes = sets.written & bit,
                                 .gives_index = sets.indexing & bit,
                                 .shows_order = sets.ordered & bit,
                                 .is_inspected = inspected & bit,
                                 .accumulates = ACCESS_READ,
                                 .atomic_type = find_atomic_type(graph, origin)};
        unsigned ways = 0;
        for (access_mode mode = ACCESS_SUM; mode <= ACCESS_MAXIMUM; mode++) {
            ways += (sets.by_mode[mode] & bit) != 0;
            own->accumulates = sets.by_mode[mode] & bit ? mode : own->accumulates;
        }
        if (ways > 1 || used & bit)
            own->accumulates = ACCESS_READ;
    }
}

spw_status graph_trace_origins(graph *self, const parameter *parameters, parameter_facts *facts) {
    origin_trace trace = {.graph = self,
                          .data = calloc(self->register_count + 1, sizeof(origin_set))};
    self->register_origins = calloc(self->register_count + 1, sizeof(origin_set));
    spw_status status = trace.data && self->register_origins ? trace_all(&trace) : fail_no_memory();
    if (!status && !self->is_too_large)
        find_facts(&trace, parameters, facts);
    free(trace.data);
    return status;
}
