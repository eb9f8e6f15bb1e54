/* spw_array_for: making an output array with the size and shape that its range gives it. */
#include <string.h>

#include "base/types.h"
#include "launch/grid.h"
#include "runtime/recording.h"

/* The elements that a parameter's clauses cover, in the shape that the largest suggests. */
typedef struct coverage {
    uint64_t elements;
    size_t rank;
    uint64_t shape[MOST_PLAIN_BRACKETS + 1];
} coverage;

static spw_status count_rows(const bound_call *bound, const clause *clause, uint64_t *rows) {
    const call *call = &bound->call;
    const access_model *declared = call->access;
    items items = items_of(&bound->grid);
    *rows = 0;
    if (items.real == 0)
        return SPW_OK;
    rule rule;
    spw_status status = rule_init(&rule, call, clause, items);
    if (status)
        return status;
    *rows = rule_rows(&rule, items);
    /* The extent is the array's length wherever it counts the same rows, borders included. */
    bool has_extent = declared->has_extent && call->values[declared->extent] > 0;
    bool counts_these = has_extent && clause->outer_count;
    if (has_extent && !counts_these && rule.low.linear && rule.low.per_item == 1)
        status = extent_counts_items(call, items, &counts_these);
    if (counts_these)
        *rows = (uint64_t)call->values[declared->extent];
    return status;
}

static spw_status cover_clause(const bound_call *call, const clause *clause, coverage *result) {
    row_shape row;
    uint64_t rows;
    spw_status status = call_row_shape(&call->call, clause, call->grid.global, &row);
    if (!status)
        status = count_rows(call, clause, &rows);
    if (!status && clause->mapped.stride) {
        uint64_t last = mapped_layer_start(&clause->mapped, layer_set_last(clause->mapped.touched));
        uint64_t elements =
            add_or_max(divide_up(last, call_parameter(&call->call, clause)->element_bytes),
                       multiply_or_max(rows, row.elements));
        if (elements > result->elements)
            *result = (coverage){elements, 1, {elements}};
        return SPW_OK;
    }
    if (status || multiply_or_max(rows, row.layers * row.elements) < result->elements)
        return status;
    result->elements = multiply_or_max(rows, row.layers * row.elements);
    result->rank = 1 + clause->plain_count;
    result->shape[clause->outer_count] = rows;
    for (size_t b = 0; b < clause->plain_count; b++)
        result->shape[b + (b >= clause->outer_count)] = row.lengths[b];
    return SPW_OK;
}

/* Finds a bound array with as many elements, whose shape the output can copy. An array of the same
 * type is preferred. */
static const layout *find_model(const spw_kernel *kernel, const spw_parameter *wanted,
                                uint64_t elements, bool *same_type) {
    const layout *model = NULL;
    *same_type = false;
    for (size_t i = 0; !*same_type && i < kernel->signature.parameter_count; i++) {
        const spw_parameter *parameter = kernel->parameters[i];
        const spw_array *array = kernel->bindings[i].array;
        if (!array || array->layout.bytes / parameter->element_bytes != elements)
            continue;
        /* Bytes that a kernel computes from a mask need not be 0 or 1. */
        *same_type = strcmp(parameter->type_name, wanted->type_name) == 0 &&
                     array->layout.type != SPW_TYPE_BOOL;
        if (*same_type || (!model && array->layout.items == elements))
            model = &array->layout;
    }
    return model;
}

static spw_status create(spw_kernel *kernel, const spw_parameter *parameter, coverage covered,
                         spw_array **array) {
    bool same_type;
    const layout *model = find_model(kernel, parameter, covered.elements, &same_type);
    if (same_type)
        return array_create_from(kernel->context, model, array);
    uint64_t shape[SPW_MAX_RANK + 1];
    size_t rank = model ? model->rank : covered.rank;
    memcpy(shape, model ? model->shape : covered.shape, rank * sizeof *shape);
    uint64_t parts = parameter->element_bytes / type_bytes(parameter->type);
    if (parts > 1)
        shape[rank++] = parts;
    spw_status status = spw_array_create(kernel->context, parameter->type, rank, shape, array);
    return status
               ? fail(status, "cannot make an array for %s: %s", parameter->name, current_message())
               : SPW_OK;
}

