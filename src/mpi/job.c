/* A job's life: joining the other ranks, choosing this rank's device, and the callbacks through
 * which the job takes a context's launches. */
#include "mpi/job.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static void job_free(spw_mpi *self) {
    free(self->outgoing);
    free(self->incoming);
    free(self->votes);
    free(self->alarms);
    free(self->wanted);
    free(self->reports);
    free(self);
}

static bool join(spw_mpi *self) {
    int started = 0, level;
    if (MPI_Initialized(&started) != MPI_SUCCESS ||
        (!started && MPI_Init_thread(NULL, NULL, MPI_THREAD_FUNNELED, &level) != MPI_SUCCESS))
        return false;
    self->started_mpi = !started;
    const MPI_Comm *given = self->options.communicator;
    if (MPI_Comm_dup(given ? *given : MPI_COMM_WORLD, &self->all) != MPI_SUCCESS)
        return false;
    MPI_Comm_set_errhandler(self->all, MPI_ERRORS_ARE_FATAL);
    MPI_Comm_rank(self->all, &self->info.rank);
    MPI_Comm_size(self->all, &self->info.ranks);
    MPI_Comm machine;
    MPI_Comm_split_type(self->all, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &machine);
    MPI_Comm_rank(machine, &self->rank_on_machine);
    MPI_Comm_free(&machine);
    return true;
}

/* Slurm comes last, because mpiexec is often started inside one of its steps. SLURM_NTASKS would
 * not do: a batch script has it too. */
static const struct launcher {
    const char *size_variable, *name, *remedy;
} launchers[] = {
    {"OMPI_COMM_WORLD_SIZE", "Open MPI's mpirun", "use the mpiexec of Spillway's MPI"},
    {"PMI_SIZE", "a launcher that speaks PMI, such as MPICH's mpiexec or srun,",
     "use the mpiexec of Spillway's MPI"},
    {"SLURM_STEP_NUM_TASKS", "srun",
     "choose a plug-in of srun that suits Spillway's MPI (PMIx for Open MPI, PMI2 for MPICH)"},
};

/* Under a launcher that belongs to another MPI, each process takes itself for a job of one rank, so
 * all would do the whole work and write the same files. */
static spw_status check_launcher(void) {
    const struct launcher *launcher = launchers;
    const char *size;
    while (!(size = getenv(launcher->size_variable)))
        if (++launcher == launchers + COUNT_OF(launchers))
            return SPW_OK;
    long processes = strtol(size, NULL, 10);
    if (processes <= 1)
        return SPW_OK;
    char library[MPI_MAX_LIBRARY_VERSION_STRING];
    int length;
    if (MPI_Get_library_version(library, &length) != MPI_SUCCESS)
        copy_string(library, sizeof library, "another MPI");
    library[strcspn(library, ",\n")] = '\0';
    for (char *tab; (tab = strchr(library, '\t'));)
        *tab = ' ';
    return fail(SPW_ERROR_ARGUMENT,
                "%s started %ld processes (%s), but Spillway's MPI, %s, sees each as a job of its "
                "own; %s, or build Spillway with the launcher's MPI, which CMake takes from "
                "MPI_C_COMPILER",
                launcher->name, processes, launcher->size_variable, library, launcher->remedy);
}

spw_status spw_mpi_create(const spw_mpi_options *options, spw_mpi **job) {
    if (!job || (options && options->size != sizeof *options))
        return SPW_ERROR_ARGUMENT;
    spw_mpi *self = calloc(1, sizeof *self);
    if (!self)
        return SPW_ERROR_HOST_MEMORY;
    if (options)
        self->options = *options;
    self->info = (spw_mpi_info){.failed_rank = -1, .message = self->message};
    if (!join(self)) {
        job_free(self);
        return SPW_ERROR_ARGUMENT;
    }
    size_t ranks = (size_t)self->info.ranks;
    self->outgoing = calloc(CHUNK_BYTES, 1);
    self->incoming = calloc(CHUNK_BYTES, 1);
    self->votes = calloc(ranks, sizeof *self->votes);
    self->alarms = calloc(ranks, sizeof(MPI_Request));
    self->wanted = calloc(ranks, sizeof *self->wanted);
    self->reports = calloc(ranks, sizeof *self->reports);
    int all_have_memory = self->outgoing && self->incoming && self->votes && self->alarms &&
                          self->wanted && self->reports;
    MPI_Allreduce(MPI_IN_PLACE, &all_have_memory, 1, MPI_INT, MPI_LAND, self->all);
    if (!all_have_memory) {
        spw_mpi_destroy(self);
        return SPW_ERROR_HOST_MEMORY;
    }
    if (!self->options.communicator && ranks == 1)
        job_check_own(self, check_launcher());
    *job = self;
    return SPW_OK;
}

void spw_mpi_destroy(spw_mpi *self) {
    if (!self)
        return;
    spw_mpi_detach(self);
    MPI_Comm_free(&self->all);
    if (self->started_mpi)
        MPI_Finalize();
    job_free(self);
}

const spw_mpi_info *spw_mpi_description(const spw_mpi *self) {
    return self ? &self->info : NULL;
}

/* ---- Dealing a machine's devices to the ranks that run on it */

static const char *word_in_turn(spw_mpi *self, const char *list) {
    int words = 1;
    for (const char *at = list; *at; at++)
        words += *at == ',';
    for (int skipped = 0; skipped < self->rank_on_machine % words; skipped++)
        list += strcspn(list, ",") + 1;
    (void)snprintf(self->device, sizeof self->device, "%.*s", (int)strcspn(list, ","), list);
    return self->device;
}

