/* An array's part in a pass, and the kinds of window through which kernels see an array.
 *
 * This header and window.c hold the geometry of each kind, and stream/windows.c holds its device
 * commands. The rest of the planner and the stream ask these files. They switch on the kind without
 * a default, so the compiler lists what a new kind has to answer. */
#ifndef SPW_PLAN_WINDOW_H
#define SPW_PLAN_WINDOW_H

#include "launch/launch.h"
#include "plan/device_limits.h"

/* A window of any kind but the first and the last is also periodic if its array's shape is. It then
 * slides along the array as if copies of each layer were laid end to end. */
typedef enum window_kind {
    /* Kernels use the array's whole resident buffer, and nothing slides. */
    WINDOW_IN_PLACE,
    /* A window buffer holds one span of the array, which moves on in each round. */
    WINDOW_SLIDING,
    /* A window buffer holds the same rows of every layer, and each layer is copied by itself. */
    WINDOW_LAYERED,
    /* The layers are so many that they are copied together, and none of them stays resident. */
    WINDOW_PACKED,
    /* A sparse buffer holds the same span of each mapped layer that the pass uses. The layers keep
     * their true distance, so kernels need no frame, and the addresses between them take no memory.
     */
    WINDOW_MAPPED
} window_kind;

/* All that the launches of a pass do to one array. Its spans are those of one layer. */
typedef struct pass_array {
    placement *place;
    window_kind kind;
    layering shape;
    uint64_t start_offset; /* if periodic: where the layer's first byte lies in these spans */
    bool whole;            /* some launch may touch any byte from any group */
    bool falls;            /* some launch goes through it backwards */
    bool constant, writes;
    bool is_swept_evenly;    /* by some launch whose bounds are all linear */
    bool is_provisional;     /* a provisional launch writes it, which `written` leaves out */
    bool in_host;            /* if whole: its resident buffer is to lie in host memory */
    bool is_awaited;         /* the caller waits for what this pass writes */
    access_mode accumulates; /* ACCESS_READ unless all launches only combine into it, in one way */
    uint64_t margin;         /* the largest of its uses' margins */
    span touched, written;
    uint64_t most_in_one;         /* the most bytes that a single launch touches */
    span dead_before, dead_after; /* bytes whose values nobody reads, before and after the pass */
    size_t next_use;              /* the first launch after the pass that uses the array */
    uint64_t widest;              /* the most bytes of a layer that one round needs */
    uint64_t advance;             /* the most bytes of a layer that one round adds */
} pass_array;

/* How many layers the pass moves. */
static inline uint64_t pass_array_layers(const pass_array *self) {
    return layering_is_mapped(self->shape) ? layer_set_count(self->shape.mapped.touched)
                                           : self->shape.layers;
}

/* The size of these bytes in all layers together, without those in `dead`. */
static inline uint64_t pass_array_bytes(const pass_array *self, span bytes, span dead) {
    return pass_array_layers(self) * (span_bytes(bytes) - span_bytes(span_overlap(bytes, dead)));
}

/* How many of the same bytes the set holds. It is an estimate unless the array is flat. */
uint64_t pass_array_bytes_in(const pass_array *self, const range_set *set, span bytes, span dead);

window_kind window_choose(const pass_array *array, bool in_core);

/* What the planner and the stream need to know of a kind of window. */
typedef struct window_traits {
    /* Kernels use the array's resident buffer. Otherwise the window slides, and what it writes must
     * be written back. */
    bool is_in_place;
    bool shifts; /* the bytes that two rounds share are copied on the device as the window slides */
    bool is_framed;     /* the window shows the rows of the pass's shared frame */
    bool allows_pieces; /* a part of the array may stay in a resident buffer beside the window */
    uint64_t copies;    /* how many copies it takes to move one span of every layer */
} window_traits;

/* It is inline so that asking for one trait costs no more than comparing the kind. */
static inline window_traits window_traits_of(const pass_array *array) {
    switch (array->kind) {
    case WINDOW_IN_PLACE:
        break;
    case WINDOW_SLIDING:
        return (window_traits){.shifts = true, .allows_pieces = true, .copies = 1};
    case WINDOW_LAYERED:
        return (window_traits){.shifts = true,
                               .is_framed = true,
                               .allows_pieces = true,
                               .copies = array->shape.layers};
    case WINDOW_PACKED:
        return (window_traits){.shifts = true, .is_framed = true, .copies = 1};
    case WINDOW_MAPPED:
        return (window_traits){
            .shifts = true, .allows_pieces = true, .copies = pass_array_layers(array)};
    }
    return (window_traits){.is_in_place = true, .copies = 1};
}

/* The resident buffer that an array needs to be used in place. */
resident_buffer window_resident_buffer(const pass_array *array, const limits *limits);
/* The memory of the window buffer for the rounds as last measured, or 0 if the kind has none. */
uint64_t window_buffer_bytes(const pass_array *array);
/* The distance between two layers in the buffer. */
uint64_t window_pitch(const pass_array *array);
/* Gives the spans of a mapped window's buffer that need memory, and counts them. */
size_t window_backing(const pass_array *array, span backed[MOST_MAPPED_LAYERS]);
/* The array's byte that lies at the start of the buffer, in a round that needs these bytes and
 * whose shared frame begins at this row. It is negative where the margin lies before the array.
 * Like the array's spans, it counts from the start of the first layer. */
int64_t window_origin(const pass_array *array, span needed, uint64_t first_row);

/* A periodic window comes round to the start of each layer again, after the pass has written there.
 * This many bytes of each layer must therefore be saved before the pass. */
uint64_t window_saved_bytes(const pass_array *array);

#endif
