/* OpenCL's built-in functions, which clang leaves as calls with mangled names. */
#include <ctype.h>
#include <stdlib.h>
#include <string.h>

#include "analysis/lowering.h"

enum {
    MOST_SYMBOL_BYTES = 256
};

/* A number or a vector of numbers, as a mangled name spells it. */
typedef struct mangled_type {
    integer_type component; /* of a float too; it has no bits if the type is something else */
    bool is_float;
    unsigned lanes;
} mangled_type;

typedef struct builtin {
    emitter *emitter;
    call_site *call;
    char name[MOST_SYMBOL_BYTES];
    const char *parameters; /* their mangled types */
    mangled_type first;     /* of the first parameter, or of what it points to */
} builtin;

/* ---- Mangled names */

static const char *skip_counted(const char *at, size_t *length) {
    char *start;
    *length = strtoul(at, &start, 10);
    *length = strnlen(start, *length);
    return start;
}

/* Pointers and qualifiers, such as an address space or _Atomic, are passed over. */
static mangled_type read_type(const char *at) {
    static const char letters[] = "cahstijlmfd";
    static const integer_type types[] = {{8, true},   {8, true},   {8, false},  {16, true},
                                         {16, false}, {32, true},  {32, false}, {64, true},
                                         {64, false}, {32, false}, {64, false}};
    mangled_type type = {.lanes = 1};
    size_t length;
    while (*at && strchr("PKVrU", *at))
        at = *at == 'U' ? skip_counted(at + 1, &length) + length : at + 1;
    if (starts_with(at, "Dv")) {
        char *end;
        type.lanes = (unsigned)min_u64(strtoul(at + 2, &end, 10), 16);
        at = end + (*end == '_');
    }
    const char *letter = *at ? strchr(letters, *at) : NULL;
    if (letter)
        type.component = types[letter - letters];
    else if (starts_with(at, "Dh"))
        type.component.bits = 16;
    type.is_float = *at == 'f' || *at == 'd' || *at == 'D';
    return type;
}

static int64_t mangled_bytes(mangled_type type) {
    return (int64_t)(type.lanes == 3 ? 4 : type.lanes) * type.component.bits / 8;
}

static bool is_named(const builtin *self, const char *names) {
    return has_word(names, ' ', self->name);
}

static node_input argument(const builtin *self, size_t index, integer_type type) {
    return self->call->read(self->call, index, 0, type);
}

/* ---- Work-item functions */

static bool lower_work_item(const builtin *self) {
    static const char *const names[] = {[ID_LOCAL] = "get_local_id",
                                        [ID_GROUP] = "get_group_id",
                                        [ID_GLOBAL] = "get_global_id",
                                        [ID_OFFSET] = "get_global_offset",
                                        [ID_LOCAL_SIZE] = "get_local_size get_enqueued_local_size",
                                        [ID_GROUP_COUNT] = "get_num_groups",
                                        [ID_GLOBAL_SIZE] = "get_global_size",
                                        [ID_DIMENSIONS] = "get_work_dim"};
    emitter *out = self->emitter;
    node_input result = number_input(0);
    id_kind kind = ID_LOCAL;
    while (kind <= ID_DIMENSIONS && !is_named(self, names[kind]))
        kind++;
    if (kind <= ID_DIMENSIONS) {
        result = emit_id(out, kind, kind == ID_DIMENSIONS ? result : argument(self, 0, UINT_TYPE));
        if (kind == ID_GLOBAL)
            result = emit(out, NODE_ADD, ULONG_TYPE, result,
                          emit_id(out, ID_OFFSET, argument(self, 0, UINT_TYPE)));
    } else if (is_named(self, "get_global_linear_id get_local_linear_id")) {
        bool is_global = is_named(self, "get_global_linear_id");
        for (int64_t d = 2; d >= 0; d--) {
            node_input size =
                emit_id(out, is_global ? ID_GLOBAL_SIZE : ID_LOCAL_SIZE, number_input(d));
            node_input id = emit_id(out, is_global ? ID_GLOBAL : ID_LOCAL, number_input(d));
            result = emit(out, NODE_ADD, ULONG_TYPE,
                          emit(out, NODE_MULTIPLY, ULONG_TYPE, result, size), id);
        }
    } else {
        return false;
    }
    self->call->give(self->call, 0, kind == ID_DIMENSIONS ? UINT_TYPE : ULONG_TYPE, result);
    return true;
}

/* ---- Integer functions, lane by lane */

/* What a device makes of a factor with more than 24 bits is its own affair. */
static node_input factor_of_24_bits(emitter *out, integer_type type, node_input value) {
    node_input low_bits = emit_extend(out, (integer_type){24, type.is_signed}, value);
    return emit_select(out, type, emit_compare(out, NODE_EQUAL, type, low_bits, value), value,
                       emit_unknown(out, type, DOUBT_OVERFLOW, value, value));
}

