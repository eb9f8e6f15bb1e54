/* Preprocessing has resolved the conditionals and expanded the user's macros with the device's own
 * compiler. It leaves the compiler's predefined macros where the code names them directly, and the
 * user's macros that are plain numbers. */
#include "source/portable.h"

#include <ctype.h>
#include <stdlib.h>

token portable_spelling(const token *at) {
    static const char prefix[] = "_cl_";
    size_t skipped = at->use && token_among(at, "_cl_*") ? strlen(prefix) : 0;
    return (token){at->kind, .text = at->text + skipped, .length = at->length - skipped};
}

/* Only macros that two compilers both define, with different values, matter. A name that one
 * compiler lacks is an error there. */
static bool is_predefined(const token *at) {
    bool is_reserved =
        at->length > 2 && token_among(at, "__*") && isupper((unsigned char)at->text[2]);
    return (is_reserved && !token_among(at, "__FILE__ __LINE__ __FUNCTION__")) ||
           token_among(at, "__clang* __has_* __is_* FP_ILOGB*");
}

/* The arguments of such a macro hold an #if, so each compiler expands it for itself. */
static bool is_left_to_compiler(const source *source, const token *at) {
    return is_unexpanded_macro(source, at) && at[1].use != at->use;
}

static spw_status refuse(const source *source, const token *at, const char *cause) {
    code_place place = source_code_place(source, at);
    return fail(SPW_ERROR_SOURCE, "%s:%u: %.*s %s", place.file, place.line, TOKEN_TEXT(at), cause);
}

spw_status portable_check(const outline *outline) {
    const source *source = outline->source;
    /* CUDA's unseen headers are the toolkit's, which all devices share. */
    if (source->language == LANGUAGE_OPENCL && source->has_unseen_header)
        return fail(SPW_ERROR_SOURCE, "%s includes a header that only the device's compiler finds",
                    source->files[SOURCE_MAIN].path);
    for (const token *at = source->code.first; at->kind; at++) {
        if (at->kind != TOKEN_NAME || !outline_is_needed(outline, at))
            continue;
        if (is_predefined(at))
            return refuse(source, at, "has a value that only the device's compiler knows");
        if (is_left_to_compiler(source, at))
            return refuse(source, at, "has a directive among its arguments");
    }
    return SPW_OK;
}

/* A flag for each of the source's macros, to be freed. NULL without memory. */
static bool *find_mentioned_macros(const outline *outline) {
    const source *source = outline->source;
    bool *mentioned = calloc(source->macro_count + 1, sizeof *mentioned);
    for (const token *at = source->code.first; mentioned && at->kind; at++) {
        const macro_name *macro = source_find_macro(source, at);
        if (macro && outline_is_needed(outline, at))
            mentioned[macro - source->macros] = true;
    }
    return mentioned;
}

/* The directives that a conditional hides have been blanked, and so are not recognised here. */
static bool bears_on_code(const source *source, const token *at, const bool *mentioned) {
    if (token_starts_directive(at, "pragma"))
        return !token_starts_pragma(at, "unroll nounroll") && !token_is(at + 3, "EXTENSION");
    const macro_name *macro =
        token_starts_directive(at, "define undef") ? source_find_macro(source, at + 2) : NULL;
    return macro && mentioned[macro - source->macros];
}

/* Appends the needed code, and the directives that bear on it, in a form that ignores layout. */
static spw_status spell_needed(const outline *outline, text *out) {
    const source *source = outline->source;
    bool *mentioned = find_mentioned_macros(outline);
    if (!mentioned)
        return fail_no_memory();
    const token *raw = source->raw.first;
    for (const token *at = source->code.first; at->kind; at++) {
        if (!outline_is_needed(outline, at))
            continue;
        for (; raw->kind && raw->text < token_origin(at); raw++)
            if (bears_on_code(source, raw, mentioned)) {
                tokens_spell(raw, token_behind_directive(raw), out);
                text_printf(out, "\n");
            }
        /* An operator such as ++ is two tokens with nothing between them. */
        bool joins =
            token_among(at, "+ - &") && tokens_match(at, at + 1) && token_end(at) == at[1].text;
        const token spelling = portable_spelling(at);
        text_printf(out, "%.*s%s", TOKEN_TEXT(&spelling), joins ? "" : " ");
    }
    free(mentioned);
    return text_status(out);
}

spw_status portable_compare(const outline *a, const outline *b, bool *is_same) {
    text one = {0}, other = {0};
    spw_status status = spell_needed(a, &one);
    if (!status)
        status = spell_needed(b, &other);
    if (!status)
        *is_same = same_string(text_string(&one), text_string(&other)) && !portable_check(a) &&
                   !portable_check(b);
    text_free(&one);
    text_free(&other);
    return status;
}
