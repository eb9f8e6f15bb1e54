/* A launch as plans see it: which bytes of which arrays each of its groups touches. */
#ifndef SPW_LAUNCH_LAUNCH_H
#define SPW_LAUNCH_LAUNCH_H

#include "launch/extent.h"

/* An array that is cut on an inner bracket consists of layers, and a tile takes the same span of
 * each layer. Most arrays have a single layer. The layers are periodic if the extent wraps. Mapped
 * layers need no extent. */
typedef struct layering {
    uint64_t layers, layer_bytes;
    uint64_t row_bytes; /* 0 unless an extent gives several layers or makes them periodic */
    bool periodic;
    mapped_layers mapped;
} layering;

static inline layering layering_flat(const placement *array) {
    return (layering){1, .layer_bytes = array->bytes};
}

static inline bool layering_is_flat(layering self) {
    return self.layers == 1 && !self.periodic;
}

static inline bool layering_is_mapped(layering self) {
    return self.mapped.stride != 0;
}

/* Whether the two divide an array alike, whichever layers they use. */
static inline bool layering_equals(layering a, layering b) {
    return a.layers == b.layers && a.layer_bytes == b.layer_bytes && a.periodic == b.periodic &&
           a.mapped.stride == b.mapped.stride && a.mapped.start == b.mapped.start;
}

static inline void layering_join(layering *self, layering other) {
    self->mapped.touched |= other.mapped.touched;
    self->mapped.written |= other.mapped.written;
}

/* The bytes of the array from a span's beginning in the first of these mapped layers to its end in
 * the last. */
static inline span layering_hull(layering self, const placement *array, layer_set layers,
                                 span bytes) {
    uint64_t first = mapped_layer_start(&self.mapped, layer_set_first(layers));
    uint64_t last = mapped_layer_start(&self.mapped, layer_set_last(layers));
    return (span){min_u64(first + bytes.begin, array->bytes),
                  min_u64(last + bytes.end, array->bytes)};
}

/* A use is all that a launch does to one array, through however many parameters. */
typedef struct use {
    placement *array;
    const char *name; /* of the first such parameter */
    const rule *rules;
    size_t rule_count;
    const rule *filler; /* a rule that overwrites its range, if nothing is read; or NULL */
    layering shape;
    access_mode accumulates; /* the one way in which it is reduced into, or ACCESS_READ */
    bool whole, writes;
    bool conflicts; /* it is whole only because tiles would share written bytes */
    /* All its ranges fall. A window only slides forwards, so the reach of each group is taken to be
     * that of all groups that have not run, and the stream runs a few groups at a time. */
    bool falls;
    bool opposed;       /* it is whole only because some of its ranges fall and others do not */
    bool may_be_padded; /* the launch is uncut, since the array's layers may lie further apart */
    bool constant;      /* in OpenCL's constant address space, whose buffers must stay small */
    /* The margin is the spare bytes on each side of what kernels see of the array. It keeps an
     * access that strays a little outside its range from faulting. */
    uint64_t margin;
    int64_t origin; /* if the array is a slice: the byte, as the rules count, that is its first */
    /* For messages: the clause that makes it whole, or else a fixed one, or else the first. */
    const clause *clause;
} use;

/* What a launch knows of an argument's array. It knows nothing else of an unused pointer's array,
 * which may therefore be destroyed while the launch waits. */
typedef struct argument_link {
    size_t use; /* NO_USE for an unused pointer, and for an argument that is no array */
    /* For an unused pointer: the argument whose address it shares, so that pointers to one array
     * compare equal. It is the pointer's own index if there is no such argument. */
    size_t alias;
} argument_link;

#define NO_USE SIZE_MAX

