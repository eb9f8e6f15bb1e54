"""The options of `spillway run`."""

import re

import numpy as np
import pytest

from tests.support.command import FAILURE, KIB, MIB, WRONG_COMMAND, assert_mentions, listed_devices
from tests.support.kernels import (
    AXPY,
    COPY,
    GROUP_SUMS,
    STENCIL,
    copy_of,
    elementwise,
    group_sums,
    noise,
    stencil,
)

UNGUARDED_COUNT = """\
// spillway: read x[i0], reduce(+) items
kernel void count(global const uint *x, global uint *items) {
    atomic_add(items, 1u);
}
"""

TINY_COPY = "x=zeros:8 n=8"


def test_the_range_is_inferred_in_three_dimensions(conforming):
    source = """\
// spillway: read a[i2-1 ... i2][h][w], overwrite b[i2][h][w]
kernel void difference(global const uint *a, global uint *b, long w, long h, long d) {
    long x = get_global_id(0), y = get_global_id(1), z = get_global_id(2);
    long at = (z * h + y) * w + x;
    if (x < w && y < h && z < d)
        b[at] = z ? a[at] - a[at - w * h] : a[at];
}
"""
    a = noise((101, 7, 11))
    line = "w=a.shape2 h=a.shape1 d=a.shape0 --memory 24K"
    conforming.gives(source, line, {"a": a}, b=np.diff(a, axis=0, prepend=np.uint32(0)))


def test_the_files_shape_does_not_change_the_meaning(cli):
    grid, shape = noise((40, 30)), (12, 100)
    cli.gives(STENCIL, "w=30 h=40", {"in": grid.reshape(shape)}, out=stencil(grid).reshape(shape))


@pytest.mark.parametrize(
    ("index", "access", "y_items"),
    [
        ("get_global_id(0)", "read x[i0], write y[i0]", 9),
        ("get_global_id(0) % 8", "read x[*], write y[*]", 9),
        ("get_global_id(0)", "read x[2*i0 ... 2*i0+1], write y[2*i0 ... 2*i0+1]", 9),
        ("get_global_id(0) + get_global_id(1)", "read x[i0], write y[i0]", 8),
    ],
    ids=["lengths disagree", "nothing is cut", "no plain index", "a further dimension"],
)
def test_a_range_that_cannot_be_inferred_is_asked_for(cli, index, access, y_items):
    source = f"""\
// spillway: {access}
kernel void add(global const uint *x, global uint *y) {{
    y[{index}] += x[{index}];
}}
"""
    cli.fails(WRONG_COMMAND, source, f"x=zeros:8 y=zeros:{y_items}", "--global")


@pytest.mark.parametrize(
    "access",
    ["read x[i0], write y[i0]", "read x[*], write y[*]", "read x[2*i0 ... 2*i0+1], write y[i0]"],
)
def test_a_guard_gives_the_range_that_a_declaration_does_not(cli, access):
    x, y = noise(8), noise(9, seed=1)
    cli.gives(AXPY, f"a=1 n=8 --access '{access}'", {"x": x, "y": y}, y=y + np.pad(x, (0, 1)))


def test_a_smaller_range_leaves_the_rest_alone(cli):
    x, y = noise(10_000), noise(10_000, seed=1)
    line = "a=1 n=x.size --global x.size/2+3 --memory 16K"
    cli.gives(AXPY, line, {"x": x, "y": y}, y=y + np.pad(x[:5003], (0, 4997)))


def test_a_kernel_with_barriers_needs_a_group_size(conforming):
    line = "x=zeros:256 sums=zeros:256 n=256 --global n"
    conforming.fails(WRONG_COMMAND, GROUP_SUMS, line, "--local")


def test_a_kernel_may_fix_its_group_size(cli):
    source = GROUP_SUMS.replace("kernel", "kernel __attribute__((reqd_work_group_size(32, 1, 1)))")
    x = noise(3200)
    cli.gives(source, "n=x.size", {"x": x}, sums=group_sums(x, 32))
    cli.fails(WRONG_COMMAND, source, "x=x.npy n=x.size --local 64", 32)


def test_a_group_larger_than_the_device_takes_is_refused(conforming):
    conforming.fails(WRONG_COMMAND, COPY, "x=zeros:65536 n=65536 --local 65536", 65536)


