#include "source/clang.h"

#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "access/lexer.h"
#include "base/child.h"
#include "base/files.h"
#include "base/machine.h"
#include "base/sizes.h"

#define VARIABLE "SPILLWAY_CLANG"
#define MOST_SECONDS 30.0

/* ---- Finding clang */

static bool is_program(const char *path) {
    return file_exists(path) && access(path, X_OK) == 0;
}

typedef struct clang_search {
    const char *name;
    char *found; /* has room for PATH_MAX bytes, and is "" until there is a candidate */
    unsigned long rank;
} clang_search;

/* The plain name is the user's or the system's choice, so it outranks every NAME-VERSION. */
static spw_status consider(void *user, const char *path) {
    clang_search *self = user;
    const char *suffix = after_prefix(strrchr(path, '/') + 1, self->name);
    bool is_version = suffix && suffix[0] == '-' && !suffix[1 + strspn(suffix + 1, DIGITS)];
    unsigned long rank = is_version           ? strtoul(suffix + 1, NULL, 10)
                         : suffix && !*suffix ? ULONG_MAX
                                              : 0;
    if (rank > self->rank && is_program(path)) {
        copy_string(self->found, PATH_MAX, path);
        self->rank = rank;
    }
    return SPW_OK;
}

/* Relative folders are left out, so that no program is started from wherever the data lies. */
static spw_status search_path(clang_search *self, bool takes_versions) {
    const char *folders = secure_getenv("PATH");
    spw_status status = SPW_OK;
    for (substring folder = {0}; !status && self->rank != ULONG_MAX &&
                                 next_word(folders ? folders : "/usr/bin", ':', &folder);) {
        char path[PATH_MAX];
        if (folder.start[0] != '/' ||
            !path_fits(snprintf(path, sizeof path, "%.*s/%s", (int)folder.length, folder.start,
                                takes_versions ? "" : self->name)))
            continue;
        status = takes_versions ? paths_visit(path, "clang-[0-9]*", consider, self)
                                : consider(self, path);
    }
    return status;
}

spw_status clang_find(clang *result) {
    const char *chosen = secure_getenv(VARIABLE);
    clang_search search = {chosen ? chosen : "clang", result->path, 0};
    spw_status status = SPW_OK;
    result->path[0] = '\0';
    if (chosen && !*chosen)
        return fail(SPW_ERROR_NO_DEVICE, VARIABLE " is empty, which turns clang off; unset it");
    if (!strchr(search.name, '/'))
        status = search_path(&search, false);
    else if (is_program(search.name))
        copy_string(result->path, sizeof result->path, search.name);
    if (!status && !chosen && !result->path[0])
        status = search_path(&search, true);
    if (status)
        return status;
    struct stat facts;
    if (stat(result->path, &facts) != 0)
        return chosen
                   ? fail(SPW_ERROR_NO_DEVICE,
                          VARIABLE " names %s, which is no program; install clang, and correct or "
                                   "unset the variable",
                          chosen)
                   : fail(SPW_ERROR_NO_DEVICE, "clang was not found; install it, as with `apt "
                                               "install clang`, or set " VARIABLE " to its path");
    (void)snprintf(result->identity, sizeof result->identity, "%s|%lld|%lld|%lld", result->path,
                   (long long)facts.st_size, (long long)facts.st_mtime, (long long)facts.st_ctime);
    return SPW_OK;
}

/* ---- Compiling */

/* What the user's compiler flags say about the meaning of the code. */
typedef struct dialect {
    char standard[32]; /* the flag, or "" */
    bool has_single_constants;
} dialect;

/* OpenCL's other flags only allow or forbid optimisations. A flag of the driver's own, such as
 * -fshort-enums, could change anything. */
static spw_status read_flags(const char *flags, dialect *result) {
    for (substring flag = {0}; next_word(flags, ' ', &flag);) {
        const token word = {.text = flag.start, .length = flag.length};
        if (token_among(&word, "-cl-std=*"))
            (void)snprintf(result->standard, sizeof result->standard, "%.*s", TOKEN_TEXT(&word));
        else if (token_is(&word, "-cl-single-precision-constant"))
            result->has_single_constants = true;
        else if (flag.length && !token_among(&word, "-cl-* -w -W* -g -O*"))
            return fail(SPW_ERROR_SOURCE,
                        "clang cannot tell what the compiler flag %.*s does on the device",
                        TOKEN_TEXT(&word));
    }
    return SPW_OK;
}

