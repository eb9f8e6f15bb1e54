/* A kernel as a flow graph of a few kinds of nodes, with all its calls inlined.
 *
 * Registers may be assigned many times, as in PTX. Only integers and truth values are followed:
 * the result of anything else is a node that says why it is unknown. */
#ifndef SPW_ANALYSIS_GRAPH_H
#define SPW_ANALYSIS_GRAPH_H

#include "analysis/analysis.h"
#include "ptx/ptx.h"

#define NO_INDEX UINT32_MAX

/* An origin is what an address may point into. Each array parameter is an origin of its own. */
enum {
    ORIGIN_PRIVATE,  /* a work-item's own memory */
    ORIGIN_SHARED,   /* a group's local memory */
    ORIGIN_VARIABLE, /* a scalar parameter, or a variable of the module */
    ORIGIN_FIRST_ARRAY,
    MOST_ORIGINS = 63
};

typedef uint64_t origin_set;
#define ORIGIN_BIT(origin) (UINT64_C(1) << (origin))
#define ARRAY_ORIGINS (ORIGIN_BIT(MOST_ORIGINS) - ORIGIN_BIT(ORIGIN_FIRST_ARRAY))
/* Those through which groups can signal to each other. */
#define GLOBAL_ORIGINS (ARRAY_ORIGINS | ORIGIN_BIT(ORIGIN_VARIABLE))

/* Each variable gets this many addresses within its origin. */
#define VARIABLE_PITCH (INT64_C(1) << 32)

typedef enum node_kind {
    NODE_COPY,
    NODE_UNKNOWN, /* `detail` is the doubt; the inputs only pass on their origins */
    NODE_ADD,
    NODE_SUBTRACT,
    NODE_MULTIPLY,
    NODE_MULTIPLY_HIGH,
    NODE_DIVIDE,
    NODE_REMAINDER,
    NODE_SHIFT_LEFT,
    NODE_SHIFT_RIGHT,
    NODE_AND, /* these three also join truth values */
    NODE_OR,
    NODE_XOR,
    NODE_COUNT_ONES, /* of its first input's bits */
    NODE_MINIMUM,
    NODE_MAXIMUM,
    NODE_LESS,
    NODE_EQUAL,
    NODE_SELECT,  /* the second input if the first is true, or else the third */
    NODE_REAL,    /* `detail` is the real_operation, and `is_signed` is that of its integer side */
    NODE_ID,      /* `detail` is the id_kind, and the input is the dimension */
    NODE_ADDRESS, /* `offset` bytes into the origin `detail` */

    /* The inputs of these are an address, to which `offset` is added, a number of bytes, and the
     * value that is written. */
    NODE_LOAD,
    NODE_STORE,
    NODE_ATOMIC, /* `detail` is the access_mode in which it combines, or ACCESS_WRITE */

    NODE_ESCAPE, /* its input goes to code that may do anything with it */
    NODE_LABEL,  /* `detail` is the label */
    NODE_BRANCH  /* to the label `detail`, if its input is true */
} node_kind;

typedef enum real_operation {
    REAL_ADD,
    REAL_SUBTRACT,
    REAL_MULTIPLY,
    REAL_DIVIDE,
    REAL_MINIMUM,
    REAL_MAXIMUM,
    /* The second input of these is 0. */
    REAL_NEGATE,
    REAL_ABSOLUTE,
    REAL_ROOT,
    REAL_ROUND, /* to a whole number, in any direction */
    REAL_RESIZE,
    REAL_TO_INTEGER,
    REAL_FROM_INTEGER
} real_operation;

typedef enum id_kind {
    ID_LOCAL,
    ID_GROUP,
    ID_GLOBAL, /* without the offset */
    ID_OFFSET,
    ID_LOCAL_SIZE,
    ID_GROUP_COUNT,
    ID_GLOBAL_SIZE,
    ID_DIMENSIONS
} id_kind;

/* The low bits of a register, or a number. A truth value has one bit. */
typedef struct node_input {
    uint32_t source; /* a register, or NO_INDEX for the number */
    unsigned bits;
    int64_t number;
} node_input;

