"""Several ranks give the one-process result, each from its own slab, and fail together."""

import contextlib
import json
import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest

from tests.devices import accumulators
from tests.support import backwards, ranks
from tests.support.command import (
    FAILURE,
    FINDING,
    HANG_SECONDS,
    KIB,
    MIB,
    WRONG_COMMAND,
    assert_mentions,
    python_environment,
    run_program,
)
from tests.support.kernels import (
    AXPY,
    HISTOGRAM,
    STENCIL,
    assert_same_bits,
    excerpt_of,
    histogram,
    noise,
    row_sums_of,
    stencil,
    stencil_line,
)
from tests.support.paths import BUILD, COMMAND, LIBRARY, ROOT
from tests.support.random_chains import BLENDS, blend_access
from tests.support.scenarios import seeds
from tests.support.shell import need

SHUFFLE = """\
// spillway: write x[i0]
kernel void bump(global uint *x, long n) {
    x[get_global_id(0)] += 1;
}
// spillway: read x[*], overwrite y[i0]
kernel void mirror(global const uint *x, global uint *y, long n) {
    y[get_global_id(0)] = x[n - 1 - get_global_id(0)];
}
"""

QUARTERS = """\
// spillway: read x[i0], reduce(min) least, reduce(max) most
kernel void quarters(global const REAL *x, global REAL *least, global REAL *most, long n) {
    long i = get_global_id(0), quarter = n / 4;
    if (i % quarter)
        return;
    least[i / quarter] = fmin(least[i / quarter], x[i]);
    most[i / quarter] = fmax(most[i / quarter], x[i]);
}
"""


THIRDS = """\
// spillway: read x[i0], write y[i0/3]
kernel void thirds(global const uint *x, global uint *y) {
    atomic_add(&y[get_global_id(0) / 3], x[get_global_id(0)]);
}
"""

# The second declaration is true only if the first kernel leaves no zero.
UNLESS_ZERO = """\
// spillway: extent n, read x[i0], overwrite y[i0]
kernel void first(global const uint *x, global uint *y, int n) {
    int i = get_global_id(0);
    if (i < n)
        y[i] = FIRST;
}
// spillway: extent n, read y[i0], overwrite z[i0]
kernel void unless_zero(global const uint *y, global uint *z, int n) {
    int i = get_global_id(0);
    if (i < n)
        z[i] = y[i] ? y[i] : i;
}
"""


def command(cli, words):
    return [COMMAND, *words, "--mpi", "--report", cli.report_path]


def shared(cli, count, words):
    return ranks.run(cli, [(count, command(cli, words))])


def copy_without_mpi(folder):
    """Copies the command and the library. Returns the command's copy."""
    for name, file in (("bin", COMMAND), ("lib", LIBRARY)):
        (folder / name).mkdir()
        shutil.copy(file, folder / name)
    return folder / "bin" / COMMAND.name


def assert_as_one_process(cli, count, words):
    alone = cli.call(words).stdout
    out = cli.folder / "out.npy"
    expected = out.read_bytes() if out.exists() else None
    out.unlink(missing_ok=True)
    assert shared(cli, count, words).stdout == alone
    assert alone or expected
    assert expected is None or out.read_bytes() == expected


def assert_fails_once(cli, groups, status, *mentions):
    cli.write("out.npy", "an earlier result")
    with cli.unchanged():
        outcome = ranks.run(cli, groups, status)
    assert outcome.stderr.count("spillway: error:") == 1, outcome.stderr
    assert_mentions(outcome.stderr, *mentions)


@pytest.fixture(scope="session")
def mpich_command(tmp_path_factory):
    """A copy of the command, beside an MPI library that is built with Debian's MPICH."""
    need("mpicc.mpich", "mpiexec.mpich")
    folder = tmp_path_factory.mktemp("mpich")
    copied = copy_without_mpi(folder)
    entries = json.loads((BUILD / "compile_commands.json").read_text())
    sources = [entry["file"] for entry in entries if "/spillway_mpi.dir/" in entry["command"]]
    if not sources:
        pytest.skip("the build has no MPI library")
    words = ["mpicc.mpich", "-shared", "-fPIC", "-D_GNU_SOURCE", *sources]
    words += [BUILD / "libspillway_base.a", "-lm", f"-I{ROOT}/include", f"-I{ROOT}/src"]
    words += [f"-Wl,--version-script={ROOT}/src/spillway.map"]
    words += ["-o", folder / "lib" / "libspillway_mpi.so.0"]
    environment = {key: value for key, value in os.environ.items() if key != "LD_PRELOAD"}
    subprocess.run(words, env=environment, check=True)
    return copied


