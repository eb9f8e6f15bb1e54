"""Other libraries' arrays as inputs and outputs. A test of a real library is skipped without it."""

import gc
import re
import sys
import weakref

import numpy as np
import pytest

import spillway
from tests.support.command import MIB, python_environment, run_program, sanitized, source_file
from tests.support.kernels import AXPY, STENCIL, assert_same_bits, copy_of, noise, stencil
from tests.support.libraries import (
    CHUNKS,
    GRID,
    H,
    W,
    compressed_tiff,
    dask_array,
    h5py_astype,
    h5py_dataset,
    sharded_zarr_array,
    tiff_memmap,
    xarray_in_memory,
    xarray_of_dask,
    xarray_of_file,
    zarr_array,
)
from tests.support.package import context_fixture, like, load_kernel, refusal, stencil_steps
from tests.support.paths import ROOT
from tests.support.stores import Chunked

context = context_fixture("512K", scope="function")


@pytest.fixture
def kernel(context, opencl_device):
    return load_kernel(context, opencl_device, STENCIL)


@pytest.fixture
def axpy(context, opencl_device):
    return load_kernel(context, opencl_device, AXPY)


# ---- Real libraries

WRITABLE = [h5py_dataset, zarr_array, sharded_zarr_array, tiff_memmap, xarray_in_memory]
LAZY = [dask_array, xarray_of_file, xarray_of_dask]


@pytest.mark.parametrize("make", [*WRITABLE, *LAZY, compressed_tiff])
def test_a_real_librarys_array_is_an_input(context, kernel, tmp_path, make):
    source, _ = make(tmp_path, GRID)
    out = np.empty_like(GRID)
    kernel(in_=source, out=out, w=W, h=H)
    assert_same_bits(out, stencil(GRID))
    assert context.reduce("max", "x", x=source) == GRID.max()
    loaded = context.load(source)
    assert_same_bits(
        stencil_steps(kernel, loaded, like(context, GRID), 4).numpy(), stencil(GRID, 4)
    )
    assert_same_bits(np.asarray(source).astype(np.uint32), GRID)


@pytest.mark.parametrize("make", WRITABLE)
def test_a_real_librarys_array_is_an_output(context, kernel, tmp_path, make):
    target, read = make(tmp_path, np.ones_like(GRID))
    kernel(in_=GRID, out=target, w=W, h=H)
    assert np.array_equal(read(), stencil(GRID))
    assert context.map("x + 1", x=target, out=target) is target
    assert np.array_equal(read(), stencil(GRID) + 1)
    context.array(GRID).save(target)
    assert np.array_equal(read(), GRID)


@pytest.mark.parametrize("make", LAZY)
def test_a_lazy_array_is_no_output(kernel, tmp_path, make):
    target, _ = make(tmp_path, GRID)
    assert "write no file" in refusal(
        spillway.ArgumentError, kernel, in_=GRID, out=target, w=W, h=H
    )


def test_a_tiff_series_is_told_how_to_become_an_array(context, tmp_path):
    tifffile = pytest.importorskip("tifffile")
    tifffile.imwrite(tmp_path / "data.tif", GRID)
    with tifffile.TiffFile(tmp_path / "data.tif") as file:
        assert "aszarr()" in refusal(spillway.ArgumentError, context.load, file.series[0])


def test_a_damaged_zarr_chunk_is_named(context, tmp_path):
    source, _ = zarr_array(tmp_path, GRID)
    (tmp_path / "data.zarr" / "c" / "5" / "1").write_bytes(b"damaged")
    message = refusal(spillway.FileError, context.reduce, "sum", "x", x=source)
    assert "cannot read x at [" in message


@pytest.mark.parametrize("shape", [(), (0, 3)])
def test_a_converted_dataset_may_have_no_rows(context, tmp_path, shape):
    _, dataset = h5py_astype(tmp_path)
    converted = dataset.file.create_dataset("y", data=np.ones(shape, np.int16)).astype("f8")
    assert_same_bits(context.load(converted).numpy(), np.ones(shape))


def test_a_dask_array_keeps_its_mask(context):
    dask = pytest.importorskip("dask.array")
    masked = dask.ma.masked_equal(dask.from_array(GRID, CHUNKS), GRID[700, 7])
    assert "masked" in refusal(spillway.FileError, context.reduce, "mean", "x", x=masked)
    assert "has a mask" in refusal(spillway.ArgumentError, context.array, masked)
    assert_same_bits(context.array(dask.ma.masked_invalid(dask.from_array(GRID))).numpy(), GRID)


