// Filters a volume along one axis, whose step is (dx, dy, dz). The sides repeat their last voxel.
#define RADIUS 4

kernel void blur(global const float *in, global float *out, global const float *taps, long nx,
                 long ny, long nz, long dx, long dy, long dz) {
    long x = get_global_id(0), y = get_global_id(1), z = get_global_id(2);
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
