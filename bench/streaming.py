"""One light pass over data eight times the budget: from the library's memory, the caller's, a file.

A pass is timed from the launch until the host holds the result, and a first pass also counts the
pinning. Rates count the array once, also where it crosses the bus both ways.
"""

import functools
import shutil
import time
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bench.support import data, driving, peers
from bench.support.bus import beside_ceiling, share_of_bus
from bench.support.driving import Work, download, fill, metered, open_context, require_crossing
from bench.support.measure import REPETITIONS, best_time, timed
from bench.support.setting import EXAMPLES, GIB, KERNELS, Setting, UnavailableError, require
from bench.support.table import Row, check_row, compare_rates, traffic, with_first_run
from spillway import Array, Context, Grid, Kernel
from spillway._abi import Access
from tests.support import c_api
from tests.support.plain import open_device

GROUP = 256
WORDS_PER_SUMMING_ITEM = 64

LANES = (1, 4)
# CuPy hands only arrays of fewer than 2^31 elements to CUB.
RESIDENT_BYTES = 7 * GIB
RESIDENT_RUNS = 100
# Rows this long let NumPy sum columns at the speed of memory.
COLUMNS = 4096

CONVOLUTION = EXAMPLES / "patterns" / "convolution"
ACCESS = "extent h, read in[i1-1 ... i1+1][w], overwrite out[i1][w]"
WIDTH = 8192
# The image repeats after this many rows, so that one small plain launch gives every result. The
# number is a prime, so that a misplaced tile is unlikely to land on equal rows.
PERIOD = 251

Sums = NDArray[np.float64]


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


def _timed_pass(context: Context, source: Array, run: Callable[[], Any], both_ways: bool) -> Work:
    """Measures `run`, which must upload all of `source`, and with `both_ways` download as much."""
    download(source, Access.WRITE)
    with metered(context) as work:
        run()
    require_crossing(work, source.size * source.dtype.itemsize, both_ways)
    return work


def _best_row(name: str, passes: list[Work], nbytes: int, ceiling: float, least: float) -> Row:
    """Compares the fastest pass with the bus."""
    best = min(passes, key=lambda work: work["seconds"])
    runs = [work["seconds"] for work in passes]
    detail = f"{traffic(best)}; runs " + "/".join(f"{nbytes / each / 1e9:.1f}" for each in runs)
    rate = nbytes / best["seconds"]
    return share_of_bus(name, rate, ceiling, least, detail, {**best, "runs": runs})


def _with_first_pass(row: Row, pinning_seconds: float) -> Row:
    first = pinning_seconds + row.figures["runs"][0]
    counting = f"with {pinning_seconds:.2f} s of pinning"
    return with_first_run(row, row.figures["seconds"], first, counting)


def _owned_row(setting: Setting, name: str, job: str) -> Row:
    words, both_ways = data.random_words(setting.data_bytes), job == "map"
    with open_context(setting.device, setting.budget) as context:
        kernel, x = load(setting, context, job), context.zeros(words.size, np.uint32)
        pinning_seconds = fill(x, words)
        if both_ways:
            run = functools.partial(run_map, kernel, x)
        else:
            run = functools.partial(_run_sum, context, kernel, x, data.total(words))
        passes, ceiling = beside_ceiling(
            setting,
            both_ways,
            lambda: [_timed_pass(context, x, run, both_ways) for _ in range(REPETITIONS)],
        )
        if both_ways:
            with c_api.acquire(x) as view:
                data.check_mapped(view, words, REPETITIONS)
    return _with_first_pass(_best_row(name, passes, words.nbytes, ceiling, 0.93), pinning_seconds)


def owned(setting: Setting) -> Iterator[Row]:
    """First and repeated passes over library-owned arrays, against the bus."""
    yield _owned_row(setting, "owned: read", "sum")
    yield _owned_row(setting, "owned: read and write", "map")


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


