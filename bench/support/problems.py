"""Simulations, described once so that the same launches can be made plainly and by the library."""

import contextlib
import dataclasses
import functools
import math
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bench.support import data
from bench.support.driving import download, fill
from bench.support.setting import EXAMPLES, GIB, KERNELS, Setting, UnavailableError
from spillway import Array, Context, Grid, Launch
from tests.support import c_api, plain

STAGING_BYTES = GIB
ROW_GROUP = 256
DIRECTIONS = 19
CUBE_GROUP = (32, 8, 1)
WAVE_GROUP = (80, 4, 1)
LISTED_RECEIVERS = 1000
MAXIMUM_ITEMS = 1 << 18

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
    is_declared: bool = True
    # Small arrays with their starting values, all of which are results too.
    extras: dict[str, NDArray[Any]] = dataclasses.field(default_factory=dict)
    # The number of work-items of each kernel that does not cover the grid.
    small_kernels: dict[str, int] = dataclasses.field(default_factory=dict)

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
    def results(self) -> tuple[str, ...]:
        return *self.fields, *self.extras

    @property
    def kernels(self) -> list[str]:
        return [name for name, _ in self.step(0)]


def _square(cells: int) -> tuple[int, int]:
    width = max(1, math.isqrt(cells) // ROW_GROUP) * ROW_GROUP
    return width, -(-cells // width)


def _stencil(
    name: str, stem: Path, size: tuple[int, ...], group: tuple[int, ...], **scalars: np.generic
) -> Problem:
    """The kernel is named after its file, and its arrays `in` and `out` trade places each step."""
    calls: list[Call] = [(stem.name, {"in": a, "out": b, **scalars}) for a, b in ("ab", "ba")]
    return Problem(name, stem, np.float32, size, group, ("a",), ("b",), lambda t: [calls[t % 2]])


def light_map(nbytes: int) -> Problem:
    calls: list[Call] = [("map", {"x": "x"})]
    size = (nbytes // 4,)
    return Problem("map", KERNELS / "map", np.uint32, size, (256,), ("x",), (), lambda _: calls)


def heat(nbytes: int) -> Problem:
    w, h = _square(nbytes // 8)
    stem = EXAMPLES / "heat" / "heat"
    return _stencil("2-D stencil", stem, (w, h), (ROW_GROUP, 1), w=np.int64(w), h=np.int64(h))


def driven_heat(nbytes: int) -> Problem:
    """The number of the step reaches an address, so the analysis cannot ignore it."""
    problem = heat(nbytes)

    def step(t: int) -> list[Call]:
        return [("driven", {**bound, "t": np.int64(t)}) for _, bound in problem.step(t)]

    return dataclasses.replace(problem, stem=KERNELS / "driven", step=step, is_declared=False)


def cube(nbytes: int) -> Problem:
    cells = nbytes // 8
    n = max(1, round(cells ** (1 / 3) / CUBE_GROUP[0])) * CUBE_GROUP[0]
    depth = -(-cells // n**2)
    lengths = {"n": np.int64(n), "depth": np.int64(depth)}
    return _stencil("3-D stencil", KERNELS / "cube", (n, n, depth), CUBE_GROUP, **lengths)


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
    access = "extent nz, wrap, read in[Q][i2-1 ... i2+1][ny*nx], overwrite out[Q][i2][ny*nx]"
    stem = EXAMPLES / "patterns" / "lattice"
    problem = _stencil("lattice Boltzmann", stem, size, (nx, 1, 1), **lengths)
    return dataclasses.replace(problem, access=access, words_a_cell=DIRECTIONS)


def wave(nbytes: int) -> Problem:
    """An 8th-order wave equation. The grid is 1200 cells a side if it has about 20 GiB."""
    cells = nbytes // 12
    n = max(1, round(cells ** (1 / 3) / WAVE_GROUP[0])) * WAVE_GROUP[0]
    # A smoke test's small budget must hold the halo's nine planes.
    n, depth = (n, n) if n >= 1000 else (WAVE_GROUP[0], max(16, cells // WAVE_GROUP[0] ** 2))
    size = {"w": np.int64(n), "h": np.int64(n), "d": np.int64(depth)}
    calls: list[Call] = [("wave", {"u": a, "vel": "vel", "p": b, **size}) for a, b in ("up", "pu")]
    shape, fields = (n, n, depth), ("u", "p", "vel")
    return Problem(
        "wave",
        KERNELS / "wave",
        np.float32,
        shape,
        WAVE_GROUP,
        fields,
        (),
        lambda t: [calls[t % 2]],
    )


def survey(nbytes: int, steps: int) -> Problem:
    """The wave with a source, a line of receivers near the surface, and receivers all over."""
    problem, random = wave(nbytes), np.random.default_rng(data.SEED)
    w, h, depth = problem.global_size
    size = {"w": np.int64(w), "h": np.int64(h)}
    extras: dict[str, NDArray[Any]] = {
        "wavelet": random.random(steps, np.float32),
        "line": np.zeros((steps, w), np.float32),
        "positions": np.sort(random.integers(problem.cells, size=LISTED_RECEIVERS)),
        "traces": np.zeros((steps, LISTED_RECEIVERS), np.float32),
    }

    def step(number: int) -> list[Call]:
        p, t, middle = "pu"[number % 2], np.int64(number), np.int64(depth // 2)
        listed = {"positions": "positions", "traces": "traces"}
        return [
            *problem.step(number),
            ("inject", {"p": p, "wavelet": "wavelet", "z": middle, **size, "t": t}),
            ("record", {"p": p, "traces": "line", "z": np.int64(10), **size, "t": t}),
            ("gather", {"p": p, **listed, "t": t, "n": np.int64(LISTED_RECEIVERS)}),
        ]

    small = {"inject": 1, "record": w, "gather": LISTED_RECEIVERS}
    name = "wave with a source and receivers"
    return dataclasses.replace(problem, name=name, step=step, extras=extras, small_kernels=small)


def without_declarations(source: str) -> str:
    return re.sub(r"(?m)^// spillway:.*", "", source)


def _start(setting: Setting, problem: Problem, field: str) -> data.Words:
    """Each field starts at its own place in the random data."""
    words = data.random_words(setting.data_bytes)
    first = problem.fields.index(field) * (words.size - problem.words) // len(problem.fields)
    return words[first : first + problem.words]


class PlainRun:
    """The problem in plain launches. Its data is copied through one pinned staging buffer, because
    a second whole copy on the host would take seconds to set up."""

    def __init__(
        self, setting: Setting, problem: Problem, device: plain.Device, staging: data.Words
    ) -> None:
        self._problem, self._device, self._staging = problem, device, staging
        self._setting = setting
        source = setting.source(problem.stem).read_text()
        self._kernels = {name: device.compile(source, name) for name in problem.kernels}
        self._buffers = {
            name: device.allocate(4 * problem.words) for name in problem.fields + problem.scratch
        }
        self._buffers.update({name: device.buffer(each) for name, each in problem.extras.items()})
        # Drivers compile and commit memory at first use, which must not slow the baseline.
        self.advance(1)
        for field in problem.fields:
            for offset, part, staged in self._in_pieces(_start(setting, problem, field)):
                data.copy(staged, part)
                device.upload(self._buffers[field], staged, offset)

    def _in_pieces(self, words: data.Words) -> Iterator[tuple[int, data.Words, data.Words]]:
        for at in range(0, words.size, self._staging.size):
            part = words[at : at + self._staging.size]
            yield at * words.itemsize, part, self._staging[: part.size]

    def advance(self, steps: int) -> None:
        problem = self._problem
        for step in range(steps):
            for name, bound in problem.step(step):
                arguments = [self._buffers[v] if isinstance(v, str) else v for v in bound.values()]
                items = problem.small_kernels.get(name)
                grid = ((items,), (1,)) if items else (problem.global_size, problem.local_size)
                self._device.launch(self._kernels[name], arguments, *grid)
        self._device.finish()

    def maximum(self, field: str) -> float:
        """The field's greatest value, which must be a positive float."""
        source = self._setting.source(KERNELS / "maximum").read_text()
        if "maximum" not in self._kernels:
            self._kernels["maximum"] = self._device.compile(source, "maximum")
        most = np.zeros(1, np.uint32)
        arguments = self._buffers[field], np.int64(self._problem.words), most
        self._device.run(self._kernels["maximum"], arguments, (MAXIMUM_ITEMS,), (ROW_GROUP,))
        return float(most.view(np.float32)[0])

    def download(self, field: str) -> data.Words:
        words = np.empty(self._problem.words, np.uint32)
        for offset, part, staged in self._in_pieces(words):
            self._device.download(self._buffers[field], staged, offset)
            data.copy(part, staged)
        return words

    def check(self, field: str, result: data.Words) -> None:
        for offset, part, staged in self._in_pieces(result):
            self._device.download(self._buffers[field], staged, offset)
            data.check_equal(part, staged)


@contextlib.contextmanager
def in_core(setting: Setting, problem: Problem) -> Iterator[PlainRun]:
    info = setting.info()
    if problem.nbytes > 0.8 * info.global_bytes or 4 * problem.words > info.max_alloc_bytes:
        raise UnavailableError("the in-core baseline does not fit this device; lower --scale")
    staging = data.random_pages(min(problem.words, setting.scaled(STAGING_BYTES) // 4))
    with plain.open_device(setting.device) as device, device.pinned(staging):
        yield PlainRun(setting, problem, device, staging)


class LibraryRun:
    """The problem through the library. Either `fill_arrays` or the caller makes its arrays."""

    def __init__(self, setting: Setting, problem: Problem, context: Context) -> None:
        self._setting, self._problem, self._context = setting, problem, context
        self.arrays: dict[str, Array] = {}
        self.load_kernels(problem.is_declared)

    def load_kernels(self, is_declared: bool) -> None:
        problem, path = self._problem, self._setting.source(self._problem.stem)
        source = None if is_declared else without_declarations(path.read_text())
        self._kernels = {
            name: self._context.kernel(path, name, source=source, access=problem.access)
            for name in problem.kernels
        }

    def fill_arrays(self) -> float:
        """Makes arrays that the library owns. Returns the seconds that pinning the fields took."""
        problem = self._problem
        shape = problem.words_a_cell, *problem.global_size[::-1]
        for name in problem.fields + problem.scratch:
            self.arrays[name] = self._context.zeros(shape, problem.dtype)
        self.arrays.update({k: self._context.array(v) for k, v in problem.extras.items()})
        return sum(fill(self.arrays[f], _start(self._setting, problem, f)) for f in problem.fields)

    def launches(self, steps: int, gives_range: bool = True) -> list[Launch]:
        """Equal launches are one object, so that a long chain takes no more of Python's memory."""
        problem = self._problem
        grid = Grid(problem.global_size if gives_range else (), problem.local_size)

        @functools.cache
        def bind(name: str, /, **bound: str | np.generic) -> Launch:
            values = {k: self.arrays[v] if isinstance(v, str) else v for k, v in bound.items()}
            items = problem.small_kernels.get(name)
            return self._kernels[name].bind(Grid((items,)) if items else grid, **values)

        return [bind(name, **bound) for step in range(steps) for name, bound in problem.step(step)]

    def advance(self, launches: list[Launch]) -> None:
        self._context.run(launches)
        self._context.finish()

    def download_fields(self) -> None:
        """The scratch arrays are given up first, so that they are never downloaded."""
        for name in self._problem.scratch:
            c_api.destroy(self.arrays.pop(name))
        self.fetch_fields()

    def fetch_fields(self) -> None:
        for field in self._problem.results:
            c_api.call("spw_array_prefetch", self.arrays[field])
        for field in self._problem.results:
            download(self.arrays[field])

    def check(self, reference: PlainRun) -> None:
        for field in self._problem.results:
            with c_api.acquire(self.arrays[field]) as view:
                reference.check(field, data.as_words(view))
