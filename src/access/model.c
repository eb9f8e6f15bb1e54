/* Queries on an access model, and its printer. */
#include "access/model.h"

#include <ctype.h>
#include <inttypes.h>
#include <stdlib.h>

#include "access/description.h"
#include "base/sizes.h"

clause *access_add_clause(access_model *self, access_mode mode) {
    const clause blank = {.mode = mode, .whole = mode == ACCESS_UNUSED};
    bool added = APPEND(self->clauses, self->count, self->capacity, blank);
    return added ? &self->clauses[self->count - 1] : NULL;
}

clause *access_copy_clause(access_model *self, const clause *original) {
    clause *copy = access_add_clause(self, original->mode);
    if (!copy)
        return NULL;
    *copy = (clause){original->mode,
                     original->parameter,
                     original->whole,
                     original->implied,
                     original->evidence,
                     .plain_count = original->plain_count,
                     .outer_count = original->outer_count,
                     .mapped = original->mapped,
                     .panel = original->panel,
                     .pitch = original->pitch};
    bool has_memory = (!original->text || (copy->text = strdup(original->text))) &&
                      expression_copy(&original->low, &copy->low) &&
                      expression_copy(&original->high, &copy->high);
    for (size_t b = 0; has_memory && b < original->plain_count; b++)
        has_memory = expression_copy(&original->plain[b], &copy->plain[b]);
    return has_memory ? copy : NULL;
}

void access_finish(access_model *self) {
    for (size_t i = 0; i < self->count; i++) {
        clause *each = &self->clauses[i];
        expression_free(&each->low);
        expression_free(&each->high);
        for (size_t b = 0; b < each->plain_count; b++)
            expression_free(&each->plain[b]);
        free(each->text);
        free(each->cause);
    }
    free(self->clauses);
    *self = (access_model){0};
}

bool access_looks_up(const access_model *self, size_t parameter) {
    for (size_t i = 0; i < self->count; i++)
        if (expression_looks_up(&self->clauses[i].low, (int64_t)parameter) ||
            expression_looks_up(&self->clauses[i].high, (int64_t)parameter))
            return true;
    return false;
}

bool access_uses_value(const access_model *self, size_t parameter) {
    const step push = {PUSH_VALUE, (int64_t)parameter};
    bool uses = self->has_extent && self->extent == parameter;
    for (const clause *each = self->clauses; !uses && each < self->clauses + self->count; each++) {
        uses = expression_has_step(&each->low, push) || expression_has_step(&each->high, push);
        for (size_t b = 0; b < each->plain_count; b++)
            uses |= expression_has_step(&each->plain[b], push);
    }
    return uses;
}

bool access_declares(const access_model *self, size_t parameter) {
    for (size_t i = 0; i < self->count; i++)
        if (self->clauses[i].parameter == parameter && !self->clauses[i].implied)
            return true;
    return false;
}

bool access_has_accumulator(const access_model *self) {
    for (size_t i = 0; i < self->count; i++)
        if (access_accumulates(self->clauses[i].mode))
            return true;
    return false;
}

bool access_has_panels(const access_model *self) {
    for (size_t i = 0; i < self->count; i++)
        if (self->clauses[i].panel)
            return true;
    return false;
}

const clause *access_panel_clause(const access_model *self, size_t parameter) {
    for (size_t i = 0; i < self->count; i++)
        if (self->clauses[i].parameter == parameter)
            return self->clauses[i].panel ? &self->clauses[i] : NULL;
    return NULL;
}

bool clause_spans_range(const clause *self) {
    for (size_t b = 0; b < self->plain_count; b++)
        if (self->plain[b].steps->operation == PUSH_ITEM)
            return true;
    return false;
}

