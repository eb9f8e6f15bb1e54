/* Rewriting a source, so that its kernel runs as a tile or so that it answers questions. */
#include "source/rewrite.h"

#include <inttypes.h>
#include <stdlib.h>

#include "source/editor.h"
#include "source/includes.h"
#include "source/portable.h"
#include "source/region_macros.h"

/* `spw_tile` is a parameter of the kernel where possible, since a parameter costs nothing to pass.
 * Otherwise it is a __constant__ variable. The prelude comes before all includes, because headers
 * may use blockIdx too. */
static const char cuda_prelude[] =
    CUDA_TILE_TYPE "static __device__ __forceinline__ uint3 spw_block_index(spw_tile_t tile) {\n"
                   "    uint3 index = blockIdx; index.SPW_AXIS += tile.first;\n"
                   "#ifdef SPW_PANEL_AXIS\n"
                   "    index.SPW_PANEL_AXIS += tile.spw_second_first;\n"
                   "#endif\n"
                   "    return index;\n"
                   "}\n"
                   "static __device__ __forceinline__ dim3 spw_grid_size(spw_tile_t tile) {\n"
                   "    dim3 size = gridDim; size.SPW_AXIS = tile.count;\n"
                   "#ifdef SPW_PANEL_AXIS\n"
                   "    size.SPW_PANEL_AXIS = tile.spw_second_count;\n"
                   "#endif\n"
                   "    return size;\n"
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

/* The dimension along which the program's tiles may be panels, or -1. */
static int panel_dimension(unsigned cut, unsigned variant) {
    if (variant >= VARIANT_PANEL)
        return (int)(variant / VARIANT_PANEL) - 1;
    return cut == PLANE_DIMENSION ? ROW_DIMENSION : -1;
}

translation translation_for(const source *source) {
    return (translation){.request = {.path = source->files[SOURCE_MAIN].path,
                                     .flags = source->flags,
                                     .include_dirs = (const char *const *)source->include_dirs},
                         .has_headers = source->file_count > SOURCE_DEFINES + 1};
}

static void end_prelude(translation *result) {
    const char *code = text_string(&result->code);
    result->request.prelude_lines = line_of(code, code + result->code.length) - 1;
}

static editor begin_source(const outline *outline, translation *result) {
    if (outline->source->language == LANGUAGE_CUDA)
        cuda_header_implicit(outline->source, &result->code);
    end_prelude(result);
    return editor_start(outline, &result->code);
}

void rewrite_for_check(const source *source, const outline *outline, translation *result) {
    if (source->language == LANGUAGE_CUDA) {
        editor editor = begin_source(outline, result);
        editor_finish(&editor);
        return;
    }
    text *out = &result->code;
    const source_file *file = &source->files[SOURCE_MAIN];
    /* Drivers have caches of their own that overlook a changed header, so the headers' hashes
     * become part of the text. */
    for (size_t i = SOURCE_DEFINES + 1; i < source->file_count; i++)
        text_printf(out, "#define SPW_HEADER_%zu 0x%" PRIx64 "\n", i,
                    text_hash(&source->files[i].content));
    text_printf(out, "%s", source->files[SOURCE_DEFINES].content.bytes);
    source_place_directive((source_place){file, file->content.bytes}, out);
    end_prelude(result);
    text_printf(out, "%s\n", file->content.bytes);
}

/* ---- For the analysis */

static void name_symbols(const signature *kernel, translation *result) {
    result->request.entry = kernel->entry;
    for (size_t i = 0; i < kernel->count; i++)
        if (kernel->parameters[i].variable)
            result->variables[result->request.variable_count++] = kernel->parameters[i].variable;
}

/* The store with which SPW_AT records a stray pointer is Spillway's own. If the analysis saw it,
 * every kernel that follows pointers would seem to write its region. */
static void omit_stray_record(editor *editor, const token *macro) {
    editor_drop(editor, macro);
    text_printf(editor->out, "0");
}

void rewrite_as_written(const outline *outline, const signature *kernel, translation *result) {
    name_symbols(kernel, result);
    editor editor = begin_source(outline, result);
    for (const token *at = outline->source->code.first; at->kind; at++)
        if (token_is(at, RECORDS_STRAYS) && !outline_is_set_aside(outline, at))
            omit_stray_record(&editor, at);
    editor_finish(&editor);
}

static bool is_loop_pragma(const token *at) {
    return token_starts_pragma(at, "unroll* nounroll*") ||
           (token_starts_pragma(at, "clang") && token_is(at + 3, "loop"));
}

