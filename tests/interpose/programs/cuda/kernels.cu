// The kernels of cuda_client. The tests compile them for the device. The client also includes them
// as C, to keep a model on the host that no driver has touched.
#ifdef __CUDACC__
#define KERNEL extern "C" __global__ void
#endif
#define INDEX ((long)blockIdx.x * blockDim.x + threadIdx.x)

typedef struct job {
    unsigned char factor;
    unsigned *out;
    int n;
    const unsigned *in;
} job;

__constant__ unsigned weights[4] = {3, 5, 7, 9};
__device__ unsigned bias = 11;
__constant__ unsigned *target;

KERNEL scale(unsigned *x, unsigned k, long n) {
    if (INDEX < n)
        x[INDEX] = 3 * x[INDEX] + k;
}

// Many kinds of arithmetic, with no product that a compiler could fuse with a sum.
KERNEL churn(unsigned *x, long n) {
    if (INDEX >= n)
        return;
    unsigned u = x[INDEX], turn = u % 31 + 1;
    int s = (int)u, divisor = (short)u % 2 ? (short)u % 100 * 2 : 7;
    long wide = (long)s * -12345 / 1000 + (long)((unsigned long)u * u % 1000003);
    float real = fmaf((float)(s >> 9), 0.3F, sqrtf((float)u)) / (float)divisor;
    double exact = fabs((double)real) - (double)wide;
    u = (u << turn | u >> (32 - turn)) ^ (u >> 24 | u << 24 | (u & 0xff00) << 8);
    u += (unsigned)(s / divisor + s % divisor) + (unsigned)(s < divisor ? s : -divisor);
    u ^= (unsigned)(wide >> 7) + (unsigned)(int)floorf(fminf(real, 1e5F));
    x[INDEX] = u + (exact >= -1e9 ? (unsigned)(long)exact : ~(unsigned)(signed char)(s >> 8));
}

// A tile must see the whole launch's grid.
KERNEL number(unsigned *out, long n) {
    if (INDEX < n)
        out[INDEX] = 2654435761U * (unsigned)INDEX + gridDim.x;
}

KERNEL mix(unsigned *out, const unsigned *a, const unsigned *b, long n) {
    if (INDEX < n)
        out[INDEX] = a[INDEX] + 5 * (b[INDEX] >> 3);
}

KERNEL smooth(unsigned *out, const unsigned *in, long n) {
    long i = INDEX;
    if (i > 0 && i < n - 1)
        out[i] = in[i - 1] + 3 * in[i] + 7 * in[i + 1];
}

KERNEL heat(unsigned *out, const unsigned *in, int width, int height) {
    int x = (int)(blockIdx.x * blockDim.x + threadIdx.x);
    int y = (int)(blockIdx.y * blockDim.y + threadIdx.y);
    long i = (long)y * width + x;
    if (x > 0 && x < width - 1 && y > 0 && y < height - 1)
        out[i] = in[i] + 3 * in[i - 1] + 5 * in[i + 1] + 7 * in[i - width] + 9 * in[i + width];
}

// A structure of three arrays.
KERNEL fields(unsigned *x, long n) {
    if (INDEX < n)
        x[INDEX] += 3 * x[n + INDEX] + x[2 * n + INDEX];
}

KERNEL gather(unsigned *x, const unsigned *table, long first, unsigned length, long n) {
    if (INDEX < n)
        x[INDEX] += table[first + x[INDEX] % length];
}

KERNEL stride(unsigned *x, long n) {
    for (long i = INDEX; i < n; i += (long)gridDim.x * blockDim.x)
        x[i] ^= x[i] >> 7;
}

KERNEL total(unsigned *sum, const unsigned *in, long n) {
    if (INDEX < n)
        atomicAdd(sum, in[INDEX]);
}

KERNEL run_job(job given) {
    if (INDEX < given.n)
        given.out[INDEX] += given.factor * given.in[INDEX];
}

KERNEL between(unsigned *begin, const unsigned *end) {
    if (INDEX < end - begin)
        begin[INDEX] = 5 * begin[INDEX] + (unsigned)(end - begin);
}

KERNEL weigh(unsigned *x, long n) {
    if (INDEX < n)
        x[INDEX] = x[INDEX] * (weights[INDEX % 4] | 1) + bias;
}

KERNEL set_bias(const unsigned *in) {
    if (INDEX == 0)
        bias += in[0];
}

KERNEL store_pointer(unsigned **place, unsigned *pointer) {
    if (INDEX == 0)
        *place = pointer;
}

KERNEL follow(unsigned *const *place, long n) {
    if (INDEX < n)
        (*place)[INDEX] = 9 * (*place)[INDEX] + 1;
}

KERNEL follow_variable(const unsigned *in, long n) {
    if (INDEX < n)
        target[INDEX] += in[INDEX];
}

// The pointer is that of an index 0 which the array does not have, as in code from Fortran.
KERNEL shifted(unsigned *x, long first, long n) {
    if (INDEX < n)
        x[first + INDEX] = 7 * x[first + INDEX] + 2;
}

// A gather through such a pointer, in two launches: nothing in the second shows the shift.
KERNEL make_indices(unsigned *x, unsigned first, unsigned length, long n) {
    if (INDEX < n)
        x[INDEX] = first + x[INDEX] % length;
}

KERNEL look_up(unsigned *x, const unsigned *table, long n) {
    if (INDEX < n)
        x[INDEX] = table[x[INDEX]];
}

#ifdef __CUDACC__
// Reverses each block's words.
KERNEL mirror(unsigned *x) {
    extern __shared__ unsigned words[];
    words[threadIdx.x] = x[INDEX];
    __syncthreads();
    x[INDEX] = words[blockDim.x - 1 - threadIdx.x];
}

namespace physics {
template <int K> __global__ void add(unsigned *x, long n) {
    if (INDEX < n)
        x[INDEX] += K;
}
template __global__ void add<7>(unsigned *, long);
} // namespace physics
#endif
