#include "interpose/spill/kernels.h"

#include <stdlib.h>

#include "interpose/handles.h"
#include "interpose/journal.h"
#include "interpose/spill/commands.h"
#include "interpose/spill/install.h"
#include "interpose/spill/moves.h"
#include "interpose/spill/svm.h"

enum {
    USES_ON_STACK = 16
};

typedef struct argument {
    allocation *what;
    uint64_t generation; /* of the object that the driver was given; zero for none */
} argument;

typedef struct kernel {
    cl_kernel handle;
    size_t references;
    record_id name;
    cl_uint count;
    argument arguments[];
} kernel;

static handles kernels;

static record_id name_of(cl_kernel handle) {
    size_t bytes;
    if (driver.clGetKernelInfo(handle, CL_KERNEL_FUNCTION_NAME, 0, NULL, &bytes) != CL_SUCCESS)
        return 0;
    char *name = calloc(bytes + 1, 1);
    bool known =
        name && !driver.clGetKernelInfo(handle, CL_KERNEL_FUNCTION_NAME, bytes, name, NULL);
    record_id id = known ? journal_text(name) : 0;
    free(name);
    return id;
}

/* Kernels are entered when first used or retained, so the one reference is their creator's. */
static cl_int kernel_of(cl_kernel handle, kernel **out) {
    if ((*out = handles_find(&kernels, handle)))
        return CL_SUCCESS;
    cl_uint count;
    cl_int code = driver.clGetKernelInfo(handle, CL_KERNEL_NUM_ARGS, sizeof count, &count, NULL);
    if (code != CL_SUCCESS)
        return code;
    kernel *self = calloc(1, sizeof *self + count * sizeof(argument));
    if (!self || !handles_put(&kernels, handle, self)) {
        free(self);
        return CL_OUT_OF_HOST_MEMORY;
    }
    *self = (kernel){.handle = handle, .references = 1, .name = name_of(handle), .count = count};
    *out = self;
    return CL_SUCCESS;
}

static void remember(kernel *self, cl_uint index, argument value) {
    if (!self || index >= self->count)
        return;
    if (value.what)
        ledger_hold(value.what);
    if (self->arguments[index].what)
        ledger_let_go(self->arguments[index].what);
    self->arguments[index] = value;
}

/* A buffer that is nowhere is set as NULL for now, which has the driver check the index. */
static cl_int set_memory_argument(cl_kernel handle, cl_uint index, allocation *what) {
    kernel *self;
    cl_mem object;
    cl_int code = kernel_of(handle, &self);
    if (code || (code = driver_object(what, &object)) ||
        (code = driver.clSetKernelArg(handle, index, sizeof(cl_mem), &object)))
        return code;
    remember(self, index, (argument){what, object ? what->root->storage.generation : 0});
    return CL_SUCCESS;
}

static cl_int CL_API_CALL set_argument(cl_kernel handle, cl_uint index, size_t bytes,
                                       const void *value) {
    void *bits = NULL;
    if (value && bytes == sizeof(cl_mem))
        memcpy(&bits, value, bytes);
    lock();
    allocation *what = ledger_find(bits);
    cl_int code = what ? set_memory_argument(handle, index, what)
                       : driver.clSetKernelArg(handle, index, bytes, value);
    if (!what && code == CL_SUCCESS)
        remember(handles_find(&kernels, handle), index, (argument){0});
    unlock();
    return code;
}

static cl_int CL_API_CALL set_svm_argument(cl_kernel handle, cl_uint index, const void *address) {
    kernel *self;
    lock();
    cl_int code = kernel_of(handle, &self);
    if (!code && !(code = driver.clSetKernelArgSVMPointer(handle, index, address)))
        remember(self, index, (argument){.what = svm_find(address)});
    unlock();
    return code;
}

/* A released buffer that had moved leaves the driver with a stale object, which NULL replaces. */
static cl_int refresh_arguments(command *call) {
    kernel *self = call->user;
    for (cl_uint i = 0; i < self->count; i++) {
        argument *item = &self->arguments[i];
        if (!item->what || !is_stand_in(item->what) ||
            item->generation == item->what->root->storage.generation)
            continue;
        cl_mem object = NULL;
        cl_int code = item->what->record ? driver_object(item->what, &object) : CL_SUCCESS;
        if (code || (code = driver.clSetKernelArg(self->handle, i, sizeof(cl_mem), &object)))
            return code;
        item->generation = object ? item->what->root->storage.generation : 0;
    }
    return CL_SUCCESS;
}

typedef struct launch {
    command call;
    use few[USES_ON_STACK];
} launch;

