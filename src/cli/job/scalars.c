#include "cli/job/scalars.h"

#include <ctype.h>
#include <errno.h>
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "cli/job/numbers.h"
#include "cli/job/values.h"

static outcome fail_to_fit(const scope *where, const spw_parameter *parameter, const char *value) {
    return say_error(WRONG_COMMAND, "%s: %s does not fit the type %s; widen the parameter's type",
                     where->subject, value, parameter->type_name);
}

/* Reads a literal as C writes it. `too_large` tells an overflow from a spelt-out infinity. */
static bool read_real(const char *word, spw_type type, double *value, bool *too_large) {
    char *end;
    errno = 0;
    *value = type == SPW_TYPE_FLOAT32 ? strtof(word, &end) : strtod(word, &end);
    *too_large = errno == ERANGE && isinf(*value);
    return end > word && (!*end || (same_string(end, "f") && !isalpha((unsigned char)end[-1])));
}

static outcome store_component(const scope *where, const spw_parameter *parameter, const char *word,
                               void *to) {
    spw_type type = parameter->type;
    number value = {.kind = NUMBER_REAL};
    bool too_large, rounded = false;
    if (is_real_type(type) && read_real(word, type, &value.as_real, &too_large))
        return !too_large && number_store(value, type, to) ? SUCCESS
                                                           : fail_to_fit(where, parameter, word);
    if (same_string(word, "true") || same_string(word, "false")) {
        value = (number){NUMBER_UNSIGNED, .as_unsigned = same_string(word, "true")};
    } else if (!parse_integer(word, &value)) {
        value.kind = NUMBER_SIGNED;
        outcome result = evaluate(where, word, &value.as_signed, &rounded);
        if (result)
            return result;
    }
    if (rounded && is_real_type(type))
        return say_error(WRONG_COMMAND,
                         "%s: '%s' would be floored to %" PRId64
                         ", since expressions are of integers; "
                         "write the fraction as a decimal number",
                         where->subject, word, value.as_signed);
    if (number_store(value, type, to))
        return SUCCESS;
    spw_type shown_as = value.kind == NUMBER_SIGNED ? SPW_TYPE_INT64 : SPW_TYPE_UINT64;
    return fail_to_fit(where, parameter, number_phrase(shown_as, &value.as_unsigned).text);
}

/* OpenCL's vectors of three components have room for four. Behind a typedef, the type's name does
 * not tell which of the two a parameter is, so either count is accepted. */
static bool fills_vector(const spw_parameter *parameter, size_t count) {
    if (parameter->width != 4 || ends_with(parameter->type_name, "]"))
        return count == parameter->width;
    return count == 3 ? !ends_with(parameter->type_name, "4")
                      : count == 4 && !ends_with(parameter->type_name, "3");
}

static outcome store_components(const scope *where, const spw_parameter *parameter,
                                const char *list, char *to) {
    size_t count = count_fields(list), bytes = type_bytes(parameter->type);
    if (count > 1 && !fills_vector(parameter, count))
        return say_error(WRONG_COMMAND, "%s: '%s' has %zu numbers, which do not make one %s",
                         where->subject, list, count, parameter->type_name);
    char *fields = strdup(list), *rest = fields;
    outcome result = fields ? SUCCESS : say_no_memory();
    for (size_t i = 0; !result && i < count; i++)
        result = store_component(where, parameter, strsep(&rest, ","), to + i * bytes);
    free(fields);
    for (size_t i = 1; count == 1 && i < parameter->width; i++)
        memcpy(to + i * bytes, to, bytes);
    return result;
}