static node_input saturate(emitter *out, integer_type type, node_kind kind, node_input a,
                           node_input b) {
    const integer_type exact = {64, true};
    int64_t least = type.is_signed ? -(INT64_C(1) << (type.bits - 1)) : 0;
    node_input sum = emit(out, kind, exact, emit_extend(out, type, a), emit_extend(out, type, b));
    sum = emit(out, NODE_MAXIMUM, exact, sum, number_input(least));
    return emit(out, NODE_MINIMUM, exact, sum, number_input(least + (INT64_C(1) << type.bits) - 1));
}

static node_input integer_lane(const builtin *self, const node_input *in) {
    emitter *out = self->emitter;
    integer_type type = self->first.component;
    if (is_named(self, "min max"))
        return emit(out, is_named(self, "min") ? NODE_MINIMUM : NODE_MAXIMUM, type, in[0], in[1]);
    if (is_named(self, "clamp"))
        return emit(out, NODE_MINIMUM, type, emit(out, NODE_MAXIMUM, type, in[0], in[1]), in[2]);
    if (is_named(self, "abs"))
        return emit_absolute(out, type, in[0]);
    if (is_named(self, "abs_diff"))
        return emit(out, NODE_SUBTRACT, type, emit(out, NODE_MAXIMUM, type, in[0], in[1]),
                    emit(out, NODE_MINIMUM, type, in[0], in[1]));
    if (is_named(self, "add_sat sub_sat"))
        return saturate(out, type, is_named(self, "add_sat") ? NODE_ADD : NODE_SUBTRACT, in[0],
                        in[1]);
    if (is_named(self, "select")) {
        /* A vector's lanes are chosen by their highest bits. */
        const integer_type mask = {type.bits, true};
        return self->first.lanes > 1
                   ? emit_select(out, type,
                                 emit_compare(out, NODE_LESS, mask, in[2], number_input(0)), in[1],
                                 in[0])
                   : emit_select(out, type,
                                 emit_compare(out, NODE_EQUAL, mask, in[2], number_input(0)), in[0],
                                 in[1]);
    }
    node_input product = is_named(self, "mul_hi mad_hi")
                             ? emit(out, NODE_MULTIPLY_HIGH, type, in[0], in[1])
                             : emit(out, NODE_MULTIPLY, type, factor_of_24_bits(out, type, in[0]),
                                    factor_of_24_bits(out, type, in[1]));
    return is_named(self, "mad24 mad_hi") ? emit(out, NODE_ADD, type, product, in[2]) : product;
}

/* The type that a name such as convert_int2 converts to. It has no bits if that is no integer, or
 * if the conversion saturates. */
static integer_type converted_type(const builtin *self) {
    static const char *const names[] = {"char", "short", "int", "long"};
    const char *name = after_prefix(self->name, "convert_");
    for (unsigned i = 0; name && !strstr(name, "_sat") && i < COUNT_OF(names); i++)
        if (starts_with(name + (*name == 'u'), names[i]))
            return (integer_type){8U << i, *name != 'u'};
    return (integer_type){0};
}

static bool lower_integer(const builtin *self) {
    integer_type type = self->first.component, converted = converted_type(self);
    if (!type.bits || self->first.is_float ||
        !(converted.bits || (type.bits < 64 && is_named(self, "add_sat sub_sat")) ||
          is_named(self, "min max clamp abs abs_diff select mul24 mad24 mul_hi mad_hi")))
        return false;
    integer_type given = converted.bits ? converted : type;
    given.is_signed &= !is_named(self, "abs abs_diff");
    /* Narrow scalars travel as 32 bits, so a narrow vector cannot be told from one by its size. */
    if (self->first.lanes > 1 && (type.bits < 32 || given.bits < 32))
        return false;
    for (unsigned lane = 0; lane < self->first.lanes; lane++) {
        node_input in[3] = {number_input(0), number_input(0), number_input(0)};
        for (size_t i = 0; i < min_u64(self->call->argument_count, COUNT_OF(in)); i++)
            in[i] = self->call->read(self->call, i, lane * type.bits / 8, type);
        node_input result = converted.bits ? in[0] : integer_lane(self, in);
        self->call->give(self->call, lane * given.bits / 8, given.bits < 32 ? UINT_TYPE : given,
                         emit_extend(self->emitter, given, result));
    }
    return true;
}

