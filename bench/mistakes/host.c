/* Mistakes in host code. Every kernel here is sound. */
#include <stdlib.h>

#include "rig.h"

static int host[N];

static cl_kernel scale(cl_mem data) {
    cl_kernel kernel =
        build("kernel void work(global float *data, float factor, local int *spare) {\n"
              "  spare[get_local_id(0)] = 1;\n"
              "  data[get_global_id(0)] *= factor * spare[get_local_id(0)];\n}\n");
    if (data) {
        set_buffer(kernel, 0, data);
        clSetKernelArg(kernel, 1, sizeof(float), &(float){2});
    }
    clSetKernelArg(kernel, 2, BYTES, NULL);
    return kernel;
}

static void index_skipped(void) {
    cl_kernel kernel = scale(NULL);
    set_buffer(kernel, wrong, zeros(0, BYTES));
    clSetKernelArg(kernel, wrong ? 3 : 1, sizeof(float), &(float){2});
    launch(kernel, N, 0);
}

static void argument_unset(void) {
    cl_kernel kernel = scale(wrong ? NULL : zeros(0, BYTES));
    set_buffer(kernel, 0, zeros(0, BYTES));
    launch(kernel, N, 0);
}

static void argument_size(void) {
    clSetKernelArg(scale(NULL), 1, wrong ? sizeof(double) : sizeof(float), &(double){2});
}

static void argument_type(void) {
    clSetKernelArg(scale(NULL), 1, 4, wrong ? (void *)&(int){2} : &(float){2});
}

static void buffer_for_local(void) {
    set_buffer(scale(NULL), wrong ? 2 : 0, zeros(0, BYTES));
}

static void host_pointer_for_buffer(void) {
    set_buffer(scale(NULL), 0, wrong ? (cl_mem)host : zeros(0, BYTES));
}

static void uneven_groups(void) {
    launch(scale(zeros(0, BYTES)), N, wrong ? 48 : 32);
}

static void group_size_probed(void) {
    cl_kernel kernel = scale(zeros(0, BYTES));
    for (size_t local = (size_t)N * N; local && launch(kernel, N, local) != CL_SUCCESS;)
        local /= 2;
}

static void local_memory(void) {
    cl_kernel kernel = scale(zeros(0, BYTES));
    clSetKernelArg(kernel, 2, wrong ? 2 * device_limit(CL_DEVICE_LOCAL_MEM_SIZE) : BYTES, NULL);
    launch(kernel, N, 32);
}

static void many_large_buffers(void) {
    cl_ulong most = device_limit(CL_DEVICE_MAX_MEM_ALLOC_SIZE);
    for (cl_ulong total = 0; total <= device_limit(CL_DEVICE_GLOBAL_MEM_SIZE); total += most) {
        cl_mem buffer = unwritten(0, most);
        if (!wrong)
            clReleaseMemObject(buffer);
    }
}

static void allocation_probed(void) {
    cl_int code = CL_INVALID_BUFFER_SIZE;
    for (size_t bytes = 4 * device_limit(CL_DEVICE_MAX_MEM_ALLOC_SIZE); code && bytes; bytes /= 2)
        clCreateBuffer(context, 0, bytes, NULL, &code);
    clGetDeviceInfo(device, 0x4039, sizeof host, host, NULL);
}

/* The mended kernel takes an argument, since NVIDIA's assembler rejects `work() {}`. */
static void build_ignored(void) {
    cl_kernel kernel = build(wrong ? "kernel void work(global int *x) { undeclared(1) }"
                                   : "kernel void work(global int *x) { x[0] = 1; }");
    set_buffer(kernel, 0, zeros(0, BYTES));
    launch(kernel, 1, 1);
}

static void absent_device_type(void) {
    cl_device_id found = NULL;
    clGetDeviceIDs(platform, CL_DEVICE_TYPE_ACCELERATOR, 1, &found, NULL);
    context = clCreateContext(NULL, 1, wrong ? &found : &device, NULL, NULL, NULL);
    queue = clCreateCommandQueue(context, device, 0, NULL);
}

static void host_pointer_without_flag(void) {
    cl_mem buffer = clCreateBuffer(context, wrong ? 0 : CL_MEM_COPY_HOST_PTR, BYTES, host, NULL);
    clEnqueueReadBuffer(queue, buffer, CL_TRUE, 0, BYTES, host, 0, NULL, NULL);
}

static void misaligned_sub_buffer(void) {
    cl_buffer_region region = {wrong ? 4 : 4096, BYTES};
    clCreateSubBuffer(unwritten(0, 8192), 0, CL_BUFFER_CREATE_TYPE_REGION, &region, NULL);
}

static void argument_released(void) {
    cl_mem data = zeros(0, BYTES);
    cl_kernel kernel = scale(data);
    if (wrong)
        clReleaseMemObject(data);
    launch(kernel, N, 0);
}

static void released_twice_then_crash(void) {
    cl_mem data = unwritten(0, BYTES);
    clReleaseMemObject(data);
    if (wrong) {
        clReleaseMemObject(data);
        abort();
    }
}

