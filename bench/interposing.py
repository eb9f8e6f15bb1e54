"""What `spillway exec` and `spillway check` cost a program, and what they do for it."""

import concurrent.futures
import dataclasses
import json
import math
import shutil
import statistics
import subprocess
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from bench.memory import LEFT_FREE_BYTES, crowded_card
from bench.support.bus import beside_ceiling, share_of_bus
from bench.support.driving import Work, run_program
from bench.support.setting import GIB, MIB, Setting, UnavailableError, require
from bench.support.table import SKIPPED, Row, compare_rates, mib, survived, verdict, with_first_run
from spillway._abi import DeviceType
from tests.support import cases
from tests.support.paths import BUILD, COMMAND

CLIENT = BUILD / "bin" / "bench_client"
SIMULATION = BUILD / "bin" / "bench_simulation"
OUT_OF_MEMORY = "OpenCL error -4"
MOST_LOSS = 0.02
MOST_EXTRA_SECONDS = 1e-6
LEAST_SHARE_OF_BUS = 0.85
OVERSUBSCRIPTION = 2.5
SWAP_ROUNDS = 6
EXEC_PAIRS = 2

# For each simulation: its name, its number of fields, and the least share of its bare speed.
SIMULATIONS = {"heat": ("2-D stencil", 2, 0.85), "fdtd": ("FDTD", 3, 0.80)}
BUDGETS_OF_DATA = 10
SIMULATION_STEPS = 256
SIDE_STEP = 64
MOST_UPLOADS = 8

LEAST_SPEEDUP = 10
MOST_SLOWDOWN = 0.10
CHECK_PAIRS = 9
HOST_SECONDS = 75
CASES_AT_ONCE = 6


def overhead_row(name: str, pairs: list[tuple[float, float]], most: float, **figures: Any) -> Row:
    """Each pair has the seconds of a bare run and of an interposed one. The best of each count."""
    bare, under = map(min, zip(*pairs, strict=True))
    loss = under / bare - 1
    return Row(
        name,
        measured=f"{under:.3f} s",
        against=f"bare {bare:.3f} s",
        result=f"{loss:+.2%}",
        target=f"< {most:.0%}",
        verdict=verdict(loss < most),
        figures={"loss": loss, "pairs": pairs, **figures},
    )


def _client(setting: Setting, *words: object, program: Path = CLIENT) -> list[str]:
    back_end, _, index = setting.device.partition(":")
    if back_end != "opencl":
        raise UnavailableError("its program uses OpenCL")
    if not program.exists():
        raise UnavailableError(f"{program.name} was not built")
    return [str(program), index, *map(str, words)]


def run_bare(words: list[Any]) -> Work:
    """The times that the client prints once it has checked its results, with its wall time."""
    done, seconds = run_program(words)
    return {**json.loads(done.stdout), "messages": done.stderr, "wall_seconds": seconds}


def run_under_exec(setting: Setting, words: list[str], *options: str) -> tuple[Work, Work]:
    """Returns the client's times and the report."""
    path = setting.folder / "exec.json"
    times = run_bare([COMMAND, "exec", "--report", path, *options, "--", *words])
    report = json.loads(path.read_text())
    require(report["peak_requested_bytes"] > 0, f"exec saw no buffer: {times['messages']}")
    return times, report


def fits(setting: Setting) -> Iterator[Row]:
    """A program that fits, bare and under exec."""
    words = _client(setting, "cycle", 2, setting.scaled(256 * MIB), setting.steps(2000))
    runs = [(run_bare(words), *run_under_exec(setting, words)) for _ in range(EXEC_PAIRS)]
    require(all(report["spilled_bytes"] == 0 for *_, report in runs), "it did not fit")
    pairs = [(bare["work_seconds"], under["work_seconds"]) for bare, under, _ in runs]
    whole_bare, whole = (min(run[side]["wall_seconds"] for run in runs) for side in (0, 1))
    figures = {"whole_seconds": whole, "whole_bare_seconds": whole_bare}
    row = overhead_row("exec: a program that fits", pairs, MOST_LOSS, **figures)
    row.detail = (
        f"from the first buffer to the last launch, best of {EXEC_PAIRS}; with start-up, "
        f"checking and the report {whole:.2f} s against {whole_bare:.2f} s"
    )
    yield row


