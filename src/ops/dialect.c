#include "ops/dialect.h"

#include "base/sizes.h"

enum {
    BEST_GROUP = 256
};

target target_of(const device_facts *device) {
    return (target){.language = device->backend->language,
                    .doubles = device->info.doubles,
                    .style = style_for(&device->info),
                    .group = max_u64(min_u64(device->info.max_group_size, BEST_GROUP), 1)};
}

const dialect *dialect_of(const target *target) {
    static const dialect dialects[] = {
        [LANGUAGE_OPENCL] = {"__kernel",
                             "__global ",
                             "get_local_id(0)",
                             {"get_group_id(0)", "get_group_id(1)"}},
        [LANGUAGE_CUDA] = {"__global__", "", "threadIdx.x", {"blockIdx.x", "blockIdx.y"}},
    };
    return &dialects[target->language];
}

/* Without contraction every operation rounds once, as it does in NumPy. */
static const char opencl_prelude[] = "#pragma OPENCL FP_CONTRACT OFF\n"
                                     "#define FUNCTION static inline\n"
                                     "#define GLOBAL __global\n"
                                     "#define SHARED __local\n"
                                     "#define BARRIER barrier(CLK_LOCAL_MEM_FENCE)\n"
                                     "#define FLOAT_OF(bits) as_float(bits)\n"
                                     "#define DOUBLE_OF(bits) as_double(bits)\n";

static const char cuda_prelude[] =
    "#define FUNCTION static __device__ __forceinline__\n"
    "#define GLOBAL\n"
    "#define SHARED __shared__\n"
    "#define BARRIER __syncthreads()\n"
    "#define FLOAT_OF(bits) __uint_as_float(bits)\n"
    "#define DOUBLE_OF(bits) __longlong_as_double((long long)(bits))\n";

void dialect_write_prelude(const target *target, text *out) {
    bool cuda = target->language == LANGUAGE_CUDA;
    style_write(target->style, out);
    if (!cuda && target->doubles)
        text_printf(out, "#pragma OPENCL EXTENSION cl_khr_fp64 : enable\n");
    text_printf(out, "%s", cuda ? cuda_prelude : opencl_prelude);
}

static const struct {
    const char *name, *least, *greatest;
} spellings[] = {
    [SPW_TYPE_INT8] = {"signed char", "-128", "127"},
    [SPW_TYPE_UINT8] = {"unsigned char", "0", "255"},
    [SPW_TYPE_INT16] = {"short", "-32768", "32767"},
    [SPW_TYPE_UINT16] = {"unsigned short", "0", "65535"},
    [SPW_TYPE_INT32] = {"int", "(-2147483647 - 1)", "2147483647"},
    [SPW_TYPE_UINT32] = {"unsigned int", "0u", "4294967295u"},
    [SPW_TYPE_INT64] = {"long", "(-9223372036854775807l - 1)", "9223372036854775807l"},
    [SPW_TYPE_UINT64] = {"unsigned long", "0ul", "18446744073709551615ul"},
    [SPW_TYPE_FLOAT32] = {"float", "FLOAT_OF(0xff800000u)", "FLOAT_OF(0x7f800000u)"},
    [SPW_TYPE_FLOAT64] = {"double", "FLOAT_OF(0xff800000u)", "FLOAT_OF(0x7f800000u)"},
    [SPW_TYPE_BOOL] = {"unsigned char", "0", "1"},
};

const char *type_spelling(spw_type type) {
    return (size_t)type < COUNT_OF(spellings) ? spellings[type].name : NULL;
}

const char *type_least(spw_type type) {
    return spellings[type].least;
}

const char *type_greatest(spw_type type) {
    return spellings[type].greatest;
}

const char *carrier_spelling(size_t bytes) {
    static const char *const names[] = {"unsigned char", "unsigned short", "unsigned int", "uint2",
                                        "uint4"};
    return names[__builtin_ctzl(bytes)];
}
