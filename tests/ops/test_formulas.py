"""spw_map and spw_reduce against NumPy. Cases share kernels where they can: compiling is slow."""

import math

import numpy as np
import pytest

from spillway import ArgumentError, Context, Error
from tests.support import c_api
from tests.support.command import KIB, MIB, WRONG_COMMAND, assert_mentions
from tests.support.kernels import copy_of, noise
from tests.support.package import context_fixture, like, load_kernel, refusal

any_context = context_fixture(MIB)


@pytest.fixture
def rng():
    return np.random.default_rng(6)


@pytest.fixture(scope="module")
def context(device):
    with Context(device.id, memory=MIB) as opened:
        yield opened


def owned(context, operands):
    """Copies the ndarrays into the context, since the package would use them in place."""
    return {k: context.array(v) if isinstance(v, np.ndarray) else v for k, v in operands.items()}


def reduced(context, reduction, expression, **operands):
    return context.reduce(reduction, expression, **owned(context, operands))


def mapped(context, expression, **operands):
    return context.map(expression, **owned(context, operands)).numpy()


def by_lane(function, values, lanes):
    return np.array([function(values[lane::lanes]) for lane in range(lanes)])


def position(function, values, lanes):
    return by_lane(function, values, lanes) * lanes + np.arange(lanes)


def assert_same(result, expected):
    assert result.dtype == expected.dtype
    np.testing.assert_array_equal(result, expected)


def need_doubles(context):
    if not c_api.device_info(context).doubles:
        pytest.skip("the device has no doubles")


def test_equal_elements_are_counted_by_position(context, rng):
    for count in (1, 3, 4, 32767, 32768, 32769, 1_500_001):
        a, b = rng.integers(0, 3, (2, count), np.int8)
        result = reduced(context, "sum", "a == b", a=a, b=b, lanes=4)
        assert_same(result, by_lane(np.sum, a == b, 4))


def test_a_float_sum_is_accurate_and_ignores_the_budget(device, rng):
    x = (rng.standard_normal(2_000_003) * 1e4 + 1e3).astype(np.float32)
    results = []
    for budget in (48 * KIB, 333 * KIB, None):
        with Context(device.id, memory=budget) as context:
            results.append(reduced(context, "sum", "x", x=x))
            assert not budget or context.report().peak_device_bytes <= budget
    assert results[0].dtype == np.float64
    assert len({result.tobytes() for result in results}) == 1
    assert results[0] == pytest.approx(math.fsum(x), rel=1e-12)


def test_a_float_sum_passes_on_infinities_and_nan(context):
    for special in ([np.inf], [-np.inf], [np.inf, -np.inf], [np.nan], [0]):
        x = np.zeros(20_000, np.float32)
        x[8191 : 8191 + len(special)] = special
        assert_same(reduced(context, "sum", "x", x=x), np.float64(sum(special)))


def test_a_double_sum_is_compensated(context, rng):
    need_doubles(context)
    large = rng.standard_normal(30_000) * 1e12
    x = rng.permutation(np.concatenate([large, -large, rng.random(30_001)]))
    result = reduced(context, "sum", "x", x=x, lanes=1)
    assert result[0] == pytest.approx(math.fsum(x), rel=1e-14)
    assert x.sum() != pytest.approx(math.fsum(x), rel=1e-10)


def test_three_levels_of_lanes_that_divide_nothing(context):
    x = noise(1_000_003, np.uint16)
    assert_same(reduced(context, "sum", "x", x=x, lanes=131), by_lane(np.sum, x, 131))


def test_the_columns_of_a_matrix(context):
    for shape in ((1, 257), (3000, 257), (70, 5003)):
        x = noise(shape, np.int64)
        result = reduced(context, "mean", "x", x=x, lanes=shape[1])
        expected = [sum(map(int, column)) / shape[0] for column in x.T]
        np.testing.assert_allclose(result, expected, rtol=0, atol=2**63 * 1e-12)


def test_ties_go_to_the_lowest_index_and_nan_wins(context, rng):
    x = rng.integers(0, 50, 100_001).astype(np.float32)
    x[1::3] = np.inf
    x[[50_000, 50_003, 99_998]] = np.nan
    operands = {"x": context.array(x)}
    result = c_api.reduce(context, "argmin", "x", operands, lanes=3, origin=3 << 40).numpy()
    assert_same(result, position(np.argmin, x, 3) + (3 << 40))


