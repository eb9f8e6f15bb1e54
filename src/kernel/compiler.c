#include "kernel/compiler.h"

#include "kernel/cache.h"

/* Leaves the key failed, which no entry matches, if the source's inputs are not all known. */
static void make_key(const compiler *self, const source *source, const translation *translation,
                     const char *purpose, text *key) {
    text_printf(key, "spillway %s\n%s\n%s\n%s\n%s\n", spw_version(), purpose,
                self->device->compiler, source->flags, translation->entry);
    for (char **dir = source->include_dirs; source->file_count > SOURCE_DEFINES + 1 && *dir; dir++)
        text_printf(key, "-I %s\n", *dir);
    for (size_t i = SOURCE_DEFINES + 1; i < source->file_count; i++)
        text_printf(key, "%s %zu\n%s", source->files[i].path, source->files[i].content.length,
                    source->files[i].content.bytes);
    text_append(key, translation->code.bytes, translation->code.length);
    key->failed |= source->has_computed_header;
}

static spw_status compile(const compiler *self, const source *source,
                          const translation *translation, text *binary) {
    static const char *const none[] = {NULL};
    bool includes = source->has_unseen_header || source->file_count > SOURCE_DEFINES + 1;
    const compile_request request = {
        .source = translation->code.bytes,
        .path = source->files[SOURCE_MAIN].path,
        .prelude_lines = translation->prelude_lines,
        .entry = translation->entry,
        .include_dirs = includes ? (const char *const *)source->include_dirs : none,
        .flags = source->flags};
    spw_status status = text_status(&translation->code);
    return status ? status : self->device->hooks->compile(self->device, &request, binary);
}

static spw_status load(const compiler *self, const text *binary, const translation *translation,
                       program *result) {
    return self->device->hooks->load(self->device, binary, translation->entry, &result->facts,
                                     &result->handle);
}

spw_status compiler_build(const compiler *self, const source *source,
                          const translation *translation, program *result) {
    text key = {0}, binary = {0};
    make_key(self, source, translation, "program", &key);
    spw_status status = SPW_OK;
    if (!translation->code.failed && cache_find(&key, &binary) &&
        load(self, &binary, translation, result) == SPW_OK) {
        self->report->kernels_from_cache++;
    } else {
        text_free(&binary);
        status = compile(self, source, translation, &binary);
        if (!status)
            status = load(self, &binary, translation, result);
        if (!status) {
            cache_keep(&key, &binary);
            self->report->kernels_compiled++;
        }
    }
    text_free(&key);
    text_free(&binary);
    return status;
}

spw_status compiler_check(const compiler *self, const source *source) {
    translation plain = {0};
    text binary = {0};
    rewrite_plain(source, &plain);
    spw_status status = compile(self, source, &plain, &binary);
    text_free(&plain.code);
    text_free(&binary);
    if (status == SPW_ERROR_SOURCE)
        return fail(status, "%s does not compile:\n%s", source->files[SOURCE_MAIN].path,
                    spw_error_message());
    return status;
}

static spw_status run_questions(device *device, device_program *program, text *answers) {
    device_argument argument = {.kind = SPW_PARAMETER_ARRAY};
    spw_status status = device->hooks->allocate(device, answers->length, false, &argument.buffer);
    if (status)
        return status;
    const grid one_item = {1, 0, {1, 1, 1}, {1, 1, 1}, {1, 1, 1}, 0};
    const device_tile tile = {program, &one_item, 0, 1, 0, &argument, 1};
    status = device->hooks->submit(
        device, &(command){.kind = COMMAND_LAUNCH, .tile = &tile, .name = "macros and types"});
    if (!status)
        status = device->hooks->submit(device, &(command){.kind = COMMAND_DOWNLOAD,
                                                          .from = {argument.buffer, 0},
                                                          .host = answers->bytes,
                                                          .bytes = answers->length,
                                                          .name = "macros and types"});
    spw_status drained = device->hooks->wait(device, NULL);
    device->hooks->release(device, argument.buffer);
    return status ? status : drained;
}

static spw_status find_answers(const compiler *self, const source *source,
                               const translation *questions, size_t bytes, text *answers) {
    text binary = {0};
    program asker = {0};
    spw_status status =
        text_extend(answers, bytes) ? compile(self, source, questions, &binary) : fail_no_memory();
    if (!status)
        status = load(self, &binary, questions, &asker);
    if (!status) {
        status = run_questions(self->device, asker.handle, answers);
        self->device->hooks->unload(self->device, asker.handle);
    }
    text_free(&binary);
    return status;
}

spw_status compiler_ask(const compiler *self, const source *source, const signature *kernel,
                        const text *statements, int64_t *answers, size_t count) {
    translation questions = {0};
    text key = {0}, found = {0};
    size_t bytes = count * sizeof *answers;
    rewrite_for_questions(source, kernel, text_string(statements), &questions);
    make_key(self, source, &questions, "answers", &key);
    spw_status status = statements->failed ? fail_no_memory() : text_status(&questions.code);
    if (!status && !(cache_find(&key, &found) && found.length == bytes)) {
        text_free(&found);
        status = find_answers(self, source, &questions, bytes, &found);
        if (!status)
            cache_keep(&key, &found);
    }
    if (!status)
        memcpy(answers, found.bytes, bytes);
    text_free(&questions.code);
    text_free(&key);
    text_free(&found);
    return status;
}
