/* A use's reach in closed form. Sizing a pass asks for it some hundred thousand times, and nearly
 * every use has one linear rule in a flat array. */
#ifndef SPW_PLAN_AFFINE_RANGE_H
#define SPW_PLAN_AFFINE_RANGE_H

#include "launch/launch.h"

typedef struct affine_range {
    const use *general; /* NULL if the closed form holds */
    bool writes;
    /* Bytes as `start + step * group`, which cannot overflow within the launch's groups. */
    int64_t begin_start, begin_step, end_start, end_step;
    int64_t layer_bytes;
} affine_range;

affine_range affine_range_make(const launch *launch, const use *use);

static inline uint64_t affine_range_clip(const affine_range *self, int64_t byte) {
    return (uint64_t)(byte < 0 ? 0 : byte < self->layer_bytes ? byte : self->layer_bytes);
}

/* The same as use_begin and use_end. */
static inline uint64_t affine_range_begin(const launch *launch, const affine_range *self,
                                          reach reach, uint64_t group) {
    if (self->general)
        return use_begin(launch, self->general, reach, group);
    if (group >= launch->end_group || (reach == WRITTEN && !self->writes))
        return UINT64_MAX;
    return affine_range_clip(self, self->begin_start + self->begin_step * (int64_t)group);
}

static inline uint64_t affine_range_end(const launch *launch, const affine_range *self, reach reach,
                                        uint64_t group) {
    if (self->general)
        return use_end(launch, self->general, reach, group);
    if (group == 0 || (reach == WRITTEN && !self->writes))
        return 0;
    return affine_range_clip(self, self->end_start + self->end_step * (int64_t)group);
}

#endif
