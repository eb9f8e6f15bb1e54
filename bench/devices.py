"""The GPU and the CPU together, against each alone, on data in host memory."""

import contextlib
import dataclasses
import time
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bench.support import data
from bench.support.driving import download, open_context
from bench.support.measure import timed
from bench.support.setting import GIB, KERNELS, Setting, UnavailableError, require
from bench.support.table import Row, compare_rates
from spillway import Array, Context, Grid
from spillway._abi import Access, DeviceType
from tests.support import c_api

DATA_BYTES = 8 * GIB
# The library times the devices in the first run and pins the data in the second, so the later runs
# show the steady rate.
RUNS = 6
# With empty caches, a CPU that nobody named joins only once another process has compiled for it.
JOINING_TRIES = 10
SECONDS_BETWEEN_TRIES = 0.5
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


def _repeat(
    context: Context, x: Array, run: Callable[[], object], runs: int
) -> tuple[list[float], dict[str, float]]:
    """Times `run`, each time with `x` on no device. Returns the seconds and the shares."""

    def launches() -> dict[str, float]:
        return {c_api.snapshot(r.device).id: r.launches for r in c_api.device_reports(context)}

    seconds = []
    for _ in range(runs):
        before = launches()
        download(x, Access.WRITE)
        seconds.append(timed(run))
    return seconds, {name: n - before.get(name, 0) for name, n in launches().items()}


def _sum_on(choice: str | None, values: NDArray[Any], awaits_cpu: bool) -> Outcome:
    with open_context(choice) as context:
        x, results = c_api.wrap(context, values), []

        def run() -> None:
            results.append(context.reduce("sum", "x", x=x, lanes=1))

        for _ in range(JOINING_TRIES if awaits_cpu else 0):
            if len(_repeat(context, x, run, 1)[1]) > 1:
                break
            time.sleep(SECONDS_BETWEEN_TRIES)
        return Outcome(*_repeat(context, x, run, RUNS), results[-1])


@contextlib.contextmanager
def _digests_on(choice: str, words: data.Words) -> Iterator[Callable[[int, int], Outcome]]:
    """Yields a function that times the level kernel, given its rounds and the number of runs."""
    with open_context(choice) as context:
        x, kernel = c_api.wrap(context, words), context.kernel(KERNELS / "level.cl")
        digests = context.zeros(words.size // WORDS_A_DIGEST, np.uint32)

        def run(rounds: int) -> None:
            kernel(Grid(digests.size), x=x, digests=digests, rounds=rounds)
            download(digests)

        yield lambda rounds, runs: Outcome(
            *_repeat(context, x, lambda: run(rounds), runs), digests.numpy()
        )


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
        outcomes[label] = _sum_on(choice, values, choice is None and setting.scale >= 1)
        result = outcomes[label].result
        require(np.allclose(result, expected, rtol=1e-12), f"{label}: {result}, not {expected}")
        require(result == outcomes["GPU alone"].result, f"{label}: the sum has other bits")
    return _row("devices: sum, left to Spillway", words.nbytes, outcomes, 0.95)


def _level(setting: Setting, cpu: str, words: data.Words) -> Row:
    with _digests_on(setting.device, words) as on_gpu, _digests_on(cpu, words) as on_cpu:
        # The rounds are raised or lowered until the CPU takes as long as the GPU. The GPU's time
        # does not depend on the rounds, because the bus limits it.
        rounds, gpu_seconds = 8, on_gpu(8, 3).best
        for _ in range(CALIBRATION_STEPS):
            if 0.9 < (ratio := gpu_seconds / on_cpu(rounds, 2).best) < 1.1:
                break
            rounds = min(max(round(rounds * ratio), 1), MOST_ROUNDS)
        outcomes = {"GPU alone": on_gpu(rounds, RUNS), "CPU alone": on_cpu(rounds, RUNS)}
    with _digests_on(f"{setting.device},{cpu}", words) as on_both:
        outcomes["together"] = on_both(rounds, RUNS)
    blocks = words.reshape(-1, WORDS_A_DIGEST)
    stride = max(1, len(blocks) // CHECKED_DIGESTS)
    mixed = blocks[::stride]
    for r in range(rounds):
        mixed = np.uint32(2654435761) * mixed + (mixed >> np.uint32(15) ^ np.uint32(r))
    expected = mixed.sum(1, dtype=np.uint32)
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
