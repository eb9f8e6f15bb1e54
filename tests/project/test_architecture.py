"""The code keeps to the map in docs/architecture.md, and the maintainers' pages to the code."""

import re
from collections import Counter
from pathlib import Path

import pytest

from tests.support.paths import ROOT

SRC = ROOT / "src"
SOURCES = {path.relative_to(SRC): path.read_text() for path in sorted(SRC.glob("**/*.[ch]"))}
PAGES = {name: (ROOT / name).read_text() for name in ("docs/architecture.md", "CONTRIBUTING.md")}
ROWS = re.findall(r"^\| `src/(\w+)` \|.*\|(.*)\|$", PAGES["docs/architecture.md"], re.MULTILINE)
BUILDS_ON = {folder: re.findall(r"\w+", others) for folder, others in ROWS}

# The command also reads the interposer's files, and calls the MPI library.
FOR_THE_COMMAND = (
    "interpose/protocol.h",
    "interpose/check/causes.h",
    "interpose/check/records.h",
    "interpose/check/replay/capture.h",
    "mpi/spillway_mpi.h",
)
VENDOR = r"\b(?:cl|cu|nvrtc)[A-Z]\w*\s*\(|\bcl_(?:int|mem|context)\b|<(?:CL/|cuda|nvrtc)"
BACK_ENDS = ("device/opencl/", "device/cuda/")


def beneath(folder):
    return {folder}.union(*map(beneath, BUILDS_ON[folder]))


def included(path, text):
    """The includes that lie in src, however they are spelled."""
    for name in re.findall(r'^\s*#\s*include\s*["<]([^">]+)', text, re.MULTILINE):
        places = (SRC / folder / name for folder in (path.parent, path.parts[0], ""))
        if found := next(filter(Path.is_file, places), None):
            yield found.resolve().relative_to(SRC)


def may_include(path, other):
    if str(other).startswith(BACK_ENDS):
        # The CUDA stand-in shares the back end's declarations of the driver.
        is_stand_in = (str(path.parent), str(other)) == ("interpose/cuda", "device/cuda/cuda.h")
        return path.parent == other.parent or is_stand_in
    folder = path.parts[0]
    return other.parts[0] in beneath(folder) or (folder == "cli" and str(other) in FOR_THE_COMMAND)


def offences(path, text):
    found = [str(other) for other in included(path, text) if not may_include(path, other)]
    knows_vendors = str(path).startswith(("interpose/", *BACK_ENDS))
    if not knows_vendors or str(path).startswith(("interpose/ledger/", "interpose/stream/")):
        code = re.sub(r'/\*.*?\*/|"(?:\\.|[^"\\\n])*"', "", text, flags=re.DOTALL)
        found += re.findall(VENDOR, code)
    return found


def test_the_table_lists_every_folder():
    assert {path.parts[0] for path in SOURCES} == set(BUILDS_ON)


def test_every_file_keeps_to_the_rules():
    found = {str(path): offences(path, text) for path, text in SOURCES.items()}
    assert len(found) > 100
    assert {path: what for path, what in found.items() if what} == {}


def test_the_public_header_needs_no_source_and_no_vendor():
    path, text = Path("base/spillway.h"), (ROOT / "include" / "spillway.h").read_text()
    assert [*included(path, text), *offences(path, text)] == []


@pytest.mark.parametrize(
    ("path", "text"),
    [
        ("plan/a.c", '#include "stream/stream.h"'),
        ("verify/a.c", '#include "source/kernel.h"'),
        ("base/a.c", '#include "../device/device.h"'),
        ("stream/a.c", '#include "device/cuda/cuda.h"'),
        ("stream/a.c", "api.clFinish(queue);"),
        ("runtime/a.c", '#include "interpose/protocol.h"'),
        ("cli/a.c", "#include <CL/cl.h>"),
        ("cli/a.c", "#include <plan/plan.h>"),
        ("mpi/a.c", '#include "runtime/runtime.h"'),
        ("interpose/a.c", '#include "device/opencl/opencl.h"'),
        ("interpose/stream/a.c", "cl_mem buffer;"),
    ],
)
def test_an_offence_is_noticed(path, text):
    assert len(offences(Path(path), text)) == 1


def test_no_type_name_has_two_meanings():
    names = re.findall(r"\b(?:struct|enum|union) (\w+) \{", "".join(SOURCES.values()))
    assert len(names) > 100
    assert [name for name, count in Counter(names).items() if count > 1] == []


@pytest.mark.parametrize("page", PAGES)
def test_the_paths_and_functions_in_a_page_exist(page):
    paths = re.findall(r"`((?:src|tests|tools|packaging)/[\w/.]+)`", PAGES[page])
    names = set(re.findall(r"`([a-z]+_[a-z_]+)`", PAGES[page]))
    assert paths
    assert [path for path in paths if not (ROOT / path).exists()] == []
    assert names - set(re.findall(r"\w+", "".join(SOURCES.values()))) == set()
