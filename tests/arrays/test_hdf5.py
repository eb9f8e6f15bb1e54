"""HDF5 datasets, in and out. h5py makes the inputs and reads the outputs."""

import contextlib
import fcntl
import os
import shutil
from concurrent.futures import ThreadPoolExecutor
from ctypes import byref
from pathlib import Path

import numpy as np
import pytest

from spillway import ArgumentError, Context, Error, _abi, _library
from tests.support import c_api, ranks
from tests.support.command import (
    FAILURE,
    KIB,
    MIB,
    WRONG_COMMAND,
    assert_mentions,
    limit_file_size,
)
from tests.support.kernels import (
    AXPY,
    COPY,
    STENCIL,
    assert_same_bits,
    copy_of,
    elementwise,
    noise,
    stencil,
)
from tests.support.package import context_fixture, refusal
from tests.support.paths import BUILD, COMMAND

h5py = pytest.importorskip("h5py")
pytestmark = pytest.mark.skipif(
    not (BUILD / "lib" / "spillway" / "libspillway_hdf5.so").exists(), reason="no HDF5 module"
)

context = context_fixture("1M")
VOLUME = noise((19, 33, 47), np.int32)
PACKED = {"chunks": (4, 16, 16), "compression": "gzip", "compression_opts": 2, "shuffle": True}
STORAGES = {"contiguous": {}, "chunked": {"chunks": (5, 7, 47)}, "packed": PACKED}
GRID = noise((96, 64))
STEPS = "in=in.h5:/grid w=64 h=96 --swap in,out --memory 32K"
ENDLESS = elementwise(
    "spin(global volatile const uint *x, global uint *y, long n)",
    "read x[i0], overwrite y[i0]",
    "while (x[i] != 7) {} y[i] = 1;",
)
FOR_EVER = f"--steps {2**60}"


@pytest.fixture
def path(tmp_path):
    return tmp_path / "f.h5"


def put(path, name, values, **options):
    with h5py.File(path, "a") as file:
        file.create_dataset(name, data=values, **options)
    return f"{path}:/{name}"


def get(path, name):
    with h5py.File(path) as file:
        return np.asarray(file[name][()])


def storage(path, name):
    with h5py.File(path) as file:
        found = file[name]
        return found.chunks, found.compression, found.compression_opts, found.shuffle


def read(context, path, *dtype):
    return context.load(path, *dtype).numpy()


def unreadable(context, path, *mentions):
    assert_mentions(refusal(Error, read, context, path), *mentions)


def values_of(dtype):
    dtype, parts = np.dtype(dtype), np.random.default_rng(1).uniform(0, 100, (2, 30, 21))
    chosen = {"b": parts[0] > 50, "c": parts[0] + 1j * parts[1]}.get(dtype.kind, parts[0])
    return chosen.astype(dtype)


# ---- Reading


@pytest.mark.parametrize("options", [{}, {"chunks": (7, 8), "compression": "gzip"}], ids=len)
def test_every_type_comes_back(context, path, options):
    codes = [order + code for order in "<>" for code in ("i2", "u4", "i8", "f2", "f4", "f8", "c8")]
    for code in ["?", "i1", "u1", "u2", "u8", "c16", *codes]:
        values = values_of(code)
        native = values.astype(values.dtype.newbyteorder("="))
        array = context.load(put(path, code, values, **options))
        assert_same_bits(array.numpy(), native, code)
        array.save(f"{path}:/copies/{code}")
        assert_same_bits(get(path, f"copies/{code}"), native, code)
        context.array(native[::-1].copy()).save(f"{path}:/{code}")
        assert_same_bits(get(path, code), values[::-1].copy(), code)


def test_enumerations_and_odd_integers_are_numbers(context, path):
    colours = h5py.enum_dtype({"red": 0, "blue": 300}, ">i2")
    assert read(context, put(path, "e", np.array([300, 0], colours))).tolist() == [300, 0]
    packed = put(path, "e2", np.array([300, 0], colours), chunks=(1,))
    assert read(context, packed).tolist() == [300, 0]
    twelve_bits = h5py.h5t.STD_I16LE.copy()
    twelve_bits.set_precision(12)
    twelve_bits.set_offset(3)
    with h5py.File(path.with_name("g.h5"), "w") as file:
        h5py.h5d.create(file.id, b"x", twelve_bits, h5py.h5s.create_simple((2,)))
        file["x"][:] = [-5, 2000]
    assert read(context, path.with_name("g.h5")).tolist() == [-5, 2000]