def test_only_cuda_runs_items_outside_a_prime_range(conforming):
    conforming.run(UNGUARDED_COUNT, "x=zeros:10007 items=zeros:1 --memory 16K -o items=items.npy")
    (items,) = conforming.load("items")
    if conforming.device.language == "cuda":
        assert 10007 < items < 10007 + 256
    else:
        assert items == 10007


def test_pad_rounds_the_range_up_to_whole_groups(conforming):
    line = "x=zeros:10007 items=zeros:1 --local 64 --pad --memory 16K"
    conforming.gives(UNGUARDED_COUNT, line, {}, items=np.uint32([10048]))


def test_opencl_groups_with_barriers_must_divide_the_range(cli):
    cli.fails(WRONG_COMMAND, GROUP_SUMS, "x=zeros:1000 n=1000 --local 64", "--pad")


@pytest.mark.parametrize("steps", [1, 2, 37])
def test_arrays_trade_places_between_steps(conforming, steps):
    grid = noise((400, 64))
    conforming.run_stencil(grid, steps, "--memory 64K -o in=before.npy")
    conforming.assert_saved(before=stencil(grid, steps - 1))
    assert conforming.report["launches"] == steps


def test_swaps_can_be_repeated(cli):
    source = """\
// spillway: read a[i0], read b[i0], overwrite next_a[i0], overwrite next_b[i0]
kernel void pairs(global const uint *a, global const uint *b, global uint *next_a,
                  global uint *next_b) {
    size_t i = get_global_id(0);
    next_a[i] = b[i];
    next_b[i] = a[i] + b[i];
}
"""
    a, b = noise(9001), noise(9001, seed=1)
    line = "--steps 2*3 --swap a,next_a --swap b,next_b --memory 32K"
    cli.gives(source, line, {"a": a, "b": b}, next_b=8 * a + 13 * b)


@pytest.mark.parametrize("flags", ["-D FACTOR=3 -I headers", "-DFACTOR=3 -Iheaders"])
def test_compiler_flags_reach_the_kernel_and_its_declaration(conforming, flags):
    source = '#include "offset.h"\n' + elementwise(
        "pick(global const uint *x, global uint *y, long n)",
        "read x[FACTOR*i0 ... FACTOR*i0+FACTOR-1], overwrite y[i0]",
        "y[i] = x[FACTOR * i + FACTOR - 1] + OFFSET;",
    )
    conforming.write("headers/offset.h", "#define OFFSET 11\n")
    x = noise(30_000)
    conforming.gives(source, f"n=10000 --global n {flags} --memory 32K", {"x": x}, y=x[2::3] + 11)


def test_a_parameters_type_may_come_from_a_macro_or_a_typedef(conforming):
    x, source = noise(1000, np.int16), copy_of("element", "typedef ELEMENT element;")
    conforming.gives(source, "n=x.size -D ELEMENT=short", {"x": x}, y=x)


def test_access_wins_over_the_comment(cli):
    cli.run(COPY, f"{TINY_COPY} --access 'read x[*], write y[i0]' y=zeros:8 -o y=y.npy")
    assert cli.load("y").size == 8
    broken = COPY.replace("read x[i0]", "reed x[i0")
    cli.run(broken, f"{TINY_COPY} --access 'read x[i0], overwrite y[i0]' -o y=z.npy")
    assert cli.load("z").size == 8


@pytest.mark.parametrize(
    "comment",
    [
        "/* spillway: read x[i0], overwrite y[i0] */",
        "// spillway: read x[i0],\n//     overwrite y[i0]",
        "/* spillway: read x[i0],\n * overwrite y[i0]\n */",
        "// Copies.\n// spillway: read x[(2*i0+1)/2], overwrite y[ i0 ... i0 ]",
        "// spillway: read x[i0], overwrite y[i0]\n// Copies x[i] to y[i].",
    ],
    ids=["block", "two lines", "starred block", "after prose", "before prose"],
)
def test_a_declaration_may_be_any_comment(cli, comment):
    x = noise(20_000, np.int32)
    source = COPY.replace("// spillway: read x[i0], overwrite y[i0]", comment)
    cli.gives(source, "n=x.size --global n --memory 16K", {"x": x}, y=x)
    assert cli.reported_array("x")["place"] == "streamed"


@pytest.mark.parametrize("clause", ["raed x[n]", "Read x[i0+1]"])
def test_a_misspelt_clause_is_not_taken_for_prose(cli, clause):
    source = COPY.replace("overwrite y[i0]", f"overwrite y[i0]\n// {clause}")
    cli.fails(FAILURE, source, TINY_COPY, clause)


