/* Splitting the code into entities, which are its top-level declarations, and indexing their names.
 * This is no C++ parser: it only matches brackets and looks for keywords. */
#include "source/outline.h"

#include <stdlib.h>

const char attribute_words[] =
    "__attribute__ __attribute __launch_bounds__ __cluster_dims__ __maxnreg__ __align__ alignas "
    "__declspec decltype noexcept throw _Pragma __builtin_align__";

static const char class_words[] = "struct class union enum";
static const char device_words[] = "__global__ __device__ __constant__ __shared__ __managed__";

/* Device code may use the value of a host's const number, so a const variable is kept unless its
 * type plainly is no number. Only the compiler knows types, and NVRTC cannot compile the host's, so
 * this list names pointers and the two standard classes that are common at file scope. It matters
 * only if a kernel reuses such a variable's name: what no kernel names is set aside in any case. */
static const char never_a_number[] = "* string vector";

enum {
    MOST_NESTED_SCOPES = 256
};

static bool is_assignment(const token *at) {
    return token_is(at, "=") && !token_is(at - 1, "operator") &&
           !(at[-1].kind == TOKEN_MARK &&
             (token_is(at - 2, "operator") ||
              (at[-2].kind == TOKEN_MARK && token_is(at - 3, "operator"))));
}

static const token *next_outside_brackets(const token *at) {
    if (token_is(at, "<") && at[-1].kind == TOKEN_NAME && !token_is(at - 1, "operator") &&
        !token_among(at + 1, "< ="))
        return token_behind_angles(at);
    return token_among(at, "( [ {") ? token_behind_brackets(at) : at + 1;
}

bool entity_says(const entity *self, const char *words) {
    for (const token *at = self->head; at < self->end && !is_assignment(at);
         at = next_outside_brackets(at))
        if (token_among(at, words))
            return true;
    return false;
}

/* ---- Finding where a declaration ends, and what kind it is */

/* If the bracket may open a function's parameters, returns that function's name, and otherwise
 * NULL. */
static const token *name_before(const token *bracket, const token *head) {
    if (bracket == head || token_among(bracket + 1, "* &") || bracket[1].kind == TOKEN_NUMBER)
        return NULL;
    const token *name = bracket - 1;
    for (int depth = 0; name > head && (depth > 0 || token_is(name, ">")); name--)
        depth += token_is(name, ">") - token_is(name, "<");
    return name->kind == TOKEN_NAME && !token_among(name, attribute_words) ? name : NULL;
}

static void take_function_part(entity *self, const token *at) {
    bool is_operator = self->name && token_is(self->name, "operator");
    if (token_is(at, "operator")) {
        self->name = at;
    } else if (token_is(at, "(") && (is_operator || name_before(at, self->head))) {
        self->name = is_operator ? self->name : name_before(at, self->head);
        self->list = at;
    }
}

static entity_kind classify(const entity *self) {
    const token *head = self->head;
    if (token_among(head, "template static_assert ;") ||
        (token_among(head, "using extern") && token_among(head + 1, "namespace template")))
        return ENTITY_OTHER;
    if (entity_says(self, "typedef using namespace"))
        return ENTITY_TYPE;
    if (self->list && self->body && self->body > self->list)
        return ENTITY_FUNCTION;
    /* Only these words can follow the parameters of a prototype, which tells it from a variable
     * such as `std::function<void(int)> f;`. */
    const token *behind = self->list && !self->body ? token_behind_brackets(self->list) : NULL;
    if (behind && (token_among(behind, "; = const volatile override final & ->") ||
                   token_among(behind, attribute_words)))
        return ENTITY_FUNCTION;
    bool is_forward = token_among(head, class_words) && self->end == head + 3;
    return is_forward || (self->body && entity_says(self, class_words) &&
                          !entity_says(self, device_words))
               ? ENTITY_TYPE
               : ENTITY_VARIABLE;
}

static entity read_entity(const token *at, const token *limit) {
    entity self = {.first = at};
    while (token_is(at, "template") && token_is(at + 1, "<"))
        at = token_behind_angles(at + 1);
    self.head = at;
    bool ended = false, initialised = false, in_member_initialisers = false;
    for (; !ended && at < limit; at = next_outside_brackets(at)) {
        initialised |= is_assignment(at);
        in_member_initialisers |= self.list && token_is(at, ":");
        if (!initialised && !in_member_initialisers)
            take_function_part(&self, at);
        ended = token_is(at, ";");
        bool is_initialiser =
            initialised || (in_member_initialisers && !token_among(at - 1, ") }"));
        if (token_is(at, "{") && !is_initialiser && !self.body) {
            self.body = at;
            ended = self.list != NULL;
        }
    }
    self.end = at < limit ? at : limit;
    self.kind = classify(&self);
    return self;
}

