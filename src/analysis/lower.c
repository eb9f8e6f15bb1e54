/* Turning a kernel's PTX into nodes: operands, memory, branches, and calls, which are inlined. */
#include <stdlib.h>
#include <string.h>

#include "analysis/lowering.h"

enum {
    MOST_CALL_DEPTH = 32,
    MOST_REGISTERS = 1 << 21,
    /* A struct of 256 ints may be passed by value. Of a larger one nothing is known. */
    MOST_CELLS = 256
};

/* A call's arguments and results lie in parameter variables, which are written and read in pieces
 * at fixed offsets. Each such piece is a cell, and becomes a register. */
typedef struct cell {
    uint64_t offset;
    unsigned bits;
    uint32_t value;
    uint32_t next; /* of the same variable, or NO_INDEX */
} cell;

typedef struct variable_state {
    uint32_t same_as; /* while its function is being inlined: the caller's variable */
    uint32_t first_cell, cell_count;
    /* A register from which all bytes without a cell are unknown, or NO_INDEX. It collects the
     * origins of all that the variable holds. */
    uint32_t rest;
    doubt doubt;
    bool is_mixed;  /* it was written in pieces that overlap, so its cells may be stale */
    uint32_t place; /* its number within its origin, or NO_INDEX */
} variable_state;

typedef struct inlined_function {
    const ptx_function *function;
    uint32_t first_register, first_label; /* it has a label for each instruction, and for its end */
    const struct inlined_function *caller;
    unsigned depth;
} inlined_function;

typedef struct lowering {
    emitter out;
    const ptx_module *module;
    const ptx_function *entry;
    const parameter *parameters;
    size_t parameter_count;
    const char *symbols;
    bool is_cuda;
    variable_state *variables;
    cell *cells;
    size_t cell_count, cell_capacity;
    uint32_t private_count, shared_count;
    const inlined_function *current;
} lowering;

static const ptx_operand *operand_at(const lowering *self, ptx_run run, size_t index) {
    return ptx_operand_at(self->module, run, index);
}

static node_input unknown(lowering *self, doubt doubt, node_input from) {
    return emit_unknown(&self->out, ULONG_TYPE, doubt, from, number_input(0));
}

/* ---- The parameter variables of calls */

static variable_state *state_of(const lowering *self, uint32_t variable) {
    return &self->variables[self->variables[variable].same_as];
}

static void clear_variable(variable_state *self) {
    self->first_cell = self->rest = NO_INDEX;
    self->cell_count = 0;
    self->doubt = DOUBT_ARITHMETIC;
    self->is_mixed = false;
}

static node_input rest_of(const variable_state *self) {
    return self->rest == NO_INDEX ? number_input(0)
                                  : (node_input){.source = self->rest, .bits = 64};
}

static void add_to_rest(lowering *self, variable_state *variable, node_input value) {
    variable->rest =
        emit_unknown(&self->out, ULONG_TYPE, variable->doubt, rest_of(variable), value).source;
}

static void write_cell(lowering *self, variable_state *variable, uint64_t offset, integer_type type,
                       node_input value) {
    add_to_rest(self, variable, value);
    uint32_t found = NO_INDEX;
    for (uint32_t at = variable->first_cell; at != NO_INDEX; at = self->cells[at].next) {
        const cell *each = &self->cells[at];
        if (each->offset == offset && each->bits == type.bits)
            found = each->value;
        else if (offset - each->offset < each->bits / 8 || each->offset - offset < type.bits / 8)
            variable->is_mixed = true;
    }
    variable->is_mixed |= type.bits > 64 || variable->cell_count == MOST_CELLS;
    if (variable->is_mixed)
        return;
    if (found == NO_INDEX) {
        found = self->out.graph->register_count++;
        if (!APPEND(self->cells, self->cell_count, self->cell_capacity,
                    (cell){offset, type.bits, found, variable->first_cell})) {
            self->out.lacks_memory = self->out.graph->is_too_large = true;
            return;
        }
        variable->first_cell = (uint32_t)self->cell_count - 1;
        variable->cell_count++;
    }
    emit_assign(&self->out, found, type, value);
}

