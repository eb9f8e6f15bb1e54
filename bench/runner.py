"""Lists the benchmarks, and runs them in a child process, so that a crash costs only one."""

import contextlib
import gc
import os
import time
import traceback
from collections.abc import Callable, Iterator
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

from bench import (
    devices,
    expressions,
    files,
    first_use,
    growth,
    inference,
    inspection,
    interposing,
    interposing_cuda,
    memory,
    pointers,
    products,
    simulations,
    streaming,
)
from bench.support.driving import child_process
from bench.support.setting import Setting, UnavailableError
from bench.support.table import FAILED, SKIPPED, Row

# The benchmarks that write files come last, because the system goes on flushing them for a while.
BENCHMARKS: dict[str, Callable[[Setting], Iterator[Row]]] = {
    "owned": streaming.owned,
    "reduce": streaming.sums,
    "numpy": expressions.fused,
    "together": devices.together,
    "first-sum": first_use.first_sum,
    "array": first_use.array,
    "pointers": pointers.tree_search,
    "heat": simulations.heat,
    "maximum": simulations.maximum,
    "wave": simulations.wave,
    "cube": simulations.cube,
    "fdtd": simulations.fdtd,
    "convolution": streaming.convolution,
    "lattice": simulations.lattice,
    "product": products.product,
    "undeclared": inference.undeclared,
    "layers": inference.layers,
    "analysis": inference.analysis,
    "fits": simulations.fits,
    "steps": simulations.long_chain,
    "growth": growth.tenfold,
    "footprint": memory.footprint,
    "crowded": memory.crowded,
    "exec-fits": interposing.fits,
    "exec-calls": interposing.calls,
    "exec-heat": interposing.heat,
    "exec-fdtd": interposing.fdtd,
    "exec-uploads": interposing.uploads,
    "exec-swaps": interposing.swaps,
    "cuda-fits": interposing_cuda.fits,
    "cuda-calls": interposing_cuda.calls,
    "cuda-heat": interposing_cuda.heat,
    "cuda-cupy-heat": interposing_cuda.cupy_heat,
    "cuda-layers": interposing_cuda.layers,
    "cuda-gaussian": interposing_cuda.gaussian,
    "cuda-torch": interposing_cuda.training,
    "cuda-crowded": interposing_cuda.crowded,
    "check-race": interposing.race,
    "check-cost": interposing.cost,
    "check-host": interposing.host_mistakes,
    "ordinary": streaming.ordinary,
    "probe": inspection.probe,
    "forecast": inspection.forecast,
    "python": simulations.python,
    "file": streaming.cached_file,
    "command": files.command,
    "workflow": files.workflow,
}

Job = tuple[str, Setting]


def _rows_of(name: str, setting: Setting) -> Iterator[Row]:
    try:
        yield from BENCHMARKS[name](setting)
    except UnavailableError as error:
        yield Row(name, verdict=SKIPPED, detail=str(error))
    except Exception as error:
        # The table names the benchmark's own line, and the JSON has the whole traceback.
        frames = traceback.extract_tb(error.__traceback__)
        last = [each for each in frames if Path(each.filename).parent == Path(__file__).parent][-1]
        cause = f"{Path(last.filename).name}:{last.lineno}: {type(error).__name__}: {error}"
        yield Row(name, verdict=FAILED, detail=cause, figures={"traceback": traceback.format_exc()})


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


def _ask(process: Any, pipe: Connection, job: Job, limit_seconds: float) -> Iterator[Row]:
    deadline = time.monotonic() + limit_seconds
    try:
        pipe.send(job)
        while pipe.poll(max(0.0, deadline - time.monotonic())):
            if (row := pipe.recv()) is None:
                return
            yield row
        cause = f"no result in {limit_seconds:.3g} s"
    except (EOFError, OSError):
        process.join()
        cause = f"the process died with status {process.exitcode}"
    yield Row(job[0], verdict=FAILED, detail=cause)


def run_jobs(jobs: list[Job], limit_seconds: float, total_seconds: float) -> Iterator[Row]:
    """One worker serves job after job with the same random data, until a job fails."""
    worker, deadline = None, time.monotonic() + total_seconds
    with contextlib.ExitStack() as stack:
        for job in jobs:
            if (left := deadline - time.monotonic()) <= 0:
                yield Row(job[0], verdict=FAILED, detail="out of time", device=job[1].device)
                continue
            worker = worker or stack.enter_context(child_process(_serve))
            failed = False
            for row in _ask(*worker, job, min(left, limit_seconds)):
                row.device = job[1].device
                failed |= row.verdict == FAILED
                yield row
            if failed:
                stack.close()
                worker = None
