/* An OpenCL layer that makes a healthy device small, late-failing, faulty or slow, and counts what
 * really reaches it.
 *
 *     OPENCL_LAYERS=build/lib/libspillway_faults.so SPILLWAY_FAULTS=gives=1048576,late=1 \
 *     SPILLWAY_FAULTS_COUNTS=counts.json spillway run ...
 */
#ifndef SPILLWAY_FAULTS_H
#define SPILLWAY_FAULTS_H

#include "interpose/opencl/opencl.h"

/* The keys of SPILLWAY_FAULTS. Zero leaves the device as it is. Commands are counted from 1. */
#define FAULT_SETTINGS(X)                                                                          \
    X(claims)         /* bytes of global memory that it reports */                                 \
    X(claims_block)   /* the largest block that it reports, and enforces */                        \
    X(gives)          /* bytes that it really has */                                               \
    X(gives_block)    /* the largest block that it really has */                                   \
    X(late)           /* a buffer takes its memory, or fails, at its first use */                  \
    X(shrinks_after)  /* once this many kernels are queued, ... */                                 \
    X(shrinks_to)     /* ... it gives only this many bytes */                                      \
    X(starved_kernel) /* this kernel is refused for lack of memory */                              \
    X(bad_kernel)     /* this kernel fails */                                                      \
    X(bad_read)       /* likewise */                                                               \
    X(bad_write)      /* likewise */                                                               \
    X(fails_quietly)  /* a bad command is accepted and does nothing; only its event tells */       \
    X(kernel_ms)      /* each kernel takes this much longer to queue */                            \
    X(marker_ms)      /* the first marker is queued this much later */                             \
    X(resident)       /* buffers past this many bytes are spilled, ... */                          \
    X(spill_ms)       /* ... and a kernel takes this much longer for each that it uses */          \
    X(evicts)         /* the longest unused buffers are spilled instead, until their next use */   \
    X(flips_at)       /* after each kernel that can see this byte of memory, a bit of it flips */  \
    X(wraps_at)       /* buffers past this many bytes share the memory of earlier ones */          \
    X(crashes)        /* a kernel ends the process */                                              \
    X(only_device)    /* disguises, and kernels' counts and ills, are this device's alone */       \
    X(most_quoted)    /* a longer source that quotes macros has too much constant data */          \
    X(narrow)         /* its pointers have 32 bits */                                              \
    X(damages)        /* every write that does not block arrives a byte too far on */              \
    X(tells_polls)    /* it prints a line when it is asked about a command that is not over */     \
    X(pci_query)      /* the one way in which it tells its PCI address, which is 0002:81:1b */     \
    X(nvidia)         /* NVIDIA's vendor number; only clCreateBufferNV gives host memory */        \
    X(discrete)       /* it is a GPU with memory of its own, ... */                                \
    X(pinning)        /* ... whose driver treats buffers over host memory as this vendor's does */

/* NVIDIA's driver pins such a buffer, and gives it device memory when it is used or mapped. AMD's
 * copies fast only from a buffer that is mapped. Intel's gives it device memory at once. */
enum {
    LIKE_NVIDIA,
    LIKE_AMD,
    LIKE_INTEL
};

enum {
    PCI_KHRONOS = 1,
    PCI_NVIDIA,
    PCI_AMD
};

/* The keys of the JSON file that SPILLWAY_FAULTS_COUNTS names. */
#define FAULT_COUNTS(X)                                                                            \
    X(held_bytes)                                                                                  \
    X(peak_bytes)                                                                                  \
    X(largest_block)                                                                               \
    X(refusals)                                                                                    \
    X(bytes_written)                                                                               \
    X(bytes_read)                                                                                  \
    X(kernels)                                                                                     \
    X(reads)                                                                                       \
    X(writes)                                                                                      \
    X(source_builds)                                                                               \
    X(pins)                                                                                        \
    X(pin_uses)     /* NVIDIA gives a pin device memory as soon as a command uses it */            \
    X(pinned_bytes) /* that were written or read on the driver's fast path */                      \
    X(mappings)     /* of pins, that are open */                                                   \
    X(faults)

#define FAULT_FIELD(name) uint64_t name;
typedef struct fault_settings {
    FAULT_SETTINGS(FAULT_FIELD)
} fault_settings;

typedef struct fault_counts {
    FAULT_COUNTS(FAULT_FIELD)
} fault_counts;

extern fault_settings settings;
extern fault_counts counts;

/* Guards the counts and the layer's tables. Unlocking brings the file up to date, so that it is
 * right however the process ends. */
void state_lock(void);
void state_unlock(void);

/* Devices are numbered from 1, in the order in which they are first asked about. */
bool device_is_afflicted(cl_device_id device);

/* Puts the functions for buffers, kernels and commands into the table. */
void commands_install(cl_icd_dispatch *table);

#endif