@pytest.mark.parametrize("is_masked", [False, True])
def test_a_mask_over_records_counts_only_if_it_hides_a_field(context, is_masked):
    records = np.ma.masked_array(GRID[:5, :2].copy().view([("a", GRID.dtype), ("b", GRID.dtype)]))
    records.mask["b"][3] = is_masked
    lazy = pytest.importorskip("dask.array").from_array(records)
    if is_masked:
        assert "has a mask" in refusal(spillway.ArgumentError, context.array, lazy)
        assert "masked" in refusal(spillway.FileError, context.load(lazy).numpy)
    else:
        assert np.array_equal(context.array(lazy).numpy(), records.data)
        assert np.array_equal(context.load(lazy).numpy(), records.data)


def test_a_dask_array_cannot_read_an_array_of_the_same_context(context):
    dask = pytest.importorskip("dask.array")
    if not hasattr(pytest.importorskip("dask.threaded"), "ContextAwareThreadPoolExecutor"):
        pytest.skip("this Dask's threads lack the caller's contextvars")
    lazy = dask.from_array(context.array(GRID), CHUNKS)
    assert "cannot use its context" in refusal(spillway.FileError, context.load(lazy).numpy)
    assert_same_bits(lazy.compute(), GRID)


def test_a_loop_over_a_group_may_hold_h5pys_lock(opencl_device, tmp_path):
    pytest.importorskip("h5py")
    program = f"""
import h5py, numpy as np, spillway
with h5py.File("x.h5", "w") as file, spillway.Context("{opencl_device.id}") as context:
    file["a"], file["b"] = np.arange(9), np.arange(5)
    for name, dataset in file.items():
        context.map("x + 1", x=dataset, out=dataset)
        print(context.load(file[name]).numpy().max(), context.reduce("sum", "x", x=dataset))
    file.close()
    try:
        context.load(dataset)
    except spillway.ArgumentError as error:
        print("closed" in str(error))
"""
    ended = run_program([sys.executable, "-c", program], python_environment(), tmp_path, seconds=60)
    assert ended.stdout.split() == ["9", "45", "5", "15", "True"]


def test_no_library_is_imported():
    code = "import spillway, sys; print(*sys.modules)"
    modules = run_program([sys.executable, "-c", code], python_environment()).stdout.split()
    assert not {"h5py", "zarr", "tifffile", "dask", "xarray"} & set(modules)


# ---- Any object


def test_each_chunk_is_read_once_and_written_once_while_kernels_run(device, monkeypatch, tmp_path):
    monkeypatch.setenv("SPILLWAY_SCRATCH_DIR", str(tmp_path / "absent"))
    grid = noise((8000, W))
    source, target, seen = Chunked(grid, CHUNKS), Chunked(np.ones_like(grid), (77, 200)), []

    def watch(report):
        seen.append((len(source.reads), len(target.writes), report.launches_done))

    with spillway.Context(device.id, memory=MIB, host_memory=6 * MIB, progress=watch) as context:
        kernel = load_kernel(context, device, STENCIL)
        result = stencil_steps(kernel, context.load(source), like(context, grid), 6)
        result.save(target, keep=False)
        report = context.report()
        assert "given up" in refusal(spillway.Error, result.numpy)
    assert_same_bits(target.values, stencil(grid, 6))
    assert source.saw_each_once(source.reads)
    assert target.saw_each_once(target.writes)
    assert not source.writes + target.reads
    assert (report.passes, report.bytes_to_device, report.bytes_from_device) == (
        1,
        *[grid.nbytes] * 2,
    )
    assert any(reads < len(source.reads) and writes > 0 for reads, writes, _ in seen)


def test_a_result_that_is_given_up_goes_straight_to_its_file(opencl_device, monkeypatch, tmp_path):
    monkeypatch.setenv("SPILLWAY_SCRATCH_DIR", str(tmp_path / "absent"))
    with spillway.Context(opencl_device.id, memory="512K", host_memory=MIB) as context:
        kernel = load_kernel(context, opencl_device, STENCIL)
        result = stencil_steps(kernel, context.load(Chunked(GRID)), like(context, GRID), 3)
        result.save(tmp_path / "out.npy", keep=False)
    assert_same_bits(np.load(tmp_path / "out.npy"), stencil(GRID, 3))


def test_an_output_keeps_what_the_kernel_leaves_alone(axpy):
    x, y = noise(200_000), Chunked(noise(200_000, seed=1))
    expected = y.values + np.where(np.arange(x.size) < 70_001, 3 * x, 0).astype(np.uint32)
    axpy(spillway.Grid(70_001, pad=True), x=x, y=y, a=3, n=70_001)
    assert_same_bits(y.values, expected)


