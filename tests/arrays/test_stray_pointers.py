"""Pointers that leave their shared region, and values that only look as if they did."""

import os
import sys

import numpy as np
import pytest

from spillway import ArgumentError, Error
from spillway._abi import Access, Assurance, Sharing
from tests.support import c_api, paths
from tests.support.c_api import Region, records_at
from tests.support.command import KIB, Device, assert_mentions, run_program
from tests.support.cuda_double import INTERPRETED, double_environment
from tests.support.package import findings_among, like, load_kernel, refusal, without_clang
from tests.support.regions import (
    MODES,
    NODE,
    ROOT,
    SOURCE,
    Search,
    context_offering,
    node_at,
    plant,
)

KEYS = np.arange(10, dtype=np.int32)
TYPES = SOURCE.partition("//")[0]
# The region has no say in these pointers, so any value can be tried.
DISTANCES = """// spillway: read pointers[i0], overwrite distances[i0]
kernel void measure(global const char *bytes, global const ulong *pointers, global long *distances,
                    long n) {
    long i = get_global_id(0);
    if (i >= n) return;
    global const char *at = SPW_AT(bytes, (global const char *)pointers[i]);
    distances[i] = at ? at - bytes : -1;
}
"""


@pytest.fixture(params=MODES, ids=lambda mode: mode.name.lower())
def mode(request):
    return request.param


@pytest.fixture
def context(device, mode):
    yield from context_offering(device, mode)


def link_left(region, pointer):
    """Sets the left link of the tree's top node, and returns the root's and the link's address."""
    with region.acquire(Access.WRITE) as root:
        top = int(records_at(root, ROOT)["first"][0])
        node_at(top)["next"][0] = pointer
    return root, top


def record_search(context, device, region, keys=KEYS):
    asked, depths = context.array(keys), like(context, keys)
    kernel = load_kernel(context, device, SOURCE, name="search")
    c_api.launch(c_api.bind(kernel, tree=region, keys=asked, depths=depths, n=keys.size))
    return depths


def fail_and_mend(context, device, mode, keys):
    region, outside = plant(context, mode, [5, 7]), np.zeros(1, NODE)
    root, link = link_left(region, outside.ctypes.data)
    depths = record_search(context, device, region, keys)
    message = refusal(ArgumentError, depths.numpy)
    assert_mentions(
        message,
        "launch 1 (search)",
        f"pointer {outside.ctypes.data:#x}",
        f"bound to tree (64 KiB from {root:#x})",
        f"at {link:#x}, {link - root} bytes from the root",
        "spw_region_allocate",
    )
    assert refusal(ArgumentError, depths.numpy) in message
    # Keys that turn right at the top never meet the pointer.
    assert record_search(context, device, region, KEYS[5:8]).numpy().tolist() == [0, -1, 1]
    link_left(region, 0)
    assert Search(context, device).check(region, KEYS) == [5, 7]


@pytest.mark.parametrize("count", [10, 200_000], ids=["in core", "streamed"])
def test_a_pointer_to_other_memory_is_named_and_can_be_mended(context, device, mode, count):
    fail_and_mend(context, device, mode, np.arange(count, dtype=np.int32)[::-1].copy())


def test_a_pointer_into_another_region_is_named(context, device, mode):
    region, other = plant(context, mode, [5]), plant(context, mode, [3])
    other_root, node = link_left(other, 0)
    link_left(region, node)
    message = refusal(ArgumentError, record_search(context, device, region).numpy)
    assert_mentions(message, f"{node:#x}", f"another region, whose root is at {other_root:#x}")


def test_destroying_the_region_first_hides_nothing(context, device, mode):
    region = plant(context, mode, [5])
    link_left(region, 8)
    depths = record_search(context, device, region)
    assert_mentions(refusal(ArgumentError, region.destroy), "pointer 0x8,")
    assert_mentions(refusal(ArgumentError, depths.numpy), "pointer 0x8,")


def test_reading_the_region_meanwhile_hides_nothing(context, device, mode):
    region = plant(context, mode, [5])
    link_left(region, 8)
    depths = record_search(context, device, region)

    def read_both():
        with region.acquire():
            depths.numpy()

    assert_mentions(refusal(ArgumentError, read_both), "pointer 0x8,")


def test_a_store_through_a_stray_pointer_poisons_only_the_region(context, device, mode):
    region, outside = plant(context, mode, [5]), np.zeros(1, NODE)
    link_left(region, outside.ctypes.data)
    reverse = load_kernel(context, device, SOURCE, name="change")
    c_api.launch(c_api.bind(reverse, heap=region, is_tree=0), 1)
    for call in (context.finish, region.acquire().__enter__):
        assert_mentions(refusal(ArgumentError, call), f"{outside.ctypes.data:#x}", "heap")
    assert not any(outside.tobytes())
    with region.acquire(Access.OVERWRITE):
        region.allocate(ROOT)
    assert (record_search(context, device, region).numpy() == -1).all()


def test_a_stored_result_of_the_macro_is_named(device):
    source = TYPES + (
        "kernel void keep(global root *heap) {\n"
        "    if (get_global_id(0) == 0) heap->first = SPW_AT(heap, heap->first);\n}\n"
    )
    with c_api.open_context(device.id) as context:
        region = plant(context, Sharing.EMULATED, [5])
        c_api.launch(c_api.bind(load_kernel(context, device, source), heap=region), 1)
        context.finish()
        message = refusal(ArgumentError, record_search(context, device, region).numpy)
    assert_mentions(message, "launch 2 (search)", " 0 bytes from the root", "never its result")


