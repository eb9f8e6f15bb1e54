#include "cli/job/arrays.h"

#include <stdlib.h>

#include "base/formats.h"
#include "cli/job/expressions.h"
#include "cli/words.h"

const char *file_of_value(const char *value, spw_format *format) {
    const char *raw = after_prefix(value, "raw:");
    *format = raw ? SPW_FORMAT_RAW : SPW_FORMAT_BY_NAME;
    return raw ? raw : value;
}

bool names_a_file(const char *value) {
    file_kind kind = format_of_name(value).kind;
    return after_prefix(value, "raw:") || kind == FILE_NPY || kind == FILE_RAW;
}

outcome array_load(const job *job, const binding *source, spw_array **array) {
    spw_load_options options = {.size = sizeof options,
                                .type = source->parameter->type,
                                .cast = job->request->cast,
                                .convert_on_demand = job->request->mpi};
    const char *path = file_of_value(source->value, &options.format);
    return check(spw_array_load(job->context, path, &options, array), source->name);
}

/* The shape counts the parameter's elements, so a vector or a struct adds a last axis. */
static outcome create_zeros(job *job, binding *self, const char *lengths) {
    const spw_parameter *parameter = self->parameter;
    uint64_t shape[SPW_MAX_RANK];
    size_t rank = 0, inner_axes = parameter->width > 1;
    outcome result = evaluate_counts(&(scope){job, self->stage, self->name}, lengths, 0,
                                     SPW_MAX_RANK - inner_axes, shape, &rank);
    if (result)
        return result;
    if (inner_axes)
        shape[rank++] = parameter->width;
    return check(spw_array_create(job->context, parameter->type, rank, shape, &self->created),
                 self->name);
}

static bool is_number(const char *value) {
    char *end;
    (void)strtod(value, &end);
    return !*end;
}

static outcome create_from_value(job *job, binding *self) {
    const char *lengths = after_prefix(self->value, "zeros:");
    if (lengths)
        return create_zeros(job, self, lengths);
    if (is_number(self->value) || after_prefix(self->value, "local:"))
        return say_error(WRONG_COMMAND,
                         "%s=%s: %s is an array; give it FILE.npy, raw:FILE, zeros:LENGTH or @NAME",
                         self->name, self->value, self->name);
    return array_load(job, self, &self->created);
}

outcome array_open(job *job, binding *holder) {
    if (holder->held || !holder->value)
        return SUCCESS;
    if (holder->resolving)
        return say_error(WRONG_COMMAND, "%s=%s: the size of %s depends on itself", holder->name,
                         holder->value, holder->name);
    holder->resolving = true;
    outcome result = create_from_value(job, holder);
    holder->resolving = false;
    holder->held = holder->created;
    return result;
}

outcome arrays_open_all(job *job) {
    outcome result = SUCCESS;
    for (size_t i = 0; !result && i < job->binding_count; i++)
        if (job->bindings[i].holder)
            result = array_open(job, job->bindings[i].holder);
    return result;
}
