/* The editor keeps every line where it was, so that the messages of compilers point into the user's
 * files. */
#include "source/editor.h"

editor editor_start(const outline *outline, text *out) {
    return (editor){outline, out, outline->source->code.first, NULL, outline->source->text.bytes};
}

static void copy_text(editor *self, const char *end) {
    text_append(self->out, self->at, (size_t)(end - self->at));
    self->at = end;
}

void editor_restore_line(editor *self) {
    const char *at = self->opened ? self->opened->use->start : self->at;
    source_place_directive(source_locate(self->outline->source, at), self->out);
}

/* The #define that is in force where the name stands, or NULL. Definitions that an #if hides have
 * been blanked. */
static const token *definition_at(const source *source, const token *name) {
    const token *found = NULL;
    if (!source_find_macro(source, name))
        return NULL;
    for (const token *at = source->raw.first; at->kind && at->text < token_origin(name); at++)
        if (token_starts_directive(at, "define undef") && tokens_match(at + 2, name))
            found = token_is(at + 1, "define") ? at : NULL;
    return found;
}

/* A macro's name that is left in an expansion, as by `#define n (n + 1)`, must not expand again.
 * NVRTC lacks push_macro, so the definition is repeated afterwards. */
static void shield_names(editor *self, bool begins) {
    const token *at = self->opened;
    while (at[-1].use == at->use)
        at--;
    for (; at->use == self->opened->use; at++) {
        const token *definition = definition_at(self->outline->source, at);
        if (!definition)
            continue;
        text_printf(self->out, "\n#undef %.*s\n", TOKEN_TEXT(at));
        if (!begins)
            tokens_spell(definition, token_behind_directive(definition), self->out);
        editor_restore_line(self);
    }
}

static void open_use(editor *self, const token *inside) {
    self->opened = inside;
    self->at = inside->use->expansion.bytes;
    text_printf(self->out, " ");
    shield_names(self, true);
}

static void close_use(editor *self) {
    const macro_use *use = self->opened->use;
    copy_text(self, use->expansion.bytes + use->expansion.length);
    shield_names(self, false);
    for (const char *at = use->start; at < use->end; at++)
        if (*at == '\n')
            text_printf(self->out, "\n");
    text_printf(self->out, " ");
    self->opened = NULL;
    self->at = use->end;
}

static void move_to(editor *self, const token *next) {
    if (self->opened && self->opened->use != next->use)
        close_use(self);
    if (next->use && !self->opened) {
        copy_text(self, next->use->start);
        open_use(self, next);
    }
    copy_text(self, next->text);
}

/* Spaces keep the lines and columns of what follows. */
static void blank_text(editor *self, const char *end) {
    while (self->at < end)
        text_append(self->out, *self->at++ == '\n' ? "\n" : " ", 1);
}

static void blank_token(editor *self, const token *dropped) {
    move_to(self, dropped);
    blank_text(self, token_end(dropped));
}

void editor_copy_up_to(editor *self, const token *next) {
    for (; self->next < next; self->next++)
        if (outline_is_set_aside(self->outline, self->next))
            blank_token(self, self->next);
    move_to(self, next);
}

void editor_copy_through(editor *self, const token *last) {
    editor_copy_up_to(self, last);
    copy_text(self, token_end(last));
}

void editor_drop(editor *self, const token *dropped) {
    editor_copy_up_to(self, dropped);
    blank_token(self, dropped);
}

void editor_finish(editor *self) {
    const token_list *code = &self->outline->source->code;
    editor_copy_up_to(self, code->first + code->count);
    text_printf(self->out, "\n");
}

void editor_copy_through_directive(editor *self, const token *hash) {
    copy_text(self, token_directive_end(hash));
    editor_restore_line(self);
}

void editor_drop_directive(editor *self, const token *hash) {
    move_to(self, hash);
    blank_text(self, token_directive_end(hash));
}

void editor_go_back(editor *self, const token *first) {
    if (self->opened)
        shield_names(self, false);
    self->opened = NULL;
    if (first->use)
        open_use(self, first);
    self->next = first;
    self->at = first->text;
    editor_restore_line(self);
}
