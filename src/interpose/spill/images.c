/* Creating images, pipes and objects shared with graphics. None of them can move. */
#include "base/sizes.h"
#include "interpose/sites.h"
#include "interpose/spill/commands.h"
#include "interpose/spill/install.h"
#include "interpose/spill/objects.h"
#include "interpose/spill/room.h"

typedef struct image_request {
    cl_context context;
    const cl_mem_properties *properties;
    cl_mem_flags flags;
    const cl_image_format *format;
    const cl_image_desc *shape;
    void *host;
    cl_mem made;
} image_request;

static cl_int ask_driver(image_request *request, const cl_image_desc *shape) {
    cl_int code;
    request->made = request->properties
                        ? driver.clCreateImageWithProperties(request->context, request->properties,
                                                             request->flags, request->format, shape,
                                                             request->host, &code)
                        : driver.clCreateImage(request->context, request->flags, request->format,
                                               shape, request->host, &code);
    return code;
}

/* The buffer stays where it is for as long as the image lives. */
static void enter_image_of_buffer(command *call) {
    const image_request *request = call->user;
    allocation *parent = call->uses[0].what, *self = NULL;
    if (!parent || !parent->record)
        return;
    call->code = ledger_draft(request->context, parent->bytes, &self);
    if (call->code == CL_SUCCESS)
        call->code = ledger_enter_view(self, request->made, parent);
    if (call->code == CL_SUCCESS) {
        parent->root->storage.fixed_views++;
        ledger_note_anchor(parent->root);
        return;
    }
    (void)driver.clReleaseMemObject(request->made);
    if (self)
        ledger_strike(self);
}

static cl_int create_from_buffer(image_request *request) {
    cl_image_desc shape = *request->shape;
    command call = {.uses = &(use){.handle = shape.buffer},
                    .count = 1,
                    .wants_device = true,
                    .succeeded = enter_image_of_buffer,
                    .user = request};
    while (command_attempt(&call)) {
        shape.buffer = call.uses[0].object;
        call.code = ask_driver(request, &shape);
    }
    return call.code;
}

/* A byte a pixel. The true size is known once the image exists, and refusals make up the rest. */
static uint64_t least_bytes(const cl_image_desc *shape) {
    cl_mem_object_type type = shape->image_type;
    bool is_array = type == CL_MEM_OBJECT_IMAGE1D_ARRAY || type == CL_MEM_OBJECT_IMAGE2D_ARRAY;
    bool is_flat = type == CL_MEM_OBJECT_IMAGE1D || type == CL_MEM_OBJECT_IMAGE1D_ARRAY;
    uint64_t planes = type == CL_MEM_OBJECT_IMAGE3D ? shape->image_depth
                      : is_array                    ? shape->image_array_size
                                                    : 1;
    return multiply_or_max(multiply_or_max(shape->image_width, planes),
                           is_flat ? 1 : shape->image_height);
}

static cl_int retry_with_room(image_request *request, realm *owner, record_id site) {
    claim room = {.memory = owner->pool, .bytes = max_u64(least_bytes(request->shape), 1)};
    while (claim_attempt(&room))
        room.code = ask_driver(request, request->shape);
    if (is_shortage(room.code))
        ledger_note_shortage(room.memory, room.bytes, site);
    return room.code;
}

static cl_int create_with_storage(image_request *request) {
    cl_int code = ask_driver(request, request->shape);
    if (is_shortage(code) && request->shape) {
        record_id site = site_here();
        realm *owner;
        lock();
        if (realm_acquire(request->context, &owner) == CL_SUCCESS) {
            code = retry_with_room(request, owner, site);
            realm_release(owner);
        }
        unlock();
    }
    (void)adopt(request->made, PIN_IMAGE);
    return code;
}

