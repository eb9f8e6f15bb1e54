/* Noticing a launcher that belongs to another MPI. Each process then takes itself for a job of one
 * rank, so all would do the whole work and write the same files. */
#include <stdlib.h>
#include <string.h>

#include "mpi/job.h"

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

static void refuse(spw_mpi *self, const struct launcher *launcher, long processes) {
    char library[MPI_MAX_LIBRARY_VERSION_STRING];
    int length;
    if (MPI_Get_library_version(library, &length) != MPI_SUCCESS)
        (void)strcpy(library, "another MPI");
    library[strcspn(library, ",\n")] = '\0';
    for (char *tab; (tab = strchr(library, '\t'));)
        *tab = ' ';
    job_fail(self, SPW_ERROR_ARGUMENT,
             "%s started %ld processes (%s), but Spillway's MPI, %s, sees each as a job of its "
             "own; %s, or build Spillway with the launcher's MPI, which CMake takes from "
             "MPI_C_COMPILER",
             launcher->name, processes, launcher->size_variable, library, launcher->remedy);
}

void launcher_check(spw_mpi *self) {
    if (self->options.communicator || self->info.ranks > 1)
        return;
    for (size_t i = 0; i < sizeof launchers / sizeof *launchers; i++) {
        const char *size = getenv(launchers[i].size_variable);
        if (!size)
            continue;
        long processes = strtol(size, NULL, 10);
        if (processes > 1)
            refuse(self, &launchers[i], processes);
        return;
    }
}
