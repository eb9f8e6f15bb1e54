/* Compiling CUDA C++ with NVRTC. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/files.h"
#include "device/cuda/cuda.h"

/* The default of NVRTC 12 and 13. NVRTC 11 defaults to a dialect without `constexpr`. */
#define DIALECT "c++17"

enum {
    MOST_OPTIONS = 512
};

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

static void add_option(text *options, const char *prefix, const char *value, size_t length) {
    text_printf(options, "%s%.*s", prefix, (int)length, value);
    text_append(options, "", 1);
}

/* Each option ends with a NUL. */
static void gather_options(const nvrtc *self, const compile_request *request, bool native,
                           text *options) {
    text_printf(options, "-arch=%s_%d", native ? "sm" : "compute", self->target);
    text_append(options, "", 1);
    for (const char *const *dir = request->include_dirs; *dir; dir++)
        add_option(options, "-I", *dir, strlen(*dir));
    nvrtc_add_header_options(self, options);
    bool names_dialect = false;
    for (const char *flag = request->flags; *(flag += strspn(flag, " "));
         flag += strcspn(flag, " ")) {
        add_option(options, "", flag, strcspn(flag, " "));
        names_dialect |= !strncmp(flag, "-std", 4) || !strncmp(flag, "--std", 5);
    }
    if (!names_dialect)
        add_option(options, "-std=", DIALECT, strlen(DIALECT));
}

static spw_status read_log(const nvrtc *self, nvrtc_program program, text *log) {
    size_t bytes = 0;
    int code = self->call.nvrtcGetProgramLogSize(program, &bytes);
    char *room = code || !bytes ? NULL : text_extend(log, bytes);
    if (room)
        code = self->call.nvrtcGetProgramLog(program, room);
    return code ? check(code, "fetching the compiler's log") : text_status(log);
}

static spw_status fail_with_log(const char *log, int code) {
    size_t length = strlen(log);
    while (length && log[length - 1] == '\n')
        length--;
    return length ? fail(SPW_ERROR_SOURCE, "%.*s", (int)length, log)
                  : fail(SPW_ERROR_SOURCE, "nvrtcCompileProgram gave NVRTC error %d", code);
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
    spw_status status = read_log(self, program, log);
    return status || !code ? status : fail_with_log(text_string(log), code);
}

/* The expressions that NVRTC is to mangle, each ended by a NUL. */
static void gather_names(const compile_request *request, text *names) {
    if (request->entry)
        add_option(names, "", request->entry, strlen(request->entry));
    for (size_t i = 0; i < request->variable_count; i++)
        add_option(names, "&", request->variables[i], strlen(request->variables[i]));
}

static spw_status add_names(const nvrtc *self, nvrtc_program program, const text *names) {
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

static spw_status extract_image(const nvrtc *self, nvrtc_program program, bool native,
                                text *binary) {
    size_t bytes = 0;
    int code =
        (native ? self->call.nvrtcGetCUBINSize : self->call.nvrtcGetPTXSize)(program, &bytes);
    char *room = code ? NULL : text_extend(binary, bytes);
    if (room)
        code = (native ? self->call.nvrtcGetCUBIN : self->call.nvrtcGetPTX)(program, room);
    return code ? check(code, "fetching the compiled kernel") : text_status(binary);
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
    gather_names(request, &names);
    status = text_status(&options);
    if (!status)
        status = add_names(self, program, &names);
    if (!status)
        status = run_compiler(self, program, &options, &log);
    if (!status && request->entry && !only_ptx)
        status = nvrtc_require_definitions(self, request, text_string(&log));
    if (!status && request->entry)
        status = extract_names(self, program, &names, binary);
    if (!status && (request->entry || only_ptx))
        status = extract_image(self, program, native, binary);
    text_free(&options);
    text_free(&names);
    text_free(&log);
    self->call.nvrtcDestroyProgram(&program);
    return status;
}

spw_status nvrtc_compile(const nvrtc *self, const compile_request *request, text *binary) {
    return translate(self, request, false, binary);
}

spw_status nvrtc_compile_to_ptx(const nvrtc *self, const compile_request *request, text *ptx) {
    return translate(self, request, true, ptx);
}
