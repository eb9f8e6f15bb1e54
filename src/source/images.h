/* The image functions that a kernel calls on its parameters, which `spillway check` compares with
 * the images' formats. NVIDIA's PTX no longer tells them apart, so they are found in the source. */
#ifndef SPW_SOURCE_IMAGES_H
#define SPW_SOURCE_IMAGES_H

#include "source/kernel.h"

typedef struct image_call {
    size_t image;      /* the kernel's parameter */
    size_t sampler;    /* likewise, or SIZE_MAX if the sampler is none of them */
    bool is_linear;    /* the source declares the sampler with CLK_FILTER_LINEAR */
    bool is_optional;  /* the kernel's arguments may choose to leave it out */
    char function[16]; /* such as read_imagef */
    unsigned line;     /* in the main file, or 0 */
} image_call;

typedef struct image_calls {
    image_call *items;
    size_t count, capacity;
} image_calls;

/* It follows images into helper functions. `result` must start empty. Free its items,
 * failed or not. */
MUST_CHECK spw_status images_find_calls(const source_kernel *kernel, image_calls *result);

#endif
