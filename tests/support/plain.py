"""Plain launches of untouched source, straight through the vendor's library.

No Spillway code takes part, so this is the tests' oracle and the benchmarks' baseline.

    with open_device("opencl:0") as device:
        kernel = device.compile(source, "scale")
        device.run(kernel, [values, np.float32(2)], [values.size], [64])
"""

from __future__ import annotations

import abc
import contextlib
import ctypes
import dataclasses
import functools
import os
from collections.abc import Callable, Iterator, Sequence
from ctypes import byref, c_char_p, c_int, c_size_t, c_uint, c_uint64, c_void_p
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


# A scalar must be a NumPy scalar of the parameter's exact type.
Argument = Buffer | np.generic


class Library:
    """A vendor's library, which is loaded at the first call under the first name that works."""

    def __init__(self, *names: str) -> None:
        self._names = names

    @functools.cached_property
    def functions(self) -> ctypes.CDLL:
        for name in self._names:
            with contextlib.suppress(OSError):
                return ctypes.CDLL(name)
        raise PlainError(f"cannot load {self._names[0]}")

    def __call__(self, name: str, *arguments: Any) -> None:
        if code := getattr(self.functions, name)(*arguments):
            raise PlainError(f"{name} failed with {code}")


def _address_of(host: NDArray[Any]) -> c_void_p:
    if not host.flags.c_contiguous:
        raise ValueError("the array must be contiguous")
    return c_void_p(host.ctypes.data)


def _bytes_of(argument: Argument) -> bytes:
    if isinstance(argument, Buffer):
        return bytes(c_void_p(argument.handle))
    if not isinstance(argument, np.generic):
        raise TypeError(f"{argument!r} has no fixed size; use a NumPy scalar")
    return argument.tobytes()


