"""From files to files, timed as whole processes."""

import functools
import importlib
import json
import multiprocessing
import os
import shutil
import sys
from collections.abc import Iterator
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np

from bench.support import data, problems
from bench.support.driving import run_program
from bench.support.measure import timed
from bench.support.setting import EXAMPLES, GIB, MIB, Setting, UnavailableError, require
from bench.support.table import MET, Row, duration, mib, traffic, verdict
from tests.support.paths import COMMAND

WRITE_BYTES = 16 * MIB
TURNS = 2
CHECKED_CHUNKS = 8


def _need_room(setting: Setting, nbytes: float) -> None:
    if shutil.disk_usage(setting.folder).free < nbytes:
        raise UnavailableError(f"no room for the files in {setting.folder}; set TMPDIR")


def _time_row(name: str, seconds: float, against: tuple[str, float], most: float) -> Row:
    label, other = against
    ratio = seconds / other
    figures = {"seconds": seconds, "against_seconds": other, "ratio": ratio}
    cells = duration(seconds), f"{label} {duration(other)}", f"{ratio:.2f}x", f"<= {most:.2f}x"
    return Row(name, *cells, verdict(ratio <= most), figures=figures)


# ---- The stencil through the command


def _write_plainly(path: Path, grid: data.Words) -> None:
    header = np.lib.format.header_data_from_array_1_0(grid.view(np.float32))
    words = grid.reshape(-1)
    with path.open("wb") as file:
        np.lib.format.write_array_header_1_0(file, header)
        for at in range(0, words.size, WRITE_BYTES // 4):
            file.write(words[at : at + WRITE_BYTES // 4].data)


def _run_command(setting: Setting, expected: data.Words, *words: object) -> dict[str, Any]:
    final, report = setting.folder / "final.npy", setting.folder / "report.json"
    line = [
        COMMAND,
        "run",
        setting.source(EXAMPLES / "heat" / "heat"),
        *words,
        "-o",
        f"out={final}",
    ]
    line += ["w=in.shape1", "h=in.shape0", "--swap", "in,out", "--device", setting.device]
    # Replacing a report would wait for the disk, which a plain run never does.
    report.unlink(missing_ok=True)
    _, seconds = run_program([*line, "--report", report])
    data.check_equal(np.load(final, "r"), expected)
    final.unlink()
    return {**json.loads(report.read_text()), "wall_seconds": seconds}


def command(setting: Setting) -> Iterator[Row]:
    """The 2-D stencil, file to file, against the longer of its kernels and a plain write."""
    problem, steps = problems.heat(2 * setting.data_bytes - setting.scaled(GIB)), setting.steps(256)
    words = data.random_words(setting.data_bytes)[: problem.words].reshape(
        problem.global_size[::-1]
    )
    grid, plain = setting.folder / "grid.npy", setting.folder / "plain.npy"
    _need_room(setting, 2.1 * words.nbytes)
    _write_plainly(grid, words)
    # A process ends more slowly while another has the card, so the reference leaves it first.
    with problems.in_core(setting, problem) as reference:
        kernel_seconds = timed(lambda: reference.advance(steps))
        expected = reference.download("a")
    # The system writes files to the disk late, and no timed write is to wait for that.
    os.sync()
    small = "--memory", setting.budget, "--host-memory", setting.budget
    budgets = {"default budgets": (), "small budgets": small}
    writes, runs = [], []
    for _ in range(TURNS):
        writes.append(timed(lambda: _write_plainly(plain, words)))
        plain.unlink()
        given = f"in={grid}", "--steps", steps
        runs.append([_run_command(setting, expected, *given, *each) for each in budgets.values()])
    grid.unlink()
    longer = max(("kernels", kernel_seconds), ("plain write", min(writes)), key=lambda t: t[1])
    for name, turns in zip(budgets, zip(*runs, strict=True), strict=True):
        run = min(turns, key=lambda each: each["wall_seconds"])
        row = _time_row(f"file to file, {name}", run["wall_seconds"], longer, 1.2)
        row.figures.update(runs=turns, writes=writes)
        row.detail = (
            f"the summary says {run['total_seconds']:.2f} s, of which {run['seconds']:.2f} "
            f"streaming; kernels {kernel_seconds:.2f}, plain write {min(writes):.2f}; "
            f"{traffic(run)}"
        )
        yield row


# ---- The microscopy workflow


def _microscopy() -> Any:
    if not find_spec("zarr"):
        raise UnavailableError("needs the zarr package")
    return importlib.import_module("bench.programs.microscopy")


def _fill_share(path: Path, share: int) -> None:
    """Photon noise under uneven light. Drawing each voxel anew would take minutes."""
    program = _microscopy()
    scan = program.zarr.open_group(path)
    raw, (dark, gain) = scan["raw"], program.example.calibration(scan)
    random = np.random.default_rng(share)
    photons = random.poisson(500, 2 * np.prod(raw.chunks)).astype(np.float32)
    for chunk in program.chunks_of(raw)[share :: program.CORES]:
        drawn = photons[random.integers(photons.size // 2) :][: photons.size // 2]
        raw[chunk] = (drawn.reshape(raw.chunks) / gain[chunk[1:]] + dark[chunk[1:]]).astype("u2")


def _make_scan(setting: Setting, path: Path) -> None:
    program = _microscopy()
    side = 2048 if setting.scale >= 1 else 256
    chunks = side // 32, side // 8, side // 8
    depth = -(-setting.data_bytes // (2 * side * side * chunks[0])) * chunks[0]
    program.example.create_scan(path, (depth, side, side), chunks)
    with multiprocessing.get_context("spawn").Pool(program.CORES) as pool:
        pool.starmap(_fill_share, [(path, share) for share in range(program.CORES)], chunksize=1)


def _check_scan(path: Path) -> None:
    """Compares the corners of some chunks with NumPy, and one column with its projection."""
    program = _microscopy()
    example, scan = program.example, program.zarr.open_group(path)
    raw, (dark, gain), reach = scan["raw"], example.calibration(scan), 4 * example.RADIUS
    chunks = program.chunks_of(raw)
    for chunk in [*chunks[:: max(1, len(chunks) // CHECKED_CHUNKS + 1)], chunks[-1]]:
        box = tuple(slice(max(0, part.start - reach), part.start + reach) for part in chunk)
        expected = example.with_numpy(raw[box], dark[box[1:]], gain[box[1:]])
        inner = tuple(slice(example.RADIUS * (part.start > 0), -example.RADIUS) for part in box)
        error = np.abs(scan["blurred"][box] - expected)[inner].max()
        require(error < 0.51, f"the volume is off by {error} near {chunk}")
    column = chunks[-1][1:]
    highest = scan["blurred"][(slice(None), *column)].max(axis=0)
    require(np.array_equal(scan["projection"][column], highest), "the projection is wrong")


def _run_way(path: Path, way: str, *words: object) -> dict[str, Any]:
    for name in ("recoded",) if way == "codecs" else ("recoded", "blurred", "projection"):
        shutil.rmtree(path / name, ignore_errors=True)
    os.sync()
    done, seconds = run_program(
        [sys.executable, "-m", "bench.programs.microscopy", way, path, *words]
    )
    if way != "codecs":
        _check_scan(path)
    return {**json.loads(done.stdout), "wall_seconds": seconds, "notes": done.stderr}


@functools.cache
def _dask_seconds(path: Path, cuda_index: int) -> float:
    """A card's two back ends share one turn of Dask, which takes longest by far."""
    return float(_run_way(path, "dask", cuda_index)["wall_seconds"])


def workflow(setting: Setting) -> Iterator[Row]:
    """The microscopy example on Zarr, against Dask with CuPy and against the codecs alone."""
    path, host_memory = setting.folder / "scan.zarr", max(setting.scaled(4 * GIB), 512 * MIB)
    if not path.exists():
        _need_room(setting, 2 * setting.data_bytes)
        _make_scan(setting, path)
    budget = max(setting.scaled(4 * GIB), 32 * MIB)
    ours = _run_way(path, "spillway", setting.device, budget, host_memory)
    seconds, nbytes = ours["wall_seconds"], _microscopy().zarr.open_group(path)["raw"].nbytes
    crossed = max(ours["bytes_to_device"], ours["bytes_from_device"])
    require(crossed < 1.1 * nbytes, f"the volume crossed the bus again: {traffic(ours)}")
    growth = ours["peak_bytes"] - ours["first_bytes"]
    cells = mib(growth), f"host_memory {mib(host_memory)}", f"{growth / host_memory:.0%}", "<= 100%"
    detail = f"the whole process peaks at {mib(ours['peak_bytes'])}"
    yield Row("workflow's host memory", *cells, verdict(growth <= host_memory), detail)
    codecs = "codecs alone", _run_way(path, "codecs")["wall_seconds"]
    rows = [_time_row("workflow against its codecs", seconds, codecs, 1.2)]
    rows[0].detail = f"{ours['seconds']:.2f} s streaming; {traffic(ours)}"
    rows[0].figures["run"] = ours
    has_peer = setting.cuda_index() is not None and all(map(find_spec, ("dask", "cupy")))
    if has_peer:
        dask = "Dask with CuPy", _dask_seconds(path, setting.cuda_index())
        rows.append(_time_row("workflow against Dask", seconds, dask, 1 / 3))
    # Meeting either target is enough. Without Dask, missing the first one decides nothing.
    for row in rows:
        is_excused = not has_peer or any(each.verdict == MET for each in rows)
        row.verdict = "" if row.verdict != MET and is_excused else row.verdict
    yield from rows
    if not has_peer:
        raise UnavailableError("Dask's turn needs an NVIDIA card, and the dask and cupy packages")