@pytest.mark.parametrize("shape", [(), (0,), (3, 0), (1,) * 20 + (5,)], ids=str)
def test_unusual_shapes_come_back(context, path, shape):
    values = np.full(shape, 7, np.int32)
    array = context.load(put(path, "x", values))
    assert_same_bits(array.numpy(), values)
    for name in "yx":
        array.save(f"{path}:/{name}")
        assert_same_bits(get(path, name), values)


@pytest.mark.parametrize("options", [{}, {"chunks": (10,)}], ids=len)
def test_what_was_never_written_has_the_fill_value(context, path, options):
    with h5py.File(path, "w", userblock_size=4096) as file:
        file.create_dataset("none", (95,), "i4", fillvalue=7, **options)
        file.create_dataset("some", (95,), "i4", fillvalue=7, **options)[20:33] = 1
    for name in ("none", "some"):
        assert_same_bits(read(context, f"{path}:/{name}"), get(path, name))


@pytest.mark.parametrize("name", ["a.hdf5", "a.nxs", "a.nc", "a.mat", "a b:c.H5", "a.dat", "a"])
def test_a_file_may_have_any_name(context, tmp_path, name):
    with h5py.File(tmp_path / name, "w", userblock_size=512) as file:
        file["run 1/t:0.npy"] = VOLUME
    for dataset in (":/run 1/t:0.npy", ":/run 1//./t:0.npy/", ""):
        assert_same_bits(read(context, f"{tmp_path / name}{dataset}"), VOLUME)
    context.array(GRID).save(f"{tmp_path / name}:/größe/a:b")
    assert_same_bits(get(tmp_path / name, "größe/a:b"), GRID)


def test_a_folder_whose_name_ends_in_a_colon_stays_a_folder(context, tmp_path):
    (tmp_path / "a.h5:").mkdir()
    context.array(GRID).save(tmp_path / "a.h5:" / "x.npy")
    assert_same_bits(np.load(tmp_path / "a.h5:" / "x.npy"), GRID)
    assert_same_bits(read(context, tmp_path / "a.h5:" / "x.npy"), GRID)


def test_a_missing_folder_with_a_colon_is_no_file(context, tmp_path):
    assert "No such file" in refusal(Error, context.array(GRID).save, tmp_path / "gone:" / "x.npy")
    assert not list(tmp_path.iterdir())


def test_a_new_shape_keeps_the_fill_value_and_the_room_to_grow(context, path):
    name = put(path, "x", GRID[:3], maxshape=(None, GRID.shape[1]), fillvalue=7)
    context.array(GRID).save(name)
    with h5py.File(path, "r+") as file:
        file["x"].resize(len(GRID) + 1, 0)
        assert np.array_equal(file["x"], np.vstack([GRID, np.full_like(GRID[:1], 7)]))


def test_a_netcdf_dimension_is_no_dataset(context, path):
    name = put(path, "lon", np.zeros(4, "f4"))
    with h5py.File(path, "r+") as file:
        file["lon"].make_scale("This is a netCDF dimension but not a netCDF variable.         4")
        file.create_dataset("lat", data=GRID[0]).make_scale("lat")
    unreadable(context, name, "_nc4_non_coord_lon")
    assert "netCDF dimension" in refusal(Error, context.zeros(4, "f4").save, name)
    assert_same_bits(read(context, f"{path}:/lat"), GRID[0])


def test_a_wrong_name_gets_the_right_ones(context, path):
    put(path, "scan/data", GRID)
    put(path, "flat", GRID)
    assert_same_bits(read(context, f"{path}:flat"), GRID)
    unreadable(context, path, "/scan/data", "/flat", "name a dataset")
    unreadable(context, f"{path}:/scan/dada", "/scan/data", "/flat", "no dataset")
    unreadable(context, f"{path}:/scan", "/scan/data", "group")
    unreadable(context, f"{path}:/flat/x", "no group")
    unreadable(context, f"{path}x:/flat", "f.h5x")


