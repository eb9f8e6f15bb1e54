/* `spillway map` and `spillway reduce`. */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "cli/commands/commands.h"
#include "cli/commands/run.h"
#include "cli/job/expressions.h"
#include "cli/job/numbers.h"
#include "cli/job/operands.h"
#include "cli/job/outputs.h"
#include "cli/output/json.h"
#include "cli/words.h"

#define MAP_USAGE "usage: spillway map EXPR [NAME=VALUE ...] -o FILE [options]"
#define REDUCE_USAGE                                                                               \
    "usage: spillway reduce sum|min|max|mean|argmin|argmax EXPR [NAME=VALUE ...] [options]"
#define HELP_ON_VALUES                                                                             \
    "EXPR is a C expression of the names and the element's index i, such as 'a*x + sqrt(y)'.\n\n"  \
    "values:\n"                                                                                    \
    "  x=data.npy              an array; all have one shape\n"                                     \
    "  x=float32:data.bin      raw elements of that type, or a .npy file converted to it\n"        \
    "  a=2, a=2.5, a=2.5f      a scalar with the type that C gives it\n"                           \
    "  a=uint8:2, n=x.size/2   a scalar of a given type; an integer expression\n\n"                \
    "options:\n"

static outcome read_reduction(const char *name, spw_reduction *reduction) {
    static const char *const names[] = {
        [SPW_REDUCTION_SUM] = "sum",       [SPW_REDUCTION_MEAN] = "mean",
        [SPW_REDUCTION_MIN] = "min",       [SPW_REDUCTION_MAX] = "max",
        [SPW_REDUCTION_ARGMIN] = "argmin", [SPW_REDUCTION_ARGMAX] = "argmax"};
    for (*reduction = SPW_REDUCTION_SUM; *reduction < COUNT_OF(names); ++*reduction)
        if (same_string(name, names[*reduction]))
            return SUCCESS;
    return say_error(WRONG_COMMAND, "'%s' is no reduction\n" REDUCE_USAGE, name);
}

static binding *result_of(const job *job) {
    return &job->bindings[job->binding_count - 1];
}

static bool has_array(const job *job) {
    for (size_t i = 0; i < job->binding_count; i++)
        if (job->bindings[i].held)
            return true;
    return false;
}

static outcome read_options(job *job, spw_formula *formula) {
    const request *asked = job->request;
    if (!asked->count && !has_array(job))
        return say_error(WRONG_COMMAND, "no array tells how many elements there are; bind one as "
                                        "NAME=FILE.npy, or give --count");
    outcome result = asked->type ? read_type("--type", asked->type, &formula->type) : SUCCESS;
    if (!result && asked->count)
        result = evaluate_count(&(scope){job, NULL, "--count"}, asked->count, 0, &formula->count);
    /* The library reads a count of 0 as none. */
    for (size_t i = 0; !result && asked->count && !formula->count && i < job->binding_count; i++)
        if (job->bindings[i].held && spw_array_description(job->bindings[i].held)->items)
            return say_error(WRONG_COMMAND, "--count is 0, but %s has elements; leave it out",
                             job->bindings[i].name);
    if (!result && asked->lanes)
        result = evaluate_count(&(scope){job, NULL, "--lanes"}, asked->lanes, 1, &formula->lanes);
    return result;
}

static outcome record(const job *job, const spw_formula *formula, spw_array **made) {
    if (!job->request->reduction)
        return check(spw_map(job->context, formula, made), NULL);
    spw_reduction reduction;
    outcome result = read_reduction(job->request->reduction, &reduction);
    return result ? result : check(spw_reduce(job->context, reduction, formula, made), NULL);
}

static bool mentions(const char *expression, const char *name) {
    for (const char *at = expression; at && *at;) {
        size_t length = identifier_length(at);
        if (length == strlen(name) && !strncmp(at, name, length))
            return true;
        at += length ? length : 1;
    }
    return false;
}

/* A scalar that only serves to compute other values, as in `w=4 --lanes w`, is kept from the
 * library, which would note it as an unused operand. */
static bool only_serves_others(const job *job, const binding *scalar) {
    const request *asked = job->request;
    bool serves = mentions(asked->count, scalar->name) || mentions(asked->lanes, scalar->name);
    for (const binding *each = job->bindings; each < result_of(job); each++)
        serves |= !each->held && each != scalar && mentions(each->value, scalar->name);
    return serves && !scalar->held && !mentions(asked->source, scalar->name);
}

static outcome record_formula(job *job) {
    size_t count = job->binding_count - 1;
    spw_operand *operands = calloc(count + 1, sizeof *operands);
    uint64_t *scalars = calloc(count + 1, sizeof *scalars);
    spw_formula formula = {sizeof formula, job->request->source, .operands = operands};
    outcome result = operands && scalars ? SUCCESS : say_no_memory();
    for (size_t i = 0; !result && i < count; i++) {
        result = operand_of(job, &job->bindings[i], &scalars[i], &operands[formula.operand_count]);
        formula.operand_count += !only_serves_others(job, &job->bindings[i]);
    }
    if (!result)
        result = read_options(job, &formula);
    if (!result)
        result = record(job, &formula, &result_of(job)->created);
    result_of(job)->held = result_of(job)->created;
    free(operands);
    free(scalars);
    return result;
}

