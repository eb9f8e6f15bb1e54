/* spillway-replay CAPTURE SCOPE: runs a captured launch. `spillway check` starts it under
 * `oclgrind`, which brings the OpenCL functions and writes the log. */
#include <dlfcn.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/sizes.h"
#include "interpose/check/replay/capture.h"
#include "interpose/opencl/opencl.h"

cl_icd_dispatch driver;

static struct {
    cl_device_id device;
    cl_context context;
    cl_command_queue queue;
} simulator;

static void require(bool condition, const char *what) {
    if (condition)
        return;
    (void)fprintf(stderr, "%s\n", what);
    exit(REPLAY_NOT_RUN);
}

static void find(const char *name, void *function) {
    void *address = dlsym(RTLD_DEFAULT, name);
    memcpy(function, &address, sizeof address);
}

static void open_simulator(void) {
#define ENTRY(version, type, name, parameters, arguments) find(#name, &driver.name);
#include "interpose/opencl/entries.def"
    cl_platform_id platform;
    require(driver.clGetPlatformIDs && driver.clGetPlatformIDs(1, &platform, NULL) == CL_SUCCESS &&
                driver.clGetDeviceIDs(platform, CL_DEVICE_TYPE_ALL, 1, &simulator.device, NULL) ==
                    CL_SUCCESS,
            "Oclgrind offers no device");
    simulator.context = driver.clCreateContext(NULL, 1, &simulator.device, NULL, NULL, NULL);
    require(simulator.context, "Oclgrind gives no context");
    simulator.queue = driver.clCreateCommandQueue(simulator.context, simulator.device, 0, NULL);
    require(simulator.queue, "Oclgrind gives no queue");
}

/* Only what the program wrote is uploaded, so that Oclgrind knows the rest as uninitialised. */
static cl_mem create_buffer(const capture *launch, const captured_argument *from,
                            replay_scope part) {
    uint64_t bytes = part == LEADING_GROUPS ? min_u64(from->bytes, LEADING_BYTES) : from->bytes;
    cl_mem buffer = driver.clCreateBuffer(simulator.context, from->flags, bytes, NULL, NULL);
    require(buffer, "a buffer is too large for Oclgrind");
    for (size_t i = 0; i < from->written.count; i++) {
        uint64_t start = from->written.spans[i].begin;
        uint64_t end = min_u64(from->written.spans[i].end, bytes);
        require(start >= end ||
                    driver.clEnqueueWriteBuffer(simulator.queue, buffer, CL_TRUE, start,
                                                end - start, capture_data(launch, from->at + start),
                                                0, NULL, NULL) == CL_SUCCESS,
                "a buffer cannot be filled");
    }
    return buffer;
}

static cl_mem create_image(const capture *launch, const captured_argument *from) {
    cl_image_format format = {from->image.order, from->image.channel_type};
    cl_image_desc description = {.image_type = from->image.type,
                                 .image_width = from->image.width,
                                 .image_height = from->image.height,
                                 .image_depth = from->image.depth,
                                 .image_array_size = from->image.layers};
    cl_mem image =
        driver.clCreateImage(simulator.context, from->flags | CL_MEM_COPY_HOST_PTR, &format,
                             &description, (void *)capture_data(launch, from->at), NULL);
    require(image, "Oclgrind lacks an image format");
    return image;
}

/* Before the build, which allocates too: the command tells buffers apart by their order. */
static cl_mem *create_memory(const capture *launch, replay_scope part) {
    cl_mem *memory = calloc(launch->argument_count + 1, sizeof(cl_mem));
    require(memory, "out of memory");
    for (size_t i = 0; i < launch->argument_count; i++) {
        const captured_argument *argument = &launch->arguments[i];
        if (argument->kind == CAPTURED_BUFFER)
            memory[i] = create_buffer(launch, argument, part);
        else if (argument->kind == CAPTURED_IMAGE)
            memory[i] = create_image(launch, argument);
        else if (argument->kind == CAPTURED_ALIAS)
            memory[i] = memory[argument->alias];
    }
    return memory;
}

static void print_choice(FILE *source, const uint64_t values[3], int beyond) {
    (void)fprintf(source,
                  "(d == 0 ? %" PRIu64 "UL : d == 1 ? %" PRIu64 "UL : d == 2 ? %" PRIu64 "UL : %d)",
                  values[0], values[1], values[2], beyond);
}

static void define_by_dimension(FILE *source, const char *name, const uint64_t values[3],
                                int beyond) {
    (void)fprintf(source, "size_t spillway_%s(uint d) { return ", name);
    print_choice(source, values, beyond);
    (void)fprintf(source, "; }\n#define %s spillway_%s\n", name, name);
}

/* The sampled groups run as one small launch, so that races among them show. The work-item
 * functions answer as in the whole launch. */
static void define_work_item_functions(FILE *source, const launch_shape *shape,
                                       const group_sample *chosen) {
    (void)fprintf(source, "size_t spillway_get_group_id(uint d) {\nswitch (get_group_id(%d)) {\n",
                  (int)shape->dimensions - 1);
    for (size_t i = 0; i < chosen->count; i++) {
        (void)fprintf(source, "case %zu: return ", i);
        print_choice(source, chosen->groups[i], 0);
        (void)fputs(";\n", source);
    }
    (void)fputs("}\nreturn 0;\n}\n#define get_group_id spillway_get_group_id\n", source);
    uint64_t groups[3] = {groups_along(shape, 0), groups_along(shape, 1), groups_along(shape, 2)};
    define_by_dimension(source, "get_num_groups", groups, 1);
    define_by_dimension(source, "get_global_size", shape->global, 1);
    define_by_dimension(source, "get_global_offset", shape->offset, 0);
    (void)fputs("size_t spillway_place(uint d) {\n"
                "  return get_group_id(d) * get_local_size(d) + get_local_id(d);\n}\n"
                "size_t spillway_get_global_id(uint d) {\n"
                "  return spillway_place(d) + get_global_offset(d);\n}\n"
                "#define get_global_id spillway_get_global_id\n"
                "#define get_global_linear_id() ((spillway_place(2) * get_global_size(1) + "
                "spillway_place(1)) * get_global_size(0) + spillway_place(0))\n",
                source);
}

