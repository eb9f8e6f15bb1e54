/* A few groups of a launch, with scratch buffers that hold their declared ranges between guards. */
#ifndef SPW_VERIFY_SAMPLE_H
#define SPW_VERIFY_SAMPLE_H

#include "launch/launch.h"
#include "stream/pool.h"

/* Bytes [begin, end) of each layer of an array. Guards and rings reach below zero. */
typedef struct zone {
    int64_t begin, end;
} zone;

static inline uint64_t zone_bytes(zone self) {
    return self.end > self.begin ? (uint64_t)(self.end - self.begin) : 0;
}

static inline zone zone_overlap(zone a, zone b) {
    return (zone){a.begin > b.begin ? a.begin : b.begin, a.end < b.end ? a.end : b.end};
}

zone zone_hull(zone a, zone b);

/* The rows that a kernel with an extent is shown. In a ring they may start below zero. */
typedef struct view {
    int64_t first_group;
    uint64_t length;
    zone folded;     /* rows that stand in for those at the ring's other end, */
    int64_t fold_by; /* this many rows further on */
} view;

/* How far an array's results can be compared, since they may depend on the order of work-items. */
typedef enum steadiness {
    STEADY,
    ROUGH,
    UNSTEADY
} steadiness;

typedef struct window {
    const use *use;
    spw_type type;
    size_t word; /* the bytes of one number */
    size_t element_bytes;
    bool gives_bounds;
    bool featureless; /* its values would hide a mistake, as zeros do */
    steadiness steadiness;
    zone touched, written, filled;
    zone compared;      /* the written bytes that every view must agree on */
    zone held;          /* of a single layer; several lie packed, as the view has them */
    uint64_t front;     /* spare bytes before the first layer */
    uint64_t row_bytes; /* the unit in which its declaration can be widened */
    pooled memory;
    bool in_host;
    bool loaded, loaded_stirred;
} window;

/* How far guards should reach on each side: whichever is more. */
typedef struct guard {
    uint64_t bytes, rows;
} guard;

/* Where samples run. */
typedef struct site {
    pool *pool;
    uint64_t host_room; /* for buffers in host memory */
    spw_status (*proceed)(void *user);
    void *user;
} site;

typedef struct sample {
    const site *site;
    const launch *launch;
    span groups;
    guard guard; /* as far as there was room */
    view view;   /* the widest */
    window *windows;
    size_t window_count;
    char *expected, *found; /* of SAMPLE_CHUNK bytes each */
} sample;

#define SAMPLE_CHUNK MIB

/* The groups along the cut that have an item that is no padding. */
uint64_t sample_groups_of(const launch *launch);

/* The launch must be `reshaped`, and the pool hold only idle buffers. Finish the sample, failed or
 * not. */
MUST_CHECK spw_status sample_init(sample *self, const site *site, const call *call,
                                  const launch *launch, span groups, guard wanted);
void sample_finish(sample *self);

/* The budget that the groups need with the narrowest guards: 0 if they fit the limits and the
 * host's room, and UINT64_MAX if no budget would do. It allocates nothing on the device. */
MUST_CHECK spw_status sample_least_budget(const call *call, const launch *launch, span groups,
                                          const limits *limits, uint64_t host_room,
                                          uint64_t *least);

/* A tile's frame, had the declaration reached `further` rows more. */
view sample_view(const sample *self, uint64_t further);
zone view_rows(const view *self, const extent *extent);

/* What the buffer holds of each layer. */
zone window_held(const window *self, const sample *sample, const view *view);

static inline zone window_array(const window *self) {
    return (zone){0, (int64_t)self->use->shape.layer_bytes};
}

#endif
