"""--checkpoint and --resume: the same bits after any stop, and refusals that lose nothing."""

import json
import os
import shutil
import signal
from pathlib import Path

import numpy as np
import pytest

from tests.support.command import (
    FAILURE,
    HANG_SECONDS,
    WRONG_COMMAND,
    assert_mentions,
    limit_file_size,
    with_preload,
)
from tests.support.cuda_double import INTERPRETED, double_environment
from tests.support.kernels import STENCIL, elementwise, noise, stencil, stencil_line

GRID = noise((256, 32))
RESUMING = "--checkpoint state --resume"
# A checkpoint as the first release with checkpoints wrote it, with its job. Never write it again.
VERSION_1 = Path(__file__).with_name("checkpoint_v1")
MIX = (
    "x=x.npy weights=weights.npy p=raw:p.bin t=@step n=x.size -D SHIFT=3 --swap x,y "
    f"--global n --local 4 -o y=out.npy -o total=total.npy {RESUMING}"
)


def manifest(cli):
    return json.loads((cli.folder / "state" / "checkpoint.json").read_text())


def listing(cli):
    return sorted(path.name for path in (cli.folder / "state").iterdir())


def words(steps, options=""):
    return stencil_line(steps, f"{RESUMING} {options}")


def run_disturbed(cli, line, disturbance, status):
    ordinary = cli.environment
    cli.environment = with_preload(ordinary, "libspillway_renames.so")
    cli.environment["SPILLWAY_RENAME"] = disturbance
    outcome = cli.call(cli.run_words(STENCIL, line), status)
    cli.environment = ordinary
    return outcome


@pytest.fixture
def mixing(cli):
    """The job of version 1, stopped after three steps."""
    shutil.copytree(VERSION_1, cli.folder, dirs_exist_ok=True)
    return cli


def assert_mixed(cli, steps):
    x, weights = cli.load("x"), cli.load("weights")
    total = np.zeros_like(x)
    for step in range(steps):
        x = 5 * x * weights + np.uint32(step + 7 + 3)
        total += x
    cli.assert_saved(out=x, total=total)


def test_a_checkpoint_of_version_1_resumes(mixing):
    mixing.run("mix.cl", f"{MIX} --steps 6")
    assert mixing.report["launches"] == 3
    assert_mixed(mixing, 6)


def test_a_run_grows_under_any_budget(conforming):
    done = 0
    for steps, memory in [(1, ""), (2, "--memory 24K"), (7, ""), (7, ""), (12, "--memory 32K")]:
        conforming.run_stencil(GRID, steps, f"{RESUMING} {memory}")
        assert conforming.report["launches"] == steps - done
        assert len(listing(conforming)) <= 3
        (conforming.folder / "out.npy").unlink()
        done = steps
    state = manifest(conforming)
    assert (state["version"], state["step"]) == (1, 12)
    conforming.assert_saved(**{f"state/checkpoint-{state['slot']}.out": stencil(GRID, 12)})


@pytest.mark.parametrize(
    ("disturbance", "step"),
    [
        ("checkpoint-a.in.npy before 9", 3),
        ("checkpoint-b.in.npy before 9", 2),
        ("checkpoint-b.out.npy after 9", 2),
        ("checkpoint.json before 9", 2),
        ("checkpoint.json after 9", 3),
        ("checkpoint-b.out.npy fail", 2),
        ("checkpoint.json fail", 2),
        ("u4.npy before 9", 3),
        ("out.npy before 9", 9),
    ],
)
def test_a_kill_or_a_failure_leaves_the_last_checkpoint_whole(cli, disturbance, step):
    cli.write("state/notes.npy", "the user's")
    cli.run_stencil(GRID, 2, f"{RESUMING} --checkpoint-every 2")
    line = words(9, "--checkpoint-every 3 --every 2 -o out=u@step.npy --memory 24K")
    run_disturbed(cli, line, disturbance, FAILURE if "fail" in disturbance else -signal.SIGKILL)
    assert manifest(cli)["step"] == step
    cli.run(STENCIL, line)
    assert cli.report["launches"] == 9 - step
    cli.assert_saved(out=stencil(GRID, 9), **{f"u{n}": stencil(GRID, n) for n in (4, 6, 8, 9)})
    assert len(listing(cli)) == 4
    assert (cli.folder / "state" / "notes.npy").read_text() == "the user's"


def test_a_kill_before_the_first_checkpoint_starts_afresh(cli):
    cli.save(grid=GRID)
    run_disturbed(cli, words(5), "checkpoint.json before 9", -signal.SIGKILL)
    assert "no checkpoint yet" in cli.run_stencil(GRID, 5, RESUMING).stderr
    assert len(listing(cli)) == 3


def test_a_repeated_sigterm_does_not_spoil_the_checkpoint(cli):
    cli.save(grid=GRID)
    line = words(9, "--checkpoint-every 4")
    outcome = run_disturbed(cli, line, "checkpoint-a.in.npy before 15 15", -signal.SIGTERM)
    assert_mentions(outcome.stderr, "step 4", "--resume")
    assert not (cli.folder / "out.npy").exists()
    assert len(listing(cli)) == 3
    cli.run_stencil(GRID, 9, RESUMING)
    assert cli.report["launches"] == 5