static outcome bind_numbers(const scope *where, const spw_parameter *parameter, const char *value) {
    if (names_a_file(value) || strchr(value, ':'))
        return say_error(WRONG_COMMAND, "%s=%s: %s is a scalar of type %s; give it a number",
                         where->subject, value, parameter->name, parameter->type_name);
    char *bytes = calloc(parameter->element_bytes, 1);
    outcome result = bytes ? store_components(where, parameter, value, bytes) : say_no_memory();
    if (!result)
        result = check(
            spw_bind_bytes(where->kernel->handle, parameter->name, bytes, parameter->element_bytes),
            where->subject);
    free(bytes);
    return result;
}

static outcome bind_contents(const scope *where, const spw_parameter *parameter, spw_array *file) {
    const spw_array_info *info = spw_array_description(file);
    uint64_t bytes = info->bytes;
    if (parameter->type != SPW_TYPE_STRUCT && info->type != parameter->type)
        return say_error(WRONG_COMMAND, "%s: the file holds %s, but %s needs %s; add --cast",
                         where->subject, spw_type_name(info->type), parameter->type_name,
                         spw_type_name(parameter->type));
    if (bytes != parameter->element_bytes)
        return say_error(WRONG_COMMAND,
                         "%s: the file holds %" PRIu64 " bytes, but one %s takes %zu",
                         where->subject, bytes, parameter->type_name, parameter->element_bytes);
    void *data = NULL;
    outcome result = check(spw_array_acquire(file, SPW_ACCESS_READ, &data), where->subject);
    if (result)
        return result;
    result =
        check(spw_bind_bytes(where->kernel->handle, parameter->name, data, bytes), where->subject);
    spw_status released = spw_array_release(file);
    return result ? result : check(released, where->subject);
}

static outcome bind_file(const scope *where, const spw_parameter *parameter, const char *value) {
    if (!names_a_file(value))
        return say_error(WRONG_COMMAND,
                         "%s=%s: %s is a struct; give it a .npy or .bin file of one %s",
                         where->subject, value, parameter->name, parameter->type_name);
    job_binding source = {.name = where->subject, .value = value, .parameter = parameter};
    spw_array *file = NULL;
    outcome result = array_load(where->job, &source, &file);
    if (!result)
        result = bind_contents(where, parameter, file);
    spw_status destroyed = spw_array_destroy(file);
    return result ? result : check(destroyed, where->subject);
}

static outcome bind_local(const scope *where, const spw_parameter *parameter, const char *value) {
    const char *expression = after_prefix(value, "local:");
    if (!expression)
        return say_error(WRONG_COMMAND, "%s=%s: %s is local memory; give it local:ELEMENTS",
                         where->subject, value, parameter->name);
    uint64_t elements = 0;
    outcome result = evaluate_count(where, expression, 1, &elements);
    if (result)
        return result;
    return check(spw_bind_local(where->kernel->handle, parameter->name, elements), where->subject);
}

static outcome bind_scalar(job *job, const job_kernel *kernel, const spw_parameter *parameter) {
    const job_binding *source = job_find(job, kernel, parameter->name);
    scope where = {job, kernel, source->name};
    if (parameter->kind == SPW_PARAMETER_LOCAL)
        return bind_local(&where, parameter, source->value);
    if (!source->value && parameter->optional)
        return SUCCESS;
    if (!source->value)
        return say_error(WRONG_COMMAND, "%s is not bound for %s; give it a value", source->name,
                         kernel->signature->name);
    if (parameter->type != SPW_TYPE_STRUCT &&
        !(parameter->width > 1 && names_a_file(source->value)))
        return bind_numbers(&where, parameter, source->value);
    /* A file cannot depend on the step, and a kernel keeps its bindings, so one load is enough. */
    return job->step == 0 ? bind_file(&where, parameter, source->value) : SUCCESS;
}

outcome scalars_bind(job *job, const job_kernel *kernel) {
    outcome result = SUCCESS;
    for (size_t i = 0; !result && i < kernel->signature->parameter_count; i++)
        if (kernel->signature->parameters[i]->kind != SPW_PARAMETER_ARRAY)
            result = bind_scalar(job, kernel, kernel->signature->parameters[i]);
    return result;
}
