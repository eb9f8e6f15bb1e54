/* Sources are read before any compiler has seen them, so the reading must survive any text. */
#include "unit.h"

#include <stdlib.h>

#include "source/kernel.h"

enum {
    ROUNDS = 3000
};

static spw_status compile(device *self, const compile_request *request, text *binary) {
    (void)self;
    (void)request;
    (void)binary;
    return SPW_OK;
}

static spw_status read_data(device *self, const compile_request *request, text *data) {
    (void)self;
    (void)request;
    (void)data;
    return fail(SPW_ERROR_SOURCE, "this device answers nothing");
}

static spw_status load(device *self, const text *binary, const char *entry, program_facts *facts,
                       device_program **loaded) {
    (void)self;
    (void)binary;
    (void)entry;
    *facts = (program_facts){0};
    *loaded = NULL;
    return SPW_OK;
}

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

static void any_text_loads_or_gets_a_message(void **state) {
    (void)state;
    static const backend hooks = {.compile = compile, .read_data = read_data, .load = load};
    device silent = {.hooks = &hooks};
    spw_report report = {0};
    uint64_t seed = 1, loads = 0;
    for (unsigned round = 0; round < ROUNDS; round++) {
        text code = {0};
        damage(&seed, &code);
        if (round % 2)
            blank_address_spaces(code.bytes);
        const spw_kernel_options options = {.size = sizeof options, .source = text_string(&code)};
        kernel_description read;
        spw_status status =
            source_describe((compiler){&silent, &report}, round % 2 ? "k.cu" : "k.cl", NULL,
                            &options, &(notes){0}, &read);
        assert_true(!status || status == SPW_ERROR_SOURCE || status == SPW_ERROR_ARGUMENT);
        loads += !status;
        description_finish(&read);
        text_free(&code);
    }
    assert_in_range(loads, ROUNDS / 20, ROUNDS - 1);
}

int main(void) {
    /* A folder that cannot exist, so that nothing is cached. */
    if (setenv("SPILLWAY_CACHE_DIR", "/dev/null/cache", 1))
        return 1;
    const struct CMUnitTest tests[] = {cmocka_unit_test(any_text_loads_or_gets_a_message)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
