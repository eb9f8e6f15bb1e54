"""Chains of launches against the same kernels launched plainly, with all their data on the card."""

from collections.abc import Callable, Iterator
from typing import Any

from bench import problems
from bench.meters import best_time, metered, resident_bytes, sampled, timed
from bench.problems import Problem
from bench.rows import Row, compare_rates, mib, traffic, verdict
from bench.runs import LibraryRun, PlainRun, in_core
from bench.setting import GIB, MIB, Setting, require
from tests.support.library import Context

MOST_PLANNING = 0.02
WARM_UP_BYTES = 1 << 18
# Two timings of linear work differ by this much from noise alone.
TIMING_SLACK = 1.1
# Resident sizes move by about this much whatever is recorded.
MEMORY_NOISE = MIB


def against_in_core(
    setting: Setting, make: Callable[[int], Problem], budget: int, steps: int, times: int = 10
) -> dict[str, Any]:
    """Times a multiple of the budget from the first launch until the host holds the results."""
    problem = make(times * budget)
    with in_core(setting, problem) as reference, Context(setting.device, budget) as context:
        plain_seconds = timed(lambda: reference.advance(steps))
        tiny = LibraryRun(setting, make(min(WARM_UP_BYTES, budget)), context)
        tiny.advance(2)
        tiny.destroy_arrays()
        run = LibraryRun(setting, problem, context)
        with sampled(resident_bytes) as resident, metered(context) as work:
            run.record(steps)
            run.fetch()
        run.check(reference)
    require(work["peak_device_bytes"] <= budget, "the run used more than its budget")
    return {
        **work,
        "name": problem.name,
        "size": problem.global_size,
        "steps": steps,
        "updates": problem.cells * steps,
        "plain_seconds": plain_seconds,
        "pinning_seconds": run.pinning_seconds,
        "resident_growth_bytes": resident.growth,
    }


def _simulate(
    setting: Setting, make: Callable[[int], Problem], steps: int, least: float
) -> Iterator[Row]:
    work = against_in_core(setting, make, setting.budget, setting.steps(steps))
    name, seconds, planning = work["name"], work["seconds"], work["planning_seconds"]
    detail = (
        f"{'x'.join(map(str, work['size']))}, {work['steps']} steps; {traffic(work)}; "
        f"pinned beforehand in {work['pinning_seconds']:.2f} s"
    )
    against = "in-core", work["updates"] / work["plain_seconds"]
    yield compare_rates(name, work["updates"] / seconds, against, least, detail, work, "Gcell/s")
    share = planning / seconds
    yield Row(
        f"{name}: planning",
        measured=f"{planning * 1e3:.1f} ms",
        against=f"run {seconds:.2f} s",
        result=f"{share:.2%}",
        target=f"< {MOST_PLANNING:.0%}",
        verdict=verdict(share < MOST_PLANNING),
        figures={"ratio": share},
    )


def heat(setting: Setting) -> Iterator[Row]:
    """A 2-D 5-point stencil on ten times the budget, against in-core speed."""
    return _simulate(setting, problems.heat, 256, 0.90)


def cube(setting: Setting) -> Iterator[Row]:
    """A 3-D 7-point stencil on ten times the budget, against in-core speed."""
    return _simulate(setting, problems.cube, 128, 0.75)


def fdtd(setting: Setting) -> Iterator[Row]:
    """Three kernels a step, in place, on ten times the budget, against in-core speed."""
    return _simulate(setting, problems.fdtd, 128, 0.75)


def long_chain(setting: Setting) -> Iterator[Row]:
    """Time and memory for 10,000 recorded steps against 1,000."""
    budget = max(setting.scaled(32 * MIB), MIB // 8)
    few, many = (
        against_in_core(setting, problems.heat, budget, setting.steps(steps))
        for steps in (1_000, 10_000)
    )
    name, factor = f"{many['steps']:,} steps", many["steps"] / few["steps"]
    ratio = many["seconds"] / few["seconds"]
    yield Row(
        f"{name}: time",
        measured=f"{many['seconds']:.2f} s",
        against=f"{few['steps']:,} steps {few['seconds']:.2f} s",
        result=f"{ratio:.1f}x",
        target=f"<= {factor:.0f}x, {TIMING_SLACK - 1:.0%} for noise",
        verdict=verdict(ratio <= factor * TIMING_SLACK),
        detail=f"{traffic(many)}; planning {many['planning_seconds']:.3f} s against "
        f"{few['planning_seconds']:.3f}; budget {mib(budget)}",
        figures={"ratio": ratio, "few": few, "many": many},
    )
    ratio = many["resident_growth_bytes"] / max(few["resident_growth_bytes"], MEMORY_NOISE)
    yield Row(
        f"{name}: memory",
        measured=f"+{mib(many['resident_growth_bytes'])}",
        against=f"{few['steps']:,} steps +{mib(few['resident_growth_bytes'])}",
        result=f"{ratio:.1f}x",
        target=f"<= {factor:.0f}x",
        verdict=verdict(ratio <= factor),
        detail=f"growth of the resident size; the divisor is at least {mib(MEMORY_NOISE)}",
        figures={"ratio": ratio},
    )


def _resident_times(run: PlainRun | LibraryRun, steps: int) -> tuple[float, float]:
    """Seconds for a long loop and for two launches, each waited for."""
    run.advance(2)
    return best_time(lambda: run.advance(steps)), best_time(lambda: run.advance(2))


def _fits(setting: Setting, problem: Problem, steps: int) -> Row:
    with in_core(setting, problem) as reference, Context(setting.device) as context:
        plain_seconds, plain_pair = _resident_times(reference, steps)
        run = LibraryRun(setting, problem, context)
        with metered(context) as work:
            seconds, pair = _resident_times(run, steps)
        run.check(reference)
    updates = problem.cells * steps
    detail = (
        f"{mib(problem.nbytes)} resident, {steps} launches; only two launches: "
        f"{plain_pair / pair:.1%}; in all {traffic(work)}"
    )
    figures = {**work, "pair_seconds": pair, "plain_pair_seconds": plain_pair}
    name, against = f"fits: {problem.name}", ("plain", updates / plain_seconds)
    return compare_rates(name, updates / seconds, against, 0.95, detail, figures, "Gcell/s")


def fits(setting: Setting) -> Iterator[Row]:
    """Data that fits the device, with no budget, against plain launches."""
    for make in (problems.light_map, problems.heat):
        yield _fits(setting, make(setting.scaled(2 * GIB)), setting.steps(64))
