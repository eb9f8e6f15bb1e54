"""Mistakes get a message that names the cause, and leave existing files as they were."""

import re

import numpy as np
import pytest

from tests.support.command import FAILURE, KIB, WRONG_COMMAND, least_budget
from tests.support.kernels import (
    AXPY,
    COPY,
    LOOKUP,
    STENCIL,
    copy_of,
    noise,
    reversal,
    stencil_line,
)

NARROW = """\
// spillway: read x[i0], reduce(max) most
kernel void narrow(global const uchar *x, global int *most) {
    // The index overflows on large arrays.
    int i = get_global_id(0);
    atomic_max(most, (int)x[i]);
}
"""


@pytest.fixture(autouse=True)
def existing_output(request):
    """`fails` compares the folder before and after, so give each run something to spoil."""
    for name in {"cli", "conforming"} & set(request.fixturenames):
        request.getfixturevalue(name).save(out=np.arange(5))


WRONG_ARGUMENTS = {
    "misspelt": ("keys=zeros:8 tabel=zeros:8 size=8 n=8", "tabel", "table"),
    "missing array": ("keys=zeros:8 size=8 n=8", "table"),
    "missing scalar": ("keys=zeros:8 table=zeros:8 n=8", "size"),
    "bound twice": ("keys=zeros:8 table=zeros:8 size=8 n=8 size=4", "size"),
    "number for an array": ("keys=zeros:8 table=3 size=8 n=8", "table"),
    "array for a number": ("keys=zeros:8 table=zeros:8 size=zeros:8 n=8", "size"),
    "local memory for an array": ("keys=zeros:8 table=local:8 size=8 n=8", "table"),
    "wrong type": ("keys=zeros:8 table=out.npy size=8 n=8", "table", "int64"),
    "by position": ("keys=zeros:8 table=zeros:8 size=8 n=8 out.npy", "out.npy"),
    "too short": ("keys=zeros:77 table=zeros:8 size=8 n=99 --global 99", "keys", 77, 99),
}


@pytest.mark.parametrize("mistake", WRONG_ARGUMENTS)
def test_a_wrong_argument_is_named(cli, mistake):
    bindings, *mentions = WRONG_ARGUMENTS[mistake]
    cli.fails(WRONG_COMMAND, LOOKUP, f"{bindings} -o found=out.npy", *mentions)


def assert_points_at(message, culprit):
    """A caret stands under the culprit, in a quoted line."""
    lines = message.splitlines()
    (caret,) = (number for number, line in enumerate(lines) if re.fullmatch(r"[\s|]*\^~*", line))
    assert lines[caret - 1][lines[caret].index("^") :].startswith(culprit), message


@pytest.mark.parametrize(
    ("declaration", "culprit"),
    [
        ("reed x[i0], write y[i0]", "reed"),
        ("read z[i0], write y[i0]", "z["),
        ("read x[i0 + ], write y[i0]", "], write"),
        ("read x[i0 + k], write y[i0]", "k]"),
        ("read x[i3], write y[i0]", "i3"),
        ("read x[i0], write y[i0+i1]", "i1"),
        ("read x[i0], reduce(*) y", "*)"),
        ("read x[i0], read n[i0]", "n["),
        ("read x[i0] $", "$"),
    ],
)
def test_a_bad_access_option_points_at_the_column(cli, declaration, culprit):
    line = f"x=zeros:8 y=zeros:8 a=1 n=8 --access '{declaration}' -o y=out.npy"
    assert_points_at(cli.fails(WRONG_COMMAND, AXPY, line), culprit)


def test_a_bad_comment_gives_line_and_column(conforming):
    name = conforming.write_source("bad", "\n\n" + AXPY.replace("write y", "wirte y"))
    message = conforming.fails(FAILURE, name, "x=zeros:8 a=1 n=8 -o y=out.npy", f"{name}:3:26")
    assert_points_at(message, "wirte")


@pytest.mark.parametrize(
    "bound", ["(14-i0)/2", "(i0-3)*(i0-3)", "i0/(n-8)", "i0*4611686018427387904"]
)
def test_a_bound_that_decreases_unevenly_or_cannot_be_computed_is_refused(cli, bound):
    access = f"--access 'read x[{bound}], write y[i0]'"
    cli.fails(WRONG_COMMAND, AXPY, f"x=zeros:8 a=1 n=8 --global 8 {access} -o y=out.npy", "x")


