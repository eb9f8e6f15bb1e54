/* A kernel as compiled for each of the other members. */
#include <stdlib.h>
#include <string.h>

#include "launch/grid.h"
#include "runtime/team/members.h"
#include "source/style.h"

static bool same_parameter(const parameter *a, const parameter *b) {
    return a->info.kind == b->info.kind && a->info.type == b->info.type &&
           a->info.element_bytes == b->info.element_bytes && a->is_constant == b->is_constant &&
           !strcmp(a->info.name, b->info.name);
}

static bool same_clause(const clause *a, const clause *b) {
    return a->mode == b->mode && a->parameter == b->parameter && a->whole == b->whole &&
           (a->whole || !strcmp(a->text, b->text));
}

static bool same_declaration(const declaration *a, const declaration *b) {
    if (a->count != b->count || a->macro_count != b->macro_count ||
        a->has_extent != b->has_extent || a->extent != b->extent || a->wraps != b->wraps)
        return false;
    for (size_t i = 0; i < a->count; i++)
        if (!same_clause(&a->clauses[i], &b->clauses[i]))
            return false;
    return true;
}

/* Each compiler has macros of its own, so one source can mean different things. */
static bool mean_the_same(const kernel *a, const kernel *b) {
    if (a->signature.count != b->signature.count || a->traits.prints != b->traits.prints ||
        !a->traits.uses_groups != !b->traits.uses_groups ||
        !same_declaration(&a->declaration, &b->declaration))
        return false;
    for (size_t i = 0; i < a->signature.count; i++)
        if (!same_parameter(&a->signature.parameters[i], &b->signature.parameters[i]))
            return false;
    for (size_t i = 0; i < a->declaration.macro_count; i++)
        if (a->macro_values[i] != b->macro_values[i])
            return false;
    return !memcmp(a->programs[0].facts.fixed_local, b->programs[0].facts.fixed_local,
                   sizeof a->programs[0].facts.fixed_local);
}

static void leave_out(spw_kernel *kernel, const member *member) {
    if (!kernel->twins->noted[member->index])
        note(&kernel->context->notes, "%s takes no part in %s: %s", member->facts.info.id,
             kernel->signature.name, current_message());
    kernel->twins->noted[member->index] = true;
}

static void free_twin(kernel **twin) {
    if (*twin)
        kernel_finish(*twin);
    free(*twin);
    *twin = NULL;
}

static spw_status compile_twin(kernel *twin, const member *member, const char *path,
                               const char *name, spw_kernel_options options) {
    text styled = {0};
    if (options.source) {
        style_apply(style_for(&member->facts.info), options.source, &styled);
        options.source = text_string(&styled);
    }
    compiler compiler = {member->device, &member->team->context->report};
    spw_status status = text_status(&styled);
    if (!status)
        status = kernel_init(twin, compiler, path, name, &options);
    text_free(&styled);
    return status;
}

static spw_status compile_twins(spw_kernel *self, const char *path, const char *name,
                                const spw_kernel_options *options) {
    team *team = self->context->team;
    self->twins->compiled = true;
    for (member *member = team->members + 1; member < team->members + team->count; member++) {
        kernel **twin = &self->twins->kernels[member->index];
        if (!member_is_working(member))
            continue;
        if (!(*twin = calloc(1, sizeof **twin)))
            return fail_no_memory();
        spw_status status = compile_twin(*twin, member, path, name, *options);
        if (!status && !mean_the_same(&self->kernel, *twin))
            status = fail(SPW_ERROR_SOURCE, "its compiler sees other parameters or declarations");
        if (status) {
            leave_out(self, member);
            free_twin(twin);
        }
    }
    return SPW_OK;
}

spw_status team_adopt_kernel(spw_kernel *kernel, const char *path, const char *name,
                             const spw_kernel_options *options) {
    const team *team = kernel->context->team;
    if (!team)
        return SPW_OK;
    if (!(kernel->twins = calloc(1, sizeof *kernel->twins)))
        return fail_no_memory();
    return team->is_chosen ? compile_twins(kernel, path, name, options) : SPW_OK;
}

spw_status twins_compile_generated(spw_kernel *kernel) {
    const source *source = &kernel->kernel.source;
    spw_kernel_options options = {sizeof options, kernel->generated.bytes,
                                  .compiler_flags = source->flags};
    return compile_twins(kernel, source->files[SOURCE_MAIN].path, NULL, &options);
}

void team_release_kernel(spw_kernel *kernel) {
    for (size_t i = 0; kernel->twins && i < MOST_DEVICES_TOGETHER; i++)
        free_twin(&kernel->twins->kernels[i]);
    free(kernel->twins);
}

static spw_status check_grid(const grid *grid, const device_facts *device) {
    for (unsigned d = 0; d < 3; d++)
        if (grid->local[d] > device->max_local[d] ||
            (d != grid->cut && grid->groups[d] > device->max_groups[d]) ||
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
    struct kernel *twin = kernel->twins->kernels[member->index];
    const program *program;
    if (!twin)
        return NULL;
    if (!kernel_program(twin, launch->grid.guarded, &program) &&
        !check_launch(member, launch, &program->facts))
        return program->handle;
    leave_out(kernel, member);
    return NULL;
}
