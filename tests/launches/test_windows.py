"""Ranges that come from an array, and ranges that depend on arguments alone."""

import numpy as np
import pytest

from spillway import Context, Grid
from spillway._abi import Access
from tests.support import c_api
from tests.support.command import KIB, WRONG_COMMAND
from tests.support.kernels import elementwise, noise
from tests.support.package import device_memory_refusal, load_kernel, reported
from tests.support.scenarios import Change, Create, Launch, Read, Scenario

SPARSE = """\
// spillway: read row[i0 ... i0+1], read val[row[i0] ... row[i0+1]-1],
//     read col[row[i0] ... row[i0+1]-1], read x[*], overwrite y[i0]
kernel void product(global const int *row, global const int *col, global const uint *val,
                    global const uint *x, global uint *y, int n) {
    int i = get_global_id(0);
    if (i >= n)
        return;
    uint sum = 0;
    for (int k = row[i]; k < row[i + 1]; k++)
        sum += val[k] * x[col[k]];
    y[i] = sum;
}
"""

HALVE = elementwise("halve(global int *row, int n)", "write row[i0]", "row[i] /= 2;")

PLANE = """\
// spillway: read a[k-1 ... k+1][w], overwrite b[k][w]
kernel void plane(global const uint *a, global uint *b, long k, long w) {
    long x = get_global_id(0), at = k * w + x;
    if (x < w)
        b[at] = a[at - w] * 3 + a[at + w] * 5 + a[k * w + (w - 1 - x)];
}
"""

CREEP = """\
// spillway: read t[i0/512 ... i0/512+far], overwrite y[i0]
kernel void creep(global const uint *t, global uint *y, long far) {
    long i = get_global_id(0);
    y[i] = t[i / 512] + 3 * t[i / 512 + far];
}
"""

SWEEP = """\
// spillway: read a[k-back][w], write a[k][w]
kernel void sweep(global uint *a, long k, long back, long w) {
    long x = get_global_id(0);
    if (x < w)
        a[k * w + x] += 7 * a[(k - back) * w + (w - 1 - x)];
}
"""


