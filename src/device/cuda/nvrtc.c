/* Compiling CUDA C++ with NVRTC, and reading variables from the PTX that it writes. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/files.h"
#include "device/cuda/nvrtc.h"

/* The default of NVRTC 12 and 13. NVRTC 11 defaults to a dialect without `constexpr`. */
#define DIALECT "c++17"

enum {
    MOST_OPTIONS = 512
};

static spw_status require_definitions(const nvrtc *self, const compile_request *request,
                                      const char *log);

static spw_status check(int code, const char *call) {
    return code ? fail(SPW_ERROR_DEVICE, "%s gave NVRTC error %d", call, code) : SPW_OK;
}

void nvrtc_describe(const nvrtc *self, char *description, size_t capacity) {
    /* Only the library's real name has the patch level. */
    char *resolved = path_resolve(self->path);
    (void)snprintf(description, capacity, "NVRTC %d %s|" DIALECT "|sm_%d|driver %d", self->version,
                   resolved ? resolved : "", self->architecture, self->driver);
    free(resolved);
}

/* Each option ends with a NUL. */
static void gather_options(const nvrtc *self, const compile_request *request, bool native,
                           text *options) {
    text_printf(options, "-arch=%s_%d%c", native ? "sm" : "compute", self->target, '\0');
    for (const char *const *dir = request->include_dirs; *dir; dir++)
        text_printf(options, "-I%s%c", *dir, '\0');
    nvrtc_add_header_options(self, options);
    bool names_dialect = false;
    for (substring flag = {0}; next_word(request->flags, ' ', &flag);) {
        if (flag.length)
            text_printf(options, "%.*s%c", (int)flag.length, flag.start, '\0');
        names_dialect |= starts_with(flag.start, "-std") || starts_with(flag.start, "--std");
    }
    if (!names_dialect)
        text_printf(options, "-std=" DIALECT "%c", '\0');
}

/* Appends one of a program's products, for which NVRTC has a pair of functions. */
static spw_status fetch(nvrtc_program program, int (*get_size)(nvrtc_program, size_t *),
                        int (*get)(nvrtc_program, char *), const char *action, text *out) {
    size_t bytes = 0;
    int code = get_size(program, &bytes);
    char *room = code || !bytes ? NULL : text_extend(out, bytes);
    if (room)
        code = get(program, room);
    return code ? check(code, action) : text_status(out);
}

static spw_status run_compiler(const nvrtc *self, nvrtc_program program, const text *options,
                               text *log) {
    const char *list[MOST_OPTIONS];
    int count = 0;
    for (size_t at = 0; at < options->length; at += strlen(options->bytes + at) + 1) {
        if (count == MOST_OPTIONS)
            return fail(SPW_ERROR_ARGUMENT, "more than %d compiler options", MOST_OPTIONS);
        list[count++] = options->bytes + at;
    }
    int code = self->call.nvrtcCompileProgram(program, count, list);
    spw_status status = fetch(program, self->call.nvrtcGetProgramLogSize,
                              self->call.nvrtcGetProgramLog, "fetching the compiler's log", log);
    if (status || !code)
        return status;
    size_t length = strlen(text_string(log));
    while (length && log->bytes[length - 1] == '\n')
        length--;
    return length ? fail(SPW_ERROR_SOURCE, "%.*s", (int)length, log->bytes)
                  : fail(SPW_ERROR_SOURCE, "nvrtcCompileProgram gave NVRTC error %d", code);
}

/* Tells NVRTC which names to mangle, and appends those to `names`, each ended by a NUL. */
static spw_status add_names(const nvrtc *self, nvrtc_program program,
                            const compile_request *request, text *names) {
    if (request->entry)
        text_printf(names, "%s%c", request->entry, '\0');
    for (size_t i = 0; i < request->variable_count; i++)
        text_printf(names, "&%s%c", request->variables[i], '\0');
    spw_status status = text_status(names);
    for (size_t at = 0; !status && at < names->length; at += strlen(names->bytes + at) + 1)
        status = check(self->call.nvrtcAddNameExpression(program, names->bytes + at),
                       "nvrtcAddNameExpression");
    return status;
}

