/* Notes on a launch: likely mistakes, and arrays that stay whole. Each is given once for a kernel.
 */
#include <inttypes.h>
#include <string.h>

#include "base/settings.h"
#include "launch/grid.h"
#include "runtime/recording.h"

enum {
    HARMLESS_SHARE = 1024
};

enum {
    /* More kernels than a step is likely to have, and few enough to search at every launch. */
    MOST_LOOKED_BACK = 16
};

/* A kernel may walk any array in chunks of its own, and may split the array's rows or take several
 * at once. The signs of a mistake are the length of another axis, or, in a launch of several
 * dimensions, rows that straddle the array's rows. */
static bool contradicts(const layout *array, uint64_t length, uint64_t stride, bool is_grid) {
    if (array->rank < 2 || !array->bytes || !stride || layout_has_stride(array, stride))
        return false;
    uint64_t row = array->shape[array->rank - 1] * array->item_bytes;
    for (size_t axis = 0; axis < array->rank; axis++)
        if (array->shape[axis] == length)
            return true;
    return is_grid && stride % row && row % stride;
}

/* The length of the innermost bracket that the array's shape contradicts, or 0. */
static uint64_t find_false_length(const call *call, const grid *grid, const clause *clause) {
    const access_model *declared = &call->kernel->access;
    const layout *array = call->layouts[clause->parameter];
    uint64_t stride = call_parameter(call, clause)->element_bytes;
    row_shape row;
    if ((clause->whole && clause->panel != PANEL_ROWS) ||
        call_row_shape(call, clause, grid->global, &row))
        return 0;
    for (size_t b = clause->plain_count; b > clause->outer_count; b--) {
        stride = multiply_or_max(stride, row.lengths[b - 1]);
        if (contradicts(array, row.lengths[b - 1], stride, declared->dimension > 0))
            return row.lengths[b - 1];
    }
    if (!clause->outer_count || call->values[declared->extent] <= 0)
        return 0;
    uint64_t extent = (uint64_t)call->values[declared->extent];
    return contradicts(array, extent, multiply_or_max(stride, extent), false) ? extent : 0;
}

static void note_rows(spw_kernel *kernel, const call *call, const grid *grid) {
    const access_model *declared = &kernel->description.access;
    for (size_t i = 0; !kernel->noted_rows && i < declared->count; i++) {
        const clause *clause = &declared->clauses[i];
        uint64_t length = find_false_length(call, grid, clause);
        if (!length)
            continue;
        note(&kernel->context->notes,
             "the declared row is not the array's: %s has a bracket of %" PRIu64
             " where the shape %s has another length. Rows run along the last axis; check the "
             "arguments that give the lengths",
             clause->text, length, layout_shape_text(call->layouts[clause->parameter]).text);
        kernel->noted_rows = true;
    }
}

static void note_uncut(spw_kernel *kernel, const launch *launch) {
    bool found = false;
    for (size_t i = 0; !kernel->noted_conflict && i < launch->use_count; i++) {
        const use *use = &launch->uses[i];
        const char *cause = use->clause->cause;
        if (use->conflicts)
            note(&kernel->context->notes,
                 "groups of %s may write parts of %s that other groups touch, so it is kept whole, "
                 "as %s[*]%s%s%s",
                 launch->name, use->name, use->name, cause ? " (" : "", cause ? cause : "",
                 cause ? ")" : "");
        else if (use->opposed)
            note(&kernel->context->notes,
                 "%s has one index into %s that runs backwards and one that does not, so it is "
                 "kept whole, as %s[*]",
                 launch->name, use->name, use->name);
        else if (use->may_be_padded)
            note(&kernel->context->notes,
                 "the layers of %s do not add up to its array, so they may have padding between "
                 "them, and %s runs uncut; an array of exactly the declared size would be streamed",
                 use->name, launch->name);
        found |= use->conflicts || use->opposed || use->may_be_padded;
    }
    kernel->noted_conflict |= found;
}

