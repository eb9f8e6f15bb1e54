/* An ordinary program on CUDA's driver interface, which checks its own results:
 *
 *     cuda_client SCENARIO [NUMBER ...]
 *
 * It loads kernels.cu from three images in the current folder: kernels.ptx, kernels.fatbin and
 * kernels.cubin. A failed call or a wrong value ends it with a message and status 1. */
#ifndef SPILLWAY_TESTS_CUDA_CLIENT_H
#define SPILLWAY_TESTS_CUDA_CLIENT_H

#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "support/cuda/api.h"

#define COUNT_OF(array) (sizeof(array) / sizeof *(array))

typedef struct driver_calls {
#define PLAIN(name, version, ...) int (*(name))(__VA_ARGS__);
#define TWINS(name, version, twin, ...) PLAIN(name, version, __VA_ARGS__)
    PLAIN_CALLS(PLAIN)
    STREAM_CALLS(TWINS)
#undef PLAIN
#undef TWINS
} driver_calls;

extern driver_calls cu;
/* Fills `cu`. The program is built once with linked.c and once with opened.c. */
void find_driver(void);

_Noreturn void die(const char *format, ...) __attribute__((format(printf, 1, 2)));
void require_code(int code, int expected, const char *call, const char *file, int line);
#define EXPECT(expected, call) require_code(call, expected, #call, __FILE__, __LINE__)
#define CHECK(call) EXPECT(0, call)
#define REQUIRE(condition)                                                                         \
    ((condition) ? (void)0 : die("%s:%d: %s is false", __FILE__, __LINE__, #condition))

typedef struct scenario {
    const char *name;
    void (*run)(void);
} scenario;

/* The list ends with an empty scenario. */
extern const scenario scenarios[];
/* The numbers of the command line, and then zeros. */
extern size_t numbers[];
/* Of the driver's virtual memory. All sizes are counted in it, so that they suit any card. */
extern size_t granule;

/* Makes the first card's primary context current. */
void enter_context(void);

/* The fat binary is loaded as a library, and the others as modules. */
typedef enum image_kind {
    IMAGE_PTX,
    IMAGE_FAT,
    IMAGE_MACHINE_CODE,
    IMAGE_KINDS
} image_kind;

typedef struct image {
    image_kind kind;
    module *handle;
} image;

image image_load(image_kind kind);
void image_unload(image self);
function *image_kernel(image self, const char *name);
void *image_variable(image self, const char *name);

/* A launch with a thread for each item. */
launch_config line_of(size_t items, unsigned block, stream *queue);
int launch(function *kernel, launch_config shape, void **arguments);

void *host_allocate(size_t bytes);
void require_same(const void *found, const void *expected, size_t bytes, const char *what);
uint64_t hash_of(uint64_t hash, const void *bytes, size_t count);

void run_shuffle(void);

#endif
