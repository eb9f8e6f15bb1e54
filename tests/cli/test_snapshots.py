"""--every: the files that it leaves, and what they cost."""

import json
import resource

import numpy as np
import pytest

from tests.support import ranks
from tests.support.command import FAILURE, GIB, WRONG_COMMAND, limit_file_size
from tests.support.kernels import STENCIL, assert_same_bits, elementwise, noise, stencil
from tests.support.paths import COMMAND

GRID = noise((1024, 64))
STREAMED = "--memory 160K"
STEPS = "in=grid.npy w=in.shape1 h=in.shape0 --swap in,out"

ROLL = """\
// spillway: extent h, {wrap} read in[layers][i1-1 ... i1][w], overwrite out[layers][i1][w]
kernel void roll(global const uint *in, global uint *out, int layers, int w, int h) {{
    int x = get_global_id(0), y = get_global_id(1);
    for (int q = 0; x < w && y < h && q < layers; q++)
        out[(q * h + y) * w + x] = 3 * in[(q * h + (y ? y - 1 : {edge})) * w + x] + 1;
}}
"""
COUNT = elementwise("count(global uint *x, long n)", "write x[i0]", "x[i] += 1;")


def saved_steps(cli):
    return sorted(int(path.stem[2:]) for path in cli.folder.glob("u-*"))


def assert_series(cli, steps):
    assert saved_steps(cli) == list(steps)
    grid, done = GRID, 0
    for step in steps:
        grid, done = stencil(grid, step - done), step
        assert_same_bits(cli.load(f"u-{step}"), grid, step)


def assert_costs_only_its_bytes(cli, kernel, line, every, steps, nbytes):
    cli.run(kernel, f"{line} --steps {steps} -o out=last.npy")
    plain = cli.report
    cli.run(kernel, f"{line} --steps {steps} -o out=u-@step.npy --every {every}")
    for key in ("launches", "bytes_to_device"):
        assert cli.report[key] == plain[key]
    extra = cli.report["bytes_from_device"] - plain["bytes_from_device"]
    assert extra == (steps // every - 1) * nbytes
    cli.assert_traffic_adds_up()


@pytest.mark.parametrize("memory", [STREAMED, "--memory 640K", ""])
def test_snapshots_cost_only_their_own_bytes(conforming, memory):
    conforming.save(grid=GRID)
    assert_costs_only_its_bytes(conforming, STENCIL, f"{STEPS} {memory}", 3, 24, GRID.nbytes)
    assert_series(conforming, range(3, 25, 3))


@pytest.mark.parametrize(
    ("wraps", "shape"), [(True, (1, 999, 33)), (True, (3, 500, 34)), (False, (5, 4001, 1))]
)
def test_layers_and_periodic_grids_keep_their_pass(conforming, wraps, shape):
    grid = noise(shape)
    conforming.save(grid=grid)
    kernel = ROLL.format(wrap="wrap," if wraps else "", edge="h - 1" if wraps else "0")
    line = "in=grid.npy layers=in.shape0 h=in.shape1 w=in.shape2 --swap in,out --memory 120K"
    assert_costs_only_its_bytes(conforming, kernel, line, 2, 6, grid.nbytes)
    assert conforming.report["passes"] == 1
    for step in range(1, 7):
        first = grid[:, -1:] if wraps else grid[:, :1]
        grid = 3 * np.concatenate([first, grid[:, :-1]], axis=1) + np.uint32(1)
        if step % 2 == 0:
            assert_same_bits(conforming.load(f"u-{step}"), grid, step)


@pytest.mark.parametrize("memory", [STREAMED, ""])
def test_names_follow_swaps_and_the_last_step_is_saved(cli, memory):
    outputs = "-o out=u-@step.npy -o in=raw:before-@step-@step -o out=last.npy"
    cli.save(grid=GRID)
    cli.run(STENCIL, f"{STEPS} {outputs} --steps 8 --every 3 {memory}")
    assert_series(cli, [3, 6, 8])
    cli.assert_saved(last=stencil(GRID, 8))
    for step in (3, 6, 8):
        raw = (cli.folder / f"before-{step}-{step}").read_bytes()
        assert raw == stencil(GRID, step - 1).tobytes()


def test_many_snapshots_need_no_more_memory_files_or_scratch_space(cli):
    x = noise(20_001)
    cli.save(x=x)
    # The host's budget holds only a few copies of the array, and any scratch file would fail.
    cli.environment["SPILLWAY_SCRATCH_DIR"] = str(cli.scratch / "absent")
    line = "x=x.npy n=x.size --steps 700 --every 1 -o x=u-@step.npy --memory 64K --host-memory 2M"
    words = [*cli.run_words(COUNT, line), "--report", cli.report_path]
    cli.call(words, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (200, 200)))
    for step in range(1, 701):
        assert_same_bits(cli.load(f"u-{step}"), x + np.uint32(step), step)
    assert cli.report["bytes_from_device"] < 1.2 * 700 * x.nbytes


