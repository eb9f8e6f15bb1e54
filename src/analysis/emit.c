/* Adding nodes to a graph. */
#include "analysis/lowering.h"

enum {
    MOST_NODES = 1 << 19
};

static node_input at_width(node_input value, unsigned bits) {
    value.bits = bits;
    return value;
}

node_input emit_node(emitter *self, node added) {
    graph *graph = self->graph;
    graph->is_too_large |= graph->node_count == MOST_NODES;
    if (graph->is_too_large)
        return number_input(0);
    if (added.result == NEW_REGISTER)
        added.result = graph->register_count++;
    added.location = self->location;
    added.instruction = self->instruction;
    /* An input that was left zero is absent. */
    for (size_t i = 0; i < COUNT_OF(added.inputs); i++)
        if (!added.inputs[i].bits)
            added.inputs[i] = number_input(0);
    if (!APPEND(graph->nodes, graph->node_count, graph->node_capacity, added))
        self->lacks_memory = graph->is_too_large = true;
    return (node_input){.source = added.result, .bits = added.bits};
}

node_input emit(emitter *self, node_kind kind, integer_type type, node_input a, node_input b) {
    bool is_shift = kind == NODE_SHIFT_LEFT || kind == NODE_SHIFT_RIGHT;
    return emit_node(
        self, (node){.kind = kind,
                     .result = NEW_REGISTER,
                     .bits = type.bits,
                     .is_signed = type.is_signed,
                     .inputs = {at_width(a, type.bits), at_width(b, is_shift ? 32 : type.bits)}});
}

void emit_assign(emitter *self, uint32_t result, integer_type type, node_input value) {
    emit_node(self, (node){.kind = NODE_COPY,
                           .result = result,
                           .bits = type.bits,
                           .is_signed = type.is_signed,
                           .inputs = {at_width(value, type.bits)}});
}

node_input emit_extend(emitter *self, integer_type type, node_input value) {
    return emit(self, NODE_COPY, type, value, number_input(0));
}

node_input emit_compare(emitter *self, node_kind kind, integer_type type, node_input a,
                        node_input b) {
    return at_width(emit(self, kind, type, a, b), 1);
}

node_input emit_not(emitter *self, node_input truth) {
    return emit(self, NODE_XOR, TRUTH, truth, number_input(1));
}

node_input emit_select(emitter *self, integer_type type, node_input truth, node_input a,
                       node_input b) {
    return emit_node(self, (node){.kind = NODE_SELECT,
                                  .result = NEW_REGISTER,
                                  .bits = type.bits,
                                  .is_signed = type.is_signed,
                                  .inputs = {at_width(truth, 1), at_width(a, type.bits),
                                             at_width(b, type.bits)}});
}

node_input emit_absolute(emitter *self, integer_type type, node_input value) {
    node_input is_negative = emit_compare(self, NODE_LESS, type, value, number_input(0));
    return emit_select(self, type, is_negative,
                       emit(self, NODE_SUBTRACT, type, number_input(0), value), value);
}

node_input emit_real(emitter *self, real_operation operation, integer_type to, integer_type from,
                     node_input a, node_input b) {
    return emit_node(self, (node){NODE_REAL,
                                  NEW_REGISTER,
                                  to.bits,
                                  to.is_signed || from.is_signed,
                                  {at_width(a, from.bits), at_width(b, from.bits)},
                                  .detail = operation});
}

node_input emit_id(emitter *self, id_kind kind, node_input dimension) {
    return emit_node(self, (node){NODE_ID, NEW_REGISTER, 64, .inputs = {at_width(dimension, 32)},
                                  .detail = kind});
}

node_input emit_unknown(emitter *self, integer_type type, doubt doubt, node_input a, node_input b) {
    return emit_node(self, (node){NODE_UNKNOWN,
                                  NEW_REGISTER,
                                  type.bits,
                                  type.is_signed,
                                  {at_width(a, 64), at_width(b, 64)},
                                  .detail = doubt});
}

node access_node(node_kind kind, node_input address, node_input bytes, node_input value) {
    return (node){kind, kind == NODE_STORE ? NO_INDEX : NEW_REGISTER, 64,
                  .inputs = {at_width(address, 64), at_width(bytes, 64), value}};
}

void emit_escape(emitter *self, node_input value) {
    emit_node(self, (node){NODE_ESCAPE, NO_INDEX, .inputs = {at_width(value, 64)}});
}

void emit_stray_access(emitter *self) {
    const node_input none = number_input(0);
    node_input anything = emit_unknown(self, ULONG_TYPE, DOUBT_ORIGIN, none, none);
    emit_node(self, access_node(NODE_LOAD, anything, number_input(1), none));
    emit_node(self, access_node(NODE_STORE, anything, number_input(1), anything));
}
