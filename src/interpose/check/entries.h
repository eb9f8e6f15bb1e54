/* What each OpenCL function's declaration tells about it, so that one piece of code can check and
 * describe any call. */
#ifndef SPW_INTERPOSE_CHECK_ENTRIES_H
#define SPW_INTERPOSE_CHECK_ENTRIES_H

#include "interpose/check/objects.h"

enum {
    MOST_PARAMETERS = 14
};

typedef enum role {
    ROLE_NUMBER,
    ROLE_BITS, /* best shown in hexadecimal */
    ROLE_POINTER,
    ROLE_TEXT,
    ROLE_TRIPLE, /* an origin or a region */
    ROLE_BLOCKING,
    ROLE_DEVICE,
    ROLE_DEVICE_LIST, /* the count comes just before a list */
    ROLE_OBJECT,
    ROLE_OBJECT_LIST,
    ROLE_EVENT_OUT,
    ROLE_CODE_OUT
} role;

typedef struct function_entry {
    const char *name, *result, *declaration;
    /* Filled by `entry_study`. */
    object_kind creates;
    bool returns_code, has_code, enqueues, queries, retains, releases;
    size_t count;
    struct parameter {
        char name[32];
        role role;
        object_kind kind;
    } parameters[MOST_PARAMETERS];
} entry;

void entry_study(entry *self);

/* Appends the call as it was made: "clName(size = 4, ...)". */
void entry_describe(const entry *self, const uintptr_t *values, text *out);

static inline void *as_pointer(uintptr_t value) {
    return (void *)value; // NOLINT(performance-no-int-to-ptr)
}

#endif