/* Stopping at every token makes the editor write each macro use out. Other kernels are left out,
 * since they may use what only the device has. So are pragmas about loops: unrolling widens what
 * the analysis finds, and a pragma whose loop is left out would be an error. */
void rewrite_for_clang(const outline *outline, const signature *kernel, translation *result) {
    name_symbols(kernel, result);
    editor editor = begin_source(outline, result);
    const token *raw = outline->source->raw.first;
    for (const token *at = outline->source->code.first; at->kind; at++) {
        for (; raw->kind && raw->text < token_origin(at); raw++)
            if (is_loop_pragma(raw))
                editor_drop_directive(&editor, raw);
        const token spelling = portable_spelling(at);
        if (!outline_is_needed(outline, at)) {
            editor_drop(&editor, at);
        } else if (token_is(at, RECORDS_STRAYS)) {
            omit_stray_record(&editor, at);
        } else if (spelling.length != at->length) {
            editor_drop(&editor, at);
            text_append(editor.out, spelling.text, spelling.length);
        } else {
            editor_copy_through(&editor, at);
        }
    }
    editor_finish(&editor);
}

/* ---- OpenCL's work-item functions. They must answer for the whole launch, so they need the tile's
 * place in it. OpenCL C has no variable that both a host and a helper function can reach, so the
 * place is an argument of the kernel and of every function that needs it. */

#define PLACE_PARAMETER "spw_place_t spw_place"

/* On NVIDIA's cards the global index is cheapest when it is put together as the built-in does it,
 * with the tile's term added in 32 bits. PoCL 3.1 aborts on some kernels that have that form.
 * OpenCL C has no `static` before version 1.2. */
static const char replacements[] = OPENCL_PLACE_TYPE
    "#if defined(__OPENCL_C_VERSION__) && __OPENCL_C_VERSION__ >= 120\n"
    "#define SPW_HELPER static inline\n"
    "#else\n"
    "#define SPW_HELPER\n"
    "#endif\n"
    "SPW_HELPER size_t spw_group_id(spw_place_t place, uint d) {\n"
    "    return (uint)get_group_id(d) + (d == SPW_CUT ? place.spw_first_group : 0u)\n"
    "        + (SPW_IS_PANEL(d) ? place.spw_second_first_group : 0u);\n"
    "}\n"
    "SPW_HELPER size_t spw_item_index(spw_place_t place, uint d) {\n"
    "#ifdef __NV_CL_C_VERSION\n"
    "    return spw_group_id(place, d) * (uint)get_local_size(d) + (uint)get_local_id(d);\n"
    "#else\n"
    "    return get_global_id(d) + (d == SPW_CUT ? (size_t)place.spw_first_item : 0)\n"
    "        + (SPW_IS_PANEL(d) ? place.spw_second_first_group * get_local_size(d) : 0);\n"
    "#endif\n"
    "}\n"
    "SPW_HELPER size_t spw_global_offset(spw_place_t place, uint d) {\n"
    "    return !SPW_HAS_OFFSET ? 0 : d == 0 ? place.spw_offset0 : d == 1 ? place.spw_offset1\n"
    "        : d == 2 ? place.spw_offset2 : 0;\n"
    "}\n"
    "SPW_HELPER size_t spw_global_id(spw_place_t place, uint d) {\n"
    "    return spw_item_index(place, d) + spw_global_offset(place, d);\n"
    "}\n"
    "SPW_HELPER size_t spw_num_groups(spw_place_t place, uint d) {\n"
    "    return d == SPW_CUT ? place.spw_launch_groups\n"
    "        : SPW_IS_PANEL(d) ? place.spw_second_groups : get_num_groups(d);\n"
    "}\n"
    "SPW_HELPER size_t spw_global_size(spw_place_t place, uint d) {\n"
    "    return d == 0 ? place.spw_size0 : d == 1 ? place.spw_size1 : d == 2 ? place.spw_size2\n"
    "        : get_global_size(d);\n"
    "}\n"
    "SPW_HELPER size_t spw_global_linear_id(spw_place_t place) {\n"
    "    size_t row = spw_item_index(place, 2) * place.spw_size1 + spw_item_index(place, 1);\n"
    "    return row * place.spw_size0 + spw_item_index(place, 0);\n"
    "}\n";

