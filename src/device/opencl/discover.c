/* Asking OpenCL drivers which devices they have, and what those can do. */
#include <stdlib.h>
#include <string.h>

#include "device/opencl/opencl.h"

enum {
    MOST_DEVICES = 128,
    UUID_KHR = 0x106a,
    PCI_BUS_INFO_KHR = 0x410f
};

/* The questions to one device. A query that fails for lack of memory must not be taken to mean that
 * a capability is missing, so that case is remembered. */
typedef struct device_query {
    cl_device_id id;
    bool ran_short;
} device_query;

static bool query(device_query *self, cl_device_info what, size_t capacity, void *value,
                  size_t *bytes) {
    cl_int code = cl.clGetDeviceInfo(self->id, what, capacity, value, bytes);
    self->ran_short |= code == CL_OUT_OF_RESOURCES || code == CL_OUT_OF_HOST_MEMORY;
    return code == CL_SUCCESS;
}

/* 0 if the device does not know the query, which is what a missing capability means. Narrower
 * results land in the low bytes. */
static uint64_t query_number(device_query *self, cl_device_info what) {
    uint64_t value = 0;
    return query(self, what, sizeof value, &value, NULL) ? value : 0;
}

/* The caller frees the result, which is NULL on failure. */
static char *query_string(device_query *self, cl_device_info what) {
    size_t bytes = 0;
    if (!query(self, what, 0, NULL, &bytes))
        return NULL;
    char *string = calloc(bytes + 1, 1);
    self->ran_short |= !string;
    if (string && query(self, what, bytes, string, NULL))
        return string;
    free(string);
    return NULL;
}

static void copy_query(device_query *asked, cl_device_info what, char *to, size_t capacity) {
    char *string = query_string(asked, what);
    copy_string(to, capacity, string ? string + strspn(string, " ") : "unknown");
    free(string);
}

static bool has_extension(device_query *asked, const char *name) {
    char *extensions = query_string(asked, CL_DEVICE_EXTENSIONS);
    bool found = extensions && strstr(extensions, name);
    free(extensions);
    return found;
}

static spw_svm svm_kind(device_query *asked) {
    uint64_t bits = query_number(asked, CL_DEVICE_SVM_CAPABILITIES);
    return bits & CL_DEVICE_SVM_FINE_GRAIN_SYSTEM     ? SPW_SVM_FINE_SYSTEM
           : bits & CL_DEVICE_SVM_FINE_GRAIN_BUFFER   ? SPW_SVM_FINE_BUFFER
           : bits & CL_DEVICE_SVM_COARSE_GRAIN_BUFFER ? SPW_SVM_COARSE
                                                      : SPW_SVM_NONE;
}

/* Device-side enqueue is required in OpenCL 2.x and optional in 3.0. Some 1.2 drivers answer the
 * queries all the same. */
static bool can_enqueue(device_query *asked, const char *version) {
    if (starts_with(version, "OpenCL 1."))
        return false;
    return query_number(asked, !starts_with(version, "OpenCL 2.")
                                   ? CL_DEVICE_DEVICE_ENQUEUE_CAPABILITIES
                                   : CL_DEVICE_MAX_ON_DEVICE_QUEUES) != 0;
}

static void describe(device_query *asked, spw_device_info *info) {
    copy_query(asked, CL_DEVICE_NAME, info->name, sizeof info->name);
    copy_query(asked, CL_DEVICE_VERSION, info->version, sizeof info->version);
    copy_query(asked, CL_DRIVER_VERSION, info->driver, sizeof info->driver);
    uint64_t type = query_number(asked, CL_DEVICE_TYPE);
    info->type = type & CL_DEVICE_TYPE_CPU   ? SPW_DEVICE_CPU
                 : type & CL_DEVICE_TYPE_GPU ? SPW_DEVICE_GPU
                                             : SPW_DEVICE_OTHER;
    info->svm = svm_kind(asked);
    info->global_bytes = query_number(asked, CL_DEVICE_GLOBAL_MEM_SIZE);
    info->max_alloc_bytes = query_number(asked, CL_DEVICE_MAX_MEM_ALLOC_SIZE);
    info->local_bytes = query_number(asked, CL_DEVICE_LOCAL_MEM_SIZE);
    info->constant_bytes = query_number(asked, CL_DEVICE_MAX_CONSTANT_BUFFER_SIZE);
    info->max_group_size = query_number(asked, CL_DEVICE_MAX_WORK_GROUP_SIZE);
    info->compute_units = (uint32_t)query_number(asked, CL_DEVICE_MAX_COMPUTE_UNITS);
    info->address_bits = (uint32_t)query_number(asked, CL_DEVICE_ADDRESS_BITS);
    info->unified_memory =
        info->type == SPW_DEVICE_CPU || query_number(asked, CL_DEVICE_HOST_UNIFIED_MEMORY);
    info->doubles = query_number(asked, CL_DEVICE_DOUBLE_FP_CONFIG) != 0;
    info->device_enqueue = can_enqueue(asked, info->version);
    info->uses_host_memory = info->unified_memory || has_extension(asked, "cl_nv_create_buffer");
    size_t max_local[16] = {0};
    if (!query(asked, CL_DEVICE_MAX_WORK_ITEM_SIZES, sizeof max_local, max_local, NULL))
        max_local[0] = info->max_group_size;
    for (int d = 0; d < 3; d++) {
        info->max_local_size[d] = max_u64(max_local[d], 1);
        info->max_groups[d] = MAX_GROUPS;
    }
}

