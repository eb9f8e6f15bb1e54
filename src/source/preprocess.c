/* Neither OpenCL nor NVRTC hands out preprocessed text, so the compiler is sent a query. A query
 * has the source's directives and, in place of its code, strings that show which branches are taken
 * and what each macro use expands to. The compiler's preprocessor fills the strings in, and they
 * are read back as the program's constant data. */
#include "source/preprocess.h"

#include <stdlib.h>

#include "source/cuda_headers.h"
#include "source/depth.h"
#include "source/includes.h"

enum {
    MOST_COMPUTED_INCLUDES = 64,
    LITTLE_CONSTANT_MEMORY = 64 * KIB
};

/* What the compiler answered. */
typedef struct query_reply {
    text transcript;
    /* By raw token, pointing into the transcript. The '#' of a conditional has an answer if the
     * lines behind it count. A macro use or a computed include has its expansion. Whatever a
     * conditional leaves out has NULL. */
    const char **answers;
} query_reply;

/* ---- Asking the compiler */

/* OpenCL C need not have variadic macros, so the text comes in brackets, which hide its commas. */
static const char quoting[] = "#define SPW_QUOTE_AS_IS(text) #text\n"
                              "#define SPW_QUOTE(text) SPW_QUOTE_AS_IS(text)\n";

/* Writes a query about the raw tokens from `first` up to `end`. */
typedef struct query_writer {
    const source *source;
    const token *first, *end;
    text *out;
    const token *first_asked, *last_asked; /* NULL while there is no question */
} query_writer;

/* Drivers rename some of these words by macros, which would hide them from the reading of the code.
 */
static const char opencl_words[] =
    "kernel __kernel global __global local __local constant __constant get_* barrier printf "
    "work_group_* sub_group_* intel_sub_group_* async_work_group_* min max clamp mad24 mul24 "
    "convert_* uchar ushort uint ulong size_t";

static bool is_conditional(const token *at) {
    return token_starts_directive(at, "if* el* endif");
}

static bool is_pragma(const token *at, const char *names) {
    return token_starts_directive(at, "pragma") && token_among(at + 2, names);
}

/* The token behind a round bracket's partner, or NULL if a directive or the end comes first. */
static const token *behind_arguments(const token *at) {
    for (size_t depth = 0; at->kind && !at->directive; at++) {
        depth += token_is(at, "(");
        if (token_is(at, ")") && --depth == 0)
            return at + 1;
    }
    return NULL;
}

/* An expansion may end in another macro's name, so all brackets that follow belong to the use. */
static const token *behind_macro_use(const source *source, const token *at) {
    const macro_name *macro = at->directive ? NULL : source_find_macro(source, at);
    if (!macro || macro->is_number)
        return at;
    for (at++; token_is(at, "(") && behind_arguments(at);)
        at = behind_arguments(at);
    return at;
}

static void keep_opencl_words(const source *source, text *out) {
    text seen = {0};
    for (const token *at = source->raw.first; at->kind; at++) {
        if (!token_among(at, opencl_words) || token_among(at, text_string(&seen)))
            continue;
        text_printf(&seen, "%.*s ", TOKEN_TEXT(at));
        text_printf(out, "#ifdef %.*s\n#undef %.*s\n#define %.*s %.*s\n#endif\n", TOKEN_TEXT(at),
                    TOKEN_TEXT(at), TOKEN_TEXT(at), TOKEN_TEXT(at));
    }
    text_free(&seen);
}

/* CUDA's answers are variables of their own, so that the toolkit's headers can come between. */
static void ask(query_writer *self, const token *subject, const token *first, const token *end) {
    if (subject < self->first || subject >= self->end)
        return;
    ptrdiff_t index = subject - self->source->raw.first;
    bool is_cuda = self->source->language == LANGUAGE_CUDA;
    if (first < end)
        source_place_directive(source_locate(self->source, first->text), self->out);
    if (is_cuda)
        text_printf(self->out, "__attribute__((device)) char " CONSTANT_DATA "%td[] = ", index);
    text_printf(self->out, "\"%td\" SPW_QUOTE((", index);
    tokens_spell(first, end, self->out);
    text_printf(self->out, is_cuda ? "));\n" : ")) \"\\0\"\n");
    self->first_asked = self->first_asked ? self->first_asked : subject;
    self->last_asked = subject;
}