/* A type without bits asks for nothing but the origins of the whole variable. */
static node_input read_cell(lowering *self, const variable_state *variable, uint64_t offset,
                            integer_type type) {
    for (uint32_t at = variable->first_cell; type.bits && !variable->is_mixed && at != NO_INDEX;
         at = self->cells[at].next) {
        const cell *each = &self->cells[at];
        if (each->offset == offset && each->bits >= type.bits)
            return emit_extend(&self->out, type, (node_input){.source = each->value});
    }
    return emit_unknown(&self->out, type.bits && type.bits <= 64 ? type : ULONG_TYPE,
                        variable->doubt, rest_of(variable), number_input(0));
}

/* ---- Operands */

/* The kernel's parameter that a variable stands for, or NO_INDEX. */
static uint32_t parameter_of(const lowering *self, uint32_t variable) {
    ptx_run own = self->entry->parameters;
    if (variable - own.first < own.count)
        return variable - own.first;
    substring symbol = {0}, name = self->module->variables[variable].name;
    next_word(self->symbols, ' ', &symbol);
    for (uint32_t i = own.count;
         i < self->parameter_count && next_word(self->symbols, ' ', &symbol); i++)
        if (symbol.length == name.length && !memcmp(symbol.start, name.start, name.length))
            return i;
    return NO_INDEX;
}

static node_input emit_address(lowering *self, unsigned origin, uint32_t place, int64_t offset) {
    node address = {NODE_ADDRESS, NEW_REGISTER, 64, .detail = origin,
                    .offset = place * VARIABLE_PITCH};
    node_input start = emit_node(&self->out, address);
    return offset ? emit(&self->out, NODE_ADD, ULONG_TYPE, start, number_input(offset)) : start;
}

/* Pointers to two variables of local memory must differ, even in the 32 bits that CUDA gives them.
 */
static node_input shared_address(lowering *self, uint32_t place, int64_t offset) {
    return emit_address(self, ORIGIN_SHARED, place,
                        (int64_t)((uint64_t)offset + (uint64_t)place * MIB));
}

static bool is_call_parameter(const lowering *self, const ptx_operand *operand) {
    return operand->kind == PTX_VARIABLE &&
           self->module->variables[operand->index].space == PTX_SPACE_PARAM &&
           parameter_of(self, operand->index) == NO_INDEX;
}

static node_input address_of(lowering *self, const ptx_operand *operand) {
    graph *graph = self->out.graph;
    const ptx_variable *variable = &self->module->variables[operand->index];
    variable_state *state = &self->variables[operand->index];
    if (variable->space == PTX_SPACE_SHARED) {
        /* All that are `extern` begin at one place, and the parameters take the places after it. */
        if (state->place == NO_INDEX)
            state->place =
                variable->is_extern ? 0 : (uint32_t)self->parameter_count + ++self->shared_count;
        return shared_address(self, state->place, operand->value);
    }
    if (variable->space == PTX_SPACE_OTHER || variable->space == PTX_SPACE_REGISTER) {
        graph->is_too_large |= variable->space == PTX_SPACE_REGISTER;
        return unknown(self, DOUBT_DATA, number_input(0));
    }
    /* A function that takes the address of its parameter gets a copy of which nothing is known. */
    if (is_call_parameter(self, operand)) {
        emit_escape(&self->out, rest_of(state_of(self, operand->index)));
        state_of(self, operand->index)->is_mixed = true;
        node_input copy = emit_address(self, ORIGIN_PRIVATE, self->private_count++, operand->value);
        emit_escape(&self->out, copy);
        return copy;
    }
    bool is_private = variable->space == PTX_SPACE_LOCAL;
    if (state->place == NO_INDEX) {
        state->place = is_private ? self->private_count++ : (uint32_t)graph->object_count;
        if (!is_private && !APPEND(graph->objects, graph->object_count, graph->object_capacity,
                                   (constant_object){parameter_of(self, operand->index), variable}))
            self->out.lacks_memory = graph->is_too_large = true;
    }
    return emit_address(self, is_private ? ORIGIN_PRIVATE : ORIGIN_VARIABLE, state->place,
                        operand->value);
}

