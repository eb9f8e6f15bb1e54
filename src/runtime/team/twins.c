/* A kernel as compiled for each of the other members. */
#include <stdlib.h>

#include "launch/grid.h"
#include "runtime/team/members.h"

static void leave_out(spw_kernel *kernel, const member *member) {
    if (!kernel->twins->noted[member->index])
        note(&kernel->context->notes, "%s takes no part in %s: %s", member->facts.info.id,
             kernel->signature.name, current_message());
    kernel->twins->noted[member->index] = true;
}

void twins_compile(spw_kernel *kernel) {
    team *team = kernel->context->team;
    kernel->twins->compiled = true;
    for (member *member = team->members + 1; member < team->members + team->count; member++) {
        const program *unguarded;
        if (!member_is_working(member))
            continue;
        if (description_program(&kernel->description, member->device, 0, &unguarded))
            leave_out(kernel, member);
        else
            kernel->twins->has_program[member->index] = true;
    }
}

spw_status team_adopt_kernel(spw_kernel *kernel) {
    const team *team = kernel->context->team;
    if (!team)
        return SPW_OK;
    if (!(kernel->twins = calloc(1, sizeof *kernel->twins)))
        return fail_no_memory();
    if (team->is_chosen)
        twins_compile(kernel);
    return SPW_OK;
}

static spw_status check_grid(const grid *grid, const device_facts *device) {
    for (unsigned d = 0; d < 3; d++)
        if (grid->local[d] > device->info.max_local_size[d] ||
            (d != grid->cut && grid->groups[d] > device->info.max_groups[d]) ||
            (device->info.address_bits < 64 && grid->groups[d] * grid->local[d] > UINT32_MAX))
            return fail(SPW_ERROR_ARGUMENT, "dimension %u of the launch is too large for it", d);
    return SPW_OK;
}

static spw_status check_launch(const member *member, const launch *launch,
                               const program_facts *program) {
    uint64_t local_bytes = launch->shared_bytes, least;
    for (size_t i = 0; i < launch->argument_count; i++)
        if (launch->arguments[i].kind == SPW_PARAMETER_LOCAL)
            local_bytes = add_or_max(local_bytes, launch->arguments[i].bytes);
    for (const use *use = launch->uses; use < launch->uses + launch->use_count; use++)
        if (use->constant && use->array->bytes > member->facts.info.constant_bytes)
            return fail(SPW_ERROR_ARGUMENT, "%s is too large for its constant memory", use->name);
    spw_status status = check_grid(&launch->grid, &member->facts);
    if (!status)
        status = grid_check_program(&launch->grid, &member->facts, program, local_bytes);
    return status ? status : plan_check(launch, &member->stream->pool.limits, &least);
}

device_program *twins_program(member *member, const launch *launch) {
    spw_kernel *kernel = kernel_of(launch);
    if (member->index == LEAD)
        return launch->program;
    const program *program;
    if (!kernel->twins->has_program[member->index])
        return NULL;
    if (!description_program(&kernel->description, member->device, launch->grid.guarded,
                             &program) &&
        !check_launch(member, launch, &program->facts))
        return program->handle;
    leave_out(kernel, member);
    return NULL;
}
