#include "kernel/parameter_types.h"

#include <stdio.h>

#include "base/sizes.h"
#include "base/types.h"

enum {
    IN_OPENCL = 1 << LANGUAGE_OPENCL,
    IN_CUDA = 1 << LANGUAGE_CUDA,
    IN_BOTH = IN_OPENCL | IN_CUDA,
    WIDTHS = 17
};

static const struct built_in {
    const char *name;
    spw_type type;
    unsigned as_scalar, as_vector; /* the languages that have it so */
} built_ins[] = {
    {"float", SPW_FLOAT32, IN_BOTH, IN_BOTH},
    {"double", SPW_FLOAT64, IN_BOTH, IN_BOTH},
    {"char", SPW_INT8, IN_BOTH, IN_BOTH},
    {"short", SPW_INT16, IN_BOTH, IN_BOTH},
    {"int", SPW_INT32, IN_BOTH, IN_BOTH},
    {"long", SPW_INT64, IN_BOTH, IN_BOTH},
    {"uchar", SPW_UINT8, IN_OPENCL, IN_BOTH},
    {"ushort", SPW_UINT16, IN_OPENCL, IN_BOTH},
    {"uint", SPW_UINT32, IN_OPENCL, IN_BOTH},
    {"ulong", SPW_UINT64, IN_OPENCL, IN_BOTH},
    {"longlong", SPW_INT64, 0, IN_CUDA},
    {"ulonglong", SPW_UINT64, 0, IN_CUDA},
    {"signed char", SPW_INT8, IN_BOTH, 0},
    {"unsigned char", SPW_UINT8, IN_BOTH, 0},
    {"unsigned short", SPW_UINT16, IN_BOTH, 0},
    {"unsigned", SPW_UINT32, IN_BOTH, 0},
    {"unsigned int", SPW_UINT32, IN_BOTH, 0},
    {"unsigned long", SPW_UINT64, IN_BOTH, 0},
    {"long long", SPW_INT64, IN_CUDA, 0},
    {"unsigned long long", SPW_UINT64, IN_CUDA, 0},
    {"size_t", SPW_UINT64, IN_CUDA, 0},
    {"bool", SPW_BOOL, IN_CUDA, 0},
    /* The compiler is never asked about these, which it may lack or refuse to measure. */
    {"half", SPW_FLOAT16, IN_BOTH, IN_OPENCL},
    {"__half", SPW_FLOAT16, IN_CUDA, 0},
    {"void", SPW_STRUCT, IN_BOTH, 0},
};

/* Each built-in type has a code: its row times WIDTHS, plus its number of components. */
enum {
    CODES = COUNT_OF(built_ins) * WIDTHS
};

static bool spell(size_t code, language language, char name[32]) {
    const struct built_in *row = &built_ins[code / WIDTHS];
    size_t width = code % WIDTHS;
    bool exists = width >= 2 && (width <= 4 || (language == LANGUAGE_OPENCL && width % 8 == 0));
    if (width == 1 ? !(row->as_scalar >> language & 1)
                   : !exists || !(row->as_vector >> language & 1))
        return false;
    if (width == 1)
        copy_string(name, 32, row->name);
    else
        (void)snprintf(name, 32, "%s%zu", row->name, width);
    return true;
}

static void apply_code(size_t code, language language, spw_parameter *info) {
    info->type = built_ins[code / WIDTHS].type;
    info->width = code % WIDTHS == 3 && language == LANGUAGE_OPENCL ? 4 : code % WIDTHS;
    info->element_bytes = info->width * type_bytes(info->type);
}

static bool resolve_built_in(const source *source, parameter *each) {
    for (const token *word = each->first; word < each->name; word++)
        if (word->kind == TOKEN_NAME && source_defines(source, word))
            return false;
    char name[32];
    for (size_t code = 0; code < CODES; code++)
        if (spell(code, source->language, name) && !strcmp(name, each->info.type_name)) {
            apply_code(code, source->language, &each->info);
            return true;
        }
    return false;
}

/* Two answers: the type's size, and its code or 0. */
static void ask_about(const char *type, size_t answer, language language, bool doubles, text *out) {
    text_printf(out, "spw_answers[%zu] = sizeof(%s);\nspw_answers[%zu] =\n", answer, type,
                answer + 1);
    char name[32];
    for (size_t code = 0; code < CODES; code++) {
        spw_type candidate = built_ins[code / WIDTHS].type;
        if (!spell(code, language, name) || candidate == SPW_FLOAT16 || candidate == SPW_STRUCT ||
            (candidate == SPW_FLOAT64 && !doubles))
            continue;
        rewrite_same_type(language, type, name, out);
        text_printf(out, " ? %zu :\n", code);
    }
    text_printf(out, "0;\n");
}

static spw_status apply_answers(const int64_t answers[2], language language, spw_parameter *info) {
    if (answers[0] <= 0 || answers[1] < 0 || answers[1] >= CODES)
        return fail(SPW_ERROR_DEVICE, "the device gave no sensible size for %s", info->type_name);
    info->type = SPW_STRUCT;
    info->width = info->element_bytes = (size_t)answers[0];
    if (answers[1])
        apply_code((size_t)answers[1], language, info);
    return SPW_OK;
}

spw_status parameter_types_resolve(const compiler *compiler, const source *source,
                                   signature *kernel) {
    spw_parameter *unknown[MAX_ARGUMENTS];
    int64_t answers[2 * MAX_ARGUMENTS];
    size_t count = 0;
    text questions = {0};
    for (size_t i = 0; i < kernel->count; i++) {
        parameter *each = &kernel->parameters[i];
        if (resolve_built_in(source, each))
            continue;
        ask_about(each->info.type_name, 2 * count, source->language,
                  compiler->device->facts.info.doubles, &questions);
        unknown[count++] = &each->info;
    }
    spw_status status =
        count ? compiler_ask(compiler, source, kernel, &questions, answers, 2 * count) : SPW_OK;
    for (size_t i = 0; !status && i < count; i++)
        status = apply_answers(&answers[2 * i], source->language, unknown[i]);
    text_free(&questions);
    return status;
}
