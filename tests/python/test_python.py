"""The Python package: results, who may touch an array when, and how runs and programs end."""

import contextlib
import copy
import gc
import itertools
import re
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import spillway
from examples.heat.run_heat import with_numpy
from tests.support.command import HANG_SECONDS, PIPES, python_environment, source_file
from tests.support.kernels import assert_same_bits, axpy_of, noise
from tests.support.package import context_fixture, stencil_steps
from tests.support.paths import ROOT

HEAT = ROOT / "examples" / "heat" / "heat.cl"
AXPY = axpy_of("int")
KINDS = """\
typedef struct { char tag; int value; } item;
// spillway: write items[i0]
kernel void kinds(global item *items, item extra, int2 pad, local int *room, ulong big) {
    room[get_local_id(0)] = pad.x * pad.y + extra.value + (int)(big >> 63) + MORE;
    items[get_global_id(0)].value += room[get_local_id(0)];
}
"""
ITEM = np.dtype([("tag", "i1"), ("value", "i4")], align=True)
N = 100_000
X = np.arange(N, dtype=np.int32)
X.flags.writeable = False
BUDGET = "256K"

context = context_fixture(BUDGET, scope="function")


@pytest.fixture
def axpy_file(sources, opencl_device):
    return source_file(sources, opencl_device, AXPY)


@pytest.fixture
def axpy(context, axpy_file):
    return context.kernel(axpy_file)


@pytest.fixture
def script(opencl_device, axpy_file):
    """Starts a program that has `context` and `axpy`."""
    started = []

    def start(text, options=""):
        prelude = (
            "import os, numpy as np, spillway\n"
            f"context = spillway.Context('{opencl_device.id}', memory='{BUDGET}', {options})\n"
            f"axpy, n = context.kernel('{axpy_file}'), {N}\n"
        )
        started.append(python("-c", prelude + text))
        return started[-1]

    yield start
    for process in started:
        process.kill()


def python(*arguments):
    """The program finds the package, and must need nothing else of the checkout."""
    environment = python_environment(PYTHONPATH=str(ROOT / "python"))
    return subprocess.Popen([sys.executable, *arguments], env=environment, text=True, **PIPES)


def output_of(process):
    output, errors = process.communicate(timeout=HANG_SECONDS)
    assert process.returncode == 0, errors
    assert "Traceback" not in errors
    return output


def refused(words):
    return pytest.raises(spillway.ArgumentError, match=re.escape(words))


def mapped_file(path, mode):
    if not path.exists():
        np.save(path, X)
    return np.load(path, mmap_mode=mode)


# ---- Results ----


