// A 7-point stencil. Each work-item marches through z and keeps three values in registers.
#define NX 32
#define NZ 12

kernel void stencil(global const float *in, global float *out, int ny) {
    int x = get_global_id(0);
    int y = get_global_id(1);
    if (x < 1 || x >= NX - 1 || y < 1 || y >= ny - 1)
        return;
    int plane = NX * ny;
    int at = y * NX + x;
    float below = in[at];
    float here = in[at + plane];
    for (int z = 1; z < NZ - 1; z++) {
        at += plane;
        float above = in[at + plane];
        float around = in[at - 1] + in[at + 1] + in[at - NX] + in[at + NX];
        out[at] = 0.4f * here + 0.1f * (around + below + above);
        below = here;
        here = above;
    }
}
