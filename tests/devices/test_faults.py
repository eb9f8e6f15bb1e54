"""Devices that are small, that fail late or that break. The fault layer makes PoCL all three."""

import functools
import logging
import pickle
import random
from pathlib import Path

import numpy as np
import pytest

from spillway import Context, DeviceError, Error, NoDeviceError
from tests.support import c_api
from tests.support.c_api import Region
from tests.support.command import (
    FAILURE,
    HANG_SECONDS,
    KIB,
    MIB,
    Device,
    assert_mentions,
    least_budget,
)
from tests.support.kernels import (
    AXPY,
    LOOKUP,
    STENCIL,
    assert_same_bits,
    noise,
    stencil,
    stencil_line,
)
from tests.support.package import like, load_kernel, refusal
from tests.support.random_chains import ACCUMULATORS, GRID_BYTES, TALLYING, Draw, random_chain
from tests.support.random_simulations import VOLUME_STEP, Simulation, random_simulation
from tests.support.scenarios import Maximum, Player, Read, Scenario, expectations, seeds

# Without a handler, Python itself would print the notes in the processes of `with_faults`.
logging.getLogger("spillway").addHandler(logging.NullHandler())

STEPS = 6
LINE = stencil_line(STEPS)

both_ways = pytest.mark.parametrize("late", [False, True], ids=["at once", "late"])
loudly_or_not = pytest.mark.parametrize("quietly", [False, True], ids=["refused", "accepted"])


@pytest.fixture(scope="module")
def large_grid():
    grid = noise((8191, 1024))
    return grid, stencil(grid, STEPS)


@pytest.fixture
def survives(layered, large_grid):
    """Runs 64 MiB of arrays on a GPU with these faults, and checks the result."""

    def run(options="", **faults):
        layered.save(grid=large_grid[0])
        layered.inject(discrete=True, **faults)
        outcome = layered.run(STENCIL, f"{LINE} {options}")
        layered.assert_saved(out=large_grid[1])
        assert layered.counts["held_bytes"] == 0
        return outcome

    return run


@pytest.fixture
def small_grid(layered):
    grid = noise((2000, 128))
    layered.save(grid=grid, out=np.arange(5))
    return grid


def test_the_default_budget_leaves_a_margin_on_an_honest_device(layered, survives):
    survives(claims=32 * MIB, gives=32 * MIB)
    assert 16 * MIB <= layered.report["budget_bytes"] < 32 * MIB
    assert layered.report["tiles"] > 1
    assert layered.counts["refusals"] == 0


@both_ways
def test_a_device_gives_less_than_it_claims(layered, survives, late):
    survives(claims=2048 * MIB, gives=20 * MIB, late=late)
    assert layered.counts["refusals"] > 0
    assert 5 * MIB <= layered.report["budget_bytes"] < 64 * MIB


@both_ways
def test_a_device_gives_less_than_the_budget_with_a_note(layered, survives, late):
    outcome = survives("--memory 48M", gives=10 * MIB, late=late)
    assert layered.report["budget_bytes"] < 48 * MIB
    assert_mentions(outcome.stderr, "note")


def test_a_device_admits_a_cap_on_one_block(layered, survives):
    survives(claims=256 * MIB, claims_block=4 * MIB)
    assert layered.counts["largest_block"] <= 4 * MIB


@both_ways
def test_a_device_refuses_one_large_block_and_grants_small_ones(layered, survives, late):
    survives(claims=256 * MIB, gives_block=3 * MIB, late=late)
    assert layered.counts["refusals"] > 0
    assert layered.counts["peak_bytes"] > 3 * MIB


@both_ways
def test_a_device_with_next_to_nothing_is_reported(layered, small_grid, late):
    layered.inject(discrete=True, gives=KIB, late=late)
    layered.fails(FAILURE, STENCIL, LINE, "memory")


def test_a_whole_array_beyond_one_block_is_refused_with_advice(layered):
    layered.inject(discrete=True, claims=256 * MIB, claims_block=4 * MIB)
    line = "keys=zeros:64 table=zeros:2097152 size=table.size n=64 -o found=out.npy"
    assert "[i0]" in layered.fails(FAILURE, LOOKUP, line, "table")


def test_the_least_budget_holds_at_the_driver(layered, small_grid):
    layered.inject(discrete=True)
    least = least_budget(layered.fails(FAILURE, STENCIL, f"{LINE} --memory 100"))
    layered.inject(discrete=True, gives=least)
    layered.run_stencil(small_grid, STEPS, f"--memory {least}")
    assert layered.counts["refusals"] == 0


def kernel_count(layered, line):
    layered.inject(discrete=True)
    layered.run(STENCIL, line)
    return layered.counts["kernels"]


