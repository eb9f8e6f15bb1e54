"""Float sums by spw_reduce, timed from recording until the host holds the result."""

import functools
import importlib
import os
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bench.support import data, peers
from bench.support.driving import (
    Work,
    evict,
    fastest,
    fill,
    metered,
    open_context,
    require_crossing,
)
from bench.support.measure import REPETITIONS, best_time, pinned_rates
from bench.support.setting import GIB, Setting, UnavailableError, require
from bench.support.table import Row, compare_rates, traffic, without_peer
from tests.support import c_api

LANES = (1, 4)
# CuPy hands only arrays of fewer than 2^31 elements to CUB.
RESIDENT_BYTES = 7 * GIB
RESIDENT_RUNS = 100
# Rows this long let NumPy sum columns at the speed of memory.
COLUMNS = 4096

Sums = NDArray[np.float64]


def _column_sums(words: data.Words) -> Sums:
    rows = data.for_pieces(
        words.size,
        lambda piece: words[piece].view(np.float32).reshape(-1, COLUMNS).sum(0, np.float64),
    )
    return np.asarray(np.sum(rows, axis=0))


def _check(result: Any, columns: Sums, lanes: int, tolerance: float = 1e-12) -> None:
    expected = columns.reshape(-1, lanes).sum(0)
    require(np.allclose(result, expected, rtol=tolerance), f"the sum is {result}, not {expected}")


def _cub_rate(setting: Setting, words: data.Words, columns: Sums) -> float:
    index = setting.cuda_index()
    os.environ["CUPY_ACCELERATORS"] = "cub"
    try:
        cupy = importlib.import_module("cupy")
    except ImportError as error:
        raise UnavailableError(f"CUB is reached through CuPy: {error}") from error
    with cupy.cuda.Device(index):
        x = cupy.asarray(words.view(np.float32))
        _check(float(x.sum()), columns, 1, tolerance=1e-3)
        seconds = best_time(functools.partial(lambda array: float(array.sum()), x), RESIDENT_RUNS)
        del x
        peers.free_cupy_pools(cupy)
    return words.nbytes / seconds


def _resident_runs(setting: Setting, words: data.Words, columns: Sums) -> list[Work]:
    runs = []
    with open_context(setting.device) as context:
        x = c_api.wrap(context, words.view(np.float32))
        for lanes in LANES:
            run = functools.partial(context.reduce, "sum", "x", x=x, lanes=lanes)
            _check(run(), columns, lanes)
            with metered(context) as work:
                best = best_time(run, RESIDENT_RUNS)
            require(work["bytes_to_device"] == 0, "the data did not stay on the device")
            _check(run(), columns, lanes)
            runs.append({**work, "lanes": lanes, "best_seconds": best})
    return runs


def _resident(setting: Setting) -> Iterator[Row]:
    words = data.random_words(setting.data_bytes)[: setting.scaled(RESIDENT_BYTES) // 4]
    columns = _column_sums(words)
    runs = _resident_runs(setting, words, columns)
    try:
        peer, absent = _cub_rate(setting, words, columns), ""
    except UnavailableError as error:
        peer, absent = 0, f"; {error}"
    for run in runs:
        name, rate = f"reduce: resident, lanes={run['lanes']}", words.nbytes / run["best_seconds"]
        detail = (
            f"{words.nbytes / GIB:.2f} GiB in {run['best_seconds'] * 1e6:.0f} us; on average "
            f"{run['library_seconds'] / RESIDENT_RUNS * 1e6:.0f} us running, of which "
            f"{run['planning_seconds'] / RESIDENT_RUNS * 1e6:.0f} planning{absent}"
        )
        if peer:
            yield compare_rates(name, rate, ("CUB", peer), 0.9, detail, run)
        else:
            yield without_peer(name, rate, detail, run)


def _streamed(setting: Setting) -> Iterator[Row]:
    words, ceiling = data.random_words(setting.data_bytes), pinned_rates(setting)
    columns = _column_sums(words)
    with open_context(setting.device, setting.budget) as context:
        x = context.zeros(words.size, np.float32)
        fill(x, words)

        def run(lanes: int) -> Work:
            evict(x)
            with metered(context) as work:
                result = context.reduce("sum", "x", x=x, lanes=lanes)
            _check(result, columns, lanes)
            require_crossing(work, words.nbytes, both_ways=False)
            return work

        for lanes in LANES:
            best = fastest([run(lanes) for _ in range(REPETITIONS)])
            name, rate = f"reduce: streamed, lanes={lanes}", words.nbytes / best["seconds"]
            against = "pinned one way", ceiling.one_way
            yield compare_rates(name, rate, against, 0.93, traffic(best), best)


def sums(setting: Setting) -> Iterator[Row]:
    """Sums with 1 and 4 lanes: resident against CUB, streamed against the pinned-copy rate."""
    yield from _resident(setting)
    yield from _streamed(setting)
