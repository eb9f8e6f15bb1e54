"""`spillway plan` against the runs that it plans."""

import json
import re
from decimal import Decimal
from pathlib import Path

import numpy as np
import pytest

from spillway import ArgumentError
from tests.support import c_api
from tests.support.command import (
    FAILURE,
    GIB,
    KIB,
    MIB,
    WRONG_COMMAND,
    Device,
    assert_mentions,
    least_budget,
)
from tests.support.kernels import AXPY, STENCIL, as_cuda, copy_of, noise, row_sums_of, stencil_line
from tests.support.package import load_kernel, refusal
from tests.support.paths import ROOT

COUNTED = ("device", "launches", "passes", "tiles", "bytes_to_device", "bytes_from_device")
PARTS = [
    "kernels",
    "transfers",
    "copying",
    "staging",
    "pinning",
    "allocating",
    "queueing",
    "planning",
]
ROW_SUMS = row_sums_of("int")
AXPY_LINE = "x=grid.npy y=grid.npy a=3 n=x.size"
PERIODIC = "extent h, wrap, read in[i1-1 ... i1+1][w], overwrite out[i1][w]"
INNER = "extent w, read in[h][i0-1 ... i0+1], overwrite out[h][i0]"
STAGED = """\
// spillway: read x[i0], overwrite y[i0]
kernel void staged(global const uint *x, global uint *y) {
    local uint shared[1024];
    shared[get_local_id(0)] = x[get_global_id(0)];
    barrier(CLK_LOCAL_MEM_FENCE);
    y[get_global_id(0)] = shared[get_local_size(0) - 1 - get_local_id(0)];
}
"""
CARD = {
    "id": "opencl:2",
    "name": "Recorded card",
    "version": "OpenCL 3.0",
    "type": "gpu",
    "global_bytes": 2 * GIB,
    "max_alloc_bytes": 512 * MIB,
    "local_bytes": 48 * KIB,
    "max_group_size": 128,
    "max_local_size": [128, 128, 64],
    "granule_bytes": 2 * MIB,
    "unified_memory": False,
}


def plan(command, kernel, line):
    return json.loads(command.plan(kernel, f"{line} --json").stdout)


def assert_parts_add_up(planned):
    parts = planned["seconds_parts"]
    assert list(parts) == PARTS
    assert min(parts.values()) >= 0
    assert sum(parts.values()) == pytest.approx(planned["seconds"], rel=1e-7)
    assert parts["kernels"] == pytest.approx(planned["kernel_seconds"], rel=1e-6)
    assert parts["staging"] <= planned["host_seconds"] * (1 + 1e-6)
    assert parts["transfers"] <= 2 * planned["bus_seconds"] * (1 + 1e-6)


def assert_plans_the_run(command, kernel, line, plan_options=""):
    with command.unchanged():
        planned = plan(command, kernel, f"{line} {plan_options}")
    command.run(kernel, line)
    for key in COUNTED:
        assert planned[key] == command.report[key], key
    for array in planned["arrays"]:
        real = command.reported_array(array["name"])
        # Pinning goes by the clock, and moves no other bytes.
        assert {**array, "backing": ""} == {**real, "backing": ""}
    return planned


@pytest.mark.parametrize(
    ("kernel", "line"),
    [
        (AXPY, f"{AXPY_LINE} -o y=y.npy"),
        (AXPY, f"{AXPY_LINE} --memory 200K --steps 3 -o y=- -o x=x.npy"),
        (AXPY, f"{AXPY_LINE} --memory 1500K --access 'read x[*], write y[i0]'"),
        (STENCIL, stencil_line(40, "--memory 100K")),
        (STENCIL, stencil_line(1100, "--memory 1M --host-memory 1M")),
        (STENCIL, stencil_line(9, f"--memory 200K --trust --access '{PERIODIC}'")),
        (
            STENCIL,
            stencil_line(1, f"--memory 900K --local 8,1 --global 128,1999 --access '{INNER}'"),
        ),
    ],
    ids=["fits", "streamed", "whole", "many passes", "long, by scratch", "wrap", "inner cut"],
)
def test_the_bytes_are_the_runs(conforming, kernel, line):
    conforming.save(grid=noise((1999, 128)))
    planned = assert_plans_the_run(conforming, kernel, line)
    assert planned["bytes_to_device"] > 0
    assert planned["seconds"] > 0
    assert planned["seconds_basis"] == "measured"
    assert_parts_add_up(planned)


