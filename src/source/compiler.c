/* Each result is looked up in the cache, and made under the cache's lock if it is missing. */
#include "source/compiler.h"

#include "base/cache.h"

/* Headers are joined into the code, so the include folders need not be part of the key. */
static text make_key(const compiler *self, const translation *translation, const char *purpose) {
    const compile_request *request = &translation->request;
    text key = {0};
    text_printf(&key, "spillway %s\n%s\n%s\n%s\n%s\n", spw_version(), purpose,
                self->device->compiler, request->flags, request->entry ? request->entry : "");
    for (size_t i = 0; i < request->variable_count; i++)
        text_printf(&key, "&%s\n", translation->variables[i]);
    text_append(&key, translation->code.bytes, translation->code.length);
    /* The result of __has_include depends on files that come and go, so it must not be cached. A
     * failed key matches no entry. */
    key.failed |=
        translation->code.failed || strstr(text_string(&translation->code), "__has_include");
    return key;
}

/* Calls a hook of the device that compiles. */
static spw_status compile(const compiler *self, const translation *translation, bool for_data,
                          text *output) {
    static const char *const none[] = {NULL};
    if (translation->code.failed)
        return fail_no_memory();
    compile_request request = translation->request;
    request.source = text_string(&translation->code);
    request.variables = translation->variables;
    bool searches = translation->has_headers || strstr(request.source, "#include") ||
                    strstr(request.source, "__has_include");
    if (!searches || !request.include_dirs)
        request.include_dirs = none;
    return for_data ? self->device->hooks->read_data(self->device, &request, output)
                    : self->device->hooks->compile(self->device, &request, output);
}

static spw_status load(const compiler *self, const text *binary, const translation *translation,
                       program *result) {
    return result ? self->device->hooks->load(self->device, binary, translation->request.entry,
                                              &result->facts, &result->handle)
                  : SPW_OK;
}

/* A binary that the device cannot load counts as missing. */
static bool take_cached(const compiler *self, const text *key, const translation *translation,
                        text *output, program *loaded) {
    bool found = cache_find(key, output) && load(self, output, translation, loaded) == SPW_OK;
    self->report->kernels_from_cache += found && loaded;
    if (!found)
        text_free(output);
    return found;
}

/* Fills the empty `output` with a binary, and loads it. If `loaded` is NULL, the output is the
 * translation's constant data instead. */
static spw_status obtain(const compiler *self, const translation *translation, text *output,
                         program *loaded) {
    text key = make_key(self, translation, loaded ? "program" : "data");
    spw_status status = SPW_OK;
    bool is_missing = !take_cached(self, &key, translation, output, loaded);
    int lock = is_missing ? cache_lock(&key) : -1;
    if (is_missing && !take_cached(self, &key, translation, output, loaded)) {
        status = compile(self, translation, !loaded, output);
        if (!status)
            status = load(self, output, translation, loaded);
        if (!status)
            cache_keep(&key, output);
        self->report->kernels_compiled += !status && loaded;
    }
    cache_unlock(lock);
    text_free(&key);
    return status;
}

spw_status compiler_build(const compiler *self, const char *name, translation *translation,
                          program *result) {
    text binary = {0};
    spw_status status = obtain(self, translation, &binary, result);
    text_free(&binary);
    text_free(&translation->code);
    return status ? fail(status, "cannot prepare %s for tiles: %s", name, current_message())
                  : SPW_OK;
}

spw_status compiler_read_data(const compiler *self, const translation *translation, text *data) {
    return obtain(self, translation, data, NULL);
}

spw_status compiler_check(const compiler *self, const source *source, const outline *outline) {
    if (source->language == LANGUAGE_CUDA && !outline->set_aside)
        return SPW_OK;
    translation plain = translation_for(source);
    rewrite_for_check(source, outline, &plain);
    text key = make_key(self, &plain, "check"), binary = {0};
    int lock = cache_lock(&key);
    spw_status status = compile(self, &plain, false, &binary);
    cache_unlock(lock);
    text_free(&key);
    text_free(&plain.code);
    text_free(&binary);
    if (status == SPW_ERROR_SOURCE)
        return fail(status, "%s does not compile:\n%s", source->files[SOURCE_MAIN].path,
                    current_message());
    return status;
}

void compiler_keep_data(const compiler *self, const translation *translation, const text *data) {
    text key = make_key(self, translation, "data");
    cache_keep(&key, data);
    text_free(&key);
}

spw_status compiler_ask(const compiler *self, const outline *outline, const signature *kernel,
                        const text *questions, int64_t *answers, size_t count) {
    translation asking = translation_for(outline->source);
    text found = {0};
    rewrite_for_questions(outline, kernel, text_string(questions), &asking);
    spw_status status = text_status(questions);
    if (!status)
        status = compiler_read_data(self, &asking, &found);
    if (!status && found.length != count * sizeof *answers)
        status = fail(SPW_ERROR_DEVICE, "the device's compiler gave %zu bytes for %zu answers",
                      found.length, count);
    if (!status)
        memcpy(answers, found.bytes, found.length);
    text_free(&asking.code);
    text_free(&found);
    return status;
}