def test_a_budget_that_is_too_small_for_the_copy(cli):
    x = noise(3000)
    cli.run(COUNT, "n=x.size --local 8 --steps 3 --every 1 -o x=u-@step.npy --memory 3K", x=x)
    cli.assert_saved(**{f"u-{step}": x + np.uint32(step) for step in (1, 2, 3)})


def test_the_copy_of_large_layers_is_not_held_to_32_bit_indices(cli):
    card = cli.record_device(
        type="gpu", unified_memory=False, global_bytes=80 * GIB, max_alloc_bytes=20 * GIB
    )
    kernel = ROLL.format(wrap="wrap,", edge="h - 1")
    line = "in=zeros:19,4096,262144 layers=19 h=4096 w=262144 --swap in,out --steps 128"
    plan = cli.plan(kernel, f"{line} --every 64 -o out=u-@step.npy {card} --no-sample --json")
    assert json.loads(plan.stdout)["passes"] == 1


def test_a_plan_counts_what_the_run_moves(cli):
    cli.save(grid=GRID)
    line = f"{STEPS} -o out=u-@step.npy --steps 20 --every 4 {STREAMED}"
    with cli.unchanged():
        plan = json.loads(cli.plan(STENCIL, f"{line} --checkpoint state --resume --json").stdout)
    assert not (cli.folder / "state").exists()
    cli.run(STENCIL, line)
    for key in ("launches", "passes", "bytes_to_device", "bytes_from_device"):
        assert plan[key] == cli.report[key]


@pytest.mark.parametrize(
    ("status", "options", "mentions"),
    [
        (WRONG_COMMAND, "-o out=u.npy --every 2", ["@step"]),
        (WRONG_COMMAND, "-o out=u-@step.npy --every 0", ["--every", "at least 1"]),
        (WRONG_COMMAND, "-o w=u-@step.npy --every 2", ["w"]),
        (WRONG_COMMAND, "-o out=u-@step.tif --every 2", ["u-2.tif"]),
        (WRONG_COMMAND, "-o out=./start@step.npy --every 2", ["./start8.npy", "input"]),
        (WRONG_COMMAND, "-o out=u@step.npy -o in=u12.npy --every 2", ["u12.npy"]),
        (WRONG_COMMAND, "-o out=u@step.npy -o in=u1@step.npy --every 2", ["u12.npy"]),
        (FAILURE, "-o out=@step/u.npy --every 2", ["2/u.npy"]),
    ],
)
def test_a_mistake_is_found_before_anything_runs(cli, status, options, mentions):
    cli.save(start8=GRID)
    cli.fails(status, STENCIL, f"{STEPS} --steps 12 {options}".replace("grid", "start8"), *mentions)


def test_without_every_the_name_is_taken_as_it_is(cli):
    x = noise(9)
    outcome = cli.run(COUNT, "n=x.size --steps 2 -o x=a@step.npy", x=x)
    assert "--every" in outcome.stderr
    cli.assert_saved(**{"a@step": x + np.uint32(2)})


def test_a_full_disk_leaves_no_partial_snapshot(cli):
    cli.run_stencil(GRID, 2, STREAMED)
    line = f"{STEPS} -o out=u-@step.npy --steps 4 --every 2 {STREAMED}"
    cli.fails(FAILURE, STENCIL, line, "u-2.npy", preexec_fn=limit_file_size(GRID.nbytes))


def test_a_device_gets_its_snapshot_in_order(cli):
    cli.save(grid=GRID)
    (cli.folder / "u-2.npy").symlink_to("/dev/stdout")
    words = cli.run_words(STENCIL, f"{STEPS} -o out=u-@step.npy --steps 4 --every 2 {STREAMED}")
    with (cli.folder / "printed.npy").open("wb") as printed:
        cli.call(words, stdout=printed)
    cli.assert_saved(printed=stencil(GRID, 2))


def test_ranks_save_snapshots_together(cli):
    cli.save(grid=GRID)
    words = cli.run_words(STENCIL, f"{STEPS} -o out=u-@step.npy --steps 7 --every 3 --mpi")
    ranks.run(cli, [(2, [COMMAND, *words])])
    assert_series(cli, [3, 6, 7])
