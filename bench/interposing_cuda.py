"""What `spillway exec` costs nvcc, CuPy and PyTorch programs, and what it does for them."""

import concurrent.futures
import dataclasses
import functools
import importlib.util
import math
import re
import sys
import tempfile
from collections.abc import Callable, Iterator

from bench.interposing import (
    BUDGETS_OF_DATA,
    MOST_LOSS,
    SIMULATION_STEPS,
    launch_row,
    overhead_row,
    run_bare,
    run_under_exec,
    starter_with_caches,
    streaming_row,
)
from bench.memory import crowded_card
from bench.support.driving import Work, run_program
from bench.support.setting import GIB, MIB, Setting, UnavailableError, WrongResultError, require
from bench.support.table import FAILED, Row, duration, mib, survived
from tests.support.cuda_programs import (
    BENCH_PROGRAMS,
    architecture,
    compile_program,
    find_nvcc,
    program_variables,
)

# Memory is mapped in granules of 2 MiB, so a smoke test cannot shrink its budget much further.
SMALLEST_SCALE = 1 / 8
SIDE_STEP = 512
# Bytes for each cell of a grid, over all of a program's arrays.
HEAT_BYTES, LAYERS_BYTES, GAUSSIAN_BYTES = 2 * 4, 2 * 9 * 4, 3 * 4
# The batch with which the MLP's training has about 4 GiB at its peak.
BATCH = 110_592
TRAINING_STEPS = 2
# CuPy's pool keeps the arrays of the shorter first strip too, so four strips would not fit.
STRIPS, BATCH_PARTS = 8, 4
LOSS_TOLERANCE = 1e-4
PAIRS = 3
ALLOCATION_COUNTS = 10, 1000
OUT_OF_MEMORY = re.compile("out of memory|ALLOC_FAILED", re.IGNORECASE)


def _card(setting: Setting) -> int:
    back_end, _, index = setting.device.partition(":")
    if back_end != "cuda":
        raise UnavailableError("its program uses CUDA")
    return int(index)


def _command(setting: Setting, *words: object) -> list[str]:
    variables = program_variables(_card(setting), setting.folder)
    return ["env", *(f"{name}={value}" for name, value in variables.items()), *map(str, words)]


def _compiled(setting: Setting, name: str, *words: object) -> list[str]:
    card = _card(setting)
    if not (nvcc := find_nvcc()):
        raise UnavailableError("nvcc is not installed")
    target = f"-arch=sm_{architecture(card)}"
    program = compile_program(nvcc, BENCH_PROGRAMS / name, setting.folder, target)
    return _command(setting, program, *words)


def _script(setting: Setting, package: str, name: str, *words: object) -> list[str]:
    if not importlib.util.find_spec(package):
        raise UnavailableError(f"{package} is not installed")
    return _command(setting, sys.executable, BENCH_PROGRAMS / name, *words)


def _simulation(setting: Setting, name: str, side: int, steps: int) -> list[str]:
    return _compiled(setting, "simulation.cu", name, side, side, steps)


def _cupy(setting: Setting, *words: object) -> list[str]:
    return _script(setting, "cupy", "cupy_grids.py", *words)


def _torch(setting: Setting, batch: int, steps: int, parts: int) -> list[str]:
    return _script(setting, "torch", "torch_training.py", "mlp", batch, steps, parts)


def _large_enough(setting: Setting) -> Setting:
    return dataclasses.replace(setting, scale=max(setting.scale, SMALLEST_SCALE))


def _side(nbytes: int, cell_bytes: int) -> int:
    return max(1, round(math.sqrt(nbytes / cell_bytes) / SIDE_STEP)) * SIDE_STEP


def _require_same(under: Work, bare: Work) -> None:
    complaint = f"the result differs from the bare program's: {under['messages']}"
    require(under["hash"] == bare["hash"], complaint)


def _how_kernels_ran(report: Work) -> str:
    streamed, whole = (
        sum(kernel[key] for kernel in report["kernels"])
        for key in ("streamed_launches", "whole_launches")
    )
    return f"{streamed} launches streamed and {whole} whole"


