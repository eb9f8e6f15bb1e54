/* Rewriting a source, so that its kernel runs as a tile or so that it answers questions. */
#include "source/rewrite.h"

#include <inttypes.h>
#include <stdlib.h>

#include "source/cuda_headers.h"
#include "source/editor.h"
#include "source/work_items.h"

/* `spw_tile` is a parameter of the kernel where possible, since a parameter costs nothing to pass.
 * Otherwise it is a __constant__ variable. The prelude comes before all includes, because headers
 * may use blockIdx too. */
static const char cuda_prelude[] =
    "struct spw_tile_t { unsigned first, count; };\n"
    "static __device__ __forceinline__ uint3 spw_block_index(spw_tile_t tile) {\n"
    "    uint3 index = blockIdx; index.SPW_AXIS += tile.first; return index;\n"
    "}\n"
    "static __device__ __forceinline__ dim3 spw_grid_size(spw_tile_t tile) {\n"
    "    dim3 size = gridDim; size.SPW_AXIS = tile.count; return size;\n"
    "}\n"
    "#define blockIdx spw_block_index(spw_tile)\n"
    "#define gridDim spw_grid_size(spw_tile)\n"
    "#if __CUDA_ARCH__ >= 900\n"
    "static __device__ __forceinline__ dim3 spw_in_clusters(dim3 blocks) {\n"
    "    dim3 size = __clusterDim();\n"
    "    return dim3(blocks.x / size.x, blocks.y / size.y, blocks.z / size.z);\n"
    "}\n"
    "#define __clusterIdx() spw_in_clusters(blockIdx)\n"
    "#define __clusterGridDimInClusters() spw_in_clusters(gridDim)\n"
    "#endif\n";

/* `A *` alone does not match a pointer that is itself qualified. */
#define ALSO_POINTS(qualifiers)                                                                    \
    "template <class A> struct spw_element<A *" qualifiers "> : spw_element<A *> {};\n"
#define QUALIFIED_POINTERS(more)                                                                   \
    ALSO_POINTS("const" more) ALSO_POINTS("volatile" more) ALSO_POINTS("const volatile" more)
#define OTHER_POINTERS                                                                             \
    QUALIFIED_POINTERS("") ALSO_POINTS("__restrict__") QUALIFIED_POINTERS(" __restrict__")

static const char cuda_type_tests[] =
    "struct __half;\n"
    "template <class A, class B> struct spw_same { enum { spw_yes = 0 }; };\n"
    "template <class A> struct spw_same<A, A> { enum { spw_yes = 1 }; };\n"
    "template <class A> struct spw_same<const A, A> { enum { spw_yes = 1 }; };\n"
    "template <class A> struct spw_element { typedef A spw_type; enum { spw_points = 0 }; };\n"
    "template <class A> struct spw_element<A *> { typedef A spw_type; enum { spw_points = 1 }; };\n"
    "template <class A, size_t N> struct spw_element<A[N]> : spw_element<A> {};\n" OTHER_POINTERS;

translation translation_for(const source *source) {
    return (translation){.path = source->files[SOURCE_MAIN].path,
                         .flags = source->flags,
                         .include_dirs = (const char *const *)source->include_dirs,
                         .has_headers = source->file_count > SOURCE_DEFINES + 1};
}

static void end_prelude(translation *result) {
    const char *code = text_string(&result->code);
    result->prelude_lines = line_of(code, code + result->code.length) - 1;
}

static editor begin_source(const outline *outline, translation *result) {
    if (outline->source->language == LANGUAGE_CUDA)
        cuda_header_implicit(outline->source, &result->code);
    end_prelude(result);
    return editor_start(outline, &result->code);
}

/* Drivers have caches of their own that overlook a changed header, so the headers' hashes become
 * part of the text. */
