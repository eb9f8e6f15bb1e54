"""Checked conversions to C's values. ctypes alone would silently truncate numbers and strings."""

import ctypes
import operator
import os
import re
from collections.abc import Iterable
from fractions import Fraction
from typing import Any, SupportsIndex

import numpy as np

from spillway._abi import Type
from spillway._errors import ArgumentError

FileName = str | os.PathLike[str]
Shape = SupportsIndex | Iterable[SupportsIndex]

_SIZE = re.compile(r"(\d+(?:\.\d+)?) ?(?:([KMGT])(iB|B)?|B)?", re.IGNORECASE)
_DTYPES: dict[Type, np.dtype[Any]] = {
    element: np.dtype(element.name.lower())
    for element in Type
    if element not in (Type.NONE, Type.STRUCT)
}
_TYPES = {dtype: element for element, dtype in _DTYPES.items()}


def c_string(text: FileName | None) -> bytes | None:
    encoded = None if text is None else os.fsencode(text)
    if encoded and b"\0" in encoded:
        raise ArgumentError(f"{text!r:.60} holds a NUL character; remove it")
    return encoded


def natural(value: SupportsIndex, name: str) -> int:
    number = operator.index(value)
    if not 0 <= number < 2**64:
        raise ArgumentError(f"{name} is {number}, but must lie between 0 and 2**64 - 1")
    return number


def naturals(values: Shape, name: str) -> tuple[int, ...]:
    listed = values if isinstance(values, Iterable) else [values]
    return tuple(natural(value, name) for value in listed)


def byte_count(size: int | str | None, name: str) -> int:
    """As on the command line: M and MiB are 2**20, MB is 10**6. Zero stands for the default."""
    if size is None:
        return 0
    if isinstance(size, str):
        if not (match := _SIZE.fullmatch(size)):
            raise ArgumentError(f"{name}={size!r} is no size; write one such as '512M' or '2GB'")
        number, prefix, suffix = (part.upper() for part in match.groups(""))
        power = "KMGT".index(prefix) + 1 if prefix else 0
        size = int(Fraction(number) * (1000 if suffix == "B" else 1024) ** power)
    if size == 0:
        raise ArgumentError(f"{name} is 0; leave it out to get the default")
    return natural(size, name)


def type_of(dtype: np.dtype[Any]) -> Type:
    if not dtype.isnative:
        raise ArgumentError(f"{dtype} has the other byte order; convert it with astype")
    if dtype.kind == "V" and not dtype.hasobject and not dtype.shape:
        return Type.STRUCT
    if dtype not in _TYPES:
        raise ArgumentError(f"kernels know no {dtype}; use numbers, or records of numbers")
    return _TYPES[dtype]


def dtype_of(element: int, item_bytes: int) -> np.dtype[Any]:
    return np.dtype(f"V{item_bytes}") if element == Type.STRUCT else _DTYPES[Type(element)]


def c_layout(dtype: np.dtype[Any], shape: tuple[int, ...]) -> tuple[Type, int, Any]:
    """The type, rank and shape of a new array. The library counts records in bytes."""
    element = type_of(dtype)
    sizes = (*shape, dtype.itemsize) if element == Type.STRUCT else shape
    return element, len(sizes), (ctypes.c_uint64 * len(sizes))(*sizes)
