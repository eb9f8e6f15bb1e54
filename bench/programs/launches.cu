/* Times small launches, with few and then with many allocations alive. The program prints the
 * seconds that one launch takes on the host in each case, and those of an allocation, as JSON.
 *
 *     launches FEW MANY BATCHES
 */
#include "plain.cuh"

/* The driver's queue holds a whole batch, so no launch waits for the device. */
constexpr size_t BATCH = 200;
/* A smaller allocation would be left to the driver. */
constexpr size_t WORDS = (2 << 20) / sizeof(unsigned);

__global__ void add(const unsigned *in, unsigned *out, unsigned addend) {
    out[threadIdx.x] = in[threadIdx.x] + addend;
}

static std::vector<unsigned *> arrays;

/* Each launch passes a count on to the next array. Returns the median of the batches. */
static double launch_seconds(size_t alive, size_t batches) {
    while (arrays.size() < alive) {
        arrays.push_back(allocate<unsigned>(WORDS));
        CALL(cudaMemset(arrays.back(), 0, WORDS * sizeof(unsigned)));
    }
    CALL(cudaMemset(arrays[0], 0, sizeof(unsigned)));
    std::vector<double> times;
    size_t launches = 0;
    for (size_t batch = 0; batch < batches; batch++) {
        CALL(cudaDeviceSynchronize());
        double began = now();
        for (size_t i = 0; i < BATCH; i++, launches++)
            add<<<1, 32>>>(arrays[launches % alive], arrays[(launches + 1) % alive], 1);
        times.push_back((now() - began) / BATCH);
        LAUNCHED();
    }
    unsigned counted;
    CALL(cudaMemcpy(&counted, arrays[launches % alive], sizeof counted, cudaMemcpyDeviceToHost));
    REQUIRE(counted == launches);
    std::sort(times.begin(), times.end());
    return times[batches / 2];
}

/* Returns the seconds of one allocation of 64 MiB with its free, in the median batch. */
static double allocation_seconds(bool is_ordered) {
    constexpr size_t BYTES = 64 << 20, BATCHES = 5;
    std::vector<double> times;
    for (size_t batch = 0; batch < BATCHES; batch++) {
        double began = now();
        for (size_t i = 0; i < BATCH; i++) {
            void *memory;
            CALL(is_ordered ? cudaMallocAsync(&memory, BYTES, 0) : cudaMalloc(&memory, BYTES));
            CALL(is_ordered ? cudaFreeAsync(memory, 0) : cudaFree(memory));
        }
        times.push_back((now() - began) / BATCH);
    }
    std::sort(times.begin(), times.end());
    return times[BATCHES / 2];
}

int main(int count, char **words) {
    REQUIRE(count == 4);
    double few = launch_seconds(positive(words[1]), positive(words[3]));
    double many = launch_seconds(positive(words[2]), positive(words[3]));
    double plain = allocation_seconds(false), ordered = allocation_seconds(true);
    printf("{\"launch_seconds\": [%.12f, %.12f], \"allocation_seconds\": [%.12f, %.12f]}\n", few,
           many, plain, ordered);
    return 0;
}