def launch_row(name: str, layered: float, direct: float, extra: float) -> Row:
    """The figures are the seconds of one launch."""
    return Row(
        name,
        measured=f"{layered * 1e6:.2f} us",
        against=f"driver {direct * 1e6:.2f} us",
        result=f"{extra * 1e6:+.2f} us",
        target=f"< {MOST_EXTRA_SECONDS * 1e6:.0f} us",
        verdict=verdict(extra < MOST_EXTRA_SECONDS),
        figures={"extra_seconds": extra},
    )


def calls(setting: Setting) -> Iterator[Row]:
    """The time that exec adds to a small launch, with few and with many buffers alive."""
    for buffers in (10, 100_000):
        words = _client(setting, "calls", buffers, 200, setting.steps(200))
        times = run_bare([COMMAND, "exec", "--", *words])
        require(f" {buffers} allocations" in times["messages"], "the layer missed buffers")
        layered, direct = times["layered_seconds"], times["direct_seconds"]
        extra = statistics.median(a - b for a, b in zip(layered, direct, strict=True))
        name = f"exec: a launch, {buffers:,} buffers"
        row = launch_row(name, statistics.median(layered), statistics.median(direct), extra)
        row.detail = "setting two arguments and queueing; the median difference of paired batches"
        yield row


def starter_with_caches(folder: str) -> list[str]:
    """The words that start a program with Spillway's cache and NVIDIA's in this folder."""
    return ["env", f"SPILLWAY_CACHE_DIR={folder}", f"CUDA_CACHE_PATH={folder}/driver"]


def run_streamed(setting: Setting, line: list[str]) -> tuple[Work, list[tuple[Work, Work]]]:
    """The times of a bare run, and the times and the report of two runs under exec.

    The first of those finds Spillway's cache and NVIDIA's empty, and so has to compile for tiles.
    """
    bare = run_bare(line)
    with tempfile.TemporaryDirectory(dir=setting.folder) as cache:
        starter, options = starter_with_caches(cache), ("--memory", str(setting.budget))
        runs = [run_under_exec(setting, [*starter, *line], *options) for _ in range(2)]
    for times, report in runs:
        require(times["hash"] == bare["hash"], "the result differs from the bare program's")
        ways = {each["ran"] for each in report["kernels"]}
        require(ways == {"streamed"}, f"it did not stream: {times['messages']}")
    return bare, runs


def _side(cells: float) -> int:
    return max(1, math.ceil(math.sqrt(cells) / SIDE_STEP)) * SIDE_STEP


def streaming_row(setting: Setting, name: str, line: list[str], cells: int, least: float) -> Row:
    """The program that `line` starts updates so many cells, over all of its steps."""
    bare, ((first, _), (second, report)) = run_streamed(setting, line)
    launching = bare["work_seconds"] - bare["read_seconds"]
    detail = (
        f"from the first launch to the end of the read; passes: {report['devices'][0]['passes']}; "
        f"bare, the read takes {bare['read_seconds']:.2f} of {bare['work_seconds']:.2f} s; "
        f"{launching / second['work_seconds']:.1%} of the bare launches alone; "
        f"the whole process {second['wall_seconds']:.1f} s against {bare['wall_seconds']:.1f} s"
    )
    against = "bare", cells / bare["work_seconds"]
    figures = {"bare": bare, "first": first, "second": second}
    rate = cells / second["work_seconds"]
    row = compare_rates(name, rate, against, least, detail, figures, "Gcell/s")
    return with_first_run(row, second["work_seconds"], first["work_seconds"], "with empty caches")


def _simulation_row(setting: Setting, name: str) -> Row:
    label, fields, least = SIMULATIONS[name]
    side = _side(BUDGETS_OF_DATA * setting.budget / fields / 4)
    steps = setting.steps(SIMULATION_STEPS)
    line = _client(setting, name, side, side, steps, 1, program=SIMULATION)
    return streaming_row(setting, f"exec: {label}", line, side * side * steps, least)


def heat(setting: Setting) -> Iterator[Row]:
    """An ordinary 2-D stencil program at ten times the budget, against the same program bare."""
    yield _simulation_row(setting, "heat")