def test_a_periodic_chain_works_in_place(context, opencl_device):
    source = """// spillway: extent h, wrap, read in[i1-1 ... i1+1][w], overwrite out[i1][w]
    kernel void roll(global const uint *in, global uint *out, long w, long h) {
        long x = get_global_id(0), y = get_global_id(1);
        if (x < w && y < h)
            out[y * w + x] = in[(y + 1) % h * w + x] + 3 * in[(y + h - 1) % h * w + x];
    }"""
    roll, a, b = load_kernel(context, opencl_device, source), Chunked(GRID, (7, W)), Chunked(GRID)
    context.run([roll.bind(in_=a, out=b, w=W, h=H), roll.bind(in_=b, out=a, w=W, h=H)] * 3)
    expected = GRID
    for _ in range(6):
        expected = np.roll(expected, -1, 0) + 3 * np.roll(expected, 1, 0)
    assert_same_bits(a.values, expected)


@pytest.mark.parametrize("shape", [(), (0,), (3, 0), (1,), (5, 1, 7)])
@pytest.mark.parametrize("dtype", ["?", "f2", ">c8", "u1,i4"])
def test_any_shape_and_type_comes_back(context, shape, dtype):
    values = np.arange(np.prod(shape, dtype=int)).reshape(shape).astype(dtype)
    target = Chunked(np.ones_like(values))
    context.load(Chunked(values)).save(target)
    assert np.array_equal(target.values, values)


def test_a_store_that_raises_gives_a_clear_error_and_the_context_goes_on(context, kernel):
    source, target = Chunked(GRID, CHUNKS), Chunked(np.ones_like(GRID), CHUNKS)
    for broken, words in ((source, "cannot read in at ["), (target, "cannot write out at [")):
        broken.failing = 8, 1
        message = refusal(spillway.FileError, kernel, in_=source, out=target, w=W, h=H)
        assert words in message
        assert "OSError: the disk is on fire" in message
        broken.failing = None
        is_new = target.values == stencil(GRID)
        assert np.all(is_new | (target.values == 1))
        assert not is_new[8 * CHUNKS[0] : 9 * CHUNKS[0], CHUNKS[1] : 2 * CHUNKS[1]].any()
    kernel(in_=source, out=target, w=W, h=H)
    assert_same_bits(target.values, stencil(GRID))


def test_a_refused_call_leaves_its_output_alone(kernel):
    target = Chunked(np.ones_like(GRID))
    refusal(spillway.ArgumentError, kernel, in_=GRID, out=target, w=W, h=2**63)
    assert not target.writes


@pytest.mark.parametrize(
    ("spoil", "words"),
    [
        (lambda values: values[:1], "promise uint32 of shape"),
        (lambda values: values * 0.5, "is float64"),
        (lambda values: np.ma.masked_greater(values, 2**31), "masked"),
    ],
)
def test_a_slice_that_breaks_its_promise_is_an_error(context, spoil, words):
    class Careless(Chunked):
        def __getitem__(self, slices):
            return spoil(super().__getitem__(slices))

    assert words in refusal(spillway.FileError, context.load(Careless(GRID)).numpy)


def test_a_store_may_keep_what_it_is_given(context):
    class Keeper:
        shape, dtype, kept = GRID.shape, GRID.dtype, []

        def __setitem__(self, slices, values):
            self.kept.append((slices, values))

    context.map("x", x=GRID, out=Keeper())
    assert sum(values.size for _, values in Keeper.kept) == GRID.size
    assert all(np.array_equal(values, GRID[slices]) for slices, values in Keeper.kept)


def test_ctrl_c_within_a_store_reaches_the_caller(context):
    source = Chunked(GRID, CHUNKS)
    source.failing, source.failure = (5, 0), KeyboardInterrupt()
    with pytest.raises(KeyboardInterrupt):
        context.reduce("max", "x", x=source)
    source.failing = None
    assert context.reduce("max", "x", x=source) == GRID.max()


def test_a_store_cannot_use_its_context(context):
    class Meddler(Chunked):
        def __getitem__(self, _):
            context.finish()

    assert "cannot use its context" in refusal(
        spillway.FileError, context.load(Meddler(GRID)).numpy
    )


def test_a_store_is_let_go_with_its_array(context):
    source = Chunked(GRID)
    assert context.reduce("max", "x", x=context.load(source)) == GRID.max()
    alive, source = weakref.ref(source), None
    context.finish()
    gc.collect()
    assert alive() is None


def test_a_target_must_suit_the_array(context):
    for target in (Chunked(GRID.T), Chunked(GRID.view(np.int32))):
        assert "the target is" in refusal(spillway.ArgumentError, context.array(GRID).save, target)
    assert "a shape, a dtype" in refusal(TypeError, context.load, [1, 2])


