/* Parsing a declaration into an access model. */
#ifndef SPW_ACCESS_PARSER_H
#define SPW_ACCESS_PARSER_H

#include "access/description.h"

/* The names of a work-item's and of a group's index in each dimension, for token_among. */
#define INDEX_NAMES "i0 i1 i2 g0 g1 g2"

/* A name in a bound that is neither an index nor a parameter, and so must be a constant. */
typedef struct named_constant {
    char *name;
    int64_t value;
    failure if_unknown; /* a message that points at the name's first use */
} named_constant;

typedef struct declaration {
    /* The text to parse, and the text to quote in messages. The first is a copy of the second at
     * the same offsets, in which whatever is no part of the declaration is blank. */
    const char *parsed, *shown;
    const char *shown_name;  /* the file or the setting that `shown` comes from */
    spw_status syntax_error; /* the status to fail with */
    /* Whether a constant of this name may exist. */
    bool (*may_be_constant)(void *user, const char *name);
    /* Gives each constant its value. It is called once, and only if there are constants. */
    spw_status (*evaluate)(void *user, named_constant *constants, size_t count);
    void *user;
} declaration;

/* Sets the access model of a kernel that has all its parameters. A failure leaves the model empty.
 */
MUST_CHECK spw_status access_parse(const declaration *written, kernel_description *kernel);

#endif