/* One card shows under both back ends, and a GPU in the processor is no match for a card. */
static bool is_of_kind(const spw_device_info *device, const char *backend, bool built_in) {
    return device->type == SPW_DEVICE_GPU && device->unified_memory == built_in &&
           starts_with(device->id, backend);
}

static bool take_gpu(spw_mpi *self, const spw_device_list *list, const char *backend,
                     bool built_in) {
    const spw_device_info *device;
    int count = 0;
    for (size_t i = 0; (device = spw_device_list_get(list, i)); i++)
        count += is_of_kind(device, backend, built_in);
    int turn = count ? self->rank_on_machine % count : 0;
    for (size_t i = 0; (device = spw_device_list_get(list, i)); i++)
        if (is_of_kind(device, backend, built_in) && turn-- == 0)
            copy_string(self->device, sizeof self->device, device->id);
    return count > 0;
}

/* Where there is no GPU, creating the context will say so, or take the CPU. */
static const char *gpu_in_turn(spw_mpi *self, const char *backend, const char *otherwise) {
    spw_device_list *list;
    if (!job_check(self, spw_device_list_create(&list)))
        return otherwise;
    bool found = false;
    for (int built_in = 0; !found && built_in < 2; built_in++)
        found = take_gpu(self, list, backend ? backend : "opencl", built_in) ||
                (!backend && take_gpu(self, list, "cuda", built_in));
    spw_device_list_destroy(list);
    return found ? self->device : otherwise;
}

const char *spw_mpi_device(spw_mpi *self, const char *choice, const char *backend) {
    if (!self)
        return choice;
    if (choice && strchr(choice, ','))
        return word_in_turn(self, choice);
    if (!choice || strcmp(choice, "all") == 0)
        return gpu_in_turn(self, backend, NULL);
    return strcmp(choice, "gpu") == 0 ? gpu_in_turn(self, backend, choice) : choice;
}

/* ---- The context's delegate */

static spw_status leave_callback(spw_mpi *self, const char **why) {
    if (self->status)
        ranks_agree(self, STAGE_CALLER, NULL);
    self->busy = false;
    *why = self->message;
    return self->status;
}

static spw_status on_launch(void *user, spw_call *call, const char **why) {
    spw_mpi *self = user;
    self->busy = true;
    task_enqueue(self, call);
    passes_run(self, MOST_QUEUED - 1);
    return leave_callback(self, why);
}

static spw_status on_settle(void *user, spw_array *array, spw_access mode, const char **why) {
    spw_mpi *self = user;
    if (self->busy)
        return SPW_OK;
    self->busy = true;
    rank_array *local = rank_array_find(self, array);
    if (!array || (local && (local->writers || (local->users && mode != SPW_ACCESS_READ))))
        passes_run(self, 0);
    if (!array)
        job_finish(self);
    if (local && (local->accumulating || local->owner_count) && job_finish(self)) {
        rank_array_gather(self, local);
        ranks_agree(self, STAGE_SETTLE, NULL);
    }
    if (local && mode != SPW_ACCESS_READ)
        rank_array_drop_slice(self, local);
    return leave_callback(self, why);
}

static spw_status on_unite(void *user, bool *flag, const char **why) {
    spw_mpi *self = user;
    /* An agreement gives the least of the ranks' numbers. */
    size_t is_clear = !*flag;
    if (ranks_agree(self, STAGE_UNITE, &is_clear))
        *flag = !is_clear;
    return leave_callback(self, why);
}

static void on_forget(void *user, spw_array *array) {
    rank_array *local = rank_array_find(user, array);
    if (local)
        rank_array_forget(user, local);
}

spw_status spw_mpi_attach(spw_mpi *self, spw_context *context) {
    if (!self)
        return SPW_ERROR_ARGUMENT;
    spw_delegate delegate = {sizeof delegate, self, on_launch, on_settle, on_forget, on_unite};
    if (self->context)
        job_check_own(
            self, fail(SPW_ERROR_ARGUMENT, "a job serves one context at a time; detach it first"));
    else if (job_check(self, spw_context_delegate(context, &delegate)))
        self->context = context;
    ranks_agree(self, STAGE_CALLER, NULL);
    return self->status;
}

void spw_mpi_detach(spw_mpi *self) {
    if (!self || !self->context)
        return;
    tasks_retire(self, self->queued);
    while (self->arrays)
        rank_array_forget(self, self->arrays);
    job_check(self, spw_context_delegate(self->context, NULL));
    self->context = NULL;
}

spw_status spw_mpi_report(spw_mpi *self, const spw_mpi_figures **figures) {
    if (!self || !figures)
        return SPW_ERROR_ARGUMENT;
    if (!ranks_agree(self, STAGE_REPORT, NULL))
        return self->status;
    spw_mpi_figures *own = &self->figures;
    const spw_report *report = spw_context_report(self->context);
    if (report && report->device) {
        memcpy(own->device, report->device->id, sizeof own->device);
        own->peak_device_bytes = report->peak_device_bytes;
        own->bytes_to_device = report->bytes_to_device;
        own->bytes_from_device = report->bytes_from_device;
    }
    MPI_Allgather(own, sizeof *own, MPI_BYTE, self->reports, sizeof *own, MPI_BYTE, self->all);
    *figures = self->reports;
    return SPW_OK;
}
