/* Finding a kernel in its source, and reading its parameters. */
#ifndef SPW_SOURCE_SIGNATURE_H
#define SPW_SOURCE_SIGNATURE_H

#include "source/outline.h"

typedef struct source_parameter {
    spw_parameter info;         /* owns its strings; `type` is unset until the types are resolved */
    bool is_const, is_constant; /* as in a description's parameter */
    bool may_be_fixed; /* the pointer itself may be const, as in `float *const p` or by a typedef */
    const token *first, *name;
    char *variable; /* the full name of a __constant__ variable; NULL for a true parameter */
} source_parameter;

typedef struct signature {
    char *name;
    char *template_arguments; /* with their brackets; "" unless it is a template */
    char *entry;              /* the name with its namespaces and those arguments */
    const entity *entity;
    /* Tokens of the code. Unbalanced braces make `body_end` its TOKEN_END. */
    const token *start, *name_token, *list_start, *list_end, *body_start, *body_end;
    source_parameter *parameters; /* room for MAX_ARGUMENTS; variables follow the true parameters */
    size_t count;
} signature;

/* Whether the entity defines a kernel, with a body. */
bool entity_is_kernel(const outline *outline, const entity *each);

/* `name` may be NULL if the source has one kernel. Finish the result, failed or not. */
MUST_CHECK spw_status signature_read(const outline *outline, const char *name, signature *result);
void signature_finish(signature *self);

/* Adds a zeroed parameter. */
MUST_CHECK spw_status signature_add(signature *self, source_parameter **added);

#endif
