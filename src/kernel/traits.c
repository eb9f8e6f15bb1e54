#include "kernel/traits.h"

#include <stdlib.h>

#include "base/sizes.h"

/* A macro or a function: code that counts only if something reached names it. */
typedef struct definition {
    const token *name; /* NULL for other code, which always counts */
    const token *first, *end;
    bool reached;
} definition;

typedef struct outline {
    definition *items;
    size_t count, capacity;
    bool failed;
} outline;

static void add_definition(outline *self, const token *name, const token *first, const token *end) {
    definition *items = room_for_one(self->items, self->count, &self->capacity, sizeof *items);
    self->failed |= !items;
    if (items) {
        self->items = items;
        items[self->count++] = (definition){name, first, end, false};
    }
}

static void add_macros(outline *self, const token *at) {
    while (at->kind) {
        const token *first = at++;
        while (first->directive && at->directive == first->directive)
            at++;
        if (first->directive && at > first + 2 && token_is(first + 1, "define"))
            add_definition(self, first + 2, first + 3, at);
    }
}

/* The name of the function whose body `brace` opens, or NULL. */
static const token *function_name(const token *brace) {
    const token *opening = token_is(brace - 1, ")") ? token_partner(brace - 1) : NULL;
    if (!opening || !opening->kind || opening[-1].kind != TOKEN_NAME || brace[-1].directive)
        return NULL;
    /* Operators and constructors are called without their names, and an attribute is not one. */
    bool plain = !token_among(opening - 1, "__*") && !token_among(opening - 2, "operator :: : ,");
    return plain && opening[-2].kind != TOKEN_END && !token_among(opening - 2, "; } )")
               ? opening - 1
               : NULL;
}

static bool opens_scope(const token *brace) {
    return brace[-1].kind == TOKEN_STRING || token_is(brace - 1, "namespace") ||
           (brace[-1].kind && token_is(brace - 2, "namespace"));
}

static void add_functions(outline *self, const token *at) {
    const token *unclaimed = at;
    for (; at->kind; at++) {
        if (at->directive || !token_is(at, "{") || opens_scope(at))
            continue;
        const token *name = function_name(at), *closing = token_partner(at);
        if (!closing->kind)
            continue;
        if (name) {
            add_definition(self, NULL, unclaimed, name);
            add_definition(self, name, name + 1, closing);
            unclaimed = closing;
        }
        at = closing;
    }
    add_definition(self, NULL, unclaimed, at);
}

static int compare_names(const token *a, const token *b) {
    if (!a || !b)
        return !b - !a;
    if (a->length != b->length)
        return a->length < b->length ? -1 : 1;
    return memcmp(a->text, b->text, a->length);
}

static int compare_definitions(const void *a, const void *b) {
    return compare_names(((const definition *)a)->name, ((const definition *)b)->name);
}

typedef struct scan {
    const source *source;
    const signature *kernel;
    traits *traits;
    outline outline; /* sorted by name */
    size_t *waiting; /* reached, and still to be read */
    size_t waiting_count;
} scan;

static void reach(scan *self, size_t index) {
    if (!self->outline.items[index].reached)
        self->waiting[self->waiting_count++] = index;
    self->outline.items[index].reached = true;
}

static void reach_named(scan *self, const token *name) {
    const definition *items = self->outline.items;
    size_t low = 0, high = self->outline.count;
    while (low < high) {
        size_t middle = low + (high - low) / 2;
        if (compare_names(items[middle].name, name) < 0)
            low = middle + 1;
        else
            high = middle;
    }
    for (; low < self->outline.count && !compare_names(items[low].name, name); low++)
        reach(self, low);
}

static void note_groups(traits *self, const token *at) {
    if (!self->uses_groups)
        self->uses_groups = at;
}