static void write_directive(query_writer *self, const token *at, const token *end) {
    if (is_conditional(at) || token_starts_directive(at, "define undef error") ||
        is_pragma(at, "push_macro pop_macro") ||
        (self->source->language == LANGUAGE_CUDA && token_starts_directive(at, "include"))) {
        source_place_directive(source_locate(self->source, at->text), self->out);
        text_append(self->out, at->text, (size_t)(end[-1].text + end[-1].length - at->text));
        text_printf(self->out, "\n");
    }
    if (is_conditional(at))
        ask(self, at, at, at);
    else if (is_pragma(at, COMPUTED_INCLUDE) && at + 4 <= end)
        ask(self, at, at + 4, end);
}

static void write_query(query_writer *self) {
    const source *source = self->source;
    bool is_cuda = source->language == LANGUAGE_CUDA;
    if (is_cuda)
        cuda_header_implicit(source, self->out);
    else
        keep_opencl_words(source, self->out);
    text_printf(self->out, "%s%s", quoting,
                is_cuda ? "" : "__constant char " CONSTANT_DATA "[] = \"\"\n");
    for (const token *at = source->raw.first; at->kind;) {
        const token *end =
            at->directive ? token_behind_directive(at) : behind_macro_use(source, at);
        if (at->directive)
            write_directive(self, at, end);
        else if (end > at)
            ask(self, at, at, end);
        at = end > at ? end : at + 1;
    }
    /* The user's macros must not reach the code that fetches the data. */
    for (size_t i = 0; !is_cuda && i < source->macro_count; i++)
        text_printf(self->out, "#undef %.*s\n", TOKEN_TEXT(&source->macros[i].name));
    text_printf(self->out, ";\n");
}

/* Asks about the raw tokens in this range, and appends the answers to `transcript`. */
static spw_status run_query(const compiler *compiler, const source *source, const token *first,
                            const token *end, text *transcript);

/* Whether the query compiles when it has the source's directives and no question. */
static bool directives_compile(const compiler *compiler, const source *source) {
    translation query = translation_for(source);
    text answers = {0};
    write_query(&(query_writer){source, source->raw.first, source->raw.first, .out = &query.code});
    spw_status status = compiler_read_data(compiler, &query, &answers);
    text_free(&query.code);
    text_free(&answers);
    return status != SPW_ERROR_SOURCE;
}

/* On a device with little constant memory, a query may fail only for the length of its answers:
 * NVIDIA's OpenCL allows a program 64 KiB of constant data. There, a query that does not compile is
 * tried in halves. If a half has a real error, the log of the whole query is the one to show. */
static spw_status run_halves(const compiler *compiler, const query_writer *whole, text *answers) {
    const source *source = whole->source;
    const token *first = whole->first_asked, *end = whole->last_asked + 1;
    const token *middle = first + (end - first) / 2;
    bool is_first_try = (size_t)(whole->end - whole->first) == source->raw.count;
    failure refusal = {0};
    failure_keep(&refusal, SPW_ERROR_SOURCE);
    spw_status status = is_first_try && !directives_compile(compiler, source)
                            ? SPW_ERROR_SOURCE
                            : run_query(compiler, source, first, middle, answers);
    if (!status)
        status = run_query(compiler, source, middle, end, answers);
    if (status == SPW_ERROR_SOURCE)
        status = failure_repeat(&refusal);
    failure_clear(&refusal);
    return status;
}

static spw_status run_query(const compiler *compiler, const source *source, const token *first,
                            const token *end, text *transcript) {
    translation query = translation_for(source);
    text answers = {0};
    query_writer writer = {source, first, end, .out = &query.code};
    write_query(&writer);
    spw_status status = writer.first_asked ? compiler_read_data(compiler, &query, &answers)
                                           : text_status(&query.code);
    bool may_be_too_long = compiler->device->facts.info.constant_bytes <= LITTLE_CONSTANT_MEMORY;
    if (status == SPW_ERROR_SOURCE && may_be_too_long && writer.first_asked != writer.last_asked) {
        text_free(&answers);
        status = run_halves(compiler, &writer, &answers);
        /* Writing each half takes a pass over the whole source, which later loads are spared. */
        if (!status)
            compiler_keep_data(compiler, &query, &answers);
    }
    if (!status)
        text_append(transcript, text_string(&answers), answers.length);
    text_free(&query.code);
    text_free(&answers);
    return status ? status : text_status(transcript);
}

