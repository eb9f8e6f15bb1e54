/* Matrix products by cuBLAS, between launches of the program's own kernel, on 256 MiB. */
#include <cublas_v2.h>

#include "results.cuh"

constexpr int SIDE = 4096;
constexpr size_t CELLS = (size_t)SIDE * SIDE;

__global__ void blend(const float *a, const float *b, float *out, size_t n) {
    size_t i = thread_index();
    if (i < n)
        out[i] = a[i] - b[i] / SIDE;
}

int main() {
    float *a = random_reals<float>(CELLS, 1), *b = random_reals<float>(CELLS, 2);
    float *c = random_reals<float>(CELLS, 3), *d = allocate<float>(CELLS);
    cublasHandle_t handle;
    REQUIRE(cublasCreate(&handle) == CUBLAS_STATUS_SUCCESS);
    const float one = 1, zero = 0;
    for (int round = 0; round < 2; round++) {
        blend<<<blocks_for(CELLS), BLOCK>>>(a, c, d, CELLS);
        LAUNCHED();
        REQUIRE(cublasSgemm(handle, CUBLAS_OP_N, CUBLAS_OP_N, SIDE, SIDE, SIDE, &one, d, SIDE, b,
                            SIDE, &zero, c, SIDE) == CUBLAS_STATUS_SUCCESS);
    }
    float norm;
    REQUIRE(cublasSnrm2(handle, CELLS, c, 1, &norm) == CUBLAS_STATUS_SUCCESS);
    printf("norm: %a\n", norm);
    show("product", c, CELLS);
    REQUIRE(cublasDestroy(handle) == CUBLAS_STATUS_SUCCESS);
    return 0;
}