typedef struct node {
    node_kind kind;
    uint32_t result; /* a register, or NO_INDEX */
    /* How the inputs are read, and how the result fills a register that is wider. */
    unsigned bits;
    bool is_signed;
    node_input inputs[3];
    uint32_t detail;
    ptx_location location;
    uint32_t instruction; /* of the module, from which it came */

    int64_t offset;
    bool is_float;      /* an atomic on floating-point numbers */
    bool is_volatile;   /* a load that may see what another group has just written */
    bool has_gaps;      /* an access that leaves some of its bytes alone */
    unsigned alignment; /* that the address of an access must have, or 0 */
    origin_set origins; /* of the address, or of what escapes */
    bool may_stray;     /* the address may come from no pointer at all, as one from memory does */
    bool polls;         /* a branch that depends on an atomic or a volatile load */
    bool compares;      /* an atomic that stores only if it finds the value that it expects */
    bool retries;       /* such an atomic, whose operands are computed from the same array */
} node;

static inline bool node_is_access(const node *self) {
    return self->kind >= NODE_LOAD && self->kind <= NODE_ATOMIC;
}

/* A block's last node may be a branch, which goes to `taken`. Otherwise control goes to `next`. */
typedef struct block {
    uint32_t first_node, end_node;
    uint32_t next, taken; /* blocks, or NO_INDEX */
    uint32_t loop;        /* the header of the innermost loop round it, or NO_INDEX */
    bool is_header;
    uint32_t last_member; /* of a header: no later block belongs to its loop */
    uint32_t *live;       /* the registers whose values at its start are used */
    size_t live_count;
} block;

/* A scalar parameter or a variable of the module, at `index * VARIABLE_PITCH` in its origin. */
typedef struct constant_object {
    uint32_t parameter;           /* whose argument gives its bytes, or NO_INDEX */
    const ptx_variable *variable; /* whose initialiser gives them otherwise */
} constant_object;

typedef struct graph {
    const ptx_module *module;
    bool is_cuda;
    node *nodes;
    size_t node_count, node_capacity;
    uint32_t register_count, label_count;
    constant_object *objects;
    size_t object_count, object_capacity;
    size_t parameter_of_origin[MOST_ORIGINS];
    unsigned origin_count;
    bool asks_hardware; /* it reads some other special register than its ids, such as a clock */
    bool is_too_large;  /* or too tangled: nothing but the module and the origins is then valid */

    /* Set by graph_trace_origins. */
    origin_set *register_origins;
    bool writes_variables;

    /* Set by graph_find_flow. The blocks are in reverse postorder. */
    block *blocks;
    size_t block_count;
    unsigned char *register_bits; /* the most bits in which each is read */
} graph;

/* lower.c. The module must outlive the graph. Finish the graph, failed or not. */
MUST_CHECK spw_status graph_lower(graph *self, const ptx_module *module, const kernel_ptx *code,
                                  const parameter *parameters, size_t parameter_count);
void graph_finish(graph *self);

/* origins.c: finds where each address may point, and from that all facts but `steers`. */
MUST_CHECK spw_status graph_trace_origins(graph *self, const parameter *parameters,
                                          parameter_facts *facts);

/* addresses.c: follows graph_trace_origins, and finds what the kernel may learn of its addresses,
 * and whether it is confined or changes a variable. */
MUST_CHECK spw_status graph_trace_addresses(const graph *self, kernel_facts *kernel,
                                            parameter_facts *facts);

/* pitches.c: follows graph_trace_origins, and sets `pitch_unit` and `pitched`. */
MUST_CHECK spw_status graph_trace_pitches(const graph *self, const parameter *parameters,
                                          parameter_facts *facts);

/* flow.c: drops the nodes that have no bearing on any array's accesses, and finds the blocks, the
 * loops and the live registers of the rest. */
MUST_CHECK spw_status graph_find_flow(graph *self);

/* Whether the block lies in the loop with this header, however deep. */
bool block_is_in_loop(const graph *self, uint32_t block, uint32_t header);

/* Whether the analysis needs the value of this input. Of a value that only passes through unknown
 * code or memory, it needs to know no more than whether it holds a pointer. */
static inline bool node_needs_input(const graph *self, const node *user, size_t index) {
    uint32_t source = user->inputs[index].source;
    bool passes_through =
        user->kind == NODE_UNKNOWN || user->kind == NODE_ESCAPE ||
        (node_is_access(user) && index == 2 && !(user->origins & ORIGIN_BIT(ORIGIN_PRIVATE)));
    return source != NO_INDEX && (!passes_through || self->register_origins[source]);
}

/* The origins that a load or a store may touch. An address of no known origin may be any. */
static inline origin_set node_reach(const node *self) {
    return self->may_stray ? ORIGIN_BIT(MOST_ORIGINS) - 1 : self->origins;
}

#endif
