"""Chains of launches against the same kernels launched plainly, with all their data on the card."""

from collections.abc import Callable, Iterator
from typing import TypeVar

from bench.support import problems
from bench.support.driving import Work, metered, open_context
from bench.support.measure import best_time, resident_bytes, sampled, timed
from bench.support.problems import Problem
from bench.support.setting import GIB, MIB, Setting, require
from bench.support.simulation import LibraryRun, in_core
from bench.support.table import Row, compare_rates, dimensions, mib, traffic, verdict

T = TypeVar("T")

MOST_PLANNING = 0.02
WARM_UP_BYTES = 1 << 18
# Two timings of linear work differ by this much from noise alone.
TIMING_SLACK = 1.1
# Resident sizes move by about this much whatever is recorded.
MEMORY_NOISE = MIB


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
        tiny.advance(tiny.launches(2))
        tiny.destroy_arrays()
        run = LibraryRun(setting, problem, context)
        launches = run.launches(steps)
        with sampled(resident_bytes) as resident, metered(context) as work:
            context.run(launches)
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
        "pinning_seconds": run.pinning_seconds,
        "resident_growth_bytes": resident.growth,
    }


def _speed_row(work: Work, least: float, remark: str = "") -> Row:
    detail = f"{dimensions(work['size'])}, {work['steps']} steps; {traffic(work)}{remark}"
    against = "in-core", work["updates"] / work["plain_seconds"]
    rate = work["updates"] / work["seconds"]
    return compare_rates(work["name"], rate, against, least, detail, work, "Gcell/s")


def _simulate(
    setting: Setting, make: Callable[[int], Problem], steps: int, least: float
) -> Iterator[Row]:
    work = against_in_core(setting, make, setting.budget, setting.steps(steps))
    name, seconds, planning = work["name"], work["seconds"], work["planning_seconds"]
    yield _speed_row(work, least, f"; pinned beforehand in {work['pinning_seconds']:.2f} s")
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


def lattice(setting: Setting) -> Iterator[Row]:
    """A periodic D3Q19 lattice Boltzmann run on five times the budget, against in-core speed."""
    work = against_in_core(setting, problems.lattice, setting.budget, setting.steps(256), times=5)
    yield _speed_row(work, 0.5)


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


def _resident_times(advance: Callable[[T], None], loop: T, pair: T) -> tuple[float, float]:
    """Seconds for a long loop and for two launches, each waited for."""
    advance(pair)
    return best_time(lambda: advance(loop)), best_time(lambda: advance(pair))


def _fits(setting: Setting, problem: Problem, steps: int) -> Row:
    with in_core(setting, problem) as reference, open_context(setting.device) as context:
        plain_seconds, plain_pair = _resident_times(reference.advance, steps, 2)
        run = LibraryRun(setting, problem, context)
        launches = run.launches(steps), run.launches(2)
        with metered(context) as work:
            seconds, pair = _resident_times(run.advance, *launches)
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
