/* Copying buffers between device and host on a private queue, with optional checksums. */
#include "base/system.h"
#include "base/text.h"
#include "interpose/spill/spill.h"

#define STAGING_BYTES (16 * MIB)

enum {
    NVIDIA_LOCATION_HOST = 1,
    DAMAGED = CL_OUT_OF_RESOURCES
};

/* The device memory of the last buffer that moved out. */
static struct spare_buffer {
    cl_mem buffer;
    cl_context context;
    cl_mem_flags flags;
    uint64_t bytes;
} spare;

/* NULL until open_own_queue has succeeded. */
static cl_command_queue own_queue(const object *memory) {
    return context_state_of(memory->context)->queue;
}

static cl_int open_own_queue(const object *memory) {
    const object *context = memory->context;
    cl_int code = CL_SUCCESS;
    if (!own_queue(memory))
        context_state_of(context)->queue =
            driver.clCreateCommandQueue(context->handle, context->devices.handles[0], 0, &code);
    return code;
}

static void release(cl_mem *buffer) {
    if (*buffer)
        (void)driver.clReleaseMemObject(*buffer);
    *buffer = NULL;
}

void moves_release_spare(void) {
    release(&spare.buffer);
}

/* A command can be accepted and fail later, which only its event tells. */
static cl_int await(cl_int code, const cl_event *event) {
    if (code != CL_SUCCESS)
        return code;
    code = driver.clWaitForEvents(1, event);
    cl_int status = event_status(*event);
    (void)driver.clReleaseEvent(*event);
    return status < 0 ? status : code;
}

static cl_int map(cl_command_queue queue, cl_mem buffer, cl_map_flags flags, size_t bytes,
                  void **address) {
    cl_int code;
    *address =
        driver.clEnqueueMapBuffer(queue, buffer, CL_TRUE, flags, 0, bytes, 0, NULL, NULL, &code);
    return code;
}

static cl_int unmap(cl_command_queue queue, cl_mem buffer, void *address) {
    cl_event done;
    return await(driver.clEnqueueUnmapMemObject(queue, buffer, address, 0, NULL, &done), &done);
}

static cl_int copy(cl_command_queue queue, cl_mem from, size_t from_offset, cl_mem to,
                   size_t to_offset, size_t bytes) {
    cl_event done;
    return await(
        driver.clEnqueueCopyBuffer(queue, from, to, from_offset, to_offset, bytes, 0, NULL, &done),
        &done);
}

/* On NVIDIA, CL_MEM_ALLOC_HOST_PTR would take device memory of the same size as well. */
static cl_int create_on_host(const object *root, cl_mem_flags flags, size_t bytes, cl_mem *buffer) {
    cl_int code;
    cl_context context = root->context->handle;
    nvidia_create_function nvidia_create = device_state_for(root)->nvidia_create;
    *buffer =
        nvidia_create
            ? nvidia_create(context, flags, NVIDIA_LOCATION_HOST, bytes, NULL, &code)
            : driver.clCreateBuffer(context, flags | CL_MEM_ALLOC_HOST_PTR, bytes, NULL, &code);
    return code;
}

/* The copy is kept for the buffer's life, because pinning memory is far slower than copying it.
 * NVIDIA refuses host memory that has limits on the host's access, so validity.c enforces those. */
static cl_int ensure_host_copy(object *root) {
    cl_mem *copy = &allocation_of(root)->host;
    return *copy ? CL_SUCCESS
                 : create_on_host(root,
                                  root->memory.flags & ACCESS_FLAGS & ~(cl_mem_flags)HOST_LIMITS,
                                  root->memory.bytes, copy);
}

static cl_int unmap_host_copy(object *root) {
    allocation *state = allocation_of(root);
    cl_int code = CL_SUCCESS;
    if (state->host_mapping)
        code = unmap(own_queue(root), state->host, state->host_mapping);
    if (code == CL_SUCCESS)
        state->host_mapping = NULL;
    return code;
}

/* The bytes go through a staging buffer, which works wherever `buffer` is, and even if its flags
 * forbid the host to touch it. */
static cl_int visit_pieces(const object *root, cl_mem buffer, cl_map_flags direction,
                           piece_visitor visit, void *user) {
    cl_mem staging = NULL;
    size_t piece = min_u64(root->memory.bytes, STAGING_BYTES);
    cl_int code = open_own_queue(root);
    cl_command_queue queue = own_queue(root);
    if (code == CL_SUCCESS)
        code = create_on_host(root, CL_MEM_READ_WRITE, piece, &staging);
    for (size_t at = 0; code == CL_SUCCESS && at < root->memory.bytes; at += piece) {
        size_t bytes = min_u64(piece, root->memory.bytes - at);
        void *address;
        if ((direction == CL_MAP_READ && (code = copy(queue, buffer, at, staging, 0, bytes))) ||
            (code = map(queue, staging, direction, bytes, &address)))
            break;
        cl_int visited = visit(user, span_at(at, bytes), address);
        code = unmap(queue, staging, address);
        code = visited ? visited : code;
        if (code == CL_SUCCESS && direction == CL_MAP_WRITE)
            code = copy(queue, staging, 0, buffer, at, bytes);
    }
    release(&staging);
    return code;
}

