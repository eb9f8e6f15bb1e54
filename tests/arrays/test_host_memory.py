"""Scratch files, and what a run takes of the host's memory."""

import sys

import numpy as np
import pytest

from spillway import Context
from tests.support.command import FAILURE, GIB, KIB, MIB, limit_file_size, run_program, sanitized
from tests.support.kernels import AXPY, COPY, STENCIL, assert_same_bits, noise, stencil_line
from tests.support.package import load_kernel, reported
from tests.support.paths import COMMAND

# A child's peak starts at its parent's, so the command is started by a process that is small.
METER = """\
import os, sys
_, status, usage = os.wait4(os.posix_spawn(sys.argv[1], sys.argv[1:], os.environ), 0)
print(usage.ru_maxrss)
sys.exit(os.waitstatus_to_exitcode(status))
"""
# So small a budget takes 41 steps in several passes.
SPILLING = "--memory 96K --host-memory 4M"


def peak_resident_bytes(cli, kernel, line, verb="run"):
    if sanitized():
        pytest.skip("the sanitizer's own memory would be measured")
    words = [sys.executable, "-I", "-S", "-c", METER, COMMAND, *cli.run_words(kernel, line, verb)]
    return int(run_program(words, cli.environment, cli.folder).stdout.split()[-1]) * KIB


def test_a_gibibyte_in_and_out_stays_near_a_tiny_runs_resident_size(cli):
    tiny = "x=zeros:1024 n=x.size -o y=y.bin"
    cli.run(COPY, tiny)
    baseline = peak_resident_bytes(cli, COPY, tiny)
    block, blocks = noise(4 * MIB, np.int32), GIB // (16 * MIB)
    try:
        with (cli.folder / "x.bin").open("wb") as file:
            for number in range(blocks):
                file.write(block + number)
        line = "x=x.bin n=x.size --memory 32M --host-memory 128M -o y=y.bin"
        assert peak_resident_bytes(cli, COPY, line) <= baseline + 200 * MIB
        assert (cli.folder / "y.bin").stat().st_size == GIB
        with (cli.folder / "y.bin").open("rb") as file:
            for number in range(blocks):
                assert np.array_equal(np.fromfile(file, np.int32, block.size), block + number)
    finally:
        for path in cli.folder.glob("*.bin"):
            path.unlink()


def test_a_plan_takes_no_memory_for_the_saved_start_of_periodic_zeros(cli):
    card = cli.record_device(global_bytes=8 * GIB, max_alloc_bytes=8 * GIB, unified_memory=False)
    periodic = "extent h, wrap, read in[i1-1 ... i1+1][w], overwrite out[i1][w]"
    line = f"--access '{periodic}' --steps 200 --swap in,out -o out=out.npy {card}"
    lines = [f"in=zeros:20000,{w} w={w} h=20000 {line}" for w in (256, 500_000)]
    # A first run of each compiles, and the compiler's memory is not to count.
    for each in lines:
        cli.plan(STENCIL, each)
    narrow, wide = (peak_resident_bytes(cli, STENCIL, each, "plan") for each in lines)
    assert wide <= narrow + 64 * MIB


@pytest.mark.parametrize("budget", ["8K", "1M"])
def test_ten_thousand_steps_take_little_more_memory_than_a_hundred(cli, budget):
    x = noise(2048)
    cli.save(x=x)
    line = f"x=x.npy a=@step n=x.size --memory {budget} -o y=y.npy --steps"
    cli.run(AXPY, f"{line} 100")
    few, many = (peak_resident_bytes(cli, AXPY, f"{line} {steps}") for steps in (100, 10_000))
    cli.assert_saved(y=x * np.uint32(sum(range(10_000))))
    assert many <= few + 32 * MIB


def test_the_record_is_bounded(opencl_device):
    with Context(opencl_device.id) as context:
        x, y = context.array(np.ones(4, np.uint32)), context.zeros(4, np.uint32)
        axpy = load_kernel(context, opencl_device, AXPY)
        context.run(10_000 * [axpy.bind(x=x, y=y, a=1, n=4)])
        assert context.report().launches_done > 0
        assert y.numpy().tolist() == 4 * [10_000]


def test_the_host_can_change_an_array_in_a_scratch_file(device):
    values = noise(MIB)
    with Context(device.id, memory=MIB, host_memory=2 * MIB) as context:
        x, y = context.array(values), context.zeros(MIB, np.uint32)
        axpy = load_kernel(context, device, AXPY)
        axpy(x=x, y=y, a=1, n=MIB)
        y.view(writable=True)[:] += 1
        axpy(x=x, y=y, a=1, n=MIB)
        assert_same_bits(y.numpy(), 2 * values + 1)
        assert reported(context, "y").backing == "scratch"


@pytest.fixture
def grid(cli):
    values = noise((4096, 512))
    cli.save(grid=values, out=np.arange(5))
    return values


def test_intermediates_go_to_scratch_files_that_do_not_outlast_the_run(cli, grid):
    cli.run_stencil(grid, 41, SPILLING)
    assert "scratch" in [array["backing"] for array in cli.report["arrays"]]
    assert not list(cli.scratch.iterdir())


def test_a_result_goes_straight_to_its_file(conforming):
    cli, grid = conforming, noise((4096, 512))
    cli.save(grid=grid)
    cli.scratch.rmdir()
    cli.run_stencil(grid, 8, "--memory 2M --host-memory 8M")
    report = cli.report
    assert (report["launches"], report["passes"]) == (8, 1)
    assert report["bytes_to_device"] == report["bytes_from_device"] == grid.nbytes
    assert report["total_seconds"] > report["seconds"]


@pytest.mark.parametrize(
    "access", ["read in[i1-1 ... i1+1][w], overwrite out[i1][w]", "read in[*], write out[*]"]
)
def test_a_large_result_is_written_behind_and_a_full_disk_loses_nothing(cli, access):
    grid = noise((4100, 4099))
    cli.save(grid=grid, out=np.arange(5))
    options = f"out=zeros:4100,4099 --global 4099,4100 --pad --memory 160M --access '{access}'"
    with cli.unchanged():
        full = limit_file_size(40 * MIB)
        cli.fails(FAILURE, STENCIL, stencil_line(2, options), "out.npy", preexec_fn=full)
    cli.run_stencil(grid, 2, options)


def test_scratch_files_vanish_after_a_kill(cli, grid):
    words = cli.run_words(STENCIL, stencil_line(10_000_000, SPILLING))
    with cli.unchanged(), cli.running(words, cli.uses_scratch) as process:
        process.kill()
    assert not list(cli.scratch.iterdir())


def test_a_missing_scratch_folder_is_named(cli, grid):
    cli.scratch.rmdir()
    cli.fails(FAILURE, STENCIL, stencil_line(41, SPILLING), cli.scratch, "SPILLWAY_SCRATCH_DIR")


def test_a_full_scratch_disk_is_named(cli, grid):
    full = limit_file_size(4 * MIB)
    cli.fails(FAILURE, STENCIL, stencil_line(41, SPILLING), cli.scratch, preexec_fn=full)
