/* The macros and types that CUDA device code expects from host headers, and the names of those
 * headers. */
#include "source/includes.h"

typedef struct definition {
    const char *name, *value;
} definition;

static const definition implicit_macros[] = {
    {"CHAR_BIT", "8"},
    {"SCHAR_MIN", "(-128)"},
    {"SCHAR_MAX", "127"},
    {"UCHAR_MAX", "255"},
    {"SHRT_MIN", "(-32768)"},
    {"SHRT_MAX", "32767"},
    {"USHRT_MAX", "65535"},
    {"INT_MIN", "(-2147483647 - 1)"},
    {"INT_MAX", "2147483647"},
    {"UINT_MAX", "4294967295U"},
    {"LONG_MIN", "(-9223372036854775807L - 1)"},
    {"LONG_MAX", "9223372036854775807L"},
    {"ULONG_MAX", "18446744073709551615UL"},
    {"LLONG_MIN", "(-9223372036854775807LL - 1)"},
    {"LLONG_MAX", "9223372036854775807LL"},
    {"ULLONG_MAX", "18446744073709551615ULL"},
    {"RAND_MAX", "2147483647"},
    {"INFINITY", "__int_as_float(0x7f800000)"},
    {"NAN", "__int_as_float(0x7fc00000)"},
    {"HUGE_VALF", "__int_as_float(0x7f800000)"},
    {"HUGE_VAL", "__longlong_as_double(0x7ff0000000000000LL)"},
    {"M_E", "2.7182818284590452354"},
    {"M_LOG2E", "1.4426950408889634074"},
    {"M_LOG10E", "0.43429448190325182765"},
    {"M_LN2", "0.69314718055994530942"},
    {"M_LN10", "2.30258509299404568402"},
    {"M_PI", "3.14159265358979323846"},
    {"M_PI_2", "1.57079632679489661923"},
    {"M_PI_4", "0.78539816339744830962"},
    {"M_1_PI", "0.31830988618379067154"},
    {"M_2_PI", "0.63661977236758134308"},
    {"M_2_SQRTPI", "1.12837916709551257390"},
    {"M_SQRT2", "1.41421356237309504880"},
    {"M_SQRT1_2", "0.70710678118654752440"},
    {NULL, NULL},
};

static const definition float_macros[] = {
    {"FLT_MIN", "1.17549435082228750797e-38F"},
    {"FLT_MAX", "3.40282346638528859812e+38F"},
    {"FLT_EPSILON", "1.1920928955078125e-7F"},
    {"DBL_MIN", "2.22507385850720138309e-308"},
    {"DBL_MAX", "1.79769313486231570815e+308"},
    {"DBL_EPSILON", "2.22044604925031308085e-16"},
    {NULL, NULL},
};

static const definition integer_macros[] = {
    {"INT8_MIN", "(-128)"},
    {"INT8_MAX", "127"},
    {"UINT8_MAX", "255"},
    {"INT16_MIN", "(-32768)"},
    {"INT16_MAX", "32767"},
    {"UINT16_MAX", "65535"},
    {"INT32_MIN", "(-2147483647 - 1)"},
    {"INT32_MAX", "2147483647"},
    {"UINT32_MAX", "4294967295U"},
    {"INT64_MIN", "(-9223372036854775807L - 1)"},
    {"INT64_MAX", "9223372036854775807L"},
    {"UINT64_MAX", "18446744073709551615UL"},
    {"SIZE_MAX", "18446744073709551615UL"},
    {NULL, NULL},
};

/* Spelt as the toolkit's own headers spell them under NVRTC. */
static const definition implicit_types[] = {
    {"int8_t", "signed char"},    {"uint8_t", "unsigned char"},
    {"int16_t", "short"},         {"uint16_t", "unsigned short"},
    {"int32_t", "int"},           {"uint32_t", "unsigned"},
    {"int64_t", "long long"},     {"uint64_t", "unsigned long long"},
    {"intptr_t", "long long"},    {"uintptr_t", "unsigned long long"},
    {"ushort", "unsigned short"}, {"uint", "unsigned"},
    {"ulong", "unsigned long"},   {NULL, NULL},
};

