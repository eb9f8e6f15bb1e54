/* One language for the kernels of these tests, which compiles as OpenCL C, as CUDA and as host C.
 *
 * On the host no array exists. Each access is recorded instead, and a load gives a number that
 * depends only on its address. A launch whose behaviour is undefined is abandoned.
 *
 * A compiler must not drop an access that the host records. So each loaded value goes to a volatile
 * place in local memory, and each stored value comes from there. */

#define CUDA_OR_HOST_TYPES                                                                         \
    typedef unsigned char uchar;                                                                   \
    typedef unsigned short ushort;                                                                 \
    typedef unsigned int uint;                                                                     \
    typedef unsigned long ulong;

typedef signed char schar;
typedef struct shape {
    int width;
    short margin;
    long pitch;
} shape;

#define PARAMETERS                                                                                 \
    GLOBAL int *a, GLOBAL int *b, GLOBAL int *c, GLOBAL int *out, GLOBAL int *total, int n, int m, \
        uint u, long w, schar h, shape s
#define TILE_INTS 64
#define OUTLINED __attribute__((noinline)) FUNCTION
#define INLINED __attribute__((always_inline)) inline FUNCTION

#if defined(__OPENCL_VERSION__) || defined(__OPENCL_C_VERSION__)

#define KERNEL(name) kernel void name(PARAMETERS, local int *tile)
#define FUNCTION static
#define GLOBAL global
#define LOCAL local
#define CONSTANT constant
#define GLOBAL_ID(d) get_global_id(d)
#define LOCAL_ID(d) get_local_id(d)
#define GROUP_ID(d) get_group_id(d)
#define LOCAL_SIZE(d) get_local_size(d)
#define GROUP_COUNT(d) get_num_groups(d)
#define GLOBAL_SIZE(d) get_global_size(d)
#define CLAMP(T, x, low, high) clamp((T)(x), (T)(low), (T)(high))
#define MAD24(x, y, z) mad24((int)(x), (int)(y), (int)(z))
#define ANY_LESS(x, y, u, v) any((int2)(x, y) < (int2)(u, v))
#define ALL_LESS(x, y, u, v) all((int2)(x, y) < (int2)(u, v))
#define MUL_HI(x, y) mul_hi((uint)(x), (uint)(y))
#define LOAD4(p, i) do { int4 v_ = vload4(i, p); KEEP(v_.x); KEEP(v_.y); KEEP(v_.z); KEEP(v_.w); } while (0)
#define STORE4(p, i) vstore4((int4)(KEPT, KEPT, KEPT, KEPT), i, p)
#define STORE3(p, i) vstore3((int3)(KEPT, KEPT, KEPT), i, p)
#define ATOMIC_sum(p, i) atomic_add(AT(p, i), KEPT)
#define ATOMIC_min(p, i) atomic_min(AT(p, i), KEPT)
#define ATOMIC_max(p, i) atomic_max(AT(p, i), KEPT)
#define ATOMIC_swap(p, i) atomic_xchg(AT(p, i), KEPT)
#define ON_DEVICE

#elif defined(__CUDACC__)

CUDA_OR_HOST_TYPES
extern __shared__ int tile[];
#define KERNEL(name) extern "C" __global__ void name(PARAMETERS)
#define FUNCTION static __device__
#define GLOBAL
#define LOCAL
#define CONSTANT __device__ const
#define AXIS(v, d) ((d) == 0 ? v.x : (d) == 1 ? v.y : v.z)
#define GLOBAL_ID(d) ((ulong)GROUP_ID(d) * LOCAL_SIZE(d) + LOCAL_ID(d))
#define LOCAL_ID(d) AXIS(threadIdx, d)
#define GROUP_ID(d) AXIS(blockIdx, d)
#define LOCAL_SIZE(d) AXIS(blockDim, d)
#define GROUP_COUNT(d) AXIS(gridDim, d)
#define GLOBAL_SIZE(d) ((ulong)GROUP_COUNT(d) * LOCAL_SIZE(d))
#define CLAMP(T, x, low, high) MIN(T, MAX(T, x, low), high)
#define MAD24(x, y, z) (__mul24(x, y) + (int)(z))
#define MUL_HI(x, y) __umulhi(x, y)
#define LOAD4(p, i) do { int4 v_ = ((int4 *)(p))[i]; KEEP(v_.x); KEEP(v_.y); KEEP(v_.z); KEEP(v_.w); } while (0)
#define STORE4(p, i) (((int4 *)(p))[i] = make_int4(KEPT, KEPT, KEPT, KEPT))
#define STORE3(p, i) (((int3 *)(p))[i] = make_int3(KEPT, KEPT, KEPT))
#define ATOMIC_sum(p, i) atomicAdd(AT(p, i), KEPT)
#define ATOMIC_min(p, i) atomicMin(AT(p, i), KEPT)
#define ATOMIC_max(p, i) atomicMax(AT(p, i), KEPT)
#define ATOMIC_swap(p, i) atomicExch(AT(p, i), KEPT)
#define ON_DEVICE

