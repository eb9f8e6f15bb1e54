"""A problem set up on a device: plainly with everything resident, or through the library."""

import contextlib
import time
from collections.abc import Iterator

from bench import data
from bench.problems import Problem
from bench.setting import GIB, Setting, UnavailableError
from tests.support import plain
from tests.support.library import Access, Context

WINDOW_BYTES = GIB


def _start(setting: Setting, problem: Problem, field: str) -> data.Words:
    """Each field starts at its own place in the random data."""
    words = data.random_words(setting.data_bytes)
    first = problem.fields.index(field) * (words.size - problem.words) // len(problem.fields)
    return words[first : first + problem.words]


class PlainRun:
    """Data passes through one pinned window, since a second whole copy takes seconds to set up."""

    def __init__(
        self, setting: Setting, problem: Problem, device: plain.Device, window: data.Words
    ) -> None:
        self._problem, self._device, self._window = problem, device, window
        source = setting.source(problem.stem).read_text()
        self._kernels = {name: device.compile(source, name) for name in problem.kernels}
        self._buffers = {
            name: device.allocate(4 * problem.words) for name in problem.fields + problem.scratch
        }
        # Drivers compile and commit memory at first use, which must not slow the baseline.
        self.advance(1)
        for field in problem.fields:
            for offset, part, window_part in self._in_windows(_start(setting, problem, field)):
                data.copy(window_part, part)
                device.upload(self._buffers[field], window_part, offset)

    def _in_windows(self, words: data.Words) -> Iterator[tuple[int, data.Words, data.Words]]:
        for at in range(0, words.size, self._window.size):
            part = words[at : at + self._window.size]
            yield at * words.itemsize, part, self._window[: part.size]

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
        for offset, part, window_part in self._in_windows(result):
            self._device.download(self._buffers[field], window_part, offset)
            data.check_equal(part, window_part)


@contextlib.contextmanager
def in_core(setting: Setting, problem: Problem) -> Iterator[PlainRun]:
    info = setting.info()
    if problem.nbytes > 0.8 * info.global_bytes or 4 * problem.words > info.max_alloc_bytes:
        raise UnavailableError("the in-core baseline does not fit this device; lower --scale")
    window = data.page_aligned(min(problem.words, setting.scaled(WINDOW_BYTES) // 4))
    data.randomize(window)
    with plain.open_device(setting.device) as device, device.pinned(window):
        yield PlainRun(setting, problem, device, window)


class LibraryRun:
    def __init__(self, setting: Setting, problem: Problem, context: Context) -> None:
        self._problem, self._context = problem, context
        path = setting.source(problem.stem)
        self._kernels = {
            name: context.kernel(path, name, access=problem.access) for name in problem.kernels
        }
        self._arrays = {
            name: context.create(problem.dtype, (problem.words_a_cell, *problem.global_size[::-1]))
            for name in problem.fields + problem.scratch
        }
        self.pinning_seconds = 0.0
        for field in problem.fields:
            with self._arrays[field].acquire(Access.OVERWRITE) as view:
                data.copy(view, _start(setting, problem, field))
                filled = time.perf_counter()
            self.pinning_seconds += time.perf_counter() - filled

    def record(self, steps: int) -> None:
        for step in range(steps):
            for name, bound in self._problem.step(step):
                values = {k: self._arrays[v] if isinstance(v, str) else v for k, v in bound.items()}
                kernel = self._kernels[name].bind(values)
                kernel.launch(self._problem.global_size, self._problem.local_size)

    def advance(self, steps: int) -> None:
        self.record(steps)
        self._context.finish()

    def fetch(self) -> None:
        """Gives up the scratch arrays and brings the results to the host."""
        for name in self._problem.scratch:
            self._arrays.pop(name).destroy()
        for field in self._problem.fields:
            self._arrays[field].prefetch()
        for field in self._problem.fields:
            with self._arrays[field].acquire():
                pass

    def check(self, reference: PlainRun) -> None:
        for field in self._problem.fields:
            with self._arrays[field].acquire() as view:
                reference.check(field, data.as_words(view))

    def destroy_arrays(self) -> None:
        while self._arrays:
            self._arrays.popitem()[1].destroy()
