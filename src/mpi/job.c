/* A job's life, and the callbacks through which it takes a context's launches. */
#include "mpi/job.h"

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

static bool allocate(spw_mpi *self) {
    size_t ranks = (size_t)self->info.ranks;
    self->outgoing = calloc(CHUNK_BYTES, 1);
    self->incoming = calloc(CHUNK_BYTES, 1);
    self->votes = calloc(ranks, sizeof *self->votes);
    self->alarms = calloc(ranks, sizeof(MPI_Request));
    self->wanted = calloc(ranks, sizeof *self->wanted);
    self->reports = calloc(ranks, sizeof *self->reports);
    return self->outgoing && self->incoming && self->votes && self->alarms && self->wanted &&
           self->reports;
}

static bool start_mpi(spw_mpi *self) {
    int started = 0, level;
    if (MPI_Initialized(&started) != MPI_SUCCESS)
        return false;
    self->started_mpi = !started;
    return started || MPI_Init_thread(NULL, NULL, MPI_THREAD_FUNNELED, &level) == MPI_SUCCESS;
}

static bool join(spw_mpi *self) {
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

spw_status spw_mpi_create(const spw_mpi_options *options, spw_mpi **job) {
    if (!job || (options && options->size != sizeof *options))
        return SPW_ERROR_ARGUMENT;
    spw_mpi *self = calloc(1, sizeof *self);
    if (!self)
        return SPW_ERROR_HOST_MEMORY;
    if (options)
        self->options = *options;
    self->info = (spw_mpi_info){.failed_rank = -1, .message = self->message};
    if (!start_mpi(self) || !join(self)) {
        job_free(self);
        return SPW_ERROR_ARGUMENT;
    }
    int all_have_memory = allocate(self);
    MPI_Allreduce(MPI_IN_PLACE, &all_have_memory, 1, MPI_INT, MPI_LAND, self->all);
    if (!all_have_memory) {
        spw_mpi_destroy(self);
        return SPW_ERROR_HOST_MEMORY;
    }
    launcher_check(self);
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

static void settle_array(spw_mpi *self, slab *slab, spw_access mode) {
    if (slab->writers || (slab->users && mode != SPW_ACCESS_READ))
        passes_run(self, 0);
    if (slab_is_spread(slab) && job_finish(self)) {
        slab_gather(self, slab);
        ranks_agree(self, STAGE_SETTLE, NULL);
    }
    if (mode != SPW_ACCESS_READ)
        slab_drop_slice(self, slab);
}

bool job_finish(spw_mpi *self) {
    if (!self->status)
        job_check(self, spw_finish(self->context));
    return ranks_agree(self, STAGE_SETTLE, NULL);
}

static spw_status on_settle(void *user, spw_array *array, spw_access mode, const char **why) {
    spw_mpi *self = user;
    if (self->busy)
        return SPW_OK;
    self->busy = true;
    slab *slab = slab_find(self, array);
    if (slab) {
        settle_array(self, slab, mode);
    } else if (!array) {
        passes_run(self, 0);
        job_finish(self);
    }
    return leave_callback(self, why);
}

static void on_forget(void *user, spw_array *array) {
    slab *slab = slab_find(user, array);
    if (slab)
        slab_forget(user, slab);
}

spw_status spw_mpi_attach(spw_mpi *self, spw_context *context) {
    if (!self)
        return SPW_ERROR_ARGUMENT;
    spw_delegate delegate = {sizeof delegate, self, on_launch, on_settle, on_forget};
    if (self->context)
        job_fail(self, SPW_ERROR_ARGUMENT, "a job serves one context at a time; detach it first");
    else if (job_check(self, spw_context_delegate(context, &delegate)))
        self->context = context;
    ranks_agree(self, STAGE_CALLER, NULL);
    return self->status;
}

void spw_mpi_detach(spw_mpi *self) {
    if (!self || !self->context)
        return;
    tasks_retire(self, self->queued);
    while (self->slabs)
        slab_forget(self, self->slabs);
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
