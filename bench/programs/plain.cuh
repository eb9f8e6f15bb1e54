/* What the plain CUDA programs of the benchmarks and the tests share. None links Spillway. */
#ifndef SPILLWAY_BENCH_PLAIN_CUH
#define SPILLWAY_BENCH_PLAIN_CUH

#include <algorithm>
#include <atomic>
#include <chrono>
#include <cinttypes>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <thread>
#include <vector>

/* Each of these ends the process with a message and status 1, unless the condition holds or the
 * call succeeds. LAUNCHED follows a launch. */
#define REQUIRE(condition) ((condition) ? (void)0 : give_up(#condition, "", __FILE__, __LINE__))
#define CALL(call) succeed_at(call, #call, __FILE__, __LINE__)
#define LAUNCHED() CALL(cudaGetLastError())

[[noreturn]] inline void give_up(const char *what, const char *why, const char *file, int line) {
    fflush(stdout);
    fprintf(stderr, "%s:%d: %s failed%s%s\n", file, line, what, *why ? ": " : "", why);
    exit(1);
}

inline void succeed_at(cudaError_t code, const char *call, const char *file, int line) {
    if (code != cudaSuccess)
        give_up(call, cudaGetErrorString(code), file, line);
}

/* Seconds on a clock that never jumps. */
inline double now() {
    auto time = std::chrono::steady_clock::now().time_since_epoch();
    return std::chrono::duration<double>(time).count();
}

/* The number in a word of the command line, which must be above zero. */
inline size_t positive(const char *word) {
    char *end;
    long long number = strtoll(word, &end, 10);
    REQUIRE(number > 0 && !*end);
    return number;
}

/* Calls work(first, end) on several threads, for ranges that cover `count`. */
template <class Work> void in_parallel(size_t count, Work work) {
    size_t shares = std::max(1u, std::min(16u, std::thread::hardware_concurrency()));
    std::vector<std::thread> threads;
    for (size_t i = 0; i < shares; i++)
        threads.emplace_back(work, count * i / shares, count * (i + 1) / shares);
    for (std::thread &thread : threads)
        thread.join();
}

inline uint64_t mixed(uint64_t value) {
    value *= UINT64_C(0x9E3779B97F4A7C15);
    return (value ^ value >> 29) * UINT64_C(0xBF58476D1CE4E5B9);
}

/* A number in [0, 1) that depends only on the index. */
template <class Real> Real random_fraction(uint64_t index) {
    return (Real)((int64_t)(mixed(index) >> 11) * 0x1.fffffcp-54);
}

/* Ordinary memory in which element i is value(i). The caller frees it. */
template <class T, class Value> T *generate(size_t count, Value value) {
    T *values = (T *)malloc(count * sizeof(T));
    REQUIRE(values);
    in_parallel(count, [=](size_t first, size_t end) {
        for (size_t i = first; i < end; i++)
            values[i] = value(i);
    });
    return values;
}

inline uint64_t hash_of(const void *memory, size_t bytes) {
    REQUIRE(bytes % sizeof(uint64_t) == 0);
    std::atomic<uint64_t> hash(0);
    in_parallel(bytes / sizeof(uint64_t), [&](size_t first, size_t end) {
        uint64_t sum = 0;
        for (size_t i = first; i < end; i++) {
            uint64_t word;
            memcpy(&word, (const char *)memory + i * sizeof word, sizeof word);
            sum += mixed(word + i);
        }
        hash += sum;
    });
    return hash;
}

template <class T> T *allocate(size_t count) {
    T *array;
    CALL(cudaMalloc(&array, count * sizeof(T)));
    return array;
}

#endif
