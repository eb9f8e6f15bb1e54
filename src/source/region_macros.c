#include "source/region_macros.h"

#include "base/pass_limits.h"

_Static_assert(sizeof(region_header) == 1024 && offsetof(region_header, stray) == 16 &&
                   offsetof(region_header, magic) == 32 && offsetof(region_header, decoy) == 128,
               "the macros spell the header's layout in numbers");
_Static_assert(sizeof(region_header) % ALIGNMENT == 0, "the root is aligned as any array is");

#define SPELLED(number) #number
#define LACKS_MAGIC(magic) RECORDS_STRAYS " && spw_header[4] != " SPELLED(magic)
#define IS_NO_ROOT LACKS_MAGIC(REGION_MAGIC)

/* Null lies outside every region, so a valid pointer costs one comparison, which a kernel would
 * otherwise spend on null.
 *
 * If the first argument is no root, the bytes before it are the user's, and must neither take the
 * record nor serve as the decoy. The pointer is then returned unchanged, but computed from the
 * root, so that the compiler still knows which kind of memory every result points to.
 *
 * A const root gives const nodes. A region that is bound as const is not downloaded afterwards, so
 * a store through it must not compile. */
static const char opencl_macros[] =
    "#define SPW_GLOBAL __global\n"
    "#define " RECORDS_STRAYS " 1\n"
    "static inline __global char *spw_follow(__global const void *spw_root, size_t spw_pointer) {\n"
    "    __global ulong *spw_header = (__global ulong *)spw_root - 128;\n"
    "    ulong spw_offset = spw_pointer - spw_header[0];\n"
    "    if (spw_offset < spw_header[1]) return (__global char *)spw_root + spw_offset;\n"
    "    if (!spw_pointer) return (__global char *)0;\n"
    "    if (" IS_NO_ROOT ")\n"
    "        return (__global char *)spw_root + (spw_pointer - (size_t)spw_root);\n"
    "    if (" RECORDS_STRAYS " && !spw_header[2]) {\n"
    "        spw_header[2] = spw_pointer;\n"
    "        spw_header[3] = (size_t)spw_root;\n"
    "    }\n"
    "    return (__global char *)spw_header + 128;\n"
    "}\n"
    "#define SPW_AT(root, pointer) __builtin_choose_expr("
    "__builtin_types_compatible_p(__typeof__(1 ? (root) : (__global void *)1), __global void *), "
    "(__typeof__(*(pointer)) *)spw_follow(root, (size_t)(pointer)), "
    "(const __typeof__(*(pointer)) *)spw_follow(root, (size_t)(pointer)))\n";

static const char cuda_macros[] =
    "#define SPW_GLOBAL\n"
    "#define " RECORDS_STRAYS " 1\n"
    "template <class T> static __device__ __forceinline__\n"
    "const T *spw_follow(const void *spw_root, const T *spw_pointer) {\n"
    "    size_t *spw_header = (size_t *)spw_root - 128;\n"
    "    size_t spw_offset = (size_t)spw_pointer - spw_header[0];\n"
    "    if (spw_offset < spw_header[1]) return (const T *)((const char *)spw_root + spw_offset);\n"
    "    if (!spw_pointer) return nullptr;\n"
    "    if (" IS_NO_ROOT ")\n"
    "        return (const T *)((const char *)spw_root +\n"
    "                           ((size_t)spw_pointer - (size_t)spw_root));\n"
    "    if (" RECORDS_STRAYS " && !spw_header[2]) {\n"
    "        spw_header[2] = (size_t)spw_pointer;\n"
    "        spw_header[3] = (size_t)spw_root;\n"
    "    }\n"
    "    return (const T *)((const char *)spw_header + 128);\n"
    "}\n"
    "template <class T> static __device__ __forceinline__\n"
    "T *spw_follow(void *spw_root, T *spw_pointer) {\n"
    "    return (T *)spw_follow((const void *)spw_root, (const T *)spw_pointer);\n"
    "}\n"
    "#define SPW_AT(root, pointer) spw_follow(root, pointer)\n";

const char *region_macros(language language) {
    return language == LANGUAGE_CUDA ? cuda_macros : opencl_macros;
}
