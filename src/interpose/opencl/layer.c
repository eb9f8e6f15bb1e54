/* The interposer's entry points as an OpenCL layer. A loader calls them, and gets a table of
 * functions that puts the policy and the front before the driver. */
#include <dlfcn.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/system.h"
#include "base/text.h"
#include "interpose/check/check.h"
#include "interpose/spill/spill.h"

/* These two functions are newer than the headers of many distributions. */
cl_int CL_API_CALL clInitLayerWithProperties(cl_uint count, const cl_icd_dispatch *below,
                                             cl_uint *count_out, const cl_icd_dispatch **table_out,
                                             const cl_properties *properties);
cl_int CL_API_CALL clDeinitLayer(void);

#define ENTRY_COUNT (sizeof(cl_icd_dispatch) / sizeof(void *))

const int no_memory_code = CL_OUT_OF_HOST_MEMORY;
cl_icd_dispatch driver, tracked;
static cl_icd_dispatch outermost;

/* The list has the name that migration had as an extension, too. */
void *entry_named(const cl_icd_dispatch *functions, const char *wanted) {
    static const struct {
        const char *name;
        size_t offset;
    } entries[] = {
        {"clEnqueueMigrateMemObjectEXT", offsetof(cl_icd_dispatch, clEnqueueMigrateMemObjects)},
#define ENTRY(version, type, name, parameters, arguments) {#name, offsetof(cl_icd_dispatch, name)},
#include "interpose/opencl/entries.def"
    };
    size_t at = 0;
    while (at < COUNT_OF(entries) && !same_string(wanted, entries[at].name))
        at++;
    void *below = NULL, *address = NULL;
    if (at < COUNT_OF(entries))
        memcpy(&below, (const char *)&driver + entries[at].offset, sizeof below);
    if (below)
        memcpy(&address, (const char *)functions + entries[at].offset, sizeof address);
    return address;
}

/* ocl-icd has cut OPENCL_LAYERS at its first colon, in place. Unless the interposer is listed
 * again, a child process that bypasses the loader shim would not be followed. */
static void stay_listed(void) {
    const char *listed = system_variable("OPENCL_LAYERS"), *own = system_variable(SETTING_LAYER);
    char *joined;
    if (!listed || !own || strstr(listed, own) || asprintf(&joined, "%s:%s", listed, own) < 0)
        return;
    (void)setenv("OPENCL_LAYERS", joined, 1);
    free(joined);
}

static void install(cl_uint count, const cl_icd_dispatch *below) {
    memcpy(&driver, below, min_u64(count, ENTRY_COUNT) * sizeof(void *));
    outermost = driver;
    const char *folder = system_variable(SETTING_JOURNALS);
    if (!folder)
        return;
    stay_listed();
    journal_open(folder, false);
    sites_start();
    bool checks = system_variable(SETTING_CHECK) != NULL;
    active_policy = checks ? &check_policy : &spill_policy;
    tracked = driver;
    install_object_calls();
    install_transfer_calls();
    install_kernel_calls();
    install_event_calls();
    outermost = tracked;
    (checks ? check_install : spill_install)(&outermost);
}

/* A process may hold several loaders. All of them get the same table, since the first loader's
 * functions find any driver through the handle that they are given. */
static cl_int start(const void *in_loader, cl_uint count, const cl_icd_dispatch *below,
                    cl_uint *count_out, const cl_icd_dispatch **table_out) {
    static pthread_mutex_t once = PTHREAD_MUTEX_INITIALIZER;
    /* Programs close a loader and open it again, but `driver` points into the loader for good. The
     * dlopen fails only for a loader that is part of the program itself, which stays anyway. */
    Dl_info loader;
    if (dladdr(in_loader, &loader))
        (void)dlopen(loader.dli_fname, RTLD_LAZY | RTLD_NOLOAD | RTLD_NODELETE);
    if (!below || !count_out || !table_out)
        return CL_INVALID_VALUE;
    pthread_mutex_lock(&once);
    if (!driver.clGetPlatformIDs)
        install(count, below);
    pthread_mutex_unlock(&once);
    *count_out = ENTRY_COUNT;
    *table_out = &outermost;
    return CL_SUCCESS;
}

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)
cl_int CL_API_CALL clGetLayerInfo(cl_layer_info name, ANSWER_PARAMETERS) {
    static const cl_layer_api_version version = CL_LAYER_API_VERSION_100;
    if (name == CL_LAYER_API_VERSION)
        return answer(&version, sizeof version, ANSWER_ARGUMENTS);
    if (name == CL_LAYER_NAME)
        return answer("Spillway", sizeof "Spillway", ANSWER_ARGUMENTS);
    return CL_INVALID_VALUE;
}

cl_int CL_API_CALL clInitLayer(cl_uint count, const cl_icd_dispatch *below, cl_uint *count_out,
                               const cl_icd_dispatch **table_out) {
    return start(__builtin_return_address(0), count, below, count_out, table_out);
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name)

cl_int CL_API_CALL clInitLayerWithProperties(cl_uint count, const cl_icd_dispatch *below,
                                             cl_uint *count_out, const cl_icd_dispatch **table_out,
                                             const cl_properties *properties) {
    (void)properties;
    return start(__builtin_return_address(0), count, below, count_out, table_out);
}

/* The journal is always current and the library stays loaded, so nothing is left to do. */
cl_int CL_API_CALL clDeinitLayer(void) {
    return CL_SUCCESS;
}
