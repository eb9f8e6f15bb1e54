// spillway: read in[i2-1 ... i2+1][n][n], overwrite out[i2][n][n]
__global__ void cube(const float *in, float *out, long n, long depth) {
    long x = (long)blockIdx.x * blockDim.x + threadIdx.x;
    long y = (long)blockIdx.y * blockDim.y + threadIdx.y;
    long z = (long)blockIdx.z * blockDim.z + threadIdx.z;
    long at = (z * n + y) * n + x;
    if (x == 0 || y == 0 || z == 0 || x == n - 1 || y == n - 1 || z == depth - 1)
        out[at] = in[at];
    else
        out[at] = 0.125f * (2.0f * in[at] + in[at - 1] + in[at + 1] + in[at - n] + in[at + n] +
                            in[at - n * n] + in[at + n * n]);
}
