"""Cases for the library on several devices. test_devices.py runs each in a process of its own."""

import contextlib
import os
import threading
import time
from pathlib import Path

import numpy as np

from spillway import Context, Grid, StoppedError
from tests.support import c_api
from tests.support.command import KIB, MIB, Device
from tests.support.kernels import AXPY, STENCIL, assert_same_bits, noise, stencil
from tests.support.package import like, refusal, reported, stencil_steps
from tests.support.random_chains import GRID_BYTES, random_chain, random_extent_chain
from tests.support.scenarios import Player, expectations, heat_steps, seeds

EXTREMES = """\
// spillway: read x[i0], reduce(+) total, reduce(min) least, reduce(max) most
kernel void extremes(global const int *x, global int *total, global int *least, global int *most) {
    int value = x[get_global_id(0)];
    atomic_add(total, value);
    atomic_min(&least[value & 1], value);
    atomic_max(&most[value & 1], value);
}
"""

STRAYING = """\
// spillway: read x[i1][w], overwrite y[i1][w]
kernel void straying(global const volatile uint *x, global uint *y, long w, long h) {
    long row = get_global_id(1), at = row * w + get_global_id(0);
    uint above = x[at - w], below = x[at + w];
    y[at] = h < 0 ? above + below : x[at] + 1;
}
"""

SQUARING = """\
// spillway: overwrite y[i0]
kernel void squaring(global uint *y, uint turns) {
    uint value = get_global_id(0);
    for (uint turn = 0; turn < turns; turn++) value = value * value + turn;
    y[get_global_id(0)] = value;
}
"""


def load(context, source):
    return context.kernel("test.cl", source=source)


def assert_all_worked(context, least_share):
    context.finish()
    reports = c_api.device_reports(context)
    launches = context.report().launches_recorded
    assert len(reports) > 1
    assert all(each.launches >= least_share * launches for each in reports)
    assert abs(sum(each.launches for each in reports) - launches) < 1e-6 * launches


def play(devices, scenarios, settings):
    first = Device(devices.split(",")[0])
    played = expectations(first, scenarios)
    for options in settings:
        with Context(devices, **options) as context:
            Player(context, first, Path()).check(played, options.get("memory"))
            assert_all_worked(context, 1e-9)


def random_chains(devices, first_seed, count):
    scenarios = [random_chain(first_seed + seed) for seed in seeds(count)]
    budgets = [{"memory": int(share * GRID_BYTES)} for share in (0.4, 1.5, 30)]
    play(devices, scenarios, [*budgets, {}, {"memory": GRID_BYTES, "host_memory": 1}])


def random_chains_with_an_extent(devices):
    """Launches that wrap stay on the first device, so arrays keep moving between the devices."""
    play(devices, [random_extent_chain(seed) for seed in seeds(6)], [{"memory": 90 * KIB}, {}])


def devices_of_one_model_keep_the_bits_of_floats(devices):
    play(devices, [heat_steps(steps) for steps in (1, 2, 33, 101)], [{"memory": 200 * KIB}])


def devices_of_one_driver_run_one_kernel_at_once(devices):
    """PoCL aborts if its queues run one program at once on ever wider ranges."""
    with Context(devices, memory=64 * MIB) as context:
        kernel = load(context, SQUARING)
        for items in range(96, 40_000, 96):
            y = context.zeros(items, np.uint32)
            kernel(Grid(items, 16), y=y, turns=200)
            last = y.numpy()[-1]
    expected = items - 1
    for turn in range(200):
        expected = (expected * expected + turn) % 2**32
    assert last == expected


def accumulators_count_their_starting_values_once(devices):
    x = noise(1 << 16, np.int32) >> 4
    for memory in (None, 64 * KIB):
        with Context(devices, memory=memory) as context:
            starts = {"x": x, "total": [7], "least": [-(2**30), 0], "most": [0, 2**30]}
            arrays = {name: context.array(np.int32(start)) for name, start in starts.items()}
            context.run(3 * [load(context, EXTREMES).bind(**arrays)])
            assert_same_bits(arrays["total"].numpy(), np.int64([7 + 3 * x.sum()]).astype(np.int32))
            assert_same_bits(arrays["least"].numpy(), np.int32([-(2**30), x[x & 1 == 1].min()]))
            assert_same_bits(arrays["most"].numpy(), np.int32([x[x & 1 == 0].max(), 2**30]))
            assert_all_worked(context, 0.3)


def reductions_and_maps_keep_their_bits(devices):
    x = noise(3 * MIB + 5, np.float32)

    def results(context):
        """All three are recorded before any runs, so that they form one chain."""
        operands = {"x": c_api.wrap(context, x)}
        sums = c_api.reduce(context, "sum", "x * x", operands, lanes=3)
        position = c_api.reduce(context, "argmax", "x * x", operands)
        return [array.numpy() for array in (sums, position, context.map("x * x", **operands))]

    with Context(devices.split(",")[0], memory=MIB) as context:
        expected = results(context)
    assert_same_bits(expected[2], x * x)
    for memory in (None, 2 * MIB):
        with Context(devices, memory=memory) as context:
            for actual, wanted in zip(results(context), expected, strict=True):
                assert_same_bits(actual, wanted)
            assert_all_worked(context, 0.1)


