/* The program's modules and kernels, and their launches. */
#ifndef SPW_INTERPOSE_CUDA_KERNELS_H
#define SPW_INTERPOSE_CUDA_KERNELS_H

#include "binary/image.h"
#include "binary/kernel.h"
#include "interpose/cuda/allocations.h"

/* The state of a PROGRAM, which is a module or a library. */
typedef struct loaded_image {
    kept_image image;
    bool is_library;
    object *library; /* of a module that only shows a library in one context */
    LIST_HEAD(, cuda_kernel) kernels;
} loaded_image;

typedef struct parameter_layout {
    size_t offset, bytes;
} parameter_layout;

/* The state of a KERNEL. */
typedef struct cuda_kernel {
    object *self;
    object *program;  /* NULL if the stand-in did not see where the kernel came from */
    bool is_function; /* a CUfunction; a CUkernel serves all contexts, but answers no queries */
    /* These are set at the first launch. */
    bool is_described;
    kernel_record *record;
    uint64_t most_threads; /* in a block */
    parameter_layout *parameters;
    size_t parameter_count, parameter_capacity;

    void *narrower;  /* the handle of a copy with fewer registers, or NULL */
    failure refusal; /* why no launch can stream */
    LIST_HEAD(, kernel_variant) variants;
    LIST_ENTRY(cuda_kernel) link;
} cuda_kernel;

enum {
    MOST_POINTERS = 256
};

/* A launch, with the words of its arguments that point into allocations. */
typedef struct cuda_launch {
    cuda_kernel *kernel;
    const cuda_launch_shape *shape;
    cuda_stream stream; /* never null */
    void **parameters;
    const char *packed; /* all arguments in one buffer, if `parameters` is NULL */
    size_t pointer_count, used_count;
    bool is_cooperative, has_more_pointers;
    pointer_place places[MOST_POINTERS];
    cuda_allocation *targets[MOST_POINTERS];
    cuda_allocation *used[MOST_POINTERS]; /* each target once */
} cuda_launch;

static inline const char *argument_at(const cuda_launch *self, size_t index) {
    return self->parameters ? self->parameters[index]
                            : self->packed + self->kernel->parameters[index].offset;
}

static inline cuda_pointer pointer_at(const cuda_launch *self, pointer_place place) {
    cuda_pointer word;
    memcpy(&word, argument_at(self, place.parameter) + place.offset, sizeof word);
    return word;
}

/* ---- modules.c. Each of the first four wraps the driver's answer, and returns `code`. */

int image_loaded(int code, void *const *handle, const void *image, bool is_library);
int file_loaded(int code, void *const *handle, const char *path, bool is_library);
int library_module_found(int code, void *const *module, void *library);
/* `source` is the handle of a module, a library or a CUkernel. `name` is NULL for the last. */
int kernel_found(int code, void *const *handle, void *source, const char *name, bool is_function);
/* Call this before the driver unloads the image. */
void forget_image(void *handle);

/* For NULL it gives an image without PTX, which lists the kernels of unknown origin. */
loaded_image *image_of(const object *program);
/* Gives a described kernel, which is entered if it is unknown. NULL if the handle is invalid. */
cuda_kernel *kernel_with_handle(void *handle);
/* The CUfunction in the current context, or NULL. */
cuda_function kernel_function(const cuda_kernel *self);
/* The driver may give the handles of kernels of unknown origin to others from now on. */
void forget_unknown_kernels(void);
/* The tracker's hook for an object that has ended. */
void program_or_kernel_ended(object *self);

/* ---- recompiling.c: making up for what PTX loses against the machine code that CuPy would load */

/* Wraps the driver's answer to cuModuleLoadData. */
int module_loaded(int code, int (*real)(void **, const void *), void **module, const void *image);
/* The most registers that a thread may have in a block of this size, or 0 for any number. */
unsigned registers_for_block(uint64_t threads);
/* A copy of a kernel from PTX text, for a block that the kernel itself has too many registers for.
 * It gives the kernel itself if there can be no such copy. */
cuda_kernel *narrow_kernel(cuda_kernel *self, const cuda_launch_shape *shape);

/* ---- variants.c: a kernel as the engine has it, for one context and one set of pointers */

typedef struct kernel_variant {
    tracked_context *context;
    failure refusal;
    spw_kernel *described;
    object *call; /* has the arguments of the latest launch, as a streamer wants them */
    uint64_t variables_read_at; /* one more than `work.given` at that time */
    LIST_ENTRY(kernel_variant) in_kernel, in_context;
    size_t pointer_count;
    pointer_place places[];
} kernel_variant;

/* Fails, with the reason as its message, if the kernel cannot be analysed or run in tiles. */
MUST_CHECK spw_status variant_for(tracked_context *context, const cuda_launch *launch,
                                  kernel_variant **result);
/* Gives `call` the launch's arguments, and the present values of the kernel's variables. */
MUST_CHECK spw_status variant_bind(kernel_variant *self, const cuda_launch *launch);
void variant_destroy(kernel_variant *self);

/* ---- launches.c */

/* It may replace the kernel's handle. */
int admit_launch(void **kernel, const cuda_launch_shape *shape, cuda_stream null_stream,
                 void **parameters, void **extra, bool is_cooperative);

#endif
