"""One light pass over data eight times the budget: from the library's memory, the caller's, a file.

A pass is timed from the launch until the host holds the result. Rates count the array once, also
where it crosses the bus both ways.
"""

import functools
import shutil
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from bench.support import data, peers
from bench.support.driving import (
    Work,
    download,
    fastest,
    fill,
    metered,
    open_context,
    require_crossing,
    spillway_run,
    timed_pass,
)
from bench.support.measure import REPETITIONS, pinned_rates, timed
from bench.support.setting import KERNELS, Setting, UnavailableError, require
from bench.support.table import Row, compare_rates, each_rate, traffic, without_peer
from spillway import Array, Context, Grid, Kernel
from tests.support import c_api

GROUP = 256
WORDS_PER_SUMMING_ITEM = 64


def load(setting: Setting, context: Context, name: str) -> Kernel:
    return context.kernel(setting.source(KERNELS / name))


def _run_sum(context: Context, kernel: Kernel, x: Array, expected: int) -> None:
    total = context.zeros(1, np.uint32)
    kernel(Grid(x.size // WORDS_PER_SUMMING_ITEM, GROUP), x=x, total=total)
    result = int(total.numpy()[0])
    c_api.destroy(total)
    require(result == expected, f"the sum is {result}, not {expected}")


def run_map(kernel: Kernel, x: Array) -> None:
    kernel(Grid(x.size, GROUP), x=x)
    download(x)


def _best_row(
    name: str, passes: list[Work], nbytes: int, against: tuple[str, float], pinning: float
) -> Row:
    best, rates = fastest(passes), each_rate(nbytes, passes)
    detail = f"{traffic(best)}; runs {rates}; pinned beforehand in {pinning:.2f} s"
    figures = {**best, "pinning_seconds": pinning, "runs": [work["seconds"] for work in passes]}
    return compare_rates(name, nbytes / best["seconds"], against, 0.93, detail, figures)


def owned(setting: Setting) -> Iterator[Row]:
    """Library-owned arrays against the pinned-copy rate."""
    words, ceiling = data.random_words(setting.data_bytes), pinned_rates(setting)
    expected = data.total(words)
    with open_context(setting.device, setting.budget) as context:
        summer, mapper = load(setting, context, "sum"), load(setting, context, "map")
        x = context.zeros(words.size, np.uint32)
        pinning = fill(x, words)
        run = functools.partial(_run_sum, context, summer, x, expected)
        passes = [timed_pass(context, x, run, both_ways=False) for _ in range(REPETITIONS)]
        against = "pinned one way", ceiling.one_way
        yield _best_row("owned: read", passes, words.nbytes, against, pinning)
        run = functools.partial(run_map, mapper, x)
        passes = [timed_pass(context, x, run, both_ways=True) for _ in range(REPETITIONS)]
        with c_api.acquire(x) as view:
            data.check_mapped(view, words, REPETITIONS)
        against = "pinned both ways", ceiling.two_way
        yield _best_row("owned: read and write", passes, words.nbytes, against, pinning)


def _first_pass(setting: Setting, job: str, memory: data.Words, total: int) -> Work:
    """Counts everything from wrapping the memory to taking it back, in a fresh context."""
    with open_context(setting.device, setting.budget) as context:
        kernel = load(setting, context, job)

        def run(x: Array, expected: int) -> float:
            """Returns the seconds that destroying the array took."""
            if job == "sum":
                _run_sum(context, kernel, x, expected)
            else:
                run_map(kernel, x)
            return timed(lambda: c_api.destroy(x))

        # Drivers finish compiling at the first launch, which is part of loading a kernel.
        run(context.zeros(GROUP * WORDS_PER_SUMMING_ITEM, np.uint32), 0)
        with metered(context) as work:
            work["unwrap_seconds"] = run(c_api.wrap(context, memory), total)
    require_crossing(work, memory.nbytes, both_ways=job == "map")
    return {**work, "sum": total if job == "sum" else None}


def _ordinary_passes(setting: Setting) -> dict[str, Work]:
    words = data.random_words(setting.data_bytes)
    total, memory = data.total(words), data.ordinary_copy(words)
    passes = {job: _first_pass(setting, job, memory, total) for job in peers.JOBS}
    data.check_mapped(memory, words, 1)
    return passes


def ordinary(setting: Setting) -> Iterator[Row]:
    """The caller's NumPy memory, first pass, against CuPy, PyTorch and the CPU."""
    passes = _ordinary_passes(setting)
    of_peers = peers.measure(setting)
    for job, work in passes.items():
        name, rate = f"ordinary: {job}", setting.data_bytes / work["seconds"]
        rates = of_peers.rates[job]
        beside = [f"{peer} {rates[peer] / 1e9:.1f}" for peer in rates if peer != peers.CUPY]
        unwrap = f"unwrapping {work['unwrap_seconds']:.2f} s of {work['seconds']:.2f}"
        detail = "; ".join([traffic(work), unwrap, *beside, *of_peers.absent])
        figures = {**work, "rate": rate, "peers": rates}
        if peers.CUPY in rates:
            yield compare_rates(name, rate, (peers.CUPY, rates[peers.CUPY]), 4, detail, figures)
        else:
            yield without_peer(name, rate, detail, figures)


def _cached_file(setting: Setting, words: data.Words) -> Path:
    path, partial = setting.folder / "words.npy", setting.folder / "partial.npy"
    if not path.exists():
        if shutil.disk_usage(setting.folder).free < 1.1 * words.nbytes:
            raise UnavailableError(f"no room for the file in {setting.folder}; set TMPDIR")
        data.copy(np.lib.format.open_memmap(partial, "w+", words.dtype, words.shape), words)
        partial.rename(path)
    return path


def _sum_by_command(setting: Setting, path: Path, expected: int) -> Work:
    total, items = setting.folder / "total.npy", setting.data_bytes // 4 // WORDS_PER_SUMMING_ITEM
    work = spillway_run(
        setting,
        setting.budget,
        *(setting.source(KERNELS / "sum"), f"x={path}", "total=zeros:1"),
        *("--global", items, "--local", GROUP, "-o", f"total={total}"),
    )
    require(int(np.load(total)[0]) == expected, "the sum is wrong")
    require_crossing(work, setting.data_bytes, both_ways=False)
    return work


def cached_file(setting: Setting) -> Iterator[Row]:
    """A cached .npy through the command, against the pinned-copy rate."""
    words, ceiling = data.random_words(setting.data_bytes), pinned_rates(setting)
    path, expected = _cached_file(setting, words), data.total(words)
    best = fastest([_sum_by_command(setting, path, expected) for _ in range(2)])
    detail = f"{traffic(best)}; {best['seconds']:.2f} s, with start-up {best['wall_seconds']:.2f}"
    against = "pinned one way", ceiling.one_way
    yield compare_rates("file: read", words.nbytes / best["seconds"], against, 0.5, detail, best)