static node_input special_register(lowering *self, substring name) {
    static const char *const names[] = {[ID_LOCAL] = "%tid.",
                                        [ID_GROUP] = "%ctaid.",
                                        [ID_LOCAL_SIZE] = "%ntid.",
                                        [ID_GROUP_COUNT] = "%nctaid."};
    int axis = name.length ? name.start[name.length - 1] : '\0';
    for (size_t kind = 0; axis >= 'x' && axis <= 'z' && kind < COUNT_OF(names); kind++)
        if (names[kind] && substring_is((substring){name.start, name.length - 1}, names[kind]))
            return emit_id(&self->out, (id_kind)kind, number_input(axis - 'x'));
    /* NVIDIA's OpenCL passes the first group, the global offset and the number of groups in these.
     * The first is zero in every launch that is analysed. */
    if (!self->is_cuda && substring_is((substring){name.start, name.length - 1}, "%envreg") &&
        axis <= '8')
        return axis < '3' ? number_input(0)
                          : emit_id(&self->out, axis < '6' ? ID_OFFSET : ID_GROUP_COUNT,
                                    number_input((axis - '0') % 3));
    if (substring_is(name, "%laneid"))
        return emit_unknown(&self->out, (integer_type){.bits = 5}, DOUBT_ARITHMETIC,
                            number_input(0), number_input(0));
    if (substring_is(name, "WARP_SZ"))
        return number_input(32);
    self->out.graph->asks_hardware = true;
    return unknown(self, DOUBT_ARITHMETIC, number_input(0));
}

static node_input read_operand(lowering *self, const ptx_operand *operand) {
    node_input value = number_input(0);
    switch (operand->kind) {
    case PTX_REGISTER:
        value = (node_input){.source = self->current->first_register + operand->index, .bits = 64};
        if (operand->value)
            value = emit(&self->out, NODE_ADD, ULONG_TYPE, value, number_input(operand->value));
        return operand->is_negated ? emit_not(&self->out, value) : value;
    case PTX_INTEGER:
    case PTX_FLOAT:
        return number_input(operand->value);
    case PTX_SPECIAL:
        return special_register(self, operand->name);
    case PTX_VARIABLE:
        return address_of(self, operand);
    default:
        for (size_t i = 0; i < operand->items.count; i++)
            value = emit_unknown(&self->out, ULONG_TYPE, DOUBT_ARITHMETIC, value,
                                 read_operand(self, operand_at(self, operand->items, i)));
        return unknown(self, DOUBT_ARITHMETIC, value);
    }
}

static void write_operand(lowering *self, const ptx_operand *operand, integer_type type,
                          node_input value) {
    if (operand->kind == PTX_REGISTER && !operand->is_address)
        emit_assign(&self->out, self->current->first_register + operand->index, type, value);
}

/* Gives each register of the operand an unknown value of its own. */
static void clobber(lowering *self, const ptx_operand *operand, doubt doubt, node_input from) {
    for (size_t i = 0; !operand->is_address && i < operand->items.count; i++)
        clobber(self, operand_at(self, operand->items, i), doubt, from);
    write_operand(self, operand, ULONG_TYPE, unknown(self, doubt, from));
}

static const ptx_operand *lane_of(const lowering *self, const ptx_operand *operand, size_t lane) {
    return operand->kind == PTX_LIST ? operand_at(self, operand->items, lane) : operand;
}

/* ---- Memory */

/* A pointer parameter's value is the address of its origin. */
static bool read_pointer(lowering *self, const ptx_operand *place, const opcode *code,
                         node_input *value) {
    const graph *graph = self->out.graph;
    uint32_t index = place->kind == PTX_VARIABLE ? parameter_of(self, place->index) : NO_INDEX;
    if (index == NO_INDEX || self->parameters[index].info.kind == SPW_PARAMETER_SCALAR)
        return false;
    unsigned origin = ORIGIN_SHARED;
    for (unsigned each = ORIGIN_FIRST_ARRAY; each < graph->origin_count; each++)
        origin = graph->parameter_of_origin[each] == index ? each : origin;
    *value = origin == ORIGIN_SHARED ? shared_address(self, index + 1, 0)
                                     : emit_address(self, origin, 0, 0);
    if (place->value || code->lanes > 1)
        *value = unknown(self, DOUBT_ARITHMETIC, *value);
    return true;
}

