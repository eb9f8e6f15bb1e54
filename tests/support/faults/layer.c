/* The layer's entry points, its settings and counts, and what the device says about itself. */
#include <fcntl.h>
#include <inttypes.h>
#include <pthread.h>
#include <unistd.h>

#include "faults.h"
#include "support/settings.h"

#define EXPORTED __attribute__((visibility("default")))

enum {
    MOST_DEVICES = 16,
    NVIDIA_VENDOR = 0x10DE
};

cl_icd_dispatch driver;
fault_settings settings;
fault_counts counts;

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static int counts_file = -1;

/* Every number has the same width, so that each write covers the one before. */
static void write_counts(void) {
    char json[1024] = "{";
    size_t length = 1;
#define APPEND(name)                                                                               \
    length += (size_t)snprintf(json + length, sizeof json - length, "\"%s\":%20" PRIu64 ",",       \
                               #name, counts.name);
    FAULT_COUNTS(APPEND)
#undef APPEND
    json[length - 1] = '}';
    if (pwrite(counts_file, json, length, 0) < 0)
        perror("SPILLWAY_FAULTS_COUNTS");
}

void state_lock(void) {
    pthread_mutex_lock(&mutex);
}

void state_unlock(void) {
    if (counts_file >= 0)
        write_counts();
    pthread_mutex_unlock(&mutex);
}

static void read_environment(void) {
#define KEY(name) #name,
    const char *path = getenv("SPILLWAY_FAULTS_COUNTS");
    state_lock();
    read_settings("SPILLWAY_FAULTS", (char *[]){FAULT_SETTINGS(KEY) NULL}, &settings);
    if (path)
        counts_file = open(path, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);
    state_unlock();
}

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
    if (what == CL_DEVICE_VENDOR_ID && settings.nvidia)
        *(cl_uint *)value = NVIDIA_VENDOR;
}

static cl_int list_extensions(cl_device_id device, size_t capacity, char *value, size_t *bytes) {
    const char *added = settings.pinning == LIKE_NVIDIA ? " cl_nv_device_attribute_query"
                        : settings.pinning == LIKE_AMD  ? " cl_amd_device_attribute_query"
                                                        : " cl_intel_device_attribute_query";
    size_t own = 0;
    cl_int code = driver.clGetDeviceInfo(device, CL_DEVICE_EXTENSIONS, capacity, value, &own);
    if (code != CL_SUCCESS || (value && capacity < own + strlen(added)))
        return code ? code : CL_INVALID_VALUE;
    if (value)
        memcpy(value + own - 1, added, strlen(added) + 1);
    if (bytes)
        *bytes = own + strlen(added);
    return CL_SUCCESS;
}

/* The queries for a PCI address, and their replies. AMD's has no room for the domain. */
static const struct pci_reply {
    uint64_t style;
    cl_device_info query;
    size_t word_count;
    cl_uint words[6];
} pci_replies[] = {{PCI_KHRONOS, 0x410F, 4, {2, 0x81, 0x1b, 0}},
                   {PCI_NVIDIA, 0x4008, 1, {0x81}},
                   {PCI_NVIDIA, 0x4009, 1, {0x1b << 3}},
                   {PCI_NVIDIA, 0x400A, 1, {2}},
                   {PCI_AMD, 0x4037, 6, {1, [5] = 0x81 << 8 | 0x1b << 16}},
                   {0}};

static cl_int CL_API_CALL device_info(cl_device_id device, cl_device_info what, size_t capacity,
                                      void *value, size_t *bytes) {
    for (const struct pci_reply *each = pci_replies; each->style; each++)
        if (each->style == settings.pci_query && each->query == what)
            return answer(each->words, each->word_count * sizeof(cl_uint), capacity, value, bytes);
    if (what == CL_DEVICE_EXTENSIONS && settings.discrete && device_is_afflicted(device))
        return list_extensions(device, capacity, value, bytes);
    cl_int code = driver.clGetDeviceInfo(device, what, capacity, value, bytes);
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
        return driver.clCreateProgramWithSource(context, 1, &refused, NULL, outcome);
    return driver.clCreateProgramWithSource(context, count, strings, lengths, outcome);
}

/* Such a buffer stays out of the ledger, and so takes no device memory. */
static cl_mem CL_API_CALL create_on_host(cl_context context, cl_mem_flags flags,
                                         cl_bitfield location, size_t bytes, void *host,
                                         cl_int *code) {
    if (location != 1 || (flags & (CL_MEM_USE_HOST_PTR | CL_MEM_HOST_NO_ACCESS)))
        return created(NULL, CL_INVALID_VALUE, code);
    return driver.clCreateBuffer(context, flags, bytes, host, code);
}

static void *CL_API_CALL find_extension(cl_platform_id platform, const char *name) {
    union {
        __typeof__(create_on_host) *function;
        void *address;
    } own = {create_on_host};
    return settings.nvidia && strcmp(name, "clCreateBufferNV") == 0
               ? own.address
               : driver.clGetExtensionFunctionAddressForPlatform(platform, name);
}

EXPORTED cl_int CL_API_CALL clGetLayerInfo(cl_layer_info what, size_t capacity, void *value,
                                           size_t *bytes) {
    const cl_layer_api_version version = CL_LAYER_API_VERSION_100;
    return what == CL_LAYER_API_VERSION ? answer(&version, sizeof version, capacity, value, bytes)
                                        : CL_INVALID_VALUE;
}

/* The loader fills the entries that stay NULL from the next layer. */
EXPORTED cl_int CL_API_CALL clInitLayer(cl_uint target_entries, const cl_icd_dispatch *target,
                                        cl_uint *entries, const cl_icd_dispatch **dispatch) {
    static cl_icd_dispatch table;
    const cl_uint own_entries = sizeof table / sizeof table.clGetPlatformIDs;
    *entries = own_entries < target_entries ? own_entries : target_entries;
    memcpy(&driver, target, *entries * sizeof table.clGetPlatformIDs);
    read_environment();
    table.clGetDeviceInfo = device_info;
    table.clCreateProgramWithSource = program_from_source;
    table.clGetExtensionFunctionAddressForPlatform = find_extension;
    commands_install(&table);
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
