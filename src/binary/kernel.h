/* Describing a kernel of a compiled CUDA program, of which only the PTX is known.
 *
 * PTX does not say which parameters are pointers, so the caller tells, from the values in a launch.
 * The description has these parameters, in this order:
 *
 *     a scalar for each of the kernel's own, which gets the bytes that the program gave;
 *     an array of bytes for each pointer, which the edited code loads in that pointer's place;
 *     a scalar with `is_variable` for each module variable that the kernel reads, under its symbol.
 */
#ifndef SPW_BINARY_KERNEL_H
#define SPW_BINARY_KERNEL_H

#include "access/description.h"

/* Eight bytes of a parameter, which may be a struct. */
typedef struct pointer_place {
    uint32_t parameter, offset;
} pointer_place;

typedef struct binary_request {
    const text *ptx;
    const char *entry;
    const pointer_place *pointers; /* in rising order */
    size_t pointer_count;
    unsigned most_registers; /* for a thread, so that the same blocks fit as before; or 0 */
    /* Whether the driver finds this variable in the program's own module. */
    bool (*has_variable)(void *user, const char *symbol);
    void *user;
} binary_request;

/* Makes a complete description for a CUDA device. It is SPW_ERROR_SOURCE if the kernel cannot run
 * in tiles whatever its arguments are, and the message then continues "it runs whole because".
 * Finish the result, failed or not. */
MUST_CHECK spw_status binary_describe(device *device, const binary_request *request,
                                      kernel_description *result);

#endif
