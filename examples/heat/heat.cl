// spillway: read in[i1-1 ... i1+1][w], overwrite out[i1][w]
kernel void heat(global const float *in, global float *out, long w, long h) {
    long x = get_global_id(0), y = get_global_id(1), at = y * w + x;
    bool edge = x == 0 || y == 0 || x == w - 1 || y == h - 1;
    out[at] = edge ? in[at] : 0.2f * (in[at] + in[at - 1] + in[at + 1] + in[at - w] + in[at + w]);
}
