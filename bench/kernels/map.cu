// spillway: write x[i0]
__global__ void map(unsigned int *x) {
    long i = (long)blockIdx.x * blockDim.x + threadIdx.x;
    x[i] = 5 * x[i] + 1;
}
