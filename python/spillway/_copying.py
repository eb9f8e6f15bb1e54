"""Copying between ndarrays on several cores. One core copies a few gigabytes a second, which is a
tenth of what the bus takes."""

import os
import threading
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

# Threads that fill the same huge page would each clear one, so a piece spans several.
_PIECE_BYTES = 16 << 20
_MOST_THREADS = 16

_Piece = tuple[NDArray[Any], NDArray[Any]]


def _pieces(target: NDArray[Any], source: NDArray[Any]) -> Iterator[_Piece]:
    """Halves both arrays until the parts are small. The axis is the one that leaves the longest
    runs of neighbouring elements in both."""
    axes = [axis for axis, length in enumerate(source.shape) if length > 1]
    if target.nbytes <= _PIECE_BYTES or not axes:
        yield target, source
        return
    axis = max(axes, key=lambda each: min(abs(source.strides[each]), target.strides[each]))
    for halves in zip(*(np.array_split(each, 2, axis) for each in (target, source)), strict=True):
        yield from _pieces(*halves)


def copy_values(target: NDArray[Any], source: NDArray[Any]) -> None:
    """The arrays have one shape and share no memory. No thread is left when this returns."""
    pieces, failures = list(_pieces(target, source))[::-1], []

    def work() -> None:
        while True:
            try:
                piece = pieces.pop()
            except IndexError:
                return
            try:
                np.copyto(*piece)
            except Exception as error:
                failures.append(error)

    helpers = []
    for _ in range(min(_MOST_THREADS, len(os.sched_getaffinity(0)), len(pieces)) - 1):
        helper = threading.Thread(target=work, name="spillway copy")
        try:
            helper.start()
        except RuntimeError:
            # A thread that cannot be started only makes the copy slower.
            break
        helpers.append(helper)
    work()
    for helper in helpers:
        helper.join()
    if failures:
        raise failures[0]
