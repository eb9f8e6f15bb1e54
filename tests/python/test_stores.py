"""Other libraries' arrays as inputs and outputs. A test of a real library is skipped without it."""

import gc
import importlib
import re
import sys
import weakref
from pathlib import Path

import numpy as np
import pytest

import spillway
from tests.support.command import MIB, python_environment, run_program, sanitized, source_file
from tests.support.kernels import AXPY, STENCIL, assert_same_bits, copy_of, noise, stencil
from tests.support.package import context_fixture, like, load_kernel, refusal, stencil_steps
from tests.support.paths import ROOT
from tests.support.stores import Chunked

H, W = 1500, 333
GRID = noise((H, W))
GRID.flags.writeable = False
CHUNKS = (128, 100)

context = context_fixture("512K", scope="function")


@pytest.fixture
def kernel(context, opencl_device):
    return load_kernel(context, opencl_device, STENCIL)


@pytest.fixture
def axpy(context, opencl_device):
    return load_kernel(context, opencl_device, AXPY)


# ---- Real libraries. Each function gives an object with these values, and a way to read it again.


def h5py_dataset(folder, values):
    file = pytest.importorskip("h5py").File(folder / "data.h5", "w")
    swapped = values.dtype.newbyteorder()
    dataset = file.create_dataset("x", data=values, dtype=swapped, chunks=CHUNKS, compression=1)
    return dataset, lambda: dataset[...]


def zarr_array(folder, values, **options):
    zarr = pytest.importorskip("zarr", "3")
    array = zarr.create_array(folder / "data.zarr", data=values, chunks=CHUNKS, **options)
    return array, lambda: zarr.open_array(folder / "data.zarr")[...]


def sharded_zarr_array(folder, values):
    return zarr_array(folder, values, shards=(256, 200))


def tiff_memmap(folder, values):
    tifffile = pytest.importorskip("tifffile")
    tifffile.imwrite(folder / "data.tif", values, byteorder=">")
    mapped = tifffile.memmap(folder / "data.tif")
    return mapped, lambda: (mapped.flush(), tifffile.imread(folder / "data.tif"))[1]


def xarray_in_memory(_, values):
    array = pytest.importorskip("xarray").DataArray(values.copy(), dims=("y", "x"))
    return array, lambda: array.values


def compressed_tiff(folder, values):
    tifffile, zarr = pytest.importorskip("tifffile"), pytest.importorskip("zarr")
    tifffile.imwrite(folder / "data.tif", values, tile=(64, 64), compression="zlib")
    return zarr.open(tifffile.imread(folder / "data.tif", aszarr=True), mode="r"), None


def dask_array(_, values):
    uneven = ((700, 1, H - 701), (33, W - 33))
    return pytest.importorskip("dask.array").from_array(values - 1, uneven) + 1, None


def xarray_of_file(folder, values, **options):
    xarray, _ = pytest.importorskip("xarray"), pytest.importorskip("h5netcdf")
    stored = xarray.Dataset({"v": (("x", "y"), values.T)})
    stored.to_netcdf(
        folder / "data.nc", engine="h5netcdf", encoding={"v": {"chunksizes": (90, 70)}}
    )
    return xarray.open_dataset(folder / "data.nc", engine="h5netcdf", **options)["v"].T, None


def xarray_of_dask(folder, values):
    pytest.importorskip("dask")
    return xarray_of_file(folder, values, chunks={"y": 420})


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


@pytest.mark.parametrize("make", [h5py_dataset, zarr_array])
def test_two_handles_of_one_array_are_one_argument(context, axpy, tmp_path, make):
    first, read = make(tmp_path, GRID)
    is_zarr = make is zarr_array
    second = (
        importlib.import_module("zarr").open_array(tmp_path / "." / "data.zarr", mode="r+")
        if is_zarr
        else first.file["x"]
    )
    context.run([axpy.bind(x=first, y=second, a=2, n=GRID.size)] * 2)
    assert np.array_equal(read(), 9 * GRID)
    loaded = context.load(first)
    assert "still reads" in refusal(spillway.ArgumentError, like(context, GRID).save, second)
    assert np.array_equal(loaded.numpy(), 9 * GRID)


