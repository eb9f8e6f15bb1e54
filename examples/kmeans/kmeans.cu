/* Adds each point to the totals of its nearest centre: x, y and a count. Integer sums do not depend
 * on their order, so the result is exact. */
#define CLUSTERS 8

// spillway: read points[i0], read centres[*], reduce(+) totals
__global__ void assign(const short2 *points, const short2 *centres, unsigned long long *totals,
                       long n) {
    __shared__ unsigned int partial[3 * CLUSTERS];
    long i = (long)blockIdx.x * blockDim.x + threadIdx.x, item = threadIdx.x;
    if (item < 3 * CLUSTERS)
        partial[item] = 0;
    __syncthreads();
    if (i < n) {
        short2 point = points[i];
        int nearest = 0, least = 0x7fffffff;
        for (int k = 0; k < CLUSTERS; k++) {
            int dx = point.x - centres[k].x, dy = point.y - centres[k].y;
            if (dx * dx + dy * dy < least) {
                least = dx * dx + dy * dy;
                nearest = k;
            }
        }
        atomicAdd(&partial[3 * nearest], (unsigned int)point.x);
        atomicAdd(&partial[3 * nearest + 1], (unsigned int)point.y);
        atomicAdd(&partial[3 * nearest + 2], 1u);
    }
    __syncthreads();
    if (item < 3 * CLUSTERS)
        atomicAdd(&totals[item], (unsigned long long)partial[item]);
}
