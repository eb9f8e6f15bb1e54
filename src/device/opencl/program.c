/* Compiling and loading OpenCL programs, and reading their constant data. */
#include <ctype.h>
#include <stdlib.h>
#include <string.h>

#include "device/opencl/opencl.h"

/* Finds a compiler's own name for the source in a line of its log. Returns the colon between that
 * name and a line number, or NULL. */
static const char *find_placeholder(const char *line, const char *end, const char **start) {
    static const char *const names[] = {"<kernel>", "<source>",      "<program source>",
                                        "<stdin>",  "CompileSource", "tempfile_"};
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        const char *found = memmem(line, (size_t)(end - line), names[i], strlen(names[i]));
        const char *colon = found ? memchr(found, ':', (size_t)(end - found)) : NULL;
        if (!colon || !isdigit((unsigned char)colon[1]))
            continue;
        for (*start = found; *start > line && (*start)[-1] != ' ';)
            --*start;
        return colon;
    }
    return NULL;
}

/* NVIDIA's compiler ignores #line in its messages, so they are put into the user's terms here. */
static void translate_log(const char *log, const compile_request *request, text *translated) {
    while (*log) {
        const char *end = log + strcspn(log, "\n"), *start;
        const char *colon = find_placeholder(log, end, &start);
        if (colon) {
            char *rest;
            uint64_t line =
                subtract_or_zero(strtoull(colon + 1, &rest, 10), request->prelude_lines);
            text_printf(translated, "%.*s%s:%llu", (int)(start - log), log, request->path,
                        (unsigned long long)line);
            log = rest;
        }
        if (end > log)
            text_printf(translated, "%.*s\n", (int)(end - log), log);
        log = end + (*end != '\0');
    }
}

static spw_status fail_with_log(opencl_device *self, cl_program program,
                                const compile_request *request) {
    text log = {0}, translated = {0};
    size_t bytes = 0;
    if (!cl.clGetProgramBuildInfo(program, self->id, CL_PROGRAM_BUILD_LOG, 0, NULL, &bytes) &&
        text_extend(&log, bytes) &&
        !cl.clGetProgramBuildInfo(program, self->id, CL_PROGRAM_BUILD_LOG, bytes, log.bytes, NULL))
        translate_log(log.bytes, request, &translated);
    if (translated.length)
        set_message("%.*s", (int)translated.length - 1, translated.bytes);
    text_free(&log);
    text_free(&translated);
    return SPW_ERROR_SOURCE;
}

static spw_status extract_binary(cl_program program, text *binary) {
    size_t bytes = 0;
    cl_int code = cl.clGetProgramInfo(program, CL_PROGRAM_BINARY_SIZES, sizeof bytes, &bytes, NULL);
    char *room = code ? NULL : text_extend(binary, bytes);
    if (room)
        code = cl.clGetProgramInfo(program, CL_PROGRAM_BINARIES, sizeof room, &room, NULL);
    return code ? opencl_check(code, "clGetProgramInfo") : text_status(binary);
}

static spw_status build(opencl_device *self, const compile_request *request, const char *options,
                        text *binary) {
    cl_int code;
    const char *source = request->source;
    cl_program program = cl.clCreateProgramWithSource(self->context, 1, &source, NULL, &code);
    if (code != CL_SUCCESS)
        return opencl_check(code, "clCreateProgramWithSource");
    code = cl.clBuildProgram(program, 1, &self->id, options, NULL, NULL);
    spw_status status = opencl_check(code, "clBuildProgram");
    if (code == CL_BUILD_PROGRAM_FAILURE || code == CL_INVALID_BUILD_OPTIONS ||
        code == CL_INVALID_BINARY)
        status = fail_with_log(self, program, request);
    if (!status)
        status = extract_binary(program, binary);
    cl.clReleaseProgram(program);
    return status;
}

