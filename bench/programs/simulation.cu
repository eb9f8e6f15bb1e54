/* Two ordinary CUDA simulations on random data, which wait for every step. The program prints a
 * hash of the result, and its times, as JSON.
 *
 *     simulation heat|layers WIDTH HEIGHT STEPS
 */
#include <cmath>

#include "plain.cuh"

constexpr int DIRECTIONS = 9;

__global__ void heat(const float *in, float *out, long w, long h) {
    long x = (long)blockIdx.x * blockDim.x + threadIdx.x;
    long y = (long)blockIdx.y * blockDim.y + threadIdx.y;
    if (x >= w || y >= h)
        return;
    long at = y * w + x;
    bool edge = x == 0 || y == 0 || x == w - 1 || y == h - 1;
    out[at] = edge ? in[at] : 0.2f * (in[at] + in[at - 1] + in[at + 1] + in[at - w] + in[at + w]);
}

__host__ __device__ inline float weight_of(int direction) {
    return direction == 0 ? 4.0f / 9 : direction < 5 ? 1.0f / 9 : 1.0f / 36;
}

/* A D2Q9 lattice Boltzmann step, with a layer of the array for each direction. Cells on the border
 * keep their values. */
__global__ void layers(const float *in, float *out, long w, long h) {
    const int cx[DIRECTIONS] = {0, 1, 0, -1, 0, 1, -1, -1, 1};
    const int cy[DIRECTIONS] = {0, 0, 1, 0, -1, 1, 1, -1, -1};
    long x = (long)blockIdx.x * blockDim.x + threadIdx.x;
    long y = (long)blockIdx.y * blockDim.y + threadIdx.y;
    if (x >= w || y >= h)
        return;
    long n = w * h, cell = y * w + x;
    float f[DIRECTIONS], density = 0, ux = 0, uy = 0;
    if (x == 0 || y == 0 || x == w - 1 || y == h - 1) {
#pragma unroll
        for (int q = 0; q < DIRECTIONS; q++)
            out[q * n + cell] = in[q * n + cell];
        return;
    }
#pragma unroll
    for (int q = 0; q < DIRECTIONS; q++) {
        f[q] = in[q * n + cell - cy[q] * w - cx[q]];
        density += f[q];
        ux += cx[q] * f[q];
        uy += cy[q] * f[q];
    }
    ux /= density;
    uy /= density;
    float at_rest = 1 - 1.5f * (ux * ux + uy * uy);
#pragma unroll
    for (int q = 0; q < DIRECTIONS; q++) {
        float along = 3 * (cx[q] * ux + cy[q] * uy);
        float equilibrium = weight_of(q) * density * (at_rest + along + 0.5f * along * along);
        out[q * n + cell] = f[q] + 1.2f * (equilibrium - f[q]);
    }
}

/* Small disturbances, since an unstable fluid would end as NaN whatever had been computed. */
static float *fluid_near_rest(size_t cells) {
    return generate<float>(DIRECTIONS * cells, [=](size_t i) {
        return weight_of(i / cells) * (0.95f + 0.1f * random_fraction<float>(i));
    });
}

int main(int count, char **words) {
    REQUIRE(count == 5);
    bool is_heat = strcmp(words[1], "heat") == 0;
    REQUIRE(is_heat || strcmp(words[1], "layers") == 0);
    size_t w = positive(words[2]), h = positive(words[3]), steps = positive(words[4]);
    size_t length = w * h * (is_heat ? 1 : DIRECTIONS), bytes = length * sizeof(float);
    float *values =
        is_heat ? generate<float>(length, [](size_t i) { return random_fraction<float>(i); })
                : fluid_near_rest(w * h);
    CALL(cudaSetDevice(0));

    double started = now();
    float *in = allocate<float>(length), *out = allocate<float>(length);
    CALL(cudaMemcpy(in, values, bytes, cudaMemcpyHostToDevice));
    dim3 block(64, 4), grid((w + block.x - 1) / block.x, (h + block.y - 1) / block.y);

    double began = now();
    for (size_t step = 0; step < steps; step++) {
        (is_heat ? heat : layers)<<<grid, block>>>(in, out, w, h);
        LAUNCHED();
        CALL(cudaDeviceSynchronize());
        std::swap(in, out);
    }
    double launched = now();
    CALL(cudaMemcpy(values, in, bytes, cudaMemcpyDeviceToHost));
    double ended = now();

    REQUIRE(std::isfinite(values[h / 2 * w + w / 2]));
    printf("{\"hash\": \"%016" PRIx64 "\", \"peak_bytes\": %zu, \"setup_seconds\": %.9f, "
           "\"work_seconds\": %.9f, \"read_seconds\": %.9f}\n",
           hash_of(values, bytes), 2 * bytes, began - started, ended - began, ended - launched);
    CALL(cudaFree(in));
    CALL(cudaFree(out));
    free(values);
    return 0;
}
