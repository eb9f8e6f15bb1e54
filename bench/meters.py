"""Measuring time, the library's work, and peaks of memory."""

import contextlib
import dataclasses
import os
import threading
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from tests.support.library import Context

REPETITIONS = 3
SAMPLE_SECONDS = 0.005
COUNTERS = ("passes", "tiles", "bytes_to_device", "bytes_from_device", "planning_seconds")


def timed(action: Callable[[], object]) -> float:
    start = time.perf_counter()
    action()
    return time.perf_counter() - start


def best_time(action: Callable[[], object]) -> float:
    return min(timed(action) for _ in range(REPETITIONS))


@contextlib.contextmanager
def metered(context: Context) -> Iterator[dict[str, Any]]:
    """After the block, the dictionary has its wall time and what it added to the report."""
    work: dict[str, Any] = {}
    before, start = context.report(), time.perf_counter()
    yield work
    work["seconds"] = time.perf_counter() - start
    after = context.report()
    work.update({name: getattr(after, name) - getattr(before, name) for name in COUNTERS})
    work.update(
        library_seconds=after.seconds - before.seconds,
        peak_device_bytes=after.peak_device_bytes,
        budget_bytes=after.budget_bytes,
        notes=list(context.notes),
    )


def resident_bytes(process: int | str = "self") -> int:
    return int(Path(f"/proc/{process}/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")


def resident_high_water(process: int) -> int:
    """Zero where the system keeps no such record."""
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
