""".npy and raw files, in and out."""

import os
import re
import stat
from pathlib import Path

import numpy as np
import pytest

from spillway import Context
from tests.support.command import FAILURE, MIB, WRONG_COMMAND, assert_mentions, limit_file_size
from tests.support.kernels import AXPY, COPY, assert_same_bits, copy_of, elementwise, noise

OPTIONS = "n=x.count --memory 16K"
COPY_LINE = f"x=x.npy {OPTIONS} -o y=y.npy"
needs_dev_full = pytest.mark.skipif(not Path("/dev/full").exists(), reason="no /dev/full")


def npy_file(header, data=b"", version=b"\x01\x00"):
    return b"\x93NUMPY" + version + len(header).to_bytes(2, "little") + header + data


def header_of(descr="'<i4'", shape="(4,)", order="False"):
    return f"{{'descr': {descr}, 'fortran_order': {order}, 'shape': {shape}, }}\n".encode()


@pytest.mark.parametrize("version", [(1, 0), (2, 0), (3, 0)], ids=str)
def test_every_npy_version_loads(cli, version):
    x = noise((70, 90), np.int32)
    with (cli.folder / "x.npy").open("wb") as file:
        np.lib.format.write_array(file, x, version)
    cli.gives(COPY, f"x=x.npy {OPTIONS}", {}, y=x)


@pytest.mark.parametrize("order", ["C", "F"])
@pytest.mark.parametrize("byte_order", ["<", ">"])
def test_layout_does_not_change_the_result(cli, byte_order, order):
    x = noise((13, 37, 29), np.int32)
    cli.gives(COPY, OPTIONS, {"x": x.astype(f"{byte_order}i4", order=order)}, y=x)


@pytest.mark.parametrize("shape", [(), (0,), (3, 0), (1,) * 20 + (5,)], ids=str)
def test_unusual_shapes_come_back(cli, shape):
    x = np.full(shape, 7, np.int32)
    cli.gives(COPY, f"{OPTIONS} -o y=y.npy", {"x": x}, x=x)
    assert_same_bits(cli.load("y").ravel(), x.ravel())


def test_a_header_need_not_be_numpys_own(cli):
    header = b'{"shape":(2,2),"fortran_order":False,"descr":"<i4"}\n'
    cli.write("x.npy", npy_file(header, np.int32([1, 2, 3, 4]).tobytes()))
    cli.run(COPY, COPY_LINE)
    assert cli.load("y").tolist() == [[1, 2], [3, 4]]


def test_another_type_needs_cast(cli):
    cli.save(x=np.float64([1.9, -1.9, 2e9]))
    cli.fails(WRONG_COMMAND, COPY, COPY_LINE, "x", "float64", "--cast")
    cli.gives(COPY, f"x=x.npy {OPTIONS} --cast", {}, y=np.int32([1, -1, 2_000_000_000]))


@pytest.mark.parametrize("dtype", ["?", "u1", ">i2", "<f2", ">f8", "<u8"])
def test_cast_converts_as_numpy_does(cli, dtype):
    x = (np.abs(noise((90, 70), np.float64)) * 200).astype(dtype, order="F")
    cli.gives(copy_of("float"), f"{OPTIONS} --cast", {"x": x}, y=x.astype(np.float32))


@pytest.mark.parametrize("wanted", [np.float32, np.float64])
def test_casts_to_floats_round_as_numpys_do(opencl_device, tmp_path, wanted):
    with Context(opencl_device.id) as context:
        for dtype in ("u1", "i2", ">u2", "i4", "u4", "f4"):
            x = noise(300_001, np.int32).astype(dtype)
            np.save(tmp_path / "x.npy", x)
            assert_same_bits(context.load(tmp_path / "x.npy", wanted).numpy(), x.astype(wanted))


@pytest.mark.parametrize("value", [np.int64(2**31), np.float32("nan"), np.uint32(2**31)], ids=str)
def test_cast_refuses_a_value_out_of_range(cli, value):
    x = np.zeros(20_000, value.dtype)
    x[-1] = value
    cli.save(x=x)
    cli.fails((FAILURE, WRONG_COMMAND), COPY, f"{COPY_LINE} --cast", "x.npy", "int32")


def test_booleans_bind_to_bytes(cli):
    x = noise(5000) % 2 == 1
    cli.gives(copy_of("uchar"), f"{OPTIONS} -o y=y.npy", {"x": x}, x=x)
    assert_same_bits(cli.load("y").view(bool), x)


