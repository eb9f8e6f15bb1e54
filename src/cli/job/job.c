#include "cli/job/job.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "cli/job/signals.h"

const char *parameter_name(const char *name) {
    const char *dot = strchr(name, '.');
    return dot ? dot + 1 : name;
}

const spw_parameter *kernel_parameter(const job_kernel *self, const char *name) {
    for (size_t i = 0; i < self->signature->parameter_count; i++)
        if (same_string(self->signature->parameters[i]->name, name))
            return self->signature->parameters[i];
    return NULL;
}

/* Whether `name` is KERNEL or KERNEL.NAME for this kernel. */
static bool has_prefix_of(const char *name, const job_kernel *kernel) {
    const char *rest = after_prefix(name, kernel->signature->name);
    return rest && (!*rest || *rest == '.');
}

static const job_kernel *kernel_of_prefix(const job *self, const char *name) {
    for (size_t i = 0; i < self->kernel_count; i++)
        if (has_prefix_of(name, &self->kernels[i]))
            return &self->kernels[i];
    return NULL;
}

static job_binding *find_in_scope(const job *self, const job_kernel *scope, const char *name) {
    job_binding *shared = NULL;
    for (size_t i = 0; i < self->binding_count; i++) {
        job_binding *each = &self->bindings[i];
        if (same_string(each->name, name))
            shared = each;
        else if (scope && has_prefix_of(each->name, scope) &&
                 same_string(parameter_name(each->name), name))
            return each;
    }
    return shared;
}

/* A name that only one kernel binds needs no prefix elsewhere. */
static job_binding *find_only(const job *self, const char *name) {
    job_binding *found = NULL;
    for (size_t i = 0; i < self->binding_count; i++) {
        if (!same_string(parameter_name(self->bindings[i].name), name))
            continue;
        if (found)
            return NULL;
        found = &self->bindings[i];
    }
    return found;
}

job_binding *job_find(const job *self, const job_kernel *scope, const char *name) {
    if (strchr(name, '.')) {
        scope = kernel_of_prefix(self, name);
        name = parameter_name(name);
        return scope && kernel_parameter(scope, name) ? find_in_scope(self, scope, name) : NULL;
    }
    job_binding *found = find_in_scope(self, scope, name);
    return found ? found : find_only(self, name);
}

/* Follows an error message with the kernels' signatures, and passes the failure on. */
static outcome with_parameters(const job *self, outcome failure) {
    for (size_t i = 0; i < self->kernel_count; i++) {
        const spw_signature *signature = self->kernels[i].signature;
        (void)fprintf(stderr, "  %s(", signature->name);
        for (size_t k = 0; k < signature->parameter_count; k++) {
            const spw_parameter *each = signature->parameters[k];
            (void)fprintf(stderr, "%s%s%s %s%s", k ? ", " : "",
                          each->kind == SPW_PARAMETER_LOCAL ? "local " : "", each->type_name,
                          each->kind == SPW_PARAMETER_SCALAR ? "" : "*", each->name);
        }
        (void)fputs(")\n", stderr);
    }
    return failure;
}

outcome job_find_array(const job *self, const job_kernel *scope, const char *name,
                       const char *subject, job_binding **found) {
    *found = job_find(self, scope, name);
    if (*found && (*found)->parameter->kind == SPW_PARAMETER_ARRAY)
        return SUCCESS;
    say("error: %s: '%s' names no array%s", subject, name,
        self->kernel_count > 1 ? ", or several: then write KERNEL.NAME" : "");
    return with_parameters(self, WRONG_COMMAND);
}

/* An empty declaration keeps `infer` from reading the kernel's comment, which may be faulty. */
spw_kernel_options job_kernel_options(const request *asked, const char *name) {
    return (spw_kernel_options){
        .size = sizeof(spw_kernel_options),
        .access = asked->form == FORM_INFER ? "" : value_for_kernel(&asked->access, name),
        .defines = asked->defines.items,
        .include_dirs = asked->include_dirs.items,
        .compiler_flags = asked->compiler_flags,
        .trust = asked->trust};
}

