/* Which launches the team takes from the lead's ordinary passes. */
#include "runtime/team/members.h"

/* With less, copying through a small buffer costs a CPU next to nothing. */
#define LEAST_BYTES_IN_PLACE (64 * MIB)
/* The upper levels of a reduction are over sooner than they are divided. */
#define LEAST_GENERATED_BYTES (8 * MIB)
#define LEAST_UNASKED_BYTES (256 * MIB)
/* Opening a CPU and compiling for it take about as long as streaming this much. */
#define BYTES_WORTH_COMPILING_FOR (4 * GIB)

enum {
    LEAST_GROUPS_A_DEVICE = 8
};

static uint64_t cut_bytes(const launch *launch, const use *use) {
    return use->whole ? 0 : span_bytes(use_span(launch, use, TOUCHED));
}

uint64_t launch_cut_bytes(const launch *launch) {
    uint64_t bytes = 0;
    for (const use *use = launch->uses; use < launch->uses + launch->use_count; use++)
        bytes += cut_bytes(launch, use);
    return bytes;
}

bool launch_uses_region(const launch *launch) {
    for (const use *use = launch->uses; use < launch->uses + launch->use_count; use++)
        if (array_of(use->array)->tenant)
            return true;
    return false;
}

/* The lead finishes what it has begun. */
static bool is_plain(const launch *launch) {
    return launch->first_group == 0 && !extent_reshapes(&launch->extent) &&
           !launch_uses_region(launch);
}

static spw_status check_divisible(const launch *launch) {
    const use *binding = launch_indivisible_use(launch);
    if (!is_plain(launch))
        return fail(SPW_ERROR_ARGUMENT, "it wraps, is cut on an inner bracket or uses a region");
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

static bool is_divisible_or_noted(const team *team, const launch *launch) {
    spw_kernel *kernel = kernel_of(launch);
    if (launch->first_group)
        return false;
    if (check_divisible(launch) == SPW_OK)
        return true;
    if (!kernel->twins->noted[LEAD])
        note(&team->context->notes, "%s runs on one device, because %s", launch->name,
             current_message());
    kernel->twins->noted[LEAD] = true;
    return false;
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
    return bytes >= LEAST_BYTES_IN_PLACE;
}

/* Data that fits the GPU and is needed again is far better off there, whole. */
static bool suits_unasked_cpu(const team *team, const launch *launch) {
    uint64_t all = launch_cut_bytes(launch), on_host = 0, resident = 0;
    bool recurs = false;
    for (const use *use = launch->uses; use < launch->uses + launch->use_count; use++) {
        const spw_array *array = array_of(use->array);
        on_host += host_bytes(launch, use);
        resident += range_set_bytes(&use->array->on_device, use_span(launch, use, TOUCHED));
        recurs |=
            cut_bytes(launch, use) > all / 8 && (array->pending > 1 || array->state.was_divided);
    }
    return on_host >= LEAST_UNASKED_BYTES && resident < on_host / 2 &&
           !(recurs && all <= team->context->stream.pool.full_limits.budget);
}

bool admission_follows(team *team, const launch *launch) {
    const spw_kernel *kernel = kernel_of(launch);
    if (team->count == 1)
        return is_plain(launch) && !launch->alone;
    if (kernel->description.traits.generated && launch_cut_bytes(launch) < LEAST_GENERATED_BYTES)
        return false;
    if (!team->is_chosen)
        return kernel->rounds_exactly && kernel->twins->compiled && is_plain(launch);
    return is_divisible_or_noted(team, launch) &&
           launch->end_group >= LEAST_GROUPS_A_DEVICE * team->count;
}

bool admission_opens(team *team, const launch *launch) {
    /* Its launches are divided already, among processes that have a device each. */
    if (team->context->delegate.launch)
        return false;
    if (team->count == 1)
        return suits_cpu_alone(launch) && admission_follows(team, launch);
    if (team->is_chosen)
        return admission_follows(team, launch);
    return kernel_of(launch)->rounds_exactly && suits_unasked_cpu(team, launch) && is_plain(launch);
}

spw_status admission_prepare(team *team, const launch *launch, bool *ready) {
    twins *twins = kernel_of(launch)->twins;
    *ready = team->count == 1 || twins->compiled;
    if (*ready)
        return SPW_OK;
    twins->missed_bytes += launch_cut_bytes(launch);
    if (twins->missed_bytes < BYTES_WORTH_COMPILING_FOR)
        return SPW_OK;
    for (size_t i = 1; i < team->count; i++)
        member_open(&team->members[i]);
    *ready = true;
    twins_compile(kernel_of(launch));
    return SPW_OK;
}