@pytest.mark.parametrize("memory", ["", "--memory 24K"])
def test_sigterm_saves_a_run_under_way_which_keeps_others_out(cli, memory):
    cli.save(grid=GRID)
    endless = cli.run_words(STENCIL, words(10**12, f"--every 100 -o out=u@step.npy {memory}"))
    with cli.running(endless, lambda _: (cli.folder / "u300.npy").exists()) as process:
        process.send_signal(signal.SIGSTOP)
        assert "another run" in cli.call(endless, FAILURE).stderr
        process.send_signal(signal.SIGTERM)
        process.send_signal(signal.SIGCONT)
        _, messages = process.communicate(timeout=HANG_SECONDS)
    assert process.returncode == -signal.SIGTERM, messages
    step = manifest(cli)["step"]
    assert step >= 300
    assert len(list(cli.folder.glob("u*.npy"))) == step // 100
    cli.run_stencil(GRID, step + 3, RESUMING)
    assert cli.report["launches"] == 3


def test_a_resumed_run_holds_no_room_for_the_checkpoint_that_it_started_from(cli):
    cli.run_stencil(GRID, 2, RESUMING)
    endless = cli.run_words(STENCIL, words(10**12, "--checkpoint-every 2"))
    with cli.running(endless, lambda _: manifest(cli)["step"] > 6) as process:
        process.send_signal(signal.SIGSTOP)
        os.waitid(os.P_PID, process.pid, os.WSTOPPED)
        held = [each.readlink().name for each in Path(f"/proc/{process.pid}/fd").iterdir()]
    assert not [name for name in held if name.endswith(".npy (deleted)")]


@pytest.mark.parametrize("clang", [{}, {"SPILLWAY_CLANG": ""}])
@pytest.mark.parametrize(
    ("outside", "inside", "keeps_state"),
    [
        ("global uint calls = 0;", "*x += ++calls;", True),
        ("", "static global uint calls; *x += ++calls;", True),
        ("constant uint t[] = {1, 2}; constant uint *at = t;", "*x += *at; at = t + 1;", True),
        ("constant uint t[] = {1, 2}; struct s { int a; };", "*x += t[*x & 1];", False),
        ("static uint one(void) { return 1; }", "static const uint n = 0; *x += one() + n;", False),
    ],
)
def test_state_outside_the_arrays_is_refused(cli, clang, outside, inside, keeps_state):
    cli.environment.update(clang)
    source = cli.write("k.cl", f"{outside}\nkernel void k(global uint *x) {{ {inside} }}\n")
    line = f"x=zeros:1 --global 1 --compiler-flags -cl-std=CL2.0 {RESUMING}"
    if keeps_state:
        cli.fails(WRONG_COMMAND, source, line, "--checkpoint", "variable", "a copy of its own")
    else:
        assert "variable" not in cli.run(source, line).stderr


CUDA_KERNELS = """
__device__ unsigned table[] = {1, 2};
template <int N> __global__ void add(unsigned *x) { *x += N + table[*x & 1]; }
namespace a { __global__ void k(unsigned *x) { *x += 1; } }
namespace b { __global__ void k(unsigned *x) { *x += 2; } }
__global__ void count(unsigned *x) { static unsigned calls; *x += ++calls; }
__global__ void point(unsigned *x) { unsigned *at = table; *x += ++at[*x & 1]; }
"""


@pytest.mark.parametrize(
    ("first", "second", "mention"),
    [
        ("add<1>", "add<2>", "add<1>"),
        ("a::k", "b::k", "a::k"),
        (None, "count", "variable"),
        (None, "point", "variable"),
    ],
)
def test_cuda_kernels_that_would_resume_wrongly_are_refused(cli, first, second, mention):
    cli.environment.update(double_environment(**INTERPRETED))
    if "need NVRTC" in cli.call(["infer", cli.write("k.cu", CUDA_KERNELS) + ":a::k"], None).stderr:
        pytest.skip("no NVRTC")
    line = f"x=zeros:1 --global 1 --local 1 --device cuda:0 {RESUMING}".split()
    if first:
        cli.call(["run", f"k.cu:{first}", *line])
    outcome = cli.call(["run", f"k.cu:{second}", *line, "--steps", "2"], WRONG_COMMAND)
    assert mention in outcome.stderr


def test_a_manifest_that_an_editor_has_saved_resumes(mixing):
    spelt = json.dumps(manifest(mixing), indent="\t", sort_keys=True).replace("\n", "\r\n")
    mixing.write("state/checkpoint.json", spelt.encode("utf-8-sig"))
    mixing.run("mix.cl", f"{MIX} --steps 6")
    assert_mixed(mixing, 6)


