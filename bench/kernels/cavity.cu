/* D2Q9 lattice Boltzmann in a closed box, as a structure of arrays: each cell pulls its populations
 * from its neighbours, or has them bounce back from a wall, and then relaxes. */
__global__ void cavity(const float *in, float *out, int w, int h) {
    const int cx[9] = {0, 1, 0, -1, 0, 1, -1, -1, 1}, cy[9] = {0, 0, 1, 0, -1, 1, 1, -1, -1};
    const int opposite[9] = {0, 3, 4, 1, 2, 7, 8, 5, 6};
    int x = blockIdx.x * blockDim.x + threadIdx.x, y = blockIdx.y * blockDim.y + threadIdx.y;
    if (x >= w || y >= h)
        return;
    long n = (long)w * h, cell = (long)y * w + x;
    float f[9], density = 0, ux = 0, uy = 0;
#pragma unroll
    for (int q = 0; q < 9; q++) {
        int from_x = x - cx[q], from_y = y - cy[q];
        bool is_wall = from_x < 0 || from_x >= w || from_y < 0 || from_y >= h;
        f[q] = is_wall ? in[opposite[q] * n + cell] : in[q * n + (long)from_y * w + from_x];
        density += f[q];
        ux += cx[q] * f[q];
        uy += cy[q] * f[q];
    }
    ux /= density;
    uy /= density;
#pragma unroll
    for (int q = 0; q < 9; q++) {
        float weight = q == 0 ? 4.0f / 9 : q < 5 ? 1.0f / 9 : 1.0f / 36;
        float along = 3 * (cx[q] * ux + cy[q] * uy);
        float settled =
            weight * density * (1 + along + 0.5f * along * along - 1.5f * (ux * ux + uy * uy));
        out[q * n + cell] = f[q] + 0.8f * (settled - f[q]);
    }
}
