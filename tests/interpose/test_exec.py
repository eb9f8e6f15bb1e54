"""`spillway exec`: getting into a program, staying out of its way, and the ledger."""

import os
import shlex
import shutil
import signal
import subprocess
import sys
from html.parser import HTMLParser
from pathlib import Path

import pytest

from tests.support.command import (
    FAILURE,
    FAULT_LAYER,
    GIB,
    HANG_SECONDS,
    MIB,
    WRONG_COMMAND,
    assert_mentions,
)
from tests.support.layered import CLIENT, DEAF_LOADER, loader_file, skip_if_sanitized
from tests.support.paths import BUILD, COMMAND

INVALID_OPERATION = -59
OPENS_LOADER = """
import ctypes, sys
count = ctypes.c_uint()
assert ctypes.CDLL(sys.argv[1]).clGetPlatformIDs(0, None, ctypes.byref(count)) == 0 and count
"""
OPENS_LOADER_AGAIN = """
import _ctypes, ctypes, mmap, sys
others = []
for _ in range(3):
    loader, count = ctypes.CDLL(sys.argv[1]), ctypes.c_uint()
    assert loader.clGetPlatformIDs(0, None, ctypes.byref(count)) == 0 and count
    _ctypes.dlclose(loader._handle)
    others += [mmap.mmap(-1, 4096) for _ in range(2000)]  # lest it come back to the same address
"""


@pytest.fixture(params=["system", "other"])
def loader(request, execute):
    """The file of a loader that knows layers, which `execute` then uses."""
    if request.param == "system":
        return loader_file(execute.environment)
    folder = os.environ.get("SPILLWAY_TEST_LOADER")
    if not folder:
        pytest.skip("SPILLWAY_TEST_LOADER is not set")
    execute.environment["LD_LIBRARY_PATH"] = str(Path(folder).resolve())
    found = loader_file(execute.environment)
    assert found.parent.samefile(folder)
    return found


@pytest.fixture(params=["loader shim", "direct"])
def way_in(request, loader):
    """The words to put before a program, so that it reaches the loader in this way."""
    return [] if request.param == "loader shim" else ["env", f"LD_LIBRARY_PATH={loader.parent}"]


def exported_by(library):
    if not library.exists() or not shutil.which("nm"):
        pytest.skip("needs the interposer and nm")
    listing = subprocess.check_output(["nm", "-D", "--defined-only", library], text=True)
    return {line.split()[-1] for line in listing.splitlines()}


def test_output_and_status_pass_through(execute):
    outcome = execute.run(["sh", "-c", "echo out; echo err >&2; exit 42"], status=42)
    assert outcome.stdout == "out\n"
    assert outcome.stderr.startswith("err\n")
    assert_mentions(outcome.stderr, "no OpenCL call", "CUDA")
    assert (execute.report["status"], execute.report["saw_opencl"]) == (42, False)


def test_words_behind_the_program_are_its_own(execute):
    outcome = execute.command.call(["exec", "--quiet", "printf", "%s,", "--memory", "a b", "--"])
    assert (outcome.stdout, outcome.stderr) == ("--memory,a b,--,", "")


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGUSR1])
def test_signals_reach_the_program(execute, number):
    script = (
        "import signal, sys; signal.pthread_sigmask(signal.SIG_BLOCK, [10, 15]);"
        "print(flush=True); sys.exit(signal.sigwait([10, 15]))"
    )
    with execute.command.start(["exec", "--", sys.executable, "-c", script]) as process:
        process.stdout.readline()
        process.send_signal(number)
        assert process.wait(HANG_SECONDS) == number


def test_program_inherits_the_signal_settings(execute):
    program = ["env", "--ignore-signal=INT,CHLD", "--block-signal=USR2"]
    show = ["grep", "^Sig[BI]", "/proc/self/status"]
    under = execute.bare([*program, COMMAND, "exec", "--", *show])
    assert (under.returncode, under.stdout) == (0, execute.bare([*program, *show]).stdout)