static void list_source(void *user, const char *path, const char *text) {
    job *self = user;
    job_source added = {.hash = hash_bytes(strlen(text), text, strlen(text))};
    if (self->source_count)
        copy_string(added.name, sizeof added.name, basename(path));
    self->lacks_sources |= !APPEND(self->sources, self->source_count, self->source_capacity, added);
}

static outcome load_kernels(job *self) {
    const request *asked = self->request;
    self->kernel_count = asked->kernels.count ? asked->kernels.count : 1;
    self->kernels = calloc(self->kernel_count, sizeof *self->kernels);
    outcome result = self->kernels ? SUCCESS : say_no_memory();
    for (size_t i = 0; !result && i < self->kernel_count; i++) {
        const char *name = asked->kernels.count ? asked->kernels.items[i] : NULL;
        job_kernel *loaded = &self->kernels[i];
        spw_kernel_options options = job_kernel_options(asked, name);
        /* All kernels come from one file. */
        options.read = asked->checkpoint && i == 0 ? list_source : NULL;
        options.user = self;
        spw_status status =
            spw_kernel_load(self->context, asked->source, name, &options, &loaded->handle);
        /* Ctrl-C also ends the programs that a driver starts, which looks like a compile error. */
        result = signals_interrupted() ? INTERRUPTED : check(status, NULL);
        if (!result)
            loaded->signature = spw_kernel_signature(loaded->handle);
    }
    return !result && self->lacks_sources ? say_no_memory() : result;
}

static outcome check_option_prefixes(const job *self) {
    const request *asked = self->request;
    const pair_list *lists[] = {&asked->access, &asked->global, &asked->local, &asked->shared};
    for (size_t i = 0; i < COUNT_OF(lists); i++)
        for (size_t k = 0; k < lists[i]->count; k++) {
            const pair *each = &lists[i]->items[k];
            if (each->name && !kernel_of_prefix(self, each->name))
                return with_parameters(
                    self, say_error(WRONG_COMMAND, "%s:%s: %s is not among the kernels that run",
                                    each->name, each->value, each->name));
        }
    return SUCCESS;
}

static outcome match_parameter(job *self, const job_kernel *owner, const spw_parameter *parameter) {
    job_binding *found = find_in_scope(self, owner, parameter->name);
    if (!found) {
        found = &self->bindings[self->binding_count++];
        *found = (job_binding){.name = parameter->name};
    }
    if (!found->parameter) {
        found->kernel = owner;
        found->parameter = parameter;
    } else if (found->parameter->kind != parameter->kind &&
               (found->value || self->request->form != FORM_INFER)) {
        const char *first = found->kernel->signature->name, *second = owner->signature->name;
        return with_parameters(
            self, say_error(WRONG_COMMAND,
                            "%s is of one kind in %s and of another in %s; bind it as %s.%s",
                            parameter->name, first, second, second, parameter->name));
    }
    return SUCCESS;
}

/* Makes a binding of each NAME=VALUE, and one for each parameter that is left without. */
static outcome match_parameters(job *self) {
    const pair_list *given = &self->request->bindings;
    size_t most = given->count + 1;
    for (size_t i = 0; i < self->kernel_count; i++)
        most += self->kernels[i].signature->parameter_count;
    self->bindings = calloc(most, sizeof *self->bindings);
    if (!self->bindings)
        return say_no_memory();
    for (size_t i = 0; i < given->count; i++)
        self->bindings[i] =
            (job_binding){.name = given->items[i].name, .value = given->items[i].value};
    self->binding_count = given->count;
    outcome result = SUCCESS;
    for (const job_kernel *each = self->kernels; each < self->kernels + self->kernel_count; each++)
        for (size_t i = 0; !result && i < each->signature->parameter_count; i++)
            result = match_parameter(self, each, each->signature->parameters[i]);
    return result;
}

