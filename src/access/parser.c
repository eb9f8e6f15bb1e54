/* A recursive descent over the tokens of a declaration. */
#include "access/parser.h"

#include <stdlib.h>

#include "base/sizes.h"
#include "base/types.h"

static const char clause_keywords[] = "read write overwrite reduce extent wrap";

enum {
    NO_DIMENSION = 3
};

/* Where a clause stands in the declaration, for messages. */
typedef struct clause_site {
    unsigned dimension; /* of the indices in its bounds, or NO_DIMENSION */
    const token *name;
    const token *inner_cut, *look_up; /* or NULL */
} clause_site;

typedef struct declaration_parser {
    expression_parser parser;
    const declaration *written;
    const kernel_description *kernel;
    access_model *result;
    /* Until the constants are evaluated, expressions refer to constant i as the value with the
     * index `parameter_count + i`. */
    named_constant *constants;
    size_t constant_count, constant_capacity;
    bool index_allowed;
    clause_site *sites; /* by clause */
    size_t site_count, site_capacity;
    const token *first_wrap; /* for messages, or NULL */
} declaration_parser;

static clause_site *latest_site(const declaration_parser *self) {
    return &self->sites[self->site_count - 1];
}

#define reject(self, ...) fail((self)->parser.syntax_error, __VA_ARGS__)

static void point_at_next(const declaration_parser *self) {
    const declaration *written = self->written;
    point_at(written->shown_name, written->shown,
             written->shown + (self->parser.next->text - written->parsed));
}

static bool accept(declaration_parser *self, const char *words) {
    bool found = token_among(self->parser.next, words);
    self->parser.next += found;
    return found;
}

static spw_status reject_name(declaration_parser *self, const char *name, const char *complaint) {
    text advice = {0};
    description_suggest(self->kernel, name, &advice);
    spw_status status = reject(self, "'%s' %s; %s", name, complaint, text_string(&advice));
    text_free(&advice);
    return status;
}

static spw_status resolve_index(declaration_parser *self, const char *name, step *resolved) {
    access_model *result = self->result;
    unsigned dimension = (unsigned)(name[1] - '0');
    if (!self->index_allowed)
        return reject(self, "only one bracket may give a range; each later one is a length, or "
                            "the lone index of another dimension, as in c[i1][i0]");
    clause_site *site = latest_site(self);
    if (site->dimension != NO_DIMENSION && site->dimension != dimension)
        return reject(self, "a bracket uses one dimension, and this one already uses dimension %u",
                      site->dimension);
    result->has_index = true;
    site->dimension = dimension;
    result->uses_group_index |= name[0] == 'g';
    *resolved = (step){name[0] == 'g' ? PUSH_GROUP : PUSH_ITEM, 0};
    return SPW_OK;
}

static spw_status resolve_constant(declaration_parser *self, const char *name, step *resolved) {
    size_t i = 0;
    while (i < self->constant_count && strcmp(self->constants[i].name, name) != 0)
        i++;
    *resolved = (step){PUSH_VALUE, (int64_t)(self->kernel->parameter_count + i)};
    if (i < self->constant_count)
        return SPW_OK;
    if (!self->written->may_be_constant(self->written->user, name))
        return reject_name(self, name,
                           "is neither an index (i0, i1, i2, g0, g1, g2), an argument nor a macro");
    if (!APPEND(self->constants, self->constant_count, self->constant_capacity,
                (named_constant){.name = strdup(name)}))
        return fail_no_memory();
    spw_status unknown = reject(self, "'%s' is neither an argument nor an integer macro", name);
    point_at_next(self);
    failure_keep(&self->constants[i].if_unknown, unknown);
    return self->constants[i].name ? SPW_OK : fail_no_memory();
}

static spw_status resolve(void *user, const char *name, step *resolved) {
    declaration_parser *self = user;
    const token word = token_of(name);
    if (token_among(&word, INDEX_NAMES))
        return resolve_index(self, name, resolved);
    size_t index = description_find(self->kernel, name);
    if (index == self->kernel->parameter_count)
        return resolve_constant(self, name, resolved);
    const spw_parameter *info = &self->kernel->parameters[index].info;
    bool is_table = info->kind == SPW_PARAMETER_ARRAY && self->index_allowed;
    if ((info->kind != SPW_PARAMETER_SCALAR && !is_table) || !type_is_integer(info->type) ||
        info->width != 1)
        return reject(self, "a bound may use integer arguments only, and '%s' is not one", name);
    if (is_table && !latest_site(self)->look_up)
        latest_site(self)->look_up = self->parser.next;
    *resolved = (step){is_table ? LOOK_UP : PUSH_VALUE, (int64_t)index};
    return SPW_OK;
}

