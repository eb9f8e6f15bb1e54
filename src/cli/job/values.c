#include "cli/job/values.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "base/formats.h"

/* ---- Arrays ---------------------------------------------------------------------------------- */

const char *file_of_value(const char *value, spw_format *format) {
    const char *raw = after_prefix(value, "raw:");
    *format = raw ? SPW_FORMAT_RAW : SPW_FORMAT_BY_NAME;
    return raw ? raw : value;
}

bool names_a_file(const char *value) {
    file_kind kind = format_of_name(value).kind;
    return after_prefix(value, "raw:") || kind == FILE_NPY || kind == FILE_RAW;
}

outcome array_load(const job *job, const job_binding *source, spw_array **array) {
    spw_load_options options = {.size = sizeof options,
                                .type = source->parameter->type,
                                .cast = job->request->cast,
                                .convert_on_demand = job->request->mpi};
    const char *path = file_of_value(source->value, &options.format);
    return check(spw_array_load(job->context, path, &options, array), source->name);
}

/* The shape counts the parameter's elements, so a vector or a struct adds a last axis. */
static outcome create_zeros(job *job, job_binding *self, const char *lengths) {
    const spw_parameter *parameter = self->parameter;
    uint64_t shape[SPW_MAX_RANK];
    size_t rank = 0, inner_axes = parameter->width > 1;
    outcome result = evaluate_counts(&(scope){job, self->kernel, self->name}, lengths, 0,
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

static outcome create_from_value(job *job, job_binding *self) {
    const char *lengths = after_prefix(self->value, "zeros:");
    if (lengths)
        return create_zeros(job, self, lengths);
    if (is_number(self->value) || after_prefix(self->value, "local:"))
        return say_error(WRONG_COMMAND,
                         "%s=%s: %s is an array; give it FILE.npy, raw:FILE, zeros:LENGTH or @NAME",
                         self->name, self->value, self->name);
    return array_load(job, self, &self->created);
}

/* Gives the holder its array, unless that has happened or the holder is unbound. */
static outcome array_open(job *job, job_binding *holder) {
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

/* ---- Integer expressions --------------------------------------------------------------------- */

static outcome value_of_scalar(const scope *where, const char *name, int64_t *value) {
    job_binding *found = job_find(where->job, where->kernel, name);
    if (!found)
        return say_error(WRONG_COMMAND,
                         "%s: '%s' has no value; an expression takes integers, integer arguments, "
                         "@step, and an array's .size, .count and .shapeN",
                         where->subject, name);
    if (found->parameter->kind != SPW_PARAMETER_SCALAR)
        return say_error(WRONG_COMMAND, "%s: %s is no number; an array's length is %s.size",
                         where->subject, name, name);
    if (!found->value)
        return say_error(WRONG_COMMAND, "%s: %s has only its initialiser; bind it to use it here",
                         where->subject, name);
    if (found->resolving)
        return say_error(WRONG_COMMAND, "%s: the value of %s depends on itself", where->subject,
                         name);
    bool prefixed = found->name != parameter_name(found->name);
    scope inner = {where->job, prefixed ? found->kernel : where->kernel, found->name};
    found->resolving = true;
    outcome result = evaluate(&inner, found->value, value, NULL);
    found->resolving = false;
    return result;
}

static bool is_attribute(const char *word) {
    const char *axis = after_prefix(word, "shape");
    return same_string(word, "size") || same_string(word, "count") ||
           (axis && *axis && !axis[strspn(axis, DIGITS)]);
}

/* Kernels that share an array may see it through pointers of different types. */
static size_t element_bytes(const scope *where, const job_binding *array) {
    const char *name = parameter_name(array->name);
    const spw_parameter *own = where->kernel ? kernel_parameter(where->kernel, name) : NULL;
    bool feeds_it = own && job_find(where->job, where->kernel, name) == array;
    return (feeds_it ? own : array->parameter)->element_bytes;
}

static outcome measure(const scope *where, const job_binding *array, const char *attribute,
                       uint64_t *figure) {
    const spw_array_info *info = spw_array_description(array->holder->held);
    const char *digits = after_prefix(attribute, "shape");
    if (!digits) {
        *figure = same_string(attribute, "size") ? info->items
                                                 : info->bytes / element_bytes(where, array);
        return SUCCESS;
    }
    unsigned long axis = strtoul(digits, NULL, 10);
    if (axis >= info->rank)
        return say_error(WRONG_COMMAND, "%s: %s has no %s: its rank is %zu, and axes count from 0",
                         where->subject, array->name, attribute, info->rank);
    *figure = info->shape[axis];
    return SUCCESS;
}

static outcome value_of_attribute(const scope *where, const job_binding *array,
                                  const char *attribute, int64_t *value) {
    outcome result = array_open(where->job, array->holder);
    if (result)
        return result;
    if (!array->holder->held)
        return say_error(WRONG_COMMAND,
                         "%s: %s is not bound, so it has no %s yet; measure an input, or add "
                         "%s=zeros:LENGTH",
                         where->subject, array->name, attribute, array->holder->name);
    uint64_t figure = 0;
    result = measure(where, array, attribute, &figure);
    if (!result && figure > INT64_MAX)
        return say_error(WRONG_COMMAND, "%s: %s.%s overflows 64 bits", where->subject, array->name,
                         attribute);
    *value = (int64_t)figure;
    return result;
}

static outcome value_of_name(const scope *where, const char *name, int64_t *value) {
    if (same_string(name, "@step")) {
        *value = (int64_t)where->job->step;
        return SUCCESS;
    }
    const char *dot = strrchr(name, '.');
    if (!dot || !is_attribute(dot + 1))
        return value_of_scalar(where, name, value);
    char *owner = strndup(name, (size_t)(dot - name));
    if (!owner)
        return say_no_memory();
    const job_binding *array = job_find(where->job, where->kernel, owner);
    free(owner);
    /* If the owner is no array, the name may be KERNEL.size, for a scalar that is called size. */
    return array && array->holder ? value_of_attribute(where, array, dot + 1, value)
                                  : value_of_scalar(where, name, value);
}

typedef struct evaluation {
    const scope *where;
    outcome lookup; /* a failed lookup has printed a better reason than the library could give */
} evaluation;

static bool look_up(void *user, const char *name, int64_t *value) {
    evaluation *self = user;
    self->lookup = value_of_name(self->where, name, value);
    return self->lookup == SUCCESS;
}

outcome evaluate(const scope *where, const char *expression, int64_t *value, bool *rounded) {
    evaluation state = {where, SUCCESS};
    spw_status status = spw_evaluate(expression, look_up, &state, value, rounded);
    return state.lookup ? state.lookup : check(status, where->subject);
}

outcome evaluate_count(const scope *where, const char *expression, int64_t least, uint64_t *value) {
    int64_t found = 0;
    outcome result = evaluate(where, expression, &found, NULL);
    if (result)
        return result;
    if (found < least)
        return say_error(WRONG_COMMAND, "%s: expected at least %" PRId64 ", but '%s' is %" PRId64,
                         where->subject, least, expression, found);
    *value = (uint64_t)found;
    return SUCCESS;
}

size_t count_fields(const char *list) {
    size_t count = 1;
    for (; *list; list++)
        count += *list == ',';
    return count;
}

outcome evaluate_counts(const scope *where, const char *list, int64_t least, size_t most,
                        uint64_t *values, size_t *count) {
    if (count_fields(list) > most)
        return say_error(WRONG_COMMAND, "%s: '%s' has more than %zu numbers", where->subject, list,
                         most);
    char *fields = strdup(list);
    outcome result = fields ? SUCCESS : say_no_memory();
    *count = 0;
    for (char *rest = fields; !result && rest; ++*count)
        result = evaluate_count(where, strsep(&rest, ","), least, &values[*count]);
    free(fields);
    return result;
}