/* NVRTC has these names, but not in `std`. */
static const char standard_names[] =
    "size_t ptrdiff_t abs fabs fmin fmax fmod fma floor ceil round trunc rint sqrt cbrt hypot pow "
    "exp exp2 expm1 log log2 log10 log1p sin cos tan asin acos atan atan2 sinh cosh tanh erf erfc "
    "copysign isnan isinf isfinite";

/* The toolkit's headers that hold device code. */
static const char device_headers[] =
    "cooperative_groups* cuda_fp* cuda_bf16* cuda_pipeline* "
    "cuda_awbarrier* mma.h cuComplex.h math_constants.h curand_kernel.h "
    "cuda/* nv/* cub/block/* cub/warp/* cub/thread/* cub/cub.cuh";

/* Well-known headers of the C and C++ libraries, the system, and the toolkit's host side. */
static const char host_headers[] =
    "assert.h ctype.h errno.h fcntl.h float.h getopt.h inttypes.h limits.h malloc.h math.h "
    "memory.h omp.h mpi.h pthread.h signal.h stdarg.h stdbool.h stddef.h stdint.h stdio.h "
    "stdlib.h string.h strings.h time.h unistd.h windows.h sys/* GL/* "
    "algorithm array atomic cassert cctype cerrno cfloat chrono cinttypes climits cmath "
    "complex cstdarg cstddef cstdint cstdio cstdlib cstring ctime deque exception filesystem "
    "fstream functional iomanip iostream iterator limits list map memory mutex numeric queue "
    "random set sstream stdexcept string thread tuple type_traits unordered_map "
    "unordered_set utility vector "
    "cuda.h cuda_runtime.h cuda_runtime_api.h cuda_profiler_api.h cuda_gl_interop.h "
    "device_launch_parameters.h device_functions.h builtin_types.h driver_types.h "
    "vector_types.h vector_functions.h math_functions.h cublas.h cublas_v2.h cufft.h "
    "curand.h cusparse.h nvToolsExt.h nvtx3/* thrust/*";

static void define_all(const definition *macros, text *out) {
    for (; macros->name; macros++)
        text_printf(out, "#ifndef %s\n#define %s %s\n#endif\n", macros->name, macros->name,
                    macros->value);
}

/* An unfamiliar name in quotes is probably the user's own header, whose macros may matter, so its
 * #include stays and the compiler reports it. */
bool cuda_header_replace(const token *name, bool quoted, text *out) {
    if (token_among(name, "float.h cfloat"))
        define_all(float_macros, out);
    if (token_among(name, "stdint.h cstdint inttypes.h cinttypes"))
        define_all(integer_macros, out);
    if (token_among(name, host_headers))
        return true;
    if (quoted || token_among(name, device_headers))
        return false;
    text_printf(out, "#pragma " MISSING_INCLUDE " %.*s\n", TOKEN_TEXT(name));
    return true;
}

/* Sources that were written for NVRTC define such types themselves, perhaps with another spelling.
 */
static bool is_declared(const source *source, const char *type) {
    for (const token *at = source->raw.first; at->kind; at++)
        if (token_is(at, type) &&
            (token_is(at - 1, "using") || (token_is(at + 1, ";") && at[-1].kind == TOKEN_NAME)))
            return true;
    return false;
}

void cuda_header_implicit(const source *source, text *out) {
    define_all(implicit_macros, out);
    for (substring name = {0}; next_word(standard_names, ' ', &name);)
        text_printf(out, "namespace std { using ::%.*s; } ", (int)name.length, name.start);
    for (const definition *type = implicit_types; type->name; type++)
        if (!is_declared(source, type->name))
            text_printf(out, "typedef %s %s; namespace std { using ::%s; }\n", type->value,
                        type->name, type->name);
}
