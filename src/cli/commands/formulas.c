/* `spillway map` and `spillway reduce`, which compute a formula instead of a kernel. */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "cli/commands/commands.h"
#include "cli/commands/run.h"
#include "cli/job/numbers.h"
#include "cli/job/operands.h"
#include "cli/job/outputs.h"
#include "cli/job/values.h"
#include "cli/output/json.h"

static job_binding *result_of(const job *job) {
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

static bool mentions(const char *expression, const job_binding *scalar) {
    return expression && mentions_identifier(expression, scalar->name);
}

/* A scalar that only serves to compute other values, as in `w=4 --lanes w`, is kept from the
 * library, which would note it as an unused operand. */
static bool only_serves_others(const job *job, const job_binding *scalar) {
    const request *asked = job->request;
    bool serves = mentions(asked->count, scalar) || mentions(asked->lanes, scalar);
    for (const job_binding *each = job->bindings; each < result_of(job); each++)
        serves |= !each->held && each != scalar && mentions(each->value, scalar);
    return serves && !scalar->held && !mentions(asked->source, scalar);
}

static outcome record_formula(job *job) {
    size_t count = job->binding_count - 1;
    spw_operand *operands = calloc(count + 1, sizeof *operands);
    uint64_t *scalars = calloc(count + 1, sizeof *scalars);
    spw_formula formula = {sizeof formula, job->request->source, .operands = operands};
    spw_array **made = &result_of(job)->created;
    outcome result = operands && scalars ? SUCCESS : say_no_memory();
    for (size_t i = 0; !result && i < count; i++) {
        result = operand_of(job, &job->bindings[i], &scalars[i], &operands[formula.operand_count]);
        formula.operand_count += !only_serves_others(job, &job->bindings[i]);
    }
    if (!result)
        result = read_options(job, &formula);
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

static outcome compute(job *job, progress_bar *bar) {
    outcome result = record_formula(job);
    if (!result)
        result = outputs_check_sizes(job);
    for (const job_binding *each = job->bindings; !result && each < result_of(job); each++)
        if (each->created)
            result = check(spw_array_discard(each->created), each->name);
    if (result)
        return result;
    if (!job->request->quiet && !job->request->mpi)
        progress_start(bar, (double)spw_context_report(job->context)->launches_recorded);
    return check(spw_finish(job->context), NULL);
}

/* Readers of JSON take a real number for a double, so a float is printed as the double that equals
 * it. */
static void print_json_number(const spw_array_info *info, const char *item) {
    if (!is_real_type(info->type)) {
        (void)fputs(number_phrase(info->type, item).text, stdout);
        return;
    }
    double value = number_load(info->type, item).as_real;
    phrase spelt = number_phrase(SPW_TYPE_FLOAT64, &value);
    if (isfinite(value))
        (void)printf("%s%s", spelt.text, strpbrk(spelt.text, ".e") ? "" : ".0");
    else
        (void)printf("\"%s\"", isnan(value) ? "NaN" : value < 0 ? "-Infinity" : "Infinity");
}

/* The JSON is written by hand, since Jansson has no unsigned 64-bit integers. */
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

static const procedure formula_procedure = {operands_init, compute, deliver};

outcome command_map(char **words) {
    return run_procedure(FORM_MAP, words, &formula_procedure);
}

outcome command_reduce(char **words) {
    return run_procedure(FORM_REDUCE, words, &formula_procedure);
}