spw_status opencl_compile(device *base, const compile_request *request, text *binary) {
    opencl_device *self = (opencl_device *)base;
    text options = {0};
    spw_status status = SPW_OK;
    if (self->instance_id > 1)
        text_printf(&options, "-DSPW_INSTANCE=%u ", self->instance_id);
    for (const char *const *dir = request->include_dirs; !status && *dir; dir++) {
        if (strpbrk(*dir, "\"\\\n"))
            status = fail(SPW_ERROR_ARGUMENT,
                          "OpenCL compilers cannot take the include folder '%s'; rename it without "
                          "quotes and backslashes",
                          *dir);
        text_printf(&options, strpbrk(*dir, " \t") ? "-I \"%s\" " : "-I %s ", *dir);
    }
    text_printf(&options, "%s", request->flags);
    if (!status)
        status = options.failed ? fail_no_memory() : build(self, request, options.bytes, binary);
    text_free(&options);
    return status;
}

static spw_status describe_kernel(opencl_device *self, cl_kernel kernel, program_facts *facts) {
    size_t most = 0, fixed[3] = {0};
    cl_ulong local_bytes = 0;
    cl_int code = cl.clGetKernelWorkGroupInfo(kernel, self->id, CL_KERNEL_WORK_GROUP_SIZE,
                                              sizeof most, &most, NULL);
    if (!code)
        code = cl.clGetKernelWorkGroupInfo(kernel, self->id, CL_KERNEL_COMPILE_WORK_GROUP_SIZE,
                                           sizeof fixed, fixed, NULL);
    if (!code)
        code = cl.clGetKernelWorkGroupInfo(kernel, self->id, CL_KERNEL_LOCAL_MEM_SIZE,
                                           sizeof local_bytes, &local_bytes, NULL);
    /* NVIDIA reports a limit of 256 for every kernel, and programs launch larger groups all the
     * same. */
    const spw_device_info *info = &self->base.facts.info;
    if (strstr(info->platform, "NVIDIA") && most == 256)
        most = info->max_group_size;
    *facts = (program_facts){most, local_bytes, .fixed_local = {fixed[0], fixed[1], fixed[2]}};
    return opencl_check(code, "clGetKernelWorkGroupInfo");
}

/* The flags are given again, since PoCL's binaries do not hold -cl-denorms-are-zero. */
static spw_status load_into(opencl_device *self, const text *binary, const compile_request *request,
                            opencl_program *loaded) {
    const char *entry = request->entry;
    const unsigned char *bytes = (const unsigned char *)binary->bytes;
    cl_int code;
    loaded->program = cl.clCreateProgramWithBinary(self->context, 1, &self->id, &binary->length,
                                                   &bytes, NULL, &code);
    if (!code)
        code = cl.clBuildProgram(loaded->program, 1, &self->id, request->flags, NULL, NULL);
    if (code)
        return opencl_check(code, "loading the compiled kernel");
    if (!(loaded->entry = strdup(entry)))
        return fail_no_memory();
    loaded->kernel = cl.clCreateKernel(loaded->program, entry, &code);
    if (code == CL_INVALID_KERNEL_NAME)
        return fail(SPW_ERROR_SOURCE, "the compiled program lacks the kernel; is it static, or "
                                      "named like a built-in function?");
    return opencl_check(code, "clCreateKernel");
}

spw_status opencl_load_program(device *self, const text *binary, const compile_request *request,
                               program_facts *facts, device_program **program) {
    opencl_program *loaded = calloc(1, sizeof *loaded);
    if (!loaded)
        return fail_no_memory();
    spw_status status = load_into((opencl_device *)self, binary, request, loaded);
    if (!status)
        status = describe_kernel((opencl_device *)self, loaded->kernel, facts);
    if (status)
        opencl_unload_program(self, (device_program *)loaded);
    else
        *program = (device_program *)loaded;
    return status;
}

void opencl_unload_program(device *self, device_program *handle) {
    (void)self;
    opencl_program *program = (opencl_program *)handle;
    if (program->kernel)
        cl.clReleaseKernel(program->kernel);
    if (program->program)
        cl.clReleaseProgram(program->program);
    free(program->entry);
    free(program);
}

/* ---- Reading a program's constant data. Binaries are opaque, so a kernel copies the data out. */

/* The kernel writes the data's size, and behind it as many of the bytes as there is room for. */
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
    const grid one_item = {1, .global = {1, 1, 1}, .local = {1, 1, 1}, .groups = {1, 1, 1}};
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
        status = opencl_load_program(self, &binary, &extended, &facts, &program);
    if (!status) {
        status = fetch(self, program, data);
        opencl_unload_program(self, program);
    }
    text_free(&source);
    text_free(&binary);
    return status;
}
