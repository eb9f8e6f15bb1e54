"""The steps that benchmarks take through the Python package and through the command."""

import contextlib
import json
import logging
import multiprocessing
import os
import signal
import subprocess
import time
from collections.abc import Callable, Iterator
from multiprocessing.connection import Connection
from typing import Any

import spillway
from bench.support import data
from bench.support.setting import Setting, require
from bench.support.table import traffic
from spillway import Array, Context
from spillway._abi import Access
from tests.support import c_api
from tests.support.paths import COMMAND

COUNTERS = ("passes", "tiles", "bytes_to_device", "bytes_from_device", "planning_seconds")
# Copied at the start, because an OpenCL loader may later cut a variable short in place.
ENVIRONMENT = dict(os.environ)

# What a measured stretch did, with the keys of the library's report. It goes into the JSON.
Work = dict[str, Any]

_notes: list[str] = []


def _keep_note(record: logging.LogRecord) -> bool:
    _notes.append(record.getMessage())
    return False


@contextlib.contextmanager
def open_context(device: str | None, budget: int | None = None) -> Iterator[Context]:
    """Calls run on this thread, as in C. Waking the package's own thread for each call would add a
    wait to every timed stretch; the benchmark `python` is the one that counts that wait."""
    _notes.clear()
    logging.getLogger("spillway").addFilter(_keep_note)
    with spillway.Context(device, memory=budget) as context, c_api.on_this_thread(context):
        yield context


@contextlib.contextmanager
def metered(context: Context) -> Iterator[Work]:
    """After the block, the dictionary has its wall time and what it added to the report."""
    work: Work = {}
    before, start = c_api.report(context), time.perf_counter()
    yield work
    work["seconds"] = time.perf_counter() - start
    after = c_api.report(context)
    work.update({name: getattr(after, name) - getattr(before, name) for name in COUNTERS})
    work.update(
        library_seconds=after.seconds - before.seconds,
        peak_device_bytes=after.peak_device_bytes,
        budget_bytes=after.budget_bytes,
        notes=list(_notes),
    )


def fill(array: Array, words: data.Words) -> float:
    """Copies the words into the array. Returns the seconds of the release, which pins the array."""
    with c_api.acquire(array, Access.OVERWRITE) as view:
        data.copy(view, words)
        filled = time.perf_counter()
    return time.perf_counter() - filled


def download(array: Array, mode: Access = Access.READ) -> None:
    """Runs the launches that write the array, and waits until the host holds the result. A mode
    that writes also leaves no valid copy of the array on any device."""
    with c_api.acquire(array, mode):
        pass


def require_crossing(work: Work, nbytes: int, both_ways: bool) -> None:
    crossed = work["bytes_to_device"] >= nbytes
    crossed &= not both_ways or work["bytes_from_device"] >= nbytes
    require(crossed, f"not every byte crossed the bus: {traffic(work)}")


@contextlib.contextmanager
def child_process(body: Callable[..., None], *arguments: Any) -> Iterator[tuple[Any, Connection]]:
    """Runs `body(pipe, *arguments)` in a new process, and yields the process and our end of the
    pipe. Afterwards the process is killed, and so is its process group if it has made one."""
    ours, theirs = multiprocessing.Pipe()
    process = multiprocessing.get_context("spawn").Process(target=body, args=(theirs, *arguments))
    process.start()
    theirs.close()
    try:
        yield process, ours
    finally:
        if process.pid:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
        process.kill()
        process.join()


def run_program(
    words: list[Any], status: int | None = 0, limit: float | None = None
) -> tuple[subprocess.CompletedProcess[str], float]:
    """Returns the outcome and the wall time. A `status` of None accepts any."""
    line, start = [*map(str, words)], time.perf_counter()
    done = subprocess.run(
        line, env=ENVIRONMENT, capture_output=True, errors="replace", timeout=limit, check=False
    )
    seconds = time.perf_counter() - start
    complaint = f"{line[0].rpartition('/')[2]} ended with {done.returncode}: {done.stderr}"
    require(status in (None, done.returncode), complaint)
    return done, seconds


def spillway_run(setting: Setting, budget: int, *words: object) -> Work:
    """Returns the report of a `spillway run`, with the command's wall time added."""
    report = setting.folder / "report.json"
    options = "--device", setting.device, "--memory", budget, "--report", report
    _, seconds = run_program([COMMAND, "run", *words, *options])
    return {**json.loads(report.read_text()), "wall_seconds": seconds}
