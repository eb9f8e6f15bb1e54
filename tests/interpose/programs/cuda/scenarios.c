/* Small programs, each of which shows one behaviour. Their first number is the size of an array, in
 * granules. */
#include <inttypes.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include "model.h"

enum {
    BLOCK = 128,
    MOST_ARRAYS = 256
};

typedef struct words {
    void *device;
    unsigned *model;
    long n;
} words;

static size_t array_bytes(void) {
    return numbers[0] * granule;
}

static words make_words(unsigned seed) {
    words made = {NULL, host_allocate(array_bytes()), (long)(array_bytes() / sizeof(unsigned))};
    for (long i = 0; i < made.n; i++)
        made.model[i] = (seed + (unsigned)i) * 2654435761U;
    CHECK(cu.cuMemAlloc(&made.device, array_bytes()));
    CHECK(cu.cuMemcpyHtoD(made.device, made.model, array_bytes()));
    return made;
}

/* Compares the array with its model, and frees both. */
static void finish_words(words self) {
    unsigned *found = host_allocate(array_bytes());
    CHECK(cu.cuMemcpyDtoH(found, self.device, array_bytes()));
    require_same(found, self.model, array_bytes(), "an array");
    printf("%016" PRIx64 "\n", hash_of(0, found, array_bytes()));
    CHECK(cu.cuMemFree(self.device));
    free(found);
    free(self.model);
}

static launch_config shape_for(words x) {
    return line_of((size_t)x.n, BLOCK, NULL);
}

