/* The CUDA driver: loading its functions, naming its errors, and asking it which devices it has. */
#include <stdio.h>

#include "device/cuda/cuda.h"
#include "device/survey.h"

enum {
    CUDA_OUT_OF_MEMORY = 2
};

cuda_functions cu;

static spw_status start_driver(void) {
    return CUDA_CALL(cuInit, 0);
}

spw_status cuda_load(void) {
#define SYMBOL(name, suffix, ...) {#name suffix, offsetof(cuda_functions, name), false},
#define OPTIONAL_SYMBOL(name, suffix, ...) {#name suffix, offsetof(cuda_functions, name), true},
    static const library_symbol symbols[] = {CUDA_FUNCTIONS(SYMBOL)
                                                 CUDA_OPTIONAL_FUNCTIONS(OPTIONAL_SYMBOL)};
    static const char *const names[] = {"libcuda.so.1", NULL};
    static vendor_library driver =
        VENDOR_LIBRARY("SPILLWAY_CUDA_LIBRARY", names, symbols, &cu, start_driver);
    return vendor_library_load(&driver);
}

spw_status cuda_check(int code, const char *call) {
    if (code == 0)
        return SPW_OK;
    const char *name = NULL, *meaning = NULL;
    if (cu.cuGetErrorName(code, &name) || cu.cuGetErrorString(code, &meaning)) {
        name = "an error";
        meaning = "unknown to the driver";
    }
    return fail(code == CUDA_OUT_OF_MEMORY ? SPW_ERROR_DEVICE_MEMORY : SPW_ERROR_DEVICE,
                "%s gave %s (%d: %s)", call, name, code, meaning);
}

spw_status cuda_enter(const device *self) {
    return CUDA_CALL(cuCtxPushCurrent, ((const cuda_device *)self)->context);
}

void cuda_leave(void) {
    cuda_context left;
    cu.cuCtxPopCurrent(&left);
}

/* ---- Listing devices */

enum {
    MAX_THREADS_PER_BLOCK = 1,
    MAX_BLOCK_DIM_X = 2,
    MAX_GRID_DIM_X = 5,
    MAX_SHARED_MEMORY_PER_BLOCK = 8,
    TOTAL_CONSTANT_MEMORY = 9,
    MULTIPROCESSOR_COUNT = 16,
    INTEGRATED = 18,
    CAN_MAP_HOST_MEMORY = 19,
    COMPUTE_CAPABILITY_MAJOR = 75,
    COMPUTE_CAPABILITY_MINOR = 76,
    MAX_SHARED_MEMORY_PER_BLOCK_OPTIN = 97,
    FIRST_WITH_DYNAMIC_PARALLELISM = 35
};

uint64_t cuda_attribute(int id, int attribute) {
    int value = 0;
    return cu.cuDeviceGetAttribute(&value, attribute, id) == 0 && value > 0 ? (uint64_t)value : 0;
}

int cuda_architecture(int id) {
    return (int)(10 * cuda_attribute(id, COMPUTE_CAPABILITY_MAJOR) +
                 cuda_attribute(id, COMPUTE_CAPABILITY_MINOR));
}

static spw_status find_device(int ordinal, device_facts *facts) {
    int id, driver = 0;
    spw_status status = CUDA_CALL(cuDeviceGet, &id, ordinal);
    if (status)
        return status;
    *facts = (device_facts){.backend = &cuda_backend,
                            .handle.number = id,
                            .vendor = VENDOR_NVIDIA,
                            .pins_confine_copies = true,
                            .sparse_granule = cuda_sparse_granule(id)};
    spw_device_info *info = &facts->info;
    size_t total = 0;
    int architecture = cuda_architecture(id);
    int code = cu.cuDeviceGetName(info->name, sizeof info->name, id);
    if (!code)
        code = cu.cuDeviceTotalMem(&total, id);
    if (!code)
        code = cu.cuDriverGetVersion(&driver);
    copy_string(info->platform, sizeof info->platform, "CUDA");
    (void)snprintf(info->version, sizeof info->version, "compute capability %d.%d",
                   architecture / 10, architecture % 10);
    (void)snprintf(info->driver, sizeof info->driver, "CUDA %d.%d", driver / 1000,
                   driver % 1000 / 10);
    info->type = SPW_DEVICE_GPU;
    info->global_bytes = info->max_alloc_bytes = total;
    info->local_bytes = max_u64(cuda_attribute(id, MAX_SHARED_MEMORY_PER_BLOCK),
                                cuda_attribute(id, MAX_SHARED_MEMORY_PER_BLOCK_OPTIN));
    info->constant_bytes = cuda_attribute(id, TOTAL_CONSTANT_MEMORY);
    info->max_group_size = cuda_attribute(id, MAX_THREADS_PER_BLOCK);
    info->compute_units = (uint32_t)cuda_attribute(id, MULTIPROCESSOR_COUNT);
    info->address_bits = 64;
    info->unified_memory = cuda_attribute(id, INTEGRATED);
    info->doubles = true;
    info->device_enqueue = architecture >= FIRST_WITH_DYNAMIC_PARALLELISM;
    info->uses_host_memory = cuda_attribute(id, CAN_MAP_HOST_MEMORY);
    info->granule_bytes = 2 * MIB;
    for (int d = 0; d < 3; d++) {
        info->max_local_size[d] = cuda_attribute(id, MAX_BLOCK_DIM_X + d);
        info->max_groups[d] = cuda_attribute(id, MAX_GRID_DIM_X + d);
    }
    return cuda_check(code, "describing a device");
}

spw_status cuda_list(device_list *list) {
    int count = 0;
    if (cuda_load() || CUDA_CALL(cuDeviceGetCount, &count)) {
        text_printf(&list->remarks, "CUDA: no working NVIDIA driver (%s)\n", current_message());
        return SPW_OK;
    }
    spw_status status = SPW_OK;
    for (int ordinal = 0; !status && ordinal < count; ordinal++) {
        device_facts facts;
        if (find_device(ordinal, &facts))
            text_printf(&list->remarks, "CUDA: %s\n", current_message());
        else
            status = device_list_add(list, &facts);
    }
    return status;
}

/* ---- Surveys, for the doctor */

spw_status cuda_survey_driver(bool *installed, int *version) {
    spw_status status = cuda_load();
    *installed = cu.cuInit != NULL;
    return status ? status : CUDA_CALL(cuDriverGetVersion, version);
}

spw_status cuda_survey_compiler(const device_facts *card, int driver, compiler_survey *found) {
    nvrtc chosen;
    spw_status status =
        nvrtc_choose(card ? cuda_architecture(card->handle.number) : 0, driver, &chosen);
    *found = (compiler_survey){.version = chosen.version, .path = chosen.path};
    nvrtc_advise(&chosen, found->advice, sizeof found->advice);
    return status ? status : nvrtc_require_fit(&chosen);
}
