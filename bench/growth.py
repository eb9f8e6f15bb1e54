"""Time and memory at ten times the usual size, along each way in which a job can grow.

The sizes ignore --scale: they are small enough for any device, a CPU too. Times are processor
times of all threads, since other programs would blur the wall time of runs this short.
"""

import dataclasses
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from bench.support.driving import open_context
from bench.support.measure import resident_bytes, sampled
from bench.support.setting import MIB, Setting, require
from bench.support.table import Row, compare_growth, duration, mib
from spillway import Array, Context, Kernel, _library

FACTOR = 10
REPETITIONS = 2
# Time may grow by more than the factor, because the larger job no longer fits the
# processor's caches.
TIMING_SLACK = 1.5
MEMORY_SLACK = 1.2
# A smaller growth of the resident size counts as this much.
MEMORY_NOISE = 2 * MIB
BUDGET = 2 * MIB
ROW = 64
TENTH = "a tenth:"

OPENCL = "kernel void k(global const uint *in, global uint *out) { long i = get_global_id(0);"
CUDA = (
    "__global__ void k(const unsigned *in, unsigned *out, long n) {"
    " long i = (long)blockIdx.x * blockDim.x + threadIdx.x; if (i >= n) return;"
)


@dataclasses.dataclass(frozen=True)
class Job:
    """Pairs of arrays. Each step adds `lines` to every element, one statement at a time."""

    elements: int = 1 << 13
    steps: int = 1
    arrays: int = 2
    lines: int = 1


USUAL = {
    "elements": Job(elements=1 << 21, steps=4),
    "steps": Job(elements=1 << 19, steps=100),
    "arrays": Job(arrays=200),
    "lines": Job(lines=400),
}


def _kernel(setting: Setting, context: Context, job: Job) -> tuple[Kernel, dict[str, int]]:
    """The kernel and its scalar arguments. Only CUDA's has one, to guard the last block."""
    path = setting.source(Path("growth"))
    head, scalars = (CUDA, {"n": job.elements}) if path.suffix == ".cu" else (OPENCL, {})
    lines = [
        "#define NEXT(x) ((x) + 1)",
        "// spillway: read in[i0], overwrite out[i0]",
        head,
        "unsigned v0 = in[i];",
        *(f"unsigned v{line + 1} = NEXT(v{line});" for line in range(job.lines)),
        f"out[i] = v{job.lines}; }}",
    ]
    return context.kernel(path, source="\n".join(lines)), scalars


def _run(setting: Setting, context: Context, job: Job) -> list[tuple[Array, Array]]:
    """Returns each result with the other array of its pair, so that all arrays stay alive."""
    (kernel, scalars), pairs = _kernel(setting, context, job), []
    for _ in range(job.arrays // 2):
        a, b = (context.zeros(job.elements, np.uint32) for _ in range(2))
        for _ in range(job.steps):
            kernel(in_=a, out=b, **scalars)
            a, b = b, a
        pairs.append((a, b))
    context.finish()
    return pairs


def _measure_once(setting: Setting, job: Job) -> tuple[float, int]:
    with open_context(setting.device, BUDGET) as context:
        # A first job opens the device, which takes the same time for any job.
        _run(setting, context, Job())
        # That job's kernel and arrays are freed by the next call, which must not be a timed one.
        context.finish()
        with sampled(resident_bytes) as resident:
            start = time.process_time()
            pairs = _run(setting, context, job)
            seconds = time.process_time() - start
        for result, _ in pairs:
            require(bool(np.all(result.numpy() == job.steps * job.lines)), "a value is wrong")
    return seconds, resident.growth


def _measure(setting: Setting, job: Job) -> tuple[float, int]:
    """The vendor's compiler is left out: the cache is filled first."""
    with open_context(setting.device, BUDGET) as context:
        _run(setting, context, Job(lines=job.lines))
    seconds, growth = zip(*(_measure_once(setting, job) for _ in range(REPETITIONS)), strict=True)
    return min(seconds), max(growth)


def _chain_on_ndarrays(setting: Setting, count: int) -> float:
    """One chain, with an ndarray of its own for each launch."""
    zeros, rows = np.zeros(ROW, np.uint32), np.zeros((count, ROW), np.uint32)
    with open_context(setting.device, BUDGET) as context:
        kernel, scalars = _kernel(setting, context, Job(elements=ROW))
        kernel(in_=zeros, out=np.empty_like(zeros), **scalars)
        launches = [kernel.bind(in_=zeros, out=row, **scalars) for row in rows]
        start = time.process_time()
        context.run(launches)
        seconds = time.process_time() - start
    require(bool(np.all(rows == 1)), "a value is wrong")
    return seconds


def _scatter(setting: Setting, count: int) -> float:
    """Writes single elements in a random order, with gaps that keep their ranges apart. It calls
    spw_array_write directly, since the overhead of a wrapper would hide the library's time."""
    write, one = _library.load().spw_array_write, np.ones(1, np.uint32)
    offsets = (np.random.default_rng(1).permutation(count) * 2 * one.nbytes).tolist()
    with open_context(setting.device, BUDGET) as context:
        array, address = context.zeros(2 * count, np.uint32), one.ctypes.data
        start = time.process_time()
        failed = any(write(array._handle, offset, one.nbytes, address) for offset in offsets)
        seconds = time.process_time() - start
        require(not failed and np.array_equal(array.numpy(), [1, 0] * count), "a value is wrong")
    return seconds


def tenfold(setting: Setting) -> Iterator[Row]:
    """Time and memory for ten times the elements, steps, arrays, lines of source and writes."""
    for way, usual in USUAL.items():
        size = FACTOR * getattr(usual, way)
        seconds, growth = _measure(setting, usual)
        more_seconds, more_growth = _measure(setting, dataclasses.replace(usual, **{way: size}))
        name, against = f"{size:,} {way}", (TENTH, seconds)
        yield compare_growth(f"{name}: time", duration, more_seconds, against, FACTOR, TIMING_SLACK)
        against = TENTH, max(growth, MEMORY_NOISE)
        yield compare_growth(f"{name}: memory", mib, more_growth, against, FACTOR, MEMORY_SLACK)
    for way, measure, count in (
        ("ndarrays", _chain_on_ndarrays, 400),
        ("scattered writes", _scatter, 10_000),
    ):
        seconds, more_seconds = (
            min(measure(setting, size) for _ in range(REPETITIONS))
            for size in (count, FACTOR * count)
        )
        name, against = f"{FACTOR * count:,} {way}", (TENTH, seconds)
        yield compare_growth(f"{name}: time", duration, more_seconds, against, FACTOR, TIMING_SLACK)