#endif

#ifdef ON_DEVICE

#define KEPT (((volatile LOCAL int *)tile)[TILE_INTS])
#define KEEP(value) (KEPT = (value))
#define TICK
#define AT(p, i) ((p) + (i))
#define LOAD(p, i) (*AT(p, i))
#define STORE(p, i) (*AT(p, i) = KEPT)
#define USED(atomic) (atomic)
#define ADD(T, x, y) ((T)(x) + (T)(y))
#define SUB(T, x, y) ((T)(x) - (T)(y))
#define MUL(T, x, y) ((T)(x) * (T)(y))
#define DIV(T, x, y) ((T)(x) / (T)(y))
#define REM(T, x, y) ((T)(x) % (T)(y))
#define MIN(T, x, y) min((T)(x), (T)(y))
#define MAX(T, x, y) max((T)(x), (T)(y))
#define ABS(x) ((int)abs((int)(x)))

#else

#include <math.h>
#include <setjmp.h>

CUDA_OR_HOST_TYPES

/* The arrays lie this far apart, with each pointer in the middle of its array. */
#define PITCH (1L << 44)
#define FARTHEST (1L << 38)
#define MOST_TICKS 200000

/* These are the KINDS of recorder.py. */
enum { READS, WRITES, SUMS, MINIMISES, MAXIMISES, SWAPS, USES_RESULT };

typedef struct record {
    long array, offset, kind, id[3];
} record;

static jmp_buf abandoned;
static long ticks, room, recorded;
static record *records;
static const long *sizes, *counts, *global_sizes, *group;
static ulong item[3];

static int require(int holds) {
    if (!holds)
        longjmp(abandoned, 1);
    return 0;
}

#define KERNEL(name) void name(PARAMETERS, int *tile)
#define FUNCTION static
#define GLOBAL
#define LOCAL
#define CONSTANT static const
#define GLOBAL_ID(d) (GROUP_ID(d) * LOCAL_SIZE(d) + LOCAL_ID(d))
#define LOCAL_ID(d) item[d]
#define GROUP_ID(d) ((ulong)group[d])
#define LOCAL_SIZE(d) ((ulong)sizes[d])
#define GROUP_COUNT(d) ((ulong)counts[d])
#define GLOBAL_SIZE(d) ((ulong)global_sizes[d])

#define ARITHMETIC(T)                                                                              \
    static T add_##T(T x, T y) { require(!__builtin_add_overflow(x, y, &x) || (T)-1 > 0); return x; } \
    static T sub_##T(T x, T y) { require(!__builtin_sub_overflow(x, y, &x) || (T)-1 > 0); return x; } \
    static T mul_##T(T x, T y) { require(!__builtin_mul_overflow(x, y, &x) || (T)-1 > 0); return x; } \
    static T div_##T(T x, T y) { require(y != 0); return y == (T)-1 && y < 0 ? sub_##T(0, x) : x / y; } \
    static T rem_##T(T x, T y) { return x - div_##T(x, y) * y; }                                   \
    static T min_##T(T x, T y) { return x < y ? x : y; }                                           \
    static T max_##T(T x, T y) { return x > y ? x : y; }                                           \
    static T clamp_##T(T x, T low, T high) { require(low <= high); return min_##T(max_##T(x, low), high); }
ARITHMETIC(int)
ARITHMETIC(uint)
ARITHMETIC(long)
ARITHMETIC(ulong)

static int absolute(int x) {
    return x < 0 ? sub_int(0, x) : x;
}

static int multiply_24_bits(int x, int y) {
    require(absolute(x) < 1 << 23 && absolute(y) < 1 << 23);
    return mul_int(x, y);
}

static int *move(const int *from, long elements) {
    require(elements > -FARTHEST && elements < FARTHEST);
    return (int *)((long)from + 4 * elements);
}

