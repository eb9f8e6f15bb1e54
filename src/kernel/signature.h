/* Finding a kernel in its file, and reading its parameters. */
#ifndef SPW_KERNEL_SIGNATURE_H
#define SPW_KERNEL_SIGNATURE_H

#include "kernel/source.h"

typedef struct parameter {
    spw_parameter info; /* owns its strings; `type` is unset until the types are resolved */
    bool is_const;      /* what it points to cannot be written */
    bool is_constant;   /* in OpenCL's constant address space */
    const token *first, *name;
    const token *own_const; /* the `const` of `float *const p`, or NULL */
} parameter;

typedef struct signature {
    char *name;
    /* Tokens of the main file. Unbalanced braces make `body_end` its TOKEN_END. */
    const token *start, *name_token, *list_start, *list_end, *body_start, *body_end;
    parameter *parameters;
    size_t count;
} signature;

/* `name` may be NULL if the file has one kernel. Finish the result, failed or not. */
MUST_CHECK spw_status signature_read(const source *source, const char *name, signature *result);
void signature_finish(signature *self);

/* The parameter's index, or `count`. */
size_t signature_find(const signature *self, const char *name);
/* Appends a guess at what the unknown `name` meant, and the parameters that there are. */
void signature_suggest(const signature *self, const char *name, text *advice);

#endif
