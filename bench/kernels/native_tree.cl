// The example's search with bare pointers, which is right only under SVM.
#include "nodes.h"

// spillway: read keys[i0], overwrite values[i0]
kernel void in_tree(global const tree *root, global const int *keys, global int *values, ulong n) {
    size_t i = get_global_id(0);
    if (i >= n) return;
    int key = keys[i], value = -1;
    for (global const node *at = root->top; at; at = at->below[key > at->key])
        if (at->key == key) {
            value = at->value;
            break;
        }
    values[i] = value;
}
