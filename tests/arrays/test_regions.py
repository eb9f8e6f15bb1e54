"""Shared regions: a list and a search tree, read and changed by both sides, in every mode."""

import re

import numpy as np
import pytest

from spillway import Error, NoDeviceError, SourceError
from spillway._abi import Access, Sharing
from tests.support import c_api
from tests.support.c_api import Region, records_at
from tests.support.command import KIB, MIB, assert_mentions
from tests.support.package import device_memory_refusal, load_kernel, refusal
from tests.support.regions import (
    MODES,
    NODE,
    ROOT,
    SOURCE,
    Search,
    context_offering,
    insert,
    new_node,
    offers,
    plant,
    walk_list,
)


@pytest.fixture(params=MODES, ids=lambda mode: mode.name.lower())
def mode(request):
    return request.param


@pytest.fixture
def context(device, mode):
    yield from context_offering(device, mode)


def test_both_sides_change_a_list(context, device, mode):
    region = Region(context, 64 * KIB, mode)
    assert region.sharing() == mode
    with region.acquire(Access.WRITE) as empty:
        assert not empty
        root = region.allocate(ROOT)
        for key in range(500):
            root["first"] = new_node(region, key, root["first"][0])
    reverse = c_api.bind(
        load_kernel(context, device, SOURCE, name="change"), heap=region, is_tree=0
    )
    c_api.launch(reverse, 1)
    with region.acquire(Access.WRITE) as address:
        assert address == root.ctypes.data
        assert walk_list(root["first"][0]) == [(key, 1) for key in range(500)]
        root["first"] = new_node(region, -1, root["first"][0])
    c_api.launch(reverse, 1)
    c_api.launch(reverse, 1)
    with region.acquire():
        assert walk_list(root["first"][0]) == [(-1, 2), *((key, 3) for key in range(500))]
    c_api.launch(reverse, 1)
    region.destroy()


def test_both_sides_grow_a_tree_that_streamed_keys_search(context, device, mode):
    generator = np.random.default_rng(3)
    members = generator.permutation(3000)[:900].tolist()
    keys = np.append(generator.integers(0, 3000, 200_000), 3000).astype(np.int32)
    region = plant(context, mode, members[:300])
    search = Search(context, device)
    assert search.check(region, keys) == sorted(members[:300])
    with region.acquire(Access.WRITE) as root:
        header = records_at(root, ROOT)
        for key in members[300:600]:
            insert(region, root, key)
        for key in members[600:]:
            header["spare"] = new_node(region, key, header["spare"][0])
    c_api.launch(
        c_api.bind(load_kernel(context, device, SOURCE, name="change"), heap=region, is_tree=1), 1
    )
    assert search.check(region, keys) == sorted(members)
    assert 64 * KIB < context.report().peak_device_bytes <= 256 * KIB


def test_a_region_takes_its_room_from_the_budget(context, device, mode):
    search = Search(context, device)
    keys = np.arange(25_000, dtype=np.int32)
    small = plant(context, mode, [7], KIB)
    search.check(small, keys)
    large = plant(context, mode, [5, 9], 200 * KIB)
    assert search.check(large, keys) == [5, 9]
    large.destroy()
    search.check(small, keys)
    report = context.report()
    assert 200 * KIB < report.peak_device_bytes <= report.budget_bytes == 256 * KIB


def test_only_a_changed_region_is_sent_again(device):
    keys = np.arange(100_000, dtype=np.int32)
    with c_api.open_context(device.id, 256 * KIB) as context:
        search = Search(context, device)
        region = plant(context, Sharing.EMULATED, np.random.default_rng(4).permutation(100))

        def sent_for_the_region():
            before = context.report().bytes_to_device
            search.check(region, keys)
            return context.report().bytes_to_device - before - keys.nbytes

        first = sent_for_the_region()
        assert 100 * NODE.itemsize < first < 4 * KIB
        assert sent_for_the_region() == 0
        with region.acquire(Access.WRITE):
            pass
        assert sent_for_the_region() == first


def test_a_store_through_a_const_root_does_not_compile(device):
    source = SOURCE.partition("//")[0]
    source += "kernel void k(global const root *heap) { SPW_AT(heap, heap->first)->hits = 1; }\n"
    with c_api.open_context(device.id) as context:
        message = refusal(SourceError, load_kernel, context, device, source)
    assert re.search("assign|modifiable|read-only", message)


def test_misuse_is_refused(opencl_device):
    with c_api.open_context(opencl_device.id, MIB) as context:
        search = load_kernel(context, opencl_device, SOURCE, name="search")
        region = Region(context, 64)
        assert region.sharing() != Sharing.BEST
        assert_mentions(refusal(Error, region.allocate, ROOT), "SPW_ACCESS_WRITE")
        assert_mentions(refusal(Error, c_api.bind, search, tree=region), "root")
        assert_mentions(refusal(Error, c_api.bind, search, keys=region), "keys[*]")
        with region.acquire(Access.WRITE):
            region.allocate(ROOT)["first"] = 1
            region.allocate(np.uint8)
            assert region.allocate(np.uint64).ctypes.data % 8 == 0
            assert_mentions(refusal(Error, region.allocate, NODE, 2), "full")
            keys, depths = (context.zeros(1, np.int32) for _ in range(2))
            c_api.bind(search, tree=region, keys=keys, depths=depths, n=1)
            assert_mentions(refusal(Error, c_api.launch, search), "tree", "acquired")
        with region.acquire(Access.OVERWRITE) as root:
            assert not root
            assert region.allocate(ROOT)["first"] == 0
        region.destroy()
        assert_mentions(refusal(Error, c_api.launch, search), "tree")


def test_svm_beyond_the_budget_is_refused_or_emulated(opencl_device):
    with c_api.open_context(opencl_device.id, MIB) as context:
        if offers(context, Sharing.COARSE):
            device_memory_refusal(Region, context, 2 * MIB, Sharing.COARSE)
        else:
            refusal(NoDeviceError, Region, context, 2 * MIB, Sharing.COARSE)
        assert Region(context, 2 * MIB).sharing() == Sharing.EMULATED


def test_verifying_shows_a_kernel_the_root(device):
    source = """// spillway: overwrite b[i0]
    kernel void f(global const int *root, global int *b) {
        if (*root == 77) b[get_global_id(0)] = 1;
    }
    """
    with c_api.open_context(device.id, MIB) as context:
        region = Region(context, KIB, Sharing.EMULATED)
        with region.acquire(Access.WRITE):
            region.allocate(np.dtype(np.int32))[0] = 77
        b = context.array(np.zeros(4096, np.int32))
        kernel = c_api.bind(load_kernel(context, device, source), root=region, b=b)
        c_api.call("spw_verify", kernel, None)
