/* The reference for the library's reduction. Positive floats have the order of their bits. */
__global__ void maximum(const unsigned *x, long n, unsigned *most) {
    unsigned mine = 0;
    for (long i = (long)blockIdx.x * blockDim.x + threadIdx.x; i < n; i += gridDim.x * blockDim.x)
        mine = max(mine, x[i]);
    atomicMax(most, mine);
}
