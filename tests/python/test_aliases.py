"""Objects that share their storage are recognised, and objects that only look alike are not."""

import importlib
from pathlib import Path

import numpy as np
import pytest

import spillway
from tests.support.kernels import AXPY, assert_same_bits, noise
from tests.support.libraries import (
    GRID,
    h5py_astype,
    h5py_dataset,
    tiff_memmap,
    xarray_in_memory,
    zarr_array,
)
from tests.support.package import context_fixture, like, load_kernel, refusal

context = context_fixture("512K", scope="function")


@pytest.fixture
def axpy(context, opencl_device):
    return load_kernel(context, opencl_device, AXPY)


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


def tiff_sequence(folder):
    target, _ = tiff_memmap(folder, GRID)
    tifffile = importlib.import_module("tifffile")
    tifffile.imwrite(folder / "before.tif", GRID)
    store = tifffile.imread(str(folder / "*.tif"), aszarr=True)
    return pytest.importorskip("zarr").open(store, mode="r"), target


def npy_by_name(folder):
    np.save(folder / "a:b.npy", GRID)
    return folder / "a:b.npy", np.load(folder / "a:b.npy", "r+")


def raw_by_name(folder):
    GRID.tofile(folder / "x.raw")
    return folder / "x.raw", np.memmap(folder / "x.raw", GRID.dtype, "r+", shape=GRID.shape)


def dataset_by_name(folder):
    h5py = pytest.importorskip("h5py")
    with h5py.File(folder / "data.h5", "w") as file:
        file["x"] = GRID
    return f"{folder}/data.h5:/x", None


@pytest.mark.parametrize("make", [tiff_sequence, npy_by_name, raw_by_name, dataset_by_name])
def test_a_file_is_not_written_in_place_while_it_is_loaded(context, tmp_path, make):
    source, target = make(tmp_path)
    loaded = context.load(source, GRID.dtype)
    if make is dataset_by_name:
        target = importlib.import_module("h5py").File(tmp_path / "data.h5", "r+")["x"]
    assert "still reads" in refusal(spillway.ArgumentError, like(context, GRID).save, target)
    assert "still reads" in refusal(spillway.ArgumentError, context.map, "1", out=target)
    assert_same_bits(np.asarray(target, GRID.dtype), GRID)
    del loaded
    context.map("1", out=target)
    assert np.all(target[...] == 1)


def test_recorded_launches_read_a_file_before_it_is_written(context, tmp_path):
    path, target = npy_by_name(tmp_path)
    earlier = context.map("x", x=context.load(path))
    context.map("x", x=context.load(path)[:-9]).save(target[9:])
    assert_same_bits(target[9:], GRID[:-9])
    assert_same_bits(earlier.numpy(), GRID)


def test_a_file_that_was_converted_whole_may_be_written(context, tmp_path):
    path, target = npy_by_name(tmp_path)
    converted = context.load(path, np.float64)
    context.map("1", out=target)
    assert np.all(target == 1)
    assert np.array_equal(converted.numpy(), GRID)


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
