#include "cli/job/cluster.h"

#include "mpi/spillway_mpi.h"
#include <dlfcn.h>
#include <limits.h>
#include <stdio.h>
#include <stdio_ext.h>
#include <string.h>

#include "cli/output/json.h"
#include "cli/signals.h"
#include "cli/units.h"
#include "cli/words.h"

#define LIBRARY "libspillway_mpi.so.0"

// clang-format off
#define CALLS(X) \
    X(create) X(destroy) X(description) X(device) X(attach) X(detach) X(save) X(agree) \
    X(should_stop) X(report)
// clang-format on

enum {
    HELD_BACK_BYTES = 1 << 20
};

static struct {
// NOLINTNEXTLINE(bugprone-macro-parentheses): the name is a declarator.
#define DECLARE(name) __typeof__(spw_mpi_##name) *name;
    CALLS(DECLARE)
} mpi;

/* All are NULL without --mpi. */
static spw_mpi *job;
static const spw_mpi_info *place;
static const spw_mpi_figures *figures;

static bool find_call(void *library, const char *name, void *call) {
    void *address = dlsym(library, name);
    memcpy(call, &address, sizeof address);
    return address != NULL;
}

/* The one beside the library in use, which is of the same build. */
static void *open_library(void) {
    Dl_info own;
    const char *slash = dladdr(spw_version(), &own) ? strrchr(own.dli_fname, '/') : NULL;
    char path[PATH_MAX];
    bool found = slash && snprintf(path, sizeof path, "%.*s/" LIBRARY, (int)(slash - own.dli_fname),
                                   own.dli_fname) < PATH_MAX;
    /* Global, since MPI's own plug-ins look its symbols up. */
    return dlopen(found ? path : LIBRARY, RTLD_NOW | RTLD_GLOBAL);
}

static outcome load(void) {
    void *library = open_library();
#define FIND(name) &&find_call(library, "spw_mpi_" #name, &mpi.name)
    if (library CALLS(FIND))
        return SUCCESS;
    return say_error(
        FAILURE,
        "--mpi needs Spillway's MPI library and MPI itself: %s. Install OpenMPI (on Debian "
        "and Ubuntu: apt install libopenmpi-dev openmpi-bin), and build Spillway again",
        dlerror());
}

static bool is_interrupted(void *user) {
    (void)user;
    return signals_interrupted();
}

static bool asks_for_mpi(char **words) {
    if (!same_string(words[0], "run") && !same_string(words[0], "map") &&
        !same_string(words[0], "reduce"))
        return false;
    while (*words && !same_string(*words, "--mpi"))
        words++;
    return *words != NULL;
}

static spw_status status_of(outcome result) {
    static const spw_status statuses[] = {[SUCCESS] = SPW_OK,
                                          [FAILURE] = SPW_ERROR_FILE,
                                          [WRONG_COMMAND] = SPW_ERROR_ARGUMENT,
                                          [FINDING] = SPW_ERROR_DECLARATION,
                                          [INTERRUPTED] = SPW_ERROR_CANCELLED};
    return statuses[result];
}

static outcome outcome_of(spw_status status) {
    for (outcome each = SUCCESS; each <= INTERRUPTED; each++)
        if (status_of(each) == status)
            return each;
    return FAILURE;
}

static outcome check_job(spw_status status) {
    outcome result = outcome_of(status);
    return result && result != INTERRUPTED ? say_error(result, "%s", place->message) : result;
}

outcome cluster_join(char **words) {
    static char held_back[HELD_BACK_BYTES];
    if (!asks_for_mpi(words))
        return SUCCESS;
    outcome result = load();
    if (result)
        return result;
    if (mpi.create(&(spw_mpi_options){sizeof(spw_mpi_options), .interrupted = is_interrupted},
                   &job))
        return say_error(FAILURE, "cannot join the MPI job; check mpirun, and that memory is free");
    place = mpi.description(job);
    if (!cluster_leads())
        signals_keep_quiet(true);
    if (setvbuf(stderr, held_back, _IOFBF, sizeof held_back) != 0 ||
        (!cluster_leads() && !freopen("/dev/null", "w", stdout)))
        return say_error(FAILURE, "cannot redirect the output of rank %d", place->rank);
    return check_job(mpi.agree(job, SPW_OK, NULL));
}

outcome cluster_leave(outcome own) {
    if (!job)
        return own;
    outcome result = outcome_of(mpi.agree(job, status_of(own), NULL));
    bool speaks = place->rank == (result ? place->failed_rank : 0);
    if (result && !own)
        result = check_job(status_of(result));
    if (!speaks)
        __fpurge(stderr);
    else if (result && result != INTERRUPTED && place->ranks > 1)
        say("that was rank %d of %d; all have stopped", place->rank, place->ranks);
    /* mpirun kills all ranks once one has left, and ending MPI waits for all. */
    (void)fflush(stderr);
    signals_keep_quiet(!speaks);
    if (result == INTERRUPTED)
        signals_say_interrupted();
    mpi.destroy(job);
    job = NULL;
    return result == INTERRUPTED ? FAILURE : result;
}

bool cluster_leads(void) {
    return !job || place->rank == 0;
}

bool cluster_should_stop(void) {
    return job && mpi.should_stop(job);
}

const char *cluster_device(const request *asked) {
    if (!job)
        return asked->device;
    bool is_cuda = ends_with(asked->source, ".cu") || ends_with(asked->source, ".cuh");
    const char *backend = is_cuda ? "cuda" : "opencl";
    return mpi.device(job, asked->device, asked->form == FORM_RUN ? backend : NULL);
}

outcome cluster_attach(spw_context *context) {
    return job ? check_job(mpi.attach(job, context)) : SUCCESS;
}

void cluster_detach(void) {
    if (job)
        mpi.detach(job);
}

outcome cluster_save(const spw_output *outputs, size_t count) {
    return job ? check_job(mpi.save(job, outputs, count))
               : check(spw_arrays_save(outputs, count), NULL);
}

outcome cluster_collect(void) {
    return job ? check_job(mpi.report(job, &figures)) : SUCCESS;
}

static json_t *describe_rank(const spw_mpi_figures *rank) {
    // clang-format off
    return json_pack("{ss sI sI sI sI sI sI sI sI}",
        "device", rank->device,
        "exchanges", as_json_int(rank->exchanges),
        "peak_slab_bytes", as_json_int(rank->peak_slab_bytes),
        "bytes_sent", as_json_int(rank->bytes_sent),
        "bytes_received", as_json_int(rank->bytes_received),
        "bytes_saved", as_json_int(rank->bytes_saved),
        "peak_device_bytes", as_json_int(rank->peak_device_bytes),
        "bytes_to_device", as_json_int(rank->bytes_to_device),
        "bytes_from_device", as_json_int(rank->bytes_from_device));
    // clang-format on
}

json_t *cluster_with_ranks(json_t *report) {
    if (!figures || !report)
        return report;
    json_t *ranks = json_array();
    for (int rank = 0; rank < place->ranks; rank++)
        ranks = with_item(ranks, describe_rank(&figures[rank]));
    if (json_object_set_new(report, "ranks", ranks) == 0)
        return report;
    json_decref(report);
    return NULL;
}

void cluster_summarize(void) {
    if (!figures)
        return;
    uint64_t sent = 0;
    for (int rank = 0; rank < place->ranks; rank++)
        sent += figures[rank].bytes_sent;
    (void)fprintf(stderr, "  that is rank 0 of %d; between the ranks: %s, %s\n", place->ranks,
                  size_phrase(sent).text,
                  count_phrase(figures->exchanges, "exchange", "exchanges").text);
}
