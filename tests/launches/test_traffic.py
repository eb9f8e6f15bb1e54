"""What crosses the bus, in counted bytes."""

import numpy as np
import pytest

from tests.support.command import MIB
from tests.support.kernels import (
    AXPY,
    COPY,
    HISTOGRAM,
    LOOKUP,
    STENCIL,
    STENCIL_BINDINGS,
    assert_same_bits,
    histogram,
    noise,
    stencil,
)
from tests.support.library import Context, Place
from tests.support.scenarios import load_kernel

N = 1_000_003
# Margins and alignment add a little to what must move.
SLACK = 1.05


def test_48_steps_of_a_stencil_upload_the_data_at_most_6_times(device):
    grid = noise((6144, 256))
    with Context(device.id, grid.nbytes // 6) as context:
        a = context.copy(grid)
        b = a.like()
        kernel = load_kernel(context, device, STENCIL).bind(w=256, h=6144)
        for _ in range(48):
            kernel.bind({"in": a, "out": b}).launch()
            a, b = b, a
        assert_same_bits(a.read(), stencil(grid, 48))
        report = context.report()
    assert report.bytes_to_device <= 6 * grid.nbytes
    assert report.peak_device_bytes <= grid.nbytes // 6


def test_later_sweeps_move_at_most_30_percent_of_data_that_nearly_fits(device):
    x = noise(10 * MIB // 4)
    with Context(device.id, 8 * MIB) as context:
        data, bins = context.copy(x), context.create(np.uint32, 16)
        kernel = load_kernel(context, device, HISTOGRAM).bind(x=data, bins=bins, n=x.size)
        moved = []
        for _ in range(4):
            bins.write(0)
            kernel.launch()
            assert_same_bits(bins.read(), histogram(x))
            moved.append(context.report().bytes_to_device)
        assert max(np.diff(moved)) <= 0.3 * x.nbytes
        assert data.describe().bytes_from_device == 0
        assert data.describe().resident_bytes >= 0.7 * x.nbytes
        assert context.report().peak_device_bytes <= 8 * MIB


@pytest.fixture
def streaming(opencl_device):
    with Context(opencl_device.id, MIB) as context:
        yield context


@pytest.mark.parametrize("farewell", ["destroy", "discard"])
def test_a_dead_intermediate_never_crosses_the_bus(streaming, opencl_device, farewell):
    values = noise(N, np.int32)
    x = streaming.copy(values)
    between, y = x.like(), x.like()
    copy = load_kernel(streaming, opencl_device, COPY).bind(n=N)
    copy.bind(x=x, y=between).launch()
    copy.bind(x=between, y=y).launch()
    getattr(between, farewell)()
    assert_same_bits(y.read(), values)
    assert streaming.report().bytes_from_device == values.nbytes
    assert streaming.report().bytes_to_device <= SLACK * values.nbytes


def test_a_new_array_is_zeroed_on_the_device(streaming, opencl_device):
    values = noise(N)
    x = streaming.copy(values)
    y = x.like()
    load_kernel(streaming, opencl_device, AXPY).bind(x=x, y=y, a=1, n=N).launch()
    assert_same_bits(y.read(), values)
    assert (y.describe().bytes_to_device, x.describe().bytes_from_device) == (0, 0)


def test_an_overwritten_array_is_not_uploaded(streaming, opencl_device):
    values = noise(N, np.int32)
    y = streaming.copy(~values)
    load_kernel(streaming, opencl_device, COPY).bind(x=streaming.copy(values), y=y, n=N).launch()
    assert_same_bits(y.read(), values)
    assert y.describe().bytes_to_device == 0


def test_two_parameters_on_one_array_move_it_once(streaming, opencl_device):
    values = noise(N)
    x = streaming.copy(values)
    load_kernel(streaming, opencl_device, AXPY).bind(x=x, y=x, a=2, n=N).launch()
    assert_same_bits(x.read(), 3 * values)
    assert streaming.report().bytes_to_device <= SLACK * values.nbytes


def test_a_whole_array_goes_up_once_for_all_tiles_and_sweeps(streaming, opencl_device):
    keys, values = noise(N), noise(50_000, seed=1)
    table, found = streaming.copy(values), streaming.create(np.uint32, N)
    lookup = load_kernel(streaming, opencl_device, LOOKUP)
    lookup.bind(keys=streaming.copy(keys), table=table, found=found, size=values.size, n=N)
    for _ in range(2):
        lookup.launch()
        assert_same_bits(found.read(), values[keys % values.size])
    assert (table.describe().place, found.describe().place) == (Place.DEVICE, Place.STREAMED)
    assert table.describe().bytes_to_device == values.nbytes


def test_data_that_fits_stays_on_the_device(opencl_device):
    values = noise(N)
    with Context(opencl_device.id, 16 * MIB) as context:
        x, y = context.copy(values), context.copy(values)
        axpy = load_kernel(context, opencl_device, AXPY).bind(x=x, y=y, a=1, n=N)
        for _ in range(5):
            axpy.launch()
            context.finish()
        assert context.report().bytes_from_device == 0
        for _ in range(2):
            assert_same_bits(y.read(), 6 * values)
        report = context.report()
    assert (report.bytes_to_device, report.bytes_from_device) == (2 * values.nbytes, values.nbytes)


def test_the_command_downloads_only_what_it_saves(cli):
    x = noise(N)
    cli.save(x=x, y=x)
    cli.run(AXPY, "x=x.npy y=y.npy a=1 n=x.size --steps 2 --swap x,y --memory 1M -o y=out.npy")
    assert_same_bits(cli.load("out"), 3 * x)
    assert cli.report["bytes_from_device"] == x.nbytes


def test_the_report_agrees_with_what_the_driver_saw(layered):
    grid = noise((3000, 256))
    layered.save(grid=grid)
    layered.inject(discrete=True)
    layered.run(STENCIL, f"{STENCIL_BINDINGS} --steps 20 --swap in,out --memory 1M -o out=out.npy")
    assert_same_bits(layered.load("out"), stencil(grid, 20))
    report, counts = layered.report, layered.counts
    assert report["bytes_to_device"] == counts["bytes_written"]
    assert report["bytes_from_device"] == counts["bytes_read"]
    assert counts["peak_bytes"] <= report["peak_device_bytes"] <= MIB
    for key in ("bytes_to_device", "bytes_from_device"):
        assert report[key] == sum(array[key] for array in report["arrays"])
    assert (counts["held_bytes"], counts["pin_uses"]) == (0, 0)


@pytest.mark.parametrize("w", [2**31 + 12_345, 2**33])
def test_zeros_past_two_to_the_31_bytes_replace_what_a_buffer_held(device, w):
    """A window that the first array has filled is zeroed for the second, from an odd place."""
    source = """\
// spillway: write x[k ... k+w-1], reduce(+) seen
kernel void mark(global uchar *x, global uint *seen, long k, long w) {
    long at = k + (long)get_global_id(0) * (w - 1) / 63;
    atomic_add(seen, (uint)x[at]);
    x[at] = 1;
}
"""
    if device.facts["max_alloc_bytes"] < 2 * w or (w > 2**32 and device.facts["type"] != "gpu"):
        pytest.skip("the device has no buffer that large")
    with Context(device.id, w + 64 * MIB) as context:
        seen = context.create(np.uint32, 1)
        kernel = load_kernel(context, device, source).bind(seen=seen, k=3, w=w)
        for _ in range(2):
            x = context.create(np.uint8, 2 * w)
            kernel.bind(x=x).launch(64, 64)
            x.destroy()
            assert seen.read().tolist() == [0]
