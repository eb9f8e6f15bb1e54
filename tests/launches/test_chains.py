"""At any budget, a recorded chain gives the bits of the same launches run plainly."""

import random
from dataclasses import replace

import numpy as np
import pytest

from spillway import Context, Grid
from tests.support.command import KIB
from tests.support.kernels import STENCIL, assert_same_bits, histogram, noise, stencil
from tests.support.package import like, load_kernel
from tests.support.random_chains import GRID_BYTES, random_chain
from tests.support.random_simulations import random_simulation
from tests.support.scenarios import heat_steps, seeds

COUNTING_STENCIL = (
    STENCIL.replace("out[i1][w]", "out[i1][w], reduce(+) bins")
    .replace("long w,", "global uint *bins, long w,")
    .replace("    bool edge", "    atomic_add(&bins[in[at] % 16], 1u);\n    bool edge")
)


@pytest.mark.parametrize("batch", seeds(4))
def test_random_chains(compare, batch):
    scenarios = [random_chain(8 * batch + number) for number in range(8)]
    # The budgets range from a part of one grid to nearly all of the grids.
    between = random.Random(batch).uniform
    shares = [between(0.25, 0.5), between(0.7, 2), between(2.2, 5)]
    compare(scenarios, [*(int(share * GRID_BYTES) for share in shares), None])


def test_random_chains_with_arrays_in_scratch_files(compare):
    compare([random_chain(-1 - seed) for seed in seeds(6)], [GRID_BYTES // 2], host_memory=1)


def test_random_chains_and_simulations_between_stores(compare):
    scenarios = [
        make(100 + seed) for seed in seeds(5) for make in (random_chain, random_simulation)
    ]
    compare([replace(each, uses_stores=True) for each in scenarios], [GRID_BYTES, None])


def test_floats_keep_their_bits_whatever_the_step_count(compare):
    compare([heat_steps(steps) for steps in (1, 2, 3, 31, 32, 33, 101)], [80 * KIB, 400 * KIB])


def test_an_accumulator_counts_each_item_once_in_a_fused_chain(device):
    grid, steps = noise((1500, 40)), 23
    with Context(device.id, memory=grid.nbytes // 3) as context:
        a, bins = context.array(grid), context.array(np.full(16, 1000, np.uint32))
        b, expected = like(context, a), np.full(16, 1000, np.uint32)
        kernel = load_kernel(context, device, COUNTING_STENCIL)
        for _ in range(steps):
            kernel(Grid((40, 1500), (8, 2)), in_=a, out=b, bins=bins, w=40, h=1500)
            expected += histogram(grid)
            a, b, grid = b, a, stencil(grid)
        assert_same_bits(bins.numpy(), expected)
        assert_same_bits(a.numpy(), grid)
        assert context.report().passes <= steps // 2


def test_every_step_may_have_an_array_of_its_own(device):
    grid, steps = noise((1500, 40)), 19
    with Context(device.id, memory=grid.nbytes // 2) as context:
        kernel = load_kernel(context, device, STENCIL)
        arrays = [context.array(grid)]
        for t in range(steps):
            arrays.append(like(context, grid))
            kernel(in_=arrays[t], out=arrays[t + 1], w=40, h=1500)
            if t % 7:
                arrays[t] = None
        for t in (steps, 7, 14, 0):
            assert_same_bits(arrays[t].numpy(), stencil(grid, t), f"step {t}")
