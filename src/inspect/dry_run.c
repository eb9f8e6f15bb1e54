/* Dry runs, which `spillway plan` makes. A dry run is an ordinary context with a dry device and dry
 * stores. This file finds the device, observes the launches and passes, and makes the forecast. */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "array/stores/stores.h"
#include "base/settings.h"
#include "device/choose.h"
#include "device/dry/dry.h"
#include "runtime/recording.h"

typedef struct dry_run {
    bool skip_sample, is_recorded;
    device_list recorded;
    bool knows_programs; /* the device that compiles programs can also load them */
    spw_plan plan;
    spw_plan_part parts[PART_COUNT + 1]; /* the timeline's, and then planning */
    spw_kernel_plan **kernels;
    size_t kernel_capacity;
} dry_run;

static dry_run *dry_run_of(const spw_context *context) {
    return context->dry.user;
}

static void destroy(void *user) {
    dry_run *self = user;
    for (size_t i = 0; i < self->plan.kernel_count; i++)
        free(self->kernels[i]);
    free(self->kernels);
    device_list_free(&self->recorded);
    free(self);
}

/* ---- Finding the device ---------------------------------------------------------------------- */

static bool is_sane(const spw_device_info *info) {
    const uint64_t sizes[] = {info->global_bytes,      info->max_alloc_bytes,
                              info->granule_bytes,     info->max_group_size,
                              info->max_local_size[0], info->max_local_size[1],
                              info->max_local_size[2], info->max_groups[0],
                              info->max_groups[1],     info->max_groups[2]};
    for (size_t i = 0; i < COUNT_OF(sizes); i++)
        if (sizes[i] == 0 || sizes[i] > MAX_ARRAY_BYTES)
            return false;
    return info->max_group_size <= INT32_MAX;
}

static spw_status add_recorded(device_list *list, const spw_device_info *given, size_t bytes) {
    device_facts facts = {0};
    spw_device_info *info = &facts.info;
    memcpy(info, given, min_u64(bytes, sizeof *info));
    info->id[sizeof info->id - 1] = info->name[sizeof info->name - 1] = '\0';
    info->version[sizeof info->version - 1] = '\0';
    if (device_choice_check(info->id, &facts.backend) || !facts.backend || !is_sane(info))
        return fail(SPW_ERROR_ARGUMENT,
                    "the recorded device '%s' has a wrong id, or a limit that is 0 or absurd; %s",
                    info->id, setting_name(ADVICE_RECORD_DEVICE));
    /* A record does not tell, and all but very old drivers can make sparse buffers. */
    facts.sparse_granule = facts.backend->allocate_sparse ? info->granule_bytes : 0;
    spw_status status = device_list_add(list, &facts);
    /* The device keeps the id that it had on its own machine. */
    if (!status)
        list->items[list->count - 1] = facts;
    return status;
}

static spw_status pick_recorded(const spw_context *context, language language,
                                device_facts *picked) {
    const device_list *all = &dry_run_of(context)->recorded;
    device_list fitting = {.items = calloc(all->count + 1, sizeof *all->items)};
    if (!fitting.items)
        return fail_no_memory();
    for (size_t i = 0; i < all->count; i++)
        if (all->items[i].backend->language == language)
            fitting.items[fitting.count++] = all->items[i];
    const device_facts *best;
    spw_status status =
        device_pick(context->options.device, language, &fitting, &context->notes, &best);
    if (!status)
        *picked = *best;
    device_list_free(&fitting);
    return status ? fail(status, "among the recorded devices, %s", current_message()) : SPW_OK;
}

/* Kernels are read by whatever compiles their language here. */
static spw_status open_recorded(spw_context *context, language language, device **opened) {
    device_facts facts;
    device *compiler;
    spw_status status = pick_recorded(context, language, &facts);
    if (status)
        return status;
    status = device_choose(NULL, language, (device_tracer){0}, &(notes){0}, &compiler);
    dry_run_of(context)->knows_programs = status == SPW_OK;
    if (status == SPW_ERROR_NO_DEVICE && facts.backend->open_compiler)
        status = facts.backend->open_compiler(&facts, &compiler);
    if (status)
        return fail(status, "a device that is not present needs a compiler on this machine: %s",
                    current_message());
    return dry_device_open(compiler, &facts, opened);
}

