/* Devices, their limits, and the search for one. */
#ifndef SPW_INTERPOSE_CHECK_DEVICES_H
#define SPW_INTERPOSE_CHECK_DEVICES_H

#include "interpose/check/objects.h"

/* The lower of the device's own limit and the recorded device's. */
typedef struct limit {
    uint64_t value;
    const char *device; /* whose it is */
    bool recorded;
} limit;

typedef struct device {
    cl_device_id handle;
    char name[128];
    limit global, allocation, local, constant, group;
    size_t items[3];
    uint64_t alignment, constant_arguments;
    bool uneven_groups, maps_in_place;
    uint64_t allocated_bytes;
} device;

/* Reports a handle that cannot be a device. */
bool device_admit(cl_device_id handle);

/* Whether the call in progress failed because an earlier search found no device. */
bool device_search_explains(void);

/* Lowers a query's answer to the recorded device's, so that a program that adapts is not blamed. */
void device_adjust_answer(cl_uint name, void *value);

void context_adopt(object *context);
void queue_adopt(object *queue);

#endif
