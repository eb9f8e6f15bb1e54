/* CUDA programs: compiling them, loading them as modules, and their occupancy. */
#include <stdlib.h>
#include <string.h>

#include "device/cuda/cuda.h"

enum {
    FUNCTION_MAX_THREADS = 0,
    FUNCTION_SHARED_BYTES = 1,
    FUNCTION_REGISTERS = 4,
    FUNCTION_MAX_DYNAMIC_SHARED_BYTES = 8,
    NOT_FOUND = 500
};

spw_status cuda_compile(device *self, const compile_request *request, text *binary) {
    if (!((cuda_device *)self)->context && request->variable_count)
        return fail(SPW_ERROR_NO_DEVICE,
                    "only a CUDA device can tell the values of its __constant__ variables; plan on "
                    "a machine that has one, or make them parameters");
    return nvrtc_compile(&((cuda_device *)self)->nvrtc, request, binary);
}

spw_status cuda_read_data(device *self, const compile_request *request, text *data) {
    return nvrtc_read_data(&((cuda_device *)self)->nvrtc, request, data);
}

spw_status cuda_compile_ptx(device *self, const compile_request *request, text *symbols,
                            text *ptx) {
    return nvrtc_compile_ptx(&((cuda_device *)self)->nvrtc, request, symbols, ptx);
}

/* ---- Loading */

/* `names` holds the mangled names with spaces between them, and gets cut up. It may be NULL. */
static spw_status find_variables(cuda_program *program, char *names) {
    text *initial = &program->initial_values;
    while (names) {
        if (program->variable_count == MAX_ARGUMENTS)
            return fail(SPW_ERROR_DEVICE, "the compiled kernel is damaged");
        cuda_variable *found = &program->variables[program->variable_count++];
        int code = cu.cuModuleGetGlobal(&found->pointer, &found->bytes, program->module,
                                        strsep(&names, " "));
        if (code)
            return cuda_check(code, "finding a __constant__ variable");
        found->offset = initial->length;
        char *room = text_extend(initial, found->bytes);
        if (!room)
            return fail_no_memory();
        code = cu.cuMemcpyDtoH(room, found->pointer, found->bytes);
        if (code)
            return cuda_check(code, "reading a __constant__ variable");
    }
    text_append(&program->values, text_string(initial), initial->length);
    return text_status(&program->values);
}

