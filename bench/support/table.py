"""The rows of the results table, and the phrases that they share."""

import dataclasses
import textwrap
from typing import Any

HEADER = (
    "| Benchmark | Device | Spillway | Against | Result | Target | Verdict | Detail |\n"
    "|---|---|---|---|---|---|---|---|"
)
MET, MISSED, FAILED, SKIPPED = "met", "MISSED", "FAILED", "skipped"
NOT_COUNTED = "not counted"
MOST_DETAIL_CHARACTERS = 260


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


def traffic(work: dict[str, Any]) -> str:
    """Sums up a report's counters."""
    passes = f"{work['passes']} passes, " if "passes" in work else ""
    up, down = work["bytes_to_device"] / 2**30, work["bytes_from_device"] / 2**30
    return f"{passes}{work['tiles']} tiles, {up:.2f} GiB up, {down:.2f} down"


def dimensions(size: tuple[int, ...]) -> str:
    return "x".join(map(str, size))


def each_rate(nbytes: int, runs: list[dict[str, Any]]) -> str:
    return "/".join(f"{nbytes / work['seconds'] / 1e9:.1f}" for work in runs)


def without_peer(name: str, rate: float, detail: str, figures: dict[str, Any]) -> Row:
    """A rate that has no verdict, because the peer to compare it with is absent."""
    return Row(name, f"{rate / 1e9:.1f} GB/s", verdict=SKIPPED, detail=detail, figures=figures)


def compare_rates(
    name: str,
    rate: float,
    against: tuple[str, float],
    least: float | None,
    detail: str = "",
    figures: dict[str, Any] | None = None,
    unit: str = "GB/s",
) -> Row:
    """Rates are per second; `least` is the lowest ratio that meets the target."""
    label, other_rate = against
    ratio = rate / other_rate
    style = "{:.1%}" if least is not None and least <= 1 else "{:.2f}x"
    return Row(
        name,
        measured=f"{rate / 1e9:.1f} {unit}",
        against=f"{label} {other_rate / 1e9:.1f}",
        result=style.format(ratio),
        target="" if least is None else ">= " + style.format(least),
        verdict="" if least is None else verdict(ratio >= least),
        detail=detail,
        figures={"rate": rate, "against_rate": other_rate, "ratio": ratio, **(figures or {})},
    )