def test_a_full_disk_keeps_the_last_checkpoint(cli):
    cli.run_stencil(GRID, 2, RESUMING)
    cli.fails(FAILURE, STENCIL, words(4), "state", preexec_fn=limit_file_size(GRID.nbytes))


def test_only_arrays_that_launches_write_are_saved_whatever_is_declared(cli):
    head = "k(global const uint *x, global uint *y, global uint *z, long n)"
    kernel = elementwise(head, "read x[i0], y[i0], write z[i0]", "z[i] += y[i] += x[i];")
    x, y = noise(99), noise(99, seed=1)
    for steps in (2, 3):
        line = f"n=99 --steps {steps} {RESUMING}"
        total = np.uint32(steps) * y + np.uint32(steps * (steps + 1) // 2) * x
        cli.gives(kernel, line, {"x": x, "y": y}, z=total)
    assert [name.split(".")[1] for name in listing(cli)] == ["y", "z", "json"]


def test_raw_structs_come_back(cli):
    head = "k(global pair *x, long n)"
    kernel = "typedef struct { uint a, b; } pair;\n" + elementwise(head, "write x[i0]", "x[i].b++;")
    x = noise((50, 2))
    cli.write("x.bin", x.tobytes())
    for steps in (2, 5):
        cli.run(kernel, f"x=x.bin n=x.count --steps {steps} -o x=out.bin {RESUMING}")
    assert (cli.folder / "out.bin").read_bytes() == (x + np.uint32([0, 5])).tobytes()


@pytest.mark.parametrize(
    ("old", "new", "mentions"),
    [
        ("t=@step", "t=@step+1", ["t", "'@step'", "'@step+1'"]),
        ("SHIFT=3", "SHIFT=4", ["-D SHIFT"]),
        ("--swap x,y", "", ["--swap", "absent"]),
        ("--global n", "--global n-4", ["--global"]),
        ("--local 4", "--local 2 --pad", ["--local", "--pad"]),
        ("t=@step", "t=@step --compiler-flags -cl-mad-enable", ["--compiler-flags"]),
        ("x=x.npy", "x=weights.npy", ["x", "contents"]),
        ("t=@step", "t=@step total=zeros:8", ["total"]),
        ("--steps 6", "--steps 2", ["--steps", "3"]),
        ("--resume", "", ["--resume", "3"]),
        ("--checkpoint state", "", ["--checkpoint"]),
        ("--checkpoint state", "--checkpoint x.npy", ["x.npy", "no folder"]),
        ("y=out.npy", "y=state/checkpoint-b.y.npy", ["state/checkpoint-b.y.npy"]),
        ("t=@step", "t=@step --report state/checkpoint.json", ["state/checkpoint.json"]),
    ],
)
def test_another_command_is_refused(mixing, old, new, mentions):
    mixing.fails(WRONG_COMMAND, "mix.cl", f"{MIX} --steps 6".replace(old, new), *mentions)


@pytest.mark.parametrize(
    ("name", "old", "new", "mention"),
    [
        ("mix.cl", b"+ t", b"- t", "the source"),
        ("factor.h", b"5", b"6", "factor.h"),
        ("weights.npy", b"\x03", b"\x04", "weights"),
        ("p.bin", b"\x07", b"\x08", "p"),
    ],
)
def test_a_changed_file_is_refused(mixing, name, old, new, mention):
    mixing.write(name, (mixing.folder / name).read_bytes().replace(old, new))
    mixing.fails(WRONG_COMMAND, "mix.cl", f"{MIX} --steps 6", mention, "differ")


def test_files_may_move_and_the_command_may_be_reordered(mixing):
    (mixing.folder / "mix.cl").rename(mixing.folder / "moved.cl")
    shutil.copy(mixing.folder / "x.npy", mixing.folder / "moved.npy")
    mixing.run("moved.cl", f"{MIX.replace('x=x.npy', '')} x=moved.npy --steps 4 --verify")
    assert_mixed(mixing, 4)


@pytest.mark.parametrize(
    ("name", "damage", "mention"),
    [
        ("checkpoint-a.y.npy", lambda data: data[:-1], "short"),
        ("checkpoint-a.y.npy", lambda data: data[:-4] + bytes(4), "damaged"),
        ("checkpoint-a.x.npy", lambda data: data.replace(b"<u4", b"<f4"), "damaged"),
        ("checkpoint-a.total.npy", None, "damaged"),
        ("checkpoint.json", lambda data: data[:99], "damaged"),
        ("checkpoint.json", lambda data: data.replace(b'"step": 3', b'"step": 4'), "damaged"),
        ("checkpoint.json", lambda data: data.replace(b'"version": 1', b'"version": 2'), "newer"),
        ("checkpoint.json", lambda _: b'{"epoch": 3}', "no checkpoint"),
    ],
)
def test_a_damaged_or_foreign_checkpoint_is_refused(mixing, name, damage, mention):
    path = mixing.folder / "state" / name
    if damage:
        path.write_bytes(damage(path.read_bytes()))
    else:
        path.unlink()
    mixing.fails(FAILURE, "mix.cl", f"{MIX} --steps 6", name, mention)
