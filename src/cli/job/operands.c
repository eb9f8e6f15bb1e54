#include "cli/job/operands.h"

#include <errno.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/formats.h"
#include "cli/job/numbers.h"
#include "cli/job/values.h"

/* The types that an operand may have. */
static const char *const c_names[] = {
    [SPW_TYPE_INT8] = "char",      [SPW_TYPE_UINT8] = "uchar",  [SPW_TYPE_INT16] = "short",
    [SPW_TYPE_UINT16] = "ushort",  [SPW_TYPE_INT32] = "int",    [SPW_TYPE_UINT32] = "uint",
    [SPW_TYPE_INT64] = "long",     [SPW_TYPE_UINT64] = "ulong", [SPW_TYPE_FLOAT32] = "float",
    [SPW_TYPE_FLOAT64] = "double", [SPW_TYPE_BOOL] = "bool"};

static bool is_known(spw_type type) {
    return (size_t)type < COUNT_OF(c_names) && c_names[type];
}

/* Expressions look at a binding's parameter, so an operand describes itself as one. */
static void describe_operand(job_binding *self, spw_parameter_kind kind, spw_type type) {
    type = is_known(type) ? type : SPW_TYPE_NONE;
    self->operand = (spw_parameter){.kind = kind, .type = type, .element_bytes = type_bytes(type)};
    self->parameter = &self->operand;
}

/* The type that the word names up to `end`, or SPW_TYPE_NONE. */
static spw_type type_before(const char *word, char end) {
    for (spw_type type = SPW_TYPE_INT8; type < COUNT_OF(c_names); type++) {
        if (!is_known(type))
            continue;
        const char *numpy = after_prefix(word, spw_type_name(type));
        const char *c = after_prefix(word, c_names[type]);
        if ((numpy && *numpy == end) || (c && *c == end))
            return type;
    }
    return SPW_TYPE_NONE;
}

outcome read_type(const char *subject, const char *name, spw_type *type) {
    *type = type_before(name, '\0');
    return *type ? SUCCESS
                 : say_error(
                       WRONG_COMMAND,
                       "%s %s: expected int8 to int64, uint8 to uint64, float32, float64 or bool",
                       subject, name);
}

static outcome load_operand(const job *job, job_binding *self) {
    spw_type type = self->parameter->type;
    spw_load_options options = {.size = sizeof options,
                                .type = type,
                                .cast = type != SPW_TYPE_NONE,
                                .convert_on_demand = job->request->mpi};
    const char *path = file_of_value(self->value, &options.format);
    if (!type && format_of_array(path, options.format) == FILE_RAW)
        return say_error(WRONG_COMMAND,
                         "%s=%s: a raw file does not tell its type; write %s=float32:%s",
                         self->name, self->value, self->name, self->value);
    outcome result =
        check(spw_array_load(job->context, path, &options, &self->created), self->name);
    if (result)
        return result;
    self->holder = self;
    self->held = self->created;
    describe_operand(self, SPW_PARAMETER_ARRAY, spw_array_description(self->held)->type);
    return SUCCESS;
}

const char *operand_without_type(const char *value) {
    return type_before(value, ':') ? strchr(value, ':') + 1 : value;
}

/* Whether the value starts as a number or an expression would, with another operand's name or a
 * property such as x.size. */
static bool may_be_a_scalar(const pair_list *bindings, const char *own_name, const char *value) {
    char *end;
    (void)strtod(value, &end);
    if (!*end || (end > value && same_string(end, "f")))
        return true;
    for (size_t i = 0; i < bindings->count; i++) {
        const char *name = bindings->items[i].name, *rest = after_prefix(value, name);
        if (rest && !same_string(name, own_name) &&
            (!*rest || starts_with(rest, ".size") || starts_with(rest, ".count") ||
             starts_with(rest, ".shape")))
            return true;
    }
    return false;
}

/* No parameter says which values are arrays. Whatever `run` would take for a file goes to the
 * library, which loads the file or says why it cannot. */
