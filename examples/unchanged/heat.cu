/* An ordinary CUDA program, which knows nothing of Spillway. It takes a grid through 64 steps of
 * heat flow in two allocations of 64 MiB, and prints a checksum of the result.
 *
 *     nvcc -g -lineinfo heat.cu -o heat
 *     spillway exec --memory 32M -- ./heat
 */
#include <cstdio>
#include <cstdlib>
#include <utility>

constexpr unsigned SIDE = 4096, STEPS = 64;

__global__ void heat(const float *in, float *out, long w, long h) {
    long x = (long)blockIdx.x * blockDim.x + threadIdx.x;
    long y = (long)blockIdx.y * blockDim.y + threadIdx.y;
    if (x >= w || y >= h)
        return;
    long at = y * w + x;
    bool edge = x == 0 || y == 0 || x == w - 1 || y == h - 1;
    out[at] = edge ? in[at] : 0.2f * (in[at] + in[at - 1] + in[at + 1] + in[at - w] + in[at + w]);
}

static union {
    float value;
    unsigned bits;
} grid[SIDE * SIDE];

static void must(cudaError_t code) {
    if (code != cudaSuccess) {
        fprintf(stderr, "%s\n", cudaGetErrorString(code));
        exit(EXIT_FAILURE);
    }
}

int main() {
    for (unsigned i = 0; i < SIDE * SIDE; i++)
        grid[i].value = (float)(i * 2654435761U >> 24);

    float *in, *out;
    must(cudaMalloc(&in, sizeof grid));
    must(cudaMalloc(&out, sizeof grid));
    must(cudaMemcpy(in, grid, sizeof grid, cudaMemcpyHostToDevice));
    for (unsigned step = 0; step < STEPS; step++) {
        heat<<<dim3(SIDE / 64, SIDE / 4), dim3(64, 4)>>>(in, out, SIDE, SIDE);
        must(cudaGetLastError());
        must(cudaDeviceSynchronize());
        std::swap(in, out);
    }
    must(cudaMemcpy(grid, in, sizeof grid, cudaMemcpyDeviceToHost));

    unsigned checksum = 0;
    for (unsigned i = 0; i < SIDE * SIDE; i++)
        checksum += grid[i].bits * (2 * i + 1);
    printf("checksum %08x\n", checksum);
    return 0;
}