@pytest.mark.parametrize("c_type", ["float2", "float"])
@pytest.mark.parametrize("dtype", ["<c8", ">c8"])
def test_complex_numbers_bind_to_pairs_and_to_floats(cli, dtype, c_type):
    x = noise(6000, np.float32).view(np.complex64)
    cli.gives(copy_of(c_type), OPTIONS, {"x": x.astype(dtype), "y": np.zeros_like(x)}, y=x)


def test_records_bind_to_structs(conforming):
    grow = elementwise("grow(global particle *p, long n)", "write p[i0]", "p[i].id += p[i].kind;")
    source = f"typedef struct {{ float mass; short kind; long id; }} particle;\n{grow}"
    fields = [("mass", "f4"), ("kind", "i2"), ("id", "i8")]
    p = np.zeros(3000, np.dtype(fields, align=True))
    p["mass"], p["kind"], p["id"] = noise(3000, np.float32), noise(3000, np.int16), noise(3000)
    conforming.run(source, "n=p.count --memory 16K -o p=out.npy", p=p)
    p["id"] += p["kind"]
    assert conforming.load("out").dtype.names == p.dtype.names
    assert conforming.load("out").tolist() == p.tolist()

    conforming.save(p=np.zeros(3200, fields))
    conforming.fails(WRONG_COMMAND, source, "p=p.npy n=1", 14, 16)


@pytest.mark.parametrize("value", ["x.bin", "raw:x.dat", "raw:x.npy"])
def test_raw_files_hold_the_parameters_type(cli, value):
    x = noise(9001, np.int32)
    x.tofile(cli.folder / value.removeprefix("raw:"))
    cli.gives(COPY, f"x={value} n=x.size --memory 16K -o y=y.bin", {}, y=x)
    assert (cli.folder / "y.bin").read_bytes() == x.tobytes()


def test_a_raw_file_must_hold_whole_elements(cli):
    cli.write("x.bin", bytes(10))
    cli.fails(FAILURE, COPY, "x=x.bin n=2", "x.bin")


@pytest.mark.parametrize(
    ("options", "offset", "dtype"),
    [("offset=7", 7, "<i4"), ("big-endian", 0, ">i4"), ("big-endian,offset=1K", 1024, ">i4")],
)
def test_a_raw_file_takes_an_offset_and_a_byte_order(cli, options, offset, dtype):
    x = noise(90_001, np.int32)
    cli.write("x.mrc", b"II*\0\x08\0\0\0".ljust(offset)[:offset] + x.astype(dtype).tobytes())
    cli.gives(COPY, f"x=raw,{options}:x.mrc n=x.size --memory 64K", {}, y=x)
    assert cli.reported_array("x")["backing"] == "file"
    assert summing(cli, f"int32:raw,{options}:x.mrc").stdout == f"{x.sum()}\n"


def test_wrong_options_of_a_raw_file(cli):
    cli.write("x.bin", bytes(16))
    for options in ("big", "offset=-1", "offset=", ""):
        cli.fails(WRONG_COMMAND, COPY, f"x=raw,{options}:x.bin n=1", "offset=BYTES")
    for offset in (3, 17):
        cli.fails(FAILURE, COPY, f"x=raw,offset={offset}:x.bin n=1", "x.bin", "offset")
    cli.fails(WRONG_COMMAND, COPY, "x=x.bin n=1 -o y=raw,big-endian:y.bin", "raw:y.bin")
    cli.write("raw,a:x.bin", np.int32([5]).tobytes())
    cli.gives(COPY, "x=raw,a:x.bin n=1", {}, y=np.int32([5]))


@pytest.mark.parametrize("dtype", ["u1", "<u2", ">u2", ">f4", ">f8", ">c8"])
def test_python_loads_a_raw_file_of_any_name(opencl_device, tmp_path, dtype):
    x, path = (noise(70_001) % 200).astype(dtype), tmp_path / "x.img"
    path.write_bytes(b"header!" + x.tobytes())
    np.save(tmp_path / "x.npy", x)
    with Context(opencl_device.id) as context:
        assert np.array_equal(context.load(path, dtype, offset=7).numpy(), x)
        assert np.array_equal(context.load(tmp_path / "x.npy", dtype).numpy(), x)