def fits(setting: Setting) -> Iterator[Row]:
    """An nvcc program that fits, bare and under exec."""
    line = _simulation(
        setting, "heat", _side(setting.scaled(512 * MIB), HEAT_BYTES), setting.steps(5000)
    )
    runs = [(run_bare(line), *run_under_exec(setting, line)) for _ in range(PAIRS)]
    for bare, under, report in runs:
        _require_same(under, bare)
        require(report["spilled_bytes"] == 0, f"it did not fit: {under['messages']}")

    def span(times: Work) -> float:
        return float(times["setup_seconds"] + times["work_seconds"])

    pairs = [(span(bare), span(under)) for bare, under, _ in runs]
    whole_bare, whole = (min(run[side]["wall_seconds"] for run in runs) for side in (0, 1))
    figures = {"whole_seconds": whole, "whole_bare_seconds": whole_bare, "last": runs[-1][:2]}
    row = overhead_row("exec: a CUDA program that fits", pairs, MOST_LOSS, **figures)
    row.detail = (
        f"from the first allocation to the end of the last copy, best of {PAIRS}; "
        f"the whole process {whole:.2f} s against {whole_bare:.2f} s"
    )
    yield row


def calls(setting: Setting) -> Iterator[Row]:
    """The time that exec adds to a small CUDA launch, and to an allocation."""
    line = _compiled(setting, "launches.cu", *ALLOCATION_COUNTS, setting.steps(200))
    runs = [(run_bare(line), *run_under_exec(setting, line)) for _ in range(PAIRS)]
    for _, under, report in runs:
        ways = [kernel["ran"] for kernel in report["kernels"]]
        require(ways == ["resident"], f"the launches did not pass through: {under['messages']}")
    for case, count in enumerate(ALLOCATION_COUNTS):
        direct, layered = ([run[side]["launch_seconds"][case] for run in runs] for side in (0, 1))
        name = f"exec: a CUDA launch, {count:,} allocations"
        row = launch_row(name, min(layered), min(direct), min(layered) - min(direct))
        row.detail = f"the median batch of a run; the best of {PAIRS} runs each, in turns"
        row.figures.update(bare_seconds=direct, seconds=layered)
        yield row
    for case, call in enumerate(("cudaMalloc", "cudaMallocAsync")):
        bare, own = (min(run[side]["allocation_seconds"][case] for run in runs) for side in (0, 1))
        yield Row(
            f"exec: {call} of 64 MiB, and its free",
            measured=f"{own * 1e6:.1f} us",
            against=f"driver {bare * 1e6:.1f} us",
            result=f"{(own - bare) * 1e6:+.1f} us",
            figures={"extra_seconds": own - bare},
        )


def _streaming_row(
    setting: Setting,
    label: str,
    command: Callable[[int, int], list[str]],
    cell_bytes: int,
    budgets: int,
    least: float,
) -> Row:
    """`command` takes the grid's side and the number of steps."""
    setting = _large_enough(setting)
    side, steps = _side(budgets * setting.budget, cell_bytes), setting.steps(SIMULATION_STEPS)
    return streaming_row(setting, f"exec: {label}", command(side, steps), side**2 * steps, least)


def heat(setting: Setting) -> Iterator[Row]:
    """An nvcc 2-D stencil at ten times the budget, against the same program bare."""
    command = functools.partial(_simulation, setting, "heat")
    yield _streaming_row(setting, "nvcc 2-D stencil", command, HEAT_BYTES, BUDGETS_OF_DATA, 0.90)


def cupy_heat(setting: Setting) -> Iterator[Row]:
    """The same as a CuPy RawKernel loop."""
    command = functools.partial(_cupy, setting, "heat")
    yield _streaming_row(setting, "CuPy 2-D stencil", command, HEAT_BYTES, BUDGETS_OF_DATA, 0.85)


def layers(setting: Setting) -> Iterator[Row]:
    """An nvcc lattice Boltzmann step on a structure of arrays, at five times the budget."""
    command = functools.partial(_simulation, setting, "layers")
    yield _streaming_row(setting, "nvcc structure of arrays", command, LAYERS_BYTES, 5, 0.70)


