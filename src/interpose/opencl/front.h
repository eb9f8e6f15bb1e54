/* The OpenCL front: the wrappers that feed the tracker and take commands through the policy.
 *
 * A call passes the policy's own wrappers first, for the functions that only that policy cares
 * about, then the front's wrappers in `tracked`, and then reaches `driver`. */
#ifndef SPW_INTERPOSE_OPENCL_FRONT_H
#define SPW_INTERPOSE_OPENCL_FRONT_H

#include "interpose/journal.h"
#include "interpose/lock.h"
#include "interpose/opencl/opencl.h"
#include "interpose/policy.h"

typedef void(CL_CALLBACK *event_function)(cl_event, cl_int, void *);
typedef void(CL_CALLBACK *svm_free_function)(cl_command_queue, cl_uint, void *[], void *);

extern cl_icd_dispatch tracked;

/* The `order` of a submission, within a function that has the WAIT_PARAMETERS. */
#define ORDER_AS(type) .order = {type, WAIT_ARGUMENTS}

/* Each puts its wrappers into `tracked`. They run in this order. */
void install_object_calls(void);
void install_transfer_calls(void);
void install_kernel_calls(void);
void install_event_calls(void);

/* Enters an object that the driver made, and returns it; NULL for a NULL handle, an untracked kind
 * or a failure. `owner` is its context, or an object of that context. Takes the lock itself. */
object *track(object_kind kind, void *handle, void *owner, memory_maker maker);

/* Looks up a context, queue or kernel. An unknown one is entered if the policy adopts it, which
 * fails with the driver's error for an invalid handle. Otherwise `found` is set to NULL. */
cl_int find_or_adopt(void *handle, object_kind kind, object **found);

/* The function of this name in a table, if loaders export it and the driver has it; else NULL. */
void *entry_named(const cl_icd_dispatch *table, const char *name);

/* The `find_function` of a foreign context. */
static inline void *driver_entry(const char *name) {
    return entry_named(&driver, name);
}

/* Follows a command that the driver has accepted. Takes the lock itself. */
void note_command(cl_command_queue queue, cl_uint wait_count, const cl_event *waits,
                  const cl_event *event);

/* Retains the event for the callback, which must release it. Frees `argument` on failure. */
cl_int set_retaining_callback(const cl_icd_dispatch *table, cl_event event, cl_int when,
                              event_function function, void *argument);

/* A text about the program, or with a `target` about its build. To be freed; NULL if empty. */
char *program_text(cl_program program, cl_device_id target, cl_uint name);
/* Fills in what the driver says about a new kernel. */
cl_int describe_kernel(cl_kernel handle, tracked_kernel *self);
/* Sets again each proxy argument whose driver object was replaced since it was set. */
cl_int refresh_arguments(object *kernel);

/* Each returns whether the driver answered. */
static inline bool query_memory(cl_mem memory, cl_mem_info name, size_t capacity, void *value) {
    return driver.clGetMemObjectInfo(memory, name, capacity, value, NULL) == CL_SUCCESS;
}

static inline bool query_device(cl_device_id device, cl_uint name, size_t capacity, void *value) {
    return driver.clGetDeviceInfo(device, name, capacity, value, NULL) == CL_SUCCESS;
}

/* CL_QUEUED if the driver does not answer. */
static inline cl_int event_status(cl_event event) {
    cl_int status = CL_QUEUED;
    (void)driver.clGetEventInfo(event, CL_EVENT_COMMAND_EXECUTION_STATUS, sizeof status, &status,
                                NULL);
    return status;
}

/* One of an image's sizes, or zero if the driver does not answer. */
static inline size_t image_size(cl_mem image, cl_image_info name) {
    size_t size = 0;
    (void)driver.clGetImageInfo(image, name, sizeof size, &size, NULL);
    return size;
}

static inline unsigned access_of_map(cl_map_flags flags) {
    return (flags & CL_MAP_READ ? USE_READS : 0) |
           (flags & (CL_MAP_WRITE | CL_MAP_WRITE_INVALIDATE_REGION) ? USE_WRITES : 0);
}

/* From a box's first byte to its last. Empty for a box that the driver will refuse anyway. */
span box_span(const size_t *origin, const size_t *region, box_pitches pitches);

static inline uint64_t volume_of(const size_t *region) {
    return region ? product_or_max((uint64_t[]){region[0], region[1], region[2]}) : 0;
}

#endif
