/* The OpenCL headers, the way down to the driver, and two habits of the OpenCL API. */
#ifndef SPW_INTERPOSE_OPENCL_OPENCL_H
#define SPW_INTERPOSE_OPENCL_OPENCL_H

#define CL_TARGET_OPENCL_VERSION 300
#define CL_USE_DEPRECATED_OPENCL_1_0_APIS
#define CL_USE_DEPRECATED_OPENCL_1_1_APIS
#define CL_USE_DEPRECATED_OPENCL_1_2_APIS
#define CL_USE_DEPRECATED_OPENCL_2_2_APIS
#include <CL/cl_layer.h>
#include <stdbool.h>
#include <stdint.h>
#include <string.h>

/* The parameters that end every command, and those that end every query. */
#define WAIT_PARAMETERS cl_uint wait_count, const cl_event *waits, cl_event *event
#define WAIT_ARGUMENTS wait_count, waits, event
#define ANSWER_PARAMETERS size_t size, void *value, size_t *size_ret
#define ANSWER_ARGUMENTS size, value, size_ret

/* The next layer, or the loader's way to the drivers. Exported cl* symbols would lead back here. */
extern cl_icd_dispatch driver;

/* Answers a query in the manner of every clGet*Info. */
static inline cl_int answer(const void *from, size_t bytes, ANSWER_PARAMETERS) {
    if (value && size < bytes)
        return CL_INVALID_VALUE;
    if (value && bytes)
        memcpy(value, from, bytes);
    if (size_ret)
        *size_ret = bytes;
    return CL_SUCCESS;
}

/* Returns from a call that creates a handle and has an optional parameter for the error code. */
static inline void *created(void *handle, cl_int code, cl_int *code_out) {
    if (code_out)
        *code_out = code;
    return code == CL_SUCCESS ? handle : NULL;
}

#endif
