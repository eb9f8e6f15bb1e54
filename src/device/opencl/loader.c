/* The OpenCL loader: loading its functions, naming its errors, and asking it and single drivers
 * about themselves. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "device/opencl/opencl.h"
#include "device/survey.h"

#define VARIABLE "SPILLWAY_OPENCL_LIBRARY"

opencl_functions cl;
static const char *const loader_names[] = {"libOpenCL.so.1", "libOpenCL.so", NULL};

/* The Khronos loader splits this variable in place when it starts, so that child processes would
 * find only the first driver. */
static spw_status start_loader(void) {
    static const char variable[] = "OCL_ICD_FILENAMES";
    const char *drivers = system_variable(variable);
    char *before = drivers ? strdup(drivers) : NULL;
    cl_uint platforms;
    if (before && cl.clGetPlatformIDs(0, NULL, &platforms) == CL_SUCCESS)
        system_mend_variable(variable, before);
    free(before);
    return SPW_OK;
}

#define SYMBOL(name) {#name, offsetof(opencl_functions, name)},

spw_status opencl_load(void) {
    static const library_symbol symbols[] = {OPENCL_FUNCTIONS(SYMBOL)};
    static vendor_library loader =
        VENDOR_LIBRARY(VARIABLE, loader_names, symbols, &cl, start_loader);
    return vendor_library_load(&loader);
}

spw_status opencl_load_svm(void) {
    static const library_symbol symbols[] = {OPENCL_SVM_FUNCTIONS(SYMBOL)};
    static vendor_library loader = VENDOR_LIBRARY(VARIABLE, loader_names, symbols, &cl, NULL);
    return vendor_library_load(&loader);
}

/* PoCL sets its devices up in the first clGetDeviceIDs. A thread that asks meanwhile is told that
 * there are no devices, or gets a device that is half made. */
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

/* ---- Surveys, for the doctor */

enum {
    LOADER_VERSION = 2,
    LOADER_NAME = 3
};

typedef cl_int (*loader_query)(cl_uint what, size_t capacity, void *value, size_t *bytes);
typedef cl_int (*platform_query)(cl_uint capacity, cl_platform_id *platforms, cl_uint *count);

/* Gives NULL if the library lacks the function. Fails if the library cannot be asked. */
static spw_status find_extension(const char *library, const char *name, void **address) {
    static const library_symbol symbol = {"clGetExtensionFunctionAddress", 0};
    void *(*lookup)(const char *);
    spw_status status = library_load("", (const char *const[]){library, NULL}, &symbol, 1, &lookup);
    if (!status)
        *address = lookup(name);
    return status;
}

spw_status opencl_survey_loader(const char **path, char *name, size_t capacity) {
    spw_status status = opencl_load();
    if (status)
        return status;
    *path = library_path(&cl, offsetof(opencl_functions, clGetPlatformIDs));
    if (!*path)
        return fail(SPW_ERROR_NO_DEVICE, "the loader lies in no file");
    void *address = NULL;
    loader_query query;
    char title[96] = "", version[32] = "";
    name[0] = '\0';
    if (find_extension(*path, "clGetICDLoaderInfoOCLICD", &address) || !address)
        return SPW_OK;
    memcpy(&query, &address, sizeof address);
    if (!query(LOADER_NAME, sizeof title, title, NULL) &&
        !query(LOADER_VERSION, sizeof version, version, NULL))
        (void)snprintf(name, capacity, "%s %s", title, version);
    return SPW_OK;
}

unsigned opencl_survey_platforms(void (*visit)(const char *name, unsigned devices)) {
    cl_platform_id platforms[MOST_PLATFORMS];
    cl_uint count = 0;
    if (cl.clGetPlatformIDs(MOST_PLATFORMS, platforms, &count) != CL_SUCCESS)
        return 0;
    for (cl_uint i = 0; i < min_u64(count, MOST_PLATFORMS); i++) {
        char name[256];
        if (cl.clGetPlatformInfo(platforms[i], CL_PLATFORM_NAME, sizeof name, name, NULL))
            copy_string(name, sizeof name, "unknown");
        visit(name, opencl_device_ids(platforms[i], 0, NULL));
    }
    return count;
}

spw_status opencl_survey_driver(const char *library, unsigned *platforms) {
    void *address = NULL;
    if (find_extension(library, "clIcdGetPlatformIDsKHR", &address) || !address)
        return fail(SPW_ERROR_NO_DEVICE, "it lacks clIcdGetPlatformIDsKHR");
    platform_query query;
    cl_uint count = 0;
    memcpy(&query, &address, sizeof address);
    *platforms = query(0, NULL, &count) == CL_SUCCESS ? count : 0;
    return SPW_OK;
}
