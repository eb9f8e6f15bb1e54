"""Kernels without a declaration: their speed, and what the analysis costs."""

import dataclasses
import statistics
from collections.abc import Iterator
from ctypes import byref, c_uint64

import numpy as np

from bench.simulations import against_in_core, speed_row
from bench.support import problems
from bench.support.driving import metered, open_context
from bench.support.measure import timed
from bench.support.problems import LibraryRun, Problem, in_core
from bench.support.setting import KERNELS, MIB, Setting, UnavailableError, require
from bench.support.table import Row, compare_rates, share_of_run, traffic, verdict
from spillway import Context, Kernel
from tests.support import c_api

ROUNDS = 2
MOST_ANALYSIS_SECONDS = 0.02
MOST_ANALYSIS_SHARE = 0.02
POPULATIONS = 9
# The driver's granules of 2 MiB leave no room for eighteen windows in less.
LEAST_MAPPED_BUDGET = 256 * MIB


def _against_declared(setting: Setting, problem: Problem, steps: int) -> Row:
    """The two kernels take turns on the same arrays. The undeclared one is not given its range."""
    works: dict[bool, list[dict[str, float]]] = {True: [], False: []}
    with (
        in_core(setting, problem) as plain,
        open_context(setting.device, setting.budget) as context,
    ):
        run = LibraryRun(setting, problem, context)
        run.fill_arrays()
        # A first turn, which pins the scratch arrays, is not counted.
        for turn, is_declared in enumerate([False, *[True, False] * ROUNDS]):
            run.load_kernels(is_declared)
            count = steps if turn else 2
            launches = run.launches(count, gives_range=is_declared)
            with metered(context) as work:
                context.run(launches)
                run.fetch_fields()
            plain.advance(count)
            if turn:
                works[is_declared].append(work)
        run.check(plain)
    declared, inferred = (min(works[each], key=lambda w: w["seconds"]) for each in (True, False))
    updates = problem.cells * steps
    detail = f"{steps} steps; {traffic(inferred)}; declared: {traffic(declared)}"
    name, against = f"undeclared {problem.name}", ("declared", updates / declared["seconds"])
    return compare_rates(name, updates / inferred["seconds"], against, 0.98, detail, unit="Gcell/s")


def undeclared(setting: Setting) -> Iterator[Row]:
    """Both stencils and the FDTD with their declarations deleted, against the declared ones."""
    for make in (problems.heat, problems.cube, problems.fdtd):
        yield _against_declared(setting, make(10 * setting.budget), setting.steps(64))


def _cavity(nbytes: int) -> Problem:
    box = problems.heat(nbytes // POPULATIONS)
    w, h = box.global_size
    size = {"w": np.int32(w), "h": np.int32(h)}
    calls: list[problems.Call] = [("cavity", {"in": a, "out": b, **size}) for a, b in ("ab", "ba")]
    return dataclasses.replace(
        box,
        name="undeclared D2Q9 lattice Boltzmann",
        stem=KERNELS / "cavity",
        step=lambda t: [calls[t % 2]],
        words_a_cell=POPULATIONS,
        is_declared=False,
    )


def layers(setting: Setting) -> Iterator[Row]:
    """An undeclared structure of arrays on five times the budget, against in-core speed."""
    if not setting.device.startswith("cuda") or setting.budget < LEAST_MAPPED_BUDGET:
        raise UnavailableError("mapped windows need a CUDA device, and a --scale of 0.125 or more")
    work = against_in_core(setting, _cavity, setting.budget, setting.steps(256), times=5)
    yield speed_row(work, 0.70)


def _resolve(kernel: Kernel, run: LibraryRun, arguments: dict[str, object]) -> None:
    """Takes a launch up to the point at which it would be recorded."""
    values = {k: run.arrays[v] if isinstance(v, str) else v for k, v in arguments.items()}
    c_api.call("spw_least_budget", c_api.bind(kernel, **values), None, False, byref(c_uint64()))


def _analysis_seconds(
    setting: Setting, context: Context, run: LibraryRun, problem: Problem, name: str, steps: int
) -> float:
    """The library counts its analysis as planning, and nothing else is planned here."""
    path = setting.source(problem.stem)
    with metered(context) as work:
        kernel = context.kernel(path, name, source=problems.without_declarations(path.read_text()))
        for step in range(steps):
            _resolve(kernel, run, dict(dict(problem.step(step))[name]))
    require(work["passes"] == 0, "a pass was counted as analysis")
    return float(work["planning_seconds"])


def _typical(setting: Setting) -> Row:
    seconds = {}
    with open_context(setting.device) as context:
        for make in (problems.light_map, problems.heat, problems.cube, problems.fdtd):
            problem = make(setting.scaled(64 * MIB))
            run = LibraryRun(setting, problem, context)
            run.fill_arrays()
            for name in problem.kernels:
                seconds[name] = _analysis_seconds(setting, context, run, problem, name, 1)
    longest, median = max(seconds.values()), statistics.median(seconds.values())
    return Row(
        "analysis of one kernel, the longest",
        measured=f"{longest * 1e3:.2f} ms",
        target=f"< {MOST_ANALYSIS_SECONDS * 1e3:.0f} ms",
        verdict=verdict(longest < MOST_ANALYSIS_SECONDS),
        detail=f"the median of {len(seconds)} kernels is {median * 1e3:.2f} ms",
        figures=seconds,
    )


def _stepped(setting: Setting) -> Row:
    budget, steps = max(setting.scaled(32 * MIB), MIB // 8), setting.steps(10_000)
    problem = problems.driven_heat(10 * budget)
    with in_core(setting, problem) as plain, open_context(setting.device, budget) as context:
        run = LibraryRun(setting, problem, context)
        run.fill_arrays()
        analysing = _analysis_seconds(setting, context, run, problem, "driven", steps)
        launches = run.launches(steps, gives_range=False)
        seconds = timed(lambda: run.advance(launches))
        plain.advance(steps)
        run.check(plain)
    return share_of_run(f"analysis in {steps:,} steps", analysing, seconds, MOST_ANALYSIS_SHARE)


def analysis(setting: Setting) -> Iterator[Row]:
    """The time of the analysis: for a kernel, and for a run that passes the number of its step."""
    yield _typical(setting)
    yield _stepped(setting)