static char *source_for(const capture *launch, const group_sample *chosen) {
    char *text = NULL;
    size_t length;
    FILE *source = open_memstream(&text, &length);
    require(source, "out of memory");
    if (chosen->count)
        define_work_item_functions(source, &launch->shape, chosen);
    /* Without optimisation, nothing would supply the body of an inline function. */
    (void)fprintf(source, "#define inline\n#line 1\n%s", capture_data(launch, launch->source_at));
    require(!ferror(source) && fclose(source) == 0, "out of memory");
    return text;
}

static void blank_words(char *options, const char *start) {
    for (char *at = options; (at = strstr(at, start)); at++)
        if (at == options || at[-1] == ' ')
            memset(at, ' ', strcspn(at, " "));
}

/* The optimiser would merge lines, and fold uninitialised variables away. */
static char *options_for(const capture *launch) {
    static const char *const foreign[] = {"-cl-nv-", "-cl-intel-", "-Werror", "-O", "-f"};
    char *options;
    require(asprintf(&options, "%s -cl-opt-disable", capture_data(launch, launch->options_at)) >= 0,
            "out of memory");
    for (size_t i = 0; i < COUNT_OF(foreign); i++)
        blank_words(options, foreign[i]);
    return options;
}

static _Noreturn void explain_build(cl_program program) {
    size_t bytes = 0;
    (void)driver.clGetProgramBuildInfo(program, simulator.device, CL_PROGRAM_BUILD_LOG, 0, NULL,
                                       &bytes);
    char *log = calloc(1, bytes + 1);
    if (log && driver.clGetProgramBuildInfo(program, simulator.device, CL_PROGRAM_BUILD_LOG, bytes,
                                            log, NULL) == CL_SUCCESS)
        (void)fprintf(stderr, "%s\n", strstr(log, "error") ? strstr(log, "error") : log);
    exit(REPLAY_NOT_BUILT);
}

static cl_kernel build(const capture *launch, const group_sample *chosen) {
    char *source = source_for(launch, chosen), *options = options_for(launch);
    cl_program program =
        driver.clCreateProgramWithSource(simulator.context, 1, (const char **)&source, NULL, NULL);
    require(program, "Oclgrind does not take the source");
    /* For relative includes. If the folder is gone, the build says what it misses. */
    if (chdir(capture_data(launch, launch->folder_at)) != 0)
        require(chdir("/") == 0, "there is no folder to work in");
    if (driver.clBuildProgram(program, 0, NULL, options, NULL, NULL) != CL_SUCCESS)
        explain_build(program);
    free(source);
    free(options);
    cl_kernel kernel = driver.clCreateKernel(program, launch->kernel, NULL);
    require(kernel, "the kernel calls a function that Oclgrind lacks");
    return kernel;
}

static cl_int set_argument(cl_kernel kernel, const capture *launch, cl_uint index, cl_mem memory) {
    const captured_argument *from = &launch->arguments[index];
    if (from->kind == CAPTURED_VALUE)
        return driver.clSetKernelArg(kernel, index, from->bytes, capture_data(launch, from->at));
    if (from->kind == CAPTURED_LOCAL)
        return driver.clSetKernelArg(kernel, index, from->bytes, NULL);
    if (from->kind != CAPTURED_SAMPLER)
        return driver.clSetKernelArg(kernel, index, sizeof(cl_mem), &memory);
    cl_sampler sampler =
        driver.clCreateSampler(simulator.context, from->sampler.normalised,
                               from->sampler.addressing, from->sampler.filter, NULL);
    return driver.clSetKernelArg(kernel, index, sizeof(cl_sampler), &sampler);
}

static void run(cl_kernel kernel, const launch_shape *shape, const group_sample *chosen) {
    size_t offset[3], global[3], local[3];
    for (size_t d = 0; d < 3; d++) {
        local[d] = shape->local[d];
        offset[d] = chosen->count ? 0 : shape->offset[d];
        global[d] = chosen->count ? local[d] : shape->global[d];
    }
    global[shape->dimensions - 1] *= max_u64(chosen->count, 1);
    require(driver.clEnqueueNDRangeKernel(simulator.queue, kernel, (cl_uint)shape->dimensions,
                                          offset, global, local, 0, NULL, NULL) == CL_SUCCESS &&
                driver.clFinish(simulator.queue) == CL_SUCCESS,
            "Oclgrind refuses the launch");
}

int main(int count, char **words) {
    require(count == 3, "`spillway check` runs this program; it is of no use alone");
    const capture *launch = capture_open(words[1]);
    require(launch, "the captured launch is damaged");
    replay_scope part = (replay_scope)strtol(words[2], NULL, 10);
    group_sample chosen = sample_groups(&launch->shape, part);
    open_simulator();
    cl_mem *memory = create_memory(launch, part);
    cl_kernel kernel = build(launch, &chosen);
    for (cl_uint i = 0; i < launch->argument_count; i++)
        require(set_argument(kernel, launch, i, memory[i]) == CL_SUCCESS,
                "Oclgrind refuses an argument");
    free(memory);
    run(kernel, &launch->shape, &chosen);
    return 0;
}
