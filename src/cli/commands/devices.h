/* The devices of another machine, as its `spillway devices --json` printed them. */
#ifndef SPW_CLI_COMMANDS_DEVICES_H
#define SPW_CLI_COMMANDS_DEVICES_H

#include "cli/output/messages.h"

typedef struct recorded_devices {
    spw_device_info *devices;
    const spw_device_info **list; /* ends with NULL */
} recorded_devices;

/* Free the devices after a failure too. */
outcome recorded_devices_read(const char *path, recorded_devices *self);
void recorded_devices_free(recorded_devices *self);

#endif