/* Finds the parameter that the next token names. `expected` says what should stand there. */
static spw_status find_named(declaration_parser *self, const char *expected, const char *complaint,
                             size_t *index) {
    char name[256];
    if (self->parser.next->kind != TOKEN_NAME)
        return reject(self, "expected %s", expected);
    copy_string(name, min_u64(sizeof name, self->parser.next->length + 1), self->parser.next->text);
    *index = description_find(self->kernel, name);
    return *index == self->kernel->parameter_count ? reject_name(self, name, complaint) : SPW_OK;
}

static spw_status read_extent(declaration_parser *self) {
    if (self->result->has_extent)
        return reject(self, "a declaration has at most one extent");
    size_t index = 0;
    spw_status status =
        find_named(self, "the argument that gives the length of the cut dimension",
                   "is not a parameter, so tiles cannot be given their own", &index);
    if (status)
        return status;
    const spw_parameter *info = &self->kernel->parameters[index].info;
    if (info->kind != SPW_PARAMETER_SCALAR || !type_is_integer(info->type) || info->width != 1 ||
        info->element_bytes < sizeof(int32_t))
        return reject(self, "an extent must be an integer of 32 or 64 bits, and '%s' is not",
                      info->name);
    self->result->has_extent = true;
    self->result->extent = index;
    self->parser.next++;
    return SPW_OK;
}

/* After a comma the mode may be left out, and the mode of the previous clause then holds. */
static spw_status read_mode(declaration_parser *self, access_mode *mode) {
    const token *word = self->parser.next;
    bool names_array =
        word->kind == TOKEN_NAME && word[1].kind != TOKEN_NAME && !token_is(word + 1, "(");
    if (self->result->count && names_array &&
        (!token_among(word, clause_keywords) || token_is(word + 1, "[")))
        return SPW_OK;
    if (accept(self, "read write overwrite")) {
        *mode = token_is(word, "read")    ? ACCESS_READ
                : token_is(word, "write") ? ACCESS_WRITE
                                          : ACCESS_OVERWRITE;
        return SPW_OK;
    }
    if (!accept(self, "reduce"))
        return reject(self, "expected read, write, overwrite, reduce, extent or wrap");
    if (!accept(self, "(") || !accept(self, "+ min max") || !accept(self, ")"))
        return reject(self, "write reduce(+), reduce(min) or reduce(max)");
    *mode = token_is(word + 2, "min")   ? ACCESS_MINIMUM
            : token_is(word + 2, "max") ? ACCESS_MAXIMUM
                                        : ACCESS_SUM;
    return SPW_OK;
}

static spw_status read_array_name(declaration_parser *self, clause *result) {
    spw_status status =
        find_named(self, "the name of an array", "is not a parameter", &result->parameter);
    if (status)
        return status;
    const parameter *named = &self->kernel->parameters[result->parameter];
    if (named->info.kind != SPW_PARAMETER_ARRAY)
        return reject(self, "'%s' is %s, not an array", named->info.name,
                      named->info.kind == SPW_PARAMETER_LOCAL ? "local memory" : "a scalar");
    if (named->is_const && result->mode != ACCESS_READ)
        return reject(self, "'%s' is const, so it can only be read", named->info.name);
    self->parser.next++;
    return SPW_OK;
}

static spw_status read_range(declaration_parser *self, clause *result) {
    const token *low = self->parser.next;
    self->index_allowed = true;
    spw_status status = expression_parse(&self->parser, &result->low);
    if (status)
        return status;
    bool is_range = accept(self, "...");
    if (!is_range)
        self->parser.next = low;
    status = expression_parse(&self->parser, &result->high);
    if (!status && !accept(self, "]"))
        return reject(self, is_range ? "expected ']' or one of + - * /"
                                     : "expected ']', '...' or one of + - * /");
    return status;
}

/* Finds the first bracket, from `first` on, that holds an index or a range. Returns `first` if no
 * bracket does. */
static const token *find_cut_bracket(const token *first) {
    for (const token *opening = first; token_is(opening, "[");) {
        const token *at = opening + 1;
        for (int depth = 1; at->kind && depth; at++) {
            if (token_among(at, INDEX_NAMES " ..."))
                return opening;
            depth += token_is(at, "[") - token_is(at, "]");
        }
        opening = at;
    }
    return first;
}

/* A lone index of another dimension stands for the length of the launch's range there. */
static spw_status read_length(declaration_parser *self, expression *result) {
    const token *word = self->parser.next;
    unsigned own = latest_site(self)->dimension;
    if (!token_among(word, "i0 i1 i2") || !token_is(word + 1, "]") || own == NO_DIMENSION ||
        own == (unsigned)(word->text[1] - '0'))
        return expression_parse(&self->parser, result);
    self->parser.next++;
    const step index = {PUSH_ITEM, word->text[1] - '0'};
    return APPEND(result->steps, result->count, result->capacity, index) ? SPW_OK
                                                                         : fail_no_memory();
}

