/* The heat stencil, with one column that moves with the step and repeats the first. */
__global__ void driven(const float *in, float *out, long w, long h, long t) {
    long x = (long)blockIdx.x * blockDim.x + threadIdx.x;
    long y = (long)blockIdx.y * blockDim.y + threadIdx.y, at = y * w + x;
    bool edge = x == 0 || y == 0 || x == w - 1 || y == h - 1;
    float value = edge ? in[at] : 0.2f * (in[at] + in[at - 1] + in[at + 1] + in[at - w] + in[at + w]);
    out[at] = x == (t & 255) ? in[y * w] : value;
}
