/* Moving a buffer between device and host. Nothing may be using it. A failed move leaves it where
 * it was. */
#ifndef SPW_INTERPOSE_SPILL_MOVES_H
#define SPW_INTERPOSE_SPILL_MOVES_H

#include "interpose/spill/ledger.h"

#define HOST_LIMITS (CL_MEM_HOST_WRITE_ONLY | CL_MEM_HOST_READ_ONLY | CL_MEM_HOST_NO_ACCESS)

cl_int move_out(allocation *root);
cl_int move_in(allocation *root);

/* The device memory of the last buffer that moved out is kept for one of the same size to move
 * into, which spares the driver an allocation. This gives it up. */
void moves_release_spare(void);

/* Lets commands use a buffer that is not on the device in host memory. */
cl_int open_on_host(allocation *root);

/* Gives a buffer that is nowhere its first contents, on the host. */
cl_int fill_on_host(allocation *root, const void *contents);

/* Makes a driver that allocates lazily provide the memory now. */
cl_int force_commitment(realm *owner, cl_mem buffer);

/* The driver's object as things stand, which for a sub-buffer may have to be made. NULL if the
 * buffer is nowhere. */
cl_int driver_object(allocation *self, cl_mem *object);

/* Releases the driver's objects behind a stand-in. */
void release_driver_objects(allocation *self);

#endif
