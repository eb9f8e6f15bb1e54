"""What the analysis says of kernels in the language of dialect.inc, and what they really touch.

The truth comes from running the same text on the host, with no code of Spillway's.
"""

import ctypes
import itertools
import json
import math
import struct
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest

from tests.support.command import command_environment, run_program
from tests.support.paths import BUILD
from tests.support.plain import PlainError, compile_ptx
from tests.support.shell import need

DIALECT = Path(__file__).with_name("dialect.inc").read_text()
ARRAYS = ("a", "b", "c", "out", "total")
SCALARS = ("<i", "<i", "<I", "<q", "<b")
SHAPE = "<ih2xq"
KINDS = ("read", "write", "sum", "min", "max", "swap", "used atomic")
READ, WRITE = 0, 1
RECORD = np.dtype([("array", "i8"), ("offset", "i8"), ("kind", "i8"), ("id", "i8", 3)])
MOST_RECORDS = 50_000
MOST_GROUPS = 256

COMPILERS = ("clang", "clang-unrolled", "nvrtc")
CLANG = "clang -x cl -cl-std=CL1.2 -target nvptx64-nvidia-nvcl -S -o - - -w -O2 -fgnu89-inline"
ROLLED = "-fno-unroll-loops -fno-vectorize -fno-slp-vectorize"


