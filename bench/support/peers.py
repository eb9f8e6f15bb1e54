"""The sum and the map of ordinary memory as people write them without Spillway."""

import dataclasses
import functools
import importlib
import time
from collections.abc import Callable
from typing import Any

import numpy as np

from bench.support import data
from bench.support.setting import Setting, UnavailableError, require
from tests.support.plain import CudaDevice

JOBS = ("sum", "map")
CUPY = "CuPy loop"
STREAMS = 3

# A peer does the named job on the words. For the job "sum" it returns the sum.
Peer = Callable[[str, data.Words], int]


@dataclasses.dataclass
class PeerRates:
    """Bytes a second by job and peer, and why any peer is missing."""

    rates: dict[str, dict[str, float]]
    absent: list[str]


def _on_cpu(job: str, words: data.Words) -> int:
    if job == "sum":
        return data.total(words)

    def map_piece(piece: slice) -> None:
        part = words[piece]
        part *= np.uint32(5)
        part += np.uint32(1)

    data.for_pieces(words.size, map_piece)
    return 0


def _with_cupy(cupy: Any, chunk: int, job: str, words: data.Words) -> int:
    total = 0
    for at in range(0, words.size, chunk):
        part = words[at : at + chunk]
        on_device = cupy.asarray(part)
        if job == "sum":
            total += int(on_device.sum(dtype=np.uint32))
        else:
            on_device *= np.uint32(5)
            on_device += np.uint32(1)
            on_device.get(out=part)
    cupy.cuda.Device().synchronize()
    return total % 2**32


def _with_torch(
    torch: Any, streams: list[Any], slots: list[Any], job: str, words: data.Words
) -> int:
    # PyTorch has no unsigned arithmetic, and signed words wrap to the same bits.
    host, sums = torch.from_numpy(words.view(np.int32)), []
    for turn, part in enumerate(host.split(slots[0].numel())):
        with torch.cuda.stream(streams[turn % STREAMS]):
            slot = slots[turn % STREAMS][: part.numel()]
            slot.copy_(part, non_blocking=True)
            if job == "sum":
                sums.append(slot.sum(dtype=torch.int32))
            else:
                part.copy_(slot.mul_(5).add_(1), non_blocking=True)
    torch.cuda.synchronize()
    return int(torch.stack(sums).sum().item()) % 2**32 if sums else 0


class _Race:
    """Times peers one after another on the same memory, and checks each."""

    def __init__(self, nbytes: int) -> None:
        self.words = data.random_words(nbytes)
        self.memory = np.empty_like(self.words)
        self.total = data.total(self.words)
        self.chunk = self.words.size // 64
        self.results = PeerRates({job: {} for job in JOBS}, [])

    def run(self, name: str, peer: Peer) -> None:
        data.copy(self.memory, self.words)
        for job in JOBS:
            start = time.perf_counter()
            result = peer(job, self.memory)
            rate = self.memory.nbytes / (time.perf_counter() - start)
            if job == "sum":
                require(result == self.total, f"{name} gave a wrong sum")
            else:
                data.check_mapped(self.memory, self.words, 1)
            self.results.rates[job][name] = rate

    def warm_up(self, peer: Peer) -> None:
        for job in JOBS:
            peer(job, self.memory[: STREAMS * self.chunk])


def free_cupy_pools(cupy: Any) -> None:
    cupy.get_default_memory_pool().free_all_blocks()
    cupy.get_default_pinned_memory_pool().free_all_blocks()


def _race_cupy(race: _Race, index: int) -> None:
    cupy = importlib.import_module("cupy")
    with cupy.cuda.Device(index):
        peer = functools.partial(_with_cupy, cupy, race.chunk)
        race.warm_up(peer)
        race.run(CUPY, peer)
        free_cupy_pools(cupy)


def _race_torch(race: _Race, index: int) -> None:
    torch = importlib.import_module("torch")
    if not torch.cuda.is_available():
        raise UnavailableError("this PyTorch cannot use CUDA")
    with torch.cuda.device(index), CudaDevice(index) as device:
        streams = [torch.cuda.Stream() for _ in range(STREAMS)]
        slots = [torch.empty(race.chunk, dtype=torch.int32, device="cuda") for _ in streams]
        peer = functools.partial(_with_torch, torch, streams, slots)
        race.warm_up(peer)
        start = time.perf_counter()
        with device.pinned(race.memory):
            pinned = time.perf_counter()
            race.run("PyTorch pinned beforehand", peer)
            raced = time.perf_counter()
        pinning = pinned - start + time.perf_counter() - raced
        slots.clear()
        torch.cuda.empty_cache()
    nbytes = race.memory.nbytes
    for rates in race.results.rates.values():
        seconds = nbytes / rates["PyTorch pinned beforehand"] + pinning
        rates["PyTorch with its pinning"] = nbytes / seconds


@functools.cache
def _measure(nbytes: int, cuda_index: int | None) -> PeerRates:
    race = _Race(nbytes)
    race.run(f"NumPy on {data.THREADS} threads", _on_cpu)
    if cuda_index is None:
        race.results.absent.append("CuPy and PyTorch need this card under CUDA")
        return race.results
    for name, run_peer in (("CuPy", _race_cupy), ("PyTorch", _race_torch)):
        try:
            run_peer(race, cuda_index)
        except Exception as error:  # a broken peer must not cost the other figures
            race.results.absent.append(f"no {name}: {error}")
    return race.results


def measure(setting: Setting) -> PeerRates:
    """A card's OpenCL and CUDA devices share one measurement. Chunks are 256 MiB at full scale."""
    try:
        index = setting.cuda_index()
    except UnavailableError:
        index = None
    return _measure(setting.data_bytes, index)