@pytest.mark.parametrize(
    ("is_recorded", "line"),
    [
        (False, "x=zeros:8 -o y=-"),
        (False, "x=grid.npy --memory 200K --steps 3 -o y=y.npy"),
        (False, "x=grid.npy --memory 200K --no-sample -o y=y.npy"),
        (True, "x=grid.npy -o y=y.npy"),
        (True, "x=zeros:2000000000 --steps 300 -o y=y.npy"),
        (True, "x=zeros:100000000000 --steps 500 -o y=/dev/null"),
    ],
    ids=["tiny", "streamed", "no sample", "card, in core", "card, seconds", "card, minutes"],
)
def test_the_printed_parts_add_up_to_the_printed_total(cli, is_recorded, line):
    cli.save(grid=noise((1999, 128)))
    line += f" y=@x a=3 n=x.size {cli.record_device(**CARD) if is_recorded else ''}"
    forecast = cli.plan(AXPY, line).stdout.partition("\nAbout ")[2]
    total, unit = re.match(r"([\d.]+) (m?s),", forecast).groups()
    parts = dict(re.findall(rf"^  (\w+) +([\d.]+) {unit} ", forecast, re.MULTILINE))
    assert sum(map(Decimal, parts.values())) == Decimal(total) > 0
    assert {"kernels"} <= set(parts) <= set(PARTS)
    largest = re.search(r"The largest part is (?:the )?(\w+)", forecast)[1]
    assert Decimal(parts[largest]) == max(map(Decimal, parts.values()))
    assert not re.search(r"\de[-+]\d", forecast)
    assert_parts_add_up(plan(cli, AXPY, line))


def test_each_part_is_the_time_that_no_earlier_part_hides(cli):
    """A recorded card has nominal speeds, so the parts can be worked out by hand."""
    nbytes, card = 256 * MIB, cli.record_device(**CARD)
    with (cli.folder / "x.bin").open("wb") as file:
        file.truncate(nbytes)
    line = f"x=x.bin y=@x a=1 n=x.size --steps 400 -o y=y.npy --trust {card}"
    in_core, streamed = (plan(cli, AXPY, f"{line} {more}") for more in ("", "--memory 64M"))
    one_way = nbytes / 50e9
    assert streamed["bus_seconds"] >= one_way
    assert streamed["seconds_parts"]["transfers"] < one_way
    assert in_core["seconds_parts"]["transfers"] == pytest.approx(2 * one_way, rel=0.01)


def test_bounds_from_an_array_are_really_read(cli):
    row = np.cumsum(noise(5001, np.uint8) + 1.0).astype(np.int32)
    cli.save(row=row, wide=row.astype(np.int64), x=noise(int(row[-1])))
    line = "x=x.npy n=5000 --global 5000 --memory 400K -o y=y.npy"
    assert assert_plans_the_run(cli, ROW_SUMS, f"row=row.npy {line}")["tiles"] > 1
    cli.fails(WRONG_COMMAND, ROW_SUMS, f"row=wide.npy --cast {line}", "row", "bounds", verb="plan")


def test_plans_that_rest_on_measured_rates_repeat(layered):
    layered.environment["SPILLWAY_CACHE_DIR"] = str(layered.scratch / "cache")
    layered.inject(discrete=True)
    line = "in=zeros:2200,16384 w=16384 h=2200 --swap in,out --steps 3 --memory 20M"
    line += " --access 'read in[i1-40 ... i1+40][w], write out[i1][w]' -o in=/dev/null"
    planned = plan(layered, STENCIL, f"{line} --steps 8 --no-sample")
    assert any(b"rates" in entry.read_bytes()[:64] for entry in layered.scratch.glob("cache/*"))
    layered.run(STENCIL, f"{line} --steps 8")
    assert [planned[key] for key in COUNTED] == [layered.report[key] for key in COUNTED]
    assert layered.counts["bytes_written"] == planned["bytes_to_device"]


