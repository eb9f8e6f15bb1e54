// spillway: read in[i1-1 ... i1+1][w], overwrite out[i1][w]
__global__ void heat(const float *in, float *out, long w, long h) {
    long x = (long)blockIdx.x * blockDim.x + threadIdx.x;
    long y = (long)blockIdx.y * blockDim.y + threadIdx.y;
    if (x >= w || y >= h)
        return;
    long at = y * w + x;
    bool edge = x == 0 || y == 0 || x == w - 1 || y == h - 1;
    out[at] = edge ? in[at] : 0.2f * (in[at] + in[at - 1] + in[at + 1] + in[at - w] + in[at + w]);
}
