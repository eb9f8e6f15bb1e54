"""Which elements of an array an index or a new shape selects."""

import dataclasses
import math
import operator
from typing import Any

import numpy as np
from numpy.typing import NDArray

_WAY_OUT = "; choose with np.where, write a kernel, or index the array's view() or numpy()"


class UnsupportedIndexError(IndexError):
    """NumPy would take the index."""


@dataclasses.dataclass(frozen=True)
class Selection:
    """Elements from `first` on, in C order. If there is a `pitch`, the rows of the first axis lie
    that many elements apart, and otherwise all elements are consecutive."""

    first: int
    shape: tuple[int, ...]
    pitch: int = 0

    def of(self, values: NDArray[Any]) -> NDArray[Any]:
        """A view of these elements of a contiguous array."""
        strides = [math.prod(self.shape[axis + 1 :]) for axis in range(len(self.shape))]
        strides[:1] = [self.pitch] if self.pitch else strides[:1]
        rest = values.reshape(-1)[self.first :]
        return np.ndarray(self.shape, rest.dtype, rest, 0, [s * rest.itemsize for s in strides])

    def reshaped(self, shape: Any) -> "Selection":
        if self.pitch:
            raise ValueError("a slice with a step cannot be reshaped; reshape its copy()")
        # An array whose elements have no bytes checks the shape as NumPy does, and finds a -1.
        return Selection(self.first, np.empty(self.shape, []).reshape(shape).shape)

    def indexed(self, index: Any) -> "Selection":
        """Takes integers, then one slice, and then only whole axes. None may stand anywhere."""
        items = [_checked(item) for item in (index if isinstance(index, tuple) else (index,))]
        shape = np.empty(self.shape, [])[(*items, *([] if ... in items else [...]))].shape
        items = [item for item in items if item is not None]
        if ... in items:
            at = items.index(...)
            items[at : at + 1] = [slice(None)] * (len(self.shape) - len(items) + 1)
        first, pitch, rows = self.first, self.pitch, 1
        for axis, (item, length) in enumerate(zip(items, self.shape, strict=False)):
            row = math.prod(self.shape[axis + 1 :])
            stride = row if axis else self.pitch or row
            chosen = range(length)[item]
            chosen = range(chosen, chosen + 1) if isinstance(chosen, int) else chosen
            if len(chosen) > 1 and chosen.step < 0:
                raise UnsupportedIndexError(f"an Array cannot be sliced backwards{_WAY_OUT}")
            if rows > 1 and len(chosen) != length:
                raise UnsupportedIndexError(
                    f"an Array is sliced along its first axis only{_WAY_OUT}"
                )
            if rows == 1:
                first += chosen[0] * stride if chosen else 0
                rows = len(chosen)
                pitch = chosen.step * stride if rows > 1 and chosen.step * stride != row else 0
        if pitch and shape[0] == 1:
            raise UnsupportedIndexError(
                f"an Array takes a step along its first axis only{_WAY_OUT}"
            )
        return Selection(first, shape, pitch) if math.prod(shape) else Selection(0, shape)


def _checked(item: Any) -> Any:
    if item is None or item is ... or isinstance(item, slice):
        return item
    is_mask = isinstance(item, bool) or getattr(item, "dtype", None) == np.bool_
    if is_mask or getattr(item, "shape", ()) or not hasattr(item, "__index__"):
        raise UnsupportedIndexError(
            f"an Array takes integers, slices, None and ... as indices, not this "
            f"{type(item).__name__}{_WAY_OUT}"
        )
    return operator.index(item)
