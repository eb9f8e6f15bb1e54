"""What an output may replace, and what a failure, a signal or a kill leaves behind."""

import gzip
import io
import json
import os
import signal
import sys
from ctypes import byref

import numpy as np
import pytest

from spillway import ArgumentError, Context, Error, _library
from spillway._abi import Format, Output
from tests.support import c_api, ranks
from tests.support.command import (
    FAILURE,
    WRONG_COMMAND,
    assert_mentions,
    python_environment,
    run_program,
    with_preload,
)
from tests.support.kernels import AXPY, COPY
from tests.support.paths import COMMAND

VALUES = np.uint32([1, 20, 300])
HDF5 = b"\x89HDF\r\n\x1a\n" + bytes(100)
# Each run adds x to y in place, so a run that is repeated shows in the result.
UPDATE = "x=x.npy y=y.npy a=1 n=x.size -o y=y.npy -o x=new.npy --report r.json --trace t.json"


def written_by(saver):
    file = io.BytesIO()
    saver(file, VALUES)
    return file.getvalue()


def litter(folder):
    return sorted(folder.glob("*spillway-*"))


def disturb(environment, setting):
    """tests/support/faults/renames.c explains the setting."""
    return {**with_preload(environment, "libspillway_renames.so"), "SPILLWAY_RENAME": setting}


def hear_all_signals():
    for number in (signal.SIGHUP, signal.SIGQUIT):
        signal.signal(number, signal.SIG_DFL)


@pytest.fixture
def array(opencl_device):
    with Context(opencl_device.id) as context:
        yield context.array(VALUES)


@pytest.fixture
def updating(cli):
    cli.save(x=VALUES, y=VALUES)
    cli.write("r.json", "{}")
    return cli


def assert_updated_once(cli):
    cli.assert_saved(y=2 * VALUES, new=VALUES)
    assert json.loads((cli.folder / "r.json").read_text())["launches"] == 1
    assert json.loads((cli.folder / "t.json").read_text())["traceEvents"]
    assert not litter(cli.folder)


# ---- Formats


@pytest.mark.parametrize(
    "name", ["SCAN.TIF", "a.zarr", "a.zarr/", "a.npz", "a.Csv", "a.npy.gz", "a.txt"]
)
def test_a_name_of_another_format_is_refused(cli, array, name):
    # The source is missing, so this refusal comes before anything is compiled.
    cli.fails(WRONG_COMMAND, "absent.cl", f"-o y={name}", name, ".npy")
    with pytest.raises(ArgumentError, match="cannot write; save the array as"):
        array.save(f"{cli.folder}/{name}")
    assert not list(cli.folder.iterdir())


FOREIGN_FILES = {
    "hdf5.npy": HDF5,
    "hdf5.bin": HDF5,
    "user-block.raw": bytes(512) + HDF5,
    "tiff": b"II*\0\x08\0\0\0",
    "npz.npy": written_by(np.savez),
    "gzip.npy": gzip.compress(written_by(np.save)),
    "npy.bin": written_by(np.save),
    "table.dat": written_by(np.savetxt),
    "elements.dat": VALUES.tobytes(),
}


@pytest.mark.parametrize("name", FOREIGN_FILES)
def test_a_file_of_another_format_is_kept_whatever_its_name(cli, array, name):
    cli.write(name, FOREIGN_FILES[name])
    cli.fails(WRONG_COMMAND, "absent.cl", f"-o y={name}", name, "destroy", "remove")
    with pytest.raises(Error, match="would destroy"):
        array.save(cli.folder / name)
    assert (cli.folder / name).read_bytes() == FOREIGN_FILES[name]
    (cli.folder / name).unlink()
    array.save(cli.folder / name)


def test_a_link_or_a_chosen_format_does_not_get_round_the_check(cli):
    cli.write("scan.h5", HDF5)
    cli.write("table.csv", "1,2\n")
    (cli.folder / "y.npy").symlink_to("table.csv")
    for value in ("y.npy", "raw:scan.h5"):
        cli.fails(WRONG_COMMAND, "absent.cl", f"-o y={value}", "destroy")


