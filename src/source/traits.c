/* Finding a kernel's traits by looking for built-ins and keywords, and refusing what tiles cannot
 * do. */
#include "source/steps.h"

static void note_groups(kernel_traits *self, const token *at) {
    if (!self->uses_groups)
        copy_string(self->group_word, min_u64(sizeof self->group_word, at->length + 1), at->text);
    self->uses_groups = true;
}

static void read_opencl(kernel_traits *self, const token *at) {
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

/* Skips casts and opening brackets, and counts the brackets in `open`. */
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

/* `at` is the formula's first built-in. Brackets round a part of the formula are ignored, since no
 * plausible kernel changes its meaning with them. */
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

/* The token before the formula, including any casts and brackets that open before `at` and close
 * before `end`. */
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
static const token *read_cuda(kernel_traits *self, signature *kernel, const token *at,
                              bool in_body) {
    if (token_among(at, "__shared__ __syncthreads* __syncwarp __shfl* __ballot* __any* __all* "
                        "__match_* __reduce_* __activemask cub wmma asm __asm*"))
        note_groups(self, at);
    if (token_among(at, "this_grid this_thread_block grid_group thread_block coalesced_threads")) {
        note_groups(self, at);
        self->any_dimension = true;
    }
    /* A lambda may not have captured the kernel's parameters. */
    if (token_is(at, "]") && token_among(at + 1, "( {"))
        kernel->asks_outside_body = true;
    kernel->asks_outside_body |= token_among(at, "__clusterIdx __clusterGridDimInClusters");
    self->needs_whole_planes |= token_among(at, "__cluster_dims__ cluster_dims __block_size__");
    if (!token_among(at, "blockIdx threadIdx blockDim gridDim"))
        return at;
    kernel->asks_outside_body |= !in_body;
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

/* Whether `at` ends `this_grid()`, or is a name that has that value or its type. */
static bool is_grid(const token *at, const token *first) {
    if (token_is(at, ")"))
        return token_is(at - 1, "(") && token_is(at - 2, "this_grid");
    for (const token *earlier = at - 1; at->kind == TOKEN_NAME && earlier > first; earlier--) {
        if (!tokens_match(earlier, at))
            continue;
        const token *type = earlier - 1 - token_is(earlier - 1, "&"), *value = earlier + 2;
        if (token_is(type, "grid_group"))
            return true;
        if (!token_is(earlier + 1, "="))
            continue;
        value += value->kind && token_is(value + 1, "::") ? 2 : 0;
        return token_is(value, "this_grid");
    }
    return false;
}

static bool waits_for_grid(const token *at, const token *first) {
    if (!token_among(at, "sync barrier_arrive") || !token_is(at + 1, "("))
        return false;
    return is_grid(token_is(at - 1, ".") ? at - 2 : token_partner(at + 1) - 1, first);
}

/* Whether the word begins in this string. The compiler joins adjacent strings, so it may end in a
 * later one. */
static bool string_has(const token *string, const char *word) {
    for (size_t start = 1; start + 1 < string->length; start++) {
        const token *at = string;
        const char *rest = word;
        for (size_t i = start; *rest && at->kind == TOKEN_STRING; i++) {
            if (i + 1 >= at->length) {
                at++;
                i = 0;
            } else if (at->text[i] == *rest) {
                rest++;
            } else {
                break;
            }
        }
        if (!*rest)
            return true;
    }
    return false;
}

/* The rewriting for tiles cannot reach what reads PTX's registers directly. */
static bool reads_place_register(const token *at) {
    if (at->kind == TOKEN_STRING)
        return string_has(at, "ctaid") || string_has(at, "%clusterid") ||
               string_has(at, "%nclusterid");
    return token_among(at, "get_sreg_ctaid_* get_sreg_nctaid_* get_sreg_clusterid_* "
                           "get_sreg_nclusterid_*");
}

static const char *find_objection(const token *at, const entity *within, language language) {
    if (reads_place_register(at))
        return "registers such as %ctaid describe a tile rather than the whole launch; use "
               "blockIdx and gridDim";
    if (language != LANGUAGE_CUDA)
        return NULL;
    if (waits_for_grid(at, within->first))
        return "tiles run one after another, so the whole grid cannot synchronise; split the "
               "kernel in two here, and run both";
    if (token_among(at, "tex1D* tex2D* tex3D* texCubemap* surf1D* surf2D* surf3D*") &&
        token_among(at + 1, "( <"))
        return "textures and surfaces cannot be streamed; pass the data as a pointer and index it";
    return NULL;
}

/* A kernel can wait for another group only if it has both of these. */
typedef struct waiting_signs {
    bool loops, polls;
} waiting_signs;

/* Whether a load may see what another group writes meanwhile. An atomic that is a statement of its
 * own drops the value that it saw. */
static bool can_poll(const token *at) {
    if (!token_among(at, "atomic* atom_*"))
        return token_among(at, "volatile __ldcv __ldcg asm __asm*");
    bool starts_statement = token_among(at - 1, "; { } else") ||
                            (token_is(at - 1, ")") && token_partner(at - 1)->kind &&
                             token_among(token_partner(at - 1) - 1, "if for while"));
    return !starts_statement || !token_is(at + 1, "(") || token_among(at, "atomic_compare_*") ||
           !token_is(token_partner(at + 1) + 1, ";");
}

/* Whether a variable that outlasts a launch, and that kernels may write, is declared from `at` on.
 */
static bool declares_state(const token *at, const entity *within) {
    bool is_global = within->kind == ENTITY_VARIABLE && at == within->head;
    if (!is_global && !(token_is(at, "static") && within->body && at > within->body))
        return false;
    static const char fixing_words[] = "const __const constexpr constant __constant";
    bool is_fixed = !is_global && token_among(at - 1, fixing_words);
    for (; at < within->end && !token_among(at, "= ; [ {"); at++) {
        /* In a class, a bracket shows that the static member is a function. */
        if (token_among(at, "__constant__ __shared__ sampler_t") ||
            (within->kind == ENTITY_TYPE && token_is(at, "(")))
            return false;
        /* Before a star, `const` applies to the target. */
        is_fixed = token_among(at, fixing_words) || (is_fixed && !token_is(at, "*"));
    }
    return !is_fixed;
}

static spw_status read_entity(const outline *outline, const entity *each, signature *kernel,
                              waiting_signs *signs, kernel_traits *self) {
    language language = outline->source->language;
    for (const token *at = each->first; at < each->end; at++) {
        if (outline_is_set_aside(outline, at))
            continue;
        const char *objection = find_objection(at, each, language);
        if (objection)
            return source_refuse(outline->source, at, "%s", objection);
        self->prints |= token_is(at, "printf");
        self->keeps_state |= declares_state(at, each);
        signs->loops |= token_among(at, "for while goto");
        signs->polls |= can_poll(at);
        self->swaps |=
            token_among(at, "atomic_cmpxchg atom_cmpxchg atomic_compare_exchange* atomicCAS*");
        kernel->asks_outside_body |= is_unexpanded_macro(outline->source, at);
        if (language == LANGUAGE_OPENCL)
            read_opencl(self, at);
        else
            at = read_cuda(self, kernel, at, each == kernel->entity);
    }
    return SPW_OK;
}

spw_status traits_find(const outline *outline, signature *kernel, kernel_traits *result) {
    for (const token *at = NULL; (at = outline_next_mention(outline, kernel->entity->name, at));)
        kernel->named_elsewhere |= token_among(at + 1, "( <");
    kernel->asks_outside_body = outline->source->has_unseen_header;
    waiting_signs signs = {0};
    spw_status status = read_entity(outline, kernel->entity, kernel, &signs, result);
    for (size_t i = 0; !status && i < outline->count; i++)
        if (outline->entities[i].is_needed && &outline->entities[i] != kernel->entity)
            status = read_entity(outline, &outline->entities[i], kernel, &signs, result);
    result->waits = signs.loops && signs.polls;
    return status;
}