static cl_mem CL_API_CALL create_image_with(cl_context context, const cl_mem_properties *properties,
                                            cl_mem_flags flags, const cl_image_format *format,
                                            const cl_image_desc *shape, void *host,
                                            cl_int *code_out) {
    image_request request = {context, properties, flags, format, shape, host, NULL};
    cl_int code =
        shape && shape->buffer ? create_from_buffer(&request) : create_with_storage(&request);
    return created(request.made, code, code_out);
}

static cl_mem CL_API_CALL create_image(cl_context context, cl_mem_flags flags,
                                       const cl_image_format *format, const cl_image_desc *shape,
                                       void *host, cl_int *code) {
    return create_image_with(context, NULL, flags, format, shape, host, code);
}

static cl_mem CL_API_CALL create_2d(cl_context context, cl_mem_flags flags,
                                    const cl_image_format *format, size_t width, size_t height,
                                    size_t pitch, void *host, cl_int *code) {
    return adopt(driver.clCreateImage2D(context, flags, format, width, height, pitch, host, code),
                 PIN_IMAGE);
}

static cl_mem CL_API_CALL create_3d(cl_context context, cl_mem_flags flags,
                                    const cl_image_format *format, size_t width, size_t height,
                                    size_t depth, size_t row_pitch, size_t slice_pitch, void *host,
                                    cl_int *code) {
    return adopt(driver.clCreateImage3D(context, flags, format, width, height, depth, row_pitch,
                                        slice_pitch, host, code),
                 PIN_IMAGE);
}

static cl_mem CL_API_CALL create_pipe(cl_context context, cl_mem_flags flags, cl_uint packet_bytes,
                                      cl_uint packets, const cl_pipe_properties *properties,
                                      cl_int *code) {
    return adopt(driver.clCreatePipe(context, flags, packet_bytes, packets, properties, code),
                 PIN_PIPE);
}

static cl_mem CL_API_CALL from_gl_buffer(cl_context context, cl_mem_flags flags, cl_GLuint name,
                                         cl_int *code) {
    return adopt(driver.clCreateFromGLBuffer(context, flags, name, code), PIN_GRAPHICS);
}

static cl_mem CL_API_CALL from_gl_renderbuffer(cl_context context, cl_mem_flags flags,
                                               cl_GLuint name, cl_int *code) {
    return adopt(driver.clCreateFromGLRenderbuffer(context, flags, name, code), PIN_GRAPHICS);
}

#define FROM_GL_TEXTURE(function, entry)                                                           \
    static cl_mem CL_API_CALL function(cl_context context, cl_mem_flags flags, cl_GLenum target,   \
                                       cl_GLint level, cl_GLuint name, cl_int *code) {             \
        return adopt(driver.entry(context, flags, target, level, name, code), PIN_GRAPHICS);       \
    }

FROM_GL_TEXTURE(from_gl_texture, clCreateFromGLTexture)
FROM_GL_TEXTURE(from_gl_texture_2d, clCreateFromGLTexture2D)
FROM_GL_TEXTURE(from_gl_texture_3d, clCreateFromGLTexture3D)

static cl_mem CL_API_CALL from_egl_image(cl_context context, CLeglDisplayKHR display,
                                         CLeglImageKHR image, cl_mem_flags flags,
                                         const cl_egl_image_properties_khr *properties,
                                         cl_int *code) {
    return adopt(driver.clCreateFromEGLImageKHR(context, display, image, flags, properties, code),
                 PIN_GRAPHICS);
}

void images_install(cl_icd_dispatch *table) {
    table->clCreateImage = create_image;
    table->clCreateImageWithProperties = create_image_with;
    table->clCreateImage2D = create_2d;
    table->clCreateImage3D = create_3d;
    table->clCreatePipe = create_pipe;
    table->clCreateFromGLBuffer = from_gl_buffer;
    table->clCreateFromGLRenderbuffer = from_gl_renderbuffer;
    table->clCreateFromGLTexture = from_gl_texture;
    table->clCreateFromGLTexture2D = from_gl_texture_2d;
    table->clCreateFromGLTexture3D = from_gl_texture_3d;
    table->clCreateFromEGLImageKHR = from_egl_image;
}
