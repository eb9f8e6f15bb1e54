/* Saving launches with their inputs, for the command to replay on Oclgrind. */
#ifndef SPW_INTERPOSE_CHECK_CAPTURING_H
#define SPW_INTERPOSE_CHECK_CAPTURING_H

#include "interpose/check/kernels.h"

typedef struct launch {
    cl_command_queue queue;
    kernel *kernel;
    launch_shape shape; /* with local sizes of zero where the driver chooses */
    cl_uint wait_count;
    const cl_event *waits;
} launch;

void capturing_start(void);

/* Call without the lock, before the launch is enqueued. Waits for its inputs if it is a new one. */
void capture_launch(const launch *self);

/* Reads the arguments' contents into the capture. Returns why it could not, or NULL. */
const char *snapshot_arguments(const launch *self, capture *into);

#endif