def _beside_hand_tiling(
    setting: Setting,
    label: str,
    plain: list[str],
    by_hand: list[str],
    agrees: Callable[[Work, Work], bool],
) -> Iterator[Row]:
    """Runs the plain program bare and in half of its peak, and the hand-tiled one bare. Under exec
    the caches are empty."""
    bare, tiled = run_bare(plain), run_bare(by_hand)
    budget = bare["peak_bytes"] // 2
    require(agrees(tiled, bare), f"tiling by hand changed the result: {tiled} against {bare}")
    require(tiled["peak_bytes"] <= budget, f"tiled by hand, it took {mib(tiled['peak_bytes'])}")
    with tempfile.TemporaryDirectory(dir=setting.folder) as cache:
        line = [*starter_with_caches(cache), *plain]
        under, report = run_under_exec(setting, line, "--memory", str(budget))
    _require_same(under, bare)
    require(report["peak_host_bytes"] > 0, f"memory was not short: {under['messages']}")
    asked = f"{mib(report['peak_requested_bytes'])} in {mib(budget)}, {_how_kernels_ran(report)}"
    for peer, other, note in (
        ("bare", bare, asked),
        ("tiled by hand", tiled, f"by hand it takes {mib(tiled['peak_bytes'])}"),
    ):
        share = other["work_seconds"] / under["work_seconds"]
        whole = f"{under['wall_seconds']:.1f} s against {other['wall_seconds']:.1f} s"
        yield Row(
            f"exec: {label}, against {peer}",
            measured=duration(under["work_seconds"]),
            against=f"{peer} {duration(other['work_seconds'])}",
            result=f"{share:.1%}",
            detail=f"{note}; the whole process {whole}",
            figures={"ratio": share, "under_exec": under, "against": other},
        )


def gaussian(setting: Setting) -> Iterator[Row]:
    """CuPy's Gaussian filter at twice the budget, beside a version tiled by hand."""
    side = _side(2 * _large_enough(setting).budget, GAUSSIAN_BYTES)
    plain, by_hand = (_cupy(setting, "gaussian", side, strips) for strips in (1, STRIPS))
    yield from _beside_hand_tiling(
        setting, "CuPy Gaussian filter", plain, by_hand, lambda a, b: a["hash"] == b["hash"]
    )


def training(setting: Setting) -> Iterator[Row]:
    """PyTorch training steps at twice the budget, beside steps that take the batch in parts."""

    def agrees(tiled: Work, bare: Work) -> bool:
        """Adding up the parts' gradients rounds in another order."""
        pairs = zip(tiled["losses"], bare["losses"], strict=True)
        return all(math.isclose(a, b, rel_tol=LOSS_TOLERANCE) for a, b in pairs)

    # In a much smaller batch, the weights and cuBLAS's scratch space would be half of the peak.
    batch = round(BATCH * max(setting.scale, 1 / 4))
    plain, by_hand = (_torch(setting, batch, TRAINING_STEPS, parts) for parts in (1, BATCH_PARTS))
    yield from _beside_hand_tiling(setting, "PyTorch training", plain, by_hand, agrees)


def _crowded_row(setting: Setting, label: str, line: list[str], roomy: Work, free: int) -> Row:
    died, _ = run_program(line, status=None)
    ran_out = died.returncode != 0 and bool(OUT_OF_MEMORY.search(died.stderr))
    require(ran_out, f"bare, {label} did not run out of memory: {died.stderr}")
    under, report = run_under_exec(setting, line)
    _require_same(under, roomy)
    detail = (
        f"bare it runs out of memory; {mib(report['peak_device_bytes'])} on the device at most; "
        f"{_how_kernels_ran(report)}; the whole process {under['wall_seconds']:.1f} s"
    )
    measured = f"{mib(report['peak_requested_bytes'])} asked for"
    return survived(f"exec: {label} on a crowded card", measured, free, detail, under)


def crowded(setting: Setting) -> Iterator[Row]:
    """An nvcc, a CuPy and a PyTorch program of 4 GiB, while another process leaves 3 GiB free."""
    card = _card(setting)
    if setting.scale < 1:
        raise UnavailableError("it takes the full scale to fill the card")
    lines = {
        "nvcc": _simulation(setting, "heat", _side(4 * GIB, HEAT_BYTES), 16),
        "CuPy": _cupy(setting, "gaussian", _side(4 * GIB, GAUSSIAN_BYTES), 1),
        "PyTorch": _torch(setting, BATCH, 1, 1),
    }
    with concurrent.futures.ThreadPoolExecutor() as pool:
        roomy = dict(zip(lines, pool.map(run_bare, lines.values()), strict=True))
    with crowded_card(card) as free:
        for label, line in lines.items():
            try:
                yield _crowded_row(setting, label, line, roomy[label], free)
            except WrongResultError as error:
                name, cause = f"exec: {label} on a crowded card", str(error)
                yield Row(name, verdict=FAILED, detail=cause, figures={"cause": cause})
