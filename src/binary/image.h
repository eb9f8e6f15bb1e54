/* An image is what a compiled CUDA program hands to the driver: a fat binary, machine code, or PTX
 * as text. */
#ifndef SPW_BINARY_IMAGE_H
#define SPW_BINARY_IMAGE_H

#include "base/text.h"

/* The part of an image that may hold PTX. A zeroed one holds none. */
typedef struct kept_image {
    const void *lasting; /* a fat binary inside a loaded program, which is not copied */
    text copy;
} kept_image;

/* Keeps what image_ptx needs of an image that the driver has accepted, and whose memory the program
 * may then free. It unpacks nothing, since programs load hundreds of images that never stream.
 * Finish the result, failed or not. */
MUST_CHECK spw_status image_keep(const void *image, kept_image *result);
void image_finish(kept_image *self);

/* Appends the PTX from which the kernel `entry` was compiled. `architecture` is the virtual one of
 * the code that the driver runs, as 10 * major + minor. PTX for another may compute something else,
 * so without a match this is SPW_ERROR_SOURCE, and the message says how to build with PTX. */
MUST_CHECK spw_status image_ptx(const kept_image *self, const char *entry, int architecture,
                                text *ptx);

#endif
