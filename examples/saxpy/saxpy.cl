// spillway: read x[i0], write y[i0]
kernel void saxpy(global const float *x, global float *y, float a, long n) {
    long i = get_global_id(0);
    if (i < n)
        y[i] += a * x[i];
}
