/* Binding what is passed by value: numbers, vectors, structs, and sizes of local memory. */
#ifndef SPW_CLI_JOB_SCALARS_H
#define SPW_CLI_JOB_SCALARS_H

#include "cli/job/job.h"

/* Binds every parameter of the kernel that is no array, as of the job's present step. */
outcome scalars_bind(job *job, const job_kernel *kernel);

#endif
