/* Compiling a kernel as it was written to PTX, for the analysis. The device's own compiler does
 * that where it can, and clang does it for other OpenCL devices. */
#ifndef SPW_SOURCE_TO_PTX_H
#define SPW_SOURCE_TO_PTX_H

#include "source/compiler.h"

/* Does the work of the description's `compile_ptx` hook. */
MUST_CHECK spw_status source_to_ptx(const compiler *compiler, const outline *outline,
                                    const signature *kernel, kernel_ptx *result);

/* For the doctor: compiles a small kernel to PTX, past the cache, and appends which compiler did
 * so. It fails as source_to_ptx does. */
MUST_CHECK spw_status source_survey_ptx(device *device, text *compiler_name);

#endif
