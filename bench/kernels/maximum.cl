/* The reference for the library's reduction. Positive floats have the order of their bits. */
kernel void maximum(global const uint *x, long n, global uint *most) {
    uint mine = 0;
    for (long i = get_global_id(0); i < n; i += get_global_size(0))
        mine = max(mine, x[i]);
    atomic_max(most, mine);
}
