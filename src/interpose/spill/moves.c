#include "interpose/spill/moves.h"

#include "base/sizes.h"
#include "base/system.h"

#define ACCESS_FLAGS (CL_MEM_READ_WRITE | CL_MEM_WRITE_ONLY | CL_MEM_READ_ONLY | HOST_LIMITS)
#define WINDOW_BYTES (16 * MIB)

enum {
    NVIDIA_LOCATION_HOST = 1,
    DAMAGED = CL_OUT_OF_RESOURCES
};

static struct {
    cl_mem object;
    cl_context context;
    cl_mem_flags flags;
    uint64_t bytes;
} spare;

static void release(cl_mem *object) {
    if (*object)
        (void)driver.clReleaseMemObject(*object);
    *object = NULL;
}

void moves_release_spare(void) {
    release(&spare.object);
}

/* A command can be accepted and fail later, which only its event tells. */
static cl_int await(cl_int code, const cl_event *event) {
    if (code != CL_SUCCESS)
        return code;
    cl_int status = CL_COMPLETE;
    code = driver.clWaitForEvents(1, event);
    (void)driver.clGetEventInfo(*event, CL_EVENT_COMMAND_EXECUTION_STATUS, sizeof status, &status,
                                NULL);
    (void)driver.clReleaseEvent(*event);
    return status < 0 ? status : code;
}

static cl_int map(cl_command_queue queue, cl_mem object, cl_map_flags flags, size_t bytes,
                  void **address) {
    cl_int code;
    *address =
        driver.clEnqueueMapBuffer(queue, object, CL_TRUE, flags, 0, bytes, 0, NULL, NULL, &code);
    return code;
}

static cl_int unmap(cl_command_queue queue, cl_mem object, void *address) {
    cl_event done;
    return await(driver.clEnqueueUnmapMemObject(queue, object, address, 0, NULL, &done), &done);
}

static cl_int copy(cl_command_queue queue, cl_mem from, size_t offset, cl_mem to, size_t bytes) {
    cl_event done;
    return await(driver.clEnqueueCopyBuffer(queue, from, to, offset, 0, bytes, 0, NULL, &done),
                 &done);
}

/* On NVIDIA the portable flag would take as much device memory again. */
static cl_int create_on_host(const realm *owner, cl_mem_flags flags, size_t bytes, cl_mem *object) {
    cl_int code;
    nvidia_create_function nvidia_create = owner->pool->nvidia_create;
    *object = nvidia_create
                  ? nvidia_create(owner->context, flags, NVIDIA_LOCATION_HOST, bytes, NULL, &code)
                  : driver.clCreateBuffer(owner->context, flags | CL_MEM_ALLOC_HOST_PTR, bytes,
                                          NULL, &code);
    return code;
}

/* Kept for the buffer's life, because pinning memory is far slower than copying it. */
static cl_int ensure_host_copy(allocation *root) {
    if (root->storage.host)
        return CL_SUCCESS;
    return create_on_host(root->realm, root->flags & ACCESS_FLAGS, root->bytes,
                          &root->storage.host);
}

static cl_int unmap_host_copy(allocation *root) {
    storage *state = &root->storage;
    cl_int code = CL_SUCCESS;
    if (state->host_mapping)
        code = unmap(root->realm->queue, state->host, state->host_mapping);
    if (code == CL_SUCCESS)
        state->host_mapping = NULL;
    return code;
}

/* Every step can be undone, so a change to any one word changes the sum. */
static uint64_t mix(uint64_t sum, const char *bytes, size_t count) {
    for (size_t at = 0; at < count; at += sizeof sum) {
        uint64_t word = 0;
        memcpy(&word, bytes + at, count - at >= sizeof word ? sizeof word : count - at);
        sum = (sum ^ word) * UINT64_C(0x9E3779B97F4A7C15);
        sum ^= sum >> 32;
    }
    return sum;
}

static cl_int mix_piece(cl_command_queue queue, cl_mem window, size_t bytes, uint64_t *sum) {
    void *address;
    cl_int code = map(queue, window, CL_MAP_READ, bytes, &address);
    if (code != CL_SUCCESS)
        return code;
    *sum = mix(*sum, address, bytes);
    return unmap(queue, window, address);
}

/* Through a window, so that it works wherever the object is and whatever the host may do to it. */
static cl_int checksum_of(const allocation *root, cl_mem object, uint64_t *sum) {
    cl_mem window;
    size_t piece = min_u64(root->bytes, WINDOW_BYTES);
    cl_int code = create_on_host(root->realm, CL_MEM_READ_WRITE, piece, &window);
    *sum = 0;
    for (size_t at = 0; code == CL_SUCCESS && at < root->bytes; at += piece) {
        size_t bytes = min_u64(piece, root->bytes - at);
        code = copy(root->realm->queue, object, at, window, bytes);
        if (code == CL_SUCCESS)
            code = mix_piece(root->realm->queue, window, bytes, sum);
    }
    release(&window);
    return code;
}

