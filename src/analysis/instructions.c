/* PTX's arithmetic instructions, in terms of the graph's few operations. */
#include <stdlib.h>
#include <string.h>

#include "analysis/lowering.h"

/* Steps through the parts between the dots. Start with the opcode's name. */
static bool next_modifier(const opcode *self, substring *part) {
    const char *start = part->start + part->length + 1;
    const char *end = self->whole.start + self->whole.length;
    if (start >= end)
        return false;
    const char *dot = memchr(start, '.', (size_t)(end - start));
    *part = (substring){start, (size_t)((dot ? dot : end) - start)};
    return true;
}

/* The bits of the type that a modifier names, or 0. */
static unsigned type_bits(substring part, bool *is_integer) {
    static const struct {
        const char *names;
        unsigned bits;
        bool is_integer;
    } types[] = {{"b32 s32 u32", 32, true}, {"b64 s64 u64", 64, true},
                 {"pred", 1, true},         {"b16 s16 u16", 16, true},
                 {"b8 s8 u8", 8, true},     {"f32 f16x2 bf16x2 tf32 s16x2 u16x2", 32, false},
                 {"f64 f32x2", 64, false},  {"f16 bf16 e4m3x2 e5m2x2", 16, false},
                 {"b128", 128, false}};
    for (size_t i = 0; i < COUNT_OF(types); i++) {
        *is_integer = types[i].is_integer;
        if (is_among(part, types[i].names))
            return types[i].bits;
    }
    return 0;
}

opcode opcode_read(substring text) {
    const char *dot = memchr(text.start, '.', text.length);
    opcode self = {text, {text.start, dot ? (size_t)(dot - text.start) : text.length}, .lanes = 1};
    for (substring part = self.name; next_modifier(&self, &part);) {
        bool is_integer;
        unsigned bits = type_bits(part, &is_integer);
        if (is_among(part, "v2 v4 v8"))
            self.lanes = (unsigned)(part.start[1] - '0');
        if (!bits)
            continue;
        self.source_type = (integer_type){bits, is_integer && part.start[0] == 's'};
        self.takes_float = !is_integer;
        self.gives_float |= !self.type.bits && !is_integer;
        self.type = self.type.bits ? self.type : self.source_type;
        self.has_float |= !is_integer;
    }
    return self;
}

bool opcode_is(const opcode *self, const char *names) {
    return is_among(self->name, names);
}

bool opcode_has(const opcode *self, const char *modifiers) {
    for (substring part = self->name; next_modifier(self, &part);)
        if (is_among(part, modifiers))
            return true;
    return false;
}

bool opcode_is_pure(const opcode *self, doubt *doubt) {
    static const char computes[] =
        "abs add addc and bfe bfi bfind bmsk brev clz cnot copysign cos cvt cvta div dp2a dp4a ex2 "
        "fma fns isspacep lg2 lop3 mad mad24 madc max min mov mul mul24 neg not or popc prmt rcp "
        "rem rsqrt sad selp set setp shf shl shr sin slct sqrt sub subc szext tanh testp vabsdiff "
        "vabsdiff2 vabsdiff4 vadd vadd2 vadd4 vavrg2 vavrg4 vmad vmax vmax2 vmax4 vmin vmin2 vmin4 "
        "vset vset2 vset4 vshl vshr vsub vsub2 vsub4 xor";
    /* These give what other work-items or images hold, or give nothing at all. */
    static const char communicates[] =
        "activemask applypriority bar barrier brkpt elect fence griddepcontrol ldmatrix match "
        "membar mma movmatrix nanosleep pmevent prefetch prefetchu redux shfl suld suq "
        "tex tld4 txq vote";
    bool is_computed = opcode_is(self, computes);
    *doubt = !is_computed ? DOUBT_DATA : self->has_float ? DOUBT_FLOAT : DOUBT_ARITHMETIC;
    return is_computed || opcode_is(self, communicates) ||
           (opcode_is(self, "wmma") && opcode_has(self, "mma")) ||
           (opcode_is(self, "cp") && opcode_has(self, "commit_group wait_group wait_all"));
}

