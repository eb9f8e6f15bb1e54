/* Neither OpenCL nor NVRTC hands out preprocessed text, so the compiler is sent a query. A query
 * has the source's directives and, in place of its code, strings that show which branches are taken
 * and what each macro use expands to. The compiler's preprocessor fills the strings in, and they
 * are read back as the program's constant data. */
#include "source/steps.h"

#include <stdlib.h>

#include "source/includes.h"

enum {
    LITTLE_CONSTANT_MEMORY = 64 * KIB
};

/* One attempt at preprocessing. Each header that a macro names takes a further attempt. */
typedef struct preprocessor {
    const compiler *compiler;
    source *source;
    text transcript; /* what the compiler answered */
    /* By raw token, pointing into the transcript. The '#' of a conditional has an answer if the
     * lines behind it count. A macro use or a computed include has its expansion. Whatever a
     * conditional leaves out has NULL. */
    const char **answers;
    token *code; /* put together from the raw tokens and the answers */
    size_t code_count, code_capacity;
} preprocessor;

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
        token_starts_pragma(at, "push_macro pop_macro") ||
        (self->source->language == LANGUAGE_CUDA && token_starts_directive(at, "include"))) {
        source_place_directive(source_locate(self->source, at->text), self->out);
        text_append(self->out, at->text, (size_t)(token_end(end - 1) - at->text));
        text_printf(self->out, "\n");
    }
    if (is_conditional(at))
        ask(self, at, at, at);
    else if (token_starts_pragma(at, COMPUTED_INCLUDE) && at + 4 <= end)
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

/* Whether the query compiles when it has the source's directives and no question. */
static bool directives_compile(const preprocessor *self) {
    const token *first = self->source->raw.first;
    translation query = translation_for(self->source);
    text answers = {0};
    write_query(&(query_writer){self->source, first, first, .out = &query.code});
    spw_status status = compiler_read_data(self->compiler, &query, &answers);
    text_free(&query.code);
    text_free(&answers);
    return status != SPW_ERROR_SOURCE;
}

/* Asks about the raw tokens in this range, and appends the answers to `transcript`.
 *
 * On a device with little constant memory, a query may fail only for the length of its answers:
 * NVIDIA's OpenCL allows a program 64 KiB of constant data. There, a query that does not compile is
 * tried in halves. If a half has a real error, the log of the whole query is the one to show. */
static spw_status run_query(const preprocessor *self, const token *first, const token *end,
                            text *transcript) {
    const compiler *compiler = self->compiler;
    translation query = translation_for(self->source);
    text answers = {0};
    query_writer writer = {self->source, first, end, .out = &query.code};
    write_query(&writer);
    spw_status status = writer.first_asked ? compiler_read_data(compiler, &query, &answers)
                                           : text_status(&query.code);
    bool may_be_too_long = compiler->device->facts.info.constant_bytes <= LITTLE_CONSTANT_MEMORY;
    if (status == SPW_ERROR_SOURCE && may_be_too_long && writer.first_asked != writer.last_asked) {
        const token *behind = writer.last_asked + 1;
        const token *middle = writer.first_asked + (behind - writer.first_asked) / 2;
        bool is_first_try = (size_t)(end - first) == self->source->raw.count;
        failure refusal = {0};
        failure_keep(&refusal, status);
        text_free(&answers);
        if (!is_first_try || directives_compile(self))
            status = run_query(self, writer.first_asked, middle, &answers);
        if (!status)
            status = run_query(self, middle, behind, &answers);
        /* Writing each half takes a pass over the whole source, which later loads are spared. */
        if (!status)
            compiler_keep_data(compiler, &query, &answers);
        if (status == SPW_ERROR_SOURCE)
            status = failure_repeat(&refusal);
        failure_clear(&refusal);
    }
    if (!status)
        text_append(transcript, text_string(&answers), answers.length);
    text_free(&query.code);
    text_free(&answers);
    return status ? status : text_status(transcript);
}

static spw_status ask_compiler(preprocessor *self) {
    const token_list *raw = &self->source->raw;
    const char *path = self->source->files[SOURCE_MAIN].path;
    if (!(self->answers = calloc(raw->count + 1, sizeof(const char *))))
        return fail_no_memory();
    spw_status status = run_query(self, raw->first, raw->first + raw->count, &self->transcript);
    if (status == SPW_ERROR_SOURCE)
        return fail(status, "cannot preprocess %s:\n%s", path, current_message());
    /* Each entry is "INDEX(ANSWER)" and a NUL, where INDEX is that of a raw token. */
    for (size_t at = 0, length; !status && at < self->transcript.length; at += length + 1) {
        char *entry = self->transcript.bytes + at, *bracket;
        length = strlen(entry);
        if (length == 0)
            continue;
        unsigned long long index = strtoull(entry, &bracket, 10);
        if (*bracket != '(' || entry[length - 1] != ')' || index >= raw->count)
            return fail(SPW_ERROR_DEVICE, "the device garbled the preprocessed text of %s", path);
        entry[length - 1] = '\0';
        self->answers[index] = bracket + 1 + strspn(bracket + 1, " ");
    }
    return status;
}

