/* Kernels' parameters, and the arguments that the program gave them. */
#ifndef SPW_INTERPOSE_CHECK_KERNELS_H
#define SPW_INTERPOSE_CHECK_KERNELS_H

#include "interpose/check/objects.h"
#include "interpose/check/source.h"

typedef enum parameter_kind {
    TAKES_UNKNOWN, /* the driver does not describe it */
    TAKES_VALUE,
    TAKES_BUFFER,
    TAKES_LOCAL,
    TAKES_IMAGE,
    TAKES_SAMPLER
} parameter_kind;

typedef enum argument_state {
    UNSET,
    SPOILED, /* setting it failed, and that was reported */
    HOLDS_BYTES,
    HOLDS_LOCAL,
    HOLDS_NULL,
    HOLDS_OBJECT,
    HOLDS_FOREIGN /* something that the layer did not see being made */
} argument_state;

typedef struct argument {
    char name[64], type[64];
    parameter_kind takes;
    bool constant, read_only;
    size_t element_bytes; /* of the value, or of what it points to; zero if unknown */
    argument_state state;
    size_t bytes; /* of the value or the local memory; for a shared pointer, its offset */
    void *value;
    object *object;
    uint64_t serial; /* the object's, when it was set */
    finding_record *finding;
} argument;

typedef struct kernel {
    char name[NAME_BYTES];
    const source *source;
    bool misnumbered, follows_pointers;
    /* What the driver says of it on the device of its last launch. */
    const struct device *device;
    size_t most_items, required[3];
    uint64_t own_local_bytes;
    cl_uint count;
    argument arguments[];
} kernel;

void kernel_adopt(object *owner);
void kernel_forget(object *owner);

/* NULL for a kernel that the layer knows nothing about. */
kernel *kernel_of(cl_kernel handle);

/* The memory behind an argument, or NULL. */
object *argument_memory(const argument *self);
bool argument_may_be_written(const argument *self);

#endif