/* ---- Arithmetic */

static node_input lower_product(emitter *self, const opcode *code, const node_input *sources,
                                integer_type *type) {
    node_input a = sources[0], b = sources[1];
    if (opcode_is(code, "mul24 mad24") || opcode_has(code, "wide")) {
        integer_type factor = {opcode_has(code, "wide") ? type->bits : 24, type->is_signed};
        a = emit_extend(self, factor, a);
        b = emit_extend(self, factor, b);
        type->bits *= opcode_has(code, "wide") ? 2 : 1;
    }
    node_input product =
        emit(self, opcode_has(code, "hi") ? NODE_MULTIPLY_HIGH : NODE_MULTIPLY, *type, a, b);
    return opcode_is(code, "mad mad24") ? emit(self, NODE_ADD, *type, product, sources[2])
                                        : product;
}

static node_input lower_comparison(emitter *self, const opcode *code, const node_input *sources) {
    integer_type type = code->source_type;
    type.is_signed &= !opcode_has(code, "lo ls hi hs");
    bool is_swapped = opcode_has(code, "gt le hi ls");
    node_input truth = emit_compare(self, opcode_has(code, "eq ne") ? NODE_EQUAL : NODE_LESS, type,
                                    sources[is_swapped], sources[!is_swapped]);
    if (opcode_has(code, "ne le ge ls hs"))
        truth = emit_not(self, truth);
    if (opcode_has(code, "and or xor")) {
        node_kind kind = opcode_has(code, "and")  ? NODE_AND
                         : opcode_has(code, "or") ? NODE_OR
                                                  : NODE_XOR;
        truth = emit(self, kind, TRUTH, truth, sources[2]);
    }
    return truth;
}

/* Only a field at a fixed place within the value is followed. */
static bool lower_field(emitter *self, integer_type type, const node_input *sources,
                        node_input *result) {
    int64_t first = sources[1].number, length = sources[2].number;
    if (sources[1].source != NO_INDEX || sources[2].source != NO_INDEX || first < 0 || first > 63 ||
        length < 2 || length > type.bits - first)
        return false;
    *result = emit_extend(self, (integer_type){(unsigned)length, type.is_signed},
                          emit(self, NODE_SHIFT_RIGHT, type, sources[0], sources[1]));
    return true;
}

/* `bfi` puts the low bits of its first source into a field of its second. */
static bool lower_insertion(emitter *self, integer_type type, const node_input *sources,
                            node_input *result) {
    int64_t first = sources[2].number, length = sources[3].number;
    if (sources[2].source != NO_INDEX || sources[3].source != NO_INDEX || first < 0 || first > 63 ||
        length < 1 || length > type.bits - first)
        return false;
    const uint64_t field = UINT64_MAX >> (64 - length) << first;
    node_input moved = emit(self, NODE_SHIFT_LEFT, type, sources[0], sources[2]);
    node_input inserted = emit(self, NODE_AND, type, moved, number_input((int64_t)field));
    node_input kept = emit(self, NODE_AND, type, sources[1], number_input((int64_t)~field));
    *result = emit(self, NODE_ADD, type, kept, inserted);
    return true;
}

