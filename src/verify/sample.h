/* A sample is a few groups of a launch. For each array it has a scratch buffer, which holds the
 * groups' declared range with a guard on each side. */
#ifndef SPW_VERIFY_SAMPLE_H
#define SPW_VERIFY_SAMPLE_H

#include "base/types.h"
#include "verify/verify.h"

/* The frame that a kernel with an extent is shown. If the extent wraps, the frame may start below
 * zero. */
typedef struct sample_frame {
    int64_t first_group;
    uint64_t length;
    spw_span folded; /* rows that hold the values of the wrapped extent's other end, */
    int64_t fold_by; /* which lie this many rows further on */
} sample_frame;

/* How exactly an array's results can be compared between trials, since they may depend on the order
 * of work-items. */
typedef enum repeatability {
    REPEATS_EXACTLY, /* bit for bit */
    REPEATS_ROUGHLY, /* within the rounding of float sums */
    REPEATS_NEVER
} repeatability;

/* The scratch buffer of one array. Its spans are bytes of each layer, and may start below zero in a
 * guard or a periodic array. */
typedef struct guarded_buffer {
    const use *use;
    spw_type type;
    size_t word; /* the bytes of one number */
    size_t element_bytes;
    size_t unpadded_bytes; /* at the start of an element, that a kernel must write to fill it */
    bool gives_bounds, gives_index, is_const;
    bool has_opaque_values; /* an accumulator's integers may be the bits of floats */
    bool featureless;       /* the values are zero or constant, and so would hide a mistake */
    repeatability repeatability;
    spw_span touched, written, filled;
    spw_span compared;  /* the written bytes on which every frame must agree */
    spw_span held;      /* the range with its guards, unless there are several layers */
    uint64_t front;     /* spare bytes before the first layer */
    uint64_t row_bytes; /* the unit in which the declared range can be widened */
    pooled memory;      /* of no bytes for shared memory, which kernels use where it is */
    bool in_host;
    bool loaded, loaded_made_up; /* what the last trial left on the device */
} guarded_buffer;

/* The width of a guard, which is whichever of the two is more. */
typedef struct guard_width {
    uint64_t bytes, rows;
} guard_width;

typedef struct sample {
    const verify_site *site;
    const launch *launch;
    span groups;
    guard_width guard;  /* as wide as there was room for */
    sample_frame frame; /* the widest frame that the buffers can hold */
    guarded_buffer *buffers;
    size_t buffer_count;
    char *expected, *found; /* of SAMPLE_CHUNK bytes each */
    bool faulted;           /* the device failed while the kernel ran */
} sample;

#define SAMPLE_CHUNK MIB

/* The number of groups along the cut that have at least one item that is not padding. */
uint64_t sample_groups_of(const launch *launch);

/* Makes `self` a sample of these groups. It is zeroed, or is an earlier sample of the same launch,
 * whose whole arrays then need not be loaded again. The launch must be `streamed`. Finish the
 * sample even after a failure. */
MUST_CHECK spw_status sample_take(sample *self, const verify_site *site, const call *call,
                                  const launch *launch, span groups, guard_width wanted);
void sample_finish(sample *self);

/* A large whole array that is only read is not worth moving for every trial. */
static inline bool buffer_is_loaded_once(const guarded_buffer *self) {
    return self->use->whole && !self->use->writes && self->memory.bytes > SAMPLE_CHUNK;
}

/* The bytes of the buffers that every trial moves. */
uint64_t sample_trial_bytes(const sample *self);

/* The budget that the groups need with the narrowest guards: 0 if they fit the limits and the
 * host's room, and UINT64_MAX if no budget would do. It allocates nothing on the device. */
MUST_CHECK spw_status sample_least_budget(const call *call, const launch *launch, span groups,
                                          const limits *limits, uint64_t host_room,
                                          uint64_t *least);

/* The frame that the sample's groups would get if the declared halo were `further` rows wider. */
sample_frame sample_frame_with(const sample *self, uint64_t further);
/* A tile's frame with one more group before it and one more row behind it, as far as there is room.
 * Widening the halo can never change whether a frame's start or its length is even, but this does.
 */
sample_frame sample_odd_frame(const sample *self);
spw_span frame_rows(const sample_frame *self, const extent *extent);

/* The part of each layer that the buffer holds in this frame. Several layers lie packed, as the
 * frame has them. */
spw_span buffer_held(const guarded_buffer *self, const sample *sample, const sample_frame *frame);

static inline bool is_real(const guarded_buffer *self) {
    return type_letter(self->type) == 'f';
}

static inline double value_at(const guarded_buffer *self, const char *word) {
    return number_as_real(number_load(self->type, word));
}

/* One layer of the buffer's array. */
static inline spw_span buffer_array(const guarded_buffer *self) {
    return (spw_span){0, (int64_t)self->use->shape.layer_bytes};
}

#endif