@pytest.fixture
def open_mpi_command():
    need("mpiexec.openmpi")
    if not ranks.HAS_MPI or b"ompi_mpi_comm_world" not in ranks.MPI_LIBRARY.read_bytes():
        pytest.skip("the build does not use Open MPI")
    return COMMAND


@pytest.mark.parametrize(
    ("build", "launcher"), [("open_mpi", "mpiexec.openmpi"), ("mpich", "mpiexec.mpich")]
)
def test_accumulators_of_every_type_and_operation(cli, request, build, launcher):
    run = [request.getfixturevalue(f"{build}_command"), *accumulators.prepare(cli), "--mpi"]
    ranks.run(cli, [(accumulators.PARTS, run)], launcher=launcher)
    accumulators.check(cli)


@pytest.mark.parametrize(
    ("build", "launcher", "mentions"),
    [
        ("open_mpi", "mpiexec.mpich", ["MPICH's mpiexec", "Open MPI"]),
        ("mpich", "mpiexec.openmpi", ["Open MPI's mpirun", "MPICH"]),
    ],
)
def test_the_launcher_of_another_mpi_is_refused(cli, request, build, launcher, mentions):
    need(launcher)
    cli.save(x=noise(99))
    words = cli.words("map 'x + 1' x=x.npy -o x.npy --report report.json --mpi")
    run = [request.getfixturevalue(f"{build}_command"), *words]
    with cli.unchanged():
        outcome = ranks.run(cli, [(2, run)], WRONG_COMMAND, launcher)
    assert_mentions(outcome.stderr, "2 processes", *mentions)


@pytest.mark.parametrize(
    ("variables", "status"),
    [
        ({"SLURM_NTASKS": "4", "SLURM_STEP_NUM_TASKS": "4"}, WRONG_COMMAND),
        ({"SLURM_NTASKS": "4"}, 0),
        ({"SLURM_STEP_NUM_TASKS": "4", "OMPI_COMM_WORLD_SIZE": "1"}, 0),
    ],
    ids=["srun", "batch script", "mpirun inside a step"],
)
def test_a_single_rank_under_slurm(cli, mpich_command, variables, status):
    run = [mpich_command, *cli.words("reduce sum i --count 4 --mpi")]
    cli.environment.update(variables)
    outcome = ranks.run(cli, [(1, run)], status, launcher=None)
    assert outcome.stdout == ("" if status else "6\n")
    assert ("srun started 4 processes" in outcome.stderr) == bool(status)


def test_ranks_reach_one_verdict_on_a_declaration(cli):
    x = noise(5000)
    cli.save(x=x)

    def words(first, more=""):
        line = f"x=x.npy n=5000 -D 'FIRST={first}' -o z=out.npy {more}"
        return cli.run_words(f"{cli.write('two.cl', UNLESS_ZERO)}:first,unless_zero", line)

    shared(cli, 3, words("x[i] | 1"))
    cli.assert_saved(out=x | 1)
    assert cli.reported_array("z")["access"] == "sampled"
    groups = [(3, command(cli, words("x[i] & 1")))]
    assert_fails_once(cli, groups, FINDING, "unless_zero", "position")
    # Only the second rank has a finding.
    groups = [(1, command(cli, words(first))) for first in ("x[i] | 1", "x[i] + i")]
    assert_fails_once(cli, groups, FINDING, "first", "false")


def test_two_ranks_run_a_stencil(conforming):
    grid = noise((1001, 67))
    conforming.save(grid=grid)
    shared(conforming, 2, conforming.run_words(STENCIL, stencil_line(20, "--memory 96K")))
    conforming.assert_saved(out=stencil(grid, 20))