static outcome compute(job *job, progress *bar) {
    outcome result = record_formula(job);
    if (!result)
        result = outputs_check_sizes(job);
    for (const binding *each = job->bindings; !result && each < result_of(job); each++)
        if (each->created)
            result = check(spw_array_discard(each->created), each->name);
    if (result)
        return result;
    if (!job->request->quiet && !job->request->mpi)
        progress_start(bar, (double)spw_context_report(job->context)->launches_recorded);
    return check(spw_finish(job->context), NULL);
}

/* Readers take a real number for a double, so a float is given as the double that equals it. */
static void print_json_number(const spw_array_info *info, const char *item) {
    if (!is_real_type(info->type)) {
        (void)fputs(number_phrase(info->type, info->item_bytes, item).text, stdout);
        return;
    }
    union {
        float single;
        double twice;
    } bits = {.twice = 0};
    memcpy(&bits, item, info->item_bytes);
    double value = info->type == SPW_TYPE_FLOAT32 ? bits.single : bits.twice;
    phrase spelt = number_phrase(SPW_TYPE_FLOAT64, sizeof value, &value);
    if (isfinite(value))
        (void)printf("%s%s", spelt.text, strpbrk(spelt.text, ".e") ? "" : ".0");
    else
        (void)printf("\"%s\"", isnan(value) ? "NaN" : value < 0 ? "-Infinity" : "Infinity");
}

/* By hand, since Jansson has no unsigned 64-bit integers. */
static outcome print_json(spw_array *results) {
    void *data = NULL;
    outcome result = check(spw_array_acquire(results, SPW_ACCESS_READ, &data), NULL);
    if (result)
        return result;
    const spw_array_info *info = spw_array_description(results);
    status_line_clear();
    (void)printf("{\"schema\": %d, \"type\": \"%s\", \"result\": [", SCHEMA_VERSION,
                 spw_type_name(info->type));
    for (uint64_t i = 0; i < info->items; i++) {
        (void)fputs(i ? ", " : "", stdout);
        print_json_number(info, (const char *)data + i * info->item_bytes);
    }
    (void)puts("]}");
    result = check(spw_array_release(results), NULL);
    return result ? result : flush_standard_output();
}

static outcome deliver(const job *job) {
    outcome result = job->request->json ? print_json(result_of(job)->held) : SUCCESS;
    return result ? result : outputs_deliver(job);
}

/* `run` takes -o NAME=FILE, and that habit would leave a file called NAME=FILE. */
static outcome check_result_path(const char *path) {
    size_t length = identifier_length(path);
    if (length == 0 || path[length] != '=')
        return SUCCESS;
    return say_error(WRONG_COMMAND,
                     "the result has no name here; write -o %s, or -o ./%s for that file",
                     path + length + 1, path);
}

static outcome check_request(request *asked) {
    bool reduces = asked->form == FORM_REDUCE;
    spw_reduction reduction;
    if (asked->reduction && read_reduction(asked->reduction, &reduction))
        return WRONG_COMMAND;
    if (!asked->source)
        return say_error(WRONG_COMMAND, "an expression is needed\n%s",
                         reduces ? REDUCE_USAGE : MAP_USAGE);
    if (!reduces && !asked->result)
        return say_error(WRONG_COMMAND, "map needs -o FILE, or -o - to print the values");
    if (asked->result && check_result_path(asked->result))
        return WRONG_COMMAND;
    if (asked->json && asked->result && same_string(asked->result, "-"))
        return say_error(WRONG_COMMAND, "--json and -o - both print; drop one");
    if (asked->json && !asked->result)
        return SUCCESS;
    return request_add_output(asked, (pair){RESULT_NAME, asked->result ? asked->result : "-"});
}

static outcome perform(form form, char **words, const char *help) {
    static const procedure steps = {operands_init, compute, deliver};
    request asked;
    outcome result = request_parse_as(form, words, &asked);
    if (!result && asked.help)
        result = request_print_options(form, help);
    else if (!result && !(result = check_request(&asked)))
        result = run_procedure(&asked, &steps);
    request_free(&asked);
    return result;
}

outcome command_map(char **words) {
    return perform(FORM_MAP, words,
                   MAP_USAGE "\n\nComputes an expression for every element.\n" HELP_ON_VALUES);
}

outcome command_reduce(char **words) {
    return perform(FORM_REDUCE, words,
                   REDUCE_USAGE "\n\nCombines the values of an expression, and prints one result "
                                "for each lane.\n" HELP_ON_VALUES);
}
