"""How fast `spillway check` is, and which of its host checks hold on a device."""

import concurrent.futures
import json
import shutil
import subprocess
import time
from collections.abc import Iterator
from typing import Any

from bench.support.driving import run_program
from bench.support.setting import Setting, UnavailableError
from bench.support.table import SKIPPED, Row, verdict
from spillway._abi import DeviceType
from tests.support import cases
from tests.support.paths import COMMAND

LEAST_SPEEDUP = 10
MOST_SLOWDOWN = 0.10
PAIRS = 9
HOST_SECONDS = 22
CASES_AT_ONCE = 6


def _timed(words: list[str], status: int, limit: float | None = None) -> float:
    return run_program(words, status, limit)[1]


def _installed(name: str) -> str:
    if not (path := shutil.which(name)):
        raise UnavailableError(f"{name} is not installed")
    return path


def _cases(setting: Setting) -> dict[str, cases.Case]:
    if not setting.device.startswith("opencl") or not cases.PROGRAM.exists():
        raise UnavailableError("it needs an OpenCL device and check_cases")
    return cases.listed()


def _require_cpu(setting: Setting) -> None:
    if setting.info().type != DeviceType.CPU or setting.scale < 1:
        raise UnavailableError("it runs only on a CPU device, at full scale")


def race(setting: Setting) -> Iterator[Row]:
    """A racy kernel over a million items, against `oclgrind --data-races`; CPU devices only."""
    _require_cpu(setting)
    oclgrind, case = _installed("oclgrind"), _cases(setting)["racy_million"]
    ours = min(
        _timed([str(COMMAND), "check", "--", *case.words(setting.device, "wrong")], 3)
        for _ in range(3)
    )
    # Oclgrind can take many minutes, so it is stopped at twice the target.
    limit, bound = 2 * LEAST_SPEEDUP * ours, ""
    try:
        theirs = _timed([oclgrind, "--data-races", *case.words("opencl:0", "wrong")], 0, limit)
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
    _require_cpu(setting)
    bare = [_installed("clblast_test_xaxpy"), "-q"]
    checked = [str(COMMAND), "check", "--host-only", "--", *bare]
    pairs = [(_timed(bare, 0), _timed(checked, 0)) for _ in range(PAIRS)]
    without, under = (min(pair[side] for pair in pairs) for side in (0, 1))
    yield Row(
        "check: host checks on CLBlast",
        measured=f"{under:.2f} s",
        against=f"bare {without:.2f} s",
        result=f"{under / without - 1:+.1%}",
        target=f"< {MOST_SLOWDOWN:.0%}",
        verdict=verdict(under / without - 1 < MOST_SLOWDOWN),
        figures={"pairs": pairs},
    )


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