/* A transfer through the mapping of a pinned buffer is the way that vendors make fast. */
static cl_int carry(allocation *root, cl_mem device, bool upward) {
    storage *state = &root->storage;
    cl_command_queue queue = root->realm->queue;
    if (root->flags & HOST_LIMITS)
        return copy(queue, upward ? state->host : device, 0, upward ? device : state->host,
                    root->bytes);
    cl_int code = CL_SUCCESS;
    if (!state->host_mapping)
        code =
            map(queue, state->host, CL_MAP_READ | CL_MAP_WRITE, root->bytes, &state->host_mapping);
    if (code != CL_SUCCESS)
        return code;
    cl_event done;
    code = upward ? driver.clEnqueueWriteBuffer(queue, device, CL_FALSE, 0, root->bytes,
                                                state->host_mapping, 0, NULL, &done)
                  : driver.clEnqueueReadBuffer(queue, device, CL_FALSE, 0, root->bytes,
                                               state->host_mapping, 0, NULL, &done);
    return await(code, &done);
}

/* The sum taken on the way out still stands on the way back, so the stay is covered too. */
static cl_int carry_checked(allocation *root, cl_mem device, bool upward) {
    storage *state = &root->storage;
    cl_int code = CL_SUCCESS;
    if (!upward || !state->has_checksum) {
        code = unmap_host_copy(root);
        if (code == CL_SUCCESS)
            code = checksum_of(root, upward ? state->host : device, &state->checksum);
    }
    uint64_t arrived = 0;
    if (code || (code = carry(root, device, upward)) || (code = unmap_host_copy(root)) ||
        (code = checksum_of(root, upward ? device : state->host, &arrived)))
        return code;
    state->has_checksum = true;
    if (arrived == state->checksum)
        return CL_SUCCESS;
    pool_for(root)->record->damaged_moves++;
    return DAMAGED;
}

static cl_int transfer(allocation *root, cl_mem device, bool upward) {
    cl_command_queue queue;
    cl_int code = realm_queue(root->realm, &queue);
    if (code || (code = ensure_host_copy(root)))
        return code;
    double start = system_seconds();
    code = system_variable(SETTING_CHECKSUM) ? carry_checked(root, device, upward)
                                             : carry(root, device, upward);
    pool_for(root)->record->moving_seconds += system_seconds() - start;
    return code;
}

/* Mapping brings the program's own memory up to date. */
static cl_int return_to_lender(allocation *root, cl_mem object) {
    cl_command_queue queue;
    void *address;
    cl_int code = realm_queue(root->realm, &queue);
    if (code || (code = map(queue, object, CL_MAP_READ, root->bytes, &address)))
        return code;
    return unmap(queue, object, address);
}

static void forget_views(allocation *root) {
    for (allocation *at = root->first_view; at; at = at->next_view)
        release(&at->view);
    root->storage.generation++;
}

static cl_mem_flags device_flags(const allocation *root) {
    return root->flags & ~(cl_mem_flags)CL_MEM_COPY_HOST_PTR;
}

static void give_up_device(allocation *root) {
    forget_views(root);
    moves_release_spare();
    if (!is_lent(root) && root->storage.committed) {
        spare.object = root->storage.device;
        spare.context = root->realm->context;
        spare.flags = device_flags(root);
        spare.bytes = root->bytes;
        root->storage.device = NULL;
    }
    release(&root->storage.device);
    root->storage.committed = false;
}

static void count_as_spilled(const allocation *root) {
    root->record->spilled_bytes += root->bytes;
    pool_for(root)->record->spilled_bytes += root->bytes;
}

cl_int move_out(allocation *root) {
    storage *state = &root->storage;
    if (state->has_contents && !state->host_is_current) {
        cl_int code = is_lent(root) ? return_to_lender(root, state->device)
                                    : transfer(root, state->device, false);
        if (code != CL_SUCCESS)
            return code;
        count_as_spilled(root);
    }
    give_up_device(root);
    ledger_set_place(root, state->has_contents ? LOCATION_HOST : LOCATION_NOWHERE);
    return CL_SUCCESS;
}

static cl_int create_on_device(const allocation *root, cl_mem *object) {
    if (spare.object && spare.context == root->realm->context && spare.bytes == root->bytes &&
        spare.flags == device_flags(root)) {
        *object = spare.object;
        spare.object = NULL;
        return CL_SUCCESS;
    }
    moves_release_spare();
    cl_int code;
    *object = driver.clCreateBuffer(root->realm->context, device_flags(root), root->bytes,
                                    root->host_pointer, &code);
    return code;
}

