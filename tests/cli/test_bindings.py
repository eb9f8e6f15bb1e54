"""Every kind of value that the command line binds to a parameter."""

import re

import numpy as np
import pytest

from tests.support.command import WRONG_COMMAND
from tests.support.kernels import (
    AXPY,
    COPY,
    GROUP_SUMS,
    HISTOGRAM,
    assert_same_bits,
    copy_of,
    elementwise,
    group_sums,
    histogram,
    noise,
    reversal,
)

SCALARS = """\
kernel void scalars(global long *whole, global float *real, char c, uchar uc, short s, int i,
                    uint ui, long l, ulong ul, float f) {
    if (get_global_id(0) > 0)
        return;
    whole[0] = c, whole[1] = uc, whole[2] = s, whole[3] = i, whole[4] = ui, whole[5] = l;
    whole[6] = ul;
    real[0] = f;
}
"""
SCALAR_VALUES = {"c": 0, "uc": 0, "s": 0, "i": 0, "ui": 0, "l": 0, "ul": 0, "f": 0}

TWO_KERNELS = elementwise(
    "scale(global const uint *x, global uint *middle, uint a, long n)",
    "read x[i0], overwrite middle[i0]",
    "middle[i] = a * x[i];",
) + elementwise(
    "shift(global const uint *middle, global uint *y, uint a, long n)",
    "read middle[i0], write y[i0]",
    "y[i] += middle[i] + a;",
)


def scalar_line(**values):
    bindings = " ".join(f"'{name}={value}'" for name, value in {**SCALAR_VALUES, **values}.items())
    return f"whole=zeros:7 real=zeros:1 {bindings} --global 1 -o whole=whole.npy -o real=real.npy"


def printed_numbers(text):
    return re.findall(r"-?\d+\.?\d*(?:e[-+]?\d+)?", text)


def test_arguments_bind_by_name_in_any_order(conforming):
    x, y = noise(100_003), noise(100_003, seed=1)
    conforming.save(x=x, y=y)
    conforming.gives(AXPY, "n=x.size y=y.npy --memory 64K a=3 x=x.npy", {}, y=y + 3 * x)
    assert conforming.report["tiles"] > 1


def test_scalars_arrive_at_the_limits_of_their_types(conforming):
    limits = {"c": -128, "uc": 255, "s": -32768, "i": -(2**31), "ui": 2**32 - 1, "l": 2**63 - 1}
    conforming.run(SCALARS, scalar_line(**limits, ul=2**64 - 1, f="-2.5e-3"))
    assert conforming.load("whole").tolist() == [*limits.values(), -1]
    conforming.assert_saved(real=np.float32([-2.5e-3]))


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("c", 128),
        ("uc", -1),
        ("s", 40_000),
        ("i", 2**31),
        ("i", 2.5),
        ("ui", -1),
        ("l", 2**63),
        ("ul", 2**64),
        ("f", 1e39),
        ("f", "1/2"),
        ("i", "1,2"),
        ("i", "1/0"),
        ("i", "nothing.size"),
        ("i", "whole.shape1"),
        ("i", ""),
        ("l", "4611686018427387904*4"),
    ],
)
def test_a_scalar_that_does_not_fit_is_refused(cli, name, value):
    cli.fails(WRONG_COMMAND, SCALARS, scalar_line(**{name: value}), name)


def test_scalars_take_integer_expressions(cli):
    line = scalar_line(c="-7/2", uc="(1+2)*whole.size", s="uc-whole.shape0", f="2*3")
    cli.run(SCALARS, line)
    assert cli.load("whole")[:3].tolist() == [-4, 21, 14]
    assert cli.load("real").tolist() == [6]


def test_scalars_that_depend_on_each_other_are_refused(cli):
    cli.fails(WRONG_COMMAND, SCALARS, scalar_line(i="l+1", l="i+1"))


VECTORS = """\
kernel void vectors(global float *y, float3 three, short2 two, float4 four) {
    y[0] = three.x, y[1] = three.y, y[2] = three.z, y[3] = two.x, y[4] = two.y;
    y[5] = four.x, y[6] = four.w;
}
"""


