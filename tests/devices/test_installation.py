"""The machine around a run: its drivers, present or not, and the compile cache."""

import json
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest

import spillway
from tests.support.command import FAILURE, Device, assert_mentions, listed_devices
from tests.support.kernels import COPY
from tests.support.paths import LIBRARY
from tests.support.plain import PlainError, open_device
from tools.header import HEADER, read

VARIABLES = {"opencl": "SPILLWAY_OPENCL_LIBRARY", "cuda": "SPILLWAY_CUDA_LIBRARY"}
FILL = """\
#include "value.h"
// spillway: overwrite y[i0]
kernel void fill(global int *y) {
    y[get_global_id(0)] = VALUE + EXTRA;
}
"""


def test_a_device_is_listed_with_its_limits(device, oracle):
    facts = device.facts
    assert facts["name"] == oracle.plain.name.strip()
    assert 0 < facts["local_bytes"] < facts["max_alloc_bytes"] <= facts["global_bytes"]
    assert "svm" in facts


def test_the_table_and_the_library_list_the_same_devices(cli):
    ids = [device.id for device in listed_devices()]
    assert [info.id for info in spillway.devices()] == ids
    assert_mentions(cli.call(["devices"]).stdout, *ids)


def test_no_opencl_device_is_left_out(opencl_device):
    count = sum(device.language == "opencl" for device in listed_devices())
    with pytest.raises(PlainError, match=f"no opencl:{count}"):
        open_device(f"opencl:{count}")


def test_the_library_needs_no_vendor_and_exports_only_its_header():
    def lines_of(*command):
        return subprocess.check_output([*command, LIBRARY], text=True).splitlines()

    needed = " ".join(line for line in lines_of("readelf", "-d") if "NEEDED" in line)
    assert not any(vendor in needed for vendor in ("OpenCL", "cuda", "nvrtc"))
    symbols = [line.split() for line in lines_of("nm", "-D", "--defined-only")]
    exported = {name.split("@")[0] for _, kind, name in symbols if kind != "A"}
    assert exported == {name for kind, name, _ in read(HEADER.read_text()) if kind == "function"}


def test_with_no_back_end_the_list_is_empty_and_says_why(cli):
    cli.environment.update({name: f"absent-{key}.so" for key, name in VARIABLES.items()})
    assert json.loads(cli.call(["devices", "--json"]).stdout)["devices"] == []
    outcome = cli.call(["devices"])
    assert_mentions(outcome.stdout + outcome.stderr, "absent-opencl.so", "absent-cuda.so")


@pytest.mark.parametrize("language", VARIABLES)
@pytest.mark.parametrize("library", ["absent.so", "libm.so.6"], ids=["absent", "wrong"])
def test_a_run_without_its_back_end_names_the_library(cli, language, library):
    cli.device = Device(f"{language}:0")
    cli.environment[VARIABLES[language]] = library
    cli.fails(FAILURE, COPY, "x=zeros:8 n=8 -o y=y.npy --device all", library)


def test_one_back_end_works_without_the_other(conforming):
    (other,) = set(VARIABLES) - {conforming.device.language}
    conforming.environment[VARIABLES[other]] = "absent.so"
    assert conforming.run(COPY, "x=zeros:2 n=2 -o y=-").stdout.split() == ["0", "0"]


def test_cuda_without_nvrtc_names_it(conforming):
    if conforming.device.language != "cuda":
        pytest.skip("only CUDA compiles with NVRTC")
    conforming.environment["SPILLWAY_NVRTC_LIBRARY"] = "absent.so"
    conforming.environment["SPILLWAY_CACHE_DIR"] = str(conforming.scratch)
    conforming.fails(FAILURE, COPY, "x=zeros:8 n=8 -o y=y.npy", "absent.so")


class Cached:
    """Runs one kernel with a cache of its own."""

    def __init__(self, command):
        self.command = command
        self.folder = command.folder / "cache" / "nested"
        command.environment["SPILLWAY_CACHE_DIR"] = str(self.folder)
        self.source = command.write_source("fill", FILL)
        self.define(40)

    def define(self, value):
        (self.command.folder / "value.h").write_text(f"#define VALUE {value}\n")

    def run(self, extra=2):
        """The kernel's result, and whether it had to be compiled."""
        outcome = self.command.run(self.source, f"y=zeros:1 --local 1 -D EXTRA={extra} -o y=-")
        report = self.command.report
        assert report["kernels_compiled"] + report["kernels_from_cache"] == 1
        return int(outcome.stdout), report["kernels_compiled"] == 1