static void other_context(void) {
    cl_context home = wrong ? clCreateContext(NULL, 1, &device, NULL, NULL, NULL) : context;
    cl_mem data = clCreateBuffer(home, 0, BYTES, NULL, NULL);
    clEnqueueWriteBuffer(queue, data, CL_TRUE, 0, BYTES, host, 0, NULL, NULL);
}

static void buffers_leak(void) {
    for (int step = 0; step < 40; step++) {
        cl_mem data = zeros(0, BYTES);
        clFinish(queue);
        if (!wrong)
            clReleaseMemObject(data);
    }
}

static void read_past_end(void) {
    clEnqueueReadBuffer(queue, zeros(0, BYTES), CL_TRUE, wrong ? 4 : 0, BYTES, host, 0, NULL, NULL);
}

static void host_access_flag(void) {
    cl_mem data = zeros(wrong ? CL_MEM_HOST_NO_ACCESS : CL_MEM_HOST_READ_ONLY, BYTES);
    clEnqueueReadBuffer(queue, data, CL_TRUE, 0, BYTES, host, 0, NULL, NULL);
}

static int *map(cl_mem data, cl_map_flags flags) {
    return clEnqueueMapBuffer(queue, data, CL_TRUE, flags, 0, BYTES, 0, NULL, NULL, NULL);
}

static void launch_while_mapped(void) {
    cl_mem data = zeros(0, BYTES);
    int *view = map(data, CL_MAP_WRITE);
    if (!wrong)
        clEnqueueUnmapMemObject(queue, data, view, 0, NULL, NULL);
    launch(scale(data), N, 0);
}

static void write_to_read_mapping(void) {
    int *view = map(zeros(0, BYTES), wrong ? CL_MAP_READ : CL_MAP_WRITE);
    if (view)
        view[0] = 1;
}

static void shared_memory_unmapped(void) {
    int *shared = clSVMAlloc(context, CL_MEM_READ_WRITE, BYTES, 0);
    if (!wrong)
        clEnqueueSVMMap(queue, CL_TRUE, CL_MAP_WRITE, shared, BYTES, 0, NULL, NULL);
    if (shared)
        shared[0] = 1;
}

static void read_too_early(void) {
    cl_mem data = zeros(0, BYTES);
    clEnqueueReadBuffer(queue, data, CL_FALSE, 0, BYTES, host, 0, NULL, NULL);
    if (!wrong)
        clFinish(queue);
    sink = host[0];
    clFinish(queue);
}

static void changed_too_early(void) {
    clEnqueueWriteBuffer(queue, zeros(0, BYTES), !wrong, 0, BYTES, host, 0, NULL, NULL);
    host[7] = 1;
    clFinish(queue);
}

static void freed_too_early(void) {
    void *data = calloc(1, BYTES);
    clEnqueueWriteBuffer(queue, zeros(0, BYTES), !wrong, 0, BYTES, data, 0, NULL, NULL);
    free(data);
    clFinish(queue);
}

static void waited_through_other_queue(void) {
    cl_command_queue other = clCreateCommandQueue(context, device, 0, NULL);
    cl_event read;
    clEnqueueReadBuffer(queue, zeros(0, BYTES), CL_FALSE, 0, BYTES, host, 0, NULL, &read);
    clFlush(queue);
    clEnqueueMarkerWithWaitList(other, !wrong, wrong ? NULL : &read, NULL);
    clFinish(other);
    sink = host[N - 1];
    clFinish(queue);
}

const test_case host_cases[] = {
    CASE(index_skipped, "argument", "CL_INVALID_ARG_INDEX"),
    CASE(uneven_groups, "launch-size", "48"),
    CASE(local_memory, "local-memory", "work"),
    CASE(many_large_buffers, "over-allocation", "clCreateBuffer"),
    CASE(build_ignored, "build-failure", "undeclared"),
    CASE(absent_device_type, "no-device", "accelerator"),
    CASE(misaligned_sub_buffer, "api-error", "clCreateSubBuffer"),
    CASE(released_twice_then_crash, "lifetime", "clReleaseMemObject"),
    CASE(buffers_leak, "leak", "40"),
    CASE(read_past_end, "out-of-bounds", "1024"),
    CASE(host_access_flag, "access-flags", "CL_MEM_HOST_NO_ACCESS"),
    CASE(launch_while_mapped, "mapping", "data"),
    CASE(changed_too_early, "host-sync", "changed"),
    CASE(read_too_early, "host-sync", "clEnqueueReadBuffer"),
    CASE(freed_too_early, "host-sync", "clEnqueueWriteBuffer"),
    CASE(waited_through_other_queue, "host-sync", "clEnqueueReadBuffer"),
    CASE(write_to_read_mapping, "mapping", "reading"),
    CASE(shared_memory_unmapped, "mapping", "clSVMAlloc"),
    CASE(argument_unset, "argument", "factor"),
    CASE(argument_size, "argument", "factor"),
    CASE(argument_type, "argument", "integer"),
    CASE(buffer_for_local, "argument", "spare"),
    CASE(host_pointer_for_buffer, "argument", "data"),
    CASE(host_pointer_without_flag, "api-error", "CL_INVALID_HOST_PTR"),
    CASE(argument_released, "lifetime", "data"),
    CASE(other_context, "lifetime", "context"),
    CASE(group_size_probed, "none", "-"),
    CASE(allocation_probed, "none", "-"),
    {0},
};