/* NULL if the array is not whole, or if the user has asked for that. */
static const char *find_whole_cause(const bound_call *call, const use *use) {
    const spw_context *context = call->kernel->context;
    const clause *clause = use->clause;
    if (!clause->panel)
        return clause->whole && clause->evidence == EVIDENCE_INFERRED &&
                       !access_accumulates(use->accumulates)
                   ? clause->cause
                   : NULL;
    if (context->delegate.launch && use->array->bytes > context->stream.pool.full_limits.budget)
        return "a launch that processes share is not cut into panels";
    if (!call->wants_panels || call->record->panels)
        return NULL;
    if (clause->panel == PANEL_COLUMNS && !call->model)
        return "panels of its columns need the analysis, to prove its pitch";
    if (call->record->least_in_panels)
        return "even the narrowest panels do not fit the budget";
    return panels_are_possible(call) ? "panels would move more bytes than reading it in host memory"
                                     : "panels cannot divide it in this launch";
}

/* A whole array costs nothing while all arrays fit, so it is noted only when they do not. Nor does
 * a tiny one that is only read, such as a source's wavelet. */
static void note_whole(const bound_call *call) {
    spw_kernel *kernel = call->kernel;
    const launch *launch = &call->record->launch;
    const use *end = launch->uses + launch->use_count;
    uint64_t bytes = 0;
    for (const use *use = launch->uses; use < end; use++)
        bytes = add_or_max(bytes, use->array->bytes);
    const uint64_t budget = kernel->context->stream.pool.full_limits.budget;
    if (kernel->noted_whole || bytes <= budget)
        return;
    for (const use *use = launch->uses; use < end; use++) {
        const char *cause = find_whole_cause(call, use);
        if (!cause || (!use->writes && use->array->bytes < budget / HARMLESS_SHARE))
            continue;
        note(&kernel->context->notes, "%s keeps %s whole: %s", launch->name,
             kernel->description.parameters[use->clause->parameter].info.name, cause);
        kernel->noted_whole = true;
    }
}

/* The range in a correction may change at every step, so only the words before it count. */
static bool is_new_finding(const bound_call *call, substring line) {
    static const char consequence[] = ", so it runs";
    const char *end = memmem(line.start, line.length, consequence, strlen(consequence));
    const size_t length = end ? (size_t)(end - line.start) : line.length;
    const uint64_t hash = hash_bytes(call->corrections, line.start, length) | 1;
    uint64_t *noted = call->kernel->noted_findings;
    for (size_t i = 0; i < COUNT_OF(call->kernel->noted_findings) && noted[i] != hash; i++)
        if (!noted[i]) {
            noted[i] = hash;
            return true;
        }
    return false;
}

static void note_findings(const bound_call *call) {
    if (!call->model)
        return;
    for (substring line = {0}; next_word(call->model->findings.bytes, '\n', &line);)
        if (line.length && is_new_finding(call, line))
            note(&call->kernel->context->notes, "%.*s", (int)line.length, line.start);
}

/* Only the analysis can tell whether an index is wide enough for a long array. */
static void note_unchecked_indices(const bound_call *call) {
    spw_kernel *kernel = call->kernel;
    const kernel_description *description = &kernel->description;
    if (call->model || description->traits.generated || description->access.has_extent ||
        call->options.allow_narrow_indices)
        return;
    for (size_t i = 0; !kernel->noted_indices && i < description->parameter_count; i++) {
        const spw_parameter *parameter = &description->parameters[i].info;
        if (!call->arrays[i] ||
            call->arrays[i]->bytes / parameter->element_bytes <= MOST_NARROW_ELEMENTS)
            continue;
        note(&kernel->context->notes,
             "%s has over 2^31 elements, so an index of 32 bits would overflow, and without an "
             "analysis the indices of %s cannot be checked; %s ends this note",
             parameter->name, description->name, setting_name(SETTING_NARROW_INDICES));
        kernel->noted_indices = true;
    }
}

