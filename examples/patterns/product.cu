// c = a * b, where a is m by K and b is K by N, in blocks of TILE by TILE that share their loads.
#define TILE 8
#define K 32
#define N 24

extern "C" __global__ void product(const float *a, const float *b, float *c, int m) {
    __shared__ float a_tile[TILE][TILE];
    __shared__ float b_tile[TILE][TILE];
    int tx = threadIdx.x;
    int ty = threadIdx.y;
    int column = blockIdx.x * TILE + tx;
    int row = blockIdx.y * TILE + ty;
    float sum = 0.0f;
    for (int start = 0; start < K; start += TILE) {
        a_tile[ty][tx] = row < m ? a[row * K + start + tx] : 0.0f;
        b_tile[ty][tx] = b[(start + ty) * N + column];
        __syncthreads();
        for (int k = 0; k < TILE; k++)
            sum += a_tile[ty][k] * b_tile[k][tx];
        __syncthreads();
    }
    if (row < m)
        c[row * N + column] = sum;
}