/* An access whose instruction names a private or a shared space stays there, whatever its address
 * was computed from. */
static node memory_node(lowering *self, node_kind kind, const opcode *code,
                        const ptx_operand *place, node_input value) {
    ptx_operand start = *place;
    start.value = place->kind == PTX_INTEGER ? place->value : 0;
    node access =
        access_node(kind, read_operand(self, &start), number_input(code->type.bits / 8), value);
    access.offset = place->value - start.value;
    access.bits = access.inputs[2].bits = (unsigned)min_u64(code->type.bits, 64);
    access.is_signed = code->type.is_signed;
    access.is_float = code->has_float;
    access.alignment = code->lanes * code->type.bits / 8;
    access.is_volatile = kind == NODE_ATOMIC || opcode_has(code, "volatile relaxed acquire cv cg");
    if (opcode_has(code, "shared shared::cta shared::cluster"))
        access.origins = ORIGIN_BIT(ORIGIN_SHARED);
    else if (opcode_has(code, "local"))
        access.origins = ORIGIN_BIT(ORIGIN_PRIVATE);
    return access;
}

/* A vector's alignment is that of its first lane. */
static void move_to_lane(node *access, uint64_t offset) {
    access->offset = (int64_t)((uint64_t)access->offset + offset);
    if (offset)
        access->alignment = 0;
}

static void lower_load(lowering *self, const opcode *code, ptx_run operands) {
    const ptx_operand *place = operand_at(self, operands, 1);
    integer_type type = {(unsigned)min_u64(code->type.bits, 64), code->type.is_signed};
    node_input values[8];
    for (unsigned lane = 0; lane < code->lanes; lane++) {
        uint64_t offset = (uint64_t)lane * code->type.bits / 8;
        if (is_call_parameter(self, place)) {
            values[lane] = read_cell(self, state_of(self, place->index),
                                     (uint64_t)place->value + offset, code->type);
        } else if (!read_pointer(self, place, code, &values[lane])) {
            node load = memory_node(self, NODE_LOAD, code, place, number_input(0));
            move_to_lane(&load, offset);
            values[lane] = emit_node(&self->out, load);
        }
    }
    /* The address may be in one of the registers that are loaded, so these change last. */
    for (unsigned lane = 0; lane < code->lanes; lane++)
        write_operand(self, lane_of(self, operand_at(self, operands, 0), lane), type, values[lane]);
}

static void lower_store(lowering *self, const opcode *code, ptx_run operands) {
    const ptx_operand *place = operand_at(self, operands, 0);
    for (unsigned lane = 0; lane < code->lanes; lane++) {
        uint64_t offset = (uint64_t)lane * code->type.bits / 8;
        const ptx_operand *source = lane_of(self, operand_at(self, operands, 1), lane);
        node_input value = read_operand(self, source);
        if (is_call_parameter(self, place)) {
            write_cell(self, state_of(self, place->index), (uint64_t)place->value + offset,
                       code->type, value);
        } else {
            node store = memory_node(self, NODE_STORE, code, place, value);
            move_to_lane(&store, offset);
            /* A lane whose source is the sink `_` is not stored. */
            store.has_gaps = source->kind == PTX_OTHER;
            emit_node(&self->out, store);
        }
    }
}

/* Any value that the operands from `first` on may give. */
static node_input mix_operands(lowering *self, ptx_run operands, uint32_t first) {
    first = (uint32_t)min_u64(first, operands.count);
    return read_operand(
        self, &(ptx_operand){PTX_LIST, .items = {operands.first + first, operands.count - first}});
}

