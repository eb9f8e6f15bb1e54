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

static compile_request request_for(const translation *translation) {
    static const char *const none[] = {NULL};
    compile_request request = translation->request;
    request.source = text_string(&translation->code);
    request.variables = translation->variables;
    bool searches = translation->has_headers || strstr(request.source, "#include") ||
                    strstr(request.source, "__has_include");
    if (!searches || !request.include_dirs)
        request.include_dirs = none;
    return request;
}

/* Calls a hook of the device that compiles. */
static spw_status compile(const compiler *self, const translation *translation, bool for_data,
                          text *output) {
    if (translation->code.failed)
        return fail_no_memory();
    const compile_request request = request_for(translation);
    return for_data ? self->device->hooks->read_data(self->device, &request, output)
                    : self->device->hooks->compile(self->device, &request, output);
}

static spw_status load(const compiler *self, const text *binary, const translation *translation,
                       program *result) {
    return result ? self->device->hooks->load(self->device, binary, &translation->request,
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

/* Whether a `.file` directive names the main source, to whose relative path a compiler has added a
 * folder. A header of the same name has its whole path in the source's #line directives. */
static bool names_main_file(const compile_request *request, substring line) {
    size_t length = strlen(request->path);
    const char *close = memrchr(line.start, '"', line.length);
    const char *open = close ? memrchr(line.start, '"', (size_t)(close - line.start)) : NULL;
    if (!open || (size_t)(close - open) <= length || request->path[0] == '/' ||
        strpbrk(request->path, "\"\\") || memcmp(close - length, request->path, length) != 0)
        return false;
    const char *before = close - length - 1;
    if (before == open)
        return memmem(line.start, line.length, "\".\"", 3) != NULL;
    return *before == '/' &&
           !memmem(request->source, strlen(request->source), open, (size_t)(close - open) + 1);
}

/* Cached PTX serves runs in other folders too, so the source keeps the path that the user gave. */
static void append_with_own_path(const compile_request *request, const char *ptx, text *out) {
    static const char directive[] = "\t.file\t";
    for (const char *found; (found = strstr(ptx, directive)) != NULL;) {
        const substring line = {found, strcspn(found, "\n")};
        bool is_main = names_main_file(request, line);
        text_append(out, ptx,
                    (size_t)(found - ptx) + (is_main ? strcspn(found, "\"") : line.length));
        if (is_main)
            text_printf(out, "\"%s\"", request->path);
        ptx = found + line.length;
    }
    text_append(out, ptx, strlen(ptx));
}

/* The entry is a line of symbols and then the PTX, or an empty line and then why there is none. */
static spw_status make_ptx_entry(const compiler *self, const clang *clang,
                                 const translation *translation, text *entry) {
    const compile_request request = request_for(translation);
    device *device = self->device;
    text symbols = {0}, ptx = {0};
    spw_status status = clang ? clang_compile(clang, &device->facts, &request, &ptx)
                              : device->hooks->compile_ptx(device, &request, &symbols, &ptx);
    if (status == SPW_ERROR_SOURCE) {
        text_printf(entry, "\n%s", current_message());
    } else if (!status) {
        text_printf(entry, "%s\n", clang ? request.entry : text_string(&symbols));
        append_with_own_path(&request, text_string(&ptx), entry);
    }
    text_free(&symbols);
    text_free(&ptx);
    return status && status != SPW_ERROR_SOURCE ? status : text_status(entry);
}

static spw_status read_ptx_entry(const char *entry, kernel_ptx *result) {
    size_t length = strcspn(entry, "\n");
    const char *rest = entry + length + (entry[length] != '\0');
    if (length == 0)
        return fail(SPW_ERROR_SOURCE, "%s", rest);
    text_append(&result->symbols, entry, length);
    text_append(&result->code, rest, strlen(rest));
    return result->symbols.failed ? fail_no_memory() : text_status(&result->code);
}

spw_status compiler_make_ptx(const compiler *self, const clang *clang,
                             const translation *translation, kernel_ptx *result) {
    if (translation->code.failed)
        return fail_no_memory();
    result->is_cuda = self->device->hooks->language == LANGUAGE_CUDA;
    text key = make_key(self, translation, clang ? clang->identity : "ptx"), entry = {0};
    spw_status status = SPW_OK;
    bool is_missing = !cache_find(&key, &entry);
    int lock = is_missing ? cache_lock(&key) : -1;
    if (is_missing && !cache_find(&key, &entry)) {
        status = make_ptx_entry(self, clang, translation, &entry);
        if (!status)
            cache_keep(&key, &entry);
    }
    cache_unlock(lock);
    if (!status)
        status = read_ptx_entry(text_string(&entry), result);
    text_free(&key);
    text_free(&entry);
    return status;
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
