"""Lists the benchmarks, and runs them in a child process, so that a crash costs only one."""

import contextlib
import gc
import multiprocessing
import os
import signal
import time
import traceback
from collections.abc import Callable, Iterator
from multiprocessing.connection import Connection
from pathlib import Path

from bench import (
    checking,
    convolution,
    devices,
    growth,
    inspection,
    interposing,
    memory,
    pointers,
    python,
    reductions,
    simulations,
    streaming,
)
from bench.support.setting import Setting, UnavailableError
from bench.support.table import FAILED, SKIPPED, Row

# The benchmarks that write files come last, because the system goes on flushing them for a while.
BENCHMARKS: dict[str, Callable[[Setting], Iterator[Row]]] = {
    "owned": streaming.owned,
    "reduce": reductions.sums,
    "together": devices.together,
    "pointers": pointers.tree_search,
    "heat": simulations.heat,
    "cube": simulations.cube,
    "fdtd": simulations.fdtd,
    "convolution": convolution.convolution,
    "lattice": simulations.lattice,
    "fits": simulations.fits,
    "steps": simulations.long_chain,
    "growth": growth.tenfold,
    "footprint": memory.footprint,
    "crowded": memory.crowded,
    "exec-fits": interposing.fits,
    "exec-calls": interposing.calls,
    "exec-swaps": interposing.swaps,
    "check-race": checking.race,
    "check-cost": checking.cost,
    "check-host": checking.host_mistakes,
    "ordinary": streaming.ordinary,
    "probe": inspection.probe,
    "forecast": inspection.forecast,
    "python": python.heat,
    "file": streaming.cached_file,
}

Job = tuple[str, Setting]


def _failure(name: str, error: Exception) -> Row:
    """The table names the benchmark's own line, and the JSON has the whole traceback."""
    frames = traceback.extract_tb(error.__traceback__)
    last = [frame for frame in frames if Path(frame.filename).parent == Path(__file__).parent][-1]
    detail = f"{Path(last.filename).name}:{last.lineno}: {type(error).__name__}: {error}"
    return Row(name, verdict=FAILED, detail=detail, figures={"traceback": traceback.format_exc()})


def _rows_of(name: str, setting: Setting) -> Iterator[Row]:
    try:
        yield from BENCHMARKS[name](setting)
    except UnavailableError as error:
        yield Row(name, verdict=SKIPPED, detail=str(error))
    except Exception as error:
        yield _failure(name, error)


def _serve(pipe: Connection) -> None:
    """Answers each job with its rows, then None, until the other end is gone."""
    # With a process group of its own, the worker can be ended along with the programs it started.
    os.setsid()
    with contextlib.suppress(EOFError, BrokenPipeError):
        while True:
            for row in _rows_of(*pipe.recv()):
                pipe.send(row)
            # A closed context is a reference cycle, and may hold on to gigabytes that it wrapped.
            gc.collect()
            pipe.send(None)


class Worker:
    """Serves job after job with the same random data, until one fails."""

    def __init__(self) -> None:
        self._pipe, theirs = multiprocessing.Pipe()
        self._process = multiprocessing.get_context("spawn").Process(target=_serve, args=(theirs,))
        self._process.start()
        theirs.close()

    def stop(self) -> None:
        if self._process.pid:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(self._process.pid, signal.SIGKILL)
        self._process.kill()
        self._process.join()

    def run(self, job: Job, limit_seconds: float) -> Iterator[Row]:
        deadline = time.monotonic() + limit_seconds
        try:
            self._pipe.send(job)
            while self._pipe.poll(max(0.0, deadline - time.monotonic())):
                if (row := self._pipe.recv()) is None:
                    return
                yield row
            cause = f"no result in {limit_seconds:.3g} s"
        except (EOFError, OSError):
            self._process.join()
            cause = f"the process died with status {self._process.exitcode}"
        yield Row(job[0], verdict=FAILED, detail=cause)


def run_jobs(jobs: list[Job], limit_seconds: float, total_seconds: float) -> Iterator[Row]:
    worker, deadline = None, time.monotonic() + total_seconds
    try:
        for job in jobs:
            if (left := deadline - time.monotonic()) <= 0:
                yield Row(job[0], verdict=FAILED, detail="out of time", device=job[1].device)
                continue
            worker = worker or Worker()
            failed = False
            for row in worker.run(job, min(left, limit_seconds)):
                row.device = job[1].device
                failed |= row.verdict == FAILED
                yield row
            if failed:
                worker.stop()
                worker = None
    finally:
        if worker:
            worker.stop()