static void lower_atomic(lowering *self, const opcode *code, ptx_run operands) {
    bool has_result = opcode_is(code, "atom");
    node atomic = memory_node(self, NODE_ATOMIC, code, operand_at(self, operands, has_result),
                              mix_operands(self, operands, has_result + 1U));
    atomic.inputs[1].number *= code->lanes;
    atomic.compares = opcode_has(code, "cas");
    atomic.detail = opcode_has(code, "add")   ? ACCESS_SUM
                    : opcode_has(code, "min") ? ACCESS_MINIMUM
                    : opcode_has(code, "max") ? ACCESS_MAXIMUM
                                              : ACCESS_WRITE;
    /* Packed halves are no type that an accumulator can have. */
    if (opcode_has(code, "f16x2 bf16x2 bf16"))
        atomic.detail = ACCESS_WRITE;
    node_input found = emit_node(&self->out, atomic);
    if (has_result)
        clobber(self, operand_at(self, operands, 0), DOUBT_DATA, found);
}

/* cp.async copies a few bytes from global to shared memory. */
static void lower_async_copy(lowering *self, ptx_run operands) {
    node_input bytes = read_operand(self, operand_at(self, operands, 2));
    node_input from = read_operand(self, operand_at(self, operands, 1));
    node store =
        access_node(NODE_STORE, number_input(0), bytes,
                    emit_node(&self->out, access_node(NODE_LOAD, from, bytes, number_input(0))));
    store.origins = ORIGIN_BIT(ORIGIN_SHARED);
    emit_node(&self->out, store);
}

/* ---- Calls */

typedef struct lowered_call {
    call_site site; /* first, so that its hooks can reach the rest */
    lowering *lowering;
    ptx_run results, arguments;
} lowered_call;

static node_input read_argument(call_site *site, size_t index, uint64_t offset, integer_type type) {
    const lowered_call *call = (lowered_call *)site;
    lowering *self = call->lowering;
    const ptx_operand *given = operand_at(self, call->arguments, index);
    if (!is_call_parameter(self, given))
        return unknown(self, DOUBT_ARITHMETIC, read_operand(self, given));
    bool is_scalar = self->module->variables[given->index].bytes == type.bits / 8;
    return read_cell(self, state_of(self, given->index), is_scalar ? 0 : offset, type);
}

/* A type without bits gives only the origins of the whole result. */
static void give_result(call_site *site, uint64_t offset, integer_type type, node_input value) {
    const lowered_call *call = (lowered_call *)site;
    lowering *self = call->lowering;
    const ptx_operand *result = operand_at(self, call->results, 0);
    if (!is_call_parameter(self, result))
        return;
    variable_state *variable = state_of(self, result->index);
    if (!type.bits) {
        variable->doubt = DOUBT_DATA;
        add_to_rest(self, variable, value);
    } else {
        write_cell(self, variable, offset, type, value);
    }
}

static void lower_function(lowering *self, const ptx_function *function);

static bool can_inline(const lowering *self, const ptx_function *callee, const lowered_call *call) {
    bool can = callee->is_defined && !callee->is_entry && self->current->depth < MOST_CALL_DEPTH &&
               callee->parameters.count == call->arguments.count &&
               callee->results.count == call->results.count;
    for (const inlined_function *each = self->current; each; each = each->caller)
        can &= each->function != callee;
    for (uint32_t i = 0; can && i < call->arguments.count; i++)
        can = is_call_parameter(self, operand_at(self, call->arguments, i));
    for (uint32_t i = 0; can && i < call->results.count; i++)
        can = is_call_parameter(self, operand_at(self, call->results, i));
    return can;
}

static void share_variables(lowering *self, ptx_run own, ptx_run given) {
    for (uint32_t i = 0; i < own.count; i++)
        self->variables[own.first + i].same_as =
            self->variables[operand_at(self, given, i)->index].same_as;
}

