/* Reading CUDA sources, on a device that has NVRTC and nothing else. */
#include "unit.h"

#include <stdio.h>

#include "source/kernel.h"

#define READS(value) "__global__ void k(int *y) { *y = " value "; }"

static kernel_description loaded;

static const source_kernel *front_end(void) {
    return loaded.code;
}

static int64_t value_of(const expression *formula) {
    int64_t value = 0;
    assert_true(expression_evaluate(formula, (expression_inputs){0}, &value, NULL));
    return value;
}

/* How many elements the first clause gives a work-item, which shows the constants in it. */
static int64_t declared_elements(void) {
    const clause *first = loaded.access.clauses;
    int64_t rows = value_of(&first->high) - value_of(&first->low) + 1;
    return first->plain_count ? rows * value_of(first->plain) : rows;
}

void tear_down(void) {
    description_finish(&loaded);
}

static spw_status try_load(const char *name, const char *code) {
    description_finish(&loaded);
    return describe_source(nvrtc_device(80), "k.cu", name, code, NULL, &loaded);
}

static void must_load(const char *name, const char *code) {
    assert_ok(try_load(name, code));
}

static void must_refuse(const char *name, const char *code, const char *mention) {
    assert_int_not_equal(try_load(name, code), SPW_OK);
    assert_holds(spw_error_message(), mention);
}

static const spw_parameter *assert_parameter(const char *name, spw_parameter_kind kind,
                                             spw_type type, size_t bytes) {
    size_t index = description_find(&loaded, name);
    assert_true(index < loaded.parameter_count);
    const spw_parameter *found = &loaded.parameters[index].info;
    assert_int_equal(found->kind, kind);
    assert_int_equal(found->type, type);
    assert_int_equal(found->element_bytes, bytes);
    return found;
}

TEST(host_code_is_set_aside) {
    must_load("step",
              "#include <iostream>\n#include \"cuda_runtime.h\"\n#include <cfloat>\n"
              "#include <stdint.h>\n#include <assert.h>\n#include <thrust/device_vector.h>\n"
              "#include <project_timer.h>\n"
              "using namespace std; using std::cout; using namespace std::chrono;\n"
              "#define CHECK(call) { cudaError_t e = call; if (e) { cout << #call; } }\n"
              "#define BOTH __host__ __device__ __forceinline__\n"
              "#ifndef M_PI\n#define M_PI 3\n#endif\n#define INT_MAX 0x7fffffff\n"
              "const char *usage = R\"x(a \" and a { )x\"; FILE *out; std::vector<float> in;\n"
              "const int RADIUS = 2; constexpr float HALF = 0.5f; static int calls = 0;\n"
              "const dim3 block(16, 16); texture<float, 2> picture;\n"
              "enum Mode { PLAIN, FANCY = 4 };\n"
              "template <class T> class Buffer : public std::vector<T> { Buffer() : n{1} {} };\n"
              "struct __align__(8) Point {\n"
              "    float x, y;\n"
              "  public:\n"
              "    Point() = default;\n"
              "    BOTH Point(float a) : x{a}, y(a) {}\n"
              "    void print(std::ostream &to) const { to << x; }\n"
              "    bool operator==(const Point &p) const { return x == p.x; }\n"
              "    BOTH float sum() const;\n"
              "};\n"
              "BOTH float Point::sum() const { return x + y; }\n"
              "BOTH Point operator+(Point a, Point b) { return Point(a.x + b.x); }\n"
              "__device__ void operator+=(Point &a, Point b) { a = a + b; }\n"
              "std::ostream &operator<<(std::ostream &to, Point p) { return to; }\n"
              "inline float norm(Point p) { return sqrtf(p.x); }\n"
              "__global__ void other(float *y) { y[0] = tex2D(picture, 0, 0); }\n"
              "// spillway: read in[i0-RADIUS ... i0+RADIUS], write out[i0]\n"
              "__global__ void __launch_bounds__(256) step(const Point *in, float *out, uint n) {\n"
              "    int64_t i = blockIdx.x * blockDim.x + threadIdx.x;\n"
              "    Point p = in[i]; p += Point(HALF); assert(n < INT_MAX);\n"
              "    out[i] = fminf(std::sqrt(p.sum()) * M_PI + FANCY, n ? FLT_MAX : INFINITY);\n"
              "}\n"
              "extern \"C\" void run() { step<<<1, block>>>(0, 0, 1); CHECK(cudaFree(0)) }\n"
              "int main(int argc, char **argv) try { run(); } catch (...) { return 1; }\n");
    assert_parameter("in", SPW_PARAMETER_ARRAY, SPW_TYPE_STRUCT, 8);
    assert_parameter("n", SPW_PARAMETER_SCALAR, SPW_TYPE_UINT32, 4);
    assert_int_equal(declared_elements(), 5);
    assert_false(loaded.traits.uses_groups);
    assert_false(front_end()->signature.named_elsewhere);
    assert_string_equal(front_end()->source.missing_headers.bytes, "project_timer.h");
}

