"""Launches that are legal but probably mistaken get a note, and true ones get none."""

import logging

import numpy as np
import pytest

from spillway import Context, Grid
from tests.support import c_api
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