def test_summary_survives_a_crash(execute):
    outcome = execute.run(execute.client("crash"), status=-signal.SIGKILL)
    assert_mentions(outcome.stderr, "2 MiB", "2 allocations")
    assert [buffer["released"] for buffer in execute.report["buffers"]] == [False, False]


@pytest.mark.parametrize(
    ("line", "status", "mention"),
    [
        ("", WRONG_COMMAND, "PROGRAM"),
        ("--memory", WRONG_COMMAND, "--memory"),
        ("--memory lots -- true", WRONG_COMMAND, "lots"),
        ("--advertise=0 -- true", WRONG_COMMAND, "--advertise"),
        ("--max-alloc big -- true", WRONG_COMMAND, "--max-alloc"),
        ("--max-alloc 1G --checksum -- true", WRONG_COMMAND, "--checksum"),
        ("--memroy 1G -- true", WRONG_COMMAND, "--memroy"),
        ("--report a --html a -- true", WRONG_COMMAND, "same file"),
        ("--report absent/a.json -- touch ran", FAILURE, "absent/a.json"),
        ("-- no-such-program", 127, "no-such-program"),
        ("-- /dev/null", 126, "/dev/null"),
    ],
)
def test_mistakes_are_named(execute, line, status, mention):
    assert_mentions(execute.command.call(["exec", *shlex.split(line)], status).stderr, mention)
    assert not list(execute.folder.iterdir())
    assert not list(execute.command.scratch.iterdir())


def test_loader_that_ignores_layers(execute):
    execute.environment["LD_LIBRARY_PATH"] = str(DEAF_LOADER)
    execute.use_card(1)
    assert execute.bare(execute.client("cycle", 3, MIB, 1)).returncode == 0
    execute.run(execute.client("cycle", 3, MIB, 1), "--memory", MIB)
    assert execute.report["peak_device_bytes"] == MIB


def test_each_call_is_seen_once_and_above_other_layers(execute, way_in):
    execute.command.inject()
    execute.run([*way_in, *execute.client("cycle", 3, MIB, 2)], "--memory", MIB)
    assert execute.command.counts["peak_bytes"] == MIB
    seen = [
        (entry["launches"], entry["created_at"]["function"]) for entry in execute.report["buffers"]
    ]
    assert seen == 3 * [(2, "new_buffer")]


def test_layer_that_the_program_adds_is_above(execute, way_in):
    execute.command.inject()
    del execute.environment["OPENCL_LAYERS"]
    adds = ["sh", "-c", 'OPENCL_LAYERS=$OPENCL_LAYERS:$0 exec "$@"', FAULT_LAYER]
    execute.run([*adds, *way_in, *execute.client("cycle", 3, MIB, 2)], "--memory", MIB)
    assert execute.command.counts["peak_bytes"] == 3 * MIB
    assert execute.report["peak_device_bytes"] == MIB


def test_program_that_closes_the_loader_and_opens_it_again(execute, loader):
    skip_if_sanitized()
    for name in (loader, loader.name):
        execute.run([sys.executable, "-c", OPENS_LOADER_AGAIN, name])
        assert execute.report["saw_opencl"]


def test_stand_in_has_every_function_of_the_loader(loader):
    functions = {name for name in exported_by(loader) if name.startswith("cl")}
    assert functions <= exported_by(BUILD / "lib" / "spillway" / "loader" / "libOpenCL.so.1")


def test_stand_in_passes_on_what_the_headers_lack(execute, loader):
    skip_if_sanitized()
    name = "clGetKernelSuggestedLocalWorkSize"
    script = f"import ctypes; print(ctypes.CDLL('libOpenCL.so.1').{name}(*6 * [None]))"
    program = [sys.executable, "-c", script]
    known = f"{name}@@OPENCL_3.1" in exported_by(loader)
    expected = execute.bare(program).stdout if known else f"{INVALID_OPERATION}\n"
    assert execute.run(program).stdout == expected


