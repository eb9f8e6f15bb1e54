"""Chains of launches: against plain launches with all data on the card, and Python against C."""

import contextlib
import functools
import time
from collections.abc import Callable, Iterator
from typing import TypeVar

import numpy as np

from bench.support import data, problems
from bench.support.bus import measure_ceiling
from bench.support.driving import Work, metered, open_context, spillway_run
from bench.support.measure import best_time, resident_bytes, sampled, timed
from bench.support.problems import LibraryRun, PlainRun, Problem, in_core
from bench.support.setting import GIB, MIB, Setting, require
from bench.support.table import (
    Row,
    check_row,
    compare_growth,
    compare_rates,
    duration,
    mib,
    share_of_run,
    traffic,
    with_first_run,
)
from spillway import Context, Grid
from tests.support import c_api

T = TypeVar("T")

MOST_PLANNING = 0.02
WARM_UP_BYTES = 1 << 18
WARM_UP_CELLS = 1 << 16
RECORDED_PERIOD = 4
# Two timings of linear work differ by this much from noise alone.
TIMING_SLACK = 1.1
# Resident sizes move by about this much whatever is recorded.
MEMORY_NOISE = MIB
UNIT = "Gcell/s"


def _dimensions(size: tuple[int, ...]) -> str:
    return "x".join(map(str, size))


def against_in_core(
    setting: Setting, make: Callable[[int], Problem], budget: int, steps: int, times: int = 10
) -> Work:
    """Runs a problem of `times` the budget both ways. The library's time runs from the first launch
    until the host holds the results."""
    problem = make(times * budget)
    with in_core(setting, problem) as reference, open_context(setting.device, budget) as context:
        plain_seconds = timed(lambda: reference.advance(steps))
        # Drivers finish compiling at the first launch, so a tiny problem goes first.
        tiny = LibraryRun(setting, make(min(WARM_UP_BYTES, budget)), context)
        tiny.fill_arrays()
        tiny.advance(tiny.launches(2))
        while tiny.arrays:
            c_api.destroy(tiny.arrays.popitem()[1])
        with metered(context) as loading:
            run = LibraryRun(setting, problem, context)
        pinning_seconds, launches = run.fill_arrays(), run.launches(steps)
        first = len(problem.kernels)
        with sampled(resident_bytes) as resident, metered(context) as work:
            check_seconds = timed(lambda: context.run(launches[:first]))
            context.run(launches[first:])
            run.download_fields()
        run.check(reference)
    require(work["peak_device_bytes"] <= budget, "the run used more than its budget")
    return {
        **work,
        "name": problem.name,
        "size": problem.global_size,
        "steps": steps,
        "updates": problem.cells * steps,
        "plain_seconds": plain_seconds,
        "pinning_seconds": pinning_seconds,
        "check_seconds": loading["planning_seconds"] + check_seconds,
        "resident_growth_bytes": resident.growth,
    }


def speed_row(work: Work, least: float, remark: str = "") -> Row:
    detail = f"{_dimensions(work['size'])}, {work['steps']} steps; {traffic(work)}{remark}"
    against = "in-core", work["updates"] / work["plain_seconds"]
    rate = work["updates"] / work["seconds"]
    row = compare_rates(work["name"], rate, against, least, detail, work, UNIT)
    first = work["pinning_seconds"] + work["seconds"]
    return with_first_run(row, work["seconds"], first, "with pinning")


def _bus_remark(setting: Setting) -> str:
    """A shared host's bus changes from minute to minute, so it is measured anew."""
    return f"; the bus carries {measure_ceiling(setting, both_ways=True) / 1e9:.1f} GB/s each way"


def _simulate(
    setting: Setting, make: Callable[[int], Problem], steps: int, least: float
) -> Iterator[Row]:
    work = against_in_core(setting, make, setting.budget, setting.steps(steps))
    name, seconds, planning = work["name"], work["seconds"], work["planning_seconds"]
    yield speed_row(work, least)
    yield share_of_run(f"{name}: planning", planning, seconds, MOST_PLANNING)
    yield check_row(name, work["check_seconds"], seconds)


def heat(setting: Setting) -> Iterator[Row]:
    """A 2-D 5-point stencil on ten times the budget, against in-core speed."""
    return _simulate(setting, problems.heat, 256, 1.0 if setting.is_cuda else 0.97)


def cube(setting: Setting) -> Iterator[Row]:
    """A 3-D 7-point stencil on ten times the budget, against in-core speed."""
    return _simulate(setting, problems.cube, 128, 0.75)