static spw_status extract_names(const nvrtc *self, nvrtc_program program, const text *names,
                                text *binary) {
    size_t start = binary->length;
    for (size_t at = 0; at < names->length; at += strlen(names->bytes + at) + 1) {
        const char *mangled = "";
        int code = self->call.nvrtcGetLoweredName(program, names->bytes + at, &mangled);
        if (code)
            return check(code, "nvrtcGetLoweredName");
        text_printf(binary, "%s%s", at ? " " : "", mangled);
    }
    size_t length = binary->length - start, padding = cuda_image_offset(length) - length;
    char *room = text_extend(binary, padding);
    if (room)
        memset(room, 0, padding);
    return text_status(binary);
}

static spw_status translate(const nvrtc *self, const compile_request *request, bool only_ptx,
                            text *binary) {
    nvrtc_program program;
    /* A driver may yet accept the code of an NVRTC that is too new for it. */
    if (self->fit == NVRTC_TOO_NEW_FOR_CARD && nvrtc_require_fit(self))
        return nvrtc_fail_with_advice(self);
    spw_status status = check(
        self->call.nvrtcCreateProgram(&program, request->source, request->path, 0, NULL, NULL),
        "nvrtcCreateProgram");
    if (status)
        return status;
    /* Machine code loads even on a driver of an older minor version; PTX serves a GPU newer than
     * NVRTC. */
    bool native = self->target == self->architecture && !only_ptx;
    text options = {0}, names = {0}, log = {0};
    gather_options(self, request, native, &options);
    status = text_status(&options);
    if (!status)
        status = add_names(self, program, request, &names);
    if (!status)
        status = run_compiler(self, program, &options, &log);
    if (!status && request->entry && !only_ptx)
        status = require_definitions(self, request, text_string(&log));
    if (!status && request->entry)
        status = extract_names(self, program, &names, binary);
    if (!status && (request->entry || only_ptx))
        status = fetch(program, native ? self->call.nvrtcGetCUBINSize : self->call.nvrtcGetPTXSize,
                       native ? self->call.nvrtcGetCUBIN : self->call.nvrtcGetPTX,
                       "fetching the compiled kernel", binary);
    text_free(&options);
    text_free(&names);
    text_free(&log);
    self->call.nvrtcDestroyProgram(&program);
    return status;
}

spw_status nvrtc_compile(const nvrtc *self, const compile_request *request, text *binary) {
    return translate(self, request, false, binary);
}

/* ---- Variables that a kernel uses and nothing defines
 *
 * NVRTC fills such variables with zeros and only warns. It warns of unused ones too, so a second
 * compilation, as if for a linker, tells which ones the kernel needs. */

static const char warning_start[] = "extern declaration of the entity ";
static const char warning_end[] = " is treated as a static definition";

/* The symbol that a line of PTX declares, such as `a` in `.extern .const .align 4 .b8 a[8];`. */
static substring declared_symbol(const char *line) {
    const char *end = line + strcspn(line, "[;\n"), *start = end;
    while (start > line && start[-1] != ' ')
        start--;
    return (substring){start, (size_t)(end - start)};
}

static bool same_substring(substring a, substring b) {
    return a.length == b.length && !memcmp(a.start, b.start, a.length);
}

static bool is_listed(const char *names, substring symbol) {
    for (substring name = {0}; next_word(names, ' ', &name);)
        if (same_substring(name, symbol))
            return true;
    return false;
}

/* The variables that the binary names are bound like parameters, so they need no definition. */
static substring find_missing(const text *binary) {
    const char *names = binary->bytes, *line = names + cuda_image_offset(strlen(names));
    while ((line = strstr(line, "\n.extern ")) != NULL) {
        line += strlen("\n.extern ");
        bool is_variable = starts_with(line, ".global ") || starts_with(line, ".const ");
        if (is_variable && !is_listed(names, declared_symbol(line)))
            return declared_symbol(line);
    }
    return (substring){0};
}

