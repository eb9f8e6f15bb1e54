/* Asking the OpenCL loader and single drivers about themselves. */
#include "device/survey.h"

#include <stdio.h>
#include <string.h>

#include "base/sizes.h"
#include "base/system.h"
#include "device/opencl/opencl.h"

enum {
    MOST_PLATFORMS = 32,
    LOADER_VERSION = 2,
    LOADER_NAME = 3
};

typedef cl_int (*loader_query)(cl_uint what, size_t capacity, void *value, size_t *bytes);
typedef cl_int (*platform_query)(cl_uint capacity, cl_platform_id *platforms, cl_uint *count);

/* Gives NULL if the library does not have the function. Fails if it cannot be asked. */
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
