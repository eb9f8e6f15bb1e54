"""Making, copying and checking many gigabytes, on every core."""

import functools
import os
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from bench.support.setting import MIB, require

Words = NDArray[np.uint32]
T = TypeVar("T")

THREADS = min(16, len(os.sched_getaffinity(0)))
# Pieces are large enough that threads rarely compete for the interpreter's lock, and small enough
# that temporary copies add little to the memory in use.
PIECE_WORDS = MIB
HUGE_PAGE = 2 * MIB
SEED = 1


@functools.cache
def _threads() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(THREADS)


def for_pieces(words: int, work: Callable[[slice], T]) -> list[T]:
    """Calls `work` on all threads with slices that cover `words` words, and lists the results."""
    pieces = [slice(at, min(at + PIECE_WORDS, words)) for at in range(0, words, PIECE_WORDS)]
    share = max(1, -(-len(pieces) // THREADS))
    runs = [pieces[at : at + share] for at in range(0, len(pieces), share)]
    # All threads must have ended before an exception frees the memory that they work on.
    futures: list[Future[list[T]]] = [_threads().submit(list, map(work, run)) for run in runs]
    wait(futures)
    return [result for future in futures for result in future.result()]


def as_words(array: NDArray[Any]) -> Words:
    return array.reshape(-1).view(np.uint32)


def randomize_piece(words: Words, piece: slice) -> Words:
    """The bits of floats in [0, 1), so that one data set serves integer and float kernels."""
    generator = np.random.Generator(np.random.SFC64([SEED, piece.start]))
    generator.random(out=words.view(np.float32), dtype=np.float32)
    return words


def randomize(words: Words) -> Words:
    for_pieces(words.size, lambda piece: randomize_piece(words[piece], piece))
    return words


@functools.lru_cache(maxsize=1)
def random_words(nbytes: int) -> Words:
    """The input of every benchmark."""
    words = randomize(np.empty(nbytes // 4, np.uint32))
    words.flags.writeable = False
    return words


def random_pages(words: int) -> Words:
    """Random words in huge pages that hold nothing else, so that pinning pins no other data."""
    room = np.empty(words + HUGE_PAGE // 2, np.uint32)
    start = -room.ctypes.data % HUGE_PAGE // 4
    return randomize(room[start : start + words])


def copy(destination: NDArray[Any], source: Words) -> None:
    words = as_words(destination)
    for_pieces(words.size, lambda piece: np.copyto(words[piece], source[piece]))


def total(words: Words) -> int:
    """What the sum kernel computes."""
    sums = for_pieces(words.size, lambda piece: int(words[piece].sum(dtype=np.uint32)))
    return sum(sums) % 2**32


def mapped(words: Words, times: int) -> Words:
    """What the map kernel makes of the words when it runs that many times."""
    factor, addend = 1, 0
    for _ in range(times):
        factor, addend = 5 * factor % 2**32, (5 * addend + 1) % 2**32
    result = words * np.uint32(factor)
    result += np.uint32(addend)
    return result


def check_pieces(result: NDArray[Any], expected: Callable[[slice], Words]) -> None:
    words = as_words(result)
    same = for_pieces(words.size, lambda piece: np.array_equal(words[piece], expected(piece)))
    require(all(same), f"{same.count(False)} of {len(same)} pieces differ from the reference")


def check_equal(result: NDArray[Any], expected: Words) -> None:
    check_pieces(result, lambda piece: expected[piece])


def check_mapped(result: NDArray[Any], source: Words, times: int) -> None:
    check_pieces(result, lambda piece: mapped(source[piece], times))
