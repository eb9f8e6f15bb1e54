#include "device/cuda/nvrtc.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/files.h"
#include "base/machine.h"
#include "ptx/ptx.h"

#define VARIABLE "SPILLWAY_NVRTC_LIBRARY"
/* The default of NVRTC 12 and 13. NVRTC 11 defaults to a dialect without `constexpr`. */
#define DIALECT "c++17"

enum {
    MOST_OPTIONS = 512,
    MOST_ARCHITECTURES = 128,
    OLDEST_CARD_OF_CUDA_12 = 50
};

/* ---- Finding the machine's libraries and their headers, and choosing the library for a card */

/* The newest release comes first. `from_pip` is relative to a folder of Python packages. */
static const struct release {
    int major;
    const char *soname, *in_toolkit, *from_pip;
} releases[] = {
    {13, "libnvrtc.so.13", "cuda-13*/lib64/libnvrtc.so.13", "nvidia/cu13/lib/libnvrtc.so.13"},
    {12, "libnvrtc.so.12", "cuda-12*/lib64/libnvrtc.so.12", "nvidia/cuda_nvrtc/lib/libnvrtc.so.12"},
    {11, "libnvrtc.so.11.2", "cuda-11*/lib64/libnvrtc.so.11.2",
     "nvidia/cuda_nvrtc/lib/libnvrtc.so.11.2"},
};

/* These are relative to the library's folder. A toolkit and pip's CUDA 13 keep all headers
 * together; pip's CUDA 11 and 12 have a folder for each package. */
static const char *const header_folders[] = {
    "../include",
    "../include/cccl",
    "../../cuda_runtime/include",
    "../../cuda_cccl/include",
    "../../cuda_nvcc/include",
    "../../curand/include",
};

/* NVRTC does not look for headers such as cuda_fp16.h by itself. Each option ends with a NUL. */
static void add_header_options(const nvrtc *self, text *options) {
    char folder[PATH_MAX];
    for (size_t i = 0; i < COUNT_OF(header_folders); i++)
        if (path_beside(self->path, header_folders[i], folder) && directory_exists(folder))
            text_printf(options, "-I%s%c", folder, '\0');
}

static bool has_header(const nvrtc *self, const char *name) {
    char relative[128], path[PATH_MAX];
    for (size_t i = 0; i < COUNT_OF(header_folders); i++) {
        (void)snprintf(relative, sizeof relative, "%s/%s", header_folders[i], name);
        if (path_beside(self->path, relative, path) && file_exists(path))
            return true;
    }
    return false;
}

/* Installing PyTorch brings NVRTC without libcu++, which must not displace a whole toolkit. */
static bool has_all_headers(const nvrtc *self) {
    return has_header(self, "cuda_fp16.h") && has_header(self, "cuda/std/type_traits");
}

static spw_status find_target(nvrtc *self) {
    int count = 0, known[MOST_ARCHITECTURES];
    if (self->call.nvrtcGetNumSupportedArchs(&count) || count > MOST_ARCHITECTURES ||
        self->call.nvrtcGetSupportedArchs(known))
        return fail(SPW_ERROR_NO_DEVICE, "%s does not say which GPUs it supports", self->path);
    for (int i = 0; i < count; i++)
        if (known[i] <= self->architecture && known[i] > self->target)
            self->target = known[i];
    return SPW_OK;
}

/* A driver loads machine code from any NVRTC of its own major version, but no PTX that is newer
 * than the driver itself. A card that is newer than NVRTC gets PTX. */
static nvrtc_fit judge(const nvrtc *self) {
    if (self->architecture && !self->target)
        return NVRTC_TOO_NEW_FOR_CARD;
    bool is_too_new = self->target == self->architecture
                          ? self->version / 1000 > self->driver / 1000
                          : self->version > self->driver;
    return self->driver && is_too_new ? NVRTC_TOO_NEW_FOR_DRIVER : NVRTC_FITS;
}

static spw_status load(const char *name, nvrtc *self) {
#define SYMBOL(name, ...) {#name, offsetof(nvrtc_functions, name), false},
    static const library_symbol symbols[] = {NVRTC_FUNCTIONS(SYMBOL)};
#undef SYMBOL
    const char *const names[] = {name, NULL};
    spw_status status = library_load(VARIABLE, names, symbols, COUNT_OF(symbols), &self->call);
    if (status)
        return status;
    int major = 0, minor = 0;
    self->path = library_path(&self->call, offsetof(nvrtc_functions, nvrtcVersion));
    if (!self->path || self->call.nvrtcVersion(&major, &minor))
        return fail(SPW_ERROR_NO_DEVICE, "%s does not tell its version", name);
    self->version = 1000 * major + 10 * minor;
    status = self->architecture ? find_target(self) : SPW_OK;
    self->fit = judge(self);
    return status;
}

