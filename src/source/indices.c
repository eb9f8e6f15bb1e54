/* Finding indices that would overflow 32 bits, and grid-stride loops.
 *
 * A pass over the code tracks, for each name, whether its value comes from the position along the
 * cut, and how wide it is. The pass knows neither scopes nor branches, so the latest declaration of
 * a name holds. Helper functions stand before their callers, so each further pass carries positions
 * one call deeper. */
#include "source/steps.h"

#include <stdlib.h>

static const char narrow_types[] =
    "int uint unsigned signed short ushort char uchar int32_t uint32_t int16_t uint16_t int2 int3 "
    "int4 uint2 uint3 uint4 dim3";
static const char wide_types[] = "long ulong size_t ptrdiff_t int64_t uint64_t intptr_t uintptr_t "
                                 "long2 long3 long4 ulong2 ulong3 ulong4 float double";

enum {
    MOST_NESTED_BRACKETS = 200,
    MOST_PASSES = 4,
    /* Nested subscripts and chained assignments are read once for each level. */
    MOST_LOOKS_A_TOKEN = 32,
    SPARE_LOOKS = 1 << 18
};

typedef enum width {
    WIDTH_UNKNOWN,
    WIDTH_NARROW,
    WIDTH_WIDE
} width;

/* What is known about the value of an expression. The two tokens show where it lost its width. */
typedef struct abstract_value {
    bool is_wide;
    bool is_position;                             /* it grows with the position along the cut */
    bool is_group, is_group_size, is_launch_size; /* it is just one of these */
    bool is_scaled;                               /* a position times something */
    const token *narrow_position, *narrow_offset;
} abstract_value;

typedef struct variable {
    const token *name;
    width width;
    bool is_type;
    abstract_value value;
    size_t earlier; /* the previous variable in its bucket, counted from 1 */
} variable;

typedef struct index_reader {
    const outline *outline;
    const signature *kernel;
    kernel_description *result;
    variable *variables;
    size_t count, capacity;
    size_t *buckets, bucket_count; /* by hash: the latest variable, counted from 1 */
    abstract_value *passed; /* by token: the positions that calls give a helper's parameter */
    bool passed_more;
    uint64_t looks;
    unsigned depth;
    bool failed;
} index_reader;

static const token *first_of(const token *a, const token *b) {
    return a ? a : b;
}

/* Each hazard keeps the first place that shows it. `at` may be NULL. */
static void note_hazard(const index_reader *self, code_place *hazard, const token *at) {
    if (at && !hazard->file)
        *hazard = source_code_place(self->outline->source, at);
}

static size_t *bucket_of(const index_reader *self, const token *name) {
    return &self->buckets[hash_bytes(0, name->text, name->length) % self->bucket_count];
}

static variable *find(index_reader *self, const token *name) {
    self->looks++;
    size_t i = name->kind == TOKEN_NAME && self->count ? *bucket_of(self, name) : 0;
    for (; i; i = self->variables[i - 1].earlier)
        if (tokens_match(self->variables[i - 1].name, name))
            return &self->variables[i - 1];
    return NULL;
}

static void declare(index_reader *self, const token *name, width width, bool is_type) {
    const variable added = {
        name, width, is_type, {.is_wide = width != WIDTH_NARROW}, *bucket_of(self, name)};
    self->failed |= !APPEND(self->variables, self->count, self->capacity, added);
    if (!self->failed)
        *bucket_of(self, name) = self->count;
}

/* Skips the words of a type. The width stays unknown if there are no such words. */
static const token *read_type(index_reader *self, const token *at, width *found) {
    for (*found = WIDTH_UNKNOWN;; at++) {
        const variable *named = find(self, at);
        if (token_among(at, wide_types) || (named && named->is_type && named->width == WIDTH_WIDE))
            *found = WIDTH_WIDE;
        else if (token_among(at, narrow_types) || (named && named->is_type))
            *found = *found ? *found : WIDTH_NARROW;
        else if (!token_among(at, "const volatile register private __private std ::"))
            return at;
    }
}

static abstract_value convert(abstract_value self, width width, const token *where) {
    if (width == WIDTH_NARROW && self.is_position) {
        const token **flaw = self.is_scaled ? &self.narrow_offset : &self.narrow_position;
        *flaw = first_of(*flaw, where);
    }
    self.is_wide = width ? width == WIDTH_WIDE : self.is_wide;
    return self;
}

