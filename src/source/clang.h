/* Clang, which gives PTX for OpenCL C where the device's own compiler does not. It runs as a child
 * process, because a second LLVM in this process would clash with the drivers' own. */
#ifndef SPW_SOURCE_CLANG_H
#define SPW_SOURCE_CLANG_H

#include <limits.h>

#include "device/device.h"

typedef struct clang {
    char path[PATH_MAX];
    char identity[PATH_MAX + 64]; /* changes whenever the program is replaced */
} clang;

/* Finds clang without starting it. If there is none, the message says so and what to install. */
MUST_CHECK spw_status clang_find(clang *result);

/* Appends the PTX of a source that has no #include, with the meaning that it has on the device.
 * SPW_ERROR_SOURCE means that the same request will always fail. */
MUST_CHECK spw_status clang_compile(const clang *self, const device_facts *device,
                                    const compile_request *request, text *ptx);

#endif
