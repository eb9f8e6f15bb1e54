"""Measuring times, peaks of memory and the speed of the bus. No Spillway code takes part."""

import contextlib
import dataclasses
import functools
import os
import threading
import time
from collections.abc import Callable, Iterator
from pathlib import Path

from bench.support import data
from bench.support.setting import GIB, Setting
from bench.support.table import Against
from tests.support.plain import open_device

REPETITIONS = 3
SAMPLE_SECONDS = 0.005
PIECES = 8
SWEEPS = 2


def timed(action: Callable[[], object]) -> float:
    start = time.perf_counter()
    action()
    return time.perf_counter() - start


def best_time(action: Callable[[], object], repetitions: int = REPETITIONS) -> float:
    return min(timed(action) for _ in range(repetitions))


def measure_pinned_rates(setting: Setting) -> tuple[Against, Against]:
    """The bus's bytes a second, from plain copies between pinned memory and the device: one way,
    and both ways at once, where each direction counts once."""
    piece_bytes = setting.scaled(GIB // 4)
    host = data.random_pages(2 * PIECES * piece_bytes // 4)
    sources, destinations = host.reshape(2, PIECES, -1)
    with open_device(setting.device) as device, device.pinned(host):
        incoming, outgoing = device.buffer(sources[0]), device.buffer(sources[1])

        def copy(both_ways: bool) -> None:
            for piece in [*range(PIECES)] * SWEEPS:
                device.upload(incoming, sources[piece], queue=0, wait=False)
                if both_ways:
                    device.download(outgoing, destinations[piece], queue=1, wait=False)
            device.finish()

        moved = SWEEPS * PIECES * piece_bytes
        one_way = "pinned one way", moved / best_time(lambda: copy(False))
        return one_way, ("pinned both ways", moved / best_time(lambda: copy(True)))


pinned_rates = functools.cache(measure_pinned_rates)


def resident_bytes(process: int | str = "self") -> int:
    return int(Path(f"/proc/{process}/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")


def resident_high_water(process: int) -> int:
    """The process's peak resident size, or 0 where the system keeps no such record."""
    lines = Path(f"/proc/{process}/status").read_text().splitlines()
    return sum(int(line.split()[1]) * 1024 for line in lines if line.startswith("VmHWM:"))


@dataclasses.dataclass
class Peak:
    first: int
    highest: int

    @property
    def growth(self) -> int:
        return self.highest - self.first


@contextlib.contextmanager
def sampled(read: Callable[[], int]) -> Iterator[Peak]:
    """Follows a figure from another thread while the block runs."""
    first = read()
    peak, done = Peak(first, first), threading.Event()

    def sample() -> None:
        while not done.wait(SAMPLE_SECONDS):
            peak.highest = max(peak.highest, read())

    thread = threading.Thread(target=sample)
    thread.start()
    try:
        yield peak
    finally:
        done.set()
        thread.join()
    peak.highest = max(peak.highest, read())
