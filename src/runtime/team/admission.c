/* Which launches the team takes from the lead's ordinary passes, and which members can run them.
 *
 * There are three kinds of team. A CPU alone takes large launches, to run them on the arrays' own
 * memory. Devices that the caller chose divide every launch that can be divided. A CPU that nobody
 * asked for helps a GPU only with map and reduce, on large data that lies on the host. */
#include <stdlib.h>

#include "base/combine.h"
#include "base/types.h"
#include "launch/grid.h"
#include "runtime/team/members.h"
#include "runtime/team/warm_up.h"

/* With less, copying through a small buffer costs a CPU next to nothing. */
#define LEAST_ZERO_COPY_BYTES (64 * MIB)
/* The upper levels of a reduction are over sooner than they are divided. */
#define LEAST_GENERATED_BYTES (8 * MIB)
#define LEAST_UNASKED_BYTES (256 * MIB)
/* With less, a CPU would not gain the time that it takes to open it and to load a kernel. */
#define BYTES_WORTH_COMPILING_FOR (4 * GIB)

enum {
    LEAST_GROUPS_A_DEVICE = 8
};

/* ---- A kernel's program on each member */

static void leave_out(spw_kernel *kernel, const member *member) {
    if (!kernel->on_team->noted[member->index])
        note(&kernel->context->notes, "%s takes no part in %s: %s", member->facts.info.id,
             kernel->description.name, current_message());
    kernel->on_team->noted[member->index] = true;
}

/* Builds the kernel on each working member. A member that cannot build it is left out. */
static void programs_build(spw_kernel *kernel) {
    team *team = kernel->context->team;
    kernel->on_team->is_built = true;
    for (member *member = team->members + 1; member < team->members + team->count; member++) {
        const program *unguarded;
        if (!member_is_working(member))
            continue;
        if (description_program(&kernel->description, member->device,
                                description_likely_cut(&kernel->description), 0, &unguarded))
            leave_out(kernel, member);
        else
            kernel->on_team->has_program[member->index] = true;
    }
}

spw_status team_adopt_kernel(spw_kernel *kernel) {
    const team *team = kernel->context->team;
    if (!team)
        return SPW_OK;
    if (!(kernel->on_team = calloc(1, sizeof *kernel->on_team)))
        return fail_no_memory();
    if (team->is_chosen)
        programs_build(kernel);
    return SPW_OK;
}

static spw_status check_launch(const member *member, const launch *launch, const program *program) {
    if (program->differs && launch->inferred)
        return fail(SPW_ERROR_SOURCE, "its compiler may see other code than the code from which "
                                      "the accesses were inferred; declare them");
    const device_facts *device = &member->facts;
    const grid *grid = &launch->grid;
    uint64_t local_bytes = launch->shared_bytes, least;
    for (size_t i = 0; i < launch->argument_count; i++)
        if (launch->arguments[i].kind == SPW_PARAMETER_LOCAL)
            local_bytes = add_or_max(local_bytes, launch->arguments[i].bytes);
    for (const use *use = launch->uses; use < launch->uses + launch->use_count; use++)
        if (use->constant && use->array->bytes > device->info.constant_bytes)
            return fail(SPW_ERROR_ARGUMENT, "%s is too large for its constant memory", use->name);
    for (unsigned d = 0; d < 3; d++)
        if (grid->local[d] > device->info.max_local_size[d] ||
            (d != grid->cut && grid->groups[d] > device->info.max_groups[d]) ||
            (device->info.address_bits < 64 && grid->groups[d] * grid->local[d] > UINT32_MAX))
            return fail(SPW_ERROR_ARGUMENT, "dimension %u of the launch is too large for it", d);
    spw_status status = grid_check_program(grid, device, &program->facts, local_bytes);
    return status ? status : plan_check(launch, &member->stream->pool.limits, &least);
}

device_program *member_program(member *member, const launch *launch) {
    spw_kernel *kernel = kernel_of(launch);
    if (member->index == LEAD)
        return launch->program;
    const program *program;
    if (!kernel->on_team->has_program[member->index])
        return NULL;
    if (description_program(&kernel->description, member->device, launch->grid.cut,
                            grid_variant(&launch->grid), &program) ||
        check_launch(member, launch, program)) {
        leave_out(kernel, member);
        return NULL;
    }
    /* Proofs and samples were of the lead's code. */
    for (size_t i = 0; program->differs && i < launch->use_count; i++)
        if (!launch->uses[i].whole)
            array_of(launch->uses[i].array)->assurance = SPW_ASSURANCE_TRUSTED;
    return program->handle;
}

/* ---- Whether a launch can be divided */

