#include "cli/job/values.h"

#include <ctype.h>
#include <errno.h>
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/files.h"
#include "cli/options.h"

/* ---- Arrays ---------------------------------------------------------------------------------- */

/* The colon that ends `raw:` or `raw,OPTIONS:`, or NULL. A file may be named like the latter. */
static const char *end_of_raw_prefix(const char *value) {
    const bool has_options = starts_with(value, "raw,") && !file_exists(value);
    return has_options || starts_with(value, "raw:") ? strchr(value, ':') : NULL;
}

const char *file_of_value(const char *value, spw_format *format) {
    const char *colon = end_of_raw_prefix(value);
    *format = colon ? SPW_FORMAT_RAW : SPW_FORMAT_BY_NAME;
    return colon ? colon + 1 : value;
}

const char *file_behind_value(const char *value, array_path *parts) {
    spw_format format;
    const char *path = file_of_value(value, &format);
    return array_path_split(path, format, parts);
}

bool names_a_file(const char *value) {
    array_path parts;
    return file_behind_value(value, &parts) != value ||
           format_has_store(format_of_name(value).kind);
}

bool has_raw_options(const char *value) {
    return end_of_raw_prefix(value) && starts_with(value, "raw,");
}

static outcome read_raw_options(const job_binding *source, spw_load_options *options) {
    const char *first = source->value + strlen("raw,");
    char *words = strndup(first, strcspn(first, ":"));
    outcome result = words ? SUCCESS : say_no_memory();
    for (char *rest = words; !result && rest;) {
        const char *word = strsep(&rest, ","), *offset = after_prefix(word, "offset=");
        if (same_string(word, "big-endian") || same_string(word, "little-endian"))
            options->big_endian = *word == 'b';
        else if (!offset || !parse_size(offset, &options->offset))
            result = say_error(WRONG_COMMAND,
                               "%s=%s: '%s' is no option of a raw file; write "
                               "raw,offset=BYTES,big-endian:FILE, with either option or both",
                               source->name, source->value, word);
    }
    free(words);
    return result;
}