def test_elements_that_are_no_numbers_are_named(context, path):
    unreadable(context, put(path, "s", np.array([b"ab"])), "strings")
    unreadable(context, put(path, "r", np.zeros(3, "i4,f4")), "records")
    unreadable(context, put(path, "e", h5py.Empty("f4")), "no shape")


def test_a_cast_needs_no_copy(context, path):
    array = context.load(put(path, "x", VOLUME.astype(">i2"), **PACKED), np.float32)
    assert c_api.describe(array).backing == _abi.Backing.FILE
    assert_same_bits(array.numpy(), VOLUME.astype(np.int16).astype(np.float32))
    assert "cannot cast" in refusal(Error, read, context, f"{path}:/x", np.uint8)


def test_a_missing_filter_is_named(cli):
    put(cli.folder / "f.h5", "x", VOLUME, compression="lzf")
    cli.environment["HDF5_PLUGIN_PATH"] = str(cli.scratch)
    cli.fails(FAILURE, COPY, "x=f.h5:/x n=1", "LZF", "HDF5_PLUGIN_PATH", "h5py")


@pytest.mark.parametrize("damage", ["chunk", "checksum", "end", "start"])
def test_damage_gives_one_clear_error(cli, damage):
    path = cli.folder / "f.h5"
    put(path, "x", VOLUME, **({"fletcher32": True} if damage == "checksum" else PACKED))
    with h5py.File(path) as file:
        at = file["x"].id.get_chunk_info(3).byte_offset + 40
    contents = bytearray(path.read_bytes())
    at = 0 if damage == "start" else at
    contents[at : None if damage == "end" else at + 8] = b"damaged!"
    path.write_bytes(contents)
    message = cli.fails(FAILURE, COPY, "x=f.h5:/x n=x.size -o y=y.h5:/y", "f.h5", "damaged")
    assert all(line.startswith("spillway: ") for line in message.splitlines())


@pytest.mark.parametrize("kind", ["contiguous", "packed"])
def test_links_are_followed(context, path, kind):
    put(path.with_name("other.h5"), "group/x", VOLUME, **STORAGES[kind])
    with h5py.File(path, "w") as file:
        file["outside"] = h5py.ExternalLink("other.h5", "/group")
        file["soft"] = h5py.SoftLink("/outside/x")
        file["gone"] = h5py.ExternalLink("gone.h5", "/x")
        file["nowhere"] = h5py.SoftLink("/absent")
    assert_same_bits(read(context, f"{path}:/soft"), VOLUME)
    unreadable(context, f"{path}:/gone", "gone.h5", "missing")
    unreadable(context, f"{path}:/nowhere", "leads nowhere")
    for name, words in (("outside/x", "another file"), ("soft", "is a link")):
        assert words in refusal(ArgumentError, context.array(GRID).save, f"{path}:/{name}")
    assert_same_bits(get(path.with_name("other.h5"), "group/x"), VOLUME)


def virtual_dataset(path):
    whole = h5py.VirtualLayout((3, *GRID.shape), GRID.dtype)
    for i in range(3):
        put(path.with_name(f"{i}.h5"), "x", GRID + i, chunks=(8, 8) if i else None)
        source = h5py.VirtualSource(f"{i}.h5", "x", GRID.shape)
        whole[i] = source[:, :] if i else source
    with h5py.File(path, "w") as file:
        file.create_virtual_dataset("all", whole)
    return f"{path}:/all"


def test_a_virtual_dataset_is_read(context, path):
    assert_same_bits(read(context, virtual_dataset(path)), np.stack([GRID, GRID + 1, GRID + 2]))


@pytest.mark.parametrize("loss", ["file", "dataset", "rows", "later"])
def test_a_virtual_dataset_never_hides_a_missing_source(context, path, loss):
    name, source = virtual_dataset(path), path.with_name("1.h5")
    array = context.load(name) if loss == "later" else None
    source.unlink()
    if loss != "file":
        put(source, "y" if loss == "dataset" else "x", GRID[:50])
    message = (
        refusal(Error, array.numpy) if loss == "later" else refusal(Error, read, context, name)
    )
    assert_mentions(message, "1.h5")


