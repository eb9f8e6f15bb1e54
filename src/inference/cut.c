/* Choosing the dimension along which a launch is cut, if no declaration does.
 *
 * The groups that Spillway picks depend on the cut. CUDA fills the last groups with further
 * work-items, so other groups could run another range. They are taken only if the kernel turns
 * those work-items away. */
#include "inference/steps.h"
#include "launch/grid.h"

typedef struct cut_search {
    const inquiry *asked;
    const spw_launch_options *options;
    /* The work-items that must run: those of a launch that is cut along dimension 0 if the caller
     * gave the range, and otherwise the range itself. */
    uint64_t required[3];
    bool may_differ; /* the kernel cannot tell other groups from the required ones */
} cut_search;

static spw_status grid_along(const cut_search *self, unsigned cut, grid *result) {
    const access_model along = {.dimension = cut};
    call cutting = *self->asked->call;
    cutting.access = &along;
    cutting.options = self->options;
    return grid_choose(&cutting, self->asked->request->device, result);
}

static uint64_t running_items(const grid *self, unsigned d) {
    return self->guarded >> d & 1 ? self->global[d] : self->groups[d] * self->local[d];
}

static bool guards_itself(const survey *seen) {
    for (unsigned d = 0; d < 3; d++)
        if (seen->footprints.work_end[d] > seen->grid.global[d])
            return false;
    return true;
}

static bool runs_required_items(const cut_search *self, const grid *grid) {
    for (unsigned d = 0; d < 3; d++)
        if (running_items(grid, d) != self->required[d])
            return false;
    return true;
}

static bool has_fixed_groups(const cut_search *self) {
    const uint64_t *asked = self->options->local;
    return asked[0] || asked[1] || asked[2] || self->asked->call->kernel->facts.fixed_local[0];
}

/* Shrinks the groups until they divide the required range. */
static spw_status divide_exactly(const cut_search *self, grid *grid) {
    const device_facts *device = self->asked->request->device;
    uint64_t most_items = grid->local[0] * grid->local[1] * grid->local[2];
    for (unsigned d = 0; d < 3; d++) {
        uint64_t size = min_u64(most_items, device->info.max_local_size[d]);
        while (self->required[d] % size)
            size--;
        most_items /= size;
        grid->global[d] = self->required[d];
        grid->local[d] = size;
        grid->groups[d] = self->required[d] / size;
        if (grid->groups[d] > (d == grid->cut ? MAX_GROUPS : device->info.max_groups[d]))
            return fail(SPW_ERROR_ARGUMENT, "no size of a group divides dimension %u of the range",
                        d);
    }
    grid->guarded = 0;
    return SPW_OK;
}

static spw_status survey_along(const cut_search *self, unsigned cut, survey *result) {
    grid chosen;
    spw_status status = grid_along(self, cut, &chosen);
    if (!status)
        status = survey_take(result, self->asked, &chosen);
    if (status || grid_is_empty(&chosen) || has_fixed_groups(self) ||
        runs_required_items(self, &chosen) || (self->may_differ && guards_itself(result)))
        return status;
    status = divide_exactly(self, &chosen);
    return status ? status : survey_take(result, self->asked, &chosen);
}

static spw_status find_required_items(cut_search *self) {
    const spw_launch_options *options = self->options;
    grid plain;
    self->may_differ = true;
    for (unsigned d = 0; d < 3; d++)
        self->required[d] = d < options->dimensions ? options->global[d] : 1;
    if (!self->asked->call->options->dimensions || grid_along(self, 0, &plain) ||
        grid_is_empty(&plain))
        return SPW_OK;
    self->may_differ = !self->asked->facts->asks_size && !self->asked->call->kernel->traits.prints;
    bool is_padded = !runs_required_items(self, &plain);
    for (unsigned d = 0; d < 3; d++)
        self->required[d] = running_items(&plain, d);
    if (!is_padded || !self->may_differ || options->dimensions == 1)
        return SPW_OK;
    survey seen = {0};
    spw_status status = survey_take(&seen, self->asked, &plain);
    self->may_differ = !status && guards_itself(&seen);
    footprint_set_finish(&seen.footprints);
    return status;
}

/* The bytes that one group needs on the device. `cuts_all` is set if every array has a window.
 * Panels divide the arrays that are only read, so with panels those do not count. */
static uint64_t cost_of(const inquiry *asked, const survey *seen, bool *cuts_all) {
    uint64_t sum = 0;
    *cuts_all = true;
    for (size_t i = 0; i < seen->footprints.count; i++) {
        bool is_cut;
        if (asked->request->wants_panels && !asked->facts->parameters[i].writes)
            continue;
        sum = add_or_max(sum, derive_window_bytes(asked, seen, i, &is_cut));
        *cuts_all &= is_cut;
    }
    return sum;
}

/* Arrays nearly always lie with the last dimension outermost, so that one is tried first. */
spw_status cut_choose(const inquiry *asked, const spw_launch_options *options, survey *result) {
    cut_search self = {.asked = asked, .options = options};
    spw_status status = find_required_items(&self);
    survey tried = {0};
    uint64_t least = 0;
    bool is_found = false, cuts_all = false;
    for (unsigned cut = (unsigned)min_u64(options->dimensions, 3);
         !status && !cuts_all && cut-- > 0;) {
        status = survey_along(&self, cut, &tried);
        if (status == SPW_ERROR_ARGUMENT && (cut || is_found)) {
            status = SPW_OK;
            continue;
        }
        uint64_t cost = status ? 0 : cost_of(asked, &tried, &cuts_all);
        if (!status && (!is_found || cost < least)) {
            survey replaced = *result;
            *result = tried;
            tried = replaced;
            least = cost;
            is_found = true;
        }
    }
    footprint_set_finish(&tried.footprints);
    return status;
}
