"""One pass of an unedited kernel with int indices, which runs with an extent."""

from collections.abc import Iterator

import numpy as np

from bench.support import data, problems
from bench.support.driving import download, fastest, open_context, timed_pass
from bench.support.measure import pinned_rates
from bench.support.setting import GIB, Setting, require
from bench.support.table import Row, compare_rates, each_rate, traffic
from spillway import Array, Grid
from spillway._abi import Access
from tests.support import c_api
from tests.support.plain import open_device

CONVOLUTION = problems.PATTERNS / "convolution"
ACCESS = "extent h, read in[i1-1 ... i1+1][w], overwrite out[i1][w]"
GROUP = (256, 1)
WIDTH = 8192
# The image repeats after this many rows, so that one small plain launch gives every result. The
# number is a prime, so that a misplaced tile is unlikely to land on equal rows.
PERIOD = 251
PASSES = 2


def _convolve_plainly(setting: Setting, rows: data.Words) -> data.Words:
    """The result for each row of a period, away from the image's top and bottom."""
    image = np.concatenate([rows[-1:], rows, rows[:1]])
    result = np.empty_like(image)
    size = WIDTH, len(image)
    with open_device(setting.device) as device:
        source = "#define CLEAR_BORDER\n" + setting.source(CONVOLUTION).read_text()
        kernel = device.compile(source, "convolution")
        device.run(kernel, [image, result, *map(np.int32, size)], size, GROUP)
    return result[1:-1]


def _repeated(rows: data.Words, piece: slice) -> data.Words:
    numbers = np.arange(piece.start // WIDTH, piece.stop // WIDTH)
    return data.as_words(rows[numbers % PERIOD])


def _fill(array: Array, rows: data.Words) -> None:
    with c_api.acquire(array, Access.OVERWRITE) as view:
        words = data.as_words(view)
        data.for_pieces(words.size, lambda piece: np.copyto(words[piece], _repeated(rows, piece)))


def _check_convolved(array: Array, rows: data.Words) -> None:
    with c_api.acquire(array) as view:
        require(not view[0].any() and not view[-1].any(), "the border is not clear")
        from_second = np.roll(rows, -1, axis=0)
        data.check_pieces(view[1:-1], lambda piece: _repeated(from_second, piece))


def convolution(setting: Setting) -> Iterator[Row]:
    """An int-indexed 3x3 convolution on more than 2^32 elements, against the pinned-copy rate."""
    ceiling = pinned_rates(setting)
    height = setting.scaled(16 * GIB + GIB // 4) // (4 * WIDTH)
    rows = np.empty((PERIOD, WIDTH), np.uint32)
    data.randomize(rows.reshape(-1))
    expected = _convolve_plainly(setting, rows)
    with open_context(setting.device, setting.budget) as context:
        path = setting.source(CONVOLUTION)
        kernel = context.kernel(path, access=ACCESS, defines={"CLEAR_BORDER": 1})
        source, result = (context.zeros((height, WIDTH), np.float32) for _ in range(2))
        _fill(source, rows)

        def run() -> None:
            kernel(Grid((WIDTH, height), GROUP), in_=source, out=result, w=WIDTH, h=height)
            download(result)

        passes = []
        for _ in range(PASSES):
            # This takes the result off the device, and the release pins it.
            with c_api.acquire(result, Access.OVERWRITE):
                pass
            passes.append(timed_pass(context, source, run, both_ways=True))
        _check_convolved(result, expected)
    best, nbytes = fastest(passes), 4 * WIDTH * height
    require(best["peak_device_bytes"] <= setting.budget, "the run used more than its budget")
    detail = f"{WIDTH * height:,} elements; {traffic(best)}; runs {each_rate(nbytes, passes)}"
    against = "pinned both ways", ceiling.two_way
    yield compare_rates("int convolution", nbytes / best["seconds"], against, 0.85, detail, best)