/* Every argument counts as written: drivers let kernels write to read-only buffers. */
static cl_int gather(launch *self, cl_kernel handle) {
    kernel *known;
    cl_int code = kernel_of(handle, &known);
    if (code != CL_SUCCESS)
        return code;
    command *call = &self->call;
    if (known->count > USES_ON_STACK && !(call->uses = calloc(known->count, sizeof(use))))
        return CL_OUT_OF_HOST_MEMORY;
    for (cl_uint i = 0; i < known->count; i++)
        if (known->arguments[i].what)
            call->uses[call->count++] = (use){.what = known->arguments[i].what};
    call->kernel_name = known->name;
    call->user = known;
    return CL_SUCCESS;
}

static bool launch_init(launch *self, cl_command_queue queue, cl_kernel handle) {
    self->call = (command){
        .queue = queue, .uses = self->few, .wants_device = true, .prepare = refresh_arguments};
    lock();
    self->call.code = gather(self, handle);
    unlock();
    return self->call.code == CL_SUCCESS;
}

static cl_int launch_finish(launch *self) {
    if (self->call.uses != self->few)
        free(self->call.uses);
    return self->call.code;
}

static cl_int CL_API_CALL launch_range(cl_command_queue queue, cl_kernel handle, cl_uint dimensions,
                                       const size_t *offset, const size_t *global,
                                       const size_t *local, cl_uint wait_count,
                                       const cl_event *waits, cl_event *event) {
    launch self;
    bool ready = launch_init(&self, queue, handle);
    while (ready && command_attempt(&self.call))
        self.call.code = driver.clEnqueueNDRangeKernel(queue, handle, dimensions, offset, global,
                                                       local, wait_count, waits, event);
    return launch_finish(&self);
}

static cl_int CL_API_CALL launch_task(cl_command_queue queue, cl_kernel handle, cl_uint wait_count,
                                      const cl_event *waits, cl_event *event) {
    launch self;
    bool ready = launch_init(&self, queue, handle);
    while (ready && command_attempt(&self.call))
        self.call.code = driver.clEnqueueTask(queue, handle, wait_count, waits, event);
    return launch_finish(&self);
}

cl_int kernel_anchor_arguments(void *handle) {
    lock();
    bool is_kernel = handles_find(&kernels, handle) != NULL;
    unlock();
    if (!is_kernel)
        return CL_SUCCESS;
    launch self;
    bool ready = launch_init(&self, NULL, handle);
    self.call.succeeded = command_anchor_for_extension;
    while (ready && command_attempt(&self.call))
        self.call.code = CL_SUCCESS;
    return launch_finish(&self);
}

static cl_int copy_arguments(cl_kernel from, cl_kernel to) {
    const kernel *original = handles_find(&kernels, from);
    kernel *copy = NULL;
    cl_int code = original ? kernel_of(to, &copy) : CL_SUCCESS;
    for (cl_uint i = 0; copy && i < original->count; i++)
        remember(copy, i, original->arguments[i]);
    return code;
}

/* Cloning reads the arguments, so the driver must not be holding stale ones. */
static cl_kernel CL_API_CALL clone_kernel(cl_kernel handle, cl_int *code_out) {
    cl_kernel made = NULL;
    lock();
    command call = {.user = handles_find(&kernels, handle)};
    cl_int code = call.user ? refresh_arguments(&call) : CL_SUCCESS;
    if (code == CL_SUCCESS)
        made = driver.clCloneKernel(handle, &code);
    if (made && (code = copy_arguments(handle, made)))
        (void)driver.clReleaseKernel(made);
    unlock();
    return created(made, code, code_out);
}

static cl_int CL_API_CALL retain_kernel(cl_kernel handle) {
    kernel *self;
    lock();
    cl_int code = kernel_of(handle, &self);
    if (!code && !(code = driver.clRetainKernel(handle)))
        self->references++;
    unlock();
    return code;
}

static cl_int CL_API_CALL release_kernel(cl_kernel handle) {
    lock();
    kernel *self = handles_find(&kernels, handle);
    if (self && --self->references == 0) {
        for (cl_uint i = 0; i < self->count; i++)
            remember(self, i, (argument){0});
        handles_remove(&kernels, handle);
        free(self);
    }
    unlock();
    return driver.clReleaseKernel(handle);
}

void kernels_install(cl_icd_dispatch *table) {
    table->clSetKernelArg = set_argument;
    table->clSetKernelArgSVMPointer = set_svm_argument;
    table->clEnqueueNDRangeKernel = launch_range;
    table->clEnqueueTask = launch_task;
    table->clCloneKernel = clone_kernel;
    table->clRetainKernel = retain_kernel;
    table->clReleaseKernel = release_kernel;
}
