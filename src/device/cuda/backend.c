/* The CUDA back end's table of hooks, its contexts and its memory. */
#include <stdlib.h>
#include <string.h>

#include "device/cuda/cuda.h"

enum {
    STREAM_NON_BLOCKING = 1,
    REGISTER_FOR_KERNELS = 2
};

/* ---- Contexts */

static void close_device(device *base) {
    cuda_device *self = (cuda_device *)base;
    if (self->context && !cuda_enter(base)) {
        cuda_drop_timings(self);
        if (self->epoch)
            cu.cuEventDestroy(self->epoch);
        for (int q = 0; q < QUEUE_COUNT; q++)
            if (self->streams[q])
                cu.cuStreamDestroy(self->streams[q]);
        cuda_leave();
    }
    if (self->holds_primary)
        cu.cuDevicePrimaryCtxRelease(self->id);
    free(self->timings);
    free(self);
}

/* The primary context is the one that the CUDA runtime uses, so a program that uses both the
 * runtime and Spillway pays for one context. */
static spw_status retain_primary(cuda_device *self) {
    int code = cu.cuDevicePrimaryCtxRetain(&self->context, self->id);
    self->holds_primary = code == 0;
    return cuda_check(code, "cuDevicePrimaryCtxRetain");
}

/* Only a primary context can be retained, and only retaining it tells which context that is. An
 * inactive primary context is left alone, since retaining would create it. */
static spw_status retain_adopted(cuda_device *self, cuda_context adopted) {
    unsigned flags;
    int is_active = 0;
    spw_status status = cuda_check(cu.cuDevicePrimaryCtxGetState(self->id, &flags, &is_active),
                                   "cuDevicePrimaryCtxGetState");
    if (!status && is_active)
        status = retain_primary(self);
    if (self->holds_primary && self->context != adopted) {
        cu.cuDevicePrimaryCtxRelease(self->id);
        self->holds_primary = false;
    }
    self->context = adopted;
    return status;
}

static spw_status create_streams(cuda_device *self) {
    spw_status status = cuda_enter(&self->base);
    if (status)
        return status;
    for (int q = 0; !status && q < QUEUE_COUNT; q++)
        status =
            cuda_check(cu.cuStreamCreate(&self->streams[q], STREAM_NON_BLOCKING), "cuStreamCreate");
    cuda_leave();
    return status;
}

/* Makes a device that has its compiler, but no context yet. */
static spw_status create_device(const device *base, int architecture, int driver,
                                cuda_device **made) {
    nvrtc compiler;
    spw_status status = nvrtc_choose(architecture, driver, &compiler);
    if (status)
        return status == SPW_ERROR_NO_DEVICE ? nvrtc_fail_with_advice(&compiler) : status;
    cuda_device *self = *made = malloc(sizeof *self);
    if (!self)
        return fail_no_memory();
    *self = (cuda_device){*base, base->facts.handle.number, .nvrtc = compiler};
    nvrtc_describe(&compiler, self->base.compiler, sizeof self->base.compiler);
    return SPW_OK;
}

static spw_status open_in(const device_facts *facts, cuda_context adopted, device_tracer tracer,
                          device **opened) {
    cuda_device *self = NULL;
    int driver = 0;
    spw_status status = cuda_check(cu.cuDriverGetVersion(&driver), "cuDriverGetVersion");
    if (!status)
        status = create_device(&(device){*facts, &cuda_backend, .tracer = tracer},
                               cuda_architecture(facts->handle.number), driver, &self);
    if (!self)
        return status;
    status = adopted ? retain_adopted(self, adopted) : retain_primary(self);
    if (!status)
        status = create_streams(self);
    if (status) {
        close_device(&self->base);
        return fail(status, "cannot open %s (%s): %s", facts->info.id, facts->info.name,
                    current_message());
    }
    *opened = &self->base;
    return SPW_OK;
}

static spw_status open_device(const device_facts *facts, device_tracer tracer, device **opened) {
    return open_in(facts, NULL, tracer, opened);
}

static spw_status adopt(const device_list *listed, const foreign_context *foreign,
                        device_tracer tracer, device **opened) {
    int id = 0;
    spw_status status = cuda_check(cu.cuCtxPushCurrent(foreign->context), "cuCtxPushCurrent");
    if (status)
        return status;
    status = cuda_check(cu.cuCtxGetDevice(&id), "cuCtxGetDevice");
    cuda_leave();
    for (size_t i = 0; !status && i < listed->count; i++)
        if (listed->items[i].handle.number == id)
            return open_in(&listed->items[i], foreign->context, tracer, opened);
    return status ? status : fail(SPW_ERROR_NO_DEVICE, "the context's device cannot be used");
}

/* ---- Buffers and pins */

static uint64_t free_bytes(device *self) {
    size_t available = 0, total = 0;
    if (cuda_enter(self))
        return self->facts.info.global_bytes;
    int code = cu.cuMemGetInfo(&available, &total);
    cuda_leave();
    return code ? self->facts.info.global_bytes : available;
}

