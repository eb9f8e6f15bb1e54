/* The random program's arrays, streams and graphs, and its choice of actions. */
#include "shuffle.h"

#include <inttypes.h>
#include <pthread.h>
#include <stdarg.h>

enum {
    MOST_THREADS = 4,
    LEAST_BYTES = 256,
    CAPTURED_ACTIONS = 4
};

size_t below(player *self, size_t limit) {
    self->random = self->random * 6364136223846793005U + 1442695040888963407U;
    return (self->random >> 24) % limit;
}

void fill_randomly(player *self, void *to, size_t bytes) {
    uint32_t state = (uint32_t)below(self, UINT32_MAX);
    for (size_t i = 0; i < bytes; i++, state = state * 1664525 + 1013904223)
        ((unsigned char *)to)[i] = (unsigned char)(state >> 24);
}

void trace(const player *self, const char *format, ...) {
    if (!getenv("CLIENT_TRACES") || self->skips_device)
        return;
    va_list values;
    va_start(values, format);
    (void)vfprintf(stderr, format, values);
    va_end(values);
}

size_t largest_bytes(void) {
    return numbers[3] * granule;
}

static bool is_alone(void) {
    return numbers[2] == 1;
}

/* ---- Choosing memory, and ordering its uses */

void use(player *self, array *used) {
    if (used->stream == self->stream || self->skips_model || self->skips_device)
        return;
    if (below(self, 8)) {
        CHECK(cu.cuEventRecord(self->event, self->streams[used->stream]));
        CHECK(cu.cuStreamWaitEvent(self->streams[self->stream], self->event, 0));
    } else {
        CHECK(cu.cuStreamSynchronize(self->streams[used->stream]));
    }
    used->stream = self->stream;
}

array *pick_array(player *self, const array *other) {
    size_t index = below(self, ARRAYS);
    array *picked = &self->arrays[&self->arrays[index] == other ? (index + 1) % ARRAYS : index];
    use(self, picked);
    return picked;
}

part place_part(player *self, array *whole, size_t bytes, size_t unit) {
    size_t places = (whole->bytes - bytes) / unit + 1, kind = below(self, 4);
    size_t offset = unit * (kind == 0 ? 0 : kind == 1 ? places - 1 : below(self, places));
    trace(self, " %c[%zu +%zu of %zu]", (char)('a' + (whole - self->arrays)), offset, bytes,
          whole->bytes);
    return (part){whole, whole->device + offset, whole->model + offset, bytes};
}

part pick_part(player *self, array *whole, size_t unit) {
    size_t units = whole->bytes / unit, kind = below(self, 5);
    return place_part(self, whole,
                      unit * (kind < 2 ? units : 1 + below(self, kind == 2 ? 16 : units)), unit);
}

bool goes_synchronous(player *self) {
    if (self->skips_model || self->skips_device || below(self, 2))
        return false;
    trace(self, " synchronous");
    self->stream = 0;
    return true;
}

/* ---- Allocations */

static void drop_graph(player *self) {
    if (self->graph)
        CHECK(cu.cuGraphExecDestroy(self->graph));
    self->graph = NULL;
}

static void allocate(player *self, array *made) {
    size_t kind = below(self, 6), pitch;
    size_t bytes =
        LEAST_BYTES + below(self, (kind == 0 ? granule / 2 : largest_bytes()) - LEAST_BYTES);
    bytes = kind == 1 ? granule * (1 + bytes / granule) : bytes;
    stream *queue = self->streams[self->stream];
    void *start;
    switch (below(self, 5)) {
    case 0:
        CHECK(cu.cuMemAllocAsync(&start, bytes, queue));
        break;
    case 1:
        CHECK(cu.cuMemAllocFromPoolAsync(&start, bytes, self->pool, queue));
        break;
    case 2: {
        size_t rows = 1 + (bytes - 1) / 512;
        CHECK(cu.cuMemAllocPitch(&start, &pitch, 500, rows, 4));
        REQUIRE(pitch == 512);
        bytes = rows * pitch;
        break;
    }
    default:
        CHECK(cu.cuMemAlloc(&start, bytes));
    }
    REQUIRE((uintptr_t)start % 256 == 0);
    *made = (array){start, host_allocate(bytes), bytes, self->stream};
    trace(self, " %c has %zu at %p", (char)('a' + (made - self->arrays)), bytes, start);
    if (below(self, 3)) {
        fill_randomly(self, made->model, bytes);
        CHECK(cu.cuMemcpyHtoDAsync(start, made->model, bytes, queue));
    } else {
        CHECK(cu.cuMemsetD8Async(start, 0, bytes, queue));
    }
}