def test_a_map_follows_c(context, rng):
    x, y = rng.standard_normal((2, 501, 403)).astype(np.float32)
    k = noise(x.shape, np.int8)
    operands = {"x": x, "y": y, "k": k, "a": np.float32(1.5)}
    result = mapped(context, "k > 0 ? a*x[i] + y : -k*k + i % 7", **operands)
    index = np.arange(x.size).reshape(x.shape)
    other = (-(k.astype(int) ** 2) + index % 7).astype(np.float32)
    assert (result.dtype, result.shape) == (np.float32, x.shape)
    np.testing.assert_allclose(result, np.where(k > 0, 1.5 * x + y, other), rtol=0, atol=2e-6)


def test_what_c_leaves_undefined_has_one_answer(context):
    least = -(2**31)
    cases = [
        ("z + 7 / z + 7 % z", 0),
        ("least / (z - 1)", least),
        ("least % (z - 1)", 0),
        ("(z - 7) / 2 * 10 + (z - 7) % 2", -31),
        ("least - 1", 2**31 - 1),
        ("abs(least)", least),
        ("1 << (z + 32)", 0),
        ("least >> (z + 40)", -1),
        ("(int)(1e30f + z)", 2**31 - 1),
        ("(unsigned char)(z - 3.5f)", 0),
        ("(long)(NAN + z)", 0),
        ("(uint8_t)(z + 257)", 1),
        ("z - 1 < 1u", 0),
        ("0xffffffff + z + 1", 0),
        ("4294967295 + z + 1", 2**32),
        ("010 + !z + ~z + (bool)0.5f", 9),
        ("1 + 2 * 3 << 1 | 1 ^ 4 & 5 == 5", 15),
        ("z || 2 && 0.5f", 1),
        ("min(z, -2) * max(3, z) + isnan(min(1.0f, NAN + z))", -5),
    ]
    chain = "".join(f"i == {k} ? (long)({text}) : " for k, (text, _) in enumerate(cases)) + "0"
    operands = {"z": np.int32(0), "least": np.int32(least)}
    result = mapped(context, chain, count=len(cases), **operands)
    assert list(zip([text for text, _ in cases], result.tolist(), strict=True)) == cases


def test_a_kernel_and_its_reduction_cross_the_bus_once(device, rng):
    source = copy_of("float").replace("= x[i]", "= 0.5f * x[i]")
    values = rng.random(2_000_000, np.float32)
    with Context(device.id, memory=512 * KIB) as context:
        x = context.array(values)
        y = like(context, x)
        load_kernel(context, device, source)(x=x, y=y, n=values.size)
        total = c_api.reduce(context, "sum", "y", {"y": y})
        del y
        assert total.numpy()[0] == pytest.approx(math.fsum(values) / 2, rel=1e-12)
        report = context.report()
    assert (report.bytes_to_device, report.bytes_from_device) == (values.nbytes, 8)


@pytest.mark.parametrize(
    ("reduction", "dtype", "lanes"),
    [
        ("sum", np.uint64, 2),
        ("sum", np.int32, 256),
        ("mean", np.uint8, 1),
        ("min", np.int16, 8),
        ("max", np.uint32, 1),
        ("argmax", np.int8, 2),
        ("argmax", np.uint64, 300),
    ],
)
def test_integers_of_every_width(any_context, reduction, dtype, lanes):
    x = noise(40_001, dtype)
    result = reduced(any_context, reduction, "x", x=x, lanes=lanes)
    oracle = position if reduction == "argmax" else by_lane
    assert_same(result, oracle(getattr(np, reduction), x, lanes))


def test_an_extreme_is_nan_if_any_element_is(any_context, rng):
    x = -rng.random(4000, np.float32)
    x[2001] = np.nan
    assert_same(reduced(any_context, "max", "x", x=x, lanes=2), by_lane(np.max, x, 2))


def test_empty_input_and_empty_lanes(any_context):
    nothing, two = np.zeros((0, 3), np.uint8), np.array([5, 7], np.uint8)
    assert_same(reduced(any_context, "sum", "x", x=nothing, lanes=3), np.zeros(3, np.uint64))
    assert_same(reduced(any_context, "mean", "x", x=nothing, lanes=2), np.full(2, np.nan))
    assert mapped(any_context, "x", x=nothing).shape == (0, 3)
    assert "empty" in refusal(ArgumentError, reduced, any_context, "argmin", "x", x=nothing)
    assert_same(reduced(any_context, "mean", "x", x=two, lanes=3), np.array([5, 7, np.nan]))
    assert "lanes" in refusal(ArgumentError, reduced, any_context, "min", "x", x=two, lanes=3)