/* Partitions of one card share its place on the bus, so a UUID is preferred. */
static void identify_card(device_query *asked, device_facts *facts) {
    cl_device_info what = has_extension(asked, "cl_khr_device_uuid")    ? UUID_KHR
                          : has_extension(asked, "cl_khr_pci_bus_info") ? PCI_BUS_INFO_KHR
                                                                        : 0;
    if (what && !query(asked, what, sizeof facts->card, facts->card, NULL))
        memset(facts->card, 0, sizeof facts->card);
}

static spw_status add_device(device_list *list, cl_device_id id, const char *platform) {
    device_facts facts = {.backend = &opencl_backend, .handle.pointer = id};
    spw_device_info *info = &facts.info;
    device_query *asked = &(device_query){id, false};
    describe(asked, info);
    copy_string(info->platform, sizeof info->platform, platform);
    facts.vendor = (uint32_t)query_number(asked, CL_DEVICE_VENDOR_ID);
    info->granule_bytes = facts.vendor == VENDOR_NVIDIA ? 2 * MIB : 1;
    facts.keeps_denormals = query_number(asked, CL_DEVICE_SINGLE_FP_CONFIG) & CL_FP_DENORM;
    if (info->type == SPW_DEVICE_GPU)
        identify_card(asked, &facts);
    /* The vendors' own extensions tell, since Mesa's drivers report the same vendor ids. */
    facts.driver_kind = has_extension(asked, "cl_nv_device_attribute_query")    ? DRIVER_NVIDIA
                        : has_extension(asked, "cl_amd_device_attribute_query") ? DRIVER_AMD
                                                                                : DRIVER_OTHER;
    facts.cannot_pin = !info->unified_memory && facts.driver_kind == DRIVER_OTHER;
    if (!asked->ran_short)
        return device_list_add(list, &facts);
    text_printf(&list->remarks, "OpenCL: memory ran out while asking %s about a device\n",
                platform);
    return SPW_OK;
}

/* One broken platform must not hide the others. */
static spw_status add_platform(device_list *list, cl_platform_id platform) {
    char name[256] = "";
    if (cl.clGetPlatformInfo(platform, CL_PLATFORM_NAME, sizeof name, name, NULL) != CL_SUCCESS)
        copy_string(name, sizeof name, "unknown");
    cl_device_id ids[MOST_DEVICES];
    cl_uint count = opencl_device_ids(platform, MOST_DEVICES, ids);
    if (count == 0) {
        text_printf(&list->remarks, "OpenCL: the platform %s has no devices\n", name);
        return SPW_OK;
    }
    spw_status status = SPW_OK;
    for (cl_uint i = 0; !status && i < min_u64(count, MOST_DEVICES); i++)
        status = add_device(list, ids[i], name);
    return status;
}

spw_status opencl_list(device_list *list) {
    if (opencl_load()) {
        text_printf(&list->remarks,
                    "OpenCL: no loader (%s); install one, such as Debian's ocl-icd-libopencl1\n",
                    current_message());
        return SPW_OK;
    }
    cl_platform_id platforms[MOST_PLATFORMS];
    cl_uint count = 0;
    if (cl.clGetPlatformIDs(MOST_PLATFORMS, platforms, &count) != CL_SUCCESS || count == 0) {
        text_printf(&list->remarks, "OpenCL: no driver; install the GPU vendor's, or PoCL for the "
                                    "CPU (Debian's pocl-opencl-icd)\n");
        return SPW_OK;
    }
    spw_status status = SPW_OK;
    for (cl_uint i = 0; !status && i < min_u64(count, MOST_PLATFORMS); i++)
        status = add_platform(list, platforms[i]);
    return status;
}
