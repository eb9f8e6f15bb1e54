/* An 8th-order wave equation, with a source and two kinds of receivers. */

constant float WEIGHTS[5] = {-205.f / 72, 8.f / 5, -1.f / 5, 8.f / 315, -1.f / 560};

// spillway: read u[i2-4 ... i2+4][h][w], read vel[i2][h][w], write p[i2][h][w]
kernel void wave(global const float *u, global const float *vel, global float *p, long w, long h,
                 long d) {
    long x = get_global_id(0), y = get_global_id(1), z = get_global_id(2), at = (z * h + y) * w + x;
    if (x < 4 || y < 4 || z < 4 || x >= w - 4 || y >= h - 4 || z >= d - 4)
        return;
    float sum = 3 * WEIGHTS[0] * u[at];
    for (int j = 1; j < 5; j++)
        sum += WEIGHTS[j] * (u[at - j] + u[at + j] + u[at - j * w] + u[at + j * w] +
                             u[at - j * w * h] + u[at + j * w * h]);
    p[at] = 2 * u[at] - p[at] + 0.1f * vel[at] * sum;
}

// spillway: write p[z][h][w], read wavelet[t]
kernel void inject(global float *p, global const float *wavelet, long z, long w, long h, long t) {
    p[(z * h + h / 2) * w + w / 2] += wavelet[t];
}

// spillway: read p[z][h][w], overwrite traces[t][w]
kernel void record(global const float *p, global float *traces, long z, long w, long h, long t) {
    long x = get_global_id(0);
    if (x < w)
        traces[t * w + x] = p[(z * h + h / 2) * w + x];
}

// spillway: read p[positions[i0]], read positions[i0], overwrite traces[t][n]
kernel void gather(global const float *p, global const long *positions, global float *traces,
                   long t, long n) {
    long i = get_global_id(0);
    if (i < n)
        traces[t * n + i] = p[positions[i]];
}
