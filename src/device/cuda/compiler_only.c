/* NVRTC without a GPU: enough to read kernels for a device that another machine has. */
#include <stdlib.h>
#include <string.h>

#include "device/cuda/cuda.h"
#include "device/dry/dry.h"

static spw_status compile(device *self, const compile_request *request, text *binary) {
    if (request->variable_count)
        return fail(SPW_ERROR_NO_DEVICE,
                    "only a CUDA device can tell the values of its __constant__ variables; plan on "
                    "a machine that has one, or make them parameters");
    return nvrtc_compile(&((cuda_device *)self)->nvrtc, request, binary);
}

static spw_status read_data(device *self, const compile_request *request, text *data) {
    return nvrtc_read_data(&((cuda_device *)self)->nvrtc, request, data);
}

/* Only the driver can tell more of a program than that it compiles. */
static spw_status load(device *self, const text *binary, const char *entry, program_facts *facts,
                       device_program **program) {
    (void)binary;
    (void)entry;
    *facts = (program_facts){.max_group_size = self->facts.info.max_group_size};
    *program = calloc(1, sizeof **program);
    return *program ? SPW_OK : fail_no_memory();
}

static void unload(device *self, device_program *program) {
    (void)self;
    free(program);
}

static void close_compiler(device *self) {
    free(self);
}

static int architecture_of(const spw_device_info *info) {
    char *end;
    long major = strtol(info->version + strcspn(info->version, "0123456789"), &end, 10);
    return *end == '.' && major < 100 && end[1] >= '0' && end[1] <= '9'
               ? 10 * (int)major + end[1] - '0'
               : 0;
}

spw_status cuda_open_compiler_only(const device_facts *facts, device **opened) {
    static const backend hooks = {"cuda",
                                  LANGUAGE_CUDA,
                                  .close = close_compiler,
                                  .read_data = read_data,
                                  .compile = compile,
                                  .load = load,
                                  .unload = unload};
    int architecture = architecture_of(&facts->info);
    if (!architecture)
        return fail(SPW_ERROR_ARGUMENT,
                    "the version of the recorded %s must name its compute capability, as in "
                    "'compute capability 9.0'",
                    facts->info.id);
    nvrtc compiler;
    spw_status status = nvrtc_choose(architecture, 0, &compiler);
    if (status)
        return status == SPW_ERROR_NO_DEVICE ? nvrtc_fail_with_advice(&compiler) : status;
    cuda_device *self = calloc(1, sizeof *self);
    if (!self)
        return fail_no_memory();
    *self = (cuda_device){{.facts = *facts, .hooks = &hooks}, .nvrtc = compiler};
    nvrtc_describe(&compiler, self->base.compiler, sizeof self->base.compiler);
    *opened = &self->base;
    return SPW_OK;
}
