"""Cases for several devices. Drivers read their variables once, so each case needs a process:

python3 -m tests.devices.team_cases CASE DEVICES FOLDER [ARGUMENT ...]
"""

import sys
import threading
from pathlib import Path

import numpy as np
import pytest

from tests.launches.test_chains import heat_steps
from tests.launches.test_extent import random_chain as random_extent_chain
from tests.support.command import KIB, MIB, Device
from tests.support.formulas import Formula
from tests.support.kernels import AXPY, STENCIL, assert_same_bits, noise, stencil
from tests.support.library import Access, Context, Place, SpillwayError
from tests.support.plain import open_device
from tests.support.random_chains import GRID_BYTES, random_chain
from tests.support.scenarios import Oracle, Player, seeds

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


def load(context, source, access=None):
    return context.kernel("test.cl", source=source, access=access)


def assert_all_worked(context, least_share):
    context.finish()
    reports = context.device_reports()
    launches = context.report().launches_recorded
    assert len(reports) > 1
    assert all(each.launches >= least_share * launches for each in reports), context.notes
    assert abs(sum(each.launches for each in reports) - launches) < 1e-6 * launches


def play(devices, folder, scenarios, settings):
    first = Device(devices.split(",")[0], {})
    with open_device(first.id) as plain:
        oracle = Oracle(first, plain)
        expectations = [oracle.play(scenario) for scenario in scenarios]
    for options in settings:
        with Context(devices, **options) as context:
            player = Player(context, first, folder)
            for scenario, expected in zip(scenarios, expectations, strict=True):
                player.check(scenario, expected, options.get("memory", 0))
            assert_all_worked(context, 1e-9)


def random_chains(devices, folder, first_seed, count):
    scenarios = [random_chain(int(first_seed) + seed) for seed in seeds(int(count))]
    budgets = [{"memory": int(share * GRID_BYTES)} for share in (0.4, 1.5, 30)]
    play(devices, folder, scenarios, [*budgets, {}, {"memory": GRID_BYTES, "host_memory": 1}])


def extents(devices, folder):
    """Launches that wrap stay on the lead, so arrays keep changing hands."""
    scenarios = [random_extent_chain(seed) for seed in seeds(6)]
    play(devices, folder, scenarios, [{"memory": 90 * KIB}, {}])


def floats(devices, folder):
    play(devices, folder, [heat_steps(steps) for steps in (1, 2, 33, 101)], [{"memory": 200 * KIB}])


def widening(devices, _):
    """PoCL aborts if its queues run one program at once on ever wider ranges."""
    with Context(devices, 64 * MIB) as context:
        kernel = load(context, SQUARING).bind(turns=200)
        for items in range(96, 40_000, 96):
            y = context.create(np.uint32, items)
            kernel.bind(y=y).launch(items, 16)
            last = y.read()[-1]
            y.destroy()
    expected = items - 1
    for turn in range(200):
        expected = (expected * expected + turn) % 2**32
    assert last == expected


def accumulators(devices, _):
    x = noise(1 << 16, np.int32) >> 4
    for memory in (0, 64 * KIB):
        with Context(devices, memory) as context:
            starts = {"total": [7], "least": [-(2**30), 0], "most": [0, 2**30]}
            arrays = {name: context.copy(np.int32(start)) for name, start in starts.items()}
            kernel = load(context, EXTREMES).bind(arrays, x=context.copy(x))
            for _ in range(3):
                kernel.launch()
            assert_same_bits(arrays["total"].read(), np.int64([7 + 3 * x.sum()]).astype(np.int32))
            assert_same_bits(arrays["least"].read(), np.int32([-(2**30), x[x & 1 == 1].min()]))
            assert_same_bits(arrays["most"].read(), np.int32([x[x & 1 == 0].max(), 2**30]))
            assert_all_worked(context, 0.3)


def reductions(devices, _):
    x = noise(3 * MIB + 5, np.float32)

    def results(context):
        formula = Formula(context, "x * x", x=context.wrap(x))
        made = formula.reduce("sum", lanes=3), formula.reduce("argmax"), formula.map()
        return [array.read() for array in made]

    with Context(devices.split(",")[0], MIB) as context:
        expected = results(context)
    assert_same_bits(expected[2], x * x)
    for memory in (0, 2 * MIB):
        with Context(devices, memory) as context:
            for actual, wanted in zip(results(context), expected, strict=True):
                assert_same_bits(actual, wanted)
            assert_all_worked(context, 0.1)


def residents(devices, _):
    """Each device has room for its half, and neither for the whole."""
    grid = noise((4096, 64))
    with Context(devices, int(1.6 * grid.nbytes)) as context:
        a, kernel = context.copy(grid), load(context, STENCIL).bind(w=64, h=4096)
        b = a.like()

        def steps(count):
            before = context.report()
            for _ in range(count // 2):
                kernel.bind({"in": a, "out": b}).launch()
                kernel.bind({"in": b, "out": a}).launch()
                context.finish()
            after = context.report()
            return sum(
                getattr(after, name) - getattr(before, name)
                for name in ("bytes_to_device", "bytes_from_device")
            )

        assert steps(2) >= grid.nbytes
        assert steps(8) < grid.nbytes // 4
        assert_same_bits(a.read(), stencil(grid, 10))


def in_place(devices, _):
    """Nothing is copied, and stray reads at the ends stay harmless."""
    x = noise((8192, 2048))
    with Context(devices) as context:
        y = context.create(x.dtype, x.shape)
        load(context, STRAYING).bind(x=context.copy(x), y=y, w=2048, h=8192).launch()
        assert_same_bits(y.read(), x + 1)
        assert y.describe().place == Place.HOST
        assert context.report().bytes_to_device == context.report().bytes_from_device == 0


def callbacks(devices, _):
    threads, traced = set(), set()

    def trace(event):
        threads.add(threading.get_ident())
        traced.add(event.device)

    def progress(_):
        threads.add(threading.get_ident())
        return True

    with Context(devices, 64 * KIB, progress=progress, trace=trace) as context:
        x = context.copy(noise(1 << 16))
        load(context, AXPY).bind(x=x, y=x.like(), a=3, n=1 << 16).launch()
        context.finish()
    assert (threads, traced) == ({threading.get_ident()}, {0, 1})


def cancelling(devices, _):
    with Context(devices, 64 * KIB, progress=lambda report: report.tiles < 2) as context:
        values = noise(1 << 18)
        x = context.copy(values)
        y = x.like()
        load(context, AXPY).bind(x=x, y=y, a=3, n=values.size).launch()
        for attempt in (context.finish, y.read):
            with pytest.raises(SpillwayError, match="CANCELLED"):
                attempt()
        assert_same_bits(x.read(), values)


def unasked_cpu(_devices, _folder):
    """The first device poses as a GPU, and so sums with other code than the CPU's."""
    x = np.tile(noise(MIB, np.float32) ** 3, 64)
    with Context() as context:
        array = context.wrap(x)

        def total(expression, changed=True):
            if changed:
                with array.acquire(Access.WRITE):
                    pass
            return Formula(context, expression, x=array).reduce("sum").read()

        alone = total("x")
        for _ in range(15):
            assert len(context.device_reports()) == 1
            assert_same_bits(total("x"), alone)
        helped = context.device_reports()[1].tiles
        assert helped
        assert_same_bits(total("x", changed=False), alone)
        assert_same_bits(total("x / 1"), alone)
        assert context.device_reports()[1].tiles == helped


if __name__ == "__main__":
    globals()[sys.argv[1]](sys.argv[2], Path(sys.argv[3]), *sys.argv[4:])
