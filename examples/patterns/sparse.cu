// A sparse matrix in compressed rows (CSR) times a vector, with a thread for each row.
extern "C" __global__ void sparse(const int *row, const int *col, const float *val, const float *x,
                                  float *y, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i >= n)
        return;
    float sum = 0.0f;
    for (int k = row[i]; k < row[i + 1]; k++)
        sum += val[k] * x[col[k]];
    y[i] = sum;
}
