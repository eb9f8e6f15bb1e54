"""Real libraries' arrays. A function that takes values gives an object that holds them, and a way
to read it again. It skips the test where the library is absent."""

import pytest

from tests.support.kernels import noise

H, W = 1500, 333
GRID = noise((H, W))
GRID.flags.writeable = False
CHUNKS = (128, 100)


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


def h5py_astype(folder):
    target, _ = h5py_dataset(folder, GRID)
    if not hasattr(target.astype("f8"), "shape"):
        pytest.skip("this h5py's astype gives no array")
    return target.astype("f8"), target
