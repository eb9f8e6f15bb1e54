/* The devices of another machine, as its `spillway devices --json` printed them. */
#ifndef SPW_CLI_COMMANDS_RECORDING_H
#define SPW_CLI_COMMANDS_RECORDING_H

#include "cli/output/messages.h"

typedef struct recording {
    spw_device_info *devices;
    const spw_device_info **list; /* ends with NULL */
} recording;

/* Free it after a failure too. */
outcome recording_read(const char *path, recording *self);
void recording_free(recording *self);

#endif
