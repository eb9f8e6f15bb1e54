"""At any budget, a launch gives the bits of one plain launch."""

import random

import numpy as np
import pytest

from spillway import Context, Grid
from tests.support import c_api
from tests.support.command import KIB, MIB, least_budget
from tests.support.kernels import assert_same_bits, elementwise, excerpt_of, noise
from tests.support.package import device_memory_refusal, like, load_kernel, reported
from tests.support.random_launches import FAMILIES, TIGHT_BUDGET, random_launch
from tests.support.scenarios import Create, Launch, Player, Read, Scenario, seeds

# PoCL builds a kernel in another way for launches of 65,536 items or more.
FIXED_LENGTHS = 0, 1, 2, 257, 65_521, 65_537


@pytest.mark.parametrize("batch", seeds(1))
@pytest.mark.parametrize("family", FAMILIES, ids=str)
def test_random_launches(compare, family, batch):
    scenarios = [random_launch(family, 12 * batch + number) for number in range(12)]
    scenarios += [random_launch(family, f"{batch}, length {n}", n) for n in FIXED_LENGTHS]
    between = random.Random(f"{family} {batch}").uniform
    budgets = [int(between(*shares) * TIGHT_BUDGET) for shares in ((1, 1.4), (2, 6))]
    compare(scenarios, [*budgets, None])


@pytest.mark.parametrize("family", FAMILIES[1::2], ids=str)
def test_the_least_budget_is_exact(device, compare, tmp_path, family):
    def named_budget(scenario, budget):
        with Context(device.id, memory=budget) as context:
            player = Player(context, device, tmp_path)
            return least_budget(device_memory_refusal(player.play, scenario))

    for seed in seeds(1):
        scenario = random_launch(family, seed)
        least = named_budget(scenario, 64)
        assert least < TIGHT_BUDGET
        assert named_budget(scenario, least - 1) == least
        compare([scenario], [least])


def test_an_unguarded_opencl_kernel_sees_its_prime_range(device):
    if device.language != "opencl":
        pytest.skip("CUDA always pads")
    source = """\
static ulong sizes(void) { return get_global_size(0) * 100000 + get_global_size(1); }
// spillway: write y[i1][w]
kernel void place(global ulong *y, long w) {
    y[get_global_id(1) * get_global_size(0) + get_global_id(0)] +=
        (sizes() * 10 + get_work_dim()) * 10 + get_global_offset(1);
}
"""
    with Context(device.id, memory=256 * KIB) as context:
        y = context.zeros((1009, 131), np.uint64)
        load_kernel(context, device, source)(y=y, w=131)
        assert np.unique(y.numpy()).tolist() == [131_01009_2_0]
        assert context.report().tiles > 1


