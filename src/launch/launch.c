/* Turning a call into a launch, and refusing one whose declaration cannot hold. */
#include "launch/launch.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "launch/grid.h"
#include "launch/panel.h"

enum {
    BOUNDARIES_SAMPLED = 64
};

typedef struct launch_builder {
    launch *launch;
    call call;
    items items;
    rule *spare_rule;
    const use *uncuttable; /* a use that the extent's frames cannot serve, or NULL */
    /* The rule whose array serves the fewest work-items, if some array is too short. */
    const rule *short_rule;
    uint64_t served;
} launch_builder;

/* In a frame, layers lie exactly one extent apart. If the array has padding between its layers, the
 * kernel would reach past the frame. So an array that is longer than its declared layers is
 * accepted only if its shape shows that the rest is no padding. */
static spw_status check_layers(launch_builder *self, const clause *clause, use *use) {
    const layout *array = self->call.layouts[clause->parameter];
    layering shape = use->shape;
    if (array->bytes == shape.layers * shape.layer_bytes || array->items % shape.layers ||
        layout_has_stride(array, shape.layer_bytes))
        return SPW_OK;
    if (!layout_has_stride(array, array->bytes / shape.layers)) {
        /* The further bytes may be spare room or padding. An uncut launch is right in both cases.
         */
        use->may_be_padded = true;
        self->uncuttable = use;
        return SPW_OK;
    }
    const spw_parameter *parameter = call_parameter(&self->call, clause);
    return fail(SPW_ERROR_ARGUMENT,
                "the layers of %s do not add up to its array: with an extent of %" PRIu64
                ", %s has %" PRIu64 " layers of %" PRIu64 " elements, but the shape %s has layers "
                "of %" PRIu64 ". The extent must be the whole length of the cut bracket, padding "
                "included; or drop the extent and declare all layered arrays with [*]",
                parameter->name, self->launch->extent.length, clause->text, shape.layers,
                shape.layer_bytes / parameter->element_bytes, layout_shape_text(array).text,
                array->bytes / shape.layers / parameter->element_bytes);
}

static layering layering_of(const launch *launch, const rule *rule, const placement *array) {
    const mapped_layers mapped = rule->clause->mapped;
    if (mapped.stride)
        return (layering){divide_up(array->bytes - mapped.start, mapped.stride), mapped.stride,
                          .mapped = mapped};
    uint64_t length = launch->extent.length;
    bool periodic = launch->extent.wraps && !rule_is_fixed(rule) && rule->row_bytes;
    return length && (rule->layers != 1 || periodic)
               ? (layering){rule->layers, length * rule->row_bytes, rule->row_bytes,
                            .periodic = periodic}
               : layering_flat(array);
}

static void widen(use *self) {
    self->whole = true;
    self->falls = false;
    self->filler = NULL;
    self->margin = 0;
    self->shape = layering_flat(self->array);
}

static spw_status add_rule(launch_builder *self, const clause *clause, use *use) {
    launch *launch = self->launch;
    rule *rule = self->spare_rule;
    spw_status status = rule_init(rule, &self->call, clause, self->items);
    if (status && clause->evidence == EVIDENCE_INFERRED) {
        use->whole = true;
        return SPW_OK;
    }
    if (status)
        return status;
    layering shape = layering_of(launch, rule, use->array);
    if (use->rule_count && !layering_equals(shape, use->shape)) {
        self->uncuttable = use;
        use->whole |= layering_is_mapped(shape) || layering_is_mapped(use->shape);
    }
    layering_join(&shape, use->shape);
    use->shape = shape;
    use->rule_count++;
    if (rule_is_fixed(rule) && !use->clause->whole)
        use->clause = clause;
    launch->irregular |= !rule->low.linear || !rule->high.linear;
    self->spare_rule++;
    if (!self->call.kernel->traits.generated)
        use->margin = max_u64(use->margin, rule_margin(rule, self->items, shape.layer_bytes));
    if (clause->mode == ACCESS_OVERWRITE && !use->filler && !rule_has_gaps(rule, self->items))
        use->filler = rule;
    if (shape.layers > 1 && !layering_is_mapped(shape))
        return check_layers(self, clause, use);
    if (shape.periodic || rule->inferred)
        return SPW_OK;
    uint64_t served;
    status = rule_count_served(rule, &self->call, self->items, &served);
    if (!status && served < self->served) {
        self->short_rule = rule;
        self->served = served;
    }
    return status;
}