def test_a_vector_takes_each_component_or_one_for_all(conforming):
    line = "y=zeros:7 three=0.5,-2,y.size two=-3,2*2 four=9 --global 1 --local 1"
    conforming.gives(VECTORS, line, {}, y=np.float32([0.5, -2, 7, -3, 4, 9, 9]))


@pytest.mark.parametrize(
    ("wrong", "others"),
    [
        ("three=1,2,3,4", "two=0 four=0"),
        ("two=1,40000", "three=0 four=0"),
        ("four=1,2,3", "three=0 two=0"),
    ],
)
def test_a_vector_that_does_not_fit_is_refused(cli, wrong, others):
    cli.fails(WRONG_COMMAND, VECTORS, f"y=zeros:7 {wrong} {others} --global 1", wrong.split("=")[0])


def test_a_struct_comes_from_a_file(conforming):
    source = """\
typedef struct { int scale; int offset; } line;
// spillway: write y[i0]
kernel void apply(global int *y, line by) {
    y[get_global_id(0)] = by.scale * y[get_global_id(0)] + by.offset;
}
"""
    conforming.save(by=np.array((3, 5), [("scale", "i4"), ("offset", "i4")]), short=np.int32(1))
    conforming.gives(source, "y=zeros:1 by=by.npy --local 1 --steps 2", {}, y=np.int32([20]))
    conforming.fails(WRONG_COMMAND, source, "y=zeros:1 by=short.npy", "by", 4, 8)
    conforming.fails(WRONG_COMMAND, source, "y=zeros:1 by=3", "by", "struct")


def test_size_counts_scalars_and_count_counts_elements(conforming):
    source = """\
// spillway: read x[i0], reduce(max) seen
kernel void measure(global const float4 *x, global int *seen, int size, int count) {
    atomic_max(&seen[0], size);
    atomic_max(&seen[1], count);
}
"""
    x, line = noise((25, 4), np.float32), "seen=zeros:2 size=x.size count=x.count"
    conforming.gives(source, line, {"x": x}, seen=np.int32([100, 25]))


def test_step_counts_from_zero(cli):
    x = noise(20_000)
    line = "a=@step*@step n=x.size --steps 5 --memory 32K"
    cli.gives(AXPY, line, {"x": x}, y=x * (0 + 1 + 4 + 9 + 16))


def test_zeros_take_a_shape_and_the_parameters_type(cli):
    x = noise(600)
    cli.gives(AXPY, "y=zeros:20,x.size/20 a=1 n=x.size", {"x": x}, y=x.reshape(20, 30))


def test_zeros_count_vectors(cli):
    cli.gives(copy_of("float4"), "x=zeros:8 n=x.count", {}, x=np.zeros((8, 4), np.float32))


@pytest.mark.parametrize(
    "value", ["zeros:", "zeros:-1", "zeros:2.5", "zeros:y.size", "zeros:4294967296,4294967296"]
)
def test_impossible_zeros_are_refused(cli, value):
    cli.fails(WRONG_COMMAND, AXPY, f"x=zeros:4 y={value} a=1 n=4", "y")


def test_two_parameters_share_one_array(conforming):
    x = noise(50_000)
    conforming.save(x=x)
    conforming.gives(AXPY, "x=@y y=x.npy a=2 n=y.size --memory 32K", {}, x=3 * x)
    assert conforming.report["bytes_to_device"] == x.nbytes


def test_one_file_bound_twice_is_two_arrays(cli):
    x = noise(1000)
    cli.gives(AXPY, "y=x.npy a=1 n=x.size --steps 3", {"x": x}, y=4 * x)


@pytest.mark.parametrize("bindings", ["x=@nothing y=zeros:4", "x=@y y=@x", "x=@a y=zeros:4"])
def test_an_alias_needs_an_array(cli, bindings):
    cli.fails(WRONG_COMMAND, AXPY, f"{bindings} a=1 n=4")


def test_an_unbound_output_is_shaped_like_an_input(conforming):
    conforming.run_stencil(noise((97, 53)), options="--memory 24K")


def test_an_unbound_output_is_as_large_as_its_declaration(conforming):
    x, line = noise(6400), "n=x.size --local 64 --memory 12K"
    conforming.gives(GROUP_SUMS, line, {"x": x}, sums=group_sums(x, 64))


