/* The OpenCL loader: loading its functions, naming its errors, and asking which devices it has. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/files.h"
#include "base/machine.h"
#include "base/opencl_errors.h"
#include "device/opencl/opencl.h"
#include "device/survey.h"

#define VARIABLE "SPILLWAY_OPENCL_LIBRARY"

enum {
    MOST_PLATFORMS = 32,
    MOST_DEVICES = 128,
    UUID_KHR = 0x106a,
    PCI_BUS_INFO_KHR = 0x410f,
    LOADER_VERSION = 2,
    LOADER_NAME = 3
};

opencl_functions cl;

/* choose_loader_names may change these, once and before their first use. */
static const char *loader_names[] = {"libOpenCL.so.1", "libOpenCL.so", NULL, NULL};

static spw_status note_driver(void *has_driver, const char *icd_file) {
    *(bool *)has_driver |= file_exists(icd_file);
    return SPW_OK;
}

/* Conda's loader sees only the drivers of its own environment. It comes first if there are any.
 * Otherwise it comes last, since other packages bring it along and it would hide the system's. */
static void choose_loader_names(void) {
    static char loader[PATH_MAX], systems[PATH_MAX];
    char prefix[PATH_MAX];
    if (!conda_environment(prefix) ||
        !path_fits(snprintf(loader, sizeof loader, "%s/lib/%s", prefix, loader_names[0])) ||
        !file_exists(loader))
        return;
    bool has_driver = false;
    if (paths_visit(prefix, "etc/OpenCL/vendors/*.icd", note_driver, &has_driver) || !has_driver) {
        loader_names[2] = loader;
        /* If another module has loaded conda's loader, the bare name would give that one. */
        if (library_is_loaded(loader) && library_search_afresh(loader_names[0], systems))
            loader_names[0] = systems;
        return;
    }
    memmove(loader_names + 1, loader_names, 2 * sizeof *loader_names);
    loader_names[0] = loader;
}

static spw_status load_from_loader(vendor_library *functions) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, choose_loader_names);
    return vendor_library_load(functions);
}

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

#define SYMBOL(name) {#name, offsetof(opencl_functions, name), false},

static const library_symbol core_symbols[] = {OPENCL_FUNCTIONS(SYMBOL)};
static vendor_library core =
    VENDOR_LIBRARY(VARIABLE, loader_names, core_symbols, &cl, start_loader);

static spw_status load_loader(void) {
    return load_from_loader(&core);
}

spw_status opencl_load_svm(void) {
    static const library_symbol symbols[] = {OPENCL_SVM_FUNCTIONS(SYMBOL)};
    static vendor_library loader = VENDOR_LIBRARY(VARIABLE, loader_names, symbols, &cl, NULL);
    return load_from_loader(&loader);
}

spw_status opencl_check(cl_int code, const char *call) {
    if (code == CL_SUCCESS)
        return SPW_OK;
    return fail(code == CL_MEM_OBJECT_ALLOCATION_FAILURE ? SPW_ERROR_DEVICE_MEMORY
                                                         : SPW_ERROR_DEVICE,
                "%s gave %s (%d)", call, opencl_error_name(code, "an error"), code);
}

/* ---- Listing devices */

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
    facts.gives_ptx = facts.driver_kind == DRIVER_NVIDIA;
    facts.is_big_endian = !query_number(asked, CL_DEVICE_ENDIAN_LITTLE);
    facts.cannot_pin = !info->unified_memory && facts.driver_kind == DRIVER_OTHER;
    if (!asked->ran_short)
        return device_list_add(list, &facts);
    text_printf(&list->remarks, "OpenCL: memory ran out while asking %s about a device\n",
                platform);
    return SPW_OK;
}

/* The count may exceed `capacity`. PoCL sets its devices up in the first clGetDeviceIDs. A thread
 * that asks meanwhile is told that there are no devices, or gets a device that is half made. */
static cl_uint device_ids(cl_platform_id platform, cl_uint capacity, cl_device_id *ids) {
    static pthread_mutex_t turn = PTHREAD_MUTEX_INITIALIZER;
    cl_uint count = 0;
    pthread_mutex_lock(&turn);
    cl_int code = cl.clGetDeviceIDs(platform, CL_DEVICE_TYPE_ALL, capacity, ids, &count);
    pthread_mutex_unlock(&turn);
    return code == CL_SUCCESS ? count : 0;
}

