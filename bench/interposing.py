"""What `spillway exec` costs a program that fits, and what it does for one that does not."""

import contextlib
import dataclasses
import json
import statistics
import subprocess
from collections.abc import Iterator
from typing import Any

from bench.memory import LEFT_FREE_BYTES, crowded_card
from bench.support.driving import run_program
from bench.support.measure import pinned_rates
from bench.support.setting import GIB, MIB, Setting, UnavailableError, require
from bench.support.table import MET, SKIPPED, Row, compare_rates, mib, verdict
from tests.support.paths import BUILD, COMMAND

CLIENT = BUILD / "bin" / "bench_client"
OUT_OF_MEMORY = "OpenCL error -4"
MOST_LOSS = 0.02
MOST_EXTRA_SECONDS = 1e-6
LEAST_SHARE_OF_BUS = 0.85
OVERSUBSCRIPTION = 2.5
SWAP_ROUNDS = 6
PAIRS = 2


@dataclasses.dataclass(frozen=True)
class Outcome:
    """A run of the client, which checks its own results. `times` is the JSON that it printed, and
    `report` is that of `spillway exec`, if one was asked for."""

    times: dict[str, Any]
    messages: str
    seconds: float
    report: dict[str, Any] = dataclasses.field(default_factory=dict)


def _client(setting: Setting, *words: object) -> list[str]:
    back_end, _, index = setting.device.partition(":")
    if back_end != "opencl":
        raise UnavailableError("exec covers only OpenCL")
    if not CLIENT.exists():
        raise UnavailableError(f"{CLIENT.name} was not built")
    return [str(CLIENT), index, *map(str, words)]


def _run(words: list[str]) -> Outcome:
    done, seconds = run_program(words)
    return Outcome(json.loads(done.stdout), done.stderr, seconds)


def _run_under_exec(setting: Setting, words: list[str], *options: str) -> Outcome:
    path = setting.folder / "exec.json"
    outcome = _run([str(COMMAND), "exec", "--report", str(path), *options, "--", *words])
    report = json.loads(path.read_text())
    require(report["peak_requested_bytes"] > 0, "the layer saw no buffer")
    return dataclasses.replace(outcome, report=report)


def fits(setting: Setting) -> Iterator[Row]:
    """A program that fits, bare and under exec."""
    words = _client(setting, "cycle", 2, setting.scaled(256 * MIB), setting.steps(2000))
    pairs = [(_run(words), _run_under_exec(setting, words)) for _ in range(PAIRS)]
    require(all(under.report["spilled_bytes"] == 0 for _, under in pairs), "it did not fit")
    bare, layered = (min(p[side].times["work_seconds"] for p in pairs) for side in (0, 1))
    whole_bare, whole_layered = (min(p[side].seconds for p in pairs) for side in (0, 1))
    loss = layered / bare - 1
    yield Row(
        "exec: a program that fits",
        measured=f"{layered:.3f} s",
        against=f"bare {bare:.3f} s",
        result=f"{loss:+.2%}",
        target=f"< {MOST_LOSS:.0%}",
        verdict=verdict(loss < MOST_LOSS),
        detail=f"from the first buffer to the last launch, best of {PAIRS}; with start-up, "
        f"checking and the report {whole_layered:.2f} s against {whole_bare:.2f} s",
        figures={"loss": loss, "whole_seconds": whole_layered, "whole_bare_seconds": whole_bare},
    )