def test_the_bounds_are_exact(context, device, mode):
    region = Region(context, 1000, mode)
    with region.acquire(Access.WRITE):
        # Nobody follows these, so they are numbers.
        numbers = region.allocate(np.uint64, 3)
        numbers[:] = KEYS.ctypes.data, 8, 2**64 - 1
    root = numbers.ctypes.data
    kernel = load_kernel(context, device, DISTANCES)

    def measure(*pointers):
        given = context.array(np.array(pointers, np.uint64))
        distances = context.zeros(len(pointers), np.int64)
        c_api.bind(kernel, bytes=region, pointers=given, distances=distances, n=len(pointers))
        c_api.launch(kernel)
        return distances.numpy().tolist()

    for stray in (root - 1, root + 1001, 1, 2**64 - 1):
        message = refusal(ArgumentError, measure, root, stray)
        assert_mentions(message, f"pointer {stray:#x},")
        assert ("does not hold" in message) == (stray != 2**64 - 1)
        assert measure(0, root, root + 999, root + 1000) == [-1, 0, 999, 1000]


@pytest.mark.parametrize("nbytes", [1000, 63 * KIB])
def test_the_end_reads_as_zeros_and_a_store_there_fails(context, device, mode, nbytes):
    source = """// spillway: overwrite sum[i0]
    kernel void edge(global uchar *bytes, global int *sum, ulong end, int stored) {
        global uchar *past = SPW_AT(bytes, (global uchar *)end);
        int total = past[-1];
        for (int i = 0; i < 896; i++) total += past[i];
        sum[get_global_id(0)] = total;
        if (stored) past[895] = stored;
    }
    """
    region, kernel = Region(context, nbytes, mode), load_kernel(context, device, source)

    def fill_and_launch(stored):
        with region.acquire(Access.OVERWRITE):
            filled = region.allocate(np.uint8, nbytes)
            filled[:] = 7
            assert_mentions(refusal(Error, region.allocate, np.uint8), "full")
        total, end = context.zeros(1, np.int32), filled.ctypes.data + nbytes
        c_api.launch(c_api.bind(kernel, bytes=region, sum=total, end=end, stored=stored), 1)
        return total.numpy().tolist()

    assert fill_and_launch(0) == [7]
    assert_mentions(refusal(ArgumentError, fill_and_launch, 9), "(edge)", "past the end", "bytes")
    assert fill_and_launch(0) == [7]


def test_nothing_is_stored_before_a_wrong_root(context, device, mode):
    source = """// spillway: overwrite same[i0]
    kernel void wrong(global char *bytes, global int *same, ulong pointer) {
        same[get_global_id(0)] = (ulong)SPW_AT(bytes + 2048, (global char *)pointer) == pointer;
    }
    """
    region, same = Region(context, 4 * KIB, mode), context.zeros(1, np.int32)
    with region.acquire(Access.WRITE):
        contents = region.allocate(np.uint8, 4 * KIB)
    kernel = load_kernel(context, device, source)
    c_api.launch(c_api.bind(kernel, bytes=region, same=same, pointer=contents.ctypes.data), 1)
    assert same.numpy().tolist() == [1]
    with region.acquire():
        assert not contents.any()


def test_a_sample_does_not_blame_the_declaration(context, device, mode):
    region = plant(context, mode, [5])
    link_left(region, 8)
    keys = np.arange(200_000, dtype=np.int32) % 10
    with without_clang():
        depths = record_search(context, device, region, keys)
    assert_mentions(refusal(ArgumentError, depths.numpy), "pointer 0x8,")


def test_a_sample_leaves_no_blame_for_a_later_launch(context, device, mode):
    region = plant(context, mode, [5])
    link_left(region, 8)
    kernel, keys = load_kernel(context, device, SOURCE, name="search"), context.array(KEYS)
    depths = like(context, KEYS)
    c_api.bind(kernel, tree=region, keys=keys, depths=depths, n=KEYS.size)
    c_api.call("spw_verify", kernel, None)
    assert record_search(context, device, region, KEYS[5:7]).numpy().tolist() == [0, -1]


def assert_reading_is_proved(context, device):
    source = (
        TYPES
        + """// spillway: read tree[*], overwrite keys[i0]
    kernel void top(global const root *tree, global int *keys, long n) {
        long i = get_global_id(0);
        if (i < n) keys[i] = SPW_AT(tree, tree->first)->key;
    }
    """
    )
    region, keys = plant(context, Sharing.EMULATED, [5]), like(context, KEYS)
    c_api.launch(c_api.bind(load_kernel(context, device, source), tree=region, keys=keys, n=10))
    assert keys.numpy().tolist() == [5] * 10
    with region.acquire():
        assert context.report().bytes_from_device == KEYS.nbytes
    assert c_api.describe(keys).access == Assurance.PROVED


def test_the_analysis_does_not_take_the_check_for_a_write(device, caplog):
    with c_api.open_context(device.id) as context:
        assert_reading_is_proved(context, device)
    assert not findings_among(caplog.messages)


def on_the_double():
    device = Device("cuda:0")
    with c_api.open_context(device.id) as context:
        fail_and_mend(context, device, Sharing.EMULATED, KEYS)
    with c_api.open_context(device.id) as context:
        assert_reading_is_proved(context, device)
        # This source gets the macros, though it follows no pointer.
        load_kernel(context, device, TYPES + "kernel void k(global root *r) { r->first = 0; }")


def test_the_cuda_back_end_on_the_double():
    script = f"import {__name__} as tests; tests.on_the_double()"
    environment = {**os.environ, **double_environment(**INTERPRETED)}
    environment["PYTHONPATH"] = str(paths.ROOT / "python")
    outcome = run_program([sys.executable, "-c", script], environment, paths.ROOT, None)
    if "need NVRTC" in outcome.stderr:
        pytest.skip("no NVRTC")
    assert outcome.returncode == 0, outcome.stderr
