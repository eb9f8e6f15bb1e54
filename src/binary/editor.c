#include "binary/editor.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "analysis/lowering.h"

#define SPELT(piece) (int)(piece).length, (piece).start

/* Copies a text from its start to its end, with changes on the way. */
typedef struct text_copier {
    const char *next;
    text *out;
} text_copier;

static void copy_until(text_copier *self, const char *place) {
    text_append(self->out, self->next, (size_t)(place - self->next));
    self->next = place;
}

/* What is appended next takes the place of this piece. */
static void leave_out(text_copier *self, substring piece) {
    copy_until(self, piece.start);
    self->next += piece.length;
}

void editor_forbid_fusing(const text *ptx, text *result) {
    text_copier copier = {text_string(ptx), result};
    ptx_lexer lexer;
    ptx_lexer_init(&lexer, text_string(ptx), ptx->length);
    while (lexer.token.kind != PTX_TOKEN_END) {
        ptx_token token = ptx_take(&lexer);
        if (token.kind != PTX_TOKEN_WORD)
            continue;
        opcode code = opcode_read(token.text);
        if (opcode_is(&code, "add sub mul") && !opcode_has(&code, "rn rz rm rp") &&
            opcode_has(&code, "f16 f16x2 bf16 bf16x2 f32 f32x2 f64")) {
            copy_until(&copier, code.name.start + code.name.length);
            text_printf(result, ".rn");
        }
    }
    copy_until(&copier, lexer.end);
}

bool editor_reserves(substring name) {
    static const char *const prefixes[] = {"spw_tile", "spw_pointer", "%spw_"};
    for (size_t i = 0; i < COUNT_OF(prefixes); i++)
        if (name.length >= strlen(prefixes[i]) && starts_with(name.start, prefixes[i]))
            return true;
    return false;
}

/* ---- Finding the loads of pointers */

/* A byte of the kernel's parameters. */
typedef struct parameter_byte {
    const ptx_variable *parameter; /* NULL if it is not known to be such a byte */
    uint64_t offset;
} parameter_byte;

typedef struct register_state {
    unsigned assignments;
    parameter_byte address; /* that it holds wherever it is defined */
} register_state;

typedef struct ptx_editor {
    const kernel_module *kernel;
    const ptx_module *module;
    text_copier copier;
    unsigned cut;
    bool uses_constant;        /* the tile's place is in a variable, since a callee needs it */
    size_t written;            /* instructions so far, without those for the tile's place */
    register_state *registers; /* of the entry */
} ptx_editor;

static const ptx_operand *operand_at(const ptx_editor *self, ptx_run run, size_t index) {
    return ptx_operand_at(self->module, run, index);
}

static const ptx_instruction *instruction_at(const ptx_editor *self, const ptx_function *function,
                                             uint32_t index) {
    return &self->module->instructions[function->instructions.first + index];
}

static void count_assignment(ptx_editor *self, const ptx_operand *target) {
    if (target->is_address)
        return;
    if (target->kind == PTX_REGISTER)
        self->registers[target->index].assignments++;
    for (size_t i = 0; i < target->items.count; i++)
        count_assignment(self, operand_at(self, target->items, i));
}

static parameter_byte byte_named(const ptx_editor *self, const ptx_operand *operand) {
    ptx_run parameters = self->kernel->entry->parameters;
    parameter_byte found = {0};
    if (operand->kind == PTX_VARIABLE && operand->index - parameters.first < parameters.count)
        found.parameter = &self->module->variables[operand->index];
    else if (operand->kind == PTX_REGISTER)
        found = self->registers[operand->index].address;
    found.offset += (uint64_t)operand->value;
    return found;
}

/* Follows a parameter's address through registers that are assigned only once. */
static void follow_address(ptx_editor *self, const opcode *code, ptx_run operands) {
    const ptx_operand *to = operand_at(self, operands, 0), *step = operand_at(self, operands, 2);
    bool adds = opcode_is(code, "add") && step->kind == PTX_INTEGER;
    bool copies = opcode_is(code, "mov") || (opcode_is(code, "cvta") && opcode_has(code, "param"));
    if (!(adds || copies) || !opcode_has(code, "b64 u64 s64") || to->kind != PTX_REGISTER ||
        self->registers[to->index].assignments != 1)
        return;
    parameter_byte address = byte_named(self, operand_at(self, operands, 1));
    address.offset += adds ? (uint64_t)step->value : 0;
    self->registers[to->index].address = address;
}

/* The index of the pointer that starts at this byte, or else their count. */
static size_t find_pointer(const ptx_editor *self, parameter_byte start) {
    const kernel_module *kernel = self->kernel;
    const ptx_variable *first = &self->module->variables[kernel->entry->parameters.first];
    size_t i = 0;
    while (i < kernel->pointer_count && (first + kernel->pointers[i].parameter != start.parameter ||
                                         kernel->pointers[i].offset != start.offset))
        i++;
    return i;
}