FOREIGN = {
    "x.tif": (b"II*\0\x08\0\0\0", "TIFF", "tifffile", "Context.load"),
    "x.zarr/zarr.json": (b"{}", "Zarr", "zarr.open", "Context.load"),
    "volume/.zarray": (b"{}", "Zarr", "zarr.open", "Context.load"),
    "x.nc": (b"CDF\x01\0", "netCDF", "nccopy"),
    "x.mat": (b"MATLAB 5.0 MAT-file", "MATLAB", "-v7.3"),
}


@pytest.mark.parametrize("name", FOREIGN)
def test_a_format_that_is_not_read_comes_with_a_way_out(cli, name):
    contents, *mentions = FOREIGN[name]
    cli.write(name, contents)
    value = name.split("/")[0]
    for each in (value, f"{value}:/data"):
        assert_mentions(summing(cli, each, (FAILURE, WRONG_COMMAND)).stderr, value, *mentions)
    if "Context.load" in mentions:
        cli.fails(WRONG_COMMAND, "absent.cl", f"-o y={value}", mentions[0], "Array.save")


def test_any_other_file_is_not_read_as_raw(cli):
    cli.write("x.csv", "1,2,3,4\n")
    assert "raw:" in cli.fails(WRONG_COMMAND, COPY, "x=x.csv n=2", "x.csv")


def summing(cli, value, status=0):
    return cli.line(f"reduce sum x x={value}", status)


@pytest.mark.parametrize("name", ["A.NPY", "V.RAW", "v.Bin", "result.dat", "x.out", "result"])
def test_every_command_reads_the_same_names(cli, name):
    x, raw = np.int32([1, 20, 300]), name[0] in "vV"
    with (cli.folder / name).open("wb") as file:
        x.tofile(file) if raw else np.save(file, x)
    assert summing(cli, f"int32:{name}" if raw else name).stdout == "321\n"
    cli.gives(COPY, f"x={name} n=x.size", {}, y=x)


def test_a_file_does_not_hide_a_number_of_its_name(cli):
    cli.save(x=np.int32([1, 20, 300]))
    for name in ("2", "2.5", "a", "x.size"):
        cli.write(name, (cli.folder / "x.npy").read_bytes())
    assert cli.line("reduce sum a+b+c+d+x x=x.npy a=2 b=2.5 c=a d=x.size").stdout == "349.5\n"


@pytest.mark.parametrize("name", ["x.npy", "x.bin", "x.dat", "x.npz"])
def test_an_input_of_another_format_is_called_by_its_name(cli, name):
    with (cli.folder / name).open("wb") as file:
        np.savez(file, x=np.arange(4))
    status = FAILURE if name in ("x.npy", "x.bin") else WRONG_COMMAND
    cli.fails(status, copy_of("uchar"), f"x={name} n=2", name, "ZIP", "numpy.save")
    assert_mentions(summing(cli, f"uint8:{name}", status).stderr, name, "ZIP", "numpy.save")
    total = sum((cli.folder / name).read_bytes())
    assert summing(cli, f"uint8:raw:{name}").stdout == f"{total}\n"


DAMAGED = {
    "empty": b"",
    "no magic": b"not an array at all",
    "only magic": b"\x93NUMPY",
    "future version": npy_file(header_of(), bytes(16), b"\x09\x00"),
    "short header": npy_file(header_of())[:30],
    "huge header": b"\x93NUMPY\x02\x00\xff\xff\xff\xff{",
    "short data": npy_file(header_of(), bytes(15)),
    "no shape": npy_file(b"{'descr': '<i4', 'fortran_order': False}\n", bytes(16)),
    "open string": npy_file(b"{'descr': '<i4", bytes(16)),
    "negative shape": npy_file(header_of(shape="(-4,)"), bytes(16)),
    "overflowing shape": npy_file(header_of(shape=f"({2**62}, 4)"), bytes(16)),
    "too many axes": npy_file(header_of(shape=str((1,) * 100)), bytes(4)),
    "objects": npy_file(header_of(descr="'|O'"), bytes(32)),
    "deep nesting": npy_file(header_of(descr="[('a', " * 5000), bytes(16)),
    "unknown order": npy_file(header_of(order="Maybe"), bytes(16)),
}


@pytest.mark.parametrize("damage", DAMAGED)
def test_a_damaged_file_is_named(cli, damage):
    cli.write("x.npy", DAMAGED[damage])
    cli.save(y=np.arange(4))
    cli.fails(FAILURE, COPY, COPY_LINE, "x.npy")


def test_a_missing_file_or_a_folder_is_named(cli):
    cli.fails(FAILURE, COPY, COPY_LINE, "x.npy")
    (cli.folder / "x.npy").mkdir()
    cli.fails(FAILURE, COPY, COPY_LINE, "x.npy")


