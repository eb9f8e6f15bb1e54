#include "kernel/rewrite.h"

#include <inttypes.h>

#include "kernel/cache.h"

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

/* Copies the main file, with changes, from front to back. */
typedef struct copier {
    const source_file *file;
    const char *at;
    text *out;
} copier;

static void copy_up_to(copier *self, const char *position) {
    text_append(self->out, self->at, (size_t)(position - self->at));
    self->at = position;
}

static void copy_through(copier *self, const token *last) {
    copy_up_to(self, last->text + last->length);
}

static void drop_token(copier *self, const token *dropped) {
    copy_up_to(self, dropped->text);
    self->at += dropped->length;
}

static void copy_rest(copier *self) {
    copy_up_to(self, self->file->content.bytes + self->file->content.length);
    text_printf(self->out, "\n");
}

/* Tells the compiler that what follows is the file from `position` on. */
static void resume_at(copier *self, const char *position) {
    text_printf(self->out, "\n#line %u \"", line_of(self->file->content.bytes, position));
    for (const char *c = self->file->path; *c; c++)
        text_printf(self->out, *c == '"' || *c == '\\' ? "\\%c" : "%c",
                    *c >= 0 && *c < ' ' ? '?' : *c);
    text_printf(self->out, "\"\n");
    self->at = position;
}

/* Ends the prelude. Drivers have caches of their own that overlook a changed header, so the
 * headers' hashes become part of the text. */
static copier begin_source(const source *source, translation *result) {
    text *out = &result->code;
    for (size_t i = SOURCE_DEFINES + 1; i < source->file_count; i++)
        text_printf(out, "#define SPW_HEADER_%zu 0x%" PRIx64 "\n", i,
                    cache_hash(&source->files[i].content));
    text_printf(out, "%s", source->files[SOURCE_DEFINES].content.bytes);
    copier self = {&source->files[SOURCE_MAIN], NULL, out};
    resume_at(&self, self.file->content.bytes);
    result->prelude_lines = line_of(text_string(out), text_string(out) + out->length) - 1;
    return self;
}

void rewrite_plain(const source *source, translation *result) {
    copier copier = begin_source(source, result);
    copy_rest(&copier);
}

/* Leaves the copier before the list's closing bracket. Returns what must precede a new parameter.
 */
static const char *open_parameter_list(copier *self, const signature *kernel) {
    if (kernel->count == 0 && kernel->list_start + 1 < kernel->list_end)
        drop_token(self, kernel->list_start + 1);
    copy_up_to(self, kernel->list_end->text);
    return kernel->count ? ", " : "";
}

static void add_opencl_parameters(copier *self, const signature *kernel, unsigned guarded) {
    for (size_t i = 0; i < kernel->count; i++)
        if (kernel->parameters[i].own_const)
            drop_token(self, kernel->parameters[i].own_const);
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
    copy_through(self, kernel->body_start);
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

static void rewrite_opencl(const source *source, const signature *kernel, const traits *traits,
                           unsigned cut, unsigned guarded, translation *result) {
    text_printf(&result->code, "#define SPW_CUT %uu\n#define SPW_GUARDED %uu\n%s", cut, guarded,
                opencl_prelude);
    for (const char *const *name = opencl_replaced; *name; name++)
        text_printf(&result->code, "#undef get_%s\n#define get_%s spw_%s\n", *name, *name, *name);
    copier copier = begin_source(source, result);
    if (traits->named_elsewhere) {
        result->entry = "spw_entry";
        copy_through(&copier, kernel->body_end);
        resume_at(&copier, kernel->start->text);
        drop_token(&copier, kernel->name_token);
        text_printf(copier.out, "%s", result->entry);
    }
    add_opencl_parameters(&copier, kernel, guarded);
    add_opencl_prologue(&copier, kernel, guarded);
    copy_rest(&copier);
}

static void rewrite_cuda(const source *source, const signature *kernel, const traits *traits,
                         unsigned cut, translation *result) {
    bool by_constant = traits->named_elsewhere || traits->asks_outside_body;
    text_printf(&result->code, "#define SPW_AXIS %c\n%s", "xyz"[cut], cuda_prelude);
    /* Functions that the kernel never calls must still compile, so the name always exists. */
    text_printf(&result->code, by_constant ? "extern \"C\" { __constant__ spw_tile_t spw_tile; }\n"
                                           : "static constexpr spw_tile_t spw_tile = {0, 0};\n");
    copier copier = begin_source(source, result);
    if (!by_constant) {
        const char *separator = open_parameter_list(&copier, kernel);
        text_printf(copier.out, "%sconst spw_tile_t spw_tile = {}", separator);
    }
    copy_rest(&copier);
}

void rewrite_for_tiles(const source *source, const signature *kernel, const traits *traits,
                       unsigned cut, unsigned guarded, translation *result) {
    result->entry = kernel->name;
    if (source->language == LANGUAGE_OPENCL)
        rewrite_opencl(source, kernel, traits, cut, guarded, result);
    else
        rewrite_cuda(source, kernel, traits, cut, result);
}

void rewrite_for_questions(const source *source, const signature *kernel, const char *statements,
                           translation *result) {
    bool cuda = source->language == LANGUAGE_CUDA;
    result->entry = "spw_ask";
    if (cuda)
        text_printf(&result->code,
                    "template <class A, class B> struct spw_same { enum { value = 0 }; };\n"
                    "template <class A> struct spw_same<A, A> { enum { value = 1 }; };\n"
                    "template <class A> struct spw_same<const A, A> { enum { value = 1 }; };\n");
    copier copier = begin_source(source, result);
    copy_through(&copier, kernel->body_end);
    text_printf(copier.out, "\n%s {\n%s}",
                cuda ? "__global__ void spw_ask(long long *spw_answers)"
                     : "__kernel void spw_ask(__global long *spw_answers, long spw_shift)",
                statements);
    resume_at(&copier, copier.at);
    copy_rest(&copier);
}

void rewrite_same_type(language language, const char *a, const char *b, text *expression) {
    text_printf(expression,
                language == LANGUAGE_CUDA ? "spw_same<%s, %s>::value"
                                          : "__builtin_types_compatible_p(%s, %s)",
                a, b);
}
