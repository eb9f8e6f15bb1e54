/* Built-in types are known by name. For any other type, the device's compiler is asked for its
 * size, and whether it equals a built-in type. */
#include "source/steps.h"

#include <stdio.h>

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
    unsigned as_scalar, as_vector; /* the languages that have the type in that form */
} built_ins[] = {
    {"float", SPW_TYPE_FLOAT32, IN_BOTH, IN_BOTH},
    {"double", SPW_TYPE_FLOAT64, IN_BOTH, IN_BOTH},
    {"char", SPW_TYPE_INT8, IN_BOTH, IN_BOTH},
    {"short", SPW_TYPE_INT16, IN_BOTH, IN_BOTH},
    {"int", SPW_TYPE_INT32, IN_BOTH, IN_BOTH},
    {"long", SPW_TYPE_INT64, IN_BOTH, IN_BOTH},
    {"uchar", SPW_TYPE_UINT8, IN_OPENCL, IN_BOTH},
    {"ushort", SPW_TYPE_UINT16, IN_OPENCL, IN_BOTH},
    {"uint", SPW_TYPE_UINT32, IN_OPENCL, IN_BOTH},
    {"ulong", SPW_TYPE_UINT64, IN_OPENCL, IN_BOTH},
    {"longlong", SPW_TYPE_INT64, 0, IN_CUDA},
    {"ulonglong", SPW_TYPE_UINT64, 0, IN_CUDA},
    {"signed char", SPW_TYPE_INT8, IN_BOTH, 0},
    {"unsigned char", SPW_TYPE_UINT8, IN_BOTH, 0},
    {"unsigned short", SPW_TYPE_UINT16, IN_BOTH, 0},
    {"unsigned", SPW_TYPE_UINT32, IN_BOTH, 0},
    {"unsigned int", SPW_TYPE_UINT32, IN_BOTH, 0},
    {"unsigned long", SPW_TYPE_UINT64, IN_BOTH, 0},
    {"long long", SPW_TYPE_INT64, IN_CUDA, 0},
    {"unsigned long long", SPW_TYPE_UINT64, IN_CUDA, 0},
    {"size_t", SPW_TYPE_UINT64, IN_CUDA, 0},
    {"bool", SPW_TYPE_BOOL, IN_CUDA, 0},
    /* Compilers may lack these, or refuse to measure them. */
    {"half", SPW_TYPE_FLOAT16, IN_BOTH, IN_OPENCL},
    {"__half", SPW_TYPE_FLOAT16, IN_CUDA, 0},
    {"void", SPW_TYPE_STRUCT, IN_BOTH, 0},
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
    (void)snprintf(name, 32, width == 1 ? "%s" : "%s%zu", row->name, width);
    return true;
}

static void apply_code(size_t code, language language, spw_parameter *info) {
    info->type = built_ins[code / WIDTHS].type;
    info->width = code % WIDTHS == 3 && language == LANGUAGE_OPENCL ? 4 : code % WIDTHS;
    info->element_bytes = info->width * type_bytes(info->type);
}

static bool resolve_built_in(const outline *outline, const signature *kernel,
                             source_parameter *each) {
    const token word = token_of(each->info.type_name);
    if (each->variable || outline_find(outline, &word))
        return false;
    for (const token *at = kernel->entity->first; at < kernel->entity->head; at++)
        if (tokens_match(at, &word) && token_among(at - 1, "class typename"))
            return false;
    char name[32];
    language language = outline->source->language;
    for (size_t code = 0; code < CODES; code++)
        if (spell(code, language, name) && !strcmp(name, each->info.type_name)) {
            apply_code(code, language, &each->info);
            return true;
        }
    return false;
}

enum {
    ANSWER_BYTES,
    ANSWER_CODE,
    ANSWER_IS_POINTER,
    ANSWERS_EACH
};

/* Whether the compiler can be asked to compare another type with the type of this code. */
static bool is_comparable(size_t code, const compiler *compiler, const source *source) {
    const struct built_in *row = &built_ins[code / WIDTHS];
    if (row->type == SPW_TYPE_FLOAT16)
        return !strcmp(row->name, "__half");
    return row->type != SPW_TYPE_STRUCT &&
           (row->type != SPW_TYPE_FLOAT64 || source->language == LANGUAGE_CUDA ||
            compiler->device->facts.info.doubles);
}

static void ask_about(const compiler *compiler, const source *source, const char *type, text *out) {
    bool is_cuda = source->language == LANGUAGE_CUDA;
    text_printf(out, "sizeof(%s)\n", type);
    char name[32];
    for (size_t code = 0; code < CODES; code++) {
        if (!spell(code, source->language, name) || !is_comparable(code, compiler, source))
            continue;
        const token word = token_of(name);
        spw_parameter meant;
        apply_code(code, source->language, &meant);
        /* After `#define float double`, that name would match the wrong type. */
        if (source_find_macro(source, &word))
            text_printf(out, "sizeof(%s) == %zu && ", name, meant.element_bytes);
        text_printf(out,
                    is_cuda ? "spw_same<typename spw_element<%s>::spw_type, %s>::spw_yes ? %zu : "
                            : "__builtin_types_compatible_p(%s, %s) ? %zu : ",
                    type, name, code);
    }
    text_printf(out, is_cuda ? "0\nspw_element<%s>::spw_points\n" : "0\n0\n", type);
}

static spw_status apply_answers(const int64_t *answers, const source *source,
                                source_parameter *each) {
    spw_parameter *info = &each->info;
    if (answers[ANSWER_BYTES] <= 0 || answers[ANSWER_CODE] < 0 || answers[ANSWER_CODE] >= CODES)
        return fail(SPW_ERROR_DEVICE, "the device gave no sensible size for %s", info->type_name);
    if (answers[ANSWER_IS_POINTER])
        return source_refuse(
            source, each->name,
            "the type of %s hides a pointer, which cannot be streamed; make it a parameter "
            "of the form TYPE *%s",
            info->name, info->name);
    info->type = SPW_TYPE_STRUCT;
    if (answers[ANSWER_CODE])
        apply_code((size_t)answers[ANSWER_CODE], source->language, info);
    info->element_bytes = (size_t)answers[ANSWER_BYTES];
    info->width = info->element_bytes / type_bytes(info->type);
    return SPW_OK;
}

spw_status parameter_types_resolve(const compiler *compiler, const outline *outline,
                                   signature *kernel) {
    source_parameter *unknown[MAX_ARGUMENTS];
    int64_t answers[ANSWERS_EACH * MAX_ARGUMENTS];
    size_t count = 0;
    text questions = {0};
    for (size_t i = 0; i < kernel->count; i++) {
        source_parameter *each = &kernel->parameters[i];
        if (each->is_object || resolve_built_in(outline, kernel, each))
            continue;
        text type = {0};
        text_printf(&type, each->variable ? "decltype(::%s)" : "%s",
                    each->variable ? each->variable : each->info.type_name);
        ask_about(compiler, outline->source, text_string(&type), &questions);
        questions.failed |= type.failed;
        text_free(&type);
        unknown[count++] = each;
    }
    spw_status status =
        count ? compiler_ask(compiler, outline, kernel, &questions, answers, ANSWERS_EACH * count)
              : SPW_OK;
    for (size_t i = 0; !status && i < count; i++)
        status = apply_answers(&answers[ANSWERS_EACH * i], outline->source, unknown[i]);
    text_free(&questions);
    return status;
}
