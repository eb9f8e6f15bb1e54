#include "kernel/rewrite.h"

#include <inttypes.h>

#include "kernel/cache.h"
#include "kernel/copier.h"
#include "kernel/cuda_headers.h"

/* The launch's place arrives in the global offsets. The index is put together as the built-in does
 * it, with one 32-bit addition in place of the offset's, so it costs the same. */
static const char opencl_prelude[] =
    "static inline size_t spw_group_id(uint d) {\n"
    "    return (uint)get_group_id(d) + (d == SPW_CUT ? (uint)get_global_offset(0) : 0u);\n"
    "}\n"
    "static inline size_t spw_num_groups(uint d) {\n"
    "    return d == SPW_CUT ? get_global_offset(1) : get_num_groups(d);\n"
    "}\n"
    "static inline size_t spw_global_id(uint d) {\n"
    "    return spw_group_id(d) * (uint)get_local_size(d) + (uint)get_local_id(d);\n"
    "}\n"
    "static inline size_t spw_global_size(uint d) {\n"
    "    uint extra = (uint)get_global_offset(2) & 0xffffffu;\n"
    "    if (d > 0) extra /= (uint)get_local_size(0);\n"
    "    if (d > 1) extra /= (uint)get_local_size(1);\n"
    "    extra = d < 3 && (SPW_GUARDED >> d & 1) ? extra % (uint)get_local_size(d) : 0u;\n"
    "    return spw_num_groups(d) * get_local_size(d) - extra;\n"
    "}\n"
    "static inline size_t spw_global_linear_id(void) {\n"
    "    return (spw_global_id(2) * spw_global_size(1) + spw_global_id(1)) * spw_global_size(0)\n"
    "        + spw_global_id(0);\n"
    "}\n"
    "static inline size_t spw_global_offset(uint d) { return 0; }\n"
    "static inline uint spw_work_dim(void) { return (uint)get_global_offset(2) >> 24; }\n";

static const char *const opencl_replaced[] = {
    "group_id",         "num_groups",    "global_id", "global_size",
    "global_linear_id", "global_offset", "work_dim",  NULL};

/* `spw_tile` is a parameter of the kernel where that serves, since it costs nothing to pass, and
 * otherwise a constant. It comes before any include, which may use blockIdx too. */
static const char cuda_prelude[] =
    "struct spw_tile_t { unsigned first, count; };\n"
    "static __device__ __forceinline__ uint3 spw_block_index(spw_tile_t tile) {\n"
    "    uint3 index = blockIdx; index.SPW_AXIS += tile.first; return index;\n"
    "}\n"
    "static __device__ __forceinline__ dim3 spw_grid_size(spw_tile_t tile) {\n"
    "    dim3 size = gridDim; size.SPW_AXIS = tile.count; return size;\n"
    "}\n"
    "#define blockIdx spw_block_index(spw_tile)\n"
    "#define gridDim spw_grid_size(spw_tile)\n";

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

static void end_prelude(translation *result) {
    const char *code = text_string(&result->code);
    result->prelude_lines = line_of(code, code + result->code.length) - 1;
}

static copier begin_source(const outline *outline, translation *result) {
    if (outline->source->language == LANGUAGE_CUDA)
        cuda_header_implicit(outline->source, &result->code);
    end_prelude(result);
    return copier_start(outline, &result->code);
}

/* Drivers have caches of their own that overlook a changed header, so the headers' hashes become
 * part of the text. */
void rewrite_as_written(const source *source, translation *result) {
    text *out = &result->code;
    const source_file *file = &source->files[SOURCE_MAIN];
    for (size_t i = SOURCE_DEFINES + 1; i < source->file_count; i++)
        text_printf(out, "#define SPW_HEADER_%zu 0x%" PRIx64 "\n", i,
                    cache_hash(&source->files[i].content));
    text_printf(out, "%s", source->files[SOURCE_DEFINES].content.bytes);
    source_place_directive((source_place){file, file->content.bytes}, out);
    end_prelude(result);
    text_printf(out, "%s\n", file->content.bytes);
}

void rewrite_device_code(const outline *outline, translation *result) {
    copier copier = begin_source(outline, result);
    copier_finish(&copier);
}

/* Leaves the copier before the list's closing bracket. Returns what must precede a new parameter.
 */
static const char *open_parameter_list(copier *self, const signature *kernel) {
    bool is_empty = kernel->count == 0 || kernel->parameters[0].variable;
    if (is_empty && kernel->list_start + 1 < kernel->list_end)
        copier_drop(self, kernel->list_start + 1);
    copier_up_to(self, kernel->list_end);
    return is_empty ? "" : ", ";
}

