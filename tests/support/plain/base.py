"""What both back ends of the plain launcher offer."""

from __future__ import annotations

import abc
import contextlib
import ctypes
import dataclasses
from collections.abc import Iterator, Sequence
from ctypes import c_void_p
from typing import Any

import numpy as np
from numpy.typing import NDArray

QUEUES = 2


class PlainError(Exception):
    """A vendor's library is missing or refused a call."""


@dataclasses.dataclass(frozen=True)
class Buffer:
    handle: int
    nbytes: int


@dataclasses.dataclass(frozen=True)
class Kernel:
    handle: int


@dataclasses.dataclass(frozen=True)
class LocalMemory:
    """The argument of an OpenCL `local` pointer."""

    nbytes: int


# Scalars are NumPy scalars of the parameter's exact type, or its bytes.
Argument = Buffer | LocalMemory | np.generic | bytes


def load_library(*names: str) -> ctypes.CDLL:
    for name in names:
        with contextlib.suppress(OSError):
            return ctypes.CDLL(name)
    raise PlainError(f"cannot load {names[0]}")


def check(code: int, call: str) -> None:
    if code:
        raise PlainError(f"{call} failed with {code}")


def scalar_bytes(argument: object) -> bytes:
    if isinstance(argument, np.generic):
        return argument.tobytes()
    if isinstance(argument, bytes):
        return argument
    raise TypeError(f"{argument!r} has no fixed size; use a NumPy scalar")


def address_of(host: NDArray[Any]) -> c_void_p:
    if not host.flags.c_contiguous:
        raise ValueError("the array must be contiguous")
    return c_void_p(host.ctypes.data)


class Device(abc.ABC):
    """One device with two in-order queues. Kernels run on queue 0. Closing frees everything."""

    name: str

    def __init__(self) -> None:
        self._buffers: set[Buffer] = set()

    def __enter__(self) -> Device:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self.free(*self._buffers)
        self._close()

    def allocate(self, nbytes: int) -> Buffer:
        # Neither interface has empty buffers.
        buffer = Buffer(self._allocate(max(nbytes, 1)), nbytes)
        self._buffers.add(buffer)
        return buffer

    def free(self, *buffers: Buffer) -> None:
        for buffer in buffers:
            self._buffers.remove(buffer)
            self._free(buffer)

    def buffer(self, host: NDArray[Any]) -> Buffer:
        """A new buffer that holds a copy of `host`."""
        buffer = self.allocate(host.nbytes)
        self.upload(buffer, host)
        return buffer

    def upload(
        self, buffer: Buffer, host: NDArray[Any], offset: int = 0, queue: int = 0, wait: bool = True
    ) -> None:
        self._copy(True, buffer, host, offset, queue, wait)

    def download(
        self, buffer: Buffer, host: NDArray[Any], offset: int = 0, queue: int = 0, wait: bool = True
    ) -> None:
        self._copy(False, buffer, host, offset, queue, wait)

    def _copy(
        self, up: bool, buffer: Buffer, host: NDArray[Any], offset: int, queue: int, wait: bool
    ) -> None:
        if offset < 0 or offset + host.nbytes > buffer.nbytes:
            raise ValueError("the copy does not lie within the buffer")
        if host.nbytes:
            self._enqueue_copy(up, buffer, host, offset, queue)
        if wait:
            self._wait(queue)

    def finish(self) -> None:
        for queue in range(QUEUES):
            self._wait(queue)

    @contextlib.contextmanager
    def pinned(self, host: NDArray[Any]) -> Iterator[None]:
        """Pins `host` in place, so that copies from and to it are direct and asynchronous."""
        token = self._pin(host)
        try:
            yield
        finally:
            self.finish()
            self._unpin(token)

    def launch(
        self,
        kernel: Kernel,
        arguments: Sequence[Argument],
        global_size: Sequence[int],
        local_size: Sequence[int] | None = None,
        shared_bytes: int = 0,
    ) -> None:
        """Enqueues a launch. Sizes count work-items; CUDA rounds up to whole blocks."""
        if local_size is not None:
            local_size = [*local_size, 1, 1][: len(global_size)]
        if all(global_size):
            self._launch(kernel, arguments, global_size, local_size, shared_bytes)

    def run(
        self,
        kernel: Kernel,
        arguments: Sequence[Argument | NDArray[Any]],
        global_size: Sequence[int],
        local_size: Sequence[int] | None = None,
        shared_bytes: int = 0,
    ) -> None:
        """One launch on host arrays, which change in place. An array given twice is one buffer."""
        arrays = {id(a): a for a in arguments if isinstance(a, np.ndarray)}
        buffers = {key: self.buffer(array) for key, array in arrays.items()}
        try:
            bound = [buffers[id(a)] if isinstance(a, np.ndarray) else a for a in arguments]
            self.launch(kernel, bound, global_size, local_size, shared_bytes)
            for key, array in arrays.items():
                if array.flags.writeable:
                    self.download(buffers[key], array)
            self.finish()
        finally:
            self.free(*buffers.values())

    @abc.abstractmethod
    def compile(self, source: str, name: str, flags: Sequence[str] = ()) -> Kernel: ...

    @abc.abstractmethod
    def _close(self) -> None: ...

    @abc.abstractmethod
    def _allocate(self, nbytes: int) -> int: ...

    @abc.abstractmethod
    def _free(self, buffer: Buffer) -> None: ...

    @abc.abstractmethod
    def _enqueue_copy(
        self, up: bool, buffer: Buffer, host: NDArray[Any], offset: int, queue: int
    ) -> None: ...

    @abc.abstractmethod
    def _wait(self, queue: int) -> None: ...

    @abc.abstractmethod
    def _pin(self, host: NDArray[Any]) -> c_void_p: ...

    @abc.abstractmethod
    def _unpin(self, token: c_void_p) -> None: ...

    @abc.abstractmethod
    def _launch(
        self,
        kernel: Kernel,
        arguments: Sequence[Argument],
        global_size: Sequence[int],
        local_size: Sequence[int] | None,
        shared_bytes: int,
    ) -> None: ...