static bool lower_real(emitter *self, const opcode *code, const node_input *sources,
                       node_input *result) {
    static const char *const names[] = {
        [REAL_ADD] = "add",    [REAL_SUBTRACT] = "sub", [REAL_MULTIPLY] = "mul fma mad",
        [REAL_DIVIDE] = "div", [REAL_MINIMUM] = "min",  [REAL_MAXIMUM] = "max",
        [REAL_NEGATE] = "neg", [REAL_ABSOLUTE] = "abs", [REAL_ROOT] = "sqrt",
        [REAL_ROUND] = "cvt"};
    for (substring part = code->name; next_modifier(code, &part);)
        if (!is_among(part, "f32 f64 s32 u32 s64 u64 rn rz rm rp rni rzi rmi rpi ftz approx full"))
            return false;
    real_operation operation = REAL_ADD;
    while (operation <= REAL_ROUND && !opcode_is(code, names[operation]))
        operation++;
    if (operation > REAL_ROUND)
        return false;
    if (operation == REAL_ROUND)
        operation = !code->gives_float                    ? REAL_TO_INTEGER
                    : !code->takes_float                  ? REAL_FROM_INTEGER
                    : opcode_has(code, "rni rzi rmi rpi") ? REAL_ROUND
                                                          : REAL_RESIZE;
    *result = emit_real(self, operation, code->type, code->source_type, sources[0], sources[1]);
    if (opcode_is(code, "fma mad"))
        *result = emit_real(self, REAL_ADD, code->type, code->type, *result, sources[2]);
    return true;
}

bool lower_arithmetic(emitter *self, const opcode *code, const node_input sources[MOST_SOURCES],
                      node_input *result, integer_type *type) {
    static const char *const binary[] = {
        [NODE_ADD] = "add",       [NODE_SUBTRACT] = "sub",   [NODE_DIVIDE] = "div",
        [NODE_REMAINDER] = "rem", [NODE_SHIFT_LEFT] = "shl", [NODE_SHIFT_RIGHT] = "shr",
        [NODE_AND] = "and",       [NODE_OR] = "or",          [NODE_XOR] = "xor",
        [NODE_MINIMUM] = "min",   [NODE_MAXIMUM] = "max"};
    *type = code->type;
    /* A move or a selection copies a float's bits like any others. */
    if (code->has_float && !opcode_is(code, "mov selp"))
        return lower_real(self, code, sources, result);
    if (!type->bits || type->bits > 64 || opcode_has(code, "sat relu pack"))
        return false;
    for (size_t kind = 0; kind < COUNT_OF(binary); kind++) {
        if (!opcode_is(code, binary[kind]))
            continue;
        *result = emit(self, (node_kind)kind, *type, sources[0], sources[1]);
        return true;
    }
    if (opcode_is(code, "mov cvta"))
        *result = sources[0];
    else if (opcode_is(code, "cvt"))
        *result = code->source_type.bits < type->bits
                      ? emit_extend(self, code->source_type, sources[0])
                      : sources[0];
    else if (opcode_is(code, "mul mad") ? type->bits < 64 || !opcode_has(code, "wide")
                                        : opcode_is(code, "mul24 mad24") && opcode_has(code, "lo"))
        *result = lower_product(self, code, sources, type);
    else if (opcode_is(code, "neg"))
        *result = emit(self, NODE_SUBTRACT, *type, number_input(0), sources[0]);
    else if (opcode_is(code, "not"))
        *result = emit(self, NODE_XOR, *type, sources[0], number_input(-1));
    else if (opcode_is(code, "popc"))
        *result = emit(self, NODE_COUNT_ONES, *type, sources[0], number_input(0));
    else if (opcode_is(code, "abs"))
        *result = emit_absolute(self, *type, sources[0]);
    else if (opcode_is(code, "selp"))
        *result = emit_select(self, *type, sources[2], sources[0], sources[1]);
    else if (opcode_is(code, "set"))
        *result = emit_select(self, *type, lower_comparison(self, code, sources), number_input(-1),
                              number_input(0));
    else if (opcode_is(code, "setp"))
        *result = lower_comparison(self, code, sources);
    else if (opcode_is(code, "bfi"))
        return lower_insertion(self, *type, sources, result);
    else
        return opcode_is(code, "bfe") && lower_field(self, *type, sources, result);
    *type = opcode_is(code, "setp") ? TRUTH : *type;
    return true;
}