static bool has_fixed_range(const use *self) {
    return use_fixed_ranges(self) == self->rule_count;
}

/* A window is one span, so ranges that move apart or cross would need all of the array. */
static void find_direction(use *self) {
    size_t falling = 0;
    for (size_t i = 0; i < self->rule_count; i++)
        falling += rule_falls(&self->rules[i]);
    self->opposed = !self->whole && falling && falling < self->rule_count;
    self->whole |= self->opposed;
    self->falls = falling && !self->whole;
}

/* Whether no group on one side of the boundary writes what a group on the other side touches. */
static bool is_clean(const launch *view, const use *use, uint64_t boundary) {
    const span before = {0, boundary}, after = {boundary, launch_groups(view)};
    span below = use->falls ? after : before, above = use->falls ? before : after;
    return use_reach(view, use, WRITTEN, below).end <= use_reach(view, use, TOUCHED, above).begin &&
           use_reach(view, use, TOUCHED, below).end <= use_reach(view, use, WRITTEN, above).begin;
}

/* Whether the array can never be cut, because neighbouring groups always touch what the others
 * write. A boundary between groups is clean if they do not, and a sample of boundaries is enough.
 * Tiles run in order through one window, so even a cut at a boundary that is not clean gives what
 * some order of the plain launch's groups would give. Mapped layers rely on that, because their
 * spans do not show that a halo is read in other layers than those that are written. */
static bool has_conflict(launch view, const use *use) {
    uint64_t groups = launch_groups(&view);
    uint64_t first = max_u64(subtract_or_zero(groups, BOUNDARIES_SAMPLED) / 2, 1);
    view.streamed = true;
    if (!use->writes || use->whole || has_fixed_range(use) || layering_is_mapped(use->shape))
        return false;
    for (uint64_t group = first; group < min_u64(groups, first + BOUNDARIES_SAMPLED); group++)
        if (is_clean(&view, use, group))
            return false;
    /* A single group that wraps would meet its own recomputed copy. */
    return groups > 1 || (use->shape.periodic && view.extent.halo);
}

/* Plans read a table on the host, so a table counts as read even if the kernel ignores it. */
static bool makes_use(const call *call, const clause *clause) {
    return clause->mode != ACCESS_UNUSED ||
           (call->tables && call->tables[clause->parameter].entries);
}

/* Merges the clauses, from `opening` on, of all parameters that are bound to one array. */
static spw_status add_use(launch_builder *self, const clause *opening) {
    const call *call = &self->call;
    const access_model *declared = call->access;
    use *added = &self->launch->uses[self->launch->use_count++];
    placement *array = call->arrays[opening->parameter];
    *added = (use){.array = array,
                   .name = call_parameter(call, opening)->name,
                   .clause = opening,
                   .rules = self->spare_rule,
                   .shape = layering_flat(array),
                   .accumulates = access_accumulates(opening->mode) ? opening->mode : ACCESS_READ};
    bool reads = false;
    for (const clause *each = opening; each < declared->clauses + declared->count; each++) {
        if (call->arrays[each->parameter] != array || !makes_use(call, each))
            continue;
        reads |= each->mode != ACCESS_OVERWRITE;
        added->writes |= access_writes(each->mode);
        added->constant |= call->kernel->parameters[each->parameter].is_constant;
        if (each->whole && !added->clause->whole)
            added->clause = each;
        added->whole |= each->whole || added->constant;
        if (added->accumulates != each->mode)
            added->accumulates = ACCESS_READ;
        self->launch->links[each->parameter].use = self->launch->use_count - 1;
        spw_status status = each->whole ? SPW_OK : add_rule(self, each, added);
        if (status)
            return status;
    }
    find_direction(added);
    added->conflicts = has_conflict(*self->launch, added);
    added->whole |= added->conflicts;
    added->falls &= !added->whole;
    /* A panel writes only some columns of its rows. */
    if (reads || added->whole || self->launch->grid.panel.group_count ||
        (added->filler && added->filler->clause->mapped.written != added->shape.mapped.touched))
        added->filler = NULL;
    if (added->whole && added->shape.mapped.touched)
        widen(added);
    /* A whole array cannot be packed into a frame, and a pointer to constant memory cannot be
     * shifted. */
    if ((added->whole && !layering_is_flat(added->shape)) ||
        (added->constant && !has_fixed_range(added)))
        self->uncuttable = added;
    return SPW_OK;
}

