"""Runs benchmarks in a process of their own, so that a crash or a lost device costs only one."""

import multiprocessing
import time
import traceback
from collections.abc import Callable, Iterator
from multiprocessing.connection import Connection

from bench import memory, simulations, streaming
from bench.rows import FAILED, SKIPPED, Row
from bench.setting import Setting, UnavailableError

# The file comes last, because the system goes on writing it out for a while.
BENCHMARKS: dict[str, Callable[[Setting], Iterator[Row]]] = {
    "owned": streaming.owned,
    "heat": simulations.heat,
    "cube": simulations.cube,
    "fdtd": simulations.fdtd,
    "fits": simulations.fits,
    "steps": simulations.long_chain,
    "footprint": memory.footprint,
    "crowded": memory.crowded,
    "ordinary": streaming.ordinary,
    "file": streaming.cached_file,
}

Job = tuple[str, Setting]


def _serve(pipe: Connection) -> None:
    """Answers each job with its rows, then None."""
    while True:
        name, setting = pipe.recv()
        try:
            for row in BENCHMARKS[name](setting):
                pipe.send(row)
        except UnavailableError as error:
            pipe.send(Row(name, verdict=SKIPPED, detail=str(error)))
        except Exception as error:
            traceback.print_exc()
            pipe.send(Row(name, verdict=FAILED, detail=f"{type(error).__name__}: {error}"))
        pipe.send(None)


class Worker:
    """Serves job after job with the same random data, until one fails."""

    def __init__(self) -> None:
        self._pipe, theirs = multiprocessing.Pipe()
        self._process = multiprocessing.get_context("spawn").Process(target=_serve, args=(theirs,))
        self._process.start()
        theirs.close()

    def stop(self) -> None:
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
            cause = f"no result in {limit_seconds:g} s"
        except (EOFError, OSError):
            self._process.join()
            cause = f"the process died with status {self._process.exitcode}"
        yield Row(job[0], verdict=FAILED, detail=cause)


def run_jobs(jobs: list[Job], limit_seconds: float) -> Iterator[Row]:
    worker = None
    try:
        for job in jobs:
            worker = worker or Worker()
            failed = False
            for row in worker.run(job, limit_seconds):
                row.device = job[1].device
                failed |= row.verdict == FAILED
                yield row
            if failed:
                worker.stop()
                worker = None
    finally:
        if worker:
            worker.stop()
