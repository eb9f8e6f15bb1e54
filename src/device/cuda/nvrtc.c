/* Compiling CUDA C++ with NVRTC. */
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/files.h"
#include "base/sizes.h"
#include "base/system.h"
#include "device/cuda/cuda.h"

typedef struct nvrtc_program *nvrtc_program;

#define NVRTC_FUNCTIONS(X)                                                                         \
    X(nvrtcVersion, int *, int *)                                                                  \
    X(nvrtcGetNumSupportedArchs, int *)                                                            \
    X(nvrtcGetSupportedArchs, int *)                                                               \
    X(nvrtcCreateProgram, nvrtc_program *, const char *, const char *, int, const char *const *,   \
      const char *const *)                                                                         \
    X(nvrtcDestroyProgram, nvrtc_program *)                                                        \
    X(nvrtcAddNameExpression, nvrtc_program, const char *)                                         \
    X(nvrtcCompileProgram, nvrtc_program, int, const char *const *)                                \
    X(nvrtcGetProgramLogSize, nvrtc_program, size_t *)                                             \
    X(nvrtcGetProgramLog, nvrtc_program, char *)                                                   \
    X(nvrtcGetLoweredName, nvrtc_program, const char *, const char **)                             \
    X(nvrtcGetCUBINSize, nvrtc_program, size_t *)                                                  \
    X(nvrtcGetCUBIN, nvrtc_program, char *)                                                        \
    X(nvrtcGetPTXSize, nvrtc_program, size_t *)                                                    \
    X(nvrtcGetPTX, nvrtc_program, char *)

typedef struct nvrtc_functions {
#define DECLARE(name, ...) int (*(name))(__VA_ARGS__);
    NVRTC_FUNCTIONS(DECLARE)
#undef DECLARE
} nvrtc_functions;

enum {
    MOST_OPTIONS = 512,
    MOST_ARCHITECTURES = 128
};

static nvrtc_functions nvrtc;
static failure load_failure;

static void load_once(void) {
#define SYMBOL(name, ...) {#name, offsetof(nvrtc_functions, name)},
    static const library_symbol symbols[] = {NVRTC_FUNCTIONS(SYMBOL)};
#undef SYMBOL
    static const char *const names[] = {"libnvrtc.so",
                                        "libnvrtc.so.13",
                                        "libnvrtc.so.12",
                                        "libnvrtc.so.11.2",
                                        "/usr/local/cuda/lib64/libnvrtc.so",
                                        NULL};
    if (library_load("SPILLWAY_NVRTC_LIBRARY", names, symbols, COUNT_OF(symbols), &nvrtc))
        failure_keep(&load_failure,
                     fail(SPW_ERROR_NO_DEVICE,
                          "CUDA kernels need NVRTC 11.2 or later (%s); install the CUDA toolkit, "
                          "or set SPILLWAY_NVRTC_LIBRARY to the library",
                          spw_error_message()));
}

static spw_status load(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, load_once);
    return failure_repeat(&load_failure);
}

static spw_status check(int code, const char *call) {
    return code ? fail(SPW_ERROR_DEVICE, "%s gave NVRTC error %d", call, code) : SPW_OK;
}

spw_status nvrtc_version(int *major, int *minor) {
    spw_status status = load();
    return status ? status : check(nvrtc.nvrtcVersion(major, minor), "nvrtcVersion");
}

spw_status nvrtc_describe(char *description, size_t capacity) {
    int major = 0, minor = 0;
    spw_status status = nvrtc_version(&major, &minor);
    if (status)
        return status;
    /* Only the library's real name has the patch level. */
    const char *path = library_path(&nvrtc, offsetof(nvrtc_functions, nvrtcVersion));
    char *resolved = path ? path_resolve(path) : NULL;
    (void)snprintf(description, capacity, "NVRTC %d.%d %s", major, minor, resolved ? resolved : "");
    free(resolved);
    return SPW_OK;
}

/* The newest architecture that NVRTC knows and the device runs. */
static spw_status find_target(int architecture, int *target) {
    int count = 0, known[MOST_ARCHITECTURES];
    if (nvrtc.nvrtcGetNumSupportedArchs(&count) || count > MOST_ARCHITECTURES ||
        nvrtc.nvrtcGetSupportedArchs(known))
        return fail(SPW_ERROR_DEVICE, "NVRTC does not say which GPUs it supports");
    *target = 0;
    for (int i = 0; i < count; i++)
        if (known[i] <= architecture && known[i] > *target)
            *target = known[i];
    return *target ? SPW_OK
                   : fail(SPW_ERROR_NO_DEVICE,
                          "this NVRTC no longer supports compute capability %d.%d; set "
                          "SPILLWAY_NVRTC_LIBRARY to an older one",
                          architecture / 10, architecture % 10);
}

static void add_option(text *options, const char *prefix, const char *value, size_t length) {
    text_printf(options, "%s%.*s", prefix, (int)length, value);
    text_append(options, "", 1);
}

/* NVRTC does not look for headers such as cuda_fp16.h by itself. */
static void add_toolkit_headers(text *options) {
    static const char *const folders[] = {"/../include", "/../include/cccl"};
    const char *library = library_path(&nvrtc, offsetof(nvrtc_functions, nvrtcVersion));
    for (size_t i = 0; library && i < COUNT_OF(folders); i++) {
        text folder = {0};
        path_directory(library, &folder);
        text_printf(&folder, "%s", folders[i]);
        if (directory_exists(text_string(&folder)))
            add_option(options, "-I", folder.bytes, folder.length);
        options->failed |= folder.failed;
        text_free(&folder);
    }
}