def resident_data_stays_where_it_is(devices):
    """Each device has room for its half, and neither for the whole."""
    grid = noise((4096, 64))
    with Context(devices, memory=int(1.6 * grid.nbytes)) as context:
        a, b, kernel = context.array(grid), like(context, grid), load(context, STENCIL)

        def traffic_after(steps):
            for _ in range(steps // 2):
                stencil_steps(kernel, a, b, 2)
                context.finish()
            return context.report().bytes_to_device + context.report().bytes_from_device

        first = traffic_after(2)
        assert first >= grid.nbytes
        assert traffic_after(8) - first < grid.nbytes // 4
        assert_same_bits(a.numpy(), stencil(grid, 10))


def cpus_use_zero_copy(devices):
    """Nothing is copied, and stray reads at the ends stay harmless."""
    values = noise((8192, 2048))
    with Context(devices) as context:
        x, y = context.array(values), like(context, values)
        load(context, STRAYING)(x=x, y=y, w=2048, h=8192)
        assert_same_bits(y.numpy(), values + 1)
        assert reported(context, "y").place == "host"
        assert context.report().bytes_to_device == context.report().bytes_from_device == 0


def callbacks_stay_on_the_callers_thread(devices):
    threads, traced = set(), set()

    def trace(event):
        threads.add(threading.get_ident())
        traced.add(event.device)

    def progress(_):
        threads.add(threading.get_ident())
        return True

    with c_api.open_context(devices, 64 * KIB, progress=progress, trace=trace) as context:
        x, y = context.array(noise(1 << 16)), context.zeros(1 << 16, np.uint32)
        load(context, AXPY)(x=x, y=y, a=3, n=x.size)
        context.finish()
        caller = c_api.on_worker(context, threading.get_ident)
    assert (threads, traced) == ({caller}, {0, 1})


def cancelling_stops_all_devices_and_poisons_the_results(devices):
    values = noise(1 << 18)
    with c_api.open_context(devices, 64 * KIB, progress=lambda now: now.tiles < 2) as context:
        x, y = context.array(values), like(context, values)
        load(context, AXPY)(x=x, y=y, a=3, n=values.size)
        refusal(StoppedError, context.finish)
        refusal(StoppedError, y.numpy)
        assert_same_bits(x.numpy(), values)


def large_sums(context):
    """Sums of which 16 are worth a CPU's help. The first device poses as a GPU, and so sums with
    other code than the CPU's."""
    array = c_api.wrap(context, np.tile(noise(MIB, np.float32) ** 3, 64))

    def total(expression="x", changed=True):
        if changed:
            array.view(writable=True)
        return context.reduce("sum", expression, x=array)

    return total


def cpu_tiles(context):
    return sum(report.tiles for report in c_api.device_reports(context)[1:])


def unasked_cpu_with_cold_caches():
    with Context() as context:
        total = large_sums(context)
        alone, compiled = total(), c_api.report(context).kernels_compiled
        for _ in range(15):
            assert_same_bits(total(), alone)
        assert len(c_api.device_reports(context)) == 1
        while not cpu_tiles(context):
            time.sleep(0.2)
            assert_same_bits(total(), alone)
        assert c_api.report(context).kernels_compiled == compiled
        helped = cpu_tiles(context)
        assert_same_bits(total(changed=False), alone)
        assert_same_bits(total("x / 1"), alone)
        assert cpu_tiles(context) == helped
        with contextlib.suppress(ChildProcessError):
            raise AssertionError(f"a child is left: {os.waitpid(-1, os.WNOHANG)}")


def unasked_cpu_with_warm_caches():
    with Context() as context:
        total = large_sums(context)
        alone = total()
        for _ in range(15):
            assert len(c_api.device_reports(context)) == 1
            assert_same_bits(total(), alone)
        assert cpu_tiles(context)


def sums_that_end_without_a_cpu():
    """The process ends with its context open, right after the sum that is worth a CPU's help."""
    total = large_sums(context := Context())
    assert len({total() for _ in range(16)}) == 1
    assert not cpu_tiles(context)


def reductions_beside_an_unasked_cpu():
    values = np.tile(noise(MIB), 64)
    with Context(memory=128 * MIB) as context:
        x = context.array(values)
        extremes = [context.record_reduce(each, "x", x=x) for each in ("min", "max", "argmax")]
        assert [int(each) for each in extremes] == [values.min(), values.max(), values.argmax()]
        assert context.report().passes == 1