@pytest.mark.parametrize("name", ["table.csv", "tiff.bin"])
def test_raw_elements_keep_a_foreign_file_of_another_size(cli, array, name):
    contents = b"1,2\n" if name == "table.csv" else b"II*\0\x10\0\0\0"
    cli.write(name, contents)
    # So many steps would never end, so the refusal comes before the work.
    line = f"x=zeros:3 n=3 --steps {2**60} -o y=raw:{name}"
    cli.fails(WRONG_COMMAND, COPY, line, name, "destroy")
    cli.call(["map", "i", "--count", "3", "-o", f"raw:{name}"], WRONG_COMMAND)
    with pytest.raises(Error, match="would destroy"):
        c_api.save((array, cli.folder / name), file_format=Format.RAW)
    assert (cli.folder / name).read_bytes() == contents


def test_raw_elements_that_start_like_a_signature_are_read_and_replaced(cli):
    values = np.frombuffer(b"II*\0\1\0\0\0", np.int32)
    values.tofile(cli.folder / "x.bin")
    for _ in range(2):
        message = cli.run(COPY, "x=x.bin n=x.size -o y=y.bin -o y=raw:y.txt").stderr
        assert_mentions(message, "x.bin starts like a TIFF image")
        assert (cli.folder / "y.bin").read_bytes() == values.tobytes()
        assert (cli.folder / "y.txt").read_bytes() == values.tobytes()


@pytest.mark.parametrize("name", ["hdf5.bin", "npy.bin"])
def test_a_raw_name_does_not_hide_a_long_signature(cli, name):
    cli.write(name, FOREIGN_FILES[name])
    cli.fails(FAILURE, COPY, f"x={name} n=x.size", "starts like", "raw:FILE")


def test_a_folder_is_no_output(cli, array):
    (cli.folder / "y.npy").mkdir()
    cli.fails(FAILURE, "absent.cl", "-o y=y.npy", "directory")
    with pytest.raises(Error, match="directory"):
        array.save(cli.folder / "y.npy")


def test_a_name_of_no_format_gets_npy_and_a_note(cli):
    cli.write("y.dat", "")
    for _ in range(2):
        line = "n=x.size -o y=y.dat -o y=raw:z.dat -o y=Y.NPY -o y=/dev/null"
        message = cli.run(COPY, line, x=VALUES.view(np.int32)).stderr
        assert message.count("tells no format") == 1
        assert_mentions(message, "y.dat", ".npy")
        assert np.load(cli.folder / "y.dat").tolist() == VALUES.tolist()
        assert (cli.folder / "z.dat").read_bytes() == VALUES.tobytes()


def test_a_chosen_format_may_go_under_any_new_name(array, tmp_path):
    c_api.save((array, tmp_path / "a.ppm"), file_format=Format.RAW)
    assert (tmp_path / "a.ppm").read_bytes() == VALUES.tobytes()


def test_a_link_to_a_file_yet_to_be_made_is_followed(array, tmp_path):
    (tmp_path / "link.npy").symlink_to("target.npy")
    with pytest.raises(Error, match="written twice"):
        c_api.save((array, tmp_path / "link.npy"), (array, f"{tmp_path}/./target.npy"))
    array.save(tmp_path / "link.npy")
    assert (tmp_path / "link.npy").is_symlink()
    assert np.load(tmp_path / "target.npy").tolist() == VALUES.tolist()


def test_python_refuses_and_notes_alike(opencl_device, tmp_path, caplog):
    (tmp_path / "scan.h5").write_bytes(HDF5)
    with Context(opencl_device.id) as context:
        with pytest.raises(ArgumentError, match="HDF5"):
            context.array(VALUES).save(tmp_path / "scan.h5")
        context.array(VALUES).save(tmp_path / "result")
        assert context.load(tmp_path / "result").numpy().tolist() == VALUES.tolist()
    assert "tells no format" in caplog.text
    assert (tmp_path / "scan.h5").read_bytes() == HDF5


@pytest.mark.parametrize(
    "line",
    [
        "run absent.cl --report {}",
        "reduce sum i --count 1 --trace {}",
        "exec --report {} -- touch ran",
        "exec --html {} -- touch ran",
        "check --report {} -- touch ran",
    ],
)
def test_no_report_lands_on_data_or_a_source(cli, line):
    victims = {"scan": HDF5, "data.json": written_by(np.save), "a.dat": b"{\0\0\0", "k.h": b"{}"}
    for name, contents in victims.items():
        cli.write(name, contents)
    for name in [*victims, "new.npy"]:
        cli.refuses(WRONG_COMMAND, line.format(name).split(), name)