static parameter_byte lane_start(parameter_byte start, unsigned lane) {
    return (parameter_byte){start.parameter, start.offset + lane * sizeof(uint64_t)};
}

/* A vector that holds a pointer is loaded lane by lane. */
static void edit_load(ptx_editor *self, const ptx_instruction *load, const opcode *code) {
    const ptx_operand *to = operand_at(self, load->operands, 0);
    const parameter_byte start = byte_named(self, operand_at(self, load->operands, 1));
    if (!start.parameter || !opcode_has(code, "b64 u64 s64") ||
        (to->kind == PTX_LIST ? to->items.count : to->kind == PTX_REGISTER) != code->lanes)
        return;
    bool has_pointer = false;
    for (unsigned lane = 0; lane < code->lanes; lane++) {
        has_pointer |= find_pointer(self, lane_start(start, lane)) < self->kernel->pointer_count;
        const ptx_operand *target = to->kind == PTX_LIST ? operand_at(self, to->items, lane) : to;
        if (target->kind != PTX_REGISTER && (target->kind != PTX_OTHER || target->items.count))
            return;
    }
    if (!has_pointer)
        return;
    text *out = self->copier.out;
    const substring guard = {load->text.start, (size_t)(load->opcode.start - load->text.start)};
    leave_out(&self->copier, load->text);
    self->written--;
    for (unsigned lane = 0; lane < code->lanes; lane++) {
        const ptx_operand *target = to->kind == PTX_LIST ? operand_at(self, to->items, lane) : to;
        const parameter_byte from = lane_start(start, lane);
        size_t pointer = find_pointer(self, from);
        if (target->kind != PTX_REGISTER)
            continue;
        self->written++;
        text_printf(out, "%s%.*sld.param.b64 %.*s, ", lane ? " " : "", SPELT(guard),
                    SPELT(target->name));
        if (pointer < self->kernel->pointer_count)
            text_printf(out, "[spw_pointer%zu];", pointer);
        else
            text_printf(out, "[%.*s+%" PRId64 "];", SPELT(from.parameter->name),
                        (int64_t)from.offset);
    }
}

/* Where device addresses are small, a shifted pointer may lie below zero. True addresses never
 * have the sign bit, so a signed comparison is right for both. */
static void compare_as_signed(ptx_editor *self, substring opcode) {
    static const char *const changes[][2] = {
        {"u64", "s64"}, {"lo", "lt"}, {"ls", "le"}, {"hi", "gt"}, {"hs", "ge"}};
    const char *end = opcode.start + opcode.length;
    for (const char *start = opcode.start; start < end;) {
        const char *dot = memchr(start, '.', (size_t)(end - start));
        const substring part = {start, (size_t)((dot ? dot : end) - start)};
        for (size_t i = 0; i < COUNT_OF(changes); i++) {
            if (!substring_is(part, changes[i][0]))
                continue;
            leave_out(&self->copier, part);
            text_printf(self->copier.out, "%s", changes[i][1]);
        }
        start += part.length + 1;
    }
}

/* ---- The tile's place */

/* The register that takes the place of a special one, or NULL. */
static const char *stand_in_for(const ptx_editor *self, const ptx_operand *operand) {
    static const char *const groups[NO_CUT] = {"%ctaid.x", "%ctaid.y", "%ctaid.z"};
    static const char *const counts[NO_CUT] = {"%nctaid.x", "%nctaid.y", "%nctaid.z"};
    if (operand->kind != PTX_SPECIAL || self->cut >= NO_CUT)
        return NULL;
    return substring_is(operand->name, groups[self->cut])   ? "%spw_group"
           : substring_is(operand->name, counts[self->cut]) ? "%spw_groups"
                                                            : NULL;
}

static bool asks_place(const ptx_editor *self, const ptx_function *function) {
    for (uint32_t i = 0; i < function->instructions.count; i++) {
        const ptx_run operands = instruction_at(self, function, i)->operands;
        for (size_t k = 0; k < operands.count; k++)
            if (stand_in_for(self, operand_at(self, operands, k)))
                return true;
    }
    return false;
}

static void write_prologue(ptx_editor *self, const ptx_function *function) {
    const char *space = self->uses_constant ? "const" : "param";
    copy_until(&self->copier, function->body + 1);
    text_printf(self->copier.out,
                "\n\t.reg .b32 %%spw_first, %%spw_group, %%spw_groups;"
                "\n\tld.%s.u32 %%spw_first, [spw_tile];"
                "\n\tld.%s.u32 %%spw_groups, [spw_tile+4];"
                "\n\tmov.u32 %%spw_group, %%ctaid.%c;"
                "\n\tadd.u32 %%spw_group, %%spw_group, %%spw_first;",
                space, space, 'x' + (int)self->cut);
}

/* The constant must stand behind the module's header, and before all that uses it. It has room for
 * a panel's place, which the back end sets although this code never reads it. */
