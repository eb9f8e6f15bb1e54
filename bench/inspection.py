"""How long `spillway probe` takes, and how close a dry run's forecast comes."""

import json
import os
import time
from collections.abc import Iterator
from pathlib import Path
from types import SimpleNamespace

import numpy as np

from bench.support import data, problems
from bench.support.driving import open_context, run_program
from bench.support.problems import LibraryRun, Problem
from bench.support.setting import GIB, MIB, Setting, require
from bench.support.table import Row, mib, traffic, verdict
from spillway import Context
from tests.support import c_api
from tests.support.paths import COMMAND

MOST_PROBE_SECONDS = 30
MOST_FORECAST_ERROR = 0.25
PROBLEM_BYTES = 4 * GIB
# The problems of the other benchmarks, each with its steps, on ten times the budget.
FORECAST_CASES = (
    (problems.light_map, 1),
    (problems.heat, 256),
    (problems.cube, 128),
    (problems.fdtd, 128),
)


def probe(setting: Setting) -> Iterator[Row]:
    """The wall time of a whole probe, start-up included."""
    words = [str(COMMAND), "probe", "--device", setting.device, "--json"]
    if setting.scale < 1:
        words += ["--limit", str(setting.scaled(80 * GIB))]
    outcome, seconds = run_program(words)
    found = json.loads(outcome.stdout)
    yield Row(
        "probe",
        measured=f"{seconds:.1f} s",
        against=f"claims {mib(found['global_bytes'])}",
        result=f"gives {mib(found['allocatable_bytes'])}",
        target=f"< {MOST_PROBE_SECONDS} s",
        verdict=verdict(seconds < MOST_PROBE_SECONDS),
        detail=f"largest block {mib(found['largest_block_bytes'])}; "
        f"overcommits: {found['overcommits']}",
        figures={"seconds": seconds, **found},
    )


def _input_file(setting: Setting, cells: int) -> Path:
    """Made once for all devices, by repeating a piece of random data."""
    path = setting.folder / f"forecast-{cells}.bin"
    if not path.exists():
        piece = data.randomize(np.empty(min(cells, 16 * MIB), np.uint32))
        with path.open("wb") as file:
            for at in range(0, cells, piece.size):
                file.write(piece[: cells - at].data)
    return path


def _play(setting: Setting, context: Context, problem: Problem, steps: int, source: Path) -> None:
    """Runs the problem from a file, as `spillway run` would. All fields start from `source`."""
    run = LibraryRun(setting, problem, context)
    run.arrays |= {name: context.load(source, problem.dtype) for name in problem.fields}
    run.arrays |= {name: context.zeros(problem.cells, problem.dtype) for name in problem.scratch}
    context.run(run.launches(steps))
    for name in problem.scratch:
        c_api.call("spw_array_discard", run.arrays[name])
    context.finish()
    c_api.save(*((run.arrays[name], os.devnull) for name in problem.fields))


def _compare(name: str, plan: SimpleNamespace, work: SimpleNamespace, planned_in: float) -> Row:
    error = plan.seconds / work.seconds - 1
    busy = {key: getattr(plan, f"{key}_seconds") for key in ("kernel", "bus", "host", "cpu")}
    return Row(
        f"forecast: {name}",
        measured=f"{plan.seconds:.3f} s",
        against=f"run {work.seconds:.3f} s",
        result=f"{error:+.0%}",
        target=f"within {MOST_FORECAST_ERROR:.0%}",
        verdict=verdict(abs(error) <= MOST_FORECAST_ERROR),
        detail=f"{traffic(vars(work))}; "
        + ", ".join(f"{key} {seconds:.3f} s" for key, seconds in busy.items())
        + f"; planned in {planned_in:.1f} s",
        figures={"forecast_seconds": plan.seconds, "seconds": work.seconds, "busy": busy},
    )


def forecast(setting: Setting) -> Iterator[Row]:
    """A dry run's time and bytes against the real run's, from a cached file."""
    nbytes = setting.scaled(PROBLEM_BYTES)
    for make, full_steps in FORECAST_CASES:
        problem, steps = make(nbytes), min(setting.steps(full_steps), full_steps)
        source = _input_file(setting, problem.cells)
        start = time.perf_counter()
        with c_api.open_context(setting.device, nbytes // 10, dry=True) as dry:
            _play(setting, dry, problem, steps, source)
            plan, planned = c_api.plan(dry), vars(c_api.report(dry))
            planned_in = time.perf_counter() - start
            # The dry context stays open, so that the driver need not slowly make its context again.
            with open_context(setting.device, nbytes // 10) as real:
                _play(setting, real, problem, steps, source)
                work = c_api.report(real)
        # A run that chooses cache tiles divides the plan's tiles further.
        require(planned["tiles"] <= work.tiles, "the plan has more tiles than the run")
        for key in ("bytes_to_device", "bytes_from_device"):
            require(planned[key] == getattr(work, key), f"the plan's {key} differ from the run's")
        yield _compare(problem.name, plan, work, planned_in)
