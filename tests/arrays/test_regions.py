"""Shared regions: a list and a search tree, read and changed by both sides, in every mode."""

import re

import numpy as np
import pytest

from spillway._abi import Sharing
from tests.support.command import KIB, MIB, assert_mentions, source_file
from tests.support.library import Access, Context, SpillwayError, Status, Svm
from tests.support.regions import Region, records_at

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


def load(context, device, sources, name):
    return context.kernel(source_file(sources, device, SOURCE), name)


def offers(context, mode):
    needed = {Sharing.FINE: Svm.FINE_BUFFER, Sharing.COARSE: Svm.COARSE}.get(mode, Svm.NONE)
    return context.report().device.svm >= needed


@pytest.fixture(params=MODES, ids=lambda mode: mode.name.lower())
def mode(request):
    return request.param


@pytest.fixture
def context(device, mode):
    with Context(device.id, 256 * KIB) as opened:
        if not offers(opened, mode):
            pytest.skip(f"no {mode.name.lower()}-grained SVM")
        yield opened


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
    """In the order of the keys."""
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


def check_search(kernel, region, keys):
    context = kernel.context
    depths = context.create(np.int32, keys.size)
    region.bind(kernel, "tree").bind(keys=context.copy(keys), depths=depths, n=keys.size).launch()
    result = depths.read()
    with region.acquire() as root:
        known = depths_in_tree(records_at(root, ROOT)["first"][0])
    expected = np.full(keys.max() + 1, -1)
    expected[list(known)] = list(known.values())
    np.testing.assert_array_equal(result, expected[keys])
    return list(known)


def refusal(action):
    with pytest.raises(SpillwayError) as caught:
        action()
    return caught.value


def test_both_sides_change_a_list(context, device, sources, mode):
    region = Region(context, 64 * KIB, mode)
    assert region.sharing() == mode
    with region.acquire(Access.WRITE) as empty:
        assert not empty
        root = region.allocate(ROOT)
        for key in range(500):
            root["first"] = new_node(region, key, root["first"][0])
    reverse = region.bind(load(context, device, sources, "change"), "heap").bind(is_tree=0)
    reverse.launch(1)
    with region.acquire(Access.WRITE) as address:
        assert address == root.ctypes.data
        assert walk_list(root["first"][0]) == [(key, 1) for key in range(500)]
        root["first"] = new_node(region, -1, root["first"][0])
    reverse.launch(1)
    reverse.launch(1)
    with region.acquire():
        assert walk_list(root["first"][0]) == [(-1, 2), *((key, 3) for key in range(500))]
    reverse.launch(1)
    region.destroy()


def test_both_sides_grow_a_tree_that_streamed_keys_search(context, device, sources, mode):
    generator = np.random.default_rng(3)
    members = generator.permutation(3000)[:900].tolist()
    keys = np.append(generator.integers(0, 3000, 200_000), 3000).astype(np.int32)
    region = plant(context, mode, members[:300])
    search = load(context, device, sources, "search")
    assert check_search(search, region, keys) == sorted(members[:300])
    with region.acquire(Access.WRITE) as root:
        header = records_at(root, ROOT)
        for key in members[300:600]:
            insert(region, root, key)
        for key in members[600:]:
            header["spare"] = new_node(region, key, header["spare"][0])
    region.bind(load(context, device, sources, "change"), "heap").bind(is_tree=1).launch(1)
    assert check_search(search, region, keys) == sorted(members)
    assert 64 * KIB < context.report().peak_device_bytes <= 256 * KIB


def test_a_region_takes_its_room_from_the_budget(context, device, sources, mode):
    search = load(context, device, sources, "search")
    keys = np.arange(25_000, dtype=np.int32)
    small = plant(context, mode, [7], KIB)
    check_search(search, small, keys)
    large = plant(context, mode, [5, 9], 200 * KIB)
    assert check_search(search, large, keys) == [5, 9]
    large.destroy()
    check_search(search, small, keys)
    report = context.report()
    assert 200 * KIB < report.peak_device_bytes <= report.budget_bytes == 256 * KIB


def test_only_a_changed_region_is_sent_again(device, sources):
    keys = np.arange(100_000, dtype=np.int32)
    with Context(device.id, 256 * KIB) as context:
        search = load(context, device, sources, "search")
        region = plant(context, Sharing.EMULATED, np.random.default_rng(4).permutation(100))

        def sent_for_the_region():
            before = context.report().bytes_to_device
            check_search(search, region, keys)
            return context.report().bytes_to_device - before - keys.nbytes

        first = sent_for_the_region()
        assert 100 * NODE.itemsize < first < 4 * KIB
        assert sent_for_the_region() == 0
        with region.acquire(Access.WRITE):
            pass
        assert sent_for_the_region() == first


def test_a_store_through_a_const_root_does_not_compile(device, sources):
    source = SOURCE.partition("//")[0]
    source += "kernel void k(global const root *heap) { SPW_AT(heap, heap->first)->hits = 1; }\n"
    with Context(device.id) as context:
        error = refusal(lambda: context.kernel(source_file(sources, device, source)))
    assert error.status == Status.SOURCE
    assert re.search("assign|modifiable|read-only", error.message)


def test_misuse_is_refused(opencl_device, sources):
    with Context(opencl_device.id, MIB) as context:
        search = load(context, opencl_device, sources, "search")
        region = Region(context, 64)
        assert region.sharing() != Sharing.BEST
        assert_mentions(refusal(lambda: region.allocate(ROOT)).message, "SPW_ACCESS_WRITE")
        assert_mentions(refusal(lambda: region.bind(search, "tree")).message, "root")
        assert_mentions(refusal(lambda: region.bind(search, "keys")).message, "keys[*]")
        with region.acquire(Access.WRITE):
            region.allocate(ROOT)["first"] = 1
            region.allocate(np.uint8)
            assert region.allocate(np.uint64).ctypes.data % 8 == 0
            assert_mentions(refusal(lambda: region.allocate(NODE, 2)).message, "full")
            keys = context.create(np.int32, 1)
            region.bind(search, "tree").bind(keys=keys, depths=keys.like(), n=1)
            assert_mentions(refusal(search.launch).message, "tree", "acquired")
        with region.acquire(Access.OVERWRITE) as root:
            assert not root
            assert region.allocate(ROOT)["first"] == 0
        region.destroy()
        assert_mentions(refusal(search.launch).message, "tree")


def test_svm_beyond_the_budget_is_refused_or_emulated(opencl_device):
    with Context(opencl_device.id, MIB) as context:
        expected = Status.DEVICE_MEMORY if offers(context, Sharing.COARSE) else Status.NO_DEVICE
        assert refusal(lambda: Region(context, 2 * MIB, Sharing.COARSE)).status == expected
        assert Region(context, 2 * MIB).sharing() == Sharing.EMULATED
