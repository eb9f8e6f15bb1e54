"""Broadcasting, axes, views and float16 in map and reduce, against NumPy."""

import json
from ctypes import c_int64, c_uint64

import numpy as np
import pytest

from spillway import ArgumentError, Context, _abi
from tests.support import c_api
from tests.support.command import KIB, MIB, WRONG_COMMAND
from tests.support.kernels import noise
from tests.support.package import context_fixture, refusal, traffic_of
from tests.support.scenarios import seeds

context = context_fixture(MIB)


def assert_same(result, expected):
    assert (result.dtype, result.shape) == (expected.dtype, expected.shape)
    np.testing.assert_array_equal(result, expected)


@pytest.mark.parametrize(
    ("shape", "other"),
    [
        ((50, 61, 97), (61, 97)),
        ((100_003, 3), (100_003, 1)),
        ((31, 33, 301), (31, 1, 301)),
        ((4, 200_001), (200_001,)),
        ((2, 3, 70_001), (2, 1, 70_001)),
    ],
    ids=["plane", "column", "middle", "long row", "long rows"],
)
def test_each_byte_of_a_broadcast_crosses_the_bus_once(device, shape, other):
    x, y = noise(shape, np.int32), noise(other, np.int32, seed=2)
    with Context(device.id, memory=512 * KIB) as context:
        operands = {"x": context.array(x), "y": context.array(y)}
        assert_same(context.map("x - y", **operands).numpy(), x - y)
        up, down = traffic_of(context)
        assert up <= 1.1 * (x.nbytes + y.nbytes)
        assert down <= 1.1 * x.nbytes
        assert context.reduce("sum", "x - y", **operands) == (x - y).sum(dtype=np.int64)
        assert traffic_of(context)[0] - up <= 1.1 * (x.nbytes + y.nbytes)
        assert context.report().peak_device_bytes <= 512 * KIB


@pytest.mark.parametrize(
    ("shape", "axis"),
    [
        ((100_003, 3), 1),
        ((100_003, 3), 0),
        ((3, 100_003), -1),
        ((3, 100_003), 0),
        ((301, 1001), 1),
        ((7, 9001, 5), 1),
        ((5, 70, 1001), 1),
        ((41, 50, 151), (0, 2)),
    ],
    ids=str,
)
def test_a_reduction_along_an_axis_reads_its_input_once(device, shape, axis):
    x = noise(shape, np.int32)
    with Context(device.id, memory=512 * KIB) as context:
        assert_same(context.reduce("max", "x", x=context.array(x), axis=axis), x.max(axis))
        assert traffic_of(context)[0] <= 1.05 * x.nbytes
        assert context.report().peak_device_bytes <= 512 * KIB


def random_case(rng):
    """Two shapes that broadcast, and some axes. One axis is long."""
    shape = rng.choice([1, 2, 3, 5, 18], rng.integers(2, 5))
    shape[rng.integers(shape.size)] = 1
    shape[np.argmin(shape)] = rng.integers(20_000, 120_000) // shape.prod()
    other = np.where(rng.random(shape.size) < 0.5, 1, shape)
    axes = rng.permutation(shape.size)[: rng.integers(1, shape.size + 1)]
    return tuple(shape.tolist()), tuple(other.tolist()), tuple(axes.tolist())


@pytest.mark.parametrize("seed", seeds(6))
def test_random_shapes_give_the_same_bits_at_every_budget(opencl_device, seed):
    rng = np.random.default_rng(seed)
    shape, other, axes = random_case(rng)
    x, y = rng.standard_normal(shape, np.float32), rng.standard_normal(other, np.float32)
    name = ["sum", "var", "argmax"][seed % 3]
    axis, keepdims = axes[0] if name == "argmax" else axes, bool(seed % 2)
    expected = getattr((x * y).astype(float), name)(axis=axis, keepdims=keepdims)
    results = []
    for budget in (300 * KIB, None):
        with Context(opencl_device.id, memory=budget) as context:
            operands = {"x": context.array(x), "y": context.array(y)}
            results.append(context.reduce(name, "x*y", axis=axis, keepdims=keepdims, **operands))
            assert_same(context.map("x*y", **operands).numpy(), x * y)
    assert results[0].tobytes() == results[1].tobytes()
    assert results[0].shape == expected.shape
    np.testing.assert_allclose(results[0], expected, rtol=1e-11, atol=1e-11)


