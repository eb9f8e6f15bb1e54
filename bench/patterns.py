"""Unedited kernels with int indices, which run with an extent."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from bench import data, problems
from bench.ceiling import pinned_rates
from bench.meters import metered
from bench.rows import Row, compare_rates, traffic
from bench.setting import GIB, Setting, require
from bench.simulations import against_in_core
from bench.streaming import require_crossing
from tests.support.library import Access, Array, Context, Kernel
from tests.support.plain import open_device

CONVOLUTION = problems.PATTERNS / "convolution"
CONVOLUTION_ACCESS = "extent h, read in[i1-1 ... i1+1][w], overwrite out[i1][w]"
CONVOLUTION_GROUP = (256, 1)
WIDTH = 8192
# The image repeats after this many rows, so that one small plain launch gives every result. No
# tile's height is likely to be a multiple.
PERIOD = 251
PASSES = 2
LATTICE_STEPS = 256


def _convolve_plainly(setting: Setting, rows: data.Words) -> data.Words:
    """What becomes of each row of a period, away from the image's top and bottom."""
    image = np.concatenate([rows[-1:], rows, rows[:1]])
    result = np.empty_like(image)
    size = WIDTH, len(image)
    with open_device(setting.device) as device:
        source = "#define CLEAR_BORDER\n" + setting.source(CONVOLUTION).read_text()
        kernel = device.compile(source, "convolution")
        device.run(kernel, [image, result, *map(np.int32, size)], size, CONVOLUTION_GROUP)
    return result[1:-1]


def _repeated(rows: data.Words, piece: slice) -> data.Words:
    numbers = np.arange(piece.start // WIDTH, piece.stop // WIDTH)
    return data.as_words(rows[numbers % PERIOD])


def _fill(array: Array, rows: data.Words) -> None:
    with array.acquire(Access.OVERWRITE) as view:
        words = data.as_words(view)
        data.for_pieces(words.size, lambda piece: np.copyto(words[piece], _repeated(rows, piece)))


def _check_convolved(array: Array, rows: data.Words) -> None:
    with array.acquire() as view:
        require(not view[0].any() and not view[-1].any(), "the border is not clear")
        from_second = np.roll(rows, -1, axis=0)
        data.check_pieces(view[1:-1], lambda piece: _repeated(from_second, piece))


def _timed_pass(kernel: Kernel, source: Array, result: Array) -> dict[str, Any]:
    # Writing leaves nothing valid on the device, and releasing pins.
    with source.acquire(Access.WRITE), result.acquire(Access.OVERWRITE):
        pass
    with metered(kernel.context) as work:
        kernel.launch(source.describe().shape[::-1], CONVOLUTION_GROUP)
        with result.acquire():
            pass
    require_crossing(work, source.describe().bytes, both_ways=True)
    return work


def convolution(setting: Setting) -> Iterator[Row]:
    """An int-indexed 3x3 convolution on more than 2^32 elements, against the pinned-copy rate."""
    ceiling = pinned_rates(setting)
    height = setting.scaled(16 * GIB + GIB // 4) // (4 * WIDTH)
    rows = np.empty((PERIOD, WIDTH), np.uint32)
    data.randomize(rows.reshape(-1))
    expected = _convolve_plainly(setting, rows)
    with Context(setting.device, setting.budget) as context:
        path = setting.source(CONVOLUTION)
        kernel = context.kernel(path, access=CONVOLUTION_ACCESS, defines=["CLEAR_BORDER"])
        source, result = (context.create(np.float32, (height, WIDTH)) for _ in range(2))
        _fill(source, rows)
        kernel.bind({"in": source, "out": result}, w=WIDTH, h=height)
        passes = [_timed_pass(kernel, source, result) for _ in range(PASSES)]
        _check_convolved(result, expected)
    best, nbytes = min(passes, key=lambda work: work["seconds"]), 4 * WIDTH * height
    require(best["peak_device_bytes"] <= setting.budget, "the run used more than its budget")
    rates = "/".join(f"{nbytes / work['seconds'] / 1e9:.1f}" for work in passes)
    detail = f"{WIDTH * height:,} elements; {traffic(best)}; runs {rates}"
    against = "pinned both ways", ceiling.two_way
    yield compare_rates("int convolution", nbytes / best["seconds"], against, 0.85, detail, best)


def lattice(setting: Setting) -> Iterator[Row]:
    """A periodic D3Q19 lattice Boltzmann run on five times the budget, against in-core speed."""
    steps = setting.steps(LATTICE_STEPS)
    work = against_in_core(setting, problems.lattice, setting.budget, steps, times=5)
    detail = f"{'x'.join(map(str, work['size']))}, {steps} steps; {traffic(work)}"
    against = "in-core", work["updates"] / work["plain_seconds"]
    rate = work["updates"] / work["seconds"]
    yield compare_rates(work["name"], rate, against, 0.5, detail, work, "Gcell/s")