TEST(the_compiler_decides_conditionals) {
    must_load(NULL, "#if __CUDA_ARCH__ == 800 && defined(__CUDACC__)\n"
                    "#define REAL double\n#else\n#define REAL float\n"
                    "__global__ void old() {}\n#endif\n"
                    "#define KERNEL(name) extern \"C\" __global__ __launch_bounds__(64) void \\\n"
                    "    name##_kernel(REAL *y, REAL##3 v)\n"
                    "typedef short2 REAL3;\n"
                    "#define UNROLL _Pragma(\"unroll\")\n"
                    "#define SHARED __shared__\n"
                    "KERNEL(fill) { SHARED int s; UNROLL for (s = 0; s < 2; s++) y[s] = v.x; }\n");
    assert_string_equal(loaded_names, "fill_kernel");
    assert_parameter("y", SPW_PARAMETER_ARRAY, SPW_TYPE_FLOAT64, 8);
    assert_int_equal(assert_parameter("v", SPW_PARAMETER_SCALAR, SPW_TYPE_INT16, 4)->width, 2);
    assert_true(loaded.traits.uses_groups);
}

static const char templated[] =
    "#define WIDE 256\n"
    "struct Pair { int a, b; };\n"
    "namespace outer { namespace {\n"
    "// spillway: write y[g0*BLOCK ... g0*BLOCK+BLOCK-1]\n"
    "template <typename T, int BLOCK = (8 > 4)>\n"
    "static __global__ void k(T *y, const T a) { y[blockIdx.x * BLOCK] = a; }\n"
    "template __global__ void k<char, 2>(char *, char);\n"
    "} }\n";

TEST(templates_take_their_arguments) {
    must_load("k<float,WIDE>", templated);
    assert_string_equal(loaded.name, "k");
    assert_parameter("y", SPW_PARAMETER_ARRAY, SPW_TYPE_FLOAT32, 4);
    assert_int_equal(declared_elements(), 256);
    must_load("outer::k<Pair>", templated);
    assert_parameter("a", SPW_PARAMETER_SCALAR, SPW_TYPE_STRUCT, 8);
    assert_int_equal(declared_elements(), 1);
}

/* These headers define variables whose mangled names repeat the name of the answers' array. */
TEST(toolkit_headers_add_nothing_to_the_answers) {
    static const char *const headers[] = {"cuda/std/utility", "cub/block/block_reduce.cuh",
                                          "cooperative_groups/reduce.h"};
    for (size_t i = 0; i < COUNT_OF(headers); i++) {
        char code[512];
        (void)snprintf(code, sizeof code,
                       "#define REACH (N + 1)\n#include <%s>\n"
                       "// spillway: read x[i0-REACH ... i0], write y[i0]\n"
                       "template <class T, int N> __global__ void k(const T *x, float *y) {\n"
                       "    y[threadIdx.x] = x[threadIdx.x - REACH];\n}\n",
                       headers[i]);
        spw_status status = try_load("k<short,6>", code);
        /* NVRTC can be installed without the headers, and CUB needs a recent one. */
        if (status == SPW_ERROR_SOURCE && strstr(spw_error_message(), "open source file"))
            skip();
        assert_ok(status);
        assert_parameter("x", SPW_PARAMETER_ARRAY, SPW_TYPE_INT16, 2);
        assert_int_equal(declared_elements(), 8);
    }
}

