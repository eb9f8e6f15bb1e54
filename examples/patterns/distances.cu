// The squared distance from each of m queries to each of n points, all of which have d features.
extern "C" __global__ void distances(const float *queries, const float *points, float *out, int m,
                                     int n, int d) {
    int point = blockIdx.x * blockDim.x + threadIdx.x;
    int query = blockIdx.y * blockDim.y + threadIdx.y;
    if (point >= n || query >= m)
        return;
    float sum = 0.0f;
    for (int k = 0; k < d; k++) {
        float difference = queries[query * d + k] - points[point * d + k];
        sum += difference * difference;
    }
    out[query * n + point] = sum;
}
