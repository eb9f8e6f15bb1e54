/* Modules, their kernels, and launches, as the files of the driver's double share them. */
#ifndef SPILLWAY_CUDA_MODULES_H
#define SPILLWAY_CUDA_MODULES_H

#include "driver.h"
#include "ptx/ptx.h"

enum {
    MOST_THREADS = 1024,
    NAMED_KERNELS = 3
};

typedef struct launch {
    const function *function;
    unsigned grid[3], block[3], shared_bytes;
    char arguments[];
} launch;

typedef struct parameter {
    size_t offset, bytes;
} parameter;

struct function {
    /* A library's kernel is a handle of its own, which has only this field. */
    function *of_kernel;
    module *module;
    const char *name;
    const parameter *parameters;
    size_t parameter_count;
    int most_threads, most_shared_bytes;
    /* Returns false on an illegal address. NULL if the function cannot be launched. */
    bool (*run)(const launch *self);
};

struct module {
    char *text; /* NULL if the image has no PTX */
    ptx_module ptx;
    int architecture;
    /* One for each of the PTX's functions, or for each named kernel and one for all other names. */
    function *functions, *kernels;
    size_t function_count;
    struct step *steps; /* one for each instruction */
    /* For each variable, its address in its own space. A thread has one place for each register,
     * parameter and local variable of the module, so no function may recurse. */
    uint64_t *addresses;
    size_t *first_registers; /* of each function */
    size_t register_count, private_bytes, shared_bytes;
    unsigned tile[2]; /* the one variable of the named kernels */
};

void named_kernel_describe(size_t index, function *described);
struct step *steps_decode(const ptx_module *ptx);
bool interpret(const launch *self);

#endif
