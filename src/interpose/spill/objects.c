#include "interpose/spill/objects.h"

#include <stdlib.h>

#include "interpose/sites.h"
#include "interpose/spill/install.h"
#include "interpose/spill/moves.h"
#include "interpose/spill/room.h"

typedef void(CL_CALLBACK *destructor_function)(cl_mem, void *);

typedef struct destructor {
    callback base;
    struct destructor *earlier;
    destructor_function function;
    cl_mem handle;
    void *user;
} destructor;

static bool query(cl_mem object, cl_mem_info name, size_t bytes, void *value) {
    return driver.clGetMemObjectInfo(object, name, bytes, value, NULL) == CL_SUCCESS;
}

static allocation_kind kind_of(cl_mem object) {
    cl_mem_object_type type = CL_MEM_OBJECT_BUFFER;
    (void)query(object, CL_MEM_TYPE, sizeof type, &type);
    if (type == CL_MEM_OBJECT_BUFFER)
        return KIND_BUFFER;
    return type == CL_MEM_OBJECT_PIPE ? KIND_PIPE : KIND_IMAGE;
}

static void enter_fixed(allocation *self, cl_mem object, pin_reason reason, record_id site) {
    self->storage.pin = reason;
    if (ledger_enter(self, object, kind_of(object), site) != CL_SUCCESS) {
        ledger_strike(self);
        return;
    }
    if (!pool_has_room(pool_for(self), self->bytes)) {
        prepare_to_wait();
        (void)make_room(pool_for(self), self->bytes, 0);
        moves_release_spare();
    }
    ledger_set_place(self, LOCATION_DEVICE);
}

/* An object that cannot be counted still works, since its handle is the driver's. */
cl_mem adopt(cl_mem object, pin_reason reason) {
    cl_context context;
    size_t bytes;
    if (!object || !query(object, CL_MEM_CONTEXT, sizeof(cl_context), &context) ||
        !query(object, CL_MEM_SIZE, sizeof bytes, &bytes))
        return object;
    record_id site = site_here();
    allocation *self;
    lock();
    if (ledger_draft(context, bytes, &self) == CL_SUCCESS)
        enter_fixed(self, object, reason, site);
    unlock();
    return object;
}

static void run_destructor(callback *base) {
    destructor *self = (destructor *)base;
    self->function(self->handle, self->user);
}

static void CL_CALLBACK on_destruction(cl_mem object, void *latest) {
    (void)object;
    for (destructor *at = latest, *earlier; at; at = earlier) {
        earlier = at->earlier;
        callback_deliver(&at->base);
    }
}

/* They go to the driver only now, so that a move does not set them off. */
static void arm_destructors(allocation *self) {
    cl_mem object = NULL;
    if (driver_object(self, &object) != CL_SUCCESS || !object ||
        driver.clSetMemObjectDestructorCallback(object, on_destruction, self->destructors))
        on_destruction(NULL, self->destructors);
}

/* With the last reference, the storage goes and the program's destructors run. */
static void drop_reference(allocation *self) {
    if (--self->references > 0)
        return;
    allocation *parent = self->parent;
    if (self->destructors)
        arm_destructors(self);
    if (is_stand_in(self))
        release_driver_objects(self);
    if (parent) {
        self->root->storage.fixed_views -= !is_stand_in(self);
        self->root->storage.maps -= self->maps;
        ledger_note_anchor(self->root);
    }
    ledger_strike(self);
    if (parent)
        drop_reference(parent);
}

static cl_int CL_API_CALL retain(cl_mem handle) {
    lock();
    allocation *self = ledger_find(handle);
    bool is_ours = self && is_stand_in(self);
    if (self)
        self->references++;
    unlock();
    return is_ours ? CL_SUCCESS : driver.clRetainMemObject(handle);
}