static abstract_value merge(abstract_value a, abstract_value b) {
    return (abstract_value){.is_wide = a.is_wide || b.is_wide,
                            .is_position = a.is_position || b.is_position,
                            .is_launch_size = a.is_launch_size || b.is_launch_size,
                            .is_scaled = a.is_scaled || b.is_scaled,
                            .narrow_position = first_of(a.narrow_position, b.narrow_position),
                            .narrow_offset = first_of(a.narrow_offset, b.narrow_offset)};
}

static abstract_value multiply(abstract_value a, abstract_value b, const token *where) {
    abstract_value product = merge(a, b);
    bool is_first_item = (a.is_group && b.is_group_size) || (b.is_group && a.is_group_size);
    /* A count of groups always fits 32 bits. */
    if (a.is_group || b.is_group)
        product.narrow_position = NULL;
    product.is_scaled |= product.is_position && !is_first_item;
    return product.is_wide ? product : convert(product, WIDTH_NARROW, where);
}

static abstract_value read_expression(index_reader *self, const token **cursor);

static abstract_value read_bracketed(index_reader *self, const token **cursor) {
    const token *at = *cursor + 1, *end = token_partner(*cursor);
    abstract_value all = {0};
    for (bool is_first = true; at < end && self->depth < MOST_NESTED_BRACKETS; at++) {
        self->depth++;
        abstract_value next = read_expression(self, &at);
        self->depth--;
        all = is_first ? next : merge(all, next);
        is_first = false;
    }
    *cursor = end + (end->kind != TOKEN_END);
    return all;
}

static abstract_value built_in(const index_reader *self, const token *name) {
    unsigned cut = self->result->access.dimension;
    bool along = token_is(name + 1, ".")
                     ? name[2].text[0] == "xyz"[cut]
                     : token_is(name + 1, "(") &&
                           (name[2].kind != TOKEN_NUMBER || name[2].text[0] == "012"[cut]);
    return (abstract_value){
        .is_wide = token_among(name, "get_*"),
        .is_position = along && token_among(name, "get_global_id get_group_id blockIdx"),
        .is_group = along && token_among(name, "get_group_id blockIdx"),
        .is_group_size = token_among(name, "get_local_size blockDim"),
        .is_launch_size = along && token_among(name, "get_global_size get_num_groups gridDim")};
}

static abstract_value read_call(index_reader *self, const token *name, const token **cursor) {
    abstract_value arguments = read_bracketed(self, cursor);
    const variable *known = find(self, name);
    if (token_among(name, "mad24 mul24 __mul24 __umul24"))
        return multiply(arguments, (abstract_value){0}, name);
    if (!known)
        return token_among(name, "min max clamp abs") ? arguments
                                                      : (abstract_value){.is_wide = true};
    /* Whatever a helper function computes from a position is taken for an offset into an array. */
    arguments.is_scaled = arguments.is_position;
    return convert(merge(known->value, arguments), known->width, known->name);
}

static abstract_value read_name(index_reader *self, const token **cursor) {
    const token *name = (*cursor)++;
    if (token_among(name, "get_global_* get_group_id get_local_* get_num_groups blockIdx blockDim "
                          "threadIdx gridDim"))
        return built_in(self, name);
    if (token_is(*cursor, "("))
        return read_call(self, name, cursor);
    const variable *known = find(self, name);
    if (known)
        return known->value;
    return (abstract_value){.is_wide = !source_find_macro(self->outline->source, name)};
}

static abstract_value read_operand(index_reader *self, const token **cursor) {
    const token *at = *cursor;
    width cast;
    bool is_named_cast = token_is(at, "static_cast") && token_is(at + 1, "<");
    const token *behind = read_type(self, at + (is_named_cast ? 2 : token_is(at, "(")), &cast);
    if (cast && self->depth < MOST_NESTED_BRACKETS &&
        token_is(behind, is_named_cast       ? ">"
                         : token_is(at, "(") ? ")"
                                             : "(")) {
        *cursor = behind + !token_is(behind, "(");
        self->depth++;
        abstract_value operand = read_operand(self, cursor);
        self->depth--;
        return convert(operand, cast, at);
    }
    if (token_is(at, "("))
        return read_bracketed(self, cursor);
    if (at->kind == TOKEN_NAME)
        return read_name(self, cursor);
    if (at->kind != TOKEN_NUMBER)
        return (abstract_value){0};
    ++*cursor;
    return (abstract_value){.is_wide = strcspn(at->text, "lL.") < at->length};
}