/* The other work-item functions give the same answers in a tile as in the whole launch. */
static const char replaced[] = "get_global_id get_group_id get_num_groups get_global_size "
                               "get_global_offset get_global_linear_id";

/* A function is known by the first of its entries in the outline. The tag of a struct or an enum
 * may have the same name. */
static const entity_name *find_function(const outline *outline, const token *name) {
    const entity_name *each = outline_find(outline, name);
    while (each && outline->entities[each->entity].kind != ENTITY_FUNCTION)
        each = outline_find_next(outline, each);
    return each;
}

/* A source that defines or undefines a work-item function's name would clash with a macro of that
 * name, or remove it. The names in such a source are replaced one by one instead. */
static bool alters_replaced_names(const source *source) {
    for (const token *at = source->raw.first; at->kind; at++)
        if (token_starts_directive(at, "define undef") && token_among(at + 2, replaced))
            return true;
    return false;
}

/* The replacements compile only where the place is in scope, so a function that lacks the place is
 * an error and never a wrong index.
 *
 * Each name goes through two macros. A single function-like macro would let `(get_global_id)(0)`
 * reach the built-in, and give the index within the tile. */
static void define_replacements(const outline *outline, unsigned cut, unsigned variant, text *out) {
    const int across = panel_dimension(cut, variant);
    if (across >= 0)
        text_printf(out, "#define SPW_IS_PANEL(d) (d == %du)\n", across);
    else
        text_printf(out, "#define SPW_IS_PANEL(d) 0\n");
    text_printf(out, "#define SPW_CUT %uu\n#define SPW_HAS_OFFSET %d\n%s", cut,
                !!(variant & VARIANT_OFFSET), replacements);
    bool renames_by_macro = !alters_replaced_names(outline->source);
    for (substring word = {0}; next_word(replaced, ' ', &word);) {
        const token *name = &(token){.text = word.start, .length = word.length};
        bool takes_dimension = !token_is(name, "get_global_linear_id");
        /* Sources for OpenCL 1.2 often bring a get_global_linear_id of their own. */
        if (!takes_dimension && find_function(outline, name))
            continue;
        if (renames_by_macro)
            text_printf(out, "#undef %.*s\n#define %.*s spw_%.*s\n", TOKEN_TEXT(name),
                        TOKEN_TEXT(name), TOKEN_TEXT(name));
        text_printf(out,
                    takes_dimension ? "#define spw_%.*s(d) spw_%.*s(spw_place, d)\n"
                                    : "#define spw_%.*s() spw_%.*s(spw_place)\n",
                    TOKEN_TEXT(name), (int)(word.length - strlen("get_")),
                    word.start + strlen("get_"));
    }
}

/* ---- Passing the place down the call graph */

static const entity_name *function_called_at(const outline *outline, const token *at) {
    return at->kind == TOKEN_NAME && token_is(at + 1, "(") ? find_function(outline, at) : NULL;
}

typedef struct call_edge {
    size_t caller;
    size_t next; /* one more than the index of the callee's next edge, or 0 */
} call_edge;

typedef struct call_graph {
    call_edge *edges;
    size_t edge_count, edge_capacity;
    size_t *first_edge; /* by callee, counted like `next` */
    bool *needs_place;
    size_t *waiting; /* functions that need the place, and whose callers are still to be marked */
    size_t waiting_count;
} call_graph;

static void mark(call_graph *self, size_t function) {
    if (!self->needs_place[function])
        self->waiting[self->waiting_count++] = function;
    self->needs_place[function] = true;
}

static bool add_calls(call_graph *self, const outline *outline, const entity *function) {
    size_t caller = (size_t)(find_function(outline, function->name) - outline->names);
    for (const token *at = function->body; at < function->end; at++) {
        if (token_among(at, replaced) || is_unexpanded_macro(outline->source, at))
            mark(self, caller);
        const entity_name *callee = function_called_at(outline, at);
        if (!callee)
            continue;
        size_t *first = &self->first_edge[callee - outline->names];
        if (!APPEND(self->edges, self->edge_count, self->edge_capacity,
                    (call_edge){caller, *first}))
            return false;
        *first = self->edge_count;
    }
    return true;
}

/* Finds the functions that call a replaced work-item function, directly or through others. The
 * result has a flag for each of the outline's names, and must be freed. NULL without memory. */
