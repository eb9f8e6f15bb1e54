/* Buffers, images and shared allocations: their sizes, which bytes were written, and mappings. */
#ifndef SPW_INTERPOSE_CHECK_MEMORY_H
#define SPW_INTERPOSE_CHECK_MEMORY_H

#include "interpose/check/objects.h"

void memory_adopt(object *self);
void memory_forget(object *self);

/* Counts `bytes` against the device, and reports the allocation that passes its size. */
void memory_charge(object *self, uint64_t bytes);
/* Reports a size that no single allocation may have. True if the driver may still be asked. */
bool memory_admit_size(uint64_t bytes);
uint64_t memory_largest_bytes(void);

/* Whether kernels may write this host memory in place. */
bool memory_backs_buffer(const void *pointer, size_t bytes);

/* Spans count from the start of `self`, also for a sub-buffer. */
static inline span memory_whole(const object *self) {
    return (span){0, self->memory.bytes};
}

static inline span memory_in_root(const object *self, span part) {
    return (span){self->memory.origin + part.begin, self->memory.origin + part.end};
}

static inline bool spans_overlap(span a, span b) {
    return a.begin < b.end && b.begin < a.end;
}

void memory_mark_written(object *self, span part);
written_spans memory_written(const object *self, span part);

/* Each reports what is wrong. */
bool memory_admit_span(const object *self, span part);
bool memory_admit_host_access(const object *self, bool reads, bool writes);

typedef struct mapping {
    struct mapping *next;
    void *pointer;
    span part; /* of the root */
    bool writes;
    record_id site;
} mapping;

/* A mapping that forbids this use by the device. */
const mapping *mapping_against(const object *self, span part, bool writes);
void report_mapped(const mapping *held, const char *user, const char *kernel, const char *argument);
void mapping_add(object *self, void *pointer, span part, cl_map_flags flags, cl_bool blocking);
/* Reports a pointer that is not mapped. */
bool mapping_remove(object *self, void *pointer);
void mappings_forget(object *self);

/* The living shared allocation that holds this address. */
object *svm_holding(const void *pointer);
/* Reports a range that leaves its allocation, or that was freed. Other memory passes. */
bool svm_admit(const void *pointer, size_t bytes);

#endif