cl_int read_in_pieces(const object *root, cl_mem buffer, piece_visitor take, void *user) {
    return visit_pieces(root, buffer, CL_MAP_READ, take, user);
}

// NOLINTNEXTLINE(readability-non-const-parameter)
static cl_int add_to_checksum(void *sum, span bytes, char *piece) {
    *(uint64_t *)sum = hash_bytes(*(uint64_t *)sum, piece, span_bytes(bytes));
    return CL_SUCCESS;
}

static cl_int checksum_of(const object *root, cl_mem buffer, uint64_t *sum) {
    *sum = 0;
    return read_in_pieces(root, buffer, add_to_checksum, sum);
}

static cl_int map_host_copy(object *root) {
    allocation *state = allocation_of(root);
    return state->host_mapping ? CL_SUCCESS
                               : map(own_queue(root), state->host, CL_MAP_READ | CL_MAP_WRITE,
                                     root->memory.bytes, &state->host_mapping);
}

/* A transfer through the mapping of a pinned buffer is the way that vendors make fast. */
static cl_int carry(object *root, cl_mem device, bool uploads) {
    allocation *state = allocation_of(root);
    cl_command_queue queue = own_queue(root);
    bool has_limits = root->memory.flags & HOST_LIMITS;
    cl_int code = has_limits ? unmap_host_copy(root) : map_host_copy(root);
    if (code != CL_SUCCESS)
        return code;
    if (has_limits)
        return copy(queue, uploads ? state->host : device, 0, uploads ? device : state->host, 0,
                    root->memory.bytes);
    cl_event done;
    code = uploads ? driver.clEnqueueWriteBuffer(queue, device, CL_FALSE, 0, root->memory.bytes,
                                                 state->host_mapping, 0, NULL, &done)
                   : driver.clEnqueueReadBuffer(queue, device, CL_FALSE, 0, root->memory.bytes,
                                                state->host_mapping, 0, NULL, &done);
    return await(code, &done);
}

/* The checksum from the way out is reused on the way back, so it also covers the time on the host.
 */
static cl_int carry_checked(object *root, cl_mem device, bool uploads) {
    allocation *state = allocation_of(root);
    cl_int code = CL_SUCCESS;
    if (!uploads || !state->has_checksum) {
        code = unmap_host_copy(root);
        if (code == CL_SUCCESS)
            code = checksum_of(root, uploads ? state->host : device, &state->checksum);
    }
    uint64_t arrived = 0;
    if (code || (code = carry(root, device, uploads)) || (code = unmap_host_copy(root)) ||
        (code = checksum_of(root, uploads ? device : state->host, &arrived)))
        return code;
    state->has_checksum = true;
    if (arrived == state->checksum)
        return CL_SUCCESS;
    pool_for(root)->record->damaged_moves++;
    return DAMAGED;
}

static cl_int transfer(object *root, cl_mem device, bool uploads) {
    cl_int code = open_own_queue(root);
    if (code || (code = ensure_host_copy(root)))
        return code;
    double start = system_seconds();
    code = spill_settings.has_checksums ? carry_checked(root, device, uploads)
                                        : carry(root, device, uploads);
    pool_for(root)->record->moving_seconds += system_seconds() - start;
    return code;
}

/* Mapping brings the program's own memory up to date. */
static cl_int update_host_pointer(object *root, cl_mem buffer) {
    void *address;
    cl_int code = open_own_queue(root);
    if (code || (code = map(own_queue(root), buffer, CL_MAP_READ, root->memory.bytes, &address)))
        return code;
    return unmap(own_queue(root), buffer, address);
}

static void forget_views(object *root) {
    for (object *at = allocation_of(root)->first_view; at; at = allocation_of(at)->next_view)
        release(&allocation_of(at)->view);
    root->memory.generation++;
}

static cl_mem_flags device_flags(const object *root) {
    return root->memory.flags & ~(cl_mem_flags)CL_MEM_COPY_HOST_PTR;
}

void leave_device(object *root, location where) {
    forget_views(root);
    release(&allocation_of(root)->device);
    allocation_of(root)->is_committed = false;
    ledger_set_location(root, where);
}

cl_int move_out(object *root) {
    allocation *state = allocation_of(root);
    if (state->has_contents && !state->host_is_current) {
        cl_int code = uses_host_pointer(root) ? update_host_pointer(root, state->device)
                                              : transfer(root, state->device, false);
        if (code != CL_SUCCESS)
            return code;
        count_as_spilled(root);
    }
    moves_release_spare();
    if (!uses_host_pointer(root) && state->is_committed) {
        spare = (struct spare_buffer){state->device, root->context->handle, device_flags(root),
                                      root->memory.bytes};
        state->device = NULL;
    }
    leave_device(root, state->has_contents ? LOCATION_HOST : LOCATION_NOWHERE);
    return CL_SUCCESS;
}