/* Returns how many platforms there are, but at most MOST_PLATFORMS. */
static cl_uint platform_ids(cl_platform_id ids[MOST_PLATFORMS]) {
    cl_uint count = 0;
    return cl.clGetPlatformIDs(MOST_PLATFORMS, ids, &count)
               ? 0
               : (cl_uint)min_u64(count, MOST_PLATFORMS);
}

static void platform_name(cl_platform_id platform, char *name, size_t capacity) {
    if (cl.clGetPlatformInfo(platform, CL_PLATFORM_NAME, capacity, name, NULL) != CL_SUCCESS)
        copy_string(name, capacity, "unknown");
}

/* One broken platform must not hide the others. */
static spw_status add_platform(device_list *list, cl_platform_id platform) {
    char name[256] = "";
    platform_name(platform, name, sizeof name);
    cl_device_id ids[MOST_DEVICES];
    cl_uint count = device_ids(platform, MOST_DEVICES, ids);
    if (count == 0)
        text_printf(&list->remarks, "OpenCL: the platform %s has no devices\n", name);
    spw_status status = SPW_OK;
    for (cl_uint i = 0; !status && i < min_u64(count, MOST_DEVICES); i++)
        status = add_device(list, ids[i], name);
    return status;
}

spw_status opencl_list(device_list *list) {
    if (load_loader()) {
        text_printf(&list->remarks,
                    "OpenCL: no loader (%s); install one, such as Debian's ocl-icd-libopencl1\n",
                    current_message());
        return SPW_OK;
    }
    cl_platform_id platforms[MOST_PLATFORMS];
    cl_uint count = platform_ids(platforms);
    if (count == 0)
        text_printf(&list->remarks, "OpenCL: no driver; install the GPU vendor's, or PoCL for the "
                                    "CPU (Debian's pocl-opencl-icd)\n");
    spw_status status = SPW_OK;
    for (cl_uint i = 0; !status && i < count; i++)
        status = add_platform(list, platforms[i]);
    return status;
}

/* Only this device is listed, because starting the other drivers would cost the owner time. */
spw_status opencl_list_foreign(const foreign_context *foreign, device_list *list, size_t *index) {
    if (foreign->find_function)
        vendor_library_supply(&core, foreign->find_function);
    spw_status status = load_loader();
    if (status)
        return status;
    cl_platform_id platform;
    if (!foreign->context || !foreign->device ||
        cl.clGetDeviceInfo(foreign->device, CL_DEVICE_PLATFORM, sizeof(cl_platform_id), &platform,
                           NULL) != CL_SUCCESS)
        return fail(SPW_ERROR_NO_DEVICE, "to be adopted, a context needs one of its devices");
    char name[256] = "";
    platform_name(platform, name, sizeof name);
    *index = list->count;
    status = add_device(list, foreign->device, name);
    return status || *index < list->count ? status : fail_no_memory();
}

/* ---- Surveys, for the doctor */

typedef cl_int (*loader_query)(cl_uint what, size_t capacity, void *value, size_t *bytes);
typedef cl_int (*platform_query)(cl_uint capacity, cl_platform_id *platforms, cl_uint *count);

/* Gives NULL if the library lacks the function. Fails if the library cannot be asked. */
static spw_status find_extension(const char *library, const char *name, void **address) {
    static const library_symbol symbol = {.name = "clGetExtensionFunctionAddress"};
    void *(*lookup)(const char *);
    spw_status status = library_load("", (const char *const[]){library, NULL}, &symbol, 1, &lookup);
    if (!status)
        *address = lookup(name);
    return status;
}

spw_status opencl_survey_loader(const char **path, char *name, size_t capacity) {
    spw_status status = load_loader();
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
    cl_uint count = platform_ids(platforms);
    for (cl_uint i = 0; i < count; i++) {
        char name[256];
        platform_name(platforms[i], name, sizeof name);
        visit(name, device_ids(platforms[i], 0, NULL));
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