static void declare_constant(ptx_editor *self) {
    const text *code = &self->kernel->code;
    ptx_lexer lexer;
    ptx_lexer_init(&lexer, code->bytes, code->length);
    while (lexer.token.kind != PTX_TOKEN_END &&
           (lexer.token.kind != PTX_TOKEN_DIRECTIVE ||
            is_among(lexer.token.text, ".version .target .address_size")))
        ptx_take(&lexer);
    copy_until(&self->copier, lexer.token.text.start);
    text_printf(self->copier.out, ".visible .const .align 4 .b8 spw_tile[16];\n");
}

/* ---- Functions */

static void add_parameters(ptx_editor *self) {
    const ptx_function *entry = self->kernel->entry;
    text *out = self->copier.out;
    const char *behind_name = entry->name.start + entry->name.length;
    ptx_lexer lexer;
    ptx_lexer_init(&lexer, behind_name, (size_t)(entry->body - behind_name));
    bool has_list = ptx_is_mark(&lexer.token, '(');
    while (has_list && lexer.token.kind != PTX_TOKEN_END && !ptx_is_mark(&lexer.token, ')'))
        ptx_take(&lexer);
    copy_until(&self->copier, has_list ? lexer.token.text.start : behind_name);
    text_printf(out, "%s", has_list ? "" : "(");
    const char *separator = entry->parameters.count ? "\t, " : "";
    for (size_t i = 0; i < self->kernel->pointer_count; i++)
        text_printf(out, "%s.param .u64 spw_pointer%zu\n", separator, i);
    if (self->cut != NO_CUT && !self->uses_constant)
        text_printf(out, "%s.param .align 4 .b8 spw_tile[8]\n", separator);
    text_printf(out, "%s", has_list ? "" : ")");
    /* The compiler's options may have limited the registers, and they leave no trace in the PTX. */
    while (lexer.token.kind != PTX_TOKEN_END &&
           !is_among(lexer.token.text, ".maxnreg .maxntid .reqntid"))
        ptx_take(&lexer);
    if (self->kernel->most_registers && self->cut != NO_CUT && lexer.token.kind == PTX_TOKEN_END) {
        copy_until(&self->copier, entry->body);
        text_printf(out, " .maxnreg %u\n", self->kernel->most_registers);
    }
}

static void edit_function(ptx_editor *self, const ptx_function *function) {
    const bool is_kernel = function == self->kernel->entry;
    if (is_kernel)
        add_parameters(self);
    if (asks_place(self, function))
        write_prologue(self, function);
    for (uint32_t i = 0; is_kernel && i < function->instructions.count; i++)
        count_assignment(self, operand_at(self, instruction_at(self, function, i)->operands, 0));
    for (uint32_t i = 0; i < function->instructions.count; i++) {
        const ptx_instruction *each = instruction_at(self, function, i);
        const opcode code = opcode_read(each->opcode);
        self->written++;
        if (self->cut != NO_CUT && opcode_is(&code, "setp set min max") &&
            self->kernel->orders_pointers[self->written - 1])
            compare_as_signed(self, each->opcode);
        else if (is_kernel && opcode_is(&code, "ld") && each->operands.count == 2)
            edit_load(self, each, &code);
        else if (is_kernel)
            follow_address(self, &code, each->operands);
        for (size_t k = 0; k < each->operands.count; k++) {
            const ptx_operand *operand = operand_at(self, each->operands, k);
            const char *stand_in = stand_in_for(self, operand);
            if (!stand_in)
                continue;
            leave_out(&self->copier, operand->name);
            text_printf(self->copier.out, "%s", stand_in);
        }
    }
}

static int compare_bodies(const void *a, const void *b) {
    const char *one = (*(const ptx_function *const *)a)->body;
    const char *other = (*(const ptx_function *const *)b)->body;
    return (one > other) - (one < other);
}

spw_status editor_write(const kernel_module *kernel, unsigned cut, text *result) {
    const ptx_module *module = &kernel->module;
    ptx_editor self = {kernel,
                       module,
                       {kernel->code.bytes, result},
                       cut,
                       .registers =
                           calloc(kernel->entry->register_count + 1, sizeof *self.registers)};
    /* The module lists a function where it is first declared, which may be by a prototype. */
    const ptx_function **defined = calloc(module->function_count, sizeof(void *));
    bool has_memory = self.registers && defined;
    size_t count = 0;
    for (size_t i = 0; has_memory && i < module->function_count; i++) {
        const ptx_function *each = &module->functions[i];
        if (!each->is_defined)
            continue;
        defined[count++] = each;
        self.uses_constant |= each != kernel->entry && asks_place(&self, each);
    }
    if (has_memory)
        qsort((void *)defined, count, sizeof(void *), compare_bodies);
    if (self.uses_constant)
        declare_constant(&self);
    for (size_t i = 0; i < count; i++)
        edit_function(&self, defined[i]);
    copy_until(&self.copier, kernel->code.bytes + kernel->code.length);
    free((void *)defined);
    free(self.registers);
    return has_memory ? text_status(result) : fail_no_memory();
}
