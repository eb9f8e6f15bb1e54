/* The CUDA back end's table, its contexts, its memory and its modules. */
#include <stdlib.h>
#include <string.h>

#include "base/system.h"
#include "device/cuda/cuda.h"

enum {
    STREAM_NON_BLOCKING = 1,
    REGISTER_FOR_KERNELS = 2,
    FUNCTION_MAX_THREADS = 0,
    FUNCTION_SHARED_BYTES = 1,
    NOT_FOUND = 500
};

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
    if (self->context)
        cu.cuDevicePrimaryCtxRelease(self->id);
    free(self->timings);
    free(self);
}

/* The primary context is the one that the CUDA runtime uses, so a program with both pays once. */
static spw_status create_context(cuda_device *self) {
    spw_status status = cuda_check(cu.cuDevicePrimaryCtxRetain(&self->context, self->id),
                                   "cuDevicePrimaryCtxRetain");
    if (!status)
        status = cuda_enter(&self->base);
    if (status)
        return status;
    for (int q = 0; !status && q < QUEUE_COUNT; q++)
        status =
            cuda_check(cu.cuStreamCreate(&self->streams[q], STREAM_NON_BLOCKING), "cuStreamCreate");
    cuda_leave();
    return status;
}

static spw_status open_device(const device_facts *facts, device_tracer tracer, device **opened) {
    nvrtc compiler;
    int driver = 0;
    spw_status status = cuda_check(cu.cuDriverGetVersion(&driver), "cuDriverGetVersion");
    if (status)
        return status;
    status = nvrtc_choose(cuda_architecture(facts->handle.number), driver, &compiler);
    if (status)
        return status == SPW_ERROR_NO_DEVICE ? nvrtc_fail_with_advice(&compiler) : status;
    cuda_device *self = calloc(1, sizeof *self);
    if (!self)
        return fail_no_memory();
    self->base = (device){.facts = *facts, .hooks = &cuda_backend, .tracer = tracer};
    self->id = facts->handle.number;
    self->nvrtc = compiler;
    nvrtc_describe(&compiler, self->base.compiler, sizeof self->base.compiler);
    status = create_context(self);
    if (status) {
        close_device(&self->base);
        return fail(status, "cannot open %s (%s): %s", facts->info.id, facts->info.name,
                    current_message());
    }
    *opened = &self->base;
    return SPW_OK;
}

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

static spw_status compile(device *self, const compile_request *request, text *binary) {
    return nvrtc_compile(&((cuda_device *)self)->nvrtc, request, binary);
}

static spw_status read_data(device *self, const compile_request *request, text *data) {
    return nvrtc_read_data(&((cuda_device *)self)->nvrtc, request, data);
}

static int describe_function(device_program *program, program_facts *facts) {
    int threads = 0, shared = 0, allowed = 0;
    int code = cu.cuFuncGetAttribute(&threads, FUNCTION_MAX_THREADS, program->function);
    if (!code)
        code = cu.cuFuncGetAttribute(&shared, FUNCTION_SHARED_BYTES, program->function);
    if (!code)
        code =
            cu.cuFuncGetAttribute(&allowed, FUNCTION_MAX_DYNAMIC_SHARED_BYTES, program->function);
    program->shared_allowed = (uint64_t)allowed;
    *facts = (program_facts){.max_group_size = (uint64_t)threads, .local_bytes = (uint64_t)shared};
    return code;
}

/* `names` is a copy of the binary's own, and gets cut up. */
static spw_status load_into(const text *binary, char *names, program_facts *facts,
                            device_program *program) {
    size_t image_at = cuda_image_offset(strlen(names));
    const char *mangled = strsep(&names, " ");
    if (image_at >= binary->length)
        return fail(SPW_ERROR_DEVICE, "the compiled kernel is damaged");
    int code = cu.cuModuleLoadData(&program->module, binary->bytes + image_at);
    if (!code)
        code = cu.cuModuleGetFunction(&program->function, program->module, mangled);
    if (!code)
        code = describe_function(program, facts);
    if (!code) {
        code = cu.cuModuleGetGlobal(&program->tile_constant, NULL, program->module, "spw_tile");
        code = code == NOT_FOUND ? 0 : code;
    }
    spw_status status = code ? cuda_check(code, "loading the compiled kernel")
                             : cuda_find_variables(program, names);
    facts->initial_values = program->initial_values.bytes;
    facts->initial_bytes = program->initial_values.length;
    return status;
}

static void unload(device *self, device_program *program) {
    if (program->module && !cuda_enter(self)) {
        cu.cuModuleUnload(program->module);
        cuda_leave();
    }
    text_free(&program->initial_values);
    text_free(&program->values);
    free(program);
}

static spw_status load(device *self, const text *binary, const char *entry, program_facts *facts,
                       device_program **program) {
    (void)entry;
    device_program *loaded = calloc(1, sizeof *loaded);
    if (!loaded)
        return fail_no_memory();
    char *names = strdup(text_string(binary));
    spw_status status = names ? cuda_enter(self) : fail_no_memory();
    if (!status) {
        status = load_into(binary, names, facts, loaded);
        cuda_leave();
    }
    free(names);
    /* What to install is more help than the driver's word that the image is invalid. */
    const nvrtc *compiler = &((cuda_device *)self)->nvrtc;
    if (status == SPW_ERROR_DEVICE && nvrtc_require_fit(compiler))
        status = nvrtc_fail_with_advice(compiler);
    if (status)
        unload(self, loaded);
    else
        *program = loaded;
    return status;
}

const backend cuda_backend = {
    .name = "cuda",
    .language = LANGUAGE_CUDA,
    .list = cuda_list,
    .open = open_device,
    .close = close_device,
    .free_bytes = free_bytes,
    .allocate = allocate,
    .release = release,
    .pin = pin,
    .unpin = unpin,
    .compile = compile,
    .read_data = read_data,
    .load = load,
    .unload = unload,
    .occupancy = cuda_occupancy,
    .fence_create = cuda_fence_create,
    .fence_destroy = cuda_fence_destroy,
    .submit = cuda_submit,
    .wait = cuda_wait,
};
