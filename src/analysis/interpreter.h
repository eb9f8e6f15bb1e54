/* Running a graph once for all work-items of a launch, on linear forms in their ids.
 *
 * Both ways of a branch are followed, and values that differ where they meet become choices. A loop
 * is run once, for a counter that stands for every iteration. The result is the list of accesses.
 *
 * interpreter.c has the nodes and the flow between blocks, loops.c the loops, and memory.c the
 * loads and stores. */
#ifndef SPW_ANALYSIS_INTERPRETER_H
#define SPW_ANALYSIS_INTERPRETER_H

#include "analysis/integers.h"

/* This keeps one run to about a second. */
#define MOST_WORK (UINT64_C(100) * 1000 * 1000)

enum {
    MOST_SLOTS = 128
};

/* A register holds one of the two, and neither if nothing is known about it. */
typedef struct abstract_value {
    const linear_form *form;
    const condition *truth;
} abstract_value;

/* The conditions that lead to a place, as a node in the tree of all branches so far. */
typedef struct branch_path {
    struct branch_path *parent;
    const condition *fact, *all; /* its own condition, and that together with its ancestors' */
    unsigned length;
    uint32_t first_atom; /* the atoms from this id on were made later than the path */
    bool starts_loop;
    /* A count of the flows that have not yet joined again. After `if (c) A else B` it falls from 2
     * to 1, so what follows needs neither `c` nor `!c`. If B returns, or jumps to code that other
     * paths reach too, its flow stays in the count, and what follows A keeps the condition `c`. */
    int64_t flows;
} branch_path;

/* Control on its way to a block, with that block's live registers and then the slots. */
typedef struct control_flow {
    uint32_t target;
    branch_path *path;
    const abstract_value *values;
    size_t slot_count;
} control_flow;

/* A piece of private memory that is followed like a register. */
typedef struct private_slot {
    wide offset;
    int64_t bytes;
} private_slot;

typedef struct array_access {
    unsigned origin;
    const linear_form *offset; /* of its first byte, or NULL if it may be anywhere */
    int64_t bytes;
    const branch_path *path;
    const condition *when; /* the path's conditions, and any by which this pointer is chosen */
    bool reads, writes, has_gaps, is_atomic;
    bool is_uncertain;  /* it may touch only some of its bytes, or none */
    unsigned alignment; /* that its address must have, or 0 */
    blame blame;
    ptx_location location;
} array_access;

typedef struct interpreter {
    const graph *graph;
    const void *const *scalars;
    const parameter *parameters;
    const grid *grid;
    range cut_groups, cut_items; /* the ids along the cut that are run */
    algebra algebra;
    const atom *groups[3], *locals[3], *bases[MOST_ORIGINS];

    abstract_value *values; /* the graph's registers, and then the slots */
    abstract_value
        *hoisted; /* by node: its result, if that is the same throughout a running loop */
    private_slot slots[MOST_SLOTS];
    size_t slot_count;
    branch_path *path;
    branch_path *loop_path; /* on which the innermost loop that is running began, or the first */
    bool is_guessing;       /* the results only serve to guess at a loop's invariants */

    control_flow *flows; /* that have not arrived yet */
    size_t flow_count, flow_capacity;
    array_access *accesses;
    size_t access_count, access_capacity;
} interpreter;

/* Runs the graph, given the first six members and the rest zero. If the algebra has given up
 * afterwards, nothing is valid. Finish the interpreter in either case. */
void interpreter_run(interpreter *self);
void interpreter_finish(interpreter *self);

const linear_form *interpreter_global_id(interpreter *self, unsigned dimension);

/* ---- For the interpreter's own files */

static inline operation_site interpreter_site(interpreter *self, ptx_location location) {
    return (operation_site){&self->algebra, self->path->all, location, self->is_guessing};
}

/* The variables of a block are its live registers and the slots. This gives the place in `values`
 * of one of them. */
static inline uint32_t variable_of(const interpreter *self, const block *block, size_t index) {
    return index < block->live_count
               ? block->live[index]
               : self->graph->register_count + (uint32_t)(index - block->live_count);
}

unsigned variable_bits(const interpreter *self, uint32_t variable);
const linear_form *read_number(interpreter *self, const node *reader, size_t input);
/* Runs a node that is no branch, and assigns its result. */
void run_node(interpreter *self, const node *each);
/* Returns false, and makes the algebra give up, if there was no memory for the result. */
bool interpreter_check(interpreter *self, bool has_memory);

/* NULL once the algebra has given up. */
branch_path *path_extend(interpreter *self, branch_path *parent, const condition *fact);
void path_add_flows(branch_path *self, int64_t count);
/* The conditions of a path that its ancestor does not have. */
const condition *path_beyond(algebra *algebra, const branch_path *self,
                             const branch_path *ancestor);

/* Joins the flows that go to a block into the current state. Returns false if there are none. */
bool arrive_at(interpreter *self, uint32_t block);
/* Runs a loop's header and the rest of its body once, from the current state. */
void run_body(interpreter *self, uint32_t header);

/* loops.c: runs the loop, from the state in which it is entered. */
void run_loop(interpreter *self, uint32_t header);

/* memory.c: runs an access or an escape, and gives what it loads. */
const linear_form *run_access(interpreter *self, const node *access);

#endif