bool launch_uses_region(const launch *launch) {
    for (const use *use = launch->uses; use < launch->uses + launch->use_count; use++)
        if (array_of(use->array)->region)
            return true;
    return false;
}

spw_type accumulator_type(const launch *launch, const use *use) {
    spw_type type = type_component(array_of(use->array)->layout.type);
    for (size_t i = 0; i < launch->argument_count; i++)
        if (launch_use_at(launch, i) == use &&
            description_accumulator_type(&kernel_of(launch)->description, i) != type)
            return SPW_TYPE_NONE;
    return combiner_knows(type) ? type : SPW_TYPE_NONE;
}

/* A launch that the lead has begun is not plain, so that the lead finishes it. */
static bool is_plain(const launch *launch) {
    return launch->first_group == 0 && !extent_reshapes(&launch->extent) &&
           !launch_maps_layers(launch) && !launch_uses_region(launch);
}

static spw_status check_divisible(const launch *launch) {
    const use *binding = launch_indivisible_use(launch);
    if (launch_maps_layers(launch))
        return fail(SPW_ERROR_ARGUMENT,
                    "it goes through several distant parts of an array at once");
    if (!is_plain(launch))
        return fail(SPW_ERROR_ARGUMENT, "it wraps, is cut on an inner bracket or uses a region");
    if (binding && binding->falls)
        return fail(SPW_ERROR_ARGUMENT, "it writes %s backwards", binding->name);
    if (binding)
        return fail(SPW_ERROR_ARGUMENT, "any group may write the same part of %s", binding->name);
    if (kernel_of(launch)->description.traits.prints)
        return fail(SPW_ERROR_ARGUMENT, "it prints");
    for (const use *use = launch->uses; use < launch->uses + launch->use_count; use++)
        if (use_is_shared_accumulator(use) && !accumulator_type(launch, use))
            return fail(SPW_ERROR_ARGUMENT, "the host cannot combine the elements of %s",
                        use->name);
    return SPW_OK;
}

void team_note_lead_alone(spw_kernel *kernel, const char *reason) {
    spw_context *context = kernel->context;
    if (context->team->is_chosen && context->team->count > 1 && !kernel->on_team->noted[LEAD])
        note(&context->notes, "%s runs on one device, because %s", kernel->description.name,
             reason);
    kernel->on_team->noted[LEAD] = true;
}

static bool is_divisible_or_noted(const launch *launch) {
    if (launch->first_group)
        return false;
    if (check_divisible(launch) == SPW_OK)
        return true;
    team_note_lead_alone(kernel_of(launch), current_message());
    return false;
}

/* ---- Whether dividing it pays */

static uint64_t cut_bytes(const launch *launch, const use *use) {
    return use->whole ? 0 : span_bytes(use_span(launch, use, TOUCHED));
}

uint64_t launch_cut_bytes(const launch *launch) {
    uint64_t bytes = 0;
    for (const use *use = launch->uses; use < launch->uses + launch->use_count; use++)
        bytes += cut_bytes(launch, use);
    return bytes;
}

/* Bytes that lie in host memory and nowhere better. */
static uint64_t host_bytes(const launch *launch, const use *use) {
    const placement *array = use->array;
    span touched = use_span(launch, use, TOUCHED);
    if (use->whole || !array_state_of(array)->memory || range_set_bytes(&array->in_file, touched))
        return 0;
    return span_bytes(touched) - range_set_bytes(&array->blank, touched);
}

static bool suits_cpu_alone(const launch *launch) {
    uint64_t bytes = 0;
    for (const use *use = launch->uses; use < launch->uses + launch->use_count; use++) {
        if (range_set_bytes(&use->array->in_file, use_span(launch, use, TOUCHED)))
            return false;
        bytes += host_bytes(launch, use);
    }
    return bytes >= LEAST_ZERO_COPY_BYTES;
}

static bool is_too_small_to_divide(const launch *launch) {
    return launch->generated && launch_cut_bytes(launch) < LEAST_GENERATED_BYTES;
}

/* Whether a phase that begins at this place in the chain could take all launches on the array. */
static bool phase_takes_all_uses(const spw_context *context, size_t first, const spw_array *array) {
    size_t uses = 0;
    for (size_t k = first; uses < array->pending && k < context->chain_count; k++) {
        const launch *each = context->chain[k];
        if (!kernel_of(each)->rounds_exactly || is_too_small_to_divide(each))
            break;
        uses += launch_use_of(each, &array->state.place) != NULL;
    }
    return uses == array->pending;
}

/* Data that fits the GPU and is needed again is far better off there, whole. And a launch costs
 * next to nothing in a pass that the lead has to make over the same data anyway. */
