// c = a * b, where a is m by k and b is k by n. The rows of b lie `pitch` elements apart, and that
// argument serves for nothing else, so the kernel can be shown some columns of b packed together.
extern "C" __global__ void wide(const float *a, const float *b, float *c, int m, int n, int k,
                                int pitch) {
    int column = blockIdx.x * blockDim.x + threadIdx.x;
    int row = blockIdx.y * blockDim.y + threadIdx.y;
    if (column >= n || row >= m)
        return;
    float sum = 0.0f;
    for (int i = 0; i < k; i++)
        sum += a[row * k + i] * b[i * pitch + column];
    c[row * n + column] = sum;
}
