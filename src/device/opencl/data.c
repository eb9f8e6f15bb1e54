/* Reading a program's constant data. OpenCL's binaries are opaque, so a kernel copies it out. */
#include <string.h>

#include "base/sizes.h"
#include "device/opencl/opencl.h"

/* The size comes first, and then the bytes if there is room. */
static const char copying_kernel[] =
    "\n" OPENCL_PLACE_TYPE
    "__kernel void spw_copy(__global ulong *spw_to, ulong spw_room, long spw_shift,\n"
    "                       spw_place_t spw_place) {\n"
    "    spw_to[0] = sizeof " CONSTANT_DATA ";\n"
    "    for (ulong spw_i = 0; spw_i < sizeof " CONSTANT_DATA " && spw_i < spw_room; spw_i++)\n"
    "        ((__global char *)(spw_to + 1))[spw_i] = ((__constant char *)" CONSTANT_DATA
    ")[spw_i];\n"
    "}\n";

static const char activity[] = "macros and types";

static spw_status copy_out(device *self, device_program *program, uint64_t room, text *copy) {
    device_argument arguments[] = {{.kind = SPW_PARAMETER_ARRAY},
                                   {SPW_PARAMETER_SCALAR, .bytes = sizeof room, .value = &room}};
    spw_status status = text_extend(copy, sizeof room + room)
                            ? self->hooks->allocate(self, copy->length, false, &arguments[0].buffer)
                            : fail_no_memory();
    if (status)
        return status;
    const grid one_item = {1, 0, {1, 1, 1}, {1, 1, 1}, {1, 1, 1}, 0};
    const device_tile tile = {program, &one_item, 0, 1, 0, arguments, COUNT_OF(arguments)};
    status = self->hooks->submit(self, &(command){COMMAND_LAUNCH, .tile = &tile, .name = activity});
    if (!status)
        status = self->hooks->submit(
            self, &(command){COMMAND_DOWNLOAD, .from = {arguments[0].buffer, 0},
                             .host = copy->bytes, .bytes = copy->length, .name = activity});
    spw_status drained = self->hooks->wait(self, NULL);
    self->hooks->release(self, arguments[0].buffer);
    return status ? status : drained;
}

static spw_status fetch(device *self, device_program *program, text *data) {
    text header = {0}, whole = {0};
    uint64_t bytes = 0;
    spw_status status = copy_out(self, program, 0, &header);
    if (!status)
        memcpy(&bytes, header.bytes, sizeof bytes);
    if (!status)
        status = bytes <= GIB ? copy_out(self, program, bytes, &whole)
                              : fail(SPW_ERROR_DEVICE, "the device gave no sensible size for data");
    if (!status)
        text_append(data, whole.bytes + sizeof bytes, bytes);
    text_free(&header);
    text_free(&whole);
    return status ? status : text_status(data);
}

spw_status opencl_read_data(device *self, const compile_request *request, text *data) {
    text source = {0}, binary = {0};
    text_printf(&source, "%s%s", request->source, copying_kernel);
    compile_request extended = *request;
    extended.source = source.bytes;
    extended.entry = "spw_copy";
    device_program *program = NULL;
    program_facts facts;
    spw_status status = text_status(&source);
    if (!status)
        status = opencl_compile(self, &extended, &binary);
    if (!status)
        status = opencl_load_program(self, &binary, extended.entry, &facts, &program);
    if (!status) {
        status = fetch(self, program, data);
        opencl_unload_program(self, program);
    }
    text_free(&source);
    text_free(&binary);
    return status;
}
