/* A launch with all its inputs, in one file: written by the interposer, run by the replay program,
 * and read by the command to name what Oclgrind reports. */
#ifndef SPW_INTERPOSE_CHECK_REPLAY_CAPTURE_H
#define SPW_INTERPOSE_CHECK_REPLAY_CAPTURE_H

#include "base/spans.h"

/* Beside the journals, whose reader passes over hidden files. */
#define CAPTURE_PREFIX ".launch-"

enum {
    MOST_SPANS = 16,
    MOST_SAMPLED_GROUPS = 24,
    NAME_BYTES = 256,
    /* Exit statuses of the replay program. */
    REPLAY_NOT_BUILT = 10,
    REPLAY_NOT_RUN = 11
};

/* Sorted and apart. */
typedef struct written_spans {
    uint64_t count;
    span spans[MOST_SPANS];
} written_spans;

typedef enum captured_kind {
    CAPTURED_VALUE,
    CAPTURED_LOCAL,
    CAPTURED_NULL,
    CAPTURED_BUFFER,
    CAPTURED_IMAGE,
    CAPTURED_SAMPLER,
    CAPTURED_ALIAS
} captured_kind;

typedef struct captured_argument {
    char name[NAME_BYTES], type[NAME_BYTES];
    uint32_t kind;
    uint32_t gives_index;   /* the kernel uses its values as indices */
    uint32_t strays;        /* the analysis has reported an access to it already */
    uint32_t alias;         /* the earlier argument that has the same memory */
    uint64_t flags;         /* of the memory object */
    uint64_t bytes, at;     /* the contents, and where in the file they are */
    uint64_t element_bytes; /* zero if unknown */
    written_spans written;
    struct captured_image {
        uint32_t type, order, channel_type;
        uint64_t width, height, depth, layers;
    } image;
    struct captured_sampler {
        uint32_t normalised, addressing, filter;
    } sampler;
} captured_argument;

typedef struct launch_shape {
    uint64_t dimensions, offset[3], global[3], local[3];
} launch_shape;

typedef struct capture {
    uint64_t bytes;
    uint32_t pid, site;
    char kernel[NAME_BYTES];
    uint64_t source_at, options_at, folder_at; /* texts */
    launch_shape shape;
    uint64_t argument_count;
    captured_argument arguments[];
} capture;

/* How much of a launch to run. */
typedef enum replay_scope {
    WHOLE_LAUNCH,
    SPREAD_GROUPS, /* neighbours at the start, in the middle and at the end */
    END_GROUPS,    /* the first and the last */
    LEADING_GROUPS /* neighbours at the start, on the first LEADING_BYTES of each buffer */
} replay_scope;

#define LEADING_BYTES (UINT64_C(1) << 20)

typedef struct group_sample {
    size_t count;
    uint64_t groups[MOST_SAMPLED_GROUPS][3];
} group_sample;

/* NULL unless the file is whole and consistent. */
const capture *capture_open(const char *path);
void capture_close(const capture *self);

static inline const char *capture_data(const capture *self, uint64_t at) {
    return (const char *)self + at;
}

static inline bool is_captured_memory(const captured_argument *argument) {
    return argument->kind == CAPTURED_BUFFER || argument->kind == CAPTURED_IMAGE;
}

uint64_t groups_along(const launch_shape *shape, size_t dimension);
uint64_t group_count(const launch_shape *shape);

/* Empty for the whole launch. The replay runs these in a row along the launch's last dimension. */
group_sample sample_groups(const launch_shape *shape, replay_scope part);

#endif