/* Of two libraries that are too new, the older is the likelier to work. */
static bool is_better(const nvrtc *one, const nvrtc *other) {
    if (one->fit != other->fit)
        return one->fit > other->fit;
    if (one->fit != NVRTC_FITS)
        return one->version < other->version;
    bool is_complete = has_all_headers(one);
    return is_complete == has_all_headers(other) ? one->version > other->version : is_complete;
}

typedef struct nvrtc_search {
    nvrtc best;
    failure first_failure;
    const struct release *release;
} nvrtc_search;

static spw_status consider(void *user, const char *name) {
    nvrtc_search *self = user;
    nvrtc found = {.architecture = self->best.architecture, .driver = self->best.driver};
    spw_status status = load(name, &found);
    failure_keep(&self->first_failure, status);
    if (!status && (!self->best.path || is_better(&found, &self->best)))
        self->best = found;
    return SPW_OK;
}

static spw_status search_packages(void *user, const char *folder) {
    return paths_visit(folder, ((nvrtc_search *)user)->release->from_pip, consider, user);
}

/* The first library to be loaded hides those of its soname that are on the library path. */
static spw_status consider_if_complete(void *user, const char *path) {
    return has_all_headers(&(nvrtc){.path = path}) ? consider(user, path) : SPW_OK;
}

/* Newer conda packages lay a toolkit out below `targets`, and have only links in `lib`. The headers
 * are found from the path by which the library is first loaded, so `targets` comes first. */
static spw_status search_conda(nvrtc_search *self, folder_visitor visit) {
    static const char *const folders[] = {"targets/*/lib", "lib"};
    char prefix[PATH_MAX], pattern[64];
    if (!conda_environment(prefix))
        return SPW_OK;
    spw_status status = SPW_OK;
    for (size_t i = 0; !status && i < COUNT_OF(folders); i++) {
        (void)snprintf(pattern, sizeof pattern, "%s/%s", folders[i], self->release->soname);
        status = paths_visit(prefix, pattern, visit, self);
    }
    return status;
}

/* A library stays loaded for good, and answers for its soname to the rest of the program too. So
 * older releases are loaded only while they could still be chosen. */
static spw_status search_everywhere(nvrtc_search *self) {
    static const char *const defaults[] = {"libnvrtc.so", "/usr/local/cuda/lib64/libnvrtc.so"};
    spw_status status = SPW_OK;
    for (size_t i = 0; !status && i < COUNT_OF(defaults); i++)
        status = consider(self, defaults[i]);
    for (size_t i = 0; !status && i < COUNT_OF(releases); i++) {
        const nvrtc *best = &self->best;
        self->release = &releases[i];
        if (best->fit == NVRTC_FITS && best->version / 1000 > releases[i].major &&
            has_all_headers(best))
            break;
        status = search_conda(self, consider_if_complete);
        if (!status)
            status = consider(self, releases[i].soname);
        if (!status)
            status = search_conda(self, consider);
        if (!status)
            status = paths_visit("/usr/local", releases[i].in_toolkit, consider, self);
        if (!status)
            status = python_folders_visit(search_packages, self);
    }
    return status;
}

spw_status nvrtc_choose(int architecture, int driver, nvrtc *chosen) {
    nvrtc_search self = {.best = {.architecture = architecture, .driver = driver}};
    const char *named = system_variable(VARIABLE);
    spw_status status = named ? consider(&self, named) : search_everywhere(&self);
    if (!status && !self.best.path && failure_repeat(&self.first_failure))
        status = fail(SPW_ERROR_NO_DEVICE, "CUDA kernels need NVRTC 11.2 or later (%s)",
                      current_message());
    failure_clear(&self.first_failure);
    *chosen = self.best;
    return status;
}

spw_status nvrtc_require_fit(const nvrtc *self) {
    int major = self->version / 1000, minor = self->version % 1000 / 10;
    if (self->fit == NVRTC_TOO_NEW_FOR_CARD)
        return fail(SPW_ERROR_NO_DEVICE, "NVRTC %d.%d no longer supports compute capability %d.%d",
                    major, minor, self->architecture / 10, self->architecture % 10);
    if (self->fit == NVRTC_TOO_NEW_FOR_DRIVER)
        return fail(SPW_ERROR_NO_DEVICE,
                    "the driver (CUDA %d.%d) is older than NVRTC %d.%d, and may refuse its code",
                    self->driver / 1000, self->driver % 1000 / 10, major, minor);
    return SPW_OK;
}

void nvrtc_advise(const nvrtc *self, char *advice, size_t capacity) {
    bool needs_11 = (self->architecture && self->architecture < OLDEST_CARD_OF_CUDA_12) ||
                    (self->driver && self->driver < 12000);
    (void)snprintf(advice, capacity, "%sinstall %s, such as pip's nvidia-cuda-nvrtc-cu%d, %s",
                   self->fit == NVRTC_TOO_NEW_FOR_DRIVER ? "update the NVIDIA driver; or " : "",
                   self->path ? "an older NVRTC" : "NVRTC", needs_11 ? 11 : 12,
                   system_variable(VARIABLE) ? "and unset " VARIABLE
                                             : "or set " VARIABLE " to the library");
}