static int describe_function(cuda_program *program, program_facts *facts) {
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

static spw_status load_module(const text *binary, program_facts *facts, cuda_program *program) {
    size_t image_at = cuda_image_offset(strlen(text_string(binary)));
    if (image_at >= binary->length)
        return fail(SPW_ERROR_DEVICE, "the compiled kernel is damaged");
    char *copy = strdup(binary->bytes), *names = copy;
    if (!copy)
        return fail_no_memory();
    int code = cu.cuModuleLoadData(&program->module, binary->bytes + image_at);
    if (!code)
        code = cu.cuModuleGetFunction(&program->function, program->module, strsep(&names, " "));
    if (!code)
        code = describe_function(program, facts);
    if (!code) {
        code = cu.cuModuleGetGlobal(&program->tile_constant, NULL, program->module, "spw_tile");
        code = code == NOT_FOUND ? 0 : code;
    }
    spw_status status =
        code ? cuda_check(code, "loading the compiled kernel") : find_variables(program, names);
    facts->initial_values = program->initial_values.bytes;
    facts->initial_bytes = program->initial_values.length;
    free(copy);
    return status;
}

void cuda_unload_program(device *self, device_program *handle) {
    cuda_program *program = (cuda_program *)handle;
    if (program->module && !cuda_enter(self)) {
        cu.cuModuleUnload(program->module);
        cuda_leave();
    }
    text_free(&program->initial_values);
    text_free(&program->values);
    free(program);
}

spw_status cuda_load_program(device *self, const text *binary, const compile_request *request,
                             program_facts *facts, device_program **program) {
    (void)request;
    cuda_program *loaded = calloc(1, sizeof *loaded);
    if (!loaded)
        return fail_no_memory();
    /* Without a context, nothing is known of a program except that it compiles. */
    *facts = (program_facts){.max_group_size = self->facts.info.max_group_size};
    spw_status status = SPW_OK;
    if (((cuda_device *)self)->context && (status = cuda_enter(self)) == SPW_OK) {
        status = load_module(binary, facts, loaded);
        cuda_leave();
    }
    /* Advice on which NVRTC to install helps more than the driver's message that the image is
     * invalid. */
    const nvrtc *compiler = &((cuda_device *)self)->nvrtc;
    if (status == SPW_ERROR_DEVICE && nvrtc_require_fit(compiler))
        status = nvrtc_fail_with_advice(compiler);
    if (status)
        cuda_unload_program(self, (device_program *)loaded);
    else
        *program = (device_program *)loaded;
    return status;
}

/* A function may use more than 48 KiB of dynamic shared memory only after asking for it. */
int cuda_allow_shared(cuda_program *program, uint64_t bytes) {
    if (bytes <= program->shared_allowed)
        return 0;
    int code =
        cu.cuFuncSetAttribute(program->function, FUNCTION_MAX_DYNAMIC_SHARED_BYTES, (int)bytes);
    if (!code)
        program->shared_allowed = bytes;
    return code;
}

/* ---- Occupancy */

enum {
    THREADS_PER_MULTIPROCESSOR = 39,
    SHARED_BYTES_PER_MULTIPROCESSOR = 81,
    REGISTERS_PER_MULTIPROCESSOR = 82,
    BLOCKS_PER_MULTIPROCESSOR = 106,
    RESERVED_SHARED_BYTES_PER_BLOCK = 111,
    WARP = 32,
    REGISTER_GRANULE = 256,
    SHARED_GRANULE = 128,
    /* Each partition of a multiprocessor has its own share of the registers. */
    PARTITIONS = 4
};

/* The number of blocks comes from the driver. This only works out which resource limits it. */
static const char *limit_of(int id, uint64_t blocks, uint64_t threads, uint64_t registers,
                            uint64_t shared_bytes) {
    uint64_t warps = divide_up(threads, WARP);
    if (blocks == cuda_attribute(id, THREADS_PER_MULTIPROCESSOR) / WARP / warps)
        return "work-items";
    if (blocks == cuda_attribute(id, BLOCKS_PER_MULTIPROCESSOR))
        return "groups";
    uint64_t warp_registers = round_up(max_u64(registers, 1) * WARP, REGISTER_GRANULE);
    uint64_t by_registers =
        round_down(cuda_attribute(id, REGISTERS_PER_MULTIPROCESSOR) / warp_registers, PARTITIONS) /
        warps;
    shared_bytes += cuda_attribute(id, RESERVED_SHARED_BYTES_PER_BLOCK);
    uint64_t by_shared = cuda_attribute(id, SHARED_BYTES_PER_MULTIPROCESSOR) /
                         round_up(max_u64(shared_bytes, 1), SHARED_GRANULE);
    return by_registers < by_shared ? "registers" : "local memory";
}

spw_status cuda_occupancy(device *self, device_program *handle, uint64_t group_items,
                          uint64_t shared_bytes, occupancy *result) {
    cuda_program *program = (cuda_program *)handle;
    spw_status status = cuda_enter(self);
    if (status)
        return status;
    int blocks = 0, registers = 0, declared = 0;
    int code = cuda_allow_shared(program, shared_bytes);
    if (!code)
        code = cu.cuOccupancyMaxActiveBlocksPerMultiprocessor(&blocks, program->function,
                                                              (int)group_items, shared_bytes);
    if (!code)
        code = cu.cuFuncGetAttribute(&registers, FUNCTION_REGISTERS, program->function);
    if (!code)
        code = cu.cuFuncGetAttribute(&declared, FUNCTION_SHARED_BYTES, program->function);
    cuda_leave();
    if (!code)
        *result = (occupancy){(uint64_t)blocks,
                              limit_of(((cuda_device *)self)->id, (uint64_t)blocks, group_items,
                                       (uint64_t)registers, (uint64_t)declared + shared_bytes)};
    return cuda_check(code, "asking for the kernel's occupancy");
}