/* Each entry of the transcript is "INDEX(ANSWER)" and a NUL, where INDEX is that of a raw token. */
static spw_status read_transcript(const source *source, query_reply *self) {
    for (size_t at = 0, length; at < self->transcript.length; at += length + 1) {
        char *entry = self->transcript.bytes + at, *bracket;
        length = strlen(entry);
        if (length == 0)
            continue;
        unsigned long long index = strtoull(entry, &bracket, 10);
        if (*bracket != '(' || entry[length - 1] != ')' || index >= source->raw.count)
            return fail(SPW_ERROR_DEVICE, "the device garbled the preprocessed text of %s",
                        source->files[SOURCE_MAIN].path);
        entry[length - 1] = '\0';
        self->answers[index] = bracket + 1 + strspn(bracket + 1, " ");
    }
    return SPW_OK;
}

/* The caller frees the reply, failed or not. */
static spw_status ask_compiler(const compiler *compiler, const source *source, query_reply *self) {
    const token_list *raw = &source->raw;
    if (!(self->answers = calloc(raw->count + 1, sizeof(const char *))))
        return fail_no_memory();
    spw_status status =
        run_query(compiler, source, raw->first, raw->first + raw->count, &self->transcript);
    if (status == SPW_ERROR_SOURCE)
        return fail(status, "cannot preprocess %s:\n%s", source->files[SOURCE_MAIN].path,
                    current_message());
    return status ? status : read_transcript(source, self);
}

/* ---- Applying the answers */

/* Puts the code together from the raw tokens and the compiler's answers. */
typedef struct assembly {
    source *source;
    const query_reply *reply;
    token *tokens;
    size_t count, capacity;
} assembly;

static const char *answer_for(const assembly *self, const token *raw) {
    return self->reply->answers[raw - self->source->raw.first];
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
                          starts_with(inside + word.length, "))");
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

/* Blanks a conditional directive. If its branch is not taken, it also blanks everything up to the
 * next directive whose branch is. The #line directives stay, because the line breaks of a hidden
 * header stay too. */
static const token *pass_conditional(assembly *self, const token *at) {
    const char *from = at->text;
    while (at->kind && !(is_conditional(at) && answer_for(self, at))) {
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
    if (is_conditional(at))
        return pass_conditional(self, at);
    const token *end = token_behind_directive(at);
    self->source->has_unseen_header |= token_starts_directive(at, "include");
    if (is_pragma(at, MISSING_INCLUDE)) {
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
        const token *end = behind_macro_use(self->source, at);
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

static spw_status assemble(source *source, const query_reply *reply) {
    size_t most_uses = 1;
    for (size_t i = 0; i < source->raw.count; i++)
        most_uses += reply->answers[i] != NULL;
    source->uses = calloc(most_uses, sizeof *source->uses);
    assembly self = {.source = source, .reply = reply};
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

/* Only the first unresolved include counts, since all that follows it was answered without the
 * macros of its header. */
static const token *first_computed_include(const source *source, const query_reply *reply) {
    for (size_t i = 0; i < source->raw.count; i++)
        if (reply->answers[i] && is_pragma(source->raw.first + i, COMPUTED_INCLUDE))
            return source->raw.first + i;
    return NULL;
}

static spw_status learn_include(const source *source, const query_reply *reply, const token *at,
                                computed_includes *known) {
    const char *operand = reply->answers[at - source->raw.first];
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
    query_reply reply = {0};
    spw_status status = includes_join(source, known);
    if (!status)
        status = depth_check_conditions(source);
    if (!status)
        status = ask_compiler(compiler, source, &reply);
    if (!status) {
        const token *unresolved = first_computed_include(source, &reply);
        status = unresolved ? learn_include(source, &reply, unresolved, known)
                            : assemble(source, &reply);
    }
    text_free(&reply.transcript);
    free(reply.answers);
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
