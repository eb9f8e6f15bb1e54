/* Devices' pools and the contexts that draw on them. */
#include "base/system.h"
#include "interpose/spill/spill.h"

#define FIRST_STEP_SECONDS 1e-3
#define LIMIT_LIFETIME_SECONDS 10.0

enum {
    NVIDIA_VENDOR = 0x10DE,
    QUERY_PCI_KHR = 0x410F,
    QUERY_PCI_BUS_NVIDIA = 0x4008,
    QUERY_PCI_SLOT_NVIDIA = 0x4009,
    QUERY_PCI_DOMAIN_NVIDIA = 0x400A,
    QUERY_TOPOLOGY_AMD = 0x4037
};

static handles pools;
struct spill_settings spill_settings;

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
    device_pool *self = handles_find(&pools, device);
    if (self)
        return self;
    device_record *entry = journal_add(RECORD_DEVICE, sizeof *entry);
    if (!entry || !(self = handles_add_zeroed(&pools, device, sizeof *self)))
        return NULL;
    uint64_t budget = spill_settings.budget ? spill_settings.budget : UINT64_MAX;
    *self = (device_pool){.record = entry, .budget = budget, .found_limit = UINT64_MAX};
    self->is_unified = number_or_unknown(device, CL_DEVICE_HOST_UNIFIED_MEMORY) > 0;
    (void)query_device(device, CL_DEVICE_MAX_MEM_ALLOC_SIZE, sizeof(cl_ulong),
                       &entry->max_alloc_bytes);
    char name[256];
    if (query_device(device, CL_DEVICE_NAME, sizeof name, name))
        entry->name = journal_text(name);
    (void)query_device(device, CL_DEVICE_VENDOR_ID, sizeof entry->vendor, &entry->vendor);
    (void)query_device(device, CL_DEVICE_GLOBAL_MEM_SIZE, sizeof(cl_ulong), &entry->global_bytes);
    entry->address = address_of(device);
    entry->start_seconds = system_seconds();
    entry->step_seconds = FIRST_STEP_SECONDS;
    cl_platform_id platform;
    if (entry->vendor == NVIDIA_VENDOR &&
        query_device(device, CL_DEVICE_PLATFORM, sizeof(cl_platform_id), &platform)) {
        void *address =
            driver.clGetExtensionFunctionAddressForPlatform(platform, "clCreateBufferNV");
        memcpy(&self->nvidia_create, &address, sizeof address);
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

uint64_t pool_limit(const device_pool *self) {
    return min_u64(self->budget, self->found_limit);
}

bool pool_has_room(const device_pool *self, uint64_t bytes) {
    return add_or_max(self->reserved_bytes + self->draining_bytes, bytes) <= pool_limit(self);
}

/* While buffers are streamed, doubting the limit would only drive further ones out to test it. */
bool pool_could_hold(device_pool *self, uint64_t bytes) {
    if (!self->streamed_buffers)
        pool_doubt_limit(self);
    return !spill_settings.streams_all &&
           add_or_max(self->levels.device + self->loan, bytes) <= pool_limit(self);
}

/* The limit is set a little lower, or a program with small buffers would meet many refusals. */
void pool_learn_limit(device_pool *self, uint64_t refused_bytes) {
    uint64_t level = min_u64(refused_bytes, pool_limit(self));
    self->found_limit = subtract_or_zero(level, level / 64 + 1);
    self->found_seconds = system_seconds();
    self->record->found_limit = refused_bytes;
}

void pool_doubt_limit(device_pool *self) {
    if (system_seconds() - self->found_seconds > LIMIT_LIFETIME_SECONDS)
        self->found_limit = UINT64_MAX;
}

static memory_levels fuller(memory_levels a, memory_levels b) {
    return is_fuller(a, b) ? a : b;
}

void pool_set_levels(device_pool *self, memory_levels levels) {
    device_record *entry = self->record;
    self->levels = levels;
    uint64_t streamed_on_device = min_u64(self->loan_in_use, levels.host);
    levels.device += streamed_on_device;
    levels.host -= streamed_on_device;
    double elapsed = system_seconds() - entry->start_seconds;
    /* A timeline that is full has its resolution halved. */
    while (elapsed / entry->step_seconds >= TIMELINE_POINTS) {
        for (size_t i = 0; i < TIMELINE_POINTS / 2; i++)
            entry->timeline[i] = fuller(entry->timeline[2 * i], entry->timeline[2 * i + 1]);
        memset(entry->timeline + TIMELINE_POINTS / 2, 0, sizeof entry->timeline / 2);
        entry->points = divide_up(entry->points, 2);
        entry->step_seconds *= 2;
    }
    size_t point = (size_t)(elapsed / entry->step_seconds);
    while (entry->points <= point)
        entry->timeline[entry->points++] = entry->now;
    entry->timeline[point] = fuller(entry->timeline[point], levels);
    if (!self->is_swapping)
        entry->peak = (memory_levels){max_u64(entry->peak.requested, levels.requested),
                                      max_u64(entry->peak.device, levels.device),
                                      max_u64(entry->peak.host, levels.host)};
    entry->now = levels;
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
    spill_settings = (struct spill_settings){
        number_from_command(SETTING_MEMORY, 0),    number_from_command(SETTING_ADVERTISE, 0),
        number_from_command(SETTING_MAX_ALLOC, 0), number_from_command(SETTING_CHECKSUM, 0),
        number_from_command(SETTING_EAGER, 0),     number_from_command(SETTING_STREAM_ALL, 0)};
    table->clGetDeviceInfo = get_device_info;
}
