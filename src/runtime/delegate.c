/* Handing launches to a delegate, such as the MPI library. The delegate gets each launch as a call,
 * and records the groups of it that are to run in this process. */
#include <stdlib.h>

#include "launch/part.h"
#include "runtime/runtime.h"

struct spw_call {
    record *record; /* NULL once the call is launched */
    spw_kernel *kernel;
    spw_call_info info;
    spw_use uses[];
};

spw_status spw_context_delegate(spw_context *context, const spw_delegate *given) {
    spw_delegate delegate;
    spw_status status = options_read(given, &delegate, sizeof delegate);
    if (status)
        return status;
    if (!context || !context_has_values(context))
        return fail(SPW_ERROR_ARGUMENT, "only a real context can have a delegate");
    if (given && (!delegate.launch || !delegate.settle || !delegate.forget))
        return fail(SPW_ERROR_ARGUMENT, "a delegate needs all of its callbacks");
    context->delegate = delegate;
    return SPW_OK;
}

static spw_status pass_on(spw_status status, const char *why) {
    return status ? fail(status, "%s", why ? why : "the context's delegate failed") : SPW_OK;
}

spw_status delegate_settle(spw_context *context, spw_array *array, spw_access mode) {
    const spw_delegate *delegate = &context->delegate;
    const char *why = NULL;
    spw_status status =
        delegate->settle ? delegate->settle(delegate->user, array, mode, &why) : SPW_OK;
    return pass_on(status, why);
}

spw_status delegate_unite(spw_context *context, bool *flag) {
    const spw_delegate *delegate = &context->delegate;
    const char *why = NULL;
    spw_status status = delegate->unite ? delegate->unite(delegate->user, flag, &why) : SPW_OK;
    return pass_on(status, why);
}

static spw_use describe_use(const record *record, size_t index) {
    const launch *launch = &record->launch;
    const use *use = &launch->uses[index];
    spw_use result = {.array = array_of(use->array),
                      .name = use->name,
                      .whole = use->whole,
                      .writes = use->writes,
                      .accumulates = access_accumulates(use->accumulates),
                      .reduction = use_reduction(use),
                      .layers = (int64_t)use->shape.layers,
                      .layer_bytes = (int64_t)use->shape.layer_bytes,
                      .row_bytes = (int64_t)use->shape.row_bytes,
                      .periodic = use->shape.periodic};
    for (size_t i = 0; i < launch->argument_count; i++) {
        if (launch_use_at(launch, i) != use)
            continue;
        result.type = result.accumulates
                          ? description_accumulator_type(&record->kernel->description, i)
                          : record->kernel->description.parameters[i].info.type;
        /* A plan may look up any entry of a table. */
        result.whole |= launch->tables[i].entries != NULL;
    }
    return result;
}

static void drop_record(record *self) {
    record_close_tables(self);
    record_free(self);
}

spw_status delegate_launch(spw_context *context, record *record) {
    const launch *launch = &record->launch;
    spw_call *self = malloc(sizeof *self + launch->use_count * sizeof *self->uses);
    if (!self) {
        drop_record(record);
        return fail_no_memory();
    }
    *self = (spw_call){record,
                       record->kernel,
                       {launch->name, part_all_groups(launch), (int64_t)launch->extent.length,
                        (int64_t)launch->extent.rows_a_group, !launch->alone, launch->use_count}};
    self->kernel->pending++;
    for (size_t i = 0; i < launch->use_count; i++) {
        self->uses[i] = describe_use(record, i);
        array_of(launch->uses[i].array)->calls++;
        self->info.repeatable &= !self->uses[i].accumulates;
    }
    const char *why = NULL;
    spw_status status = context->delegate.launch(context->delegate.user, self, &why);
    return pass_on(status, why);
}

void spw_call_destroy(spw_call *self) {
    if (!self)
        return;
    if (self->record)
        drop_record(self->record);
    for (size_t i = 0; i < self->info.use_count; i++) {
        spw_array *array = self->uses[i].array;
        if (--array->calls == 0 && array->destroyed)
            array->state.place.held = false;
        array_tidy(array);
    }
    kernel_release(self->kernel);
    free(self);
}

const spw_call_info *spw_call_description(const spw_call *self) {
    return self ? &self->info : NULL;
}

const spw_use *spw_call_use(const spw_call *self, size_t index) {
    return self && index < self->info.use_count ? &self->uses[index] : NULL;
}

void spw_call_reach(const spw_call *self, size_t use, spw_span groups, spw_reach *reach) {
    if (!reach)
        return;
    const launch *launch = spw_call_use(self, use) && self->record ? &self->record->launch : NULL;
    *reach = launch ? part_reach(launch, &launch->uses[use], groups) : (spw_reach){0};
}

static spw_status take_slice(const spw_use *use, spw_array *slice, part_slice *result) {
    spw_array *array = slice ? slice : use->array;
    if (slice && (slice->sliced != use->array || use->whole))
        return fail(SPW_ERROR_ARGUMENT, "only a slice of %s can stand in for it, where it is cut",
                    use->name);
    if (array->acquired)
        return fail(SPW_ERROR_ARGUMENT, "the array for %s is acquired; release it first",
                    use->name);
    *result = slice ? (part_slice){&slice->state.place, slice->sliced_bytes} : (part_slice){0};
    return array_check_contents(array);
}

spw_status spw_call_launch(spw_call *self, spw_span groups, spw_array *const *slices) {
    if (!self || !self->record || !slices)
        return fail(SPW_ERROR_ARGUMENT, "spw_call_launch needs slices and a call that has not run");
    spw_context *context = self->kernel->context;
    record *record = self->record;
    part_slice part_slices[MAX_ARGUMENTS] = {{0}};
    spw_status status = failure_repeat(&context->broken);
    for (size_t i = 0; !status && i < self->info.use_count; i++)
        status = take_slice(&self->uses[i], slices[i], &part_slices[i]);
    if (!status && groups.begin < groups.end)
        status = part_narrow(&record->launch, groups, part_slices);
    if (status)
        return status;
    /* A call without groups is recorded as an empty launch, so that every process gives a launch
     * the same number. */
    if (groups.end <= groups.begin) {
        record_close_tables(record);
        record->launch.grid.groups[0] = 0;
    }
    self->record = NULL;
    return chain_append(context, record);
}
