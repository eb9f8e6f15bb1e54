/* What generated kernels must spell differently in OpenCL C and in CUDA C++. */
#ifndef SPW_OPS_DIALECT_H
#define SPW_OPS_DIALECT_H

#include "device/device.h"
#include "source/style.h"

/* The widest load that a work-item can make. */
enum {
    PACK_BYTES = 16
};

/* All that generated source depends on of a device. The budget is no part of it. */
typedef struct target {
    language language;
    bool doubles;
    style style;
    uint64_t group; /* work-items in a group */
} target;

target target_of(const device_facts *device);

typedef struct dialect {
    const char *kernel, *global;
    const char *item, *group[2];
} dialect;

const dialect *dialect_of(const target *target);

/* Defines FUNCTION, GLOBAL, SHARED and BARRIER; FLOAT_OF and DOUBLE_OF, which take bits; and EACH,
 * a loop of constant length. */
void dialect_write_prelude(const target *target, text *out);

/* The type's name in both languages, or NULL if expressions cannot have it. */
const char *type_spelling(spw_type type);

static inline bool type_is_real(spw_type type) {
    return type == SPW_TYPE_FLOAT32 || type == SPW_TYPE_FLOAT64;
}

/* Source for the least and the greatest value of a type; infinities for a real one. */
const char *type_least(spw_type type);
const char *type_greatest(spw_type type);

/* A type that moves so many bytes, a power of two up to PACK_BYTES, in one access. */
const char *carrier_spelling(size_t bytes);

#endif
