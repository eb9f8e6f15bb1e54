// One step of a D3Q19 lattice Boltzmann fluid in a periodic box: pull from the neighbours, then
// relax towards equilibrium. Each direction has a whole lattice of its own.
#define Q 19
#define OMEGA 1.2f

kernel void lattice(global const float *in, global float *out, int nx, int ny, int nz) {
    const int cx[Q] = {0, 1, -1, 0, 0, 0, 0, 1, -1, 1, -1, 1, -1, 1, -1, 0, 0, 0, 0};
    const int cy[Q] = {0, 0, 0, 1, -1, 0, 0, 1, -1, -1, 1, 0, 0, 0, 0, 1, -1, 1, -1};
    const int cz[Q] = {0, 0, 0, 0, 0, 1, -1, 0, 0, 0, 0, 1, -1, -1, 1, 1, -1, -1, 1};
    int x = get_global_id(0);
    int y = get_global_id(1);
    int z = get_global_id(2);
    if (x >= nx || y >= ny || z >= nz)
        return;
    const int from_x[3] = {(x + 1) % nx, x, (x + nx - 1) % nx};
    const int from_y[3] = {(y + 1) % ny, y, (y + ny - 1) % ny};
    const int from_z[3] = {(z + 1) % nz, z, (z + nz - 1) % nz};
    float f[Q];
    float density = 0.0f, ux = 0.0f, uy = 0.0f, uz = 0.0f;
#pragma unroll
    for (int q = 0; q < Q; q++) {
        f[q] = in[((q * nz + from_z[cz[q] + 1]) * ny + from_y[cy[q] + 1]) * nx + from_x[cx[q] + 1]];
        density += f[q];
        ux += cx[q] * f[q];
        uy += cy[q] * f[q];
        uz += cz[q] * f[q];
    }
    ux /= density;
    uy /= density;
    uz /= density;
    float at_rest = 1.0f - 1.5f * (ux * ux + uy * uy + uz * uz);
#pragma unroll
    for (int q = 0; q < Q; q++) {
        float weight = q == 0 ? 1.0f / 3 : q < 7 ? 1.0f / 18 : 1.0f / 36;
        float along = 3.0f * (cx[q] * ux + cy[q] * uy + cz[q] * uz);
        float equilibrium = weight * density * (at_rest + along + 0.5f * along * along);
        out[((q * nz + z) * ny + y) * nx + x] = f[q] + OMEGA * (equilibrium - f[q]);
    }
}
