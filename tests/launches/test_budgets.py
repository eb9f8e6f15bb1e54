"""A budget or a fix that a message names works when it is tried."""

import json
import random
import re

import numpy as np
import pytest

from spillway import Context, OutOfMemoryError
from tests.support import c_api
from tests.support.c_api import Region
from tests.support.command import FAILURE, KIB, MIB, WRONG_COMMAND, least_budget
from tests.support.kernels import GROUP_IDS, STENCIL, assert_same_bits, noise
from tests.support.package import device_memory_refusal, like, refusal
from tests.support.scenarios import seeds

# `wide` needs more memory than `narrow`.
KERNELS = """\
// spillway: read a[i0], write b[i0]
kernel void narrow(global const uint *a, global uint *b, int n) {
    int i = get_global_id(0);
    if (i < n) b[i] += a[i];
}
// spillway: read a[i0-back ... i0], write b[i0]
kernel void wide(global const uint *a, global uint *b, int n, int back) {
    int i = get_global_id(0);
    if (i < n && i >= back) b[i] += a[i - back];
}
"""
REDUCTIONS = ["sum", "mean", "max", "argmin"]


def random_lines(command, seed):
    """Command lines of every kind that can be refused for the budget."""
    draw = random.Random(seed)
    name = command.write_source("two", KERNELS)
    h, w, n = draw.randrange(40, 300), draw.randrange(100, 700), draw.randrange(20_000, 60_000)
    stencil = f"{command.write_source('stencil', STENCIL)} in=zeros:{h},{w} w={w} h={h}"
    stencil += f" --local {draw.choice([1, 4, 16])},{draw.choice([1, 2, 7])}"
    stencil += " --steps 3 --swap in,out"
    arrays = f"a=zeros:{n} b=zeros:{n} n={n} --local {draw.choice([16, 64, 256])}"
    back = draw.randrange(500, 5000)
    command.save(x=noise(n, np.uint8))
    return [
        f"run {stencil}",
        f"plan {stencil} --no-sample",
        f"run {stencil} --verify --host-memory 1",
        f"run {name}:narrow,wide {arrays} back={back} --steps 2",
        f"run {name}:narrow,wide {arrays} back={back} --verify --host-memory 1",
        f"run {name}:wide {arrays} back={back // 4}*@step --steps 6",
        f"plan {name}:narrow,wide {arrays} back={back} --no-sample",
        "map x+1.5 x=x.npy -o y.npy",
        f"reduce {draw.choice(REDUCTIONS)} x x=x.npy --lanes {draw.choice([100, 256])}",
        f"reduce {draw.choice(REDUCTIONS)} x x=x.npy --lanes {draw.randrange(2000, 9000)}",
    ]


@pytest.mark.parametrize("seed", seeds(1))
def test_the_least_budget_serves_the_whole_command(conforming, seed):
    for line in random_lines(conforming, seed):
        least = least_budget(conforming.line(f"{line} --memory 64", FAILURE).stderr)
        again = conforming.line(f"{line} --memory {least - 1}", FAILURE).stderr
        assert least_budget(again) == least, line
        conforming.line(f"{line} --memory {least}")


def test_the_least_budget_serves_a_whole_chain_in_python(opencl_device):
    a = noise(30_000)

    def run(memory):
        b = np.zeros_like(a)
        with Context(opencl_device.id, memory=memory) as context:
            narrow, wide = (context.kernel("k.cl", k, source=KERNELS) for k in ("narrow", "wide"))
            arguments = {"a": a, "b": b, "n": a.size}
            context.run([narrow.bind(**arguments), wide.bind(**arguments, back=4000)])
        return b

    least = least_budget(refusal(OutOfMemoryError, run, 64))
    assert_same_bits(run(least), a + np.pad(a[:-4000], (4000, 0)))


def test_the_least_budget_leaves_room_for_a_region(opencl_device):
    values = noise(30_000)

    def run(memory):
        with c_api.open_context(opencl_device.id, memory) as context:
            Region(context, 64 * KIB)
            a, b = context.array(values), like(context, values)
            context.kernel("k.cl", "wide", source=KERNELS)(a=a, b=b, n=a.size, back=9000)
            return b.numpy()

    least = least_budget(device_memory_refusal(run, 80 * KIB))
    assert_same_bits(run(least), np.pad(values[:-9000], (9000, 0)))


