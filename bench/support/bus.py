"""The most that the bus carries, from plain copies between pinned memory and the device.

A ceiling is the fastest of many short bursts, in small and in large pieces. One long copy would
give the bus's average under the host's other load, which a later pass can beat.
"""

import functools
import itertools
from collections.abc import Callable
from typing import Any, TypeVar

from bench.support import data
from bench.support.measure import timed
from bench.support.setting import GIB, Setting
from bench.support.table import FAILED, Row, compare_rates
from tests.support.plain import open_device

T = TypeVar("T")

# A burst is much larger than the host's caches, and each one takes the next part of the memory.
BURST_BYTES = GIB // 2
PARTS = 2
PIECE_COUNTS = 1, 8, 64
TURNS = 4


def measure_ceiling(setting: Setting, both_ways: bool) -> float:
    """Bytes a second to the device. With `both_ways`, as many come back at the same time."""
    burst_bytes = setting.scaled(BURST_BYTES)
    host = data.random_pages(2 * PARTS * burst_bytes // 4)
    sources, destinations = host.reshape(2, PARTS, -1)
    with open_device(setting.device) as device, device.pinned(host):
        incoming, outgoing = device.buffer(sources[0]), device.buffer(sources[1])

        def burst(part: int, pieces: int) -> None:
            pairs = (each[part].reshape(pieces, -1) for each in (sources, destinations))
            for index, (source, destination) in enumerate(zip(*pairs, strict=True)):
                offset = index * source.nbytes
                device.upload(incoming, source, offset, queue=0, wait=False)
                if both_ways:
                    device.download(outgoing, destination, offset, queue=1, wait=False)
            device.finish()

        bursts = itertools.product(PIECE_COUNTS, range(PARTS))
        seconds = min(timed(functools.partial(burst, part, n)) for n, part in [*bursts] * TURNS)
    return burst_bytes / seconds


def beside_ceiling(setting: Setting, both_ways: bool, run: Callable[[], T]) -> tuple[T, float]:
    """What `run` returns, and the higher of the ceilings before and after it, since a shared
    host's bus changes from minute to minute."""
    before, result = measure_ceiling(setting, both_ways), run()
    return result, max(before, measure_ceiling(setting, both_ways))


def share_of_bus(
    name: str,
    rate: float,
    ceiling: float,
    least: float | None,
    detail: str = "",
    figures: dict[str, Any] | None = None,
) -> Row:
    """`rate` counts only bytes that crossed, so a share above 100% is a fault in measuring."""
    row = compare_rates(name, rate, ("the bus", ceiling), least, detail, figures)
    row.result = f"{rate / ceiling:.1%}"
    if rate > ceiling:
        row.verdict, row.detail = FAILED, f"the ceiling was measured too low; {detail}"
    return row
