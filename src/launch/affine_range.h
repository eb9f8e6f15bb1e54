/* A use's reach as two straight lines over the groups. Sizing a pass asks for the reach some
 * hundred thousand times, and nearly every use has one linear rule in a flat array. reach.c finds
 * the lines by sampling the general form. */
#ifndef SPW_LAUNCH_AFFINE_RANGE_H
#define SPW_LAUNCH_AFFINE_RANGE_H

#include "launch/launch.h"

/* The byte `start + step * group`, which cannot overflow within the launch's groups. */
typedef struct affine_bound {
    int64_t start, step;
} affine_bound;

typedef struct affine_range {
    const use *general; /* set if the use is not affine, so that the general form must answer */
    bool writes;
    affine_bound begin, end;
    int64_t array_bytes;
} affine_range;

affine_range affine_range_make(const launch *launch, const use *use);

static inline uint64_t affine_range_at(const affine_range *self, affine_bound bound,
                                       uint64_t group) {
    return (uint64_t)max_i64(min_i64(bound.start + bound.step * (int64_t)group, self->array_bytes),
                             0);
}

/* These give the same answers as use_begin and use_end. */
static inline uint64_t affine_range_begin(const launch *launch, const affine_range *self,
                                          reach_kind reach, uint64_t group) {
    if (self->general)
        return use_begin(launch, self->general, reach, group);
    if (group >= launch->end_group || (reach == WRITTEN && !self->writes))
        return UINT64_MAX;
    return affine_range_at(self, self->begin, group);
}

static inline uint64_t affine_range_end(const launch *launch, const affine_range *self,
                                        reach_kind reach, uint64_t group) {
    if (self->general)
        return use_end(launch, self->general, reach, group);
    if (group == 0 || (reach == WRITTEN && !self->writes))
        return 0;
    return affine_range_at(self, self->end, group);
}

#endif