@pytest.mark.parametrize("name", ["libOpenCL.so", "libOpenCL.so.1"])
def test_program_that_opens_the_loader(execute, name):
    skip_if_sanitized()
    execute.environment["LD_LIBRARY_PATH"] = str(DEAF_LOADER)
    execute.run([sys.executable, "-c", OPENS_LOADER, name])
    assert execute.report["saw_opencl"]


def test_children_are_followed(execute, way_in):
    script = "; ".join(shlex.join(execute.client("cycle", count, MIB, 1)) for count in (1, 2))
    execute.run([*way_in, "sh", "-c", script])
    peaks = {device["pid"]: device["peak_requested_bytes"] for device in execute.report["devices"]}
    assert sorted(peaks.values()) == [MIB, 2 * MIB]


@pytest.mark.usefixtures("loader")
def test_children_of_an_opencl_program_keep_every_layer(execute):
    skip_if_sanitized()
    execute.use_card(GIB)
    script = OPENS_LOADER + "import os; os.system('echo $OPENCL_LAYERS')"
    outcome = execute.run([sys.executable, "-c", script, "libOpenCL.so.1"])
    theirs, ours = outcome.stdout.strip().split(":")
    assert (theirs, ours.endswith("libspillway_layer.so")) == (str(FAULT_LAYER), True)


def test_children_are_followed_without_the_loader_shim(execute, loader):
    skip_if_sanitized()
    execute.use_card(GIB)
    script = OPENS_LOADER + "import subprocess; subprocess.run(sys.argv[2:], check=True)"
    child = ["env", f"LD_LIBRARY_PATH={loader.parent}", *execute.client("cycle", 1, MIB, 1)]
    execute.run([sys.executable, "-c", script, loader, *child])
    assert execute.report["peak_requested_bytes"] == MIB


def test_layer_exports_only_its_entry_points():
    names = exported_by(BUILD / "lib" / "spillway" / "libspillway_layer.so")
    assert names == {"clGetLayerInfo", "clInitLayer", "clInitLayerWithProperties", "clDeinitLayer"}


def test_ledger_of_a_program_that_fits(execute):
    execute.run(execute.client("cycle", 3, MIB, 4))
    report = execute.report
    assert report["schema"] == 1
    assert report["peak_requested_bytes"] == report["peak_device_bytes"] == 3 * MIB
    assert report["spilled_bytes"] == 0
    assert report["free_ram_fall"]["basis"] == "inferred"
    (device,) = report["devices"]
    assert device["global_bytes"] > 0
    assert device["system_used"] == {"bytes": None, "basis": "unknown", "source": None}
    assert max(point["device_bytes"] for point in device["timeline"]) == 3 * MIB
    assert device["timeline"][-1]["requested_bytes"] == 0
    assert len(report["buffers"]) == 3
    for buffer in report["buffers"]:
        assert buffer["bytes"] == buffer["written_bytes"] == buffer["read_bytes"] == MIB
        assert (buffer["kernels"], buffer["launches"]) == (["step_words"], 4)
        assert (buffer["location"], buffer["released"]) == ("device", True)


@pytest.mark.parametrize(
    ("queries", "cards", "expected"),
    [
        ("khr", "0 81 1b  2 81 1c  2 81 1b", (3 * GIB, "measured")),
        ("nvidia", "0 81 1b  2 81 1c  2 81 1b", (3 * GIB, "measured")),
        ("amd", "2 81 1c  2 81 1b", (2 * GIB, "measured")),
        ("amd", "0 81 1b  2 81 1b", (None, "unknown")),
        ("khr", "0 81 1b", (None, "unknown")),
        ("none", "0 81 1b", (GIB, "inferred")),
    ],
    ids=["khr", "nvidia", "no domain", "no domain, ambiguous", "another card", "only card"],
)
def test_a_card_is_matched_by_its_whole_address(execute, queries, cards, expected):
    """The fault layer's card has the address 2 81 1b."""
    execute.use_card(GIB, pci_query=["none", "khr", "nvidia", "amd"].index(queries))
    execute.environment.update(NVML_CARDS=cards, LD_LIBRARY_PATH=str(BUILD / "lib" / "nvml"))
    execute.run(execute.client("idle"))
    used = execute.report["devices"][0]["system_used"]
    assert (used["bytes"], used["basis"]) == expected


