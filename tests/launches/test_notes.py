"""Launches that are legal but probably mistaken get a note, and true ones get none."""

import logging

import numpy as np
import pytest

from spillway import Context, Grid
from tests.support import c_api
from tests.support.command import KIB
from tests.support.kernels import STENCIL, noise, stencil_line
from tests.support.package import context_fixture

ROWS, REPEATS = "the declared row is not the array's", "the steps repeat the same work"

IDLE = "kernel void idle(global const {} *a, int w, int h) {{}}"
ONE_STATEMENT = """\
kernel void one(global const uint *a, global uint *b, int step) {{
    size_t i = get_global_id(0);
    {}
}}
"""

context = context_fixture()


def count_notes(context, caplog, words):
    context.finish()
    return sum(words in note for note in caplog.messages)


@pytest.mark.parametrize(
    ("element", "shape", "access", "w", "h", "noted"),
    [
        ("float", (10, 12), "a[i1][w]", 10, 12, True),
        ("float", (10, 20), "a[i1][w]", 10, 20, True),
        ("float", (20, 10), "a[i0][w]", 20, 10, True),
        ("float", (10, 12), "a[i1][w]", 11, 10, True),
        ("float", (5, 10, 12), "a[i2][h][w]", 10, 12, True),
        ("float", (10, 12), "extent w, read a[h][i0]", 10, 12, True),
        ("float4", (10, 12, 4), "a[i1][w]", 10, 12, True),
        ("float", (10, 12), "a[i1][w]", 12, 10, False),
        ("float", (120,), "a[i1][w]", 10, 12, False),
        ("float", (10, 12), "a[i0]", 1, 1, False),
        ("float", (10, 12), "a[i0][w]", 8, 1, False),
        ("float", (10, 12), "a[i1][2*w]", 12, 10, False),
        ("float", (10, 12, 3), "a[i1][3*w]", 12, 10, False),
        ("float", (10, 36), "a[i1][w][3]", 12, 10, False),
        ("float", (5, 10, 12), "a[i2][h][w]", 12, 10, False),
        ("float", (5, 120), "a[i2][h][w]", 12, 10, False),
        ("float", (10, 12), "extent w, read a[h][i0]", 12, 10, False),
        ("float4", (10, 12, 4), "a[i1][w]", 12, 10, False),
        ("float4", (10, 40), "a[i1][w]", 10, 10, False),
    ],
)
def test_a_row_that_the_shape_contradicts(context, caplog, element, shape, access, w, h, noted):
    access = access if "extent" in access else f"read {access}"
    kernel = context.kernel("idle.cl", source=IDLE.format(element), access=access)
    a = context.zeros(shape, np.float32)
    for _ in range(2):
        kernel(Grid((1, 1, 1)), a=a, w=w, h=h)
    assert count_notes(context, caplog, ROWS) == noted


@pytest.mark.parametrize(
    ("statement", "mode", "variation", "noted"),
    [
        ("b[i] = a[i] + step;", "overwrite", None, True),
        ("b[i] = a[i] + step;", "write", None, True),
        ("b[i] = a[i] + step;", "overwrite", "step", False),
        ("b[i] = a[i] + step;", "overwrite", "swap", False),
        ("b[i] = a[i] + step;", "overwrite", "alias", False),
        ("b[i] = a[i] + step;", "overwrite", "host", False),
        ("b[i] = a[i] + step;", "overwrite", "other kernel", False),
        ("b[i] += a[i];", "write", None, False),
        ("if (b[i] == 0) b[i] = a[i];", "write", None, False),
    ],
)
def test_steps_that_repeat_the_same_work(context, caplog, statement, mode, variation, noted):
    source, access = ONE_STATEMENT.format(statement), f"read a[i0], {mode} b[i0]"
    kernel, other = (context.kernel("one.cl", source=source, access=access) for _ in range(2))
    a, b = context.array(noise(64)), context.zeros(64, np.uint32)
    for step in range(4):
        kernel(a=a, b=a if variation == "alias" else b, step=step * (variation == "step"))
        if variation == "swap":
            a, b = b, a
        if variation == "host":
            c_api.overwrite(a, step)
        if variation == "other kernel":
            other(a=b, b=a, step=1)
    assert count_notes(context, caplog, REPEATS) == noted


def test_the_command_names_the_swap_that_is_missing(cli):
    assert "note" not in cli.run_stencil(noise((10, 12)), 3).stderr
    assert REPEATS in (message := cli.run(STENCIL, stencil_line(options="--steps 3")).stderr)
    assert "give --swap in,out\n" in message
    assert ROWS in cli.run(STENCIL, "in=grid.npy w=in.shape0 h=in.shape1 -o out=out.npy").stderr


def test_python_logs_both_notes(opencl_device, caplog):
    grid = noise((10, 12))
    with Context(opencl_device.id) as context, caplog.at_level(logging.INFO, "spillway"):
        kernel = context.kernel("stencil.cl", source=STENCIL)
        context.run([kernel.bind(in_=grid, out=np.zeros_like(grid), w=10, h=12)] * 3)
    assert ROWS in caplog.text
    assert REPEATS in caplog.text
    assert "--" not in caplog.text


ENDS = "ends a pass over the data, because "
PAIR = """\
kernel void produce(global uint *a, global uint *b, long n) {
    b[get_global_id(0)] = 1;
}
kernel void consume(global uint *a, global uint *b, long n) {}
kernel void talk(global uint *a, global uint *b, long n) {
    if (n < 0)
        printf("never");
}
"""


@pytest.mark.parametrize(
    ("first", "name", "second", "b_items", "why"),
    [
        ("write b[i0]", "consume", "read b[*]", 4096, "2 (consume) {}it reads b anywhere"),
        ("write b[*]", "consume", "read b[i0/16]", 4096, "1 (produce) {}it writes b anywhere"),
        ("reduce(+) b", "consume", "read b[*]", 4096, "writes that array (b[*])"),
        ("write b[i0]", "consume", "read b[n-1-i0]", 65536, "2 (consume) {}it reads b backwards"),
        ("write b[i0]", "consume", "read b[0]", 65536, "2 (consume) {}all of its groups use one"),
        ("write b[i0]", "talk", "read b[i0]", 65536, "2 (talk) {}it prints"),
        ("write b[i0]", "consume", "read b[i0]", 65536, None),
        ("write b[i0]", "consume", "read b[i0-9000 ... i0+9000]", 65536, None),
    ],
)
def test_a_launch_that_ends_a_pass(opencl_device, caplog, first, name, second, b_items, why):
    n = 65536
    first = first.replace("b[i0]", f"b[i0/{n // b_items}]")
    source = PAIR.replace("b[get_global_id(0)]", f"b[get_global_id(0) / {n // b_items}]")
    for memory in (None, 128 * KIB):
        with Context(opencl_device.id, memory=memory) as context:
            a, b = context.array(noise(n)), context.array(noise(b_items))
            kernels = [
                context.kernel(
                    "pair.cl", name=each, source=source, access=f"write a[i0], {access}", trust=True
                )
                for each, access in (("produce", first), (name, second))
            ]
            for kernel in kernels * 3:
                kernel(Grid(n), a=a, b=b, n=n)
            noted = count_notes(context, caplog, why.format(ENDS) if why else ENDS)
        assert noted == bool(memory and why), caplog.text
