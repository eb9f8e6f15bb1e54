// spillway: read x[i0], write y[i0]
__global__ void saxpy(const float *x, float *y, float a, long n) {
    long i = (long)blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n)
        y[i] += a * x[i];
}
