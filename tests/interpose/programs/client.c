#include "client.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

enum {
    MOST_HANDLES = 16,
    MOST_NUMBERS = 4
};

cl_platform_id platform;
cl_device_id device;
cl_context context;
cl_command_queue queue;
static cl_program program;

void require_at(bool holds, const char *text, const char *file, int line) {
    if (holds)
        return;
    (void)fprintf(stderr, "%s:%d: not true: %s\n", file, line, text);
    _exit(1);
}

void succeed_at(cl_int code, const char *file, int line) {
    if (code == CL_SUCCESS)
        return;
    (void)fprintf(stderr, "%s:%d: OpenCL error %d\n", file, line, code);
    _exit(1);
}

cl_kernel new_kernel(const char *name) {
    char full_name[32];
    cl_int code;
    (void)snprintf(full_name, sizeof full_name, "%s_words", name);
    cl_kernel kernel = clCreateKernel(program, full_name, &code);
    CALL(code);
    return kernel;
}

cl_command_queue new_queue(cl_command_queue_properties properties) {
    cl_int code;
    cl_command_queue made = clCreateCommandQueue(context, device, properties, &code);
    CALL(code);
    return made;
}

cl_mem new_buffer(cl_mem_flags flags, size_t words, void *host) {
    cl_int code;
    cl_mem buffer = clCreateBuffer(context, flags, words * sizeof(cl_uint), host, &code);
    CALL(code);
    return buffer;
}

cl_uint *new_words(size_t words, cl_uint seed) {
    cl_uint *made = calloc(words, sizeof *made);
    REQUIRE(made);
    for (size_t i = 0; made && i < words; i++)
        made[i] = seed + (cl_uint)i;
    return made;
}

void set_buffer(cl_kernel kernel, cl_uint index, cl_mem buffer) {
    CALL(clSetKernelArg(kernel, index, sizeof(cl_mem), &buffer));
}

static void choose_device(size_t index) {
    cl_platform_id platforms[MOST_HANDLES];
    cl_device_id devices[MOST_HANDLES];
    cl_uint platform_count = 0, count;
    CALL(clGetPlatformIDs(MOST_HANDLES, platforms, &platform_count));
    for (cl_uint i = 0; !device && i < platform_count && i < MOST_HANDLES; i++) {
        platform = platforms[i];
        if (clGetDeviceIDs(platform, CL_DEVICE_TYPE_ALL, MOST_HANDLES, devices, &count))
            continue;
        if (index < count && index < MOST_HANDLES)
            device = devices[index];
        index -= count;
    }
    REQUIRE(device);
}

static void start(size_t index) {
    const char *source =
        "#define I get_global_id(0)\n"
        "kernel void step_words(global uint *a, uint k) { a[I] = 3 * a[I] + k; }\n"
        "kernel void blend_words(global uint *a, global uint *b, global uint *c) {\n"
        "    a[I] = 3 * a[I] + b[I] + 5 * c[I];\n"
        "}\n";
    cl_int code;
    choose_device(index);
    context = clCreateContext(NULL, 1, &device, NULL, NULL, &code);
    CALL(code);
    queue = new_queue(0);
    program = clCreateProgramWithSource(context, 1, &source, NULL, &code);
    CALL(code);
    CALL(clBuildProgram(program, 1, &device, "", NULL, NULL));
}

static void print_size(const size_t *numbers) {
    (void)numbers;
    cl_ulong bytes = 0;
    CALL(clGetDeviceInfo(device, CL_DEVICE_GLOBAL_MEM_SIZE, sizeof bytes, &bytes, NULL));
    (void)printf("%" PRIu64 "\n", (uint64_t)bytes);
}

int main(int count, char **words) {
    static const struct scenario {
        const char *name;
        void (*run)(const size_t *numbers);
    } scenarios[] = {{"cycle", run_cycle},     {"overflow", run_overflow},
                     {"gated", run_gated},     {"callbacks", run_callbacks},
                     {"anchors", run_anchors}, {"extension", run_extension},
                     {"hoard", run_hoard},     {"churn", run_churn},
                     {"crash", run_crash},     {"shuffle", run_shuffle},
                     {"size", print_size},     {"crowd", run_crowd},
                     {"stalled", run_stalled}, {"blocked", run_blocked},
                     {"idle", run_idle},       {NULL, NULL}};
    size_t numbers[MOST_NUMBERS] = {0};
    if (count < 3 || count > 3 + MOST_NUMBERS)
        return 2;
    for (int i = 3; i < count; i++)
        numbers[i - 3] = strtoull(words[i], NULL, 10);
    const struct scenario *chosen = scenarios;
    while (chosen->name && strcmp(chosen->name, words[2]) != 0)
        chosen++;
    if (!chosen->run)
        return 2;
    start(strtoull(words[1], NULL, 10));
    chosen->run(numbers);
    CALL(clReleaseProgram(program));
    CALL(clReleaseCommandQueue(queue));
    CALL(clReleaseContext(context));
    return 0;
}
