#include "kernel/probe.h"

#include <stdlib.h>

#include "kernel/cuda_headers.h"
#include "kernel/includes.h"

static const char quoting[] = "#define SPW_QUOTE_AS_IS(...) #__VA_ARGS__\n"
                              "#define SPW_QUOTE(...) SPW_QUOTE_AS_IS(__VA_ARGS__)\n";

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
static void ask(const source *source, const token *subject, const token *first, const token *end,
                text *out) {
    ptrdiff_t index = subject - source->raw.first;
    bool is_cuda = source->language == LANGUAGE_CUDA;
    if (is_cuda)
        text_printf(out, "__attribute__((device)) char " CONSTANT_DATA "%td[] = ", index);
    text_printf(out, "\"%td \" SPW_QUOTE(", index);
    tokens_spell(first, end, out);
    text_printf(out, is_cuda ? ");\n" : ") \"\\0\"\n");
}

/* Returns whether the compiler has anything to decide here. */
static bool write_directive(const source *source, const token *at, text *out) {
    const token *end = token_behind_directive(at);
    if (probe_is_pragma(at, COMPUTED_INCLUDE)) {
        ask(source, at, at + 4, end, out);
        return true;
    }
    bool is_conditional = probe_is_conditional(at);
    if (is_conditional || token_starts_directive(at, "define undef error") ||
        probe_is_pragma(at, "push_macro pop_macro") ||
        (source->language == LANGUAGE_CUDA && token_starts_directive(at, "include"))) {
        source_place_directive(source_locate(source, at->text), out);
        text_append(out, at->text, (size_t)(end[-1].text + end[-1].length - at->text));
        text_printf(out, "\n");
    }
    if (is_conditional)
        ask(source, at, at, at, out);
    return is_conditional;
}

static bool write_probe(const source *source, text *out) {
    bool is_cuda = source->language == LANGUAGE_CUDA, needed = false;
    if (is_cuda)
        cuda_header_implicit(source, out);
    else
        keep_opencl_words(source, out);
    text_printf(out, "%s%s", quoting, is_cuda ? "" : "__constant char " CONSTANT_DATA "[] = \"\"\n");
    for (const token *at = source->raw.first; at->kind;) {
        const token *end = at->directive ? token_behind_directive(at) : probe_behind_use(source, at);
        if (at->directive) {
            needed |= write_directive(source, at, out);
        } else if (end > at) {
            source_place_directive(source_locate(source, at->text), out);
            ask(source, at, at, end, out);
            needed = true;
        }
        at = end > at ? end : at + 1;
    }
    /* The user's macros must not reach the code that fetches the data. */
    for (size_t i = 0; !is_cuda && i < source->macro_count; i++)
        text_printf(out, "#undef %.*s\n", TOKEN_TEXT(&source->macros[i].name));
    text_printf(out, ";\n");
    return needed;
}

static spw_status read_transcript(const source *source, probe *self) {
    const char *at = text_string(&self->transcript), *end = at + self->transcript.length;
    for (; at < end; at += strlen(at) + 1) {
        if (!*at)
            continue;
        char *answer;
        unsigned long long index = strtoull(at, &answer, 10);
        if (*answer != ' ' || index >= source->raw.count)
            return fail(SPW_ERROR_DEVICE, "the device garbled the preprocessed text of %s",
                        source->files[SOURCE_MAIN].path);
        self->answers[index] = answer + 1;
    }
    return SPW_OK;
}

spw_status probe_run(const compiler *compiler, const source *source, probe *self) {
    *self = (probe){.answers = calloc(source->raw.count + 1, sizeof(const char *))};
    if (!self->answers)
        return fail_no_memory();
    translation questions = {0};
    spw_status status = write_probe(source, &questions.code)
                            ? compiler_read_data(compiler, source, &questions, &self->transcript)
                            : text_status(&questions.code);
    text_free(&questions.code);
    if (status == SPW_ERROR_SOURCE)
        return fail(status, "cannot preprocess %s:\n%s", source->files[SOURCE_MAIN].path,
                    spw_error_message());
    return status ? status : read_transcript(source, self);
}

void probe_finish(probe *self) {
    text_free(&self->transcript);
    free(self->answers);
    *self = (probe){0};
}
