"""NumPy's operators on Arrays in host memory, against the same reduction written by hand.

A run is timed from the first operator until the host holds the result.
"""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from bench.support import data
from bench.support.bus import beside_ceiling, share_of_bus
from bench.support.driving import Work, download, fill, metered, open_context, require_crossing
from bench.support.setting import Setting, require
from bench.support.table import Row, compare_rates, traffic
from spillway import Array, Context
from spillway._abi import Access

RUNS = 5
# The two kernels are the same, so the ratio differs from 1 by noise and by Python's time only.
LEAST_RATIO = 0.97
SIDE = 1024


def _metered(context: Context, run: Callable[[], Any], expected: Any) -> Work:
    with metered(context) as work:
        result = run()
    require(np.allclose(result, expected, rtol=1e-6), "the result differs from NumPy's")
    return work


def _fastest(runs: list[Work]) -> Work:
    return min(runs, key=lambda work: work["seconds"])


def _filled(context: Context, values: Any) -> Array:
    array = context.zeros(values.shape, np.float32)
    fill(array, data.as_words(values))
    return array


def _fused_sum(setting: Setting, name: str, budget: int | None, values: Any) -> Iterator[Row]:
    def of_piece(at: slice) -> float:
        return float((values[0, at] * values[1, at] + values[2, at]).sum(dtype=np.float64))

    expected = sum(data.for_pieces(values.shape[1], of_piece))
    with open_context(setting.device, budget) as context:
        a, b, c = (_filled(context, each) for each in values)
        forms: list[Callable[[], float]] = [
            lambda: float((a * b + c).sum()),
            lambda: float(context.reduce("sum", "a*b + c", a=a, b=b, c=c)),
        ]
        first = _metered(context, forms[0], expected)
        runs = [[_metered(context, form, expected) for form in forms] for _ in range(RUNS)]
    require(first["bytes_to_device"] == values.nbytes, "the bytes did not cross exactly once")
    require(first["bytes_from_device"] == 4, "more than the result was downloaded")
    lazy, by_hand = (_fastest(list(each)) for each in zip(*runs, strict=True))
    yield compare_rates(
        f"(a * b + c).sum(): {name}",
        values.nbytes / lazy["seconds"],
        ("reduce by hand", values.nbytes / by_hand["seconds"]),
        LEAST_RATIO if budget else None,
        f"{lazy['seconds'] * 1e3:.2f} ms against {by_hand['seconds'] * 1e3:.2f}; {traffic(lazy)}",
        lazy,
    )


def _along_axes(setting: Setting, values: Any) -> Iterator[Row]:
    side = SIDE if setting.scale >= 1 else SIDE // 16
    volume = values[: values.size // side**2 * side**2].reshape(-1, side, side)
    cases: dict[str, Callable[[Any], Any]] = {
        "(x - x0).max(axis=0)": lambda x: (x - volume[0]).max(axis=0),
        "x.max(axis=1)": lambda x: x.max(axis=1),
        "x.max(axis=2)": lambda x: x.max(axis=2),
    }
    with open_context(setting.device, setting.budget // 4) as context:
        x = _filled(context, volume)
        expected = {name: case(volume) for name, case in cases.items()}

        def one_pass(name: str) -> Work:
            # Otherwise the end of the last pass would still be on the device.
            download(x, Access.WRITE)
            work = _metered(context, lambda: cases[name](x).numpy(), expected[name])
            require_crossing(work, volume.nbytes, both_ways=False)
            return work

        runs, ceiling = beside_ceiling(
            setting, False, lambda: {name: [one_pass(name) for _ in range(3)] for name in cases}
        )
    for name, passes in runs.items():
        best = _fastest(passes)
        rate = volume.nbytes / best["seconds"]
        yield share_of_bus(name, rate, ceiling, None, traffic(best), best)


def fused(setting: Setting) -> Iterator[Row]:
    """`(a * b + c).sum()` against `reduce`, and reductions along each axis against the bus."""
    values = data.random_words(setting.data_bytes).view(np.float32)
    thirds = values[: values.size // 3 * 3].reshape(3, -1)
    yield from _fused_sum(setting, "streamed", setting.budget, thirds)
    yield from _fused_sum(setting, "resident", None, thirds)
    yield from _along_axes(setting, values[: values.size // 4])