def test_lanes_follow_a_large_broadcast_operand(opencl_device):
    x, y = noise((3, 50_001), np.int32), noise(50_001, np.int32, seed=2)
    with Context(opencl_device.id, memory=256 * KIB) as context:
        result = context.reduce("min", "x ^ y", x=x, y=y, lanes=1000)
    assert result.tolist() == [(x ^ y).ravel()[lane::1000].min() for lane in range(1000)]


def test_float16_rounds_as_in_numpy(device):
    halves = np.arange(2**16, dtype=np.uint16).view(np.float16)
    finite = np.sort(halves[np.isfinite(halves)]).astype(float)
    ties = (finite[1:] + finite[:-1]) / 2
    doubles = np.concatenate([ties, ties * (1 + 1e-12), ties * (1 - 1e-12), [65520, 1e9, np.nan]])
    with Context(device.id, memory=MIB) as context, np.errstate(all="ignore"):
        assert_same(context.map("x + 0", x=halves), halves.astype(np.float32))
        for values in (doubles.astype(np.float32), doubles)[
            : 1 + c_api.device_info(context).doubles
        ]:
            assert_same(context.map("(half)x", x=values), values.astype(np.float16))
        assert_same(context.reduce("max", "x", x=halves[:30_000]), halves[29_999])


def test_a_flat_array_still_agrees_with_any_shape_of_its_size(context):
    flat = np.arange(6, dtype=np.int32)
    for shape in ((2, 3), (6, 1)):
        assert_same(
            context.map("x + y", x=flat, y=flat.reshape(shape).copy()), 2 * flat.reshape(shape)
        )
    assert_same(
        context.map("x + y", x=flat[:2, None].copy(), y=flat[:3]), flat[:2, None] + flat[:3]
    )


def test_named_values(context):
    x = np.arange(5, dtype=np.int32)
    assert_same(context.map("d = x - 1; e = d*d; e + d", x=x), (x - 1) ** 2 + x - 1)
    for expression, mention in [
        ("d = x; d = 1; d", "already"),
        ("d = x", "';'"),
        ("d = d; 1", "'d'"),
    ]:
        assert mention in refusal(ArgumentError, context.map, expression, x=x)


def test_bad_axes_and_shapes_are_refused(context):
    x = np.ones((2, 3, 4), np.int32)

    def refused(name="sum", **options):
        return refusal(ArgumentError, context.reduce, name, "x", **{"x": x, **options})

    assert "no axis 3" in refused(axis=3)
    assert "twice" in refused(axis=(0, -3))
    assert "lanes" in refused(axis=0, lanes=2)
    assert "adjoin" in refused("argmin", axis=(0, 2))
    assert "empty" in refused("max", x=x[:0], axis=0)
    assert "(2, 3, 4)" in refusal(ArgumentError, context.map, "x", x=x, out=x[0].copy())
    assert_same(context.reduce("sum", "x", x=x[:0], axis=0), np.zeros((3, 4), np.int64))
    assert context.reduce("max", "x", x=x[:0], axis=1).shape == (0, 4)


def test_fields_that_only_c_reaches_are_checked(context):
    def refused(**fields):
        operands = {"x": context.zeros(6, np.float32)}
        return refusal(ArgumentError, c_api.reduce, context, "sum", "x", operands, **fields)

    past_the_end = _abi.View(4, 1, (c_uint64 * 1)(3))
    assert "only 6" in refused(views=(_abi.View * 2)(past_the_end))
    assert "points to none" in refused(axis_count=1)
    assert "no axis" in refused(axes=(c_int64 * 1)(-(2**63)), axis_count=1)
    assert "int32" in refused(result_type=_abi.Type.INT32)


def test_the_command_broadcasts_and_takes_axes(cli):
    x = np.arange(24, dtype=np.float32).reshape(2, 3, 4) ** 2
    cli.save(x=x)
    cli.line("reduce mean x x=x.npy --axis -1 --keepdims -o mean.npy")
    cli.line("map x-m x=x.npy m=mean.npy --type float16 -o out.npy")
    mean = x.mean(-1, float, keepdims=True)
    cli.assert_saved(mean=mean, out=(x - mean).astype(np.float16))
    document = json.loads(cli.line("reduce std x x=x.npy --axis 0,2 --json").stdout)
    assert document["result"] == pytest.approx(x.std((0, 2), float).tolist())
    cli.refuses(WRONG_COMMAND, cli.words("reduce sum x x=x.npy --axis 3"), "axis")
    cli.refuses(WRONG_COMMAND, cli.words("reduce sum x x=x.npy --axis 0 --axis 1"), "twice")