spw_status nvrtc_fail_with_advice(const nvrtc *self) {
    char advice[256];
    nvrtc_advise(self, advice, sizeof advice);
    return fail(SPW_ERROR_NO_DEVICE, "%s; %s", current_message(), advice);
}

/* ---- Compiling */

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
    add_header_options(self, options);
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
    const char *message = text_string(log);
    size_t length = strlen(message);
    while (length && message[length - 1] == '\n')
        length--;
    return length ? fail(SPW_ERROR_SOURCE, "%.*s", (int)length, message)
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

/* Code for a debugger keeps every variable in memory, which hides the indices from the analysis. */
spw_status nvrtc_compile_ptx(const nvrtc *self, const compile_request *request, text *symbols,
                             text *ptx) {
    text flags = {0}, binary = {0};
    text_printf(&flags, "-lineinfo");
    copy_flags_except(request->flags, "-G --device-debug -lineinfo --generate-line-info", &flags);
    compile_request with_lines = *request;
    with_lines.flags = text_string(&flags);
    spw_status status =
        flags.failed ? fail_no_memory() : translate(self, &with_lines, true, &binary);
    size_t image_at = cuda_image_offset(strlen(text_string(&binary)));
    if (!status && (image_at >= binary.length || !strstr(binary.bytes + image_at, ".entry ")))
        status = fail(SPW_ERROR_SOURCE, "NVRTC gave no PTX");
    if (!status) {
        text_printf(symbols, "%s", binary.bytes);
        text_printf(ptx, "%s", binary.bytes + image_at);
    }
    text_free(&flags);
    text_free(&binary);
    return !status && (symbols->failed || ptx->failed) ? fail_no_memory() : status;
}

/* PTX that cannot be read is no fault of the user's source. */
static spw_status read_declarations(const char *ptx, size_t length, ptx_module *module) {
    spw_status status = ptx_read_declarations(ptx, length, module);
    return status == SPW_ERROR_SOURCE
               ? fail(SPW_ERROR_DEVICE, "cannot read what NVRTC wrote: %s", current_message())
               : status;
}

/* ---- Variables that a kernel uses and nothing defines
 *
 * NVRTC fills such variables with zeros and only warns. It warns of unused ones too, so a second
 * compilation, as if for a linker, tells which ones the kernel needs. */

static const char warning_start[] = "extern declaration of the entity ";
static const char warning_end[] = " is treated as a static definition";

static bool is_listed(const char *names, substring symbol) {
    for (substring name = {0}; next_word(names, ' ', &name);)
        if (same_substring(name, symbol))
            return true;
    return false;
}

/* The variables that the binary names are bound like parameters, so they need no definition. */
static spw_status find_missing(const text *binary, substring *missing) {
    const char *names = text_string(binary);
    size_t offset = cuda_image_offset(strlen(names));
    ptx_module module;
    spw_status status = read_declarations(names + offset, binary->length - offset, &module);
    for (size_t i = 0; !status && !missing->start && i < module.variable_count; i++) {
        const ptx_variable *variable = &module.variables[i];
        bool is_data = variable->space == PTX_SPACE_GLOBAL || variable->space == PTX_SPACE_CONST;
        if (variable->is_extern && is_data && !is_listed(names, variable->name))
            *missing = variable->name;
    }
    ptx_finish(&module);
    return status;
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
    substring missing = {0};
    if (!status)
        status = find_missing(&binary, &missing);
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

/* ---- Constant data */

/* CONSTANT_DATA must be the start of the symbol, because NVRTC also puts the name of the program's
 * first variable inside the mangled names of variables with internal linkage. */
static bool is_constant_data(const ptx_variable *variable) {
    substring start = {variable->name.start, min_u64(variable->name.length, strlen(CONSTANT_DATA))};
    return variable->space == PTX_SPACE_GLOBAL && substring_is(start, CONSTANT_DATA);
}

static spw_status append_value(const ptx_module *module, const ptx_variable *variable, text *data) {
    if (variable->holds_addresses || variable->bytes > GIB)
        return fail(SPW_ERROR_DEVICE, "NVRTC wrote constant data in an unknown form");
    char *room = text_extend(data, variable->bytes);
    if (!room)
        return fail_no_memory();
    memset(room, 0, variable->bytes);
    memcpy(room, text_string(&module->data) + variable->initial.first, variable->initial.count);
    return SPW_OK;
}

spw_status nvrtc_read_data(const nvrtc *self, const compile_request *request, text *data) {
    text ptx = {0};
    ptx_module module = {0};
    spw_status status = translate(self, request, true, &ptx);
    if (!status)
        status = read_declarations(text_string(&ptx), ptx.length, &module);
    for (size_t i = 0; !status && i < module.variable_count; i++)
        if (is_constant_data(&module.variables[i]))
            status = append_value(&module, &module.variables[i], data);
    ptx_finish(&module);
    text_free(&ptx);
    return status;
}
