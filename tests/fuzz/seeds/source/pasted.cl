/** @Spillway:
 * read x[i0−1 … i0] */
typedef global int c, *const r, a[4];
#pragma spillway x
#if !1
#endif
kernel void k(r x){ l: if(x) do x[0]=(int)-sizeof(c)?1:2,3; while(0); else; // spillway read x[i0]
}