/* Uses of the CUDA runtime, of which the first argument names one. Each prints the same on every
 * run, and has 512 MiB at its peak unless it says otherwise. */
#include <cooperative_groups.h>
#include <spawn.h>
#include <string>
#include <sys/wait.h>
#include <unistd.h>

#include "results.cuh"

namespace groups = cooperative_groups;

constexpr size_t BYTES = 256 * MIB, N = BYTES / sizeof(unsigned);
constexpr int SKIP_STATUS = 77;

static char **arguments;

/* It streams, and a launch that is lost, repeated or out of order changes every result. */
__global__ void advance(const unsigned *in, unsigned *out, size_t n) {
    size_t i = thread_index();
    if (i < n)
        out[i] = in[i] * 5 + 2 * (i > 0 ? in[i - 1] : 0) + 1;
}

static void launch_advance(const unsigned *in, unsigned *out, size_t n, cudaStream_t stream = 0) {
    advance<<<blocks_for(n), BLOCK, 0, stream>>>(in, out, n);
    LAUNCHED();
}

/* Two arrays, of which `a` has the latest values. */
struct Pair {
    size_t n;
    unsigned *a, *b;

    explicit Pair(size_t count = N, uint64_t seed = 1)
        : n(count), a(random_words(n, seed)), b(allocate<unsigned>(n)) {
    }

    /* Writes both arrays. */
    void advance_twice(cudaStream_t stream = 0) const {
        launch_advance(a, b, n, stream);
        launch_advance(b, a, n, stream);
    }

    void show_both() const {
        show("a", a, n);
        show("b", b, n);
    }
};

