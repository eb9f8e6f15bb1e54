#include "binary/extract.h"

#include <stdlib.h>
#include <string.h>

#include "ptx/lexer.h"
#include "ptx/symbols.h"

/* A directive, a declaration or a function, with the space that follows it. */
typedef struct module_item {
    substring text;
    bool is_needed;
    uint32_t next_unread; /* the needed items whose mentions are still to be followed are a list */
} module_item;

typedef struct module_pruner {
    ptx_lexer lexer;
    module_item *items;
    size_t count, capacity;
    ptx_symbols names; /* a function's prototype and its definition are two items with one name */
    uint32_t first_unread;
    substring debug; /* the `, debug` of the module's target, if it has that */
} module_pruner;

/* ---- Dividing the module */

/* Passes over a function or a declaration, and notes the names that it declares. Returns whether it
 * has any. */
static bool read_declaration(module_pruner *self) {
    ptx_lexer *lexer = &self->lexer;
    bool is_function = false, is_named = false, in_initialiser = false;
    while (lexer->token.kind != PTX_TOKEN_END && !ptx_accept_mark(lexer, ';')) {
        ptx_token token = lexer->token;
        if (ptx_nesting(&token) > 0) {
            ptx_skip_brackets(lexer, *token.text.start);
            if (is_function && ptx_is_mark(&token, '{'))
                break;
            continue;
        }
        ptx_take(lexer);
        if (is_function && substring_is(token.text, ".pragma"))
            ptx_skip_statement(lexer);
        is_function |= is_among(token.text, ".entry .func");
        in_initialiser = ptx_is_mark(&token, '=') || (in_initialiser && !ptx_is_mark(&token, ','));
        if (token.kind != PTX_TOKEN_WORD || in_initialiser)
            continue;
        is_named = true;
        if (!ptx_symbols_add(&self->names,
                             (ptx_symbol){.key.name = token.text, .index = (uint32_t)self->count}))
            ptx_no_memory(lexer);
    }
    return is_named;
}

static void read_item(module_pruner *self) {
    ptx_lexer *lexer = &self->lexer;
    const substring first = lexer->token.text;
    bool is_needed = true;
    if (ptx_accept(lexer, ".section")) {
        /* `.loc` names inlined functions by the labels of this section. */
        is_needed = substring_is(ptx_take(lexer).text, ".debug_str");
        ptx_skip_brackets(lexer, '{');
    } else if (is_among(first, ".version .target .address_size .file")) {
        do {
            ptx_token taken = ptx_take(lexer);
            if (ptx_is_mark(&taken, ',') && substring_is(lexer->token.text, "debug"))
                self->debug = (substring){taken.text.start,
                                          (size_t)(lexer->token.text.start +
                                                   lexer->token.text.length - taken.text.start)};
        } while (lexer->token.kind != PTX_TOKEN_END && lexer->token.kind != PTX_TOKEN_DIRECTIVE);
    } else {
        is_needed = !read_declaration(self);
    }
    const substring all = {first.start, (size_t)(lexer->token.text.start - first.start)};
    if (!APPEND(self->items, self->count, self->capacity, (module_item){all, is_needed, PTX_NONE}))
        ptx_no_memory(lexer);
}

/* ---- Following mentions */

static void need(module_pruner *self, substring name) {
    for (const ptx_symbol *each = ptx_symbols_find(&self->names, (ptx_key){.name = name}); each;
         each = ptx_symbols_hidden(&self->names, each)) {
        module_item *item = &self->items[each->index];
        if (item->is_needed)
            continue;
        item->is_needed = true;
        item->next_unread = self->first_unread;
        self->first_unread = each->index;
    }
}

static void follow_mentions(module_pruner *self) {
    while (self->first_unread != PTX_NONE) {
        const module_item *item = &self->items[self->first_unread];
        self->first_unread = item->next_unread;
        ptx_lexer lexer;
        ptx_lexer_init(&lexer, item->text.start, item->text.length);
        while (lexer.token.kind != PTX_TOKEN_END) {
            ptx_token token = ptx_take(&lexer);
            if (token.kind == PTX_TOKEN_WORD)
                need(self, token.text);
        }
    }
}

/* For a target of `debug`, the assembler would ask for the sections that are dropped. */
static void append_item(const module_pruner *self, substring item, text *result) {
    const char *end = item.start + item.length, *debug = self->debug.start;
    bool has_debug = debug && debug >= item.start && debug < end;
    text_append(result, item.start, has_debug ? (size_t)(debug - item.start) : item.length);
    if (has_debug)
        text_append(result, debug + self->debug.length, (size_t)(end - debug) - self->debug.length);
}

spw_status extract_kernel(const text *ptx, const char *entry, text *result, bool *was_debug) {
    size_t length = strnlen(text_string(ptx), ptx->length);
    if (length > MOST_PTX_BYTES)
        return fail(SPW_ERROR_SOURCE, "its PTX is longer than %s", sized(MOST_PTX_BYTES).text);
    module_pruner self = {.first_unread = PTX_NONE};
    ptx_lexer_init(&self.lexer, text_string(ptx), length);
    while (self.lexer.token.kind != PTX_TOKEN_END)
        read_item(&self);
    spw_status status = self.lexer.status;
    if (!status && self.items) {
        need(&self, (substring){entry, strlen(entry)});
        follow_mentions(&self);
        for (size_t i = 0; i < self.count; i++)
            if (self.items[i].is_needed)
                append_item(&self, self.items[i].text, result);
    }
    *was_debug = self.debug.start;
    ptx_symbols_finish(&self.names);
    free(self.items);
    return status ? status : text_status(result);
}
