/* Thrust's sort, whose blocks wait for each other. With its scratch space it has over 256 MiB. */
#include <thrust/execution_policy.h>
#include <thrust/sort.h>

#include "results.cuh"

int main() {
    size_t n = 128 * MIB / sizeof(unsigned);
    unsigned *keys = random_words(n, 1);
    thrust::sort(thrust::device, keys, keys + n);
    show("sorted", keys, n);
    CALL(cudaFree(keys));
    return 0;
}