@pytest.mark.parametrize(("side", "passes"), [(1200, 4), (600, 3)])
def test_a_pass_goes_deeper_only_while_the_bus_is_the_limit(cli, side, passes):
    """Nine of the larger planes overflow the cache, which makes the kernel slow enough."""
    card = cli.record_device(
        type="gpu", unified_memory=False, global_bytes=80 << 30, max_alloc_bytes=20 << 30
    )
    for name in ("u", "p", "vel"):
        np.lib.format.open_memmap(cli.folder / f"{name}.npy", "w+", np.float32, (1200, side, side))
    line = f"u=u.npy p=p.npy vel=vel.npy w={side} h={side} d=1200 --steps 64 --swap u,p {card}"
    line += f" --memory {2048 * side**2 // 1200**2}M -o u=/dev/null -o p=/dev/null --no-sample"
    assert plan(cli, f"{ROOT}/bench/kernels/wave.cl:wave", line)["passes"] == passes


@pytest.mark.parametrize("fortran", [False, True], ids=["plain", "converted"])
def test_a_huge_input_is_not_read(cli, fortran):
    shape = (1 << 18, 1 << 17)
    np.lib.format.open_memmap(cli.folder / "grid.npy", "w+", np.uint32, shape, fortran)
    words = cli.run_words(STENCIL, stencil_line(1, "--memory 64M --json"), "plan")
    with cli.start(words) as process:
        planned = json.loads(process.stdout.read())
        counters = Path(f"/proc/{process.pid}/io").read_text()
    assert planned["bytes_to_device"] == planned["bytes_from_device"] == 128 * GIB
    assert int(re.search(r"rchar: (\d+)", counters)[1]) < GIB
    assert [path.name for path in cli.folder.iterdir()] == ["grid.npy"]


def test_it_explains_groups_and_local_memory(conforming):
    line = "x=zeros:65536 --local 64 --memory 128K -o y=y.npy --report r.json --trace t.json"
    planned = plan(conforming, STAGED, line)
    (kernel,) = planned["kernels"]
    assert (planned["local"], kernel["global"], kernel["groups"]) == ([64], [65536], [1024])
    assert planned["local_bytes"] == pytest.approx(4096, abs=64)
    printed = conforming.plan(STAGED, line).stdout
    assert_mentions(printed, "asked for", "separate", "tiles", "1 step a transfer", "resident")
    item, group, index = re.search(r"item (\d+) of group (\d+) is .* = (\d+)", printed).groups()
    assert int(group) * 64 + int(item) == int(index) < 65536
    assert not conforming.snapshot()


def test_the_copy_that_saves_a_large_result_is_no_kernel_of_the_plan(cli):
    planned = plan(
        cli, AXPY, f"x=zeros:{2**25} y=zeros:{2**25} a=3 n=x.size --memory 16M -o y=y.npy"
    )
    assert [kernel["name"] for kernel in planned["kernels"]] == ["axpy"]


def test_it_gives_the_group_that_a_run_would_choose(cli):
    size = "// spillway: overwrite y[i0]\nkernel void f(global int *y) { y[get_global_id(0)] = 1; }"
    fixed = size.replace("void", "__attribute__((reqd_work_group_size(32, 1, 1))) void")
    for source, local, reason in ((size, [256], "chosen"), (fixed, [32], "fixes")):
        (kernel,) = plan(cli, source, "y=zeros:65536")["kernels"]
        assert kernel["local"] == local
        assert_mentions(kernel["local_reason"], reason)