def calls(setting: Setting) -> Iterator[Row]:
    """The time that exec adds to a small launch, with few and with many buffers alive."""
    for buffers in (10, 100_000):
        words = _client(setting, "calls", buffers, 200, setting.steps(200))
        outcome = _run([str(COMMAND), "exec", "--", *words])
        require(f" {buffers} allocations" in outcome.messages, "the layer missed buffers")
        layered, direct = outcome.times["layered_seconds"], outcome.times["direct_seconds"]
        extra = statistics.median(a - b for a, b in zip(layered, direct, strict=True))
        yield Row(
            f"exec: a launch, {buffers:,} buffers",
            measured=f"{statistics.median(layered) * 1e6:.2f} us",
            against=f"driver {statistics.median(direct) * 1e6:.2f} us",
            result=f"{extra * 1e6:+.2f} us",
            target=f"< {MOST_EXTRA_SECONDS * 1e6:.0f} us",
            verdict=verdict(extra < MOST_EXTRA_SECONDS),
            detail="setting two arguments and queueing; the median difference of paired batches",
            figures={"extra_seconds": extra},
        )


def _swap_row(outcome: Outcome, buffer_bytes: int, bus_rate: float) -> Row:
    """A swap restores one buffer and spills another. The report gives the number of swaps, and the
    launches that had to wait for one are taken to be the slowest ones."""
    swap_count = outcome.report["restored_bytes"] // buffer_bytes
    launches = sorted(outcome.times["launch_seconds"], reverse=True)
    require(swap_count > 0, "no buffer came back to the device")
    require(outcome.report["spilled_bytes"] >= swap_count * buffer_bytes, "swaps went one way")
    rate = 2 * buffer_bytes / statistics.median(launches[:swap_count])
    moved = outcome.report["spilled_bytes"] + outcome.report["restored_bytes"]
    overall = moved / outcome.times["work_seconds"]
    detail = (
        f"the median of {swap_count} swaps in {len(launches)} launches, out and in, with the "
        f"kernel; {overall / 1e9:.1f} GB/s over the whole run, which pins the host's copies"
    )
    figures = {"swaps": swap_count, "overall_rate": overall}
    against = ("pinned copy", bus_rate)
    return compare_rates("exec: swaps", rate, against, LEAST_SHARE_OF_BUS, detail, figures)


def _survival_row(outcome: Outcome, bare: subprocess.CompletedProcess[str], free: int) -> Row:
    require(OUT_OF_MEMORY in bare.stderr, f"bare, it did not run out of memory: {bare.stderr}")
    (device,) = outcome.report["devices"]
    used = device["system_used"]
    whole_card = f"{mib(used['bytes'])} ({used['basis']})" if used["bytes"] else "unknown"
    return Row(
        "exec: crowded card",
        measured=f"{mib(device['peak_requested_bytes'])} asked for",
        against=f"{mib(free)} free",
        result="right; bare it dies with -4",
        target="right",
        verdict=MET,
        detail=f"{mib(device['peak_device_bytes'])} on the device at most; the whole card: "
        f"{whole_card}; {outcome.seconds:.1f} s",
        figures={key: value for key, value in device.items() if key != "timeline"},
    )


def swaps(setting: Setting) -> Iterator[Row]:
    """Under exec, a program with 2.5 times the memory that another process leaves free."""
    buffer_bytes = setting.scaled(GIB // 2)
    count = round(OVERSUBSCRIPTION * LEFT_FREE_BYTES / (GIB // 2))
    words = _client(setting, "cycle", count, buffer_bytes, SWAP_ROUNDS)
    bus_rate, card = pinned_rates(setting).one_way, None
    with contextlib.suppress(UnavailableError):
        card = setting.cuda_index() if setting.scale >= 1 else None
    if card is None:
        budget = round(count * buffer_bytes / OVERSUBSCRIPTION)
        outcome = _run_under_exec(setting, words, "--memory", str(budget))
        detail = "it takes CUDA and the full scale to fill the card; the swaps have a budget"
        yield Row("exec: crowded card", verdict=SKIPPED, detail=detail)
    else:
        with crowded_card(card) as free:
            bare, _ = run_program(words, status=None)
            outcome = _run_under_exec(setting, words)
        yield _survival_row(outcome, bare, free)
    yield _swap_row(outcome, buffer_bytes, bus_rate)
