/* The words of `spillway run`, a line each, through to a checked launch in a dry context. No file
 * is opened: the kernel is always the one below, and every input is a small grid. */
#include <string.h>

#include "cli/job/outputs.h"
#include "cli/job/steps.h"
#include "cli/job/values.h"
#include "fuzz.h"

enum {
    MOST_WORDS = 64,
    MOST_STEPS = 3
};

static const char code[] =
    "// spillway: read in[i1-1 ... i1+1][w], overwrite out[i1][w]\n"
    "kernel void k(global const float *in, global float *out, local int *tmp, long w, uchar c,"
    " float x, int3 v) {}";

/* Plans rest on measured rates, so the real clock would make the fuzzer's path a matter of chance.
 */
WRAPPED(double, system_seconds, (void)) {
    static _Thread_local uint64_t readings;
    return (double)++readings / (1 << 16);
}

/* Compiling once, in a context that lasts, makes an input a thousand times faster. */
static spw_context *lasting_context;
static spw_kernel *the_kernel;

WRAPPED(spw_status, spw_kernel_load,
        (spw_context * context, const char *path, const char *name,
         const spw_kernel_options *options, spw_kernel **kernel)) {
    (void)context;
    (void)path;
    (void)name;
    (void)options;
    *kernel = the_kernel;
    return SPW_OK;
}

WRAPPED(spw_status, spw_array_load,
        (spw_context * context, const char *path, const spw_load_options *options,
         spw_array **array)) {
    (void)path;
    return spw_array_create(context, options->type, 2, (const uint64_t[]){64, 16}, array);
}

/* Even a dry run takes as long as its arrays are large. */
static bool stop_at_once(void *user, const spw_report *report) {
    (void)user;
    (void)report;
    return false;
}

static void open_context(void) {
    const spw_options options = {
        .size = sizeof options, .memory = 1 << 24, .progress = stop_at_once};
    const spw_dry_options dry = {.size = sizeof dry, .skip_sample = true};
    const spw_kernel_options source = {.size = sizeof source, .source = code};
    REQUIRE(spw_context_create_dry(&options, &dry, &lasting_context) == SPW_OK);
    REQUIRE(real_spw_kernel_load(lasting_context, "k.cl", NULL, &source, &the_kernel) == SPW_OK);
}

static void run_dry(const request *asked) {
    job job;
    uint64_t steps = 0;
    outcome result = job_init(&job, asked, lasting_context);
    if (!result)
        result = outputs_check_names(&job);
    if (!result)
        result = arrays_open_all(&job);
    if (!result)
        result = steps_count(&job, &steps);
    if (!result)
        REQUIRE(steps_run(&job, steps < MOST_STEPS ? steps : MOST_STEPS, false) != FINDING);
    spw_status finished = spw_finish(lasting_context);
    REQUIRE(finished == SPW_OK || finished == SPW_ERROR_CANCELLED);
    for (size_t i = 0; i < job.binding_count; i++)
        REQUIRE(spw_array_destroy(job.bindings[i].created) == SPW_OK);
    job_free(&job);
}

void fuzz_one(char *input, size_t size) {
    (void)size;
    if (!lasting_context)
        open_context();
    char *words[MOST_WORDS + 1] = {0};
    for (size_t i = 0; input && *input && i < MOST_WORDS; i++)
        words[i] = strsep(&input, "\n");
    request asked;
    outcome result = request_parse(FORM_RUN, words, &asked);
    REQUIRE(result == SUCCESS || result == WRONG_COMMAND);
    if (!result && !asked.help && !asked.verify)
        run_dry(&asked);
    request_free(&asked);
}
