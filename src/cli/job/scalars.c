#include "cli/job/scalars.h"

#include <ctype.h>
#include <errno.h>
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "cli/job/arrays.h"
#include "cli/job/expressions.h"
#include "cli/job/numbers.h"
#include "cli/words.h"

static outcome fail_to_fit(const scope *where, const spw_parameter *parameter, const char *value) {
    return say_error(WRONG_COMMAND, "%s: %s does not fit the type %s; widen the parameter's type",
                     where->subject, value, parameter->type_name);
}

static size_t component_bytes(const spw_parameter *parameter) {
    return parameter->element_bytes / parameter->width;
}

/* A literal as C writes it. `too_large` tells an overflow from a spelt-out infinity. */
static bool read_real(const char *word, spw_type type, double *value, bool *too_large) {
    char *end;
    errno = 0;
    *value = type == SPW_TYPE_FLOAT32 ? strtof(word, &end) : strtod(word, &end);
    *too_large = errno == ERANGE && isinf(*value);
    return end > word && (!*end || (same_string(end, "f") && !isalpha((unsigned char)end[-1])));
}

/* The literals that an expression, being signed, cannot spell: 2^63 and above, and -2^63. */
static bool read_integer(const char *word, integer *value) {
    if (same_string(word, "true") || same_string(word, "false")) {
        *value = (integer){same_string(word, "true"), false};
        return true;
    }
    char *end;
    int base = strcasestr(word, "0x") ? 16 : 10;
    errno = 0;
    if (word[0] == '-') {
        long long number = strtoll(word, &end, base);
        *value = (integer){(uint64_t)number, number < 0};
    } else {
        *value = (integer){strtoull(word, &end, base), false};
    }
    return end > word && !*end && !errno && !isspace((unsigned char)word[0]);
}

static outcome compute_integer(const scope *where, const spw_parameter *parameter, const char *word,
                               integer *value) {
    if (read_integer(word, value))
        return SUCCESS;
    int64_t number = 0;
    bool rounded = false;
    outcome result = evaluate(where, word, &number, &rounded);
    if (!result && rounded && is_real_type(parameter->type))
        return say_error(WRONG_COMMAND,
                         "%s: '%s' would be floored to %" PRId64
                         ", since expressions are of integers; "
                         "write the fraction as a decimal number",
                         where->subject, word, number);
    *value = (integer){(uint64_t)number, number < 0};
    return result;
}

static outcome store_component(const scope *where, const spw_parameter *parameter, const char *word,
                               void *to) {
    double real;
    bool too_large;
    if (is_real_type(parameter->type) && read_real(word, parameter->type, &real, &too_large))
        return !too_large && store_real(real, parameter->type, to)
                   ? SUCCESS
                   : fail_to_fit(where, parameter, word);
    integer value;
    outcome result = compute_integer(where, parameter, word, &value);
    if (result || store_integer(value, parameter->type, component_bytes(parameter), to))
        return result;
    spw_type shown_as = value.negative ? SPW_TYPE_INT64 : SPW_TYPE_UINT64;
    return fail_to_fit(where, parameter,
                       number_phrase(shown_as, sizeof value.bits, &value.bits).text);
}

/* OpenCL's vectors of three have room for four, and behind a typedef the name does not tell. */
static bool fills_vector(const spw_parameter *parameter, size_t count) {
    if (parameter->width != 4 || ends_with(parameter->type_name, "]"))
        return count == parameter->width;
    return count == 3 ? !ends_with(parameter->type_name, "4")
                      : count == 4 && !ends_with(parameter->type_name, "3");
}

static outcome store_components(const scope *where, const spw_parameter *parameter,
                                const char *list, char *to) {
    size_t count = count_fields(list), bytes = component_bytes(parameter);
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
            spw_bind_bytes(where->stage->kernel, parameter->name, bytes, parameter->element_bytes),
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
        check(spw_bind_bytes(where->stage->kernel, parameter->name, data, bytes), where->subject);
    spw_status released = spw_array_release(file);
    return result ? result : check(released, where->subject);
}

static outcome bind_file(const scope *where, const spw_parameter *parameter, const char *value) {
    if (!names_a_file(value))
        return say_error(WRONG_COMMAND,
                         "%s=%s: %s is a struct; give it a .npy or .bin file of one %s",
                         where->subject, value, parameter->name, parameter->type_name);
    binding source = {.name = where->subject, .value = value, .parameter = parameter};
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
    return check(spw_bind_local(where->stage->kernel, parameter->name, elements), where->subject);
}

static outcome bind_scalar(job *job, const stage *kernel, const spw_parameter *parameter) {
    const binding *source = job_find(job, kernel, parameter->name);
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
    /* Bindings last, and a file cannot depend on the step. */
    return job->step == 0 ? bind_file(&where, parameter, source->value) : SUCCESS;
}

outcome scalars_bind(job *job, const stage *kernel) {
    outcome result = SUCCESS;
    for (size_t i = 0; !result && i < kernel->signature->parameter_count; i++)
        if (kernel->signature->parameters[i]->kind != SPW_PARAMETER_ARRAY)
            result = bind_scalar(job, kernel, kernel->signature->parameters[i]);
    return result;
}
