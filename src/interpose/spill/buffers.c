/* Creating buffers and sub-buffers. */
#include "base/sizes.h"
#include "interpose/sites.h"
#include "interpose/spill/commands.h"
#include "interpose/spill/install.h"
#include "interpose/spill/moves.h"
#include "interpose/spill/objects.h"
#include "interpose/spill/room.h"
#include "interpose/spill/svm.h"

#define CORE_FLAGS                                                                                 \
    (CL_MEM_READ_WRITE | CL_MEM_WRITE_ONLY | CL_MEM_READ_ONLY | CL_MEM_USE_HOST_PTR |              \
     CL_MEM_ALLOC_HOST_PTR | CL_MEM_COPY_HOST_PTR | HOST_LIMITS)

/* Below this, a round trip to the device would be a noticeable part of creating the buffer. */
#define COMMIT_AT_ONCE_BYTES (4 * MIB)

static void copy_reported_flags(allocation *self, cl_mem object) {
    (void)driver.clGetMemObjectInfo(object, CL_MEM_FLAGS, sizeof self->flags, &self->flags, NULL);
}

/* Contents that a lazy driver accepts but cannot place could never be read back, so it must show
 * its hand while the program's copy is still there. */
static cl_int create_object(allocation *self, cl_mem_flags flags, void *host) {
    cl_int code;
    cl_mem object = driver.clCreateBuffer(self->realm->context, flags, self->bytes, host, &code);
    if (!object)
        return code;
    if ((flags & CL_MEM_COPY_HOST_PTR) && !(flags & HOST_LIMITS) &&
        self->bytes >= COMMIT_AT_ONCE_BYTES && !inside_callback()) {
        prepare_to_wait();
        code = force_commitment(self->realm, object);
        self->storage.committed = code == CL_SUCCESS;
    }
    if (is_shortage(code)) {
        (void)driver.clReleaseMemObject(object);
        return code;
    }
    self->storage.device = object;
    copy_reported_flags(self, object);
    return CL_SUCCESS;
}

static bool exceeds_largest_allocation(const allocation *self) {
    cl_ulong most;
    return driver.clGetDeviceInfo(self->realm->device, CL_DEVICE_MAX_MEM_ALLOC_SIZE, sizeof most,
                                  &most, NULL) == CL_SUCCESS &&
           self->bytes > most;
}

/* A buffer that the device has no room for gets the driver's verdict on a tiny twin. NVIDIA does
 * not enforce its largest allocation, and programs rely on that. */
static cl_int validate_without_device(allocation *self, cl_mem_flags flags, void *host) {
    const pool *memory = pool_for(self);
    if (memory->nvidia_create ? self->bytes > memory->record->global_bytes
                              : exceeds_largest_allocation(self))
        return CL_INVALID_BUFFER_SIZE;
    cl_int code;
    cl_mem twin =
        driver.clCreateBuffer(self->realm->context, flags, min_u64(self->bytes, 1), host, &code);
    if (!twin)
        return is_shortage(code) ? CL_SUCCESS : code;
    copy_reported_flags(self, twin);
    return driver.clReleaseMemObject(twin);
}

static cl_int provide(allocation *self, cl_mem_flags flags, void *host, record_id site) {
    claim room = {.memory = pool_for(self), .bytes = self->bytes};
    while (claim_attempt(&room))
        room.code = create_object(self, flags, host);
    cl_int code = is_shortage(room.code) ? validate_without_device(self, flags, host) : room.code;
    if (code || (code = ledger_enter(self, NULL, KIND_BUFFER, site)))
        return code;
    self->host_pointer = is_lent(self) ? host : NULL;
    self->storage.has_contents = host != NULL;
    self->storage.host_is_current = is_lent(self);
    self->record->written_bytes += host && !is_lent(self) ? self->bytes : 0;
    if (self->storage.device || is_lent(self)) {
        ledger_set_place(self, self->storage.device ? LOCATION_DEVICE : LOCATION_HOST);
    } else if (host) {
        prepare_to_wait();
        code = fill_on_host(self, host);
    }
    /* The layer could not bring such memory up to date. */
    if (is_lent(self) && (flags & (CL_MEM_HOST_WRITE_ONLY | CL_MEM_HOST_NO_ACCESS)))
        self->record->pin = self->storage.pin = PIN_HOST_POINTER;
    return code;
}

