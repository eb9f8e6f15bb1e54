#include "header.h"
#define N 4
typedef struct { int a; } pair;
#if N > 2
int at(int x) { return AT(x) + get_local_id(0); }
#else
#pragma once
#endif
/* spillway: read x[N*i0 ... N*i0+3],
 *           write y[i0] */
kernel __attribute__((reqd_work_group_size(8, 1, 1)))
void k(constant real *restrict x, global float4 *const y, local int t[], pair p, uint n) {
    barrier(CLK_LOCAL_MEM_FENCE);
    for (int i = get_global_id(0); i < n; i += get_global_size(0))
        y[at(i)] = *(x + mad24(i, 4, 1)), printf("%d\n", 'a');
}
