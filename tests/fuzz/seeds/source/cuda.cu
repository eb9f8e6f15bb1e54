#include <cstdio>
#include <cooperative_groups.h>
namespace cg = cooperative_groups;
namespace a { using T = int; enum E { X, Y = 1 << 2 }; __constant__ float c[2] = {1};
struct S : B<T> { public: S() : x{1} {} __device__ int operator()(int) const; };
extern "C" { __device__ int at(int x) { return static_cast<int>(x) * c[0]; } }
// spillway: write y[i0]
__global__ void __launch_bounds__(64) k(float *__restrict__ y, const T n, S s = S()) {
    extern __shared__ int t[]; auto g = cg::this_grid(); __syncthreads();
#pragma unroll Y
    y[at((long)blockIdx.x * blockDim.x + threadIdx.x)] = n ? Y : gridDim.x;
} }
using namespace a; int main() { k<<<1, 1>>>(R"x(")x"); }
