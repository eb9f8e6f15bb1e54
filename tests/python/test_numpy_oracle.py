"""Seeded random uses of Array's operators, functions and reductions, with NumPy 2 as the oracle."""

import operator

import numpy as np
import pytest

from spillway import Array, Context
from spillway._ufuncs import is_supported
from tests.support.command import KIB
from tests.support.package import context_fixture
from tests.support.scenarios import seeds

pytestmark = [
    pytest.mark.skipif(np.lib.NumpyVersion(np.__version__) < "2.1.0", reason="needs NumPy 2.1"),
    pytest.mark.filterwarnings("ignore::RuntimeWarning"),
]
context = context_fixture(384 * KIB)

DTYPES = [np.dtype(code) for code in "?bBhHiIlLefd"]
UFUNCS = sorted(
    {each for each in vars(np).values() if isinstance(each, np.ufunc) and is_supported(each)},
    key=lambda each: each.__name__,
)
SCALARS = [True, 0, 2, 3, -1, -7, 300, 2**62, 0.5, -2.5, np.float32(3), np.int8(-3), np.uint64(5)]


def values_of(rng, dtype, shape):
    """Small numbers, with the type's extremes among them."""
    if dtype.kind == "b":
        return rng.random(shape) < 0.5
    if dtype.kind == "f":
        special = np.array([0, -0.0, 1, -1, 2, 0.5, np.inf, -np.inf, np.nan], dtype)
        plain = (rng.standard_normal(shape) * 5).astype(dtype)
    else:
        limits = np.iinfo(dtype)
        special = np.array([limits.min, limits.max, limits.max - 1, 0, 1], dtype)
        plain = rng.integers(max(limits.min, -9), 70, shape, dtype)
    return np.where(rng.random(shape) < 0.2, rng.choice(special, shape), plain)


def outcome(function, *arguments):
    try:
        return function(*arguments)
    except (TypeError, ValueError, OverflowError) as error:
        return next(
            kind for kind in (TypeError, ValueError, OverflowError) if isinstance(error, kind)
        )


def check(context, function, *operands):
    expected = outcome(function, *operands)
    owned = [context.array(each) if isinstance(each, np.ndarray) else each for each in operands]
    result = outcome(function, *owned)
    case = f"{function} of {[getattr(each, 'dtype', each) for each in operands]}"
    if isinstance(expected, type):
        assert result is expected, case
        return
    assert isinstance(result, Array), case
    assert (result.dtype, result.shape) == (expected.dtype, expected.shape), case
    if expected.dtype.kind == "f":
        limits = np.finfo(expected.dtype)
        tolerance = (1 if expected.dtype == np.float16 else 20) * limits.eps
        np.testing.assert_allclose(
            np.asarray(result), expected, tolerance, limits.tiny, err_msg=case
        )
    else:
        np.testing.assert_array_equal(np.asarray(result), expected, err_msg=case)


def check_ufunc(context, rng, ufunc):
    operands = [values_of(rng, DTYPES[rng.integers(len(DTYPES))], s) for s in ((40, 37), (37,))]
    if rng.random() < 0.3 and ufunc.nin == 2:
        operands[rng.integers(2)] = SCALARS[rng.integers(len(SCALARS))]
    if ufunc is not np.reciprocal or operands[0].dtype.kind == "f":
        check(context, ufunc, *operands[: ufunc.nin])


@pytest.mark.parametrize("ufunc", UFUNCS, ids=lambda ufunc: ufunc.__name__)
def test_every_ufunc(context, ufunc):
    rng = np.random.default_rng(UFUNCS.index(ufunc))
    for _ in seeds(1):
        check_ufunc(context, rng, ufunc)