static spw_status read_plain_brackets(declaration_parser *self, clause *result, const token *end) {
    self->index_allowed = false;
    while (self->parser.next != end && accept(self, "[")) {
        if (result->plain_count == MOST_PLAIN_BRACKETS)
            return reject(self, "an array may have at most %d brackets", MOST_PLAIN_BRACKETS + 1);
        spw_status status = read_length(self, &result->plain[result->plain_count++]);
        if (status)
            return status;
        if (!accept(self, "]"))
            return reject(self, "expected ']' or one of + - * /");
    }
    return SPW_OK;
}

static spw_status read_brackets(declaration_parser *self, clause *result) {
    bool accumulates = access_accumulates(result->mode);
    const token *cut = accumulates ? self->parser.next : find_cut_bracket(self->parser.next);
    if (cut != self->parser.next)
        latest_site(self)->inner_cut = cut;
    spw_status status = read_plain_brackets(self, result, cut);
    if (status)
        return status;
    result->outer_count = result->plain_count;
    if (!accept(self, "[")) {
        result->whole = true;
        return accumulates
                   ? SPW_OK
                   : reject(self, "expected '[': a range such as [i0], or [*] for anywhere");
    }
    result->whole = accept(self, "*");
    if (!result->whole && accumulates)
        return reject(self, "an accumulator takes no range");
    if (result->whole && !accept(self, "]"))
        return reject(self, "expected ']'");
    status = result->whole ? SPW_OK : read_range(self, result);
    return status ? status : read_plain_brackets(self, result, NULL);
}

static spw_status read_clause(declaration_parser *self, access_mode *mode) {
    spw_status status = read_mode(self, mode);
    if (status)
        return status;
    const token *first = self->parser.next;
    const clause_site site = {NO_DIMENSION, .name = first};
    if (!APPEND(self->sites, self->site_count, self->site_capacity, site))
        return fail_no_memory();
    clause *added = access_add_clause(self->result, *mode);
    status = added ? read_array_name(self, added) : fail_no_memory();
    if (!status)
        status = read_brackets(self, added);
    if (status)
        return status;
    added->text = strndup(first->text, (size_t)(token_end(self->parser.next - 1) - first->text));
    return added->text ? SPW_OK : fail_no_memory();
}

static spw_status read_clauses(declaration_parser *self) {
    access_mode mode = ACCESS_READ;
    while (self->parser.next->kind) {
        const token *word = self->parser.next;
        spw_status status = SPW_OK;
        if (!token_is(word + 1, "[") && accept(self, "extent")) {
            status = read_extent(self);
        } else if (!token_is(word + 1, "[") && accept(self, "wrap")) {
            self->result->wraps = true;
            self->first_wrap = word;
        } else {
            status = read_clause(self, &mode);
        }
        if (status)
            return status;
        const token *next = self->parser.next;
        if (!accept(self, ", ;") && next->kind && !token_among(next, clause_keywords))
            return reject(self, "expected a comma, and then read, write, overwrite or reduce");
    }
    return SPW_OK;
}

static spw_status reject_at(declaration_parser *self, const token *at, const char *complaint) {
    self->parser.next = at;
    return reject(self, "%s", complaint);
}

/* ---- Dimensions */

/* Tiles must not write each other's bytes, so the written arrays decide the cut. */
static spw_status choose_dimensions(declaration_parser *self) {
    access_model *result = self->result;
    unsigned used = 0, written = NO_DIMENSION;
    for (size_t i = 0; i < self->site_count; i++) {
        const clause_site *site = &self->sites[i];
        if (site->dimension == NO_DIMENSION)
            continue;
        used |= 1U << site->dimension;
        if (__builtin_popcount(used) > 2)
            return reject_at(self, site->name, "ranges may follow at most two dimensions");
        result->dimension = (unsigned)max_u64(result->dimension, site->dimension);
        if (result->clauses[i].mode == ACCESS_READ)
            continue;
        if (written != NO_DIMENSION && written != site->dimension)
            return reject_at(self, site->name,
                             "all written ranges must follow one dimension; declare this array "
                             "with [*], or as an accumulator");
        written = site->dimension;
    }
    if (written != NO_DIMENSION)
        result->dimension = written;
    used &= ~(1U << result->dimension);
    result->second_dimension = used ? (unsigned)__builtin_ctz(used) : 0;
    return SPW_OK;
}

