/* What a dry run learns of its launches and passes, and the forecast that it comes to. */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "array/stores/host_cost_model.h"
#include "device/dry/dry.h"
#include "runtime/dry_run.h"

static const char *local_reason(const bound_call *call, const program *program) {
    const uint64_t *asked = call->options.local;
    if (program->facts.fixed_local[0])
        return "the kernel fixes it";
    if (asked[0] || asked[1] || asked[2])
        return "it was asked for";
    return call->grid.dimensions == 1
               ? "chosen to fill compute units and fit the range; the result does not depend on it"
               : "chosen wide in dimension 0 for coalescing, and thin along the cut for small "
                 "halos; the result does not depend on it";
}

/* Another device's compiler may lay a kernel's own arrays out a little differently. */
static spw_figure local_bytes(const spw_kernel *kernel, const bound_call *call,
                              const program *program) {
    const dry_run *dry = kernel->context->dry;
    uint64_t bytes = program->facts.local_bytes + call->options.shared_bytes;
    for (size_t i = 0; i < kernel->signature.parameter_count; i++)
        bytes += kernel->bindings[i].local_bytes;
    if (!dry->knows_programs)
        return (spw_figure){0, SPW_BASIS_UNKNOWN};
    return (spw_figure){bytes, dry->is_recorded ? SPW_BASIS_INFERRED : SPW_BASIS_CLAIMED};
}

static spw_status ask_occupancy(const spw_context *context, const bound_call *call,
                                const program *program, spw_kernel_plan *result) {
    device *real = dry_run_compiler(context);
    if (context->dry->is_recorded || !real->hooks->occupancy)
        return SPW_OK;
    const uint64_t *local = call->grid.local;
    occupancy answer;
    spw_status status = real->hooks->occupancy(
        real, program->handle, local[0] * local[1] * local[2], call->options.shared_bytes, &answer);
    if (!status) {
        result->resident_groups = (spw_figure){answer.groups, SPW_BASIS_CLAIMED};
        result->resident_limit = answer.limit;
    }
    return status;
}

static spw_status add_kernel(dry_run *self, spw_kernel_plan described) {
    spw_kernel_plan **kernels = room_for_one(self->kernels, self->plan.kernel_count,
                                             &self->kernel_capacity, sizeof(spw_kernel_plan *));
    if (kernels)
        self->kernels = kernels;
    spw_kernel_plan *added = kernels ? malloc(sizeof *added) : NULL;
    described.name = added ? strdup(described.name) : NULL;
    if (!described.name) {
        free(added);
        return fail_no_memory();
    }
    *added = described;
    kernels[self->plan.kernel_count++] = added;
    return SPW_OK;
}

spw_status dry_run_describe(spw_kernel *kernel, const bound_call *call, const program *program) {
    if (!kernel->context->dry || kernel->described)
        return SPW_OK;
    const grid *grid = &call->grid;
    spw_kernel_plan described = {.name = kernel->signature.name,
                                 .dimensions = grid->dimensions,
                                 .cut = grid->cut,
                                 .local_reason = local_reason(call, program),
                                 .local_bytes = local_bytes(kernel, call, program)};
    memcpy(described.global, grid->global, sizeof grid->global);
    memcpy(described.local, grid->local, sizeof grid->local);
    memcpy(described.groups, grid->groups, sizeof grid->groups);
    spw_status status = ask_occupancy(kernel->context, call, program, &described);
    if (!status)
        status = add_kernel(kernel->context->dry, described);
    kernel->described = !status;
    return status;
}

/* What it prints would be taken for the run's, and a table of zeros would lead it out of its tile.
 */
static bool can_be_sampled(const launch *launch) {
    for (size_t i = 0; i < launch->argument_count; i++)
        if (launch->tables[i].entries)
            return false;
    return !((const record *)launch)->kernel->description.traits.prints;
}

void dry_run_begin_pass(spw_context *context, const plan *plan) {
    dry_run *self = context->dry;
    if (!self)
        return;
    dry_device *device = (dry_device *)context->device;
    double items = 0;
    device->may_sample = !self->skip_sample;
    for (size_t k = 0; k < plan->pass.depth; k++) {
        const launch *each = plan->pass.chain.launches[k];
        items += grid_items(&each->grid, launch_groups(each));
        device->may_sample &= can_be_sampled(each);
    }
    device->guessed_seconds_an_item =
        (double)plan->forecast.work_bytes / 2 / device->timeline.speeds.copy / items;
    self->plan.launches_a_pass = max_u64(self->plan.launches_a_pass, plan->pass.depth);
}

/* A kernel is taken to be slower on the host by as much as the host's memory is, while inputs are
 * read beside it. */
static double cpu_seconds(const spw_context *context, const timeline *times) {
    double host_rate = 0;
    for (size_t i = 0; i < context->array_count; i++)
        if (context->arrays[i]->storage.costs.read > 0 && context->arrays[i]->storage.memory)
            host_rate = fmax(host_rate, 1 / context->arrays[i]->storage.costs.read);
    if (host_rate == 0)
        host_rate = NOMINAL_HOST_RATE;
    double work = times->kernel_seconds - (double)context->report.tiles * times->speeds.command;
    return fmax(work * fmax(times->speeds.copy / host_rate, 1), times->input_seconds);
}

const spw_plan *spw_context_plan(spw_context *context) {
    if (!context || !context->dry)
        return NULL;
    spw_plan *plan = &context->dry->plan;
    plan->kernels = (const spw_kernel_plan *const *)context->dry->kernels;
    if (!context->device)
        return plan;
    const timeline *times = context->device->timeline;
    plan->basis =
        ((dry_device *)context->device)->has_guessed ? SPW_BASIS_INFERRED : SPW_BASIS_MEASURED;
    plan->seconds = times->now + context->report.planning_seconds;
    plan->kernel_seconds = times->kernel_seconds;
    plan->bus_seconds = times->serial ? times->up_seconds + times->down_seconds
                                      : fmax(times->up_seconds, times->down_seconds);
    plan->host_seconds = times->host_seconds;
    plan->bus_is_limit =
        !times->serial && fmax(plan->bus_seconds, plan->host_seconds) > plan->kernel_seconds;
    plan->cpu_seconds = times->serial ? 0 : cpu_seconds(context, times);
    return plan;
}