static void add_opencl_parameters(copier *self, const signature *kernel, unsigned guarded) {
    for (size_t i = 0; i < kernel->count; i++)
        if (kernel->parameters[i].own_const)
            copier_drop(self, kernel->parameters[i].own_const);
    const char *separator = open_parameter_list(self, kernel);
    for (size_t i = 0; i < kernel->count; i++)
        if (kernel->parameters[i].info.kind == SPW_PARAMETER_ARRAY)
            text_printf(self->out, ", long spw_shift%zu", i);
    for (unsigned d = 0; d < 3; d++)
        if (guarded >> d & 1) {
            text_printf(self->out, "%sulong spw_items%u", separator, d);
            separator = ", ";
        }
}

/* At the top of the kernel's own body: `local` arrays survive neither a wrapper nor more braces. */
static void add_opencl_prologue(copier *self, const signature *kernel, unsigned guarded) {
    copier_through(self, kernel->body_start);
    for (unsigned d = 0; d < 3; d++)
        if (guarded >> d & 1)
            text_printf(self->out, " if (get_global_id(%u) >= spw_items%u) return;", d, d);
    for (size_t i = 0; i < kernel->count; i++) {
        const parameter *each = &kernel->parameters[i];
        if (each->info.kind == SPW_PARAMETER_ARRAY && !each->is_constant)
            text_printf(self->out, " %s = (__global void *)((__global char *)%s + spw_shift%zu);",
                        each->info.name, each->info.name, i);
    }
}

static void rewrite_opencl(const outline *outline, const signature *kernel, const traits *traits,
                           unsigned cut, unsigned guarded, translation *result) {
    text_printf(&result->code, "#define SPW_CUT %uu\n#define SPW_GUARDED %uu\n%s", cut, guarded,
                opencl_prelude);
    for (const char *const *name = opencl_replaced; *name; name++)
        text_printf(&result->code, "#undef get_%s\n#define get_%s spw_%s\n", *name, *name, *name);
    copier copier = begin_source(outline, result);
    if (traits->named_elsewhere) {
        result->entry = "spw_entry";
        copier_through(&copier, kernel->body_end);
        copier_go_back(&copier, kernel->start);
        copier_drop(&copier, kernel->name_token);
        text_printf(copier.out, "%s", result->entry);
    }
    add_opencl_parameters(&copier, kernel, guarded);
    add_opencl_prologue(&copier, kernel, guarded);
    copier_finish(&copier);
}

static void rewrite_cuda(const outline *outline, const signature *kernel, const traits *traits,
                         unsigned cut, translation *result) {
    bool by_constant = traits->named_elsewhere || traits->asks_outside_body;
    text_printf(&result->code, "#define SPW_AXIS %c\n%s", "xyz"[cut], cuda_prelude);
    /* Functions that the kernel never calls must still compile, so the name always exists. */
    text_printf(&result->code, by_constant ? "extern \"C\" { __constant__ spw_tile_t spw_tile; }\n"
                                           : "static constexpr spw_tile_t spw_tile = {0, 0};\n");
    copier copier = begin_source(outline, result);
    if (!by_constant) {
        const char *separator = open_parameter_list(&copier, kernel);
        text_printf(copier.out, "%sconst spw_tile_t spw_tile = {}", separator);
    }
    copier_finish(&copier);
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

static void ask_opencl(copier *self, const char *questions) {
    text_printf(self->out, "\n__constant long " CONSTANT_DATA "[] = {\n");
    for (const char *end; (end = strchr(questions, '\n')) != NULL; questions = end + 1)
        text_printf(self->out, "%.*s,\n", (int)(end - questions), questions);
    text_printf(self->out, "};");
    copier_restore_line(self);
    copier_finish(self);
}

/* The questions are members of a twin of the kernel, which has its template parameters. */
static void ask_cuda(copier *self, const signature *kernel, const char *questions) {
    text *out = self->out;
    size_t count = 0;
    text_printf(out, "\n");
    tokens_spell(kernel->start, kernel->entity->head, out);
    text_printf(out, " struct spw_questions {\n");
    for (const char *end; (end = strchr(questions, '\n')) != NULL; questions = end + 1)
        text_printf(out, "static constexpr long long spw_%zu = (long long)(%.*s);\n", count++,
                    (int)(end - questions), questions);
    text_printf(out, "};");
    copier_restore_line(self);
    copier_finish(self);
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
    copier copier = begin_source(outline, result);
    copier_through(&copier, kernel->body_end);
    if (is_cuda)
        ask_cuda(&copier, kernel, questions);
    else
        ask_opencl(&copier, questions);
}
