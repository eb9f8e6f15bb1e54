/* Sources are read before any compiler has seen them, so the reading must survive any text. */
#include "unit.h"

enum {
    ROUNDS = 3000
};

static const char whole[] =
    "#define N 4\n#pragma unroll N\nnamespace a { using T = int; typedef global float *P;\n"
    "template <class A> struct S : B<A> { public: S() : x{1} {} int operator()(int) const; };\n"
    "enum E { X, Y = 1 << 2 }; extern \"C\" { __device__ int t[] = {1}; }\n"
    "__device__ int at(int x) { return static_cast<int>(x) * N + t[0]; }\n"
    "// spillway: write y[i0]\n"
    "__global__ kernel void k(global float *const y, int n, P z) {\n"
    "    auto g = cg::this_grid(); block.sync();\n"
    "    for (int i = (long)blockIdx.x * blockDim.x + threadIdx.x; i < n; i += gridDim.x)\n"
    "        y[at(i) + get_global_id(0)] = n ? Y : *(z + i);\n"
    "} } using namespace a; int main() { k<<<1, 1>>>(R\"(\")\"); }\n";

static void damage(uint64_t *seed, text *code) {
    size_t length = strlen(whole), from = 0;
    for (uint64_t cuts = 1 + draw(seed, 3); cuts > 0; cuts--) {
        size_t kept = draw(seed, length - from + 1);
        text_append(code, whole + from, kept);
        from = draw(seed, 4) ? min_u64(from + kept + draw(seed, 8), length) : draw(seed, length);
    }
    text_printf(code, "%s", draw(seed, 4) ? whole + from : "");
}

/* What is left is CUDA. */
static void blank_address_spaces(char *code) {
    while (code && (code = strstr(code, "global ")) != NULL)
        memset(code, ' ', strlen("global"));
}

TEST(any_text_loads_or_gets_a_message) {
    uint64_t seed = 1, loads = 0;
    for (unsigned round = 0; round < ROUNDS; round++) {
        text code = {0};
        damage(&seed, &code);
        if (round % 2)
            blank_address_spaces(code.bytes);
        kernel_description read;
        spw_status status = describe_source(&silent_device, round % 2 ? "k.cu" : "k.cl", NULL,
                                            text_string(&code), NULL, &read);
        assert_true(!status || status == SPW_ERROR_SOURCE || status == SPW_ERROR_ARGUMENT);
        loads += !status;
        description_finish(&read);
        text_free(&code);
    }
    assert_in_range(loads, ROUNDS / 20, ROUNDS - 1);
}