/* A launch that wraps computes some groups twice. That is harmless for periodic arrays, which the
 * repeated groups write in private copies, but not for other arrays that it writes. */
static void check_recomputing(launch_builder *self) {
    launch *launch = self->launch;
    extent *extent = &launch->extent;
    for (const use *use = launch->uses; extent->wraps && use < launch->uses + launch->use_count;
         use++) {
        if (!use->writes || use->shape.periodic)
            continue;
        launch->alone = true;
        if (extent->write_halo || extent->length % extent->rows_a_group)
            self->uncuttable = use;
    }
}

/* An output that was made to measure has no room for padding. If another array has whole rows to
 * spare in each layer, the kernel may expect the same padding in the output, so the launch is
 * refused. */
static spw_status check_made_layers(const launch *launch) {
    const use *padded = NULL, *made = NULL;
    for (const use *use = launch->uses; use < launch->uses + launch->use_count; use++) {
        if (use->may_be_padded && use->shape.row_bytes &&
            use->array->bytes / use->shape.layers % use->shape.row_bytes == 0)
            padded = use;
        else if (use->shape.layers > 1 && use->writes && use->array->made_to_measure)
            made = use;
    }
    if (!padded || !made)
        return SPW_OK;
    return fail(SPW_ERROR_ARGUMENT,
                "the layers of %s do not add up to its array, so they may have padding between "
                "them, and the size of %s cannot be told; bind an array of the right size to %s",
                padded->name, made->name, made->name);
}

/* Gives up the extent: the launch then runs plainly, with every array whole. */
static spw_status run_plainly(launch_builder *self) {
    launch *launch = self->launch;
    bool overflows = self->uncuttable && launch->extent.length > launch->extent.most_length;
    if (overflows && self->uncuttable->may_be_padded)
        return fail(
            SPW_ERROR_ARGUMENT,
            "the layers of %s do not add up to its array, so %s cannot be cut, and uncut its "
            "indices would pass 2^31; bind an array of exactly the declared size",
            self->uncuttable->name, launch->name);
    if (overflows)
        return fail(SPW_ERROR_ARGUMENT,
                    "%s cannot be cut because of how it uses %s, and uncut its indices would pass "
                    "2^31; write results to an array of their own, declared without a halo",
                    launch->name, self->uncuttable->name);
    extent_finish(&launch->extent);
    launch->uncut = true;
    if (self->uncuttable && !self->uncuttable->may_be_padded)
        launch->uses[self->uncuttable - launch->uses].conflicts = true;
    for (use *use = launch->uses; use < launch->uses + launch->use_count; use++) {
        use->whole = true;
        use->filler = NULL;
        use->shape = layering_flat(use->array);
    }
    return SPW_OK;
}

/* An unused pointer takes the address of a used pointer to the same array, or else that of the
 * first unused one. Pointers into different address spaces cannot be compared. */
static void link_unused_pointers(launch *self, const call *call) {
    const parameter *parameters = call->kernel->parameters;
    for (size_t i = 0; i < call->kernel->parameter_count; i++) {
        if (!call->arrays[i] || launch_use_at(self, i))
            continue;
        size_t *alias = &self->links[i].alias;
        for (size_t other = 0; other < call->kernel->parameter_count; other++)
            if (call->arrays[other] == call->arrays[i] &&
                parameters[other].is_constant == parameters[i].is_constant &&
                !launch_use_at(self, *alias) && (other < *alias || launch_use_at(self, other)))
                *alias = other;
    }
}