def test_functions(any_context, rng):
    need_doubles(any_context)
    x = rng.random(1001) + 0.5
    text = "sqrt(x) + pow(x, 2) + atan2(x, i) + fma(x, x, M_PI) + abs(-x) + expf(0)"
    expected = np.sqrt(x) + x**2 + np.arctan2(x, np.arange(1001)) + x * x + np.pi + x + 1
    np.testing.assert_allclose(mapped(any_context, text, x=x), expected, rtol=1e-14)


@pytest.mark.parametrize(
    ("expression", "expected"),
    [("x", np.int8), ("x + x", np.int32), ("x * 2.0f + i", np.float32), ("x * 2.0", np.float64)],
)
def test_the_type_of_the_result(any_context, expression, expected):
    need_doubles(any_context)
    x = np.array([100, -3], np.int8)
    assert mapped(any_context, expression, x=x).dtype == expected


def test_a_map_in_place_is_compiled_once(any_context):
    x = any_context.array(np.arange(400_001, dtype=np.int32))
    any_context.map("x + a", x=x, a=np.int64(1), out=x)
    before = c_api.report(any_context)
    any_context.map("x + a", x=x, a=np.int64(2), out=x)
    assert_same(x.numpy(), np.arange(3, 400_004, dtype=np.int32))
    after = c_api.report(any_context)
    assert after.kernels_compiled == before.kernels_compiled
    assert after.kernels_from_cache == before.kernels_from_cache


@pytest.mark.parametrize(
    ("expression", "mention"),
    [
        ("", "ends"),
        ("x +", "ends"),
        ("(x", "')'"),
        ("x + z", "'z' has no value"),
        ("x = 1", "cannot assign"),
        ("x++", "cannot change"),
        ("x ** 2", "pow"),
        ("x % 2", "fmod"),
        ("~x", "needs integers"),
        ("x[i+1]", "only element i"),
        ("a[0]", "scalar"),
        ("sqroot(x)", "sqrt"),
        ("pow(x)", "2 arguments"),
        ("x ? 1", "':'"),
        ("1.5.2 + 09", "no number"),
        ("99999999999999999999", "64 bits"),
        ("1e999", "too large"),
        ("x); } kernel void other() { (0", "expected"),
        ('x\n#include "other.h"', "expected"),
        ("x /* */", "expected"),
        ("*(&x + 1)", "expected"),
        ("get_global_id(0)", "no function"),
        pytest.param("(" * 5000 + "x", "nested", id="brackets"),
        pytest.param("x?x:" * 5000 + "x", "nested", id="choices"),
    ],
)
def test_a_bad_expression_is_refused_in_its_own_terms(any_context, expression, mention):
    x = np.ones(4, np.float32)
    message = refusal(ArgumentError, mapped, any_context, expression, x=x, a=np.int32(1))
    assert mention in message
    assert message.startswith("expression:")


def test_bad_operands_are_refused(any_context):
    def refused(fields=None, **operands):
        arguments = any_context, "sum", "1", owned(any_context, operands)
        return refusal(ArgumentError, c_api.reduce, *arguments, **(fields or {}))

    assert_mentions(refused(x=np.ones((2, 3)), y=np.ones((3, 2))), "y", "shape")
    assert_mentions(refused(x=np.ones(2), y=np.ones(3)), "y", "shape")
    assert_mentions(refused(x=np.ones(2, np.complex64)), "x", "complex64")
    assert_mentions(refused(**{"x;": np.ones(2)}), "identifier")
    assert_mentions(refused({"count": 3}, x=np.ones(2)), "count")
    assert_mentions(refused({"lanes": 2, "origin": 3}, x=np.ones(2)), "origin")
    assert_mentions(refused({"lanes": 2**63}, x=np.ones(2)), "lanes")
    assert_mentions(refused({"count": 2**64 - 1}), "count")


