// Wrong: threads read and write the same four sums at once, and overwrite each other's additions.
// spillway: read x[i0], write sums[*]
__global__ void racy(const unsigned *x, unsigned *sums, size_t n) {
    size_t i = (size_t)blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) sums[i % 4] += x[i];
}

// Right, but all threads queue for four addresses.
// spillway: read x[i0], reduce(+) sums
__global__ void with_atomics(const unsigned *x, unsigned *sums, size_t n) {
    size_t i = (size_t)blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) atomicAdd(&sums[i % 4], x[i]);
}
