#include "cli/job/formulas.h"

#include <errno.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/formats.h"
#include "cli/job/outputs.h"
#include "cli/job/sending.h"
#include "cli/job/values.h"

/* The types that an operand may have. */
static const char *const c_names[] = {
    [SPW_TYPE_INT8] = "char",      [SPW_TYPE_UINT8] = "uchar",  [SPW_TYPE_INT16] = "short",
    [SPW_TYPE_UINT16] = "ushort",  [SPW_TYPE_INT32] = "int",    [SPW_TYPE_UINT32] = "uint",
    [SPW_TYPE_INT64] = "long",     [SPW_TYPE_UINT64] = "ulong", [SPW_TYPE_FLOAT32] = "float",
    [SPW_TYPE_FLOAT64] = "double", [SPW_TYPE_BOOL] = "bool",    [SPW_TYPE_FLOAT16] = "half"};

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

static outcome load_operand(const job *job, job_binding *self) {
    spw_format format;
    const char *path = file_of_value(self->value, &format);
    bool has_type = self->parameter->type != SPW_TYPE_NONE;
    if (!has_type && format_of_array(path, format) == FILE_RAW)
        return say_error(WRONG_COMMAND,
                         "%s=%s: a raw file does not tell its type; write %s=float32:%s",
                         self->name, self->value, self->name, self->value);
    outcome result = array_load(job, self, has_type);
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

outcome formula_init(job *self, const request *request, spw_context *context) {
    const pair_list *given = &request->bindings;
    *self = (job){request, context, .bindings = calloc(given->count + 1, sizeof(job_binding))};
    outcome result = self->bindings ? SUCCESS : say_no_memory();
    for (size_t i = 0; !result && i < given->count; i++) {
        const pair *each = &given->items[i];
        job_binding *added = &self->bindings[self->binding_count++];
        *added = (job_binding){.name = each->name, .value = operand_without_type(each->value)};
        describe_operand(added, SPW_PARAMETER_SCALAR, type_before(each->value, ':'));
        if (is_a_file(self, added->name, added->value))
            result = load_operand(self, added);
    }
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
            say("%s takes FILE.npy, FILE.h5:/DATASET, TYPE:FILE.bin, TYPE:raw:FILE, a number or an "
                "integer "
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

static job_binding *result_of(const job *job) {
    return &job->bindings[job->binding_count - 1];
}

static outcome read_options(job *job, spw_formula *formula, int64_t axes[SPW_MAX_RANK]) {
    const request *asked = job->request;
    const job_binding *filled = NULL;
    bool has_array = false;
    for (const job_binding *each = job->bindings; each < result_of(job); each++) {
        has_array |= each->held != NULL;
        if (!filled && each->held && spw_array_description(each->held)->items)
            filled = each;
    }
    if (!asked->count && !has_array)
        return say_error(WRONG_COMMAND, "no array tells how many elements there are; bind one as "
                                        "NAME=FILE.npy, or give --count");
    formula->type = asked->type ? type_before(asked->type, '\0') : SPW_TYPE_NONE;
    if (asked->type && !formula->type)
        return say_error(
            WRONG_COMMAND,
            "--type %s: expected int8 to int64, uint8 to uint64, float16, float32, float64 or bool",
            asked->type);
    outcome result = SUCCESS;
    if (asked->count)
        result = evaluate_count(&(scope){job, NULL, "--count"}, asked->count, 0, &formula->count);
    /* The library reads a count of 0 as none. */
    if (!result && asked->count && !formula->count && filled)
        return say_error(WRONG_COMMAND, "--count is 0, but %s has elements; leave it out",
                         filled->name);
    if (!result && asked->lanes)
        result = evaluate_count(&(scope){job, NULL, "--lanes"}, asked->lanes, 1, &formula->lanes);
    if (!result && asked->axis)
        result = evaluate_counts(&(scope){job, NULL, "--axis"}, asked->axis, -SPW_MAX_RANK,
                                 SPW_MAX_RANK, (uint64_t *)axes, &formula->axis_count);
    formula->axes = axes;
    formula->keepdims = asked->keepdims;
    return result;
}

static bool mentions(const char *expression, const job_binding *scalar) {
    return expression && mentions_identifier(expression, scalar->name);
}

/* A scalar that only serves to compute other values, as in `w=4 --lanes w`, is kept from the
 * library, which would note it as an unused operand. */
static bool only_serves_others(const job *job, const job_binding *scalar) {
    const request *asked = job->request;
    bool serves = mentions(asked->count, scalar) || mentions(asked->lanes, scalar) ||
                  mentions(asked->axis, scalar);
    for (const job_binding *each = job->bindings; each < result_of(job); each++)
        serves |= !each->held && each != scalar && mentions(each->value, scalar);
    return serves && !scalar->held && !mentions(asked->source, scalar);
}

static outcome record_formula(job *job) {
    size_t count = job->binding_count - 1;
    spw_operand *operands = calloc(count + 1, sizeof *operands);
    uint64_t *scalars = calloc(count + 1, sizeof *scalars);
    spw_formula formula = {sizeof formula, job->request->source, .operands = operands};
    int64_t axes[SPW_MAX_RANK];
    spw_array **made = &result_of(job)->created;
    outcome result = operands && scalars ? SUCCESS : say_no_memory();
    for (size_t i = 0; !result && i < count; i++) {
        const job_binding *each = &job->bindings[i];
        spw_operand *operand = &operands[formula.operand_count];
        *operand = (spw_operand){each->name, each->held, each->parameter->type,
                                 each->held ? NULL : &scalars[i]};
        if (!each->held)
            result = read_scalar(job, each, &scalars[i], &operand->type);
        formula.operand_count += !only_serves_others(job, each);
    }
    if (!result)
        result = read_options(job, &formula, axes);
    if (!result)
        result = check(job->request->form == FORM_MAP
                           ? spw_map(job->context, &formula, made)
                           : spw_reduce(job->context, job->request->reduction, &formula, made),
                       NULL);
    result_of(job)->held = *made;
    free(operands);
    free(scalars);
    return result;
}

outcome formula_compute(job *job) {
    outcome result = record_formula(job);
    if (!result)
        result = outputs_check_sizes(job);
    progress_start((double)spw_context_report(job->context)->launches_recorded);
    if (!result)
        result = sending_announce(job);
    return result ? result : check(spw_finish(job->context), NULL);
}
