/* Making a dry context, and finding its device. */
#include "runtime/dry_run.h"

#include <stdlib.h>
#include <string.h>

#include "base/settings.h"
#include "device/choose.h"
#include "device/dry/dry.h"

void dry_run_destroy(dry_run *self) {
    if (!self)
        return;
    for (size_t i = 0; i < self->plan.kernel_count; i++) {
        free((char *)self->kernels[i]->name);
        free(self->kernels[i]);
    }
    free(self->kernels);
    device_list_free(&self->recorded);
    free(self);
}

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
    memcpy(facts.max_local, info->max_local_size, sizeof facts.max_local);
    memcpy(facts.max_groups, info->max_groups, sizeof facts.max_groups);
    facts.granule = info->granule_bytes;
    facts.uses_host_memory = info->uses_host_memory;
    spw_status status = device_list_add(list, &facts);
    /* It keeps the id that it had on its own machine. */
    if (!status)
        list->items[list->count - 1] = facts;
    return status;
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
        return context_create(options, self, context);
    dry_run_destroy(self);
    return status;
}

static spw_status pick_recorded(const spw_context *context, language language,
                                device_facts *picked) {
    const device_list *all = &context->dry->recorded;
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
    context->dry->knows_programs = status == SPW_OK;
    if (status == SPW_ERROR_NO_DEVICE && language == LANGUAGE_CUDA)
        status = cuda_open_compiler_only(&facts, &compiler);
    if (status)
        return fail(status, "planning for a recorded device needs a compiler on this machine: %s",
                    current_message());
    return dry_device_open(compiler, &facts, opened);
}

spw_status dry_run_open(spw_context *context, language language, device **opened) {
    if (context->dry->is_recorded)
        return open_recorded(context, language, opened);
    device *real;
    spw_status status = device_choose(context->options.device, language, (device_tracer){0},
                                      &context->notes, &real);
    if (!status)
        status = dry_device_open(real, NULL, opened);
    if (status)
        return status;
    context->dry->knows_programs = true;
    status = sample_speeds(real, &(*opened)->timeline->speeds);
    if (status)
        (*opened)->hooks->close(*opened);
    return status;
}

device *dry_run_compiler(const spw_context *context) {
    return ((dry_device *)context->device)->real;
}
