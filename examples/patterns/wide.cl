// c = a * b, where a is m by k and b is k by n. The rows of b lie `pitch` elements apart, and that
// argument serves for nothing else, so the kernel can be shown some columns of b packed together.
kernel void wide(global const float *a, global const float *b, global float *c, int m, int n, int k,
                 int pitch) {
    int column = get_global_id(0);
    int row = get_global_id(1);
    if (column >= n || row >= m)
        return;
    float sum = 0.0f;
    for (int i = 0; i < k; i++)
        sum += a[row * k + i] * b[i * pitch + column];
    c[row * n + column] = sum;
}