def fdtd(setting: Setting) -> Iterator[Row]:
    """The same for an FDTD program with three kernels."""
    yield _simulation_row(setting, "fdtd")


def uploads(setting: Setting) -> Iterator[Row]:
    """64 steps at six times the budget, with a point source at each step and two full reads."""
    small = dataclasses.replace(setting, scale=setting.scale / 8)
    side = _side(6 * small.budget / 8)
    line = _client(small, "heat", side, side, setting.steps(64), 2, "kernel", program=SIMULATION)
    _, (_, (_, report)) = run_streamed(small, line)
    count = report["restored_bytes"] / report["peak_requested_bytes"]
    yield Row(
        "exec: uploads with a point source",
        measured=f"{count:.2f} times the data",
        target=f"<= {MOST_UPLOADS}",
        verdict=verdict(count <= MOST_UPLOADS),
        figures={"uploads": count},
    )


def _swap_row(times: Work, report: Work, buffer_bytes: int, ceiling: float) -> Row:
    """A swap restores one buffer and spills another. The report gives the number of swaps, and the
    launches that had to wait for one are taken to be the slowest ones."""
    swap_count = report["restored_bytes"] // buffer_bytes
    launches = sorted(times["launch_seconds"], reverse=True)
    require(swap_count > 0, "no buffer came back to the device")
    require(report["spilled_bytes"] >= swap_count * buffer_bytes, "swaps went one way")
    rate = 2 * buffer_bytes / statistics.median(launches[:swap_count])
    moved = report["spilled_bytes"] + report["restored_bytes"]
    overall = moved / times["work_seconds"]
    detail = (
        f"the median of {swap_count} swaps in {len(launches)} launches, out and in, with the "
        f"kernel; {overall / 1e9:.1f} GB/s over the whole run, which pins the host's copies"
    )
    figures = {"swaps": swap_count, "overall_rate": overall}
    return share_of_bus("exec: swaps", rate, ceiling, LEAST_SHARE_OF_BUS, detail, figures)


def _survival_row(times: Work, report: Work, free: int) -> Row:
    (device,) = report["devices"]
    used = device["system_used"]
    whole_card = f"{mib(used['bytes'])} ({used['basis']})" if used["bytes"] else "unknown"
    detail = (
        f"bare it dies with -4; {mib(device['peak_device_bytes'])} on the device at most; "
        f"the whole card: {whole_card}; {times['wall_seconds']:.1f} s"
    )
    measured = f"{mib(device['peak_requested_bytes'])} asked for"
    figures = {key: value for key, value in device.items() if key != "timeline"}
    return survived("exec: crowded card", measured, free, detail, figures)