static spw_status mark_panels(declaration_parser *self) {
    clause *clauses = self->result->clauses;
    for (size_t i = 0; i < self->site_count; i++) {
        const clause_site *site = &self->sites[i];
        if (site->dimension != NO_DIMENSION && site->dimension != self->result->dimension) {
            clauses[i].panel = site->inner_cut ? PANEL_COLUMNS : PANEL_ROWS;
            clauses[i].whole = true;
        }
        if (clauses[i].panel && (site->look_up || self->first_wrap))
            return reject_at(self, site->look_up ? site->look_up : self->first_wrap,
                             "a range along the second dimension can neither wrap nor take its "
                             "bounds from an array; declare its array with [*]");
        for (size_t k = 0; k < i; k++)
            if (clauses[k].parameter == clauses[i].parameter &&
                clauses[k].panel != clauses[i].panel)
                return reject_at(self, site->name,
                                 "all ranges of one pointer must follow one dimension, in one "
                                 "bracket; give the kernel a second pointer, and bind the array "
                                 "to both");
    }
    return SPW_OK;
}

static spw_status check_extent(declaration_parser *self, const token *first) {
    const token *inner_cut = NULL, *look_up = NULL;
    for (size_t i = self->site_count; i--;) {
        const clause_site *site = &self->sites[i];
        inner_cut =
            site->inner_cut && !self->result->clauses[i].panel ? site->inner_cut : inner_cut;
        look_up = site->look_up ? site->look_up : look_up;
    }
    if (!self->result->has_extent && self->first_wrap)
        return reject_at(self, self->first_wrap,
                         "wrap needs `extent NAME`, with the argument that gives the period");
    if (!self->result->has_extent && inner_cut)
        return reject_at(self, inner_cut,
                         "a cut on an inner bracket needs `extent NAME`, with the argument that "
                         "gives that bracket's length");
    if (!self->result->has_extent)
        return SPW_OK;
    if (look_up)
        return reject_at(
            self, look_up,
            "with an extent, ids start anew in each tile, so a bound cannot come from an array");
    if (!self->result->has_index)
        return reject_at(self, first, "an extent needs an array that is declared with an index");
    const char *name = self->kernel->parameters[self->result->extent].info.name;
    int depth = 0;
    for (const token *at = first; at->kind; at++) {
        if (depth && token_is(at, name))
            return reject_at(
                self, at,
                "the extent differs from tile to tile, so no bracket may use it; give the "
                "other lengths arguments of their own, and write a[i0 + n] as a[2][i0]");
        depth += token_is(at, "[") - token_is(at, "]");
    }
    return SPW_OK;
}

/* A character outside ASCII is read as part of a name, and may look just like the character that
 * was meant. */
static void explain_odd_character(const declaration_parser *self) {
    const token *word = self->parser.next;
    for (const char *at = word->text; at < token_end(word); at++) {
        if ((unsigned char)*at < 0x80)
            continue;
        if (starts_with(at, "\u2013") || starts_with(at, "\u2014"))
            set_message(
                "a long dash could mean two things; write - for a minus, or ... for a range");
        else
            set_message("this has a character outside ASCII, so it may help to retype it: %s",
                        current_message());
        return;
    }
}

static void put_constants_in(const declaration_parser *self, expression *formula) {
    for (size_t i = 0; self->constants && i < formula->count; i++) {
        step *at = &formula->steps[i];
        size_t index = (size_t)at->operand, first = self->kernel->parameter_count;
        if (at->operation == PUSH_VALUE && index >= first)
            *at = (step){PUSH_NUMBER, self->constants[index - first].value};
    }
}

spw_status access_parse(const declaration *written, kernel_description *kernel) {
    token_list tokens;
    spw_status status = tokenize(written->parsed, &tokens);
    if (status)
        return status;
    declaration_parser self = {{tokens.first, resolve, &self, written->syntax_error},
                               written,
                               kernel,
                               .result = &kernel->access};
    status = read_clauses(&self);
    if (!status)
        status = choose_dimensions(&self);
    if (!status)
        status = mark_panels(&self);
    if (!status)
        status = check_extent(&self, tokens.first);
    if (status == written->syntax_error) {
        explain_odd_character(&self);
        point_at_next(&self);
    }
    if (!status && self.constant_count)
        status = written->evaluate(written->user, self.constants, self.constant_count);
    for (size_t i = 0; !status && i < kernel->access.count; i++) {
        clause *each = &kernel->access.clauses[i];
        put_constants_in(&self, &each->low);
        put_constants_in(&self, &each->high);
        for (size_t b = 0; b < each->plain_count; b++)
            put_constants_in(&self, &each->plain[b]);
    }
    for (size_t i = 0; i < self.constant_count; i++) {
        free(self.constants[i].name);
        failure_clear(&self.constants[i].if_unknown);
    }
    free(self.constants);
    free(self.sites);
    token_list_free(&tokens);
    if (status)
        access_finish(&kernel->access);
    return status;
}