@pytest.mark.parametrize(
    ("size", "expected"),
    [
        ("100000", 100_000),
        ("64K", 64 * KIB),
        ("64KiB", 64 * KIB),
        ("64KB", 64_000),
        ("3M", 3 * MIB),
        ("3MiB", 3 * MIB),
        ("3MB", 3_000_000),
        ("1.5M", 3 * MIB // 2),
        ("3*64K", 192 * KIB),
    ],
)
def test_sizes_take_units(cli, size, expected):
    cli.run(COPY, f"{TINY_COPY} --memory {size} -o y=y.npy")
    assert cli.report["budget_bytes"] == expected


@pytest.mark.parametrize(
    "option",
    [
        "--memory lots",
        "--memory 0",
        "--memory -5M",
        "--memory 99999999999T",
        "--host-memory 5Q",
        "--global 1,2,3,4",
        "--global -8",
        "--local 0",
        "--local 2 --local 4",
        "--local other:2",
        "--pad=yes",
        "--steps -1",
        "--steps 0",
        "--steps many",
        "--swap x",
        "--swap x,x",
        "--swap x,n --steps 2",
        "--swap x,nothing --steps 2",
        "--device tpu",
        "--memroy 1M",
        "-o y",
        "-o x=out.npy -o y=./out.npy",
        "-o nothing=out.npy",
        "-o n=out.npy",
    ],
)
def test_a_wrong_option_is_a_wrong_command_line(cli, option):
    cli.fails(WRONG_COMMAND, COPY, f"{TINY_COPY} {option}")


def test_quiet_leaves_only_the_results(cli):
    outcome = cli.run(COPY, "x=zeros:1 n=1 --quiet --memory=1M -o y=-")
    assert (outcome.stdout, outcome.stderr) == ("0\n", "")


def test_other_flags_reach_the_compiler(cli):
    source = copy_of("int", "#ifndef __FAST_RELAXED_MATH__\n#error strict\n#endif")
    cli.fails(FAILURE, source, TINY_COPY, "strict")
    cli.run(source, f"{TINY_COPY} --compiler-flags '-w -cl-fast-relaxed-math'")


def test_the_version_is_printed(cli):
    assert re.fullmatch(r"spillway \d+\.\d+\.\d+\n", cli.call(["--version"]).stdout)


def test_an_option_without_its_value_is_named(cli):
    cli.refuses(WRONG_COMMAND, [*cli.run_words(COPY, TINY_COPY), "--memory"], "--memory")


@pytest.mark.parametrize("words", [[], ["fly"], ["run"]], ids=str)
def test_an_incomplete_command_gets_help_on_standard_error(cli, words):
    cli.refuses(WRONG_COMMAND, words)


def test_help_names_the_options(cli):
    options = "--device --memory --host-memory --global --local --pad --steps --swap --shared"
    help_text = cli.call(["run", "--help"]).stdout
    assert_mentions(help_text, *options.split(), "--access", "--report", "--trace", "-D", "-I")


def test_a_device_is_chosen_by_kind(conforming):
    kind = conforming.device.facts["type"].lower()
    by_id = {device.id: device for device in listed_devices()}
    conforming.run(COPY, f"{TINY_COPY} --device {kind} -o y=y.npy")
    chosen = by_id[conforming.report["device"]]
    assert (chosen.language, chosen.facts["type"].lower()) == (conforming.device.language, kind)


@pytest.mark.parametrize("choice", ["all", "gpu,cpu"])
def test_several_devices_may_be_offered(cli, choice):
    cli.run(COPY, f"{TINY_COPY} --device {choice} -o y=y.npy")
    assert cli.report["device"].startswith("opencl:")


def test_the_default_device_is_a_gpu_or_else_the_cpu_with_a_note(cli):
    words = cli.run_words(COPY, f"{TINY_COPY} -o y=y.npy --report {cli.report_path}")[:-2]
    outcome = cli.call(words)
    opencl = [device for device in listed_devices() if device.language == "opencl"]
    gpus = [device.id for device in opencl if device.facts["type"].lower() == "gpu"]
    if gpus:
        assert cli.report["device"] in gpus
    else:
        assert_mentions(outcome.stderr, "GPU", "CPU")


def test_an_absent_device_is_named(cli):
    cli.fails(FAILURE, COPY, f"{TINY_COPY} --device opencl:99", "opencl:99")