def test_the_cache_serves_until_a_header_changes(conforming):
    cached = Cached(conforming)
    assert cached.run() == (42, True)
    assert cached.run() == (42, False)
    cached.define(50)
    assert cached.run() == (52, True)


def test_the_cache_tells_flags_apart(cli):
    cached = Cached(cli)
    assert [cached.run(extra) for extra in (2, 3, 2)] == [(42, True), (43, True), (42, False)]


def test_a_cached_kernel_is_not_built_from_source(layered):
    cached = Cached(layered)
    cached.run()
    assert layered.counts["source_builds"] == 1
    cached.run()
    assert layered.counts["source_builds"] == 0


def run_many_macros(layered, before=""):
    """Runs a kernel whose macros are too many for one probe. Returns the number of builds."""
    layered.inject(most_quoted=4000)
    body = "BUMP(*y);\n" * 100
    source = f"{before}#define BUMP(x) x += 2\nkernel void k(global int *y) {{\n{body}}}\n"
    assert layered.run(source, "y=zeros:1 --global 1 -o y=-").stdout == "200\n"
    return layered.counts["source_builds"]


def test_macros_that_are_read_in_parts_are_cached_as_a_whole(layered):
    folder = layered.scratch / "cache"
    layered.environment["SPILLWAY_CACHE_DIR"] = str(folder)
    assert run_many_macros(layered) > 3
    probes = [entry for entry in folder.iterdir() if b"SPW_QUOTE" in entry.read_bytes()]
    *parts, _whole = sorted(probes, key=lambda entry: entry.stat().st_size)
    assert len(parts) > 1
    for part in parts:
        part.unlink()
    assert run_many_macros(layered) == 0


def test_code_without_macros_adds_no_probes(layered):
    builds = []
    for count in (0, 900):
        layered.environment["SPILLWAY_CACHE_DIR"] = str(layered.scratch / str(count))
        helpers = "".join(f"int f{i}(void) {{ return 0; }} " for i in range(count))
        builds.append(run_many_macros(layered, helpers + "\n"))
    assert builds[0] == builds[1] > 3


def test_a_damaged_entry_is_compiled_again_and_replaced(cli):
    cached = Cached(cli)
    cached.run()
    # One entry has the program, and one has the PTX for the analysis.
    entries = {path: path.read_bytes() for path in cached.folder.glob("[!.]*")}
    assert len(entries) == 2
    damages = [
        lambda sound: b"",
        lambda sound: sound[: len(sound) // 2],
        lambda sound: sound[:-100] + bytes([sound[-100] ^ 1]) + sound[-99:],
        lambda sound: b"\xff" * len(sound),
    ]
    for damage in damages:
        for path, sound in entries.items():
            path.write_bytes(damage(sound))
        assert cached.run() == (42, True)
        assert all(path.read_bytes() != damage(sound) for path, sound in entries.items())
    assert cached.run() == (42, False)


def test_processes_share_the_cache(cli):
    cached = Cached(cli)
    lines = [f"y=zeros:1 --local 1 -D EXTRA={extra} -o y=-" for extra in (2, 2, 3, 2)]
    with ThreadPoolExecutor(len(lines)) as pool:
        outcomes = list(pool.map(lambda line: cli.call(cli.run_words(cached.source, line)), lines))
    assert [int(outcome.stdout) for outcome in outcomes] == [42, 42, 43, 42]
    assert [path.name for path in cached.folder.glob(".*")] == [".lock"]
    assert [cached.run(extra) for extra in (2, 3)] == [(42, False), (43, False)]


def test_processes_that_start_together_compile_a_kernel_once(cli):
    cached = Cached(cli)
    cli.environment["POCL_CACHE_DIR"] = str(cli.scratch)
    words = cli.run_words(cached.source, "y=zeros:1 --local 1 -D EXTRA=2 --report -")
    with ThreadPoolExecutor(4) as pool:
        reports = [json.loads(outcome.stdout) for outcome in pool.map(cli.call, [words] * 4)]
    assert sorted(report["kernels_compiled"] for report in reports) == [0, 0, 0, 1]


def test_a_cache_that_cannot_be_written_is_no_failure(cli):
    cached = Cached(cli)
    cached.folder.parent.write_text("a file in the folder's place")
    assert cached.run() == (42, True)
