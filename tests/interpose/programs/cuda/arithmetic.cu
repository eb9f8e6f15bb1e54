/* Kernels whose last bits depend on which multiplies and adds the assembler fuses. At its peak the
 * program has 512 MiB. */
#include "results.cuh"

constexpr size_t ARRAY_BYTES = 256 * MIB;
constexpr int STEPS = 3;

/* Sums of two products can be fused in two ways, and a product with several uses or with a use in
 * a branch may be fused in some of them. The result stays in [0, 1), and keeps the last bits. */
template <class Real> __device__ Real tangle(Real a, Real b, Real c, Real k) {
    Real ab = a * b, bc = b * c, ca = c * a;
    Real sum = ab + bc, difference = ab - ca, cross = a * k - b * c;
    if (a > b)
        sum = sum * k + ca;
    else
        difference = bc - difference * difference;
    Real series = k;
    for (int term = 1; term <= 6; term++)
        series = series * a + (sum * cross - difference * ab) * (Real(1) / term);
    Real result = (series * sum + cross * difference) * (ab + k) - (bc - k) * (ca + cross * cross);
    return result * 64 - floor(result * 64);
}

template <class Real>
__device__ void tangle_neighbours(const Real *in, Real *out, size_t n, Real k) {
    size_t i = thread_index();
    if (i < n)
        out[i] = i == 0 || i == n - 1 ? in[i] : tangle(in[i - 1], in[i], in[i + 1], k);
}

__global__ void floats(const float *in, float *out, size_t n, float k) {
    tangle_neighbours(in, out, n, k);
}

__global__ void doubles(const double *in, double *out, size_t n, double k) {
    tangle_neighbours(in, out, n, k);
}

/* Large arguments take the slow path of sinf, which reads a table in global memory. */
__global__ void functions(const float *in, float *out, size_t n, float k) {
    size_t i = thread_index();
    if (i >= n)
        return;
    float x = in[i], wave = sinf(x * 200000 + k) * expf(k - x * x) + cosf(x) * logf(x + 2);
    float result = wave * x + sqrtf(x * k + 1) / (wave * wave + k);
    out[i] = result * 64 - floorf(result * 64);
}

template <class Real>
void run(const char *name, void (*kernel)(const Real *, Real *, size_t, Real)) {
    size_t n = ARRAY_BYTES / sizeof(Real);
    Real *in = random_reals<Real>(n, 1), *out = allocate<Real>(n);
    for (int step = 0; step < STEPS; step++) {
        kernel<<<blocks_for(n), BLOCK>>>(in, out, n, Real(0.3) + Real(0.1) * step);
        LAUNCHED();
        std::swap(in, out);
    }
    show(name, in, n);
    CALL(cudaFree(in));
    CALL(cudaFree(out));
}

int main() {
    run("floats", floats);
    run("doubles", doubles);
    run("functions", functions);
    return 0;
}
