"""At any budget, a recorded chain gives the bits of the same launches run plainly."""

import random

import numpy as np
import pytest

from tests.support.command import KIB
from tests.support.kernels import STENCIL, assert_same_bits, histogram, noise, stencil
from tests.support.library import Context
from tests.support.random_chains import GRID_BYTES, random_chain
from tests.support.scenarios import Create, Destroy, Launch, Read, Scenario, load_kernel, seeds

HEAT = """\
// spillway: read in[i1-1 ... i1+1][w], overwrite out[i1][w]
kernel void heat(global const float *in, global float *out, long w, long h, float source) {
    long x = get_global_id(0), y = get_global_id(1), at = y * w + x;
    if (x >= w || y >= h)
        return;
    bool edge = x == 0 || y == 0 || x == w - 1 || y == h - 1;
    out[at] = edge ? source : 0.2f * (in[at] + in[at - 1] + in[at + 1] + in[at - w] + in[at + w]);
}
"""

COUNTING_STENCIL = (
    STENCIL.replace("out[i1][w]", "out[i1][w], reduce(+) bins")
    .replace("long w,", "global uint *bins, long w,")
    .replace("    bool edge", "    atomic_add(&bins[in[at] % 16], 1u);\n    bool edge")
)


@pytest.mark.parametrize("batch", seeds(4))
def test_random_chains(compare, batch):
    scenarios = [random_chain(8 * batch + number) for number in range(8)]
    # From a sliver of one grid up to nearly all of the grids.
    between = random.Random(batch).uniform
    shares = [between(0.25, 0.5), between(0.7, 2), between(2.2, 5)]
    compare(scenarios, [*(int(share * GRID_BYTES) for share in shares), 0])


def test_random_chains_with_arrays_in_scratch_files(compare):
    compare([random_chain(-1 - seed) for seed in seeds(6)], [GRID_BYTES // 2], host_memory=1)


def heat_steps(steps, w=50, h=1201):
    grid = noise((h, w), np.float32)
    actions = [Create("0", "file", grid), Create("1", "blank", grid)]
    for t in range(steps):
        bindings = {"in": str(t % 2), "out": str(1 - t % 2), "w": w, "h": h, "source": t / 7}
        actions.append(Launch(HEAT, None, bindings, (w, h)))
    ending = [Destroy(str(1 - steps % 2)), Read(str(steps % 2))]
    return Scenario(f"{steps} steps of heat", actions + ending, grid.nbytes)


def test_floats_keep_their_bits_whatever_the_step_count(compare):
    compare([heat_steps(steps) for steps in (1, 2, 3, 31, 32, 33, 101)], [80 * KIB, 400 * KIB])


def test_an_accumulator_counts_each_item_once_in_a_fused_chain(device):
    grid, steps = noise((1500, 40)), 23
    with Context(device.id, grid.nbytes // 3) as context:
        a, bins = context.copy(grid), context.copy(np.full(16, 1000, np.uint32))
        b, expected = a.like(), np.full(16, 1000, np.uint32)
        kernel = load_kernel(context, device, COUNTING_STENCIL).bind(bins=bins, w=40, h=1500)
        for _ in range(steps):
            kernel.bind({"in": a, "out": b}).launch((40, 1500), (8, 2))
            expected += histogram(grid)
            a, b, grid = b, a, stencil(grid)
        assert_same_bits(bins.read(), expected)
        assert_same_bits(a.read(), grid)
        assert context.report().passes <= steps // 2


def test_every_step_may_have_an_array_of_its_own(device):
    grid, steps = noise((1500, 40)), 19
    with Context(device.id, grid.nbytes // 2) as context:
        kernel = load_kernel(context, device, STENCIL).bind(w=40, h=1500)
        arrays = [context.copy(grid)]
        for t in range(steps):
            arrays.append(arrays[t].like())
            kernel.bind({"in": arrays[t], "out": arrays[t + 1]}).launch()
            if t % 7:
                arrays[t].destroy()
        for t in (steps, 7, 14, 0):
            assert_same_bits(arrays[t].read(), stencil(grid, t), f"step {t}")
