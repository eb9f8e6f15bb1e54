"""Matrix products whose second operand is twice the budget, so that they run in panels.

The ceiling is a plain launch of the same kernel on arrays that are on the device already. Spillway
is timed from the launch until the host holds the result, and starts with nothing on the device.
Each context runs once, so compiling the panels' program and the result's first use count too.
"""

import contextlib
import dataclasses
import math
from collections.abc import Iterator
from ctypes import byref, c_float, c_int, c_size_t, c_void_p
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bench.support import data
from bench.support.driving import Work, download, fill, metered, open_context, require_crossing
from bench.support.measure import best_time, timed
from bench.support.setting import KERNELS, Setting, require
from bench.support.table import SKIPPED, Row, compare_rates, traffic
from spillway import Grid
from tests.support.plain import Library, PlainError, open_device

TILE = 16
LEAST_SHARE = 0.85
UNIT = "GFLOP/s"
# The label of each case, whether b is row-major, and the declaration.
CASES = (
    ("b by rows", False, "read a[i1][k], read b[i0][k], overwrite c[i1][i0]"),
    ("b row-major", True, "read a[i1][k], read b[k][i0], overwrite c[i1][i0]"),
    ("undeclared", True, None),
)
CUBLAS = Library("libcublas.so", "libcublas.so.13", "libcublas.so.12")
PEER_BLOCK = 4096


@dataclasses.dataclass
class Problem:
    """a is m by k, and b holds k by n or n by k elements."""

    setting: Setting
    m: int
    n: int
    k: int

    @classmethod
    def at(cls, setting: Setting) -> "Problem":
        """At full scale, a has 1 GiB, and b and c have 4 GiB each."""
        side = TILE * max(1, round(math.sqrt(2 * setting.budget / 16) / TILE))
        return cls(setting, side, 4 * side, side)

    @property
    def operations(self) -> float:
        return 2.0 * self.m * self.n * self.k

    @property
    def budget(self) -> int:
        return 4 * self.n * self.k // 2

    def operands(self) -> tuple[data.Words, data.Words]:
        words = data.random_words(4 * (self.m + self.n) * self.k)
        return words[: self.m * self.k], words[self.m * self.k :]

    def source(self, is_row_major: bool) -> str:
        text = self.setting.source(KERNELS / "product").read_text()
        return "#define ROW_MAJOR\n" + text if is_row_major else text


def _run_plainly(problem: Problem, is_row_major: bool) -> tuple[float, data.Words]:
    """Returns the seconds of a launch, and its result."""
    result = np.empty(problem.m * problem.n, np.uint32)
    with open_device(problem.setting.device) as device:
        kernel = device.compile(problem.source(is_row_major), "product")
        buffers = [*map(device.buffer, problem.operands()), device.allocate(result.nbytes)]
        sizes = map(np.int32, (problem.n, problem.k, problem.n))
        arguments: list[Any] = [*buffers, *sizes]

        def run() -> None:
            device.launch(kernel, arguments, (problem.n, problem.m), (TILE, TILE))
            device.finish()

        seconds = timed(run)
        device.download(buffers[2], result)
    return seconds, result


def _run_in_panels(
    problem: Problem, is_row_major: bool, access: str | None, expected: data.Words
) -> Work:
    setting = problem.setting
    with open_context(setting.device, problem.budget) as context:
        path = setting.source(KERNELS / "product")
        kernel = context.kernel(path, source=problem.source(is_row_major), access=access)
        a, b = (context.zeros(words.size, np.float32) for words in problem.operands())
        c = context.zeros(expected.size, np.float32)
        for array, words in zip((a, b), problem.operands(), strict=True):
            fill(array, words)
        grid = Grid((problem.n, problem.m), (TILE, TILE))
        with metered(context) as work:
            kernel(grid, a=a, b=b, c=c, n=problem.n, k=problem.k, pitch=problem.n)
            download(c)
        require_crossing(work, expected.nbytes, both_ways=True)
        require(work["peak_device_bytes"] <= problem.budget, "the budget was passed")
        data.check_equal(c.view(), expected)
    return work


@contextlib.contextmanager
def _cublas_xt(index: int) -> Iterator[c_void_p]:
    handle = c_void_p()
    CUBLAS("cublasXtCreate", byref(handle))
    try:
        CUBLAS("cublasXtDeviceSelect", handle, 1, byref(c_int(index)))
        CUBLAS("cublasXtSetBlockDim", handle, PEER_BLOCK)
        yield handle
    finally:
        CUBLAS("cublasXtDestroy", handle)


def _peer_row(problem: Problem, index: int, expected: data.Words) -> Row:
    """cuBLASXt streams NVIDIA's own kernel from pinned memory. It has no budget."""
    host = data.random_pages(sum(words.size for words in problem.operands()) + expected.size)
    a, b, c = np.split(host, np.cumsum([words.size for words in problem.operands()]))
    for to, words in zip((a, b), problem.operands(), strict=True):
        data.copy(to, words)

    def matrix(values: NDArray[Any], pitch: int) -> tuple[c_void_p, c_size_t]:
        return c_void_p(values.ctypes.data), c_size_t(pitch)

    # cuBLAS stores matrices by columns, so it is asked for the transposed product.
    sizes = map(c_size_t, (problem.n, problem.m, problem.k))
    operands = byref(c_float(1)), *matrix(b, problem.n), *matrix(a, problem.k)
    arguments = 0, 0, *sizes, *operands, byref(c_float(0)), *matrix(c, problem.n)
    with open_device(f"cuda:{index}") as device, device.pinned(host), _cublas_xt(index) as handle:
        seconds = best_time(lambda: CUBLAS("cublasXtSgemm", handle, *arguments), 2)
    some = slice(None, None, 1009)
    is_close = np.allclose(c[some].view(np.float32), expected[some].view(np.float32), rtol=1e-3)
    require(is_close, "cuBLASXt gave another product")
    rate = problem.operations / seconds
    detail = "its own kernel and no budget, so only for comparison"
    return Row(
        "product: cuBLASXt", f"{rate / 1e9:.1f} {UNIT}", detail=detail, figures={"rate": rate}
    )


def product(setting: Setting) -> Iterator[Row]:
    """Panels against a plain launch in core."""
    problem = Problem.at(setting)
    plain = {is_row_major: _run_plainly(problem, is_row_major) for is_row_major in (False, True)}
    for label, is_row_major, access in CASES:
        seconds, expected = plain[is_row_major]
        work = _run_in_panels(problem, is_row_major, access, expected)
        rate, against = problem.operations / work["seconds"], problem.operations / seconds
        name, detail = f"product: {label}", traffic(work)
        yield compare_rates(name, rate, ("in-core", against), LEAST_SHARE, detail, work, UNIT)
    index = setting.cuda_index()
    if index is not None and setting.device.startswith("cuda"):
        try:
            yield _peer_row(problem, index, plain[True][1])
        except PlainError as error:
            yield Row("product: cuBLASXt", verdict=SKIPPED, detail=str(error))
