/* Contexts: creating and destroying them, opening their device, and timing their work. */
#include <stdlib.h>
#include <string.h>

#include "array/stores/stores.h"
#include "base/system.h"
#include "device/choose.h"
#include "runtime/team/team.h"

enum {
    MOST_REMEMBERED_NOTE_BYTES = 1 << 16
};

static void close_device(spw_context *self) {
    if (!self->device)
        return;
    team_destroy(self);
    stream_finish(&self->stream);
    self->device->hooks->close(self->device);
    self->device = NULL;
}

static spw_status start_device(spw_context *self, device *device, const device_list *peers) {
    const spw_options *options = &self->options;
    self->device = device;
    limits limits =
        budget_decide(device, options->memory, options->host_memory, &self->tier.budget);
    spw_status status =
        stream_init(&self->stream, device, limits, &self->report, context_proceed, self);
    if (!status)
        status = team_create(self, peers);
    if (status) {
        close_device(self);
        return status;
    }
    self->tier.device = device;
    host_tier_share_room(&self->tier);
    self->report.device = &device->facts.info;
    return SPW_OK;
}

static spw_status need_device(spw_context *self, language language) {
    const spw_options *options = &self->options;
    if (self->broken.status)
        return failure_repeat(&self->broken);
    if (self->device && self->device->hooks->language != language)
        return fail(SPW_ERROR_NO_DEVICE,
                    "%s (%s) does not run %s; choose a device that does, in a context of its own",
                    self->device->facts.info.id, self->device->facts.info.name,
                    language == LANGUAGE_CUDA ? "CUDA" : "OpenCL");
    if (self->device)
        return team_check_lead(self);
    device *device;
    device_list peers = {0};
    device_tracer tracer = {options->trace, options->user};
    spw_status status = self->dry.open_device
                            ? self->dry.open_device(self, language, &device)
                            : device_choose_several(options->device, language, tracer, &self->notes,
                                                    &device, &peers);
    if (!status)
        status = start_device(self, device, &peers);
    device_list_free(&peers);
    return status;
}

spw_status engine_device(spw_context *engine, language language, device **result) {
    spw_status status = need_device(engine, language);
    if (!status)
        *result = engine->device;
    return status;
}

spw_status context_need_any_device(spw_context *self) {
    if (self->device)
        return need_device(self, self->device->hooks->language);
    language language = LANGUAGE_OPENCL;
    spw_status status = device_best_language(self->options.device, &language);
    return status ? status : need_device(self, language);
}

static spw_status init(spw_context *self, const spw_options *options,
                       const foreign_context *adopted) {
    const backend *only = NULL;
    self->options = *options;
    self->options.device = NULL;
    self->notes = (notes){options->note, options->user};
    /* Pinned pages cannot be swapped, so the system keeps half. */
    self->tier = (host_tier){.budget = budget_for_arrays(options->host_memory),
                             .wrap_store = self->dry.wrap_store,
                             .pin_limit = system_available_memory() / 2};
    if (options->device && !(self->options.device = strdup(options->device)))
        return fail_no_memory();
    spw_status status = options->device ? device_choice_check(options->device, &only) : SPW_OK;
    if (!status)
        status = workers_create(&self->tier.workers);
    if (!status)
        status = chunk_cache_create(self->tier.budget, &self->tier.chunks);
    if (status)
        return status;
    if (!adopted)
        return only ? need_device(self, only->language) : SPW_OK;
    device *device;
    self->is_adopted = true;
    status = device_adopt(adopted, (device_tracer){options->trace, options->user}, &device);
    return status ? status : start_device(self, device, &(device_list){0});
}

spw_status context_create(const spw_options *given, const foreign_context *adopted,
                          dry_run_hooks dry, spw_context **context) {
    spw_context *self = calloc(1, sizeof *self);
    if (!self) {
        if (dry.destroy)
            dry.destroy(dry.user);
        return fail_no_memory();
    }
    self->dry = dry;
    spw_options options;
    spw_status status = context
                            ? options_read(given, &options, sizeof options)
                            : fail(SPW_ERROR_ARGUMENT, "a new context needs room for its handle");
    if (!status)
        status = init(self, &options, adopted);
    if (status)
        spw_context_destroy(self);
    else
        *context = self;
    return status;
}

spw_status engine_create(const spw_options *options, const foreign_context *adopted,
                         spw_context **engine) {
    return context_create(options, adopted, (dry_run_hooks){0}, engine);
}

spw_status spw_context_create(const spw_options *options, spw_context **context) {
    return engine_create(options, NULL, context);
}

void spw_context_destroy(spw_context *self) {
    if (!self)
        return;
    chain_clear(self);
    snapshots_clear(self);
    while (self->kernels)
        kernel_free(self->kernels);
    while (self->array_count)
        array_free(self->arrays[self->array_count - 1]);
    close_device(self);
    chunk_cache_destroy(self->tier.chunks);
    loaded_datasets_free(self->tier.datasets);
    workers_destroy(self->tier.workers);
    if (self->dry.destroy)
        self->dry.destroy(self->dry.user);
    failure_clear(&self->broken);
    text_free(&self->given_notes);
    context_free_pass_ends(self);
    free(self->arrays);
    free((char *)self->options.device);
    free(self);
}

const spw_report *spw_context_report(const spw_context *self) {
    return self ? &self->report : NULL;
}

spw_status spw_finish(spw_context *self) {
    if (!self)
        return fail(SPW_ERROR_ARGUMENT, "spw_finish needs a context");
    spw_status status = self->broken.status ? failure_repeat(&self->broken)
                                            : delegate_settle(self, NULL, SPW_ACCESS_READ);
    return status ? status : engine_run_until(self, engine_last_launch(self));
}

static void count_time(spw_context *self) {
    if (self->busy_since == 0)
        return;
    double now = system_seconds();
    self->report.seconds += now - self->busy_since;
    self->busy_since = now;
}

void context_begin_work(spw_context *self) {
    self->busy_since = system_seconds();
    host_tier_share_room(&self->tier);
    chunk_cache_wake(self->tier.chunks);
}

void context_end_work(spw_context *self) {
    chunk_cache_rest(self->tier.chunks);
    count_time(self);
    self->busy_since = 0;
}

void context_count_analysis(spw_context *self, double start) {
    double seconds = system_seconds() - start;
    self->report.seconds += self->busy_since > 0 ? 0 : seconds;
    self->report.planning_seconds += seconds;
}

spw_status context_note_once(spw_context *self) {
    text *given = &self->given_notes;
    const char *message = current_message();
    /* Each of the notes ends with a NUL. */
    for (size_t at = 0; at < given->length; at += strlen(given->bytes + at) + 1)
        if (same_string(given->bytes + at, message))
            return SPW_OK;
    if (given->length > MOST_REMEMBERED_NOTE_BYTES || given->failed)
        text_free(given);
    text_append(given, message, strlen(message) + 1);
    note(&self->notes, "%s", message);
    return text_status(given);
}

spw_status context_proceed(void *context) {
    spw_context *self = context;
    count_time(self);
    bool stops =
        self->is_stop_deferred ||
        (self->options.progress && !self->options.progress(self->options.user, &self->report));
    self->is_stop_deferred = stops && self->defers_stop;
    return stops && !self->defers_stop
               ? fail(SPW_ERROR_CANCELLED, "stopped at the caller's request")
               : SPW_OK;
}
