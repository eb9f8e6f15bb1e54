"""A problem set up on a device: plainly with everything resident, or through the library."""

import contextlib
import functools
from collections.abc import Iterator, Mapping

import numpy as np

from bench.support import data
from bench.support.driving import download, fill
from bench.support.problems import Problem
from bench.support.setting import GIB, Setting, UnavailableError
from spillway import Array, Context, Grid, Kernel, Launch
from tests.support import c_api, plain

STAGING_BYTES = GIB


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
        source = setting.source(problem.stem).read_text()
        self._kernels = {name: device.compile(source, name) for name in problem.kernels}
        self._buffers = {
            name: device.allocate(4 * problem.words) for name in problem.fields + problem.scratch
        }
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
                self._device.launch(
                    self._kernels[name], arguments, problem.global_size, problem.local_size
                )
        self._device.finish()

    def check(self, field: str, result: data.Words) -> None:
        for offset, part, staged in self._in_pieces(result):
            self._device.download(self._buffers[field], staged, offset)
            data.check_equal(part, staged)


@contextlib.contextmanager
def in_core(setting: Setting, problem: Problem) -> Iterator[PlainRun]:
    info = setting.info()
    if problem.nbytes > 0.8 * info.global_bytes or 4 * problem.words > info.max_alloc_bytes:
        raise UnavailableError("the in-core baseline does not fit this device; lower --scale")
    staging = data.page_aligned(min(problem.words, setting.scaled(STAGING_BYTES) // 4))
    data.randomize(staging)
    with plain.open_device(setting.device) as device, device.pinned(staging):
        yield PlainRun(setting, problem, device, staging)


def load_kernels(setting: Setting, problem: Problem, context: Context) -> dict[str, Kernel]:
    path = setting.source(problem.stem)
    return {name: context.kernel(path, name, access=problem.access) for name in problem.kernels}


def bind_steps(
    problem: Problem, kernels: Mapping[str, Kernel], arrays: Mapping[str, Array], steps: int
) -> list[Launch]:
    """Equal launches are one object, so that a long chain takes no more of Python's memory."""
    grid = Grid(problem.global_size, problem.local_size)

    @functools.cache
    def bind(name: str, /, **bound: str | np.generic) -> Launch:
        values = {k: arrays[v] if isinstance(v, str) else v for k, v in bound.items()}
        return kernels[name].bind(grid, **values)

    return [bind(name, **bound) for step in range(steps) for name, bound in problem.step(step)]


class LibraryRun:
    """The problem on arrays that the library owns."""

    def __init__(self, setting: Setting, problem: Problem, context: Context) -> None:
        self._problem, self._context = problem, context
        self._kernels = load_kernels(setting, problem, context)
        shape = problem.words_a_cell, *problem.global_size[::-1]
        self._arrays = {
            name: context.zeros(shape, problem.dtype) for name in problem.fields + problem.scratch
        }
        self.pinning_seconds = sum(
            fill(self._arrays[field], _start(setting, problem, field)) for field in problem.fields
        )

    def launches(self, steps: int) -> list[Launch]:
        return bind_steps(self._problem, self._kernels, self._arrays, steps)

    def advance(self, launches: list[Launch]) -> None:
        self._context.run(launches)
        self._context.finish()

    def download_fields(self) -> None:
        """The scratch arrays are given up first, so that they are never downloaded."""
        for name in self._problem.scratch:
            c_api.destroy(self._arrays.pop(name))
        for field in self._problem.fields:
            c_api.call("spw_array_prefetch", self._arrays[field])
        for field in self._problem.fields:
            download(self._arrays[field])

    def check(self, reference: PlainRun) -> None:
        for field in self._problem.fields:
            with c_api.acquire(self._arrays[field]) as view:
                reference.check(field, data.as_words(view))

    def destroy_arrays(self) -> None:
        while self._arrays:
            c_api.destroy(self._arrays.popitem()[1])
