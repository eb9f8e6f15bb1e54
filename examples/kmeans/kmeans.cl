/* Adds each point to the totals of its nearest centre: x, y and a count. Integer sums do not depend
 * on their order, so the result is exact. */
#pragma OPENCL EXTENSION cl_khr_int64_base_atomics : enable

#define CLUSTERS 8

// spillway: read points[i0], read centres[*], reduce(+) totals
kernel void assign(global const short2 *points, global const short2 *centres, global ulong *totals,
                   long n) {
    local uint partial[3 * CLUSTERS];
    long i = get_global_id(0), item = get_local_id(0);
    if (item < 3 * CLUSTERS)
        partial[item] = 0;
    barrier(CLK_LOCAL_MEM_FENCE);
    if (i < n) {
        short2 point = points[i];
        int nearest = 0, least = INT_MAX;
        for (int k = 0; k < CLUSTERS; k++) {
            int dx = point.x - centres[k].x, dy = point.y - centres[k].y;
            if (dx * dx + dy * dy < least) {
                least = dx * dx + dy * dy;
                nearest = k;
            }
        }
        atomic_add(&partial[3 * nearest], (uint)point.x);
        atomic_add(&partial[3 * nearest + 1], (uint)point.y);
        atomic_add(&partial[3 * nearest + 2], 1u);
    }
    barrier(CLK_LOCAL_MEM_FENCE);
    if (item < 3 * CLUSTERS)
        atom_add(&totals[item], (ulong)partial[item]);
}