def test_an_unbound_output_has_no_size_to_measure(cli):
    cli.fails(WRONG_COMMAND, COPY, "x=zeros:8 n=y.size", "n", "y=zeros:LENGTH")


def test_an_accumulator_must_be_bound(cli):
    cli.fails(WRONG_COMMAND, HISTOGRAM, "x=zeros:8 n=8 -o bins=-", "bins")


def test_local_memory_is_sized_by_the_launch(conforming):
    x, language = noise(64 * 300), conforming.device.language
    room = "--shared 256" if language == "cuda" else "tmp=local:8*8"
    expected = x.reshape(-1, 64)[:, ::-1].ravel()
    conforming.gives(reversal(language), f"{room} --local 64 --memory 16K", {"x": x}, x=expected)


def test_a_dash_prints_the_values(cli):
    x = noise(5000)
    outcome = cli.run(HISTOGRAM, "bins=zeros:16 n=x.size -o bins=-", x=x)
    assert [int(word) for word in printed_numbers(outcome.stdout)] == histogram(x).tolist()


def test_printed_floats_read_back_exactly(cli):
    x = noise((3, 5), np.float32) * np.float32([1, 1e-20, 1e20, 100, 0.01])
    outcome = cli.run(copy_of("float"), "n=x.size -o y=-", x=x)
    assert_same_bits(np.float32([float(w) for w in printed_numbers(outcome.stdout)]), x.ravel())


@pytest.mark.parametrize(
    ("c_type", "x"),
    [
        ("char", np.int8([[-128, 127], [0, -1]])),
        ("ulong", np.uint64([2**64 - 1, 0])),
        ("half", np.arange(2**16, dtype=np.uint16).view(np.float16)),
        ("float", np.complex64([1.5 - 2j, -1e-30 + 0.1j])),
    ],
    ids=["int8", "uint64", "every float16", "complex64"],
)
def test_numpy_reads_what_is_printed(cli, c_type, x):
    source = f"kernel void nothing(global const {c_type} *x) {{\n}}\n"
    outcome = cli.run(source, "--global 1 -o x=-", x=x)
    np.testing.assert_array_equal(np.loadtxt(outcome.stdout.splitlines(), x.dtype), x)


def test_several_printed_arrays_get_headings(cli):
    outcome = cli.run(COPY, "x=zeros:1 n=1 -o x=- -o y=-")
    assert outcome.stdout == "# x\n0\n# y\n0\n"


def test_inputs_can_be_saved_and_one_array_twice(cli):
    x = noise(100, np.int32)
    cli.run(COPY, "n=x.size -o x=same.npy -o y=first.npy -o y=second.npy", x=x)
    cli.assert_saved(same=x, first=x, second=x)


def test_kernels_run_in_order_and_share_arguments(conforming):
    x = noise(40_000)
    kernels = conforming.write_source("two", TWO_KERNELS) + ":scale,shift"
    conforming.gives(kernels, "a=5 shift.a=7 n=x.size --memory 64K", {"x": x}, y=5 * x + 7)
    assert conforming.report["launches"] == 2
    assert conforming.report["bytes_from_device"] == x.nbytes


def test_an_option_can_apply_to_one_kernel(cli):
    x = noise(1000)
    kernels = cli.write_source("two", TWO_KERNELS) + ":scale,shift"
    line = "y=zeros:1000 a=5 n=x.size --global shift:600 --local shift:20"
    line += " --access 'shift:read middle[*], write y[i0]'"
    cli.gives(kernels, line, {"x": x}, y=np.pad(5 * x[:600] + 5, (0, 400)))


def test_a_file_of_several_kernels_needs_a_name(cli):
    name = cli.write_source("two", TWO_KERNELS)
    cli.fails(WRONG_COMMAND, name, "x=zeros:4 a=1 n=4", "scale", "shift")
    cli.fails(WRONG_COMMAND, f"{name}:scael", "x=zeros:4 a=1 n=4", "scael", "scale")
    cli.fails(WRONG_COMMAND, f"{name}:scale", "x=zeros:4 a=1 n=4 other.a=2", "other")
