/* Following the program's modules, libraries and kernels, so that a launch leads back to its PTX.
 * Without memory a kernel is merely unknown, and runs whole. */
#include <stdlib.h>

#include "base/files.h"
#include "interpose/cuda/kernels.h"
#include "ptx/ptx.h"

static loaded_image unknown_origin;

static cuda_kernel *kernel_in(const object *self) {
    return (void *)self->state;
}

loaded_image *image_of(const object *program) {
    return program ? (void *)program->state : &unknown_origin;
}

/* ---- Images */

int image_loaded(int code, void *const *handle, const void *image, bool is_library) {
    if (code)
        return code;
    enter();
    object *self = object_publish_new(PROGRAM, *handle);
    if (self) {
        image_of(self)->is_library = is_library;
        if (image && image_keep(image, &image_of(self)->image))
            object_release(self);
    }
    unlock();
    return 0;
}

int file_loaded(int code, void *const *handle, const char *path, bool is_library) {
    text contents = {0};
    bool was_read = !code && file_read_whole(path, MOST_PTX_BYTES, &contents) == SPW_OK;
    code = image_loaded(code, handle, was_read ? text_string(&contents) : NULL, is_library);
    text_free(&contents);
    return code;
}

int library_module_found(int code, void *const *module, void *library) {
    if (code)
        return code;
    enter();
    object *source = object_as(library, PROGRAM), *self = object_as(*module, PROGRAM);
    if ((!self || image_of(self)->library != source) && source &&
        (self = object_publish_new(PROGRAM, *module)) != NULL) {
        image_of(self)->library = source;
        object_hold(source);
    }
    unlock();
    return 0;
}

static void release_kernels(loaded_image *image) {
    while (!LIST_EMPTY(&image->kernels))
        object_release(LIST_FIRST(&image->kernels)->self);
}

void forget_unknown_kernels(void) {
    release_kernels(&unknown_origin);
}

void forget_image(void *handle) {
    enter();
    object *known = object_as(handle, PROGRAM);
    if (known)
        object_release(known);
    forget_unknown_kernels();
    unlock();
}

/* ---- Kernels */

static cuda_kernel *add_kernel(void *handle, object *program, const char *name, bool is_function) {
    char *own_name = strdup(name);
    object *made = own_name ? object_publish_new(KERNEL, handle) : NULL;
    if (!made) {
        free(own_name);
        return NULL;
    }
    cuda_kernel *self = kernel_in(made);
    made->kernel.name = own_name;
    self->self = made;
    self->program = program;
    self->is_function = is_function;
    LIST_INSERT_HEAD(&image_of(program)->kernels, self, link);
    return self;
}

/* Some programs look a kernel up for each launch. */
int kernel_found(int code, void *const *handle, void *source, const char *name, bool is_function) {
    if (code)
        return code;
    enter();
    object *program = object_as(source, name ? PROGRAM : KERNEL);
    if (program && !name) {
        name = program->kernel.name;
        program = kernel_in(program)->program;
    } else if (program && image_of(program)->library) {
        program = image_of(program)->library;
    }
    program = program && !program->has_ended ? program : NULL;
    object *known = object_as(*handle, KERNEL);
    bool is_same = known && name && kernel_in(known)->program == program &&
                   same_string(known->kernel.name, name);
    if (name && !is_same)
        (void)add_kernel(*handle, program, name, is_function);
    else if (known && !is_same)
        object_release(known);
    unlock();
    return 0;
}

cuda_function kernel_function(const cuda_kernel *self) {
    cuda_function function = self->is_function ? self->self->handle : NULL;
    return function || driver.cuKernelGetFunction(&function, self->self->handle) == 0 ? function
                                                                                      : NULL;
}

/* The driver gives a function's name, and refuses that question for a CUkernel. */
static cuda_kernel *adopt_kernel(void *handle) {
    const char *name;
    cuda_function function = handle;
    if (!driver.cuFuncGetName)
        return NULL;
    if (driver.cuFuncGetName(&name, function) &&
        (driver.cuKernelGetFunction(&function, handle) || driver.cuFuncGetName(&name, function)))
        return NULL;
    return add_kernel(handle, NULL, name, function == handle);
}

static bool describe(cuda_kernel *self) {
    cuda_function function = kernel_function(self);
    int threads = 0;
    if (!function || cu.cuFuncGetAttribute(&threads, FUNCTION_MOST_THREADS, function))
        return false;
    self->most_threads = (uint64_t)threads;
    if (!driver.cuFuncGetParamInfo)
        failure_keep(&self->refusal, fail(SPW_ERROR_SOURCE, "drivers before CUDA 12.4 do not tell "
                                                            "a kernel's parameters"));
    self->parameter_count = 0;
    for (parameter_layout next;
         driver.cuFuncGetParamInfo &&
         !driver.cuFuncGetParamInfo(function, self->parameter_count, &next.offset, &next.bytes);)
        if (!APPEND(self->parameters, self->parameter_count, self->parameter_capacity, next))
            return false;
    self->record = kernel_record_named(self->self->kernel.name);
    return self->is_described = self->record != NULL;
}

cuda_kernel *kernel_with_handle(void *handle) {
    const object *known = object_as(handle, KERNEL);
    cuda_kernel *self = known ? kernel_in(known) : handle ? adopt_kernel(handle) : NULL;
    return self && (self->is_described || describe(self)) ? self : NULL;
}

void program_or_kernel_ended(object *self) {
    if (self->kind == PROGRAM) {
        release_kernels(image_of(self));
        image_finish(&image_of(self)->image);
        object_let_go(image_of(self)->library);
    }
    cuda_kernel *kernel = kernel_in(self);
    if (self->kind != KERNEL || !kernel->self)
        return;
    while (!LIST_EMPTY(&kernel->variants))
        variant_destroy(LIST_FIRST(&kernel->variants));
    LIST_REMOVE(kernel, link);
    failure_clear(&kernel->refusal);
    free(kernel->parameters);
}
