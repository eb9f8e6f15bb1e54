"""The GPU and the CPU together, against each alone, on data in host memory."""

import contextlib
import dataclasses
import functools
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bench.support import data
from bench.support.driving import download, open_context
from bench.support.measure import timed
from bench.support.setting import GIB, KERNELS, Setting, UnavailableError, require
from bench.support.table import Row, compare_rates
from spillway import Array, Context, Grid, Kernel
from spillway._abi import Access, DeviceType
from tests.support import c_api

DATA_BYTES = 8 * GIB
# The library times the devices in the first run and pins the data in the second, so the later runs
# show the steady rate.
RUNS = 6
WORDS_A_DIGEST = 64
CHECKED_DIGESTS = 4096
MOST_ROUNDS = 4096
CALIBRATION_STEPS = 4
# The devices count as level within this factor. With more, the target is out of reach: adding a CPU
# to a GPU that is twice as fast gains at most a half.
LEVEL_WITHIN = 1.5


@dataclasses.dataclass
class Outcome:
    """`shares` has the part of the last run's launches that each device ran."""

    seconds: list[float]
    shares: dict[str, float]
    result: NDArray[Any]

    @property
    def best(self) -> float:
        return min(self.seconds)


class Contender:
    """A choice of devices, with the data wrapped."""

    def __init__(self, context: Context, values: NDArray[Any]) -> None:
        self._context, self._size = context, values.size
        self._x = c_api.wrap(context, values)

    def _launches(self) -> dict[str, float]:
        reports = c_api.device_reports(self._context)
        return {c_api.snapshot(each.device).id: each.launches for each in reports}

    def _repeat(self, run: Callable[[], object], runs: int) -> tuple[list[float], dict[str, float]]:
        seconds = []
        for _ in range(runs):
            before = self._launches()
            download(self._x, Access.WRITE)
            seconds.append(timed(run))
        return seconds, {name: n - before.get(name, 0) for name, n in self._launches().items()}

    def sum(self) -> Outcome:
        results = []

        def run() -> None:
            results.append(self._context.reduce("sum", "x", x=self._x, lanes=1))

        return Outcome(*self._repeat(run, RUNS), results[-1])

    @functools.cached_property
    def _level(self) -> tuple[Kernel, Array]:
        digests = self._context.zeros(self._size // WORDS_A_DIGEST, np.uint32)
        return self._context.kernel(KERNELS / "level.cl"), digests

    def digest(self, rounds: int, runs: int = RUNS) -> Outcome:
        kernel, digests = self._level

        def run() -> None:
            kernel(Grid(digests.size), x=self._x, digests=digests, rounds=rounds)
            download(digests)

        return Outcome(*self._repeat(run, runs), digests.numpy())


@contextlib.contextmanager
def _contender(choice: str | None, values: NDArray[Any]) -> Iterator[Contender]:
    with open_context(choice) as context:
        yield Contender(context, values)


def _cpu_beside(setting: Setting) -> str:
    if not setting.device.startswith("opencl"):
        raise UnavailableError("a CPU joins in through OpenCL only")
    for device in c_api.devices():
        if device.type == DeviceType.CPU and device.id != setting.device:
            return str(device.id)
    raise UnavailableError("no other OpenCL device is a CPU; install PoCL")


def _row(name: str, nbytes: int, outcomes: dict[str, Outcome], least: float, more: str = "") -> Row:
    together = outcomes["together"]
    better = min(("GPU alone", "CPU alone"), key=lambda label: outcomes[label].best)
    rates = ", ".join(f"{label} {nbytes / each.best / 1e9:.1f}" for label, each in outcomes.items())
    shares = ", ".join(f"{device} {share:.2f}" for device, share in together.shares.items())
    runs = " ".join(f"{seconds:.3f}" for seconds in together.seconds)
    return compare_rates(
        name,
        nbytes / together.best,
        (better, nbytes / outcomes[better].best),
        least,
        f"{more}{rates} GB/s; launches: {shares}; seconds: {runs}",
        {label: each.seconds for label, each in outcomes.items()},
    )


def _reduction(setting: Setting, cpu: str, words: data.Words) -> Row:
    values, outcomes = words.view(np.float32), {}
    expected = sum(data.for_pieces(values.size, lambda piece: values[piece].sum(dtype=np.float64)))
    for label, choice in (("GPU alone", setting.device), ("CPU alone", cpu), ("together", None)):
        with _contender(choice, values) as contender:
            outcomes[label] = contender.sum()
        result = outcomes[label].result
        require(np.allclose(result, expected, rtol=1e-12), f"{label}: {result}, not {expected}")
        require(result == outcomes["GPU alone"].result, f"{label}: the sum has other bits")
    return _row("devices: sum, left to Spillway", words.nbytes, outcomes, 0.95)


def _digests_of(words: data.Words, rounds: int) -> data.Words:
    for r in range(rounds):
        words = np.uint32(2654435761) * words + (words >> np.uint32(15) ^ np.uint32(r))
    return np.asarray(words.sum(1, dtype=np.uint32))


def _level_rounds(cpu: Contender, gpu_seconds: float) -> int:
    """The number of rounds at which the CPU takes as long as the GPU. The GPU's time does not
    depend on the rounds, because the bus limits it."""
    rounds = 8
    for _ in range(CALIBRATION_STEPS):
        ratio = gpu_seconds / cpu.digest(rounds, runs=2).best
        if 0.9 < ratio < 1.1:
            break
        rounds = min(max(round(rounds * ratio), 1), MOST_ROUNDS)
    return rounds


def _level(setting: Setting, cpu: str, words: data.Words) -> Row:
    with _contender(setting.device, words) as on_gpu, _contender(cpu, words) as on_cpu:
        rounds = _level_rounds(on_cpu, on_gpu.digest(8, runs=3).best)
        outcomes = {"GPU alone": on_gpu.digest(rounds), "CPU alone": on_cpu.digest(rounds)}
    with _contender(f"{setting.device},{cpu}", words) as contender:
        outcomes["together"] = contender.digest(rounds)
    blocks = words.reshape(-1, WORDS_A_DIGEST)
    stride = max(1, len(blocks) // CHECKED_DIGESTS)
    expected = _digests_of(blocks[::stride], rounds)
    for label, outcome in outcomes.items():
        require(np.array_equal(outcome.result[::stride], expected), f"{label}: wrong digests")
        data.check_equal(outcome.result, outcomes["GPU alone"].result)
    faster, slower = sorted(outcomes[f"{kind} alone"].best for kind in ("GPU", "CPU"))
    remark = f"{rounds} rounds{'' if slower < LEVEL_WITHIN * faster else ', NOT level'}; "
    return _row("devices: level kernel", words.nbytes, outcomes, 1.4, remark)


def together(setting: Setting) -> Iterator[Row]:
    """A sum with the devices left to Spillway, and a kernel on which GPU and CPU are level."""
    cpu = _cpu_beside(setting)
    words = data.random_pages(setting.scaled(DATA_BYTES) // 4)
    yield _reduction(setting, cpu, words)
    yield _level(setting, cpu, words)
