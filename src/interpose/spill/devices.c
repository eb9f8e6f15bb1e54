/* Devices' pools and the contexts that draw on them. */
#include "interpose/spill/spill.h"

enum {
    NVIDIA_VENDOR = 0x10DE,
    QUERY_PCI_KHR = 0x410F,
    QUERY_PCI_BUS_NVIDIA = 0x4008,
    QUERY_PCI_SLOT_NVIDIA = 0x4009,
    QUERY_PCI_DOMAIN_NVIDIA = 0x400A,
    QUERY_TOPOLOGY_AMD = 0x4037
};

static int64_t number_or_unknown(cl_device_id device, cl_device_info name) {
    cl_uint number;
    return query_device(device, name, sizeof number, &number) ? (int64_t)number : -1;
}

static pci_address address_of(cl_device_id device) {
    struct {
        cl_uint domain, bus, device, function;
    } khr;
    if (query_device(device, QUERY_PCI_KHR, sizeof khr, &khr))
        return (pci_address){khr.domain, (int32_t)khr.bus,
                             (int32_t)(8 * khr.device + khr.function)};
    struct {
        cl_uint type;
        cl_uchar unused[17], bus, device, function;
    } amd;
    if (query_device(device, QUERY_TOPOLOGY_AMD, sizeof amd, &amd))
        return (pci_address){-1, amd.bus, 8 * amd.device + amd.function};
    return (pci_address){number_or_unknown(device, QUERY_PCI_DOMAIN_NVIDIA),
                         (int32_t)number_or_unknown(device, QUERY_PCI_BUS_NVIDIA),
                         (int32_t)number_or_unknown(device, QUERY_PCI_SLOT_NVIDIA)};
}

static device_pool *pool_of(cl_device_id device) {
    bool is_new;
    device_pool *self = pool_of_device(device, &eviction_hooks, sizeof(device_state), &is_new);
    if (!self || !is_new)
        return self;
    device_record *entry = self->record;
    device_state *state = device_state_of(self);
    state->is_unified = number_or_unknown(device, CL_DEVICE_HOST_UNIFIED_MEMORY) > 0;
    (void)query_device(device, CL_DEVICE_MAX_MEM_ALLOC_SIZE, sizeof(cl_ulong),
                       &entry->max_alloc_bytes);
    char name[256];
    if (query_device(device, CL_DEVICE_NAME, sizeof name, name))
        entry->name = journal_text(name);
    (void)query_device(device, CL_DEVICE_VENDOR_ID, sizeof entry->vendor, &entry->vendor);
    (void)query_device(device, CL_DEVICE_GLOBAL_MEM_SIZE, sizeof(cl_ulong), &entry->global_bytes);
    entry->address = address_of(device);
    cl_platform_id platform;
    if (entry->vendor == NVIDIA_VENDOR &&
        query_device(device, CL_DEVICE_PLATFORM, sizeof(cl_platform_id), &platform)) {
        void *address =
            driver.clGetExtensionFunctionAddressForPlatform(platform, "clCreateBufferNV");
        memcpy(&state->nvidia_create, &address, sizeof address);
    }
    return self;
}

/* The driver's context is retained for the buffers that have no driver object at the moment. */
bool context_attach(object *context) {
    context_state *state = context_state_of(context);
    if (!state->pool && !(state->pool = pool_of(context->devices.handles[0])))
        return false;
    if (state->allocations++ == 0)
        (void)driver.clRetainContext(context->handle);
    return true;
}

void context_detach(object *context) {
    context_state *state = context_state_of(context);
    if (--state->allocations > 0)
        return;
    if (state->queue)
        (void)driver.clReleaseCommandQueue(state->queue);
    state->queue = NULL;
    (void)driver.clReleaseContext(context->handle);
}

/* While buffers are streamed, doubting the limit would only drive further ones out to test it. */
bool pool_could_hold(device_pool *self, uint64_t bytes) {
    if (!self->streamed_buffers)
        pool_doubt_limit(self);
    return !spill_settings.streams_all &&
           add_or_max(self->levels.device + self->loan, bytes) <= pool_limit(self);
}

static cl_int CL_API_CALL get_device_info(cl_device_id device, cl_device_info name,
                                          ANSWER_PARAMETERS) {
    cl_int code = driver.clGetDeviceInfo(device, name, ANSWER_ARGUMENTS);
    if (code != CL_SUCCESS || !value)
        return code;
    if (name == CL_DEVICE_GLOBAL_MEM_SIZE && spill_settings.advertised_bytes)
        return answer(&spill_settings.advertised_bytes, sizeof(cl_ulong), ANSWER_ARGUMENTS);
    cl_ulong own;
    if (name == CL_DEVICE_MAX_MEM_ALLOC_SIZE && query_device(device, name, sizeof own, &own) &&
        own < spill_settings.max_alloc_bytes)
        return answer(&spill_settings.max_alloc_bytes, sizeof own, ANSWER_ARGUMENTS);
    return code;
}

void spill_devices(cl_icd_dispatch *table) {
    spill_settings_read();
    table->clGetDeviceInfo = get_device_info;
}
