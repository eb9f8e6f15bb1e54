/* The tree, as the host and the kernels both see it. */
#ifndef NODES_H
#define NODES_H

typedef struct node {
    SPW_GLOBAL struct node *below[2]; /* the lesser keys, and the greater */
    int key, value;
} node;

typedef struct tree {
    SPW_GLOBAL node *top;
} tree;

#endif
