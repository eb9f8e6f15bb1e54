/* The layer's entry points, and what the device says about itself. */
#include <string.h>

#include "faults.h"

#define EXPORTED __attribute__((visibility("default")))

enum {
    MOST_DEVICES = 16
};

const cl_icd_dispatch *driver;

bool device_is_afflicted(cl_device_id device) {
    static cl_device_id seen[MOST_DEVICES];
    if (!settings.only_device)
        return true;
    size_t index = 0;
    state_lock();
    while (index + 1 < MOST_DEVICES && seen[index] && seen[index] != device)
        index++;
    seen[index] = device;
    state_unlock();
    return index + 1 == settings.only_device;
}

static void disguise(cl_device_info what, void *value) {
    if (what == CL_DEVICE_GLOBAL_MEM_SIZE && settings.claims)
        *(cl_ulong *)value = settings.claims;
    if (what == CL_DEVICE_MAX_MEM_ALLOC_SIZE && (settings.claims_block || settings.claims))
        *(cl_ulong *)value = settings.claims_block ? settings.claims_block : settings.claims;
    if (what == CL_DEVICE_MAX_CONSTANT_BUFFER_SIZE && settings.most_quoted)
        *(cl_ulong *)value = settings.most_quoted;
    if (what == CL_DEVICE_TYPE && settings.discrete)
        *(cl_device_type *)value = CL_DEVICE_TYPE_GPU;
    if (what == CL_DEVICE_HOST_UNIFIED_MEMORY && settings.discrete)
        *(cl_bool *)value = CL_FALSE;
    if (what == CL_DEVICE_ADDRESS_BITS && settings.narrow)
        *(cl_uint *)value = 32;
}

static cl_int list_extensions(cl_device_id device, size_t capacity, char *value, size_t *bytes) {
    const char *added = settings.pinning == LIKE_NVIDIA ? " cl_nv_device_attribute_query"
                        : settings.pinning == LIKE_AMD  ? " cl_amd_device_attribute_query"
                                                        : " cl_intel_device_attribute_query";
    size_t own = 0;
    cl_int code = driver->clGetDeviceInfo(device, CL_DEVICE_EXTENSIONS, capacity, value, &own);
    if (code != CL_SUCCESS || (value && capacity < own + strlen(added)))
        return code ? code : CL_INVALID_VALUE;
    if (value)
        memcpy(value + own - 1, added, strlen(added) + 1);
    if (bytes)
        *bytes = own + strlen(added);
    return CL_SUCCESS;
}

static cl_int CL_API_CALL device_info(cl_device_id device, cl_device_info what, size_t capacity,
                                      void *value, size_t *bytes) {
    if (what == CL_DEVICE_EXTENSIONS && settings.discrete && device_is_afflicted(device))
        return list_extensions(device, capacity, value, bytes);
    cl_int code = driver->clGetDeviceInfo(device, what, capacity, value, bytes);
    if (code == CL_SUCCESS && value && device_is_afflicted(device))
        disguise(what, value);
    return code;
}

static cl_program CL_API_CALL program_from_source(cl_context context, cl_uint count,
                                                  const char **strings, const size_t *lengths,
                                                  cl_int *outcome) {
    state_lock();
    counts.source_builds++;
    state_unlock();
    const char *refused = "#error too much constant data\n";
    if (settings.most_quoted && !lengths && strstr(*strings, "SPW_QUOTE") &&
        strlen(*strings) > settings.most_quoted)
        return driver->clCreateProgramWithSource(context, 1, &refused, NULL, outcome);
    return driver->clCreateProgramWithSource(context, count, strings, lengths, outcome);
}

EXPORTED cl_int CL_API_CALL clGetLayerInfo(cl_layer_info what, size_t capacity, void *value,
                                           size_t *bytes) {
    const cl_layer_api_version version = CL_LAYER_API_VERSION_100;
    if (what != CL_LAYER_API_VERSION || (value && capacity < sizeof version))
        return CL_INVALID_VALUE;
    if (value)
        memcpy(value, &version, sizeof version);
    if (bytes)
        *bytes = sizeof version;
    return CL_SUCCESS;
}

/* The loader fills the entries that stay NULL from the next layer. */
EXPORTED cl_int CL_API_CALL clInitLayer(cl_uint target_entries, const cl_icd_dispatch *target,
                                        cl_uint *entries, const cl_icd_dispatch **dispatch) {
    static cl_icd_dispatch table;
    const cl_uint own_entries = sizeof table / sizeof table.clGetPlatformIDs;
    driver = target;
    state_load();
    table.clGetDeviceInfo = device_info;
    table.clCreateProgramWithSource = program_from_source;
    memory_install(&table);
    commands_install(&table);
    *entries = own_entries < target_entries ? own_entries : target_entries;
    *dispatch = &table;
    return CL_SUCCESS;
}

/* Khronos's newer loaders know only this entry point, which older headers lack. */
EXPORTED cl_int CL_API_CALL clInitLayerWithProperties(cl_uint target_entries,
                                                      const cl_icd_dispatch *target,
                                                      cl_uint *entries,
                                                      const cl_icd_dispatch **dispatch,
                                                      const cl_properties *properties);

cl_int CL_API_CALL clInitLayerWithProperties(cl_uint target_entries, const cl_icd_dispatch *target,
                                             cl_uint *entries, const cl_icd_dispatch **dispatch,
                                             const cl_properties *properties) {
    (void)properties;
    return clInitLayer(target_entries, target, entries, dispatch);
}