/* Either call frees memory of any kind. cuMemFree does not promise to wait for the last use. */
static void release(player *self, array *old) {
    drop_graph(self);
    for (size_t i = 0; i < STORED_POINTERS; i++)
        if (self->stored[i].array == old)
            self->stored[i].array = NULL;
    if (below(self, 2)) {
        use(self, old);
        CHECK(cu.cuMemFreeAsync(old->device, self->streams[self->stream]));
    } else {
        settle(self, old->stream);
        CHECK(cu.cuMemFree(old->device));
    }
    free(old->model);
}

static void reallocate(player *self) {
    array *chosen = &self->arrays[below(self, ARRAYS)];
    release(self, chosen);
    allocate(self, chosen);
}

static void query_pointer(player *self) {
    const array *whole = pick_array(self, NULL);
    char *address = whole->device + below(self, whole->bytes);
    void *start, *on_device;
    size_t bytes;
    int type, card;
    CHECK(cu.cuMemGetAddressRange(&start, &bytes, address));
    REQUIRE(start == whole->device && bytes == whole->bytes);
    CHECK(cu.cuPointerGetAttribute(&type, POINTER_MEMORY_TYPE, address));
    REQUIRE(type == MEMORY_DEVICE);
    const int asked[] = {POINTER_MEMORY_TYPE, POINTER_CARD, POINTER_ON_DEVICE, POINTER_RANGE_START,
                         POINTER_RANGE_SIZE};
    CHECK(cu.cuPointerGetAttributes(COUNT_OF(asked), asked,
                                    (void *[]){&type, &card, &on_device, &start, &bytes}, address));
    REQUIRE(type == MEMORY_DEVICE && card == 0 && on_device == address);
    REQUIRE(start == whole->device && bytes == whole->bytes);
}

/* ---- Waiting */

static void check_transfer(player *self, transfer *done) {
    char what[64];
    (void)snprintf(what, sizeof what, "the download of step %zu", done->step);
    if (done->expected) {
        require_same(done->host, done->expected, done->bytes, what);
        self->hash += hash_of(done->step, done->host, done->bytes);
    }
    /* An upload that has not yet taken its bytes gets the wrong ones. */
    explicit_bzero(done->host, done->bytes);
    if (!done->is_pinned)
        free(done->host);
    free(done->expected);
    *done = (transfer){0};
}

static int poll_stream(player *self, stream *queue, bool through_event) {
    int code = through_event ? cu.cuEventRecord(self->event, queue) : 0;
    if (!code)
        do
            code = through_event ? cu.cuEventQuery(self->event) : cu.cuStreamQuery(queue);
        while (code == NOT_READY);
    return code;
}

void settle(player *self, size_t index) {
    stream *queue = self->streams[index];
    size_t way = below(self, 5);
    if (way < 2) {
        CHECK(poll_stream(self, queue, way));
    } else if (way == 2) {
        CHECK(cu.cuEventRecord(self->event, queue));
        CHECK(cu.cuEventSynchronize(self->event));
    } else {
        /* Waiting for the context would ruin another thread's capture. */
        CHECK(way == 3 && is_alone() ? cu.cuCtxSynchronize() : cu.cuStreamSynchronize(queue));
    }
    for (size_t i = 0; i < MOST_TRANSFERS; i++)
        if (self->transfers[i].host && self->transfers[i].stream == index)
            check_transfer(self, &self->transfers[i]);
}

