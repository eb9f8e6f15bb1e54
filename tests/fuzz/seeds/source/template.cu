// spillway: overwrite y[N*g0 ... N*g0+N-1]
template <class T, int N> __global__ void k(T *y, unsigned long long n) { y[blockIdx.x * N] = n; }