def test_call_sites_name_function_file_and_line(execute):
    execute.run(execute.client("cycle", 1, MIB, 0))
    site = execute.report["buffers"][0]["created_at"]
    assert (site["function"], site["caller"]["function"]) == ("new_buffer", "make_item")
    assert site["file"].endswith("client.c")
    lines = (Path(__file__).parent / "programs" / "client.c").read_text().splitlines()
    assert "clCreateBuffer(" in lines[site["line"] - 1]


def test_threads_that_meet_a_new_call_site_together(execute):
    """It takes the sanitizer to see an entry of the cache that a second thread has replaced."""
    execute.run(execute.client("crowd", 0, 0, 4))
    functions = {buffer["created_at"]["function"] for buffer in execute.report["buffers"]}
    assert functions == {"new_buffer"}


def test_call_sites_without_elfutils(execute):
    (execute.folder / "libdw.so.1").write_bytes(b"")
    execute.environment["LD_LIBRARY_PATH"] = str(execute.folder)
    outcome = execute.run(execute.client("cycle", 1, MIB, 0))
    assert_mentions(outcome.stderr, "elfutils")
    site = execute.report["buffers"][0]["created_at"]
    assert (site["module"], site["line"]) == (str(CLIENT.resolve()), None)


def test_short_lived_buffers_share_records(execute):
    outcome = execute.command.call(["exec", "--", *execute.client("churn", 120_000)])
    assert_mentions(outcome.stderr, "120000 allocations", "64 bytes asked for")


def test_advertised_size(execute):
    assert execute.run(execute.client("size"), "--advertise", "3T").stdout == f"{3 << 40}\n"


class Page(HTMLParser):
    def __init__(self, markup):
        super().__init__()
        self.elements, self.text = [], ""
        self.feed(markup)

    def handle_starttag(self, tag, attrs):
        self.elements.append((tag, dict(attrs)))

    def handle_data(self, data):
        self.text += data + "\n"


def test_page_in_a_browser(execute):
    browser = shutil.which("chromium") or shutil.which("google-chrome")
    if not browser:
        pytest.skip("no Chromium")
    name = "<img src=x>&amp;'\""
    shutil.copy(CLIENT, execute.folder / name)
    program = [f"./{name}", *execute.client("cycle", 5, MIB, 2)[1:]]
    execute.run(program, "--memory", "2M", "--html", "page.html")
    options = ["--headless", "--no-sandbox", "--disable-gpu", "--disable-background-networking"]
    options += [f"--user-data-dir={execute.folder / 'profile'}", "--dump-dom"]
    shown = subprocess.check_output(
        [browser, *options, (execute.folder / "page.html").as_uri()],
        env={key: value for key, value in os.environ.items() if key != "LD_PRELOAD"},
        text=True,
        timeout=HANG_SECONDS,
    )
    page = Page(shown)
    tags = [tag for tag, _ in page.elements]
    assert page.text.count(name) == 2
    assert not {"img", "script", "link"} & set(tags)
    assert tags.count("tr") == (1 + 1) + (1 + 5)
    series = [attributes["class"] for tag, attributes in page.elements if tag == "path"]
    assert series == ["host", "device", "asked"]
    assert_mentions(page.text, "budget", "step_words")


def test_commands_with_junk_handles_fail_without_a_crash(execute):
    execute.run(execute.client("junk"))
