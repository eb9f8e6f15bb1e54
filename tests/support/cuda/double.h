/* A test double of the CUDA driver, built as lib/cuda-double/libcuda.so.1. It is no GPU: it keeps
 * "device" memory on the host, and runs only the kernels of kernels.cu, which it knows by name.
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
    X(start_error, 0)           /* what cuInit returns */                                          \
    X(memory, 1 << 30)          /* bytes that the cards have, all together */                      \
    X(unavailable, 0)           /* bytes of those that are reported free, and yet never given */   \
    X(most_registered, 1 << 30) /* bytes in one registration */                                    \
    X(refuses_pitches, 0)       /* every 2-D copy is an invalid value */                           \
    X(bad_call, 0)              /* this call is refused, of those that do not free anything */     \
    X(bad_command, 0)           /* this command is accepted, and then ruins the context */

typedef struct double_settings {
#define DOUBLE_FIELD(name, initial) uint64_t name;
    DOUBLE_SETTINGS(DOUBLE_FIELD)
#undef DOUBLE_FIELD
} double_settings;

typedef struct double_counts {
    /* What is held now. */
    uint64_t objects; /* allocations, registrations, streams, events, modules and contexts */
    uint64_t pushed_contexts, device_bytes, registered_bytes;
    /* What has happened. */
    uint64_t peak_device_bytes, refused_allocations, calls, commands, registrations;
    uint64_t bytes_up, bytes_down, pageable_bytes;
} double_counts;

/* For tests that link the double, while no call is running. */
extern double_settings settings __asm__("cuda_double_settings");
extern double_counts counts __asm__("cuda_double_counts");
/* Restores the default settings, and clears the counts of what has happened. */
void cuda_double_reset(void);

/* The images of the NVRTC double start with this, their version, and whether they are PTX. That
 * line is a comment in PTX. */
#define DOUBLE_IMAGE "// NVRTC test double"

#endif
