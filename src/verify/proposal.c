#include "verify/proposal.h"

#include <ctype.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

enum {
    /* A range that needs more, or grows more often, does not follow the index. */
    MOST_WIDENINGS = 4,
    HALO_SHARE = 4,
    ALWAYS_A_HALO = 8
};

/* A copy that ends by adding a number, which is 0 for now. */
static spw_status copy_with_offset(const expression *formula, expression *copy) {
    *copy = (expression){calloc(formula->count + 2, sizeof(step)), formula->count + 2,
                         formula->count + 2};
    if (!copy->steps)
        return fail_no_memory();
    memcpy(copy->steps, formula->steps, formula->count * sizeof(step));
    copy->steps[formula->count] = (step){PUSH_NUMBER, 0};
    copy->steps[formula->count + 1] = (step){ADD, 0};
    return SPW_OK;
}

spw_status proposal_init(proposal *self, const call *call) {
    const declaration *original = &call->kernel->declaration;
    *self = (proposal){*call, *call->kernel, original,
                       .widenings = calloc(original->count + 1, sizeof(widening))};
    self->call.kernel = &self->kernel;
    declaration *own = &self->kernel.declaration;
    own->count = 0;
    own->clauses = calloc(original->count + 1, sizeof(clause));
    spw_status status = own->clauses && self->widenings ? SPW_OK : fail_no_memory();
    while (!status && own->count < original->count) {
        const clause *from = &original->clauses[own->count];
        clause *to = &own->clauses[own->count++];
        *to = *from;
        to->low = to->high = (expression){0};
        if (!from->whole)
            status = copy_with_offset(&from->low, &to->low);
        if (!status && !from->whole)
            status = copy_with_offset(&from->high, &to->high);
    }
    return status;
}

void proposal_finish(proposal *self) {
    declaration *own = &self->kernel.declaration;
    for (size_t i = 0; i < own->count; i++) {
        expression_free(&own->clauses[i].low);
        expression_free(&own->clauses[i].high);
    }
    free(own->clauses);
    free(self->widenings);
}

static bool is_about(const proposal *self, const clause *clause, const finding *found) {
    return self->call.arrays[clause->parameter] == found->use->array;
}

/* The array's clause that writes, or only reads, as the finding does; else its first. */
static clause *clause_for(const proposal *self, const finding *found) {
    const declaration *own = &self->kernel.declaration;
    clause *first = NULL;
    for (clause *each = own->clauses; each < own->clauses + own->count; each++) {
        if (!is_about(self, each, found) ||
            (found->writes && self->kernel.signature.parameters[each->parameter].is_const))
            continue;
        if ((each->mode != ACCESS_READ) == found->writes)
            return each;
        first = first ? first : each;
    }
    return first;
}

static void drop_extent(declaration *own) {
    own->has_extent = own->wraps = false;
    for (size_t i = 0; i < own->count; i++)
        own->clauses[i].whole |= own->clauses[i].outer_count > 0;
}

static void widen(proposal *self, clause *clause, const finding *found) {
    declaration *own = &self->kernel.declaration;
    widening *widening = &self->widenings[clause - own->clauses];
    uint64_t rows = widening->rows[found->side] += found->rows;
    uint64_t row_bytes = found->row_elements * call_parameter(&self->call, clause)->element_bytes;
    uint64_t most = found->use->shape.layer_bytes / max_u64(row_bytes, 1) / HALO_SHARE;
    if (clause->mode == ACCESS_OVERWRITE)
        clause->mode = ACCESS_WRITE;
    if (clause->whole || ++widening->count > MOST_WIDENINGS ||
        rows > max_u64(most, ALWAYS_A_HALO)) {
        clause->whole = true;
        drop_extent(own);
        return;
    }
    expression *end = found->side == SIDE_BEFORE ? &clause->low : &clause->high;
    end->steps[end->count - 2].operand =
        found->side == SIDE_BEFORE ? -(int64_t)rows : (int64_t)rows;
}

static void declare_written(proposal *self, const finding *found) {
    declaration *own = &self->kernel.declaration;
    for (clause *each = own->clauses; each < own->clauses + own->count; each++)
        if (is_about(self, each, found) && each->mode != ACCESS_READ)
            each->mode = ACCESS_WRITE;
}

