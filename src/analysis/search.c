/* solver_sure_ranges is cautious, and often finds nothing in a system of several ids. So the search
 * fixes one id after the other within what solver_range allows, and asks solver_sure_ranges last.
 */
#include "analysis/search.h"

#include "analysis/solver.h"

enum {
    MOST_TRIES = 96
};

const linear_form *form_of_every(algebra *algebra, range values) {
    atom *made = atom_create(algebra, values, (blame){.doubt = DOUBT_NONE});
    made->is_exact = true;
    return form_of(algebra, made);
}

void search_add(example_search *self, const linear_form *form) {
    self->forms[self->count++] = form;
}

void search_add_ids(example_search *self, const interpreter *run) {
    for (unsigned d = 3; d-- > 0;) {
        search_add(self, form_of(self->algebra, run->groups[d]));
        search_add(self, form_of(self->algebra, run->locals[d]));
    }
}

static bool choose_from(example_search *self, size_t index, const condition *wanted) {
    algebra *algebra = self->algebra;
    range sure;
    if (index == self->count)
        return solver_sure_ranges(algebra, form_constant(algebra, 0), wanted, &sure, 1) == 1;
    const linear_form *form = self->forms[index];
    const range values = solver_range(algebra, form, wanted);
    if (!form || !fits_i64(values.low) || !fits_i64(values.high))
        return false;
    /* The range may include an end that no work-item reaches. */
    const wide step = wide_max(form_stride(form), 1);
    const wide candidates[] = {values.low, values.low + step, values.low + 2 * step, values.high};
    for (size_t i = 0; i < COUNT_OF(candidates) && self->tries++ < MOST_TRIES; i++) {
        const wide value = self->values[index] = wide_min(candidates[i], values.high);
        const condition *narrower = condition_both(
            algebra, wanted, condition_zero(algebra, form_plus(algebra, form, -value)));
        if (!solver_proves(algebra, narrower, &NEVER) && choose_from(self, index + 1, narrower))
            return true;
        if (value == values.high)
            break;
    }
    return false;
}

bool search_run(example_search *self, const condition *wanted) {
    return !wanted->has_data && !solver_proves(self->algebra, wanted, &NEVER) &&
           choose_from(self, 0, wanted) && !self->algebra->gave_up;
}
