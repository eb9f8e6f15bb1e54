#include "cli/job/operands.h"

#include <errno.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/formats.h"
#include "cli/job/arrays.h"
#include "cli/job/expressions.h"
#include "cli/job/numbers.h"
#include "cli/words.h"

/* Stand-ins for a kernel's parameter. */
#define TYPED(type_, c_name, bytes)                                                                \
    {                                                                                              \
        {.type_name = (c_name),                                                                    \
         .kind = SPW_PARAMETER_SCALAR,                                                             \
         .type = (type_),                                                                          \
         .element_bytes = (bytes)},                                                                \
        {                                                                                          \
            .kind = SPW_PARAMETER_ARRAY, .type = (type_), .element_bytes = (bytes)                 \
        }                                                                                          \
    }

static const struct typed {
    spw_parameter scalar, array;
} types[] = {
    [SPW_TYPE_NONE] = TYPED(SPW_TYPE_NONE, NULL, 1),
    [SPW_TYPE_INT8] = TYPED(SPW_TYPE_INT8, "char", 1),
    [SPW_TYPE_UINT8] = TYPED(SPW_TYPE_UINT8, "uchar", 1),
    [SPW_TYPE_INT16] = TYPED(SPW_TYPE_INT16, "short", 2),
    [SPW_TYPE_UINT16] = TYPED(SPW_TYPE_UINT16, "ushort", 2),
    [SPW_TYPE_INT32] = TYPED(SPW_TYPE_INT32, "int", 4),
    [SPW_TYPE_UINT32] = TYPED(SPW_TYPE_UINT32, "uint", 4),
    [SPW_TYPE_INT64] = TYPED(SPW_TYPE_INT64, "long", 8),
    [SPW_TYPE_UINT64] = TYPED(SPW_TYPE_UINT64, "ulong", 8),
    [SPW_TYPE_FLOAT32] = TYPED(SPW_TYPE_FLOAT32, "float", 4),
    [SPW_TYPE_FLOAT64] = TYPED(SPW_TYPE_FLOAT64, "double", 8),
    [SPW_TYPE_BOOL] = TYPED(SPW_TYPE_BOOL, "bool", 1),
};

static bool is_known(spw_type type) {
    return (size_t)type < COUNT_OF(types) && types[type].scalar.type_name;
}

/* The type that the word names up to `end`, or SPW_TYPE_NONE. */
static spw_type type_before(const char *word, char end) {
    for (spw_type type = SPW_TYPE_INT8; type < COUNT_OF(types); type++) {
        if (!is_known(type))
            continue;
        const char *numpy = after_prefix(word, spw_type_name(type));
        const char *c = after_prefix(word, types[type].scalar.type_name);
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

static outcome load_operand(const job *job, binding *self) {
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
    type = spw_array_description(self->held)->type;
    self->parameter = &types[is_known(type) ? type : SPW_TYPE_NONE].array;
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
            (!*rest || after_prefix(rest, ".size") || after_prefix(rest, ".count") ||
             after_prefix(rest, ".shape")))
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
    spw_type type = type_before(given->value, ':');
    const char *value = operand_without_type(given->value);
    binding *added = &self->bindings[self->binding_count++];
    *added = (binding){given->name, value, .parameter = &types[type].scalar};
    return is_a_file(self, given->name, value) ? load_operand(self, added) : SUCCESS;
}

outcome operands_init(job *self, const request *request, spw_context *context) {
    const pair_list *given = &request->bindings;
    *self = (job){request, context, .bindings = calloc(given->count + 1, sizeof(binding))};
    outcome result = self->bindings ? SUCCESS : say_no_memory();
    for (size_t i = 0; !result && i < given->count; i++)
        result = add_binding(self, &given->items[i]);
    if (result)
        return result;
    binding *last = &self->bindings[self->binding_count++];
    *last = (binding){RESULT_NAME, .parameter = &types[SPW_TYPE_NONE].array, .holder = last};
    return SUCCESS;
}

static bool read_whole_number(const char *word, integer *value) {
    char *end;
    int base = strcasestr(word, "0x") ? 16 : 10;
    errno = 0;
    value->bits = word[0] == '-' ? (uint64_t)strtoll(word, &end, base) : strtoull(word, &end, base);
    value->negative = word[0] == '-' && value->bits;
    return strspn(word, "+-" DIGITS) && end > word && !*end && !errno;
}

/* The type of the literal, as C has it, or SPW_TYPE_NONE if it is none. */
static spw_type read_real_number(const char *word, double *value, bool *too_large) {
    char *end;
    errno = 0;
    *value = strtod(word, &end);
    *too_large = errno == ERANGE && isinf(*value);
    if (end == word || !word[strspn(word, "+-" DIGITS)])
        return SPW_TYPE_NONE;
    return !*end ? SPW_TYPE_FLOAT64 : same_string(end, "f") ? SPW_TYPE_FLOAT32 : SPW_TYPE_NONE;
}

static bool store_in_first_that_fits(integer value, spw_type *type, uint64_t *room) {
    static const spw_type candidates[] = {SPW_TYPE_INT32, SPW_TYPE_INT64, SPW_TYPE_UINT64};
    if (*type)
        return store_integer(value, *type, types[*type].scalar.element_bytes, room);
    for (size_t i = 0; i < COUNT_OF(candidates); i++) {
        *type = candidates[i];
        if (store_integer(value, *type, types[*type].scalar.element_bytes, room))
            return true;
    }
    return false;
}

static outcome fail_to_fit(const binding *source, spw_type type) {
    return say_error(WRONG_COMMAND,
                     "%s: %s does not fit %s; choose another type, as in float64:NUMBER",
                     source->name, source->value, spw_type_name(type));
}

static outcome compute_integer(job *job, const binding *source, integer *value) {
    int64_t number = 0;
    bool rounded = false;
    outcome result = evaluate(&(scope){job, NULL, source->name}, source->value, &number, &rounded);
    if (result == WRONG_COMMAND)
        say("%s takes FILE.npy, TYPE:FILE.bin, TYPE:raw:FILE, a number or an integer expression",
            source->name);
    if (!result && rounded && is_real_type(source->parameter->type))
        return say_error(WRONG_COMMAND, "%s: '%s' would be floored; write it as a decimal number",
                         source->name, source->value);
    *value = (integer){(uint64_t)number, number < 0};
    return result;
}

static outcome read_scalar(job *job, const binding *source, uint64_t *room, spw_type *type) {
    integer whole;
    double real = 0;
    bool too_large = false, is_whole = read_whole_number(source->value, &whole);
    spw_type own = is_whole ? SPW_TYPE_NONE : read_real_number(source->value, &real, &too_large);
    if (own) {
        *type = *type ? *type : own;
        bool fits = is_real_type(*type) && !too_large && store_real(real, *type, room);
        return fits ? SUCCESS : fail_to_fit(source, *type);
    }
    outcome result = is_whole ? SUCCESS : compute_integer(job, source, &whole);
    return result || store_in_first_that_fits(whole, type, room) ? result
                                                                 : fail_to_fit(source, *type);
}

outcome operand_of(job *job, const binding *source, uint64_t *room, spw_operand *operand) {
    *operand = (spw_operand){source->name, source->held, source->parameter->type, NULL};
    if (source->held)
        return SUCCESS;
    operand->value = room;
    return read_scalar(job, source, room, &operand->type);
}
