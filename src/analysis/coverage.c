/* Which bytes a launch surely writes, without reading what was there before. */
#include <stdlib.h>

#include "analysis/footprint.h"
#include "analysis/solver.h"

enum {
    /* More accesses to one array than this are not searched, which would take quadratic time. */
    MOST_SEARCHED = 512,
    MOST_RANGES = 32
};

/* All stores to one address, and where they are sure to happen. */
typedef struct sure_store {
    const array_access *first;
    const branch_path *common; /* the path that they share */
    const condition *when;
    bool is_taken; /* into a lattice */
} sure_store;

static bool is_ancestor(const branch_path *self, const branch_path *other) {
    while (other->length > self->length)
        other = other->parent;
    return other == self;
}

static bool is_plain_store(const array_access *self) {
    return self->writes && self->offset && !self->has_gaps && self->when == self->path->all;
}

/* Whether the work-item has surely written the bytes that this access reads. */
static bool follows_store(const array_access *const *accesses, size_t index) {
    const array_access *load = accesses[index];
    for (size_t i = 0; i < index; i++) {
        const array_access *store = accesses[i];
        if (is_plain_store(store) && forms_equal(store->offset, load->offset) &&
            store->bytes >= load->bytes && is_ancestor(store->path, load->path))
            return true;
    }
    return false;
}

/* The work-items that were asked for, without those that only fill the last groups. */
static const condition *real_items(interpreter *run) {
    const condition *all = &ALWAYS;
    for (unsigned d = 0; d < 3; d++)
        all = condition_both(&run->algebra, all,
                             condition_within(&run->algebra, interpreter_global_id(run, d),
                                              (range){0, run->grid->global[d] - 1}));
    return all;
}

static bool is_same_place(const array_access *a, const array_access *b) {
    return forms_equal(a->offset, b->offset) && a->bytes == b->bytes;
}

/* The stores of an `if` and its `else` are joined, since neither covers anything on its own. */
static sure_store join_stores(interpreter *run, const array_access *const *accesses, size_t count) {
    algebra *algebra = &run->algebra;
    sure_store joined = {.first = accesses[0], .common = accesses[0]->path};
    for (size_t i = 1; i < count; i++)
        while (is_plain_store(accesses[i]) && is_same_place(accesses[i], joined.first) &&
               !is_ancestor(joined.common, accesses[i]->path))
            joined.common = joined.common->parent;
    const condition *any = &NEVER;
    for (size_t i = 0; i < count; i++)
        if (is_plain_store(accesses[i]) && is_same_place(accesses[i], joined.first))
            any = condition_either(algebra, any,
                                   path_beyond(algebra, accesses[i]->path, joined.common));
    joined.when = joined.common->all;
    if (any != &ALWAYS) {
        const condition *real = condition_both(algebra, joined.when, real_items(run));
        joined.when =
            solver_proves(algebra, real, any) ? real : condition_both(algebra, joined.when, any);
    }
    return joined;
}

static int compare_wide(const void *a, const void *b) {
    return (*(const wide *)a > *(const wide *)b) - (*(const wide *)a < *(const wide *)b);
}

static const linear_form *add_counter(algebra *algebra, const linear_form *sum, wide step,
                                      size_t count) {
    atom *counter = atom_create(algebra, (range){0, (wide)count - 1}, (blame){.doubt = DOUBT_NONE});
    counter->is_exact = true;
    return form_add(algebra, sum, step, form_of(algebra, counter));
}

/* The lanes of a vector and the stores of an unrolled loop lie at equal distances, perhaps on
 * several levels. Gives one form for all their bytes, or NULL if they lie otherwise. */
static const linear_form *fold_lattice(algebra *algebra, const array_access *first, wide *constants,
                                       size_t count) {
    qsort(constants, count, sizeof *constants, compare_wide);
    const linear_form *all =
        form_plus(algebra, first->offset, constants[0] - first->offset->constant);
    while (count > 1) {
        wide step = constants[1] - constants[0];
        size_t run = 2;
        while (run < count && constants[run] - constants[run - 1] == step)
            run++;
        for (size_t i = 0; i < count; i++)
            if (count % run || constants[i] != constants[i - i % run] + step * (wide)(i % run))
                return NULL;
        count /= run;
        for (size_t i = 0; i < count; i++)
            constants[i] = constants[i * run];
        all = add_counter(algebra, all, step, run);
    }
    return add_counter(algebra, all, 1, (size_t)first->bytes);
}

/* The longest run that the ranges cover together. It is empty if there are none. */
static range longest_run(range *ranges, size_t count) {
    qsort(ranges, count, sizeof *ranges, compare_wide);
    range longest = {0, -1};
    for (size_t i = 0; i < count;) {
        range run = ranges[i++];
        for (; i < count && ranges[i].low <= run.high + 1; i++)
            run = range_hull(run, ranges[i]);
        longest = run.high - run.low > longest.high - longest.low ? run : longest;
    }
    return longest;
}

/* ---- Rows. A loop that was unrolled and the loop for its remainder each write some columns of
 * every work-item's row, so neither has a long run of its own. */

typedef struct row_cover {
    wide pitch; /* 0 until there is a piece */
    range rows; /* in which all pieces are written */
    range columns[MOST_RANGES];
    size_t count;
} row_cover;