static spw_status open_device(spw_context *context, language language, device **opened) {
    if (dry_run_of(context)->is_recorded)
        return open_recorded(context, language, opened);
    device *real;
    spw_status status = device_choose(context->options.device, language, (device_tracer){0},
                                      &context->notes, &real);
    if (!status)
        status = dry_device_open(real, NULL, opened);
    if (status)
        return status;
    dry_run_of(context)->knows_programs = true;
    status = sample_speeds(real, &((dry_device *)*opened)->timeline.speeds);
    if (status)
        (*opened)->hooks->close(*opened);
    return status;
}

/* ---- Observing launches and passes ----------------------------------------------------------- */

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
    const dry_run *dry = dry_run_of(kernel->context);
    uint64_t bytes = program->facts.local_bytes + call->options.shared_bytes;
    for (size_t i = 0; i < kernel->signature.parameter_count; i++)
        bytes += call->arguments[i].local_bytes;
    if (!dry->knows_programs)
        return (spw_figure){0, SPW_BASIS_UNKNOWN};
    return (spw_figure){bytes, dry->is_recorded ? SPW_BASIS_INFERRED : SPW_BASIS_CLAIMED};
}

static spw_status ask_occupancy(const spw_context *context, const bound_call *call,
                                const program *program, spw_kernel_plan *result) {
    device *real = device_for_programs(context->device);
    if (dry_run_of(context)->is_recorded || !real->hooks->occupancy)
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

/* The plan may outlive the kernel, so the name is copied behind the description. */
static spw_status add_kernel(dry_run *self, const spw_kernel_plan *described) {
    size_t name_bytes = strlen(described->name) + 1;
    spw_kernel_plan *added = malloc(sizeof *added + name_bytes);
    if (!added || !APPEND(self->kernels, self->plan.kernel_count, self->kernel_capacity, added)) {
        free(added);
        return fail_no_memory();
    }
    *added = *described;
    added->name = memcpy(added + 1, described->name, name_bytes);
    return SPW_OK;
}

static spw_status describe_launch(spw_kernel *kernel, const bound_call *call,
                                  const program *program) {
    if (kernel->described)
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
        status = add_kernel(dry_run_of(kernel->context), &described);
    kernel->described = !status;
    return status;
}

/* What a sample printed would be taken for the run's output, and a table of zeros would lead the
 * kernel out of its tile. */
static bool can_be_sampled(const launch *launch) {
    for (size_t i = 0; i < launch->argument_count; i++)
        if (launch->tables[i].entries)
            return false;
    return !((const record *)launch)->kernel->description.traits.prints;
}

static void begin_pass(spw_context *context, const plan *plan) {
    dry_run *self = dry_run_of(context);
    dry_device *device = (dry_device *)context->device;
    double items = 0;
    /* The copies that make snapshots are no steps of the caller's. */
    uint64_t own_launches = 0;
    device->may_sample = !self->skip_sample;
    for (size_t k = 0; k < plan->pass.depth; k++) {
        const launch *each = plan->pass.chain.launches[k];
        items += grid_items(&each->grid, each->end_group - each->first_group);
        device->may_sample &= can_be_sampled(each);
        own_launches += !each->generated;
    }
    device->guessed_seconds_an_item =
        (double)plan->forecast.work_bytes / 2 / device->timeline.speeds.copy / items;
    self->plan.launches_a_pass =
        max_u64(self->plan.launches_a_pass, own_launches ? own_launches : plan->pass.depth);
}

/* ---- The forecast ---------------------------------------------------------------------------- */

/* On the host, a kernel is taken to be slower by the ratio of the two memories' speeds, and inputs
 * are taken to be read at the same time. No run is shorter than its planning. */
static double cpu_seconds(const spw_context *context, const timeline *times) {
    double host_rate = times->host_rate > 0 ? times->host_rate : NOMINAL_HOST_RATE;
    double work = times->kernel_seconds - (double)context->report.tiles * times->speeds.command;
    return fmax(work * fmax(times->speeds.copy / host_rate, 1),
                fmax(times->input_seconds, context->report.planning_seconds));
}

static void list_parts(dry_run *self, const timeline *times, double planning_seconds) {
    static const spw_plan_part named[COUNT_OF(self->parts)] = {
        [PART_KERNELS] = {"kernels", .meaning = "the device runs kernels"},
        [PART_TRANSFERS] = {"transfers", .meaning = "data crosses the bus while no kernel runs"},
        [PART_COPYING] = {"copying", .meaning = "the device copies or zeroes its own memory"},
        [PART_STAGING] = {"staging",
                          .meaning = "the device waits while the host reads and writes arrays"},
        [PART_PINNING] = {"pinning",
                          .meaning = "the device waits while host memory is locked for transfers"},
        [PART_ALLOCATING] = {"allocating",
                             .meaning = "the device waits while the driver makes buffers"},
        [PART_QUEUEING] = {"queueing", .meaning = "the device waits for the host's next command"},
        [PART_COUNT] = {"planning", .meaning = "the host analyses kernels and plans passes"}};
    memcpy(self->parts, named, sizeof named);
    if (times->serial)
        self->parts[PART_TRANSFERS].meaning = "data is copied to and from the device's buffers";
    for (int part = 0; part < PART_COUNT; part++)
        self->parts[part].seconds = times->parts[part];
    self->parts[PART_COUNT].seconds = planning_seconds;
    self->plan.parts = self->parts;
    self->plan.part_count = COUNT_OF(self->parts);
}

const spw_plan *spw_context_plan(spw_context *context) {
    if (!context || context->dry.destroy != destroy)
        return NULL;
    spw_plan *plan = &dry_run_of(context)->plan;
    plan->kernels = (const spw_kernel_plan *const *)dry_run_of(context)->kernels;
    if (!context->device)
        return plan;
    const timeline *times = &((dry_device *)context->device)->timeline;
    plan->basis =
        ((dry_device *)context->device)->has_guessed ? SPW_BASIS_INFERRED : SPW_BASIS_MEASURED;
    plan->seconds = times->now + context->report.planning_seconds;
    list_parts(dry_run_of(context), times, context->report.planning_seconds);
    plan->kernel_seconds = times->kernel_seconds;
    plan->bus_seconds = times->serial ? times->up_seconds + times->down_seconds
                                      : fmax(times->up_seconds, times->down_seconds);
    plan->host_seconds = times->host_seconds;
    plan->bus_is_limit =
        !times->serial && fmax(plan->bus_seconds, plan->host_seconds) > plan->kernel_seconds;
    plan->cpu_seconds = times->serial ? 0 : cpu_seconds(context, times);
    return plan;
}

spw_status spw_context_create_dry(const spw_options *options, const spw_dry_options *given,
                                  spw_context **context) {
    spw_dry_options dry;
    spw_status status = options_read(given, &dry, sizeof dry);
    if (status)
        return status;
    dry_run *self = calloc(1, sizeof *self);
    if (!self)
        return fail_no_memory();
    self->is_recorded = dry.recorded != NULL;
    self->skip_sample = dry.skip_sample || self->is_recorded;
    for (size_t i = 0; !status && dry.recorded && dry.recorded[i]; i++)
        status = add_recorded(&self->recorded, dry.recorded[i], dry.recorded_size);
    if (!status)
        return context_create(options, NULL,
                              (dry_run_hooks){self, open_device, dry_store_wrap, describe_launch,
                                              begin_pass, destroy},
                              context);
    destroy(self);
    return status;
}