static int touch(const int *first, int elements, int kind) {
    for (long at = (long)first; at < (long)first + 4 * elements; at += 4) {
        long offset = at % PITCH - PITCH / 2;
        require(recorded < room && at >= PITCH && at < 6 * PITCH && offset > -PITCH / 4 && offset < PITCH / 4);
        records[recorded++] =
            (record){at / PITCH - 1, offset, kind, {GLOBAL_ID(0), GLOBAL_ID(1), GLOBAL_ID(2)}};
    }
    ulong mixed = (ulong)first * 0x9e3779b97f4a7c15UL;
    return mixed >> 60 ? (int)(mixed >> 40 & 31) - 6 : (int)(mixed >> 24);
}

static int use_result(int result) {
    records[recorded - 1].kind = USES_RESULT;
    return result;
}

#define KEEP(value) ((void)(value))
#define TICK require(++ticks < MOST_TICKS);
#define AT(p, i) move(p, i)
#define LOAD(p, i) touch(AT(p, i), 1, READS)
#define STORE(p, i) touch(AT(p, i), 1, WRITES)
#define LOAD4(p, i) touch(AT(p, mul_long(i, 4)), 4, READS)
#define STORE4(p, i) touch(AT(p, mul_long(i, 4)), 4, WRITES)
#define STORE3(p, i) touch(AT(p, mul_long(i, 3)), 3, WRITES)
#define ATOMIC_sum(p, i) touch(AT(p, i), 1, SUMS)
#define ATOMIC_min(p, i) touch(AT(p, i), 1, MINIMISES)
#define ATOMIC_max(p, i) touch(AT(p, i), 1, MAXIMISES)
#define ATOMIC_swap(p, i) touch(AT(p, i), 1, SWAPS)
#define USED(atomic) use_result(atomic)
#define ADD(T, x, y) add_##T(x, y)
#define SUB(T, x, y) sub_##T(x, y)
#define MUL(T, x, y) mul_##T(x, y)
#define DIV(T, x, y) div_##T(x, y)
#define REM(T, x, y) rem_##T(x, y)
#define MIN(T, x, y) min_##T(x, y)
#define MAX(T, x, y) max_##T(x, y)
#define CLAMP(T, x, low, high) clamp_##T(x, low, high)
#define ABS(x) absolute(x)
#define MAD24(x, y, z) add_int(multiply_24_bits(x, y), z)
#define MUL_HI(x, y) ((uint)((ulong)(uint)(x) * (uint)(y) >> 32))

#define ARRAY(index) ((int *)((index) * PITCH + PITCH * 3 / 2))

/* Runs some groups of a launch, and returns the number of records, or -1 if it was abandoned.
 * `grid` has three each of the local sizes, the group counts and the global sizes. */
long run_groups(KERNEL((*kernel)), const long *grid, const long *groups, long group_count,
                const long *scalars, record *into, long capacity) {
    static long tile[TILE_INTS];
    sizes = grid, counts = grid + 3, global_sizes = grid + 6;
    records = into, room = capacity, recorded = ticks = 0;
    if (setjmp(abandoned))
        return -1;
    for (group = groups; group < groups + 3 * group_count; group += 3)
        for (item[2] = 0; item[2] < LOCAL_SIZE(2); item[2]++)
            for (item[1] = 0; item[1] < LOCAL_SIZE(1); item[1]++)
                for (item[0] = 0; item[0] < LOCAL_SIZE(0); item[0]++)
                    if (GLOBAL_ID(0) < GLOBAL_SIZE(0) && GLOBAL_ID(1) < GLOBAL_SIZE(1) && GLOBAL_ID(2) < GLOBAL_SIZE(2))
                        kernel(ARRAY(0), ARRAY(1), ARRAY(2), ARRAY(3), ARRAY(4), scalars[0], scalars[1],
                               scalars[2], scalars[3], scalars[4],
                               (shape){scalars[5], scalars[6], scalars[7]}, (int *)tile);
    return recorded;
}

#endif

#ifndef ANY_LESS
#define ANY_LESS(x, y, u, v) (((x) < (u)) | ((y) < (v)))
#define ALL_LESS(x, y, u, v) (((x) < (u)) & ((y) < (v)))
#endif

CONSTANT int TABLE[8] = {-2, 0, 1, 5, 3, -1, 2, 2};