static void settle_current(player *self) {
    settle(self, self->stream);
}

transfer *begin_transfer(player *self, size_t bytes, bool is_pinned) {
    size_t place = ++self->transfer_count % MOST_TRANSFERS;
    transfer *made = &self->transfers[place];
    if (made->host)
        settle(self, made->stream);
    *made = (transfer){
        .bytes = bytes, .stream = self->stream, .step = self->step, .is_pinned = is_pinned};
    made->host = made->is_pinned ? memset(self->pinned + place * largest_bytes(), 0, bytes)
                                 : host_allocate(bytes);
    trace(self, made->is_pinned ? " pinned" : " pageable");
    return made;
}

void end_transfer(player *self, bool is_synchronous) {
    transfer *latest = &self->transfers[self->transfer_count % MOST_TRANSFERS];
    if (is_synchronous || !latest->is_pinned)
        check_transfer(self, latest);
}

/* ---- Images */

static void load_image(player *self, image_kind kind) {
    self->images[kind] = image_load(kind);
    *(variables *)self->variables[kind].model = (variables){{3, 5, 7, 9}, 11};
}

static void reload_image(player *self) {
    image_kind kind = (image_kind)below(self, IMAGE_KINDS);
    drop_graph(self);
    for (size_t i = 0; i < STREAMS; i++)
        settle(self, i);
    image_unload(self->images[kind]);
    load_image(self, kind);
}

/* ---- Actions */

static void capture_graph(player *self);
static void launch_graph(player *self);