static void lower_opaque_call(lowering *self, const ptx_operand *target, lowered_call *call) {
    callee_kind kind = CALLEE_UNKNOWN;
    doubt doubt = DOUBT_DATA;
    const ptx_function *callee =
        target->kind == PTX_FUNCTION ? &self->module->functions[target->index] : NULL;
    /* In CUDA, only the runtime's own functions have names that are not mangled. */
    if (callee && !callee->is_defined &&
        !(self->is_cuda && callee->name.length > 1 && !memcmp(callee->name.start, "_Z", 2)))
        kind = lower_builtin(&self->out, callee->name, &call->site, &doubt);
    node_input given = number_input(0);
    for (size_t i = 0; i < call->arguments.count; i++)
        given = emit_unknown(&self->out, ULONG_TYPE, doubt, given,
                             read_argument(&call->site, i, 0, (integer_type){0}));
    if (kind != CALLEE_LOWERED)
        emit_escape(&self->out, given);
    if (kind == CALLEE_UNKNOWN)
        emit_stray_access(&self->out);
    for (size_t i = 0; i < call->results.count; i++) {
        const ptx_operand *result = operand_at(self, call->results, i);
        variable_state *variable =
            is_call_parameter(self, result) ? state_of(self, result->index) : NULL;
        if (!variable) {
            clobber(self, result, doubt, given);
        } else if (variable->rest == NO_INDEX) {
            variable->doubt = doubt;
            add_to_rest(self, variable, given);
        }
    }
}

static void lower_call(lowering *self, ptx_run operands) {
    bool has_results = operand_at(self, operands, 0)->kind == PTX_LIST;
    const ptx_operand *target = operand_at(self, operands, has_results);
    const ptx_operand *arguments = operand_at(self, operands, has_results + 1U);
    lowered_call call = {.site = {.read = read_argument, .give = give_result}, .lowering = self};
    call.results = has_results ? operand_at(self, operands, 0)->items : (ptx_run){0};
    call.arguments = arguments->kind == PTX_LIST ? arguments->items : (ptx_run){0};
    call.site.argument_count = call.arguments.count;
    for (size_t i = 0; i < call.results.count; i++)
        if (is_call_parameter(self, operand_at(self, call.results, i)))
            clear_variable(state_of(self, operand_at(self, call.results, i)->index));
    const ptx_function *callee =
        target->kind == PTX_FUNCTION ? &self->module->functions[target->index] : NULL;
    if (!callee || !can_inline(self, callee, &call)) {
        lower_opaque_call(self, target, &call);
        return;
    }
    share_variables(self, callee->parameters, call.arguments);
    share_variables(self, callee->results, call.results);
    lower_function(self, callee);
}

/* ---- Instructions */

static void emit_branch(lowering *self, uint32_t label, node_input truth) {
    truth.bits = 1;
    emit_node(&self->out, (node){NODE_BRANCH, NO_INDEX, .inputs = {truth}, .detail = label});
}

static void emit_label(lowering *self, uint32_t label) {
    emit_node(&self->out, (node){NODE_LABEL, NO_INDEX, .detail = label});
}

/* `mov.b64 {a, b}, c` takes a value apart, and `mov.b64 c, {a, b}` puts one together. */
static void lower_packing(lowering *self, integer_type type, const ptx_operand *to,
                          const ptx_operand *from) {
    emitter *out = &self->out;
    ptx_run parts = to->kind == PTX_LIST ? to->items : from->items;
    const integer_type part = {.bits = type.bits / parts.count};
    node_input whole =
        to->kind == PTX_LIST ? emit_extend(out, type, read_operand(self, from)) : number_input(0);
    for (uint32_t i = 0; i < parts.count; i++) {
        const ptx_operand *each = operand_at(self, parts, i);
        const node_input shift = number_input((int64_t)i * part.bits);
        if (to->kind == PTX_LIST)
            write_operand(self, each, part, emit(out, NODE_SHIFT_RIGHT, type, whole, shift));
        else
            whole = emit(out, NODE_ADD, type, whole,
                         emit(out, NODE_SHIFT_LEFT, type,
                              emit_extend(out, part, read_operand(self, each)), shift));
    }
    write_operand(self, to, type, whole);
}

