/* Choosing which of a run's arrays go from the device straight to their files. */
#ifndef SPW_CLI_JOB_SENDING_H
#define SPW_CLI_JOB_SENDING_H

#include "cli/job/job.h"

/* Tells the library which arrays to download as they are computed, or to send straight to their
 * files. It gives up all others unless a checkpoint needs them. */
outcome sending_announce(job *job);

#endif