class Device(abc.ABC):
    """One device with two in-order queues. Kernels run on queue 0. Closing frees everything."""

    name: str

    def __init__(self) -> None:
        self._buffers: set[Buffer] = set()
        # A back end adds the release of each object that lasts as long as the device.
        self._releases = contextlib.ExitStack()

    def __enter__(self) -> Device:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self.free(*self._buffers)
        self.finish()
        self._releases.close()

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
        unpin = self._pin(host)
        try:
            yield
        finally:
            self.finish()
            unpin()

    def launch(
        self,
        kernel: c_void_p,
        arguments: Sequence[Argument],
        items: Sequence[int],
        group: Sequence[int],
    ) -> None:
        """Enqueues a launch. Sizes count work-items, and `items` is rounded up to whole groups."""
        group = [*group, 1, 1][: len(items)]
        groups = [-(-count // size) for count, size in zip(items, group, strict=True)]
        if all(groups):
            self._launch(kernel, list(map(_bytes_of, arguments)), groups, group)

    def run(
        self,
        kernel: c_void_p,
        arguments: Sequence[Argument | NDArray[Any]],
        items: Sequence[int],
        group: Sequence[int],
    ) -> None:
        """One launch on host arrays, which change in place. An array given twice is one buffer."""
        arrays = {id(a): a for a in arguments if isinstance(a, np.ndarray)}
        buffers = {key: self.buffer(array) for key, array in arrays.items()}
        try:
            bound = [buffers[id(a)] if isinstance(a, np.ndarray) else a for a in arguments]
            self.launch(kernel, bound, items, group)
            for key, array in arrays.items():
                if array.flags.writeable:
                    self.download(buffers[key], array)
            self.finish()
        finally:
            self.free(*buffers.values())

    @abc.abstractmethod
    def compile(self, source: str, name: str, flags: Sequence[str] = ()) -> c_void_p: ...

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
    def _pin(self, host: NDArray[Any]) -> Callable[[], None]:
        """Returns the function that unpins the array."""

    @abc.abstractmethod
    def _launch(
        self, kernel: c_void_p, values: list[bytes], groups: list[int], group: list[int]
    ) -> None: ...


# ---- OpenCL

CL_DEVICE_TYPE_ALL = 0xFFFFFFFF
CL_DEVICE_NAME = 0x102B
CL_PROGRAM_BUILD_LOG = 0x1183
CL_MEM_READ_WRITE = 1
CL_MEM_USE_HOST_PTR = 8
MOST_HANDLES = 64

_opencl = Library("libOpenCL.so.1")


def _create(name: str, *arguments: Any) -> c_void_p:
    function, code = getattr(_opencl.functions, name), c_int()
    function.restype = c_void_p
    handle = function(*arguments, byref(code))
    if code.value:
        raise PlainError(f"{name} failed with {code.value}")
    return c_void_p(handle)


def _handles(name: str, *arguments: Any) -> list[c_void_p]:
    """Having no platform or no device is an error code, and here an empty list."""
    handles, count = (c_void_p * MOST_HANDLES)(), c_uint()
    code = getattr(_opencl.functions, name)(*arguments, MOST_HANDLES, handles, byref(count))
    return [] if code else [c_void_p(handle) for handle in handles[: count.value]]


def _text(name: str, *arguments: Any) -> str:
    size = c_size_t()
    _opencl(name, *arguments, c_size_t(0), None, byref(size))
    text = ctypes.create_string_buffer(size.value + 1)
    _opencl(name, *arguments, size, text, None)
    return text.value.decode(errors="replace")


class OpenClDevice(Device):
    def __init__(self, index: int) -> None:
        super().__init__()
        devices = [
            device
            for platform in _handles("clGetPlatformIDs")
            for device in _handles("clGetDeviceIDs", platform, c_uint64(CL_DEVICE_TYPE_ALL))
        ]
        # The Khronos loader cuts this list short in place, and child processes would inherit that.
        if drivers := os.environ.get("OCL_ICD_FILENAMES"):
            os.putenv("OCL_ICD_FILENAMES", drivers)
        if index >= len(devices):
            raise PlainError(f"there is no opencl:{index}")
        self._device = devices[index]
        self.name = _text("clGetDeviceInfo", self._device, CL_DEVICE_NAME)
        self._context = self._own("Context", None, 1, byref(self._device), None, None)
        queue = self._context, self._device, c_uint64(0)
        self._queues = [self._own("CommandQueue", *queue) for _ in range(QUEUES)]

    def _own(self, kind: str, *arguments: Any) -> c_void_p:
        """Creates an object that lasts until the device is closed."""
        handle = _create(f"clCreate{kind}", *arguments)
        self._releases.callback(_opencl, f"clRelease{kind}", handle)
        return handle

    def compile(self, source: str, name: str, flags: Sequence[str] = ()) -> c_void_p:
        text, options, device = c_char_p(source.encode()), " ".join(flags).encode(), self._device
        program = _create("clCreateProgramWithSource", self._context, 1, byref(text), None)
        self._releases.callback(_opencl, "clReleaseProgram", program)
        if _opencl.functions.clBuildProgram(program, 1, byref(device), options, None, None):
            raise PlainError(_text("clGetProgramBuildInfo", program, device, CL_PROGRAM_BUILD_LOG))
        return self._own("Kernel", program, name.encode())

    def _create_buffer(self, flags: int, nbytes: int, host: c_void_p | None) -> c_void_p:
        return _create("clCreateBuffer", self._context, c_uint64(flags), c_size_t(nbytes), host)

    def _allocate(self, nbytes: int) -> int:
        return self._create_buffer(CL_MEM_READ_WRITE, nbytes, None).value or 0

    def _free(self, buffer: Buffer) -> None:
        _opencl("clReleaseMemObject", c_void_p(buffer.handle))

    def _enqueue_copy(
        self, up: bool, buffer: Buffer, host: NDArray[Any], offset: int, queue: int
    ) -> None:
        name = "clEnqueueWriteBuffer" if up else "clEnqueueReadBuffer"
        span = c_size_t(offset), c_size_t(host.nbytes), _address_of(host)
        _opencl(name, self._queues[queue], c_void_p(buffer.handle), 0, *span, 0, None, None)
        _opencl("clFlush", self._queues[queue])

    def _wait(self, queue: int) -> None:
        _opencl("clFinish", self._queues[queue])

    def _pin(self, host: NDArray[Any]) -> Callable[[], None]:
        # NVIDIA pins the memory for as long as this buffer lives, and takes no device memory for
        # it while it is never mapped or used.
        flags = CL_MEM_READ_WRITE | CL_MEM_USE_HOST_PTR
        buffer = self._create_buffer(flags, host.nbytes, _address_of(host))
        return lambda: _opencl("clReleaseMemObject", buffer)

    def _launch(
        self, kernel: c_void_p, values: list[bytes], groups: list[int], group: list[int]
    ) -> None:
        for index, value in enumerate(values):
            _opencl("clSetKernelArg", kernel, index, c_size_t(len(value)), value)
        sizes = c_size_t * len(group)
        items = (count * size for count, size in zip(groups, group, strict=True))
        shape = len(group), None, sizes(*items), sizes(*group)
        _opencl("clEnqueueNDRangeKernel", self._queues[0], kernel, *shape, 0, None, None)


# ---- CUDA

CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR = 75
CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR = 76
CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES = 8
CU_STREAM_NON_BLOCKING = 1
NVRTCS = ("libnvrtc.so", "libnvrtc.so.13", "libnvrtc.so.12", "/usr/local/cuda/lib64/libnvrtc.so")

_cuda = Library("libcuda.so.1")
_chosen_nvrtc = os.environ.get("SPILLWAY_NVRTC_LIBRARY")
_nvrtc = Library(_chosen_nvrtc) if _chosen_nvrtc else Library(*NVRTCS)


def _fetch(name: str, program: c_void_p) -> bytes:
    size = c_size_t()
    _nvrtc(name + "Size", program, byref(size))
    room = ctypes.create_string_buffer(size.value)
    _nvrtc(name, program, room)
    return room.raw


@contextlib.contextmanager
def _compiled(source: str, names: Sequence[str], flags: Sequence[str]) -> Iterator[c_void_p]:
    program = c_void_p()
    options = (c_char_p * len(flags))(*(flag.encode() for flag in flags))
    _nvrtc("nvrtcCreateProgram", byref(program), source.encode(), b"plain.cu", 0, None, None)
    try:
        for name in names:
            _nvrtc("nvrtcAddNameExpression", program, name.encode())
        if _nvrtc.functions.nvrtcCompileProgram(program, len(options), options):
            raise PlainError(_fetch("nvrtcGetProgramLog", program).decode(errors="replace"))
        yield program
    finally:
        _nvrtc("nvrtcDestroyProgram", byref(program))


def _compile_cubin(source: str, name: str, flags: Sequence[str]) -> tuple[bytes, bytes]:
    """Returns the machine code, and the kernel's mangled name in it."""
    mangled = c_char_p()
    with _compiled(source, [name], flags) as program:
        _nvrtc("nvrtcGetLoweredName", program, name.encode(), byref(mangled))
        return _fetch("nvrtcGetCUBIN", program), mangled.value or b""


def compile_ptx(source: str, flags: Sequence[str]) -> str:
    """It needs NVRTC, but no GPU."""
    with _compiled(source, [], flags) as program:
        return _fetch("nvrtcGetPTX", program).rstrip(b"\0").decode()


class CudaDevice(Device):
    """It works in the card's primary context."""

    def __init__(self, index: int) -> None:
        super().__init__()
        self._device, self._context = c_int(), c_void_p()
        _cuda("cuInit", 0)
        _cuda("cuDeviceGet", byref(self._device), index)
        name = ctypes.create_string_buffer(256)
        _cuda("cuDeviceGetName", name, len(name), self._device)
        self.name = name.value.decode()
        _cuda("cuDevicePrimaryCtxRetain", byref(self._context), self._device)
        self._releases.callback(_cuda, "cuDevicePrimaryCtxRelease_v2", self._device)
        self._streams = [c_void_p() for _ in range(QUEUES)]
        for stream in self._streams:
            self._in_context("cuStreamCreate", byref(stream), CU_STREAM_NON_BLOCKING)
            self._releases.callback(self._in_context, "cuStreamDestroy_v2", stream)

    def _in_context(self, name: str, *arguments: Any) -> None:
        """Restores the thread's context, so that it cannot hide a product that sets none."""
        _cuda("cuCtxPushCurrent_v2", self._context)
        try:
            _cuda(name, *arguments)
        finally:
            _cuda("cuCtxPopCurrent_v2", byref(c_void_p()))

    def _attribute(self, attribute: int) -> int:
        value = c_int()
        _cuda("cuDeviceGetAttribute", byref(value), attribute, self._device)
        return value.value

    def free_bytes(self) -> int:
        """The driver's figure for the whole card, which every process and OpenCL count against."""
        free, total = c_size_t(), c_size_t()
        self._in_context("cuMemGetInfo_v2", byref(free), byref(total))
        return free.value

    def compile(self, source: str, name: str, flags: Sequence[str] = ()) -> c_void_p:
        major = self._attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)
        minor = self._attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)
        image, mangled = _compile_cubin(source, name, [f"-arch=sm_{major}{minor}", *flags])
        module, function = c_void_p(), c_void_p()
        self._in_context("cuModuleLoadData", byref(module), image)
        self._releases.callback(self._in_context, "cuModuleUnload", module)
        self._in_context("cuModuleGetFunction", byref(function), module, mangled)
        return function

    def occupancy(self, kernel: c_void_p, block_size: int, shared_bytes: int) -> int:
        """The driver's count of blocks that one multiprocessor holds."""
        attribute, blocks = CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, c_int()
        self._in_context("cuFuncSetAttribute", kernel, attribute, shared_bytes)
        arguments = byref(blocks), kernel, block_size, c_size_t(shared_bytes)
        self._in_context("cuOccupancyMaxActiveBlocksPerMultiprocessor", *arguments)
        return blocks.value

    def _allocate(self, nbytes: int) -> int:
        address = c_uint64()
        self._in_context("cuMemAlloc_v2", byref(address), c_size_t(nbytes))
        return address.value

    def _free(self, buffer: Buffer) -> None:
        self.finish()
        self._in_context("cuMemFree_v2", c_uint64(buffer.handle))

    def _enqueue_copy(
        self, up: bool, buffer: Buffer, host: NDArray[Any], offset: int, queue: int
    ) -> None:
        on_device, on_host = c_uint64(buffer.handle + offset), _address_of(host)
        size, stream = c_size_t(host.nbytes), self._streams[queue]
        if up:
            self._in_context("cuMemcpyHtoDAsync_v2", on_device, on_host, size, stream)
        else:
            self._in_context("cuMemcpyDtoHAsync_v2", on_host, on_device, size, stream)

    def _wait(self, queue: int) -> None:
        self._in_context("cuStreamSynchronize", self._streams[queue])

    def _pin(self, host: NDArray[Any]) -> Callable[[], None]:
        self._in_context("cuMemHostRegister_v2", _address_of(host), c_size_t(host.nbytes), 0)
        return lambda: self._in_context("cuMemHostUnregister", _address_of(host))

    def _launch(
        self, kernel: c_void_p, values: list[bytes], groups: list[int], group: list[int]
    ) -> None:
        grid, block, shared_bytes = [*groups, 1, 1][:3], [*group, 1, 1][:3], 0
        sizes = map(c_uint, (*grid, *block, shared_bytes))
        pointers = (c_char_p * len(values))(*values)
        self._in_context("cuLaunchKernel", kernel, *sizes, self._streams[0], pointers, None)


def open_device(device_id: str) -> Device:
    """Opens `opencl:N`, counted over all platforms in the loader's order, or `cuda:N`."""
    back_end, _, index = device_id.partition(":")
    if back_end not in ("opencl", "cuda") or not index.isdigit():
        raise ValueError(f"'{device_id}' is neither opencl:N nor cuda:N")
    return CudaDevice(int(index)) if back_end == "cuda" else OpenClDevice(int(index))
