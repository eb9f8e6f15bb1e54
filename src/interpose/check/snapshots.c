/* Reading a launch's inputs from the device, as they are when it starts. */
#include "base/sizes.h"
#include "interpose/check/capturing.h"
#include "interpose/check/memory.h"
#include "interpose/guard.h"

#define HIDDEN_FROM_HOST (CL_MEM_HOST_NO_ACCESS | CL_MEM_HOST_WRITE_ONLY)

static cl_int read_through_copy(cl_command_queue queue, const object *buffer, void *to) {
    cl_int code = CL_INVALID_CONTEXT;
    size_t bytes = buffer->memory.bytes;
    cl_mem copy = buffer->context
                      ? driver.clCreateBuffer(buffer->context->handle, 0, bytes, NULL, &code)
                      : NULL;
    if (!copy)
        return code;
    cl_event copied;
    code = driver.clEnqueueCopyBuffer(queue, buffer->handle, copy, 0, 0, bytes, 0, NULL, &copied);
    if (code == CL_SUCCESS) {
        code = driver.clEnqueueReadBuffer(queue, copy, CL_TRUE, 0, bytes, to, 1, &copied, NULL);
        (void)driver.clReleaseEvent(copied);
    }
    (void)driver.clReleaseMemObject(copy);
    return code;
}

static cl_int read_buffer(cl_command_queue queue, const object *buffer, void *to) {
    size_t bytes = buffer->memory.bytes;
    if (buffer->kind == SVM)
        return driver.clEnqueueSVMMemcpy(queue, CL_TRUE, to, buffer->handle, bytes, 0, NULL, NULL);
    if (buffer->memory.flags & HIDDEN_FROM_HOST)
        return read_through_copy(queue, buffer, to);
    return driver.clEnqueueReadBuffer(queue, buffer->handle, CL_TRUE, 0, bytes, to, 0, NULL, NULL);
}

static size_t image_size(cl_mem image, cl_image_info name) {
    size_t size = 0;
    (void)driver.clGetImageInfo(image, name, sizeof size, &size, NULL);
    return size;
}

static cl_int read_image(cl_command_queue queue, const object *image, captured_argument *out,
                         void *to) {
    cl_image_format format;
    cl_mem handle = image->handle;
    cl_int code = driver.clGetImageInfo(handle, CL_IMAGE_FORMAT, sizeof format, &format, NULL);
    if (code != CL_SUCCESS)
        return code;
    struct captured_image *facts = &out->image;
    *facts = (struct captured_image){image->memory.type,
                                     format.image_channel_order,
                                     format.image_channel_data_type,
                                     image_size(handle, CL_IMAGE_WIDTH),
                                     image_size(handle, CL_IMAGE_HEIGHT),
                                     image_size(handle, CL_IMAGE_DEPTH),
                                     image_size(handle, CL_IMAGE_ARRAY_SIZE)};
    size_t origin[3] = {0},
           region[3] = {facts->width, max_u64(facts->height, 1), max_u64(facts->depth, 1)};
    if (facts->type == CL_MEM_OBJECT_IMAGE1D_ARRAY || facts->type == CL_MEM_OBJECT_IMAGE2D_ARRAY)
        region[facts->type == CL_MEM_OBJECT_IMAGE1D_ARRAY ? 1 : 2] = facts->layers;
    uint64_t pixels = multiply_or_max(region[0], multiply_or_max(region[1], region[2]));
    if (multiply_or_max(pixels, image_size(handle, CL_IMAGE_ELEMENT_SIZE)) > out->bytes)
        return CL_INVALID_IMAGE_SIZE;
    return driver.clEnqueueReadImage(queue, handle, CL_TRUE, origin, region, 0, 0, to, 0, NULL,
                                     NULL);
}

static cl_int read_sampler(cl_sampler sampler, struct captured_sampler *out) {
    cl_int code = driver.clGetSamplerInfo(sampler, CL_SAMPLER_NORMALIZED_COORDS,
                                          sizeof out->normalised, &out->normalised, NULL);
    if (code == CL_SUCCESS)
        code = driver.clGetSamplerInfo(sampler, CL_SAMPLER_ADDRESSING_MODE, sizeof out->addressing,
                                       &out->addressing, NULL);
    return code ? code
                : driver.clGetSamplerInfo(sampler, CL_SAMPLER_FILTER_MODE, sizeof out->filter,
                                          &out->filter, NULL);
}

static cl_int read_argument(cl_command_queue queue, const argument *given, captured_argument *out,
                            void *to) {
    if (out->kind == CAPTURED_VALUE)
        memcpy(to, given->value, out->bytes);
    else if (out->kind == CAPTURED_SAMPLER)
        return read_sampler(given->object->handle, &out->sampler);
    else if (out->kind == CAPTURED_IMAGE)
        return read_image(queue, given->object, out, to);
    else if (out->kind == CAPTURED_BUFFER && out->written.count > 0)
        return read_buffer(queue, given->object, to);
    return CL_SUCCESS;
}

/* Such addresses would mean nothing in the replay. */
static bool holds_shared_pointers(const void *contents, uint64_t bytes) {
    void *const *words = contents;
    bool found = false;
    lock();
    for (size_t i = 0; !found && i < bytes / sizeof *words; i++)
        found = words[i] && svm_holding(words[i]);
    unlock();
    return found;
}

const char *snapshot_arguments(const launch *self, capture *into) {
    const char *unreadable = "not replayed: its inputs could not be read from the device";
    if (self->wait_count && driver.clWaitForEvents(self->wait_count, self->waits) != CL_SUCCESS)
        return unreadable;
    for (cl_uint i = 0; i < self->kernel->count; i++) {
        const argument *given = &self->kernel->arguments[i];
        captured_argument *out = &into->arguments[i];
        void *contents = (char *)into + out->at;
        if (read_argument(self->queue, given, out, contents) != CL_SUCCESS)
            return unreadable;
        if (out->kind == CAPTURED_BUFFER && given->object->kind == SVM &&
            holds_shared_pointers(contents, out->bytes))
            return "not replayed: it follows pointers in shared memory";
    }
    return NULL;
}
