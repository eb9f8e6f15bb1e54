#include "analysis/footprint.h"

#include "analysis/solver.h"

enum {
    MOST_BANDS = 1 << 16,
    /* How many earlier accesses are searched for one that an access can be bounded with. */
    MOST_MEMBERS = 64,
    /* No device maps layers that are shorter. */
    LEAST_LAYER_BYTES = 16 * 1024
};

source_line source_line_at(const ptx_module *module, ptx_location location) {
    return location.file < module->file_count && location.line
               ? (source_line){module->files[location.file], location.line, location.column}
               : (source_line){0};
}

spw_status fail_at_line(spw_status status, const char *reason, source_line line) {
    return line.file ? fail(status, "%s (%s:%u)", reason, line.file, line.line)
                     : fail(status, "%s", reason);
}

/* ---- Bands. The points of a stencil differ only in their constants, so one question to the solver
 * serves them all. Each point still gets bands of its own, which name its own line. */

typedef struct band_group {
    interpreter *run;
    pointer_footprint *footprint;
    const array_access *members[MOST_MEMBERS];
    size_t count;
} band_group;

static void add_band(interpreter *run, pointer_footprint *to, const array_access *from,
                     band added) {
    ptx_location location = from->blame.doubt && from->blame.location.file != PTX_NONE
                                ? from->blame.location
                                : from->location;
    added.writes = from->writes;
    added.doubt = from->blame.doubt;
    /* The line of the access says more than that of the load or the loop which it depends on. */
    added.line = source_line_at(run->graph->module,
                                added.doubt == DOUBT_OVERFLOW ? location : from->location);
    run->algebra.gave_up |= to->band_count == MOST_BANDS;
    if (!run->algebra.gave_up)
        interpreter_check(run, APPEND(to->bands, to->band_count, to->band_capacity, added));
}

band band_everywhere(const grid *grid) {
    return (band){0, grid->groups[grid->cut] - 1, .low = {0, 1, INT64_MIN},
                  .high = {0, 1, INT64_MAX}};
}

static void take_band(void *user, band found) {
    const band_group *self = user;
    for (size_t i = 0; i < self->count; i++) {
        const array_access *each = self->members[i];
        band moved = found;
        wide first, last;
        if (wide_multiply(each->offset->constant, found.low.divisor, &first) &&
            wide_multiply(each->offset->constant + each->bytes - 1, found.high.divisor, &last)) {
            moved.low.offset += first;
            moved.high.offset += last;
        } else {
            moved = band_everywhere(self->run->grid);
        }
        add_band(self->run, self->footprint, each, moved);
    }
}

/* The term that picks a layer, as the counter does in a loop over `f[q*n + cell]`, or NULL. Its
 * step is about as long as all that the other terms span. */
static const form_term *find_layer_term(const interpreter *run, const linear_form *form) {
    const form_term *longest = NULL;
    for (size_t i = 0; form && i < form->count; i++)
        if (!longest || wide_abs(form->terms[i].factor) > wide_abs(longest->factor))
            longest = &form->terms[i];
    if (!run->graph->is_cuda || !longest || wide_abs(longest->factor) < LEAST_LAYER_BYTES)
        return NULL;
    for (unsigned d = 0; d < 3; d++)
        if (longest->atom == run->groups[d] || longest->atom == run->locals[d])
            return NULL;
    const range all = form_range(form), own = longest->atom->range;
    bool is_outermost = own.high - own.low < MOST_MAPPED_LAYERS &&
                        all.high - all.low < (own.high - own.low + 2) * wide_abs(longest->factor);
    return is_outermost ? longest : NULL;
}

/* Gives each layer bands of its own, since one band over them all would span the array. */
static void solve_by_layer(band_group *group, const linear_form *form, const condition *when,
                           wide most_layers) {
    interpreter *run = group->run;
    algebra *algebra = &run->algebra;
    const form_term *term = find_layer_term(run, form);
    const range values =
        term ? solver_range(algebra, form_of(algebra, term->atom), when) : (range){0, 0};
    const wide count = values.high - values.low + 1;
    if (!term || count < 1 || count > most_layers) {
        solver_bands(algebra, form, when, run->groups[run->grid->cut],
                     (band_sink){take_band, group});
        return;
    }
    for (wide value = values.low; value <= values.high; value++) {
        const linear_form *own =
            form_substitute(algebra, form, term->atom, form_constant(algebra, value));
        const condition *is_value =
            condition_zero(algebra, form_plus(algebra, form_of(algebra, term->atom), -value));
        solve_by_layer(group, own, condition_both(algebra, when, is_value), most_layers / count);
    }
}