/* Runs a kernel on the model with the arguments in brackets, and on the device with the rest. */
#define RUN(code, name, shape, on_model, ...)                                                      \
    do {                                                                                           \
        const launch_config chosen = shape;                                                        \
        CHECK(launch(image_kernel(code, #name), chosen, (void *[]){__VA_ARGS__}));                 \
        while (next_thread(&chosen))                                                               \
            name on_model;                                                                         \
    } while (0)

static void scale_words(image code, words x, unsigned k) {
    RUN(code, scale, shape_for(x), (x.model, k, x.n), &x.device, &k, &x.n);
}

/* ---- Streaming, and its limits */

/* GRANULES STEPS IMAGE: a stencil that waits after each step. */
static void run_heat(void) {
    image code = image_load((image_kind)numbers[2]);
    words grids[] = {make_words(1), make_words(2)};
    /* A grid has at most 65,535 blocks in y. */
    int width = grids[0].n > 1 << 22 ? 4096 : 64, height = (int)(grids[0].n / width);
    const launch_config plane = {.grid = {(unsigned)width / 32, (unsigned)height / 2, 1},
                                 .block = {32, 2, 1}};
    for (size_t step = 0; step < numbers[1]; step++) {
        words in = grids[step % 2], out = grids[1 - step % 2];
        RUN(code, heat, plane, (out.model, in.model, width, height), &out.device, &in.device,
            &width, &height);
        CHECK(step % 2 ? cu.cuCtxSynchronize() : cu.cuStreamSynchronize(NULL));
    }
    finish_words(grids[0]);
    finish_words(grids[1]);
}

/* GRANULES STEPS: a constant changes between launches. */
static void run_constants(void) {
    image code = image_load(IMAGE_FAT);
    words x = make_words(1);
    for (unsigned step = 0; step < numbers[1]; step++) {
        weights[step % 4] = 2 * step + 1;
        CHECK(cu.cuMemcpyHtoD(image_variable(code, "weights"), weights, sizeof weights));
        RUN(code, weigh, shape_for(x), (x.model, x.n), &x.device, &x.n);
    }
    finish_words(x);
}

/* Launches each kind of kernel on arrays of its own. */
static void run_kinds(void) {
    image code = image_load(IMAGE_PTX);
    words x = make_words(1), y = make_words(2);
    CHECK(launch(image_kernel(code, "_ZN7physics3addILi7EEEvPjl"), shape_for(x),
                 (void *[]){&x.device, &x.n}));
    for (long i = 0; i < x.n; i++)
        x.model[i] += 7;
    job on_device = {3, x.device, (int)x.n, y.device}, on_host = {3, x.model, (int)x.n, y.model};
    RUN(code, run_job, shape_for(x), (on_host), &on_device);
    long third = x.n / 3;
    RUN(code, fields, line_of((size_t)third, BLOCK, NULL), (x.model, third), &x.device, &third);
    unsigned length = (unsigned)y.n;
    RUN(code, gather, shape_for(x), (x.model, y.model, 0, length, x.n), &x.device, &y.device,
        &(long){0}, &length, &x.n);
    scale_words(image_load(IMAGE_MACHINE_CODE), x, 1);
    const launch_config few = line_of(BLOCK, BLOCK, NULL);
    CHECK(cu.cuLaunchCooperativeKernel(image_kernel(code, "stride"), 1, 1, 1, BLOCK, 1, 1, 0, NULL,
                                       (void *[]){&y.device, &y.n}));
    while (next_thread(&few))
        stride(y.model, y.n);
    finish_words(x);
    finish_words(y);
}

/* GRANULES ARRAYS LAUNCHES: machine code works on one array after another. */
static void run_phases(void) {
    image code = image_load(IMAGE_MACHINE_CODE);
    words arrays[MOST_ARRAYS];
    size_t count = numbers[1];
    REQUIRE(count <= MOST_ARRAYS);
    for (unsigned i = 0; i < count; i++)
        arrays[i] = make_words(i);
    for (size_t i = 0; i < count; i++)
        for (unsigned k = 0; k < numbers[2]; k++)
            scale_words(code, arrays[i], k);
    for (size_t i = 0; i < count; i++)
        finish_words(arrays[i]);
}

/* The kernel's one pointer lies in an allocation that it never touches. */
static void run_shifted(void) {
    image code = image_load(IMAGE_PTX);
    words x = make_words(1);
    scale_words(code, x, 1);
    void *origin;
    CHECK(cu.cuMemAlloc(&origin, granule / 4));
    long first = (long)((uintptr_t)x.device - (uintptr_t)origin) / (long)sizeof(unsigned);
    RUN(code, shifted, shape_for(x), (x.model, 0, x.n), &origin, &first, &x.n);
    finish_words(x);
}

/* Ends with work queued, and frees nothing on the device. */
static void run_abandon(void) {
    words x = make_words(1);
    scale_words(image_load(IMAGE_PTX), x, 1);
    free(x.model);
}

/* ---- Sizes */

static size_t hoard(void **held) {
    size_t count = 0;
    int code = 0;
    while (count < MOST_ARRAYS && !(code = cu.cuMemAlloc(&held[count], array_bytes())))
        CHECK(cu.cuMemsetD8(held[count++], 1, array_bytes()));
    EXPECT(OUT_OF_MEMORY, code);
    return count;
}

/* Allocates until it is refused, twice. */
static void run_hoard(void) {
    void *held[MOST_ARRAYS];
    for (int round = 0; round < 2; round++) {
        size_t count = hoard(held);
        printf("%zu\n", count);
        while (count)
            CHECK(cu.cuMemFree(held[--count]));
    }
}

/* Prints the card's size by both calls, and what is free before and after an allocation. */
static void run_sizes(void) {
    size_t size, total_bytes, before, after;
    CHECK(cu.cuDeviceTotalMem(&size, 0));
    CHECK(cu.cuMemGetInfo(&before, &total_bytes));
    words x = make_words(1);
    CHECK(cu.cuMemGetInfo(&after, &total_bytes));
    printf("%zu %zu %zu %zu\n", size, total_bytes, before, after);
    finish_words(x);
}

/* ---- Contexts, events and errors */

/* GRANULES ROUNDS: each reset finds work queued and memory allocated. */
static void run_reset(void) {
    for (unsigned round = 0; round < numbers[1]; round++) {
        image code = image_load(IMAGE_PTX);
        words x = make_words(round), left = make_words(0);
        scale_words(code, x, round);
        finish_words(x);
        scale_words(code, left, round);
        free(left.model);
        CHECK(cu.cuDevicePrimaryCtxReset(0));
        enter_context();
        int type;
        EXPECT(INVALID_VALUE, cu.cuPointerGetAttribute(&type, POINTER_MEMORY_TYPE, left.device));
    }
}

/* The time between two events covers the launches between them. */
static void run_timing(void) {
    image code = image_load(IMAGE_PTX);
    words x = make_words(1);
    event *marks[3];
    for (unsigned i = 0; i < 3; i++) {
        CHECK(cu.cuEventCreate(&marks[i], 0));
        scale_words(code, x, i);
        CHECK(cu.cuEventRecord(marks[i], NULL));
    }
    CHECK(cu.cuEventSynchronize(marks[2]));
    float first, both;
    CHECK(cu.cuEventElapsedTime(&first, marks[0], marks[1]));
    CHECK(cu.cuEventElapsedTime(&both, marks[0], marks[2]));
    REQUIRE(first > 0 && both > first);
    finish_words(x);
}

/* Prints the driver's answers to calls that are wrong, none of which may change the array. */
static void run_mistakes(void) {
    image code = image_load(IMAGE_PTX);
    words x = make_words(1);
    scale_words(code, x, 1);
    function *kernel = image_kernel(code, "number");
    void *arguments[] = {&x.device, &x.n}, *other;
    char *last = (char *)x.device + array_bytes() - 4, host[8] = {0};
    launch_config shapes[] = {shape_for(x), shape_for(x), shape_for(x), shape_for(x), shape_for(x)};
    shapes[0].block[0] = 2048;
    shapes[1].grid[0] = 0;
    shapes[2].grid[1] = 1 << 16;
    shapes[3].shared_bytes = 1 << 20;
    shapes[4].block[2] = 0;
    for (size_t i = 0; i < COUNT_OF(shapes); i++)
        printf("launch %zu: %d\n", i, launch(kernel, shapes[i], arguments));
    printf("no arguments: %d\n", launch(kernel, shape_for(x), NULL));
    printf("upload past the end: %d\n", cu.cuMemcpyHtoD(last, host, sizeof host));
    printf("download past the end: %d\n", cu.cuMemcpyDtoH(host, last, sizeof host));
    printf("copy past the end: %d\n", cu.cuMemcpyDtoD(last, x.device, sizeof host));
    printf("memset past the end: %d\n", cu.cuMemsetD32(last, 0, 2));
    printf("misaligned memset: %d\n", cu.cuMemsetD32(last - 1, 0, 1));
    printf("free of the middle: %d\n", cu.cuMemFree(last));
    printf("empty allocation: %d\n", cu.cuMemAlloc(&other, 0));
    printf("vast allocation: %d\n", cu.cuMemAlloc(&other, SIZE_MAX - 7));
    finish_words(x);
    printf("second free: %d\n", cu.cuMemFree(x.device));
}

/* ---- What is not covered */

static void run_mappings(void) {
    const backing_properties on_device = {.type = 1, .location = {LOCATION_DEVICE, 0}};
    const access_rights rights = {on_device.location, MAY_READ_AND_WRITE};
    words x = make_words(1);
    void *own;
    backing *memory;
    CHECK(cu.cuMemAddressReserve(&own, array_bytes(), 0, NULL, 0));
    CHECK(cu.cuMemCreate(&memory, array_bytes(), &on_device, 0));
    CHECK(cu.cuMemMap(own, array_bytes(), 0, memory, 0));
    CHECK(cu.cuMemSetAccess(own, array_bytes(), &rights, 1));
    CHECK(cu.cuMemcpyDtoD(own, x.device, array_bytes()));
    RUN(image_load(IMAGE_PTX), mix, shape_for(x), (x.model, x.model, x.model, x.n), &x.device, &own,
        &own, &x.n);
    finish_words(x);
    CHECK(cu.cuMemUnmap(own, array_bytes()));
    CHECK(cu.cuMemRelease(memory));
    CHECK(cu.cuMemAddressFree(own, array_bytes()));
}

/* The answer goes to standard error, since it need not be the bare program's. */
static void run_ipc(void) {
    ipc_handle handle;
    words x = make_words(1);
    (void)fprintf(stderr, "handle: %d\n", cu.cuIpcGetMemHandle(&handle, x.device));
    finish_words(x);
}

/* GRANULES and the words of a handle: changes another process's array. */
static void run_guest(void) {
    ipc_handle handle;
    memcpy(&handle, &numbers[1], sizeof handle);
    words x = {NULL, host_allocate(array_bytes()), (long)(array_bytes() / sizeof(unsigned))};
    CHECK(cu.cuIpcOpenMemHandle(&x.device, handle, 1));
    scale_words(image_load(IMAGE_PTX), x, 7);
    CHECK(cu.cuCtxSynchronize());
    CHECK(cu.cuIpcCloseMemHandle(x.device));
    free(x.model);
}

static void invite_guest(const ipc_handle *handle) {
    char texts[1 + COUNT_OF(handle->words)][24];
    char *line[3 + COUNT_OF(texts)] = {"cuda_client", "guest"};
    for (size_t i = 0; i < COUNT_OF(texts); i++) {
        line[2 + i] = texts[i];
        (void)snprintf(texts[i], sizeof *texts, "%" PRIu64, i ? handle->words[i - 1] : numbers[0]);
    }
    pid_t guest;
    int status;
    REQUIRE(posix_spawn(&guest, "/proc/self/exe", NULL, NULL, line, environ) == 0);
    REQUIRE(waitpid(guest, &status, 0) == guest && status == 0);
}

/* Shares the last of three arrays with another process, while the others are in use. */
static void run_share(void) {
    image code = image_load(IMAGE_PTX);
    words x = make_words(1), y = make_words(2), shared = make_words(3);
    RUN(code, mix, shape_for(x), (shared.model, x.model, y.model, x.n), &shared.device, &x.device,
        &y.device, &x.n);
    ipc_handle handle;
    CHECK(cu.cuIpcGetMemHandle(&handle, shared.device));
    scale_words(code, x, 1);
    scale_words(code, y, 2);
    CHECK(cu.cuCtxSynchronize());
    invite_guest(&handle);
    const launch_config shape = shape_for(shared);
    while (next_thread(&shape))
        scale(shared.model, 7, shared.n);
    finish_words(shared);
    finish_words(x);
    finish_words(y);
}

static void run_managed(void) {
    words x = {NULL, host_allocate(array_bytes()), (long)(array_bytes() / sizeof(unsigned))};
    CHECK(cu.cuMemAllocManaged(&x.device, array_bytes(), 1));
    memset(x.device, 0, array_bytes());
    scale_words(image_load(IMAGE_PTX), x, 5);
    CHECK(cu.cuCtxSynchronize());
    require_same(x.device, x.model, array_bytes(), "managed memory");
    finish_words(x);
}

static void run_graph_allocations(void) {
    words x = make_words(1);
    stream *queue;
    graph *captured, *ready;
    void *scratch;
    CHECK(cu.cuStreamCreate(&queue, 0));
    CHECK(cu.cuStreamBeginCapture(queue, CAPTURE_GLOBAL));
    CHECK(cu.cuMemAllocAsync(&scratch, array_bytes(), queue));
    CHECK(cu.cuMemsetD8Async(scratch, 9, array_bytes(), queue));
    CHECK(cu.cuMemcpyDtoDAsync(x.device, scratch, array_bytes(), queue));
    CHECK(cu.cuMemFreeAsync(scratch, queue));
    CHECK(cu.cuStreamEndCapture(queue, &captured));
    CHECK(cu.cuGraphInstantiateWithFlags(&ready, captured, 0));
    CHECK(cu.cuGraphLaunch(ready, queue));
    memset(x.model, 9, array_bytes());
    finish_words(x);
}

/* The stream waits for a word that the host sets only after it has queued a launch. */
static void run_host_waits(void) {
    image code = image_load(IMAGE_PTX);
    words x = make_words(1);
    void *flag;
    CHECK(cu.cuMemAllocHost(&flag, sizeof(uint32_t)));
    *(volatile uint32_t *)flag = 0;
    scale_words(code, x, 1);
    CHECK(cu.cuStreamWaitValue32(NULL, flag, 1, 0));
    scale_words(code, x, 2);
    *(volatile uint32_t *)flag = 1;
    finish_words(x);
}

/* ---- Corners of the driver's rules */

static unsigned word_at(const void *device) {
    unsigned value;
    CHECK(cu.cuMemcpyDtoH(&value, device, sizeof value));
    return value;
}

/* Any command in the legacy stream orders two other streams, and they wait for its commands. */
static void run_legacy_order(void) {
    words x = make_words(1);
    stream *first, *second;
    void *early, *late, *pinned;
    CHECK(cu.cuStreamCreate(&first, 0));
    CHECK(cu.cuStreamCreate(&second, 0));
    CHECK(cu.cuMemAlloc(&early, sizeof(unsigned)));
    CHECK(cu.cuMemAlloc(&late, sizeof(unsigned)));
    CHECK(cu.cuMemAllocHost(&pinned, sizeof(unsigned)));
    image code = image_load(IMAGE_PTX);
    scale_words(code, x, 0);
    for (unsigned turn = 1; turn <= 2; turn++) {
        CHECK(cu.cuMemsetD32Async(early, turn, 1, first));
        if (turn == 1)
            scale_words(code, x, 1);
        else
            CHECK(cu.cuMemsetD32Async(x.device, x.model[0] = 0, 1, NULL));
        CHECK(cu.cuMemcpyDtoDAsync(late, early, sizeof(unsigned), second));
        CHECK(cu.cuStreamSynchronize(second));
        REQUIRE(word_at(late) == turn);
    }
    *(unsigned *)pinned = 0;
    CHECK(cu.cuMemcpyDtoHAsync(pinned, late, sizeof(unsigned), NULL));
    CHECK(cu.cuMemcpyHtoDAsync(x.device, pinned, sizeof(unsigned), first));
    x.model[0] = 2;
    finish_words(x);
}

static void run_survivor(void) {
    void *kept;
    CHECK(cu.cuMemAllocAsync(&kept, array_bytes(), NULL));
    CHECK(cu.cuMemsetD32Async(kept, 7, array_bytes() / sizeof(unsigned), NULL));
    CHECK(cu.cuCtxSynchronize());
    CHECK(cu.cuDevicePrimaryCtxReset(0));
    enter_context();
    printf("%u\n", word_at((char *)kept + array_bytes() - sizeof(unsigned)));
    CHECK(cu.cuMemFree(kept));
}

static void run_dropped_capture(void) {
    stream *queue;
    CHECK(cu.cuStreamCreate(&queue, 0));
    CHECK(cu.cuStreamBeginCapture(queue, CAPTURE_RELAXED));
    CHECK(cu.cuStreamDestroy(queue));
    words x = make_words(1);
    scale_words(image_load(IMAGE_PTX), x, 1);
    finish_words(x);
}

/* Reads the words just outside an array, as careless stencils do. */
static void run_edges(void) {
    words x = make_words(1), y = make_words(2);
    void *out = (unsigned *)y.device - 1, *in = (unsigned *)x.device - 1;
    long n = x.n + 2;
    CHECK(launch(image_kernel(image_load(IMAGE_MACHINE_CODE), "total"),
                 line_of((size_t)n, BLOCK, NULL), (void *[]){&out, &in, &n}));
    finish_words(x);
    finish_words(y);
}

/* No argument names the array, which has had to make way for another that is then freed. */
static void run_return(void) {
    image code = image_load(IMAGE_MACHINE_CODE);
    words x = make_words(1), other = make_words(2);
    void *place;
    CHECK(cu.cuMemAlloc(&place, sizeof x.device));
    CHECK(cu.cuMemcpyHtoD(place, &x.device, sizeof x.device));
    scale_words(code, other, 1);
    finish_words(other);
    for (size_t step = 0; step < numbers[1]; step++)
        RUN(code, follow, shape_for(x), (&x.model, x.n), &place, &x.n);
    finish_words(x);
}

static void run_all_that_is_free(void) {
    size_t available, total;
    void *all;
    CHECK(cu.cuMemGetInfo(&available, &total));
    CHECK(cu.cuMemAlloc(&all, available - 4 * granule));
    CHECK(cu.cuMemsetD8(all, 1, available - 4 * granule));
    printf("%x\n", word_at(all));
}

/* Takes large allocations until one is refused, and then small ones. It prints the sum. */
static void run_hoard_small(void) {
    void *held[MOST_ARRAYS], *small;
    size_t bytes = hoard(held) * array_bytes();
    for (size_t i = 0; i < MOST_ARRAYS && !cu.cuMemAlloc(&small, granule / 2); i++)
        bytes += granule / 2;
    printf("%zu\n", bytes);
}

/* Nothing but a wait, and perhaps a free, follows the launch. */
static void run_unread(void) {
    words x = make_words(1);
    scale_words(image_load(IMAGE_PTX), x, 1);
    CHECK(cu.cuCtxSynchronize());
    free(x.model);
    if (numbers[1])
        CHECK(cu.cuMemFree(x.device));
}

static void run_forked(void) {
    words x = make_words(1);
    scale_words(image_load(IMAGE_PTX), x, 1);
    pid_t child = fork();
    if (child == 0)
        _exit(cu.cuMemFree(x.device));
    int status;
    REQUIRE(child > 0 && waitpid(child, &status, 0) == child);
    printf("child: %d\n", WEXITSTATUS(status));
    finish_words(x);
}

const scenario scenarios[] = {{"legacy_order", run_legacy_order},
                              {"survivor", run_survivor},
                              {"dropped_capture", run_dropped_capture},
                              {"edges", run_edges},
                              {"return", run_return},
                              {"all_that_is_free", run_all_that_is_free},
                              {"hoard_small", run_hoard_small},
                              {"unread", run_unread},
                              {"forked", run_forked},
                              {"shuffle", run_shuffle},
                              {"heat", run_heat},
                              {"constants", run_constants},
                              {"kinds", run_kinds},
                              {"phases", run_phases},
                              {"shifted", run_shifted},
                              {"abandon", run_abandon},
                              {"hoard", run_hoard},
                              {"sizes", run_sizes},
                              {"reset", run_reset},
                              {"timing", run_timing},
                              {"mistakes", run_mistakes},
                              {"mappings", run_mappings},
                              {"ipc", run_ipc},
                              {"guest", run_guest},
                              {"share", run_share},
                              {"managed", run_managed},
                              {"graph_allocations", run_graph_allocations},
                              {"host_waits", run_host_waits},
                              {NULL, NULL}};