@pytest.mark.parametrize(
    ("block", "shared", "limit"),
    [(1024, 0, "work-items"), (32, 0, "groups"), (64, 40000, "local memory")],
)
def test_occupancy_is_the_drivers(conforming, oracle, block, shared, limit):
    line = f"x=zeros:65536 y=zeros:65536 a=3 n=65536 --local {block} --no-sample"
    if conforming.device.language != "cuda":
        pytest.skip("only CUDA tells its occupancy")
    (kernel,) = plan(conforming, AXPY, f"{line} --shared {shared}")["kernels"]
    plain = oracle.plain.compile(as_cuda(AXPY), "axpy")
    assert kernel["resident_groups"] == oracle.plain.occupancy(plain, block, shared) > 0
    assert kernel["resident_limit"] == limit


def test_it_refuses_what_a_run_refuses(cli):
    line = "in=zeros:100,4096 w=4096 h=100 --memory 1K"
    message = cli.plan(STENCIL, line, FAILURE).stderr
    assert least_budget(message) == least_budget(cli.fails(FAILURE, STENCIL, line))


def test_no_kernel_runs_without_a_sample_or_if_it_prints(layered):
    talker = 'kernel void talk(global int *y) {\n printf("hello"); }'
    for kernel, line in ((AXPY, "x=zeros:8 y=@x a=1 n=8 --no-sample"), (talker, "y=zeros:8")):
        assert plan(layered, kernel, f"{line} --global 8")["seconds_basis"] == "inferred"
        assert layered.counts["kernels"] == layered.counts["held_bytes"] == 0


def test_a_recording_of_this_device_plans_its_run(conforming):
    conforming.save(grid=noise((1999, 128)))
    line = stencil_line(40, "--memory 100K")
    assert_plans_the_run(conforming, STENCIL, line, conforming.record_device())


def test_a_recorded_card_sets_the_limits(cli):
    card = cli.record_device(**CARD)
    planned = plan(cli, AXPY, f"x=zeros:1000000000 a=1 n=x.size -o y=y.npy {card}")
    assert (planned["device"], planned["local"]) == ("opencl:2", [128])
    assert GIB < planned["budget_bytes"] < 2 * GIB
    assert planned["bytes_from_device"] == 4_000_000_000
    cli.fails(WRONG_COMMAND, STAGED, f"x=zeros:4096 --local 256 {card}", 128, verb="plan")


def test_no_tile_has_more_items_than_rocm_takes(cli):
    """Six billion bytes fit a Radeon VII, whose driver refuses 2^32 items in one dimension."""
    card = cli.record_device(**{**CARD, "global_bytes": 16 * GIB, "max_alloc_bytes": 13 * GIB})
    source = "// spillway: write x[i0]\nkernel void k(global uchar *x) { x[get_global_id(0)]++; }"
    tiles = [plan(cli, source, f"x=zeros:{n} {card}")["tiles"] for n in (2**32 - 128, 6 * 10**9)]
    assert tiles == [1, 2]


def test_it_says_when_the_cpu_would_be_faster(cli):
    with (cli.folder / "x.bin").open("wb") as file:
        file.truncate(8 * GIB)
    light = f"x=x.bin y=@x a=1 n=x.size -o y=y.npy {cli.record_device(**CARD)}"
    printed = cli.plan(AXPY, light).stdout
    assert_mentions(printed, "not the kernels", "CPU would probably be faster")
    reused = plan(cli, AXPY, f"{light} --steps 200")
    assert (reused["bus_is_limit"], reused["cpu_is_faster"]) == (False, False)
    assert reused["steps_per_transfer"] == 200


def test_a_tiny_run_is_not_blamed_on_the_bus(cli):
    cli.save(x=noise(64))
    line = f"x=x.npy y=@x a=1 n=x.size -o y=y.npy {cli.record_device(**CARD)}"
    forecast = cli.plan(AXPY, line).stdout.partition("\nAbout ")[2]
    assert "The bus" not in forecast
    assert float(re.search(r"faster, at about ([\d.]+) ms", forecast)[1]) > 0.001


