#include "nodes.h"

// spillway: read keys[i0], overwrite values[i0]
kernel void in_tree(global const tree *root, global const int *keys, global int *values, ulong n) {
    size_t i = get_global_id(0);
    if (i >= n) return;
    int key = keys[i], value = -1;
    for (global node *next = root->top; next;) {
        global const node *at = SPW_AT(root, next);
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
kernel void in_array(global const int *sorted, long members, global const int *keys,
                     global int *values, ulong n) {
    size_t i = get_global_id(0);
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
