/* Blocks of 256 add up 16,384 words each, modulo 2^32. */

// spillway: read x[16384*g0 ... 16384*g0+16383], reduce(+) total
__global__ void sum(const unsigned int *x, unsigned int *total) {
    __shared__ unsigned int group_total;
    long first = (long)blockIdx.x * 16384 + threadIdx.x;
    unsigned int mine = 0;
    for (long k = 0; k < 64; k++)
        mine += x[first + 256 * k];
    if (threadIdx.x == 0)
        group_total = 0;
    __syncthreads();
    atomicAdd(&group_total, mine);
    __syncthreads();
    if (threadIdx.x == 0)
        atomicAdd(total, group_total);
}
