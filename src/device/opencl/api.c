/* Loading the OpenCL loader, and naming its errors. */
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#include "base/sizes.h"
#include "base/system.h"
#include "device/opencl/opencl.h"

opencl_functions cl;
static failure load_failure;

/* The Khronos loader splits this list in place when it starts, so that child processes would find
 * only the first driver. */
static void start_loader(void) {
    static const char variable[] = "OCL_ICD_FILENAMES";
    const char *drivers = system_variable(variable);
    char *before = drivers ? strdup(drivers) : NULL;
    cl_uint platforms;
    if (before && cl.clGetPlatformIDs(0, NULL, &platforms) == CL_SUCCESS)
        system_mend_variable(variable, before);
    free(before);
}

spw_status opencl_load_symbols(const library_symbol *symbols, size_t count, void *table) {
    static const char *const names[] = {"libOpenCL.so.1", "libOpenCL.so", NULL};
    return library_load("SPILLWAY_OPENCL_LIBRARY", names, symbols, count, table);
}

static void load_once(void) {
#define SYMBOL(name) {#name, offsetof(opencl_functions, name)},
    static const library_symbol symbols[] = {OPENCL_FUNCTIONS(SYMBOL)};
#undef SYMBOL
    failure_keep(&load_failure, opencl_load_symbols(symbols, COUNT_OF(symbols), &cl));
    if (!load_failure.status)
        start_loader();
}

spw_status opencl_load(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, load_once);
    return failure_repeat(&load_failure);
}

/* PoCL sets its devices up in the first such call. A thread that asks meanwhile is told that there
 * are none, or gets one that is half made. */
cl_uint opencl_device_ids(cl_platform_id platform, cl_uint capacity, cl_device_id *ids) {
    static pthread_mutex_t turn = PTHREAD_MUTEX_INITIALIZER;
    cl_uint count = 0;
    pthread_mutex_lock(&turn);
    cl_int code = cl.clGetDeviceIDs(platform, CL_DEVICE_TYPE_ALL, capacity, ids, &count);
    pthread_mutex_unlock(&turn);
    return code == CL_SUCCESS ? count : 0;
}

static const char *code_name(cl_int code) {
#define NAMED(code)                                                                                \
    { code, #code }
    static const struct {
        cl_int code;
        const char *name;
    } names[] = {
        NAMED(CL_DEVICE_NOT_AVAILABLE),
        NAMED(CL_COMPILER_NOT_AVAILABLE),
        NAMED(CL_MEM_OBJECT_ALLOCATION_FAILURE),
        NAMED(CL_OUT_OF_RESOURCES),
        NAMED(CL_OUT_OF_HOST_MEMORY),
        NAMED(CL_BUILD_PROGRAM_FAILURE),
        NAMED(CL_EXEC_STATUS_ERROR_FOR_EVENTS_IN_WAIT_LIST),
        NAMED(CL_INVALID_VALUE),
        NAMED(CL_INVALID_DEVICE),
        NAMED(CL_INVALID_CONTEXT),
        NAMED(CL_INVALID_COMMAND_QUEUE),
        NAMED(CL_INVALID_BINARY),
        NAMED(CL_INVALID_BUILD_OPTIONS),
        NAMED(CL_INVALID_KERNEL_NAME),
        NAMED(CL_INVALID_ARG_INDEX),
        NAMED(CL_INVALID_ARG_VALUE),
        NAMED(CL_INVALID_ARG_SIZE),
        NAMED(CL_INVALID_KERNEL_ARGS),
        NAMED(CL_INVALID_WORK_GROUP_SIZE),
        NAMED(CL_INVALID_WORK_ITEM_SIZE),
        NAMED(CL_INVALID_GLOBAL_OFFSET),
        NAMED(CL_INVALID_OPERATION),
        NAMED(CL_INVALID_BUFFER_SIZE),
        NAMED(CL_INVALID_GLOBAL_WORK_SIZE),
        {-9999, "NVIDIA's code for an illegal address"},
    };
#undef NAMED
    for (size_t i = 0; i < COUNT_OF(names); i++)
        if (names[i].code == code)
            return names[i].name;
    return "an error";
}

spw_status opencl_check(cl_int code, const char *call) {
    if (code == CL_SUCCESS)
        return SPW_OK;
    return fail(code == CL_MEM_OBJECT_ALLOCATION_FAILURE ? SPW_ERROR_DEVICE_MEMORY
                                                         : SPW_ERROR_DEVICE,
                "%s gave %s (%d)", call, code_name(code), code);
}
