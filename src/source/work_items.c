/* Replacing OpenCL's work-item functions, and passing the tile's place down the call graph to them.
 */
#include "source/work_items.h"

#include <stdlib.h>

#include "source/traits.h"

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
    "    return (uint)get_group_id(d) + (d == SPW_CUT ? place.spw_first_group : 0u);\n"
    "}\n"
    "SPW_HELPER size_t spw_global_id(spw_place_t place, uint d) {\n"
    "#ifdef __NV_CL_C_VERSION\n"
    "    return spw_group_id(place, d) * (uint)get_local_size(d) + (uint)get_local_id(d);\n"
    "#else\n"
    "    return get_global_id(d) + (d == SPW_CUT ? (size_t)place.spw_first_item : 0);\n"
    "#endif\n"
    "}\n"
    "SPW_HELPER size_t spw_num_groups(spw_place_t place, uint d) {\n"
    "    return d == SPW_CUT ? place.spw_launch_groups : get_num_groups(d);\n"
    "}\n"
    "SPW_HELPER size_t spw_global_size(spw_place_t place, uint d) {\n"
    "    return d == 0 ? place.spw_size0 : d == 1 ? place.spw_size1 : d == 2 ? place.spw_size2\n"
    "        : get_global_size(d);\n"
    "}\n"
    "SPW_HELPER size_t spw_global_linear_id(spw_place_t place) {\n"
    "    size_t row = spw_global_id(place, 2) * place.spw_size1 + spw_global_id(place, 1);\n"
    "    return row * place.spw_size0 + spw_global_id(place, 0);\n"
    "}\n";

/* The other work-item functions give the same answers in a tile as in the whole launch. */
static const struct {
    const char *name;
    bool takes_dimension;
} replaced[] = {{"get_global_id", true},
                {"get_group_id", true},
                {"get_num_groups", true},
                {"get_global_size", true},
                {"get_global_linear_id", false}};

/* A function is known by the first of its entries in the outline. The tag of a struct or an enum
 * may have the same name. */
static const entity_name *find_function(const outline *outline, const token *name) {
    const entity_name *end = outline->names + outline->name_count;
    for (const entity_name *each = outline_find(outline, name);
         each && each < end && tokens_match(each->name, name); each++)
        if (outline->entities[each->entity].kind == ENTITY_FUNCTION)
            return each;
    return NULL;
}

/* Sources for OpenCL 1.2 often bring a get_global_linear_id of their own. */
static bool is_defined_by_source(const outline *outline, const char *name) {
    return find_function(outline, &(token){.text = name, .length = strlen(name)}) != NULL;
}

static bool is_replaced(const token *at) {
    for (size_t i = 0; i < COUNT_OF(replaced); i++)
        if (token_is(at, replaced[i].name))
            return true;
    return false;
}

/* A source that defines or undefines a work-item function's name would clash with a macro of that
 * name, or remove it. The names in such a source are replaced one by one instead. */
static bool alters_replaced_names(const source *source) {
    for (const token *at = source->raw.first; at->kind; at++)
        if (token_starts_directive(at, "define undef") && is_replaced(at + 2))
            return true;
    return false;
}

/* Each name goes through two macros. A single function-like macro would let `(get_global_id)(0)`
 * reach the built-in, and give the index within the tile. */
void work_items_define(const outline *outline, unsigned cut, text *out) {
    text_printf(out, "#define SPW_CUT %uu\n%s", cut, replacements);
    bool renames_by_macro = !alters_replaced_names(outline->source);
    for (size_t i = 0; i < COUNT_OF(replaced); i++) {
        const char *name = replaced[i].name;
        bool takes_dimension = replaced[i].takes_dimension;
        if (!takes_dimension && is_defined_by_source(outline, name))
            continue;
        if (renames_by_macro)
            text_printf(out, "#undef %s\n#define %s spw_%s\n", name, name, name);
        text_printf(out, "#define spw_%s(%s) spw_%s(spw_place%s)\n", name,
                    takes_dimension ? "d" : "", name + strlen("get_"),
                    takes_dimension ? ", d" : "");
    }
}

/* ---- The call graph */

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
        if (is_replaced(at) || is_unexpanded_macro(outline->source, at))
            mark(self, caller);
        const entity_name *callee = function_called_at(outline, at);
        if (!callee)
            continue;
        call_edge *edges =
            room_for_one(self->edges, self->edge_count, &self->edge_capacity, sizeof *edges);
        if (!edges)
            return false;
        size_t *first = &self->first_edge[callee - outline->names];
        self->edges = edges;
        edges[self->edge_count++] = (call_edge){caller, *first};
        *first = self->edge_count;
    }
    return true;
}

bool *work_items_find_callers(const outline *outline) {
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

/* ---- Passing the place on */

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

void work_items_pass_place(editor *editor, const bool *callers, const token *first,
                           const token *end) {
    const outline *outline = editor->outline;
    bool renames = alters_replaced_names(outline->source);
    size_t open_braces = 0;
    for (const token *at = first; at < end; at++) {
        open_braces += token_is(at, "{");
        open_braces -= open_braces && token_is(at, "}");
        const entity_name *function = function_called_at(outline, at);
        if (renames && !function && is_replaced(at)) {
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