/* ---- Host code */

void outline_set_aside(outline *self, const token *first, const token *end) {
    for (; first < end; first++)
        self->set_aside[first - self->source->code.first] = true;
}

static bool is_host_function(const entity *self) {
    return self->kind == ENTITY_FUNCTION && !entity_says(self, "__global__ __device__ constexpr");
}

static bool declares_namespace(const outline *self, const token *name) {
    for (const token *at = self->source->code.first; at < name; at++)
        if (token_is(at, "namespace") && !token_is(at - 1, "using") && tokens_match(at + 1, name))
            return true;
    return token_among(name, "cooperative_groups nvcuda cub cuda") ||
           (token_is(name, "std") && token_is(name + 1, ";"));
}

static bool is_host(const outline *self, const entity *each) {
    if (each->kind == ENTITY_OTHER)
        return !token_is(each->head, "using") || !declares_namespace(self, each->head + 2);
    if (each->kind != ENTITY_VARIABLE)
        return is_host_function(each);
    if (entity_says(each, device_words) || entity_says(each, "constexpr"))
        return false;
    return !entity_says(each, "const") || entity_says(each, never_a_number);
}

/* Sets aside the member functions that only the host can call. Virtual functions stay, since they
 * take room in the object. */
static void set_host_members_aside(outline *self, const entity *type, unsigned depth) {
    if (type->kind != ENTITY_TYPE || !type->body || entity_says(type, "enum") ||
        depth > MOST_NESTED_SCOPES)
        return;
    const token *limit = token_partner(type->body);
    for (const token *at = type->body + 1; at < limit;) {
        if (token_among(at, "public protected private") && token_is(at + 1, ":")) {
            at += 2;
            continue;
        }
        entity member = read_entity(at, limit);
        if (is_host_function(&member) && !entity_says(&member, "virtual") &&
            !token_among(member.end - 2, "default delete"))
            outline_set_aside(self, member.first, member.end);
        set_host_members_aside(self, &member, depth + 1);
        at = member.end;
    }
}

/* ---- The names that each declaration brings */

static void add_name(outline *self, const token *name) {
    self->failed |= !APPEND(self->names, self->name_count, self->name_capacity,
                            (entity_name){name, self->count - 1});
}

const token *bracketed_pointer_name(const token *bracket) {
    if (!token_is(bracket, "(") || !token_among(bracket + 1, "* &"))
        return NULL;
    const token *at = bracket + 1;
    while (token_among(at, "* & ( " POINTER_QUALIFIERS))
        at++;
    bool is_name = at->kind == TOKEN_NAME && !token_among(at, attribute_words);
    return is_name && token_among(at + 1, ") [ (") ? at : NULL;
}

/* A specialisation goes by its template's name. */
static bool is_declarator(const entity *each, const token *at) {
    if (at->kind != TOKEN_NAME || token_among(at, attribute_words) || token_among(at, class_words))
        return false;
    /* In `float (*rows)[4]`, the word before the bracket is a type. */
    if (bracketed_pointer_name(at + 1) && token_among(token_behind_brackets(at + 1), "( ["))
        return false;
    return token_among(at + 1, "; , [ = { : ( final __attribute__") ||
           (token_is(at + 1, "<") && each->head > each->first);
}

static void add_declarators(outline *self, const entity *each) {
    bool in_value = false, in_bases = false;
    for (const token *at = each->head; at < each->end; at = next_outside_brackets(at)) {
        in_value = token_is(at, "=") || (in_value && !token_is(at, ","));
        in_bases = token_is(at, ":") || (in_bases && at != each->body);
        if (!in_value && !in_bases && is_declarator(each, at))
            add_name(self, at);
        if (!in_value && bracketed_pointer_name(at))
            add_name(self, bracketed_pointer_name(at));
        const token *end = at == each->body && entity_says(each, "enum") ? token_partner(at) : at;
        for (const token *member = at + 1; member < end; member = next_outside_brackets(member))
            if (member->kind == TOKEN_NAME && token_among(member - 1, "{ ,"))
                add_name(self, member);
    }
}

