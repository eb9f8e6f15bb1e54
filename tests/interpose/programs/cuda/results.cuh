/* Putting random data on the device, and printing what has become of it. */
#ifndef SPILLWAY_TESTS_RESULTS_CUH
#define SPILLWAY_TESTS_RESULTS_CUH

#include "plain.cuh"

constexpr size_t MIB = 1 << 20;
constexpr unsigned BLOCK = 256;

inline unsigned blocks_for(size_t count) {
    return (count + BLOCK - 1) / BLOCK;
}

__device__ inline size_t thread_index() {
    return (size_t)blockIdx.x * blockDim.x + threadIdx.x;
}

/* A copy from ordinary memory may still be under way when it returns, and streams that do not
 * block would not wait for it. */
template <class T, class Value> T *fill(T *array, size_t count, Value value) {
    T *values = generate<T>(count, value);
    CALL(cudaMemcpy(array, values, count * sizeof(T), cudaMemcpyHostToDevice));
    CALL(cudaStreamSynchronize(0));
    free(values);
    return array;
}

inline unsigned *randomise(unsigned *array, size_t count, uint64_t seed) {
    return fill(array, count, [=](size_t i) { return (unsigned)(mixed(seed << 32 | i) >> 32); });
}

inline unsigned *random_words(size_t count, uint64_t seed) {
    return randomise(allocate<unsigned>(count), count, seed);
}

template <class Real> Real *random_reals(size_t count, uint64_t seed) {
    auto value = [=](size_t i) { return random_fraction<Real>(seed << 32 | i); };
    return fill(allocate<Real>(count), count, value);
}

inline void print_hash(const char *label, uint64_t hash) {
    printf("%s: %016" PRIx64 "\n", label, hash);
}

template <class T> uint64_t hash_on_device(const T *array, size_t count) {
    T *values = generate<T>(count, [](size_t) { return 0; });
    CALL(cudaMemcpy(values, array, count * sizeof(T), cudaMemcpyDeviceToHost));
    uint64_t hash = hash_of(values, count * sizeof(T));
    free(values);
    return hash;
}

template <class T> void show(const char *label, const T *array, size_t count) {
    print_hash(label, hash_on_device(array, count));
}

#endif
