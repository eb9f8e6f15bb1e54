// A 3x3 convolution. It leaves the border alone, or with CLEAR_BORDER sets it to zero.
kernel void convolution(global const float *in, global float *out, int w, int h) {
    int x = get_global_id(0);
    int y = get_global_id(1);
    if (x > 0 && x < w - 1 && y > 0 && y < h - 1) {
        int at = y * w + x;
        out[at] = 0.05f * in[at - w - 1] + 0.10f * in[at - w] + 0.07f * in[at - w + 1] +
                  0.12f * in[at - 1] + 0.30f * in[at] + 0.13f * in[at + 1] +
                  0.06f * in[at + w - 1] + 0.09f * in[at + w] + 0.08f * in[at + w + 1];
    }
#ifdef CLEAR_BORDER
    else if (x < w && y < h) {
        out[y * w + x] = 0.0f;
    }
#endif
}
