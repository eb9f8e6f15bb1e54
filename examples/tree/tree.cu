#include "nodes.h"

// spillway: read keys[i0], overwrite values[i0]
__global__ void in_tree(const tree *root, const int *keys, int *values, size_t n) {
    size_t i = (size_t)blockIdx.x * blockDim.x + threadIdx.x;
    if (i >= n) return;
    int key = keys[i], value = -1;
    for (node *next = root->top; next;) {
        const node *at = SPW_AT(root, next);
        if (at->key == key) {
            value = at->value;
            break;
        }
        next = at->below[key > at->key];
    }
    values[i] = value;
}

// The same comparisons, with a key's position for its value.
// spillway: read keys[i0], overwrite values[i0]
__global__ void in_array(const int *sorted, long members, const int *keys,
                         int *values, size_t n) {
    size_t i = (size_t)blockIdx.x * blockDim.x + threadIdx.x;
    if (i >= n) return;
    int key = keys[i], value = -1;
    for (long low = 0, high = members; low < high;) {
        long middle = (low + high) / 2;
        if (sorted[middle] == key) {
            value = (int)middle;
            break;
        }
        if (key > sorted[middle]) low = middle + 1; else high = middle;
    }
    values[i] = value;
}