TEST(wrong_template_arguments_are_refused) {
    must_refuse("k", templated, "typename T");
    must_refuse("k<int>; int x<0>", templated, "no list of template arguments");
    must_refuse("k<nothing>", templated, "nothing");
    must_refuse("k<float *>", templated, "hides a pointer");
    must_refuse("k<float *volatile>", templated, "hides a pointer");
    must_refuse("k<float *__restrict__>", templated, "hides a pointer");
    must_refuse("k<int>", "__global__ void k() {}", "no template");
}

TEST(constants_that_are_used_become_parameters) {
    must_load(NULL, "struct Settings { float dt; int n; };\n"
                    "__constant__ float taps[2][3], idle, y;\n"
                    "namespace sim { static __constant__ Settings settings; }\n"
                    "__device__ __constant__ int count = 4;\n"
                    "__constant__ const int fixed[] = {1, 2};\n"
                    "__device__ float table[] = {1, 2};\n"
                    "__device__ float tap(int i) { return taps[i][fixed[i]] + table[i]; }\n"
                    "__global__ void k(float *y) { *y = tap(count) * sim::settings.dt; }\n");
    assert_int_equal(loaded.parameter_count, 4);
    const spw_parameter *taps =
        assert_parameter("taps", SPW_PARAMETER_SCALAR, SPW_TYPE_FLOAT32, 24);
    assert_string_equal(taps->type_name, "float[2][3]");
    assert_false(taps->optional);
    assert_true(assert_parameter("count", SPW_PARAMETER_SCALAR, SPW_TYPE_INT32, 4)->optional);
    assert_parameter("settings", SPW_PARAMETER_SCALAR, SPW_TYPE_STRUCT, 8);
    assert_holds(loaded_names, " taps count _Z");
}

TEST(cooperative_groups_read_the_tile) {
    must_load(NULL, "#include <cooperative_groups.h>\n#include <cuda_fp16.h>\n"
                    "#include <cuda/std/cstdint>\n"
                    "#define GROUPS namespace cg = cooperative_groups\nGROUPS;\n"
                    "typedef half real;\n"
                    "__global__ void k(real *y, uint64_t n) {\n"
                    "    auto grid = cg::this_grid(); auto block = cg::this_thread_block();\n"
                    "    block.sync(); y[grid.thread_rank()] = 0;\n"
                    "}\n");
    assert_parameter("y", SPW_PARAMETER_ARRAY, SPW_TYPE_FLOAT16, 2);
    assert_true(loaded.traits.uses_groups);
    assert_true(front_end()->signature.asks_outside_body);
}

TEST(only_a_helper_that_asks_for_its_block_needs_the_tile_in_a_variable) {
    must_load("k", READS("blockIdx.x"));
    assert_false(loaded_tile_variable);
    must_load("k", "__device__ int block() { return blockIdx.x; }\n" READS("block()"));
    assert_true(loaded_tile_variable);
}

TEST(what_tiles_cannot_do_is_refused) {
    must_refuse(NULL, "__global__ void k(cudaTextureObject_t t) {}", "k.cu:1:19: texture");
    must_refuse(NULL, "texture<float> t;\n__global__ void k(float *y) { *y = tex1Dfetch(t, 0); }",
                "k.cu:2:36: textures");
    must_refuse(NULL, "__global__ void k() { auto g = cg::this_grid();\n g.sync(); }",
                "k.cu:2:4: tiles run one after another");
    must_refuse(NULL, "__device__ int hits = 0;\n__global__ void k() { atomicAdd(&hits, 1); }",
                "__device__ variable hits");
    must_refuse(NULL, "__constant__ float *p;\n__global__ void k() { *p = 0; }", "hides a pointer");
}