def fdtd(setting: Setting) -> Iterator[Row]:
    """Three kernels a step, in place, on ten times the budget, against in-core speed."""
    return _simulate(setting, problems.fdtd, 128, 0.75)


def lattice(setting: Setting) -> Iterator[Row]:
    """A periodic D3Q19 lattice Boltzmann run on five times the budget, against in-core speed."""
    work = against_in_core(setting, problems.lattice, setting.budget, setting.steps(256), times=5)
    yield speed_row(work, 0.5)
    yield check_row(work["name"], work["check_seconds"], work["seconds"])


def wave(setting: Setting) -> Iterator[Row]:
    """An 8th-order wave on ten times the budget, alone and with a source and receivers."""
    steps = setting.steps(64)
    alone, surveyed = (
        against_in_core(setting, make, setting.budget, steps)
        for make in (problems.wave, functools.partial(problems.survey, steps=steps))
    )
    yield speed_row(alone, 0.8, _bus_remark(setting))
    rate, against = (work["updates"] / work["seconds"] for work in (surveyed, alone))
    detail = (
        f"{surveyed['plain_seconds'] / surveyed['seconds']:.1%} of in-core; {traffic(surveyed)}"
    )
    yield compare_rates(surveyed["name"], rate, ("alone", against), 0.95, detail, surveyed, UNIT)


def _watch_maximum(
    setting: Setting, problem: Problem, reference: PlainRun, period: int, expected: list[float]
) -> Work:
    """`expected` has the maximum after every RECORDED_PERIOD steps."""
    rounds = len(expected) * RECORDED_PERIOD // period
    with open_context(setting.device, setting.budget) as context:
        run = LibraryRun(setting, problem, context)
        pinning_seconds = run.fill_arrays()
        launches, grid = run.launches(period), run.arrays["a"]
        # The reduction's kernels are compiled before the clock starts.
        context.reduce("max", "x", x=context.zeros(WARM_UP_CELLS, np.float32))
        with metered(context) as work:
            found = []
            for _ in range(rounds):
                context.run(launches)
                most = context.record_reduce("max", "x", x=grid)
                found.append(most if period == RECORDED_PERIOD else most.item())
            run.download_fields()
            maxima = [float(each) for each in found]
        run.check(reference)
    each = period // RECORDED_PERIOD
    require(maxima == expected[each - 1 :: each], "a maximum differs from the reference")
    return {**work, "pinning_seconds": pinning_seconds}