static bool lower_any_or_all(const builtin *self) {
    const integer_type type = {self->first.component.bits, true};
    if (!is_named(self, "any all") || type.bits < 32)
        return false;
    const bool needs_all = is_named(self, "all");
    emitter *out = self->emitter;
    node_input holds = number_input(needs_all);
    for (unsigned lane = 0; lane < self->first.lanes; lane++) {
        node_input own = self->call->read(self->call, 0, lane * type.bits / 8, type);
        holds = emit(out, needs_all ? NODE_AND : NODE_OR, TRUTH, holds,
                     emit_compare(out, NODE_LESS, type, own, number_input(0)));
    }
    self->call->give(self->call, 0, UINT_TYPE,
                     emit_select(out, UINT_TYPE, holds, number_input(1), number_input(0)));
    return true;
}

/* ---- Functions of single floats */

static bool lower_real(const builtin *self) {
    static const char *const names[] = {
        [REAL_MULTIPLY] = "mad fma", [REAL_MINIMUM] = "fmin min",
        [REAL_MAXIMUM] = "fmax max", [REAL_ABSOLUTE] = "fabs",
        [REAL_ROOT] = "sqrt",        [REAL_ROUND] = "ceil floor rint round trunc"};
    const integer_type type = self->first.component, converted = converted_type(self);
    real_operation operation = REAL_ADD;
    while (operation <= REAL_ROUND && !is_named(self, names[operation]))
        operation++;
    if (!self->first.is_float || self->first.lanes > 1 || type.bits < 32 ||
        (operation > REAL_ROUND && converted.bits < 32))
        return false;
    emitter *out = self->emitter;
    const size_t count = self->call->argument_count;
    const integer_type given = converted.bits ? converted : type;
    node_input result =
        emit_real(out, converted.bits ? REAL_TO_INTEGER : operation, given, type,
                  argument(self, 0, type), count > 1 ? argument(self, 1, type) : number_input(0));
    if (operation == REAL_MULTIPLY)
        result = emit_real(out, REAL_ADD, type, type, result, argument(self, 2, type));
    self->call->give(self->call, 0, given, result);
    return true;
}

/* ---- Functions that take pointers */

/* The value of a built-in's store is not followed. It may be made of any argument, other than the
 * pointer itself. */
static node_input stored_value(const builtin *self, size_t pointer) {
    node_input value = number_input(0);
    for (size_t i = 0; i < self->call->argument_count; i++)
        if (i != pointer)
            value = emit_unknown(self->emitter, ULONG_TYPE, DOUBT_DATA, value,
                                 argument(self, i, (integer_type){0}));
    return emit_unknown(self->emitter, ULONG_TYPE, DOUBT_DATA, value, number_input(0));
}

/* vloadN, vstoreN, and their forms for half: vload_half, vstorea_half4_rte and so on. */
static bool lower_vector_access(const builtin *self) {
    bool stores = starts_with(self->name, "vstore");
    const char *pointer = strchr(self->parameters, 'P');
    if (!(stores || starts_with(self->name, "vload")) || !pointer)
        return false;
    emitter *out = self->emitter;
    integer_type component = read_type(pointer).component;
    int64_t bytes = component.bits / 8;
    int64_t lanes = strtol(self->name + strcspn(self->name, DIGITS), NULL, 10);
    if (!bytes || lanes < 0 || lanes > 16)
        return false;
    lanes += !lanes;
    int64_t pitch = lanes == 3 && strstr(self->name, "a_half") ? 4 : lanes;
    node_input address =
        emit(out, NODE_ADD, ULONG_TYPE, argument(self, stores + 1U, ULONG_TYPE),
             emit(out, NODE_MULTIPLY, ULONG_TYPE, argument(self, stores, ULONG_TYPE),
                  number_input(pitch * bytes)));
    node access = access_node(stores ? NODE_STORE : NODE_LOAD, address, number_input(lanes * bytes),
                              stores ? stored_value(self, 2) : number_input(0));
    node_input loaded = emit_node(out, access);
    if (!stores)
        self->call->give(self->call, 0, (integer_type){0}, loaded);
    return true;
}

static bool lower_group_copy(const builtin *self) {
    bool is_strided = is_named(self, "async_work_group_strided_copy");
    int64_t element = mangled_bytes(self->first);
    if (!(is_strided || is_named(self, "async_work_group_copy")) || !element)
        return false;
    emitter *out = self->emitter;
    node_input count = argument(self, 2, ULONG_TYPE);
    node_input bytes = emit(out, NODE_MULTIPLY, ULONG_TYPE, count, number_input(element));
    if (is_strided) {
        /* The stride applies to the side that is in global memory. The other needs no range. */
        node_input strides = emit(out, NODE_SUBTRACT, ULONG_TYPE, bytes, number_input(element));
        bytes = emit(out, NODE_ADD, ULONG_TYPE, number_input(element),
                     emit(out, NODE_MULTIPLY, ULONG_TYPE, strides, argument(self, 3, ULONG_TYPE)));
    }
    node load = access_node(NODE_LOAD, argument(self, 1, ULONG_TYPE), bytes, number_input(0));
    load.has_gaps = is_strided;
    node_input loaded = emit_node(out, load);
    node store = access_node(NODE_STORE, argument(self, 0, ULONG_TYPE), bytes, loaded);
    store.has_gaps = is_strided;
    emit_node(out, store);
    return true;
}

