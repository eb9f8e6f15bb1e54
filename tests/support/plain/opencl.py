"""Plain launches through the OpenCL loader."""

import ctypes
import functools
import os
from collections.abc import Sequence
from ctypes import byref, c_char_p, c_int, c_size_t, c_uint, c_uint64, c_void_p
from typing import Any

from numpy.typing import NDArray

from tests.support.plain.base import (
    QUEUES,
    Argument,
    Buffer,
    Device,
    Kernel,
    LocalMemory,
    PlainError,
    address_of,
    check,
    load_library,
    scalar_bytes,
)

CL_DEVICE_TYPE_ALL = 0xFFFFFFFF
CL_DEVICE_NAME = 0x102B
CL_PROGRAM_BUILD_LOG = 0x1183
CL_MEM_READ_WRITE = 1
CL_MEM_USE_HOST_PTR = 8
MOST_HANDLES = 64


@functools.cache
def _loader() -> ctypes.CDLL:
    return load_library("libOpenCL.so.1")


def _call(name: str, *arguments: Any) -> None:
    check(getattr(_loader(), name)(*arguments), name)


def _create(name: str, *arguments: Any) -> c_void_p:
    function = getattr(_loader(), name)
    function.restype = c_void_p
    code = c_int()
    handle = function(*arguments, byref(code))
    check(code.value, name)
    return c_void_p(handle)


def _handles(name: str, *arguments: Any) -> list[c_void_p]:
    """Having no platform or no device is an error code, and here an empty list."""
    handles, count = (c_void_p * MOST_HANDLES)(), c_uint()
    code = getattr(_loader(), name)(*arguments, MOST_HANDLES, handles, byref(count))
    return [] if code else [c_void_p(handle) for handle in handles[: count.value]]


def _text(name: str, *arguments: Any) -> str:
    size = c_size_t()
    _call(name, *arguments, c_size_t(0), None, byref(size))
    text = ctypes.create_string_buffer(size.value + 1)
    _call(name, *arguments, size, text, None)
    return text.value.decode(errors="replace")


def _sizes(sizes: Sequence[int] | None) -> Any:
    return None if sizes is None else (c_size_t * len(sizes))(*sizes)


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
        self._context = _create("clCreateContext", None, 1, byref(self._device), None, None)
        self._queues = [
            _create("clCreateCommandQueue", self._context, self._device, c_uint64(0))
            for _ in range(QUEUES)
        ]
        self._kernels: list[c_void_p] = []

    def compile(self, source: str, name: str, flags: Sequence[str] = ()) -> Kernel:
        text = c_char_p(source.encode())
        program = _create("clCreateProgramWithSource", self._context, 1, byref(text), None)
        try:
            options = " ".join(flags).encode()
            if _loader().clBuildProgram(program, 1, byref(self._device), options, None, None):
                raise PlainError(
                    _text("clGetProgramBuildInfo", program, self._device, CL_PROGRAM_BUILD_LOG)
                )
            self._kernels.append(_create("clCreateKernel", program, name.encode()))
        finally:
            _call("clReleaseProgram", program)
        return Kernel(self._kernels[-1].value or 0)

    def _close(self) -> None:
        self.finish()
        for kernel in self._kernels:
            _call("clReleaseKernel", kernel)
        for queue in self._queues:
            _call("clReleaseCommandQueue", queue)
        _call("clReleaseContext", self._context)

    def _create_buffer(self, flags: int, nbytes: int, host: c_void_p | None) -> c_void_p:
        return _create("clCreateBuffer", self._context, c_uint64(flags), c_size_t(nbytes), host)

    def _allocate(self, nbytes: int) -> int:
        return self._create_buffer(CL_MEM_READ_WRITE, nbytes, None).value or 0

    def _free(self, buffer: Buffer) -> None:
        _call("clReleaseMemObject", c_void_p(buffer.handle))

    def _enqueue_copy(
        self, up: bool, buffer: Buffer, host: NDArray[Any], offset: int, queue: int
    ) -> None:
        name = "clEnqueueWriteBuffer" if up else "clEnqueueReadBuffer"
        span = c_size_t(offset), c_size_t(host.nbytes), address_of(host)
        _call(name, self._queues[queue], c_void_p(buffer.handle), 0, *span, 0, None, None)
        _call("clFlush", self._queues[queue])

    def _wait(self, queue: int) -> None:
        _call("clFinish", self._queues[queue])

    def _pin(self, host: NDArray[Any]) -> c_void_p:
        # NVIDIA pins the memory for as long as this buffer lives, and takes no device memory for
        # it while it is never mapped or used.
        flags = CL_MEM_READ_WRITE | CL_MEM_USE_HOST_PTR
        return self._create_buffer(flags, host.nbytes, address_of(host))

    def _unpin(self, token: c_void_p) -> None:
        _call("clReleaseMemObject", token)

    def _launch(
        self,
        kernel: Kernel,
        arguments: Sequence[Argument],
        global_size: Sequence[int],
        local_size: Sequence[int] | None,
        shared_bytes: int,
    ) -> None:
        if shared_bytes:
            raise ValueError("OpenCL takes local memory as a LocalMemory argument")
        handle = c_void_p(kernel.handle)
        for index, argument in enumerate(arguments):
            _call("clSetKernelArg", handle, index, *_size_and_value(argument))
        shape = len(global_size), None, _sizes(global_size), _sizes(local_size)
        _call("clEnqueueNDRangeKernel", self._queues[0], handle, *shape, 0, None, None)


def _size_and_value(argument: Argument) -> tuple[c_size_t, bytes | None]:
    if isinstance(argument, LocalMemory):
        return c_size_t(argument.nbytes), None
    if isinstance(argument, Buffer):
        value = bytes(c_void_p(argument.handle))
    else:
        value = scalar_bytes(argument)
    return c_size_t(len(value)), value