static const struct {
    const char *name;
    void (*act)(player *self);
    size_t weight;
    bool can_be_captured;
} actions[] = {
#define ACTION(name, weight, can_be_captured)                                                      \
    { #name, name, weight, can_be_captured }
    ACTION(launch_map, 14, true),
    ACTION(launch_stencils, 8, true),
    ACTION(launch_fields, 3, true),
    ACTION(launch_gather, 3, true),
    ACTION(launch_total, 2, true),
    ACTION(launch_with_struct, 3, true),
    ACTION(launch_with_ends, 3, true),
    ACTION(launch_with_barrier, 2, true),
    ACTION(launch_with_variables, 6, true),
    ACTION(access_variables, 4, false),
    ACTION(store_a_pointer, 2, false),
    ACTION(follow_a_pointer, 2, false),
    ACTION(upload_line, 6, false),
    ACTION(download_line, 6, false),
    ACTION(copy_line, 5, true),
    ACTION(fill_line, 3, true),
    ACTION(fill_rows, 2, true),
    ACTION(copy_box, 3, true),
    ACTION(transfer_box, 4, false),
    ACTION(reallocate, 4, false),
    ACTION(query_pointer, 2, false),
    ACTION(settle_current, 5, false),
    ACTION(capture_graph, 1, false),
    ACTION(launch_graph, 2, false),
    ACTION(launch_with_shift, 2, true),
    ACTION(launch_on_host_memory, 2, false),
    ACTION(follow_a_variable, 1, false),
    ACTION(reload_image, 1, false),
#undef ACTION
};

static void act(player *self, bool is_for_graph) {
    size_t index;
    do
        index = below(self, COUNT_OF(actions));
    while (below(self, 16) >= actions[index].weight ||
           (is_for_graph && !actions[index].can_be_captured));
    if (numbers[4] >> index & 1)
        return;
    trace(self, "\n%zu: %s (%zu) on stream %zu:", self->step, actions[index].name, index,
          self->stream);
    actions[index].act(self);
}

/* The same seed gives the same actions, for the capture and for the model at each launch. */
static void play_graph(player *self, bool *skipped) {
    uint64_t resumed = self->random;
    self->random = self->graph_seed;
    *skipped = true;
    for (int i = 0; i < CAPTURED_ACTIONS; i++)
        act(self, true);
    *skipped = false;
    self->random = resumed;
}

static void capture_graph(player *self) {
    graph *captured;
    drop_graph(self);
    self->graph_seed = below(self, UINT32_MAX);
    self->stream = STREAMS - 1;
    CHECK(cu.cuStreamBeginCapture(self->streams[self->stream],
                                  is_alone() ? CAPTURE_GLOBAL : CAPTURE_THREAD_LOCAL));
    play_graph(self, &self->skips_model);
    CHECK(cu.cuStreamEndCapture(self->streams[self->stream], &captured));
    CHECK(cu.cuGraphInstantiateWithFlags(&self->graph, captured, 0));
    CHECK(cu.cuGraphDestroy(captured));
}

static void launch_graph(player *self) {
    if (!self->graph)
        return;
    for (size_t i = 0; i < ARRAYS; i++)
        use(self, &self->arrays[i]);
    for (size_t i = 0; i < IMAGE_KINDS; i++)
        use(self, &self->variables[i]);
    CHECK(cu.cuGraphLaunch(self->graph, self->streams[self->stream]));
    play_graph(self, &self->skips_device);
}

/* ---- Players */

static void set_up(player *self) {
    enter_context();
    for (size_t i = 1; i < STREAMS; i++)
        CHECK(cu.cuStreamCreate(&self->streams[i], i > 1 ? STREAM_NON_BLOCKING : 0));
    CHECK(cu.cuEventCreate(&self->event, below(self, 2) ? EVENT_WITHOUT_TIMING : 0));
    CHECK(cu.cuMemPoolCreate(&self->pool,
                             &(pool_properties){.type = 1, .location = {LOCATION_DEVICE, 0}}));
    CHECK(cu.cuMemAllocHost((void **)&self->pinned, MOST_TRANSFERS * largest_bytes()));
    CHECK(cu.cuMemAlloc((void **)&self->pointers.device, STORED_POINTERS * sizeof(void *)));
    for (image_kind kind = 0; kind < IMAGE_KINDS; kind++) {
        self->variables[kind].model = host_allocate(sizeof(variables));
        load_image(self, kind);
    }
    for (size_t i = 0; i < ARRAYS; i++)
        allocate(self, &self->arrays[i]);
}

static void tear_down(player *self) {
    for (array *each = self->arrays; each < self->arrays + ARRAYS; each++) {
        trace(self, "\n%zu: last download:", ++self->step);
        use(self, each);
        download(self, place_part(self, each, each->bytes, 1), false);
        release(self, each);
    }
    for (size_t i = 0; i < STREAMS; i++)
        settle(self, i);
    for (size_t i = 1; i < STREAMS; i++)
        CHECK(cu.cuStreamDestroy(self->streams[i]));
    for (image_kind kind = 0; kind < IMAGE_KINDS; kind++) {
        image_unload(self->images[kind]);
        free(self->variables[kind].model);
    }
    CHECK(cu.cuMemFree(self->pointers.device));
    CHECK(cu.cuMemFreeHost(self->pinned));
    CHECK(cu.cuMemPoolDestroy(self->pool));
    CHECK(cu.cuEventDestroy(self->event));
}

static void *play(void *argument) {
    player *self = argument;
    set_up(self);
    for (self->step = 0; self->step < numbers[1]; self->step++) {
        if (below(self, 3) == 0)
            self->stream = below(self, STREAMS);
        act(self, false);
    }
    tear_down(self);
    return NULL;
}

void run_shuffle(void) {
    static player players[MOST_THREADS];
    pthread_t threads[MOST_THREADS];
    size_t count = numbers[2];
    REQUIRE(count >= 1 && count <= MOST_THREADS && numbers[3]);
    for (size_t i = 0; i < count; i++) {
        players[i].random = numbers[0] * MOST_THREADS + i;
        REQUIRE(i == 0 || pthread_create(&threads[i], NULL, play, &players[i]) == 0);
    }
    play(&players[0]);
    for (size_t i = 0; i < count; i++) {
        REQUIRE(i == 0 || pthread_join(threads[i], NULL) == 0);
        printf("%016" PRIx64 "\n", players[i].hash);
    }
}