/* ---- Applying the answers */

static const char *answer_for(const preprocessor *self, const token *raw) {
    return self->answers[raw - self->source->raw.first];
}

static spw_status add_token(preprocessor *self, token added) {
    return APPEND(self->code, self->code_count, self->code_capacity, added) ? SPW_OK
                                                                            : fail_no_memory();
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

static spw_status add_expansion(preprocessor *self, const token *first, const token *end) {
    const char *answer = answer_for(self, first);
    if (!answer)
        return fail(SPW_ERROR_DEVICE, "the device's compiler did not expand %.*s",
                    TOKEN_TEXT(first));
    macro_use *use = &self->source->uses[self->source->use_count++];
    *use = (macro_use){.start = first->text, .end = token_end(end - 1)};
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
static const token *pass_conditional(preprocessor *self, const token *at) {
    const char *from = at->text;
    while (at->kind && !(is_conditional(at) && answer_for(self, at))) {
        if (token_starts_directive(at, "line") && at[2].kind == TOKEN_NUMBER) {
            blank(self->source, from, at->text);
            from = token_directive_end(at);
        }
        at++;
    }
    const token *end = at->kind ? token_behind_directive(at) : at;
    blank(self->source, from, token_end(end - 1));
    return end;
}

static const token *pass_directive(preprocessor *self, const token *at) {
    if (is_conditional(at))
        return pass_conditional(self, at);
    const token *end = token_behind_directive(at);
    self->source->has_unseen_header |= token_starts_directive(at, "include");
    if (token_starts_pragma(at, MISSING_INCLUDE)) {
        text *names = &self->source->missing_headers;
        text_printf(names, "%s", names->length ? ", " : "");
        tokens_spell(at + 3, end, names);
        blank(self->source, at->text, token_end(end - 1));
    }
    return end;
}

static spw_status assemble(preprocessor *self) {
    source *source = self->source;
    size_t most_uses = 1;
    for (size_t i = 0; i < source->raw.count; i++)
        most_uses += self->answers[i] != NULL;
    source->uses = calloc(most_uses, sizeof *source->uses);
    spw_status status = source->uses ? add_token(self, source->raw.first[-1]) : fail_no_memory();
    const token *at = source->raw.first;
    while (!status && at->kind) {
        const token *end = behind_macro_use(source, at);
        if (at->directive) {
            at = pass_directive(self, at);
        } else if (end > at) {
            status = add_expansion(self, at, end);
            at = end;
        } else {
            status = add_token(self, *at++);
        }
    }
    if (!status)
        status = add_token(self, *at);
    if (status) {
        free(self->code);
        return status;
    }
    source->code = (token_list){self->code + 1, self->code_count - 2};
    status = text_status(&source->missing_headers);
    return status ? status : source_check_nesting(source, &source->code);
}

static spw_status learn_include(const preprocessor *self, const token *at,
                                computed_includes *known) {
    const char *operand = answer_for(self, at);
    if (*operand != '"' && *operand != '<')
        return source_refuse(self->source, at,
                             "this #include comes to '%s', which is no \"FILE\" or <FILE>",
                             operand);
    if (known->count == MOST_COMPUTED_INCLUDES)
        return fail(SPW_ERROR_SOURCE, "more than %d headers are named by macros; spell some out",
                    MOST_COMPUTED_INCLUDES);
    known->ordinals[known->count] = strtoull(at[3].text, NULL, 10);
    return (known->operands[known->count++] = strdup(operand)) ? SPW_OK : fail_no_memory();
}

/* Only the first unresolved include counts, since all that follows it was answered without the
 * macros of its header. */
static spw_status apply_answers(preprocessor *self, computed_includes *known) {
    for (const token *at = self->source->raw.first; at->kind; at++)
        if (answer_for(self, at) && token_starts_pragma(at, COMPUTED_INCLUDE))
            return learn_include(self, at, known);
    return assemble(self);
}

spw_status preprocess(const compiler *compiler, source *source) {
    computed_includes known = {0};
    spw_status status = SPW_OK;
    while (!status && !source->code.first) {
        preprocessor self = {compiler, .source = source};
        status = includes_join(source, &known);
        if (!status)
            status = depth_check_conditions(source);
        if (!status)
            status = ask_compiler(&self);
        if (!status)
            status = apply_answers(&self, &known);
        text_free(&self.transcript);
        free(self.answers);
    }
    for (size_t i = 0; i < known.count; i++)
        free(known.operands[i]);
    return status;
}
