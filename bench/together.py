"""The GPU and the CPU together, against each alone, on data in host memory."""

import contextlib
import dataclasses
import functools
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bench import data
from bench.meters import timed
from bench.rows import Row, compare_rates
from bench.setting import GIB, KERNELS, Setting, UnavailableError, require
from tests.support import library
from tests.support.formulas import Formula
from tests.support.library import Access, Context, DeviceType

DATA_BYTES = 8 * GIB
# The first run times the devices and the second pins, so the later ones show the steady rate.
RUNS = 6
WORDS_A_DIGEST = 64
CHECKED_DIGESTS = 4096
MOST_ROUNDS = 4096
CALIBRATION_STEPS = 4
# A GPU that is twice as fast as the CPU can gain at most a half.
LEVEL_WITHIN = 1.5


@dataclasses.dataclass
class Outcome:
    seconds: list[float]
    result: NDArray[Any]
    shares: dict[str, float]

    @property
    def best(self) -> float:
        return min(self.seconds)


class Contender:
    """A choice of devices, with the data wrapped."""

    def __init__(self, context: Context, values: NDArray[Any]) -> None:
        self._context, self._size = context, values.size
        self._x = context.wrap(values)

    def _launches(self) -> dict[str, float]:
        return {each.device.id: each.launches for each in self._context.device_reports()}

    def _repeat(self, run: Callable[[], library.Array], runs: int) -> Outcome:
        seconds, results = [], []

        def run_and_fetch() -> None:
            results.append(run())
            with results[-1].acquire():
                pass

        for _ in range(runs):
            before = self._launches()
            # Writing leaves nothing valid on any device.
            with self._x.acquire(Access.WRITE):
                pass
            seconds.append(timed(run_and_fetch))
        shares = {name: done - before.get(name, 0) for name, done in self._launches().items()}
        return Outcome(seconds, results[-1].read(), shares)

    def sum(self) -> Outcome:
        formula = Formula(self._context, "x", x=self._x)
        return self._repeat(functools.partial(formula.reduce, "sum"), RUNS)

    @functools.cached_property
    def _level(self) -> tuple[library.Kernel, library.Array]:
        digests = self._context.create(np.uint32, self._size // WORDS_A_DIGEST)
        return self._context.kernel(KERNELS / "level.cl").bind(x=self._x, digests=digests), digests

    def digest(self, rounds: int, runs: int = RUNS) -> Outcome:
        kernel, digests = self._level

        def run() -> library.Array:
            kernel.bind(rounds=rounds).launch(self._size // WORDS_A_DIGEST)
            return digests

        return self._repeat(run, runs)


@contextlib.contextmanager
def _contender(choice: str | None, values: NDArray[Any]) -> Iterator[Contender]:
    with Context(choice) as context:
        yield Contender(context, values)


def _cpu_beside(setting: Setting) -> str:
    if not setting.device.startswith("opencl"):
        raise UnavailableError("a CPU joins in through OpenCL only")
    for device in library.devices():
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
    """The bus limits the GPU whatever the rounds, and the CPU's time grows with them."""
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


def both(setting: Setting) -> Iterator[Row]:
    """A sum with the devices left to Spillway, and a kernel on which GPU and CPU are level."""
    cpu = _cpu_beside(setting)
    words = data.page_aligned(setting.scaled(DATA_BYTES) // 4)
    data.randomize(words)
    yield _reduction(setting, cpu, words)
    yield _level(setting, cpu, words)