typedef struct launch {
    const char *name;
    uint64_t number; /* counted from 1 in each context */
    grid grid;
    /* These count along the cut. The groups outside [first_group, end_group) have run already, or
     * run elsewhere. */
    uint64_t real_items, first_group, end_group;
    extent extent;
    bool generated; /* the library wrote its kernel, so the user cannot change groups or ranges */
    bool uncut;     /* its extent had to be given up, so every array is whole */
    bool irregular; /* some bound is not linear, so samples of its groups say little */
    bool inferred;  /* some clause is inferred, and holds only for the code that was analysed */
    bool alone;     /* it must not share a pass, since it prints or must not be recomputed */
    /* Running it again on the same inputs gives the same bits, and has no other effect. */
    bool repeatable;
    bool allows_cache_panels; /* its tiles are planes, whose rows may run in any order */
    bool provisional;         /* set for the length of one pass: see plan/pause.c */
    bool postponed;           /* it was provisional, so the caller may take it for done */
    /* Set in a streamed pass's own copy of the launch, and in other copies that stand for tiles.
     * Spans then refer to one layer, and go on past the end of a periodic layer. If it is not set,
     * spans run from the first mapped layer to the last, and any other array that is not flat
     * counts as whole. */
    bool streamed;
    use *uses;
    size_t use_count;
    rule *rules;
    int64_t *values;
    table *tables;
    /* These fields are passed on to the device. The stream fills in the buffer of each array's
     * argument. */
    device_program *program;
    uint64_t shared_bytes;
    device_argument *arguments;
    size_t argument_count;
    argument_link *links; /* by argument */
} launch;

/* Checks a call, and sets all fields except `number` and those that are passed on to the device.
 * Every array must be bound. Finish the launch, failed or not. */
MUST_CHECK spw_status launch_init(launch *self, const call *call, const grid *grid);
void launch_finish(launch *self);

/* Gives up the inferred ranges of the array of which one group touches the most, and takes that
 * array whole. Returns false if no array has only inferred ranges. */
bool launch_widen_inferred(launch *self);

/* Whether some array of the launch has mapped layers. */
bool launch_maps_layers(const launch *self);
/* Takes those arrays whole. */
void launch_widen_mapped(launch *self);
/* Tells each array how the launch divides it, which inference then prefers for later launches. */
void launch_leave_layers(const launch *self);

/* The number of groups along the cut in the whole launch. */
static inline uint64_t launch_groups(const launch *self) {
    return self->grid.groups[self->grid.cut];
}

/* NULL if the launch does not use the array. */
const use *launch_use_of(const launch *self, const placement *array);

/* NULL unless the argument is a pointer that the launch uses. */
static inline const use *launch_use_at(const launch *self, size_t argument) {
    size_t index = self->links[argument].use;
    return index == NO_USE ? NULL : &self->uses[index];
}

static inline layering use_shape(const launch *launch, const use *self) {
    return launch->streamed ? self->shape : layering_flat(self->array);
}

/* How many of the use's ranges are the same for every work-item. */
size_t use_fixed_ranges(const use *self);

/* The reach of some groups is the span of an array that they touch, or the span that they write. */
typedef enum reach_kind {
    TOUCHED,
    WRITTEN
} reach_kind;

/* The groups from `group` on reach no byte below use_begin, and the groups before `group` reach no
 * byte from use_end on. Neither function ever decreases as `group` grows. */
uint64_t use_begin(const launch *launch, const use *self, reach_kind reach, uint64_t group);
uint64_t use_end(const launch *launch, const use *self, reach_kind reach, uint64_t group);

/* What these groups reach, whether or not they have run. */
span use_reach(const launch *launch, const use *self, reach_kind reach, span groups);
/* The bytes that a group in the middle of the launch touches, in all mapped layers together. */
uint64_t use_group_bytes(const launch *launch, const use *self);
/* The same for all arrays together that are not whole. */
uint64_t launch_group_bytes(const launch *self);
/* A span in which no other groups than these write. */
span use_exclusive(const launch *launch, const use *self, span groups);

/* What the groups that have not run will reach, and what they will replace without reading. */
span use_span(const launch *launch, const use *self, reach_kind reach);
span use_filled(const launch *launch, const use *self);

#endif