outcome array_load(const job *job, job_binding *source, bool cast) {
    spw_load_options options = {.size = sizeof options,
                                .type = source->parameter->type,
                                .cast = cast,
                                .convert_on_demand = job->request->mpi};
    const char *path = file_of_value(source->value, &options.format);
    outcome result = has_raw_options(source->value) ? read_raw_options(source, &options) : SUCCESS;
    return result ? result
                  : check(spw_array_load(job->context, path, &options, &source->created),
                          source->name);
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

/* Gives the holder its array, unless that has happened or the holder is unbound. */
static outcome array_open(job *job, job_binding *holder) {
    const char *name = holder->name, *value = holder->value;
    if (holder->held || !value)
        return SUCCESS;
    if (holder->resolving)
        return say_error(WRONG_COMMAND, "%s=%s: the size of %s depends on itself", name, value,
                         name);
    char *end;
    (void)strtod(value, &end);
    if (!*end || starts_with(value, "local:"))
        return say_error(WRONG_COMMAND,
                         "%s=%s: %s is an array; give it FILE.npy, FILE.h5:/DATASET, raw:FILE, "
                         "zeros:LENGTH or @NAME",
                         name, value, name);
    const char *lengths = after_prefix(value, "zeros:");
    holder->resolving = true;
    outcome result =
        lengths ? create_zeros(job, holder, lengths) : array_load(job, holder, job->request->cast);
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
        return say_error(WRONG_COMMAND, "%s: %s has %s; bind it to use it here", where->subject,
                         name, found->parameter->optional ? "only its initialiser" : "no value");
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
    const spw_array_info *info = spw_array_description(array->holder->held);
    const char *digits = after_prefix(attribute, "shape");
    unsigned long axis = digits ? strtoul(digits, NULL, 10) : 0;
    if (digits && axis >= info->rank)
        return say_error(WRONG_COMMAND, "%s: %s has no %s: its rank is %zu, and axes count from 0",
                         where->subject, array->name, attribute, info->rank);
    uint64_t figure = digits                           ? info->shape[axis]
                      : same_string(attribute, "size") ? info->items
                                                       : info->bytes / element_bytes(where, array);
    if (figure > INT64_MAX)
        return say_error(WRONG_COMMAND, "%s: %s.%s overflows 64 bits", where->subject, array->name,
                         attribute);
    *value = (int64_t)figure;
    return SUCCESS;
}

static outcome value_of_name(const scope *where, const char *name, int64_t *value) {
    if (same_string(name, STEP_WORD)) {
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

typedef struct name_lookup {
    const scope *where;
    outcome result; /* a failed lookup has printed a better reason than the library could give */
} name_lookup;

static bool look_up(void *user, const char *name, int64_t *value) {
    name_lookup *self = user;
    self->result = value_of_name(self->where, name, value);
    return self->result == SUCCESS;
}

outcome evaluate(const scope *where, const char *expression, int64_t *value, bool *rounded) {
    name_lookup state = {where, SUCCESS};
    spw_status status = spw_evaluate(expression, look_up, &state, value, rounded);
    return state.result ? state.result : check(status, where->subject);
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

static size_t count_fields(const char *list) {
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

/* ---- Parameters that are passed by value ----------------------------------------------------- */

bool is_real_type(spw_type type) {
    return type_letter(type) == 'f';
}

bool parse_integer(const char *word, number *value) {
    char *end;
    int base = strcasestr(word, "0x") ? 16 : 10;
    errno = 0;
    *value = word[0] == '-' ? (number){NUMBER_SIGNED, .as_signed = strtoll(word, &end, base)}
                            : (number){NUMBER_UNSIGNED, .as_unsigned = strtoull(word, &end, base)};
    return end > word && !*end && !errno && !isspace((unsigned char)word[0]);
}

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

static outcome bind_numbers(const scope *where, const spw_parameter *parameter, const char *list) {
    size_t count = count_fields(list), bytes = type_bytes(parameter->type);
    if (names_a_file(list) || strchr(list, ':'))
        return say_error(WRONG_COMMAND, "%s=%s: %s is a scalar of type %s; give it a number",
                         where->subject, list, parameter->name, parameter->type_name);
    if (count > 1 && !fills_vector(parameter, count))
        return say_error(WRONG_COMMAND, "%s: '%s' has %zu numbers, which do not make one %s",
                         where->subject, list, count, parameter->type_name);
    char *value = calloc(parameter->element_bytes, 1), *fields = strdup(list), *rest = fields;
    outcome result = value && fields ? SUCCESS : say_no_memory();
    for (size_t i = 0; !result && i < count; i++)
        result = store_component(where, parameter, strsep(&rest, ","), value + i * bytes);
    for (size_t i = 1; !result && count == 1 && i < parameter->width; i++)
        memcpy(value + i * bytes, value, bytes);
    if (!result)
        result = check(
            spw_bind_bytes(where->kernel->handle, parameter->name, value, parameter->element_bytes),
            where->subject);
    free(fields);
    free(value);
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
    outcome result = array_load(where->job, &source, where->job->request->cast);
    if (!result)
        result = bind_contents(where, parameter, source.created);
    spw_status destroyed = spw_array_destroy(source.created);
    return result ? result : check(destroyed, where->subject);
}

static outcome bind_local(const scope *where, const spw_parameter *parameter, const char *value) {
    const char *expression = after_prefix(value, "local:");
    if (!expression)
        return say_error(WRONG_COMMAND, "%s=%s: %s is local memory; give it local:ELEMENTS",
                         where->subject, value, parameter->name);
    uint64_t elements = 0;
    outcome result = evaluate_count(where, expression, 1, &elements);
    return result ? result
                  : check(spw_bind_local(where->kernel->handle, parameter->name, elements),
                          where->subject);
}

outcome scalar_bind(job *job, const job_kernel *kernel, const spw_parameter *parameter) {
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