@pytest.mark.parametrize("owned", [False, True], ids=["ndarrays", "Arrays"])
def test_the_heat_loop_is_fused_and_right(device, owned):
    start, steps = noise((512, 256), np.float32), 16
    with spillway.Context(device.id, memory=BUDGET) as context:
        heat = context.kernel(HEAT.with_suffix(device.suffix))
        a, b = (context.array(start) if owned else start.copy() for _ in "ab")
        if owned:
            a = stencil_steps(heat, a, b, steps)
        else:
            pair = [heat.bind(in_=x, out=y, w=256, h=512) for x, y in ((a, b), (b, a))]
            context.run(pair * (steps // 2))
        assert_same_bits(np.asarray(a), with_numpy(start, steps))
        report = context.report()
    assert report.device in spillway.devices()
    assert report.passes <= steps // 4
    assert report.peak_device_bytes <= 256 << 10


def test_each_call_sees_what_views_changed_and_shows_in_them(device, sources, tmp_path):
    x, base = mapped_file(tmp_path / "x.npy", "r"), mapped_file(tmp_path / "y.npy", "r+")
    with spillway.Context(device.id, memory=BUDGET) as context:
        axpy = context.kernel(source_file(sources, device, AXPY))
        axpy(x=x[1:], y=base[1:], a=2, n=N - 1)
        assert_same_bits(np.asarray(base), 3 * X)
        base[::2] = 0
        axpy(x=base[1:], y=base[1:], a=1, n=N - 1)
    assert_same_bits(np.load(tmp_path / "y.npy"), 6 * X * (X % 2))


def test_map_and_reduce(device):
    x = noise((300, 333), np.int16)
    with spillway.Context(device.id, memory=BUDGET) as context:
        assert_same_bits(context.map("a*x", a=3, x=x), 3 * x.astype(np.int32))
        assert_same_bits(context.reduce("sum", "x", x=x, lanes=333), x.sum(0, np.int64))
        assert context.reduce("argmax", "x", x=x) == x.argmax()


@pytest.mark.parametrize("order", [(0, 1, 2, 3), (3, 2, 1, 0), (1, 3, 0, 2)])
def test_recorded_reductions_share_a_pass_in_any_order(context, axpy, order):
    x, y, sums = context.array(X), context.zeros(N, np.int32), []
    for _ in order:
        axpy(a=2, x=x, y=y, n=N)
        sums.append(context.record_reduce("sum", "y", y=y))
    assert context.report().passes == 0
    assert [int(sums[k]) for k in order] == [2 * (k + 1) * X.sum(dtype=np.int64) for k in order]
    assert context.report().passes == 1


def test_accumulators_share_a_pass(context):
    source = """// spillway: read x[i0], reduce(+) odd
    kernel void count(global const int *x, global int *odd) {
        if (x[get_global_id(0)] % 2) atomic_inc(odd);
    }"""
    count, x = context.kernel("count.cl", source=source), context.array(X)
    counts = [context.zeros(1, np.int32) for _ in range(3)]
    for odd in counts:
        count(x=x, odd=odd)
    assert [odd.item() for odd in counts] == [N // 2] * 3
    assert context.report().passes == 1


def test_a_reduction_leaves_the_launches_after_the_last_one_recorded(context, axpy):
    x, y = context.array(X), context.zeros(N, np.int32)
    peak = context.record_reduce("max", "x", x=x)
    needed = context.report().launches_recorded
    axpy(a=2, x=x, y=y, n=N)
    context.record_reduce("max", "y", y=y)  # nobody can read this one
    assert float(peak) == N - 1
    assert context.report().launches_done == needed


def test_a_recorded_reduction_is_an_array(context):
    values = X.copy()
    columns = context.record_reduce("max", "x", x=values, lanes=2)
    values[:] = 0
    assert columns.numpy().tolist() == [N - 2, N - 1]
    with pytest.raises(TypeError, match="2 elements"):
        float(columns)
    total = context.record_reduce("sum", "x", x=columns)
    assert (total.shape, total.dtype, total.item()) == ((1,), np.int64, 2 * N - 3)


def test_map_gives_the_kind_of_array_that_it_got(context):
    indices = context.map("i", count=N, dtype=np.int32)
    assert isinstance(indices, spillway.Array)
    out = X.copy()
    assert context.map("x + y", x=indices, y=out, out=out) is out
    assert_same_bits(out, 2 * X)
    assert context.map("a*x", a=0.5, x=X[:0]).dtype == np.float64
    assert context.map("a*x", a=np.float32(0.5), x=X[:3]).tolist() == [0, 0.5, 1]
    with refused("out is read-only"):
        context.map("x", x=indices, out=X)


def test_records_vectors_local_memory_and_macros(context):
    kinds = context.kernel("kinds.cl", source=KINDS, defines={"MORE": 1000})
    grid, items = spillway.Grid(64, 8), np.zeros(64, ITEM)
    rest = {"extra": np.array((0, 100), ITEM), "pad": (6, 7), "room": 8, "big": 2**63}
    kinds(grid, items=items, **rest)
    owned = context.array(items)
    kinds(grid, items=owned, **rest)
    assert owned.numpy()["value"].tolist() == [2 * 1143] * 64
    with refused("align=True"):
        kinds(grid, items=np.zeros(64, "i1,i4"), **rest)
    with refused("does not fit pad"):
        kinds(grid, items=items, **{**rest, "pad": (2**31, 1)})


def test_arrays_take_any_layout_and_go_through_files(context, tmp_path):
    values = noise((30, 40), np.int32)
    context.array(values.astype(">i4").T[::2]).save(tmp_path / "a.npy")
    loaded = context.load(tmp_path / "a.npy", np.float64)
    assert_same_bits(loaded.numpy(), values.T[::2].astype(np.float64))
    assert context.array(np.int8(5)).view() == 5
    assert context.zeros((0, 3), bool).view().shape == (0, 3)


@pytest.mark.parametrize(
    "arrange",
    [
        lambda x: x,
        lambda x: x.T,
        lambda x: x[::-1, 1::2],
        lambda x: x.view(x.dtype.newbyteorder()),
        lambda x: x.reshape(-1).view(np.uint8)[1:-3].view(np.uint32),
        lambda x: np.broadcast_to(x[0], x.shape),
        lambda x: x.reshape(-1)[:-1].view(ITEM)[::-1],
    ],
    ids=["contiguous", "transposed", "strided", "swapped", "unaligned", "broadcast", "records"],
)
def test_a_large_array_is_a_copy_both_ways(context, arrange):
    x = noise((2049, 4099))
    expected = arrange(x.copy())
    array = context.array(arrange(x))
    x[...] = 0
    array.numpy()[...] = np.zeros((), array.dtype)
    assert np.array_equal(array.numpy(), expected)


def test_the_example_prints_what_numpy_computes():
    plate = np.zeros((1024, 1024), np.float32)
    plate[500:524, 500:524] = 100
    centre = with_numpy(plate[256:768, 256:768], 256)[256, 256]
    assert f" {centre:.2f} " in output_of(python(HEAT.with_suffix(".py")))


# ---- Who may touch an array ----


def test_no_launch_waits_on_an_ndarray(context, axpy):
    x, y = X.copy(), context.zeros(N, np.int32)
    axpy(x=x, y=y, a=1, n=N)
    x[:] = -1
    assert_same_bits(y.numpy(), X)


def test_a_generator_ends_before_any_array_is_lent(context, axpy):
    y, seen = np.zeros(N, np.int32), []

    def launches():
        for _ in range(1100):
            seen.append(y[1])
            yield axpy.bind(spillway.Grid(2), x=X, y=y, a=1, n=2)

    context.run(launches())
    assert (set(seen), y[1]) == ({0}, 1100)


def test_a_writable_view_waits_for_readers_and_holds_off_launches(context, axpy):
    x, y = context.array(X), context.zeros(N, np.int32)
    axpy(x=x, y=y, a=1, n=N)
    assert context.report().launches_done == 0
    part = x.view(writable=True)[1:][::2]
    part[:] = 0
    with refused("view of x is still alive"):
        axpy(x=x, y=y, a=1, n=N)
    with refused("x is a view of an Array"):
        axpy(x=part[:1], y=y, a=1, n=1)
    del part
    axpy(x=x, y=y, a=1, n=N)
    assert_same_bits(y.numpy(), X * (2 - X % 2))
    with pytest.raises(ValueError, match="WRITEABLE"):
        y.view().flags.writeable = True


@pytest.mark.parametrize(
    ("spoil", "words"),
    [
        (lambda y: np.frombuffer(y.tobytes(), np.int32), "read-only"),
        (lambda y: y.astype(object), "object"),
        (np.ma.array, "mask"),
    ],
)
def test_an_unusable_array_is_refused_before_anything_runs(context, axpy, spoil, words):
    y = X.copy()
    with refused(words):
        context.run(axpy.bind(x=X, y=each, a=1, n=N) for each in (y, spoil(X.copy())))
    assert_same_bits(y, X)


def test_overlaps_are_refused_in_memory_and_in_files(axpy, tmp_path):
    y, path = X.copy(), tmp_path / "x.npy"
    with refused("y overlaps x"):
        axpy(x=y[1:], y=y[:-1], a=1, n=N - 1)
    reader, writer = mapped_file(path, "r"), mapped_file(path, "r+")
    with refused("y overlaps x"):
        axpy(x=reader[:10], y=writer[9:19], a=1, n=10)
    with refused("y is read-only"):
        axpy(x=X, y=reader, a=1, n=N)
    axpy(x=reader[:10], y=writer[10:20], a=1, n=10)
    assert reader[10:20].tolist() == list(range(10, 30, 2))


def test_objects_die_in_any_order(opencl_device, axpy_file):
    for order in itertools.permutations(["context", "axpy", "x"]):
        context = spillway.Context(opencl_device.id, memory=BUDGET)
        held = {"context": context, "axpy": context.kernel(axpy_file), "x": context.array(X)}
        y = context.zeros(N, np.int32)
        held["axpy"](x=held["x"], y=y, a=1, n=N)
        thread = context._worker._thread
        del context
        for name in order:
            del held[name]
        cycle = [y.view()]
        cycle.append(cycle)
        del y
        gc.collect()
        assert_same_bits(cycle[0], X)
        del cycle
        gc.collect()
        thread.join(HANG_SECONDS)
        assert not thread.is_alive()


def test_only_views_outlast_closing(context, axpy):
    x, y = context.array(X), context.array(X)
    view = x.view()
    context.close()
    for use in (y.numpy, context.finish, lambda: axpy(x=X, y=y, a=1, n=N)):
        with refused("closed"):
            use()
    assert_same_bits(view, X)


def test_threads_share_a_kernel(axpy):
    def work(k):
        y = np.zeros(N, np.int32)
        for _ in range(10):
            axpy(x=X, y=y, a=k, n=N)
        return np.array_equal(y, 10 * k * X)

    with ThreadPoolExecutor(4) as threads:
        assert all(threads.map(work, range(8)))


# ---- Failures and endings ----


def test_wrong_arguments_are_named(context, axpy, opencl_device):
    good = {"x": X, "y": X.copy(), "a": 1, "n": N}
    axpy(**good)
    with pytest.raises(TypeError, match="needs a value for a, n"):
        axpy(x=X, y=good["y"])
    with pytest.raises(TypeError, match="no parameter 'z'"):
        axpy(**good, z=1)
    with pytest.raises(TypeError, match="x needs an ndarray"):
        axpy(**{**good, "x": [1]})
    for k in (2**31, 2**64 + 1, 0.5):
        with refused("does not fit a"):
            axpy(**{**good, "a": k})
    with refused("global_size is -1"):
        axpy(spillway.Grid(-1), **good)
    with spillway.Context(opencl_device.id) as other, refused("another context"):
        axpy(**{**good, "x": other.array(X)})
    with pytest.raises(TypeError, match="defines takes a dict"):
        context.kernel("add.cl", defines=["N=4"])
    with pytest.raises(TypeError, match="cannot be copied"):
        copy.copy(context.array(X))


def test_failures_have_their_classes(context, axpy_file, tmp_path):
    with pytest.raises(spillway.FileError, match="absent"):
        context.load(tmp_path / "absent.npy")
    with pytest.raises(spillway.SourceError, match="MORE"):
        context.kernel("kinds.cl", source=KINDS)
    with pytest.raises(spillway.NoDeviceError):
        spillway.Context("opencl:99")
    with refused("no size"):
        spillway.Context(memory="much")
    liar = context.kernel(axpy_file, access="read x[i0], overwrite y[i0]")
    with pytest.raises(spillway.DeclarationError):
        liar.bind(x=X, y=X.copy(), a=1, n=N).verify()


@pytest.mark.parametrize(
    ("size", "nbytes"), [("0.5MB", 500_000), ("2mib", 2 << 20), (10**6, 10**6)]
)
def test_sizes_read_as_on_the_command_line(opencl_device, size, nbytes):
    with spillway.Context(opencl_device.id, memory=size) as context:
        assert context.report().budget_bytes == nbytes


def test_notes_are_logged(axpy, caplog):
    y = X.copy()
    axpy.bind(x=X, y=y, a=1, n=N).verify()
    assert [(r.name, r.levelname) for r in caplog.records] == [("spillway", "WARNING")]
    assert_same_bits(y, X)


def test_an_exception_in_progress_stops_the_run_and_spoils_its_output(opencl_device, axpy_file):
    actions = [lambda: 1 / 0]
    with spillway.Context(
        opencl_device.id, memory=BUDGET, progress=lambda _: actions and actions.pop()()
    ) as context:
        axpy, x, y = context.kernel(axpy_file), context.array(X), context.array(X)
        axpy(x=x, y=y, a=1, n=N)
        with pytest.raises(ZeroDivisionError):
            y.numpy()
        with pytest.raises(spillway.StoppedError, match="launch 1"):
            y.numpy()
        actions.append(context.finish)
        with refused("callback"):
            axpy(x=x, y=X.copy(), a=1, n=N)
        assert context.reduce("max", "x", x=x) == N - 1


def test_half_a_run_is_no_result(context, axpy):
    x, y, late = (context.array(X) for _ in range(3))
    good, bad = axpy.bind(x=x, y=y, a=1, n=N), axpy.bind(x=x, y=late, a=2**40, n=N)
    with refused("does not fit a"):
        context.run([bad, good])
    assert_same_bits(y.numpy(), X)
    with refused("does not fit a"):
        context.run([good, bad, good])
    for use in (y.numpy, late.view, lambda: context.reduce("sum", "y", y=y)):
        with pytest.raises(spillway.StoppedError, match="launch 2 of 3"):
            use()
    assert_same_bits(x.numpy(), X)


def test_ctrl_c_while_recording_spoils_the_output(script):
    process = script(
        "import os, signal, time\n"
        "x, y = context.zeros(n, 'i4'), context.zeros(n, 'i4')\n"
        "launch = axpy.bind(x=x, y=y, a=1, n=n)\n"
        "def submit(*arguments):\n"
        "    spillway.Launch._submit(launch, *arguments)\n"
        "    os.kill(os.getpid(), signal.SIGINT)\n"
        "    while context._worker._is_wanted(): time.sleep(0.01)\n"
        "launch._submit = submit\n"
        "try: context.run([launch] * 3)\n"
        "except KeyboardInterrupt: print(x.numpy().sum(), context.report().tiles)\n"
        "try: y.numpy()\n"
        "except spillway.StoppedError: print('spoilt')\n"
    )
    assert output_of(process) == "0 0\nspoilt\n"


def test_a_formula_without_arrays_needs_a_count(context):
    for ask in (lambda: context.reduce("sum", "a", a=3), lambda: context.map("i")):
        with refused("count"):
            ask()
    assert context.reduce("sum", "a", a=3, count=0) == 0
    assert context.map("i", out=np.zeros(3, np.int64)).tolist() == [0, 1, 2]


def test_records_are_not_loaded_as_bytes(context, tmp_path):
    np.zeros(2, ITEM).tofile(tmp_path / "items.bin")
    with refused("records"):
        context.load(tmp_path / "items.bin", ITEM)


def test_a_vector_of_three_takes_three_numbers(context):
    source = "kernel void k(global int *y, int3 a, int4 b) { *y = a.x + a.z + b.w; }"
    kernel, y = context.kernel("k.cl", source=source), np.zeros(1, np.int32)
    kernel(spillway.Grid(1), y=y, a=[1, 2, 30], b=[0, 0, 0, 400])
    assert y[0] == 431
    with refused("b"):
        kernel(spillway.Grid(1), y=y, a=[1, 2, 3], b=[1, 2, 3])


# Run to its end, it would take many times as long as a test may.
ENDLESS = (
    "x, y = np.ones((2, 10 * n), np.int32)\n"
    "launches = [axpy.bind(x=x, y=y, a=1, n=x.size)] * 3_000_000\n"
)


def test_ctrl_c_stops_a_run_and_the_context_goes_on(script):
    process = script(
        f"{ENDLESS}"
        "try:\n"
        "    context.run(launches)\n"
        "except KeyboardInterrupt:\n"
        "    print('then', context.reduce('sum', 'x', x=x[:7]))\n",
        "progress=lambda report: report.tiles and print('running', flush=True)",
    )
    assert process.stdout.readline() == "running\n"
    process.send_signal(signal.SIGINT)
    assert output_of(process).endswith("then 7\n")


def test_a_program_ends_with_work_pending_and_running(script):
    process = script(
        f"{ENDLESS}"
        "import threading\n"
        "running, a, view = threading.Event(), context.zeros(n, 'i4'), context.array([7]).view()\n"
        "axpy(x=a, y=a, a=1, n=n)\n"
        "def work():\n"
        "    try: context.run(launches)\n"
        "    except spillway.Error: pass\n"
        "threading.Thread(target=work, daemon=True).start()\n"
        "running.wait()\n"
        "print(view)\n",
        "progress=lambda _: running.set()",
    )
    assert output_of(process) == "[7]\n"


def test_a_forked_child_gets_an_error_and_no_hang(script):
    process = script(
        "if os.fork() == 0:\n"
        "    try: context.finish()\n"
        "    except spillway.ArgumentError as error: print(error, flush=True)\n"
        "    os._exit(0)\n"
        "os.wait()\n"
    )
    assert "forked" in output_of(process)


MATRIX = np.arange(12, dtype=np.int32).reshape(3, 4)


@pytest.mark.parametrize(
    "keyword",
    [
        {"lane": 4},
        {"initial": 5},
        {"where": MATRIX > 3},
        {"out": np.zeros((3, 4))},
    ],
    ids=lambda keyword: next(iter(keyword)),
)
def test_a_keyword_of_numpy_that_would_change_the_result_is_refused(context, keyword):
    with pytest.raises(TypeError, match=f"reduce has no keyword '{next(iter(keyword))}'"):
        context.reduce("sum", "x", x=MATRIX, **keyword)


def test_other_keywords_that_would_be_lost(context):
    with pytest.raises(TypeError, match="map has no keyword 'where'"):
        context.map("x", x=MATRIX, where=MATRIX > 3)
    with refused("the count is 0, but the arrays have 12 elements"):
        context.reduce("sum", "x", x=MATRIX, count=0)
    advised = context.reduce("sum", "x", x=MATRIX, lanes=MATRIX.shape[1])
    assert advised.tolist() == MATRIX.sum(axis=0).tolist()
    assert context.reduce("sum", "x*axis", x=MATRIX, axis=2) == 132


def test_many_arrays_share_passes_and_overlaps_among_them_are_found(context, axpy, tmp_path):
    rows = np.zeros((300, 8), np.int32)
    order = np.random.default_rng(1).permutation(len(rows))
    launches = [axpy.bind(x=X[:8], y=rows[row], a=int(row), n=8) for row in order]
    context.run(launches)
    assert_same_bits(rows, np.outer(np.arange(300), X[:8]).astype(np.int32))
    assert context.report().passes < 30
    with refused("y overlaps y"):
        context.run([*launches, axpy.bind(x=X[:8], y=rows.ravel()[1207:1215], a=1, n=8)])


def test_maps_of_one_file_clash_exactly_where_a_written_byte_is_shared(context, axpy, tmp_path):
    path, rng = tmp_path / "x.bin", np.random.default_rng(2)
    np.zeros(100, np.int32).tofile(path)
    verdicts = set()
    for _ in range(60):
        spans = [(int(rng.integers(80)), int(rng.integers(1, 20))) for _ in range(4)]
        maps = [np.memmap(path, np.int32, "r+", 4 * first, (count,)) for first, count in spans]
        users = np.zeros((4, 100), bool)
        for row, (first, count) in zip(users, spans, strict=True):
            row[first : first + count] = True
        clash = bool(np.any((users.sum(axis=0) > 1) & users[1::2].any(axis=0)))
        verdicts.add(clash)
        launches = [axpy.bind(spillway.Grid(1), x=maps[i], y=maps[i + 1], a=0, n=1) for i in (0, 2)]
        with refused("overlaps") if clash else contextlib.nullcontext():
            context.run(launches)
    assert verdicts == {True, False}


def test_each_array_has_a_report(context, axpy):
    owned = context.array(X)
    axpy(x=owned, y=X.copy(), a=1, n=N)
    report = context.report()
    read, written = report.arrays
    assert (read.name, read.bytes, read.place) == ("x", X.nbytes, "streamed")
    assert (read.bytes_to_device, read.bytes_from_device) == (X.nbytes, 0)
    assert (written.name, written.backing, written.traffic_unknown) == ("y", "memory", False)
    assert written.bytes_to_device == written.bytes_from_device == X.nbytes
    assert (report.bytes_to_device, report.bytes_from_device) == (2 * X.nbytes, X.nbytes)


def test_an_array_used_in_host_memory_has_unknown_traffic(context, axpy_file):
    context.kernel(axpy_file, access="read x[*], write y[i0]")(x=X, y=X.copy(), a=1, n=N)
    found = [(each.name, each.place, each.traffic_unknown) for each in context.report().arrays]
    assert found == [("x", "host", True), ("y", "streamed", False)]


def test_an_unused_keyword_that_changes_nothing_gets_one_note(context, caplog):
    row = MATRIX[1]
    for _ in range(3):
        assert context.reduce("sum", "x", x=row, axis=0, keepdims=False, initial=0) == row.sum()
        assert context.map("2<x<5", x=row, scale=2).tolist() == [1] * 4
    starts = [message.split()[0] for message in caplog.messages]
    assert starts == ["initial", "expression:1:4:", "scale"]


@pytest.mark.parametrize("choice", ["gpu", "cuda", "cuda:0", "opencl:99", "pocl"])
def test_a_device_that_is_absent_is_answered_with_the_cpu(cli, choice):
    present = spillway.devices()
    if any(device.type != "cpu" for device in present):
        pytest.skip("about a machine with only a CPU")
    with pytest.raises(spillway.Error) as caught, spillway.Context(choice) as context:
        context.map("i", count=3)
    assert f"{present[0].id} is a CPU" in str(caught.value)
    assert 'Context(device="cpu")' in str(caught.value)
    words = ["map", "i", "--count", "3", "-o", "-", "--device"]
    complaint = cli.call([*words, choice], status=1 if choice == "gpu" or ":" in choice else 2)
    assert "use --device cpu" in complaint.stderr
    assert cli.call([*words, "cpu"]).stdout.split() == ["0", "1", "2"]