void rewrite_as_written(const source *source, translation *result) {
    text *out = &result->code;
    const source_file *file = &source->files[SOURCE_MAIN];
    for (size_t i = SOURCE_DEFINES + 1; i < source->file_count; i++)
        text_printf(out, "#define SPW_HEADER_%zu 0x%" PRIx64 "\n", i,
                    text_hash(&source->files[i].content));
    text_printf(out, "%s", source->files[SOURCE_DEFINES].content.bytes);
    source_place_directive((source_place){file, file->content.bytes}, out);
    end_prelude(result);
    text_printf(out, "%s\n", file->content.bytes);
}

void rewrite_device_code(const outline *outline, translation *result) {
    editor editor = begin_source(outline, result);
    editor_finish(&editor);
}

/* Leaves the editor before the list's closing bracket. Returns what must precede a new parameter.
 */
static const char *open_parameter_list(editor *self, const signature *kernel) {
    bool is_empty = kernel->count == 0 || kernel->parameters[0].variable;
    if (is_empty && kernel->list_start + 1 < kernel->list_end)
        editor_drop(self, kernel->list_start + 1);
    editor_copy_up_to(self, kernel->list_end);
    return is_empty ? "" : ", ";
}

static bool is_shifted(const source_parameter *each) {
    return each->info.kind == SPW_PARAMETER_ARRAY && !each->is_constant;
}

/* A const pointer cannot be shifted, so its parameter is renamed and a variable takes the name. */
static void add_opencl_parameters(editor *self, const signature *kernel) {
    for (size_t i = 0; i < kernel->count; i++)
        if (is_shifted(&kernel->parameters[i]) && kernel->parameters[i].may_be_fixed) {
            editor_drop(self, kernel->parameters[i].name);
            text_printf(self->out, " spw_given%zu", i);
        }
    const char *separator = open_parameter_list(self, kernel);
    for (size_t i = 0; i < kernel->count; i++)
        if (kernel->parameters[i].info.kind == SPW_PARAMETER_ARRAY)
            text_printf(self->out, ", long spw_shift%zu", i);
    text_printf(self->out, "%s" PLACE_PARAMETER, separator);
}

/* A pragma about floating point must come before the first statement of its block. */
static void copy_leading_pragmas(editor *self, const token *brace) {
    const token *at = self->outline->source->raw.first;
    for (; !brace->use && at->kind && at->text < token_origin(brace + 1); at++)
        if (at->text > brace->text && token_starts_directive(at, "pragma") &&
            (token_among(at + 2, "STDC float_control") || token_among(at + 3, "FP_CONTRACT fp")))
            editor_copy_through_directive(self, at);
}

/* The guards and the shifts go at the top of the kernel's own body, because `local` arrays may be
 * declared neither in a wrapped function nor inside further braces. */
static void add_opencl_prologue(editor *self, const signature *kernel, unsigned guarded) {
    editor_copy_through(self, kernel->body_start);
    copy_leading_pragmas(self, kernel->body_start);
    for (unsigned d = 0; d < 3; d++)
        if (guarded >> d & 1)
            text_printf(self->out, " if (spw_get_global_id(%u) >= spw_get_global_size(%u)) return;",
                        d, d);
    for (size_t i = 0; i < kernel->count; i++) {
        const source_parameter *each = &kernel->parameters[i];
        if (is_shifted(each) && each->may_be_fixed)
            text_printf(self->out,
                        " __typeof__(spw_given%zu) %s = (__global void *)((__global char "
                        "*)spw_given%zu + spw_shift%zu);",
                        i, each->info.name, i, i);
        else if (is_shifted(each))
            text_printf(self->out, " %s = (__global void *)((__global char *)%s + spw_shift%zu);",
                        each->info.name, each->info.name, i);
    }
}