bool clauses_equal(const clause *a, const clause *b) {
    bool equal = a->mode == b->mode && a->parameter == b->parameter && a->whole == b->whole &&
                 a->panel == b->panel && memcmp(&a->pitch, &b->pitch, sizeof a->pitch) == 0;
    if (!equal || (a->whole && !a->panel))
        return equal;
    /* Equal texts have as many brackets, but a constant in them may differ in value. */
    equal = same_string(a->text, b->text) && expressions_equal(&a->low, &b->low) &&
            expressions_equal(&a->high, &b->high) &&
            memcmp(&a->mapped, &b->mapped, sizeof a->mapped) == 0;
    for (size_t k = 0; equal && k < a->plain_count; k++)
        equal = expressions_equal(&a->plain[k], &b->plain[k]);
    return equal;
}

bool access_equals(const access_model *a, const access_model *b) {
    bool equal = a->count == b->count && a->has_extent == b->has_extent && a->extent == b->extent &&
                 a->wraps == b->wraps;
    for (size_t i = 0; equal && i < a->count; i++)
        equal = clauses_equal(&a->clauses[i], &b->clauses[i]);
    return equal;
}

/* ---- The printer edits the text of each clause, so that it keeps the user's own spelling. */

static const char *trim_back(const char *begin, const char *end) {
    while (end > begin && isspace((unsigned char)end[-1]))
        end--;
    return end;
}

/* Prints a bound plus an offset. A last term such as "-1" is merged with the offset. */
static void print_bound(const char *begin, const char *end, int64_t offset, text *out) {
    const ptrdiff_t most_digits = 15;
    begin += strspn(begin, " \t\n");
    end = trim_back(begin, end);
    const char *digits = end;
    while (digits > begin && isdigit((unsigned char)digits[-1]) && end - digits < most_digits)
        digits--;
    const char *sign = trim_back(begin, digits);
    bool is_signed = digits < end && *digits != '0' && sign - begin >= 2 && strchr("+-", sign[-1]);
    const char *rest = is_signed ? trim_back(begin, sign - 1) : begin;
    if (rest > begin && !strchr("+-*/", rest[-1])) {
        offset += (sign[-1] == '-' ? -1 : 1) * strtoll(digits, NULL, 10);
        end = rest;
    }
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

static void print_range(const clause *clause, text *out) {
    const char *opening = strchr(clause->text, '[');
    for (size_t i = 0; opening && i < clause->outer_count; i++)
        opening = strchr(closing_bracket(opening), '[');
    if (!opening || !(clause->rows_before || clause->rows_after)) {
        text_printf(out, "%s", clause->text);
        return;
    }
    const char *closing = closing_bracket(opening), *dots = strstr(opening, "...");
    text_append(out, clause->text, (size_t)(opening + 1 - clause->text));
    print_bound(opening + 1, dots ? dots : closing, -(int64_t)clause->rows_before, out);
    text_printf(out, " ... ");
    print_bound(dots ? dots + 3 : opening + 1, closing, (int64_t)clause->rows_after, out);
    text_printf(out, "%s", closing);
}

void access_print(const access_model *self, const parameter *parameters, text *out) {
    static const char *const modes[] = {"read",      "write",       "overwrite",
                                        "reduce(+)", "reduce(min)", "reduce(max)"};
    if (self->has_extent)
        text_printf(out, "extent %s, %s", parameters[self->extent].info.name,
                    self->wraps ? "wrap, " : "");
    for (size_t i = 0, printed = 0; i < self->count; i++) {
        const clause *each = &self->clauses[i];
        if (each->mode == ACCESS_UNUSED)
            continue;
        bool is_mapped = each->mapped.stride;
        access_mode mode = is_mapped && each->mode == ACCESS_OVERWRITE ? ACCESS_WRITE : each->mode;
        text_printf(out, "%s%s ", printed++ ? ", " : "", modes[mode]);
        if ((each->whole && !each->panel) || is_mapped)
            text_printf(out, "%s%s", parameters[each->parameter].info.name,
                        access_accumulates(each->mode) ? "" : "[*]");
        else
            print_range(each, out);
    }
}
