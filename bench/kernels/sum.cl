/* Groups of 256 add up 16,384 words each, modulo 2^32. */

// spillway: read x[16384*g0 ... 16384*g0+16383], reduce(+) total
kernel void sum(global const uint *x, global uint *total) {
    local uint group_total;
    long first = (long)get_group_id(0) * 16384 + (long)get_local_id(0);
    uint mine = 0;
    for (long k = 0; k < 64; k++)
        mine += x[first + 256 * k];
    if (get_local_id(0) == 0)
        group_total = 0;
    barrier(CLK_LOCAL_MEM_FENCE);
    atomic_add(&group_total, mine);
    barrier(CLK_LOCAL_MEM_FENCE);
    if (get_local_id(0) == 0)
        atomic_add(total, group_total);
}