def test_a_compile_error_has_the_users_line_number(conforming):
    name = conforming.write_source("broken", AXPY.replace("a * x[i]", "a * undeclared"))
    message = conforming.fails(FAILURE, name, "x=zeros:8 a=1 n=8 -o y=out.npy", "undeclared")
    assert re.search(rf"{re.escape(name)}[:(]5\b", message), message


def test_a_missing_or_empty_source_is_named(cli):
    cli.fails(FAILURE, "absent.cl", "", "absent.cl")
    cli.fails(FAILURE, cli.write_source("empty", "int helper(void);"), "", "empty.cl")


def test_too_much_local_memory_gives_both_sizes(conforming):
    language, has = conforming.device.language, conforming.device.facts["local_bytes"]
    room = f"--shared {8 * has}" if language == "cuda" else f"tmp=local:{2 * has}"
    line = f"x=zeros:64 {room} --local 64 -o x=out.npy"
    message = conforming.fails(WRONG_COMMAND, reversal(language), line)
    assert re.search("local memory|shared memory", message), message
    assert len(re.findall(r"\d[\d.,]* ?(?:[KM]iB|bytes|B)\b", message)) >= 2, message


@pytest.mark.parametrize("steps", [1, 9])
def test_a_budget_too_small_gives_the_least_that_works(conforming, steps):
    grid = noise((60, 500))
    conforming.save(grid=grid)
    line = stencil_line(steps, "--local 4,2 --memory")
    least = least_budget(conforming.fails(FAILURE, STENCIL, f"{line} 100"))
    assert least < 40 * KIB
    conforming.fails(FAILURE, STENCIL, f"{line} {least - 1}", f"--memory {least}")
    conforming.run_stencil(grid, steps, f"--local 4,2 --memory {least}")
    assert conforming.report["peak_device_bytes"] <= least


def test_narrow_indices_are_refused_past_two_to_the_31(conforming):
    name = conforming.write_source("narrow", NARROW)
    line = f"x=zeros:{2**31 + 4096} most=zeros:1 --memory 64M -o most=out.npy"
    message = conforming.fails((FAILURE, WRONG_COMMAND), name, line, "extent")
    assert re.search(rf"{re.escape(name)}:4\b|line 4\b", message), message
    conforming.gives(name, "x=zeros:4096 most=zeros:1 --local 64", {}, most=np.int32([0]))


def test_writes_that_tiles_would_share_make_the_array_whole_with_a_note(conforming):
    x = noise(20_000, np.int32)
    line = "y=zeros:x.size n=x.size --global n --memory 120K"
    line += " --access 'read x[i0], write y[i0 ... i0+1]'"
    assert "[*]" in conforming.gives(COPY, line, {"x": x}, y=x).stderr
    assert conforming.reported_array("y")["place"] in ("device", "host")


def test_a_kernel_that_faults_is_reported(conforming):
    source = """\
// spillway: write y[i0]
kernel void stray(global uint *y, long far) {
    y[get_global_id(0) + far] = 1;
}
"""
    # On a CPU the fault is a signal, which does not tell which launch was running.
    culprit = "stray" if conforming.device.facts["type"] == "gpu" else "kernel"
    line = f"y=zeros:4096 far={2**44} -o y=out.npy --trace trace.json"
    conforming.fails(FAILURE, source, line, culprit)


def test_triples_are_not_taken_for_vectors_of_four(cli):
    cli.save(x=noise((8, 3), np.float32))
    cli.fails(WRONG_COMMAND, copy_of("float3"), "x=x.npy n=6", "x", "vload3")


def test_a_whole_array_in_host_memory_counts_against_the_host_budget(cli):
    line = "keys=zeros:8 table=zeros:8000000 size=8 n=8 --memory 1M --host-memory 8M"
    cli.fails(FAILURE, LOOKUP, line, "table")


@pytest.mark.parametrize("group", ["--local 256", ""])
def test_a_range_rounded_past_the_arrays_names_a_range_that_works(conforming, group):
    conforming.save(x=noise(1000, np.int32))
    line = f"x=x.npy y=zeros:1010 n=1000 -o y=out.npy {group} --global"
    message = conforming.fails(WRONG_COMMAND, COPY, f"{line} 1024", "x", "too short")
    advice = re.search(r"lower --global to (\d+) in dimension 0 and give (\S+)", message)
    conforming.run(COPY, f"{line} {advice[1]} {advice[2]}")
    conforming.assert_saved(out=np.pad(noise(1000, np.int32), (0, 10)))
