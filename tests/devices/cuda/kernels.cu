// The kernels that the driver's double knows. named_kernels.c has each of them again, in C.

// spillway: write x[i0]
extern "C" __global__ void advance(unsigned *x, long n) {
    long i = (long)blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n)
        x[i] = 5 * x[i] + 1;
}

// spillway: read in[i0-1 ... i0+1], overwrite out[i0]
extern "C" __global__ void blend(const unsigned *in, unsigned *out, long n) {
    long i = (long)blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n)
        out[i] = i && i < n - 1 ? in[i - 1] + 3 * in[i + 1] : 7;
}

// spillway: read table[*], overwrite out[i0]
extern "C" __global__ void reverse(const unsigned *table, unsigned *out, long n) {
    long i = (long)blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n)
        out[i] = table[n - 1 - i];
}