static cudaStream_t new_stream() {
    cudaStream_t stream;
    CALL(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
    return stream;
}

static void plain() {
    Pair pair;
    pair.advance_twice();
    pair.show_both();
}

// ---- Variables

__constant__ unsigned factors[4] = {3, 5, 7, 9};
__device__ unsigned bias = 11;

__global__ void scale(unsigned *a, unsigned *b, size_t n) {
    size_t i = thread_index();
    if (i < n) {
        a[i] = a[i] * factors[i % 4] + bias;
        b[i] += a[i];
    }
}

__global__ void raise_bias() {
    bias = bias * 3 + 1;
}

static void variables() {
    unsigned *a = random_words(N, 1), *b = random_words(N, 2), *address, value;
    CALL(cudaGetSymbolAddress((void **)&address, bias));
    for (unsigned step = 0; step < 10; step++) {
        scale<<<blocks_for(N), BLOCK>>>(a, b, N);
        LAUNCHED();
        value = 2 * step + 101;
        size_t offset = step % 4 * sizeof value;
        switch (step % 5) {
        case 0:
            CALL(cudaMemcpyToSymbol(factors, &value, sizeof value, offset));
            break;
        case 1:
            CALL(cudaMemcpyToSymbolAsync(bias, &value, sizeof value, 0, cudaMemcpyHostToDevice));
            CALL(cudaStreamSynchronize(0));
            break;
        case 2:
            raise_bias<<<1, 1>>>();
            LAUNCHED();
            break;
        case 3:
            CALL(cudaMemset(address, step, 1));
            break;
        default:
            CALL(cudaMemcpyToSymbol(bias, a + N / 2, sizeof value, 0, cudaMemcpyDeviceToDevice));
        }
    }
    CALL(cudaMemcpyFromSymbol(&value, bias, sizeof value));
    printf("bias: %u\n", value);
    show("b", b, N);
}

// ---- Allocations

__global__ void advance_rows(const char *in, char *out, size_t pitch, size_t width) {
    size_t x = thread_index(), y = blockIdx.y;
    if (x >= width)
        return;
    unsigned above = y > 0 ? ((const unsigned *)(in + (y - 1) * pitch))[x] : 0;
    ((unsigned *)(out + y * pitch))[x] = ((const unsigned *)(in + y * pitch))[x] * 5 + 2 * above;
}

static void pitched() {
    size_t width = 8190, height = 8192, row = width * sizeof(unsigned), pitch, other_pitch;
    char *a, *b;
    CALL(cudaMallocPitch(&a, &pitch, row, height));
    CALL(cudaMallocPitch(&b, &other_pitch, row, height));
    printf("pitches: %zu %zu\n", pitch, other_pitch);
    unsigned *values = generate<unsigned>(width * height, [](size_t i) { return mixed(i) >> 32; });
    CALL(cudaMemcpy2D(a, pitch, values, row, row, height, cudaMemcpyHostToDevice));
    for (int step = 0; step < 3; step++) {
        advance_rows<<<dim3(blocks_for(width), height), BLOCK>>>(a, b, pitch, width);
        LAUNCHED();
        std::swap(a, b);
    }
    CALL(cudaMemcpy2D(values, row, a, pitch, row, height, cudaMemcpyDeviceToHost));
    print_hash("rows", hash_of(values, row * height));
    CALL(cudaFree(a));
    CALL(cudaFree(b));
}

/* Each step frees its input while the launch that reads it is still in the stream. */
template <class Take> static void replace_at_each_step(Take take) {
    cudaStream_t stream = new_stream();
    unsigned *in = take(stream);
    CALL(cudaStreamSynchronize(stream));
    randomise(in, N, 1);
    for (int step = 0; step < 4; step++) {
        unsigned *out = take(stream);
        launch_advance(in, out, N, stream);
        CALL(cudaFreeAsync(in, stream));
        in = out;
    }
    CALL(cudaStreamSynchronize(stream));
    show("last", in, N);
    CALL(cudaFree(in));
    CALL(cudaStreamDestroy(stream));
}

static void stream_ordered() {
    replace_at_each_step([](cudaStream_t stream) {
        unsigned *array;
        CALL(cudaMallocAsync(&array, BYTES, stream));
        return array;
    });
}

static void pooled() {
    cudaMemPoolProps properties = {};
    properties.allocType = cudaMemAllocationTypePinned;
    properties.location.type = cudaMemLocationTypeDevice;
    cudaMemPool_t pool;
    CALL(cudaMemPoolCreate(&pool, &properties));
    uint64_t keep = UINT64_MAX;
    CALL(cudaMemPoolSetAttribute(pool, cudaMemPoolAttrReleaseThreshold, &keep));
    replace_at_each_step([=](cudaStream_t stream) {
        unsigned *array;
        CALL(cudaMallocFromPoolAsync(&array, BYTES, pool, stream));
        return array;
    });
    CALL(cudaMemPoolTrimTo(pool, 0));
    CALL(cudaMemPoolDestroy(pool));
}

/* Asks for 1 GiB in pieces, and goes on with those that it gets. */
static void greedy() {
    size_t n = 64 * MIB / sizeof(unsigned);
    std::vector<unsigned *> arrays;
    cudaError_t code = cudaSuccess;
    for (unsigned *array; arrays.size() < 16 && !(code = cudaMalloc(&array, 64 * MIB));)
        arrays.push_back(array);
    printf("granted: %zu, then %s\n", arrays.size(), cudaGetErrorName(code));
    REQUIRE(cudaGetLastError() == code && arrays.size() >= 2);
    for (; arrays.size() > 1; arrays.pop_back())
        CALL(cudaFree(arrays.back()));
    unsigned *out = allocate<unsigned>(n);
    launch_advance(randomise(arrays[0], n, 1), out, n);
    show("out", out, n);
}

// ---- Copies and memsets

static char *random_host_bytes() {
    return (char *)generate<uint64_t>(BYTES / sizeof(uint64_t), [](size_t i) { return mixed(i); });
}

static void copies_1d() {
    Pair pair;
    char *a = (char *)pair.a, *b = (char *)pair.b, *host = random_host_bytes();
    char *small = allocate<char>(4096);
    pair.advance_twice();
    CALL(cudaMemset(a + 31 * MIB + 1, 0x5A, 70 * MIB + 2));
    CALL(cudaMemcpy(a + 120 * MIB + 3, b + 5, 100 * MIB + 1, cudaMemcpyDeviceToDevice));
    CALL(cudaMemcpy(small, a + 128 * MIB - 2048, 4096, cudaMemcpyDefault));
    pair.advance_twice();
    CALL(cudaMemcpy(a + 64 * MIB - 7, host + 1, 13, cudaMemcpyHostToDevice));
    CALL(cudaMemcpy(a + 190 * MIB, host + 9, 40 * MIB, cudaMemcpyDefault));
    CALL(cudaMemcpyAsync(a + 2 * MIB, a + 200 * MIB, 20 * MIB, cudaMemcpyDefault));
    CALL(cudaMemcpyAsync(a + BYTES - 4096, small, 4096, cudaMemcpyDeviceToDevice));
    CALL(cudaMemsetAsync(a, 1, 3));
    pair.advance_twice();
    CALL(cudaMemcpy(host + 3, b + 90 * MIB + 1, 50 * MIB, cudaMemcpyDefault));
    print_hash("host", hash_of(host, BYTES));
    pair.show_both();
}

static void copies_2d() {
    Pair pair;
    char *a = (char *)pair.a, *b = (char *)pair.b, *host = random_host_bytes();
    size_t pitch = 32768;
    pair.advance_twice();
    CALL(cudaMemset2D(a + 100 * pitch + 7, pitch, 0x3C, 1001, 8000));
    CALL(cudaMemcpy2D(a + 4096, pitch, b + 512, pitch / 2, 9000, 8191, cudaMemcpyDeviceToDevice));
    pair.advance_twice();
    CALL(cudaMemcpy2D(a + 20000, pitch, host, 5000, 4999, 7000, cudaMemcpyHostToDevice));
    CALL(cudaMemcpy2DAsync(a + pitch - 4, pitch, b, pitch, 4, 8191, cudaMemcpyDefault));
    CALL(cudaMemset2DAsync(a + 4000 * pitch, pitch, 0x77, 16, 3));
    pair.advance_twice();
    CALL(cudaMemcpy2D(host + 1, 3000, b + 9 * pitch + 5, pitch, 2500, 8100, cudaMemcpyDefault));
    print_hash("host", hash_of(host, BYTES));
    pair.show_both();
}

/* Both arrays and the host's memory are boxes of 2048 bytes by 512 rows by 256 slices. */
static cudaPitchedPtr box(void *memory) {
    return make_cudaPitchedPtr(memory, 2048, 2048, 512);
}

static cudaMemcpy3DParms box_copy(void *to, void *from, cudaMemcpyKind kind, size_t shift) {
    cudaMemcpy3DParms copy = {};
    copy.dstPtr = box(to);
    copy.dstPos = make_cudaPos(100 * shift, 30 * shift, 10 * shift);
    copy.srcPtr = box(from);
    copy.srcPos = make_cudaPos(12, 3, 50);
    copy.extent = make_cudaExtent(1000, 300, 200);
    copy.kind = kind;
    return copy;
}

static void copies_3d() {
    Pair pair;
    char *host = random_host_bytes();
    pair.advance_twice();
    CALL(cudaMemset3D(box(pair.a), 0x42, make_cudaExtent(333, 100, 250)));
    cudaMemcpy3DParms across = box_copy(pair.a, pair.b, cudaMemcpyDeviceToDevice, 1);
    CALL(cudaMemcpy3DAsync(&across));
    pair.advance_twice();
    cudaMemcpy3DParms up = box_copy(pair.a, host, cudaMemcpyHostToDevice, 5);
    CALL(cudaMemcpy3D(&up));
    pair.advance_twice();
    cudaMemcpy3DParms down = box_copy(host, pair.b, cudaMemcpyDefault, 2);
    CALL(cudaMemcpy3D(&down));
    print_hash("host", hash_of(host, BYTES));
    pair.show_both();
}

// ---- Queries

static void describe(const char *label, const void *pointer) {
    cudaPointerAttributes found;
    CALL(cudaPointerGetAttributes(&found, pointer));
    printf("%s: type %d, device %d, device pointer %d, host pointer %d\n", label, found.type,
           found.device, found.devicePointer == pointer, found.hostPointer != nullptr);
}

static void describe_both(const Pair &pair) {
    for (const unsigned *array : {pair.a, pair.b})
        for (size_t at : {(size_t)0, N / 2 + 1, N - 1})
            describe("array", array + at);
}

__global__ void reverse(const unsigned *in, unsigned *out, size_t n) {
    size_t i = thread_index();
    if (i < n)
        out[i] = in[n - 1 - i / 32 * 32 - in[i] % 32];
}

static void attributes() {
    Pair pair;
    describe_both(pair);
    pair.advance_twice();
    describe_both(pair);
    reverse<<<blocks_for(N), BLOCK>>>(pair.a, pair.b, N);
    LAUNCHED();
    describe_both(pair);
    void *pinned;
    CALL(cudaMallocHost(&pinned, 4096));
    describe("pinned", pinned);
    describe("small", allocate<char>(100));
    describe("ordinary", &pair);
    pair.show_both();
}

/* Other processes change the free memory, so this one has no output to compare. */
static void memory_info() {
    cudaDeviceProp properties;
    size_t before, after, total;
    CALL(cudaGetDeviceProperties(&properties, 0));
    CALL(cudaMemGetInfo(&before, &total));
    Pair pair;
    pair.advance_twice();
    CALL(cudaMemGetInfo(&after, &total));
    printf("%zu %zu %zu %zu\n", properties.totalGlobalMem, total, before, after);
}

// ---- Streams, events, threads and graphs

struct Sample {
    unsigned *pinned;
    size_t bytes;
    uint64_t hash;
};

static void CUDART_CB hash_sample(void *user) {
    Sample *sample = (Sample *)user;
    sample->hash = hash_of(sample->pinned, sample->bytes);
}

static void streams() {
    Pair pair;
    cudaStream_t first = new_stream(), second = new_stream();
    cudaEvent_t start, middle, end;
    CALL(cudaEventCreate(&start));
    CALL(cudaEventCreateWithFlags(&middle, cudaEventDisableTiming));
    CALL(cudaEventCreate(&end));
    CALL(cudaEventRecord(start, first));
    for (int round = 0; round < 4; round++) {
        pair.advance_twice(first);
        CALL(cudaEventRecord(middle, first));
        CALL(cudaStreamWaitEvent(second, middle));
        std::swap(first, second);
    }
    CALL(cudaEventRecord(end, first));
    cudaError_t code;
    while ((code = cudaEventQuery(end)) == cudaErrorNotReady)
        std::this_thread::yield();
    CALL(code);
    float milliseconds;
    CALL(cudaEventElapsedTime(&milliseconds, start, end));
    printf("the events are in order: %d\n", milliseconds > 0);
    CALL(cudaStreamSynchronize(first));
    CALL(cudaStreamSynchronize(second));
    CALL(cudaStreamDestroy(first));
    CALL(cudaStreamDestroy(second));
    pair.show_both();
}

static void host_functions() {
    Pair pair;
    cudaStream_t stream = new_stream();
    size_t bytes = 4 * MIB;
    unsigned *pinned;
    CALL(cudaMallocHost(&pinned, bytes));
    std::vector<Sample> samples(3, Sample{pinned, bytes, 0});
    for (Sample &sample : samples) {
        pair.advance_twice(stream);
        CALL(cudaMemcpyAsync(pinned, pair.a + N / 2, bytes, cudaMemcpyDeviceToHost, stream));
        CALL(cudaLaunchHostFunc(stream, hash_sample, &sample));
        CALL(cudaMemcpyAsync(pair.a + 9, pinned, bytes, cudaMemcpyHostToDevice, stream));
    }
    CALL(cudaStreamSynchronize(stream));
    /* The wait has given the pinned memory back to the program. */
    memset(pinned, 0, bytes);
    for (const Sample &sample : samples)
        print_hash("sample", sample.hash);
    pair.show_both();
}

/* A kernel writes to the host's memory, so a wait alone shows its result. */
static void zero_copy() {
    Pair pair;
    size_t n = MIB;
    unsigned *pinned;
    CALL(cudaHostAlloc(&pinned, n * sizeof *pinned, cudaHostAllocMapped));
    for (int round = 0; round < 2; round++) {
        pair.advance_twice();
        launch_advance(pair.a + N / 2, pinned, n);
        CALL(cudaDeviceSynchronize());
        print_hash("pinned", hash_of(pinned, n * sizeof *pinned));
    }
}

/* It has 576 MiB, so that no thread's pair fits in a quarter. */
static void threads() {
    std::vector<Pair> pairs;
    for (uint64_t seed = 1; seed <= 3; seed++)
        pairs.emplace_back(96 * MIB / sizeof(unsigned), seed);
    std::vector<uint64_t> hashes(pairs.size());
    std::vector<std::thread> workers;
    for (size_t i = 0; i < pairs.size(); i++)
        workers.emplace_back([&, i] {
            for (int round = 0; round < 8; round++) {
                pairs[i].advance_twice(cudaStreamPerThread);
                CALL(cudaStreamSynchronize(cudaStreamPerThread));
                if (round % 4 == 3)
                    hashes[i] += hash_on_device(pairs[i].a, pairs[i].n);
            }
        });
    for (size_t i = 0; i < pairs.size(); i++) {
        workers[i].join();
        print_hash("thread", hashes[i]);
    }
}

static void graph() {
    Pair pair;
    cudaStream_t stream = new_stream();
    pair.advance_twice(stream);
    cudaGraph_t captured;
    CALL(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
    pair.advance_twice(stream);
    CALL(cudaMemsetAsync(pair.a + N / 4, 7, MIB, stream));
    CALL(cudaMemcpyAsync(pair.a, pair.b + N / 2, 8 * MIB, cudaMemcpyDeviceToDevice, stream));
    CALL(cudaStreamEndCapture(stream, &captured));
    cudaGraphExec_t runnable;
    CALL(cudaGraphInstantiateWithFlags(&runnable, captured, 0));
    for (int round = 0; round < 2; round++) {
        CALL(cudaGraphLaunch(runnable, stream));
        pair.advance_twice(stream);
    }
    CALL(cudaStreamSynchronize(stream));
    CALL(cudaGraphExecDestroy(runnable));
    CALL(cudaGraphDestroy(captured));
    pair.show_both();
}

// ---- Kernels that cannot run in tiles

static int attribute(cudaDeviceAttr which) {
    int value;
    CALL(cudaDeviceGetAttribute(&value, which, 0));
    return value;
}

static void skip_without(cudaDeviceAttr ability) {
    if (!attribute(ability))
        exit(SKIP_STATUS);
}

/* Puts a launch between others that stream. */
template <class Launch> static void between_streamed(const Pair &pair, Launch launch) {
    for (int round = 0; round < 2; round++) {
        pair.advance_twice();
        launch();
        LAUNCHED();
    }
    pair.show_both();
}

__global__ void whole_grid(unsigned *a, unsigned *b, size_t n) {
    size_t stride = (size_t)gridDim.x * blockDim.x;
    for (size_t i = thread_index(); i < n; i += stride)
        b[i] += a[i] * 3;
    groups::this_grid().sync();
    for (size_t i = thread_index(); i < n; i += stride)
        a[i] += b[n - 1 - i];
}

static void cooperative() {
    skip_without(cudaDevAttrCooperativeLaunch);
    Pair pair;
    void *values[] = {&pair.a, &pair.b, &pair.n};
    dim3 grid(2 * attribute(cudaDevAttrMultiProcessorCount));
    between_streamed(pair, [&] {
        CALL(cudaLaunchCooperativeKernel((void *)whole_grid, grid, dim3(BLOCK), values));
    });
}

/* The two blocks of a cluster trade values through their shared memory. */
__global__ void trade(unsigned *a, const unsigned *b) {
#if __CUDA_ARCH__ >= 900
    __shared__ unsigned offered[BLOCK];
    groups::cluster_group cluster = groups::this_cluster();
    offered[threadIdx.x] = b[thread_index()];
    cluster.sync();
    a[thread_index()] += cluster.map_shared_rank(offered, cluster.block_rank() ^ 1)[threadIdx.x];
    cluster.sync();
#endif
}

static void cluster() {
    skip_without(cudaDevAttrClusterLaunch);
    Pair pair;
    cudaLaunchAttribute shape = {};
    shape.id = cudaLaunchAttributeClusterDimension;
    shape.val.clusterDim = {2, 1, 1};
    cudaLaunchConfig_t config = {dim3(blocks_for(N)), dim3(BLOCK), 0, 0, &shape, 1};
    between_streamed(pair, [&] { CALL(cudaLaunchKernelEx(&config, trade, pair.a, pair.b)); });
}

__global__ void follow(unsigned *const *table, size_t n) {
    size_t i = thread_index();
    if (i < n)
        table[0][i] += table[1][i] * 3;
}

/* No argument of the launch names the arrays that it uses. */
static void stored_pointers() {
    Pair pair;
    unsigned *pointers[] = {pair.a, pair.b}, **table = allocate<unsigned *>(2);
    CALL(cudaMemcpy(table, pointers, sizeof pointers, cudaMemcpyHostToDevice));
    between_streamed(pair, [&] { follow<<<blocks_for(N), BLOCK>>>(table, N); });
}

__global__ void fetch(cudaTextureObject_t source, unsigned *a, size_t n) {
    size_t i = thread_index();
    if (i < n)
        a[i] += tex1Dfetch<unsigned>(source, (int)(n - 1 - i));
}

static void texture() {
    Pair pair;
    pair.advance_twice();
    cudaResourceDesc resource = {};
    resource.resType = cudaResourceTypeLinear;
    resource.res.linear.devPtr = pair.b;
    resource.res.linear.desc = cudaCreateChannelDesc<unsigned>();
    resource.res.linear.sizeInBytes = BYTES;
    cudaTextureDesc sampling = {};
    cudaTextureObject_t source;
    CALL(cudaCreateTextureObject(&source, &resource, &sampling, nullptr));
    between_streamed(pair, [&] { fetch<<<blocks_for(N), BLOCK>>>(source, pair.a, N); });
    CALL(cudaDestroyTextureObject(source));
}

// ---- Output, and the life of a context and of a process

__global__ void announce(const unsigned *in, unsigned *out, size_t n) {
    size_t i = thread_index();
    if (i < n)
        out[i] += in[i];
    if (i == n - 1000)
        printf("block %u of %u has %u\n", blockIdx.x, gridDim.x, out[i]);
}

static void printing() {
    Pair pair;
    for (int round = 0; round < 2; round++) {
        pair.advance_twice();
        announce<<<blocks_for(N), BLOCK>>>(pair.b, pair.a, N);
        LAUNCHED();
        CALL(cudaDeviceSynchronize());
        printf("round %d is over\n", round);
        fflush(stdout);
    }
    pair.show_both();
}

/* Each reset finds launches whose results were never read. */
static void reset() {
    for (uint64_t seed = 1; seed <= 2; seed++) {
        Pair pair(N, seed);
        pair.advance_twice();
        show("a", pair.a, N);
        pair.advance_twice();
        CALL(cudaDeviceReset());
    }
}

static void run_child(const char *scenario, const char *argument = nullptr) {
    const char *words[] = {arguments[0], scenario, argument, nullptr};
    pid_t child;
    int status;
    fflush(stdout);
    REQUIRE(posix_spawn(&child, words[0], nullptr, nullptr, (char **)words, environ) == 0);
    REQUIRE(waitpid(child, &status, 0) == child && status == 0);
}

static void parent() {
    Pair pair(N, 2);
    pair.advance_twice();
    run_child("plain");
    pair.advance_twice();
    pair.show_both();
}

static void ipc() {
    Pair pair;
    pair.advance_twice();
    cudaIpcMemHandle_t handle;
    CALL(cudaIpcGetMemHandle(&handle, pair.a));
    std::string digits;
    for (unsigned char byte : handle.reserved)
        digits += {(char)('a' + byte / 16), (char)('a' + byte % 16)};
    pair.advance_twice();
    CALL(cudaDeviceSynchronize());
    run_child("ipc_guest", digits.c_str());
    pair.advance_twice();
    pair.show_both();
}

static void ipc_guest() {
    cudaIpcMemHandle_t handle;
    const char *digits = arguments[2];
    REQUIRE(digits && strlen(digits) == 2 * sizeof handle.reserved);
    for (size_t i = 0; i < sizeof handle.reserved; i++)
        handle.reserved[i] = (digits[2 * i] - 'a') * 16 + (digits[2 * i + 1] - 'a');
    unsigned *shared;
    CALL(cudaIpcOpenMemHandle((void **)&shared, handle, cudaIpcMemLazyEnablePeerAccess));
    show("shared", shared, N);
    launch_advance(shared, shared + N / 2, N / 2);
    CALL(cudaDeviceSynchronize());
    CALL(cudaIpcCloseMemHandle(shared));
}

#define SCENARIO(name)                                                                             \
    { #name, name }

static const struct {
    const char *name;
    void (*run)();
} scenarios[] = {
    SCENARIO(plain),           SCENARIO(variables),   SCENARIO(pitched),
    SCENARIO(stream_ordered),  SCENARIO(pooled),      SCENARIO(greedy),
    SCENARIO(copies_1d),       SCENARIO(copies_2d),   SCENARIO(copies_3d),
    SCENARIO(attributes),      SCENARIO(memory_info), SCENARIO(streams),
    SCENARIO(host_functions),  SCENARIO(zero_copy),   SCENARIO(threads),
    SCENARIO(graph),           SCENARIO(cooperative), SCENARIO(cluster),
    SCENARIO(stored_pointers), SCENARIO(texture),     SCENARIO(printing),
    SCENARIO(reset),           SCENARIO(parent),      SCENARIO(ipc),
    SCENARIO(ipc_guest),
};

int main(int count, char **words) {
    REQUIRE(count >= 2);
    arguments = words;
    for (const auto &scenario : scenarios) {
        if (strcmp(scenario.name, words[1]) == 0) {
            scenario.run();
            return 0;
        }
    }
    give_up(words[1], "there is no such scenario", __FILE__, __LINE__);
}
