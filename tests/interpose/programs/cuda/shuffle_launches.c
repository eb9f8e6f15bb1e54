/* The random program's launches, and the variables and stored pointers that they use. */
#include "model.h"
#include "shuffle.h"

enum {
    WORD = sizeof(unsigned),
    MOST_ARGUMENT_BYTES = 64
};

/* Machine code is rare, so that runs of launches stream. */
static image_kind pick_image(player *self) {
    return below(self, 12) ? (image_kind)below(self, IMAGE_MACHINE_CODE) : IMAGE_MACHINE_CODE;
}

static launch_config pick_shape(player *self, long items) {
    static const unsigned blocks[] = {32, 64, 100, 256};
    return line_of((size_t)items, blocks[below(self, COUNT_OF(blocks))],
                   self->streams[self->stream]);
}

static int launch_with_buffer(function *kernel, launch_config shape, void **arguments) {
    _Alignas(8) char buffer[MOST_ARGUMENT_BYTES];
    size_t end = 0;
    for (size_t i = 0, offset, bytes; arguments[i]; i++, end = offset + bytes) {
        CHECK(cu.cuFuncGetParamInfo(kernel, i, &offset, &bytes));
        memcpy(buffer + offset, arguments[i], bytes);
    }
    // NOLINTNEXTLINE(performance-no-int-to-ptr)
    void *extra[] = {(void *)EXTRA_BUFFER, buffer, (void *)EXTRA_BUFFER_SIZE, &end, NULL};
    return cu.cuLaunchKernel(kernel, shape.grid[0], shape.grid[1], 1, shape.block[0],
                             shape.block[1], 1, shape.shared_bytes, shape.stream, NULL, extra);
}

/* NULL ends the arguments. */
static void launch_somehow(player *self, image_kind kind, const char *name, launch_config shape,
                           void **arguments) {
    size_t way = below(self, 5);
    trace(self, " %s of image %d in %u x %u blocks of %u x %u", name, kind, shape.grid[0],
          shape.grid[1], shape.block[0], shape.block[1]);
    if (self->skips_device)
        return;
    function *kernel = image_kernel(self->images[kind], name);
    if (kind == IMAGE_FAT && way < 2)
        CHECK(cu.cuKernelGetFunction(&kernel, kernel));
    if (way == 0)
        CHECK(launch_with_buffer(kernel, shape, arguments));
    else if (way == 2)
        CHECK(cu.cuLaunchKernelEx(&shape, kernel, arguments, NULL));
    else
        CHECK(launch(kernel, shape, arguments));
}