static void add_entity(outline *self, entity added) {
    if (self->source->language == LANGUAGE_CUDA) {
        added.is_host = is_host(self, &added);
        set_host_members_aside(self, &added, 0);
    }
    if (!APPEND(self->entities, self->count, self->capacity, added))
        self->failed = true;
    else if (added.is_host)
        outline_set_aside(self, added.first, added.end);
    else if (added.kind == ENTITY_FUNCTION)
        add_name(self, added.name);
    else if (added.kind != ENTITY_OTHER)
        add_declarators(self, &added);
}

/* ---- Scopes */

/* The brace of `namespace a::b {` or `extern "C" {`, or NULL. */
static const token *scope_brace(const token *at) {
    if (token_is(at, "extern") && at[1].kind == TOKEN_STRING)
        return token_is(at + 2, "{") ? at + 2 : NULL;
    at += token_is(at, "inline");
    if (!token_is(at, "namespace"))
        return NULL;
    while (at->kind == TOKEN_NAME || token_is(at, "::"))
        at++;
    return token_is(at, "{") ? at : NULL;
}

static size_t add_scope(outline *self, size_t outer, const token *at, const token *brace) {
    at += token_is(at, "inline");
    if (!token_is(at, "namespace") || at + 1 == brace)
        return outer;
    text prefix = {0};
    text_printf(&prefix, "%s", text_string(&self->scopes) + outer);
    tokens_spell(at + 1, brace, &prefix);
    text_printf(&prefix, "::");
    size_t start = self->scopes.length;
    text_append(&self->scopes, text_string(&prefix), prefix.length + 1);
    self->failed |= prefix.failed || self->scopes.failed;
    text_free(&prefix);
    return self->failed ? outer : start;
}

static void read_scope(outline *self, const token *at, const token *limit, size_t scope,
                       unsigned depth) {
    while (!self->failed && at < limit) {
        const token *brace = depth < MOST_NESTED_SCOPES ? scope_brace(at) : NULL;
        if (brace) {
            read_scope(self, brace + 1, token_partner(brace), add_scope(self, scope, at, brace),
                       depth + 1);
            at = token_behind_brackets(brace);
        } else {
            entity found = read_entity(at, limit);
            found.scope = scope;
            add_entity(self, found);
            at = found.end;
        }
    }
}

static int compare_names(const void *a, const void *b) {
    return tokens_compare(((const entity_name *)a)->name, ((const entity_name *)b)->name);
}

spw_status outline_init(outline *self, const source *source) {
    const token_list *code = &source->code;
    *self = (outline){.source = source, .set_aside = calloc(code->count + 1, sizeof(bool))};
    text_append(&self->scopes, "", 1);
    self->failed = !self->set_aside || self->scopes.failed;
    read_scope(self, code->first, code->first + code->count, 0, 0);
    if (self->name_count)
        qsort(self->names, self->name_count, sizeof *self->names, compare_names);
    return self->failed ? fail_no_memory() : SPW_OK;
}

void outline_finish(outline *self) {
    free(self->entities);
    free(self->names);
    free(self->set_aside);
    text_free(&self->scopes);
    *self = (outline){0};
}

const entity_name *outline_find(const outline *self, const token *name) {
    const entity_name key = {name, 0};
    const entity_name *found =
        self->name_count ? bsearch(&key, self->names, self->name_count, sizeof key, compare_names)
                         : NULL;
    while (found && found > self->names && tokens_match(found[-1].name, name))
        found--;
    return found;
}

const entity_name *outline_find_next(const outline *self, const entity_name *previous) {
    const entity_name *next = previous + 1;
    return next < self->names + self->name_count && tokens_match(next->name, previous->name) ? next
                                                                                             : NULL;
}

const token *outline_next_mention(const outline *self, const token *name, const token *previous) {
    for (const token *at = previous ? previous + 1 : self->source->code.first; at->kind; at++)
        if (at != name && tokens_match(at, name) && !outline_is_set_aside(self, at))
            return at;
    return NULL;
}

bool outline_is_needed(const outline *self, const token *at) {
    size_t low = 0, high = self->count;
    while (low < high) {
        size_t middle = low + (high - low) / 2;
        if (self->entities[middle].first <= at)
            low = middle + 1;
        else
            high = middle;
    }
    const entity *holder =
        low && at < self->entities[low - 1].end ? &self->entities[low - 1] : NULL;
    return !outline_is_set_aside(self, at) && (!holder || holder->is_needed);
}