static bool *find_callers(const outline *outline) {
    size_t count = outline->name_count + 1;
    call_graph graph = {.first_edge = calloc(count, sizeof(size_t)),
                        .needs_place = calloc(count, sizeof(bool)),
                        .waiting = calloc(count, sizeof(size_t))};
    bool complete = graph.first_edge && graph.needs_place && graph.waiting;
    for (size_t i = 0; complete && i < outline->count; i++)
        if (outline->entities[i].kind == ENTITY_FUNCTION && outline->entities[i].body)
            complete = add_calls(&graph, outline, &outline->entities[i]);
    while (complete && graph.edges && graph.waiting_count) {
        size_t edge = graph.first_edge[graph.waiting[--graph.waiting_count]];
        for (; edge; edge = graph.edges[edge - 1].next)
            mark(&graph, graph.edges[edge - 1].caller);
    }
    free(graph.edges);
    free(graph.first_edge);
    free(graph.waiting);
    if (complete)
        return graph.needs_place;
    free(graph.needs_place);
    return NULL;
}

/* Whether a function is declared here rather than called. Inside braces, only a prototype has a
 * type's name directly before the function's name. With a star between the two names it could be a
 * product, unless it is a whole statement. */
static bool is_declared_at(const token *name, size_t open_braces) {
    static const char before_a_value[] = "return else do sizeof vec_step __extension__";
    if (open_braces == 0)
        return true;
    if (name[-1].kind == TOKEN_NAME)
        return !token_among(name - 1, before_a_value);
    const token *first = name;
    while (token_is(first - 1, "*") ||
           (first[-1].kind == TOKEN_NAME && !token_among(first - 1, before_a_value)))
        first--;
    return first < name && first->kind == TOKEN_NAME && token_among(first - 1, "; { }") &&
           token_among(token_behind_brackets(name + 1), "; __attribute__");
}

/* Copies the tokens up to `end`, and adds the place to each declaration and call of the `callers`.
 * The editor must not have passed `first`. */
static void pass_place(editor *editor, const bool *callers, const token *first, const token *end) {
    const outline *outline = editor->outline;
    bool renames = alters_replaced_names(outline->source);
    size_t open_braces = 0;
    for (const token *at = first; at < end; at++) {
        open_braces += token_is(at, "{");
        open_braces -= open_braces && token_is(at, "}");
        const entity_name *function = function_called_at(outline, at);
        if (renames && !function && token_among(at, replaced)) {
            editor_copy_up_to(editor, at);
            text_printf(editor->out, "spw_");
        }
        if (!function || !callers[function - outline->names])
            continue;
        bool says_void = token_is(at + 2, "void") && token_is(at + 3, ")");
        editor_copy_through(editor, at + 1);
        text_printf(editor->out, "%s%s",
                    is_declared_at(at, open_braces) ? PLACE_PARAMETER : "spw_place",
                    says_void || token_is(at + 2, ")") ? "" : ", ");
        if (says_void)
            editor_drop(editor, at + 2);
    }
}

/* ---- Tiles */

/* Leaves the editor before the list's closing bracket. Returns what must precede a new parameter.
 */