def maximum(setting: Setting) -> Iterator[Row]:
    """The 2-D stencil while the host reads a maximum every 64 or 16 steps, or records one every 4.
    The in-core time is that of the steps alone."""
    problem, steps = problems.heat(10 * setting.budget), 256 if setting.scale >= 1 else 64
    with in_core(setting, problem) as reference:
        plain_seconds, expected = 0.0, []
        for _ in range(steps // RECORDED_PERIOD):
            plain_seconds += timed(lambda: reference.advance(RECORDED_PERIOD))
            expected.append(reference.maximum("a"))
        remark = _bus_remark(setting)
        for period, least in ((64, 0.85), (16, 0.5), (RECORDED_PERIOD, 0.8)):
            work = _watch_maximum(setting, problem, reference, period, expected)
            how = "recorded" if period == RECORDED_PERIOD else "read"
            work.update(
                name=f"2-D stencil, a maximum {how} every {period} steps",
                size=problem.global_size,
                steps=steps,
                updates=problem.cells * steps,
                plain_seconds=plain_seconds,
            )
            yield speed_row(work, least, remark)


def long_chain(setting: Setting) -> Iterator[Row]:
    """Time and memory for 10,000 recorded steps against 1,000."""
    budget = max(setting.scaled(32 * MIB), MIB // 8)
    few, many = (
        against_in_core(setting, problems.heat, budget, setting.steps(steps))
        for steps in (1_000, 10_000)
    )
    name, label = (f"{work['steps']:,} steps" for work in (many, few))
    factor, against = many["steps"] / few["steps"], (label, few["seconds"])
    row = compare_growth(f"{name}: time", duration, many["seconds"], against, factor, TIMING_SLACK)
    planning = f"planning {many['planning_seconds']:.3f} s against {few['planning_seconds']:.3f}"
    row.detail = f"{traffic(many)}; {planning}; budget {mib(budget)}"
    row.figures.update(few=few, many=many)
    yield row
    against = label, max(few["resident_growth_bytes"], MEMORY_NOISE)
    row = compare_growth(f"{name}: memory", mib, many["resident_growth_bytes"], against, factor, 1)
    row.detail = f"growth of the resident size; the divisor is at least {mib(MEMORY_NOISE)}"
    yield row


def _resident_times(advance: Callable[[T], None], loop: T, pair: T) -> tuple[float, float, float]:
    """Seconds for the first long loop, for the best, and for two launches, each waited for."""
    advance(pair)
    first = timed(lambda: advance(loop))
    return first, best_time(lambda: advance(loop)), best_time(lambda: advance(pair))


def _fits(setting: Setting, problem: Problem, steps: int, least: float) -> Row:
    with in_core(setting, problem) as reference, open_context(setting.device) as context:
        _, plain_seconds, plain_pair = _resident_times(reference.advance, steps, 2)
        run = LibraryRun(setting, problem, context)
        run.fill_arrays()
        launches = run.launches(steps), run.launches(2)
        with metered(context) as work:
            first, seconds, pair = _resident_times(run.advance, *launches)
        run.check(reference)
    updates = problem.cells * steps
    detail = (
        f"{mib(problem.nbytes)} resident, {steps} launches; "
        f"only two launches: {plain_pair / pair:.1%}; in all {traffic(work)}"
    )
    figures = {**work, "pair_seconds": pair, "plain_pair_seconds": plain_pair}
    name, against = f"fits: {problem.name}", ("plain", updates / plain_seconds)
    row = compare_rates(name, updates / seconds, against, least, detail, figures, UNIT)
    return with_first_run(row, seconds, first, "which times the cache tiles")


def fits(setting: Setting) -> Iterator[Row]:
    """Data that fits the device, with no budget, against plain launches."""
    targets = (problems.light_map, 0.95), (problems.heat, 1.12 if setting.is_cuda else 1.0)
    for make, least in (*targets, (problems.cube, 0.95)):
        yield _fits(setting, make(setting.scaled(2 * GIB)), setting.steps(64), least)


def python(setting: Setting) -> Iterator[Row]:
    """The heat loop in Python, on a file and on NumPy arrays, against the loop in C."""
    budget, steps = max(setting.scaled(GIB // 2), MIB), setting.steps(768)
    problem = problems.heat(6 * budget)
    source, (w, h) = setting.source(problem.stem), problem.global_size
    grid = Grid(problem.global_size, problem.local_size)
    values = data.randomize(np.empty(h * w, np.uint32)).view(np.float32).reshape(h, w)
    first, final = setting.folder / "grid.npy", setting.folder / "final.npy"
    # Every loop is timed from its first launch until the host holds the result.
    seconds = {}
    with contextlib.ExitStack() as files:
        for path in (first, final):
            files.callback(path.unlink, missing_ok=True)
        np.save(first, values)
        words = source, f"in={first}", f"w={w}", f"h={h}", "-o", f"out={final}"
        loop = "--steps", steps, "--swap", "in,out", "--local", f"{problems.ROW_GROUP},1"
        in_c = spillway_run(setting, budget, *words, *loop)["seconds"]
        expected = data.as_words(np.load(final, mmap_mode="r"))
        # This loop makes one call a step, on the arrays that the command would use.
        with Context(setting.device, memory=budget) as context:
            kernel = context.kernel(source)
            a, b = context.load(first), context.zeros(values.shape, np.float32)
            start = time.perf_counter()
            for _ in range(steps):
                kernel(grid, in_=a, out=b, w=w, h=h)
                a, b = b, a
            del b
            result = a.view()
            seconds["a call a step"] = time.perf_counter() - start
            data.check_equal(result, expected)
            del result
        # This loop overwrites the starting grid, and downloads both grids.
        with Context(setting.device, memory=budget) as context:
            kernel, grids = context.kernel(source), (values, np.empty_like(values))
            pair = [kernel.bind(grid, in_=x, out=y, w=w, h=h) for x, y in (grids, grids[::-1])]
            seconds["run on ndarrays"] = timed(lambda: context.run(pair * (steps // 2)))
        data.check_equal(values, expected)
    updates = problem.cells * steps
    size = f"{_dimensions(problem.global_size)}, {steps} steps, six times the budget"
    for name, taken in seconds.items():
        detail, against = f"{size}; {taken:.2f} s against {in_c:.2f}", ("C", updates / in_c)
        yield compare_rates(f"python: {name}", updates / taken, against, 0.9, detail, unit=UNIT)
