#include "source/pointers.h"

/* In both languages a const root gives const nodes: a region that is bound as const is not brought
 * back, so a store through it must not compile. */
static const char for_opencl[] =
    "#define SPW_GLOBAL __global\n"
    "static inline __global char *spw_follow(__global const void *spw_root, size_t spw_pointer) {\n"
    "    __global char *spw_start =\n"
    "        (__global char *)spw_root - ((__global const ulong *)spw_root)[-1];\n"
    "    return spw_pointer ? spw_start + spw_pointer : (__global char *)0;\n"
    "}\n"
    "#define SPW_AT(root, pointer) __builtin_choose_expr("
    "__builtin_types_compatible_p(__typeof__(1 ? (root) : (__global void *)1), __global void *), "
    "(__typeof__(*(pointer)) *)spw_follow(root, (size_t)(pointer)), "
    "(const __typeof__(*(pointer)) *)spw_follow(root, (size_t)(pointer)))\n";

static const char for_cuda[] =
    "#define SPW_GLOBAL\n"
    "template <class T> static __device__ __forceinline__\n"
    "const T *spw_follow(const void *spw_root, const T *spw_pointer) {\n"
    "    const char *spw_start = (const char *)spw_root - ((const size_t *)spw_root)[-1];\n"
    "    return spw_pointer ? (const T *)(spw_start + (size_t)spw_pointer) : nullptr;\n"
    "}\n"
    "template <class T> static __device__ __forceinline__\n"
    "T *spw_follow(void *spw_root, T *spw_pointer) {\n"
    "    return (T *)spw_follow((const void *)spw_root, (const T *)spw_pointer);\n"
    "}\n"
    "#define SPW_AT(root, pointer) spw_follow(root, pointer)\n";

static bool might_use_macros(const source *source) {
    for (const token *at = source->files[SOURCE_MAIN].tokens.first; at->kind; at++)
        if (token_among(at, "SPW_AT SPW_GLOBAL") || (at->directive && token_is(at, "include")))
            return true;
    return false;
}

void pointers_write_macros(const source *source, text *out) {
    if (might_use_macros(source))
        text_printf(out, "%s", source->language == LANGUAGE_CUDA ? for_cuda : for_opencl);
}