def test_ids_pass_two_to_the_32(device):
    source = """\
static ulong position(void) { return get_global_id(0); }
// spillway: read x[i0/1048576], overwrite y[g0]
kernel void far(global const uchar *x, global uchar *y) {
    if (get_local_id(0) == 255)
        y[get_group_id(0)] = x[position() >> 20] + position() % 251 + get_global_size(0) % 241;
}
"""
    items = 2**32 + 3 * 2**20
    x = noise(items >> 20, np.uint8)
    with Context(device.id, memory=4 * MIB) as context:
        y = context.zeros(items // 256, np.uint8)
        load_kernel(context, device, source)(Grid(items, 256), x=context.array(x), y=y)
        period = ((np.arange(251) * 256 + 255) % 251).astype(np.uint8)
        expected = np.repeat(x, 4096) + np.resize(period, items // 256) + np.uint8(items % 241)
        assert_same_bits(y.numpy(), expected)
        assert context.report().tiles > 1


def test_offsets_pass_two_to_the_32(device, tmp_path):
    start, values = 2**32 - 300_000, noise(1_000_003, np.uint8)
    with (tmp_path / "sparse.bin").open("wb") as file:
        file.seek(start)
        file.write(values.tobytes())
    with Context(device.id, memory=256 * KIB) as context:
        x, y = context.load(tmp_path / "sparse.bin", np.uint8), like(context, values)
        kernel = load_kernel(context, device, excerpt_of("uchar"))
        kernel(Grid(values.size, 64, pad=True), x=x, y=y, start=start, n=values.size)
        assert_same_bits(y.numpy(), values)
        assert reported(context, "x").bytes_to_device < 2 * values.size


@pytest.mark.parametrize("budget", [256 * KIB, None])
def test_more_than_65535_groups_in_y(device, budget):
    source = """\
// spillway: overwrite y[i1][2]
kernel void tall(global uint *y) {
    y[2 * get_global_id(1) + get_global_id(0)] =
        get_global_id(0) ? get_num_groups(1) : get_group_id(1);
}
"""
    h = 150_001
    with Context(device.id, memory=budget) as context:
        y = context.zeros((h, 2), np.uint32)
        load_kernel(context, device, source)(Grid((2, h), (2, 1)), y=y)
        assert_same_bits(y.numpy(), np.uint32([np.arange(h), np.full(h, h)]).T)


def test_items_load_for_each_other(compare):
    source = """\
// spillway: read x[i0-2 ... i0+1], overwrite y[i0]
kernel void blur(global const float *x, global float *y, long n) {
    local float near[67];
    long i = get_global_id(0), first = get_group_id(0) * 64;
    for (long k = get_local_id(0); k < 67; k += 64)
        near[66 - k] = first + 64 - k >= 0 && first + 64 - k < n ? x[first + 64 - k] : 0;
    barrier(CLK_LOCAL_MEM_FENCE);
    if (i < n)
        y[i] = 0.1f * near[i - first] + 0.7f * near[i - first + 2] + near[i - first + 3] / 3;
}
"""
    n = 50_021
    x, bindings = noise(n, np.float32), {"x": "x", "y": "y", "n": n}
    by_group = "read x[64*g0-2 ... 64*g0+64], overwrite y[64*g0 ... 64*g0+63]"
    arrays = [Create("x", "owned", x), Create("y", "blank", x)]
    launches = [Launch(source, access, bindings, (n,), (64,), True) for access in (None, by_group)]
    scenarios = [Scenario("blur", [*arrays, launch, Read("y")], n) for launch in launches]
    compare(scenarios, [16 * KIB])


def test_halves_of_one_array_may_be_read_and_written(device):
    head = "fold(global const uint *low, global uint *high, long n)"
    source = elementwise(head, "read low[i0], write high[i0+n]", "high[i + n] += low[i];")
    values = noise((2, 30_011))
    with Context(device.id, memory=300 * KIB) as context:
        both = context.array(values)
        load_kernel(context, device, source)(Grid(30_011), low=both, high=both, n=30_011)
        assert_same_bits(both.numpy(), values.cumsum(axis=0, dtype=np.uint32))


def test_a_whole_array_beyond_the_budget_is_used_in_place_or_refused(device):
    head = "scatter(global const uint *keys, global uint *table, long n)"
    source = elementwise(head, "read keys[i0]", "table[keys[i]] += (uint)i;")
    n = 100_003
    keys, values = np.random.default_rng(0).permutation(n).astype(np.uint32), noise(n)
    with Context(device.id, memory=64 * KIB) as context:
        table = context.array(values)
        kernel = load_kernel(context, device, source)
        launch = kernel.bind(Grid(n), keys=context.array(keys), table=table, n=n)
        info = c_api.device_info(context)
        if not (info.unified_memory or device.language == "cuda" or "NVIDIA" in info.platform):
            assert "table" in device_memory_refusal(context.run, [launch])
            return
        context.run([launch])
        values[keys] += np.arange(n, dtype=np.uint32)
        assert_same_bits(table.numpy(), values)
        assert reported(context, "table").place == "host"
        assert context.report().peak_device_bytes <= 64 * KIB
