/* Creating views, which are sub-buffers and images of buffers. */
#include <limits.h>

#include "interpose/spill/spill.h"

/* A sub-buffer of a proxy gets a proxy. Any other view keeps the driver's handle, and so makes
 * its root immovable for as long as it lives. */
void publish_view(submission *call) {
    view_request *request = call->user;
    const cl_buffer_region *region = request->region;
    object *parent = call->uses[0].memory, *self = NULL;
    if (!parent || parent->has_ended)
        return;
    bool is_proxy = region && parent->is_proxy;
    call->code = allocation_create(MEMORY, parent->context->handle,
                                   region ? region->size : parent->memory.bytes, &self);
    if (call->code == CL_SUCCESS) {
        self->memory.type = region ? KIND_BUFFER : KIND_IMAGE;
        object_set_parent(self, parent, region ? region->origin : 0);
        if (!allocation_publish(self, is_proxy ? NULL : request->made) || !ledger_enter(self))
            call->code = CL_OUT_OF_HOST_MEMORY;
    }
    if (call->code != CL_SUCCESS) {
        (void)driver.clReleaseMemObject(request->made);
        if (self)
            object_release(self);
        return;
    }
    if (!is_proxy)
        return;
    const tracked_memory *whole = &parent->memory.root->memory;
    allocation_of(self)->view_flags = request->flags;
    self->memory.host_pointer =
        whole->host_pointer ? (char *)whole->host_pointer + self->memory.origin : NULL;
    copy_reported_flags(self, request->made);
    if (request->has_stand_in)
        (void)driver.clReleaseMemObject(request->made);
    else
        allocation_of(self)->view = request->made;
    /* The driver's current buffer may, after a move, have other flags than the program chose. A
     * buffer that is left with no flags at all is given CL_MEM_READ_WRITE by the driver. */
    if (whole->generation > 1 || allocation_of(whole->root)->location != LOCATION_DEVICE) {
        cl_mem_flags unchosen = CL_MEM_READ_WRITE & ~(request->flags | whole->flags);
        self->memory.flags &= ~(HOST_POINTER_FLAGS | unchosen);
        self->memory.flags |= whole->flags & HOST_POINTER_FLAGS;
    }
    request->made = self->handle;
}

/* A buffer that is not on the device should not move for a sub-buffer's sake. So the driver
 * judges the flags and the alignment on a small buffer, and the bounds are checked here. */
static cl_int create_view_away(object *parent, cl_buffer_create_type type, view_request *view) {
    const object *context = parent->context;
    const cl_buffer_region *region = view->region;
    cl_uint bits = 0;
    if (parent->parent)
        return CL_INVALID_MEM_OBJECT;
    if (type != CL_BUFFER_CREATE_TYPE_REGION || !region ||
        add_or_max(region->origin, region->size) > parent->memory.bytes)
        return CL_INVALID_VALUE;
    (void)query_device(context->devices.handles[0], CL_DEVICE_MEM_BASE_ADDR_ALIGN, sizeof bits,
                       &bits);
    size_t alignment = max_u64(bits / CHAR_BIT, 1);
    cl_int code;
    cl_mem small = driver.clCreateBuffer(context->handle, parent->memory.flags & ACCESS_FLAGS,
                                         alignment, NULL, &code);
    if (!small)
        return code;
    const cl_buffer_region alike = {region->origin % alignment, min_u64(region->size, 1)};
    view->made =
        driver.clCreateSubBuffer(small, view->flags, CL_BUFFER_CREATE_TYPE_REGION, &alike, &code);
    view->has_stand_in = true;
    submission call = {.uses = &(memory_use){.memory = parent}, .code = code, .user = view};
    if (code == CL_SUCCESS)
        publish_view(&call);
    (void)driver.clReleaseMemObject(small);
    return call.code;
}

static cl_mem CL_API_CALL create_sub_buffer(cl_mem parent, cl_mem_flags flags,
                                            cl_buffer_create_type type, const void *region,
                                            cl_int *code) {
    view_request view = {region, .flags = flags};
    lock();
    object *known = object_as(parent, MEMORY);
    bool is_away = is_live(known) && known->is_proxy && !allocation_of(known->memory.root)->device;
    cl_int result = is_away ? create_view_away(known, type, &view) : CL_SUCCESS;
    unlock();
    if (is_away)
        return created(view.made, result, code);
    memory_use use = {parent, .place = &parent};
    submission call = {.uses = &use, .count = 1, .succeeded = publish_view, .user = &view};
    while (submission_attempt(&call))
        view.made = driver.clCreateSubBuffer(parent, flags, type, region, &call.code);
    return created(view.made, call.code, code);
}

void spill_views(cl_icd_dispatch *table) {
    table->clCreateSubBuffer = create_sub_buffer;
}
