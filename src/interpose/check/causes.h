/* The fix for a kernel's stray access, chosen by its likely cause. The interposer calls this for
 * what the analysis proves, and the command for what Oclgrind sees. */
#ifndef SPW_INTERPOSE_CHECK_CAUSES_H
#define SPW_INTERPOSE_CHECK_CAUSES_H

#include "analysis/stray_signs.h"
#include "base/text.h"

typedef struct stray_access {
    const char *name, *type;  /* of the parameter; the type may end in a star */
    uint64_t element_bytes;   /* zero if unknown */
    uint64_t bytes;           /* that the argument has */
    int64_t offset;           /* of the access, in bytes */
    uint64_t items;           /* of the launch, or for local memory of one group */
    const char *index_source; /* NULL, or an array whose values the kernel uses as indices */
    bool is_local;
    /* The rest is zero unless the analysis has found the access. */
    stray_signs signs;
    uint64_t group_items;
    unsigned dimensions;
    bool has_global_offset;
} stray_access;

typedef enum stray_cause {
    CAUSE_OVERFLOW,
    CAUSE_BELOW_ZERO,
    CAUSE_SIZE_IN_ELEMENTS,
    CAUSE_LAYOUT,
    CAUSE_VECTOR_COUNT,
    CAUSE_GLOBAL_OFFSET,
    CAUSE_SHIFTED_INDEX,
    CAUSE_GROUP_COUNT,
    CAUSE_NO_GUARD,
    CAUSE_ONE_TOO_MANY,
    CAUSE_DATA,
    CAUSE_TOO_SHORT
} stray_cause;

stray_cause stray_find_cause(const stray_access *stray);
void stray_append_fix(const stray_access *stray, text *fix);
/* A work-item's global id, as findings spell it. */
typedef struct item_name {
    char text[72];
} item_name;

item_name name_item(const uint64_t id[3], uint64_t dimensions);
/* A line of a program's source. It is empty if #line may have renumbered the lines. */
substring program_line(const char *code, unsigned number);
/* Appends "NAME[INDEX]", or "byte OFFSET of NAME" if the elements' size is unknown. */
void stray_append_element(const char *name, uint64_t element_bytes, int64_t offset, text *out);

/* For host and device types whose sizes differ. */
void layout_append_fix(const char *type, uint64_t device_bytes, uint64_t host_bytes, text *fix);

/* `components` is the vector's width if the source line does not show it, or else zero. */
void misalignment_append_fix(substring line, uint64_t components, bool writes, text *fix);

#endif
