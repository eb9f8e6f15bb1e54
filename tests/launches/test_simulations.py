"""Loops that sources, receivers and reductions interrupt: their bits, and their passes."""

import json

import numpy as np
import pytest

from spillway import ArgumentError, Context, Grid
from tests.support import c_api
from tests.support.command import FAILURE, MIB, stencil_line
from tests.support.kernels import STENCIL, assert_same_bits, noise, stencil
from tests.support.package import like, load_kernel, reported
from tests.support.random_chains import GRID_BYTES as CHAIN_BYTES
from tests.support.random_chains import random_chain, random_extent_chain
from tests.support.random_simulations import (
    GRID_BYTES,
    SMALL_LAUNCHES,
    VOLUME_STEP,
    Simulation,
    random_simulation,
    random_volume,
)
from tests.support.scenarios import Create, Destroy, Maximum, Player, Read, Scenario, seeds

GRID = noise((4096, 64))
PEEK = """\
kernel void peek(global uint *seen) {
    if (seen[get_global_id(0)]++ > 5000)
        printf("never");
}
"""


@pytest.mark.parametrize("batch", seeds(3))
def test_random_simulations(compare, batch, monkeypatch):
    """Each context has one budget, since only a kernel that was analysed may run twice."""
    for number, share in enumerate([0.3, 0.8, 1.5]):
        monkeypatch.setenv("SPILLWAY_TILE_BYTES", str([0, 9000, 40000][(batch + number) % 3]))
        first = 12 * batch + 4 * number
        compare([random_simulation(first + i) for i in range(4)], [int(share * GRID_BYTES)])