def plan_for_card(command, line, status=0, **facts):
    card = command.record_device(unified_memory=False, uses_host_memory=False, **facts)
    return command.line(f"plan {line} {card} --no-sample", status).stderr


def test_a_large_budget_counts_the_drivers_rounding_and_never_passes_the_device(cli):
    line = f"{cli.write_source('stencil', STENCIL)} in=zeros:40,w w=6000001 h=40 --memory"
    card = {"granule_bytes": 2 * MIB, "global_bytes": 1024 * MIB, "max_alloc_bytes": 256 * MIB}
    least = least_budget(plan_for_card(cli, f"{line} 1M", FAILURE, **card))
    plan_for_card(cli, f"{line} {least}", **card)
    message = plan_for_card(cli, f"{line} 1M", FAILURE, **card | {"global_bytes": 128 * MIB})
    assert "--memory" not in message
    assert "128 MiB" in message


def test_lanes_too_wide_for_one_buffer_are_reduced(layered):
    x = noise((50, 96, 128), np.uint16)
    layered.save(x=x)
    layered.inject(discrete=True, claims_block=512 * KIB)
    printed = layered.line("reduce mean x x=x.npy --lanes 12288 --json").stdout
    assert json.loads(printed)["result"] == x.mean(axis=0).ravel().tolist()
    assert layered.counts["largest_block"] <= 512 * KIB


@pytest.mark.parametrize(
    ("reduction", "count"), [("sum", 3001 * 75 + 17), ("sum", 1000), ("argmax", 3001 * 9)]
)
def test_rows_give_the_bits_of_whole_blocks(device, reduction, count):
    x = noise(count, np.float32) * np.float32(2) ** (noise(count, np.uint8) % 60)
    results, launches = [], []
    for budget in (None, 20 * KIB):
        with Context(device.id, memory=budget) as context:
            results.append(context.reduce(reduction, "x", x=context.array(x), lanes=3001))
            launches.append(context.report().launches_recorded)
    assert_same_bits(*results)
    assert launches[1] > launches[0]
    rows = np.pad(x.astype(np.float64), (0, -count % 3001)).reshape(-1, 3001)
    if reduction == "sum":
        assert (abs(results[1] - rows.sum(axis=0)) <= 1e-13 * abs(rows).sum(axis=0)).all()
    else:
        assert_same_bits(results[1], rows.argmax(axis=0) * 3001 + np.arange(3001))


@pytest.mark.parametrize(
    ("line", "status", "advice", "mended"),
    [
        ("x=x.npy", WRONG_COMMAND, "give that with --local", "x=x.npy --local 8"),
        (
            "x=x.npy --global n --local 64",
            WRONG_COMMAND,
            "give --pad",
            "x=x.npy --global n --local 64 --pad",
        ),
        ("x=x.npy --local 8,2", WRONG_COMMAND, "--global", "x=x.npy --local 8,2 --global n,2"),
        ("x=wide.npy --local 8", WRONG_COMMAND, "--cast", "x=wide.npy --local 8 --cast"),
        ("x=x.data --local 8", WRONG_COMMAND, "raw:", "x=raw:x.data --local 8"),
        (
            "x=x.npy --local 8 --global n --access 'write x[*]' --memory 2K --host-memory 1",
            FAILURE,
            r"`write x\[i0\]`",
            "x=x.npy --local 8 --global n --access 'write x[i0]' --memory 2K --host-memory 1",
        ),
    ],
)
def test_a_named_fix_works(cli, line, status, advice, mended):
    cli.save(x=noise(1000), wide=np.arange(1000))
    noise(1000).tofile(cli.folder / "x.data")
    assert re.search(advice, cli.fails(status, GROUP_IDS, f"{line} n=1000 -o x=out.npy"))
    cli.run(GROUP_IDS, f"{mended} n=1000 -o x=out.npy")
    size = int(re.search(r"--local (\d+)", mended)[1])
    assert cli.load("out").tolist() == [i // size for i in range(1000)]
