/* SPW_AT and SPW_GLOBAL, with which kernels follow the pointers of a shared region, and the header
 * through which SPW_AT and the host tell each other what they know.
 *
 * A region's pointers always hold the host's addresses, so they can be copied, compared and stored
 * as they are. The kernel gets the region's root, and the header before the root has the root's
 * address on the host. The two addresses are equal under SVM, so one program serves every kind of
 * sharing. */
#ifndef SPW_SOURCE_REGION_MACROS_H
#define SPW_SOURCE_REGION_MACROS_H

#include "device/device.h"

/* The first pointer outside the region that SPW_AT was given, or zeros. SPW_AT writes nothing here
 * unless `pointer` is 0. */
typedef struct stray_pointer {
    uint64_t pointer;
    uint64_t kernel_root; /* the root's address as that kernel had it */
} stray_pointer;

typedef struct region_header {
    uint64_t host_root;
    uint64_t offsets; /* how many offsets from the root are valid; one past the end is among them */
    stray_pointer stray;
    uint64_t magic; /* REGION_MAGIC, by which SPW_AT knows that it was given a root */
    char padding[88];
    /* The zeros to which SPW_AT leads in place of a stray pointer, since an OpenCL kernel cannot
     * stop itself. They come last, so that a larger node runs on into the region, which has room
     * for it, and spares the fields above. */
    char decoy[896];
} region_header;

#define REGION_MAGIC 0x8d5f3ae1c7629b47

/* The bytes of a region that hold its stray_pointer. */
#define STRAY_RECORD ((span){offsetof(region_header, stray), offsetof(region_header, magic)})

/* The macro that is 1 where SPW_AT records a stray pointer. */
#define RECORDS_STRAYS "SPW_RECORDS_STRAYS"

const char *region_macros(language language);

#endif
