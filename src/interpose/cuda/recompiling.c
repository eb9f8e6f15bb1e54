/* `exec` has CuPy compile its kernels to PTX, which the driver then compiles. A program that runs
 * with NVRTC's own machine code must not fail for that. */
#include <stdlib.h>

#include "interpose/cuda/kernels.h"
#include "ptx/ptx.h"

enum {
    BLOCK_REGISTERS = 65536,
    MOST_THREAD_REGISTERS = 255,
    MOST_BLOCK_THREADS = 1024,
    /* Registers are given out in eights, and to four warps at a time. */
    REGISTER_STEP = 8,
    THREAD_STEP = 128,
    COMPILE_MOST_REGISTERS = 0
};

/* ---- Versions */

/* A driver refuses the PTX if NVRTC is a few minor versions ahead of
 * it. Such PTX seldom uses anything new, and if it does, the driver refuses it under an older
 * number too. */
static int load_as_older_ptx(int (*real)(void **, const void *), void **module, char *ptx) {
    char *version = strstr(ptx, "\n.version "), *minor = version ? strchr(version + 2, '.') : NULL;
    int code = CUDA_UNSUPPORTED_PTX_VERSION;
    while (code == CUDA_UNSUPPORTED_PTX_VERSION && minor && minor[1] > '0' && minor[1] <= '9') {
        minor[1]--;
        code = real(module, ptx);
    }
    return code ? CUDA_UNSUPPORTED_PTX_VERSION : image_loaded(0, module, ptx, false);
}

int module_loaded(int code, int (*real)(void **, const void *), void **module, const void *image) {
    if (code != CUDA_UNSUPPORTED_PTX_VERSION || !starts_with(image, "//"))
        return image_loaded(code, module, image, false);
    char *copy = strdup(image);
    code = copy ? load_as_older_ptx(real, module, copy) : code;
    free(copy);
    return code;
}

/* ---- Registers. The PTX lacks CuPy's --maxrregcount, without which a large block may not fit. */

unsigned registers_for_block(uint64_t threads) {
    uint64_t registers =
        round_down(BLOCK_REGISTERS / round_up(max_u64(threads, 1), THREAD_STEP), REGISTER_STEP);
    return registers < MOST_THREAD_REGISTERS ? (unsigned)registers : 0;
}

/* A second module would have variables of its own. Those of the compiler never change. */
static bool has_own_variables(const text *ptx) {
    ptx_module module;
    bool has_any = ptx_read_declarations(text_string(ptx), ptx->length, &module) != SPW_OK;
    for (size_t i = 0; !has_any && i < module.variable_count; i++) {
        const ptx_variable *each = &module.variables[i];
        has_any = (each->space == PTX_SPACE_GLOBAL || each->space == PTX_SPACE_CONST) &&
                  !starts_with(each->name.start, "$") && !starts_with(each->name.start, "__");
    }
    ptx_finish(&module);
    return has_any;
}

/* The module lives as long as its context. The copy takes any block, so one is enough. */
static void *load_narrower(const cuda_kernel *self) {
    const text *ptx = &image_of(self->program)->image.copy;
    const char *name = self->self->kernel.name;
    int option = COMPILE_MOST_REGISTERS;
    void *registers = as_pointer(registers_for_block(MOST_BLOCK_THREADS)), *module;
    cuda_function function;
    if (!self->is_function || !starts_with(text_string(ptx), "//") || has_own_variables(ptx) ||
        !driver.cuModuleLoadDataEx ||
        image_loaded(driver.cuModuleLoadDataEx(&module, ptx->bytes, 1, &option, &registers),
                     &module, ptx->bytes, false) ||
        cu.cuModuleGetFunction(&function, module, name))
        return NULL;
    void *handle = function;
    return kernel_found(0, &handle, module, name, true) ? NULL : handle;
}

cuda_kernel *narrow_kernel(cuda_kernel *self, const cuda_launch_shape *shape) {
    if (!self->narrower && block_threads(shape) <= MOST_BLOCK_THREADS)
        self->narrower = load_narrower(self);
    cuda_kernel *copy = kernel_with_handle(self->narrower);
    int shared = 0;
    return copy &&
                   !cu.cuFuncGetAttribute(&shared, FUNCTION_MOST_DYNAMIC_SHARED,
                                          self->self->handle) &&
                   !cu.cuFuncSetAttribute(self->narrower, FUNCTION_MOST_DYNAMIC_SHARED, shared)
               ? copy
               : self;
}