static void find_bands(interpreter *run, const array_access **left, size_t count,
                       pointer_footprint *result) {
    algebra *algebra = &run->algebra;
    for (size_t i = 0; i < count && algebra_spend(algebra, MOST_MEMBERS); i++) {
        const array_access *first = left[i];
        if (!first)
            continue;
        if (!first->offset) {
            add_band(run, result, first, band_everywhere(run->grid));
            continue;
        }
        band_group group = {.run = run, .footprint = result};
        for (size_t k = i; k < min_u64(count, i + MOST_MEMBERS); k++) {
            if (left[k] && left[k]->when == first->when &&
                forms_are_parallel(left[k]->offset, first->offset)) {
                group.members[group.count++] = left[k];
                left[k] = NULL;
            }
        }
        const linear_form *varying = form_plus(algebra, first->offset, -first->offset->constant);
        solve_by_layer(&group, varying, first->when, MOST_MAPPED_LAYERS);
    }
}

/* ---- What the choice of a range needs */

static void find_strides(const interpreter *run, const array_access *access, int64_t strides[3]) {
    for (size_t i = 0; access->offset && i < access->offset->count; i++) {
        const form_term *each = &access->offset->terms[i];
        for (unsigned d = 0; d < 3; d++)
            if (each->atom == run->groups[d] && !strides[d] &&
                each->factor % (int64_t)run->grid->local[d] == 0)
                strides[d] = each->factor / (int64_t)run->grid->local[d];
    }
}

static uint64_t find_end(interpreter *run, unsigned dimension, bool of_writes) {
    const linear_form *id = interpreter_global_id(run, dimension);
    const branch_path *previous = NULL;
    wide last = -1, most = form_range(id).high;
    for (size_t i = 0; last < most && i < run->access_count; i++) {
        const array_access *each = &run->accesses[i];
        if (each->path == previous || (of_writes && !each->writes))
            continue;
        previous = each->path;
        last = wide_max(last, solver_range(&run->algebra, id, each->path->all).high);
    }
    return (uint64_t)(wide_min(last, most) + 1);
}

static bool reaches_corner(interpreter *run, const uint64_t write_end[3]) {
    algebra *algebra = &run->algebra;
    const condition *corner = &ALWAYS;
    for (unsigned d = 0; d < 3; d++) {
        const linear_form *beyond =
            form_plus(algebra, interpreter_global_id(run, d), 1 - (wide)write_end[d]);
        corner = condition_both(algebra, corner, condition_zero(algebra, beyond));
    }
    for (size_t i = 0; i < run->access_count; i++)
        if (run->accesses[i].writes &&
            !solver_proves(algebra, run->accesses[i].path->all, condition_not(algebra, corner)))
            return true;
    return false;
}

void footprints_find(interpreter *run, footprint_set *result) {
    const array_access **own = algebra_allocate(&run->algebra, run->access_count, sizeof(void *));
    for (unsigned origin = ORIGIN_FIRST_ARRAY; own && origin < run->graph->origin_count; origin++) {
        pointer_footprint *footprint = &result->pointers[run->graph->parameter_of_origin[origin]];
        size_t count = 0;
        for (size_t i = 0; i < run->access_count; i++) {
            if (run->accesses[i].origin != origin)
                continue;
            own[count++] = &run->accesses[i];
            find_strides(run, &run->accesses[i], footprint->strides);
        }
        coverage_find(run, own, count, footprint);
        find_bands(run, own, count, footprint);
    }
    for (unsigned d = 0; d < 3; d++) {
        result->work_end[d] = find_end(run, d, false);
        result->write_end[d] = find_end(run, d, true);
    }
    result->reaches_corner = reaches_corner(run, result->write_end);
}
