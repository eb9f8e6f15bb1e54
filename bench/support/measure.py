"""Measuring times and peaks of memory. No Spillway code takes part."""

import contextlib
import dataclasses
import os
import threading
import time
from collections.abc import Callable, Iterator
from pathlib import Path

REPETITIONS = 3
SAMPLE_SECONDS = 0.005


def timed(action: Callable[[], object]) -> float:
    start = time.perf_counter()
    action()
    return time.perf_counter() - start


def best_time(action: Callable[[], object], repetitions: int = REPETITIONS) -> float:
    return min(timed(action) for _ in range(repetitions))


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