/* Each option ends with a NUL. */
static void gather_options(const compile_request *request, int target, bool native, text *options) {
    text_printf(options, "-arch=%s_%d", native ? "sm" : "compute", target);
    text_append(options, "", 1);
    for (const char *const *dir = request->include_dirs; *dir; dir++)
        add_option(options, "-I", *dir, strlen(*dir));
    add_toolkit_headers(options);
    for (const char *flag = request->flags; *(flag += strspn(flag, " "));
         flag += strcspn(flag, " "))
        add_option(options, "", flag, strcspn(flag, " "));
}

static spw_status read_log(nvrtc_program program, text *log) {
    size_t bytes = 0;
    int code = nvrtc.nvrtcGetProgramLogSize(program, &bytes);
    char *room = code || !bytes ? NULL : text_extend(log, bytes);
    if (room)
        code = nvrtc.nvrtcGetProgramLog(program, room);
    return code ? check(code, "fetching the compiler's log") : text_status(log);
}

static spw_status fail_with_log(const char *log, int code) {
    size_t length = strlen(log);
    while (length && log[length - 1] == '\n')
        length--;
    return length ? fail(SPW_ERROR_SOURCE, "%.*s", (int)length, log)
                  : fail(SPW_ERROR_SOURCE, "nvrtcCompileProgram gave NVRTC error %d", code);
}

static spw_status run_compiler(nvrtc_program program, const text *options, text *log) {
    const char *list[MOST_OPTIONS];
    int count = 0;
    for (size_t at = 0; at < options->length; at += strlen(options->bytes + at) + 1) {
        if (count == MOST_OPTIONS)
            return fail(SPW_ERROR_ARGUMENT, "more than %d compiler options", MOST_OPTIONS);
        list[count++] = options->bytes + at;
    }
    int code = nvrtc.nvrtcCompileProgram(program, count, list);
    spw_status status = read_log(program, log);
    return status || !code ? status : fail_with_log(text_string(log), code);
}

/* The expressions that NVRTC is to mangle, each ended by a NUL. */
static void gather_names(const compile_request *request, text *names) {
    if (request->entry)
        add_option(names, "", request->entry, strlen(request->entry));
    for (size_t i = 0; i < request->variable_count; i++)
        add_option(names, "&", request->variables[i], strlen(request->variables[i]));
}

static spw_status add_names(nvrtc_program program, const text *names) {
    spw_status status = text_status(names);
    for (size_t at = 0; !status && at < names->length; at += strlen(names->bytes + at) + 1)
        status = check(nvrtc.nvrtcAddNameExpression(program, names->bytes + at),
                       "nvrtcAddNameExpression");
    return status;
}

static spw_status extract_names(nvrtc_program program, const text *names, text *binary) {
    size_t start = binary->length;
    for (size_t at = 0; at < names->length; at += strlen(names->bytes + at) + 1) {
        const char *mangled = "";
        int code = nvrtc.nvrtcGetLoweredName(program, names->bytes + at, &mangled);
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

static spw_status extract_image(nvrtc_program program, bool native, text *binary) {
    size_t bytes = 0;
    int code = (native ? nvrtc.nvrtcGetCUBINSize : nvrtc.nvrtcGetPTXSize)(program, &bytes);
    char *room = code ? NULL : text_extend(binary, bytes);
    if (room)
        code = (native ? nvrtc.nvrtcGetCUBIN : nvrtc.nvrtcGetPTX)(program, room);
    return code ? check(code, "fetching the compiled kernel") : text_status(binary);
}

static spw_status translate(int architecture, const compile_request *request, bool only_ptx,
                            text *binary) {
    int target = 0;
    nvrtc_program program;
    spw_status status = load();
    if (!status)
        status = find_target(architecture, &target);
    if (!status)
        status =
            check(nvrtc.nvrtcCreateProgram(&program, request->source, request->path, 0, NULL, NULL),
                  "nvrtcCreateProgram");
    if (status)
        return status;
    /* Machine code loads even on a driver older than NVRTC; PTX serves a GPU newer than it. */
    bool native = target == architecture && !only_ptx;
    text options = {0}, names = {0}, log = {0};
    gather_options(request, target, native, &options);
    gather_names(request, &names);
    status = text_status(&options);
    if (!status)
        status = add_names(program, &names);
    if (!status)
        status = run_compiler(program, &options, &log);
    if (!status && request->entry && !only_ptx)
        status = nvrtc_require_definitions(architecture, request, text_string(&log));
    if (!status && request->entry)
        status = extract_names(program, &names, binary);
    if (!status && (request->entry || only_ptx))
        status = extract_image(program, native, binary);
    text_free(&options);
    text_free(&names);
    text_free(&log);
    nvrtc.nvrtcDestroyProgram(&program);
    return status;
}

spw_status nvrtc_compile(int architecture, const compile_request *request, text *binary) {
    return translate(architecture, request, false, binary);
}

spw_status nvrtc_compile_to_ptx(int architecture, const compile_request *request, text *ptx) {
    return translate(architecture, request, true, ptx);
}