static cl_int CL_API_CALL release(cl_mem handle) {
    lock();
    allocation *self = ledger_find(handle);
    bool is_ours = self && is_stand_in(self);
    if (self)
        drop_reference(self);
    unlock();
    return is_ours ? CL_SUCCESS : driver.clReleaseMemObject(handle);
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
    allocation *self = ledger_find(handle);
    bool is_ours = self && is_stand_in(self);
    if (is_ours) {
        added->earlier = self->destructors;
        self->destructors = added;
    }
    unlock();
    if (is_ours)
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

/* The size of the answer, or zero if the driver must give it. */
static size_t fact_about(const allocation *self, cl_mem_info name, fact *out) {
    switch (name) {
    case CL_MEM_TYPE:
        out->number = CL_MEM_OBJECT_BUFFER;
        return sizeof out->number;
    case CL_MEM_MAP_COUNT:
        out->number = self->maps;
        return sizeof out->number;
    case CL_MEM_REFERENCE_COUNT:
        out->number = (cl_uint)self->references;
        return sizeof out->number;
    case CL_MEM_FLAGS:
        out->flags = self->flags;
        return sizeof out->flags;
    case CL_MEM_SIZE:
    case CL_MEM_OFFSET:
        out->size = name == CL_MEM_SIZE ? self->bytes : self->origin;
        return sizeof out->size;
    case CL_MEM_HOST_PTR:
        out->pointer = self->host_pointer;
        return sizeof out->pointer;
    case CL_MEM_CONTEXT:
        out->pointer = self->realm->context;
        return sizeof out->pointer;
    default:
        return 0;
    }
}

/* A buffer without storage borrows the answers of a tiny one. */
static cl_int ask_driver(allocation *self, cl_mem_info name, size_t capacity, void *value,
                         size_t *size) {
    cl_mem object;
    cl_int code = driver_object(self, &object);
    if (code != CL_SUCCESS || object)
        return code ? code : driver.clGetMemObjectInfo(object, name, capacity, value, size);
    object = driver.clCreateBuffer(self->realm->context, 0, 1, NULL, &code);
    if (!object)
        return code;
    code = driver.clGetMemObjectInfo(object, name, capacity, value, size);
    (void)driver.clReleaseMemObject(object);
    return code;
}

static cl_int describe(allocation *self, cl_mem_info name, size_t capacity, void *value,
                       size_t *size) {
    if (name == CL_MEM_ASSOCIATED_MEMOBJECT && self->parent)
        return answer(&self->parent->handle, sizeof(cl_mem), capacity, value, size);
    fact known;
    size_t bytes = is_stand_in(self) ? fact_about(self, name, &known) : 0;
    return bytes ? answer(&known, bytes, capacity, value, size)
                 : ask_driver(self, name, capacity, value, size);
}

static cl_int CL_API_CALL get_info(cl_mem handle, cl_mem_info name, size_t capacity, void *value,
                                   size_t *size) {
    lock();
    allocation *self = ledger_find(handle);
    cl_int code = self ? describe(self, name, capacity, value, size)
                       : driver.clGetMemObjectInfo(handle, name, capacity, value, size);
    unlock();
    return code;
}

static bool is_plain_buffer(cl_mem handle) {
    lock();
    const allocation *self = ledger_find(handle);
    bool plain = self && is_stand_in(self);
    unlock();
    return plain;
}

static cl_int CL_API_CALL get_image_info(cl_mem handle, cl_image_info name, size_t capacity,
                                         void *value, size_t *size) {
    if (is_plain_buffer(handle))
        return CL_INVALID_MEM_OBJECT;
    cl_int code = driver.clGetImageInfo(handle, name, capacity, value, size);
    if (code == CL_SUCCESS && name == CL_IMAGE_BUFFER && value && *(cl_mem *)value)
        return get_info(handle, CL_MEM_ASSOCIATED_MEMOBJECT, capacity, value, size);
    return code;
}

static cl_int CL_API_CALL get_pipe_info(cl_mem handle, cl_pipe_info name, size_t capacity,
                                        void *value, size_t *size) {
    return is_plain_buffer(handle) ? CL_INVALID_MEM_OBJECT
                                   : driver.clGetPipeInfo(handle, name, capacity, value, size);
}

static cl_int CL_API_CALL get_gl_object_info(cl_mem handle, cl_gl_object_type *type,
                                             cl_GLuint *name) {
    return is_plain_buffer(handle) ? CL_INVALID_GL_OBJECT
                                   : driver.clGetGLObjectInfo(handle, type, name);
}

static cl_int CL_API_CALL get_gl_texture_info(cl_mem handle, cl_gl_texture_info name,
                                              size_t capacity, void *value, size_t *size) {
    return is_plain_buffer(handle) ? CL_INVALID_GL_OBJECT
                                   : driver.clGetGLTextureInfo(handle, name, capacity, value, size);
}

void objects_install(cl_icd_dispatch *table) {
    table->clRetainMemObject = retain;
    table->clReleaseMemObject = release;
    table->clSetMemObjectDestructorCallback = set_destructor;
    table->clGetMemObjectInfo = get_info;
    table->clGetImageInfo = get_image_info;
    table->clGetPipeInfo = get_pipe_info;
    table->clGetGLObjectInfo = get_gl_object_info;
    table->clGetGLTextureInfo = get_gl_texture_info;
}