def test_a_file_that_is_being_written_is_refused(context, path):
    name = put(path, "x", GRID)
    with h5py.File(path, "a"):
        unreadable(context, name, "locked")
        assert "locked" in refusal(Error, context.array(GRID).save, f"{path}:/y")


@pytest.mark.parametrize("kind", ["contiguous", "packed"])
def test_a_file_may_be_replaced_but_not_changed(context, path, kind):
    name, other = put(path, "x", VOLUME, **STORAGES[kind]), path.with_name("other.h5")
    put(other, "x", VOLUME[:9] + 1, **STORAGES[kind])
    changed = context.load(name)
    with path.open() as file:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    shutil.copyfile(other, path)
    assert "changed" in refusal(Error, changed.numpy)
    replaced = context.load(name)
    path.unlink()
    assert_same_bits(replaced.numpy(), VOLUME[:9] + 1)


def test_two_contexts_and_h5py_work_at_once(opencl_device, path):
    name = put(path, "x", VOLUME, **PACKED)

    def work(number):
        with Context(opencl_device.id) as own:
            for _ in range(5):
                own.load(name).save(f"{path}.{number}.h5:/x")
                assert_same_bits(get(f"{path}.{number}.h5", "x"), get(path, "x"))

    with ThreadPoolExecutor() as pool:
        list(pool.map(work, range(2)))


# ---- Writing


def test_the_rest_of_the_file_is_kept(context, path):
    with h5py.File(path, "w", userblock_size=512) as file:
        file.attrs["title"] = "a scan"
        file["flat"] = file.create_dataset("same", data=GRID)
        file.create_dataset("x", data=VOLUME, **PACKED).attrs.update(unit="µm", _FillValue=3)
        file["axis"] = np.arange(19.0)
        file["axis"].make_scale()
        file["x"].dims[0].attach_scale(file["axis"])
    with path.open("r+b") as file:
        file.write(b"MATLAB 7.3 MAT-file")
    c_api.save(*((context.array(VOLUME + 1), f"{path}:/{name}") for name in ("x", "same", "a/b")))
    assert path.read_bytes().startswith(b"MATLAB 7.3")
    with h5py.File(path) as file:
        assert (file.attrs["title"], file["x"].attrs["unit"]) == ("a scan", "µm")
        assert file["x"].dims[0][0] == file["axis"]
        assert file["a/b"].attrs["MATLAB_class"] == b"int32"
        for name in ("x", "same", "a/b"):
            assert_same_bits(file[name][()], VOLUME + 1)
        assert_same_bits(file["flat"][()], GRID)
    assert storage(path, "x") == ((4, 16, 16), "gzip", 2, True)
    assert "dimension scales" in refusal(ArgumentError, context.array(GRID).save, f"{path}:/x")


def test_another_shape_or_type_keeps_what_still_suits(context, path):
    with h5py.File(path, "w") as file:
        attributes = {"unit": "µm", "_FillValue": 3, "size": [1.5, 2], "none": h5py.Empty("f4")}
        file.create_dataset("x", data=VOLUME, **PACKED).attrs.update(attributes)
    smaller = VOLUME[:3].astype(np.float32)
    context.array(smaller).save(f"{path}:/x")
    assert_same_bits(get(path, "x"), smaller)
    assert storage(path, "x") == ((3, 16, 16), "gzip", 2, True)
    with h5py.File(path) as file:
        kept = file["x"].attrs
        assert sorted(kept) == ["none", "size", "unit"]
        assert (kept["unit"], kept["size"].tolist()) == ("µm", [1.5, 2])


@pytest.mark.parametrize("holder", ["attribute", "dataset"])
def test_no_reference_is_broken(context, path, holder):
    with h5py.File(path, "w") as file:
        file["x"] = GRID
        if holder == "attribute":
            file.attrs["region"] = file["x"].regionref[1:3]
        else:
            file.create_dataset("a/all", (1,), h5py.ref_dtype)[0] = file["x"].ref
    assert "references" in refusal(ArgumentError, context.array(VOLUME).save, f"{path}:/x")
    context.array(GRID + 1).save(f"{path}:/x")
    with h5py.File(path) as file:
        reference = file.attrs["region"] if holder == "attribute" else file["a/all"][0]
        assert_same_bits(file[reference][()], GRID + 1)


