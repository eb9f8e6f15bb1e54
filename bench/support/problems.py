"""Simulations, described once so that the same launches can be made plainly and by the library."""

import dataclasses
import math
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from bench.support.setting import KERNELS
from tests.support.paths import ROOT

EXAMPLES = ROOT / "examples"
PATTERNS = EXAMPLES / "patterns"
ROW_GROUP = 256
DIRECTIONS = 19
CUBE_GROUP = (32, 8, 1)

# A kernel's name and its arguments in order. An argument that is a string names a field.
Call = tuple[str, dict[str, str | np.generic]]


@dataclasses.dataclass(frozen=True)
class Problem:
    """After an even number of steps the results are in `fields`, and `scratch` is of no use."""

    name: str
    stem: Path
    dtype: type[Any]
    global_size: tuple[int, ...]
    local_size: tuple[int, ...]
    fields: tuple[str, ...]
    scratch: tuple[str, ...]
    step: Callable[[int], list[Call]]
    access: str | None = None
    words_a_cell: int = 1

    @property
    def cells(self) -> int:
        return math.prod(self.global_size)

    @property
    def words(self) -> int:
        """The size of each field."""
        return self.cells * self.words_a_cell

    @property
    def nbytes(self) -> int:
        return 4 * self.words * (len(self.fields) + len(self.scratch))

    @property
    def kernels(self) -> list[str]:
        return [name for name, _ in self.step(0)]


def _square(cells: int) -> tuple[int, int]:
    width = max(1, math.isqrt(cells) // ROW_GROUP) * ROW_GROUP
    return width, -(-cells // width)


def _in_and_out(step: int) -> dict[str, str | np.generic]:
    return {"in": "b", "out": "a"} if step % 2 else {"in": "a", "out": "b"}


def light_map(nbytes: int) -> Problem:
    def step(_: int) -> list[Call]:
        return [("map", {"x": "x"})]

    return Problem("map", KERNELS / "map", np.uint32, (nbytes // 4,), (256,), ("x",), (), step)


def heat(nbytes: int) -> Problem:
    w, h = _square(nbytes // 8)

    def step(t: int) -> list[Call]:
        return [("heat", {**_in_and_out(t), "w": np.int64(w), "h": np.int64(h)})]

    stem = EXAMPLES / "heat" / "heat"
    return Problem("2-D stencil", stem, np.float32, (w, h), (ROW_GROUP, 1), ("a",), ("b",), step)


def cube(nbytes: int) -> Problem:
    cells = nbytes // 8
    n = max(1, round(cells ** (1 / 3) / CUBE_GROUP[0])) * CUBE_GROUP[0]
    depth = -(-cells // n**2)

    def step(t: int) -> list[Call]:
        return [("cube", {**_in_and_out(t), "n": np.int64(n), "depth": np.int64(depth)})]

    stem = KERNELS / "cube"
    return Problem("3-D stencil", stem, np.float32, (n, n, depth), CUBE_GROUP, ("a",), ("b",), step)


def fdtd(nbytes: int) -> Problem:
    w, h = _square(nbytes // 12)
    size = {"w": np.int64(w), "h": np.int64(h)}

    def step(t: int) -> list[Call]:
        return [
            ("update_hx", {"ez": "ez", "hx": "hx", **size}),
            ("update_hy", {"ez": "ez", "hy": "hy", **size}),
            ("update_ez", {"hx": "hx", "hy": "hy", "ez": "ez", **size, "t": np.int64(t)}),
        ]

    stem, fields = EXAMPLES / "fdtd" / "fdtd", ("ez", "hx", "hy")
    return Problem("FDTD", stem, np.float32, (w, h), (ROW_GROUP, 1), fields, (), step)


def lattice(nbytes: int) -> Problem:
    """The box is long in z, because a pass recomputes some planes at both ends of that axis."""
    cells = nbytes // (8 * DIRECTIONS)
    nx, ny = (128, 64) if cells >= 2**24 else (32, 2)
    size = nx, ny, max(1, -(-cells // (nx * ny)))
    lengths = {name: np.int32(n) for name, n in zip(("nx", "ny", "nz"), size, strict=True)}

    def step(t: int) -> list[Call]:
        return [("lattice", {**_in_and_out(t), **lengths})]

    access = "extent nz, wrap, read in[Q][i2-1 ... i2+1][ny*nx], overwrite out[Q][i2][ny*nx]"
    name, stem, group = "lattice Boltzmann", PATTERNS / "lattice", (nx, 1, 1)
    return Problem(name, stem, np.float32, size, group, ("a",), ("b",), step, access, DIRECTIONS)
