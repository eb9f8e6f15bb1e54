/* An editor copies a source's joined text from front to back, and lets its user make changes at
 * tokens of the code. Macro uses stay as they are written, unless a change falls inside one. That
 * use is then replaced by its expansion. */
#ifndef SPW_SOURCE_EDITOR_H
#define SPW_SOURCE_EDITOR_H

#include "source/outline.h"

typedef struct editor {
    const outline *outline;
    text *out;           /* insertions are simply appended */
    const token *next;   /* the first token that has not been passed */
    const token *opened; /* a token of the macro use that is being written out, or NULL */
    const char *at;      /* in that use's expansion, or else in the joined text */
} editor;

/* The tokens that the outline sets aside are blanked while copying. */
editor editor_start(const outline *outline, text *out);
void editor_copy_up_to(editor *self, const token *next);
void editor_copy_through(editor *self, const token *last);
void editor_drop(editor *self, const token *dropped);
void editor_finish(editor *self);
/* Copies the directive that starts at `hash`, a raw token before the next token of the code, and
 * starts a new line. No macro use may be open. */
void editor_copy_through_directive(editor *self, const token *hash);
/* Blanks a directive. All tokens of the code before it must have been copied or dropped. */
void editor_drop_directive(editor *self, const token *hash);

/* Goes on from an earlier token, to make a second copy. */
void editor_go_back(editor *self, const token *first);
/* Writes a #line directive, which is needed after an insertion of several lines. */
void editor_restore_line(editor *self);

#endif