@pytest.mark.parametrize(
    "line",
    [
        "reduce sum x x=uint8:raw:in.json --report in.json",
        "exec --report ./in.json -- cat in.json",
        "check --report in.json --limits in.json -- true",
    ],
)
def test_no_report_replaces_an_input_of_its_own_format(cli, line):
    cli.write("in.json", '{"devices": [{"global_bytes": 1}]}')
    assert "is an input" in cli.call(line.split(), WRONG_COMMAND).stderr


def test_a_report_replaces_an_earlier_one_under_any_name(cli):
    for _ in range(2):
        cli.call(["exec", "--report", "report.txt", "--html", "page", "--", "true"])
    assert json.loads((cli.folder / "report.txt").read_text())["schema"] == 1


@pytest.mark.parametrize("command", ["exec --html page --report r.json", "check --report r.json"])
def test_a_second_run_replaces_a_report_that_the_programs_words_name(cli, command):
    for _ in range(2):
        cli.call([*command.split(), "--", "true", "r.json", "page"])


def test_a_word_in_a_report_is_no_signature(cli):
    cli.write("r.json", '{"command": "'.ljust(256) + 'mustard"}')
    cli.call(["exec", "--report", "r.json", "--", "true"])


# ---- All or nothing


@pytest.mark.parametrize("name", ["y.npy", "new.npy", "r.json", "t.json"])
def test_a_rename_that_fails_undoes_those_before_it(updating, name):
    updating.environment = disturb(updating.environment, f"{name} fail")
    assert "all the same" not in updating.fails(FAILURE, AXPY, UPDATE, name)


@pytest.mark.parametrize(
    ("name", "number"),
    [
        ("y.npy", signal.SIGINT),
        ("new.npy", signal.SIGTERM),
        ("new.npy", signal.SIGHUP),
        ("r.json", signal.SIGUSR2),
        ("t.json", signal.SIGINT),
    ],
)
def test_a_signal_after_the_renames_have_begun_is_too_late(updating, name, number):
    updating.environment = disturb(updating.environment, f"{name} after {number:d}")
    outcome = updating.call(updating.run_words(AXPY, UPDATE), preexec_fn=hear_all_signals)
    assert "interrupted" not in outcome.stderr
    assert_updated_once(updating)


@pytest.mark.parametrize(
    ("name", "numbers"),
    [
        ("y.npy", [signal.SIGINT, signal.SIGINT]),
        ("t.json", [signal.SIGTERM, signal.SIGTERM]),
        ("new.npy", [signal.SIGUSR2]),
        ("new.npy", [signal.SIGALRM]),
    ],
)
def test_a_signal_that_ends_the_process_at_once_puts_the_files_back(updating, name, numbers):
    setting = f"{name} after {' '.join(f'{number:d}' for number in numbers)}"
    updating.environment = disturb(updating.environment, setting)
    before = updating.snapshot()
    updating.call(updating.run_words(AXPY, UPDATE), -numbers[0])
    after = updating.snapshot()
    assert {path: after[path] for path in after if path not in litter(updating.folder)} == before


def test_the_library_saves_all_or_none(cli):
    cli.save(a=VALUES)
    script = (
        "from tests.support.c_api import Context, save\n"
        f"x = Context({cli.device.id!r}).zeros(1, 'i4')\n"
        "save((x, 'a.npy'), (x, 'b.npy'), (x, 'c.npy'))"
    )
    with cli.unchanged():
        assert "cannot replace c.npy" in python(cli, script, "c.npy fail").stderr


def python(cli, script, setting):
    environment = disturb(python_environment(), setting)
    return run_program([sys.executable, "-c", script], environment, cli.folder, None)


def test_ctrl_c_in_python_stops_the_saving_or_says_that_it_came_too_late(cli):
    cli.save(early=VALUES, late=VALUES)
    script = f"""\
import os, signal, time, spillway
signal.signal(signal.SIGINT, signal.default_int_handler)
def interrupt():
    os.kill(os.getpid(), signal.SIGINT)
    while context._worker._is_wanted(): time.sleep(0.01)
def when_written(report):
    links = [os.path.realpath(f"/proc/self/fd/{{n}}") for n in range(64)]
    sizes = [os.stat(f"/proc/self/fd/{{n}}").st_size for n in range(64) if os.getcwd() in links[n]]
    if name == "early.npy" and 128 + 20 in sizes: interrupt()
context = spillway.Context(device={cli.device.id!r}, progress=when_written)
x = context.zeros(5, "i4")
for name in ("early.npy", "late.npy"):
    try: x.save(name)
    except KeyboardInterrupt: print(name)
    x._save = lambda *target: (spillway.Array._save(x, *target), interrupt())
"""
    outcome = python(cli, script, "")
    assert outcome.stdout == "early.npy\nlate.npy\n", outcome.stderr
    assert outcome.stderr == "late.npy was saved before the interrupt\n"
    cli.assert_saved(early=VALUES, late=np.zeros(5, np.int32))


