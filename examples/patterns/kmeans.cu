// The assignment step of k-means. Each feature of all n points lies in a row of its own.
#define FEATURES 6
#define CLUSTERS 5

extern "C" __global__ void kmeans(const float *points, const float *centres, int *labels,
                                  int *counts, int n) {
    int point = blockIdx.x * blockDim.x + threadIdx.x;
    if (point >= n)
        return;
    int nearest = 0;
    float least = 3.4e38f;
    for (int c = 0; c < CLUSTERS; c++) {
        float distance = 0.0f;
        for (int f = 0; f < FEATURES; f++) {
            float difference = points[f * n + point] - centres[c * FEATURES + f];
            distance += difference * difference;
        }
        if (distance < least) {
            least = distance;
            nearest = c;
        }
    }
    labels[point] = nearest;
    atomicAdd(&counts[nearest], 1);
}
