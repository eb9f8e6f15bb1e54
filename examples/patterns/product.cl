// c = a * b, where a is m by K and b is K by N, in groups of TILE by TILE that share their loads.
#define TILE 8
#define K 32
#define N 24

kernel void product(global const float *a, global const float *b, global float *c, int m) {
    local float a_tile[TILE][TILE];
    local float b_tile[TILE][TILE];
    int tx = get_local_id(0);
    int ty = get_local_id(1);
    int column = get_group_id(0) * TILE + tx;
    int row = get_group_id(1) * TILE + ty;
    float sum = 0.0f;
    for (int start = 0; start < K; start += TILE) {
        a_tile[ty][tx] = row < m ? a[row * K + start + tx] : 0.0f;
        b_tile[ty][tx] = b[(start + ty) * N + column];
        barrier(CLK_LOCAL_MEM_FENCE);
        for (int k = 0; k < TILE; k++)
            sum += a_tile[ty][k] * b_tile[k][tx];
        barrier(CLK_LOCAL_MEM_FENCE);
    }
    if (row < m)
        c[row * N + column] = sum;
}
