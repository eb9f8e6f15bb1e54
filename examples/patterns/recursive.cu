// A first-order recursive filter. Each thread walks down its column, and then up again.
#define DECAY 0.75f

extern "C" __global__ void recursive(const float *in, float *out, int w, int h) {
    int x = blockIdx.x * blockDim.x + threadIdx.x;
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