def test_the_scales_of_other_datasets_do_not_hinder_a_replacement(context, path):
    with h5py.File(path, "w") as file:
        file["x"], file["y"], file["axis"] = GRID, GRID, np.arange(96.0)
        file["axis"].make_scale()
        file["y"].dims[0].attach_scale(file["axis"])
    context.array(VOLUME).save(f"{path}:/x")
    assert_same_bits(get(path, "x"), VOLUME)


def test_a_filter_that_rounds_is_never_used(context, path):
    values = np.random.default_rng(2).random((30, 31), np.float32)
    context.load(put(path, "x", values, scaleoffset=1))
    for name in "yx":
        context.array(values).save(f"{path}:/{name}")
        assert_same_bits(get(path, name), values)
        assert storage(path, name)[1] == "gzip"


@pytest.mark.parametrize("options", [{}, {"chunks": (1000,), "compression": "gzip"}], ids=len)
def test_replacing_does_not_grow_the_file(context, path, options):
    random, values = np.random.default_rng(3), noise(50_000)
    for name in "ab":
        put(path, name, values, **options)
    for turn in range(60):
        part = values[: random.choice([50_000, random.integers(2000, 50_000)])]
        context.array(part >> np.uint32(random.integers(32))).save(f"{path}:/{'ab'[turn % 2]}")
        assert path.stat().st_size < 6 * values.nbytes


@pytest.mark.parametrize("has_references", [False, True])
@pytest.mark.parametrize("libver", ["earliest", "v110"])
def test_dropping_unused_room_loses_nothing(context, path, libver, has_references):
    with h5py.File(path, "w", libver=libver, userblock_size=512, track_order=True) as file:
        file["waste"] = noise(MIB)
        file["zebra"], file["type"] = ["some", "words"], np.dtype("i2")
        file["same"] = file.create_dataset("a/x", data=VOLUME, compression="lzf")
        file["größe"], file["outside"] = h5py.SoftLink("/a/x"), h5py.ExternalLink("o.h5", "/x")
        file.attrs["z"], file.attrs["title"], file["a"].attrs["n"] = 1, "a scan", 3
        if has_references:
            file["axis"] = np.arange(19.0)
            file["axis"].make_scale()
            file["same"].dims[0].attach_scale(file["axis"])
        del file["waste"]
        members = list(file["/"])
    with path.open("r+b") as file:
        file.write(b"my own header")
    context.array(GRID).save(f"{path}:/y")
    assert (path.stat().st_size > MIB) == has_references
    assert path.read_bytes().startswith(b"my own header")
    with h5py.File(path) as file:
        assert list(file["/"]) == [*members, "y"]
        assert list(file.attrs.items()) == [("z", 1), ("title", "a scan")]
        assert (file["a"].attrs["n"], file["zebra"][1]) == (3, b"words")
        assert file["same"] == file["a/x"] == file["größe"]
        assert file.get("outside", getlink=True).filename == "o.h5"
        assert_same_bits(file["same"][()], VOLUME)
        assert_same_bits(file["y"][()], GRID)
        assert not has_references or file["same"].dims[0][0] == file["axis"]


def test_outputs_must_be_distinct(context, path):
    array = context.array(GRID)
    put(path, "group/x", GRID)
    with h5py.File(path, "a") as file:
        file["alias"] = h5py.SoftLink("/group")
    before = path.read_bytes()
    for names in (
        ("/y", "/y/"),
        ("/y", "/y/z"),
        ("/group/x", "/alias/x"),
        ("/group/y", "/alias/y"),
    ):
        outputs = [(array, f"{path}:{name}") for name in names]
        assert "twice" in refusal(ArgumentError, c_api.save, *outputs)
    assert path.read_bytes() == before


def test_a_save_does_not_undo_another(context, path):
    array = context.array(GRID)
    output = byref(_abi.Output(array._handle, os.fsencode(f"{path}:/late")))
    snapshot = c_api.on_worker(context, _library.create, "spw_snapshot_create", output)
    array.save(f"{path}:/early")
    late = (context, _library.call, "spw_snapshot_save", snapshot)
    assert "changed" in refusal(Error, c_api.on_worker, *late)
    assert_same_bits(get(path, "early"), GRID)


# ---- The command


