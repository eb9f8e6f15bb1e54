// The squared distance from each of m queries to each of n points, all of which have d features.
kernel void distances(global const float *queries, global const float *points, global float *out,
                      int m, int n, int d) {
    int point = get_global_id(0);
    int query = get_global_id(1);
    if (point >= n || query >= m)
        return;
    float sum = 0.0f;
    for (int k = 0; k < d; k++) {
        float difference = queries[query * d + k] - points[point * d + k];
        sum += difference * difference;
    }
    out[query * n + point] = sum;
}
