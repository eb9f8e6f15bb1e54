// spillway: read in[i2-1 ... i2+1][n][n], overwrite out[i2][n][n]
kernel void cube(global const float *in, global float *out, long n, long depth) {
    long x = get_global_id(0), y = get_global_id(1), z = get_global_id(2);
    long at = (z * n + y) * n + x;
    if (x == 0 || y == 0 || z == 0 || x == n - 1 || y == n - 1 || z == depth - 1)
        out[at] = in[at];
    else
        out[at] = 0.125f * (2.0f * in[at] + in[at - 1] + in[at + 1] + in[at - n] + in[at + n] +
                            in[at - n * n] + in[at + n * n]);
}
