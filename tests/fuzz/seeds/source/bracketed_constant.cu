__constant__ float (*f)(float), (&r)[2] = s;
__constant__ decltype(1.f) d[2] = {1};
extern __device__ int t[1] = {0}, (*const p)[1] = &t;
__global__ void k(float *y) { *y = f(*y) + d[0] + (*p)[0]; }