static bool suits_unasked_cpu(const team *team, size_t index) {
    const launch *launch = team->context->chain[index];
    uint64_t all = launch_cut_bytes(launch), on_host = 0, resident = 0;
    bool recurs = false;
    for (const use *use = launch->uses; use < launch->uses + launch->use_count; use++) {
        const spw_array *array = array_of(use->array);
        on_host += host_bytes(launch, use);
        resident += range_set_bytes(&use->array->on_device, use_span(launch, use, TOUCHED));
        if (cut_bytes(launch, use) <= all / 8)
            continue;
        if (!phase_takes_all_uses(team->context, index, array))
            return false;
        recurs |= array->pending > 1 || array->state.was_divided;
    }
    return on_host >= LEAST_UNASKED_BYTES && resident < on_host / 2 &&
           !(recurs && all <= team->context->stream.pool.full_limits.budget);
}

bool admission_follows(team *team, const launch *launch) {
    const spw_kernel *kernel = kernel_of(launch);
    if (team->count == 1)
        return is_plain(launch) && !launch->alone;
    if (is_too_small_to_divide(launch))
        return false;
    if (!team->is_chosen)
        return kernel->rounds_exactly && kernel->on_team->is_built && is_plain(launch);
    return is_divisible_or_noted(launch) &&
           launch->end_group >= LEAST_GROUPS_A_DEVICE * team->count;
}

/* Whether a phase of the team should begin at this place in the chain. */
static bool opens_phase(team *team, size_t index) {
    const launch *launch = team->context->chain[index];
    /* A delegate's launches are divided already, among processes that have a device each. */
    if (team->context->delegate.launch)
        return false;
    if (team->count == 1)
        return suits_cpu_alone(launch) && admission_follows(team, launch);
    if (team->is_chosen)
        return admission_follows(team, launch);
    return kernel_of(launch)->rounds_exactly && suits_unasked_cpu(team, index) && is_plain(launch);
}

/* ---- When a CPU that nobody asked for is ready */

static text request_for(const spw_kernel *kernel) {
    const member *cpu = &kernel->context->team->members[UNASKED_CPU];
    text request = {0};
    warm_up_write(&kernel->description, &kernel->on_team->grid, &cpu->facts, cpu->device, &request);
    return request;
}

static bool is_warm(const spw_kernel *kernel) {
    text request = request_for(kernel);
    bool is_done = warm_up_is_done(&request);
    text_free(&request);
    return is_done;
}

/* The CPU is opened, and builds a kernel, only once that would have paid, and only if it has
 * nothing to compile. Until then the lead works alone. */
static bool is_ready_for(team *team, const launch *launch) {
    spw_kernel *kernel = kernel_of(launch);
    team_kernel *self = kernel->on_team;
    if (team->count == 1 || self->is_built)
        return true;
    member *cpu = &team->members[UNASKED_CPU];
    self->missed_bytes += launch_cut_bytes(launch);
    if (self->missed_bytes < BYTES_WORTH_COMPILING_FOR || cpu->lost.status)
        return false;
    self->grid = launch->grid;
    /* The kernel may prove to be cold after all, for the compiler that the open device names. */
    if (!cpu->device && is_warm(kernel))
        member_open(cpu);
    self->wants_warm_up = !cpu->device || !is_warm(kernel);
    if (!self->wants_warm_up)
        programs_build(kernel);
    return self->is_built;
}

void team_warm_up(spw_context *context) {
    for (spw_kernel *each = context->team ? context->kernels : NULL; each; each = each->next) {
        team_kernel *self = each->on_team;
        if (!self || !self->wants_warm_up)
            continue;
        text request = request_for(each);
        if (text_hash(&request) != self->warm_up_hash && warm_up_start(&request))
            leave_out(each, &context->team->members[UNASKED_CPU]);
        self->warm_up_hash = text_hash(&request);
        self->wants_warm_up = false;
        text_free(&request);
    }
}

/* ---- Which launches are left to the lead */

size_t admission_leaves(team *team, size_t count, bool *divisible) {
    launch *const *launches = team->context->chain;
    spw_kernel *kernel = kernel_of(launches[0]);
    *divisible = opens_phase(team, 0) && is_ready_for(team, launches[0]);
    if (*divisible)
        return 0;
    /* Once the lead is lost, another member has to run even the launches that are not divisible. */
    if (team->members[LEAD].lost.status) {
        if (!kernel->on_team->is_built && kernel->rounds_exactly)
            programs_build(kernel);
        return 0;
    }
    size_t left = 1;
    while (left < count && !opens_phase(team, left))
        left++;
    return left;
}
