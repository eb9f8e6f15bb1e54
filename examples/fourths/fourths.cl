// Wrong: work-items read and write the same four sums at once, and overwrite each other's additions.
// spillway: read x[i0], write sums[*]
kernel void racy(global const uint *x, global uint *sums, ulong n) {
    size_t i = get_global_id(0);
    if (i < n) sums[i % 4] += x[i];
}

// Right, but all work-items queue for four addresses.
// spillway: read x[i0], reduce(+) sums
kernel void with_atomics(global const uint *x, global uint *sums, ulong n) {
    size_t i = get_global_id(0);
    if (i < n) atomic_add(&sums[i % 4], x[i]);
}
