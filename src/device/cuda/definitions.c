/* Variables that a kernel uses and nothing defines. NVRTC fills them with zeros and only warns. It
 * warns of unused ones too, so a second compilation, as if for a linker, says which are needed. */
#include <string.h>

#include "device/cuda/cuda.h"

static const char warning_start[] = "extern declaration of the entity ";
static const char warning_end[] = " is treated as a static definition";

typedef struct span {
    const char *start;
    size_t length;
} span;

/* Such as `a` of `.extern .const .align 4 .b8 a[8];`. */
static span declared_symbol(const char *line) {
    const char *end = line + strcspn(line, "[;\n"), *start = end;
    while (start > line && start[-1] != ' ')
        start--;
    return (span){start, (size_t)(end - start)};
}

static bool is_listed(const char *names, span symbol) {
    for (; *(names += strspn(names, " ")); names += strcspn(names, " "))
        if (strcspn(names, " ") == symbol.length && !memcmp(names, symbol.start, symbol.length))
            return true;
    return false;
}

/* The variables that the binary names are bound like parameters, so they need no definition. */
static span find_missing(const text *binary) {
    const char *names = binary->bytes, *line = names + cuda_image_offset(strlen(names));
    while ((line = strstr(line, "\n.extern ")) != NULL) {
        line += strlen("\n.extern ");
        bool is_variable = !strncmp(line, ".global ", strlen(".global ")) ||
                           !strncmp(line, ".const ", strlen(".const "));
        if (is_variable && !is_listed(names, declared_symbol(line)))
            return declared_symbol(line);
    }
    return (span){0};
}

/* The symbol of `a` is a, and that of `S::a` ends in 1aE. */
static bool is_symbol_of(span symbol, span entity) {
    const char *end = entity.start + entity.length,
               *colon = memrchr(entity.start, ':', entity.length);
    if (!colon)
        return symbol.length == entity.length && !memcmp(symbol.start, entity.start, entity.length);
    size_t length = (size_t)(end - colon) - 1;
    return symbol.length > length &&
           !memcmp(symbol.start + symbol.length - 1 - length, colon + 1, length);
}

/* The symbol as the log's warning spells it, or as it is. */
static span find_spelling(const char *log, span symbol) {
    while ((log = strstr(log, warning_start)) != NULL) {
        log += strlen(warning_start);
        const char *end = strstr(log, warning_end);
        if (end && is_symbol_of(symbol, (span){log, (size_t)(end - log)}))
            return (span){log, (size_t)(end - log)};
    }
    return symbol;
}

static spw_status refuse(const char *path, span name) {
    return fail(SPW_ERROR_SOURCE,
                "%s: the kernel needs a definition of %.*s, which would otherwise read as zero; "
                "define it here as `TYPE NAME = VALUE;` outside any class, or make it a parameter",
                path, (int)name.length, name.start);
}

spw_status nvrtc_require_definitions(const nvrtc *self, const compile_request *request,
                                     const char *log) {
    if (!strstr(log, warning_end))
        return SPW_OK;
    text flags = {0}, binary = {0};
    text_printf(&flags, "%s -rdc=true", request->flags);
    compile_request linkable = *request;
    linkable.flags = text_string(&flags);
    spw_status status = text_status(&flags);
    if (!status)
        status = nvrtc_compile_to_ptx(self, &linkable, &binary);
    span missing = status ? (span){0} : find_missing(&binary);
    if (missing.start)
        status = refuse(request->path, find_spelling(log, missing));
    text_free(&flags);
    text_free(&binary);
    return status;
}