static bool is_a_file(const job *job, const char *name, const char *value) {
    if (names_a_file(value) || format_of_name(value).kind != FILE_UNKNOWN)
        return true;
    return !may_be_a_scalar(&job->request->bindings, name, value) &&
           (strchr(value, '.') ? access(value, F_OK) == 0
                               : format_of_file(value).kind != FILE_UNKNOWN);
}

static outcome add_binding(job *self, const pair *given) {
    const char *value = operand_without_type(given->value);
    job_binding *added = &self->bindings[self->binding_count++];
    *added = (job_binding){.name = given->name, .value = value};
    describe_operand(added, SPW_PARAMETER_SCALAR, type_before(given->value, ':'));
    return is_a_file(self, given->name, value) ? load_operand(self, added) : SUCCESS;
}

outcome operands_init(job *self, const request *request, spw_context *context) {
    const pair_list *given = &request->bindings;
    *self = (job){request, context, .bindings = calloc(given->count + 1, sizeof(job_binding))};
    outcome result = self->bindings ? SUCCESS : say_no_memory();
    for (size_t i = 0; !result && i < given->count; i++)
        result = add_binding(self, &given->items[i]);
    if (result)
        return result;
    job_binding *last = &self->bindings[self->binding_count++];
    *last = (job_binding){RESULT_NAME, .holder = last};
    describe_operand(last, SPW_PARAMETER_ARRAY, SPW_TYPE_NONE);
    return SUCCESS;
}

/* Returns the type that C gives the literal, or SPW_TYPE_NONE if the word is no real literal. */
static spw_type read_real_number(const char *word, double *value, bool *too_large) {
    char *end;
    errno = 0;
    *value = strtod(word, &end);
    *too_large = errno == ERANGE && isinf(*value);
    if (end == word || !word[strspn(word, "+-" DIGITS)])
        return SPW_TYPE_NONE;
    return !*end ? SPW_TYPE_FLOAT64 : same_string(end, "f") ? SPW_TYPE_FLOAT32 : SPW_TYPE_NONE;
}

static outcome fail_to_fit(const job_binding *source, spw_type type) {
    return say_error(WRONG_COMMAND,
                     "%s: %s does not fit %s; choose another type, as in float64:NUMBER",
                     source->name, source->value, spw_type_name(type));
}

/* If `type` is SPW_TYPE_NONE, it receives the type that C gives the value. */
static outcome read_scalar(job *job, const job_binding *source, uint64_t *room, spw_type *type) {
    number value;
    bool too_large = false, rounded = false;
    if (!parse_integer(source->value, &value)) {
        value.kind = NUMBER_REAL;
        spw_type own = read_real_number(source->value, &value.as_real, &too_large);
        if (own) {
            *type = *type ? *type : own;
            bool fits = is_real_type(*type) && !too_large && number_store(value, *type, room);
            return fits ? SUCCESS : fail_to_fit(source, *type);
        }
        value.kind = NUMBER_SIGNED;
        outcome result =
            evaluate(&(scope){job, NULL, source->name}, source->value, &value.as_signed, &rounded);
        if (result == WRONG_COMMAND)
            say("%s takes FILE.npy, TYPE:FILE.bin, TYPE:raw:FILE, a number or an integer "
                "expression",
                source->name);
        if (result)
            return result;
    }
    if (rounded && is_real_type(*type))
        return say_error(WRONG_COMMAND, "%s: '%s' would be floored; write it as a decimal number",
                         source->name, source->value);
    if (!*type)
        *type = number_store(value, SPW_TYPE_INT32, room)   ? SPW_TYPE_INT32
                : number_store(value, SPW_TYPE_INT64, room) ? SPW_TYPE_INT64
                                                            : SPW_TYPE_UINT64;
    return number_store(value, *type, room) ? SUCCESS : fail_to_fit(source, *type);
}

outcome operand_of(job *job, const job_binding *source, uint64_t *room, spw_operand *operand) {
    *operand = (spw_operand){source->name, source->held, source->parameter->type, NULL};
    if (source->held)
        return SUCCESS;
    operand->value = room;
    return read_scalar(job, source, room, &operand->type);
}