static outcome check_used(const job *self, const job_binding *checked) {
    if (checked->parameter)
        return SUCCESS;
    const char *name = checked->name, *dot = strchr(name, '.');
    if (dot && !kernel_of_prefix(self, name))
        say("error: %s: %.*s is not among the kernels that run", name, (int)(dot - name), name);
    else
        say("error: %s=%s is taken by no parameter", name, checked->value);
    return with_parameters(self, WRONG_COMMAND);
}

static outcome check_bound(const job *self, const job_binding *checked) {
    const spw_parameter *parameter = checked->parameter;
    bool is_array = parameter->kind == SPW_PARAMETER_ARRAY;
    if (checked->value || parameter->optional || (is_array && parameter->written) ||
        self->request->form == FORM_INFER)
        return SUCCESS;
    const char *example = parameter->kind == SPW_PARAMETER_LOCAL ? "local:ELEMENTS"
                          : !is_array                            ? "NUMBER"
                                                                 : "FILE.npy";
    return with_parameters(self, say_error(WRONG_COMMAND, "%s is not bound; add %s=%s",
                                           checked->name, checked->name, example));
}

static outcome resolve_alias(const job *self, job_binding *alias) {
    job_binding *at = alias;
    for (size_t hops = 0; at->value && at->value[0] == '@'; hops++) {
        if (hops == self->binding_count)
            return say_error(WRONG_COMMAND,
                             "%s=%s: the aliases form a circle; bind one to an array", alias->name,
                             alias->value);
        outcome result = job_find_array(self, at->kernel, at->value + 1, at->name, &at);
        if (result)
            return result;
    }
    alias->holder = at;
    return SUCCESS;
}

outcome job_init(job *self, const request *request, spw_context *context) {
    *self = (job){.request = request, .context = context};
    outcome result = load_kernels(self);
    if (!result)
        result = check_option_prefixes(self);
    if (!result)
        result = match_parameters(self);
    /* A misspelt name also leaves a parameter unbound, and the misspelling is the better message.
     */
    for (size_t i = 0; !result && i < self->binding_count; i++)
        result = check_used(self, &self->bindings[i]);
    for (size_t i = 0; !result && i < self->binding_count; i++)
        result = check_bound(self, &self->bindings[i]);
    for (size_t i = 0; !result && i < self->binding_count; i++)
        if (self->bindings[i].parameter->kind == SPW_PARAMETER_ARRAY)
            result = resolve_alias(self, &self->bindings[i]);
    return result;
}

outcome job_add_to_snapshot(job *self, const spw_output *file, spw_snapshot **snapshot) {
    const spw_report *report = spw_context_report(self->context);
    const uint64_t launches = report->launches_recorded;
    outcome result = check(
        *snapshot ? spw_snapshot_add(*snapshot, file) : spw_snapshot_create(file, snapshot), NULL);
    self->snapshot_launches += report->launches_recorded - launches;
    if (report->launches_recorded > launches)
        progress_add_launch();
    return result;
}

uint64_t job_launches(const job *self) {
    return spw_context_report(self->context)->launches_recorded - self->snapshot_launches;
}

bool job_streams(const job *self) {
    uint64_t bytes = 0, budget = 0;
    bool has_run = false;
    for (size_t i = 0; i < self->binding_count; i++) {
        const spw_array_info *info = spw_array_description(self->bindings[i].created);
        if (!info)
            continue;
        if (info->place == SPW_PLACE_STREAMED)
            return true;
        has_run |= info->place != SPW_PLACE_UNUSED;
        bytes = add_or_max(bytes, info->bytes);
    }
    const spw_device_report *each;
    for (size_t i = 0; (each = spw_context_device_report(self->context, i)); i++)
        budget = add_or_max(budget, each->budget_bytes);
    return !has_run && bytes > budget;
}

void job_free(job *self) {
    free(self->sources);
    free(self->kernels);
    free(self->bindings);
    *self = (job){0};
}