static substring line_around(const char *string, const char *at) {
    while (at > string && at[-1] != '\n')
        at--;
    return (substring){at, strcspn(at, "\n")};
}

/* A process that ignores SIGCHLD learns no exit status, so the log and the output count too. */
static spw_status judge(const clang *self, const child_end *end, const char *log, const char *ptx) {
    const char *error = strstr(log, ": error: ");
    substring line = line_around(log, error ? error : log);
    if (end->timed_out)
        return fail(SPW_ERROR_DEVICE, "%s gave no answer in %g s", self->path, MOST_SECONDS);
    if (end->signal)
        return fail(SPW_ERROR_DEVICE, "%s crashed (%s)", self->path, strsignal(end->signal));
    if (error)
        return fail(SPW_ERROR_SOURCE, "%s does not compile it (%.*s)", self->path, (int)line.length,
                    line.start);
    if (end->code || strstr(log, "error: ") || !strstr(ptx, ".entry "))
        return fail(SPW_ERROR_DEVICE,
                    "%s gave no PTX%s%.*s%s; install a clang that has the NVPTX target", self->path,
                    line.length ? " (" : "", (int)line.length, line.start, line.length ? ")" : "");
    return SPW_OK;
}

static spw_status run(const clang *self, const device_facts *device, const char *code,
                      const char *standard, bool has_single_constants, text *ptx) {
    // clang-format off
    const char *const words[] = {
        self->path, "-x", "cl", standard, "-target", "nvptx64-nvidia-nvcl", "-S", "-o", "-", "-",
        "-w", "-fno-crash-diagnostics",
        /* Loops that stay as they were written give the tightest ranges. */
        "-O2", "-fno-unroll-loops", "-fno-vectorize", "-fno-slp-vectorize",
        /* By C99's rules, a function that is only `inline` would have no body in the PTX. */
        "-fgnu89-inline",
        /* The PTX is cached, so it must not name the current folder. */
        "-gline-directives-only", "-Xclang", "-fdebug-compilation-dir", "-Xclang", ".",
        /* Built-in functions stay calls, so it does not matter which of them NVIDIA has. Without
         * doubles, though, a literal such as 0.1 is a float. */
        "-Xclang", device->info.doubles ? "-cl-ext=+all" : "-cl-ext=+all,-cl_khr_fp64,-__opencl_c_fp64",
        has_single_constants ? "-cl-single-precision-constant" : NULL, NULL};
    // clang-format on
    text output = {0}, log = {0};
    child_end end;
    spw_status status = child_filter(words, MOST_SECONDS, code, &output, &log, &end);
    if (!status)
        status = judge(self, &end, text_string(&log), text_string(&output));
    if (!status)
        text_append(ptx, output.bytes, output.length);
    text_free(&output);
    text_free(&log);
    return status ? status : text_status(ptx);
}

spw_status clang_compile(const clang *self, const device_facts *device,
                         const compile_request *request, text *ptx) {
    if (device->info.address_bits != 64 || device->is_big_endian)
        return fail(SPW_ERROR_SOURCE, "clang's PTX cannot stand for a device that %s",
                    device->is_big_endian ? "is big-endian" : "lacks 64-bit addresses");
    dialect asked = {0};
    spw_status status = read_flags(request->flags, &asked);
    if (status)
        return status;
    status =
        run(self, device, request->source, asked.standard[0] ? asked.standard : "-cl-std=CL1.2",
            asked.has_single_constants, ptx);
    /* Drivers offer later built-in functions unasked, and OpenCL C 3.0 makes them depend on the
     * target. Version 2.0 has them all, and code that is valid in two versions means the same in
     * both. */
    if (status == SPW_ERROR_SOURCE && !strstr(asked.standard, "++"))
        status =
            run(self, device, request->source, "-cl-std=CL2.0", asked.has_single_constants, ptx);
    return status;
}
