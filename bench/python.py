"""The heat loop in Python against the same loop in C, which is that of `spillway run --steps`."""

import time
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bench.support import data, problems
from bench.support.driving import spillway_run
from bench.support.measure import timed
from bench.support.problems import Problem
from bench.support.setting import GIB, MIB, Setting
from bench.support.table import Row, compare_rates, dimensions
from spillway import Context, Grid

LEAST = 0.90


class Comparison:
    """Every loop is timed from its first launch until the host holds the result."""

    def __init__(self, setting: Setting, problem: Problem, budget: int, steps: int) -> None:
        self._setting, self._budget, self._steps = setting, budget, steps
        self._source = setting.source(problem.stem)
        self._w, self._h = problem.global_size
        self._grid = Grid(problem.global_size, problem.local_size)
        self._group = ",".join(map(str, problem.local_size))
        self._start = np.empty((self._h, self._w), np.float32)
        data.randomize(data.as_words(self._start))
        self._input, self._output = setting.folder / "grid.npy", setting.folder / "final.npy"

    def __enter__(self) -> "Comparison":
        np.save(self._input, self._start)
        return self

    def __exit__(self, *_: object) -> None:
        for path in (self._input, self._output):
            path.unlink(missing_ok=True)

    def in_c(self) -> float:
        report = spillway_run(
            self._setting,
            self._budget,
            *(self._source, f"in={self._input}", f"w={self._w}", f"h={self._h}"),
            *("--steps", self._steps, "--swap", "in,out", "--local", self._group),
            *("-o", f"out={self._output}"),
        )
        return float(report["seconds"])

    def on_the_file(self) -> float:
        """Makes one call a step, on the arrays that the command would use."""
        with Context(self._setting.device, memory=self._budget) as context:
            heat = context.kernel(self._source)
            a, b = context.load(self._input), context.zeros(self._start.shape, np.float32)
            start = time.perf_counter()
            for _ in range(self._steps):
                heat(self._grid, in_=a, out=b, w=self._w, h=self._h)
                a, b = b, a
            del b
            result = a.view()
            seconds = time.perf_counter() - start
            self._check(result)
            del result
        return seconds

    def on_ndarrays(self) -> float:
        """Overwrites the starting grid, and downloads both grids."""
        a, b = self._start, np.empty_like(self._start)
        with Context(self._setting.device, memory=self._budget) as context:
            heat, sizes = context.kernel(self._source), {"w": self._w, "h": self._h}
            pair = [heat.bind(self._grid, in_=x, out=y, **sizes) for x, y in ((a, b), (b, a))]
            seconds = timed(lambda: context.run(pair * (self._steps // 2)))
        self._check(a)
        return seconds

    def _check(self, result: NDArray[Any]) -> None:
        data.check_equal(result, data.as_words(np.load(self._output, mmap_mode="r")))


def heat(setting: Setting) -> Iterator[Row]:
    """The heat loop in Python, on a file and on NumPy arrays, against the loop in C."""
    budget, steps = max(setting.scaled(GIB // 2), MIB), setting.steps(768)
    problem = problems.heat(6 * budget)
    with Comparison(setting, problem, budget, steps) as loops:
        in_c, on_the_file, on_ndarrays = loops.in_c(), loops.on_the_file(), loops.on_ndarrays()
    updates = problem.cells * steps
    size = f"{dimensions(problem.global_size)}, {steps} steps, six times the budget"
    for name, seconds in (("a call a step", on_the_file), ("run on ndarrays", on_ndarrays)):
        detail, against = f"{size}; {seconds:.2f} s against {in_c:.2f}", ("C", updates / in_c)
        rate = updates / seconds
        yield compare_rates(f"python: {name}", rate, against, LEAST, detail, unit="Gcell/s")
