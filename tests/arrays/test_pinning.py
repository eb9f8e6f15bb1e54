"""Pinned host memory: what each vendor's driver makes of it, and what its owner can do with it.

tests/devices/cuda has the cases that need to decide when an array is pinned.
"""

import contextlib
import json

import numpy as np
import pytest

from spillway import Context, Grid
from spillway._abi import Backing
from tests.support import c_api
from tests.support.command import MIB, listed_devices
from tests.support.kernels import assert_same_bits, elementwise, noise
from tests.support.package import load_kernel
from tests.support.plain import open_device

LIKE_NVIDIA, LIKE_AMD, LIKE_INTEL = range(3)
PIECE_WORDS = 256 * MIB // 4
ADVANCE = elementwise("advance(global uint *x, long n)", "write x[i0]", "x[i] = 5 * x[i] + 1;")


def stream_a_stencil(layered, pinning):
    """Returns the fault layer's counts, after a run that kept within its budget."""
    layered.inject(discrete=True, pinning=pinning)
    layered.run_stencil(noise((3000, 256)), 4, "--memory 1M")
    counts = layered.counts
    assert counts["peak_bytes"] <= MIB
    assert (counts["held_bytes"], counts["pin_uses"], counts["mappings"]) == (0, 0, 0)
    return counts


@pytest.mark.parametrize("pinning", [LIKE_NVIDIA, LIKE_AMD], ids=["NVIDIA", "AMD"])
def test_transfers_take_the_drivers_fast_path(layered, pinning):
    counts = stream_a_stencil(layered, pinning)
    # Short uploads skip the host staging buffers, and measured rates decide which are short.
    assert counts["pinned_bytes"] >= counts["bytes_read"] > 0


def test_a_driver_that_would_copy_a_pin_to_the_device_gets_none(layered):
    assert stream_a_stencil(layered, LIKE_INTEL)["pins"] == 0


def copy_in_read_and_fill(device_id):
    values = noise(MIB)
    with Context(device_id, memory=MIB) as context:
        x = context.array(values)
        assert context.reduce("max", "x", x=x) == values.max()
        assert_same_bits(x.numpy(), values)
        assert c_api.describe(x).backing == Backing.MEMORY
        c_api.overwrite(x, values)
        assert c_api.describe(x).backing == Backing.PINNED


def test_copying_an_array_in_and_reading_it_pins_nothing(layered):
    layered.inject(discrete=True, pinning=LIKE_NVIDIA)
    layered.call_function(copy_in_read_and_fill, layered.device.id)


def test_the_probe_gives_no_pinned_rate_where_nothing_is_pinned(layered):
    layered.inject(discrete=True, pinning=LIKE_INTEL, claims=16 * MIB)
    report = json.loads(layered.line("probe --json").stdout)
    assert report["ordinary_up_rate"] > 0
    assert (report["pinned_up_rate"], layered.counts["pins"]) == (None, 0)


@pytest.mark.parametrize("owner", ["library", "caller"])
def test_a_view_serves_the_callers_own_copies_on_both_back_ends(device, owner):
    if device.facts["unified_memory"]:
        pytest.skip("nothing is pinned for a device that uses the host's memory")
    values = noise(PIECE_WORDS + 100_001)
    expected = values.copy()
    same_card = [each for each in listed_devices() if each.facts["name"] == device.facts["name"]]
    with contextlib.ExitStack() as stack:
        plains = [stack.enter_context(open_device(each.id)) for each in same_card]
        context = stack.enter_context(Context(device.id, memory=64 * MIB))
        x = context.array(values) if owner == "library" else c_api.wrap(context, values)
        kernel = load_kernel(context, device, ADVANCE)
        # Each round moves the array often enough for pinning to pay. The first round pins it in
        # pieces, and the second pins it again after the view.
        for _ in range(2):
            for _ in range(8):
                kernel(Grid(values.size, 256, pad=True), x=x, n=values.size)
                context.finish()
            expected = 5**8 * expected + (5**8 - 1) // 4
            with c_api.acquire(x) as view:
                for plain in plains:
                    for first in (0, PIECE_WORDS - 5000):
                        fetched = np.empty_like(view[first:])
                        buffer = plain.buffer(view[first:])
                        plain.download(buffer, fetched)
                        plain.free(buffer)
                        assert_same_bits(fetched, expected[first:])