void hazards_note(const bound_call *call) {
    note_findings(call);
    note_unchecked_indices(call);
    note_uncut(call->kernel, &call->record->launch);
    note_whole(call);
    note_rows(call->kernel, &call->call, &call->grid);
}

/* ---- Steps that repeat the same work, as when a loop forgets to swap its arrays */

/* Whether the launch reads nothing that it writes, so that a second run changes nothing. */
static bool is_idempotent(const record *record) {
    const kernel_description *kernel = &record->kernel->description;
    const access_model *access = record_access(record);
    const launch *launch = &record->launch;
    for (size_t i = 0; i < access->count; i++) {
        const clause *clause = &access->clauses[i];
        const use *use = launch_use_at(launch, clause->parameter);
        if (!use || !use->writes || clause->mode == ACCESS_OVERWRITE)
            continue;
        if (clause->mode != ACCESS_WRITE || !kernel->parameters[clause->parameter].is_only_assigned)
            return false;
    }
    return true;
}

static bool is_same_launch(const record *a, const record *b) {
    const grid *one = &a->launch.grid, *other = &b->launch.grid;
    if (a->kernel != b->kernel ||
        memcmp(a->scalars, b->scalars, kernel_scalar_bytes(a->kernel)) != 0 ||
        memcmp(one->global, other->global, sizeof one->global) != 0 ||
        memcmp(one->local, other->local, sizeof one->local) != 0)
        return false;
    for (size_t i = 0; i < a->launch.argument_count; i++) {
        const use *own = launch_use_at(&a->launch, i), *others = launch_use_at(&b->launch, i);
        if ((own ? own->array : NULL) != (others ? others->array : NULL))
            return false;
    }
    return true;
}

/* The host cannot have changed an array that a recorded launch uses, so only the chain need be
 * searched for changes. */
static bool repeats_recorded_launch(const record *added) {
    const spw_context *context = added->kernel->context;
    size_t first = subtract_or_zero(context->chain_count, MOST_LOOKED_BACK);
    for (size_t k = context->chain_count; k > first; k--) {
        const record *earlier = (const record *)context->chain[k - 1];
        if (is_same_launch(earlier, added))
            return is_idempotent(added);
        for (size_t u = 0; u < earlier->launch.use_count; u++)
            if (earlier->launch.uses[u].writes &&
                launch_use_of(&added->launch, earlier->launch.uses[u].array))
                return false;
    }
    return false;
}

static void advise_swap(const launch *launch, text *out) {
    const use *end = launch->uses + launch->use_count;
    for (const use *result = launch->uses; result < end; result++)
        for (const use *input = launch->uses; result->writes && input < end; input++) {
            const layout *from = &array_of(input->array)->layout;
            const layout *to = &array_of(result->array)->layout;
            if (input->writes || from->bytes != to->bytes || from->type != to->type)
                continue;
            text_printf(out, ". To feed %s back into %s, ", result->name, input->name);
            if (current_caller() == SPW_CALLER_COMMAND)
                text_printf(out, "give %s %s,%s", setting_name(ADVICE_SWAP), input->name,
                            result->name);
            else
                text_printf(out, "%s", setting_name(ADVICE_SWAP));
            return;
        }
}

void hazards_note_repeat(const record *record) {
    spw_kernel *kernel = record->kernel;
    if (kernel->noted_repeat || kernel->description.traits.generated ||
        grid_is_empty(&record->launch.grid) || !repeats_recorded_launch(record))
        return;
    text advice = {0};
    advise_swap(&record->launch, &advice);
    note(&kernel->context->notes,
         "the steps repeat the same work: %s is launched again with the same arguments, and "
         "nothing that it reads has changed%s",
         record->launch.name, text_string(&advice));
    text_free(&advice);
    kernel->noted_repeat = true;
}
