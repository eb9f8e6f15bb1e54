/* Copying a source's joined text from front to back, with changes at tokens of its code. Macros
 * stay as they are written, unless a change falls inside one: that use is then written out. */
#ifndef SPW_SOURCE_COPIER_H
#define SPW_SOURCE_COPIER_H

#include "source/outline.h"

typedef struct copier {
    const outline *outline;
    text *out;           /* insertions are simply appended */
    const token *next;   /* the first that has not been passed */
    const token *opened; /* a token of the macro use that is being written out, or NULL */
    const char *at;      /* in that use's expansion, or else in the joined text */
} copier;

/* What the outline sets aside is left out on the way. */
copier copier_start(const outline *outline, text *out);
void copier_up_to(copier *self, const token *next);
void copier_through(copier *self, const token *last);
void copier_drop(copier *self, const token *dropped);
void copier_finish(copier *self);
/* Copies the directive that starts at `hash`, a raw token before the next token of the code, and
 * starts a new line. No macro use may be open. */
void copier_through_directive(copier *self, const token *hash);

/* Goes on from an earlier token, to make a second copy. */
void copier_go_back(copier *self, const token *first);
/* After an insertion of several lines. */
void copier_restore_line(copier *self);

#endif