static void rewrite_opencl(const outline *outline, const signature *kernel, const traits *traits,
                           unsigned cut, unsigned guarded, translation *result) {
    const token_list *code = &outline->source->code;
    bool *callers = work_items_find_callers(outline);
    if (!callers) {
        result->code.failed = true;
        return;
    }
    work_items_define(outline, cut, &result->code);
    editor editor = begin_source(outline, result);
    work_items_pass_place(&editor, callers, code->first,
                          traits->named_elsewhere ? kernel->body_end : kernel->start);
    if (traits->named_elsewhere) {
        result->entry = "spw_entry";
        editor_copy_through(&editor, kernel->body_end);
        editor_go_back(&editor, kernel->start);
        editor_drop(&editor, kernel->name_token);
        text_printf(editor.out, "%s", result->entry);
    }
    add_opencl_parameters(&editor, kernel);
    add_opencl_prologue(&editor, kernel, guarded);
    work_items_pass_place(&editor, callers, kernel->body_start, code->first + code->count);
    editor_finish(&editor);
    free(callers);
}

static void rewrite_cuda(const outline *outline, const signature *kernel, const traits *traits,
                         unsigned cut, translation *result) {
    bool by_constant = traits->named_elsewhere || traits->asks_outside_body;
    text_printf(&result->code, "#define SPW_AXIS %c\n%s", "xyz"[cut], cuda_prelude);
    /* Functions that the kernel never calls must still compile, so the name always exists. */
    text_printf(&result->code, by_constant ? "extern \"C\" { __constant__ spw_tile_t spw_tile; }\n"
                                           : "static constexpr spw_tile_t spw_tile = {0, 0};\n");
    editor editor = begin_source(outline, result);
    if (!by_constant) {
        const char *separator = open_parameter_list(&editor, kernel);
        text_printf(editor.out, "%sconst spw_tile_t spw_tile = {}", separator);
    }
    editor_finish(&editor);
    for (size_t i = 0; i < kernel->count; i++)
        if (kernel->parameters[i].variable)
            result->variables[result->variable_count++] = kernel->parameters[i].variable;
}

void rewrite_for_tiles(const outline *outline, const signature *kernel, const traits *traits,
                       unsigned cut, unsigned guarded, translation *result) {
    result->entry = kernel->entry;
    if (outline->source->language == LANGUAGE_OPENCL)
        rewrite_opencl(outline, kernel, traits, cut, guarded, result);
    else
        rewrite_cuda(outline, kernel, traits, cut, result);
}

static void ask_opencl(editor *self, const char *questions) {
    text_printf(self->out, "\n__constant long " CONSTANT_DATA "[] = {\n");
    for (const char *end; (end = strchr(questions, '\n')) != NULL; questions = end + 1)
        text_printf(self->out, "%.*s,\n", (int)(end - questions), questions);
    text_printf(self->out, "};");
    editor_restore_line(self);
    editor_finish(self);
}

/* The questions are members of a struct that has the kernel's template parameters, so they can name
 * those parameters. */
static void ask_cuda(editor *self, const signature *kernel, const char *questions) {
    text *out = self->out;
    size_t count = 0;
    text_printf(out, "\n");
    tokens_spell(kernel->start, kernel->entity->head, out);
    text_printf(out, " struct spw_questions {\n");
    for (const char *end; (end = strchr(questions, '\n')) != NULL; questions = end + 1)
        text_printf(out, "static constexpr long long spw_%zu = (long long)(%.*s);\n", count++,
                    (int)(end - questions), questions);
    text_printf(out, "};");
    editor_restore_line(self);
    editor_finish(self);
    text_printf(out, "__device__ long long " CONSTANT_DATA "[] = {\n");
    for (size_t i = 0; i < count; i++)
        text_printf(out, "%sspw_questions%s::spw_%zu,\n",
                    self->outline->scopes.bytes + kernel->entity->scope, kernel->template_arguments,
                    i);
    text_printf(out, "};\n");
}

void rewrite_for_questions(const outline *outline, const signature *kernel, const char *questions,
                           translation *result) {
    bool is_cuda = outline->source->language == LANGUAGE_CUDA;
    text_printf(&result->code, "%s", is_cuda ? cuda_type_tests : "");
    editor editor = begin_source(outline, result);
    editor_copy_through(&editor, kernel->body_end);
    if (is_cuda)
        ask_cuda(&editor, kernel, questions);
    else
        ask_opencl(&editor, questions);
}
