__constant__ c;
__global__ void k(int *y) { *y = c; }