/* Two of the driver's objects must not share the program's memory. */
static cl_int close_lent_on_host(allocation *root) {
    cl_int code = return_to_lender(root, root->storage.host);
    if (code != CL_SUCCESS)
        return code;
    forget_views(root);
    release(&root->storage.host);
    return CL_SUCCESS;
}

cl_int move_in(allocation *root) {
    storage *state = &root->storage;
    cl_mem device = NULL;
    bool uploads = state->has_contents && !is_lent(root);
    cl_int code = is_lent(root) && state->host ? close_lent_on_host(root) : CL_SUCCESS;
    if (code || (code = create_on_device(root, &device)) ||
        (uploads && (code = transfer(root, device, true)))) {
        release(&device);
        return code;
    }
    forget_views(root);
    state->device = device;
    state->committed = uploads;
    state->host_is_current = state->has_contents;
    root->record->restored_bytes += state->has_contents ? root->bytes : 0;
    pool_for(root)->record->restored_bytes += state->has_contents ? root->bytes : 0;
    ledger_set_place(root, LOCATION_DEVICE);
    return CL_SUCCESS;
}

/* NVIDIA would copy lent memory to the device after all. */
static cl_int open_lent_on_host(allocation *root) {
    if (pool_for(root)->nvidia_create)
        return CL_MEM_OBJECT_ALLOCATION_FAILURE;
    return root->storage.host ? CL_SUCCESS : create_on_device(root, &root->storage.host);
}

cl_int open_on_host(allocation *root) {
    cl_int code = is_lent(root) ? open_lent_on_host(root) : ensure_host_copy(root);
    if (code || (code = unmap_host_copy(root)))
        return code;
    root->storage.has_checksum = false;
    if (root->storage.location == LOCATION_NOWHERE) {
        count_as_spilled(root);
        ledger_set_place(root, LOCATION_HOST);
    }
    return CL_SUCCESS;
}

/* Through a window, since the buffer itself may forbid writes by the host. */
static cl_int write_through(const allocation *root, cl_mem window, const char *contents,
                            size_t offset, size_t bytes) {
    cl_command_queue queue = root->realm->queue;
    void *address;
    cl_int code = map(queue, window, CL_MAP_WRITE, bytes, &address);
    if (code != CL_SUCCESS)
        return code;
    memcpy(address, contents + offset, bytes);
    if ((code = unmap(queue, window, address)))
        return code;
    cl_event done;
    return await(driver.clEnqueueCopyBuffer(queue, window, root->storage.host, 0, offset, bytes, 0,
                                            NULL, &done),
                 &done);
}

cl_int fill_on_host(allocation *root, const void *contents) {
    cl_command_queue queue;
    cl_mem window = NULL;
    size_t piece = min_u64(root->bytes, WINDOW_BYTES);
    cl_int code = realm_queue(root->realm, &queue);
    if (code || (code = open_on_host(root)))
        return code;
    code = create_on_host(root->realm, CL_MEM_READ_WRITE, piece, &window);
    for (size_t at = 0; code == CL_SUCCESS && at < root->bytes; at += piece)
        code = write_through(root, window, contents, at, min_u64(piece, root->bytes - at));
    release(&window);
    return code;
}

cl_int force_commitment(realm *owner, cl_mem buffer) {
    cl_command_queue queue;
    cl_event done;
    char byte;
    cl_int code = realm_queue(owner, &queue);
    if (code != CL_SUCCESS)
        return code;
    return await(driver.clEnqueueReadBuffer(queue, buffer, CL_FALSE, 0, 1, &byte, 0, NULL, &done),
                 &done);
}

cl_int driver_object(allocation *self, cl_mem *object) {
    if (!is_stand_in(self)) {
        *object = self->handle;
        return CL_SUCCESS;
    }
    const storage *state = &self->root->storage;
    cl_mem whole = state->location == LOCATION_DEVICE ? state->device : state->host;
    cl_int code = CL_SUCCESS;
    if (self->parent && whole && !self->view)
        self->view =
            driver.clCreateSubBuffer(whole, self->view_flags, CL_BUFFER_CREATE_TYPE_REGION,
                                     &(cl_buffer_region){self->origin, self->bytes}, &code);
    *object = self->parent ? self->view : whole;
    return code;
}

/* The unmapping is not waited for: this may be a callback. */
void release_driver_objects(allocation *self) {
    storage *state = &self->storage;
    if (state->host_mapping &&
        driver.clEnqueueUnmapMemObject(self->realm->queue, state->host, state->host_mapping, 0,
                                       NULL, NULL) == CL_SUCCESS)
        (void)driver.clFlush(self->realm->queue);
    release(&self->view);
    release(&state->device);
    release(&state->host);
}
