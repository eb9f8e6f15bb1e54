#include "cli/job/cluster.h"

#include <dlfcn.h>
#include <stdio.h>
#include <stdio_ext.h>

#include "base/files.h"
#include "base/libraries.h"
#include "cli/job/signals.h"
#include "cli/output/json.h"
#include "mpi/spillway_mpi.h"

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
static spw_mpi *world;
static const spw_mpi_info *this_rank;
static const spw_mpi_figures *figures;

static outcome load(void) {
    /* The MPI library beside the library in use is of the same build. Its symbols are global, since
     * MPI's own plug-ins look them up. */
    char path[PATH_MAX];
    bool found = path_beside_library(spw_version(), LIBRARY, path);
    void *library = dlopen(found ? path : LIBRARY, RTLD_NOW | RTLD_GLOBAL);
#define FIND(name) &&library_function(library, "spw_mpi_" #name, &mpi.name)
    if (library CALLS(FIND))
        return SUCCESS;
    const char *cause = dlerror();
    if (found && !file_exists(path))
        cause = "this Spillway was built without MPI, as every portable wheel is";
    return say_error(
        FAILURE,
        "--mpi needs Spillway's MPI library and MPI itself: %s. Install OpenMPI (on "
        "Debian and Ubuntu: apt install libopenmpi-dev openmpi-bin), and build Spillway "
        "from its source, with `./dev build` or `pip install .`",
        cause);
}

static bool is_interrupted(void *user) {
    (void)user;
    return signals_interrupted();
}

/* The ranks agree on a status, so each outcome travels as one. */
static const spw_status statuses[] = {[SUCCESS] = SPW_OK,
                                      [FAILURE] = SPW_ERROR_FILE,
                                      [WRONG_COMMAND] = SPW_ERROR_ARGUMENT,
                                      [FINDING] = SPW_ERROR_DECLARATION,
                                      [INTERRUPTED] = SPW_ERROR_CANCELLED};

static outcome outcome_of(spw_status status) {
    for (outcome each = SUCCESS; each <= INTERRUPTED; each++)
        if (statuses[each] == status)
            return each;
    return FAILURE;
}

static outcome check_mpi(spw_status status) {
    outcome result = outcome_of(status);
    return result && result != INTERRUPTED ? say_error(result, "%s", this_rank->message) : result;
}

outcome cluster_join(char **words) {
    static char held_back[HELD_BACK_BYTES];
    while (*words && !same_string(*words, "--mpi"))
        words++;
    if (!*words)
        return SUCCESS;
    outcome result = load();
    if (result)
        return result;
    if (mpi.create(&(spw_mpi_options){sizeof(spw_mpi_options), .interrupted = is_interrupted},
                   &world))
        return say_error(FAILURE, "cannot join the MPI job; check mpirun, and that memory is free");
    this_rank = mpi.description(world);
    if (!cluster_leads())
        signals_keep_quiet(true);
    if (setvbuf(stderr, held_back, _IOFBF, sizeof held_back) != 0 ||
        (!cluster_leads() && !freopen("/dev/null", "w", stdout)))
        return say_error(FAILURE, "cannot redirect the output of rank %d", this_rank->rank);
    return check_mpi(mpi.agree(world, SPW_OK, NULL));
}

outcome cluster_leave(outcome own) {
    if (!world)
        return own;
    outcome result = outcome_of(mpi.agree(world, statuses[own], NULL));
    bool speaks = this_rank->rank == (result ? this_rank->failed_rank : 0);
    if (result && !own)
        result = check_mpi(statuses[result]);
    if (!speaks)
        __fpurge(stderr);
    else if (result && result != INTERRUPTED && this_rank->ranks > 1)
        say("that was rank %d of %d; all have stopped", this_rank->rank, this_rank->ranks);
    /* mpirun kills all ranks once one rank has exited, and ending MPI waits for all ranks. */
    (void)fflush(stderr);
    signals_keep_quiet(!speaks);
    if (result == INTERRUPTED)
        signals_say_interrupted();
    mpi.destroy(world);
    world = NULL;
    return result == INTERRUPTED ? FAILURE : result;
}

bool cluster_leads(void) {
    return !world || this_rank->rank == 0;
}

bool cluster_should_stop(void) {
    return world && mpi.should_stop(world);
}

const char *cluster_device(const request *asked) {
    if (!world)
        return asked->device;
    bool is_cuda = ends_with(asked->source, ".cu") || ends_with(asked->source, ".cuh");
    const char *backend = is_cuda ? "cuda" : "opencl";
    return mpi.device(world, asked->device, asked->form == FORM_RUN ? backend : NULL);
}

outcome cluster_attach(spw_context *context) {
    return world ? check_mpi(mpi.attach(world, context)) : SUCCESS;
}

void cluster_detach(void) {
    if (world)
        mpi.detach(world);
}

outcome cluster_save(const spw_output *outputs, size_t count) {
    return world ? check_mpi(mpi.save(world, outputs, count))
                 : check(spw_arrays_save(outputs, count), NULL);
}

outcome cluster_collect(void) {
    return world ? check_mpi(mpi.report(world, &figures)) : SUCCESS;
}

json_t *cluster_with_ranks(json_t *report) {
    if (!figures)
        return report;
    json_t *ranks = json_array();
    for (const spw_mpi_figures *rank = figures; rank < figures + this_rank->ranks; rank++)
        // clang-format off
        ranks = with_item(ranks, json_pack("{ss sI sI sI sI sI sI sI sI}",
            "device", rank->device,
            "exchanges", as_json_int(rank->exchanges),
            "peak_slab_bytes", as_json_int(rank->peak_slab_bytes),
            "bytes_sent", as_json_int(rank->bytes_sent),
            "bytes_received", as_json_int(rank->bytes_received),
            "bytes_saved", as_json_int(rank->bytes_saved),
            "peak_device_bytes", as_json_int(rank->peak_device_bytes),
            "bytes_to_device", as_json_int(rank->bytes_to_device),
            "bytes_from_device", as_json_int(rank->bytes_from_device)));
    // clang-format on
    return with_member(report, "ranks", ranks);
}

void cluster_summarize(void) {
    if (!figures)
        return;
    uint64_t sent = 0;
    for (int rank = 0; rank < this_rank->ranks; rank++)
        sent += figures[rank].bytes_sent;
    (void)fprintf(stderr, "  that is rank 0 of %d; between the ranks: %s, %s\n", this_rank->ranks,
                  sized(sent).text, count_phrase(figures->exchanges, "exchange", "exchanges").text);
}
