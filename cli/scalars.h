/* Binding what is passed by value: numbers, vectors, structs, and sizes of local memory. */
#ifndef SPILLWAY_CLI_SCALARS_H
#define SPILLWAY_CLI_SCALARS_H

#include "job.h"

/* Binds every parameter of the kernel that is no array, as of the job's present step. */
outcome scalars_bind(job *job, const stage *kernel);

#endif