/* The symbol of `a` is a, and that of `S::a` ends in 1aE. */
static bool is_symbol_of(substring symbol, substring entity) {
    const char *end = entity.start + entity.length,
               *colon = memrchr(entity.start, ':', entity.length);
    if (!colon)
        return same_substring(symbol, entity);
    size_t length = (size_t)(end - colon) - 1;
    return symbol.length > length &&
           !memcmp(symbol.start + symbol.length - 1 - length, colon + 1, length);
}

/* The symbol's name as the log's warning spells it, or else the symbol itself. */
static substring find_spelling(const char *log, substring symbol) {
    while ((log = strstr(log, warning_start)) != NULL) {
        log += strlen(warning_start);
        const char *end = strstr(log, warning_end);
        if (end && is_symbol_of(symbol, (substring){log, (size_t)(end - log)}))
            return (substring){log, (size_t)(end - log)};
    }
    return symbol;
}

/* Refuses a kernel that uses an undefined variable. `log` is from compiling the kernel. */
static spw_status require_definitions(const nvrtc *self, const compile_request *request,
                                      const char *log) {
    if (!strstr(log, warning_end))
        return SPW_OK;
    text flags = {0}, binary = {0};
    text_printf(&flags, "%s -rdc=true", request->flags);
    compile_request linkable = *request;
    linkable.flags = text_string(&flags);
    spw_status status = text_status(&flags);
    if (!status)
        status = translate(self, &linkable, true, &binary);
    substring missing = status ? (substring){0} : find_missing(&binary);
    if (missing.start) {
        substring name = find_spelling(log, missing);
        status =
            fail(SPW_ERROR_SOURCE,
                 "%s: the kernel needs a definition of %.*s, which would otherwise read as zero; "
                 "define it here as `TYPE NAME = VALUE;` outside any class, or make it a parameter",
                 request->path, (int)name.length, name.start);
    }
    text_free(&flags);
    text_free(&binary);
    return status;
}

/* ---- Constant data, which PTX spells as `.b8 name[size] = {1, 2, 3};` */

/* The initialiser leaves out the zeros at its end, and is absent if there is nothing else. */
static spw_status read_array(const char *bracket, size_t item_bytes, text *data) {
    char *at;
    uint64_t bytes = multiply_or_max(strtoull(bracket + 1, &at, 10), item_bytes);
    if (*at != ']' || bytes > GIB)
        return fail(SPW_ERROR_DEVICE, "NVRTC wrote constant data in an unknown form");
    char *room = text_extend(data, bytes);
    if (!room)
        return fail_no_memory();
    memset(room, 0, bytes);
    at += strcspn(at, "{;");
    for (uint64_t i = 0; i < bytes && (*at == '{' || *at == ','); i += item_bytes) {
        uint64_t item = strtoull(at + 1, &at, 10);
        memcpy(room + i, &item, item_bytes);
    }
    return *at == '}' || *at == ';'
               ? SPW_OK
               : fail(SPW_ERROR_DEVICE, "NVRTC wrote constant data in an unknown form");
}

spw_status nvrtc_read_data(const nvrtc *self, const compile_request *request, text *data) {
    /* CONSTANT_DATA must be the start of the symbol, because NVRTC also puts the name of the
     * program's first variable inside the mangled names of variables with internal linkage. */
    static const char name[] = " " CONSTANT_DATA;
    text ptx = {0};
    spw_status status = translate(self, request, true, &ptx);
    for (const char *line = text_string(&ptx); !status && (line = strstr(line, ".global "));) {
        size_t length = strcspn(line, "[;\n");
        if (line[length] == '[' && memmem(line, length, name, strlen(name)))
            status = read_array(line + length, memmem(line, length, "64 ", 3) ? 8 : 1, data);
        line += length;
    }
    text_free(&ptx);
    return status;
}