def ordinary(setting: Setting) -> Iterator[Row]:
    """The caller's NumPy memory, first pass, against CuPy, PyTorch and the CPU."""
    words = data.random_words(setting.data_bytes)
    total, memory = data.total(words), np.empty_like(words)
    data.copy(memory, words)
    passes = {job: _first_pass(setting, job, memory, total) for job in peers.JOBS}
    data.check_mapped(memory, words, 1)
    # The peers take as much memory again.
    del memory
    of_peers, absent = peers.on_ordinary_memory(words.nbytes, setting.cuda_index())
    for job, work in passes.items():
        rate, rates = words.nbytes / work["seconds"], {k: v[job] for k, v in of_peers.items()}
        beside = [f"{peer} {rates[peer] / 1e9:.1f}" for peer in rates if peer != peers.CUPY]
        unwrap = f"unwrapping {work['unwrap_seconds']:.2f} s of {work['seconds']:.2f}"
        detail = "; ".join([traffic(work), unwrap, *beside, *absent])
        against = (peers.CUPY, rates[peers.CUPY]) if peers.CUPY in rates else None
        yield compare_rates(f"ordinary: {job}", rate, against, 4, detail, {**work, "peers": rates})
        on_cpu = peers.CPU, rates[peers.CPU]
        yield compare_rates(f"ordinary: {job}, against the CPU", rate, on_cpu, None)


def cached_file(setting: Setting) -> Iterator[Row]:
    """A cached .npy through the command, against the bus."""
    words = data.random_words(setting.data_bytes)
    path, partial, total = (setting.folder / f"{name}.npy" for name in ("x", "partial", "total"))
    if not path.exists():
        if shutil.disk_usage(setting.folder).free < 1.1 * words.nbytes:
            raise UnavailableError(f"no room for the file in {setting.folder}; set TMPDIR")
        data.copy(np.lib.format.open_memmap(partial, "w+", words.dtype, words.shape), words)
        partial.rename(path)
    files = setting.source(KERNELS / "sum"), f"x={path}", "total=zeros:1", "-o", f"total={total}"
    grid = "--global", words.size // WORDS_PER_SUMMING_ITEM, "--local", GROUP
    expected = data.total(words)

    def run() -> Work:
        work = driving.spillway_run(setting, setting.budget, *files, *grid)
        require(int(np.load(total)[0]) == expected, "the sum is wrong")
        require_crossing(work, words.nbytes, both_ways=False)
        return work

    passes, ceiling = beside_ceiling(setting, False, lambda: [run(), run()])
    yield _best_row("file: read, start-up aside", passes, words.nbytes, ceiling, 0.5)
    seconds = passes[0]["wall_seconds"]
    rate = words.nbytes / seconds
    yield share_of_bus("file: read, the whole command", rate, ceiling, None, f"{seconds:.2f} s")


def _column_sums(words: data.Words) -> Sums:
    rows = data.for_pieces(
        words.size,
        lambda piece: words[piece].view(np.float32).reshape(-1, COLUMNS).sum(0, np.float64),
    )
    return np.asarray(np.sum(rows, axis=0))


def _check_sums(result: Any, columns: Sums, lanes: int, tolerance: float = 1e-12) -> None:
    expected = columns.reshape(-1, lanes).sum(0)
    require(np.allclose(result, expected, rtol=tolerance), f"the sum is {result}, not {expected}")