def test_a_gibibyte_passes_in_bounded_memory(opencl_device, sources):
    if sanitized():
        pytest.skip("the sanitizer's own memory would be measured")
    program = f"""
import resource, numpy as np, spillway
class Planes:
    dtype, chunks, total = np.dtype("i4"), (8, 128, 128), 0
    def __init__(self, depth):
        self.shape = depth, 512, 512
    def __getitem__(self, slices):
        return np.full([part.stop - part.start for part in slices], slices[0].start // 8, "i4")
    def __setitem__(self, slices, values):
        self.total += int(values.sum(dtype="i8"))
with spillway.Context("{opencl_device.id}", memory="16M", host_memory="96M") as context:
    copy = context.kernel("{source_file(sources, opencl_device, copy_of("int"))}")
    for depth in (8, 1024):
        copy(x=Planes(depth), y=(y := Planes(depth)), n=depth << 18)
        print(y.total, open("/proc/self/status").read().split("VmHWM:")[1].split()[0])
"""
    printed = run_program([sys.executable, "-c", program], python_environment()).stdout
    _, small, total, large = map(int, printed.split())
    assert total == sum(range(128)) << 21
    assert (large - small) * 1024 <= 96 * MIB


# ---- Views and tensors


@pytest.mark.parametrize(
    "arrange",
    [
        lambda room: room[::2, 1::2],
        lambda room: room[H:, W:][::-1, ::-1],
        lambda room: room.reshape(2 * W, 2 * H)[:W, :H].T,
        lambda room: room.reshape(-1)[: H * W].reshape(H, W).view(">u4"),
        lambda room: room.reshape(-1).view("u1")[1 : 1 + GRID.nbytes].view("u4").reshape(H, W),
    ],
    ids=["strided", "reversed", "transposed", "swapped", "unaligned"],
)
def test_any_view_is_an_input_and_an_output(kernel, arrange):
    source, target = noise((2 * H, 2 * W)), noise((2 * H, 2 * W), seed=1)
    expected = target.copy()
    arrange(expected)[...] = stencil(arrange(source).astype(np.uint32))
    kernel(in_=arrange(source), out=arrange(target), w=W, h=H)
    assert_same_bits(target, expected)


class Tensor:
    def __init__(self, values, device=(1, 0)):
        self.values, self.device = values, device

    def __dlpack__(self, **options):
        return self.values.__dlpack__(**options)

    def __dlpack_device__(self):
        return self.device


def test_a_dlpack_tensor_on_the_host_is_an_array(context, kernel):
    out = np.empty_like(GRID)
    kernel(in_=Tensor(np.asfortranarray(GRID)), out=out, w=W, h=H)
    assert_same_bits(out, stencil(GRID))
    assert_same_bits(context.array(Tensor(out)).numpy(), out)
    assert "device's memory" in refusal(spillway.ArgumentError, context.load, Tensor(out, (2, 0)))


@pytest.mark.parametrize("axis", [0, -1])
def test_a_dlpack_tensor_has_axes_without_telling_its_shape(context, axis):
    highest = context.reduce("max", "x", x=Tensor(GRID.copy()), axis=axis)
    assert_same_bits(highest, GRID.max(axis))


def test_a_dlpack_tensor_is_an_output(kernel):
    out = np.empty_like(GRID)
    if not np.from_dlpack(out).flags.writeable:
        pytest.skip("this NumPy takes every DLPack tensor for read-only")
    kernel(in_=GRID, out=Tensor(out), w=W, h=H)
    assert_same_bits(out, stencil(GRID))


# ---- Small inputs

FILTER = """\
kernel void filter(global const uint *x, global uint *y, global const uint *taps, long n) {
    long i = get_global_id(0);
    if (i < n)
        y[i] = taps[0] * x[i] + (i + 1 < n ? taps[1] * x[i + 1] : 0);
}
"""


def test_a_small_input_does_not_end_a_chain(context, opencl_device):
    kernel, expected = load_kernel(context, opencl_device, FILTER), noise(400_000)
    x, y, taps = context.array(expected), like(context, expected), np.array([3, 0], np.uint32)
    for step in range(40):
        taps[1] = step % 20
        kernel(x=x, y=y, taps=taps, n=x.size)
        x, y, expected = y, x, 3 * expected + taps[1] * np.append(expected[1:], np.uint32(0))
    taps[:] = 0
    assert context.report().passes == 0
    assert_same_bits(x.numpy(), expected)
    assert context.report().passes <= 2
    assert context.report().arrays[-1].name == "taps"


def test_the_microscopy_example_crosses_the_bus_once(device):
    pytest.importorskip("zarr", "3")
    script = ROOT / "examples" / "microscopy" / "run_microscopy.py"
    words = [sys.executable, script, "--size", "90", "--memory", "6M", "--device", device.id]
    printed = run_program(words, python_environment()).stdout
    assert "Checked:" in printed
    assert all(1 <= float(share) < 1.1 for share in re.findall(r"\d\.\d\d", printed))