static spw_status refuse(const spw_kernel *kernel, const char *name, const char *cause) {
    return fail(SPW_ERROR_ARGUMENT,
                "%s needs an array for %s: only one that is written and has a range can be made to "
                "measure%s%s",
                kernel->signature.name, name, cause ? ", but " : "", cause ? cause : "");
}

/* An inferred range knows no guards, and covers whole groups. A bound array between that size and
 * the size that is really used shows which one is meant. */
static void trim_to_model(const bound_call *call, size_t index, coverage *covered) {
    const kernel_description *kernel = call->call.kernel;
    uint64_t used =
        divide_up(call->model->used_ends[index], kernel->parameters[index].info.element_bytes);
    uint64_t best = UINT64_MAX;
    for (size_t i = 0; i < kernel->parameter_count; i++) {
        if (!call->arrays[i])
            continue;
        uint64_t elements = call->arrays[i]->bytes / kernel->parameters[i].info.element_bytes;
        if (elements >= used && elements <= covered->elements)
            best = min_u64(best, elements);
    }
    if (best == UINT64_MAX && covered->rank == 1 && call->model->access.uses_group_index)
        best = used;
    if (best < covered->elements)
        *covered = (coverage){best, 1, {best}};
}

static bool is_whole_in(const access_model *access, size_t parameter) {
    for (size_t i = 0; i < access->count; i++)
        if (access->clauses[i].parameter == parameter && access->clauses[i].whole)
            return true;
    return false;
}

static bool reads_old_values(const bound_call *call, size_t index) {
    const access_model *access = call->call.access;
    for (size_t i = 0; i < access->count; i++)
        if (access->clauses[i].parameter == index && access->clauses[i].mode == ACCESS_WRITE)
            return !call->call.kernel->parameters[index].is_only_assigned;
    return false;
}

/* A declared range gives the size unless it is refuted and another is known. */
static spw_status cover(bound_call *call, size_t index, coverage *result) {
    const spw_parameter *parameter = call->kernel->parameters[index];
    bool is_declared = parameter->cut && (!call->model || !call->model->overrules ||
                                          is_whole_in(call->call.access, index));
    if (is_declared)
        call->call.access = &call->kernel->description.access;
    const access_model *access = call->call.access;
    spw_status status = SPW_OK;
    for (const clause *each = access->clauses; !status && each < access->clauses + access->count;
         each++) {
        if (each->parameter != index)
            continue;
        if (!each->whole)
            status = cover_clause(call, each, result);
        else if (each->implied && grid_is_empty(&call->grid))
            result->rank = 1;
        else
            status = refuse(call->kernel, parameter->name, each->implied ? each->cause : NULL);
    }
    if (status || is_declared)
        return status;
    trim_to_model(call, index, result);
    if (!parameter->cut && reads_old_values(call, index))
        note(&call->kernel->context->notes, "%s is not bound, so %s reads zeros from it",
             parameter->name, call->call.kernel->name);
    return SPW_OK;
}

spw_status spw_array_for(spw_kernel *kernel, const char *name, const spw_launch_options *given,
                         spw_array **array) {
    size_t index;
    spw_status status = kernel_find_parameter(kernel, name, SPW_PARAMETER_ARRAY, &index);
    if (status)
        return status;
    const spw_parameter *parameter = kernel->parameters[index];
    if (!parameter->written || !(parameter->cut || kernel->inference))
        return refuse(kernel, name, NULL);
    bound_call call;
    coverage covered = {0};
    status = bound_call_from_bindings(&call, kernel, given);
    if (!status)
        status = bound_call_resolve(&call, false);
    if (!status)
        status = cover(&call, index, &covered);
    bound_call_finish(&call);
    if (!status)
        status = create(kernel, parameter, covered, array);
    if (!status)
        (*array)->state.place.made_to_measure = true;
    return status;
}
