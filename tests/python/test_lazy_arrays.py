"""What lazy Arrays cost, how they meet kernels and files, and what they refuse."""

import numpy as np
import pytest

from spillway import ArgumentError, Array, Context
from tests.support import c_api
from tests.support.command import KIB, MIB
from tests.support.kernels import noise
from tests.support.package import context_fixture, traffic_of

context = context_fixture(512 * KIB, scope="function")

X = np.arange(300_000, dtype=np.float32) % 1000
DOUBLE = "kernel void twice(global float *x) { x[get_global_id(0)] *= 2; }"
COPY = """kernel void copy(global const float *x, global float *y) {
    y[get_global_id(0)] = x[get_global_id(0)];
}"""
BLUR = """kernel void blur(global const float *in, global float *out, long step, long n) {
    long at = get_global_id(0);
    if (at < n) out[at] = at < step || at >= n - step ? in[at] : in[at - step] + in[at + step];
}"""


def assert_same(array, expected):
    assert (array.dtype, array.shape) == (expected.dtype, expected.shape)
    np.testing.assert_array_equal(array.numpy(), expected)


def test_an_expression_and_its_sum_are_one_kernel(context):
    a, b, c = (context.array(X + k) for k in range(3))
    total = (a * b + c).sum()
    launches = context.report().launches_recorded
    assert float(total) == np.float32((X * (X + 1) + (X + 2)).sum(dtype=float))
    assert traffic_of(context) == (3 * X.nbytes, 4)
    context.record_reduce("sum", "a*b + c", a=a, b=b, c=c)
    assert context.report().launches_recorded == 2 * launches


def test_reductions_share_a_pass_and_read_like_numbers(context):
    x = context.array(X)
    mean, top, where, spread = x.mean(), x.max(), x.argmax(), x.std()
    assert context.report().passes == 0
    assert (str(mean), f"{top:.1f}", X[where], round(spread)) == ("499.5", "999.0", 999, 289)
    assert (context.report().passes, traffic_of(context)[0]) == (1, X.nbytes)
    assert top > mean
    assert not top < mean
    assert top == 999
    assert repr(top) == "spillway.Array(999.0, dtype=float32)"


def test_a_workflow_crosses_the_bus_once(opencl_device, tmp_path):
    raw = noise((256, 60, 64), np.uint16) % 1000
    dark, gain = raw[0] // 4, np.full(raw.shape[1:], 1.5, np.float32)
    model = ((raw - dark) * gain).astype(np.float32).ravel()
    with Context(opencl_device.id, memory=2 * MIB) as context:
        blur = context.kernel("blur.cl", source=BLUR)
        x = ((context.array(raw) - dark) * gain).astype(np.float32)
        for step in (1, 64, 60 * 64):
            y = context.zeros(x.shape, x.dtype)
            blur(in_=x, out=y, step=step, n=x.size)
            x = y
            model[step:-step] = model[: -2 * step] + model[2 * step :]
        result = np.rint(x / 64).astype(np.uint16)
        del x, y
        peak = result.max(axis=0)
        result.save(tmp_path / "out.npy", keep=False)
        expected = np.rint(model / 64).astype(np.uint16).reshape(raw.shape)
        assert_same(peak, expected.max(axis=0))
        assert context.report().passes == 1
        assert traffic_of(context) == (
            raw.nbytes + dark.nbytes + gain.nbytes,
            raw.nbytes + dark.nbytes,
        )
    np.testing.assert_array_equal(np.load(tmp_path / "out.npy"), expected)


def test_types_follow_numpy_2(context):
    small, single = context.zeros(3, np.uint8), context.zeros(3, np.float32)
    results = small + 200, small + np.int64(1), small * 0.5, single * 1e10, single + np.float64(1)
    assert [each.dtype for each in results] == ["uint8", "int64", "float64", "float32", "float64"]
    assert (np.sqrt(small).dtype, np.floor(small).dtype) == (np.float16, np.uint8)
    assert (single + single.sum(dtype=np.float64)).dtype == np.float64
    assert (single[:, None] + single).shape == (3, 3)
    with pytest.raises(OverflowError):
        small + 300
    with pytest.raises(TypeError, match="astype"):
        small += single


