/* Maxwell's equations on a 2-D Yee grid with conducting walls, in place, at Courant number 1/2. */

// spillway: read ez[i1 ... i1+1][w], write hx[i1][w]
kernel void update_hx(global const float *ez, global float *hx, long w, long h) {
    long x = get_global_id(0), y = get_global_id(1), at = y * w + x;
    if (y < h - 1)
        hx[at] -= 0.5f * (ez[at + w] - ez[at]);
}

// spillway: read ez[i1][w], write hy[i1][w]
kernel void update_hy(global const float *ez, global float *hy, long w, long h) {
    long x = get_global_id(0), y = get_global_id(1), at = y * w + x;
    if (x < w - 1)
        hy[at] += 0.5f * (ez[at + 1] - ez[at]);
}

// spillway: read hx[i1-1 ... i1][w], read hy[i1][w], write ez[i1][w]
kernel void update_ez(global const float *hx, global const float *hy, global float *ez, long w,
                      long h, long t) {
    long x = get_global_id(0), y = get_global_id(1), at = y * w + x;
    if (x == 0 || y == 0 || x == w - 1 || y == h - 1)
        return;
    float pulse = x == w / 2 && y == h / 2 && t < 32 ? (float)(t * (32 - t)) : 0.0f;
    ez[at] += 0.5f * ((hy[at] - hy[at - 1]) - (hx[at] - hx[at - w])) + pulse;
}