@pytest.mark.parametrize(("count", "rows", "steps"), [(1, 50, 9), (3, 203, 1030), (4, 3, 5)])
def test_slabs_may_be_uneven_or_empty(cli, count, rows, steps):
    grid = noise((rows, 64))
    cli.save(grid=grid)
    shared(cli, count, cli.run_words(STENCIL, stencil_line(steps)))
    cli.assert_saved(out=stencil(grid, steps))
    assert len(cli.report["ranks"]) == count


@pytest.mark.parametrize(
    ("count", "rows", "halo", "wraps"), [(1, 90, 1, 1), (2, 301, 1, 1), (4, 7, 5, 1), (4, 7, 5, 0)]
)
def test_rings_layers_and_slabs_thinner_than_their_halos(cli, count, rows, halo, wraps):
    cli.save(a=noise((3, rows, 5)), tint=noise(rows))
    access = blend_access("i1", wraps)
    # The kernel's own remainder is right for halos of up to one turn.
    line = (
        f"a=a.npy tint=tint.npy layers=3 n={rows} w=5 below={halo} above={halo} keep=0 salt=@step "
        f"periodic={wraps} --access '{access}' --global w,n --local 5,1 --steps 12 --swap a,b "
        "-o b=out.npy"
    )
    assert_as_one_process(cli, count, cli.run_words(BLENDS[2], line))


@pytest.mark.parametrize(("count", "budget"), [(2, 96 * KIB), (3, 0)])
def test_random_chains_through_the_library(cli, count, budget):
    # Both runs get a chain that wraps and one that does not.
    chosen = [7 * seed + count % 2 for seed in seeds(2)]
    program = [sys.executable, "-m", ranks.__name__, cli.device.id, cli.folder, budget, *chosen]
    cli.environment = python_environment()
    assert ranks.run(cli, [(count, program)]).stdout.count("played") == count


def test_an_accumulator_counts_its_start_and_each_group_once(cli):
    x, bins = noise(10_007), noise(16, seed=1)
    cli.save(x=x, bins=bins)
    line = "x=x.npy bins=bins.npy n=x.size --steps 3 -o bins=out.npy -o bins=-"
    printed = shared(cli, 3, cli.run_words(HISTOGRAM, line)).stdout
    cli.assert_saved(out=bins + 3 * histogram(x))
    assert printed.split() == [str(count) for count in cli.load("out")]


@pytest.mark.parametrize(("name", "dtype"), [("float", np.float32), ("double", np.float64)])
def test_an_extreme_that_starts_as_nan_takes_any_ranks_number(cli, name, dtype):
    start = np.array([np.nan, np.nan, 3000, 3000, np.nan], dtype)
    cli.save(x=np.arange(8192, dtype=dtype), start=start, same=start)
    line = f"x=x.npy least=start.npy most=same.npy n=x.size -D REAL={name} -o least=- -o most=-"
    assert_as_one_process(cli, 3, cli.run_words(QUARTERS, line))


def test_bounds_that_are_looked_up(cli):
    row = np.cumsum(noise(3001, np.uint8) % 9, dtype=np.int64)
    cli.save(row=row, x=noise(row[-1]))
    line = "row=row.npy x=x.npy n=3000 --global 3000 -o y=out.npy"
    assert_as_one_process(cli, 3, cli.run_words(row_sums_of("long"), line))


def test_seams_move_to_where_groups_share_nothing(cli):
    cli.save(x=noise(3000))
    line = "x=x.npy --global 2996 --local 2 -o y=out.npy"
    assert_as_one_process(cli, 4, cli.run_words(THIRDS, line))


