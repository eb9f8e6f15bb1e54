/* A test double of the CUDA driver, built as lib/cuda-double/libcuda.so.1. It is no GPU: it keeps
 * "device" memory on the host, and interprets PTX. In machine code, and in the images of the NVRTC
 * double, it finds only the kernels of kernels.cu, which it knows by name.
 *
 *     LD_LIBRARY_PATH=build/lib/cuda-double SPILLWAY_CUDA_DOUBLE=memory=1048576,driver=12040 \
 *     spillway run tests/devices/cuda/kernels.cu:advance ...
 *
 * The rules of registration, and the codes with which bad arguments are refused, are those of
 * driver 580. A command runs as late as the rules allow, so a missing wait gives a wrong result. */
#ifndef SPILLWAY_CUDA_DOUBLE_H
#define SPILLWAY_CUDA_DOUBLE_H

#include <stdint.h>

/* The tests and the benchmarks know the double by this name, and never take it for a GPU. */
#define DOUBLE_NAME "CUDA test double"

/* The keys of SPILLWAY_CUDA_DOUBLE, with their defaults. Calls and commands are counted from 1. */
#define DOUBLE_SETTINGS(X)                                                                         \
    X(cards, 1)                                                                                    \
    X(driver, 13000)            /* 1000 * major + 10 * minor */                                    \
    X(architecture, 90)         /* of the first card, as 10 * major + minor */                     \
    X(later_architecture, 90)   /* of the other cards */                                           \
    X(newest_ptx, 999)          /* the last PTX version that loads, as 10 * major + minor */       \
    X(start_error, 0)           /* what cuInit returns */                                          \
    X(memory, 1 << 30)          /* bytes that the cards have, all together */                      \
    X(unavailable, 0)           /* bytes of those that are reported free, and yet never given */   \
    X(most_registered, 1 << 30) /* bytes in one registration */                                    \
    X(granule, 2 << 20)         /* of the virtual memory calls; a multiple of the page */          \
    X(maps_memory, 1)           /* whether it has the virtual memory calls */                      \
    X(host_backing, 1)          /* whether those take host locations */                            \
    X(host_memory, 1 << 30)     /* bytes that they can create on the host */                       \
    X(refuses_pitches, 0)       /* every 2-D copy is an invalid value */                           \
    X(bad_call, 0)              /* this call is refused, of those that do not free anything */     \
    X(bad_command, 0)           /* this command is accepted, and then ruins the context */

typedef struct double_settings {
#define DOUBLE_FIELD(name, initial) uint64_t name;
    DOUBLE_SETTINGS(DOUBLE_FIELD)
#undef DOUBLE_FIELD
} double_settings;

/* A process appends these, as a line of JSON, to the file that SPILLWAY_CUDA_DOUBLE_COUNTS names.
 */
#define DOUBLE_COUNTS(X)                                                                           \
    /* What is held now. */                                                                        \
    X(objects) /* allocations, registrations, streams, events, modules and contexts */             \
    X(pushed_contexts)                                                                             \
    X(device_bytes)                                                                                \
    X(registered_bytes)                                                                            \
    X(host_backed_bytes)                                                                           \
    /* What has happened. */                                                                       \
    X(peak_device_bytes)                                                                           \
    X(peak_host_backed_bytes)                                                                      \
    X(refused_allocations)                                                                         \
    X(calls)                                                                                       \
    X(commands)                                                                                    \
    X(launches)                                                                                    \
    X(registrations)                                                                               \
    X(bytes_up)                                                                                    \
    X(bytes_down)                                                                                  \
    X(pageable_bytes)                                                                              \
    X(kernel_device_bytes) /* that interpreted kernels loaded and stored in device memory */       \
    X(kernel_host_bytes)   /* and in host memory */

typedef struct double_counts {
#define DOUBLE_FIELD(name) uint64_t name;
    DOUBLE_COUNTS(DOUBLE_FIELD)
#undef DOUBLE_FIELD
} double_counts;

/* For tests that link the double, while no call is running. */
extern double_settings settings __asm__("cuda_double_settings");
extern double_counts counts __asm__("cuda_double_counts");
/* Restores the default settings, and clears the counts of what has happened. */
void cuda_double_reset(void);

/* The images of the NVRTC double start with this, their version, and whether they are PTX. That
 * line is a comment in PTX. */
#define DOUBLE_IMAGE "// NVRTC test double"
/* PTX behind this prefix runs, although the image looks like machine code to everybody else. */
#define DOUBLE_MACHINE_CODE "\177ELF\n"

#endif