static const char *open_parameter_list(editor *self, const signature *kernel) {
    bool is_empty = kernel->count == 0 || kernel->parameters[0].variable;
    if (is_empty && kernel->entity->list + 1 < kernel->list_end)
        editor_drop(self, kernel->entity->list + 1);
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

/* The guards and the shifts go at the top of the kernel's own body, because `local` arrays may be
 * declared neither in a wrapped function nor inside further braces. */
static void add_opencl_prologue(editor *self, const signature *kernel, unsigned variant) {
    const token *brace = kernel->entity->body, *at = self->outline->source->raw.first;
    editor_copy_through(self, brace);
    /* A pragma about floating point must come before the first statement of its block. */
    for (; !brace->use && at->kind && at->text < token_origin(brace + 1); at++)
        if (at->text > brace->text && token_starts_directive(at, "pragma") &&
            (token_among(at + 2, "STDC float_control") || token_among(at + 3, "FP_CONTRACT fp")))
            editor_copy_through_directive(self, at);
    for (unsigned d = 0; d < 3; d++)
        if (variant >> d & 1)
            text_printf(self->out,
                        " if (spw_item_index(spw_place, %u) >= spw_get_global_size(%u)) return;", d,
                        d);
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

static void rewrite_opencl(const outline *outline, const signature *kernel, unsigned cut,
                           unsigned variant, translation *result) {
    const token_list *code = &outline->source->code;
    bool *callers = find_callers(outline);
    if (!callers) {
        result->code.failed = true;
        return;
    }
    define_replacements(outline, cut, variant, &result->code);
    editor editor = begin_source(outline, result);
    pass_place(&editor, callers, code->first,
               kernel->named_elsewhere ? kernel->body_end : kernel->entity->first);
    if (kernel->named_elsewhere) {
        result->request.entry = "spw_entry";
        editor_copy_through(&editor, kernel->body_end);
        editor_go_back(&editor, kernel->entity->first);
        editor_drop(&editor, kernel->entity->name);
        text_printf(editor.out, "%s", result->request.entry);
    }
    add_opencl_parameters(&editor, kernel);
    add_opencl_prologue(&editor, kernel, variant);
    pass_place(&editor, callers, kernel->entity->body, code->first + code->count);
    editor_finish(&editor);
    free(callers);
}

static void rewrite_cuda(const outline *outline, const signature *kernel, unsigned cut,
                         unsigned variant, translation *result) {
    bool by_constant = kernel->named_elsewhere || kernel->asks_outside_body;
    const int across = panel_dimension(cut, variant);
    if (across >= 0)
        text_printf(&result->code, "#define SPW_PANEL_AXIS %c\n", "xyz"[across]);
    text_printf(&result->code, "#define SPW_AXIS %c\n%s", "xyz"[cut], cuda_prelude);
    /* Functions that the kernel never calls must still compile, so the name always exists. The
     * namespace keeps the back end from finding that symbol, and setting it for every tile. */
    text_printf(&result->code,
                by_constant
                    ? "extern \"C\" { __constant__ spw_tile_t spw_tile; }\n"
                    : "inline namespace spw_unused { constexpr spw_tile_t spw_tile = {0, 0}; }\n");
    editor editor = begin_source(outline, result);
    if (!by_constant) {
        const char *separator = open_parameter_list(&editor, kernel);
        text_printf(editor.out, "%sconst spw_tile_t spw_tile = {}", separator);
    }
    editor_finish(&editor);
}

void rewrite_for_tiles(const outline *outline, const signature *kernel, unsigned cut,
                       unsigned variant, translation *result) {
    name_symbols(kernel, result);
    if (outline->source->language == LANGUAGE_OPENCL)
        rewrite_opencl(outline, kernel, cut, variant, result);
    else
        rewrite_cuda(outline, kernel, cut, variant, result);
}

/* ---- Questions */

static void ask_opencl(const outline *outline, const signature *kernel, const char *questions,
                       translation *result) {
    text *out = &result->code;
    editor editor = begin_source(outline, result);
    editor_copy_through(&editor, kernel->body_end);
    text_printf(out, "\n__constant long " CONSTANT_DATA "[] = {\n");
    for (const char *end; (end = strchr(questions, '\n')) != NULL; questions = end + 1)
        text_printf(out, "%.*s,\n", (int)(end - questions), questions);
    text_printf(out, "};");
    editor_restore_line(&editor);
    editor_finish(&editor);
}

/* The questions are members of a struct that has the kernel's template parameters, so they can name
 * those parameters. */
static void ask_cuda(const outline *outline, const signature *kernel, const char *questions,
                     translation *result) {
    text *out = &result->code;
    size_t count = 0;
    text_printf(out, "%s", cuda_type_tests);
    editor editor = begin_source(outline, result);
    editor_copy_through(&editor, kernel->body_end);
    text_printf(out, "\n");
    tokens_spell(kernel->entity->first, kernel->entity->head, out);
    text_printf(out, " struct spw_questions {\n");
    for (const char *end; (end = strchr(questions, '\n')) != NULL; questions = end + 1)
        text_printf(out, "static constexpr long long spw_%zu = (long long)(%.*s);\n", count++,
                    (int)(end - questions), questions);
    text_printf(out, "};");
    editor_restore_line(&editor);
    editor_finish(&editor);
    text_printf(out, "__device__ long long " CONSTANT_DATA "[] = {\n");
    for (size_t i = 0; i < count; i++)
        text_printf(out, "%sspw_questions%s::spw_%zu,\n",
                    outline->scopes.bytes + kernel->entity->scope, kernel->template_arguments, i);
    text_printf(out, "};\n");
}

void rewrite_for_questions(const outline *outline, const signature *kernel, const char *questions,
                           translation *result) {
    if (outline->source->language == LANGUAGE_OPENCL)
        ask_opencl(outline, kernel, questions, result);
    else
        ask_cuda(outline, kernel, questions, result);
}
