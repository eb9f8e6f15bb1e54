#include "source/copier.h"

copier copier_start(const outline *outline, text *out) {
    return (copier){outline, out, outline->source->code.first, NULL, outline->source->text.bytes};
}

static void copy_text(copier *self, const char *end) {
    text_append(self->out, self->at, (size_t)(end - self->at));
    self->at = end;
}

void copier_restore_line(copier *self) {
    const char *at = self->opened ? self->opened->use->start : self->at;
    source_place_directive(source_locate(self->outline->source, at), self->out);
}

/* The #define that gives the name its meaning there, or NULL. Hidden ones have been blanked. */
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
static void shield_names(copier *self, bool begins) {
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
        copier_restore_line(self);
    }
}

static void open_use(copier *self, const token *inside) {
    self->opened = inside;
    self->at = inside->use->expansion.bytes;
    text_printf(self->out, " ");
    shield_names(self, true);
}

static void close_use(copier *self) {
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

static void move_to(copier *self, const token *next) {
    if (self->opened && self->opened->use != next->use)
        close_use(self);
    if (next->use && !self->opened) {
        copy_text(self, next->use->start);
        open_use(self, next);
    }
    copy_text(self, next->text);
}

/* Spaces keep the lines and columns of what follows. */
static void blank_token(copier *self, const token *dropped) {
    move_to(self, dropped);
    for (size_t i = 0; i < dropped->length; i++)
        text_append(self->out, *self->at++ == '\n' ? "\n" : " ", 1);
}

void copier_up_to(copier *self, const token *next) {
    for (; self->next < next; self->next++)
        if (outline_is_set_aside(self->outline, self->next))
            blank_token(self, self->next);
    move_to(self, next);
}

void copier_through(copier *self, const token *last) {
    copier_up_to(self, last);
    copy_text(self, last->text + last->length);
}

void copier_drop(copier *self, const token *dropped) {
    copier_up_to(self, dropped);
    blank_token(self, dropped);
}

void copier_finish(copier *self) {
    const token_list *code = &self->outline->source->code;
    copier_up_to(self, code->first + code->count);
    text_printf(self->out, "\n");
}

void copier_through_directive(copier *self, const token *hash) {
    const token *last = token_behind_directive(hash) - 1;
    copy_text(self, last->text + last->length);
    copier_restore_line(self);
}

void copier_go_back(copier *self, const token *first) {
    if (self->opened)
        shield_names(self, false);
    self->opened = NULL;
    if (first->use)
        open_use(self, first);
    self->next = first;
    self->at = first->text;
    copier_restore_line(self);
}
