"""The folders depend one way only, as the table in docs/architecture.md lists them."""

import re
from pathlib import Path

import pytest

from tests.support.paths import ROOT

PAGE = (ROOT / "docs" / "architecture.md").read_text()
FOLDERS = re.findall(r"^\| `([\w/]+)` \|", PAGE.split("\n## ")[0], re.MULTILINE)
SEARCHED = ["include", "src", "cli", "layer", "mpi"]
SOURCES = sorted(
    path.relative_to(ROOT) for top in SEARCHED for path in ROOT.glob(f"{top}/**/*.[ch]")
)

SHARED = ("src/base/formats.h", "src/base/replace.h")
# The folders outside the library, and what each may include beside itself and the public header.
OUTSIDE = {
    "cli": (
        "layer/protocol.h",
        "layer/check/records.h",
        "layer/replay/capture.h",
        "mpi/spillway_mpi.h",
        *SHARED,
    ),
    "layer": ("src/base/",),
    "mpi": (*SHARED, "src/base/combine.h"),
}
VENDOR = r"\b(?:cl|cu|nvrtc)[A-Z]\w*\s*\(|\bcl_(?:int|mem|context)\b|<(?:CL/|cuda|nvrtc)"
BACK_ENDS = ("src/device/opencl/", "src/device/cuda/")


def folder_of(path):
    return "/".join(path.parts[: 2 if path.parts[0] == "src" else 1])


def included(path, text):
    """The project's own files among the includes, however they are spelled."""
    for name in re.findall(r'^\s*#\s*include\s*["<]([^">]+)', text, re.MULTILINE):
        places = (ROOT / folder / name for folder in (path.parent, path.parts[0], *SEARCHED))
        if found := next(filter(Path.is_file, places), None):
            yield found.resolve().relative_to(ROOT)


def may_include(path, other):
    own, theirs = folder_of(path), folder_of(other)
    if theirs in (own, "include"):
        return True
    if own in OUTSIDE:
        return str(other).startswith(OUTSIDE[own])
    return theirs in FOLDERS[: FOLDERS.index(own)] and not str(other).startswith(BACK_ENDS)


def offences(path, text):
    found = [str(other) for other in included(path, text) if not may_include(path, other)]
    if folder_of(path) != "layer" and not str(path).startswith(BACK_ENDS):
        code = re.sub(r'/\*.*?\*/|"(?:\\.|[^"\\\n])*"', "", text, flags=re.DOTALL)
        found += re.findall(VENDOR, code)
    return found


def test_the_table_lists_every_folder():
    assert {folder_of(path) for path in SOURCES} <= set(FOLDERS)
    assert [folder for folder in FOLDERS if not (ROOT / folder).is_dir()] == []


def test_every_file_keeps_to_the_rules():
    found = {str(path): offences(path, (ROOT / path).read_text()) for path in SOURCES}
    assert len(found) > 100
    assert {path: what for path, what in found.items() if what} == {}


@pytest.mark.parametrize(
    ("path", "text"),
    [
        ("src/plan/a.c", '#include "stream/stream.h"'),
        ("src/base/a.c", '#include "../device/device.h"'),
        ("src/stream/a.c", '#include "device/cuda/cuda.h"'),
        ("src/stream/a.c", "api.clFinish(queue);"),
        ("src/runtime/a.c", '#include "protocol.h"'),
        ("cli/a.c", "#include <CL/cl.h>"),
        ("cli/a.c", "#include <base/text.h>"),
        ("mpi/a.c", '#include "runtime/runtime.h"'),
        ("layer/a.c", '#include "device/device.h"'),
    ],
)
def test_an_offence_is_noticed(path, text):
    assert len(offences(Path(path), text)) == 1
