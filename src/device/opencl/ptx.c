/* PTX from NVIDIA's OpenCL, whose program binaries are PTX text. */
#include <stdlib.h>
#include <string.h>

#include "device/opencl/opencl.h"

/* ---- Line information. NVIDIA's compiler ignores #line in its messages. Where it does so in the
 * PTX too, each `.loc` counts the lines of the text that the compiler was given. */

/* The lines from `first_line` on, of the text that the compiler was given, start at `line` of a
 * user's file. */
typedef struct line_mark {
    unsigned long first_line, line;
    substring file; /* with its quotes */
} line_mark;

typedef struct line_marks {
    line_mark *items;
    size_t count, capacity;
} line_marks;

static const char *next_line(const char *at) {
    at += strcspn(at, "\n");
    return *at ? at + 1 : at;
}

/* What follows the directive, if the line holds that directive, and otherwise NULL. */
static const char *operands_of(const char *line, const char *directive) {
    const char *rest = after_prefix(line + strspn(line, " \t"), directive);
    return rest && (*rest == ' ' || *rest == '\t') ? rest : NULL;
}

static spw_status find_marks(const char *source, line_marks *marks) {
    unsigned long number = 1;
    for (const char *line = source; *line; line = next_line(line), number++) {
        const char *operands = operands_of(line, "#line");
        char *rest = NULL;
        unsigned long target = operands ? strtoul(operands, &rest, 10) : 0;
        if (target && starts_with(rest, " \"") &&
            !APPEND(marks->items, marks->count, marks->capacity,
                    (line_mark){number + 1, target, {rest + 1, strcspn(rest + 1, "\r\n")}}))
            return fail_no_memory();
    }
    return SPW_OK;
}

/* The last mark that starts at or before the line, or NULL. */
static const line_mark *mark_for(const line_marks *marks, unsigned long line) {
    size_t low = 0, high = marks->count;
    while (low < high) {
        size_t middle = low + (high - low) / 2;
        if (marks->items[middle].first_line <= line)
            low = middle + 1;
        else
            high = middle;
    }
    return low ? &marks->items[low - 1] : NULL;
}

/* Whether a `.file` ends with the name of a marked file. The compiler may have added a folder. */
static bool names_marked_file(const char *line, const line_marks *marks) {
    size_t length = strcspn(line, "\n");
    for (const line_mark *each = marks->items; each < marks->items + marks->count; each++) {
        const char *slash = memrchr(each->file.start, '/', each->file.length);
        const char *name = (slash ? slash : each->file.start) + 1;
        if (memmem(line, length, name, each->file.length - (size_t)(name - each->file.start)))
            return true;
    }
    return false;
}

/* Returns the number by which the PTX knows the whole text, or 0 if the compiler has followed #line
 * or has given no lines. A kernel's first `.loc` is its own head. */
static unsigned long find_text_file(const char *ptx, const line_marks *marks,
                                    unsigned long *last_file) {
    unsigned long found = 0;
    const char *kernel = strstr(ptx, ".entry ");
    for (const char *line = ptx, *operands; *line; line = next_line(line)) {
        if ((operands = operands_of(line, ".file")) != NULL) {
            if (names_marked_file(line, marks))
                return 0;
            *last_file = max_u64(*last_file, strtoul(operands, NULL, 10));
        } else if (!found && kernel && line > kernel && (operands = operands_of(line, ".loc"))) {
            found = strtoul(operands, NULL, 10);
        }
    }
    return found;
}

spw_status opencl_restore_lines(const char *source, const char *ptx, text *restored) {
    line_marks marks = {0};
    unsigned long last_file = 0;
    spw_status status = find_marks(source, &marks);
    unsigned long text_file = !status && marks.count ? find_text_file(ptx, &marks, &last_file) : 0;
    const char *copied = ptx;
    for (const char *line = ptx; text_file && *line; line = next_line(line)) {
        /* A second place may follow, as in `.loc 2 9 1, function_name f, inlined_at 1 40 5`. */
        for (const char *place = operands_of(line, ".loc"); place;) {
            char *rest;
            unsigned long file = strtoul(place, &rest, 10), number = strtoul(rest, &rest, 10);
            const line_mark *mark = file == text_file ? mark_for(&marks, number) : NULL;
            if (mark) {
                text_append(restored, copied, (size_t)(place - copied));
                text_printf(restored, " %lu %lu",
                            last_file + 1 + (unsigned long)(mark - marks.items),
                            mark->line + (number - mark->first_line));
                copied = rest;
            }
            static const char call[] = " inlined_at";
            place = memmem(rest, strcspn(rest, "\n"), call, strlen(call));
            place = place ? place + strlen(call) : NULL;
        }
    }
    text_append(restored, copied, strlen(copied));
    for (size_t i = 0; text_file && i < marks.count; i++)
        text_printf(restored, "\n.file %lu %.*s\n", last_file + 1 + i,
                    (int)marks.items[i].file.length, marks.items[i].file.start);
    free(marks.items);
    return status ? status : text_status(restored);
}

/* ---- Compiling */

/* The driver may end the text with NULs. */
static bool is_ptx(const text *binary) {
    const char *string = text_string(binary);
    return strstr(string, "\n.version ") && strstr(string, "\n.address_size 64") &&
           strstr(string, ".entry ");
}

/* Unoptimised code keeps every variable in memory, which hides the indices from the analysis. */
static spw_status compile_with(device *self, const compile_request *request, const char *option,
                               text *binary) {
    text flags = {0};
    text_printf(&flags, "%s", option);
    copy_flags_except(request->flags, "-cl-opt-disable -g", &flags);
    compile_request changed = *request;
    changed.flags = text_string(&flags);
    spw_status status = flags.failed ? fail_no_memory() : opencl_compile(self, &changed, binary);
    text_free(&flags);
    return status;
}

spw_status opencl_compile_ptx(device *self, const compile_request *request, text *symbols,
                              text *ptx) {
    text binary = {0};
    spw_status status = compile_with(self, request, "-nv-line-info", &binary);
    /* No extension promises that option, and the analysis can do without lines. */
    if (status == SPW_ERROR_SOURCE)
        status = compile_with(self, request, "", &binary);
    if (!status && !is_ptx(&binary))
        status = fail(SPW_ERROR_SOURCE, "the driver's binaries are not PTX");
    if (!status)
        status = opencl_restore_lines(request->source, binary.bytes, ptx);
    if (!status)
        text_printf(symbols, "%s", request->entry);
    text_free(&binary);
    return status ? status : text_status(symbols);
}