/* Two driver objects must not share the program's memory, and none may while the engine has it. */
static cl_int close_host_pointer(object *root) {
    allocation *state = allocation_of(root);
    if (!uses_host_pointer(root) || !state->host)
        return CL_SUCCESS;
    cl_int code = update_host_pointer(root, state->host);
    if (code != CL_SUCCESS)
        return code;
    forget_views(root);
    release(&state->host);
    return CL_SUCCESS;
}

cl_int settle_on_host(object *root, void **pinned) {
    allocation *state = allocation_of(root);
    cl_int code = state->location == LOCATION_DEVICE ? move_out(root) : close_host_pointer(root);
    moves_release_spare();
    if (code == CL_SUCCESS && !uses_host_pointer(root) && !(code = open_own_queue(root)))
        code = map_host_copy(root);
    *pinned = state->host_mapping;
    return code;
}

static cl_int create_on_device(const object *root, cl_mem *buffer) {
    if (spare.buffer && spare.context == root->context->handle &&
        spare.bytes == root->memory.bytes && spare.flags == device_flags(root)) {
        *buffer = spare.buffer;
        spare.buffer = NULL;
        return CL_SUCCESS;
    }
    moves_release_spare();
    cl_int code;
    *buffer = driver.clCreateBuffer(root->context->handle, device_flags(root), root->memory.bytes,
                                    root->memory.host_pointer, &code);
    return code;
}

cl_int move_in(object *root) {
    allocation *state = allocation_of(root);
    cl_mem device = NULL;
    bool uploads = state->has_contents && !uses_host_pointer(root);
    cl_int code;
    if ((code = close_host_pointer(root)) || (code = create_on_device(root, &device)) ||
        (uploads && (code = transfer(root, device, true)))) {
        release(&device);
        return code;
    }
    forget_views(root);
    state->device = device;
    state->is_committed = uploads;
    state->host_is_current = state->has_contents;
    allocation_of(root)->record->restored_bytes += state->has_contents ? root->memory.bytes : 0;
    pool_for(root)->record->restored_bytes += state->has_contents ? root->memory.bytes : 0;
    ledger_set_location(root, LOCATION_DEVICE);
    return CL_SUCCESS;
}

cl_int open_on_host(object *root) {
    allocation *state = allocation_of(root);
    /* NVIDIA would copy the program's memory to the device after all. */
    if (uses_host_pointer(root) && device_state_for(root)->nvidia_create)
        return CL_MEM_OBJECT_ALLOCATION_FAILURE;
    cl_int code = uses_host_pointer(root) && !state->host ? create_on_device(root, &state->host)
                                                          : ensure_host_copy(root);
    if (code || (code = unmap_host_copy(root)))
        return code;
    state->has_checksum = false;
    if (state->location == LOCATION_NOWHERE) {
        count_as_spilled(root);
        ledger_set_location(root, LOCATION_HOST);
    }
    return CL_SUCCESS;
}

cl_int fill_on_host(object *root, piece_visitor give, void *user) {
    cl_int code = open_on_host(root);
    return code ? code : visit_pieces(root, allocation_of(root)->host, CL_MAP_WRITE, give, user);
}

cl_int force_commitment(const object *root, cl_mem buffer) {
    cl_event done;
    char byte;
    cl_int code = open_own_queue(root);
    return code ? code
                : await(driver.clEnqueueReadBuffer(own_queue(root), buffer, CL_FALSE, 0, 1, &byte,
                                                   0, NULL, &done),
                        &done);
}

cl_int driver_object(object *self, void **handle) {
    if (!self->is_proxy) {
        *handle = self->handle;
        return CL_SUCCESS;
    }
    allocation *state = allocation_of(self);
    const allocation *root = allocation_of(self->memory.root);
    cl_mem whole = root->location == LOCATION_DEVICE ? root->device : root->host;
    cl_int code = CL_SUCCESS;
    if (self->parent && whole && !state->view)
        state->view = driver.clCreateSubBuffer(
            whole, state->view_flags, CL_BUFFER_CREATE_TYPE_REGION,
            &(cl_buffer_region){self->memory.origin, self->memory.bytes}, &code);
    *handle = self->parent ? state->view : whole;
    return code;
}

/* The unmap is not waited for, because this thread may be running a callback. */
void release_driver_objects(object *self) {
    allocation *state = allocation_of(self);
    if (state->host_mapping &&
        driver.clEnqueueUnmapMemObject(own_queue(self), state->host, state->host_mapping, 0, NULL,
                                       NULL) == CL_SUCCESS)
        (void)driver.clFlush(own_queue(self));
    release(&state->view);
    release(&state->device);
    release(&state->host);
}
