/* Making a stand-in behave like the driver's buffer: its queries and its destructors. */
#include <stdlib.h>

#include "interpose/spill/spill.h"

typedef void(CL_CALLBACK *destructor_function)(cl_mem, void *);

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
void arm_destructors(object *stand_in) {
    destructor *latest = allocation_of(stand_in)->destructors;
    void *buffer = NULL;
    if (latest && (driver_object(stand_in, &buffer) != CL_SUCCESS || !buffer ||
                   driver.clSetMemObjectDestructorCallback(buffer, on_destruction, latest)))
        on_destruction(NULL, latest);
}

static cl_int CL_API_CALL set_destructor(cl_mem handle, destructor_function function, void *user) {
    if (!function)
        return handle ? CL_INVALID_VALUE : CL_INVALID_MEM_OBJECT;
    destructor *added = malloc(sizeof *added);
    if (!added)
        return CL_OUT_OF_HOST_MEMORY;
    *added = (destructor){
        .base.run = run_destructor, .function = function, .handle = handle, .user = user};
    lock();
    object *self = object_as(handle, MEMORY);
    bool stands_in = self && self->stands_in;
    if (stands_in) {
        added->earlier = allocation_of(self)->destructors;
        allocation_of(self)->destructors = added;
    }
    unlock();
    if (stands_in)
        return CL_SUCCESS;
    cl_int code = driver.clSetMemObjectDestructorCallback(handle, on_destruction, added);
    if (code != CL_SUCCESS)
        free(added);
    return code;
}

typedef union fact {
    cl_uint number;
    cl_mem_flags flags;
    size_t size;
    void *pointer;
} fact;

/* Returns the size of the answer, or zero if the driver must give the answer. */
static size_t fact_about(const object *self, cl_mem_info name, fact *out) {
    switch (name) {
    case CL_MEM_TYPE:
        out->number = CL_MEM_OBJECT_BUFFER;
        return sizeof out->number;
    case CL_MEM_MAP_COUNT:
        out->number = allocation_of(self)->own_maps;
        return sizeof out->number;
    case CL_MEM_REFERENCE_COUNT:
        out->number = (cl_uint)(self->references + self->dependents);
        return sizeof out->number;
    case CL_MEM_FLAGS:
        out->flags = self->memory.flags;
        return sizeof out->flags;
    case CL_MEM_SIZE:
    case CL_MEM_OFFSET:
        out->size = name == CL_MEM_SIZE ? self->memory.bytes : self->memory.origin;
        return sizeof out->size;
    case CL_MEM_HOST_PTR:
        out->pointer = self->memory.host_pointer;
        return sizeof out->pointer;
    case CL_MEM_CONTEXT:
        out->pointer = self->context->handle;
        return sizeof out->pointer;
    default:
        return 0;
    }
}

/* For a buffer that is nowhere, the driver is asked about a one-byte buffer instead. */
static cl_int ask_driver(object *self, cl_mem_info name, size_t capacity, void *value,
                         size_t *size) {
    void *buffer;
    cl_int code = driver_object(self, &buffer);
    if (code != CL_SUCCESS || buffer)
        return code ? code : driver.clGetMemObjectInfo(buffer, name, capacity, value, size);
    buffer = driver.clCreateBuffer(self->context->handle, 0, 1, NULL, &code);
    if (!buffer)
        return code;
    code = driver.clGetMemObjectInfo(buffer, name, capacity, value, size);
    (void)driver.clReleaseMemObject(buffer);
    return code;
}

static cl_int describe(object *self, cl_mem_info name, size_t capacity, void *value, size_t *size) {
    if (name == CL_MEM_ASSOCIATED_MEMOBJECT && self->parent)
        return answer(&self->parent->handle, sizeof(cl_mem), capacity, value, size);
    fact known;
    size_t bytes = self->stands_in ? fact_about(self, name, &known) : 0;
    return bytes ? answer(&known, bytes, capacity, value, size)
                 : ask_driver(self, name, capacity, value, size);
}

static cl_int CL_API_CALL get_info(cl_mem handle, cl_mem_info name, size_t capacity, void *value,
                                   size_t *size) {
    lock();
    object *self = object_as(handle, MEMORY);
    cl_int code = self ? describe(self, name, capacity, value, size)
                       : driver.clGetMemObjectInfo(handle, name, capacity, value, size);
    unlock();
    return code;
}

static bool is_stand_in(cl_mem handle) {
    lock();
    const object *self = object_as(handle, MEMORY);
    bool stands_in = self && self->stands_in;
    unlock();
    return stands_in;
}

static cl_int CL_API_CALL get_image_info(cl_mem handle, cl_image_info name, size_t capacity,
                                         void *value, size_t *size) {
    if (is_stand_in(handle))
        return CL_INVALID_MEM_OBJECT;
    cl_int code = driver.clGetImageInfo(handle, name, capacity, value, size);
    if (code == CL_SUCCESS && name == CL_IMAGE_BUFFER && value && *(cl_mem *)value)
        return get_info(handle, CL_MEM_ASSOCIATED_MEMOBJECT, capacity, value, size);
    return code;
}

static cl_int CL_API_CALL get_pipe_info(cl_mem handle, cl_pipe_info name, size_t capacity,
                                        void *value, size_t *size) {
    return is_stand_in(handle) ? CL_INVALID_MEM_OBJECT
                               : driver.clGetPipeInfo(handle, name, capacity, value, size);
}

static cl_int CL_API_CALL get_gl_object_info(cl_mem handle, cl_gl_object_type *type,
                                             cl_GLuint *name) {
    return is_stand_in(handle) ? CL_INVALID_GL_OBJECT
                               : driver.clGetGLObjectInfo(handle, type, name);
}

static cl_int CL_API_CALL get_gl_texture_info(cl_mem handle, cl_gl_texture_info name,
                                              size_t capacity, void *value, size_t *size) {
    return is_stand_in(handle) ? CL_INVALID_GL_OBJECT
                               : driver.clGetGLTextureInfo(handle, name, capacity, value, size);
}

void spill_stand_ins(cl_icd_dispatch *table) {
    table->clSetMemObjectDestructorCallback = set_destructor;
    table->clGetMemObjectInfo = get_info;
    table->clGetImageInfo = get_image_info;
    table->clGetPipeInfo = get_pipe_info;
    table->clGetGLObjectInfo = get_gl_object_info;
    table->clGetGLTextureInfo = get_gl_texture_info;
}
