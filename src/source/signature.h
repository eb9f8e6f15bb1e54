/* Finding a kernel in its source, and reading its parameters. */
#ifndef SPW_SOURCE_SIGNATURE_H
#define SPW_SOURCE_SIGNATURE_H

#include "access/description.h"
#include "source/outline.h"

typedef struct source_parameter {
    spw_parameter info;         /* owns its strings; `type` is unset until the types are resolved */
    bool is_const, is_constant; /* as in a description's parameter */
    bool is_object;             /* likewise */
    bool may_be_fixed; /* the pointer itself may be const, as in `float *const p` or by a typedef */
    const token *name;
    char *variable; /* the full name of a __constant__ variable; NULL for a true parameter */
} source_parameter;

typedef struct signature {
    char *name;
    char *template_arguments; /* with their brackets; "" unless it is a template */
    char *entry;              /* the name with its namespaces and those arguments */
    const entity *entity;
    const token *list_end, *body_end; /* unbalanced braces make `body_end` the code's TOKEN_END */
    source_parameter *parameters; /* room for MAX_ARGUMENTS; variables follow the true parameters */
    size_t count;
    bool named_elsewhere;   /* a prototype or a caller keeps its parameters from changing */
    bool asks_outside_body; /* code that cannot see its parameters may ask for blockIdx */
} signature;

/* Whether the entity defines a kernel, with a body. */
bool entity_is_kernel(const outline *outline, const entity *each);

/* Gives the full name of each kernel to the options' `found`, if there is one. Returns false
 * without memory. */
bool signature_list_kernels(const outline *outline, const spw_kernel_options *options);

/* `name` may be NULL if the source has one kernel. Images, samplers and the like are refused unless
 * `takes_objects` is set. Finish the result, failed or not. */
MUST_CHECK spw_status signature_read(const outline *outline, const char *name, bool takes_objects,
                                     signature *result);
void signature_finish(signature *self);

/* The first parameter with this name, or NULL. */
const source_parameter *signature_find(const signature *self, const token *name);
/* Adds a zeroed parameter. */
MUST_CHECK spw_status signature_add(signature *self, source_parameter **added);

#endif
