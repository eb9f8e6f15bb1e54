"""At any budget, a launch gives the bits of one plain launch."""

import random

import numpy as np
import pytest

from tests.support.command import KIB, MIB, least_budget
from tests.support.kernels import assert_same_bits, noise
from tests.support.library import Context, Place, SpillwayError, Status
from tests.support.random_launches import FAMILIES, TIGHT_BUDGET, random_launch
from tests.support.scenarios import Create, Launch, Player, Read, Scenario, load_kernel, seeds

# PoCL builds a kernel in another way for launches of 65,536 items or more.
FIXED_LENGTHS = 0, 1, 2, 257, 65_521, 65_537


@pytest.mark.parametrize("batch", seeds(1))
@pytest.mark.parametrize("family", FAMILIES, ids=str)
def test_random_launches(compare, family, batch):
    scenarios = [random_launch(family, 12 * batch + number) for number in range(12)]
    scenarios += [random_launch(family, f"{batch}, length {n}", n) for n in FIXED_LENGTHS]
    between = random.Random(f"{family} {batch}").uniform
    compare(scenarios, [int(between(1, 1.4) * TIGHT_BUDGET), int(between(2, 6) * TIGHT_BUDGET), 0])


@pytest.mark.parametrize("family", FAMILIES[1::2], ids=str)
def test_the_least_budget_is_exact(device, compare, tmp_path, family):
    def refusal(scenario, budget):
        with Context(device.id, budget) as context, pytest.raises(SpillwayError) as caught:
            Player(context, device, tmp_path).play(scenario)
        assert caught.value.status == Status.DEVICE_MEMORY, caught.value
        return least_budget(caught.value.message)

    for seed in seeds(1):
        scenario = random_launch(family, seed)
        least = refusal(scenario, 64)
        assert least < TIGHT_BUDGET
        assert refusal(scenario, least - 1) == least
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
    with Context(device.id, 256 * KIB) as context:
        y = context.create(np.uint64, (1009, 131))
        load_kernel(context, device, source).bind(y=y, w=131).launch()
        assert np.unique(y.read()).tolist() == [131_01009_2_0]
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
    with Context(device.id, 4 * MIB) as context:
        y = context.create(np.uint8, items // 256)
        load_kernel(context, device, source).bind(x=context.copy(x), y=y).launch(items, 256)
        period = ((np.arange(251) * 256 + 255) % 251).astype(np.uint8)
        expected = np.repeat(x, 4096) + np.resize(period, items // 256) + np.uint8(items % 241)
        assert_same_bits(y.read(), expected)
        assert context.report().tiles > 1


def test_offsets_pass_two_to_the_32(device, tmp_path):
    source = """\
// spillway: read x[i0+start], overwrite y[i0]
kernel void excerpt(global const uchar *x, global uchar *y, long start, long n) {
    long i = get_global_id(0);
    if (i < n)
        y[i] = x[i + start];
}
"""
    start, values = 2**32 - 300_000, noise(1_000_003, np.uint8)
    with (tmp_path / "sparse.bin").open("wb") as file:
        file.seek(start)
        file.write(values.tobytes())
    with Context(device.id, 256 * KIB) as context:
        x, y = (
            context.load(tmp_path / "sparse.bin", np.uint8),
            context.create(np.uint8, values.size),
        )
        kernel = load_kernel(context, device, source).bind(x=x, y=y, start=start, n=values.size)
        kernel.launch(values.size, 64, pad=True)
        assert_same_bits(y.read(), values)
        assert x.describe().bytes_to_device < 2 * values.size


@pytest.mark.parametrize("budget", [256 * KIB, 0])
def test_more_than_65535_groups_in_y(device, budget):
    source = """\
// spillway: overwrite y[i1][2]
kernel void tall(global uint *y) {
    y[2 * get_global_id(1) + get_global_id(0)] =
        get_global_id(0) ? get_num_groups(1) : get_group_id(1);
}
"""
    h = 150_001
    with Context(device.id, budget) as context:
        y = context.create(np.uint32, (h, 2))
        load_kernel(context, device, source).bind(y=y).launch((2, h), (2, 1))
        assert_same_bits(y.read(), np.uint32([np.arange(h), np.full(h, h)]).T)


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
    scenarios = [
        Scenario(
            "blur", [*arrays, Launch(source, access, bindings, (n,), (64,), True), Read("y")], n
        )
        for access in (None, by_group)
    ]
    compare(scenarios, [16 * KIB])


def test_halves_of_one_array_may_be_read_and_written(device):
    source = """\
// spillway: read low[i0], write high[i0+n]
kernel void fold(global const uint *low, global uint *high, long n) {
    long i = get_global_id(0);
    if (i < n)
        high[i + n] += low[i];
}
"""
    values = noise((2, 30_011))
    with Context(device.id, 300 * KIB) as context:
        both = context.copy(values)
        load_kernel(context, device, source).bind(low=both, high=both, n=30_011).launch(30_011)
        assert_same_bits(both.read(), values.cumsum(axis=0, dtype=np.uint32))


def test_a_whole_array_beyond_the_budget_is_used_in_place_or_refused(device):
    source = """\
// spillway: read keys[i0]
kernel void scatter(global const uint *keys, global uint *table, long n) {
    long i = get_global_id(0);
    if (i < n)
        table[keys[i]] += (uint)i;
}
"""
    n = 100_003
    keys, values = np.random.default_rng(0).permutation(n).astype(np.uint32), noise(n)
    with Context(device.id, 64 * KIB) as context:
        table = context.copy(values)
        kernel = load_kernel(context, device, source).bind(
            keys=context.copy(keys), table=table, n=n
        )
        info = context.report().device
        if not (info.unified_memory or device.language == "cuda" or "NVIDIA" in info.platform):
            with pytest.raises(SpillwayError, match=r"DEVICE_MEMORY(?s:.*)table"):
                kernel.launch(n)
            return
        kernel.launch(n)
        values[keys] += np.arange(n, dtype=np.uint32)
        assert_same_bits(table.read(), values)
        assert table.describe().place == Place.HOST
        assert context.report().peak_device_bytes <= 64 * KIB
