// spillway: read x[i0], overwrite y[i0]
kernel void scale(global const float *x, global float *y, float a, long n) {
    long i = get_global_id(0);
    if (i < n)
        y[i] = a * x[i];
}

// spillway: write y[i0]
kernel void shift(global float *y, float a, long n) {
    long i = get_global_id(0);
    if (i < n)
        y[i] += a;
}
