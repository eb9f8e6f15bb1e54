// Filters a volume along one axis, whose step is (dx, dy, dz). The sides repeat their last voxel.
#define RADIUS 4

extern "C" __global__ void blur(const float *in, float *out, const float *taps, long nx, long ny,
                                long nz, long dx, long dy, long dz) {
    long x = (long)blockIdx.x * blockDim.x + threadIdx.x;
    long y = (long)blockIdx.y * blockDim.y + threadIdx.y;
    long z = (long)blockIdx.z * blockDim.z + threadIdx.z;
    if (x >= nx || y >= ny || z >= nz)
        return;
    float sum = 0;
    for (long k = -RADIUS; k <= RADIUS; k++) {
        long kx = min(max(x + k * dx, 0L), nx - 1), ky = min(max(y + k * dy, 0L), ny - 1);
        long kz = min(max(z + k * dz, 0L), nz - 1);
        sum += taps[k + RADIUS] * in[(kz * ny + ky) * nx + kx];
    }
    out[(z * ny + y) * nx + x] = sum;
}
