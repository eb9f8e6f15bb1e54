/* What the files of the reader share. A function that returns false has left its failure in the
 * lexer. The limit on the text's length keeps every count within 32 bits. */
#ifndef SPW_PTX_READER_H
#define SPW_PTX_READER_H

#include "ptx/lexer.h"
#include "ptx/symbols.h"

enum {
    PTX_DEEPEST_SCOPE = 64
};

/* Where a scope's entries start in the reader's `names` and `undeclared`. */
typedef struct ptx_scope {
    size_t first_name, first_undeclared;
} ptx_scope;

typedef struct ptx_reader {
    ptx_lexer lexer;
    ptx_module *module;
    size_t variable_capacity, function_capacity, instruction_capacity, operand_capacity,
        file_capacity;
    bool skips_bodies;

    ptx_symbols names;
    ptx_scope scopes[PTX_DEEPEST_SCOPE + 1]; /* the first is the module's */
    size_t depth;
    /* The operands whose names had no meaning yet, since a label may follow its use. */
    uint32_t *undeclared;
    size_t undeclared_count, undeclared_capacity;
    ptx_symbols registers; /* those that the current function has used */
    uint32_t register_declarations, first_instruction;

    ptx_symbols files;    /* by the numbers that the text gives them */
    ptx_symbols inlining; /* for each place that a `.loc` has named, its outermost call */
    ptx_location location;

    ptx_token *tokens; /* of the current statement's operands */
    size_t token_count, token_capacity;
} ptx_reader;

/* ---- scopes.c */

bool ptx_open_scope(ptx_reader *self);
bool ptx_close_scope(ptx_reader *self);
/* The symbol that the innermost scope itself has for this name, or NULL. */
const ptx_symbol *ptx_find_in_scope(const ptx_reader *self, substring name);
bool ptx_declare(ptx_reader *self, substring name, ptx_operand_kind kind, size_t index);
/* Declares `name<count>`, or the one register `name` if `count` is NULL. */
bool ptx_declare_registers(ptx_reader *self, substring name, const uint32_t *count, bool is_vector);
/* Declares the label of the instruction that will be added next. */
bool ptx_declare_label(ptx_reader *self, substring name);
/* Declares a name for a list of operands. */
bool ptx_declare_list(ptx_reader *self, substring name, ptx_run items);
/* Gives the operand that a word stands for, which is PTX_SPECIAL if nothing declares the word.
 * `is_scalar` is false for a vector register, and for a part of anything, as in `v.x`. */
bool ptx_look_up(ptx_reader *self, substring word, ptx_operand *operand, bool *is_scalar);
/* Has the module's PTX_SPECIAL operand at `index` looked up again as each scope closes. */
bool ptx_await_label(ptx_reader *self, uint32_t index);

/* ---- variables.c */

/* Whether a state space comes next. */
bool ptx_at_declaration(const ptx_reader *self);
bool ptx_read_declaration(ptx_reader *self, bool is_extern);
/* Reads a list in parentheses, if one comes next. */
bool ptx_read_parameters(ptx_reader *self, ptx_run *parameters);

/* ---- instructions.c */

bool ptx_read_instruction(ptx_reader *self);
/* Reads what follows `name: .branchtargets`. */
bool ptx_read_branch_targets(ptx_reader *self, substring name);

/* ---- locations.c */

/* These read what follows `.file` and `.loc`. */
bool ptx_read_file(ptx_reader *self);
bool ptx_read_location(ptx_reader *self);
/* A `.file` may follow its uses, so until this call the instructions hold the text's numbers. */
void ptx_resolve_files(ptx_reader *self);

#endif
