"""Sums and maps as people write them without Spillway: with NumPy, CuPy, PyTorch and CUB."""

import contextlib
import functools
import importlib
import os
import time
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from bench.support import data
from bench.support.measure import best_time
from bench.support.setting import UnavailableError, require
from tests.support.plain import CudaDevice

JOBS = ("sum", "map")
CUPY = "CuPy loop"
CPU = f"NumPy on {data.THREADS} threads"
STREAMS = 3
# A chunk has 256 MiB at full scale.
CHUNKS = 64

# A peer does the named job on the words. For the job "sum" it returns the sum.
Peer = Callable[[str, data.Words], int]
# Bytes a second, by peer and then by job.
Rates = dict[str, dict[str, float]]


def _race(name: str, peer: Peer, memory: data.Words) -> Rates:
    """Fills the memory, and then times and checks each job on it."""
    words, rates = data.random_words(memory.nbytes), {}
    total = data.total(words)
    data.copy(memory, words)
    for job in JOBS:
        start = time.perf_counter()
        result = peer(job, memory)
        rates[job] = memory.nbytes / (time.perf_counter() - start)
        require(job != "sum" or result == total, f"{name} gave a wrong sum")
    data.check_mapped(memory, words, 1)
    return {name: rates}


def _warm_up(peer: Peer, memory: data.Words) -> None:
    for job in JOBS:
        peer(job, memory[: STREAMS * (memory.size // CHUNKS)])


def _on_cpu(job: str, words: data.Words) -> int:
    if job == "sum":
        return data.total(words)

    def map_piece(piece: slice) -> None:
        part = words[piece]
        part *= np.uint32(5)
        part += np.uint32(1)

    data.for_pieces(words.size, map_piece)
    return 0


@contextlib.contextmanager
def _cupy_on(index: int) -> Iterator[Any]:
    try:
        cupy = importlib.import_module("cupy")
    except ImportError as error:
        raise UnavailableError(str(error)) from error
    with cupy.cuda.Device(index):
        yield cupy
        cupy.get_default_memory_pool().free_all_blocks()
        cupy.get_default_pinned_memory_pool().free_all_blocks()


def _race_cupy(memory: data.Words, index: int) -> Rates:
    chunk = memory.size // CHUNKS

    def peer(job: str, words: data.Words) -> int:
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

    with _cupy_on(index) as cupy:
        _warm_up(peer, memory)
        return _race(CUPY, peer, memory)


def _race_torch(memory: data.Words, index: int) -> Rates:
    torch, chunk = importlib.import_module("torch"), memory.size // CHUNKS
    if not torch.cuda.is_available():
        raise UnavailableError("this PyTorch cannot use CUDA")

    def peer(job: str, words: data.Words) -> int:
        # PyTorch has no unsigned arithmetic, and signed words wrap to the same bits.
        host, sums = torch.from_numpy(words.view(np.int32)), []
        for turn, part in enumerate(host.split(chunk)):
            with torch.cuda.stream(streams[turn % STREAMS]):
                slot = slots[turn % STREAMS][: part.numel()]
                slot.copy_(part, non_blocking=True)
                if job == "sum":
                    sums.append(slot.sum(dtype=torch.int32))
                else:
                    part.copy_(slot.mul_(5).add_(1), non_blocking=True)
        torch.cuda.synchronize()
        return int(torch.stack(sums).sum().item()) % 2**32 if sums else 0

    with torch.cuda.device(index), CudaDevice(index) as device:
        streams = [torch.cuda.Stream() for _ in range(STREAMS)]
        slots = [torch.empty(chunk, dtype=torch.int32, device="cuda") for _ in streams]
        _warm_up(peer, memory)
        start = time.perf_counter()
        with device.pinned(memory):
            pinned = time.perf_counter()
            rates = _race("PyTorch pinned beforehand", peer, memory)
            raced = time.perf_counter()
        pinning = pinned - start + time.perf_counter() - raced
        slots.clear()
        torch.cuda.empty_cache()
    seconds = {job: memory.nbytes / r for job, r in rates["PyTorch pinned beforehand"].items()}
    with_pinning = {job: memory.nbytes / (seconds[job] + pinning) for job in JOBS}
    return {**rates, "PyTorch with its pinning": with_pinning}


@functools.cache
def on_ordinary_memory(nbytes: int, cuda_index: int | None) -> tuple[Rates, list[str]]:
    """The peers' rates on the same memory, and why any peer is missing. A card's OpenCL and CUDA
    devices share one measurement."""
    memory, absent = np.empty(nbytes // 4, np.uint32), []
    rates = _race(CPU, _on_cpu, memory)
    if cuda_index is None:
        return rates, ["CuPy and PyTorch need this card under CUDA"]
    for name, race in (("CuPy", _race_cupy), ("PyTorch", _race_torch)):
        try:
            rates |= race(memory, cuda_index)
        except Exception as error:  # a broken peer must not cost the other figures
            absent.append(f"no {name}: {error}")
    return rates, absent


def cub_sum(words: data.Words, cuda_index: int | None, runs: int) -> tuple[float, float]:
    """CUB's sum of the words as floats on the card, and its best time. CuPy is the way to CUB."""
    if cuda_index is None:
        raise UnavailableError("no single CUDA device is this card")
    os.environ["CUPY_ACCELERATORS"] = "cub"
    with _cupy_on(cuda_index) as cupy:
        x = cupy.asarray(words.view(np.float32))
        total = float(x.sum())
        seconds = best_time(functools.partial(lambda array: float(array.sum()), x), runs)
        del x
    return total, seconds