static bool amend_range(proposal *self, const finding *found) {
    clause *clause = clause_for(self, found);
    if (!clause)
        return false;
    if (found->kind == FOUND_WRITE_TO_READ) {
        clause->mode = ACCESS_WRITE;
        return !declaration_looks_up(self->original, clause->parameter);
    }
    if (found->kind == FOUND_RING && !self->tried_wrap)
        self->kernel.declaration.wraps = self->tried_wrap = true;
    else
        widen(self, clause, found);
    return true;
}

bool proposal_amend(proposal *self, const finding *found) {
    switch (found->kind) {
    case FOUND_STRAY:
    case FOUND_RING:
    case FOUND_WRITE_TO_READ:
        return amend_range(self, found);
    case FOUND_SKIP:
    case FOUND_EARLY_READ:
    case FOUND_NO_REDUCTION:
        declare_written(self, found);
        return true;
    case FOUND_POSITION:
        drop_extent(&self->kernel.declaration);
        return true;
    case FOUND_EDGE:
        self->kernel.declaration.wraps = false;
        self->tried_wrap = true;
        return true;
    default:
        return false;
    }
}

static const char *trim_back(const char *begin, const char *end) {
    while (end > begin && isspace((unsigned char)end[-1]))
        end--;
    return end;
}

/* Takes a last term such as "-1" off a bound, so that it can be merged with an offset. */
static int64_t take_last_term(const char *begin, const char **end) {
    enum {
        MOST_DIGITS = 15
    };
    const char *digits = *end;
    while (digits > begin && isdigit((unsigned char)digits[-1]) && *end - digits < MOST_DIGITS)
        digits--;
    const char *sign = trim_back(begin, digits);
    if (digits == *end || *digits == '0' || sign - begin < 2 || !strchr("+-", sign[-1]))
        return 0;
    const char *rest = trim_back(begin, sign - 1);
    if (rest == begin || strchr("+-*/", rest[-1]))
        return 0;
    *end = rest;
    return (sign[-1] == '-' ? -1 : 1) * strtoll(digits, NULL, 10);
}

static void spell_bound(const char *begin, const char *end, int64_t offset, text *out) {
    begin += strspn(begin, " \t\n");
    end = trim_back(begin, end);
    offset += take_last_term(begin, &end);
    text_append(out, begin, (size_t)(end - begin));
    if (offset)
        text_printf(out, "%+" PRId64, offset);
}

static const char *closing_bracket(const char *at) {
    for (int depth = 1; depth && at[1];) {
        at++;
        depth += (*at == '[') - (*at == ']');
    }
    return at;
}

static void spell_range(const clause *clause, const widening *widening, text *out) {
    const char *opening = strchr(clause->text, '[');
    for (size_t i = 0; opening && i < clause->outer_count; i++)
        opening = strchr(closing_bracket(opening), '[');
    if (!opening || !widening->count) {
        text_printf(out, "%s", clause->text);
        return;
    }
    const char *closing = closing_bracket(opening), *dots = strstr(opening, "...");
    text_append(out, clause->text, (size_t)(opening + 1 - clause->text));
    spell_bound(opening + 1, dots ? dots : closing, -(int64_t)widening->rows[SIDE_BEFORE], out);
    text_printf(out, " ... ");
    spell_bound(dots ? dots + 3 : opening + 1, closing, (int64_t)widening->rows[SIDE_AFTER], out);
    text_printf(out, "%s", closing);
}

void proposal_spell(const proposal *self, text *out) {
    static const char *const modes[] = {"read",      "write",       "overwrite",
                                        "reduce(+)", "reduce(min)", "reduce(max)"};
    const declaration *own = &self->kernel.declaration;
    if (own->has_extent)
        text_printf(out, "extent %s, %s", self->kernel.signature.parameters[own->extent].info.name,
                    own->wraps ? "wrap, " : "");
    for (size_t i = 0; i < own->count; i++) {
        const clause *each = &own->clauses[i];
        text_printf(out, "%s%s ", i ? ", " : "", modes[each->mode]);
        if (each->whole)
            text_printf(out, "%s%s", call_parameter(&self->call, each)->name,
                        access_accumulates(each->mode) ? "" : "[*]");
        else
            spell_range(each, &self->widenings[i], out);
    }
}