@pytest.mark.parametrize("batch", seeds(1))
def test_any_chain_may_run_in_cache_tiles(compare, batch, monkeypatch):
    monkeypatch.setenv("SPILLWAY_TILE_BYTES", str(CHAIN_BYTES // 7))
    compare([random_chain(1000 + 4 * batch + i) for i in range(4)], [CHAIN_BYTES, None])
    compare([random_extent_chain(12 * batch + i) for i in range(12)], [CHAIN_BYTES * 3 // 2, None])


@pytest.mark.parametrize("batch", seeds(2))
def test_volumes_may_run_in_cache_panels(compare, batch, monkeypatch):
    monkeypatch.setenv("SPILLWAY_TILE_BYTES", str([1500, 200][batch % 2]))
    compare([random_volume(4 * batch + i) for i in range(4)], [GRID_BYTES, None])


@pytest.mark.parametrize(("size", "panels"), [(0, 1), (2048, 2), (1500, 3), (1, 16)])
def test_cache_panels_have_the_size_that_was_asked_for(conforming, size, panels):
    """A group touches four planes of 1 KiB."""
    conforming.save(u=noise((8, 16, 16)), v=noise((8, 16, 16)))
    conforming.environment.update(SPILLWAY_TILE_BYTES=str(size))
    access = "--trust --access 'read in[i2-halo ... i2+halo][h][w], write out[i2][h][w]'"
    line = "in=u.npy out=v.npy w=16 h=16 d=8 halo=1 --local 16,1,1 -o out=out.npy"
    conforming.run(VOLUME_STEP, f"{line} {access} --memory 1M --trace trace.json")
    events = json.loads((conforming.folder / "trace.json").read_text())["traceEvents"]
    assert sum(each["name"] == "advance" for each in events) == panels


def heat_loop(context, device, steps, period, watch, source=STENCIL, grid=GRID):
    """Calls `watch` with the latest grid after every `period` steps, and gives both grids."""
    kernel = load_kernel(context, device, source)
    a, b = context.array(grid), like(context, grid)
    for t in range(1, steps + 1):
        kernel(Grid(grid.shape[::-1], (64, 1)), in_=a, out=b, w=grid.shape[1], h=grid.shape[0])
        a, b = b, a
        if t % period == 0:
            watch(a)
    return a, b


def maxima(steps, period, grid=GRID):
    """Gives them with the last grid."""
    found = []
    for _ in range(steps // period):
        grid = stencil(grid, period)
        found.append(grid.max())
    return found, grid


@pytest.mark.parametrize("memory", [GRID.nbytes // 10, 4 * GRID.nbytes])
def test_cache_tiles_have_the_size_that_was_asked_for(device, monkeypatch, memory):
    reports = []
    for size in (0, GRID.nbytes // 128):
        monkeypatch.setenv("SPILLWAY_TILE_BYTES", str(size))
        with Context(device.id, memory=memory) as context:
            a, _ = heat_loop(context, device, 10, 11, None)
            assert_same_bits(a.numpy(), stencil(GRID, 10))
            reports.append(context.report())
    plain, tiled = reports
    assert plain.tiles < 10 * 128
    assert tiled.tiles == pytest.approx(10 * 256, rel=0.15)
    assert (tiled.passes, tiled.bytes_to_device) == (plain.passes, plain.bytes_to_device)


@pytest.mark.parametrize("size", ["24M", "-1", " 5", "99999999999999999999"])
def test_a_tile_size_that_is_no_number(opencl_device, monkeypatch, size):
    monkeypatch.setenv("SPILLWAY_TILE_BYTES", size)
    with pytest.raises(ArgumentError, match=r"SPILLWAY_TILE_BYTES is .* whole number of bytes"):
        Context(opencl_device.id)


def watch_maximum(device, period, source=STENCIL):
    """Gives the report after four pauses, and the bytes of the second grid that came home."""
    with Context(device.id, memory=GRID.nbytes // 5) as context:
        seen = []

        def watch(a):
            seen.append(context.reduce("max", "x", x=a))

        a, b = heat_loop(context, device, 4 * period, period, watch, source)
        report, spare = context.report(), reported(context, "out").bytes_from_device
        assert seen == maxima(4 * period, period)[0]
        assert_same_bits(b.numpy(), stencil(GRID, 4 * period - 1))
        assert_same_bits(a.numpy(), stencil(GRID, 4 * period))
        assert context.report().launches_done == context.report().launches_recorded
    return report, spare


@pytest.mark.parametrize("period", [4, 16, 15])
def test_a_pause_sends_one_grid_home(device, period):
    report, spare = watch_maximum(device, period)
    assert report.passes == 4
    assert report.bytes_to_device <= 4.05 * GRID.nbytes
    assert report.bytes_from_device <= 4.05 * GRID.nbytes
    assert spare == 0


def eight_steps(context, device, a, b):
    kernel, (h, w) = load_kernel(context, device, STENCIL), a.shape
    pairs = [(a, b), (b, a)] * 4
    return [kernel.bind(Grid((w, h), (64, 1)), in_=x, out=y, w=w, h=h) for x, y in pairs]


def most_resident(context):
    return max(each.resident_bytes for each in context.report().arrays)


def test_spread_pieces_grow_back_when_another_array_has_gone(device):
    grid = noise((16384, 64))
    with Context(device.id, memory=grid.nbytes // 4) as context:
        a, sizes = context.array(grid), []
        steps = eight_steps(context, device, a, like(context, grid))
        for _ in range(2):
            context.run(steps)
            context.finish()
            sizes.append(most_resident(context))
            other = context.zeros(grid.size // 12, np.uint32)
            context.map("y + 1", y=other, out=other)
            context.finish()
            c_api.destroy(other)
        assert sizes[0] == sizes[1] > grid.nbytes / 6
        assert_same_bits(a.numpy(), stencil(grid, 16))


@pytest.mark.parametrize("is_used_before", [False, True])
def test_a_loop_keeps_pieces_from_all_over_its_grid_on_the_device(device, is_used_before):
    """Reading a quarter of the grid downloads those of its bytes that only the device has."""
    grid = noise((16384, 64))
    with Context(device.id, memory=grid.nbytes // 4) as context:
        a, b = context.array(grid), like(context, grid)
        if is_used_before:
            context.reduce("max", "x", x=a)
        context.run(eight_steps(context, device, a, b))
        context.reduce("max", "x", x=a)
        c_api.destroy(b)
        context.finish()
        resident = most_resident(context)
        assert resident > grid.nbytes / 6
        for number, expected in enumerate(np.split(stencil(grid, 8), 4)):
            before, found = context.report().bytes_from_device, np.empty_like(expected)
            c_api.call("spw_array_read", a, number * found.nbytes, found.nbytes, found.ctypes.data)
            assert_same_bits(found, expected)
            fetched = context.report().bytes_from_device - before
            assert fetched == pytest.approx(resident / 4, rel=0.15)


def test_a_step_whose_result_may_depend_on_timing_runs_only_once(device):
    counts = (
        "local uint seen;\n    if (w < 0) { atomic_add(&seen, 1u); out[0] = seen; }\n    bool edge"
    )
    report, _ = watch_maximum(device, 16, STENCIL.replace("bool edge", counts))
    assert report.bytes_from_device >= 7 * GRID.nbytes


def test_a_source_does_not_keep_both_grids_alive_at_a_pause(device, oracle, tmp_path):
    loop = Simulation(0, steps=32, w=64, h=4096, halo=1, leapfrog=False)
    loop.add("row source", 1000)
    actions = list(loop.setup)
    for t in range(loop.steps):
        launches, grid = loop.step(t)
        actions += launches + [Maximum(f"most {t}", grid), Read(f"most {t}")] * (t % 8 == 7)
    scenario = Scenario("source", [*actions, Destroy("v"), Read("u")])
    scenario.actions[:2] = [Create(name, "owned", GRID) for name in "uv"]
    with Context(device.id, memory=GRID.nbytes // 5) as context:
        Player(context, device, tmp_path).check([(scenario, oracle.play(scenario))])
        assert context.report().bytes_from_device <= 5.05 * GRID.nbytes


def test_a_caller_that_reads_its_grid_at_every_pause_soon_gets_one_pass_for_each(device):
    with Context(device.id, memory=GRID.nbytes // 5) as context:

        def watch(a):
            assert context.reduce("max", "x", x=a) == a.numpy().max()

        a, _ = heat_loop(context, device, 48, 8, watch)
        assert_same_bits(a.numpy(), stencil(GRID, 48))
        assert context.report().passes == 6 + 2


@pytest.mark.parametrize("stopped", ["another map", "reading"])
def test_stopping_a_later_call_keeps_a_loop_that_ended_at_a_pause(device, stopped):
    stops = []

    def progress(_):
        if stops:
            raise InterruptedError

    with Context(device.id, memory=GRID.nbytes // 5, progress=progress) as context:
        a, b = heat_loop(context, device, 8, 8, lambda a: context.reduce("max", "x", x=a))
        assert context.report().launches_done < context.report().launches_recorded
        stops.append(True)
        with pytest.raises(InterruptedError):
            a.numpy() if stopped == "reading" else context.map("x + 1", x=GRID)
        stops.clear()
        assert_same_bits(a.numpy(), stencil(GRID, 8))
        assert_same_bits(b.numpy(), stencil(GRID, 7))


def test_an_input_file_may_change_after_a_pause_once_its_array_is_gone(device, tmp_path):
    np.save(tmp_path / "weights.npy", GRID)
    with Context(device.id, memory=GRID.nbytes // 5) as context:
        a, b, weights = (
            context.array(GRID),
            like(context, GRID),
            context.load(tmp_path / "weights.npy"),
        )
        for _ in range(8):
            context.map("x + w", x=a, w=weights, out=b)
            a, b = b, a
        assert context.reduce("max", "x", x=a) == (9 * GRID).max()
        assert context.report().launches_done < context.report().launches_recorded
        c_api.destroy(weights)
        np.save(tmp_path / "weights.npy", GRID[:5])
        assert_same_bits(a.numpy(), 9 * GRID)


def test_a_fault_in_one_of_many_cache_tiles_fails_the_run(conforming):
    if conforming.device.facts["type"].lower() != "gpu":
        pytest.skip("on a CPU the fault would end the process")
    stray = "if (y == 2000 && in[0] == 7) out[at + ((long)in[1] << 40)] = 1;\n    bool edge"
    conforming.save(grid=np.full(GRID.shape, 7, np.uint32))
    conforming.environment.update(SPILLWAY_TILE_BYTES="20000")
    access = "--trust --access 'read in[i1-1 ... i1+1][w], write out[i1][w]' --memory 512K"
    source = STENCIL.replace("bool edge", stray)
    conforming.fails(FAILURE, source, stencil_line(8, access), "stencil")


def test_a_result_that_is_computed_once_is_not_put_off(device):
    with Context(device.id, memory=GRID.nbytes // 5) as context:
        y = context.map("x * 3", x=context.array(GRID))
        assert context.reduce("max", "y", y=y) == (GRID * 3).max()
        assert_same_bits(y.numpy(), GRID * 3)
        assert context.report().passes == 1


@pytest.mark.parametrize("grid_first", [False, True])
def test_forty_recorded_maxima_share_one_pass(device, grid_first):
    grid = noise((4096, 512))
    expected, last = maxima(40, 1, grid)
    with Context(device.id, memory=grid.nbytes * 3 // 2) as context:
        results = []

        def watch(a):
            results.append(context.record_reduce("max", "x", x=a))

        a = heat_loop(context, device, 40, 1, watch, grid=grid)[0]
        if grid_first:
            assert_same_bits(a.numpy(), last)
        assert [result.item() for result in results] == expected
        assert_same_bits(a.numpy(), last)
        assert context.report().passes == 1


@pytest.mark.parametrize("kind", [kind for kind in SMALL_LAUNCHES if "column" not in kind])
def test_small_launches_anywhere_add_no_pass(device, oracle, tmp_path, kind):
    def count_passes(*rows):
        loop = Simulation(kind, steps=40, w=1024, h=700, halo=4, leapfrog=True)
        for share in rows:
            loop.add(kind, int(share * (loop.h - 1)))
        launches = [launch for t in range(loop.steps) for launch in loop.step(t)[0]]
        scenario = Scenario(kind, [*loop.setup, *launches, *map(Read, [*loop.results, "u"])])
        with Context(device.id, memory=MIB) as context:
            Player(context, device, tmp_path).check([(scenario, oracle.play(scenario))])
            return context.report().passes

    assert count_passes(0, 0.5, 1) == count_passes() <= 3


def pass_ends(cli, verb, kernel, line):
    """Gives the list in the JSON, which must have an entry for each pass, and the text."""
    if verb == "plan":
        document = json.loads(cli.plan(kernel, f"{line} --no-sample --json").stdout)
        text = cli.plan(kernel, f"{line} --no-sample").stdout
    else:
        text, document = cli.run(kernel, line).stderr, cli.report
    assert len(document["pass_ends"]) == document["passes"]
    return document["pass_ends"], text


@pytest.mark.parametrize("verb", ["plan", "run"])
def test_the_launches_that_end_passes_are_named(cli, verb):
    cli.save(grid=GRID)
    ends, text = pass_ends(cli, verb, STENCIL, stencil_line(1200, "--memory 2G"))
    assert [(end["launch"], end["kernel"]) for end in ends] == [
        (512, "stencil"),
        (1024, "stencil"),
        (1200, "stencil"),
    ]
    assert "stencil ended 2 passes (launch 512, 1024), because a pass can take no more" in text
    assert "stencil ended 1 pass (launch 1200), because it is the last launch" in text

    ends, text = pass_ends(cli, verb, STENCIL, stencil_line(200, "--memory 64K"))
    assert all("budget" in end["reason"] for end in ends[:-1])
    numbers = ", ".join(str(end["launch"]) for end in ends[:-1][:6])
    assert f"stencil ended {len(ends) - 1} passes (launch {numbers}" in text

    kernels = cli.write("two.cl", STENCIL + PEEK) + ":stencil,peek"
    line = stencil_line(8, "--memory 512K seen=zeros:8 --global peek:8")
    ends, text = pass_ends(cli, verb, kernels, line)
    assert {(end["kernel"], end["reason"]) for end in ends[:-1]} == {("peek", "it prints")}
    assert "peek ended 15 passes (launch 2, 4, 6, 8, 10, 12 and so on), because it prints" in text


def test_only_the_first_thousand_passes_are_listed(cli):
    ends_each = cli.write("peek.cl", PEEK)
    text = cli.run(ends_each, "seen=zeros:8 --global 8 --steps 1003").stderr
    assert (cli.report["passes"], len(cli.report["pass_ends"])) == (1003, 1000)
    assert "only the first 1000 passes are listed" in text
