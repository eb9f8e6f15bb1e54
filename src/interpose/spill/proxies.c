/* Making a proxy behave like the driver's buffer: its queries and its destructors. */
#include <stdlib.h>

#include "interpose/spill/streaming.h"

typedef struct destructor {
    callback base;
    struct destructor *earlier;
    destructor_function function;
    cl_mem handle;
    void *user;
} destructor;

static void run_destructor(callback *base) {
    destructor *self = (destructor *)base;
    self->function(self->handle, self->user);
}

static void CL_CALLBACK on_destruction(cl_mem buffer, void *latest) {
    (void)buffer;
    for (destructor *at = latest, *earlier; at; at = earlier) {
        earlier = at->earlier;
        callback_deliver(&at->base);
    }
}

/* The destructors go to the driver only at the end, so that a move does not set them off. */
void arm_destructors(object *proxy) {
    destructor *latest = allocation_of(proxy)->destructors;
    void *buffer = NULL;
    if (latest && (driver_object(proxy, &buffer) != CL_SUCCESS || !buffer ||
                   driver.clSetMemObjectDestructorCallback(buffer, on_destruction, latest)))
        on_destruction(NULL, latest);
}

static destructor *create_destructor(cl_mem handle, destructor_function function, void *user) {
    destructor *self = malloc(sizeof *self);
    if (self)
        *self = (destructor){
            .base.run = run_destructor, .function = function, .handle = handle, .user = user};
    return self;
}

bool add_destructor(object *proxy, destructor_function function, void *user) {
    destructor *added = create_destructor(proxy->handle, function, user);
    if (!added)
        return false;
    added->earlier = allocation_of(proxy)->destructors;
    allocation_of(proxy)->destructors = added;
    return true;
}

static cl_int CL_API_CALL set_destructor(cl_mem handle, destructor_function function, void *user) {
    if (!function)
        return handle ? CL_INVALID_VALUE : CL_INVALID_MEM_OBJECT;
    lock();
    object *self = object_as(handle, MEMORY);
    bool is_proxy = self && self->is_proxy,
         is_added = is_proxy && add_destructor(self, function, user);
    unlock();
    destructor *added = is_proxy ? NULL : create_destructor(handle, function, user);
    if (!added)
        return is_added ? CL_SUCCESS : CL_OUT_OF_HOST_MEMORY;
    cl_int code = driver.clSetMemObjectDestructorCallback(handle, on_destruction, added);
    if (code != CL_SUCCESS)
        free(added);
    return code;
}

/* For a buffer that is nowhere, the driver is asked about a one-byte buffer instead. */
static cl_int ask_driver(object *self, cl_mem_info name, ANSWER_PARAMETERS) {
    void *buffer;
    cl_int code = driver_object(self, &buffer);
    if (code != CL_SUCCESS || buffer)
        return code ? code : driver.clGetMemObjectInfo(buffer, name, ANSWER_ARGUMENTS);
    buffer = driver.clCreateBuffer(self->context->handle, 0, 1, NULL, &code);
    if (!buffer)
        return code;
    code = driver.clGetMemObjectInfo(buffer, name, ANSWER_ARGUMENTS);
    (void)driver.clReleaseMemObject(buffer);
    return code;
}

static cl_int describe(object *self, cl_mem_info name, ANSWER_PARAMETERS) {
    const tracked_memory *memory = &self->memory;
    if (name == CL_MEM_ASSOCIATED_MEMOBJECT && self->parent)
        return answer(&self->parent->handle, sizeof(cl_mem), ANSWER_ARGUMENTS);
    cl_uint type = CL_MEM_OBJECT_BUFFER,
            references = (cl_uint)(self->references + self->dependents);
    switch (self->is_proxy ? name : 0) {
    case CL_MEM_TYPE:
        return answer(&type, sizeof type, ANSWER_ARGUMENTS);
    case CL_MEM_MAP_COUNT:
        return answer(&(cl_uint){allocation_of(self)->own_maps + count_staged_maps(self)},
                      sizeof(cl_uint), ANSWER_ARGUMENTS);
    case CL_MEM_REFERENCE_COUNT:
        return answer(&references, sizeof references, ANSWER_ARGUMENTS);
    case CL_MEM_FLAGS:
        return answer(&memory->flags, sizeof memory->flags, ANSWER_ARGUMENTS);
    case CL_MEM_SIZE:
        return answer(&(size_t){memory->bytes}, sizeof(size_t), ANSWER_ARGUMENTS);
    case CL_MEM_OFFSET:
        return answer(&(size_t){memory->origin}, sizeof(size_t), ANSWER_ARGUMENTS);
    case CL_MEM_HOST_PTR:
        return answer(&memory->host_pointer, sizeof(void *), ANSWER_ARGUMENTS);
    case CL_MEM_CONTEXT:
        return answer(&self->context->handle, sizeof(cl_context), ANSWER_ARGUMENTS);
    default:
        return ask_driver(self, name, ANSWER_ARGUMENTS);
    }
}

static cl_int CL_API_CALL get_info(cl_mem handle, cl_mem_info name, ANSWER_PARAMETERS) {
    lock();
    object *self = object_as(handle, MEMORY);
    cl_int code = self ? describe(self, name, ANSWER_ARGUMENTS)
                       : driver.clGetMemObjectInfo(handle, name, ANSWER_ARGUMENTS);
    unlock();
    return code;
}

static cl_int CL_API_CALL get_image_info(cl_mem handle, cl_image_info name, ANSWER_PARAMETERS) {
    if (handle_is_proxy(handle))
        return CL_INVALID_MEM_OBJECT;
    cl_int code = driver.clGetImageInfo(handle, name, ANSWER_ARGUMENTS);
    if (code == CL_SUCCESS && name == CL_IMAGE_BUFFER && value && *(cl_mem *)value)
        return get_info(handle, CL_MEM_ASSOCIATED_MEMOBJECT, ANSWER_ARGUMENTS);
    return code;
}

static cl_int CL_API_CALL get_pipe_info(cl_mem handle, cl_pipe_info name, ANSWER_PARAMETERS) {
    return handle_is_proxy(handle) ? CL_INVALID_MEM_OBJECT
                                   : driver.clGetPipeInfo(handle, name, ANSWER_ARGUMENTS);
}

static cl_int CL_API_CALL get_gl_object_info(cl_mem handle, cl_gl_object_type *type,
                                             cl_GLuint *name) {
    return handle_is_proxy(handle) ? CL_INVALID_GL_OBJECT
                                   : driver.clGetGLObjectInfo(handle, type, name);
}

static cl_int CL_API_CALL get_gl_texture_info(cl_mem handle, cl_gl_texture_info name,
                                              ANSWER_PARAMETERS) {
    return handle_is_proxy(handle) ? CL_INVALID_GL_OBJECT
                                   : driver.clGetGLTextureInfo(handle, name, ANSWER_ARGUMENTS);
}

void spill_proxies(cl_icd_dispatch *table) {
    table->clSetMemObjectDestructorCallback = set_destructor;
    table->clGetMemObjectInfo = get_info;
    table->clGetImageInfo = get_image_info;
    table->clGetPipeInfo = get_pipe_info;
    table->clGetGLObjectInfo = get_gl_object_info;
    table->clGetGLTextureInfo = get_gl_texture_info;
}