def test_a_written_input_file_is_not_changed(conforming):
    x, y = noise(50_000), noise(50_000, seed=1)
    conforming.save(x=x, y=y)
    with conforming.unchanged():
        conforming.gives(AXPY, "x=x.npy y=y.npy a=1 n=x.size --memory 32K", {}, y=x + y)


def test_outputs_may_replace_the_inputs(cli):
    x, y = noise(50_000), noise(50_000, seed=1)
    cli.run(AXPY, "a=1 n=x.size --memory 32K -o y=x.npy -o x=y.npy", x=x, y=y)
    cli.assert_saved(x=x + y, y=x)


def test_an_output_keeps_the_link_and_the_mode_that_it_replaces(cli):
    cli.save(x=np.int32([1, 2]), target=np.int32([0]))
    (cli.folder / "target.npy").chmod(0o640)
    (cli.folder / "y.npy").symlink_to("target.npy")
    cli.run(COPY, COPY_LINE)
    assert (cli.folder / "y.npy").is_symlink()
    assert cli.load("target").tolist() == [1, 2]
    assert stat.S_IMODE((cli.folder / "target.npy").stat().st_mode) == 0o640


def test_one_unwritable_output_keeps_the_others_as_they_were(cli):
    cli.save(x=np.int32([1, 2]), y=np.int32([0]))
    cli.fails(FAILURE, COPY, f"{COPY_LINE} -o x=nowhere/x.npy", "nowhere/x.npy")


def test_a_full_disk_leaves_existing_files_as_they_were(cli):
    line = "x=zeros:4 y=zeros:2000000 n=4 --global 4 -o x=small.npy -o y=large.npy"
    cli.run(COPY, line)
    cli.save(small=np.int32([1]), large=np.int32([2]))
    cli.fails(FAILURE, COPY, line, "large.npy", preexec_fn=limit_file_size(4 * MIB))


@needs_dev_full
def test_values_that_cannot_be_printed_are_a_failure(cli):
    with Path("/dev/full").open("w") as full:
        assert "space" in cli.fails(FAILURE, COPY, "x=zeros:4 n=4 -o y=-", stdout=full)


@needs_dev_full
@pytest.mark.parametrize("option", ["--report", "--trace"])
def test_json_that_fails_last_leaves_the_arrays_as_they_were(cli, option):
    cli.save(y=np.int32([7]))
    cli.fails(FAILURE, COPY, f"x=zeros:4 n=4 -o y=y.npy -o x=new.npy {option} /dev/full", "space")


def test_a_closed_standard_output_is_not_taken_for_a_file(cli):
    line = "x=zeros:4 n=4 -o y=- -o y=y.npy --trace trace.json"
    cli.fails(FAILURE, COPY, line, "standard output", preexec_fn=lambda: os.close(1))


@pytest.mark.parametrize("option", ["--report ", "--trace ", "-o y=raw:"])
@pytest.mark.parametrize("path", ["/dev/stdout", "/dev/fd/{}"])
def test_a_log_behind_a_descriptor_is_continued(cli, option, path):
    cli.save(x=np.frombuffer(b"{}{}", np.int32))
    log = cli.folder / "job.log"
    with log.open("wb", buffering=0) as file:
        file.write(b"before")
        words = cli.run_words(COPY, f"x=x.npy n=1 {option}{path.format(file.fileno())}")
        ways = {"stdout": file} if path == "/dev/stdout" else {"pass_fds": [file.fileno()]}
        cli.call(words, **ways)
        file.write(b"after")
    assert re.fullmatch(r"before\{.*\}\s*after", log.read_text(), re.DOTALL)


@pytest.mark.parametrize("option", ["--report", "--trace"])
def test_no_json_replaces_an_input(cli, option):
    cli.save(x=np.int32([1, 2]))
    source = cli.write_source("copy", COPY)
    for victim in ("./x.npy", source):
        cli.fails(WRONG_COMMAND, source, f"{COPY_LINE} {option} {victim}", "is an input")


def test_a_reader_that_leaves_early_does_not_stop_the_saving(cli):
    with cli.start(cli.run_words(COPY, "x=zeros:1000000 n=x.size -o y=- -o y=y.npy")) as process:
        assert process.stdout.readline() == "0\n"
        process.stdout.close()
        message = process.stderr.read()
    assert process.returncode == 0, message
    assert cli.load("y").size == 1_000_000
