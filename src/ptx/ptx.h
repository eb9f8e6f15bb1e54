/* The PTX reader: from the text of a module to its variables, functions and instructions.
 *
 * The reader knows the syntax and resolves names. It knows no opcodes, so it also reads those of
 * later PTX versions. Its time and memory grow no faster than the text. */
#ifndef SPW_PTX_PTX_H
#define SPW_PTX_PTX_H

#include "base/sizes.h"
#include "base/text.h"

#define MOST_PTX_BYTES (64 * MIB)
#define PTX_NONE UINT32_MAX

/* A run of consecutive items in one of the module's arrays. */
typedef struct ptx_run {
    uint32_t first, count;
} ptx_run;

typedef enum ptx_space {
    PTX_SPACE_OTHER, /* textures, samplers and the like */
    PTX_SPACE_REGISTER,
    PTX_SPACE_PARAM,
    PTX_SPACE_LOCAL,
    PTX_SPACE_SHARED,
    PTX_SPACE_CONST,
    PTX_SPACE_GLOBAL
} ptx_space;

/* A variable of any scope, or a parameter of a function. Each declaration is a variable of its own,
 * even where an inner block repeats a name. Of registers, only a function's `.reg` parameters are
 * variables. */
typedef struct ptx_variable {
    substring name;
    ptx_space space;
    uint64_t bytes; /* 0 for an array without a length */
    bool is_extern, is_managed;
    bool is_in_module;    /* it is declared outside all functions */
    bool holds_addresses; /* its initialiser names variables or functions, which read as zero */
    ptx_run initial;      /* of the module's `data`; the bytes behind these start as zero */
} ptx_variable;

typedef enum ptx_operand_kind {
    PTX_OTHER,    /* the sink `_`, or something that has no kind below, as the operands of `tex` */
    PTX_REGISTER, /* `index` counts the registers that the function uses, from 0 */
    PTX_SPECIAL,  /* a register that nothing declares, such as %tid.x: see `name` */
    PTX_INTEGER,  /* `value` */
    PTX_FLOAT,    /* `value` holds the bits of 0f3F800000 or 0d...; a decimal is PTX_OTHER */
    PTX_VARIABLE, /* `index` into the module's variables */
    PTX_FUNCTION, /* `index` into the module's functions */
    PTX_LABEL,    /* `index` of the labelled instruction, from the function's first; at its end the
                     function's count */
    PTX_LIST      /* `{a, b}`, `p|q`, a call's `(a, b)`, or the labels of `brx.idx`: see `items` */
} ptx_operand_kind;

/* A vector register, or a part of a register such as `v.x`, is PTX_OTHER even as a destination. */
typedef struct ptx_operand {
    ptx_operand_kind kind;
    bool is_address; /* it stands in square brackets */
    bool is_negated; /* `!p` */
    uint32_t index;
    int64_t value;  /* with a register or a variable: the offset, as in `[%rd1+-4]` */
    substring name; /* of a register, special or not, or a variable, where the text has it */
    /* Of the module's operands: those that a list holds, or the registers and variables that are
     * mentioned inside an operand of no known kind. */
    ptx_run items;
} ptx_operand;

/* A place in the source from which the PTX was compiled. Code that was inlined from another file is
 * put at the outermost call. */
typedef struct ptx_location {
    uint32_t file; /* index into the module's files, or PTX_NONE */
    uint32_t line, column;
} ptx_location;

typedef struct ptx_instruction {
    substring text;   /* from its guard to its semicolon */
    substring opcode; /* with all its modifiers, as in `ld.global.nc.v4.f32` */
    uint32_t guard;   /* the register of `@p`, or PTX_NONE */
    bool guard_negated;
    ptx_run operands;
    ptx_location location; /* from the latest `.loc` that has a line */
} ptx_instruction;

/* A function's prototype and its definition are one function, with the definition's variables. */
typedef struct ptx_function {
    substring name;
    bool is_entry, is_defined;
    ptx_run results, parameters; /* of the module's variables */
    ptx_run instructions;
    uint32_t register_count;
    const char *body; /* the brace that opens it, if it is defined */
} ptx_function;

/* Its substrings point into the text, which must outlive it. */
typedef struct ptx_module {
    ptx_variable *variables;
    ptx_function *functions;
    ptx_instruction *instructions;
    ptx_operand *operands;
    char **files; /* the paths of the `.file` directives */
    size_t variable_count, function_count, instruction_count, operand_count, file_count;
    text data;
    unsigned address_bits;
} ptx_module;

/* The text ends at `length` or at a NUL. Text that is no PTX, or that is longer than
 * MOST_PTX_BYTES, is SPW_ERROR_SOURCE, and the message names its line. Finish the module, failed or
 * not. */
MUST_CHECK spw_status ptx_read(const char *text, size_t length, ptx_module *module);
/* Reads the same, but passes over the bodies of functions, whatever they hold. */
MUST_CHECK spw_status ptx_read_declarations(const char *text, size_t length, ptx_module *module);
void ptx_finish(ptx_module *self);

/* Past the end of the run, this gives an operand of no known kind. */
static inline const ptx_operand *ptx_operand_at(const ptx_module *self, ptx_run run, size_t index) {
    static const ptx_operand absent = {.kind = PTX_OTHER};
    return index < run.count ? &self->operands[run.first + index] : &absent;
}

/* NULL if the module has no function of this name. */
const ptx_function *ptx_find_function(const ptx_module *self, substring name);

#endif