static bool lower_atomic(const builtin *self) {
    const char *name = self->name;
    if (!(starts_with(name, "atomic_") || starts_with(name, "atom_")) || *self->parameters != 'P' ||
        !self->first.component.bits)
        return false;
    emitter *out = self->emitter;
    const node_input bytes = number_input(self->first.component.bits / 8);
    node_input value = stored_value(self, 0);
    /* OpenCL 2 passes the expected value by a pointer, and writes the found value back there. */
    if (strstr(name, "compare_exchange")) {
        node_input expected = argument(self, 1, ULONG_TYPE);
        value = emit_unknown(out, ULONG_TYPE, DOUBT_DATA, argument(self, 2, (integer_type){0}),
                             emit_node(out, access_node(NODE_LOAD, expected, bytes, value)));
    }
    bool only_loads = starts_with(name, "atomic_load");
    node access = access_node(only_loads ? NODE_LOAD : NODE_ATOMIC, argument(self, 0, ULONG_TYPE),
                              bytes, value);
    access.bits = self->first.component.bits;
    access.is_signed = self->first.component.is_signed;
    access.is_float = self->first.is_float;
    access.is_volatile = true;
    access.compares = strstr(name, "compare_exchange") || strstr(name, "cmpxchg");
    bool adds = strstr(name, "_add") || strstr(name, "_sub") || strstr(name, "_inc") ||
                strstr(name, "_dec");
    access.detail = adds                   ? ACCESS_SUM
                    : strstr(name, "_min") ? ACCESS_MINIMUM
                    : strstr(name, "_max") ? ACCESS_MAXIMUM
                                           : ACCESS_WRITE;
    node_input found = emit_node(out, access);
    if (strstr(name, "compare_exchange")) {
        node store = access_node(NODE_STORE, argument(self, 1, ULONG_TYPE), bytes, found);
        store.has_gaps = true;
        emit_node(out, store);
    }
    self->call->give(self->call, 0, (integer_type){0}, found);
    return true;
}

/* Functions such as sincos, which store a second result through their last argument. */
static bool lower_second_result(const builtin *self) {
    mangled_type stored = self->first;
    if (is_named(self, "frexp lgamma_r remquo"))
        stored.component.bits = 32;
    else if (!is_named(self, "fract modf sincos"))
        return false;
    size_t last = self->call->argument_count - 1;
    node_input value = stored_value(self, last);
    node store = access_node(NODE_STORE, argument(self, last, ULONG_TYPE),
                             number_input(mangled_bytes(stored)), value);
    store.has_gaps = stored.lanes == 3;
    emit_node(self->emitter, store);
    /* Otherwise the first result would seem to be made of the pointer too. */
    self->call->give(self->call, 0, (integer_type){0}, value);
    return stored.component.bits;
}

callee_kind lower_builtin(emitter *emitter, substring symbol, call_site *call, doubt *doubt) {
    char spelt[MOST_SYMBOL_BYTES];
    copy_string(spelt, min_u64(symbol.length + 1, sizeof spelt), symbol.start);
    *doubt = DOUBT_DATA;
    if (has_word("printf vprintf __assertfail", ' ', spelt))
        return CALLEE_CONFINED;
    if (has_word("__translate_sampler_initializer", ' ', spelt))
        return CALLEE_LOWERED;
    if (!starts_with(spelt, "_Z") || !isdigit((unsigned char)spelt[2]) ||
        symbol.length >= sizeof spelt)
        return CALLEE_UNKNOWN;
    builtin self = {.emitter = emitter, .call = call};
    size_t length;
    const char *name = skip_counted(spelt + 2, &length);
    copy_string(self.name, length + 1, name);
    self.parameters = name + length;
    self.first = read_type(self.parameters);
    if (starts_with(self.name, "write_image"))
        return CALLEE_CONFINED;
    if (lower_work_item(&self) || lower_integer(&self) || lower_any_or_all(&self) ||
        lower_real(&self) || lower_vector_access(&self) || lower_group_copy(&self) ||
        lower_atomic(&self) || lower_second_result(&self) ||
        is_named(&self, "prefetch wait_group_events"))
        return CALLEE_LOWERED;
    if (strchr(self.parameters, 'P') || strchr(self.parameters, 'R'))
        return CALLEE_UNKNOWN;
    if (self.first.component.bits && !strstr(self.name, "group_"))
        *doubt = self.first.is_float ? DOUBT_FLOAT : DOUBT_ARITHMETIC;
    return CALLEE_LOWERED;
}
