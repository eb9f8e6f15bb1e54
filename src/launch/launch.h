/* A launch as plans see it: which bytes of which arrays each of its groups touches. */
#ifndef SPW_LAUNCH_LAUNCH_H
#define SPW_LAUNCH_LAUNCH_H

#include "launch/extent.h"

/* How an array is cut: the same span of each layer. Most have one layer, which is all of them. */
typedef struct layering {
    uint64_t layers, layer_bytes;
    uint64_t row_bytes; /* 0 unless there are several layers or they are periodic */
    bool periodic;
} layering;

static inline layering layering_flat(const placement *array) {
    return (layering){1, array->bytes, 0, false};
}

static inline bool layering_is_flat(layering self) {
    return self.layers == 1 && !self.periodic;
}

static inline bool layering_equals(layering a, layering b) {
    return a.layers == b.layers && a.layer_bytes == b.layer_bytes && a.periodic == b.periodic;
}

/* All that a launch does to one array, through however many parameters. */
typedef struct use {
    placement *array;
    const char *name; /* of the first such parameter */
    const rule *rules;
    size_t rule_count;
    const rule *filler; /* one that writes every byte of its range before any is read, or NULL */
    layering shape;
    access_mode accumulates; /* ACCESS_READ unless the launch only combines into it, in one way */
    bool whole, writes;
    bool conflicts;     /* it is whole only because tiles would share what they write */
    bool may_be_padded; /* the launch is uncut, since the array's layers may lie further apart */
    bool constant;      /* in OpenCL's constant address space, whose buffers must stay small */
    uint64_t margin;
    int64_t origin; /* if the array is a slice: the byte, as the rules count, that is its first */
} use;

typedef struct launch {
    const char *name;
    uint64_t number; /* counted from 1 in each context */
    grid grid;
    /* Along the cut. The groups outside [first_group, end_group) have run, or run elsewhere. */
    uint64_t real_items, first_group, end_group;
    extent extent;
    bool generated; /* the library wrote its kernel, so the user cannot change groups or ranges */
    bool uncut;     /* its extent had to be given up, so every array is whole */
    bool irregular; /* some bound is not linear, so samples of its groups say little */
    bool alone;     /* it must not share a pass, since it prints or must not be recomputed */
    /* Set in a streaming pass's own copy: spans are then those of one layer, and periodic ones go
     * on past its end. Otherwise an array that is not flat counts as whole. */
    bool reshaped;
    use *uses;
    size_t use_count;
    rule *rules;
    int64_t *values;
    table *tables;
    /* Passed on to the device. An array's argument is left for the stream to fill in. */
    device_program *program;
    uint64_t shared_bytes;
    device_argument *arguments;
    size_t argument_count;
    size_t *use_of_argument;
} launch;

/* Sets all but `number` and what is passed on to the device. Every array must be bound. Finish the
 * launch, failed or not. */
MUST_CHECK spw_status launch_init(launch *self, const call *call, const grid *grid);
void launch_finish(launch *self);

/* Those of the whole launch, along the cut. */
static inline uint64_t launch_groups(const launch *self) {
    return self->grid.groups[self->grid.cut];
}

/* NULL if it does not use the array. */
const use *launch_use_of(const launch *self, const placement *array);

static inline layering use_shape(const launch *launch, const use *self) {
    return launch->reshaped ? self->shape : layering_flat(self->array);
}

typedef enum reach {
    TOUCHED,
    WRITTEN
} reach;

/* Groups from `group` on reach nothing below the first, and groups before it nothing from the
 * second on. Neither ever decreases. */
uint64_t use_begin(const launch *launch, const use *self, reach reach, uint64_t group);
uint64_t use_end(const launch *launch, const use *self, reach reach, uint64_t group);

/* What the groups that have not run will reach, and what they will replace without reading. */
span use_span(const launch *launch, const use *self, reach reach);
span use_filled(const launch *launch, const use *self);

#endif