TEST(odd_constants_are_blamed_where_they_stand) {
    must_refuse(NULL, "__constant__ c;\n" READS("c"),
                "k.cu:1:14: cannot read this __constant__ variable");
    must_refuse(NULL, "__constant__ float (c)[3];\n__global__ void k(float *y) { *y = c[0]; }",
                "k.cu:1:14: cannot read this __constant__ variable");
    must_refuse(NULL, "__constant__ float (*f)(float);\n__global__ void k(float *y) { f(*y); }",
                "k.cu:1:22: the type of f hides a pointer");
    must_refuse(NULL,
                "__constant__ float (*rows)[4];\n__global__ void k(float *y) { *y = **rows; }",
                "k.cu:1:22: the type of rows hides a pointer");
    must_refuse(NULL, "__constant__ const int (*p)[4];\n" READS("**p"),
                "k.cu:1:26: the type of p hides a pointer");
    must_refuse(NULL, "__device__ int (*f)(int);\n" READS("f(1)"),
                "k.cu:1:18: the __device__ variable f");
    must_refuse(NULL,
                "__device__ int t[1] = {0}, (*p)[1] = &t;\n__global__ void k() { (*p)[0]++; }",
                "the __device__ variable p");
    must_refuse(NULL, "__constant__ const int (*__restrict__ p)[4];\n" READS("**p"),
                "k.cu:1:39: the type of p hides a pointer");
    must_refuse(NULL, "__constant__ unsigned int (c)[3];\n" READS("c[0]"),
                "cannot read this __constant__ variable");
}

TEST(constants_without_a_value_are_refused) {
    static const char *const cases[][2] = {
        {"a", "extern const int a;\n" READS("a")},
        {"a", "extern __constant__ const int b[2], a[2];\n" READS("a[1]")},
        {"p::a", "namespace p { extern const int a; }\nconst int a = 1;\n" READS("p::a + a")},
        {"S::a", "struct S { static float const a; };\n" READS("S().a")},
        {"S::a", "struct S { static const int a; };\nconst int S::a(-1);\n" READS("S::a")},
        {"S::a", "struct S { static const int a = 4; };\n"
                 "__device__ int same(const int &n) { return n; }\n" READS("same(S::a)")},
        {"S<int> ::a", "template <class T> struct S { static const T a; };\n"
                       "template <> const float S<float>::a = 5;\n" READS("S<int>::a")},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        char expected[64];
        (void)snprintf(expected, sizeof expected, "needs a definition of %s,", cases[i][0]);
        must_refuse(NULL, cases[i][1], expected);
    }
}

TEST(constants_with_a_value_or_without_a_use_load) {
    must_load(NULL, "extern const int early, idle;\nconst int early = 3;\n"
                    "extern __shared__ const int room[];\n"
                    "struct S {\n"
                    "    static const int inside = 1;\n"
                    "    static const int late;\n"
                    "    static const S unused;\n"
                    "    static const __device__ int get(int n) { return n; }\n"
                    "};\n"
                    "const int S::late = 4;\n"
                    "enum { S_LATE = S::late + early };\n"
                    "// spillway: write y[i0][S_LATE]\n" READS("S::get(S::inside) + room[0]"));
    assert_int_equal(loaded.parameter_count, 1);
    assert_int_equal(declared_elements(), 7);
    must_load(NULL, "extern const int n;\n__device__ int f(int n) { return n; }\n" READS("f(2)"));
    must_load(NULL, "template <class> struct S { static const int a; };\n"
                    "template <> struct S<int> { static const int a = 5; };\n" READS("S<int>::a"));
    must_load(NULL, "namespace n { extern __constant__ int bound, idle; }\n" READS("n::bound"));
    assert_int_equal(loaded.parameter_count, 2);
}