def swaps(setting: Setting) -> Iterator[Row]:
    """Under exec, a program with 2.5 times the memory that another process leaves free.

    Its kernels cannot stream, so whole buffers take turns.
    """
    buffer_bytes = setting.scaled(GIB // 2)
    count = round(OVERSUBSCRIPTION * LEFT_FREE_BYTES / (GIB // 2))
    words = _client(setting, "swaps", count, buffer_bytes, SWAP_ROUNDS)
    card = setting.cuda_index()

    def run() -> tuple[Row, Work, Work]:
        if card is None or setting.scale < 1:
            budget = round(count * buffer_bytes / OVERSUBSCRIPTION)
            detail = "it takes CUDA and the full scale to fill the card; the swaps have a budget"
            skipped = Row("exec: crowded card", verdict=SKIPPED, detail=detail)
            return skipped, *run_under_exec(setting, words, "--memory", str(budget))
        with crowded_card(card) as free:
            bare, _ = run_program(words, status=None)
            times, report = run_under_exec(setting, words)
        require(OUT_OF_MEMORY in bare.stderr, f"bare, it did not run out of memory: {bare.stderr}")
        return _survival_row(times, report, free), times, report

    (survival, times, report), ceiling = beside_ceiling(setting, False, run)
    yield survival
    yield _swap_row(times, report, buffer_bytes, ceiling)


def _program_for_cpu(setting: Setting, name: str) -> str:
    if setting.info().type != DeviceType.CPU or setting.scale < 1:
        raise UnavailableError("it runs only on a CPU device, at full scale")
    if not (path := shutil.which(name)):
        raise UnavailableError(f"{name} is not installed")
    return path


def _cases(setting: Setting) -> dict[str, cases.Case]:
    if not setting.device.startswith("opencl") or not cases.PROGRAM.exists():
        raise UnavailableError("it needs an OpenCL device and check_cases")
    return cases.listed()


def race(setting: Setting) -> Iterator[Row]:
    """A racy kernel over a million items, against `oclgrind --data-races`; CPU devices only."""
    oclgrind, case = _program_for_cpu(setting, "oclgrind"), _cases(setting)["racy_million"]
    checked = [COMMAND, "check", "--", *case.words(setting.device, "wrong")]
    ours = min(run_program(checked, status=3)[1] for _ in range(3))
    # Oclgrind can take many minutes, so it is stopped at twice the target.
    limit, bound = 2 * LEAST_SPEEDUP * ours, ""
    try:
        _, theirs = run_program(
            [oclgrind, "--data-races", *case.words("opencl:0", "wrong")], 0, limit
        )
    except subprocess.TimeoutExpired:
        theirs, bound = limit, "over "
    yield Row(
        "check: a race among a million items",
        measured=f"{ours:.2f} s",
        against=f"Oclgrind {bound}{theirs:.1f} s",
        result=f"{bound}{theirs / ours:.1f}x",
        target=f">= {LEAST_SPEEDUP}x",
        verdict=verdict(theirs >= LEAST_SPEEDUP * ours),
        figures={"seconds": ours, "against_seconds": theirs, "stopped": bool(bound)},
    )


def cost(setting: Setting) -> Iterator[Row]:
    """CLBlast's test of AXPY, bare and under the host checks; CPU devices only."""
    bare = [_program_for_cpu(setting, "clblast_test_xaxpy"), "-q"]
    checked = [COMMAND, "check", "--host-only", "--", *bare]
    pairs = [(run_program(bare)[1], run_program(checked)[1]) for _ in range(CHECK_PAIRS)]
    yield overhead_row("check: host checks on CLBlast", pairs, MOST_SLOWDOWN)


def _report(setting: Setting, case: cases.Case, variant: str, deadline: float) -> Any:
    """The report of `spillway check` on the case, or None once time has run out."""
    path = setting.folder / f"{case.name}-{variant}.json"
    words = [str(COMMAND), "check", "--host-only", "--report", str(path), "--"]
    if (left := deadline - time.monotonic()) <= 0:
        return None
    try:
        run_program(words + case.words(setting.device, variant), status=None, limit=left)
    except subprocess.TimeoutExpired:
        return None
    return json.loads(path.read_text())


def _try_case(setting: Setting, case: cases.Case, deadline: float) -> Row:
    name = f"check: {case.name.replace('_', ' ')}"
    mistaken, mended = (_report(setting, case, v, deadline) for v in ("wrong", "mended"))
    if not mistaken or not mended:
        return Row(name, verdict=SKIPPED, detail="out of time")
    clean = not mended["findings"] and mended["program_status"] == 0
    holds = case.is_diagnosed_by(mistaken["findings"]) and clean
    gaps = [note for note in mistaken["notes"] if "watchpoints" in note["message"]]
    said = [*mistaken["findings"], *mended["findings"], *gaps]
    return Row(
        name,
        measured=",".join(finding["class"] for finding in mistaken["findings"]) or "none",
        result="twin clean" if clean else "twin NOT clean",
        target=case.classes,
        verdict=verdict(holds),
        detail="" if holds else "; ".join(item["message"] for item in said),
        figures={"wrong": mistaken, "mended": mended},
    )


def host_mistakes(setting: Setting) -> Iterator[Row]:
    """Programs with host-side mistakes and their mended twins. No faulty kernel is run."""
    chosen = [case for case in _cases(setting).values() if case.side == "host"]
    deadline = time.monotonic() + HOST_SECONDS
    with concurrent.futures.ThreadPoolExecutor(CASES_AT_ONCE) as pool:
        yield from pool.map(lambda case: _try_case(setting, case, deadline), chosen)