@pytest.mark.parametrize(
    ("expression", "in_c", "column", "word"),
    [
        ("2<x<5", lambda x: x * 0 + 1, 4, "chain"),
        ("x==x==x", lambda x: x == 1, 5, "chain"),
        ("x&1==0", lambda x: x * 0, 2, "brackets"),
        ("x^2", lambda x: x ^ 2, 2, "pow"),
        ("~(x>2)", lambda x: -1 - (x > 2), 1, "never false"),
        ("x*(1/2)", lambda x: x * 0, 5, "fraction"),
        ("(uint)x>-1", lambda x: x * 0, 8, "unsigned"),
        ("x*0.1f==0.1", lambda x: x * 0, 7, "0.1f"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_pitfall_for_python_users_keeps_its_result_and_is_noted_once(
    any_context, caplog, expression, in_c, column, word
):
    need_doubles(any_context)
    x = np.arange(8, dtype=np.int32)
    for _ in range(2):
        assert mapped(any_context, expression, x=x).tolist() == in_c(x).tolist()
    (note,) = caplog.messages
    assert_mentions(note, f"expression:1:{column}", word)


# Reducing no elements gives the notes and compiles nothing.
NONE = np.zeros(0, np.int32)


@pytest.mark.parametrize(
    "expression",
    [
        "2<x && x<5",
        "(2<x)<5",
        "(x>2) == (x<5)",
        "x>2 & x<5 | !x | isnan(x)",
        "(x&1)==0",
        "x<<1 < x>>1",
        "x^1 ^ 0x2 ^ 255 ^ x",
        "~x + !(x>2)",
        "x/2 + 8/2 + 1.0f/x",
        "x>-1",
        "(float)x == 0.5",
    ],
)
def test_plain_c_gets_no_note(any_context, caplog, expression):
    need_doubles(any_context)
    reduced(any_context, "sum", expression, x=NONE)
    assert not caplog.messages


def test_a_reduction_notes_pitfalls_and_unused_operands(opencl_device, caplog):
    """The package takes an unused `axis` before the library can note it."""
    with c_api.open_context(opencl_device.id) as context:
        operands = owned(context, {"x": NONE, "axis": np.int32(1), "spare": NONE})
        c_api.reduce(context, "sum", "0<x<9", operands)
        reduced(context, "sum", "i", gives_the_shape=NONE)
    chain, axis, spare = caplog.messages
    assert_mentions(chain, "chain")
    assert_mentions(axis, "axis", "spw_formula.axes")
    assert_mentions(spare, "spare", "no effect")


def test_an_unused_operand_is_noted_although_its_name_ends_another(any_context, caplog):
    reduced(any_context, "sum", "x", x=NONE, delay=np.int32(1), lay=np.int32(2))
    assert [note.split()[0] for note in caplog.messages] == ["delay", "lay"]


@pytest.mark.parametrize(
    ("expression", "advice"),
    [
        ("x>1 and x<3", "&&"),
        ("x if x else 1", "condition ? x : y"),
        ("not x", "!(condition)"),
        ("np.sqrt(x)", "name alone"),
        ("x//2", "floor"),
        ("(x+0.5f)^2", "pow"),
    ],
)
def test_python_syntax_is_refused_with_its_c_form(any_context, expression, advice):
    assert advice in refusal(Error, reduced, any_context, "sum", expression, x=NONE)


def test_the_command_notes_an_unused_operand_unless_it_serves_another(cli):
    cli.save(x=np.arange(6, dtype=np.int32))
    outcome = cli.line("reduce sum x x=x.npy w=2 axis=0 --lanes w")
    assert outcome.stdout.split() == ["6", "9"]
    (note,) = (line for line in outcome.stderr.splitlines() if "note:" in line)
    assert_mentions(note, "axis", "--axis")
    cli.refuses(WRONG_COMMAND, cli.words("reduce sum x x=x.npy --count 0"), "--count", "x")


@pytest.mark.parametrize("count", [20_000, 400_000], ids=["resident", "streamed"])
def test_scattered_writes_between_launches_follow_numpy(any_context, rng, count):
    array, model = any_context.zeros(count, np.int32), np.zeros(count, np.int32)
    for _ in range(3):
        for first in rng.integers(count - 8, size=600).tolist():
            values = noise(rng.integers(1, 8), np.int32, seed=rng)
            model[first : first + values.size] = values
            c_api.call("spw_array_write", array, 4 * first, values.nbytes, values.ctypes.data)
        any_context.map("x+1", x=array, out=array)
        model += 1
    assert_same(array.numpy(), model)