TEST(a_pointer_in_brackets_does_not_declare_its_type) {
    must_load(NULL, "__constant__ float (*idle)(float), (**spare)(float), c;\n"
                    "__constant__ decltype(1.f) d;\n"
                    "__global__ void k(float *y) { *y = c + d; }\n");
    assert_int_equal(loaded.parameter_count, 3);
    assert_string_equal(assert_parameter("c", SPW_PARAMETER_SCALAR, SPW_TYPE_FLOAT32, 4)->type_name,
                        "float");
    assert_string_equal(assert_parameter("d", SPW_PARAMETER_SCALAR, SPW_TYPE_FLOAT32, 4)->type_name,
                        "decltype(1.f)");
}

TEST(pointers_in_brackets_are_reached_by_their_names) {
    must_load(NULL, "typedef float (*__restrict__ rows)[4];\n"
                    "typedef float (*const choice)(float);\n"
                    "typedef float (&row)[4];\n"
                    "__device__ float same(float x) { return x; }\n"
                    "__device__ float (*const one)(float) = same;\n"
                    "__device__ float (*several[1])(float) = {same};\n"
                    "__global__ void k(float *y) {\n"
                    "    choice f = one; row r = *(rows)y; *y = f(r[1]) + several[0](*y);\n"
                    "}\n");
    /* Left out, the inner one would give way to the outer one without a word. */
    must_load(NULL, "__device__ char act(int) { return 0; }\n"
                    "__device__ int wide(int x) { return x; }\n"
                    "namespace n { constexpr int (*const act)(int) = wide;\n"
                    "__global__ void k() { static_assert(sizeof(act(1)) == 4, \"inner\"); } }\n");
}

TEST(long_expansions_are_read_in_parts) {
    must_load(NULL, "#define A(x) x x x x x x x x\n#define MANY A(A(A(++*y;)))\n"
                    "#define LAST __syncthreads();\n"
                    "__global__ void k(int *y) { MANY MANY MANY LAST }\n");
    assert_true(loaded.traits.uses_groups);
    must_refuse(NULL,
                "#define ADD(a, b) a + b\n"
                "__global__ void k(int *y) { *y = ADD(1, 2) + ADD(3) + ADD(4, 5); }\n",
                "too few arguments");
}

TEST(specialisations_and_announced_constants_are_kept) {
    must_load(NULL, "namespace n { template <class T> struct Size { enum { value = 1 }; }; }\n"
                    "template <> struct n::Size<int> { enum { value = 4 }; };\n"
                    "template <bool> struct If { typedef int type; };\n"
                    "template <class T> __device__ typename If<sizeof(T) == 4>::type\n"
                    "twice(T x) { return 2 * x; }\n"
                    "void host() {}\n"
                    "const int SIZE = n::Size<int>::value;\n"
                    "extern __constant__ int a, b;\n__constant__ int b = 1;\n"
                    "// spillway: write y[i0][SIZE]\n"
                    "__global__ void k(int *y) { *y = twice(a + b); }\n");
    assert_int_equal(declared_elements(), 4);
    assert_false(assert_parameter("a", SPW_PARAMETER_SCALAR, SPW_TYPE_INT32, 4)->optional);
    assert_true(assert_parameter("b", SPW_PARAMETER_SCALAR, SPW_TYPE_INT32, 4)->optional);
}

TEST(a_macro_that_names_itself_expands_once) {
    must_load(NULL, "enum { n = 1 };\n#define n (n + 1)\n"
                    "#define MAKE __global__ void k() { static_assert(n == 2, \"inside\");\n"
                    "MAKE static_assert(n == 2, \"behind\"); }\n");
    assert_int_equal(loaded.parameter_count, 0);
}

TEST(errors_keep_their_lines) {
    must_refuse(NULL,
                "#include <stdio.h>\n#define HEAD(name, type) __global__ void name(type *y)\n"
                "int main() {\n}\nHEAD(k,\n     int) {\n    *y = absent;\n}\n",
                "k.cu(7)");
}