@both_ways
@pytest.mark.parametrize("budget", ["512K", "4M"])
def test_a_run_carries_on_when_another_process_takes_memory(layered, small_grid, budget, late):
    line, expected = stencil_line(60, f"--memory {budget}"), stencil(small_grid, 60)
    kernels = kernel_count(layered, line)
    for moment in (1, kernels // 3, kernels - 1):
        layered.inject(
            discrete=True,
            late=late,
            shrinks_after=moment,
            shrinks_to=200 * KIB,
            starved_kernel=moment + 1,
        )
        layered.run(STENCIL, line)
        assert layered.counts["faults"] == 1
        assert_same_bits(layered.load("out"), expected, f"after {moment} of {kernels} kernels")


@loudly_or_not
@pytest.mark.parametrize("command", ["kernel", "read", "write"])
@pytest.mark.parametrize("budget", ["256K", "4M"])
def test_a_fault_is_reported_and_nothing_is_saved(layered, small_grid, budget, command, quietly):
    line = f"{LINE} --memory {budget}"
    kernel_count(layered, line)
    layered.save(out=np.arange(5))
    count = layered.counts[command + "s"]
    for moment in {(count + 1) // 2, count}:
        layered.inject(discrete=True, fails_quietly=quietly, **{f"bad_{command}": moment})
        layered.fails(FAILURE, STENCIL, line, *["stencil"] * (command == "kernel"))
        assert layered.counts["faults"] == 1


def test_a_quiet_fault_in_a_cache_tile_is_reported(layered, small_grid):
    layered.environment["SPILLWAY_TILE_BYTES"] = "20000"
    line = f"{LINE} --memory 4M"
    middle = kernel_count(layered, line) // 2
    for moment in (1, *range(middle, middle + 3)):
        layered.inject(discrete=True, fails_quietly=True, bad_kernel=moment)
        layered.fails(FAILURE, STENCIL, line, "stencil")


def test_a_refused_cache_panel_never_makes_the_panels_before_it_run_again(layered):
    layered.save(u=noise((64, 16, 16)), v=noise((64, 16, 16), seed=1))
    access = "--trust --access 'read in[i2-halo ... i2+halo][h][w], write out[i2][h][w]'"
    sizes = "w=16 h=16 d=64 halo=1 --local 16,1,1 --memory 1M"
    line = f"in=u.npy out=v.npy {sizes} {access} -o out=out.npy"
    layered.environment["SPILLWAY_TILE_BYTES"] = "2048"
    layered.inject(discrete=True)
    layered.run(VOLUME_STEP, line)
    expected, last = layered.load("out"), layered.counts["kernels"]
    layered.inject(discrete=True, starved_kernel=last - 1)
    layered.run(VOLUME_STEP, line)
    assert layered.counts["faults"] == 1
    assert_same_bits(layered.load("out"), expected)
    layered.inject(discrete=True, starved_kernel=last)
    layered.fails(FAILURE, VOLUME_STEP, line, "advance", "smaller --memory")


def with_faults(layered, function, *arguments):
    """Runs a function that uses the library in a process that has the fault layer."""
    outcome = layered.call_function(function, layered.device.id, *arguments, seconds=HANG_SECONDS)
    assert not outcome.stdout + outcome.stderr, "the library never prints"


def ask_for_a_region(device_id):
    with Context(device_id) as context:
        assert_mentions(refusal(NoDeviceError, Region, context, KIB), "32 bits", "indices")


def test_a_device_with_narrow_pointers_refuses_regions(layered):
    layered.inject(narrow=True)
    with_faults(layered, ask_for_a_region)


def update_unaligned_memory(device_id):
    whole = noise(17 * MIB + 7)
    expected = whole.copy()
    expected[3:-1] *= 3
    with Context(device_id, memory=24 * MIB) as context:
        x = whole[3:-1]
        axpy = load_kernel(context, Device(device_id), AXPY)
        axpy(x=x, y=x, a=2, n=x.size)
    assert_same_bits(whole, expected)


def test_an_array_larger_than_the_caches_is_staged_both_ways(layered):
    layered.inject(discrete=True)
    with_faults(layered, update_unaligned_memory)


def fail_the_third_launch(device_id):
    values = noise(1000)
    with Context(device_id, memory=MIB) as context:
        x, early, hit, behind = (context.array(values) for _ in range(4))
        kernel = load_kernel(context, Device(device_id), AXPY)
        axpy = functools.partial(kernel, x=x, a=1, n=1000)
        axpy(y=early)
        axpy(y=early)
        assert_same_bits(early.numpy(), 3 * values)
        axpy(y=hit)
        context_failure = refusal(DeviceError, context.finish)
        assert_mentions(context_failure, "axpy", 3)
        assert context_failure in refusal(DeviceError, hit.numpy)

        early.save("early.npy")
        assert_same_bits(np.load("early.npy"), 3 * values)
        assert_same_bits(x.numpy(), values)
        c_api.overwrite(hit, values)
        assert_same_bits(hit.numpy(), values)
        refusal(DeviceError, lambda: (axpy(y=behind), context.finish()))


@loudly_or_not
def test_after_a_device_fault_sound_arrays_can_still_be_saved(layered, quietly):
    layered.inject(discrete=True, bad_kernel=3, fails_quietly=quietly)
    with_faults(layered, fail_the_third_launch)


def read_what_survives(device_id, budget):
    grid = noise((1000, 64))
    with Context(device_id, memory=budget) as context:
        kernel = load_kernel(context, Device(device_id), STENCIL)
        arrays = [context.array(grid)]
        for t in range(8):
            arrays.append(like(context, grid))
            kernel(in_=arrays[t], out=arrays[t + 1], w=64, h=1000)
        assert_mentions(refusal(DeviceError, context.finish), "stencil")
        assert_same_bits(arrays[0].numpy(), grid)
        refusal(DeviceError, arrays[-1].numpy)
        for t, array in enumerate(arrays):
            try:
                values = array.numpy()
            except Error:
                continue
            assert_same_bits(values, stencil(grid, t), f"step {t}")


@loudly_or_not
@pytest.mark.parametrize(("budget", "moment"), [(128 * KIB, 45), (8 * MIB, 5)])
def test_a_fault_in_mid_chain_never_gives_a_wrong_value(layered, budget, moment, quietly):
    layered.inject(discrete=True, bad_kernel=moment, fails_quietly=quietly)
    with_faults(layered, read_what_survives, budget)


def check_chains(device_id):
    chains = pickle.loads(Path("chains.pickle").read_bytes())
    with Context(device_id) as context:
        Player(context, Device(device_id), Path()).check(chains)


@pytest.mark.parametrize("uses_stores", [False, True])
def test_a_launch_with_many_outputs_survives_the_refusal_of_any_tile(layered, uses_stores):
    draw = Draw(0)
    draw.flavour = lambda: (
        TALLYING,
        ", reduce(+) sums, reduce(min) least, reduce(max) most",
        {name: name for name in ACCUMULATORS},
    )
    stage, names = draw.stage("p", "p"), [*draw.grids, *ACCUMULATORS]
    stage.bindings["t"] = 0
    scenario = Scenario("tally", [*map(draw.create, names), stage, *map(Read, names)])
    scenario.uses_stores = uses_stores
    layered.write("chains.pickle", pickle.dumps(expectations(layered.device, [scenario])))
    for moment in range(1, 5):
        layered.inject(discrete=True, claims=GRID_BYTES, starved_kernel=moment)
        with_faults(layered, check_chains)
        assert layered.counts["faults"] == 1


def test_a_pause_survives_the_refusal_of_any_launch(layered):
    loop = Simulation(0, steps=12, w=32, h=2000, halo=1, leapfrog=False)
    actions = list(loop.setup)
    for t in range(loop.steps):
        launches, grid = loop.step(t)
        actions += launches + [Maximum(f"most {t}", grid), Read(f"most {t}")] * (t % 6 == 5)
    scenario = Scenario("pauses", [*actions, Read("u"), Read("v")])
    layered.write("chains.pickle", pickle.dumps(expectations(layered.device, [scenario])))
    layered.inject(discrete=True, claims=112 * KIB)
    with_faults(layered, check_chains)
    # Nine launches in a row hold every place in a round, the provisional and the final ones too.
    first = layered.counts["kernels"] // 4
    for moment in range(first, first + 9):
        layered.inject(discrete=True, claims=112 * KIB, starved_kernel=moment)
        with_faults(layered, check_chains)
        assert layered.counts["faults"] == 1


@pytest.mark.parametrize("seed", seeds(4))
def test_random_simulations_survive_a_refused_launch(layered, seed):
    draw = random.Random(seed)
    chains = expectations(layered.device, [random_simulation(500 + seed)])
    layered.write("chains.pickle", pickle.dumps(chains))
    layered.environment["SPILLWAY_TILE_BYTES"] = draw.choice(["0", "15000"])
    claims = draw.uniform(160, 400) * KIB
    layered.inject(discrete=True, claims=claims)
    with_faults(layered, check_chains)
    layered.inject(
        discrete=True, claims=claims, starved_kernel=draw.randrange(1, layered.counts["kernels"])
    )
    with_faults(layered, check_chains)


@pytest.mark.parametrize("batch", seeds(3))
def test_random_chains_on_a_device_that_keeps_disappointing(layered, batch):
    chains = expectations(layered.device, [random_chain(4 * batch + k) for k in range(4)])
    layered.write("chains.pickle", pickle.dumps(chains))
    draw = random.Random(batch)
    layered.inject(
        discrete=True,
        late=batch % 2,
        claims=64 * MIB,
        gives=draw.uniform(1, 5) * GRID_BYTES,
        gives_block=draw.uniform(0.2, 2) * GRID_BYTES,
        starved_kernel=draw.randrange(1, 30),
        shrinks_after=draw.randrange(1, 200),
        shrinks_to=draw.uniform(0.4, 1) * GRID_BYTES,
    )
    with_faults(layered, check_chains)
    assert layered.counts["refusals"] > 0
    assert (layered.counts["faults"], layered.counts["held_bytes"]) == (1, 0)