/* Neighbours in this dimension, work-items or else groups, write neighbouring rows. */
static void add_columns(interpreter *run, unsigned dimension, const linear_form *bytes,
                        const condition *when, row_cover *cover) {
    algebra *algebra = &run->algebra;
    wide pitch = wide_abs(form_factor(bytes, run->locals[dimension]));
    pitch = pitch ? pitch : wide_abs(form_factor(bytes, run->groups[dimension]));
    if (!pitch || (cover->pitch && cover->pitch != pitch))
        return;
    form_term terms[MOST_TERMS];
    size_t count = 0;
    for (const form_term *each = bytes->terms; each < bytes->terms + bytes->count; each++)
        if (each->factor % pitch == 0)
            terms[count++] = (form_term){each->atom, (int64_t)(each->factor / pitch)};
    const linear_form *row = form_from_terms(algebra, terms, count, 0);
    const linear_form *column = form_add(algebra, bytes, -pitch, row);
    if (!solver_separates(when, row, column))
        return;
    range found[MOST_RANGES];
    range rows = longest_run(found, solver_sure_ranges(algebra, row, when, found, MOST_RANGES));
    if (cover->pitch)
        rows = (range){wide_max(rows.low, cover->rows.low), wide_min(rows.high, cover->rows.high)};
    if (rows.low > rows.high)
        return;
    cover->pitch = pitch;
    cover->rows = rows;
    cover->count += solver_sure_ranges(algebra, column, when, cover->columns + cover->count,
                                       MOST_RANGES - cover->count);
}

/* Returns whether the columns leave no gap between the rows. */
static bool join_rows(row_cover *cover, range *bytes) {
    const range columns = longest_run(cover->columns, cover->count);
    if (!cover->pitch || columns.high - columns.low + 1 < cover->pitch ||
        !wide_multiply(cover->rows.low, cover->pitch, &bytes->low) ||
        !wide_multiply(cover->rows.high, cover->pitch, &bytes->high))
        return false;
    *bytes = (range){bytes->low + columns.low, bytes->high + columns.high};
    return true;
}

/* ---- All stores together */

static span find_filled(interpreter *run, sure_store *stores, size_t count) {
    algebra *algebra = &run->algebra;
    range ranges[MOST_RANGES + 3];
    row_cover covers[3] = {0};
    size_t found = 0;
    wide *constants = algebra_allocate(algebra, count, sizeof *constants);
    for (size_t i = 0; constants && i < count && algebra_spend(algebra, count); i++) {
        const array_access *first = stores[i].first;
        size_t members = 0;
        for (sure_store *each = stores + i; each < stores + count; each++) {
            if (each->is_taken || each->when != stores[i].when ||
                each->first->bytes != first->bytes ||
                !forms_are_parallel(each->first->offset, first->offset))
                continue;
            each->is_taken = true;
            constants[members++] = each->first->offset->constant;
        }
        if (!members)
            continue;
        const linear_form *bytes = fold_lattice(algebra, first, constants, members);
        found +=
            solver_sure_ranges(algebra, bytes, stores[i].when, ranges + found, MOST_RANGES - found);
        for (unsigned d = 0; bytes && members < count && d < 3; d++)
            add_columns(run, d, bytes, stores[i].when, &covers[d]);
    }
    for (unsigned d = 0; d < 3; d++)
        found += join_rows(&covers[d], &ranges[found]);
    for (range *each = ranges; each < ranges + found; each++)
        *each = (range){wide_min(wide_max(each->low, 0), MAX_ARRAY_BYTES),
                        wide_min(wide_max(each->high, -1), MAX_ARRAY_BYTES - 1)};
    const range longest = longest_run(ranges, found);
    return (span){(uint64_t)longest.low, (uint64_t)(longest.high + 1)};
}

static void note_kept_values(const interpreter *run, const array_access *cause,
                             pointer_footprint *result) {
    result->keeps_values = true;
    result->keeping_line = source_line_at(run->graph->module, cause->location);
}

void coverage_find(interpreter *run, const array_access *const *accesses, size_t count,
                   pointer_footprint *result) {
    algebra *algebra = &run->algebra;
    if (count && accesses[0]->reads && accesses[0]->offset)
        note_kept_values(run, accesses[0], result);
    if (count > MOST_SEARCHED || !algebra_spend(algebra, count * count))
        return;
    for (size_t i = 0; i < count; i++)
        if (accesses[i]->reads && !follows_store(accesses, i))
            return;
    sure_store *stores = algebra_allocate(algebra, count, sizeof *stores);
    size_t store_count = 0;
    for (size_t i = 0; stores && i < count; i++) {
        bool is_new = is_plain_store(accesses[i]);
        for (size_t k = 0; is_new && k < store_count; k++)
            is_new = !is_same_place(stores[k].first, accesses[i]);
        if (is_new)
            stores[store_count++] = join_stores(run, accesses + i, count - i);
    }
    result->filled = find_filled(run, stores, store_count);
    /* With stores to several places, one may make up for another unless data decides. */
    for (size_t i = 0; i < store_count && !result->keeps_values; i++)
        if ((store_count == 1 || stores[i].when->has_data) &&
            !solver_proves(algebra, real_items(run), stores[i].when))
            note_kept_values(run, stores[i].first, result);
}