def sparse_arrays(n):
    random = np.random.default_rng(0)
    lengths = random.integers(0, 60, n) * (random.random(n) < 0.7)
    lengths[n // 3] = 900
    row = np.concatenate([[0], np.cumsum(lengths)]).astype(np.int32)
    col = random.integers(0, n, row[-1]).astype(np.int32)
    return {"row": row, "col": col, "val": noise(row[-1]), "x": noise(n, seed=1), "y": noise(n)}


@pytest.mark.parametrize("origin", ["owned", "file", "wrapped"])
def test_sparse_rows_stream_also_when_their_starts_change(compare, origin):
    n = 3001
    arrays = sparse_arrays(n)
    bindings = {name: name for name in arrays} | {"n": n}
    product = Launch(SPARSE, None, bindings, (n,))
    back = Launch(SPARSE, None, bindings | {"x": "y", "y": "x"}, (n,))
    halve = Launch(HALVE, None, {"row": "row", "n": n + 1}, (n + 1,))
    actions = [Create(name, origin, values) for name, values in arrays.items()]
    actions += [product, back, halve, product, Read("row"), Change("val", Access.WRITE), back]
    scenario = Scenario("sparse", [*actions, Read("x"), Read("y")], arrays["val"].nbytes)
    compare([scenario], [64 * KIB, 200 * KIB, None])
    compare([scenario], [100 * KIB], host_memory=1)


@pytest.mark.parametrize(
    ("spoil", "mentions"),
    [
        (lambda arrays: arrays["row"].put(50, -3), ["row", "decrease", 50]),
        (lambda arrays: arrays.update(val=arrays["val"][:-1]), ["val", "too short"]),
    ],
)
def test_row_starts_that_cannot_be_true_are_refused(cli, spoil, mentions):
    arrays = sparse_arrays(100)
    spoil(arrays)
    cli.save(**arrays)
    line = " ".join(f"{name}={name}.npy" for name in arrays)
    cli.fails(WRONG_COMMAND, SPARSE, f"{line} n=100 --global n", *mentions)


@pytest.mark.parametrize("origin", ["owned", "blank"])
def test_the_host_may_step_through_planes_either_way(compare, origin):
    planes, w = 90, 1009
    actions = [Create("a", "file", noise((planes, w))), Create("b", origin, noise((planes, w)))]
    for k in range(1, planes - 1):
        actions.append(Launch(PLANE, None, {"a": "a", "b": "b", "k": k, "w": w}, (w,)))
    for back, order in ((1, range(1, planes)), (-1, range(planes - 2, -1, -1))):
        for k in order:
            actions.append(Launch(SWEEP, None, {"a": "b", "k": k, "back": back, "w": w}, (w,)))
    compare([Scenario("planes", [*actions, Read("b")])], [40 * KIB, 150 * KIB, 500 * KIB, None])


def test_stepping_through_planes_moves_each_once(device):
    planes, w = 200, 1024
    with Context(device.id, memory=128 * KIB) as context:
        a, b = (context.array(noise((planes, w))) for _ in range(2))
        kernel = load_kernel(context, device, PLANE)
        for k in range(1, planes - 1):
            kernel(Grid(w), a=a, b=b, k=k, w=w)
        b.numpy()
        assert reported(context, "a").place == "streamed"
        assert context.report().bytes_to_device == reported(context, "a").bytes
        assert context.report().passes == 1


@pytest.mark.parametrize("budget", [1200 * KIB, 2000 * KIB])
def test_a_wide_window_that_creeps_takes_few_copies(device, budget):
    n, far, events = 1 << 22, 200_000, []
    table = noise(n // 512 + far)
    with c_api.open_context(device.id, budget, trace=events.append) as context:
        y = context.zeros(n, np.uint32)
        load_kernel(context, device, CREEP)(Grid(n), t=context.array(table), y=y, far=far)
        assert np.array_equal(y.numpy(), np.repeat(table[:-far] + 3 * table[far:], 512))
        assert len(events) < 100 * context.report().tiles


def test_a_plane_past_the_end_is_refused(cli):
    cli.fails(WRONG_COMMAND, PLANE, "a=zeros:9,8 b=zeros:10,8 k=9 w=8 --global 8", "a", "too short")


def test_one_work_item_for_each_row_start_is_one_too_many(cli):
    cli.save(**sparse_arrays(100))
    line = "row=row.npy col=col.npy val=val.npy x=x.npy n=row.size --global n"
    cli.fails(WRONG_COMMAND, SPARSE, line, "outside", "--global")


def skewed_product(context, device, lengths):
    row = np.concatenate([[0], np.cumsum(lengths)]).astype(np.int32)
    given = {"row": row, "val": np.ones(row[-1], "u4"), "x": np.ones(1, "u4")}
    arrays = {name: context.array(values) for name, values in given.items()}
    n, col = len(lengths), context.zeros(row[-1], np.int32)
    y = context.zeros(n, np.uint32)
    load_kernel(context, device, SPARSE)(Grid(n, 16), **arrays, col=col, y=y, n=n)
    return y


def test_skewed_rows_are_cut_by_their_bytes(device):
    lengths = np.where(np.arange(60_000) < 1000, 500, 1)
    with Context(device.id, memory=512 * KIB) as context:
        assert skewed_product(context, device, lengths).numpy().tolist() == lengths.tolist()
        assert context.report().tiles < 500


def test_one_row_too_long_for_the_budget_is_refused_at_the_launch(device):
    lengths = np.where(np.arange(60_000) == 12_345, 100_000, 1)
    with Context(device.id, memory=512 * KIB) as context:
        assert "least" in device_memory_refusal(skewed_product, context, device, lengths)
