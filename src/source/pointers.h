/* The macros with which kernels follow the pointers of a shared region. */
#ifndef SPW_SOURCE_POINTERS_H
#define SPW_SOURCE_POINTERS_H

#include "source/source.h"

/* Appends SPW_AT and SPW_GLOBAL if the main file, or a header of it, might use them.
 *
 * A region's pointers always hold the host's addresses, so they can be copied, compared and stored
 * as they are. The kernel gets the region's root, and the 8 bytes before that hold the root's
 * address on the host. The distance between the two is 0 under SVM, so one program serves every
 * kind of sharing. */
void pointers_write_macros(const source *source, text *out);

#endif
