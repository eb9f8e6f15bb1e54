"""What a user waits for the first time: copying data into an array, and a reduction that finds no
compiled kernels."""

import os
import statistics
import tempfile
import time
from collections.abc import Iterator
from multiprocessing.connection import Connection

import numpy as np

from bench.support import data, problems
from bench.support.driving import child_process, metered, open_context
from bench.support.measure import timed
from bench.support.setting import Setting, require
from bench.support.table import Row, compare_rates, traffic
from spillway import Context

# Spillway's cache, PoCL's and NVIDIA's.
CACHE_VARIABLES = "SPILLWAY_CACHE_DIR", "POCL_CACHE_DIR", "CUDA_CACHE_PATH"
# A driver's start varies by more than the target's margin, so the median of several counts.
COLD_TURNS = 5


def _heat_from_ndarray(setting: Setting) -> Row:
    problem, steps = problems.heat(10 * setting.budget), setting.steps(256)
    words = data.random_words(setting.data_bytes)[: problem.words]
    x = words.view(np.float32).reshape(problem.global_size[::-1])
    with (
        problems.in_core(setting, problem) as reference,
        open_context(setting.device, setting.budget) as context,
    ):
        plain_seconds = timed(lambda: reference.advance(steps))
        run = problems.LibraryRun(setting, problem, context)
        with metered(context) as work:
            start = time.perf_counter()
            run.arrays.update(a=context.array(x), b=context.zeros(x.shape, x.dtype))
            copying = work["copying_seconds"] = time.perf_counter() - start
            context.run(run.launches(steps))
            run.download_fields()
        run.check(reference)
    updates, seconds = problem.cells * steps, work["seconds"]
    detail = (
        f"{seconds:.2f} s against {plain_seconds:.2f}, of which the copy took {copying:.2f} "
        f"({x.nbytes / copying / 1e9:.1f} GB/s); {traffic(work)}"
    )
    name, against = "2-D stencil with context.array", ("in-core", updates / plain_seconds)
    return compare_rates(name, updates / seconds, against, 0.75, detail, work, "Gcell/s")


def _converted(setting: Setting) -> Row:
    words = data.random_words(setting.data_bytes)
    x = words[: words.size // 4].view(">u4")[::2]
    with open_context(setting.device) as context:
        start = time.perf_counter()
        copy = context.array(x)
        middle = time.perf_counter()
        expected = x.astype(np.uint32)
        numpy_seconds = time.perf_counter() - middle
        data.check_equal(copy.view(), expected)
    name, against = "context.array, strided and swapped", ("astype", x.nbytes / numpy_seconds)
    return compare_rates(name, x.nbytes / (middle - start), against, None)


def array(setting: Setting) -> Iterator[Row]:
    """The 2-D stencil with the copy from a NumPy array counted, against in-core speed."""
    yield _heat_from_ndarray(setting)
    yield _converted(setting)


def _sum_once(pipe: Connection, choice: str | None, nbytes: int, caches: str) -> None:
    """Sends the seconds until the result and until the context is closed, and both sums."""
    os.environ.update({name: f"{caches}/{name}" for name in CACHE_VARIABLES})
    x = data.random_words(nbytes).view(np.float32)
    expected = sum(data.for_pieces(x.size, lambda piece: x[piece].sum(dtype=np.float64)))
    start = time.perf_counter()
    with Context(choice) as context:
        result = context.reduce("sum", "x", x=x)
        seconds = time.perf_counter() - start
    pipe.send((seconds, time.perf_counter() - start, result, expected))


def _fresh_sum(setting: Setting, choice: str | None, caches: str) -> tuple[float, float]:
    with child_process(_sum_once, choice, setting.data_bytes, caches) as (_, pipe):
        seconds, until_closed, result, expected = pipe.recv()
    require(np.isclose(result, expected, rtol=1e-12), f"the sum is {result}, not {expected}")
    return seconds, until_closed


def first_sum(setting: Setting) -> Iterator[Row]:
    """A new process's first sum with no device named, against the GPU alone."""
    folders = [tempfile.mkdtemp(dir=setting.folder) for _ in range(2 * COLD_TURNS)]
    nbytes, pairs = setting.data_bytes, list(zip(folders[::2], folders[1::2], strict=True))
    for caches, chosen, least in (("empty", pairs, 0.9), ("filled", pairs[:3], None)):
        turns = [
            (_fresh_sum(setting, None, first), _fresh_sum(setting, setting.device, second))
            for first, second in chosen
        ]
        left, alone = (statistics.median_low(each) for each in zip(*turns, strict=True))
        detail = (
            f"from creating the context: {left[0]:.2f} s against {alone[0]:.2f}; with closing it: "
            f"{left[1]:.2f} against {alone[1]:.2f}"
        )
        name, against = f"first sum, {caches} caches", ("GPU alone", nbytes / alone[0])
        yield compare_rates(name, nbytes / left[0], against, least, detail, {"turns": turns})