static void lower_computation(lowering *self, const opcode *code, ptx_run operands) {
    const ptx_operand *to = operand_at(self, operands, 0), *from = operand_at(self, operands, 1);
    size_t parts = to->kind == PTX_LIST ? to->items.count : from->items.count;
    if (opcode_is(code, "mov") && (to->kind == PTX_LIST) != (from->kind == PTX_LIST) &&
        (parts == 2 || parts == 4) && code->lanes == 1 && opcode_has(code, "b32 b64")) {
        lower_packing(self, code->type, to, from);
        return;
    }
    node_input sources[MOST_SOURCES], result;
    integer_type type;
    for (uint32_t i = 0; i < MOST_SOURCES; i++)
        sources[i] = i + 1 < operands.count ? read_operand(self, operand_at(self, operands, i + 1))
                                            : number_input(0);
    doubt doubt;
    /* A float's minimum or maximum may have a third source. */
    bool is_usual = to->kind == PTX_REGISTER && !(opcode_is(code, "min max") && operands.count > 3);
    if (is_usual && lower_arithmetic(&self->out, code, sources, &result, &type)) {
        write_operand(self, to, type, result);
    } else if (opcode_is(code, "stmatrix sured sust")) {
        /* These store into shared memory or an image, where values are not followed. */
        emit_escape(&self->out, mix_operands(self, operands, 0));
    } else if (opcode_is_pure(code, &doubt)) {
        clobber(self, to, doubt, mix_operands(self, operands, 1));
    } else {
        node_input all = mix_operands(self, operands, 0);
        emit_escape(&self->out, all);
        emit_stray_access(&self->out);
        clobber(self, &(ptx_operand){PTX_LIST, .items = operands}, DOUBT_DATA, all);
    }
}

static void lower_instruction(lowering *self, const ptx_instruction *each) {
    const inlined_function *current = self->current;
    graph *graph = self->out.graph;
    opcode code = opcode_read(each->opcode);
    const ptx_operand *first = operand_at(self, each->operands, 0);
    node_input guard = number_input(1);
    if (each->guard != PTX_NONE)
        guard = read_operand(self, &(ptx_operand){PTX_REGISTER, .is_negated = each->guard_negated,
                                                  .index = each->guard});
    if (opcode_is(&code, "bra ret exit trap")) {
        graph->is_too_large |= opcode_is(&code, "bra") && first->kind != PTX_LABEL;
        const inlined_function *left = current;
        while (left->caller && opcode_is(&code, "exit trap"))
            left = left->caller;
        uint32_t target =
            opcode_is(&code, "bra") ? first->index : left->function->instructions.count;
        emit_branch(self, left->first_label + target, guard);
        return;
    }
    uint32_t behind = graph->label_count++;
    if (each->guard != PTX_NONE)
        emit_branch(self, behind, emit_not(&self->out, guard));
    bool moves_bytes = code.type.bits >= 8;
    if (moves_bytes && opcode_is(&code, "ld ldu"))
        lower_load(self, &code, each->operands);
    else if (moves_bytes && opcode_is(&code, "st") && !opcode_has(&code, "async bulk"))
        lower_store(self, &code, each->operands);
    else if (moves_bytes && opcode_is(&code, "atom red") && !opcode_has(&code, "async"))
        lower_atomic(self, &code, each->operands);
    else if (opcode_is(&code, "cp") && opcode_has(&code, "ca cg"))
        lower_async_copy(self, each->operands);
    else if (opcode_is(&code, "call"))
        lower_call(self, each->operands);
    else if (opcode_is(&code, "brx"))
        graph->is_too_large = true;
    else
        lower_computation(self, &code, each->operands);
    if (each->guard != PTX_NONE)
        emit_label(self, behind);
}

