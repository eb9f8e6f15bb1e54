#include "source/preprocess.h"

#include <stdlib.h>

#include "source/depth.h"
#include "source/includes.h"
#include "source/probe.h"

enum {
    MOST_COMPUTED_INCLUDES = 64
};

/* Puts the code together from the raw tokens and the probe's answers. */
typedef struct assembly {
    source *source;
    const probe *probe;
    token *tokens;
    size_t count, capacity;
} assembly;

static const char *answer_for(const assembly *self, const token *raw) {
    return self->probe->answers[raw - self->source->raw.first];
}

static spw_status add_token(assembly *self, token added) {
    token *all = room_for_one(self->tokens, self->count, &self->capacity, sizeof *all);
    if (!all)
        return fail_no_memory();
    self->tokens = all;
    all[self->count++] = added;
    return SPW_OK;
}

/* CUDA's own keywords are macros, and come back from the compiler as attributes. */
static void restore_keywords(const char *expansion, text *out) {
    static const char opening[] = "__attribute__((";
    for (const char *found; (found = strstr(expansion, opening)) != NULL;) {
        const char *inside = found + strlen(opening);
        const token word = {.text = inside, .length = strcspn(inside, ")")};
        bool is_keyword = token_among(&word, "global device host constant shared managed") &&
                          !strncmp(inside + word.length, "))", 2);
        text_append(out, expansion, (size_t)((is_keyword ? found : inside) - expansion));
        if (is_keyword)
            text_printf(out, " __%.*s__ ", TOKEN_TEXT(&word));
        expansion = is_keyword ? inside + word.length + 2 : inside;
    }
    text_printf(out, "%s", expansion);
}

static spw_status add_expansion(assembly *self, const token *first, const token *end) {
    const char *answer = answer_for(self, first);
    if (!answer)
        return fail(SPW_ERROR_DEVICE, "the device's compiler did not expand %.*s",
                    TOKEN_TEXT(first));
    macro_use *use = &self->source->uses[self->source->use_count++];
    *use = (macro_use){.start = first->text, .end = end[-1].text + end[-1].length};
    if (self->source->language == LANGUAGE_CUDA)
        restore_keywords(answer, &use->expansion);
    else
        text_printf(&use->expansion, "%s", answer);
    token_list tokens = {0};
    spw_status status = text_status(&use->expansion);
    if (!status)
        status = tokenize(text_string(&use->expansion), &tokens);
    for (size_t i = 0; !status && i < tokens.count; i++) {
        const token *each = &tokens.first[i];
        status = add_token(self, (token){each->kind, 0, each->text, each->length, use});
    }
    token_list_free(&tokens);
    return status;
}

static void blank(source *self, const char *from, const char *to) {
    for (char *at = self->text.bytes + (from - self->text.bytes); at < to; at++)
        if (*at != '\n')
            *at = ' ';
}

/* Blanks a conditional and, unless it is taken, all up to the next one that is. The #line
 * directives stay, since the lines of a hidden header stay too. */
static const token *pass_conditional(assembly *self, const token *at) {
    const char *from = at->text;
    while (at->kind && !(probe_is_conditional(at) && answer_for(self, at))) {
        if (token_starts_directive(at, "line") && at[2].kind == TOKEN_NUMBER) {
            blank(self->source, from, at->text);
            const token *last = token_behind_directive(at) - 1;
            from = last->text + last->length;
        }
        at++;
    }
    const token *end = at->kind ? token_behind_directive(at) : at;
    blank(self->source, from, end[-1].text + end[-1].length);
    return end;
}

static const token *pass_directive(assembly *self, const token *at) {
    if (probe_is_conditional(at))
        return pass_conditional(self, at);
    const token *end = token_behind_directive(at);
    self->source->has_unseen_header |= token_starts_directive(at, "include");
    if (probe_is_pragma(at, MISSING_INCLUDE)) {
        text *names = &self->source->missing_headers;
        text_printf(names, "%s", names->length ? ", " : "");
        tokens_spell(at + 3, end, names);
        blank(self->source, at->text, end[-1].text + end[-1].length);
    }
    return end;
}

static spw_status add_code(assembly *self) {
    spw_status status = SPW_OK;
    for (const token *at = self->source->raw.first; !status && at->kind;) {
        const token *end = probe_behind_use(self->source, at);
        if (at->directive) {
            at = pass_directive(self, at);
        } else if (end > at) {
            status = add_expansion(self, at, end);
            at = end;
        } else {
            status = add_token(self, *at++);
        }
    }
    return status;
}

static spw_status assemble(source *source, const probe *probe) {
    size_t most_uses = 1;
    for (size_t i = 0; i < source->raw.count; i++)
        most_uses += probe->answers[i] != NULL;
    source->uses = calloc(most_uses, sizeof *source->uses);
    assembly self = {.source = source, .probe = probe};
    const token start = {.kind = TOKEN_END, .text = source->text.bytes};
    const token end = {.kind = TOKEN_END, .text = source->text.bytes + source->text.length};
    spw_status status = source->uses ? add_token(&self, start) : fail_no_memory();
    if (!status)
        status = add_code(&self);
    if (!status)
        status = add_token(&self, end);
    if (status) {
        free(self.tokens);
        return status;
    }
    source->code = (token_list){self.tokens + 1, self.count - 2};
    status = text_status(&source->missing_headers);
    return status ? status : source_check_nesting(source, &source->code);
}

/* Only the first: what follows it was answered without its macros. */
static const token *first_computed_include(const source *source, const probe *probe) {
    for (size_t i = 0; i < source->raw.count; i++)
        if (probe->answers[i] && probe_is_pragma(source->raw.first + i, COMPUTED_INCLUDE))
            return source->raw.first + i;
    return NULL;
}

static spw_status learn_include(const source *source, const probe *probe, const token *at,
                                computed_includes *known) {
    const char *operand = probe->answers[at - source->raw.first];
    if (*operand != '"' && *operand != '<') {
        set_message("this #include comes to '%s', which is no \"FILE\" or <FILE>", operand);
        return source_blame(source, at);
    }
    if (known->count == MOST_COMPUTED_INCLUDES)
        return fail(SPW_ERROR_SOURCE, "more than %d headers are named by macros; spell some out",
                    MOST_COMPUTED_INCLUDES);
    computed_include *all = room_for_one(known->items, known->count, &known->capacity, sizeof *all);
    if (!all)
        return fail_no_memory();
    known->items = all;
    computed_include *added = &all[known->count++];
    *added = (computed_include){.ordinal = strtoull(at[3].text, NULL, 10)};
    text_printf(&added->operand, "%s", operand);
    return text_status(&added->operand);
}

static spw_status attempt(const compiler *compiler, source *source, computed_includes *known) {
    probe probe = {0};
    spw_status status = includes_join(source, known);
    if (!status)
        status = depth_check_conditions(source);
    if (!status)
        status = probe_run(compiler, source, &probe);
    if (!status) {
        const token *unresolved = first_computed_include(source, &probe);
        status = unresolved ? learn_include(source, &probe, unresolved, known)
                            : assemble(source, &probe);
    }
    probe_finish(&probe);
    return status;
}

spw_status preprocess(const compiler *compiler, source *source) {
    computed_includes known = {0};
    spw_status status = SPW_OK;
    while (!status && !source->code.first)
        status = attempt(compiler, source, &known);
    for (size_t i = 0; i < known.count; i++)
        text_free(&known.items[i].operand);
    free(known.items);
    return status;
}