def zarr_by_url(folder):
    target, _ = zarr_array(folder, GRID)
    pytest.importorskip("fsspec")
    return importlib.import_module("zarr").open_array((folder / "data.zarr").as_uri()), target


def tiff_through_zarr(folder):
    target, _ = tiff_memmap(folder, GRID)
    store = importlib.import_module("tifffile").imread(folder / "data.tif", aszarr=True)
    return pytest.importorskip("zarr").open(store, mode="r"), target


def h5py_astype(folder):
    target, _ = h5py_dataset(folder, GRID)
    if not hasattr(target.astype("f8"), "shape"):
        pytest.skip("this h5py's astype gives no array")
    return target.astype("f8"), target


def virtual_dataset(folder, name="data.h5"):
    target, _ = h5py_dataset(folder, GRID)
    h5py = importlib.import_module("h5py")
    layout = h5py.VirtualLayout(GRID.shape, GRID.dtype)
    source = h5py.VirtualSource("data.h5" if name != "data.h5" else ".", "x", GRID.shape)
    layout[:9], layout[9:] = source[-9:], source[:-9]
    file = target.file if name == "data.h5" else h5py.File(folder / name, "w")
    return file.create_virtual_dataset("rolled", layout), target


def virtual_dataset_of_another_file(folder):
    return virtual_dataset(folder, "view.h5")


@pytest.mark.parametrize(
    "make",
    [zarr_by_url, tiff_through_zarr, h5py_astype, virtual_dataset, virtual_dataset_of_another_file],
)
def test_a_store_is_not_written_while_it_is_read_in_another_way(context, tmp_path, make):
    source, target = make(tmp_path)
    if make is not zarr_by_url:
        assert "overlaps" in refusal(spillway.ArgumentError, context.map, "x", x=source, out=target)
    loaded = context.load(source)
    assert "still reads" in refusal(spillway.ArgumentError, like(context, GRID).save, target)
    assert np.array_equal(np.sort(loaded.numpy(), 0), np.sort(GRID, 0))


def test_a_virtual_dataset_may_map_nothing_from_a_source(context, tmp_path):
    dataset, _ = h5py_dataset(tmp_path, GRID)
    h5py = importlib.import_module("h5py")
    layout, source = h5py.VirtualLayout(GRID.shape, GRID.dtype), h5py.VirtualSource(dataset)
    layout[:0], layout[:] = source[:0], source
    assert_same_bits(context.load(dataset.file.create_virtual_dataset("v", layout)).numpy(), GRID)


def test_a_new_dataset_may_take_the_former_name_of_a_loaded_one(context, tmp_path):
    dataset, _ = h5py_dataset(tmp_path, GRID)
    loaded, file = context.load(dataset), dataset.file
    file.move("x", "former")
    (loaded + 1).save(file.create_dataset("x", GRID.shape, GRID.dtype))
    assert np.array_equal(file["x"], GRID + 1)
    assert np.array_equal(file["former"], GRID)


def test_files_of_one_relative_name_in_two_folders_are_two_files(context, tmp_path, monkeypatch):
    datasets = []
    for name in ("in", "out"):
        (tmp_path / name).mkdir()
        monkeypatch.chdir(tmp_path / name)
        datasets.append(h5py_dataset(Path(), GRID)[0])
    context.map("2 * x", x=datasets[0], out=datasets[1])
    assert np.array_equal(datasets[1], 2 * GRID)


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


def test_arrays_of_one_name_in_two_archives_are_two_arguments(context, tmp_path):
    zarr, _ = pytest.importorskip("zarr", "3"), pytest.importorskip("fsspec")
    for value in (1, 5):
        with zarr.storage.ZipStore(tmp_path / f"{value}.zip", mode="w") as store:
            zarr.create_array(store, name="g/a", data=np.full(10, value))
    a, b = (zarr.open_array(f"zip://g/a::{tmp_path}/{value}.zip", mode="r") for value in (1, 5))
    assert context.reduce("sum", "b - a", a=a, b=b) == 40


