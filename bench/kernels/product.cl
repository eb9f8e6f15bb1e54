// c = a * b, where a is m by k, in groups of 16 by 16 that load their tiles into local memory. The
// sizes are multiples of 16. With ROW_MAJOR, b is k by n; otherwise it is stored transposed.
#define TILE 16

kernel void product(global const float *a, global const float *b, global float *c, int n, int k,
                    int pitch) {
    local float a_tile[TILE][TILE];
    local float b_tile[TILE][TILE + 1];
    int x = get_local_id(0), y = get_local_id(1);
    int left = get_group_id(0) * TILE, row = get_group_id(1) * TILE + y;
    float sum = 0.0f;
    for (int start = 0; start < k; start += TILE) {
        a_tile[y][x] = a[row * k + start + x];
#ifdef ROW_MAJOR
        b_tile[y][x] = b[(start + y) * pitch + left + x];
#else
        b_tile[x][y] = b[(left + y) * k + start + x];
#endif
        barrier(CLK_LOCAL_MEM_FENCE);
        for (int i = 0; i < TILE; i++)
            sum += a_tile[y][i] * b_tile[i][x];
        barrier(CLK_LOCAL_MEM_FENCE);
    }
    c[row * n + left + x] = sum;
}