def test_where_c_and_numpy_differ(device):
    rng = np.random.default_rng(1)
    cases = [
        (lambda x, y: x // y + x % y * 3, "bb"),
        (lambda x, y: x // y, "ff"),
        (lambda x, y: x % y, "dd"),
        (lambda x, y: (x * y + 0.1) / 3, "eB"),
        (lambda x, y: x ** (y & 63) + x**5, "lB"),
        (lambda x, y: (x < y) ^ (y == x) ^ (x > 2**70) ^ (y > -1), "lL"),
        (lambda x, y: ~(x + y) * 2, "??"),
        (lambda x, y: np.where(x, np.minimum(x, y), 2), "fh"),
        (lambda x, y: np.clip(x, -99, 99).astype("B") - y.clip(-5, 9), "iB"),
        (lambda x, y: (x[1:] - x[:-1]).max(axis=1) + y[::3].var(), "fb"),
    ]
    with Context(device.id, memory=384 * KIB) as context:
        for function, codes in cases:
            check(context, function, *(values_of(rng, np.dtype(c), (3001, 37)) for c in codes))


@pytest.mark.parametrize("seed", seeds(8))
def test_casts(context, seed):
    rng = np.random.default_rng(seed)
    source, target = (DTYPES[k] for k in rng.integers(len(DTYPES), size=2))
    values = values_of(rng, source, 1001)
    if source.kind == "f" and target.kind in "iu":
        values = np.nan_to_num(values, posinf=200, neginf=-200)
    check(context, lambda x: x.astype(target), values)


@pytest.mark.parametrize("seed", seeds(10))
def test_reductions(context, seed):
    rng = np.random.default_rng(seed)
    names = ["sum", "mean", "var", "std", "min", "max", "argmin", "argmax", "any", "all"]
    name, dtype = names[seed % len(names)], DTYPES[rng.integers(len(DTYPES))]
    shape = tuple(rng.permutation([rng.integers(1, 4), 19, rng.integers(1, 3000)]).tolist())
    axis = [None, 0, 1, -1, (0, 2), (1, 2), ()][rng.integers(7)]
    options = {"axis": axis, "keepdims": bool(rng.integers(2))}
    values = values_of(rng, dtype, shape)
    if name not in names[:4] or (name == "sum" and dtype.kind != "f"):
        check(context, lambda x: getattr(np, name)(x, **options), values)
        return
    # NumPy's own sums of floats are too rough to compare with.
    values = rng.integers(0, 2 if dtype.kind == "b" else 100, shape).astype(dtype)
    options |= {"ddof": int(rng.integers(2))} if name in ("var", "std") else {}
    kind = getattr(np, name)(values[:1, :1, :1]).dtype

    def reduced(x):
        is_oracle = isinstance(x, np.ndarray)
        result = getattr(np, name)(x.astype(float) if is_oracle else x, **options)
        return result.astype(kind) if is_oracle else result

    expected, result = reduced(values), reduced(context.array(values))
    assert (result.dtype, result.shape) == (expected.dtype, expected.shape)
    np.testing.assert_allclose(np.asarray(result), expected, max(4 * np.finfo(kind).eps, 1e-11))


def random_step(rng, pool):
    """One statement on a pool of arrays of shape (n, 6) for some n, as a function of the pool."""
    a, b = rng.integers(len(pool), size=2)
    count = int(rng.integers(1, min(len(pool[a]), len(pool[b])) + 1))
    here, there = (
        slice(k := int(rng.integers(len(pool[c]) - count + 1)), k + count) for c in (a, b)
    )
    return [
        lambda p: p.append(p[a][here] + p[b][there]),
        lambda p: p.append(p[a] - p[b][0]),
        lambda p: p.append(p[a][here]),
        lambda p: p.append(p[a].reshape(-1, 3, 2).reshape(-1, 6)),
        lambda p: p.append(p[a][::2].copy()),
        lambda p: operator.iadd(p[a][here], p[b][there]),
        lambda p: operator.imul(p[a], 3),
        lambda p: operator.setitem(p[a], here, p[b][there]),
        lambda p: operator.setitem(p[a], count - 1, 7),
    ][rng.integers(9)]


@pytest.mark.parametrize("seed", seeds(3))
def test_programs_that_write_what_expressions_and_slices_read(context, seed):
    rng = np.random.default_rng(seed)
    models = [rng.integers(-99, 99, (20_001, 6), np.int32) for _ in range(2)]
    arrays = [context.array(each) for each in models]
    for _ in range(14):
        step = random_step(rng, models)
        step(models)
        step(arrays)
    for array, model in zip(arrays, models, strict=True):
        np.testing.assert_array_equal(array.numpy(), model)