static spw_status add_uses(launch_builder *self) {
    launch *launch = self->launch;
    const access_model *declared = self->call.access;
    spw_status status =
        launch->grid.panel.group_count ? SPW_OK : panel_check_clauses(&self->call, &launch->grid);
    if (!status)
        status = extent_init(&launch->extent, &self->call, self->items);
    if (status)
        return status;
    /* Without a halo nothing is read across the ends, so wrapping is needless, and recomputed
     * groups would be counted twice in an accumulator. */
    if (launch->extent.halo == 0 && access_has_accumulator(declared))
        launch->extent.wraps = false;
    /* The kernel must turn away work-items past the extent, so they count as padding. */
    if (launch->extent.real_items)
        self->items.real = launch->extent.real_items;
    launch->real_items = self->served = self->items.real;
    for (size_t i = 0; !status && i < declared->count; i++)
        if (makes_use(&self->call, &declared->clauses[i]) &&
            !launch_use_of(launch, self->call.arrays[declared->clauses[i].parameter]))
            status = add_use(self, &declared->clauses[i]);
    link_unused_pointers(launch, &self->call);
    if (!status && self->short_rule)
        return rule_refuse_length(self->short_rule, &self->call, self->items, self->served);
    if (status || !declared->has_extent)
        return status;
    status = check_made_layers(launch);
    if (status)
        return status;
    check_recomputing(self);
    return self->uncuttable || !launch->extent.real_items ? run_plainly(self) : SPW_OK;
}

spw_status launch_init(launch *self, const call *call, const grid *grid) {
    const kernel_description *kernel = call->kernel;
    const access_model *declared = call->access;
    size_t parameters = kernel->parameter_count;
    *self =
        (launch){.name = kernel->name,
                 .grid = *grid,
                 .end_group = grid->groups[grid->cut],
                 .alone = kernel->traits.prints,
                 .repeatable =
                     (kernel->traits.generated || kernel->traits.is_pure) && !kernel->traits.prints,
                 .generated = kernel->traits.generated,
                 .allows_cache_panels = grid->cut == PLANE_DIMENSION && !grid->panel.group_count &&
                                        !kernel->traits.generated && !kernel->traits.waits &&
                                        !kernel->traits.needs_whole_planes,
                 .uses = calloc(declared->count + 1, sizeof *self->uses),
                 .rules = calloc(declared->count + 1, sizeof *self->rules),
                 .values = calloc(parameters + 1, sizeof *self->values),
                 .tables = calloc(parameters + 1, sizeof *self->tables),
                 .links = calloc(parameters + 1, sizeof *self->links)};
    if (!self->uses || !self->rules || !self->values || !self->tables || !self->links)
        return fail_no_memory();
    for (size_t i = 0; i < declared->count; i++)
        self->inferred |= declared->clauses[i].evidence == EVIDENCE_INFERRED ||
                          (grid->panel.group_count && declared->clauses[i].pitch.bytes);
    for (size_t i = 0; i < parameters; i++)
        self->links[i] = (argument_link){NO_USE, .alias = i};
    launch_builder builder = {self, *call, items_of(grid), .spare_rule = self->rules};
    builder.call.values = memcpy(self->values, call->values, parameters * sizeof *self->values);
    if (call->tables)
        builder.call.tables = memcpy(self->tables, call->tables, parameters * sizeof *self->tables);
    return grid_is_empty(grid) ? SPW_OK : add_uses(&builder);
}

static bool has_inferred_range(const use *self) {
    for (size_t i = 0; i < self->rule_count; i++)
        if (!self->rules[i].inferred)
            return false;
    return !self->whole;
}

bool launch_widen_inferred(launch *self) {
    use *widest = NULL;
    uint64_t most = 0;
    for (use *use = self->uses; use < self->uses + self->use_count; use++) {
        uint64_t bytes = use_group_bytes(self, use);
        if (has_inferred_range(use) && (!widest || bytes > most)) {
            widest = use;
            most = bytes;
        }
    }
    if (widest)
        widen(widest);
    return widest != NULL;
}

bool launch_maps_layers(const launch *self) {
    for (const use *use = self->uses; use < self->uses + self->use_count; use++)
        if (layering_is_mapped(use->shape))
            return true;
    return false;
}

void launch_widen_mapped(launch *self) {
    for (use *use = self->uses; use < self->uses + self->use_count; use++)
        if (layering_is_mapped(use->shape))
            widen(use);
}

void launch_leave_layers(const launch *self) {
    for (const use *use = self->uses; use < self->uses + self->use_count; use++) {
        use->array->layer_start = use->shape.mapped.start;
        use->array->layer_stride = use->shape.mapped.stride;
    }
}

void launch_finish(launch *self) {
    extent_finish(&self->extent);
    free(self->uses);
    free(self->rules);
    free(self->values);
    free(self->tables);
    free(self->links);
    *self = (launch){0};
}