static void lower_function(lowering *self, const ptx_function *function) {
    graph *graph = self->out.graph;
    const ptx_instruction *instructions = self->module->instructions;
    const uint32_t first = function->instructions.first, count = function->instructions.count;
    graph->is_too_large |=
        (uint64_t)graph->register_count + function->register_count + graph->label_count + count >
        MOST_REGISTERS;
    bool *is_target = graph->is_too_large ? NULL : calloc(count + 1, sizeof *is_target);
    if (!is_target) {
        self->out.lacks_memory |= !graph->is_too_large;
        graph->is_too_large = true;
        return;
    }
    const inlined_function inlined = {function, graph->register_count, graph->label_count,
                                      self->current, self->current ? self->current->depth + 1 : 0};
    self->current = &inlined;
    graph->register_count += function->register_count;
    graph->label_count += count + 1;
    for (uint32_t i = 0; i < count; i++) {
        const ptx_operand *target = operand_at(self, instructions[first + i].operands, 0);
        if (target->kind == PTX_LABEL)
            is_target[target->index] = true;
    }
    for (uint32_t i = 0; i < count && !graph->is_too_large; i++) {
        const ptx_instruction *each = &instructions[first + i];
        if (each->location.file != PTX_NONE)
            self->out.location = each->location;
        self->out.instruction = first + i;
        if (is_target[i])
            emit_label(self, inlined.first_label + i);
        lower_instruction(self, each);
    }
    emit_label(self, inlined.first_label + count);
    self->current = inlined.caller;
    free(is_target);
}

/* ---- The kernel */

static spw_status check_parameters(const lowering *self) {
    ptx_run own = self->entry->parameters;
    size_t expected = 0;
    while (expected < self->parameter_count && !self->parameters[expected].is_variable)
        expected++;
    if (own.count != expected || self->module->address_bits != 64)
        return fail(SPW_ERROR_SOURCE, "its PTX has other parameters than its source");
    for (size_t i = 0; i < expected; i++) {
        const spw_parameter *info = &self->parameters[i].info;
        uint64_t bytes = self->module->variables[own.first + i].bytes;
        if (!self->parameters[i].is_object &&
            bytes != (info->kind == SPW_PARAMETER_SCALAR ? info->element_bytes : 8))
            return fail(SPW_ERROR_SOURCE, "%s has another size in its PTX than on the device",
                        info->name);
    }
    return SPW_OK;
}

spw_status graph_lower(graph *self, const ptx_module *module, const kernel_ptx *code,
                       const parameter *parameters, size_t parameter_count) {
    const char *symbols = text_string(&code->symbols);
    *self = (graph){module, .origin_count = ORIGIN_FIRST_ARRAY};
    const ptx_function *entry =
        ptx_find_function(module, (substring){symbols, strcspn(symbols, " ")});
    if (!entry || !entry->is_entry || !entry->is_defined)
        return fail(SPW_ERROR_SOURCE, "its PTX does not have the kernel");
    lowering state = {{.graph = self, .location = {.file = PTX_NONE}},
                      module,
                      entry,
                      parameters,
                      parameter_count,
                      .symbols = symbols,
                      .is_cuda = code->is_cuda};
    self->is_cuda = code->is_cuda;
    spw_status status = check_parameters(&state);
    if (status)
        return status;
    for (size_t i = 0; i < parameter_count; i++) {
        if (parameters[i].info.kind != SPW_PARAMETER_ARRAY)
            continue;
        self->is_too_large |= self->origin_count == MOST_ORIGINS;
        if (!self->is_too_large)
            self->parameter_of_origin[self->origin_count++] = i;
    }
    if (!(state.variables = calloc(module->variable_count + 1, sizeof *state.variables)))
        return fail_no_memory();
    for (uint32_t i = 0; i < module->variable_count; i++) {
        state.variables[i] = (variable_state){.same_as = i, .place = NO_INDEX};
        clear_variable(&state.variables[i]);
    }
    lower_function(&state, entry);
    free(state.variables);
    free(state.cells);
    return state.out.lacks_memory ? fail_no_memory() : SPW_OK;
}

void graph_finish(graph *self) {
    for (size_t i = 0; i < self->block_count; i++)
        free(self->blocks[i].live);
    free(self->blocks);
    free(self->nodes);
    free(self->objects);
    free(self->register_origins);
    free(self->register_bits);
    *self = (graph){0};
}
