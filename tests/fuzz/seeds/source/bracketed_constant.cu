__constant__ float (*f)(float), (&r)[2] = s;
__global__ void k(float *y) { *y = f(*y); }