@pytest.mark.parametrize("memory", ["", "--host-memory 64K"])
@pytest.mark.parametrize("kind", STORAGES)
def test_results_go_back_in_the_inputs_form(cli, kind, memory):
    path = cli.folder / "f.h5"
    put(path, "x", VOLUME.view(np.uint32), **STORAGES[kind])
    put(path, "y", VOLUME.view(np.uint32) // 3, **STORAGES[kind])
    outputs = "-o y=f.h5:/y -o x=f.h5:/copy -o y=g.h5:/new/y"
    cli.run(AXPY, f"x=f.h5:/x y=f.h5:/y a=2 n=x.size --memory 48K {memory} {outputs}")
    x = VOLUME.view(np.uint32)
    for file, name, values in (("f", "y", 2 * x + x // 3), ("g", "new/y", 2 * x + x // 3)):
        assert_same_bits(get(cli.folder / f"{file}.h5", name), values)
        assert storage(cli.folder / f"{file}.h5", name) == storage(path, "x")
    assert_same_bits(get(path, "copy"), x)


@pytest.mark.parametrize("chunks", [None, (300_000,)], ids=str)
def test_large_results_go_to_one_file_while_kernels_run(cli, chunks):
    x = noise(3 * MIB + 5)
    put(cli.folder / "f.h5", "x", x, chunks=chunks)
    line = "x=f.h5:/x y=f.h5:/x a=2 n=x.size --memory 8M --host-memory 48M"
    cli.run(AXPY, f"{line} -o y=f.h5:/x -o y=f.h5:/y")
    for name in "xy":
        assert_same_bits(get(cli.folder / "f.h5", name), 3 * x)
    assert cli.reported_array("y")["backing"] == "file"


def test_map_reduce_and_plan(cli):
    path, small = cli.folder / "f.h5", (VOLUME % 1000).astype(">u2")
    put(path, "x", small, **PACKED)
    cli.line("map 2*x x=float32:f.h5:/x -o f.h5:/y --memory 64K")
    assert_same_bits(get(path, "y"), 2 * small.astype(np.float32))
    assert storage(path, "y") == storage(path, "x")
    assert cli.line("reduce sum x x=f.h5:/x").stdout == f"{small.sum()}\n"
    with cli.unchanged():
        cli.plan(copy_of("float"), "x=f.h5:/x n=x.size --cast -o y=f.h5:/z")


def test_a_plan_times_an_input_without_a_scratch_file(cli):
    cli.environment["SPILLWAY_SCRATCH_DIR"] = str(cli.folder / "absent")
    put(cli.folder / "f.h5", "x", np.ones(4 * MIB, np.uint32), chunks=(MIB // 4,), compression=1)
    cli.plan(copy_of("uint"), "x=f.h5:/x n=x.size --memory 4M -o y=f.h5:/y")


REFUSED = {
    "-o out=in.h5": "in.h5:/result",
    "-o out=in.h5:/": "in.h5:/result",
    "-o out=in.h5:/group": "a group",
    "-o out=in.h5:/grid/x": "no group",
    "-o out=in.h5:/a -o in=./in.h5:/a": "twice",
    "-o out=a.dat:/a -o in=a.dat": "twice",
    "-o out=a:/a --report a": "twice",
    "-o out=a.npy:/x": "no datasets",
    "-o out=table:/x": "destroy",
    "-o out=new.mat:/x": "MATLAB",
    "-o out=/dev/null:/x": "regular file",
    "--report in.h5": "is an input",
    "--every 2 -o out=u.h5:/u@step": "out-@step.h5:/out",
    "--every 2 -o out=@step.h5:/u -o in=@step.h5:/u": "another output",
}


@pytest.mark.parametrize("options", REFUSED)
def test_a_wrong_output_is_refused_before_the_work(cli, options):
    put(cli.folder / "in.h5", "grid", GRID)
    put(cli.folder / "in.h5", "group/x", GRID)
    cli.write("table", "1,2\n")
    cli.fails(WRONG_COMMAND, STENCIL, f"{STEPS} {FOR_EVER} {options}", REFUSED[options])


@pytest.mark.parametrize("room", [8 * KIB, 200 * KIB, 4 * MIB])
@pytest.mark.parametrize("options", [{}, {"chunks": (9000,), "shuffle": True}], ids=len)
def test_a_full_disk_leaves_the_file_as_it_was(cli, options, room):
    put(cli.folder / "in.h5", "x", noise(MIB + 9, np.int32), **options)
    put(cli.folder / "f.h5", "y", VOLUME)
    line = "x=in.h5:/x n=4 --global 4 y=zeros:4 -o y=f.h5:/y -o x=f.h5:/x"
    cli.run(COPY, "x=zeros:4 n=4 --global 4")
    if room < MIB:
        line = "map x x=in.h5:/x -o f.h5:/x"
        cli.line(line.replace("f.h5", "warm.h5"))
    words = cli.words(line) if room < MIB else cli.run_words(COPY, line)
    cli.refuses(FAILURE, words, "f.h5", "space", preexec_fn=limit_file_size(room))


def test_a_run_keeps_writers_out_and_a_kill_leaves_nothing_behind(cli):
    put(cli.folder / "in.h5", "grid", GRID, chunks=(8, 64))
    put(cli.folder / "out.h5", "other", GRID)

    def has_copy(process):
        with contextlib.suppress(FileNotFoundError):
            links = Path(f"/proc/{process.pid}/fd").iterdir()
            unnamed = f"{cli.folder}/#"
            return any(str(x.readlink()).startswith(unnamed) and x.stat().st_size for x in links)
        return False

    line = "x=in.h5:/grid y=zeros:x.size n=x.size --memory 32K --host-memory 32K"
    line += " --trust -o y=out.h5:/y"
    with cli.unchanged(), cli.running(cli.run_words(ENDLESS, line), has_copy):
        for name in ("in.h5", "out.h5"):
            with pytest.raises(OSError, match="lock"):
                h5py.File(cli.folder / name, "r+")


@pytest.mark.parametrize("more", ["", "-o in=u-@step.h5:/before"])
def test_snapshots(cli, more):
    put(cli.folder / "in.h5", "grid", GRID, chunks=(10, 20), compression="gzip")
    cli.run(STENCIL, f"{STEPS} --steps 5 --every 2 -o out=u-@step.h5:/u {more}")
    for step in (2, 4, 5):
        path = cli.folder / f"u-{step}.h5"
        assert_same_bits(get(path, "u"), stencil(GRID, step))
        assert storage(path, "u")[:2] == ((10, 20), "gzip")
        if more:
            assert_same_bits(get(path, "before"), stencil(GRID, step - 1))


def test_a_checkpoint_knows_a_dataset_by_its_values(cli):
    path, line = cli.folder / "in.h5", f"{STEPS} --checkpoint state --resume"
    put(path, "grid", GRID, compression="gzip")
    cli.run(STENCIL, f"{line} --steps 2 -o out=in.h5:/out")
    cli.run(STENCIL, f"{line} --steps 5 -o out=in.h5:/out")
    assert cli.report["launches"] == 3
    assert_same_bits(get(path, "out"), stencil(GRID, 5))
    cli.fails(WRONG_COMMAND, STENCIL, f"{line.replace('grid', 'out')} --steps 6", "differ")


def test_mpi_ranks_read_datasets_and_write_none(cli):
    put(cli.folder / "in.h5", "grid", GRID, chunks=(10, 20), compression="gzip")
    words = [COMMAND, *cli.run_words(STENCIL, f"{STEPS} --steps 3 --mpi"), "-o"]
    ranks.run(cli, [(2, [*words, "out=out.npy"])])
    cli.assert_saved(out=stencil(GRID, 3))
    outcome = ranks.run(cli, [(2, [*words, "out=out.h5:/x"])], WRONG_COMMAND)
    assert_mentions(outcome.stderr, "MPI", "spillway map")


@pytest.mark.parametrize("module", ["absent.so", "f.h5"])
def test_without_the_module_the_message_says_what_to_install(cli, module):
    put(cli.folder / "f.h5", "x", VOLUME)
    cli.environment["SPILLWAY_HDF5_MODULE"] = str(cli.folder / module)
    for line in ("x=f.h5:/x n=4", f"x=zeros:4 n=4 {FOR_EVER} -o y=g.h5:/y"):
        cli.fails(FAILURE, COPY, line, "libhdf5-dev", "h5py")
