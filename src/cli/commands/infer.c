/* `spillway infer` prints the declaration that each kernel's code gives. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "cli/commands/commands.h"
#include "cli/job/signals.h"
#include "cli/job/steps.h"
#include "cli/job/values.h"

/* ---- The context */

/* A kernel may be loaded twice, and would then repeat its notes. Each ends with a NUL in `user`. */
static void say_note_once(void *user, const char *message) {
    text *said = user;
    for (size_t at = 0; at < said->length; at += strlen(said->bytes + at) + 1)
        if (same_string(said->bytes + at, message))
            return;
    text_append(said, message, strlen(message) + 1);
    say_library_note(NULL, message);
}

static outcome has_cuda_device(bool *found) {
    spw_device_list *list = NULL;
    outcome result = check(spw_device_list_create(&list), NULL);
    *found = false;
    for (size_t i = 0; !result && spw_device_list_get(list, i); i++)
        *found |= starts_with(spw_device_list_get(list, i)->id, "cuda");
    spw_device_list_destroy(list);
    return result;
}

/* NVRTC needs no GPU, so without one a dry context compiles for a card that every NVRTC knows. */
static outcome open_context(const request *asked, text *notes, spw_context **context) {
    static const spw_device_info card = {.id = "cuda:0",
                                         .name = "a stand-in",
                                         .version = "compute capability 8.0",
                                         .global_bytes = 16 * GIB,
                                         .max_alloc_bytes = 16 * GIB,
                                         .max_group_size = 1024,
                                         .address_bits = 64,
                                         .max_local_size = {1024, 1024, 64},
                                         .max_groups = {INT32_MAX, UINT16_MAX, UINT16_MAX},
                                         .granule_bytes = 2 * MIB};
    const spw_options options = {.size = sizeof options,
                                 .device = asked->device,
                                 .user = notes,
                                 .note = asked->quiet ? NULL : say_note_once};
    bool has_device = true;
    outcome result = SUCCESS;
    if (!asked->device && (ends_with(asked->source, ".cu") || ends_with(asked->source, ".cuh")))
        result = has_cuda_device(&has_device);
    if (result || has_device)
        return result ? result : check(spw_context_create(&options, context), NULL);
    const spw_device_info *const recorded[] = {&card, NULL};
    const spw_dry_options dry = {sizeof dry, true, recorded, sizeof card};
    return check(spw_context_create_dry(&options, &dry, context), NULL);
}

/* ---- The kernels of a file */

/* The names follow each other, each with its NUL. */
static void keep_name(void *user, const char *name) {
    text_append(user, name, strlen(name) + 1);
}

/* If the file has several kernels, this lists those that can be loaded, and sets `skipped` to the
 * failure of any other. The list points into `names`. */
static outcome find_kernels(request *asked, spw_context *context, text *names, outcome *skipped) {
    spw_kernel_options options = job_kernel_options(asked, NULL);
    options.user = names;
    options.found = keep_name;
    spw_kernel *kernel = NULL;
    spw_status status = spw_kernel_load(context, asked->source, NULL, &options, &kernel);
    spw_kernel_destroy(kernel);
    if (names->failed)
        return say_no_memory();
    if (status != SPW_ERROR_ARGUMENT || strlen(text_string(names)) + 1 >= names->length)
        return signals_interrupted() ? INTERRUPTED : check(status, NULL);
    options.found = NULL;
    outcome result = SUCCESS;
    for (const char *name = names->bytes; !result && name < names->bytes + names->length;
         name += strlen(name) + 1) {
        kernel = NULL;
        status = spw_kernel_load(context, asked->source, name, &options, &kernel);
        spw_kernel_destroy(kernel);
        if (signals_interrupted())
            return INTERRUPTED;
        if (status)
            *skipped = check(status, name);
        else
            result = word_list_add(&asked->kernels, name);
    }
    return result || asked->kernels.count ? result : *skipped;
}

/* ---- Inferring */

static outcome bind_given_values(job *job, const job_kernel *kernel) {
    outcome result = SUCCESS;
    for (size_t i = 0; !result && i < kernel->signature->parameter_count; i++) {
        const spw_parameter *each = kernel->signature->parameters[i];
        if (each->kind != SPW_PARAMETER_ARRAY && job_find(job, kernel, each->name)->value)
            result = scalar_bind(job, kernel, each);
    }
    return result ? result : steps_bind_arrays(job, kernel);
}

static outcome print_declaration(job *job, const job_kernel *kernel, bool has_heading) {
    spw_launch_options options;
    const char *comment = NULL;
    outcome result = bind_given_values(job, kernel);
    if (!result)
        result = steps_read_options(job, kernel, &options);
    if (!result)
        result = check(spw_infer(kernel->handle, &options, &comment), NULL);
    if (!result && has_heading)
        (void)printf("%s// The kernel %s:\n", kernel == job->kernels ? "" : "\n",
                     kernel->signature->name);
    if (!result)
        (void)fputs(comment, stdout);
    return result ? result : flush_standard_output();
}

static outcome infer_all(request *asked, spw_context *context) {
    text names = {0};
    job job = {0};
    outcome skipped = SUCCESS;
    outcome result =
        asked->kernels.count ? SUCCESS : find_kernels(asked, context, &names, &skipped);
    if (!result)
        result = job_init(&job, asked, context);
    if (!result)
        result = arrays_open_all(&job);
    for (size_t i = 0; !result && i < job.kernel_count; i++)
        result = signals_interrupted()
                     ? INTERRUPTED
                     : print_declaration(&job, &job.kernels[i], job.kernel_count > 1 || skipped);
    job_free(&job);
    text_free(&names);
    return result ? result : skipped;
}

outcome command_infer(char **words) {
    request asked;
    text notes = {0};
    spw_context *context = NULL;
    outcome result = request_parse(FORM_INFER, words, &asked);
    if (!result && asked.help)
        result = request_print_help(FORM_INFER);
    if (!result && !asked.help)
        result = open_context(&asked, &notes, &context);
    if (context)
        result = infer_all(&asked, context);
    spw_context_destroy(context);
    text_free(&notes);
    request_free(&asked);
    return result;
}