/* What is loaded from an array says nothing about the position. */
static abstract_value read_factor(index_reader *self, const token **cursor) {
    while (token_among(*cursor, "- + ~ ! * &"))
        ++*cursor;
    abstract_value result = read_operand(self, cursor);
    for (;;) {
        if (token_is(*cursor, "["))
            result = (abstract_value){.is_wide = true};
        if (token_among(*cursor, "[ ("))
            *cursor = token_behind_brackets(*cursor);
        else if (token_among(*cursor, ". ->") && (*cursor)[1].kind)
            *cursor += 2;
        else
            return result;
    }
}

static abstract_value read_term(index_reader *self, const token **cursor) {
    abstract_value result = read_factor(self, cursor);
    for (;;) {
        const token *sign = *cursor;
        bool shifts = token_among(sign, "< >") && tokens_match(sign, sign + 1);
        if (!shifts && !token_among(sign, "* / % &"))
            return result;
        *cursor += 1 + shifts;
        abstract_value next = read_factor(self, cursor);
        if (token_among(sign, "* <"))
            result = multiply(result, next, sign);
        else if (token_among(sign, "% &"))
            result = (abstract_value){.is_wide = result.is_wide || next.is_wide};
        else
            result = merge(result, (abstract_value){.is_wide = next.is_wide});
    }
}

/* Reads up to a comma, a semicolon or a closing bracket. The condition of ?: is no part of the
 * value. */
static abstract_value read_expression(index_reader *self, const token **cursor) {
    abstract_value result = read_term(self, cursor);
    while ((*cursor)->kind && !token_among(*cursor, ", ; ) ] { }")) {
        bool was_condition = token_is(*cursor, "?");
        *cursor += (*cursor)->kind != TOKEN_NAME;
        abstract_value next = read_term(self, cursor);
        result = was_condition ? next : merge(result, next);
    }
    return result;
}

/* Checks the index in `name[index]` or, if the name is a parameter, in `name + index`. */
static void read_access(index_reader *self, const token *name) {
    const signature *kernel = self->kernel;
    bool in_kernel = name > kernel->entity->body && name < kernel->body_end;
    const source_parameter *named = in_kernel ? signature_find(kernel, name) : NULL;
    bool is_parameter = named && named->info.kind != SPW_PARAMETER_SCALAR;
    if (!token_is(name + 1, "[") && !(is_parameter && token_is(name + 1, "+")))
        return;
    const token *first = name + 2 + token_is(name + 2, "="), *end = first;
    abstract_value index = read_expression(self, &end);
    index_hazards *hazards = &self->result->hazards;
    note_hazard(self, &hazards->narrow_position, index.narrow_position);
    code_place *offset = is_parameter
                             ? &self->result->parameters[named - kernel->parameters].narrow_offset
                             : &hazards->narrow_offset;
    note_hazard(self, offset, index.narrow_offset);
    if (is_parameter && !index.is_wide && index.is_position && end > first + 1)
        note_hazard(self, offset, first_of(index.narrow_position, name));
}

static void assign(index_reader *self, const token *name, const token *expression, bool adds) {
    abstract_value given = read_expression(self, &expression);
    variable *target = find(self, name);
    if (!target)
        return;
    bool strides = given.is_launch_size && (adds ? target->value.is_position
                                                 : given.is_position && target->value.is_position);
    if (strides && !given.is_scaled)
        note_hazard(self, &self->result->hazards.grid_stride, name);
    if (adds || target->value.is_position)
        given = merge(target->value, given);
    target->value = convert(given, target->width, name);
}

static abstract_value *passed_to(const index_reader *self, const token *parameter) {
    return &self->passed[parameter - self->outline->source->code.first];
}

