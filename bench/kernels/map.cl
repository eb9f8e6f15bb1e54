// spillway: write x[i0]
kernel void map(global uint *x) {
    long i = get_global_id(0);
    x[i] = 5 * x[i] + 1;
}
