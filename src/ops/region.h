/* What region.c and stray_pointers.c share. */
#ifndef SPW_OPS_REGION_H
#define SPW_OPS_REGION_H

#include "runtime/runtime.h"
#include "source/region_macros.h"

#define HEADER_BYTES sizeof(region_header)

struct spw_region {
    spw_context *context;
    spw_array *array; /* freeing this array frees the region */
    spw_sharing sharing;
    char *memory;         /* the header, and then the root */
    uint64_t bytes, used; /* both with the header */
    spw_access access;    /* while it is acquired */
};

static inline bool region_is_emulated(const spw_region *self) {
    return self->sharing == SPW_SHARING_EMULATED;
}

/* See region_hooks. */
MUST_CHECK spw_status region_check_pointers(spw_region *self, const char *parameter);
MUST_CHECK spw_status region_forget_stray(spw_region *self);

#endif
