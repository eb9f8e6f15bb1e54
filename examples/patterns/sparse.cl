// A sparse matrix in compressed rows (CSR) times a vector, with a work-item for each row.
kernel void sparse(global const int *row, global const int *col, global const float *val,
                   global const float *x, global float *y, int n) {
    int i = get_global_id(0);
    if (i >= n)
        return;
    float sum = 0.0f;
    for (int k = row[i]; k < row[i + 1]; k++)
        sum += val[k] * x[col[k]];
    y[i] = sum;
}
