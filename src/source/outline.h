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
    /* Of a function. The body is NULL for a prototype, and is also a class's or an enum's. */
    const token *name, *list, *body;
    size_t scope; /* where the outline's `scopes` have its prefix, such as "a::b::" */
    bool is_host, is_reached;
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
    bool *set_aside; /* by token of the code: it is kept from the compiler */
    bool failed;
} outline;

/* Sets CUDA's host code aside. Finish it, failed or not. */
MUST_CHECK spw_status outline_init(outline *self, const source *source);
void outline_finish(outline *self);

/* Whether one of the words stands outside the entity's brackets and before any initialiser. */
bool entity_says(const entity *self, const char *words);
/* What a declarator such as `(*const rows)` or `(&row)` declares, or NULL if it is none such. */
const token *bracketed_pointer_name(const token *bracket);
/* The first of the entries with this name, or NULL. The others follow it. */
const entity_name *outline_find(const outline *self, const token *name);

static inline bool outline_is_set_aside(const outline *self, const token *at) {
    return self->set_aside[at - self->source->code.first];
}

void outline_set_aside(outline *self, const token *first, const token *end);

#endif