def _resident_sums(setting: Setting) -> Iterator[Row]:
    words = data.random_words(setting.data_bytes)[: setting.scaled(RESIDENT_BYTES) // 4]
    columns, runs = _column_sums(words), []
    with open_context(setting.device) as context:
        x = c_api.wrap(context, words.view(np.float32))
        for lanes in LANES:
            run = functools.partial(context.reduce, "sum", "x", x=x, lanes=lanes)
            _check_sums(run(), columns, lanes)
            with metered(context) as work:
                work.update(lanes=lanes, best_seconds=best_time(run, RESIDENT_RUNS))
            require(work["bytes_to_device"] == 0, "the data did not stay on the device")
            _check_sums(run(), columns, lanes)
            runs.append(work)
    try:
        total, seconds = peers.cub_sum(words, setting.cuda_index(), RESIDENT_RUNS)
        _check_sums(total, columns, 1, tolerance=1e-3)
        cub, absent = ("CUB", words.nbytes / seconds), ""
    except UnavailableError as error:
        cub, absent = None, f"; no CUB: {error}"
    for work in runs:
        name, rate = f"reduce: resident, lanes={work['lanes']}", words.nbytes / work["best_seconds"]
        detail = (
            f"{words.nbytes / GIB:.2f} GiB in {work['best_seconds'] * 1e6:.0f} us; on average "
            f"{work['library_seconds'] / RESIDENT_RUNS * 1e6:.0f} us running, of which "
            f"{work['planning_seconds'] / RESIDENT_RUNS * 1e6:.0f} planning{absent}"
        )
        yield compare_rates(name, rate, cub, 0.9, detail, work)


def sums(setting: Setting) -> Iterator[Row]:
    """Sums with 1 and 4 lanes: resident against CUB, streamed against the bus."""
    yield from _resident_sums(setting)
    words = data.random_words(setting.data_bytes)
    columns = _column_sums(words)
    with open_context(setting.device, setting.budget) as context:
        x = context.zeros(words.size, np.float32)
        fill(x, words)

        def passes_with(lanes: int) -> list[Work]:
            results: list[Any] = []

            def run() -> None:
                results.append(context.reduce("sum", "x", x=x, lanes=lanes))

            passes = [_timed_pass(context, x, run, both_ways=False) for _ in range(REPETITIONS)]
            for result in results:
                _check_sums(result, columns, lanes)
            return passes

        runs, ceiling = beside_ceiling(setting, False, lambda: [passes_with(n) for n in LANES])
    for lanes, passes in zip(LANES, runs, strict=True):
        yield _best_row(f"reduce: streamed, lanes={lanes}", passes, words.nbytes, ceiling, 0.93)


def _convolve_plainly(setting: Setting, rows: data.Words) -> data.Words:
    """The result for each row of a period, away from the image's top and bottom."""
    image = np.concatenate([rows[-1:], rows, rows[:1]])
    result = np.empty_like(image)
    size = WIDTH, len(image)
    with open_device(setting.device) as device:
        source = "#define CLEAR_BORDER\n" + setting.source(CONVOLUTION).read_text()
        kernel = device.compile(source, "convolution")
        device.run(kernel, [image, result, *map(np.int32, size)], size, (GROUP, 1))
    return result[1:-1]


def _repeated(rows: data.Words, piece: slice) -> data.Words:
    numbers = np.arange(piece.start // WIDTH, piece.stop // WIDTH)
    return data.as_words(rows[numbers % PERIOD])


def convolution(setting: Setting) -> Iterator[Row]:
    """An int-indexed 3x3 convolution on more than 2^32 elements, against the bus."""
    height = setting.scaled(16 * GIB + GIB // 4) // (4 * WIDTH)
    rows = data.randomize(np.empty(PERIOD * WIDTH, np.uint32)).reshape(PERIOD, WIDTH)
    from_second = np.roll(_convolve_plainly(setting, rows), -1, axis=0)
    with open_context(setting.device, setting.budget) as context:
        path = setting.source(CONVOLUTION)
        kernel = context.kernel(path, access=ACCESS, defines={"CLEAR_BORDER": 1})
        source, result = (context.zeros((height, WIDTH), np.float32) for _ in range(2))
        with c_api.acquire(source, Access.OVERWRITE) as view:
            words = data.as_words(view)
            data.for_pieces(words.size, lambda at: np.copyto(words[at], _repeated(rows, at)))
            filled = time.perf_counter()
        # Each array is pinned when it is released.
        download(result, Access.OVERWRITE)
        pinning_seconds = time.perf_counter() - filled
        grid, calls = Grid((WIDTH, height), (GROUP, 1)), []

        def run() -> None:
            calls.append(timed(lambda: kernel(grid, in_=source, out=result, w=WIDTH, h=height)))
            download(result)

        def one_pass() -> Work:
            # This takes the result off the device.
            download(result, Access.OVERWRITE)
            return _timed_pass(context, source, run, both_ways=True)

        passes, ceiling = beside_ceiling(setting, True, lambda: [one_pass(), one_pass()])
        with c_api.acquire(result) as view:
            require(not view[0].any() and not view[-1].any(), "the border is not clear")
            data.check_pieces(view[1:-1], lambda piece: _repeated(from_second, piece))
    require(passes[-1]["peak_device_bytes"] <= setting.budget, "the run used more than its budget")
    row = _best_row("int convolution", passes, 4 * WIDTH * height, ceiling, 0.85)
    row.detail = f"{WIDTH * height:,} elements; {row.detail}"
    yield _with_first_pass(row, pinning_seconds)
    yield check_row(row.name, calls[0], passes[-1]["seconds"])
