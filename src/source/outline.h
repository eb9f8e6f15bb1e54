/* A source's top-level declarations, and which of them a kernel needs. */
#ifndef SPW_SOURCE_OUTLINE_H
#define SPW_SOURCE_OUTLINE_H

#include "source/source.h"

/* Words that take brackets and name no function. */
extern const char attribute_words[];
/* Words that may stand between a pointer's star and its name. */
#define POINTER_QUALIFIERS "const __const volatile restrict __restrict __restrict__"

typedef enum entity_kind {
    ENTITY_FUNCTION,
    ENTITY_TYPE,
    ENTITY_VARIABLE,
    ENTITY_OTHER /* a using-directive, a static assertion or an explicit instantiation */
} entity_kind;

typedef struct entity {
    entity_kind kind;
    const token *first, *end;
    const token *head; /* behind `template <...>` */
    /* The name, the opening bracket of the parameters, and the opening brace of a function. `body`
     * is NULL for a prototype, and is also set for a class or an enum. */
    const token *name, *list, *body;
    size_t scope; /* the offset of its prefix, such as "a::b::", in the outline's `scopes` */
    bool is_host;
    bool is_needed; /* by the kernel: see dependencies_mark */
} entity;

typedef struct entity_name {
    const token *name;
    size_t entity;
} entity_name;

typedef struct outline {
    const source *source;
    entity *entities; /* in the source's order */
    size_t count, capacity;
    entity_name *names; /* sorted */
    size_t name_count, name_capacity;
    text scopes;
    bool *set_aside; /* by token of the code: whether it is kept from the compiler */
    bool failed;
} outline;

/* Finds the entities, and sets CUDA's host code aside. Finish the outline, failed or not. */
MUST_CHECK spw_status outline_init(outline *self, const source *source);
void outline_finish(outline *self);

/* Whether one of the words stands outside the entity's brackets and before any initialiser. */
bool entity_says(const entity *self, const char *words);
/* The name that a declarator such as `(*const rows)` or `(&row)` declares, or NULL if the bracket
 * opens no such declarator. */
const token *bracketed_pointer_name(const token *bracket);
/* The first entry of `names` with this name, and the next with the same name. NULL at the end. */
const entity_name *outline_find(const outline *self, const token *name);
const entity_name *outline_find_next(const outline *self, const entity_name *previous);
/* Steps through the other tokens that are spelt like `name` and are not set aside. `previous`
 * starts as NULL, and the result is NULL at the end. */
const token *outline_next_mention(const outline *self, const token *name, const token *previous);

static inline bool outline_is_set_aside(const outline *self, const token *at) {
    return self->set_aside[at - self->source->code.first];
}

/* Whether the token may be part of what the kernel needs: see dependencies_mark. */
bool outline_is_needed(const outline *self, const token *at);

void outline_set_aside(outline *self, const token *first, const token *end);

#endif
