"""One light pass over data eight times the budget: from the library's memory, the caller's, a file.

A pass is timed from the launch until the host holds the result. Rates count the array once, also
where it crosses the bus both ways.
"""

import json
import shutil
import subprocess
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from bench import data, peers
from bench.ceiling import pinned_rates
from bench.meters import REPETITIONS, metered, timed
from bench.rows import SKIPPED, Row, compare_rates, traffic
from bench.setting import KERNELS, Setting, UnavailableError, require
from tests.support.library import Access, Array, Context, Kernel
from tests.support.paths import COMMAND

GROUP = 256
WORDS_PER_SUMMING_ITEM = 64


def load(setting: Setting, context: Context, name: str) -> Kernel:
    return context.kernel(setting.source(KERNELS / name))


def run_sum(kernel: Kernel, x: Array) -> int:
    total = kernel.context.create(np.uint32, 1)
    kernel.bind(x=x, total=total).launch(x.describe().items // WORDS_PER_SUMMING_ITEM, GROUP)
    result = int(total.read()[0])
    total.destroy()
    return result


def run_map(kernel: Kernel, x: Array) -> None:
    kernel.bind(x=x).launch(x.describe().items, GROUP)
    with x.acquire():
        pass


def owned_copy(context: Context, words: data.Words) -> tuple[Array, float]:
    """A library-owned array, and the seconds that its release took: that is where it is pinned."""
    array = context.create(np.uint32, words.size)
    with array.acquire(Access.OVERWRITE) as view:
        data.copy(view, words)
        filled = time.perf_counter()
    return array, time.perf_counter() - filled


def require_crossing(work: dict[str, Any], nbytes: int, both_ways: bool) -> None:
    crossed = work["bytes_to_device"] >= nbytes
    crossed &= not both_ways or work["bytes_from_device"] >= nbytes
    require(crossed, f"not every byte crossed the bus: {traffic(work)}")


def _warm_up(kernel: Kernel) -> None:
    """Drivers finish compiling at the first launch, which is part of loading a kernel."""
    x = kernel.context.create(np.uint32, GROUP * WORDS_PER_SUMMING_ITEM)
    (run_sum if kernel.signature().name == "sum" else run_map)(kernel, x)
    x.destroy()


def _timed_pass(kernel: Kernel, x: Array, expected_sum: int | None) -> dict[str, Any]:
    """A sum if one is expected, else a map."""
    # Writing leaves nothing valid on the device.
    with x.acquire(Access.WRITE):
        pass
    with metered(kernel.context) as work:
        if expected_sum is None:
            run_map(kernel, x)
        else:
            require(run_sum(kernel, x) == expected_sum, "the sum is wrong")
    require_crossing(work, x.describe().bytes, both_ways=expected_sum is None)
    return work


def _best_row(
    name: str, passes: list[dict[str, Any]], nbytes: int, against: tuple[str, float], pinning: float
) -> Row:
    best = min(passes, key=lambda work: work["seconds"])
    rates = "/".join(f"{nbytes / work['seconds'] / 1e9:.1f}" for work in passes)
    detail = f"{traffic(best)}; runs {rates}; pinned beforehand in {pinning:.2f} s"
    figures = {**best, "pinning_seconds": pinning, "runs": [work["seconds"] for work in passes]}
    return compare_rates(name, nbytes / best["seconds"], against, 0.93, detail, figures)


def owned(setting: Setting) -> Iterator[Row]:
    """Library-owned arrays against the pinned-copy rate."""
    words, ceiling = data.random_words(setting.data_bytes), pinned_rates(setting)
    expected = data.total(words)
    with Context(setting.device, setting.budget) as context:
        summer, mapper = load(setting, context, "sum"), load(setting, context, "map")
        x, pinning = owned_copy(context, words)
        passes = [_timed_pass(summer, x, expected) for _ in range(REPETITIONS)]
        against = "pinned one way", ceiling.one_way
        yield _best_row("owned: read", passes, words.nbytes, against, pinning)
        passes = [_timed_pass(mapper, x, None) for _ in range(REPETITIONS)]
        with x.acquire() as view:
            data.check_mapped(view, words, REPETITIONS)
        against = "pinned both ways", ceiling.two_way
        yield _best_row("owned: read and write", passes, words.nbytes, against, pinning)


def _first_pass(setting: Setting, job: str, memory: data.Words) -> dict[str, Any]:
    """Counts everything from wrapping the memory to taking it back, in a fresh context."""
    with Context(setting.device, setting.budget) as context:
        kernel = load(setting, context, job)
        _warm_up(kernel)
        with metered(context) as work:
            x = context.wrap(memory)
            work["sum"] = (run_sum if job == "sum" else run_map)(kernel, x)
            work["unwrap_seconds"] = timed(x.destroy)
    require_crossing(work, memory.nbytes, both_ways=job == "map")
    return work


def _ordinary_passes(setting: Setting) -> dict[str, dict[str, Any]]:
    words = data.random_words(setting.data_bytes)
    memory = data.ordinary_copy(words)
    passes = {job: _first_pass(setting, job, memory) for job in peers.JOBS}
    data.check_total(passes["sum"]["sum"], words)
    data.check_mapped(memory, words, 1)
    return passes


def ordinary(setting: Setting) -> Iterator[Row]:
    """The caller's NumPy memory, first pass, against CuPy, PyTorch and the CPU."""
    passes = _ordinary_passes(setting)
    rivals = peers.measure(setting)
    for job, work in passes.items():
        name, rate = f"ordinary: {job}", setting.data_bytes / work["seconds"]
        rates = rivals.rates[job]
        beside = [f"{peer} {rates[peer] / 1e9:.1f}" for peer in rates if peer != peers.CUPY]
        unwrap = f"unwrapping {work['unwrap_seconds']:.2f} s of {work['seconds']:.2f}"
        detail = "; ".join([traffic(work), unwrap, *beside, *rivals.absent])
        figures = {**work, "rate": rate, "peers": rates}
        if peers.CUPY in rates:
            yield compare_rates(name, rate, (peers.CUPY, rates[peers.CUPY]), 4, detail, figures)
        else:
            yield Row(
                name, f"{rate / 1e9:.1f} GB/s", verdict=SKIPPED, detail=detail, figures=figures
            )


def _cached_file(setting: Setting, words: data.Words) -> Path:
    path, partial = setting.folder / "words.npy", setting.folder / "partial.npy"
    if not path.exists():
        if shutil.disk_usage(setting.folder).free < 1.1 * words.nbytes:
            raise UnavailableError(f"no room for the file in {setting.folder}; set TMPDIR")
        data.copy(np.lib.format.open_memmap(partial, "w+", words.dtype, words.shape), words)
        partial.rename(path)
    return path


def _sum_by_command(setting: Setting, path: Path, expected: int) -> dict[str, Any]:
    report, total = setting.folder / "report.json", setting.folder / "total.npy"
    items = setting.data_bytes // 4 // WORDS_PER_SUMMING_ITEM
    command = [
        *(COMMAND, "run", setting.source(KERNELS / "sum"), f"x={path}", "total=zeros:1"),
        *("--global", items, "--local", GROUP, "--device", setting.device),
        *("--memory", setting.budget, "--report", report, "-o", f"total={total}"),
    ]
    start = time.perf_counter()
    ended = subprocess.run([*map(str, command)], capture_output=True, text=True, check=False)
    wall_seconds = time.perf_counter() - start
    require(ended.returncode == 0, f"the command ended with {ended.returncode}: {ended.stderr}")
    require(int(np.load(total)[0]) == expected, "the sum is wrong")
    work = {**json.loads(report.read_text()), "wall_seconds": wall_seconds}
    require_crossing(work, setting.data_bytes, both_ways=False)
    return work


def cached_file(setting: Setting) -> Iterator[Row]:
    """A cached .npy through the command, against the pinned-copy rate."""
    words, ceiling = data.random_words(setting.data_bytes), pinned_rates(setting)
    path, expected = _cached_file(setting, words), data.total(words)
    runs = [_sum_by_command(setting, path, expected) for _ in range(2)]
    best = min(runs, key=lambda work: work["seconds"])
    detail = f"{traffic(best)}; {best['seconds']:.2f} s, with start-up {best['wall_seconds']:.2f}"
    against = "pinned one way", ceiling.one_way
    yield compare_rates("file: read", words.nbytes / best["seconds"], against, 0.5, detail, best)
