/* What region.c and stray_pointers.c share. */
#ifndef SPW_OPS_REGION_H
#define SPW_OPS_REGION_H

#include "runtime/runtime.h"
#include "source/region_macros.h"

#define HEADER_BYTES sizeof(region_header)
/* SPW_AT must accept the pointer just past the region's end, and cannot see whether a kernel then
 * follows it. So the region ends in as many zeros as the decoy has. */
#define SLACK_BYTES sizeof(((region_header *)NULL)->decoy)

struct spw_region {
    spw_context *context;
    spw_array *array; /* freeing this array frees the region */
    spw_sharing sharing;
    char *memory;         /* the header, the root and the other nodes, and the slack */
    uint64_t bytes, used; /* both with the header, and `bytes` with the slack */
    spw_access access;    /* while it is acquired */
};

static inline bool region_is_emulated(const spw_region *self) {
    return self->sharing == SPW_SHARING_EMULATED;
}

/* The size that the user asked for. */
static inline uint64_t region_capacity(const spw_region *self) {
    return self->bytes - HEADER_BYTES - SLACK_BYTES;
}

/* See region_hooks. */
MUST_CHECK spw_status region_check_pointers(spw_region *self, const char *parameter,
                                            bool is_written);
MUST_CHECK spw_status region_forget_stray(spw_region *self);

#endif