@pytest.mark.parametrize("writer", ["kernel", "map", "operator", "view", "save"])
def test_a_later_write_does_not_change_an_expression(context, tmp_path, writer):
    x, other = context.array(X), X.copy()
    before, row = x + other, x[5:] * 2
    other[:] = 0
    if writer == "kernel":
        context.kernel("twice.cl", source=DOUBLE)(x=x)
    elif writer == "map":
        context.map("2*x", x=x, out=x)
    elif writer == "operator":
        x *= 2
    elif writer == "view":
        x.view(writable=True)[:] = 0
    else:
        x.save(tmp_path / "x.npy", keep=False)
    assert_same(before, 2 * X)
    assert_same(row, 2 * X[5:])


def test_long_loops_and_shared_values_stay_small(context):
    x, y = context.zeros(100, np.float32), context.array(X[:100])
    for _ in range(3000):
        x = x * 0.5 + y
    assert_same(x, 2 * X[:100])
    for _ in range(100):
        x = (x + x) / 2
    assert_same(sum([x, *(context.array(X[:100]) for _ in range(100))]), 102 * X[:100])
    report = c_api.report(context)
    assert report.launches_recorded < 130
    assert report.kernels_compiled + report.kernels_from_cache < 12


def test_a_variance_is_accurate_beside_a_large_mean(context):
    values = np.random.default_rng(1).standard_normal(100_001)
    values[0] = 1e3
    values += 1e12
    assert float(context.array(values).var()) == pytest.approx((values - 1e12).var(), rel=1e-12)


def test_a_variance_that_overflows_is_infinite(context):
    assert float(context.array([1e200, 0]).var()) == np.inf
    assert np.isnan(float(context.array([np.inf, 0]).std()))


def test_a_few_rows_of_a_huge_array_cost_only_themselves(context):
    huge = context.zeros((2**24, 1000), np.float32)
    huge[4] = X[:1000]
    assert_same(huge[3:5], np.stack([0 * X[:1000], X[:1000]]))
    assert_same((huge - X[:1000])[3, 5:9], -X[5:9])
    assert sum(traffic_of(context)) < 100 * KIB


def test_slices_stream(context):
    x = context.array(X)
    assert_same(x[1:] - x[:-1], np.diff(X))
    assert traffic_of(context) == (X.nbytes, X.nbytes - 4)
    assert_same(x[150_000:] * x[:150_000] - x[:1], X[150_000:] * X[:150_000] - X[:1])
    assert_same(x.reshape(-1, 3)[1::7], X.reshape(-1, 3)[1::7])
    assert_same(x[::100_001], X[::100_001])


def test_lazy_arrays_and_slices_go_wherever_an_array_does(context, tmp_path):
    x, copy = context.array(X), context.kernel("copy.cl", source=COPY)
    for make in (lambda v: v + 1, lambda v: v[7:], lambda v: v.reshape(-1, 5), lambda v: v[::3]):
        out = context.zeros(make(X).shape, X.dtype)
        copy(x=make(x), y=out)
        assert_same(out, make(X))
        assert_same(context.map("x", x=make(x)), make(X))
        np.testing.assert_array_equal(make(x).view(), make(X))
        make(x).save(tmp_path / "x.npy")
        np.testing.assert_array_equal(np.load(tmp_path / "x.npy"), make(X))
    with pytest.raises(ArgumentError, match="copy"):
        copy(x=out, y=x[: out.size])
    with pytest.raises(ArgumentError, match="copy"):
        context.run([copy.bind(x=x + 1, y=x), copy.bind(x=x[: out.size], y=out)])


def test_what_is_not_supported_says_so(context):
    x = context.array(X.reshape(-1, 3))
    for index in ((slice(None), 1), slice(None, None, -1), [1, 2], x > 0, True):
        with pytest.raises(IndexError, match="numpy"):
            x[index]
    with pytest.raises(ArgumentError, match="step"):
        x[::2] = 0
    for write in (lambda: np.copyto(x, 0), lambda: np.add(x, 1, out=x, where=False)):
        with pytest.raises(TypeError, match="cannot write"):
            write()
    with pytest.raises(ValueError, match="any"):
        bool(x > 0)
    with pytest.raises(TypeError, match="complex64"):
        x.astype(np.complex64)
    with pytest.raises(ValueError, match="broadcast"):
        x + X


