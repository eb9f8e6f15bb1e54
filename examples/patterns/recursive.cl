// A first-order recursive filter. Each work-item walks down its column, and then up again.
#define DECAY 0.75f

kernel void recursive(global const float *in, global float *out, int w, int h) {
    int x = get_global_id(0);
    if (x >= w)
        return;
    float state = 0.0f;
    for (int y = 0; y < h; y++) {
        state = DECAY * state + (1.0f - DECAY) * in[y * w + x];
        out[y * w + x] = state;
    }
    for (int y = h - 1; y >= 0; y--) {
        state = DECAY * state + (1.0f - DECAY) * out[y * w + x];
        out[y * w + x] = state;
    }
}