static void read_opencl(traits *self, const token *at) {
    if (token_among(at, "barrier local __local get_local_* get_enqueued_* get_group_id "
                        "get_num_groups work_group_* sub_group_* get_sub_group* "
                        "get_num_sub_groups get_max_sub_group_size intel_sub_group_* "
                        "async_work_group_* asm __asm*"))
        note_groups(self, at);
    if (!token_among(at, "get_global_id get_global_size get_group_id get_num_groups get_local_id "
                         "get_local_size get_global_linear_id"))
        return;
    if (token_is(at + 1, "(") && token_among(at + 2, "0 1 2 0u 1u 2u 0U 1U 2U") &&
        token_is(at + 3, ")"))
        self->dimensions |= 1u << (at[2].text[0] - '0');
    else
        self->any_dimension = true;
}

/* CUDA has no global id, so the usual way to compute it must be told from other uses of a block's
 * index. Each matcher returns the token behind what it matched, or NULL. */

static const char integer_types[] =
    "int unsigned signed long size_t ptrdiff_t int32_t uint32_t int64_t uint64_t uint ulong std ::";

static const token *skip_type(const token *at) {
    while (token_among(at, integer_types))
        at++;
    return at;
}

/* Casts and opening brackets, which it counts. */
static const token *skip_casts(const token *at, int *open) {
    for (;;) {
        const token *behind = token_is(at, "(") ? skip_type(at + 1) : at;
        if (behind > at + 1 && token_is(behind, ")"))
            at = behind + 1;
        else if (token_is(at, "(") && ++*open)
            at++;
        else if (token_is(at, "static_cast") && token_is(at + 1, "<") &&
                 token_is(skip_type(at + 2), ">"))
            at = skip_type(at + 2) + 1;
        else if (token_among(at, integer_types) && token_is(skip_type(at), "("))
            at = skip_type(at);
        else
            return at;
    }
}

static const token *match_member(const token *at, const char *name, const token *axis, int *open) {
    at = skip_casts(at, open);
    if (!token_is(at, name) || !token_is(at + 1, ".") || !tokens_match(at + 2, axis))
        return NULL;
    for (at += 3; *open > 0 && token_is(at, ")"); at++)
        --*open;
    return at;
}

/* `at` is the formula's first built-in. Brackets round a part change nothing that a sane kernel
 * would write. */
static const token *match_formula(const token *at, const char *const *formula) {
    const token *axis = at + 2;
    int open = 0;
    for (; at; formula += 2) {
        at = match_member(at, formula[0], axis, &open);
        if (!at || !formula[1])
            return at;
        while (token_is(at, ")"))
            at++;
        at = token_is(at, formula[1]) ? at + 1 : NULL;
    }
    return NULL;
}

/* The token before the casts and brackets that `at` starts with, which closes inside the formula.
 */
static const token *before_formula(const token *at, const token *end) {
    for (const token *before = at - 1;; before--) {
        if (token_is(before, ")") && token_among(before - 1, integer_types) &&
            token_partner(before)->kind)
            before = token_partner(before);
        else if (!(token_is(before, "(") && token_partner(before) < end) &&
                 !token_among(before, integer_types))
            return before;
    }
}

static const token *match_global_index(const token *at) {
    static const char *const formulas[][6] = {
        {"blockIdx", "*", "blockDim", "+", "threadIdx"},
        {"blockDim", "*", "blockIdx", "+", "threadIdx"},
        {"threadIdx", "+", "blockIdx", "*", "blockDim"},
        {"threadIdx", "+", "blockDim", "*", "blockIdx"},
        {"gridDim", "*", "blockDim"},
        {"blockDim", "*", "gridDim"},
    };
    for (size_t i = 0; i < COUNT_OF(formulas); i++) {
        const token *end = match_formula(at, formulas[i]);
        bool is_sum = formulas[i][3];
        /* A neighbour that binds tighter would take the sum apart. */
        if (end && !(is_sum && (token_among(before_formula(at, end), "* / % -") ||
                                token_among(end, "* / %"))))
            return end;
    }
    return NULL;
}

