"""What crosses the bus, in counted bytes."""

import numpy as np
import pytest

from spillway import Context, Grid
from tests.support import c_api
from tests.support.command import MIB
from tests.support.kernels import (
    AXPY,
    COPY,
    HISTOGRAM,
    LOOKUP,
    STENCIL,
    assert_same_bits,
    histogram,
    noise,
    stencil,
)
from tests.support.package import context_fixture, like, load_kernel, reported, stencil_steps

N = 1_000_003
# Margins and alignment add a little to what must move.
SLACK = 1.05

streaming = context_fixture(MIB, scope="function")


def test_48_steps_of_a_stencil_upload_the_data_at_most_6_times(device):
    grid = noise((6144, 256))
    with Context(device.id, memory=grid.nbytes // 6) as context:
        a, b = context.array(grid), like(context, grid)
        result = stencil_steps(load_kernel(context, device, STENCIL), a, b, 48)
        assert_same_bits(result.numpy(), stencil(grid, 48))
        report = context.report()
    assert report.bytes_to_device <= 6 * grid.nbytes
    assert report.peak_device_bytes <= grid.nbytes // 6


def test_later_sweeps_move_at_most_30_percent_of_data_that_nearly_fits(device):
    x = noise(10 * MIB // 4)
    with Context(device.id, memory=8 * MIB) as context:
        data, bins = context.array(x), context.zeros(16, np.uint32)
        kernel = load_kernel(context, device, HISTOGRAM)
        moved = []
        for _ in range(4):
            c_api.overwrite(bins, 0)
            kernel(x=data, bins=bins, n=x.size)
            assert_same_bits(bins.numpy(), histogram(x))
            moved.append(context.report().bytes_to_device)
        assert max(np.diff(moved)) <= 0.3 * x.nbytes
        assert reported(context, "x").bytes_from_device == 0
        assert reported(context, "x").resident_bytes >= 0.7 * x.nbytes
        assert context.report().peak_device_bytes <= 8 * MIB


@pytest.mark.parametrize("ending", ["destroy", "discard"])
def test_a_dead_intermediate_never_crosses_the_bus(streaming, opencl_device, ending):
    values = noise(N, np.int32)
    x, between, y = streaming.array(values), like(streaming, values), like(streaming, values)
    copy = load_kernel(streaming, opencl_device, COPY)
    copy(x=x, y=between, n=N)
    copy(x=between, y=y, n=N)
    if ending == "destroy":
        del between
    else:
        c_api.call("spw_array_discard", between)
    assert_same_bits(y.numpy(), values)
    assert streaming.report().bytes_from_device == values.nbytes
    assert streaming.report().bytes_to_device <= SLACK * values.nbytes


def test_a_new_array_is_zeroed_on_the_device(streaming, opencl_device):
    values = noise(N)
    x, y = streaming.array(values), like(streaming, values)
    load_kernel(streaming, opencl_device, AXPY)(x=x, y=y, a=1, n=N)
    assert_same_bits(y.numpy(), values)
    assert reported(streaming, "y").bytes_to_device == 0
    assert reported(streaming, "x").bytes_from_device == 0


def test_an_overwritten_array_is_not_uploaded(streaming, opencl_device):
    values = noise(N, np.int32)
    x, y = streaming.array(values), streaming.array(~values)
    load_kernel(streaming, opencl_device, COPY)(x=x, y=y, n=N)
    assert_same_bits(y.numpy(), values)
    assert reported(streaming, "y").bytes_to_device == 0


def test_two_parameters_on_one_array_move_it_once(streaming, opencl_device):
    values = noise(N)
    x = streaming.array(values)
    load_kernel(streaming, opencl_device, AXPY)(x=x, y=x, a=2, n=N)
    assert_same_bits(x.numpy(), 3 * values)
    assert streaming.report().bytes_to_device <= SLACK * values.nbytes


def test_a_whole_array_goes_up_once_for_all_tiles_and_sweeps(streaming, opencl_device):
    keys, values = noise(N), noise(50_000, seed=1)
    asked, table, found = streaming.array(keys), streaming.array(values), like(streaming, keys)
    lookup = load_kernel(streaming, opencl_device, LOOKUP)
    for _ in range(2):
        lookup(keys=asked, table=table, found=found, size=values.size, n=N)
        assert_same_bits(found.numpy(), values[keys % values.size])
    assert reported(streaming, "table").place == "device"
    assert reported(streaming, "found").place == "streamed"
    assert reported(streaming, "table").bytes_to_device == values.nbytes


def test_data_that_fits_stays_on_the_device(opencl_device):
    values = noise(N)
    with Context(opencl_device.id, memory=16 * MIB) as context:
        x, y = context.array(values), context.array(values)
        axpy = load_kernel(context, opencl_device, AXPY)
        for _ in range(5):
            axpy(x=x, y=y, a=1, n=N)
            context.finish()
        assert context.report().bytes_from_device == 0
        for _ in range(2):
            assert_same_bits(y.numpy(), 6 * values)
        report = context.report()
    assert (report.bytes_to_device, report.bytes_from_device) == (2 * values.nbytes, values.nbytes)


def test_the_command_downloads_only_what_it_saves(cli):
    x = noise(N)
    cli.gives(AXPY, "a=1 n=x.size --steps 2 --swap x,y --memory 1M", {"x": x, "y": x}, y=3 * x)
    assert cli.report["bytes_from_device"] == x.nbytes


def test_the_report_agrees_with_what_the_driver_saw(layered):
    layered.inject(discrete=True)
    layered.run_stencil(noise((3000, 256)), 20, "--memory 1M")
    report, counts = layered.report, layered.counts
    assert report["bytes_to_device"] == counts["bytes_written"]
    assert report["bytes_from_device"] == counts["bytes_read"]
    assert counts["peak_bytes"] <= report["peak_device_bytes"] <= MIB
    layered.assert_traffic_adds_up()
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
    with Context(device.id, memory=w + 64 * MIB) as context:
        seen = context.zeros(1, np.uint32)
        kernel = load_kernel(context, device, source, trust=True)
        for _ in range(2):
            x = context.zeros(2 * w, np.uint8)
            kernel(Grid(64, 64), x=x, seen=seen, k=3, w=w)
            del x
            assert seen.numpy().tolist() == [0]


WITH_SOURCE = """\
kernel void smooth(global const uint *in, global uint *out, long n) {
    long i = get_global_id(0);
    out[i] = in[max(i - 1, 0L)] + 3 * in[min(i + 1, n - 1)];
}
kernel void bump(global uint *field, long at) {
    field[at + get_global_id(0)] += 7;
}
"""


@pytest.mark.parametrize("share", [0, 0.01, 0.5, 0.99])
@pytest.mark.parametrize("items", [1, 256])
def test_a_small_launch_at_a_fixed_place_ends_no_pass(streaming, share, items):
    expected = noise(N, np.uint32)
    at = int(share * N)
    smooth, bump = (
        streaming.kernel("local.cl", name=name, source=WITH_SOURCE) for name in ("smooth", "bump")
    )
    a, b = streaming.array(expected), like(streaming, expected)
    for _ in range(16):
        bump(Grid(items), field=a, at=at)
        smooth(Grid(N), **{"in": a}, out=b, n=N)
        a, b = b, a
        expected[at : at + items] += 7
        padded = np.pad(expected, 1, "edge")
        expected = padded[:-2] + 3 * padded[2:]
    assert_same_bits(a.numpy(), expected)
    assert streaming.report().passes == 1
