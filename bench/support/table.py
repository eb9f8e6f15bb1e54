"""The rows of the results table, and the phrases that they share."""

import dataclasses
import textwrap
from collections.abc import Callable
from typing import Any

HEADER = (
    "| Benchmark | Device | Spillway | Against | Result | Target | Verdict | Detail |\n"
    "|---|---|---|---|---|---|---|---|"
)
MET, MISSED, FAILED, SKIPPED = "met", "MISSED", "FAILED", "skipped"
NOT_COUNTED = "not counted"
MOST_DETAIL_CHARACTERS = 260
MOST_FOR_CHECK = 0.05

# What a figure is compared with: a label, and its figure.
Against = tuple[str, float]
Show = Callable[[float], str]


@dataclasses.dataclass
class Row:
    """Without a target, a row only informs. `figures` hold the raw numbers, for the JSON."""

    name: str
    measured: str = ""
    against: str = ""
    result: str = ""
    target: str = ""
    verdict: str = ""
    detail: str = ""
    figures: dict[str, Any] = dataclasses.field(default_factory=dict)
    device: str = ""

    def markdown(self) -> str:
        cells = (self.name, self.device, self.measured, self.against, self.result, self.target)
        detail = textwrap.shorten(self.detail.replace("|", "/"), MOST_DETAIL_CHARACTERS)
        return f"| {' | '.join((*cells, self.verdict, detail))} |"


def verdict(met: bool) -> str:
    return MET if met else MISSED


def mib(nbytes: float) -> str:
    return f"{nbytes / 2**20:,.1f} MiB"


def duration(seconds: float) -> str:
    return f"{seconds:.3f} s"


def traffic(work: dict[str, Any]) -> str:
    """Sums up a report's counters."""
    passes = f"{work['passes']} passes, " if "passes" in work else ""
    up, down = work["bytes_to_device"] / 2**30, work["bytes_from_device"] / 2**30
    return f"{passes}{work['tiles']} tiles, {up:.2f} GiB up, {down:.2f} down"


def compare_rates(
    name: str,
    rate: float,
    against: Against | None,
    least: float | None,
    detail: str = "",
    figures: dict[str, Any] | None = None,
    unit: str = "GB/s",
) -> Row:
    """Rates are per second; `least` is the lowest ratio that meets the target. Where the peer is
    absent, `against` is None and the row counts as skipped."""
    measured, figures = f"{rate / 1e9:.1f} {unit}", {"rate": rate, **(figures or {})}
    if against is None:
        return Row(name, measured, verdict=SKIPPED, detail=detail, figures=figures)
    label, other_rate = against
    ratio = rate / other_rate
    style = "{:.1%}" if least is not None and least <= 1 else "{:.2f}x"
    return Row(
        name,
        measured,
        against=f"{label} {other_rate / 1e9:.1f} {unit}",
        result=style.format(ratio),
        target="" if least is None else ">= " + style.format(least),
        verdict="" if least is None else verdict(ratio >= least),
        detail=detail,
        figures={"against_rate": other_rate, "ratio": ratio, **figures},
    )


def with_first_run(row: Row, seconds: float, first_seconds: float, counting: str) -> Row:
    """Adds the ratio of a first run to a row whose own figure is from a run of `seconds` that
    found its data pinned or its kernels compiled."""
    ratio = row.figures["ratio"] * seconds / first_seconds
    row.figures.update(first_ratio=ratio, first_seconds=first_seconds)
    row.result += f"; first run {ratio:.1%}"
    row.detail = f"{seconds:.3f} s; the first run, {counting}, {first_seconds:.3f} s; {row.detail}"
    return row


def compare_growth(
    name: str, show: Show, large: float, against: Against, factor: float, slack: float
) -> Row:
    """A job's time or memory against that of a job that is `factor` times smaller."""
    label, usual = against
    ratio = large / usual
    return Row(
        name,
        measured=show(large),
        against=f"{label} {show(usual)}",
        result=f"{ratio:.1f}x",
        target=f"<= {factor:.0f}x" + (f", {slack - 1:.0%} for noise" if slack > 1 else ""),
        verdict=verdict(ratio <= factor * slack),
        figures={"usual": usual, "large": large, "ratio": ratio},
    )


def share_of_run(name: str, seconds: float, run_seconds: float, most: float) -> Row:
    share = seconds / run_seconds
    return Row(
        name,
        measured=f"{seconds * 1e3:.1f} ms",
        against=f"run {run_seconds:.2f} s",
        result=f"{share:.2%}",
        target=f"< {most:.0%}",
        verdict=verdict(share < most),
        figures={"ratio": share},
    )


def check_row(name: str, seconds: float, run_seconds: float) -> Row:
    """`seconds` covers the analysis and each kernel's first call, which proves or samples."""
    return share_of_run(f"{name}: checking the declaration", seconds, run_seconds, MOST_FOR_CHECK)


def survived(name: str, measured: str, free: int, detail: str, figures: dict[str, Any]) -> Row:
    """A run on a crowded card, whose only target is the right result that has been checked."""
    return Row(name, measured, f"{mib(free)} free", "right", "right", MET, detail, figures)