@dataclass(frozen=True)
class Launch:
    kernel: str
    size: tuple
    local: tuple
    cut: int = 0
    guarded: int = 0
    n: int = 0
    m: int = 0
    u: int = 0
    w: int = 0
    h: int = 0
    s: tuple = (0, 0, 0)

    def padded(self, sizes):
        return [*sizes, 1, 1][:3]

    @property
    def counts(self):
        return self.padded(
            -(-size // local) for size, local in zip(self.size, self.local, strict=True)
        )

    @property
    def is_small(self):
        return math.prod(self.counts) <= MOST_GROUPS

    def groups(self):
        """All groups, or of a large launch those at its ends and in its middle."""
        if self.is_small:
            return list(itertools.product(*map(range, self.counts)))
        chosen = (
            {0, count // 3, count // 2, max(count - 2, 0), count - 1} for count in self.counts
        )
        return list(itertools.product(*map(sorted, chosen)))

    def spelled(self):
        values = (self.n, self.m, self.u, self.w, self.h)
        scalars = [*map(struct.pack, SCALARS, values), struct.pack(SHAPE, *self.s)]
        grid = [len(self.size), self.cut, self.guarded]
        grid += self.padded(self.size) + self.padded(self.local)
        return " ".join([*map(str, grid), *(each.hex() for each in scalars)])


class Recorder:
    def __init__(self, source, folder):
        need("cc")
        library = folder / "host.so"
        words = ["cc", "-x", "c", "-", "-w", "-shared", "-fPIC", "-fno-strict-aliasing"]
        run_program(
            [*words, "-o", library], command_environment(), stdin=None, input=DIALECT + source
        )
        self.library = ctypes.CDLL(str(library))
        self.library.run_groups.restype = ctypes.c_long

    def run(self, launch, most_records=MOST_RECORDS):
        """The launch's accesses, of four bytes each, or None if it is undefined or too long."""
        local, counts = launch.padded(launch.local), launch.counts
        size = [
            launch.padded(launch.size)[d] if launch.guarded >> d & 1 else counts[d] * local[d]
            for d in range(3)
        ]
        scalars = [launch.n, launch.m, launch.u, launch.w, launch.h, *launch.s]
        grid, groups = np.array([local, counts, size]), np.array(launch.groups())
        records = np.empty(most_records, RECORD)
        count = self.library.run_groups(
            self.library[launch.kernel],
            grid.ctypes,
            groups.ctypes,
            ctypes.c_long(len(groups)),
            np.array(scalars).ctypes,
            records.ctypes,
            ctypes.c_long(len(records)),
        )
        return records[:count].copy() if count >= 0 else None


def ptx_of(source, compiler):
    if compiler != "nvrtc":
        need("clang")
        words = CLANG.split() + (ROLLED.split() if compiler == "clang" else [])
        return run_program(words, command_environment(), stdin=None, input=DIALECT + source).stdout
    try:
        compile_ptx("", [])
    except PlainError as error:
        pytest.skip(str(error))
    return compile_ptx(DIALECT + source, ["-arch=compute_80", "-w"])


def ask(ptx, requests, folder):
    path = folder / "kernels.ptx"
    path.write_text(ptx)
    words = [BUILD / "bin" / "footprints", path]
    answers = run_program(
        words, command_environment(), stdin=None, input="\n".join(requests)
    ).stdout
    return [json.loads(line) for line in answers.splitlines()]


def kernel_request(kernel, compiler):
    sizes = [str(struct.calcsize(each)) for each in (*SCALARS, SHAPE)]
    parameters = ["array"] * len(ARRAYS) + sizes + ["local"] * (compiler != "nvrtc")
    return " ".join(["kernel", kernel, *parameters])


def analyse(ptx, compiler, launches, folder, starvings=0):
    """The answer of footprints.c for each launch."""
    requests = [f"starve {starvings}"]
    for kernel, own in itertools.groupby(launches, lambda launch: launch.kernel):
        requests += [kernel_request(kernel, compiler), *(f"launch {one.spelled()}" for one in own)]
    return ask(ptx, requests, folder)


class Reach(NamedTuple):
    """The bytes that a band gives one group."""

    low: int
    high: int
    writes: bool
    doubt: str


def reaches(array, group):
    def edge_at(slope, divisor, upper, lower):
        return (slope * group + (upper << 64) + lower) // divisor

    return {
        Reach(edge_at(*low), edge_at(*high), writes, doubt)
        for first, last, low, high, writes, doubt in array["bands"]
        if first <= group <= last
    }


def by_group(launch, records):
    groups = records["id"][:, launch.cut] // launch.local[launch.cut]
    return [(int(group), records[groups == group]) for group in np.unique(groups)]


def bytes_of(records):
    return (records["offset"][:, None] + np.arange(4)).ravel()


def check_bands(launch, array, records):
    for group, own in by_group(launch, records):
        allowed = reaches(array, group)
        for must_write in (False, True):
            touched = np.unique(bytes_of(own[(own["kind"] != READ) == must_write]))
            is_covered = np.zeros(len(touched), bool)
            for low, high, writes, _ in allowed:
                if writes or not must_write:
                    ends = [min(max(end, -(2**62)), 2**62) for end in (low, high + 1)]
                    is_covered[slice(*np.searchsorted(touched, ends))] = True
            missed = touched[~is_covered]
            assert not missed.size, f"group {group} touches {missed[:8]}, beyond {sorted(allowed)}"


def reads_old_values(records):
    """Whether a work-item reads what it has not written. A compiler may skip any other read."""
    written = set()
    for _, offset, kind, item in records[["array", "offset", "kind", "id"]].tolist():
        place = (offset, *item)
        if kind != WRITE and place not in written:
            return True
        written.add(place)
    return False


def check_array(launch, array, records):
    # Where a 32-bit index wraps to far below its array, LLVM's code may go on upwards instead.
    is_trusted = records["offset"] > -(2**30)
    check_bands(launch, array, records[is_trusted])
    kinds = {KINDS[kind] for kind in np.unique(records["kind"])}
    assert array["writes"] or kinds <= {"read"}, "it is written"
    assert not array["accumulates"] or kinds <= {array["accumulates"]}, f"it gets {kinds}"
    begin, end = array["filled"]
    if begin < end or not array["reads"]:
        assert not reads_old_values(records), "it is read"
    if begin < end and launch.is_small and is_trusted.all():
        written = np.unique(bytes_of(records[records["kind"] == WRITE]))
        count = np.count_nonzero((written >= begin) & (written < end))
        assert count == end - begin, f"only {count} bytes from {begin} to {end} are filled"


def check_launch(launch, answer, records):
    """Asserts that all that the analysis says is true."""
    for index, (name, array) in enumerate(zip(ARRAYS, answer["arrays"], strict=True)):
        try:
            check_array(launch, array, records[records["array"] == index])
        except AssertionError as error:
            raise AssertionError(f"{name} in {launch}: {error}") from None
    assert (records["id"] < answer["work_end"]).all(), f"{launch} works past its end"
    writers, end = records["id"][records["kind"] != READ], np.array(answer["write_end"])
    assert (writers < end).all(), f"{launch} writes past {end}"
    assert answer["reaches_corner"] or not (writers == end - 1).all(axis=1).any(), launch
