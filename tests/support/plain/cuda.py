"""Plain launches through the CUDA driver, in the device's primary context."""

import ctypes
import functools
from collections.abc import Sequence
from ctypes import byref, c_char_p, c_int, c_size_t, c_uint, c_uint64, c_void_p
from typing import Any

from numpy.typing import NDArray

from tests.support.plain import nvrtc
from tests.support.plain.base import (
    QUEUES,
    Argument,
    Buffer,
    Device,
    Kernel,
    address_of,
    check,
    load_library,
    scalar_bytes,
)

CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR = 75
CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR = 76
CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES = 8
CU_STREAM_NON_BLOCKING = 1


@functools.cache
def _driver() -> ctypes.CDLL:
    driver = load_library("libcuda.so.1")
    check(driver.cuInit(0), "cuInit")
    return driver


def _call(name: str, *arguments: Any) -> None:
    check(getattr(_driver(), name)(*arguments), name)


class CudaDevice(Device):
    def __init__(self, index: int) -> None:
        super().__init__()
        self._device, self._context = c_int(), c_void_p()
        _call("cuDeviceGet", byref(self._device), index)
        name = ctypes.create_string_buffer(256)
        _call("cuDeviceGetName", name, len(name), self._device)
        self.name = name.value.decode()
        _call("cuDevicePrimaryCtxRetain", byref(self._context), self._device)
        self._streams = [c_void_p() for _ in range(QUEUES)]
        for stream in self._streams:
            self._in_context("cuStreamCreate", byref(stream), CU_STREAM_NON_BLOCKING)
        self._modules: list[c_void_p] = []

    def _in_context(self, name: str, *arguments: Any) -> None:
        """Leaves the thread's context as it was, lest it hide a product that forgets its own."""
        _call("cuCtxPushCurrent_v2", self._context)
        try:
            _call(name, *arguments)
        finally:
            _call("cuCtxPopCurrent_v2", byref(c_void_p()))

    def _attribute(self, attribute: int) -> int:
        value = c_int()
        _call("cuDeviceGetAttribute", byref(value), attribute, self._device)
        return value.value

    def free_bytes(self) -> int:
        """The driver's figure for the whole card, which every process and OpenCL count against."""
        free, total = c_size_t(), c_size_t()
        self._in_context("cuMemGetInfo_v2", byref(free), byref(total))
        return free.value

    def compile(self, source: str, name: str, flags: Sequence[str] = ()) -> Kernel:
        major = self._attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)
        minor = self._attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)
        image, mangled = nvrtc.compile_cubin(source, name, 10 * major + minor, flags)
        module, function = c_void_p(), c_void_p()
        self._in_context("cuModuleLoadData", byref(module), image)
        self._modules.append(module)
        self._in_context("cuModuleGetFunction", byref(function), module, mangled)
        return Kernel(function.value or 0)

    def occupancy(self, kernel: Kernel, block_size: int, shared_bytes: int) -> int:
        """The driver's count of blocks that one multiprocessor holds."""
        function, blocks = c_void_p(kernel.handle), c_int()
        attribute = CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
        self._in_context("cuFuncSetAttribute", function, attribute, shared_bytes)
        arguments = byref(blocks), function, block_size, c_size_t(shared_bytes)
        self._in_context("cuOccupancyMaxActiveBlocksPerMultiprocessor", *arguments)
        return blocks.value

    def _close(self) -> None:
        self.finish()
        for module in self._modules:
            self._in_context("cuModuleUnload", module)
        for stream in self._streams:
            self._in_context("cuStreamDestroy_v2", stream)
        _call("cuDevicePrimaryCtxRelease_v2", self._device)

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
        on_device, on_host = c_uint64(buffer.handle + offset), address_of(host)
        size, stream = c_size_t(host.nbytes), self._streams[queue]
        if up:
            self._in_context("cuMemcpyHtoDAsync_v2", on_device, on_host, size, stream)
        else:
            self._in_context("cuMemcpyDtoHAsync_v2", on_host, on_device, size, stream)

    def _wait(self, queue: int) -> None:
        self._in_context("cuStreamSynchronize", self._streams[queue])

    def _pin(self, host: NDArray[Any]) -> c_void_p:
        self._in_context("cuMemHostRegister_v2", address_of(host), c_size_t(host.nbytes), 0)
        return address_of(host)

    def _unpin(self, token: c_void_p) -> None:
        self._in_context("cuMemHostUnregister", token)

    def _launch(
        self,
        kernel: Kernel,
        arguments: Sequence[Argument],
        global_size: Sequence[int],
        local_size: Sequence[int] | None,
        shared_bytes: int,
    ) -> None:
        if local_size is None:
            raise ValueError("a CUDA launch needs a block size")
        items, block = [*global_size, 1, 1][:3], [*local_size, 1, 1][:3]
        grid = [-(-count // size) for count, size in zip(items, block, strict=True)]
        values = [
            bytes(c_uint64(a.handle)) if isinstance(a, Buffer) else scalar_bytes(a)
            for a in arguments
        ]
        function = c_void_p(kernel.handle)
        if shared_bytes:
            attribute = CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
            self._in_context("cuFuncSetAttribute", function, attribute, shared_bytes)
        sizes = [c_uint(size) for size in (*grid, *block, shared_bytes)]
        pointers = (c_char_p * len(values))(*values)
        self._in_context("cuLaunchKernel", function, *sizes, self._streams[0], pointers, None)
