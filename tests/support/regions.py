"""A list and a search tree in a shared region, with the kernels that walk them."""

import numpy as np
import pytest

from spillway._abi import Access, Sharing, Svm
from tests.support import c_api
from tests.support.c_api import Region, records_at
from tests.support.command import KIB
from tests.support.package import like, load_kernel

NODE = np.dtype([("next", np.uint64, 2), ("key", np.int32), ("hits", np.int32)])
ROOT = np.dtype([("first", np.uint64), ("spare", np.uint64)])
MODES = (Sharing.FINE, Sharing.COARSE, Sharing.EMULATED)

SOURCE = """
typedef struct node { SPW_GLOBAL struct node *next[2]; int key, hits; } node;
typedef struct { SPW_GLOBAL node *first, *spare; } root;

// spillway: read keys[i0], overwrite depths[i0]
kernel void search(global const root *tree, global const int *keys, global int *depths, long n) {
    long i = get_global_id(0);
    if (i >= n) return;
    int depth = 0;
    global const node *at = SPW_AT(tree, tree->first);
    for (; at && at->key != keys[i]; at = SPW_AT(tree, at->next[keys[i] > at->key])) depth++;
    depths[i] = at ? depth : -1;
}

kernel void change(global root *heap, int is_tree) {
    if (get_global_id(0) > 0) return;
    global node *done = 0;
    while (is_tree && heap->spare) {
        global node *added = heap->spare, *fresh = SPW_AT(heap, added);
        heap->spare = fresh->next[0];
        fresh->next[0] = 0;
        global node *at = SPW_AT(heap, heap->first);
        while (at->next[fresh->key > at->key]) at = SPW_AT(heap, at->next[fresh->key > at->key]);
        at->next[fresh->key > at->key] = added;
    }
    while (!is_tree && heap->first) {
        global node *moved = heap->first;
        heap->first = SPW_AT(heap, moved)->next[0];
        SPW_AT(heap, moved)->next[0] = done;
        SPW_AT(heap, moved)->hits++;
        done = moved;
    }
    if (!is_tree) heap->first = done;
}
"""


def offers(context, mode):
    needed = {Sharing.FINE: Svm.FINE_BUFFER, Sharing.COARSE: Svm.COARSE}.get(mode, Svm.NONE)
    return c_api.device_info(context).svm >= needed


def node_at(address):
    return records_at(address, NODE)[0]


def new_node(region, key, following=0):
    node = region.allocate(NODE)
    node[0] = ((following, 0), key, 0)
    return node.ctypes.data


def walk_list(address):
    found = []
    while address:
        node = node_at(address)
        found.append((int(node["key"]), int(node["hits"])))
        address = node["next"][0]
    return found


def insert(region, root, key):
    links, side = records_at(root, np.uint64), 0
    while links[side]:
        node = node_at(links[side])
        links, side = node["next"], int(key > node["key"])
    links[side] = new_node(region, key)


def depths_in_tree(address, depth=0):
    """The depth of each key, in the order of the keys."""
    if not address:
        return {}
    node = node_at(address)
    left, right = (depths_in_tree(child, depth + 1) for child in node["next"])
    return {**left, int(node["key"]): depth, **right}


def plant(context, mode, keys, nbytes=64 * KIB):
    region = Region(context, nbytes, mode)
    with region.acquire(Access.WRITE):
        root = region.allocate(ROOT).ctypes.data
        for key in keys:
            insert(region, root, key)
    return region


class Search:
    """The search kernel. It keeps the arrays of its launches, so that they compete with regions
    for the budget."""

    def __init__(self, context, device):
        self.context, self.kernel = context, load_kernel(context, device, SOURCE, name="search")
        self.arrays = []

    def check(self, region, keys):
        """Compares the kernel's depths with the host's, and returns the keys that the tree has."""
        asked, depths = self.context.array(keys), like(self.context, keys)
        self.arrays += asked, depths
        c_api.launch(c_api.bind(self.kernel, tree=region, keys=asked, depths=depths, n=keys.size))
        result = depths.numpy()
        with region.acquire() as root:
            known = depths_in_tree(records_at(root, ROOT)["first"][0])
        expected = np.full(keys.max() + 1, -1)
        expected[list(known)] = list(known.values())
        np.testing.assert_array_equal(result, expected[keys])
        return list(known)


def context_offering(device, mode):
    """The body of a fixture: a small context, or a skip if the device lacks that sharing."""
    with c_api.open_context(device.id, 256 * KIB) as opened:
        if not offers(opened, mode):
            pytest.skip(f"no {mode.name.lower()}-grained SVM")
        yield opened