static spw_status allocate_in_host(device_buffer *buffer) {
    char *pages;
    spw_status status = pages_allocate(buffer->bytes, &pages);
    if (status)
        return status;
    int code = cu.cuMemHostRegister(pages, buffer->bytes, REGISTER_FOR_KERNELS);
    if (!code && (code = cu.cuMemHostGetDevicePointer(&buffer->pointer, pages, 0)) != 0)
        cu.cuMemHostUnregister(pages);
    if (code)
        pages_free(pages, buffer->bytes);
    else
        buffer->host = pages;
    return cuda_check(code, "cuMemHostRegister");
}

static spw_status allocate(device *self, uint64_t bytes, bool in_host, device_buffer **buffer) {
    device_buffer *made = calloc(1, sizeof *made);
    spw_status status = made ? cuda_enter(self) : fail_no_memory();
    if (!status) {
        made->bytes = bytes;
        status = in_host ? allocate_in_host(made)
                         : cuda_check(cu.cuMemAlloc(&made->pointer, bytes), "cuMemAlloc");
        cuda_leave();
    }
    if (status)
        free(made);
    else
        *buffer = made;
    return status;
}

static void release(device *self, device_buffer *buffer) {
    if (!cuda_enter(self)) {
        if (buffer->host)
            cu.cuMemHostUnregister(buffer->host);
        else
            cu.cuMemFree(buffer->pointer);
        cuda_leave();
    }
    pages_free(buffer->host, buffer->bytes);
    free(buffer);
}

static spw_status pin(device *self, void *memory, uint64_t bytes, device_pin **pinned) {
    spw_status status = cuda_enter(self);
    if (status)
        return status;
    status = cuda_check(cu.cuMemHostRegister(memory, bytes, 0), "cuMemHostRegister");
    cuda_leave();
    if (status)
        return SPW_ERROR_HOST_MEMORY;
    *pinned = memory;
    return SPW_OK;
}

static void unpin(device *self, device_pin *pinned) {
    if (cuda_enter(self))
        return;
    cu.cuMemHostUnregister(pinned);
    cuda_leave();
}

/* ---- NVRTC without a GPU, which is enough to plan for a device that another machine has */

static spw_status compile_without_card(device *self, const compile_request *request, text *binary) {
    if (request->variable_count)
        return fail(SPW_ERROR_NO_DEVICE,
                    "only a CUDA device can tell the values of its __constant__ variables; plan on "
                    "a machine that has one, or make them parameters");
    return cuda_compile(self, request, binary);
}

/* Without the driver, nothing is known of a program except that it compiles. */
static spw_status load_without_card(device *self, const text *binary, const char *entry,
                                    program_facts *facts, device_program **program) {
    (void)binary;
    (void)entry;
    *facts = (program_facts){.max_group_size = self->facts.info.max_group_size};
    *program = calloc(1, sizeof(cuda_program));
    return *program ? SPW_OK : fail_no_memory();
}

static int architecture_of(const spw_device_info *info) {
    char *end;
    long major = strtol(info->version + strcspn(info->version, "0123456789"), &end, 10);
    return *end == '.' && major < 100 && end[1] >= '0' && end[1] <= '9'
               ? 10 * (int)major + end[1] - '0'
               : 0;
}

static spw_status open_compiler(const device_facts *facts, device **opened) {
    static const backend hooks = {"cuda",
                                  LANGUAGE_CUDA,
                                  .close = close_device,
                                  .compile = compile_without_card,
                                  .read_data = cuda_read_data,
                                  .load = load_without_card,
                                  .unload = cuda_unload_program};
    int architecture = architecture_of(&facts->info);
    if (!architecture)
        return fail(SPW_ERROR_ARGUMENT,
                    "the version of the recorded %s must name its compute capability, as in "
                    "'compute capability 9.0'",
                    facts->info.id);
    cuda_device *self = NULL;
    spw_status status = create_device(&(device){*facts, .hooks = &hooks}, architecture, 0, &self);
    if (self)
        *opened = &self->base;
    return status;
}

const backend cuda_backend = {
    .name = "cuda",
    .language = LANGUAGE_CUDA,
    .list = cuda_list,
    .open = open_device,
    .adopt = adopt,
    .open_compiler = open_compiler,
    .close = close_device,
    .free_bytes = free_bytes,
    .allocate = allocate,
    .release = release,
    .pin = pin,
    .unpin = unpin,
    .compile = cuda_compile,
    .read_data = cuda_read_data,
    .load = cuda_load_program,
    .unload = cuda_unload_program,
    .occupancy = cuda_occupancy,
    .fence_create = cuda_fence_create,
    .fence_destroy = cuda_fence_destroy,
    .submit = cuda_submit,
    .wait = cuda_wait,
};
