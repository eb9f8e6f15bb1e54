#include "source/probe.h"

#include <stdlib.h>

#include "source/cuda_headers.h"
#include "source/includes.h"

/* OpenCL C need not have variadic macros, so the text comes in brackets, which hide its commas. */
static const char quoting[] = "#define SPW_QUOTE_AS_IS(text) #text\n"
                              "#define SPW_QUOTE(text) SPW_QUOTE_AS_IS(text)\n";

/* A probe for the answers about some of the raw tokens. */
typedef struct writer {
    const source *source;
    const token *first, *end;
    text *out;
    const token *first_asked, *last_asked; /* NULL while there is no question */
} writer;

/* Drivers rename some of these by macros, which would hide them from the reading of the code. */
static const char opencl_words[] =
    "kernel __kernel global __global local __local constant __constant get_* barrier printf "
    "work_group_* sub_group_* intel_sub_group_* async_work_group_* min max clamp mad24 mul24 "
    "convert_* uchar ushort uint ulong size_t";

bool probe_is_conditional(const token *at) {
    return token_starts_directive(at, "if* el* endif");
}

bool probe_is_pragma(const token *at, const char *names) {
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
const token *probe_behind_use(const source *source, const token *at) {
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
static void ask(writer *self, const token *subject, const token *first, const token *end) {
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

static void write_directive(writer *self, const token *at, const token *end) {
    if (probe_is_conditional(at) || token_starts_directive(at, "define undef error") ||
        probe_is_pragma(at, "push_macro pop_macro") ||
        (self->source->language == LANGUAGE_CUDA && token_starts_directive(at, "include"))) {
        source_place_directive(source_locate(self->source, at->text), self->out);
        text_append(self->out, at->text, (size_t)(end[-1].text + end[-1].length - at->text));
        text_printf(self->out, "\n");
    }
    if (probe_is_conditional(at))
        ask(self, at, at, at);
    else if (probe_is_pragma(at, COMPUTED_INCLUDE) && at + 4 <= end)
        ask(self, at, at + 4, end);
}

static void write_probe(writer *self) {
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
            at->directive ? token_behind_directive(at) : probe_behind_use(source, at);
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

/* NVIDIA's OpenCL allows a program 64 KiB of constant data, so longer answers come in parts. */
static bool was_too_long(spw_status status) {
    return status == SPW_ERROR_SOURCE && strstr(current_message(), "constant data");
}

static spw_status gather(const compiler *compiler, const source *source, const token *first,
                         const token *end, text *transcript);

static spw_status gather_halves(const compiler *compiler, const source *source, const token *first,
                                const token *end, text *transcript) {
    const token *middle = first + (end - first) / 2;
    spw_status status = gather(compiler, source, first, middle, transcript);
    return status ? status : gather(compiler, source, middle, end, transcript);
}

static spw_status gather(const compiler *compiler, const source *source, const token *first,
                         const token *end, text *transcript) {
    translation questions = translation_for(source);
    text answers = {0};
    writer writer = {.source = source, .first = first, .end = end, .out = &questions.code};
    write_probe(&writer);
    spw_status status = writer.first_asked ? compiler_read_data(compiler, &questions, &answers)
                                           : text_status(&questions.code);
    if (was_too_long(status) && writer.first_asked != writer.last_asked) {
        text_free(&answers);
        status =
            gather_halves(compiler, source, writer.first_asked, writer.last_asked + 1, &answers);
        /* Each part's probe takes a pass over the whole source, which later loads are spared. */
        if (!status)
            compiler_keep_data(compiler, &questions, &answers);
    }
    if (!status)
        text_append(transcript, text_string(&answers), answers.length);
    text_free(&questions.code);
    text_free(&answers);
    return status ? status : text_status(transcript);
}

/* Each entry is "INDEX(ANSWER)" and a NUL. */
static spw_status read_transcript(const source *source, probe *self) {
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

spw_status probe_run(const compiler *compiler, const source *source, probe *self) {
    const token_list *raw = &source->raw;
    *self = (probe){.answers = calloc(raw->count + 1, sizeof(const char *))};
    if (!self->answers)
        return fail_no_memory();
    spw_status status =
        gather(compiler, source, raw->first, raw->first + raw->count, &self->transcript);
    if (status == SPW_ERROR_SOURCE)
        return fail(status, "cannot preprocess %s:\n%s", source->files[SOURCE_MAIN].path,
                    current_message());
    return status ? status : read_transcript(source, self);
}

void probe_finish(probe *self) {
    text_free(&self->transcript);
    free(self->answers);
    *self = (probe){0};
}