def test_a_cpu_has_no_bus_to_cross(cli):
    cli.save(x=noise(4 * MIB))
    cpu = cli.record_device(**{**CARD, "type": "cpu", "unified_memory": True})
    printed = cli.plan(AXPY, f"x=x.npy y=@x a=1 n=x.size -o y=y.npy --memory 4M {cpu}").stdout
    assert re.search(r"transfers .* ms +data is copied to and from the device's buffers", printed)


def test_a_recorded_cuda_card_needs_only_nvrtc(cli):
    options = cli.record_device(**{**CARD, "id": "cuda:0", "version": "compute capability 8.0"})
    cli.device = Device("cuda:0")
    cli.environment["SPILLWAY_CUDA_LIBRARY"] = "absent.so"
    outcome = cli.plan(AXPY, f"x=zeros:999 a=1 n=999 -o y=- {options}", None)
    if "need NVRTC" in outcome.stderr:
        pytest.skip("no NVRTC")
    assert_mentions(outcome.stdout, "cuda:0", "blockIdx.x", "unknown")
    line, named = f"x=zeros:9 n=9 -o y=- {options}", copy_of("real", "typedef short real;")
    assert plan(cli, named, line)["bytes_from_device"] == 18
    scaled = copy_of("int", "__constant__ int k = 2;").replace("= x[i]", "= k * x[i]")
    assert_mentions(cli.plan(scaled, line, FAILURE).stderr, "__constant__")


@pytest.mark.parametrize(
    ("changes", "status"),
    [
        ({"granule_bytes": 0}, WRONG_COMMAND),
        ({"global_bytes": -1}, WRONG_COMMAND),
        ({"max_groups": None}, FAILURE),
    ],
)
def test_a_damaged_recording(cli, changes, status):
    words = cli.run_words(AXPY, f"x=zeros:8 a=1 n=8 {cli.record_device(**changes)}", "plan")
    assert_mentions(cli.call(words, status).stderr, "spillway devices --json")
    cli.write("devices.json", "{")
    assert_mentions(cli.call(words, FAILURE).stderr, "devices.json")


def test_a_dry_context_touches_no_memory_and_gives_none(opencl_device, tmp_path):
    values = noise(MIB)
    kept = values.copy()
    with c_api.open_context(opencl_device.id, 512 * KIB, dry=True) as context:
        y = c_api.wrap(context, values)
        load_kernel(context, opencl_device, AXPY)(x=y, y=y, a=3, n=MIB)
        y.save(tmp_path / "y.npy")
        assert context.report().bytes_from_device == values.nbytes
        assert [each.name for each in c_api.plan(context).kernels] == ["axpy"]
        refusal(ArgumentError, y.numpy)
    assert np.array_equal(values, kept)
    assert not list(tmp_path.iterdir())


TWO_FILTERS = """\
#define FILTER(from, to) \\
    ulong i = get_global_id(0); \\
    uint sum = 0; \\
    for (int k = 0; k < 4; k++) sum += taps[k] * from[i]; \\
    to[i] = sum;
kernel void first(global const uint *x, global const uint *taps, global uint *t) { FILTER(x, t) }
kernel void change(global uint *taps) { taps[get_global_id(0)] = 2; }
kernel void second(global const uint *t, global const uint *taps, global uint *y) { FILTER(t, y) }
"""


def test_filters_whose_taps_change_in_between_are_planned_at_any_size(cli):
    """The second filter can start only when the first has ended, as in CuPy's Gaussian filter. A
    search that measured a round for each of these groups would take many minutes."""
    cli.write("filters.cl", TWO_FILTERS)
    kernels, x = "filters.cl:first,change,second", noise(MIB)
    line = "--global change:4 --local change:4 -o y=y.npy"
    cli.run(kernels, f"{line} --memory 5M", x=x, taps=np.ones(128, np.uint32))
    cli.assert_saved(y=32 * x)
    planned = cli.plan(kernels, f"{line} x=zeros:400000000 taps=taps.npy --local 1 --memory 2G")
    assert "3 launches in 2 passes" in planned.stdout