/* Returns the last token that it has dealt with. */
static const token *read_cuda(traits *self, const token *at, bool in_body) {
    if (token_among(at, "__shared__ __syncthreads* __syncwarp __shfl* __ballot* __any* __all* "
                        "__match_* __reduce_* __activemask cooperative_groups cub wmma asm __asm*"))
        note_groups(self, at);
    /* A lambda may not have captured the kernel's parameters. */
    if (token_is(at, "]") && token_among(at + 1, "( {"))
        self->asks_outside_body = true;
    if (!token_among(at, "blockIdx threadIdx blockDim gridDim"))
        return at;
    self->asks_outside_body |= !in_body;
    if (!token_is(at + 1, ".") || !token_among(at + 2, "x y z")) {
        self->any_dimension = true;
        note_groups(self, at);
        return at;
    }
    self->dimensions |= 1u << (at[2].text[0] - 'x');
    const token *end = match_global_index(at);
    if (!end)
        note_groups(self, at);
    return end ? end - 1 : at;
}

static spw_status read_code(scan *self, const token *first, const token *end) {
    const signature *kernel = self->kernel;
    for (const token *at = first; at < end; at++) {
        /* Macros are read on their own, when they are reached. */
        if (at->directive != first[-1].directive && at->directive)
            continue;
        if (at->kind == TOKEN_STRING && memmem(at->text, at->length, "ctaid", 5))
            return fail(SPW_ERROR_SOURCE,
                        "%s reads %%ctaid in assembly, which would give a tile's "
                        "index rather than the launch's; use blockIdx",
                        kernel->name);
        if (at->kind == TOKEN_NAME)
            reach_named(self, at);
        /* Pasting can make any name. */
        for (size_t i = 0; token_is(at, "##") && i < self->outline.count; i++)
            reach(self, i);
        self->traits->prints |= token_is(at, "printf");
        if (self->source->language == LANGUAGE_OPENCL)
            read_opencl(self->traits, at);
        else
            at = read_cuda(self->traits, at, first == kernel->list_start && !at->directive);
    }
    return SPW_OK;
}

static spw_status read_reachable(scan *self) {
    const signature *kernel = self->kernel;
    for (size_t i = 0; i < self->outline.count; i++)
        if (!self->outline.items[i].name)
            reach(self, i);
    spw_status status = read_code(self, kernel->list_start, kernel->body_end);
    while (!status && self->waiting_count) {
        const definition *next = &self->outline.items[self->waiting[--self->waiting_count]];
        if (next->name != kernel->name_token)
            status = read_code(self, next->first, next->end);
    }
    return status;
}

static bool is_named_elsewhere(const source *source, const token *name) {
    for (size_t i = 0; i < source->file_count; i++)
        for (const token *at = source->files[i].tokens.first; at->kind; at++)
            if (at != name && tokens_match(at, name) && token_among(at + 1, "( <"))
                return true;
    return false;
}

spw_status traits_find(const source *source, const signature *kernel, traits *result) {
    *result = (traits){.named_elsewhere = is_named_elsewhere(source, kernel->name_token),
                       .asks_outside_body = source->has_unseen_header};
    scan scan = {.source = source, .kernel = kernel, .traits = result};
    for (size_t i = 0; i < source->file_count; i++) {
        add_macros(&scan.outline, source->files[i].tokens.first);
        add_functions(&scan.outline, source->files[i].tokens.first);
    }
    scan.waiting = calloc(scan.outline.count + 1, sizeof *scan.waiting);
    spw_status status =
        scan.outline.failed || !scan.outline.items || !scan.waiting ? fail_no_memory() : SPW_OK;
    if (!status) {
        qsort(scan.outline.items, scan.outline.count, sizeof(definition), compare_definitions);
        status = read_reachable(&scan);
    }
    if (source->has_computed_header) {
        static const token unseen = {TOKEN_NAME, 0, "#include", 8};
        note_groups(result, &unseen);
        result->any_dimension = result->prints = true;
    }
    free(scan.outline.items);
    free(scan.waiting);
    return status;
}
