/* Amending a declaration so that it allows what a finding has shown. */
#include "verify/findings.h"

#include <stdlib.h>
#include <string.h>

enum {
    /* A range that must grow more often than this, or by more than a share of its array, does not
     * follow the index. A few rows always count as a halo. */
    MOST_WIDENINGS = 4,
    HALO_SHARE = 4,
    ALWAYS_A_HALO = 8
};

/* Copies a bound, and appends the addition of an offset, which starts as 0. */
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
    const access_model *original = call->access;
    *self = (proposal){*call, *original, original,
                       .widenings = calloc(original->count + 1, sizeof(unsigned))};
    self->call.access = &self->access;
    access_model *own = &self->access;
    own->count = 0;
    own->clauses = calloc(original->count + 1, sizeof(clause));
    spw_status status = own->clauses && self->widenings ? SPW_OK : fail_no_memory();
    while (!status && own->count < original->count) {
        const clause *from = &original->clauses[own->count];
        clause *to = &own->clauses[own->count++];
        *to = *from;
        to->low = to->high = (expression){0};
        const bool has_bounds = !from->whole || from->panel;
        if (has_bounds)
            status = copy_with_offset(&from->low, &to->low);
        if (!status && has_bounds)
            status = copy_with_offset(&from->high, &to->high);
    }
    return status;
}

void proposal_finish(proposal *self) {
    access_model *own = &self->access;
    for (size_t i = 0; i < own->count; i++) {
        expression_free(&own->clauses[i].low);
        expression_free(&own->clauses[i].high);
    }
    free(own->clauses);
    free(self->widenings);
}

static bool is_about(const proposal *self, const clause *clause, const finding *found) {
    return clause->mode != ACCESS_UNUSED &&
           self->call.arrays[clause->parameter] == found->use->array;
}

/* The array's clause that writes if the finding is a write, or that only reads if it is a read.
 * Failing that, the array's first clause. */
static clause *clause_for(const proposal *self, const finding *found) {
    const access_model *own = &self->access;
    clause *first = NULL;
    for (clause *each = own->clauses; each < own->clauses + own->count; each++) {
        if (!is_about(self, each, found) ||
            (found->writes && self->call.kernel->parameters[each->parameter].is_const))
            continue;
        if ((each->mode != ACCESS_READ) == found->writes)
            return each;
        first = first ? first : each;
    }
    return first;
}

static void drop_extent(access_model *own) {
    own->has_extent = own->wraps = false;
    for (size_t i = 0; i < own->count; i++)
        own->clauses[i].whole |= own->clauses[i].outer_count > 0;
}

static void widen(proposal *self, clause *clause, const finding *found) {
    access_model *own = &self->access;
    unsigned *widenings = &self->widenings[clause - own->clauses];
    uint64_t *added = found->side == SIDE_BEFORE ? &clause->rows_before : &clause->rows_after;
    uint64_t rows = *added += found->rows;
    uint64_t row_bytes = found->row_elements * call_parameter(&self->call, clause)->element_bytes;
    uint64_t most = found->use->shape.layer_bytes / max_u64(row_bytes, 1) / HALO_SHARE;
    if (clause->mode == ACCESS_OVERWRITE)
        clause->mode = ACCESS_WRITE;
    if (clause->whole || ++*widenings > MOST_WIDENINGS || rows > max_u64(most, ALWAYS_A_HALO)) {
        clause->whole = true;
        clause->panel = PANEL_NONE;
        drop_extent(own);
        return;
    }
    expression *end = found->side == SIDE_BEFORE ? &clause->low : &clause->high;
    end->steps[end->count - 2].operand =
        found->side == SIDE_BEFORE ? -(int64_t)rows : (int64_t)rows;
}

bool proposal_amend(proposal *self, const finding *found) {
    access_model *own = &self->access;
    switch (found->kind) {
    case FOUND_STRAY:
    case FOUND_WRAP:
    case FOUND_WRITE_TO_READ: {
        clause *clause = clause_for(self, found);
        if (!clause)
            return false;
        if (found->kind == FOUND_WRITE_TO_READ) {
            clause->mode = ACCESS_WRITE;
            return !access_looks_up(self->original, clause->parameter);
        }
        if (found->kind == FOUND_WRAP && !self->tried_wrap)
            own->wraps = self->tried_wrap = true;
        else
            widen(self, clause, found);
        return true;
    }
    case FOUND_SKIP:
    case FOUND_EARLY_READ:
    case FOUND_NO_REDUCTION:
        for (clause *each = own->clauses; each < own->clauses + own->count; each++)
            if (is_about(self, each, found) && each->mode != ACCESS_READ)
                each->mode = ACCESS_WRITE;
        return true;
    case FOUND_POSITION:
        drop_extent(own);
        return true;
    case FOUND_EDGE:
        own->wraps = false;
        self->tried_wrap = true;
        return true;
    default:
        return false;
    }
}
