/* What the files that turn PTX into nodes share. lower.c walks the functions and deals with memory
 * and calls, instructions.c has the arithmetic, and builtins.c has OpenCL's built-in functions. */
#ifndef SPW_ANALYSIS_LOWERING_H
#define SPW_ANALYSIS_LOWERING_H

#include "analysis/graph.h"

/* Adds nodes to a graph. Failures stay in the graph and here, so a run of calls needs no checks. */
typedef struct emitter {
    graph *graph;
    ptx_location location;
    uint32_t instruction;
    bool lacks_memory;
} emitter;

typedef struct integer_type {
    unsigned bits;
    bool is_signed;
} integer_type;

#define TRUTH ((integer_type){1, false})
#define UINT_TYPE ((integer_type){32, false})
#define ULONG_TYPE ((integer_type){64, false})

static inline node_input number_input(int64_t value) {
    return (node_input){NO_INDEX, 64, value};
}

/* ---- emit.c */

/* Adds a node with its inputs as given. One whose `result` is NEW_REGISTER gets a register. */
#define NEW_REGISTER (NO_INDEX - 1)
node_input emit_node(emitter *self, node added);
/* Adds a node that reads its two inputs, and gives its result, in this type. */
node_input emit(emitter *self, node_kind kind, integer_type type, node_input a, node_input b);
void emit_assign(emitter *self, uint32_t result, integer_type type, node_input value);
/* The low bits of the value, extended as the type demands wherever more of them are read. */
node_input emit_extend(emitter *self, integer_type type, node_input value);
node_input emit_compare(emitter *self, node_kind kind, integer_type type, node_input a,
                        node_input b);
node_input emit_not(emitter *self, node_input truth);
node_input emit_select(emitter *self, integer_type type, node_input truth, node_input a,
                       node_input b);
node_input emit_absolute(emitter *self, integer_type type, node_input value);
/* A float's type is that of an unsigned integer with 32 or 64 bits. */
node_input emit_real(emitter *self, real_operation operation, integer_type to, integer_type from,
                     node_input a, node_input b);
node_input emit_id(emitter *self, id_kind kind, node_input dimension);
/* Any value of the type, which may have been computed from the two inputs. */
node_input emit_unknown(emitter *self, integer_type type, doubt doubt, node_input a, node_input b);
/* A node for an access, to be refined and added. */
node access_node(node_kind kind, node_input address, node_input bytes, node_input value);
void emit_escape(emitter *self, node_input value);
/* A load and a store that may hit any array. */
void emit_stray_access(emitter *self);

/* ---- instructions.c */

/* An opcode, taken apart. */
typedef struct opcode {
    substring whole, name;
    integer_type type, source_type; /* the first and the last type that it names */
    bool has_float;                 /* some type that it names is no integer */
    bool gives_float, takes_float;  /* the first is none, and the last is none */
    unsigned lanes;                 /* 1 unless it has .v2, .v4 or .v8 */
} opcode;

opcode opcode_read(substring text);
/* Whether its name is, or one of its modifiers is, among the words of a list. */
bool opcode_is(const opcode *self, const char *names);
bool opcode_has(const opcode *self, const char *modifiers);

enum {
    MOST_SOURCES = 4
};

/* Gives the result of an instruction from its sources, and the result's type. Returns false
 * if it is not one that the analysis follows. A comparison's second result is left to the caller.
 */
bool lower_arithmetic(emitter *self, const opcode *code, const node_input sources[MOST_SOURCES],
                      node_input *result, integer_type *type);
/* Whether the instruction changes nothing but its first operand, and what to say of that. */
bool opcode_is_pure(const opcode *self, doubt *doubt);

/* ---- builtins.c */

/* The arguments and the result of a call, which lie in PTX's parameter variables. */
typedef struct call_site {
    size_t argument_count;
    /* Some bytes of an argument. If it is a scalar, every offset gives that scalar. */
    node_input (*read)(struct call_site *self, size_t argument, uint64_t offset, integer_type type);
    void (*give)(struct call_site *self, uint64_t offset, integer_type type, node_input value);
} call_site;

typedef enum callee_kind {
    CALLEE_LOWERED,  /* all that it does has been emitted; a result that was not given is unknown */
    CALLEE_CONFINED, /* it uses nothing but what its arguments point to */
    CALLEE_UNKNOWN
} callee_kind;

/* Lowers a call of a function that the module does not define. */
callee_kind lower_builtin(emitter *self, substring symbol, call_site *call, doubt *doubt);

#endif
