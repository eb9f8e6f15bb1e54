// c = a * b, where a is m by k, in blocks of 16 by 16 that load their tiles into shared memory. The
// sizes are multiples of 16. With ROW_MAJOR, b is k by n; otherwise it is stored transposed.
#define TILE 16

extern "C" __global__ void product(const float *a, const float *b, float *c, int n, int k,
                                   int pitch) {
    __shared__ float a_tile[TILE][TILE];
    __shared__ float b_tile[TILE][TILE + 1];
    int x = threadIdx.x, y = threadIdx.y;
    int left = blockIdx.x * TILE, row = blockIdx.y * TILE + y;
    float sum = 0.0f;
    for (int start = 0; start < k; start += TILE) {
        a_tile[y][x] = a[row * k + start + x];
#ifdef ROW_MAJOR
        b_tile[y][x] = b[(start + y) * pitch + left + x];
#else
        b_tile[x][y] = b[(left + y) * k + start + x];
#endif
        __syncthreads();
        for (int i = 0; i < TILE; i++)
            sum += a_tile[y][i] * b_tile[i][x];
        __syncthreads();
    }
    c[row * n + left + x] = sum;
}