def run_ranks(cli, line, setting, status):
    cli.environment = disturb(cli.environment, setting)
    return ranks.run(cli, [(2, [COMMAND, *cli.run_words(AXPY, line), "--mpi"])], status)


@pytest.mark.parametrize("setting", ["new.npy fail", "t.json fail", "y.npy after 2"])
def test_ranks_that_fail_after_a_rename_put_the_files_back(updating, setting):
    with updating.unchanged():
        outcome = run_ranks(updating, UPDATE, setting, None)
    assert outcome.returncode != 0
    assert "Input/output error" in outcome.stderr or "spillway: interrupted" in outcome.stderr


# ---- Kills


def test_the_next_job_removes_what_killed_ranks_left(updating):
    run_ranks(updating, UPDATE, f"y.npy before {signal.SIGKILL:d}", None)
    assert litter(updating.folder)
    outcome = run_ranks(updating, f"{UPDATE} -o x=x.dat", "r.json after 2", 0)
    assert outcome.stderr.count("tells no format") == 1
    assert_updated_once(updating)


def test_the_next_run_removes_a_killed_runs_files_but_not_a_living_runs(updating):
    plain, words = updating.environment, updating.run_words(AXPY, UPDATE)
    updating.environment = disturb(plain, f"y.npy before {signal.SIGSTOP:d}")
    with updating.running(words, lambda run: os.WIFSTOPPED(os.waitpid(run.pid, os.WUNTRACED)[1])):
        updating.environment = plain
        held = litter(updating.folder)
        updating.run(COPY, "x=zeros:4 n=4 -o y=other.npy")
        assert litter(updating.folder) == held != []
    updating.call(words)
    assert_updated_once(updating)


def test_a_recent_file_of_another_machine_is_left_alone(array, tmp_path):
    foreign = tmp_path / ".spillway-00000000-1-0-0.tmp"
    foreign.touch()
    array.save(tmp_path / "y.npy")
    assert litter(tmp_path) == [foreign]


@pytest.mark.parametrize("name", ["page.html", "r.json"])
@pytest.mark.parametrize("earlier", [False, True])
def test_exec_writes_its_page_and_its_report_or_neither(cli, name, earlier):
    line = ["exec", "--html", "page.html", "--report", "r.json", "--", "true"]
    if earlier:
        cli.call([*line, "first"])
    cli.environment = disturb(cli.environment, f"{name} fail")
    cli.refuses(FAILURE, line, name)


def test_exec_notices_that_the_stream_for_its_report_is_closed(cli):
    script = '"$0" exec --report - -- sh -c "test ! -e /dev/fd/1" >&-'
    ended = run_program(["sh", "-c", script, COMMAND], cli.environment, status=FAILURE)
    assert_mentions(ended.stderr, "cannot write -")


def test_the_next_exec_removes_a_killed_ones_records(cli):
    cli.environment["TMPDIR"] = str(cli.scratch)
    words = ["exec", "--", "sh", "-c", "echo; exec sleep 100"]
    with cli.running(words, lambda process: process.stdout.readline()):
        held = litter(cli.scratch)
        (held[-1] / "record").touch()
        cli.call(["exec", "--", "true"])
        assert litter(cli.scratch) == held
    cli.call(["exec", "--", "true"])
    assert not litter(cli.scratch)


def test_a_snapshot_outlives_its_array_and_an_unsaved_one_leaves_nothing(opencl_device, tmp_path):
    with Context(opencl_device.id) as context:
        array = context.map("i * 3", count=100)
        outputs = [Output(array._handle, bytes(tmp_path / name)) for name in ("a.npy", "b.npy")]
        saved, _ = [
            c_api.on_worker(context, _library.create, "spw_snapshot_create", byref(each))
            for each in outputs
        ]
        del array
        assert list(tmp_path.glob("*.npy")) == []
        c_api.on_worker(context, _library.call, "spw_snapshot_save", saved)
    assert [path.name for path in tmp_path.iterdir()] == ["a.npy"]
    assert np.load(tmp_path / "a.npy").tolist() == list(range(0, 300, 3))
