"""What the plain Python programs share: making and hashing gigabytes on every core.

These programs stand for a user's, so they import nothing that loads Spillway.
"""

import hashlib
import json
import math
import os
import zlib
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float32]

THREADS = min(16, len(os.sched_getaffinity(0)))
PIECE_BYTES = 16 << 20


def _pieces(array: NDArray[Any]) -> list[NDArray[np.uint8]]:
    memory = array.reshape(-1).view(np.uint8)
    return [memory[at : at + PIECE_BYTES] for at in range(0, memory.size, PIECE_BYTES)]


def random_floats(*shape: int, seed: int = 0) -> Floats:
    """Numbers in [0, 1) that depend only on the seed."""
    values = np.empty(math.prod(shape), np.float32)

    def fill(number: int, piece: NDArray[np.uint8]) -> None:
        generator = np.random.Generator(np.random.SFC64([seed, number]))
        generator.random(out=piece.view(np.float32), dtype=np.float32)

    pieces = _pieces(values)
    with ThreadPoolExecutor(THREADS) as pool:
        list(pool.map(fill, range(len(pieces)), pieces))
    return values.reshape(shape)


def print_outcome(results: list[NDArray[Any]], **figures: object) -> None:
    """Prints a hash of the results and the figures, as JSON."""
    pieces = [piece.data for result in results for piece in _pieces(result)]
    with ThreadPoolExecutor(THREADS) as pool:
        sums = list(pool.map(zlib.crc32, pieces))
    print(json.dumps({"hash": hashlib.sha256(str(sums).encode()).hexdigest()[:16], **figures}))