def test_an_array_that_is_read_anywhere_travels_in_several_messages(cli):
    x = noise(5 * MIB // 2)
    cli.save(x=x)
    source = cli.write_source("shuffle", SHUFFLE)
    line = "x=x.npy n=x.size --global n -o y=out.bin -o x=/dev/null"
    shared(cli, 2, cli.run_words(f"{source}:bump,mirror", line))
    assert_same_bits(np.fromfile(cli.folder / "out.bin", np.uint32), (x + 1)[::-1])
    assert [rank["bytes_sent"] for rank in cli.report["ranks"]] == [5 * MIB, 5 * MIB]


@pytest.mark.parametrize(
    ("count", "line"),
    [
        (2, "map 'x * y + i' x=x.npy y=float64:swapped.npy -o out.npy"),
        (3, "reduce sum 'x * 1e9f + y' x=x.npy y=fortran.npy --json"),
        (4, "reduce argmax x x=swapped.npy --lanes 1000 -o out.npy"),
        (3, "reduce var x-r x=x.npy r=row.npy --axis 1 -o out.npy"),
        (2, "map x*c x=x.npy c=column.npy -o out.npy"),
    ],
)
def test_formulas_give_the_bits_of_one_process(cli, count, line):
    x = noise((601, 1003), np.float32) * np.logspace(-20, 20, 1003, dtype=np.float32)
    cli.save(x=x, swapped=x.astype(">f4"), fortran=np.asfortranarray(x))
    cli.save(row=x[0], column=x[:, :1].copy())
    assert_as_one_process(cli, count, cli.words(line))


def test_a_count_past_31_bits(cli):
    count = 2**31 + 12_345
    words = cli.words(f"reduce sum 'i >= 2147483648' --count {count}")
    assert shared(cli, 2, words).stdout.split() == ["12345"]


def test_a_rank_reads_only_its_part_of_a_vast_file(cli):
    start, x = 2**38, noise(999)
    with (cli.folder / "sparse.bin").open("wb") as file:
        file.seek(4 * start)
        file.write(x.tobytes())
    line = f"x=sparse.bin start={start} n=999 --global n -o y=out.npy"
    shared(cli, 2, cli.run_words(excerpt_of("uint"), line))
    (cli.folder / "sparse.bin").unlink()
    cli.assert_saved(out=x)


def test_memory_and_traffic_depend_on_the_slab_and_not_on_the_whole(cli):
    rows, steps, row_bytes = 512, 16, 1024
    slab, halos = rows * row_bytes, 2 * steps * row_bytes
    busiest = {}
    for count in (3, 4):
        cli.save(grid=noise((count * rows, row_bytes // 4)).astype(">u4"))
        line = stencil_line(20 * steps, "--host-memory 1M --memory 256K --local 64,1")
        shared(cli, count, cli.run_words(STENCIL, line))
        figures = cli.report["ranks"]
        busiest[count] = figures[1]
        assert [rank["bytes_saved"] for rank in figures] == count * [slab]
        assert max(rank["peak_slab_bytes"] for rank in figures) < 2 * (slab + 4 * halos)
        assert 0 < figures[1]["bytes_sent"] <= 20 * halos
        assert 1 < figures[1]["exchanges"] <= 20
    assert busiest[3] == busiest[4]


@pytest.mark.parametrize("listed", [False, True])
def test_ranks_take_their_devices_in_turn(layered, listed):
    layered.inject(discrete=1)
    layered.environment["POCL_DEVICES"] = "pthread pthread"
    listing = json.loads(layered.call(["devices", "--json"]).stdout)["devices"]
    gpus = [each["id"] for each in listing if each["type"].lower() == "gpu"]
    if len(gpus) != 2:
        pytest.skip("PoCL's two devices must be the only GPUs")
    layered.save(grid=noise((50, 64)))
    words = layered.run_words(STENCIL, stencil_line(1))[:-2]
    gpus = gpus[::-1] if listed else gpus
    shared(layered, 3, words + listed * ["--device", ",".join(gpus)])
    assert [rank["device"] for rank in layered.report["ranks"]] == [*gpus, gpus[0]]


@pytest.mark.parametrize(
    ("line", "mentions"),
    [
        ("--access 'read x[i0], write y[*]' --global 100", ["axpy", "y[*]", "reduce"]),
        ("--no-such-option", ["--no-such-option"]),
    ],
)
def test_a_refusal_is_given_once(cli, line, mentions):
    words = cli.run_words(AXPY, f"x=zeros:100 y=zeros:100 a=1 n=100 -o y=out.npy {line}")
    assert_fails_once(cli, [(3, command(cli, words))], WRONG_COMMAND, *mentions)


@pytest.mark.parametrize(
    ("change", "status", "mentions"),
    [
        ("in=absent.npy", FAILURE, ["absent.npy", "rank 2 of 3"]),
        ("in=other.npy", WRONG_COMMAND, ["same launches"]),
    ],
)
def test_one_rank_with_other_input_stops_all(cli, change, status, mentions):
    cli.save(grid=noise((99, 64)), other=noise((90, 64)))
    words = cli.run_words(STENCIL, stencil_line(9))
    odd = [change if word == "in=grid.npy" else word for word in words]
    assert_fails_once(cli, [(2, command(cli, words)), (1, command(cli, odd))], status, *mentions)


def test_a_failing_device_stops_ranks_that_are_deep_in_a_pass(layered):
    layered.save(grid=noise((8000, 64)))
    run = command(layered, layered.run_words(STENCIL, stencil_line(100000, "--local 64,1")))
    slow, bad = (
        ["env", f"SPILLWAY_FAULTS={fault}", *run] for fault in ("kernel_ms=20", "bad_kernel=5")
    )
    assert_fails_once(layered, [(1, slow), (1, bad)], FAILURE, "stencil", "rank 1 of 2")
    assert layered.counts["kernels"] < 400


def test_a_rank_that_cannot_write_its_part_leaves_the_old_output(cli):
    cli.save(grid=noise((32 * KIB, 256)))
    run = command(cli, cli.run_words(STENCIL, stencil_line(1)))
    # The second half of the output lies past this limit.
    limited = ["prlimit", f"--fsize={24 * MIB}", *run]
    assert_fails_once(cli, [(1, run), (1, limited)], FAILURE, "out.npy", "rank 1 of 2")


def busy_ranks(parent):
    """The descendants of a process that have opened their input. MPICH puts a proxy in between."""
    found = []
    with contextlib.suppress(FileNotFoundError):
        for pid in Path(f"/proc/{parent}/task/{parent}/children").read_text().split():
            links = Path(f"/proc/{pid}/fd").iterdir()
            is_busy = any(link.readlink().name == "grid.npy" for link in links)
            found += [int(pid)] if is_busy else busy_ranks(pid)
    return found


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL], ids=["interrupt", "kill"])
def test_a_signal_to_one_rank_ends_all(cli, number):
    cli.save(grid=noise((999, 64)), out=noise(3))
    before = cli.snapshot()
    run = command(cli, cli.run_words(STENCIL, stencil_line(1000000000)))
    launcher = ranks.start(cli, [(2, run)])
    deadline = time.monotonic() + HANG_SECONDS
    while len(busy := busy_ranks(launcher.pid)) < 2 and launcher.poll() is None:
        if time.monotonic() > deadline:
            launcher.terminate()
        time.sleep(0.05)
    os.kill(busy[1], number)
    outcome = ranks.finish(launcher, None)
    assert outcome.returncode != 0
    assert number == signal.SIGKILL or outcome.stderr.count("spillway: interrupted") == 1
    assert cli.snapshot() == before


def test_without_the_mpi_library_the_command_says_what_to_install(cli, tmp_path):
    words = [copy_without_mpi(tmp_path), *cli.words("reduce sum i --count 4")]
    assert run_program(words, cli.environment).stdout == "6\n"
    refused = run_program([*words, "--mpi"], cli.environment, status=FAILURE)
    assert_mentions(refused.stderr, "built without MPI", "OpenMPI", "libopenmpi-dev")
    assert b"libmpi.so" not in COMMAND.read_bytes() + LIBRARY.read_bytes()


def test_a_plan_is_of_one_process(cli):
    cli.fails(WRONG_COMMAND, AXPY, "x=zeros:9 y=zeros:9 a=1 n=9 --mpi", "--mpi", verb="plan")


def test_indices_that_run_backwards(cli):
    line, expected = backwards.prepare_chain(cli)
    shared(cli, 3, cli.words(line))
    assert_same_bits(np.load(cli.folder / "out.npy"), expected)