static cl_mem create_movable(cl_context context, cl_mem_flags flags, size_t bytes, void *host,
                             cl_int *code_out) {
    record_id site = site_here();
    allocation *self = NULL;
    lock();
    cl_int code = ledger_draft(context, bytes, &self);
    if (code == CL_SUCCESS) {
        self->flags = flags;
        code = provide(self, flags, host, site);
    }
    if (self && is_shortage(code))
        ledger_note_shortage(pool_for(self), bytes, site);
    if (self && code != CL_SUCCESS) {
        release_driver_objects(self);
        ledger_strike(self);
    }
    unlock();
    return created(self, code, code_out);
}

/* A buffer over SVM is only another name for memory that is counted already. */
static cl_mem CL_API_CALL create_buffer(cl_context context, cl_mem_flags flags, size_t bytes,
                                        void *host, cl_int *code) {
    if ((flags & CL_MEM_USE_HOST_PTR) && is_svm(host))
        return driver.clCreateBuffer(context, flags, bytes, host, code);
    if (flags & ~(cl_mem_flags)CORE_FLAGS)
        return adopt(driver.clCreateBuffer(context, flags, bytes, host, code), PIN_EXTENSION);
    return create_movable(context, flags, bytes, host, code);
}

static cl_mem CL_API_CALL create_buffer_with(cl_context context,
                                             const cl_mem_properties *properties,
                                             cl_mem_flags flags, size_t bytes, void *host,
                                             cl_int *code) {
    if (!properties || !properties[0])
        return create_buffer(context, flags, bytes, host, code);
    return adopt(driver.clCreateBufferWithProperties(context, properties, flags, bytes, host, code),
                 PIN_EXTENSION);
}

typedef struct sub_buffer_request {
    cl_mem_flags flags;
    const cl_buffer_region *region;
    cl_mem made; /* the driver's object, and in the end the program's handle */
} sub_buffer_request;

static void describe_sub_buffer(allocation *self, const sub_buffer_request *request) {
    const allocation *root = self->root;
    const cl_mem_flags inherited =
        CL_MEM_USE_HOST_PTR | CL_MEM_ALLOC_HOST_PTR | CL_MEM_COPY_HOST_PTR;
    self->view = request->made;
    self->view_flags = request->flags;
    self->origin = request->region->origin;
    self->host_pointer = root->host_pointer ? (char *)root->host_pointer + self->origin : NULL;
    copy_reported_flags(self, self->view);
    if (root->storage.generation > 1 || root->storage.location != LOCATION_DEVICE)
        self->flags = (self->flags & ~inherited) | (root->flags & inherited);
}

static void enter_sub_buffer(command *call) {
    sub_buffer_request *request = call->user;
    allocation *parent = call->uses[0].what, *self = NULL;
    if (!parent || !parent->record)
        return;
    bool stands_in = is_stand_in(parent);
    call->code = ledger_draft(parent->realm->context, request->region->size, &self);
    if (call->code == CL_SUCCESS)
        call->code = ledger_enter_view(self, stands_in ? NULL : request->made, parent);
    if (call->code != CL_SUCCESS) {
        (void)driver.clReleaseMemObject(request->made);
        if (self)
            ledger_strike(self);
    } else if (stands_in) {
        describe_sub_buffer(self, request);
        request->made = self->handle;
    } else {
        parent->root->storage.fixed_views++;
    }
}

static cl_mem CL_API_CALL create_sub_buffer(cl_mem parent, cl_mem_flags flags,
                                            cl_buffer_create_type type, const void *region,
                                            cl_int *code) {
    sub_buffer_request request = {.flags = flags, .region = region};
    command call = {.uses = &(use){.handle = parent},
                    .count = 1,
                    .succeeded = enter_sub_buffer,
                    .user = &request};
    while (command_attempt(&call))
        request.made =
            driver.clCreateSubBuffer(call.uses[0].object, flags, type, region, &call.code);
    return created(request.made, call.code, code);
}

void buffers_install(cl_icd_dispatch *table) {
    table->clCreateBuffer = create_buffer;
    table->clCreateBufferWithProperties = create_buffer_with;
    table->clCreateSubBuffer = create_sub_buffer;
}