def test_other_functions_run_on_the_host_and_a_large_copy_is_noted(context, caplog, tmp_path):
    x, y = context.array(X), context.zeros(7, np.complex64)
    assert np.array_equal(x, X)
    assert np.allclose(x, X)
    assert np.sort(x)[-1] == np.flip(x)[0] == np.maximum.reduce(x) == np.max(x, initial=0) == 999
    assert (np.prod(x), np.abs(y).sum(), np.shape(x)) == (0, 0, X.shape)
    np.save(tmp_path / "x.npy", x)
    total = X.copy()
    total += x
    assert isinstance(X + x, Array)
    assert np.array_equal(total, X + x)
    twin = context.array(X)
    assert x
    assert [None, y, twin, context.zeros(3, int), x].index(x) == 4
    assert {x: 1, twin: 2}[twin] == 2
    # The complex Array and the one of another shape get a note too.
    assert ["one object" in note for note in caplog.messages] == [True] * 3
    with pytest.raises(TypeError, match="cannot cast the float32 of clip to uint8"):
        (x / 2).clip(0, 255, out=context.zeros(X.shape, np.uint8))
    caplog.clear()
    large = context.zeros((17, MIB), np.uint8)
    assert np.zeros_like(large).shape == large.shape
    assert not caplog.messages
    for copying in (np.count_nonzero, lambda rows: np.stack(list(rows))):
        copying(large)
    large + np.zeros(large.shape, np.uint8)
    assert ["17 MiB" in note for note in caplog.messages] == [True] * 3


def test_code_that_takes_results_for_ndarrays_works(opencl_device):
    values = X[:12].reshape(4, 3)
    with Context(opencl_device.id) as context:
        x = context.array(values)
        assert type(np.max(x)) is np.float32
        difference, total, columns = 2 * values - x, x.sum(), np.sum(x, axis=0)
        assert np.array_equal(difference[:, 0], values[:, 0])
        assert np.array_equal(difference.T, values.T)
        assert np.array_equal(difference[difference > 8], [9, 10, 11])
        assert difference.astype(complex).flatten()[5] == 5
        with pytest.raises(ValueError, match="read-only"):
            difference[:, 0][0] = 1
        difference[difference > 8] = 0.5
    assert (f"{total}", total / 2, columns.tolist()) == ("66.0", 33, [18, 22, 26])
    assert np.array_equal(np.sqrt(difference)[:, 2], np.sqrt(np.float32([2, 5, 8, 0.5])))
    assert difference.reshape(-1).max() == np.max(difference) == 8


def test_a_number_does_not_change_under_its_other_names(context):
    x, seen = context.array([1, 2, 3]), []
    total = x.max()
    for _ in range(3):
        total += x.sum()
        seen.append(total)
    assert seen == [9, 15, 21]


def test_comparisons_and_truth(context):
    z = context.array([0, 1j, 2])
    assert (np.sum(z != 0), np.sum(context.array([1.0, 2]) == 1 + 0j)) == (2, 1)
    first, second = context.zeros(1, int), context.zeros(1, int)
    assert [first, second].index(second) == 1
    with pytest.raises(ValueError, match="any"):
        bool(z.numpy().real + first == z.numpy().real + second)
    flag = context.array([True])
    flag &= False
    assert not flag


def test_writes_are_checked_and_never_lost(context):
    x = context.zeros((2, 2), np.uint8)
    np.ravel(x)[1] = 8
    assert x.tolist() == [[0, 8], [0, 0]]
    with pytest.raises(ValueError, match="NaN"):
        x[0] = [1, np.nan]
    for write in (lambda: np.cumsum(x, 0, out=x), lambda: np.nan_to_num(x, copy=False)):
        with pytest.raises(TypeError, match="cannot write"):
            write()
