/* A seeded random program:
 *
 *     cuda_client shuffle SEED STEPS THREADS GRANULES [OMITTED]
 *
 * Each thread has arrays of up to GRANULES, and a model of each on the host. Whatever it reads back
 * must equal the model. It orders its streams as much as it must, and no more.
 *
 * To narrow down a failure, set CLIENT_TRACES, which lists the actions with their numbers. Each bit
 * of OMITTED leaves out the action of that number. */
#ifndef SPILLWAY_TESTS_CUDA_SHUFFLE_H
#define SPILLWAY_TESTS_CUDA_SHUFFLE_H

#include "client.h"

enum {
    ARRAYS = 7,
    STREAMS = 4, /* the default one, a blocking one, and two that do not block */
    MOST_TRANSFERS = 16,
    STORED_POINTERS = 4
};

/* Something on the device, and the stream that used it last. */
typedef struct array {
    char *device, *model;
    size_t bytes;
    size_t stream;
} array;

/* Consecutive bytes of an array. */
typedef struct part {
    array *array;
    void *device, *model;
    size_t bytes;
} part;

/* Host memory that a queued copy uses. A download has the bytes that must arrive. */
typedef struct transfer {
    char *host, *expected;
    size_t bytes, stream, step;
    bool is_pinned;
} transfer;

typedef struct variables {
    unsigned weights[4], bias;
} variables;

typedef struct player {
    uint64_t random, hash;
    size_t step;
    /* A captured action reaches only the device, and its replay only the model. */
    bool skips_model, skips_device;
    size_t stream; /* of the current action */
    stream *streams[STREAMS];
    event *event;
    pool *pool;
    array arrays[ARRAYS];
    image images[IMAGE_KINDS];
    array variables[IMAGE_KINDS]; /* whose models are `variables` */
    array pointers;               /* which lead to `stored` */
    part stored[STORED_POINTERS];
    transfer transfers[MOST_TRANSFERS];
    size_t transfer_count;
    char *pinned; /* room for each of the transfers */
    graph *graph;
    uint64_t graph_seed;
} player;

size_t below(player *self, size_t limit);
void fill_randomly(player *self, void *to, size_t bytes);
void trace(const player *self, const char *format, ...) __attribute__((format(printf, 2, 3)));
size_t largest_bytes(void);

/* Makes the current stream wait for the array's last use. */
void use(player *self, array *used);
/* An array that is not `other`, which may be NULL. It is then in use. */
array *pick_array(player *self, const array *other);
/* Often the whole array. Both ends are multiples of `unit`. */
part pick_part(player *self, array *whole, size_t unit);
/* The same with a given size, which the array must have. */
part place_part(player *self, array *whole, size_t bytes, size_t unit);
/* Half of the time, the action moves to the default stream and is to use a synchronous call. */
bool goes_synchronous(player *self);

/* Waits for a stream in one of the ways that there are, and checks what it has downloaded. */
void settle(player *self, size_t index);
/* Zeroed host memory for a copy on the current stream. */
transfer *begin_transfer(player *self, size_t bytes, bool is_pinned);
/* Call it once the copy is queued. */
void end_transfer(player *self, bool is_synchronous);
void download(player *self, part from, bool is_synchronous);

void launch_map(player *self);
void launch_stencils(player *self);
void launch_fields(player *self);
void launch_gather(player *self);
void launch_total(player *self);
void launch_with_struct(player *self);
void launch_with_ends(player *self);
void launch_with_shift(player *self);
void launch_on_host_memory(player *self);
void launch_with_barrier(player *self);
void launch_with_variables(player *self);
void access_variables(player *self);
void store_a_pointer(player *self);
void follow_a_pointer(player *self);
void follow_a_variable(player *self);

void upload_line(player *self);
void download_line(player *self);
void copy_line(player *self);
void fill_line(player *self);
void fill_rows(player *self);
void copy_box(player *self);
void transfer_box(player *self);

#endif
