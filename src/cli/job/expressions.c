#include "cli/job/expressions.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "cli/job/arrays.h"
#include "cli/words.h"

static outcome value_of_scalar(const scope *where, const char *name, int64_t *value) {
    binding *found = job_find(where->job, where->stage, name);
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
    scope inner = {where->job, prefixed ? found->stage : where->stage, found->name};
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
static size_t element_bytes(const scope *where, const binding *array) {
    const char *name = parameter_name(array->name);
    const spw_parameter *own = where->stage ? stage_parameter(where->stage, name) : NULL;
    bool feeds_it = own && job_find(where->job, where->stage, name) == array;
    return (feeds_it ? own : array->parameter)->element_bytes;
}

static outcome measure(const scope *where, const binding *array, const char *attribute,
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

static outcome value_of_attribute(const scope *where, const binding *array, const char *attribute,
                                  int64_t *value) {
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
    const binding *array = job_find(where->job, where->stage, owner);
    free(owner);
    /* Otherwise it may be KERNEL.size, of a scalar that is called size. */
    return array && array->holder ? value_of_attribute(where, array, dot + 1, value)
                                  : value_of_scalar(where, name, value);
}

typedef struct evaluation {
    const scope *where;
    outcome lookup; /* a failure here has been explained, better than the library could */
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