def test_a_read_only_handle_is_no_output_but_may_be_the_input(context, tmp_path):
    target, read = zarr_array(tmp_path, GRID)
    source = importlib.import_module("zarr").open_array(tmp_path / "data.zarr", mode="r")
    assert "read-only" in refusal(spillway.ArgumentError, context.map, "x", x=GRID, out=source)
    context.map("2 * x", x=source, out=target)
    assert np.array_equal(read(), 2 * GRID)


def test_overlapping_parts_of_an_xarray_are_refused(context):
    array, _ = xarray_in_memory(None, GRID)
    message = refusal(spillway.ArgumentError, context.map, "x", x=array[:-9], out=array[9:])
    assert "overlaps" in message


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


def test_views_may_interleave_but_not_overlap(axpy, tmp_path):
    pairs = np.lib.format.open_memmap(tmp_path / "pairs.npy", "w+", np.uint32, (100_000, 2))
    pairs[...] = values = noise(pairs.shape)
    axpy(x=pairs[:, 0], y=pairs[:, 1], a=2, n=len(pairs))
    assert np.array_equal(pairs, np.stack([values[:, 0], values[:, 1] + 2 * values[:, 0]], 1))
    again = np.load(tmp_path / "pairs.npy", "r")
    for x in (pairs[::-1, 1], pairs.reshape(-1)[: len(pairs)], again[::-1, 1]):
        message = refusal(spillway.ArgumentError, axpy, x=x, y=pairs[:, 1], a=2, n=len(pairs))
        assert "overlaps" in message


def test_a_loaded_map_is_not_written_through_another(context, tmp_path):
    np.save(tmp_path / "x.npy", GRID)
    loaded, again = (
        context.load(np.load(tmp_path / "x.npy", "r")[:-9]),
        np.load(tmp_path / "x.npy", "r+"),
    )
    assert "still reads" in refusal(
        spillway.ArgumentError, context.map("x", x=loaded).save, again[9:]
    )
    assert "still reads" in refusal(spillway.ArgumentError, context.map, "1", out=again)
    context.map("1", out=again[-9:])
    assert_same_bits(loaded.numpy(), GRID[:-9])


@pytest.mark.parametrize(
    "write",
    [
        lambda x, out: out.__isub__(x.max(axis=0)),
        lambda x, out: np.clip(x, 5, 9, out=out),
        lambda x, out: x.round(0, out),
        lambda x, out: x.max(axis=0, out=out[0]),
        lambda x, out: np.cumsum(x, axis=0, out=out),
        lambda x, out: np.add.at(out, 0, x[1]),
        lambda x, out: np.copyto(out, x + 1),
        lambda x, out: np.copyto(src=x, dst=out),
        lambda x, out: np.clip(x, 5, 9, out=(out,)),
    ],
)
def test_numpy_does_not_write_what_is_loaded(context, write):
    values, other, expected = GRID.copy(), GRID + 1, GRID + 1
    loaded = context.load(values)
    assert "still reads" in refusal(spillway.ArgumentError, write, loaded, values)
    write(loaded, other)
    write(GRID, expected)
    assert_same_bits(other, expected)
    assert_same_bits(loaded.numpy(), GRID)


def test_windows_of_a_map_are_known_to_lie_in_its_file(context, tmp_path):
    np.save(tmp_path / "x.npy", GRID)
    windows = np.lib.stride_tricks.sliding_window_view(np.load(tmp_path / "x.npy", "r"), 2, 0)
    out = np.load(tmp_path / "x.npy", "r+")[1:]
    message = refusal(spillway.ArgumentError, context.map, "x", x=windows[..., 0], out=out)
    assert "overlaps" in message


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