/* The comma or the bracket that ends a parameter. */
static const token *end_of_parameter(index_reader *self, const token *at) {
    for (; at->kind && !token_among(at, ", )"); self->looks++)
        at = token_among(at, "( [") ? token_behind_brackets(at) : at + 1;
    return at;
}

static void pass_arguments(index_reader *self, const token *name) {
    const variable *helper = token_is(name + 1, "(") ? find(self, name) : NULL;
    if (!helper || helper->name == name)
        return;
    const token *argument = name + 1, *parameter = helper->name + 1;
    while (token_among(argument, "( ,") && token_among(parameter, "( ,")) {
        argument++;
        abstract_value given = read_expression(self, &argument);
        parameter = end_of_parameter(self, parameter + 1);
        abstract_value *kept = passed_to(self, parameter - 1);
        self->passed_more |= given.is_position && !kept->is_position;
        if (given.is_position)
            *kept = merge(*kept, given);
    }
}

static void declare_variable(index_reader *self, const token *name, width width, bool is_type) {
    declare(self, name, width, is_type);
    abstract_value given = *passed_to(self, name);
    if (given.is_position && !self->failed)
        self->variables[self->count - 1].value = convert(given, width, name);
}

/* Declares the names of `int x = ..., y;`. Their values are read when the pass gets there. */
static void read_declaration(index_reader *self, const token *first) {
    width width;
    const token *at = read_type(self, first, &width);
    if (!width && !token_is(at, "auto"))
        return;
    at += token_is(at, "auto");
    for (bool expects_name = true; at->kind && !token_among(at, "; ) {");) {
        if (expects_name && at->kind == TOKEN_NAME && !token_among(at + 1, "= , ; ) ("))
            return;
        if (expects_name && at->kind == TOKEN_NAME)
            declare_variable(self, at, width, token_is(first - 1, "typedef"));
        expects_name = token_is(at, ",");
        at = token_among(at, "( [") ? token_behind_brackets(at) : at + 1;
    }
}

static spw_status read_entity(index_reader *self, const entity *each) {
    const source *source = self->outline->source;
    for (const token *at = each->first; at < each->end; at++) {
        if (self->looks > SPARE_LOOKS + MOST_LOOKS_A_TOKEN * source->code.count)
            return source_refuse(source, at,
                                 "this statement is too involved to check its indices; split it");
        if (at->kind != TOKEN_NAME || outline_is_set_aside(self->outline, at))
            continue;
        width width;
        if (read_type(self, at - 1, &width) == at - 1 || !at[-1].kind)
            read_declaration(self, at);
        if (token_is(at, "using") && at[1].kind && token_is(at + 2, "=") &&
            read_type(self, at + 3, &width) && width)
            declare(self, at + 1, width, true);
        else if (token_is(at, "return") && each->name)
            assign(self, each->name, at + 1, false);
        else if (token_is(at + 1, "=") && !token_is(at + 2, "="))
            assign(self, at, at + 2, false);
        else if (token_is(at + 1, "+") && token_is(at + 2, "="))
            assign(self, at, at + 3, true);
        else if (at == each->name && token_is(at - 1, "void"))
            declare(self, at, WIDTH_WIDE, false);
        read_access(self, at);
        pass_arguments(self, at);
    }
    return self->failed ? fail_no_memory() : SPW_OK;
}

spw_status indices_read(const outline *outline, const signature *kernel,
                        kernel_description *result) {
    index_reader self = {.outline = outline, .kernel = kernel, .result = result};
    self.bucket_count = outline->source->code.count / 4 + 1;
    self.buckets = calloc(self.bucket_count, sizeof *self.buckets);
    self.passed = calloc(outline->source->code.count + 1, sizeof *self.passed);
    spw_status status = self.buckets && self.passed ? SPW_OK : fail_no_memory();
    for (int pass = 0; !status && pass < MOST_PASSES && (!pass || self.passed_more); pass++) {
        memset(self.buckets, 0, self.bucket_count * sizeof *self.buckets);
        self.count = 0;
        self.looks = 0;
        self.passed_more = false;
        for (size_t i = 0; !status && i < outline->count; i++)
            if (outline->entities[i].is_needed)
                status = read_entity(&self, &outline->entities[i]);
    }
    free(self.passed);
    free(self.buckets);
    free(self.variables);
    return status;
}
