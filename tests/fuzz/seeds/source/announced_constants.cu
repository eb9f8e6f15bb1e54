extern __constant__ const int a[2];
struct S { static const int b, c[2]; };
const int S::b = 1;
__global__ void k(int *y) { *y = S::b + a[0]; }