/* Runs a kernel on the model with the arguments in brackets, and on the device with the rest. */
#define RUN_FROM(kind, name, shape, on_model, ...)                                                 \
    do {                                                                                           \
        const launch_config chosen = shape;                                                        \
        launch_somehow(self, kind, #name, chosen, (void *[]){__VA_ARGS__, NULL});                  \
        while (!self->skips_model && next_thread(&chosen))                                         \
            name on_model;                                                                         \
    } while (0)
#define RUN(...) RUN_FROM(pick_image(self), __VA_ARGS__)

static part pick_words(player *self, long *n) {
    part picked = pick_part(self, pick_array(self, NULL), WORD);
    *n = (long)(picked.bytes / WORD);
    return picked;
}

/* Two parts with as many words each. Some lie in one array, as those of a memory pool do. */
static long pick_pair(player *self, part *one, part *other) {
    array *first = pick_array(self, NULL);
    if (below(self, 4)) {
        array *second = pick_array(self, first);
        *one = pick_part(self, first->bytes < second->bytes ? first : second, WORD);
        *other = place_part(self, one->array == first ? second : first, one->bytes, WORD);
    } else {
        size_t words = first->bytes / WORD, n = 1 + below(self, words / 2);
        size_t distance = WORD * (n + below(self, 2) * below(self, words - 2 * n + 1));
        *one = place_part(self, first, distance + n * WORD, WORD);
        one->bytes = n * WORD;
        *other = (part){first, (char *)one->device + distance, (char *)one->model + distance,
                        one->bytes};
    }
    if (below(self, 2)) {
        part swapped = *one;
        *one = *other;
        *other = swapped;
    }
    return (long)(one->bytes / WORD);
}

void launch_map(player *self) {
    part x, y;
    long n;
    unsigned k = (unsigned)below(self, 1000);
    size_t kind = below(self, 8);
    if (kind < 3) {
        n = pick_pair(self, &x, &y);
        part z = kind ? x : y;
        RUN(mix, pick_shape(self, n), (x.model, y.model, z.model, n), &x.device, &y.device,
            &z.device, &n);
        return;
    }
    x = pick_words(self, &n);
    if (kind == 3)
        RUN(number, pick_shape(self, n), (x.model, n), &x.device, &n);
    else if (kind == 4)
        RUN(stride, pick_shape(self, 1 + n / 5), (x.model, n), &x.device, &n);
    else if (kind == 5)
        RUN(churn, pick_shape(self, n), (x.model, n), &x.device, &n);
    else
        RUN(scale, pick_shape(self, n + (long)below(self, 300)), (x.model, k, n), &x.device, &k,
            &n);
}

void launch_stencils(player *self) {
    part parts[2];
    long n = pick_pair(self, &parts[0], &parts[1]);
    int width = 3 + (int)below(self, granule / 16), height = (int)(n / width);
    bool is_flat = below(self, 2) || height == 0;
    launch_config plane = {.grid = {(unsigned)(width + 15) / 16, (unsigned)(height + 3) / 4, 1},
                           .block = {16, 4, 1},
                           .stream = self->streams[self->stream]};
    for (size_t left = 1 + below(self, 4); left; left--) {
        part out = parts[left % 2], in = parts[1 - left % 2];
        if (is_flat)
            RUN(smooth, pick_shape(self, n), (out.model, in.model, n), &out.device, &in.device, &n);
        else
            RUN(heat, plane, (out.model, in.model, width, height), &out.device, &in.device, &width,
                &height);
    }
}

void launch_fields(player *self) {
    long n;
    part x = pick_words(self, &n);
    n /= 3;
    RUN(fields, pick_shape(self, n + 1), (x.model, n), &x.device, &n);
}

/* Gives the address of an index 0 that lies `first` words before the part. It may be in no
 * allocation, or in another one. Only at the very start of another would it be impossible to tell.
 */
static uintptr_t pick_origin(player *self, part x, long *first) {
    *first = below(self, 2) ? 1 : (long)below(self, largest_bytes());
    *first += ((uintptr_t)x.device - (uintptr_t)*first * WORD) % 256 == 0;
    trace(self, " from index %ld", *first);
    return (uintptr_t)x.device - (uintptr_t)*first * WORD;
}

void launch_gather(player *self) {
    long n, first = 0;
    part x = pick_words(self, &n), table = pick_part(self, pick_array(self, x.array), WORD);
    unsigned length = (unsigned)(table.bytes / WORD);
    uintptr_t origin = below(self, 3) ? pick_origin(self, table, &first) : (uintptr_t)table.device;
    if (below(self, 2)) {
        RUN(gather, pick_shape(self, n), (x.model, table.model, 0, length, n), &x.device, &origin,
            &first, &length, &n);
        return;
    }
    unsigned lowest = (unsigned)first;
    RUN(make_indices, pick_shape(self, n), (x.model, 0, length, n), &x.device, &lowest, &length,
        &n);
    RUN(look_up, pick_shape(self, n), (x.model, table.model, n), &x.device, &origin, &n);
}

void launch_total(player *self) {
    long n;
    part in = pick_words(self, &n), sum = place_part(self, pick_array(self, in.array), WORD, WORD);
    RUN(total, pick_shape(self, n), (sum.model, in.model, n), &sum.device, &in.device, &n);
}

void launch_with_struct(player *self) {
    part out, in;
    int n = (int)pick_pair(self, &out, &in);
    job on_device = {(unsigned char)below(self, 256), out.device, n, in.device};
    job on_host = {on_device.factor, out.model, n, in.model};
    RUN(run_job, pick_shape(self, n), (on_host), &on_device);
}

/* The end often lies just past the allocation, where another may begin. */
void launch_with_ends(player *self) {
    long n;
    part x = pick_words(self, &n);
    unsigned *end = (unsigned *)x.device + n;
    RUN(between, pick_shape(self, n), (x.model, (unsigned *)x.model + n), &x.device, &end);
}

void launch_with_shift(player *self) {
    long n, first;
    part x = pick_words(self, &n);
    uintptr_t origin = pick_origin(self, x, &first);
    RUN(shifted, pick_shape(self, n), (x.model, 0, n), &origin, &first, &n);
}

/* The kernel reads or writes pinned memory in place. */
void launch_on_host_memory(player *self) {
    long n;
    part x = pick_words(self, &n);
    transfer *other = begin_transfer(self, x.bytes, true);
    unsigned *values = (unsigned *)other->host;
    if (below(self, 2)) {
        fill_randomly(self, values, x.bytes);
        RUN(mix, pick_shape(self, n), (x.model, x.model, values, n), &x.device, &x.device, &values,
            &n);
    } else {
        unsigned *expected = host_allocate(x.bytes);
        other->expected = (char *)expected;
        RUN(mix, pick_shape(self, n), (expected, x.model, x.model, n), &values, &x.device,
            &x.device, &n);
    }
}

void launch_with_barrier(player *self) {
    long n;
    part x = pick_words(self, &n);
    launch_config shape = pick_shape(self, n);
    size_t block = shape.block[0];
    shape.grid[0] = (unsigned)((size_t)n / block);
    shape.shared_bytes = (unsigned)block * WORD;
    if (shape.grid[0])
        launch_somehow(self, pick_image(self), "mirror", shape, (void *[]){&x.device, NULL});
    for (size_t i = 0; !self->skips_model && i < shape.grid[0] * block / 2; i++) {
        unsigned *words = (unsigned *)x.model + i / (block / 2) * block;
        size_t low = i % (block / 2), high = block - 1 - low;
        unsigned swapped = words[low];
        words[low] = words[high];
        words[high] = swapped;
    }
}

/* ---- Variables, of which each image has its own */

void launch_with_variables(player *self) {
    long n;
    part x = pick_words(self, &n);
    image_kind kind = pick_image(self);
    use(self, &self->variables[kind]);
    variables *values = (variables *)self->variables[kind].model;
    memcpy(weights, values->weights, sizeof weights);
    bias = values->bias;
    if (below(self, 5))
        RUN_FROM(kind, weigh, pick_shape(self, n), (x.model, n), &x.device, &n);
    else
        RUN_FROM(kind, set_bias, pick_shape(self, 1), (x.model), &x.device);
    values->bias = bias;
}

void access_variables(player *self) {
    bool is_synchronous = goes_synchronous(self);
    image_kind kind = pick_image(self);
    use(self, &self->variables[kind]);
    variables *values = (variables *)self->variables[kind].model;
    size_t first = below(self, 5), bytes = WORD * (first < 4 ? 1 + below(self, 4 - first) : 1);
    unsigned *start = image_variable(self->images[kind], first < 4 ? "weights" : "bias");
    part chosen = {NULL, start + first % 4, first < 4 ? &values->weights[first] : &values->bias,
                   bytes};
    stream *queue = self->streams[self->stream];
    size_t way = below(self, 5);
    trace(self, " word %zu of image %d, in way %zu", first, kind, way);
    if (way == 0) {
        download(self, chosen, is_synchronous);
    } else if (way == 1) {
        part from = place_part(self, pick_array(self, NULL), bytes, WORD);
        CHECK(cu.cuMemcpyDtoDAsync(chosen.device, from.device, bytes, queue));
        memcpy(chosen.model, from.model, bytes);
    } else if (way == 2) {
        CHECK(cu.cuMemsetD8Async(chosen.device, (uint8_t)self->step, bytes, queue));
        memset(chosen.model, (uint8_t)self->step, bytes);
    } else {
        fill_randomly(self, chosen.model, bytes);
        CHECK(is_synchronous ? cu.cuMemcpyHtoD(chosen.device, chosen.model, bytes)
                             : cu.cuMemcpyHtoDAsync(chosen.device, chosen.model, bytes, queue));
    }
}

/* ---- Pointers in device memory, which no launch shows */

void store_a_pointer(player *self) {
    long n;
    size_t index = below(self, STORED_POINTERS);
    part x = self->stored[index] = pick_words(self, &n);
    void *place = (void **)self->pointers.device + index;
    use(self, &self->pointers);
    if (below(self, 2))
        CHECK(cu.cuMemcpyHtoDAsync(place, &x.device, sizeof x.device, self->streams[self->stream]));
    else
        launch_somehow(self, pick_image(self), "store_pointer", pick_shape(self, 1),
                       (void *[]){&place, &x.device, NULL});
}

void follow_a_pointer(player *self) {
    size_t index = below(self, STORED_POINTERS);
    part x = self->stored[index];
    if (!x.array)
        return;
    void *place = (void **)self->pointers.device + index;
    unsigned *on_host = x.model;
    long n = (long)(x.bytes / WORD);
    use(self, &self->pointers);
    use(self, x.array);
    RUN(follow, pick_shape(self, n), (&on_host, n), &place, &n);
}

void follow_a_variable(player *self) {
    part out, in;
    long n = pick_pair(self, &out, &in);
    image_kind kind = pick_image(self);
    use(self, &self->variables[kind]);
    target = out.model;
    CHECK(cu.cuMemcpyHtoDAsync(image_variable(self->images[kind], "target"), &out.device,
                               sizeof out.device, self->streams[self->stream]));
    RUN_FROM(kind, follow_variable, pick_shape(self, n), (in.model, n), &in.device, &n);
}
